//! Runs a statement for the rows of a batch, many at a time where that is safe, and finds the row that is refused.

use std::ops::Range;

use rowlift_core::{Batch, Column, Error, ErrorKind, Result};

use super::api::Statement;
use super::client::Client;
use super::dbms::Home;
use super::parameters::Encoder;
use crate::catalog::cells;
use crate::dialect::Savepoint;
use crate::mysql::HARMLESS_WARNINGS;

const ARRAY_ROWS: usize = 2048;
const GROUP_BYTES: usize = 4 << 20;

/// How the rows of one execution travel.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    Single,
    Array,
    /// The statement ends with one row's `VALUES`, and gets more of them.
    Values,
}

/// How a failed attempt is undone.
pub enum Undo {
    /// No transaction is open, so the rows get one of their own.
    Rollback,
    Savepoint(Savepoint),
    Impossible,
}

pub struct Writer {
    client: Client,
    sql: String,
    grouping: Grouping,
    /// Each with its count of rows in `VALUES`.
    prepared: Vec<(usize, Statement)>,
    /// A driver that tells no count is taken at its word that all went in.
    is_insert: bool,
}

/// The rows of the execution that failed, and why.
type Failure = (Range<usize>, Error);

impl Writer {
    pub fn new(client: &Client, sql: String, grouping: Grouping) -> Self {
        let is_insert = sql.trim_start().get(..6).is_some_and(|word| word.eq_ignore_ascii_case("INSERT"));
        Self { client: client.clone(), sql, grouping, prepared: Vec::new(), is_insert }
    }

    /// Returns how many rows were changed. A refused row is named by its position in the batch.
    pub fn write(&mut self, columns: &[Column], batch: &Batch, undo: Undo) -> Result<u64> {
        let (client, encoder) = (self.client.clone(), Encoder::new(&self.client, columns, batch));
        let (most_rows, most_marks) = client.dbms.values;
        let most = match self.grouping {
            Grouping::Values => most_rows.min(most_marks / columns.len().max(1)).max(1),
            Grouping::Array if !columns.is_empty() => ARRAY_ROWS,
            _ => 1,
        };
        // The caller may hold a savepoint too, and some databases forget the older of two with one name.
        let run = |sql: &str| client.execute(&sql.replace("rowlift", "rowlift_rows")).map(drop);
        let savepoint = if let Undo::Savepoint(savepoint) = undo { Some(savepoint) } else { None };
        let savepoint = savepoint.filter(|_| most > 1 && batch.rows > 1);
        let is_own = matches!(undo, Undo::Rollback);
        if is_own {
            client.begin(&[])?;
        }
        savepoint.map(|savepoint| run(savepoint.set)).transpose()?;

        let (mut rows, mut error) = match self.write_rows(&encoder, 0..batch.rows, most) {
            Ok(changed) => {
                savepoint.and_then(|savepoint| savepoint.release).map(run).transpose()?;
                return if is_own { client.end(true).map(|()| changed) } else { Ok(changed) };
            }
            Err(failure) => failure,
        };
        let is_refusal = |error: &Error| matches!(error.kind(), ErrorKind::Refused { .. });
        let undone = match savepoint {
            _ if rows.len() == 1 || !is_refusal(&error) => false,
            Some(savepoint) => run(savepoint.undo).is_ok(),
            None => is_own && client.has_transactions() && client.end(false).and_then(|()| client.begin(&[])).is_ok(),
        };
        // The rows before it are written again, since they may be what it conflicts with.
        if undone
            && let Err(failure) =
                self.write_rows(&encoder, 0..rows.start, most).and_then(|_| self.write_rows(&encoder, rows.clone(), 1))
        {
            (rows, error) = failure;
        }
        if is_own {
            client.end(false).ok();
        }
        let row = (rows.len() == 1).then_some(rows.start as u64);
        Err(if is_refusal(&error) { error.with_kind(ErrorKind::Refused { row }) } else { error })
    }

    fn write_rows(&mut self, encoder: &Encoder, mut rows: Range<usize>, most: usize) -> Result<u64, Failure> {
        let mut changed = 0;
        while !rows.is_empty() {
            let mut count = rows.len().min(most);
            // With powers of two, few statements need to be prepared.
            if self.grouping == Grouping::Values {
                count = 1 << count.ilog2();
            }
            while count > 1 && encoder.bytes(rows.start..rows.start + count) > GROUP_BYTES {
                count /= 2;
            }
            let group = rows.start..rows.start + count;
            changed += self.write_group(encoder, group.clone()).map_err(|error| (group, error))?;
            rows.start += count;
        }
        Ok(changed)
    }

    fn write_group(&mut self, encoder: &Encoder, rows: Range<usize>) -> Result<u64> {
        let (count, spread) = (rows.len(), self.grouping == Grouping::Values);
        let parameters = encoder.parameters(rows)?;
        let tuples = if spread { count } else { 1 };
        let position = match self.prepared.iter().position(|(known, _)| *known == tuples) {
            Some(position) => position,
            None => {
                let tuple = format!(", {}", marks(parameters.len()));
                let mut statement = self.client.statement()?;
                statement.prepare(&format!("{}{}", self.sql, tuple.repeat(tuples - 1)))?;
                self.prepared.push((tuples, statement));
                self.prepared.len() - 1
            }
        };
        // Not every driver leaves a statement fit for use after an error.
        let changed = self.prepared[position]
            .1
            .run_with(parameters, spread)
            .inspect_err(|_| drop(self.prepared.remove(position)))?;
        if self.client.is(Home::MySql) {
            refuse_warnings(&self.client)?;
        }
        Ok(changed.unwrap_or(if self.is_insert { count as u64 } else { 0 }))
    }
}

/// One row of placeholders.
pub fn marks(count: usize) -> String {
    format!("({})", vec!["?"; count].join(", "))
}

/// MySQL would cut or change a value and only warn, and its drivers do not pass that on.
fn refuse_warnings(client: &Client) -> Result<()> {
    let warnings = client.query("SHOW WARNINGS")?;
    match warnings.into_iter().map(cells).find(|[_, code, _]| !HARMLESS_WARNINGS.contains(&code.as_str())) {
        Some([_, _, message]) => Err(Error::of(ErrorKind::Refused { row: None }, message)),
        None => Ok(()),
    }
}
