//! Requests: redirects, validators, limits, and what each kind of bad reply means.

use std::io::{self, Write};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use rowlift_core::{Error, ErrorKind, Result, downloads, interrupt};
use serde::{Deserialize, Serialize};
pub use ureq::http::Method;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{Address, Polling};
use crate::read::pipe::{Flow, Pipe, forward};

const REDIRECTS: usize = 10;
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// In bytes a second. A server that drips its reply would otherwise never time out.
const SLOWEST_RATE: f64 = 1000.0;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default)]
pub struct HttpOptions {
    pub headers: Headers,
    /// How long a server may stay silent.
    pub timeout: Option<Duration>,
    /// For a reply's body, once its content encoding is undone.
    pub max_bytes: Option<u64>,
    /// Present in a live flow.
    pub polling: Option<Arc<Polling>>,
}

/// The user's headers. Their values are marked as sensitive, so they never print.
#[derive(Clone, Debug, Default)]
pub struct Headers(HeaderMap);

impl Headers {
    /// Takes a `Name: value` from each line that is not blank.
    pub fn add(&mut self, lines: &str) -> Result<()> {
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            let parse = |(name, value): (&str, &str)| {
                Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            };
            let invalid = || Error::new("a header is not valid").fix("write it as in 'Authorization: Bearer TOKEN'");
            let (name, mut value) = line.split_once(':').and_then(parse).ok_or_else(invalid)?;
            value.set_sensitive(true);
            self.0.append(name, value);
        }
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.0.iter()
    }
}

/// What lets a server say that a file has not changed.
#[derive(Serialize, Deserialize)]
pub struct Validators {
    /// They say nothing about another file that a redirect may lead to later.
    place: String,
    etag: Option<String>,
    last_modified: Option<String>,
}

impl Validators {
    pub fn is_empty(&self) -> bool {
        self.etag.is_none() && self.last_modified.is_none()
    }
}

/// A reply of any status, whose body is not yet read.
pub struct Reply {
    /// After any redirects.
    pub address: Address,
    /// The headers of the first reply, which may have been a redirect.
    first_headers: HeaderMap,
    response: Response<Body>,
    was_conditional: bool,
    timeout: Duration,
}

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring is the program's one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).max_redirects(0);
    // Polls are far apart, and a server may have closed an idle connection just as it is used again.
    config.max_idle_connections(0).user_agent(concat!("Rowlift/", env!("CARGO_PKG_VERSION"))).build().into()
});

#[derive(Default)]
pub struct Request<'r> {
    pub method: Method,
    pub media_types: Option<&'r str>,
    pub validators: Option<&'r Validators>,
}

/// Follows redirects. The user's headers and the URL's password go only to the server that they were given for.
pub fn send(first: &Address, options: &HttpOptions, request: &Request) -> Result<Reply> {
    let (mut address, mut first_headers) = (first.clone(), None);
    let timeout = options.timeout.unwrap_or(USUAL_TIMEOUT);
    for _ in 0..=REDIRECTS {
        let validators = request.validators.filter(|validators| validators.place == address.place());
        let ours = [
            (header::ACCEPT, request.media_types.map(String::from)),
            (header::AUTHORIZATION, first.basic_authorization().filter(|_| first.trusts(&address))),
            (header::IF_NONE_MATCH, validators.and_then(|validators| validators.etag.clone())),
            (header::IF_MODIFIED_SINCE, validators.and_then(|validators| validators.last_modified.clone())),
        ];
        let mut headers: HeaderMap =
            ours.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?))).collect();
        if first.trusts(&address) {
            headers.extend(options.headers.0.clone());
        }
        let response = call(&request.method, &address, headers, timeout)?;
        let first_headers = first_headers.get_or_insert_with(|| response.headers().clone()).clone();
        let location = response.headers().get(header::LOCATION);
        let Some(location) = location.filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308)) else {
            return Ok(Reply { address, first_headers, response, was_conditional: validators.is_some(), timeout });
        };
        let next = address.join(&String::from_utf8_lossy(location.as_bytes()));
        let next = next.map_err(|error| error.with_kind(ErrorKind::BadReply).at("the server's redirect"))?;
        if address.is_encrypted() && !next.is_encrypted() {
            return Err(Error::of(ErrorKind::BadReply, format!("it redirects to {next}, which is not encrypted"))
                .fix("if that is safe enough, give that address"));
        }
        address = next;
    }
    Err(Error::of(ErrorKind::BadReply, format!("it redirects more than {REDIRECTS} times"))
        .fix("check the address; a page for logging in needs --header"))
}

