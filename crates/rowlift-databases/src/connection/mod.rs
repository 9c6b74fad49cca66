//! Where a database is and how to log in, from a URL, a path or a saved name.

mod address;
mod password;
mod saved;
pub mod tls;
mod tunnel;
mod yertl;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rowlift_core::{At, Error, ErrorKind, Result, TableName};

pub(crate) use self::address::{attributes, unbraced};
pub use self::saved::{Entry, Saved};
pub use self::yertl::import_yertl;
use crate::capture::Capture;
use crate::session::{CONNECT_FIX, Connector, Purpose, Session};

/// Its `Display` and `Debug` never show the password.
#[derive(Clone)]
pub struct Connection {
    connector: Connector,
    pub(crate) capture: Option<&'static dyn Capture>,
    /// As its sinks and its columns' declarations name it.
    pub engine: &'static str,
    /// Without the user and password.
    pub address: String,
    name: Option<String>,
    pub is_embedded: bool,
    pub(crate) host: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) user: Option<String>,
    /// A server's database, an embedded one's path, or an ODBC connection string.
    pub(crate) database: Option<String>,
    /// This user's share of the cap.
    pub(crate) max_connections: usize,
    options: BTreeMap<String, String>,
    queries: BTreeMap<String, String>,
    /// From `password_command` or a prompt, so that neither is used twice.
    obtained_password: Arc<parking_lot::Mutex<Option<String>>>,
    tunnels: Arc<tunnel::Tunnels>,
}

const USUAL_CAP: usize = 4;

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c != '-') && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

impl Connection {
    /// Returns nothing for text that names no database, such as the path of a data file.
    pub fn parse(text: &str) -> Result<Option<Connection>> {
        if !is_name(text) {
            return address::parse(text, BTreeMap::new());
        }
        let entry = Saved::read()?.connections.remove(text);
        let Ok(url) = std::env::var(Self::variable_for(text)) else {
            return entry
                .map(|entry| entry.connection(text).at(format_args!("the saved connection {text}")))
                .transpose();
        };
        let connection = address::require(&url, BTreeMap::new()).at(Self::variable_for(text))?;
        Ok(Some(Connection { name: Some(text.into()), queries: entry.unwrap_or_default().queries, ..connection }))
    }

    /// For text that can only mean a connection.
    pub fn require(text: &str) -> Result<Connection> {
        Self::parse(text)?.ok_or_else(|| if is_name(text) { Self::unknown(text) } else { address::unusable() })
    }

    pub fn unknown(name: &str) -> Error {
        let saved: Vec<String> = Saved::read().map(|saved| saved.connections.into_keys().collect()).unwrap_or_default();
        let known = if saved.is_empty() {
            String::new()
        } else {
            format!("the saved ones are {}; ", rowlift_core::names::listed(&saved))
        };
        Error::new(format!("there is no connection called {name}")).fix(format!(
            "{known}save it with `rowlift connection add {name} URL`, or set {}",
            Self::variable_for(name)
        ))
    }

    pub const VARIABLE_PREFIX: &str = "ROWLIFT_CONN_";

    fn variable_for(name: &str) -> String {
        format!("{}{}", Self::VARIABLE_PREFIX, name.to_uppercase().replace('-', "_"))
    }

    /// The same for every spelling that differs only in its name, user, password or folder.
    pub fn identity(&self) -> String {
        let file = self.is_embedded.then(|| std::path::absolute(&self.address).ok()).flatten();
        file.map_or(self.address.clone(), |file| format!("sqlite:{}", file.display()))
    }

    /// Its name, or else its address with its user.
    pub fn without_secrets(&self) -> String {
        let user = self.user.as_ref().map(|user| {
            format!("://{}@", percent_encoding::utf8_percent_encode(user, percent_encoding::NON_ALPHANUMERIC))
        });
        self.name.clone().unwrap_or_else(|| user.map_or(self.identity(), |user| self.address.replacen("://", &user, 1)))
    }

    /// The saved query of this name, or else the text itself.
    pub fn sql_for(&self, text: &str) -> Result<String> {
        const WHOLE_STATEMENTS: [&str; 4] = ["vacuum", "analyze", "checkpoint", "reindex"];
        match self.queries.get(text) {
            Some(sql) => Ok(sql.clone()),
            None if !is_name(text) || WHOLE_STATEMENTS.contains(&&*text.to_lowercase()) => Ok(text.into()),
            None => {
                Err(Error::new(format!("{self} has no saved query called {text}")).fix(match &self.query_names()[..] {
                    [] => "write SQL or @FILE, or save it with `rowlift connection add NAME --query NAME=SQL`".into(),
                    names => format!("its queries are {}", rowlift_core::names::listed(names)),
                }))
            }
        }
    }

    pub fn query_names(&self) -> Vec<String> {
        self.queries.keys().cloned().collect()
    }

