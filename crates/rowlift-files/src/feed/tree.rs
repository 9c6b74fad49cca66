//! A feed's XML as a tree, however untidy it is.
//!
//! Only the elements that give a feed its structure are opened. Any other is taken as it stands up to its end tag, so
//! a bare `&` or broken HTML inside it harms nothing. No document type is read, so no entity is fetched or expanded.

use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use rowlift_core::{Error, ErrorKind, Result};

use super::{cut_off, not_a_feed};
use crate::limits;

const ROOTS: [&str; 3] = ["rss", "feed", "rdf:rdf"];
const CONTAINERS: [&str; 6] = ["channel", "items", "item", "entry", "media:group", "media:content"];
/// Parts of the addresses of namespaces, each with the prefix that its elements get here.
const NAMESPACES: [(&str, &str); 9] = [
    ("w3.org/2005/atom", ""),
    ("purl.org/atom/ns", ""),
    ("purl.org/rss/1.0/modules/content", "content:"),
    ("purl.org/rss/1.0/modules/", "module:"),
    ("purl.org/rss/1.0", ""),
    ("purl.org/dc/", "dc:"),
    ("search.yahoo.com/mrss", "media:"),
    ("itunes.com/dtds/podcast", "itunes:"),
    ("22-rdf-syntax-ns", "rdf:"),
];
/// How often the search for end tags may pass over the whole text.
const PASSES: usize = 50;
const ATTRIBUTES: usize = 100;
const ELEMENTS: usize = 1_000_000;

#[derive(Default)]
pub struct Element<'t> {
    /// In lower case, with the usual prefix of its namespace.
    pub name: String,
    written_name: String,
    attributes: Vec<(String, String)>,
    pub children: Vec<Element<'t>>,
    /// What stands between its tags, unless it has been opened.
    pub inner: &'t str,
}

impl<'t> Element<'t> {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Element<'t>> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// `open` are the elements around it.
    fn of(tag: &BytesStart, open: &[Element]) -> Self {
        let mut attributes = tag.html_attributes();
        let attributes = attributes.with_checks(false).flatten().take(ATTRIBUTES).map(|attribute| {
            (
                attribute.key.into_inner().to_ascii_lowercase(),
                html_escape::decode_html_entities(&attribute.value).into(),
            )
        });
        let written_name = tag.name().into_inner().to_string();
        let mut element = Element { attributes: attributes.collect(), written_name, ..Element::default() };
        let name = element.written_name.to_ascii_lowercase();
        let (declaration, local) = match name.split_once(':') {
            Some((prefix, local)) => (format!("xmlns:{prefix}"), local),
            None => ("xmlns".into(), &*name),
        };
        let namespace = open.iter().chain([&element]).rev().find_map(|element| element.attribute(&declaration));
        let namespace = namespace.unwrap_or_default().to_ascii_lowercase();
        let known = NAMESPACES.iter().find(|(part, _)| namespace.contains(part));
        element.name = known.map_or(name.clone(), |(_, prefix)| format!("{prefix}{local}"));
        element
    }
}

/// The feed's root elements, of which there should be one, as the children of the result.
pub fn parse(text: &str) -> Result<Element<'_>> {
    let (mut open, mut position, mut patience) = (vec![Element::default()], 0, text.len() * PASSES);
    let mut elements = 0..ELEMENTS;
    while let Some(skipped) = memchr::memchr(b'<', &text.as_bytes()[position..]) {
        position += skipped;
        let mut reader = Reader::from_str(&text[position..]);
        reader.config_mut().allow_unmatched_ends = true;
        let Ok(event) = reader.read_event() else { break };
        position += reader.buffer_position() as usize;
        let (Event::Start(tag) | Event::Empty(tag)) = &event else {
            if let Event::End(tag) = &event {
                let is_it = |element: &Element| element.written_name.eq_ignore_ascii_case(tag.name().into_inner());
                open.iter().rposition(is_it).inspect(|&depth| close_from(&mut open, depth.max(1)));
            }
            continue;
        };
        let (mut element, has_content) = (Element::of(tag, &open), matches!(event, Event::Start(_)));
        let name = element.name.as_str();
        let is_root = ROOTS.contains(&name) || name == "entry";
        if open.len() == 1 && !is_root {
            // A server's warnings may stand before or after the feed.
            if name == "html" && open[0].children.is_empty() {
                return Err(not_a_feed("a web page"));
            }
            continue;
        }
        let parent = open.last_mut().expect("the document stays open");
        // Atom's author has parts, and that of RSS is text.
        let has_parts = name == "author" && starts_with_element(&text[position..]);
        if has_content && (is_root || has_parts || CONTAINERS.contains(&name)) {
            open.push(element);
        } else {
            if has_content {
                let (inner, searched) = content(&text[position..], &element.written_name, &parent.written_name);
                patience = patience.saturating_sub(searched);
                element.inner = &text[position..][..inner.start];
                position += inner.end;
            }
            parent.children.push(element);
        }
        if elements.next().is_none() {
            return Err(Error::of(ErrorKind::BadReply, format!("the feed has more than {ELEMENTS} elements")));
        }
        if open.len() > limits::NESTING || patience == 0 {
            return Err(Error::of(ErrorKind::BadReply, "too many of the feed's elements are never closed"));
        }
    }
    match (open.pop(), open.is_empty()) {
        (Some(document), true) if !document.children.is_empty() => Ok(document),
        (_, true) if !text.trim().is_empty() => Err(not_a_feed("another kind of file")),
        _ => Err(cut_off()),
    }
}

fn starts_with_element(text: &str) -> bool {
    text.trim_start().strip_prefix('<').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

fn close_from(open: &mut Vec<Element>, depth: usize) {
    while open.len() > depth
        && let Some(closed) = open.pop()
        && let Some(parent) = open.last_mut()
    {
        parent.children.push(closed);
    }
}

/// Where the end tag of an element is, and how much text was searched. One that has none ends at the next tag.
fn content(text: &str, name: &str, parent: &str) -> (Range<usize>, usize) {
    let mut position = 0;
    while let Some(skipped) = memchr::memchr(b'<', &text.as_bytes()[position..]) {
        position += skipped;
        let rest = &text[position..];
        let end_tag = |name: &str| {
            let (own, after) = rest.strip_prefix("</")?.split_at_checked(name.len())?;
            after.trim_start().strip_prefix('>').filter(|_| own.eq_ignore_ascii_case(name))
        };
        if let Some(after) = end_tag(name) {
            return (position..text.len() - after.len(), position);
        } else if end_tag(parent).is_some()
            || ["<item>", "<item ", "<entry>", "<entry "].iter().any(|tag| rest.starts_with(tag))
        {
            break;
        }
        let closing = [("<![CDATA[", "]]>"), ("<!--", "-->")].into_iter().find(|(start, _)| rest.starts_with(start));
        position += closing.map_or(1, |(_, end)| rest.find(end).unwrap_or(rest.len()));
    }
    let next_tag = text.find('<').unwrap_or(text.len());
    (next_tag..next_tag, position)
}
