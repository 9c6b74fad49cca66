//! Finds the placeholders in a user's SQL, passing over its strings, quoted names and comments.

use rowlift_core::values::number::quick_integer;
use rowlift_core::{Error, Result};

use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'s> {
    /// A keyword, a name without quotes or a number.
    Word(&'s str),
    /// A string or a name, with its quotes.
    Quoted(&'s str),
    /// White space or a comment.
    Blank(&'s str),
    Sign(&'s str),
    /// `$.a.b`, as `a.b`.
    Field(&'s str),
}

/// Where engines differ in how SQL is cut into pieces.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lexicon {
    pub backslash_escapes: bool,
    pub hash_comments: bool,
    pub slash_comments: bool,
    pub bracket_names: bool,
    /// `$tag$…$tag$` and `E'…'`.
    pub dollar_strings: bool,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of what starts with a quote, up to its closing one.
fn quoted_length(text: &str, closing: u8, escapes: bool) -> usize {
    let (bytes, mut position) = (text.as_bytes(), 1);
    while let Some(&byte) = bytes.get(position) {
        let is_doubled = byte == closing && closing != b']' && bytes.get(position + 1) == Some(&closing);
        if byte == closing && !is_doubled {
            return position + 1;
        }
        position += 1 + usize::from(is_doubled || (escapes && byte == b'\\'));
    }
    text.len()
}

fn first_piece(text: &str, lexicon: Lexicon) -> (Piece<'_>, usize) {
    let run =
        |from: usize, fits: &dyn Fn(char) -> bool| text[from..].find(|c| !fits(c)).map_or(text.len(), |end| from + end);
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |found| from + found + end.len());
    let (kind, length): (fn(_) -> _, _) = match text.as_bytes() {
        [b'-', b'-', ..] => (Piece::Blank, through(2, "\n")),
        [b'#', ..] if lexicon.hash_comments => (Piece::Blank, through(1, "\n")),
        [b'/', b'/', ..] if lexicon.slash_comments => (Piece::Blank, through(2, "\n")),
        [b'/', b'*', ..] => (Piece::Blank, through(2, "*/")),
        [quote @ (b'\'' | b'"'), ..] => (Piece::Quoted, quoted_length(text, *quote, lexicon.backslash_escapes)),
        [b'`', ..] => (Piece::Quoted, quoted_length(text, b'`', false)),
        [b'[', ..] if lexicon.bracket_names => (Piece::Quoted, quoted_length(text, b']', false)),
        [b'e' | b'E', b'\'', ..] if lexicon.dollar_strings => {
            (Piece::Quoted, 1 + quoted_length(&text[1..], b'\'', true))
        }
        [b'$', b'.', ..] if text[2..].starts_with(is_word) => {
            let path = text[2..run(2, &|c| is_word(c) || c == '.')].trim_end_matches('.');
            return (Piece::Field(path), 2 + path.len());
        }
        [b'$', ..] if lexicon.dollar_strings && text[run(1, &is_word)..].starts_with('$') => {
            let tag = run(1, &is_word) + 1;
            (Piece::Quoted, through(tag, &text[..tag]))
        }
        _ if text.starts_with(is_word) => (Piece::Word, run(0, &is_word)),
        _ if text.starts_with(char::is_whitespace) => (Piece::Blank, run(0, &char::is_whitespace)),
        _ => (Piece::Sign, text.ceil_char_boundary(1)),
    };
    (kind(&text[..length]), length)
}

/// Each piece with its text.
pub fn pieces(mut sql: &str, lexicon: Lexicon) -> impl Iterator<Item = (Piece<'_>, &str)> {
    std::iter::from_fn(move || {
        let (piece, length) = Some(sql).filter(|rest| !rest.is_empty()).map(|rest| first_piece(rest, lexicon))?;
        let text;
        (text, sql) = sql.split_at(length);
        Some((piece, text))
    })
}

/// A statement without its closing semicolon and the comments after that.
pub fn without_terminator(sql: &str, lexicon: Lexicon) -> &str {
    let (mut end, mut position) = (0, 0);
    for (piece, text) in pieces(sql, lexicon) {
        position += text.len();
        if !matches!(piece, Piece::Blank(_) | Piece::Sign(";")) {
            end = position;
        }
    }
    &sql[..end]
}

/// Puts a literal in the place of each `?`. A bulk read cannot take parameters, and a literal is the same to the server.
/// Without values the SQL stays as it is where `?` may be an operator.
pub fn with_values(sql: &str, values: &[String], dialect: &dyn Dialect) -> Result<String> {
    let marks = pieces(sql, dialect.lexicon()).filter(|(piece, _)| *piece == Piece::Sign("?")).count();
    if marks != values.len() && !(values.is_empty() && dialect.lexicon().dollar_strings) {
        return Err(Error::new(format!("the SQL has {marks} ? and there are {} values", values.len()))
            .fix("give one value for each ?"));
    }
    if values.is_empty() { Ok(sql.into()) } else { dialect.with_values(sql, values) }
}

/// For a server that reads a quoted value as the type that its place needs, except in a count of rows.
pub fn with_literals(sql: &str, values: &[String], lexicon: Lexicon, literal: &dyn Fn(&str) -> String) -> String {
    let (mut filled, mut marks, mut counts_rows) = (String::new(), 0, false);
    for (piece, text) in pieces(sql, lexicon) {
        match (piece, values.get(marks)) {
            (Piece::Sign("?"), Some(value)) => {
                let is_integer =
                    quick_integer(value.as_bytes()).is_some_and(|number| number >= 0 && number.to_string() == *value);
                filled += &if is_integer && counts_rows { value.clone() } else { literal(value) };
            }
            _ => filled += text,
        }
        marks += usize::from(piece == Piece::Sign("?"));
        if let Piece::Word(word) = piece {
            counts_rows = ["limit", "offset", "top", "first"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword));
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_closing_semicolon_is_removed() {
        for (sql, bare) in [
            ("select 1; -- done; really\n\n", "select 1"),
            ("select ';--'", "select ';--'"),
            ("select 1; select 2 /* ; */;", "select 1; select 2"),
        ] {
            assert_eq!(without_terminator(sql, Lexicon::default()), bare);
        }
    }

    #[test]
    fn placeholders_in_strings_and_comments_are_text() {
        let marks = |sql, lexicon| {
            let found = pieces(sql, lexicon).filter(|(piece, _)| matches!(piece, Piece::Field(_) | Piece::Sign("?")));
            found.map(|(_, text)| text).collect::<Vec<_>>()
        };
        let plain = Lexicon::default();
        assert_eq!(marks("'it''s $.a ?', \"?\", $.b.c, ? -- $.d\n/* ? */ $.é.", plain), ["$.b.c", "?", "$.é"]);
        assert_eq!(marks(r"'\' $.a '", plain), ["$.a"]);
        assert!(marks(r"'\' $.a ' # ?", Lexicon { backslash_escapes: true, hash_comments: true, ..plain }).is_empty());
        assert_eq!(marks(r"$x$ $.a $x$ E'\' ?' $.b", Lexicon { dollar_strings: true, ..plain }), ["$.b"]);
    }
}
