//! Inserts many rows with each statement, binding text in place.
//!
//! rusqlite has SQLite copy every bound text, which is a good part of a load, so this goes to the C interface.

use std::ffi::{CStr, c_int};
use std::ops::Range;

use arrow_array::ArrayRef;
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Builder, Cells, Speller, Values};
use rowlift_core::{Column, Error, ErrorKind, Result, Type};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ffi};

use super::dialect::Sqlite;
use super::{tagged, translate};
use crate::dialect::Dialect;
use crate::session::{BulkLoad, Rows};

/// It must be dropped before its connection.
pub struct Inserter {
    many: Statement,
    one: Statement,
}

impl Inserter {
    pub fn new(database: &Connection, load: &BulkLoad) -> Result<Self> {
        // More values than this leave the processor's cache.
        const VALUES: usize = 1000;
        // OR FAIL needs no statement journal, and keeps the rows before a refused one, whose count then names it.
        let (verb, rows) = (
            if load.overrides_conflicts { "INSERT OR FAIL" } else { "INSERT" },
            if load.has_triggers { 1 } else { (VALUES / load.columns.len()).max(1) },
        );
        let prepare = |rows: usize| {
            let values = vec![format!("({})", vec!["?"; load.columns.len()].join(",")); rows].join(",");
            Statement::prepare(
                database,
                &format!("{verb} INTO {} ({}) VALUES {values}", load.table, Sqlite.column_list(&load.columns)),
                rows,
            )
        };
        Ok(Self { many: prepare(rows)?, one: prepare(1)? })
    }

    /// A refused row is counted from `rows_before`.
    pub fn insert(&mut self, database: &Connection, load: &BulkLoad, rows: Rows, rows_before: u64) -> Result<()> {
        let width = load.columns.len();
        match rows {
            Rows::Native(native) => {
                let mut values = tagged::values(&native.bytes);
                self.run(database, native.rows, rows_before, |binder, rows| {
                    values
                        .by_ref()
                        .take(rows.len() * width)
                        .enumerate()
                        .for_each(|(slot, value)| binder.bind(slot, value));
                })
            }
            Rows::Batch(batch) => {
                let arrays = batch
                    .columns
                    .iter()
                    .zip(&load.columns)
                    .map(|(array, column)| bindable(array, column))
                    .collect::<Result<Vec<_>>>()?;
                let columns: Vec<_> =
                    arrays.iter().zip(&load.columns).map(|(array, column)| (Cells::of(array), column)).collect();
                self.run(database, batch.rows, rows_before, |binder, rows| {
                    for (position, (cells, column)) in columns.iter().enumerate() {
                        bind_column(binder, cells, column, rows.clone(), (position..).step_by(width));
                    }
                })
            }
        }
    }

    /// `bind` must fill every slot with values that live for `'v`.
    fn run<'v>(
        &mut self,
        database: &Connection,
        rows: usize,
        rows_before: u64,
        mut bind: impl FnMut(&mut Binder<'v>, Range<usize>),
    ) -> Result<()> {
        let mut start = 0;
        while start < rows {
            let statement = if rows - start >= self.many.rows { &mut self.many } else { &mut self.one };
            let mut binder =
                Binder { statement: statement.raw, failure: ffi::SQLITE_OK, values: std::marker::PhantomData };
            bind(&mut binder, start..start + statement.rows);
            statement.step(database, binder.failure).map_err(|(code, error)| match error.kind() {
                // Foreign keys are checked at the statement's end, when any of its rows may be at fault.
                ErrorKind::Refused { .. }
                    if statement.rows > 1
                        && (code == ffi::SQLITE_CONSTRAINT_FOREIGNKEY
                            || code & 0xFF != ffi::SQLITE_CONSTRAINT
                            || code == ffi::SQLITE_CONSTRAINT_DATATYPE) =>
                {
                    error
                }
                ErrorKind::Refused { .. } => {
                    let within = if statement.rows > 1 { database.changes() } else { 0 };
                    error.with_kind(ErrorKind::Refused { row: Some(rows_before + start as u64 + within) })
                }
                _ => error,
            })?;
            start += statement.rows;
        }
        Ok(())
    }
}

/// The column as integers, doubles, text or blobs.
fn bindable(array: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let speller = Speller::new(array, &column.ty, Notation::SQL);
    match (speller.cells.values, &column.ty) {
        (Values::Boolean(_) | Values::Float64(_) | Values::Bytes(_), _) | (Values::Int64(_), Type::Integer { .. }) => {
            Ok(array.clone())
        }
        _ => {
            let mut texts = Builder::new(&Type::Text, array.len());
            for row in 0..array.len() {
                if speller.cells.is_null(row) {
                    texts.push_null()
                } else {
                    texts.push_written(|out| speller.write(row, out))
                }
            }
            texts.finish()
        }
    }
}