/// The request runs on a thread of its own, so that the wait for it can be interrupted.
fn call(method: &Method, address: &Address, headers: HeaderMap, timeout: Duration) -> Result<Response<Body>> {
    let request = ureq::http::Request::builder().method(method).uri(address.target()).body(());
    let (mut request, timeout) = (request.map_err(|error| explain(error.into()))?, Some(timeout));
    *request.headers_mut() = headers;
    let limited = AGENT.configure_request(request).timeout_resolve(timeout).timeout_connect(timeout);
    let request = limited.timeout_recv_response(timeout).timeout_per_read(timeout).timeout_per_write(timeout).build();
    let (sender, outcome) = channel();
    std::thread::spawn(move || sender.send(AGENT.run(request)));
    loop {
        match outcome.recv_timeout(interrupt::POLL) {
            Ok(response) => return response.map_err(explain),
            Err(RecvTimeoutError::Timeout) => interrupt::check()?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::new("the request crashed")),
        }
    }
}

fn explain(error: ureq::Error) -> Error {
    let is_of_tls = |cause: &io::Error| cause.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
    match error {
        ureq::Error::Timeout(_) => too_slow(),
        // Its text would show the query.
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => Error::of(ErrorKind::BadReply, "the URL is not valid"),
        ureq::Error::Io(cause) if is_of_tls(&cause) => Error::of(ErrorKind::BadReply, format!("TLS failed: {cause}"))
            .fix("check the address; SSL_CERT_FILE can name the certificate of a private authority"),
        ureq::Error::Io(cause) => Error::of(ErrorKind::Transient, Error::from(cause).message()),
        other => Error::of(ErrorKind::Transient, other.to_string()),
    }
}

fn too_slow() -> Error {
    Error::of(ErrorKind::Transient, "the server took too long").fix("if it is only slow, raise --http-timeout")
}

impl Reply {
    fn header(&self, name: HeaderName) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn first_header(&self, name: &str) -> Option<&str> {
        self.first_headers.get(name)?.to_str().ok()
    }

    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.was_conditional && self.response.status() == StatusCode::NOT_MODIFIED
    }

    pub(super) fn charset(&self) -> Option<String> {
        self.response.body().charset().map(|charset| charset.trim_matches('"').into())
    }

    /// How long after the reply a time is, by the server's own clock.
    fn time_until(&self, text: &str) -> Option<Result<Duration, std::time::SystemTimeError>> {
        let now = self.header(header::DATE).and_then(|date| httpdate::parse_http_date(date).ok());
        Some(httpdate::parse_http_date(text).ok()?.duration_since(now.unwrap_or_else(SystemTime::now)))
    }

    pub(super) fn validators(&self) -> Validators {
        // A second change within the same second would go unseen.
        let is_past = |time: &&str| matches!(self.time_until(time), Some(Err(past)) if past.duration().as_secs() > 0);
        Validators {
            place: self.address.place(),
            etag: self.header(header::ETAG).map(String::from),
            last_modified: self.header(header::LAST_MODIFIED).filter(is_past).map(String::from),
        }
    }

    pub fn check_status(&self) -> Result<()> {
        let said = format!("the server answered {}", self.response.status());
        let error = match self.status() {
            200 | 203 => return Ok(()),
            408 | 425 | 429 | 500.. => Error::of(ErrorKind::Transient, said),
            401 | 403 => Error::of(ErrorKind::BadReply, said)
                .fix("give or check the login, as in --header 'Authorization: Bearer TOKEN'"),
            _ => Error::of(ErrorKind::BadReply, said).fix("check the address"),
        };
        let wait = |text: &str| text.parse().map(Duration::from_secs).ok().or_else(|| self.time_until(text)?.ok());
        Err(error
            .retrying_after(self.header(header::RETRY_AFTER).and_then(wait).map(|wait| wait.min(LONGEST_RETRY_AFTER))))
    }

    /// Writes the body of a successful reply, and returns its size and a hash of it.
    pub fn save(self, label: &str, out: &mut dyn Write, limit: u64) -> Result<(u64, String)> {
        self.check_status()?;
        let body = self.response.into_body();
        let (total, started) = (body.content_length(), Instant::now());
        let shown = downloads::begin(label, total);
        let pipe = Pipe::from_thread(move |out| {
            let failed = |error: Error| Error::of(ErrorKind::Transient, format!("the reply broke off: {error}"));
            forward(body.into_reader(), out).map_err(failed)
        });
        let (mut bytes, mut size, mut hasher) = (Vec::new(), 0, blake3::Hasher::new());
        while pipe.take(&mut bytes)? != Flow::Ended {
            size += bytes.len() as u64;
            if size.max(total.unwrap_or(0)) > limit {
                return Err(Error::of(ErrorKind::BadReply, format!("the reply has more than {limit} bytes"))
                    .fix("if that is expected, raise --max-download"));
            }
            if started.elapsed().saturating_sub(self.timeout).as_secs_f64() > size as f64 / SLOWEST_RATE {
                return Err(too_slow());
            }
            out.write_all(&bytes)?;
            hasher.update(&bytes);
            shown.lock().bytes = size;
            bytes.clear();
        }
        Ok((size, hasher.finalize().to_hex()[..32].into()))
    }
}
