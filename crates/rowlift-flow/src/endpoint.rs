use rowlift_core::{Error, Result, TableName, names};
use rowlift_databases::Connection;
use rowlift_files::{Address, Location};

/// Where rows come from or go.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Files(Location),
    Database {
        connection: Box<Connection>,
        table: Option<TableName>,
        /// The table's name was in quotes, so it keeps its case.
        is_quoted: bool,
    },
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Endpoint> {
        if let Some(location) = Location::of_feed_or_url(text)? {
            return Ok(Endpoint::Files(location));
        }
        // A `#` before the end of a URL's password or an ODBC attribute is part of that.
        let split = text.rsplit_once('#').filter(|(address, table)| {
            !(address.contains(':')
                && table.contains(if address.starts_with("odbc:") { &[';', '}'][..] } else { &['@'] }))
        });
        let (address, table) = split.map_or((text, None), |(address, table)| (address, Some(table)));
        if let Some(connection) = Connection::parse(address)? {
            let is_quoted = table.is_some_and(|table| table.ends_with('"'));
            let table = table.map(|table| table_name(table, !connection.is_embedded)).transpose()?;
            return Ok(Endpoint::Database { connection: Box::new(connection), table, is_quoted });
        }
        if let Some(connection) = Connection::parse(text)? {
            return Ok(Endpoint::Database { connection: Box::new(connection), table: None, is_quoted: false });
        }
        let location = Location::parse(text);
        if table.is_some()
            && !address.contains(['.', '/', '\\'])
            && !location.path.exists()
            && !location.has_known_format()
        {
            return Err(Connection::unknown(address));
        }
        Ok(Endpoint::Files(location))
    }

    pub fn is_standard_stream(&self) -> bool {
        matches!(self, Endpoint::Files(location) if location.is_standard_stream())
    }

    /// Text that is the same in every run for this endpoint, and holds no secret.
    pub(crate) fn identity(&self) -> String {
        self.spelled(Connection::identity)
    }

    /// Text that leads here again from any folder, once the password is known.
    pub(crate) fn without_secrets(&self) -> String {
        self.spelled(Connection::without_secrets)
    }

    fn spelled(&self, spell: fn(&Connection) -> String) -> String {
        match self {
            Endpoint::Files(location) => location.identity(),
            Endpoint::Database { connection, table, .. } => {
                table.iter().fold(spell(connection), |place, table| format!("{place}#{table}"))
            }
        }
    }

    /// A feed shows only its newest items, so that one is absent does not mean that it was deleted.
    pub fn is_feed(&self) -> bool {
        matches!(self, Endpoint::Files(location) if location.is_feed)
    }

    pub fn address(&self) -> Option<&Address> {
        if let Endpoint::Files(location) = self { location.remote.as_ref() } else { None }
    }

    /// Whether it has a place for each of many tables.
    pub(crate) fn has_wildcard(&self) -> bool {
        match self {
            Endpoint::Files(location) => location.path.to_string_lossy().contains('*'),
            Endpoint::Database { table, .. } => table.as_ref().is_some_and(|table| table.name.contains('*')),
        }
    }

    pub(crate) fn table_name(&self) -> Option<&str> {
        if let Endpoint::Database { table: Some(table), .. } = self { Some(&table.name) } else { None }
    }

    pub fn connection(&self) -> Option<&Connection> {
        if let Endpoint::Database { connection, .. } = self { Some(connection) } else { None }
    }

    /// The name that a source's table gets here. With `upper_case`, a name that was typed in lower case becomes that.
    pub(crate) fn name_for(&self, source: &str, upper_case: bool) -> TableName {
        let Endpoint::Database { table: Some(table), is_quoted, .. } = self else { return TableName::new(source) };
        let typed = if upper_case && !is_quoted { names::recased(&table.name, true) } else { table.name.clone() };
        table.sibling(typed.replace('*', source))
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Endpoint::Files(location) if location.is_standard_stream() => f.write_str("stdout"),
            Endpoint::Files(location) => location.path.display().fmt(f),
            Endpoint::Database { connection, table: Some(table), .. } => write!(f, "{connection}#{table}"),
            Endpoint::Database { connection, .. } => connection.fmt(f),
        }
    }
}

/// Reads `TABLE` or `SCHEMA.TABLE`. Double quotes protect a dot.
fn table_name(text: &str, has_schemas: bool) -> Result<TableName> {
    let mut quoted = false;
    let is_dot = |c: char| {
        quoted ^= c == '"';
        c == '.' && !quoted && has_schemas
    };
    let unquote = |part: &str| {
        part.strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .map_or(part.into(), |inner| inner.replace("\"\"", "\""))
    };
    let mut parts: Vec<String> = text.split(is_dot).map(unquote).collect();
    if parts.len() > 2 || parts.iter().any(String::is_empty) {
        return Err(Error::new(format!("#{text} is not a table's name"))
            .fix("write #TABLE or #SCHEMA.TABLE, with \"quotes\" around a name that has a dot"));
    }
    Ok(TableName { name: parts.pop().unwrap_or_default(), schema: parts.pop() })
}
