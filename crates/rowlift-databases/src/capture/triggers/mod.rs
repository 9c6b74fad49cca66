//! Follows tables through triggers, for engines whose own log cannot be read.
//!
//! The triggers note only the keys of changed rows. A round reads the notes that wait and those keys' present rows
//! under one snapshot, so it holds whole transactions, in whatever order they took their ids. The triggers name no
//! other column, so the owner can add, drop and rename those. Without a key, the whole row stands for one.

mod inspect;
mod log;
mod objects;
mod position;
mod prepare;
mod round;
mod waiting;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use rowlift_core::change_log::ChangeLog;
use rowlift_core::{Batch, Column, Error, Result, Table, TableName, Wishes};

use self::objects::Objects;
use self::position::Position;
use super::{Capture, LogOptions, parse_position};
use crate::Connection;
use crate::catalog::Described;
use crate::session::{Session, TextRow};

/// What an engine brings: one connection, and its spellings.
pub trait Site: Send + Sized + 'static {
    /// The pause between two looks grows from the first to the second while nothing changes.
    const PAUSES: [Duration; 2];
    /// A new row of the log gets the highest id that is there plus one. Otherwise a sequence gives the ids.
    const COUNTS_ROWS: bool;
    /// `TRUNCATE` fires no trigger, so the rows are counted.
    const MISSES_TRUNCATE: bool;
    /// A trigger may name its table's schema.
    const NAMES_SCHEMAS: bool;
    /// What follows a `SELECT` of values alone.
    const FROM_NOTHING: &str;

    fn open(connection: &Connection, options: Option<&LogOptions>) -> Result<Self>;

    fn session(&mut self) -> &mut dyn Session;

    /// Starts a transaction that sees one moment.
    fn begin(&mut self, writes: bool) -> Result<()>;

    /// From now on a lock is waited for only briefly.
    fn hurry(&mut self) -> Result<()>;

    fn is_lock_timeout(error: &Error) -> bool;

    /// A number that changes when another connection commits, if the engine has one.
    fn data_version(&mut self) -> Result<Option<i64>> {
        Ok(None)
    }

    /// A number that changes with any definition, if the engine has one.
    fn schema_version(&mut self) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The triggers, tables and sequences whose names start so: kind, schema, name, and for a trigger its table if it
    /// is in force, and its definition. `tables` is a list of literals, and triggers on others may be left out.
    fn objects(&mut self, prefix: &str, tables: Option<&str>) -> Result<Vec<TextRow>>;

    /// Each column of some tables in order: table, column, whether it would be NULL in the rows that were there when
    /// it was added, and any more cells that change when its values may.
    fn signatures(&mut self, schema: &str, tables: &str) -> Result<Vec<TextRow>>;

    /// Refuses a table that cannot be followed.
    fn check(&mut self, tables: &[Described]) -> Result<()>;

    /// A declaration that holds the values of a key's column, also after that has been widened.
    fn key_declaration(column: &Column) -> String;

    /// How a trigger names a cell of its `OLD` or `NEW` row.
    fn cell(row: &str, quoted_column: &str) -> String;

    /// What stands between a trigger's table and its body.
    fn trigger_clause(event: &str) -> &'static str;

    /// Conditions for the rows that a `NEW` one may push out without a trigger's knowing.
    fn displaced(&mut self, _table: &Table) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// A condition that holds if two cells of a key are the same bytes.
    fn same(left: &str, right: &str) -> String;

    /// What is selected for a column.
    fn selected(_column: &Column, name: String) -> String {
        name
    }

    /// Notes for [`settle`](Self::settle) which types a first load would find in the table's values.
    fn survey(&mut self, _table: &Table) -> Result<String> {
        Ok(String::new())
    }

    /// Fixes the types in which the rows of the table with this number come.
    fn settle(&mut self, number: usize, label: Arc<str>, table: &Table, surveyed: &str, wishes: &Wishes) -> Table;

    /// Starts on some queries, each with its table's number, and ends the open transaction when it can.
    fn read(&mut self, queries: Vec<(usize, String)>, bytes: usize) -> Result<()>;

    /// More of their rows, with the query's position.
    fn next_rows(&mut self) -> Result<Option<(usize, Batch)>>;
}

pub struct Triggers<S>(pub PhantomData<fn() -> S>);

impl<S: Site> Capture for Triggers<S> {
    fn open(
        &self,
        connection: &Connection,
        tables: Vec<Described>,
        options: &LogOptions,
    ) -> Result<Box<dyn ChangeLog>> {
        let mut site = S::open(connection, Some(options))?;
        let objects = Objects::<S>::new(site.session().dialect(), &options.flow, tables);
        site.check(&objects.tables)?;
        if !options.prepares_source && objects.found(&mut site, None)?.is_empty() {
            return Err(Error::new("following this database needs triggers on its tables")
                .fix("add --prepare-source to have them created, or poll with --every, as in --every 30s"));
        }
        Ok(Box::new(log::Log::open(site, objects, connection, options)?))
    }

    fn remove(&self, connection: &Connection, flow: &str) -> Result<Vec<String>> {
        let mut site = S::open(connection, None)?;
        let found = objects::found(&mut site, flow, None)?;
        prepare::drop_all(&mut site, &found)?;
        Ok(found.iter().map(|object| format!("{} {}", object.kind.to_lowercase(), object.name.name)).collect())
    }

    fn shown(&self, position: &str) -> Option<String> {
        parse_position::<Position>(position).ok().map(|position| format!("round {}", position.round))
    }

    fn retained(&self, connection: &Connection, flow: &str, position: &str) -> Result<Option<String>> {
        let (mut site, waiting) = (S::open(connection, None)?, parse_position::<Position>(position)?.waiting());
        let is_log = |name: &TableName| name.name.ends_with(objects::LOG);
        let Some(log) = objects::found(&mut site, flow, None)?.into_iter().map(|object| object.name).find(is_log)
        else {
            return Ok(Some("nothing, since its log table is gone".into()));
        };
        let log = site.session().dialect().table(&log);
        let count = site.session().count(&format!("{log} WHERE {waiting}"))?;
        Ok(Some(format!("{count} {}", if count == 1 { "change" } else { "changes" })))
    }
}

/// The cells of rows that hold only numbers.
fn numbers<const N: usize>(rows: Vec<TextRow>) -> Vec<[i64; N]> {
    rows.into_iter().map(|row| crate::catalog::cells(row).map(|cell| cell.parse().unwrap_or(0))).collect()
}
