//! How a connector's changes are followed.

pub mod gather;

use rowlift_core::change_log::ChangeLog;
use rowlift_core::{At, ReadOptions, Result, TableName};

use crate::catalog::{Described, Kind};
use crate::session::{Purpose, Relation};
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

    /// What the source keeps for a flow that has stored this position, in words such as `12 MB of log`.
    fn retained(&self, connection: &Connection, flow: &str, position: &str) -> Result<Option<String>>;
}

/// The log of some tables of one schema and what a `*` passed over, or nothing if they can only be polled.
pub fn open_log(
    connection: &Connection,
    tables: &[TableName],
    options: &LogOptions,
) -> Result<Option<(Box<dyn ChangeLog>, Vec<String>)>> {
    let Some(capture) = connection.capture else { return Ok(None) };
    let (relations, passed_over) =
        select_tables(&mut *connection.open(Purpose::Read)?, tables, &options.source).at(connection)?;
    let stored = |relation| match relation {
        Relation::Table(found) if found.kind != Kind::View => Some(*found),
        _ => None,
    };
    let Some(tables) = relations.into_iter().map(stored).collect() else { return Ok(None) };
    Ok(Some((capture.open(connection, tables, options).at(connection)?, passed_over)))
}

pub fn remove_log(connection: &Connection, flow: &str) -> Result<Vec<String>> {
    connection.capture.map_or(Ok(Vec::new()), |capture| capture.remove(connection, flow).at(connection))
}

pub fn retained_log(connection: &Connection, flow: &str, position: &str) -> Result<Option<String>> {
    connection.capture.map_or(Ok(None), |capture| capture.retained(connection, flow, position).at(connection))
}
