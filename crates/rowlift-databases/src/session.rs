//! What a connector does over one connection.

use std::sync::Arc;

use rowlift_core::{Batch, Column, Error, ErrorKind, NativeRows, ReadOptions, Result, Source, Table};

use crate::catalog::{Described, Question};
use crate::dialect::{Dialect, Transaction};
use crate::{Connection, SourceOptions};

pub type Connector = fn(&Connection, Purpose) -> Result<Box<dyn Session>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Nothing can be changed, and locks are waited for briefly.
    Read,
    /// Look at a target without creating or changing it.
    Plan,
    /// Values that do not fit are errors.
    Write,
    /// Like `Write`, and it goes on after Ctrl-C.
    CleanUp,
}

/// A result's cells as the server spells them.
pub type TextRow = Vec<Option<String>>;

/// Runs a query, over whatever kind of connection.
pub type Query<'q> = &'q mut dyn FnMut(&str) -> Result<Vec<TextRow>>;

pub const CONNECT_FIX: &str = "check the host and port, and that the server is running and accepts connections";

pub const SPACE_FIX: &str = "free some space on the database's disk";

pub fn denied(error: Error) -> Error {
    error
        .with_kind(ErrorKind::Denied)
        .fix("check the user and password; in a URL write @ / ? # % as %40 %2F %3F %23 %25")
}

/// Dropping a session rolls back its open transaction.
pub trait Session: Send {
    fn dialect(&self) -> Arc<dyn Dialect>;

    /// The server's product and version.
    fn version(&mut self) -> Result<String>;

    /// Where a table with no stated schema is.
    fn default_schema(&self) -> Result<String>;

    /// Runs one statement, and returns how many rows it changed.
    fn execute(&mut self, sql: &str) -> Result<u64>;

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>>;

    /// From now on Ctrl-C does not cancel statements, so that a commit has a known outcome.
    fn ignore_interrupts(&mut self);

    /// The columns of some tables in order, each with its table's name.
    fn columns(&mut self, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>>;

    /// Answers in the shape that the question states.
    fn ask(&mut self, question: Question, schema: &str, tables: &[String]) -> Result<Vec<TextRow>> {
        let dialect = self.dialect();
        self.query(&dialect.catalog_query(question, schema, &dialect.literals(tables)))
    }

    /// Starts the transaction that publishes, or else a plain one. Outside a transaction each statement commits.
    fn begin(&mut self, publishing: Option<&Transaction>) -> Result<()> {
        match publishing {
            Some(transaction) => self.execute_all(&self.dialect().begin(transaction)),
            None => self.execute("BEGIN").map(drop),
        }
    }

    /// Gives a user's own statements what any client would have: the server's usual checks, and commits that last.
    fn act_for_user(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT").map(drop)
    }

    fn rollback(&mut self) -> Result<()> {
        self.execute("ROLLBACK").map(drop)
    }

    /// Whether this session now holds the lease of a run, or nothing if the server has no such locks.
    fn try_lease(&mut self, run: u64) -> Result<Option<bool>> {
        let Some([take, _]) = self.dialect().lease(run) else { return Ok(None) };
        Ok(Some(self.value(&take)?.as_deref() == Some("1")))
    }

    /// Adds rows to the bulk statement, starting one if none is open. Nothing else may run until it is flushed.
    ///
    /// Here or in `flush`, a row that the database refuses gives [`ErrorKind::Refused`](rowlift_core::ErrorKind),
    /// and the statement's other rows may or may not have been written.
    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()>;

    /// Whether `send` takes rows in the dialect's native format.
    fn takes_native_rows(&self) -> bool {
        true
    }

    /// Ends the bulk statement, and returns how many rows it wrote.
    fn flush(&mut self) -> Result<u64>;

    /// How a statement refers to its parameter with this number, which counts from 1.
    fn placeholder(&self, _number: usize) -> String {
        "?".into()
    }

    /// Runs a statement once for each row, whose cells are its parameters, and returns how many rows that changed. A
    /// row that the database refuses gives [`ErrorKind::Refused`] with its position in the batch.
    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64>;

    /// Starts reading. All the sources see the database as it was at one moment.
    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        options: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>>;

    fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.execute(statement).map(drop))
    }

    fn first_row(&mut self, select: &str) -> Result<Option<TextRow>> {
        Ok(self.query(&self.dialect().limited(select, 1))?.into_iter().next())
    }

    /// How many rows a `FROM` clause gives.
    fn count(&mut self, from: &str) -> Result<u64> {
        Ok(self.value(&format!("SELECT count(*) FROM {from}"))?.and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    /// The first cell of the first row, unless it is NULL.
    fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.query(sql)?.into_iter().flatten().next().flatten())
    }
}

pub enum Relation {
    Table(Box<Described>),
    Query(String),
}

impl Relation {
    pub fn table(&self) -> Option<&Table> {
        match self {
            Relation::Table(described) => Some(&described.table),
            Relation::Query(_) => None,
        }
    }

    pub fn label(&self, connection: &Connection) -> Arc<str> {
        self.table()
            .map_or_else(|| format!("the query on {connection}"), |table| connection.table_label(&table.name))
            .into()
    }
}

/// Where a bulk statement writes.
#[derive(Clone, Debug)]
pub struct BulkLoad {
    /// Quoted.
    pub table: String,
    pub columns: Vec<Column>,
    pub has_key: bool,
    pub has_counter: bool,
    pub has_triggers: bool,
    pub overrides_conflicts: bool,
}

#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Batch(&'a Batch),
    Native(&'a NativeRows),
}

impl Rows<'_> {
    pub fn count(&self) -> usize {
        match self {
            Rows::Batch(batch) => batch.rows,
            Rows::Native(native) => native.rows,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Rows::Batch(batch) => batch.bytes(),
            Rows::Native(native) => native.bytes.len(),
        }
    }
}

/// Says which row a refusal is about.
pub fn of_row(error: Error, row: usize) -> Error {
    match error.kind() {
        ErrorKind::Refused { .. } => error.with_kind(ErrorKind::Refused { row: Some(row as u64) }),
        _ => error,
    }
}
