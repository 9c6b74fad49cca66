//! Scratch tables: the columns that Rowlift adds to them, and the way back from a row to its place in the source.
//!
//! In SQL a scratch table is called `s`. A row's number has its batch in the upper half and its distance from the
//! batch's first line in the lower, so one place for each batch is all that is held in memory.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow_array::{ArrayRef, Int64Array};
use parking_lot::Mutex;
use rowlift_core::{Batch, Changes, Error, ErrorKind, Op, Places, Refusal, Result};

use super::job::Job;
use super::stage::{REFUSAL_FIX, undoable};
use crate::catalog::cells;
use crate::dialect::Dialect;
use crate::session::Session;

pub const ROW: &str = "_rowlift_row";
pub const OP: &str = "_rowlift_op";
/// When a followed row was changed.
pub const TIME: &str = "_rowlift_time";
/// A digit for each column, which is 1 where the row omits its cell.
pub const OMITTED: &str = "_rowlift_omitted";

/// One column of the key under which the target has a row's omitted cells.
pub fn former_key(index: usize) -> String {
    format!("_rowlift_was{index}")
}

pub fn is_op(dialect: &dyn Dialect, op: Op) -> String {
    format!("s.{} = {}", dialect.quote(OP), op as u8)
}

#[derive(Default)]
pub struct Numbering {
    first_places: Mutex<HashMap<i64, Places>>,
    /// For batches that have no number of their own.
    next_batch: AtomicI64,
}

impl Numbering {
    /// Goes on after the rows that an earlier run has staged.
    pub fn resume(&self, session: &mut dyn Session, job: &Job) -> Result<()> {
        let staged = bounds(session, job, 0..=i64::MAX)?;
        self.next_batch.store(staged.map_or(0, |staged| (staged.end() >> 32) + 1), Ordering::Relaxed);
        Ok(())
    }

    /// The batch with the columns that the job's scratch table adds.
    pub fn extend(&self, job: &Job, sequence: Option<u64>, batch: &Batch) -> Batch {
        let number = sequence.map_or_else(|| self.next_batch.fetch_add(1, Ordering::Relaxed), |number| number as i64);
        let numbers = job.numbered.then(|| self.numbers(number, batch));
        let op = |row| batch.ops.get(row).copied().unwrap_or(Op::Put) as i64;
        let ops = job.has_ops.then(|| (0..batch.rows).map(op).collect());
        let added = numbers.into_iter().chain(ops).map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
        Batch { columns: batch.columns.iter().cloned().chain(added).collect(), ..batch.clone() }
    }

    fn numbers(&self, number: i64, batch: &Batch) -> Vec<i64> {
        let first = batch.places.number(0).unwrap_or(0);
        let distance = |row| u32::try_from(batch.places.number(row)?.checked_sub(first)?).ok();
        let distances = (0..batch.rows).map(distance).collect::<Option<Vec<u32>>>();
        let (places, distances) = match distances.filter(|distances| distances.is_sorted_by(|a, b| a < b)) {
            Some(distances) => (batch.places.from_row(0), distances),
            None => (Places::unordered(batch.places.origin().into()), (0..batch.rows as u32).collect()),
        };
        self.first_places.lock().insert(number, places);
        distances.into_iter().map(|distance| number << 32 | i64::from(distance)).collect()
    }

    pub fn place(&self, row: i64) -> Places {
        match self.first_places.lock().get(&(row >> 32)) {
            Some(first) => first.from_row(row as u32 as usize),
            None => Places::unordered("a row that an earlier run staged".into()),
        }
    }
}

/// The least and greatest number in use within a range.
fn bounds(session: &mut dyn Session, job: &Job, range: RangeInclusive<i64>) -> Result<Option<RangeInclusive<i64>>> {
    let dialect = session.dialect();
    let (row, table) = (dialect.quote(ROW), dialect.table(&job.staging));
    let sql = format!("SELECT min(s.{row}), max(s.{row}) FROM {table} s WHERE {}", within(&*dialect, &range));
    let [least, most] = cells(session.query(&sql)?.pop().unwrap_or_default()).map(|bound| bound.parse().ok());
    Ok(least.zip(most).map(|(least, most)| least..=most))
}

fn within(dialect: &dyn Dialect, range: &RangeInclusive<i64>) -> String {
    format!("s.{} BETWEEN {} AND {}", dialect.quote(ROW), range.start(), range.end())
}

/// Reports the staged rows that cannot be written.
pub struct Refusals<'a> {
    pub job: &'a Job,
    pub numbering: &'a Numbering,
    /// Absent where such a row stops the run.
    pub set_aside: Option<&'a mut (dyn FnMut(Refusal) -> Result<()> + 'a)>,
    pub count: u64,
}

impl Refusals<'_> {
    pub fn refuse(&mut self, session: &mut dyn Session, row: i64, error: Error) -> Result<()> {
        let place = self.numbering.place(row);
        let Some(set_aside) = &mut self.set_aside else { return Err(error.at(place.describe(0)).fix(REFUSAL_FIX)) };
        let (dialect, table) = (session.dialect(), &self.job.table);
        let (columns, scratch) = (dialect.column_list(&table.columns), dialect.table(&self.job.staging));
        let values =
            session.query(&format!("SELECT {columns} FROM {scratch} s WHERE {}", within(&*dialect, &(row..=row))))?;
        let member = |(name, value): (String, Option<String>)| {
            format!("{}:{}", serde_json::json!(name), serde_json::json!(value))
        };
        let members: Vec<String> =
            table.column_names().into_iter().zip(values.into_iter().flatten()).map(member).collect();
        self.count += 1;
        set_aside(Refusal { place, reason: error.message().into(), row: format!("{{{}}}", members.join(",")) })
    }

    /// Runs `write`, which takes a condition on the scratch rows, for all rows but those that the database refuses.
    /// It finds these by undoing and halving each attempt that fails.
    pub fn write_what_fits(
        &mut self,
        session: &mut dyn Session,
        write: &dyn Fn(&mut dyn Session, &str) -> Result<Changes>,
    ) -> Result<Changes> {
        let dialect = session.dialect();
        let is_refusal = |error: &Error| matches!(error.kind(), ErrorKind::Refused { .. });
        if !self.job.numbered || dialect.savepoint().is_none() {
            return write(session, "1 = 1");
        }
        match undoable(session, true, |session| write(session, "1 = 1")) {
            Err(error) if is_refusal(&error) => {}
            outcome => return outcome,
        }
        let (mut changes, mut pending) = (Changes::default(), vec![0..=i64::MAX]);
        while let Some(range) = pending.pop() {
            let Some(range) = bounds(session, self.job, range)? else { continue };
            let (first, last) = (*range.start(), *range.end());
            // Where there may be many, going batch by batch wastes least.
            let batch_end = first | i64::from(u32::MAX);
            if self.set_aside.is_some() && last > batch_end {
                pending.extend([batch_end + 1..=i64::MAX, first..=batch_end]);
                continue;
            }
            match undoable(session, true, |session| write(session, &within(&*dialect, &range))) {
                Ok(written) => changes += written,
                Err(error) if !is_refusal(&error) => return Err(error),
                Err(error) if first == last && self.set_aside.is_some() => self.refuse(session, first, error)?,
                Err(error) if first == last => self.refuse(session, first, error.at("the database refused a row"))?,
                Err(_) => pending.extend([first.midpoint(last) + 1..=last, first..=first.midpoint(last)]),
            }
        }
        Ok(changes)
    }
}
