//! Listening for clients.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::engine::Instance;
use super::wire::{self, Account, Listener};
use crate::Scratch;

/// Translation recurses once for each level of a statement's parentheses.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Login {
    ScramSha256,
    ScramPbkdf2Sha256,
}

/// A strict stand-in for SAP HANA, for tests and benchmarks. It listens on 127.0.0.1 only.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "hana-standin", args_override_self = true)]
pub struct Options {
    /// The port; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// The one user, whose name in upper case is also the default schema
    #[arg(long)]
    pub user: String,
    #[arg(long)]
    pub password: String,
    /// The login method to choose when a client offers both
    #[arg(long, value_enum, default_value_t = Login::ScramPbkdf2Sha256)]
    pub login: Login,
    /// The tenant's name [default: H00]
    #[arg(long, value_name = "NAME")]
    pub database: Option<String>,
    /// Also listen here as the system database, which redirects clients that name the tenant
    #[arg(long, value_name = "PORT")]
    pub system_port: Option<u16>,
    /// Require TLS, with this certificate chain
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Keep the data in this folder instead of a temporary one
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Check and count the rows of INSERT batches without storing them
    #[arg(long)]
    pub discard: bool,
}

impl Options {
    /// The defaults of the command line.
    pub fn new(user: &str, password: &str) -> Options {
        clap::Parser::parse_from([
            "hana-standin".to_owned(),
            format!("--user={user}"),
            format!("--password={password}"),
        ])
    }

    fn tls(&self) -> Result<Option<Arc<ServerConfig>>, Box<dyn std::error::Error + Send + Sync>> {
        let (chain, key) = match (&self.tls_cert, &self.tls_key) {
            (None, None) => return Ok(None),
            (Some(chain), Some(key)) => (chain, key),
            _ => return Err("a certificate and a key are both needed".into()),
        };
        let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
        let config = ServerConfig::builder_with_provider(Arc::new(super::ring_provider()));
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Some(Arc::new(config.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?)))
    }
}

/// A running stand-in. Dropping it closes its ports and its connections.
pub struct StandIn {
    tenant: Port,
    system: Option<Port>,
    // Last, so that it is removed after the sessions have been told to end.
    _scratch: Option<Scratch>,
}

impl StandIn {
    pub fn start(options: &Options) -> io::Result<StandIn> {
        let tls = options.tls().map_err(|error| io::Error::other(format!("cannot set up TLS: {error}")))?;
        let (folder, scratch) = match &options.data {
            Some(folder) => fs::create_dir_all(folder).map(|()| (folder.clone(), None))?,
            None => Scratch::new().map(|scratch| (scratch.path().to_owned(), Some(scratch)))?,
        };
        let account = Arc::new(Account::new(&options.password, options.login));
        let open = |port: u16, database: &str, tenant: Option<(String, u16)>| {
            let instance = Arc::new(Instance::open(&folder, database, &options.user.to_uppercase(), options.discard)?);
            Port::open(port, Listener { instance, account: account.clone(), tenant }, tls.clone())
        };
        let name = options.database.as_deref().unwrap_or(super::engine::SYSTEM_ID).to_uppercase();
        let tenant = open(options.port, &name, None)?;
        let system = options.system_port.map(|port| open(port, "SYSTEMDB", Some((name, tenant.number)))).transpose()?;
        Ok(StandIn { tenant, system, _scratch: scratch })
    }

    pub fn port(&self) -> u16 {
        self.tenant.number
    }

    pub fn system_port(&self) -> Option<u16> {
        self.system.as_ref().map(|system| system.number)
    }
}

struct Port {
    number: u16,
    instance: Arc<Instance>,
    is_closing: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Port {
    fn open(number: u16, listener: Listener, tls: Option<Arc<ServerConfig>>) -> io::Result<Port> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        let (number, instance) = (socket.local_addr()?.port(), listener.instance.clone());
        let (listener, is_closing) = (Arc::new(listener), Arc::new(AtomicBool::new(false)));
        let stops = is_closing.clone();
        let acceptor = thread::spawn(move || {
            for client in socket.incoming().take_while(|_| !stops.load(Ordering::SeqCst)).flatten() {
                let (listener, tls) = (listener.clone(), tls.clone());
                // A failure is the end of that one connection, which is all that its client needs to see.
                let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || serve(&client, &listener, tls));
            }
        });
        Ok(Port { number, instance, is_closing, acceptor: Some(acceptor) })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::SeqCst);
        // One more client makes the acceptor look at the flag.
        if TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).is_ok() {
            let _ = self.acceptor.take().map(JoinHandle::join);
        }
        self.instance.presences().iter().for_each(|session| session.disconnect());
    }
}

fn serve(client: &TcpStream, listener: &Listener, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
    client.set_nodelay(true)?;
    match tls {
        Some(config) => {
            let mut stream = StreamOwned::new(ServerConnection::new(config).map_err(io::Error::other)?, client);
            wire::converse(&mut stream, client, listener)
        }
        None => wire::converse(&mut &*client, client, listener),
    }
}
