//! JSON Feed 1 and 1.1.

use rowlift_core::{Error, ErrorKind, Result};
use serde_json::Value;

use super::{Document, Item, cut_off, dates, not_a_feed, or_inherited, resolved, tidy};

pub fn parse(text: &str, base: Option<&str>) -> Result<Document> {
    let feed: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => cut_off(),
        false => Error::of(ErrorKind::Transient, format!("the feed's JSON is not valid: {error}")),
    })?;
    let names_version = feed["version"].as_str().is_some_and(|version| version.contains("jsonfeed"));
    let items = feed["items"].as_array().filter(|items| names_version && items.iter().all(Value::is_object));
    let items = items.ok_or_else(|| not_a_feed("other JSON"))?;
    let feed_authors = authors(&feed);
    let link = |value: &Value| Some(resolved(text_of(value)?, base));
    let date = |value: &Value| dates::parse(value.as_str()?);
    let item = |item: &Value| Item {
        id: text_of(&item["id"]),
        link: link(&item["url"]).or_else(|| link(&item["external_url"])),
        title: text_of(&item["title"]),
        summary: text_of(&item["summary"]),
        content: text_of(&item["content_html"]).or_else(|| text_of(&item["content_text"])),
        authors: or_inherited(authors(item), &feed_authors),
        categories: each(&item["tags"]).iter().filter_map(text_of).collect(),
        published: date(&item["date_published"]),
        updated: date(&item["date_modified"]),
        enclosure: link(&item["attachments"][0]["url"]),
    };
    Ok(Document { format: "JSON Feed", title: text_of(&feed["title"]), items: items.iter().map(item).collect() })
}

fn text_of(value: &Value) -> Option<String> {
    value.as_number().map(ToString::to_string).or_else(|| tidy(value.as_str()?))
}

/// A value that stands where a list should is a list of one.
fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), |values| values)
}

fn authors(owner: &Value) -> Vec<String> {
    let all = each(owner.get("authors").unwrap_or(&owner["author"]));
    all.iter().filter_map(|author| text_of(&author["name"]).or_else(|| text_of(author))).collect()
}
