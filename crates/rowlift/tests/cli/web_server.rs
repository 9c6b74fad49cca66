//! A web server on loopback that answers as a test tells it, and remembers what it was asked.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    /// The connection stays open and silent afterwards.
    stalls: bool,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    /// With their names in lower case.
    pub headers: HashMap<String, String>,
    pub answered: u16,
}

#[derive(Default)]
struct State {
    pages: HashMap<String, Reply>,
    first: VecDeque<Reply>,
    requests: Vec<Request>,
}

pub struct WebServer {
    base: String,
    state: Arc<Mutex<State>>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new(), stalls: false }
    }

    pub fn ok(body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().into(), ..Self::status(200) }
    }

    /// With an ETag that follows its content.
    pub fn tagged(body: impl AsRef<[u8]>) -> Self {
        let tag = rowlift_core::stable_hash(&body);
        Self::ok(body).with("etag", &format!("\"{tag}\""))
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Promises more than it sends.
    pub fn cut_short(self) -> Self {
        let length = self.body.len() + 100;
        self.with("content-length", &length.to_string())
    }

    pub fn stalling(self) -> Self {
        Self { stalls: true, ..self.cut_short() }
    }

    fn header(&self, name: &str) -> Option<&String> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }
}

impl WebServer {
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// Also gives its certificate as PEM.
    pub fn start_with_tls() -> (Self, String) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        #[expect(deprecated, reason = "ring is the one provider here")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
        let config = builder.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap();
        (Self::listen(Some(config.into())), own.cert.pem())
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let base = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let server = Self { base, state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (state, tls) = (state.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => answer(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &state),
                    None => answer(socket, &state),
                });
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// Serves the reply at this path from now on, and returns its URL.
    pub fn put(&self, path: &str, reply: Reply) -> String {
        self.state.lock().unwrap().pages.insert(path.into(), reply);
        self.url(path)
    }

    /// Gives these replies to the next requests, whatever they ask for.
    pub fn first(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().first.extend(replies);
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    /// The statuses given since the last call.
    pub fn answered(&self) -> Vec<u16> {
        self.requests().iter().map(|request| request.answered).collect()
    }
}

fn answer(mut stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_string();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_string()));
    let headers: HashMap<_, _> = lines.filter_map(header).collect();

    let mut state = state.lock().unwrap();
    let page = state.pages.get(target.split('?').next()?).cloned().unwrap_or(Reply::status(404));
    let is_known = [("etag", "if-none-match"), ("last-modified", "if-modified-since")]
        .iter()
        .any(|(ours, theirs)| page.header(ours).is_some_and(|value| headers.get(*theirs) == Some(value)));
    let mut reply = state.first.pop_front().unwrap_or(if is_known { Reply::status(304) } else { page });
    state.requests.push(Request { target, headers, answered: reply.status });
    drop(state);

    if reply.header("content-length").is_none() {
        reply.headers.push(("content-length".into(), reply.body.len().to_string()));
    }
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("HTTP/1.1 {} Status\r\nconnection: close\r\n{headers}\r\n", reply.status);
    stream.write_all(&[head.as_bytes(), &reply.body].concat()).and_then(|()| stream.flush()).ok()?;
    reply.stalls.then(|| drop(stream.read(&mut [0])))
}