    /// Gives each of one run's users of a connection its share of `max_connections`.
    pub fn divide_caps(users: &mut [&mut Connection]) -> Result<()> {
        let all: Vec<Connection> = users.iter().map(|user| (**user).clone()).collect();
        for user in users.iter_mut().filter(|user| !user.is_embedded) {
            let sharing: Vec<_> =
                all.iter().filter(|other| (&other.address, &other.user) == (&user.address, &user.user)).collect();
            let stated = sharing.iter().filter(|other| other.option("max_connections").is_some());
            let cap = stated.map(|other| other.max_connections).min().unwrap_or(USUAL_CAP.max(sharing.len()));
            if cap < sharing.len() {
                return Err(Error::new(format!(
                    "this run uses {user} in {} places at once, and max_connections is {cap}",
                    sharing.len()
                ))
                .fix("raise it, or copy through a file"));
            }
            user.max_connections = cap / sharing.len();
        }
        Ok(())
    }

    /// How many connections may be open at once, and who else counts against that.
    pub fn cap(&self) -> (String, usize) {
        let user = self.user.as_deref().unwrap_or_default();
        (format!("{user}@{}", self.identity()), if self.is_embedded { 1 } else { self.max_connections })
    }

    /// Leaves the rest of the cap to other processes.
    pub fn limit_to(&mut self, share: usize) {
        if !self.is_embedded {
            self.max_connections = share;
            self.options.insert("max_connections".into(), share.to_string());
        }
    }

    /// Logs in, and tells what answered.
    pub fn test(&self) -> Result<String> {
        self.open(Purpose::Read)?.version().at(self)
    }

    pub(crate) fn open(&self, purpose: Purpose) -> Result<Box<dyn Session>> {
        (self.connector)(self, purpose).map_err(|error| self.unreachable(error))
    }

    pub(crate) fn unreachable(&self, cause: Error) -> Error {
        let error = self.tunnels.failure().unwrap_or(cause).at(format_args!("cannot open {self}"));
        if error.kind() == ErrorKind::Failed { error.with_kind(ErrorKind::Unreachable) } else { error }
    }

    /// Where to connect in order to reach a host and port: there, or the near end of a tunnel.
    pub(crate) fn route(&self, host: &str, port: u16) -> Result<(String, u16)> {
        match self.option("ssh") {
            Some(_) => Ok((tunnel::NEAR_HOST.into(), self.tunnels.port_for(self, host, port)?)),
            None => Ok((host.into(), port)),
        }
    }

    pub(crate) fn dial(&self, host: &str, port: u16) -> Result<TcpStream> {
        let failed = |error: std::io::Error| Error::new(Error::from(error).message()).fix(CONNECT_FIX);
        let mut outcome = Err(std::io::ErrorKind::AddrNotAvailable.into());
        for address in self.route(host, port)?.to_socket_addrs().map_err(failed)? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, self.connect_timeout()));
        }
        outcome.and_then(|socket| socket.set_nodelay(true).map(|()| socket)).map_err(failed)
    }

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// `ssh` may be asking for a passphrase meanwhile.
    pub(crate) fn connect_timeout(&self) -> Duration {
        let usual = if self.option("ssh").is_some() && password::can_ask() { 120 } else { 15 };
        Duration::from_secs(self.option("connect_timeout").and_then(|seconds| seconds.parse().ok()).unwrap_or(usual))
    }

    /// A mistyped option such as `tsl=verify` must not be passed over.
    pub(crate) fn check_options(&self, known: &[&[&str]]) -> Result<()> {
        let mut known = known.concat();
        known.extend(["password", "password_command", "connect_timeout", "max_connections"]);
        match self.options.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Error::new(format!("the option {name} is unknown here"))
                .fix(format!("the options are {}", known.join(", ")))),
            None => Ok(()),
        }
    }

    /// The options of a connector whose sockets Rowlift opens itself.
    pub(crate) const NETWORK_OPTIONS: &[&str] =
        &["tls", "sslmode", "ca", "sslrootcert", "cert", "sslcert", "key", "sslkey", "ssh", "ssh_config"];

    /// The file, if the database is an embedded one that exists, also where a driver opens it.
    pub fn file(&self) -> Option<PathBuf> {
        let path = if self.is_embedded { self.database.clone() } else { crate::odbc::file(self) };
        Path::new(&path?).canonicalize().ok()
    }

    pub fn table_label(&self, table: &TableName) -> String {
        let is_usual = |schema: &str| {
            ["public", "PUBLIC", "main", ""].contains(&schema)
                || [self.database.as_deref(), self.option("schema")].contains(&Some(schema))
        };
        if table.schema.as_deref().is_none_or(is_usual) {
            format!("{self}#{}", table.name)
        } else {
            format!("{self}#{table}")
        }
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_ref().unwrap_or(&self.address))
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_url_shows_its_password() {
        for url in [
            "postgres://ann:hunter2@db/shop",
            "postgres://db/shop?password=hunter2",
            "postgres://ann:hun@ter2@db/shop",
            "postgres://ann:12/hunter2@db/shop",
            "postgres://ann:12?hunter2@db/shop",
            "postgres://ann:hunter2#x@db/shop",
            "postgres:/ann:hunter2@db/shop",
            "postgres://ann:p@db?hunter2@db/shop",
            "postgress://ann:hunter2@db/shop",
            "odbc:DSN=shop;PWD=hunter2",
            "odbc:Driver={x};Password={a;Server=hunter2};Token=hunter2",
            "odbc:DSN=shop;PWD={hunter2",
            "odbc:DSN=shop;PWD=a;hunter2",
        ] {
            let shown = format!("{:?}", Connection::parse(url));
            assert!(!shown.contains("ter2") && !shown.contains(":12"), "{shown}");
        }
    }
}
