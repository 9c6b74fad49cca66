//! SQLite, which is built in.

mod compared;
mod dialect;
mod insert;
mod replacing;
mod source;
pub mod tagged;
mod triggers;
mod types;

use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rowlift_core::values::time::Notation;
use rowlift_core::values::{Speller, Values};
use rowlift_core::{Batch, Column, Error, ErrorKind, ReadOptions, Result, Source, interrupt};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, ffi};

pub use self::dialect::Sqlite;
use self::insert::Inserter;
pub use self::source::{loosely_typed, query_table};
use crate::capture::triggers::Triggers;
use crate::catalog::{cells, parse_default};
use crate::dialect::Dialect;
use crate::session::{BulkLoad, Purpose, Query, Relation, Rows, SPACE_FIX, Session, TextRow, of_row};
use crate::{Connection, SourceOptions};

const ENGINE: &str = "sqlite";

pub const CAPTURE: Triggers<triggers::SqliteSite> = Triggers(PhantomData);

pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Box<dyn Session>> {
    Ok(Box::new(SqliteSession::open(connection, purpose)?))
}

impl SqliteSession {
    fn open(connection: &Connection, purpose: Purpose) -> Result<Self> {
        connection.check_options(&[])?;
        let path = Path::new(connection.database.as_deref().unwrap_or_default());
        let is_new = !path.exists();
        // With an absolute path, a name such as `:memory:` or `file:x` means a file like any other.
        let open = |flags| {
            rusqlite::Connection::open_with_flags(std::path::absolute(path)?, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)
                .map_err(translate)
        };
        let mut database = match purpose {
            Purpose::Plan if is_new => rusqlite::Connection::open_in_memory().map_err(translate)?,
            // A reader must be able to roll back what a killed writer left.
            Purpose::Read | Purpose::Plan => {
                path.metadata().map_err(Error::from).and_then(|_| open(OpenFlags::SQLITE_OPEN_READ_WRITE))?
            }
            Purpose::Write | Purpose::CleanUp => {
                path.parent().map(std::fs::create_dir_all).transpose()?;
                open(OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?
            }
        };
        database.busy_handler(Some(wait_for_lock)).map_err(translate)?;
        database.progress_handler(100_000, Some(interrupt::requested)).map_err(translate)?;
        let writes = matches!(purpose, Purpose::Write | Purpose::CleanUp);
        // The page size counts only for a new file. A dry run stages in the memory that stands in for one.
        let settings = if writes || is_new {
            "PRAGMA page_size = 16384; PRAGMA cache_size = -16384"
        } else {
            "PRAGMA query_only = ON"
        };
        database.execute_batch(settings).map_err(translate)?;
        let created = Created((is_new && writes).then(|| path.into()));
        Ok(Self { inserter: None, inserted: 0, database, _created: created, connection: connection.clone() })
    }
}

/// Writers take turns, and another's load may well take this long.
fn wait_for_lock(attempts: i32) -> bool {
    const PAUSE: Duration = Duration::from_millis(10);
    const PATIENCE: Duration = Duration::from_secs(3600);
    std::thread::sleep(PAUSE);
    !interrupt::requested() && PAUSE * attempts.unsigned_abs() < PATIENCE
}

/// The fields drop in this order: statements, then their database, then its file.
struct SqliteSession {
    inserter: Option<Inserter>,
    inserted: u64,
    database: rusqlite::Connection,
    _created: Created,
    connection: Connection,
}

/// A file that opening made. If it is still empty at the end, the run has failed, and it goes.
struct Created(Option<PathBuf>);

impl Drop for Created {
    fn drop(&mut self) {
        let Some(path) = &self.0 else { return };
        let Ok(database) = rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE) else {
            return;
        };
        // Under the lock nobody is filling it. Whoever has it open learns that it is gone, and starts again.
        let is_locked =
            database.busy_timeout(Duration::ZERO).and_then(|()| database.execute_batch("BEGIN EXCLUSIVE")).is_ok();
        if is_locked && path.metadata().is_ok_and(|found| found.len() == 0) {
            std::fs::remove_file(path).ok();
        }
    }
}

fn translate(error: rusqlite::Error) -> Error {
    let (code, plain) = match &error {
        rusqlite::Error::SqlInputError { error, msg, .. } => (Some(*error), Error::new(msg)),
        _ => (error.sqlite_error().copied(), Error::new(error.to_string())),
    };
    let Some(code) = code else { return plain };
    match code.code {
        _ if code.extended_code.get() == ffi::SQLITE_READONLY_DBMOVED => plain.with_kind(ErrorKind::Raced),
        ErrorCode::OperationInterrupted | ErrorCode::DatabaseBusy if interrupt::requested() => interrupt::error(),
        ErrorCode::DatabaseBusy => plain.fix("another program is using the database; run again when it has finished"),
        ErrorCode::DiskFull | ErrorCode::SystemIoFailure => plain.fix(SPACE_FIX),
        ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt => {
            plain.fix("check that the path names a whole SQLite database")
        }
        ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly => {
            plain.fix("check the permissions of the file and its folder; a source is only read")
        }
        ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig => {
            plain.with_kind(ErrorKind::Refused { row: None })
        }
        _ => plain,
    }
}

