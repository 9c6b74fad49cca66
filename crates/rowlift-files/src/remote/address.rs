use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rowlift_core::{Error, Result};
use url::Url;

use super::Headers;

/// How the names of query parameters end that say who asks, and not what for.
const PASSING_ENDINGS: &str = "token key auth sig signature secret password pass pwd session credential expires";

/// A remote file's URL. It prints without its user, password and query, any of which may be a secret.
#[derive(Clone)]
pub struct Address(Url);

impl Address {
    pub fn is_meant_by(text: &str) -> bool {
        let is_known = |scheme: &str| ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme));
        text.split_once("://").is_some_and(|(scheme, _)| is_known(scheme))
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::checked(Url::parse(text)).map_err(|error| error.fix("in a password, write / ? # as %2F %3F %23"))
    }

    /// The address that a link or redirect from here means.
    pub fn join(&self, link: &str) -> Result<Self> {
        Self::checked(self.0.join(link))
    }

    fn checked(url: Result<Url, url::ParseError>) -> Result<Self> {
        let mut url = url.map_err(|cause| Error::new(format!("the URL is not valid: {cause}")))?;
        if !Self::is_meant_by(url.as_str()) {
            return Err(Error::new(format!("the URL starts with {}:, and not with https:", url.scheme())));
        }
        url.set_fragment(None);
        Ok(Self(url))
    }

    /// The scheme, host, port and path.
    pub fn place(&self) -> String {
        self.0.origin().ascii_serialization() + self.0.path()
    }

    /// As it prints, but the same whatever token the query has.
    pub fn lasting_name(&self) -> String {
        let is_lasting = |pair: &&str| {
            let name = pair.split('=').next().unwrap_or_default().to_lowercase();
            !name.starts_with("x-amz-") && !PASSING_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
        };
        let query = self.0.query().unwrap_or_default().split('&').filter(is_lasting).collect::<Vec<_>>().join("&");
        let mut url = self.0.clone();
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        Self(url).to_string()
    }

    /// What is asked of the server.
    pub(super) fn target(&self) -> String {
        self.0.query().map_or(self.place(), |query| format!("{}?{query}", self.place()))
    }

    pub(super) fn basic_authorization(&self) -> Option<String> {
        let pair = format!("{}:{}", self.0.username(), self.0.password().unwrap_or_default());
        (pair != ":")
            .then(|| format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())))
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether secrets that are meant for this address may go to the other.
    pub fn trusts(&self, other: &Address) -> bool {
        let is_upgrade = other.is_encrypted() && self.0.port().or(other.0.port()).is_none();
        self.0.origin() == other.0.origin() || (is_upgrade && self.0.host() == other.0.host())
    }

    /// A hash of all that a reply may depend on.
    pub(super) fn fingerprint(&self, headers: &Headers) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.0.as_str().as_bytes());
        for (name, value) in headers.iter() {
            hasher.update(b"\n").update(name.as_ref()).update(b":").update(value.as_bytes());
        }
        hasher.finalize().to_hex()[..32].into()
    }
}

impl fmt::Display for Address {
    /// A short hash keeps different queries apart.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place())?;
        self.0.query().map_or(Ok(()), |query| write!(f, "?~{}", &blake3::hash(query.as_bytes()).to_hex()[..10]))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
