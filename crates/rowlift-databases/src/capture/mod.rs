//! How a connector's changes are followed.

pub mod gather;
pub mod triggers;

use rowlift_core::change_log::{ChangeLog, lost_position};
use rowlift_core::{At, Error, ReadOptions, Result, TableName, names};

use crate::catalog::{self, Described, Kind};
use crate::session::Purpose;
use crate::source::select_tables;
use crate::{Connection, SourceOptions};

#[derive(Clone, Debug)]
pub struct LogOptions {
    /// Sixteen hexadecimal digits that name the flow, and so what it creates in the source.
    pub flow: String,
    /// Triggers and `ALTER` are allowed.
    pub prepares_source: bool,
    pub source: SourceOptions,
    pub read: ReadOptions,
}

/// A connector's way of learning its tables' changes.
pub trait Capture: Sync {
    /// Makes every check and changes nothing. A refusal names the setting, grant or flag that is missing.
    fn open(&self, connection: &Connection, tables: Vec<Described>, options: &LogOptions)
    -> Result<Box<dyn ChangeLog>>;

    /// Removes all that a flow has created in the source, and names each thing.
    fn remove(&self, connection: &Connection, flow: &str) -> Result<Vec<String>>;

    /// Whether one log can have tables of several schemas.
    fn spans_schemas(&self) -> bool {
        false
    }

    /// A position as the server's own tools spell it.
    fn shown(&self, _position: &str) -> Option<String> {
        None
    }

    /// What the source keeps for a flow that has stored this position, in words such as `12 MB of log`.
    fn retained(&self, connection: &Connection, flow: &str, position: &str) -> Result<Option<String>>;
}

pub const POSITION_VERSION: u8 = 1;

/// Reads a position that is a JSON object with a `version`.
pub fn parse_position<P: serde::de::DeserializeOwned>(text: &str) -> Result<P> {
    let known =
        serde_json::from_str::<serde_json::Value>(text).ok().filter(|position| position["version"] == POSITION_VERSION);
    known
        .and_then(|position| serde_json::from_value(position).ok())
        .ok_or_else(|| lost_position("the stored position is not one that this version reads"))
}

pub fn dropped_table(name: &str) -> Error {
    Error::new(format!("{name} was dropped or renamed, and so can no longer be followed"))
        .fix("put it back, or add --rebuild to go on with the tables that are there")
}

/// The tables that one log can serve together, so that a transaction across them stays whole.
#[derive(Clone, Debug, PartialEq)]
pub struct LogScope {
    database: String,
    schema: Option<String>,
}

/// That of some tables of one schema, or nothing if they can only be polled.
pub fn log_scope(connection: &Connection, tables: &[TableName]) -> Result<Option<LogScope>> {
    let Some(capture) = connection.capture else { return Ok(None) };
    let mut session = connection.open(Purpose::Read)?;
    let schema = catalog::schema_of(&mut *session, tables.first()).at(connection)?;
    let (all, kinds): (Vec<String>, Vec<Kind>) =
        catalog::relations(&mut *session, &schema).at(connection)?.into_iter().unzip();
    let named = names::pair(&tables.iter().map(|table| &table.name).collect::<Vec<_>>(), &all);
    let scope = LogScope { database: connection.identity(), schema: Some(schema).filter(|_| !capture.spans_schemas()) };
    Ok(named.into_iter().flatten().all(|position| kinds[position] != Kind::View).then_some(scope))
}

/// The log of some sets of tables within a scope, one set after the other, and what a `*` passed over.
pub fn open_log(
    connection: &Connection,
    sets: &[Vec<TableName>],
    options: &LogOptions,
) -> Result<(Box<dyn ChangeLog>, Vec<String>)> {
    let capture = connection.capture.ok_or_else(|| Error::new("its changes cannot be followed").at(connection))?;
    let mut session = connection.open(Purpose::Read)?;
    let selected = sets.iter().map(|names| select_tables(&mut *session, names, &options.source).at(connection));
    let (tables, passed_over): (Vec<_>, Vec<_>) = selected.collect::<Result<_>>()?;
    drop(session);
    Ok((capture.open(connection, tables.concat(), options).at(connection)?, passed_over.concat()))
}

pub fn remove_log(connection: &Connection, flow: &str) -> Result<Vec<String>> {
    connection.capture.map_or(Ok(Vec::new()), |capture| capture.remove(connection, flow).at(connection))
}

pub fn shown_position(connection: &Connection, position: &str) -> Option<String> {
    connection.capture?.shown(position)
}

pub fn retained_log(connection: &Connection, flow: &str, position: &str) -> Result<Option<String>> {
    connection.capture.map_or(Ok(None), |capture| capture.retained(connection, flow, position).at(connection))
}
