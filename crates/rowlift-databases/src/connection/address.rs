//! Reads a URL, a path or an ODBC connection string. No message repeats the text, since one that does not parse may
//! have its password anywhere.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZero;

use percent_encoding::percent_decode_str;
use rowlift_core::{Error, Result};

use super::{Connection, USUAL_CAP};
use crate::CONNECTORS;

type Options = BTreeMap<String, String>;

const EMBEDDED_EXTENSIONS: [&str; 4] = [".db", ".sqlite", ".sqlite3", ".db3"];

pub fn unusable() -> Error {
    Error::new("that is not a database's URL or path")
        .fix("write a URL such as postgres://USER@HOST/DATABASE, a path that ends in .db, or odbc:DSN=NAME")
}

pub fn require(text: &str, options: Options) -> Result<Connection> {
    parse(text, options)?.ok_or_else(unusable)
}

/// The `options` override those in the text.
pub fn parse(text: &str, options: Options) -> Result<Option<Connection>> {
    let is_known = |scheme: &str| CONNECTORS.iter().any(|(schemes, ..)| schemes.contains(&&*scheme.to_lowercase()));
    let mistyped = text.split_once(':').filter(|(scheme, _)| is_known(scheme));
    Ok(Some(match mistyped.or(text.split_once("://")) {
        Some(("sqlite", path)) => embedded(path.strip_prefix("//").unwrap_or(path), options)?,
        Some(("odbc", string)) => odbc(string.strip_prefix("//").unwrap_or(string), options)?,
        Some((scheme, _)) => url(scheme, text, options)?,
        None if EMBEDDED_EXTENSIONS.iter().any(|ending| text.to_lowercase().ends_with(ending)) => {
            embedded(text, options)?
        }
        None => return Ok(None),
    }))
}

fn blank(scheme: &str, mut options: Options) -> Result<Connection> {
    let known = CONNECTORS.iter().find(|(schemes, ..)| schemes.contains(&&*scheme.to_lowercase()));
    let (schemes, connector, capture) = known.ok_or_else(|| {
        let scheme: String = scheme.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '+').collect();
        let known: Vec<_> = CONNECTORS.iter().map(|(schemes, ..)| schemes[0]).collect();
        Error::new(format!("{scheme}:// is not supported")).fix(format!("the databases are {}", known.join(", ")))
    })?;
    let number = |name: &str| {
        let value = options.get(name).map(|text| text.parse::<NonZero<u16>>().map(u16::from));
        value.transpose().map_err(|_| Error::new(format!("{name} must be a positive number")))
    };
    let (max_connections, port, _) = (number("max_connections")?, number("port")?, number("connect_timeout")?);
    options.remove("port");
    Ok(Connection {
        connector: *connector,
        capture: *capture,
        engine: schemes[0],
        address: String::new(),
        name: None,
        is_embedded: false,
        host: options.remove("host"),
        port,
        user: options.remove("user"),
        database: options.remove("database"),
        max_connections: max_connections.map_or(USUAL_CAP, usize::from),
        options,
        queries: BTreeMap::new(),
        obtained_password: Default::default(),
        tunnels: Default::default(),
    })
}

fn embedded(path: &str, options: Options) -> Result<Connection> {
    let (address, database) = (path.into(), Some(path.into()));
    Ok(Connection { address, database, is_embedded: true, max_connections: 1, ..blank("sqlite", options)? })
}

fn url(scheme: &str, text: &str, options: Options) -> Result<Connection> {
    blank(scheme, Options::new())?;
    let malformed = |cause: &dyn Display| {
        Error::new(format!("the {scheme} URL is malformed: {cause}")).fix(format!(
            "write {scheme}://USER:PASSWORD@HOST:PORT/DATABASE; in a password write / ? # % as %2F %3F %23 %25"
        ))
    };
    let url = url::Url::parse(text).map_err(|cause| malformed(&cause))?;
    let before_query = text.split('?').next().unwrap_or_default();
    let stray_at = url.path().contains('@')
        || url.fragment().is_some()
        || url.query_pairs().any(|(name, _)| name.contains('@'))
        || (url.username().is_empty() && url.port().is_some() && before_query.contains('@'));
    if stray_at {
        return Err(malformed(&"it has a character that needs escaping"));
    }
    let port = url.port().map(|port| port.to_string());
    let parts = [
        ("host", url.host_str().map(|host| host.trim_matches(['[', ']']))),
        ("port", port.as_deref()),
        ("user", Some(url.username())),
        ("password", url.password()),
        ("database", Some(url.path().trim_start_matches('/'))),
    ];
    let decoded = |(name, text): (&str, Option<&str>)| {
        Some((
            name.to_string(),
            percent_decode_str(text.filter(|text| !text.is_empty())?).decode_utf8_lossy().into_owned(),
        ))
    };
    let all = parts.into_iter().filter_map(decoded).chain(url.query_pairs().into_owned()).chain(options);
    let connection = blank(scheme, all.collect())?;
    let port = connection.port.map(|port| format!(":{port}")).unwrap_or_default();
    let (host, database) = (connection.host.as_deref().unwrap_or(""), connection.database.as_deref().unwrap_or(""));
    let via = connection.option("ssh").map(|server| format!("?ssh={server}")).unwrap_or_default();
    Ok(Connection { address: format!("{scheme}://{host}{port}/{database}{via}"), ..connection })
}

/// The names and values of an ODBC connection string. A value in braces keeps them.
pub fn attributes(mut text: &str) -> Result<Vec<(&str, &str)>> {
    let malformed = || {
        Error::new("the ODBC connection string is malformed")
            .fix("write odbc:NAME=VALUE;NAME=VALUE, with {braces} around a value that has ; or #")
    };
    let mut all = Vec::new();
    while !text.trim_matches([';', ' ']).is_empty() {
        let (name, rest) = text
            .trim_start_matches([';', ' '])
            .split_once('=')
            .filter(|(name, _)| !name.contains(';'))
            .ok_or_else(malformed)?;
        let end = match rest.starts_with('{') {
            true => rest.replace("}}", "  ").find('}').ok_or_else(malformed)? + 1,
            false => rest.find(';').unwrap_or(rest.len()),
        };
        all.push((name.trim(), &rest[..end]));
        text = &rest[end..];
    }
    Ok(all)
}

pub fn unbraced(value: &str) -> String {
    let inner = value.strip_prefix('{').and_then(|value| value.strip_suffix('}'));
    inner.map_or(value.into(), |value| value.replace("}}", "}"))
}

fn odbc(text: &str, mut options: Options) -> Result<Connection> {
    const OURS: [&str; 8] = [
        "password_command",
        "max_connections",
        "connect_timeout",
        "parameter_arrays",
        "wide_text",
        "dialect",
        "schema",
        "ssh",
    ];
    const HARMLESS: [&str; 6] = ["dsn", "driver", "server", "servername", "port", "database"];
    let text = if text.contains('=') { text.into() } else { format!("DSN={text}") };
    let (mut passed, mut shown) = (Vec::new(), Vec::new());
    for (name, value) in attributes(&text)? {
        let (lower, attribute) = (name.to_lowercase(), format!("{name}={value}"));
        if OURS.contains(&&*lower) || lower == "pwd" {
            options.entry(if lower == "pwd" { "password".into() } else { lower }).or_insert(unbraced(value));
        } else {
            shown.extend(HARMLESS.contains(&&*lower).then(|| attribute.clone()));
            passed.push(attribute);
        }
    }
    Ok(Connection {
        address: format!("odbc:{}", shown.join(";")),
        database: Some(passed.join(";")),
        ..blank("odbc", options)?
    })
}