#[inline(always)]
fn bind_column<'v>(
    binder: &mut Binder<'v>,
    cells: &Cells<'v>,
    column: &Column,
    rows: Range<usize>,
    slots: impl Iterator<Item = usize>,
) {
    macro_rules! each {
        (|$row:ident| $value:expr) => {
            for ($row, slot) in rows.zip(slots) {
                if cells.is_null($row) { binder.bind(slot, ValueRef::Null) } else { binder.bind(slot, $value) }
            }
        };
    }
    match cells.values {
        Values::Int64(values) => each!(|row| ValueRef::Integer(values[row])),
        Values::Float64(values) => each!(|row| ValueRef::Real(values[row])),
        Values::Boolean(values) => each!(|row| ValueRef::Integer(values.value(row).into())),
        Values::Bytes(blobs) if column.ty == Type::Binary => each!(|row| ValueRef::Blob(blobs.get(row))),
        Values::Bytes(texts)
            if column.ty == Type::Float32 || (column.ty.is_number() && column.limits.double_digits) =>
        {
            each!(|row| number(texts.get(row)))
        }
        Values::Bytes(texts) => each!(|row| ValueRef::Text(texts.get(row))),
        _ => each!(|row| ValueRef::Null),
    }
}

/// A number that the column's limits have admitted. SQLite's own parser does not always find the nearest double.
fn number(text: &[u8]) -> ValueRef<'_> {
    let whole = rowlift_core::values::number::Number::scan(text)
        .and_then(|number| i64::try_from(number.scaled(19, 0).ok()?).ok());
    let real = || str::from_utf8(text).ok()?.parse().ok().map(ValueRef::Real);
    whole.map(ValueRef::Integer).or_else(real).unwrap_or(ValueRef::Text(text))
}

struct Statement {
    raw: *mut ffi::sqlite3_stmt,
    rows: usize,
}

// SAFETY: the statement moves between threads only together with its connection, inside one session.
unsafe impl Send for Statement {}

fn last_error(database: &Connection, code: c_int) -> Error {
    // SAFETY: the handle is open, and the message is copied before any other call on it.
    let message = unsafe { CStr::from_ptr(ffi::sqlite3_errmsg(database.handle())) }.to_string_lossy().into_owned();
    translate(rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message)))
}

impl Statement {
    fn prepare(database: &Connection, sql: &str, rows: usize) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the handle is open, and the text has the given length.
        let code = unsafe {
            ffi::sqlite3_prepare_v2(
                database.handle(),
                sql.as_ptr().cast(),
                sql.len() as c_int,
                &mut raw,
                std::ptr::null_mut(),
            )
        };
        if code == ffi::SQLITE_OK { Ok(Self { raw, rows }) } else { Err(last_error(database, code)) }
    }

    fn step(&mut self, database: &Connection, binding: c_int) -> Result<(), (c_int, Error)> {
        // SAFETY: the statement is prepared, and all its slots were just bound to values that are still alive.
        let code = if binding == ffi::SQLITE_OK { unsafe { ffi::sqlite3_step(self.raw) } } else { binding };
        let outcome = if code == ffi::SQLITE_DONE { Ok(()) } else { Err((code, last_error(database, code))) };
        // SAFETY: the statement is prepared.
        unsafe { ffi::sqlite3_reset(self.raw) };
        outcome
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        // SAFETY: the statement is prepared, and is not used again.
        unsafe { ffi::sqlite3_finalize(self.raw) };
    }
}

/// Binds values that outlive the step that follows.
struct Binder<'v> {
    statement: *mut ffi::sqlite3_stmt,
    failure: c_int,
    values: std::marker::PhantomData<fn(&'v ()) -> &'v ()>,
}

impl<'v> Binder<'v> {
    #[inline(always)]
    fn bind(&mut self, slot: usize, value: ValueRef<'v>) {
        let (statement, slot) = (self.statement, slot as c_int + 1);
        // SAFETY: the statement is prepared and reset, SQLite checks the slot, and the bytes live for `'v`, which
        // spans the step. A slice's pointer is never null, so empty text does not become NULL.
        let code = unsafe {
            match value {
                ValueRef::Null => ffi::sqlite3_bind_null(statement, slot),
                ValueRef::Integer(number) => ffi::sqlite3_bind_int64(statement, slot, number),
                ValueRef::Real(number) => ffi::sqlite3_bind_double(statement, slot, number),
                ValueRef::Text(text) => ffi::sqlite3_bind_text(
                    statement,
                    slot,
                    text.as_ptr().cast(),
                    text.len() as c_int,
                    ffi::SQLITE_STATIC(),
                ),
                ValueRef::Blob(blob) => ffi::sqlite3_bind_blob(
                    statement,
                    slot,
                    blob.as_ptr().cast(),
                    blob.len() as c_int,
                    ffi::SQLITE_STATIC(),
                ),
            }
        };
        self.failure = self.failure.max(code);
    }
}
