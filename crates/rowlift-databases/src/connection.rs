//! Where a database is and how to log in, parsed from a URL, a path or a name.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use rowlift_core::{Error, Result, TableName};

use crate::CONNECTORS;
use crate::session::{Connector, Purpose, Session};

/// Its `Display` and `Debug` never show the password.
#[derive(Clone)]
pub struct Connection {
    connector: Connector,
    label: String,
    pub is_embedded: bool,
    pub(crate) host: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    /// A server's database, or an embedded one's path.
    pub(crate) database: Option<String>,
    pub(crate) max_connections: usize,
    options: BTreeMap<String, String>,
}

const EMBEDDED: &str = "sqlite";
const EMBEDDED_EXTENSIONS: [&str; 4] = [".db", ".sqlite", ".sqlite3", ".db3"];

fn connector(scheme: &str) -> Option<Connector> {
    CONNECTORS
        .iter()
        .find(|(schemes, _)| schemes.contains(&scheme.to_lowercase().as_str()))
        .map(|(_, connect)| *connect)
}

impl Connection {
    /// Returns nothing for text that names no database, such as the path of a data file.
    pub fn parse(text: &str) -> Result<Option<Connection>> {
        let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        match std::env::var(Self::variable_for(text)) {
            Ok(saved) if is_name => {
                let unusable = || Error::new("it does not hold a database's URL or path");
                let connection = Self::parse_address(&saved).and_then(|found| found.ok_or_else(unusable));
                Ok(Some(Connection {
                    label: text.into(),
                    ..connection.map_err(|error| error.at(Self::variable_for(text)))?
                }))
            }
            _ => Self::parse_address(text),
        }
    }

    /// The environment variable that gives a name its connection.
    pub fn variable_for(name: &str) -> String {
        format!("ROWLIFT_CONN_{}", name.to_uppercase().replace('-', "_"))
    }

    fn parse_address(text: &str) -> Result<Option<Connection>> {
        if let Some(path) = text.strip_prefix("sqlite:") {
            return Ok(Self::embedded(path.strip_prefix("//").unwrap_or(path)));
        }
        let mistyped = text.split_once(':').filter(|(scheme, _)| connector(scheme).is_some());
        match text.split_once("://").or(mistyped) {
            Some((scheme, _)) => Self::parse_url(scheme, text).map(Some),
            None if EMBEDDED_EXTENSIONS.iter().any(|ending| text.to_lowercase().ends_with(ending)) => {
                Ok(Self::embedded(text))
            }
            None => Ok(None),
        }
    }

    fn embedded(path: &str) -> Option<Connection> {
        Some(Connection {
            connector: connector(EMBEDDED)?,
            label: path.into(),
            is_embedded: true,
            host: None,
            port: None,
            user: None,
            password: None,
            database: Some(path.into()),
            max_connections: 1,
            options: BTreeMap::new(),
        })
    }

    /// No message repeats the text, since a URL that does not parse may have its password anywhere.
    fn parse_url(scheme: &str, text: &str) -> Result<Connection> {
        let connector = connector(scheme).ok_or_else(|| {
            let scheme: String = scheme.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '+').collect();
            let known: Vec<_> = CONNECTORS.iter().map(|(schemes, _)| schemes[0]).collect();
            Error::new(format!("{scheme}:// is not supported")).fix(format!("the databases are {}", known.join(", ")))
        })?;
        let malformed = |cause: &dyn fmt::Display| {
            Error::new(format!("the {scheme} URL is malformed: {cause}")).fix(format!(
                "write {scheme}://USER:PASSWORD@HOST:PORT/DATABASE; in a password write / ? # % as %2F %3F %23 %25"
            ))
        };
        let url = url::Url::parse(text).map_err(|cause| malformed(&cause))?;
        let stray_at = url.path().contains('@')
            || url.fragment().is_some()
            || url.query_pairs().any(|(name, _)| name.contains('@'))
            || (url.username().is_empty() && url.port().is_some() && text.contains('@'));
        if stray_at {
            return Err(malformed(&"it has a character that needs escaping"));
        }
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        let mut options: BTreeMap<String, String> = url.query_pairs().into_owned().collect();
        let mut number = |name: &str| {
            let value = options.remove(name).map(|text| text.parse::<std::num::NonZero<u16>>());
            value.transpose().map_err(|_| malformed(&format_args!("{name} must be a positive number")))
        };
        let (max_connections, port) = (number("max_connections")?, number("port")?);
        let mut connection = Connection {
            connector,
            label: String::new(),
            is_embedded: false,
            host: options.remove("host").or_else(|| decoded(url.host_str()?.trim_matches(['[', ']']))),
            port: port.map(u16::from).or(url.port()),
            user: options.remove("user").or_else(|| decoded(url.username())),
            password: options.remove("password").or_else(|| decoded(url.password()?)),
            database: decoded(url.path().trim_start_matches('/')),
            max_connections: max_connections.map_or(4, |count| count.get().into()),
            options,
        };
        let port = connection.port.map(|port| format!(":{port}")).unwrap_or_default();
        let (host, database) = (connection.host.as_deref().unwrap_or(""), connection.database.as_deref().unwrap_or(""));
        connection.label = format!("{scheme}://{host}{port}/{database}");
        Ok(connection)
    }

    pub(crate) fn open(&self, purpose: Purpose) -> Result<Box<dyn Session>> {
        (self.connector)(self, purpose).map_err(|error| self.unreachable(error))
    }

    pub(crate) fn unreachable(&self, cause: Error) -> Error {
        cause.at(format_args!("cannot open {self}"))
    }

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub(crate) fn connect_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_secs(
            self.option("connect_timeout").and_then(|seconds| seconds.parse().ok()).unwrap_or(15),
        )
    }

    /// A mistyped option such as `tsl=verify` must not be passed over.
    pub(crate) fn check_options(&self, known: &[&str]) -> Result<()> {
        let known = [known, &["tls", "sslmode", "ca", "sslrootcert", "connect_timeout", "max_connections"]].concat();
        match self.options.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Error::new(format!("the option {name} is unknown"))
                .fix(format!("the options are {}", known.join(", ")))),
            None => Ok(()),
        }
    }

    /// The file, if the database is an embedded one that exists.
    pub fn file(&self) -> Option<PathBuf> {
        Path::new(self.database.as_ref().filter(|_| self.is_embedded)?).canonicalize().ok()
    }

    pub(crate) fn table_label(&self, table: &TableName) -> String {
        let is_usual = table
            .schema
            .as_deref()
            .is_none_or(|schema| ["public", "main"].contains(&schema) || self.database.as_deref() == Some(schema));
        if is_usual { format!("{self}#{}", table.name) } else { format!("{self}#{table}") }
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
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
        ] {
            let shown = format!("{:?}", Connection::parse(url));
            assert!(!shown.contains("ter2") && !shown.contains(":12"), "{shown}");
        }
    }
}
