//! The items of RSS 0.9 to 2.0 and Atom. Feeds mix their elements freely, so all are read by the same rules.

use encoding_rs::Encoding;
use rowlift_core::Result;

use super::markup::{content_of, has_tags, one_line, strip_html};
use super::tree::{self, Element};
use super::{Document, Item, dates, or_inherited, resolved, tidy};

pub fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]);
    let declaration = head.split_once("<?xml ")?.1.split_once("?>")?.0;
    let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    // A declaration that can be read in this way is not in UTF-16, whatever it says.
    Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
}

pub fn parse(text: &str, base: Option<&str>) -> Result<Document> {
    let document = tree::parse(text)?;
    let root = &document.children[0];
    let mut items = Vec::new();
    gather(&document, base, &[], &mut items);
    Ok(Document {
        format: if ["feed", "entry"].contains(&&*root.name) { "Atom" } else { "RSS" },
        title: first(root.all("channel").next().unwrap_or(root), &["title"], plain),
        items,
    })
}

fn gather(element: &Element, base: Option<&str>, feed_authors: &[String], items: &mut Vec<Item>) {
    let own_base = element.attribute("xml:base").map(|own| resolved(own.into(), base));
    let base = own_base.as_deref().or(base);
    if ["item", "entry"].contains(&&*element.name) {
        items.push(item(element, base, feed_authors));
    }
    let authors = if element.name == "feed" { authors(element) } else { Vec::new() };
    element.children.iter().for_each(|child| gather(child, base, &authors, items));
}

fn item(element: &Element, base: Option<&str>, feed_authors: &[String]) -> Item {
    let linked = |relation: &'static str| {
        let links = element.all("link").filter(move |link| link.attribute("rel").unwrap_or("alternate") == relation);
        links.filter_map(|link| link.attribute("href").map_or_else(|| text(link), tidy))
    };
    // A guid is the item's address unless it says otherwise.
    let permanent = |guid: &Element| text(guid).filter(|_| guid.attribute("ispermalink") != Some("false"));
    let guid_link = || first(element, &["guid"], permanent).filter(|guid| crate::Address::is_meant_by(guid));
    let media = element.all("media:group").next().unwrap_or(element);
    let url = |element: &Element| element.attribute("url").and_then(tidy);
    let enclosure = first(element, &["enclosure"], url).or_else(|| linked("enclosure").next());
    let category = |category: &Element| category.attribute("term").map_or_else(|| plain(category), tidy);
    let date = |element: &Element| dates::parse(&text(element)?);
    Item {
        id: first(element, &["guid", "id"], text).or_else(|| element.attribute("rdf:about").and_then(tidy)),
        link: linked("alternate").next().or_else(guid_link).map(|link| resolved(link, base)),
        title: first(element, &["title", "dc:title", "media:title"], plain),
        summary: first(element, &["description", "summary", "dc:description", "itunes:summary"], html)
            .or_else(|| first(media, &["media:description"], html)),
        content: first(element, &["content:encoded", "content"], html),
        authors: or_inherited(authors(element), feed_authors),
        categories: element.all("category").chain(element.all("dc:subject")).filter_map(category).collect(),
        published: first(element, &["pubdate", "published", "issued", "dc:issued", "dc:date", "dc:created"], date),
        updated: first(element, &["updated", "modified", "dc:modified"], date),
        enclosure: enclosure.or_else(|| first(media, &["media:content"], url)).map(|link| resolved(link, base)),
    }
}

/// The first value among the children with these names, in the order of the names.
fn first<T>(element: &Element, names: &[&str], value: impl Fn(&Element) -> Option<T>) -> Option<T> {
    names.iter().flat_map(|name| element.all(name)).find_map(value)
}

fn authors(element: &Element) -> Vec<String> {
    let name = |author: &Element| first(author, &["name", "email"], plain).or_else(|| plain(author));
    let named = |tag| element.all(tag).filter_map(name).collect::<Vec<_>>();
    ["dc:creator", "author", "itunes:author"].into_iter().map(named).find(|names| !names.is_empty()).unwrap_or_default()
}

fn text(element: &Element) -> Option<String> {
    tidy(&content_of(element.inner))
}

fn html(element: &Element) -> Option<String> {
    let content = text(element)?;
    // Atom wraps XHTML in a div that is no part of it.
    let inside = content.strip_prefix("<div").and_then(|rest| rest.split_once('>')?.1.strip_suffix("</div>"));
    inside.filter(|_| element.attribute("type") == Some("xhtml")).map_or(Some(content.clone()), tidy)
}

/// RSS does not say whether a title is HTML. Publishers escape its characters twice, and seldom mean a lone tag as one.
fn plain(element: &Element) -> Option<String> {
    let content = text(element)?;
    let plain = match element.attribute("type") {
        Some("text" | "text/plain") => content,
        Some(_) => strip_html(&content),
        None if content.contains("</") && has_tags(&content) => strip_html(&content),
        None => html_escape::decode_html_entities(&content).into(),
    };
    tidy(&one_line(&plain))
}
