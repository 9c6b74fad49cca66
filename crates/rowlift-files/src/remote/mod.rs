//! Files on other machines. Each is brought to a local file when it is opened, and then read as any other.

mod address;
mod copies;
pub mod http;

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use rowlift_core::{At, Error, ErrorKind, Result};

pub use self::address::Address;
use self::copies::{Copies, Facts, Kept};
pub use self::http::{Headers, HttpOptions};
use crate::read::input::Input;
use crate::read::spool::Spool;
use crate::{FileKind, FileOptions, Location, limits};

/// A remote file's present content.
pub struct Fetched {
    pub spool: Arc<Spool>,
    pub size: u64,
    /// A hash of the content.
    pub tag: String,
    /// The encoding that the server named.
    pub charset: Option<String>,
    /// Where it came from after any redirects, without secrets.
    pub base: String,
}

/// What a request is for.
pub struct Wanted {
    pub media_types: Option<&'static str>,
    pub usual_limit: u64,
}

impl Address {
    /// Makes one request, which is conditional if an earlier reply was kept. A reply is kept once `open` accepts it.
    pub(crate) fn fetch<T>(
        &self,
        options: &HttpOptions,
        wanted: Wanted,
        open: impl FnOnce(Fetched) -> Result<T>,
    ) -> Result<T> {
        let copies = Copies::open()?;
        let name = self.fingerprint(&options.headers);
        let kept = copies.find(&name);
        let validators = kept.as_ref().map(|kept| &kept.facts.validators);
        let request = http::Request { media_types: wanted.media_types, validators, ..Default::default() };
        let reply = http::send(self, options, &request).at(self)?;
        let base = reply.address.place();
        let fetched = |file: File, facts: &Facts| Fetched {
            spool: Spool::of_file(file, facts.size),
            size: facts.size,
            tag: facts.tag.clone(),
            charset: facts.charset.clone(),
            base,
        };
        if let Some(Kept { file, facts }) = kept.filter(|_| reply.is_unchanged()) {
            return open(fetched(file, &facts));
        }
        let (validators, charset) = (reply.validators(), reply.charset());
        let mut draft = copies.draft()?;
        let limit = options.max_bytes.unwrap_or(wanted.usual_limit);
        let (size, tag) = reply.save(&self.to_string(), draft.as_file_mut(), limit).at(self)?;
        let facts = Facts { size, tag, charset, validators };
        let opened = open(fetched(draft.reopen()?, &facts))?;
        copies.keep(&name, draft, &facts)?;
        Ok(opened)
    }

    pub(crate) fn input(&self, location: &Location, options: &FileOptions) -> Result<Input> {
        let wanted = Wanted { media_types: None, usual_limit: limits::DOWNLOAD_BYTES };
        self.fetch(&options.http, wanted, |fetched| {
            let mut head = Vec::new();
            fetched.spool.reader().take(1024).read_to_end(&mut head)?;
            refuse_markup(&head).at(self)?;
            let kind = FileKind::of_path(&location.path, options.kind);
            Input::remote(self.to_string(), &fetched, location.sheet.clone(), kind)
        })
    }
}

/// A page for logging in or about an error often comes with the status of a success, and would pass for CSV.
fn refuse_markup(head: &[u8]) -> Result<()> {
    let head = encoding_rs::UTF_8.decode(head).0.trim_start().to_ascii_lowercase();
    let starts = |starts: &[&str]| starts.iter().any(|start| head.starts_with(start));
    if starts(&["<!doctype html", "<html", "<head", "<!--"]) {
        Err(Error::of(ErrorKind::BadReply, "the reply is a web page, and not a file of rows")
            .fix("use the address of the file itself; if it needs a login, add --header"))
    } else if starts(&["<?xml", "<rss", "<feed"]) {
        Err(Error::of(ErrorKind::BadReply, "the reply is XML").fix("if it is a feed, write feed: before its address"))
    } else {
        Ok(())
    }
}
