//! The text of an XML element, and of HTML.

use html_escape::decode_html_entities;

const BLOCKS: &str = "address article blockquote br dd div dt figcaption figure h1 h2 h3 h4 h5 h6 hr li ol p pre section table td th tr ul";

enum Piece<'t> {
    Text(&'t str),
    /// The inside of a CDATA section.
    Literal(&'t str),
    /// With its angle brackets.
    Tag(&'t str),
}

/// Leaves out comments. A `<` that starts no tag is text.
fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let inside =
            |start: &str, end: &str| rest.strip_prefix(start).map(|text| text.split_once(end).unwrap_or((text, "")));
        let piece;
        (piece, rest) = if let Some((literal, after)) = inside("<![CDATA[", "]]>") {
            (Piece::Literal(literal), after)
        } else if let Some((_, after)) = inside("<!--", "-->") {
            (Piece::Text(""), after)
        } else {
            let first = rest.chars().next()?.len_utf8();
            let next = rest[first..].find('<').map_or(rest.len(), |position| first + position);
            match rest[..next].find('>').filter(|_| !tag_name(rest).is_empty()) {
                Some(end) => (Piece::Tag(&rest[..=end]), &rest[end + 1..]),
                None => (Piece::Text(&rest[..next]), &rest[next..]),
            }
        };
        Some(piece)
    })
}

/// Empty for what is no tag, such as `<3` and `<ann@example.org>`.
fn tag_name(text: &str) -> &str {
    let name = text.strip_prefix("</").or(text.strip_prefix('<')).unwrap_or_default();
    let (name, after) =
        name.split_at(name.find(|c: char| !c.is_ascii_alphanumeric() && !":-".contains(c)).unwrap_or(0));
    let is_ended = after.starts_with(|c: char| c.is_whitespace() || c == '>') || after.starts_with("/>");
    if is_ended && name.starts_with(char::is_alphabetic) { name } else { "" }
}

pub fn has_tags(inner: &str) -> bool {
    pieces(inner).any(|piece| matches!(piece, Piece::Tag(_)))
}

/// What an element holds. If that is elements, it is kept as markup.
pub fn content_of(inner: &str) -> String {
    let is_markup = has_tags(inner);
    let unwrap = |piece| match piece {
        Piece::Text(text) if !is_markup => decode_html_entities(text),
        Piece::Text(text) | Piece::Literal(text) | Piece::Tag(text) => text.into(),
    };
    pieces(inner).map(unwrap).collect()
}

/// The words that a browser would show, with one space between them and a line for each block.
pub fn strip_html(html: &str) -> String {
    let (mut lines, mut is_hidden) = (vec![String::new()], false);
    for piece in pieces(html) {
        match piece {
            Piece::Text(text) | Piece::Literal(text) if !is_hidden => {
                lines.last_mut().into_iter().for_each(|line| *line += &decode_html_entities(text));
            }
            Piece::Tag(tag) => {
                let name = tag_name(tag).to_ascii_lowercase();
                if name == "script" || name == "style" {
                    is_hidden = !tag.starts_with("</") && !tag.ends_with("/>");
                } else if BLOCKS.split(' ').any(|block| block == name) {
                    lines.push(String::new());
                }
            }
            _ => {}
        }
    }
    lines.iter().map(|line| one_line(line)).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn one_line(text: &str) -> String {
    text.split_ascii_whitespace().collect::<Vec<_>>().join(" ")
}
