//! Files on other machines. Each is brought to a local file when it is opened, and then read as any other.

mod address;
mod copies;
pub mod http;
mod polling;
mod vetting;

use std::fs::File;
use std::sync::Arc;

use rowlift_core::{At, ErrorKind, Result, interrupt};

pub use self::address::Address;
use self::copies::{Copies, Facts, Kept};
pub use self::http::{Headers, HttpOptions};
pub use self::polling::Polling;
use crate::read::input::Input;
use crate::read::spool::Spool;
use crate::{FileKind, FileOptions, Location, limits};

/// A remote file's present content.
#[derive(Clone)]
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

impl Fetched {
    fn of(file: File, facts: &Facts, base: String) -> Self {
        let (size, tag, charset) = (facts.size, facts.tag.clone(), facts.charset.clone());
        Self { spool: Spool::of_file(file, size), size, tag, charset, base }
    }
}

/// What a request is for.
pub struct Wanted {
    pub media_types: Option<&'static str>,
    pub usual_limit: u64,
    /// It is one of several, which a live flow goes on following even if this one is down when it starts.
    pub has_company: bool,
}

impl Address {
    /// `open` makes the result from the content, or refuses it. A live flow's last good reply comes with a new one.
    pub(crate) fn fetch<T>(
        &self,
        options: &HttpOptions,
        wanted: Wanted,
        open: impl Fn(&Fetched, Option<&Fetched>) -> Result<T>,
    ) -> Result<T> {
        let name = self.fingerprint(&options.headers);
        let has_company = wanted.has_company;
        let from_disk = || {
            let Kept { file, facts } = Copies::open().ok().filter(|_| has_company)?.find(&name)?;
            Some(Fetched::of(file, &facts, facts.base.clone().unwrap_or_else(|| self.place())))
        };
        let request = |before: Option<&Fetched>| self.request(&name, options, wanted, |fetched| open(fetched, before));
        match &options.polling {
            Some(polling) => polling.poll(&name, request, from_disk, |fetched| open(fetched, None)),
            None => request(None).map(|(_, opened)| opened),
        }
    }

    /// Makes one request, which is conditional if an earlier reply was kept. A reply is kept once `open` accepts it.
    fn request<T>(
        &self,
        name: &str,
        options: &HttpOptions,
        wanted: Wanted,
        open: impl FnOnce(&Fetched) -> Result<T>,
    ) -> Result<(Fetched, T)> {
        let copies = Copies::open()?;
        let kept = copies.find(name);
        let validators = kept.as_ref().map(|kept| &kept.facts.validators);
        let request = http::Request { media_types: wanted.media_types, validators, ..Default::default() };
        let reply = http::send(self, options, &request).at(self)?;
        let base = reply.address.place();
        let accept = |file: File, facts: &Facts| {
            let fetched = Fetched::of(file, facts, base.clone());
            open(&fetched).map(|opened| (fetched, opened))
        };
        if let Some(Kept { file, facts }) = kept.filter(|_| reply.is_unchanged()) {
            return accept(file, &facts);
        }
        let (validators, charset) = (reply.validators(), reply.charset());
        let mut draft = copies.draft()?;
        let limit = options.max_bytes.unwrap_or(wanted.usual_limit);
        let (size, tag) = reply.save(&self.to_string(), draft.as_file_mut(), limit).at(self)?;
        let facts = Facts { size, tag, charset, validators, base: Some(base.clone()) };
        let accepted = accept(draft.reopen()?, &facts)?;
        copies.keep(name, draft, &facts)?;
        Ok(accepted)
    }

    pub(crate) fn input(&self, location: &Location, options: &FileOptions) -> Result<Input> {
        let wanted = Wanted { media_types: None, usual_limit: limits::DOWNLOAD_BYTES, has_company: false };
        let kind = FileKind::of_path(&location.path, options.kind);
        let input = |fetched: &Fetched| Input::remote(self.to_string(), fetched, location.sheet.clone(), kind);
        self.fetch(&options.http, wanted, |fetched, before| {
            vetting::refuse_markup(fetched).at(self)?;
            if let Some((before, polling)) =
                before.filter(|before| before.tag != fetched.tag).zip(options.http.polling.as_ref())
            {
                let checked =
                    input(fetched).and_then(|new| vetting::check_successor(new, input(before)?, options, polling));
                interrupt::check()?;
                checked.map_err(|error| error.with_kind(ErrorKind::BadReply))?;
            }
            input(fetched)
        })
    }
}