pub fn columns(query: Query, tables: &[String]) -> Result<Vec<(String, Column)>> {
    let tables = Sqlite.literals(tables);
    // A lone INTEGER key is the row's own number, unless the table has an index for its key.
    let rows = query(&format!(
        "SELECT t.name, c.name, c.type, c.\"notnull\", c.dflt_value, c.hidden,
                c.pk = 1 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name) WHERE origin = 'pk') AND t.rootpage > 0
         FROM sqlite_schema t, pragma_table_xinfo(t.name) c
         WHERE t.type IN ('table', 'view') AND t.name IN ({tables}) AND c.hidden <> 1 ORDER BY t.name, c.cid"
    ))?;
    let mut columns = Vec::new();
    for [table, name, declaration, required, default, hidden, is_row_id] in rows.into_iter().map(cells) {
        let mut column = types::column(&name, &declaration);
        (column.nullable, column.generated) = (required != "1" && is_row_id != "1", hidden != "0");
        column.default = parse_default(&default);
        if is_row_id == "1" {
            // The table of counters exists only once some table has AUTOINCREMENT.
            let last = query(&format!("SELECT seq FROM sqlite_sequence WHERE name = {}", Sqlite.literal(&table)))
                .ok()
                .and_then(|mut rows| rows.pop()?.pop()?);
            column.next_id = Some(last.and_then(|last| last.parse().ok()).unwrap_or(0) + 1);
        }
        columns.push((table, column));
    }
    Ok(columns)
}

impl Session for SqliteSession {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Sqlite)
    }

    fn version(&mut self) -> Result<String> {
        self.value("SELECT count(*) FROM sqlite_schema").map(|_| format!("SQLite {}", rusqlite::version()))
    }

    fn default_schema(&self) -> Result<String> {
        Ok("main".into())
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.query(sql).map(|_| self.database.changes())
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let text = |value: ValueRef| match value {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(number.to_string()),
            ValueRef::Real(number) => Some(number.to_string()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        };
        let mut statement = self.database.prepare(sql).map_err(translate)?;
        let width = statement.column_count();
        let rows = statement.query_map([], |row| (0..width).map(|index| row.get_ref(index).map(text)).collect());
        rows.and_then(Iterator::collect).map_err(translate)
    }

    fn act_for_user(&mut self) -> Result<()> {
        self.execute("PRAGMA foreign_keys = ON").map(drop)
    }

    fn ignore_interrupts(&mut self) {
        self.database.progress_handler(0, None::<fn() -> bool>).ok();
    }

    /// Writers take turns on the whole file, and scratch tables go with their connection.
    fn try_lease(&mut self, _: u64) -> Result<Option<bool>> {
        Ok(Some(true))
    }

    fn columns(&mut self, _: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
        columns(&mut |sql| self.query(sql), tables)
    }

    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()> {
        let mut inserter = self.inserter.take().map_or_else(|| Inserter::new(&self.database, load), Ok)?;
        let before = std::mem::take(&mut self.inserted);
        inserter.insert(&self.database, load, rows, before)?;
        (self.inserter, self.inserted) = (Some(inserter), before + rows.count() as u64);
        Ok(())
    }

    fn flush(&mut self) -> Result<u64> {
        self.inserter = None;
        Ok(std::mem::take(&mut self.inserted))
    }

    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
        let (mut statement, mut changed) = (self.database.prepare(sql).map_err(translate)?, 0);
        let spellers =
            batch.columns.iter().zip(columns).map(|(array, column)| Speller::new(array, &column.ty, Notation::SQL));
        let spellers: Vec<_> = spellers.collect();
        for row in 0..batch.rows {
            let value = |speller: &Speller| match speller.cells.values {
                _ if speller.cells.is_null(row) => Value::Null,
                Values::Boolean(values) => Value::Integer(values.value(row).into()),
                Values::Int64(values) => Value::Integer(values[row]),
                Values::Float64(values) => Value::Real(values[row]),
                _ => Value::Text(speller.to_text(row).unwrap_or_default()),
            };
            changed += statement
                .execute(rusqlite::params_from_iter(spellers.iter().map(value)))
                .map_err(|error| of_row(translate(error), row))?;
        }
        Ok(changed as u64)
    }

    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        _: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>> {
        source::open(self.database, &self.connection, relations, read)
    }
}
