//! RSS, Atom and JSON Feed as tables.

mod dates;
mod ids;
mod json;
mod markup;
mod source;
mod tree;
mod xml;

use std::io::Read;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use rowlift_core::{At, Error, ErrorKind, ReadOptions, Result, Source};
use serde::Serialize;

pub use self::markup::strip_html;
use self::source::FeedSource;
use crate::read::input::Input;
use crate::read::{listing, transcode};
use crate::remote::{Address, Wanted};
use crate::{FileOptions, Location, limits};

const MEDIA_TYPES: &str = "application/rss+xml, application/atom+xml, application/feed+json, application/xml;q=0.9, \
    text/xml;q=0.9, application/json;q=0.8, */*;q=0.1";

/// What each item may take over from its feed, which would otherwise grow without bound.
const INHERITED_BYTES: usize = 1000;

#[derive(Default, Serialize)]
struct Item {
    id: Option<String>,
    link: Option<String>,
    title: Option<String>,
    summary: Option<String>,
    content: Option<String>,
    authors: Vec<String>,
    categories: Vec<String>,
    /// In microseconds since 1970.
    published: Option<i64>,
    updated: Option<i64>,
    enclosure: Option<String>,
}

struct Document {
    format: &'static str,
    title: Option<String>,
    items: Vec<Item>,
}

struct Feed {
    label: Arc<str>,
    document: Document,
}

pub fn open_source(locations: &[Location], options: &FileOptions, read: &ReadOptions) -> Result<Box<dyn Source>> {
    let mut feeds: Vec<Feed> = Vec::new();
    for location in locations {
        let kind = location.stated_kind(options);
        if let Some(address) = &location.remote {
            let wanted = Wanted {
                media_types: Some(MEDIA_TYPES),
                usual_limit: limits::FEED_BYTES,
                has_company: locations.len() > 1,
            };
            let label = label_of(address, locations);
            feeds.push(address.fetch(&options.http, wanted, |fetched, _| {
                let input = Input::remote(label.clone(), fetched, None, kind)?;
                Feed::read(&input, options, fetched.charset.as_deref(), Some(&fetched.base))
            })?);
            continue;
        }
        for input in listing::list(std::slice::from_ref(location), &FileOptions { kind, ..options.clone() })?.inputs {
            // A file does not mend itself while a run waits.
            let for_good = |error: Error| match error.kind() {
                ErrorKind::Transient => error.with_kind(ErrorKind::BadReply),
                _ => error,
            };
            feeds.push(Feed::read(&input, options, None, None).map_err(for_good)?);
        }
    }
    let origin_column =
        options.filename_column.clone().or((feeds.len() > 1 || locations[0].is_many()).then(|| "feed".into()));
    Ok(Box::new(FeedSource::new(listing::table_name(&locations[0]), feeds, origin_column, read)?))
}

/// The label is part of the key, so a token is in it only where nothing else tells two feeds apart.
fn label_of(address: &Address, locations: &[Location]) -> String {
    let (lasting, whole) = (address.lasting_name(), address.to_string());
    let mut others = locations.iter().filter_map(|location| location.remote.as_ref());
    if others.any(|other| other.lasting_name() == lasting && other.to_string() != whole) { whole } else { lasting }
}

impl Feed {
    fn read(input: &Input, options: &FileOptions, charset: Option<&str>, base: Option<&str>) -> Result<Feed> {
        let (mut bytes, limit) = (Vec::new(), options.http.max_bytes.unwrap_or(limits::FEED_BYTES));
        input.bytes(Arc::default())?.take(limit.saturating_add(1)).read_to_end(&mut bytes).at(&input.label)?;
        if bytes.len() as u64 > limit {
            return Err(Error::of(ErrorKind::BadReply, format!("{} has more than {limit} bytes", input.label))
                .fix("if that is expected, raise --max-download"));
        }
        let text = decode(&bytes, options.encoding.as_deref(), charset).at(&input.label)?;
        let parse = if text.trim_start().starts_with('{') { json::parse } else { xml::parse };
        let mut document = parse(&text, base).at(&input.label)?;
        let place = if base.is_some() { input.label.as_ref().into() } else { std::path::absolute(&*input.label)? };
        ids::assign(&mut document.items, &place.to_string_lossy());
        Ok(Feed { label: input.label.clone(), document })
    }
}

/// A byte order mark counts most, then the user's word, the XML declaration, and the server's word.
fn decode(bytes: &[u8], stated: Option<&str>, charset: Option<&str>) -> Result<String> {
    let named = || xml::declared_encoding(bytes).or_else(|| Encoding::for_label_no_replacement(charset?.as_bytes()));
    let encoding = stated.map(transcode::encoding_named).transpose()?.or_else(named).unwrap_or(UTF_8);
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    if is_malformed {
        let line = text.split('\u{FFFD}').next().unwrap_or_default().matches('\n').count() + 1;
        return Err(Error::of(ErrorKind::BadReply, format!("line {line} is not valid {}", encoding.name()))
            .fix(transcode::ENCODING_FIX));
    }
    Ok(text.into_owned())
}

fn not_a_feed(what: &str) -> Error {
    Error::of(ErrorKind::BadReply, format!("this is {what}, and not an RSS, Atom or JSON feed"))
        .fix("use the address of the feed itself; a site names it in its page's <link rel=\"alternate\">")
}

fn cut_off() -> Error {
    Error::of(ErrorKind::Transient, "the feed is empty or cut off").fix("get it again")
}

/// Without outer spaces and the control characters that XML forbids, and absent if nothing is left.
fn tidy(text: &str) -> Option<String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace(|c: char| c < ' ' && !"\t\n".contains(c), "");
    Some(text.trim().to_string()).filter(|text| !text.is_empty())
}

/// The feed's authors are those of each item that names none.
fn or_inherited(own: Vec<String>, feeds: &[String]) -> Vec<String> {
    let size = feeds.iter().take(INHERITED_BYTES).map(|name| name.len() + size_of::<String>()).sum::<usize>();
    if own.is_empty() && size <= INHERITED_BYTES { feeds.into() } else { own }
}

/// A link that is whole already keeps its spelling.
fn resolved(link: String, base: Option<&str>) -> String {
    let joined = || url::Url::parse(base.filter(|base| base.len() <= INHERITED_BYTES)?).ok()?.join(&link).ok();
    url::Url::parse(&link).err().and_then(|_| joined()).map_or(link.clone(), String::from)
}
