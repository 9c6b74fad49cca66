//! Private servers on free loopback ports.

mod hana;
mod mysql;
mod postgres;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::hana::StandIn;
use crate::programs::Programs;
use crate::supervisor::Supervised;
use crate::{Database, Engine, Scratch, Session, account};

/// The superuser of every server.
pub const USER: &str = "rowlift";

pub(crate) const HOST: &str = "127.0.0.1";

const START_TIMEOUT: Duration = Duration::from_secs(120);
const PORT_ATTEMPTS: usize = 5;

/// How a server is set up.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether MariaDB and MySQL accept `LOAD DATA LOCAL`.
    pub local_infile: bool,
    /// The server's stock durability and buffers, for benchmarks. Otherwise it never syncs and stays small.
    pub durable: bool,
    /// Whether it keeps a log from which changes can be followed.
    pub logs_changes: bool,
    /// More arguments for the server, which override the others. Files that they name must be readable by everyone,
    /// or owned by `nobody`, when tests run as root.
    pub extra: Vec<String>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { local_infile: true, durable: false, logs_changes: false, extra: Vec::new() }
    }
}

/// A private server. Dropping it stops it and removes its data.
pub struct Server {
    // Fields drop in this order: the process must be gone before its folder.
    process: Option<(Supervised, Command)>,
    _stand_in: Option<StandIn>,
    home: Scratch,
    address: Arc<Address>,
}

/// A program with its arguments, and the signal that stops it.
type Command = (PathBuf, Vec<OsString>, &'static str);

/// Where a server is, and how to get in.
#[derive(Clone)]
pub(crate) struct Address {
    pub engine: Engine,
    pub folder: PathBuf,
    pub port: u16,
    pub password: String,
    pub client: PathBuf,
    /// The URL of a server that is not the test kit's own.
    pub external: Option<String>,
}

impl Address {
    pub fn sqlite_file(&self, database: &str) -> PathBuf {
        self.folder.join(format!("{database}.db"))
    }
}

/// The command lines that bring one engine up.
struct Launch {
    initialize: Vec<OsString>,
    serve: Vec<OsString>,
    /// The quickest way to stop that leaks nothing outside the data folder.
    stop_signal: &'static str,
}

impl Server {
    /// Starts a server, installing it first if need be. For SQLite this is only a folder.
    pub fn start(engine: Engine, settings: Settings) -> Server {
        Server::try_start(engine, &settings).unwrap_or_else(|error| panic!("cannot start {engine}: {error}"))
    }

    /// A server that the whole process shares.
    pub(crate) fn shared(engine: Engine, logs_changes: bool) -> &'static Server {
        static SERVERS: [[OnceLock<io::Result<Server>>; 2]; Engine::ALL.len()] =
            [const { [const { OnceLock::new() }; 2] }; _];
        // A failure is kept too, so that each later test fails at once.
        let server = SERVERS[engine as usize][usize::from(logs_changes)]
            .get_or_init(|| Server::try_start(engine, &Settings { logs_changes, ..Settings::default() }));
        server.as_ref().unwrap_or_else(|error| panic!("cannot start {engine}: {error}"))
    }

    /// A new, empty database on this server.
    pub fn database(&self) -> Database {
        Database::create(&self.address)
    }

    /// Kills the server, and starts it again on the same data and port.
    pub fn restart(&mut self) {
        let (process, command) = self.process.take().expect("the server is a process");
        drop(process);
        let mut process = Supervised::spawn(&command.0, &command.1, command.2, &self.home).unwrap();
        wait_until_ready(&mut process, &self.address).unwrap();
        self.process = Some((process, command));
    }

    fn try_start(engine: Engine, settings: &Settings) -> io::Result<Server> {
        let home = Scratch::new()?;
        // With a password of its own, another test's server on the same port is never mistaken for this one.
        let password = format!("secret{:016x}", RandomState::new().hash_one(home.path()));
        let mut address =
            Address { engine, folder: home.path().into(), port: 0, password, client: PathBuf::new(), external: None };
        let stand_in = if engine == Engine::Hana { hana::start(&mut address, settings)? } else { None };
        let process = match engine {
            Engine::Sqlite | Engine::Hana => None,
            _ => Some(launch(&mut address, settings, &home)?),
        };
        Ok(Server { process, _stand_in: stand_in, home, address: Arc::new(address) })
    }
}

/// Creates the data folder and starts the server, filling in its port and client.
fn launch(address: &mut Address, settings: &Settings, home: &Scratch) -> io::Result<(Supervised, Command)> {
    let programs = Programs::obtain(address.engine)?;
    address.client = programs.client;
    account::hand_over(home.path())?;
    let launch = match address.engine {
        Engine::Postgres => postgres::prepare(address, settings)?,
        _ => mysql::prepare(address, settings)?,
    };
    Supervised::spawn(&programs.initializer, &launch.initialize, launch.stop_signal, home)?.finish()?;

    let mut attempt = 1;
    loop {
        address.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut arguments = launch.serve.clone();
        arguments.push(format!("--port={}", address.port).into());
        arguments.extend(settings.extra.iter().map(OsString::from));
        let mut process = Supervised::spawn(&programs.server, &arguments, launch.stop_signal, home)?;
        match wait_until_ready(&mut process, address) {
            // Anyone may take the port between our releasing it and the server's binding it.
            Err(error) if attempt < PORT_ATTEMPTS && error.to_string().contains("already in use") => attempt += 1,
            outcome => return outcome.map(|()| (process, (programs.server, arguments, launch.stop_signal))),
        }
    }
}

fn wait_until_ready(process: &mut Supervised, address: &Address) -> io::Result<()> {
    let started = Instant::now();
    while let Err(error) = Session::administer(address) {
        if process.has_exited()? {
            return Err(process.failure("the server exited"));
        }
        if started.elapsed() > START_TIMEOUT {
            return Err(process.failure(&format!("the server accepts no connection ({error})")));
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// Writes a file for the server to read, and returns the argument `option=PATH`.
fn file_argument(address: &Address, option: &str, name: &str, contents: &str) -> io::Result<OsString> {
    let path = address.folder.join(name);
    std::fs::write(&path, contents)?;
    account::hand_over(&path)?;
    Ok(path_argument(address, option, name))
}

/// The argument `option=PATH` for an entry of the server's folder.
fn path_argument(address: &Address, option: &str, name: &str) -> OsString {
    let mut argument = OsString::from(format!("{option}="));
    argument.push(address.folder.join(name));
    argument
}
