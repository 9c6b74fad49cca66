//! Streams batches into one table over one connection or several.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rowlift_core::{
    At, Batch, Checkpoint, Error, ErrorKind, InOrder, Misfit, NativeRows, Op, Places, Receipt, Result, Stage,
    StageWriter, WriteOptions,
};

use super::job::Job;
use super::ledger::Ledger;
use super::pace::Pace;
use super::scratch::Numbering;
use crate::Connection;
use crate::session::{BulkLoad, Purpose, Rows, Session};
use crate::source::{Pool, Pooled};

pub const REFUSAL_FIX: &str = "correct the row, or set such rows aside with --rejects FILE";

type Helpers<'s> = (&'s Pool<Box<dyn Session>>, &'s Connection);

/// Where a table's rows go.
pub enum Placing<'s> {
    InTransaction,
    /// With a ledger, each writer's rows commit at its checkpoints.
    Staged {
        helpers: Option<Helpers<'s>>,
        ledger: Option<Ledger>,
        job: &'s Job,
        numbering: &'s Numbering,
    },
}

/// Does `work` such that a refusal undoes just that: under a savepoint, or else in a transaction of its own.
pub fn undoable<T>(
    session: &mut dyn Session,
    in_transaction: bool,
    work: impl FnOnce(&mut dyn Session) -> Result<T>,
) -> Result<T> {
    let savepoint = session.dialect().savepoint().filter(|_| in_transaction);
    match &savepoint {
        Some(savepoint) => session.execute(savepoint.set).map(drop)?,
        None if in_transaction => return work(session).map_err(|error| error.with_kind(ErrorKind::Failed)),
        None => session.begin(None)?,
    }
    let outcome = work(session);
    match (&outcome, &savepoint) {
        (Err(error), _) if !matches!(error.kind(), ErrorKind::Refused { .. }) => return outcome,
        (Err(_), Some(savepoint)) => session.execute(savepoint.undo).map(drop)?,
        (Err(_), None) => session.rollback()?,
        (Ok(_), Some(_)) => {}
        (Ok(_), None) => session.commit()?,
    }
    savepoint.and_then(|savepoint| savepoint.release).map(|release| session.execute(release)).transpose()?;
    outcome
}

pub struct TableStage<'s> {
    first: FirstLane<'s>,
    /// Where further connections come from, if the rows need not all be in one transaction.
    helpers: Option<Helpers<'s>>,
    pace: Pace,
    /// For a scratch table with columns of Rowlift's own.
    numbering: Option<(&'s Job, &'s Numbering)>,
    shared: Shared,
}

/// The publishing connection.
enum FirstLane<'s> {
    /// The workers take turns in the order of their batches.
    Only(InOrder<(), Lane<'s>>),
    Shared(Mutex<Lane<'s>>),
}

struct Shared {
    load: BulkLoad,
    label: String,
    native_format: Option<String>,
    in_transaction: bool,
    set_aside: bool,
    /// An open statement keeps the table's owner from getting ids, so none waits for the source.
    holds_counter: bool,
    ledger: Option<Ledger>,
    rows: AtomicU64,
    /// Those among them that only name a key.
    kept: AtomicU64,
}

/// One connection's open statement.
struct Lane<'s> {
    held: Held<'s>,
    /// The rows of each batch in the statement, and where they came from.
    sent: Vec<(usize, Option<Places>)>,
    bytes: usize,
    started: Instant,
    /// A transaction waits for the next checkpoint.
    in_piece: bool,
}

impl<'s> TableStage<'s> {
    pub fn new(
        session: &'s mut dyn Session,
        placing: Placing<'s>,
        load: BulkLoad,
        label: String,
        options: &WriteOptions,
    ) -> Self {
        let (in_transaction, helpers, ledger, numbering) = match placing {
            Placing::InTransaction => (true, None, None, None),
            Placing::Staged { helpers, ledger, job, numbering } => {
                (false, helpers, ledger, (job.numbered || job.has_ops).then_some((job, numbering)))
            }
        };
        let dialect = session.dialect();
        let native_format =
            dialect.native_format(&load.columns).filter(|_| numbering.is_none() && session.takes_native_rows());
        let pace = Pace::new(
            dialect.traits().keyless_loads_collide && !load.has_key && !options.set_aside && ledger.is_none(),
        );
        let lane = Lane::new(Held::Borrowed(session));
        let first = if helpers.is_some() || ledger.is_some() {
            FirstLane::Shared(Mutex::new(lane))
        } else {
            FirstLane::Only(InOrder::new(lane, 0))
        };
        let holds_counter = in_transaction && load.has_counter && dialect.traits().loads_lock_counters;
        let shared = Shared {
            ledger,
            holds_counter,
            load,
            label,
            native_format,
            in_transaction,
            set_aside: options.set_aside && dialect.savepoint().is_some(),
            rows: AtomicU64::new(0),
            kept: AtomicU64::new(0),
        };
        Self { first, helpers, pace, numbering, shared }
    }
}

enum Held<'s> {
    Borrowed(&'s mut dyn Session),
    Pooled(Pooled<'s, Box<dyn Session>>),
}

impl<'s> Lane<'s> {
    fn new(held: Held<'s>) -> Self {
        Self { held, sent: Vec::new(), bytes: 0, started: Instant::now(), in_piece: false }
    }

    fn session(&mut self) -> &mut dyn Session {
        match &mut self.held {
            Held::Borrowed(session) => *session,
            Held::Pooled(session) => &mut ***session,
        }
    }

    fn write(&mut self, shared: &Shared, pace: &Pace, rows: Rows) -> Result<Vec<Misfit>> {
        if rows.count() == 0 {
            return Ok(Vec::new());
        }
        if shared.ledger.is_some() && !std::mem::replace(&mut self.in_piece, true) {
            self.session().begin(None).at(&shared.label)?;
        }
        let places = match rows {
            Rows::Batch(batch) if shared.set_aside => return self.write_what_fits(shared, batch).at(&shared.label),
            Rows::Batch(batch) => Some(batch.places.clone()),
            Rows::Native(_) => None,
        };
        self.sent.push((rows.count(), places));
        if self.bytes == 0 {
            self.started = Instant::now();
        }
        self.bytes += rows.bytes();
        self.session().send(&shared.load, rows).map_err(|error| self.locate(shared, error))?;
        if self.bytes >= pace.statement_bytes() || shared.holds_counter {
            let (bytes, is_helper) = (self.bytes, matches!(self.held, Held::Pooled(_)));
            self.flush(shared)?;
            pace.record(bytes as f64 / self.started.elapsed().as_secs_f64(), is_helper);
        }
        Ok(Vec::new())
    }

    fn flush(&mut self, shared: &Shared) -> Result<()> {
        if self.sent.is_empty() {
            return Ok(());
        }
        let written = self.session().flush().map_err(|error| self.locate(shared, error))?;
        self.bytes = 0;
        shared.count(self.sent.drain(..).map(|(rows, _)| rows).sum(), written).at(&shared.label)
    }

    fn checkpoint(&mut self, shared: &Shared, checkpoint: &Checkpoint) -> Result<()> {
        let Some(ledger) = shared.ledger.as_ref().filter(|_| std::mem::take(&mut self.in_piece)) else { return Ok(()) };
        self.flush(shared)?;
        ledger.record(self.session(), checkpoint).and_then(|()| self.session().commit()).at(&shared.label)
    }

    /// Names the source's place of a row that the database refused.
    fn locate(&self, shared: &Shared, error: Error) -> Error {
        let ErrorKind::Refused { row } = error.kind() else { return error.at(&shared.label) };
        let mut start = 0;
        let place = self.sent.iter().find_map(|(rows, places)| {
            start += rows;
            let offset = (row? as usize + rows).checked_sub(start).filter(|offset| offset < rows)?;
            Some(places.as_ref()?.describe(offset))
        });
        let error = error.at(format_args!("{} refused a row", shared.label)).fix(REFUSAL_FIX);
        place.into_iter().fold(error, Error::at)
    }

    /// Writes all rows but those that the database refuses, undoing and narrowing each attempt that fails.
    fn write_what_fits(&mut self, shared: &Shared, batch: &Batch) -> Result<Vec<Misfit>> {
        let (mut refused, mut start) = (Vec::new(), 0);
        // Where refusals are dense, short attempts waste less.
        let mut window = batch.rows;
        let mut known: Vec<(usize, Error)> = Vec::new();
        while start < batch.rows {
            if let Some((row, error)) = known.pop_if(|(row, _)| *row == start) {
                refused.push(Misfit::row(row, error.message(), REFUSAL_FIX));
                start += 1;
                continue;
            }
            let end = (start + window).min(known.last().map_or(batch.rows, |(row, _)| *row));
            let Err(error) = self.attempt(shared, &batch.slice(start..end)) else {
                (start, window) = (end, window.saturating_mul(2).min(batch.rows));
                continue;
            };
            match error.kind() {
                ErrorKind::Refused { .. } if end - start == 1 => known.push((start, error)),
                ErrorKind::Refused { row: Some(row) } if (row as usize) < end - start => {
                    window = (2 * row as usize).max(16);
                    known.push((start + row as usize, error));
                }
                ErrorKind::Refused { .. } => window = (end - start) / 2,
                _ => return Err(error),
            }
        }
        Ok(refused)
    }

    fn attempt(&mut self, shared: &Shared, batch: &Batch) -> Result<()> {
        let write =
            |session: &mut dyn Session| session.send(&shared.load, Rows::Batch(batch)).and_then(|()| session.flush());
        let in_transaction = shared.in_transaction || self.in_piece;
        shared.count(batch.rows, undoable(self.session(), in_transaction, write)?)
    }
}

impl Shared {
    fn count(&self, sent: usize, written: u64) -> Result<()> {
        // A trigger may rightly divert rows.
        if written != sent as u64 && !self.load.has_triggers {
            return Err(Error::new(format!("{sent} rows were sent and the database took {written}")));
        }
        self.rows.fetch_add(sent as u64, Ordering::Relaxed);
        Ok(())
    }
}

impl Stage for TableStage<'_> {
    fn max_writers(&self) -> usize {
        // A few decoders keep one connection busy, but they cannot share the transaction of a piece.
        self.helpers
            .map_or(if self.shared.ledger.is_some() { 1 } else { 4 }, |(_, connection)| connection.max_connections)
    }

    fn native_format(&self) -> Option<String> {
        self.shared.native_format.clone()
    }

    fn writer(&self) -> Result<Box<dyn StageWriter + '_>> {
        Ok(Box::new(Writer { stage: self, is_first: None, own: None }))
    }

    fn abandon(&self) {
        if let FirstLane::Only(turns) = &self.first {
            turns.abandon();
        }
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        let mut first = match self.first {
            FirstLane::Only(turns) => turns.into_consumer(),
            FirstLane::Shared(lane) => lane.into_inner(),
        };
        first.flush(&self.shared)?;
        Ok(Receipt {
            rows: self.shared.rows.into_inner().saturating_sub(self.shared.kept.into_inner()),
            ..Receipt::default()
        })
    }
}

struct Writer<'w, 's> {
    stage: &'w TableStage<'s>,
    /// The first worker that has rows keeps to the publishing connection.
    is_first: Option<bool>,
    /// Taken when it is needed, so that a small table costs one connection.
    own: Option<Lane<'s>>,
}

impl Writer<'_, '_> {
    fn send(&mut self, sequence: u64, rows: Rows) -> Result<Vec<Misfit>> {
        let TableStage { first, helpers, pace, shared, .. } = self.stage;
        let first = match first {
            FirstLane::Only(turns) => {
                let mut refused = Vec::new();
                turns.push(sequence, (), 1, |lane, ()| lane.write(shared, pace, rows).map(|found| refused = found))?;
                return Ok(refused);
            }
            FirstLane::Shared(first) => first,
        };
        if rows.count() == 0 {
            return Ok(Vec::new());
        }
        let is_first = *self.is_first.get_or_insert_with(|| pace.join());
        let Some((pool, connection)) = helpers.filter(|_| !is_first && pace.is_parallel()) else {
            self.own.take().map(|mut lane| lane.flush(shared)).transpose()?;
            return first.lock().write(shared, pace, rows);
        };
        let lane = match &mut self.own {
            Some(lane) => lane,
            none => none.insert(Lane::new(Held::Pooled(pool.take(|| connection.open(Purpose::Write))?))),
        };
        lane.write(shared, pace, rows)
    }
}

impl StageWriter for Writer<'_, '_> {
    fn write(&mut self, sequence: u64, batch: &Batch) -> Result<Vec<Misfit>> {
        let Some((job, numbering)) = self.stage.numbering else { return self.send(sequence, Rows::Batch(batch)) };
        // The batches of one piece share its number.
        let extended = numbering.extend(job, Some(sequence).filter(|_| self.stage.shared.ledger.is_none()), batch);
        let mut refused = self.send(sequence, Rows::Batch(&extended))?;
        refused.retain(|misfit| batch.ops.get(misfit.row) != Some(&Op::Keep));
        let kept = batch.ops.iter().filter(|&&op| op == Op::Keep).count();
        self.stage.shared.kept.fetch_add(kept as u64, Ordering::Relaxed);
        Ok(refused)
    }

    fn write_native(&mut self, sequence: u64, rows: NativeRows) -> Result<()> {
        self.send(sequence, Rows::Native(&rows)).map(drop)
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        match (&mut self.own, &self.stage.first) {
            (Some(lane), _) => lane.checkpoint(&self.stage.shared, checkpoint),
            (None, FirstLane::Shared(lane)) if self.is_first == Some(true) => {
                lane.lock().checkpoint(&self.stage.shared, checkpoint)
            }
            _ => Ok(()),
        }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.own.map_or(Ok(()), |mut lane| lane.flush(&self.stage.shared))
    }
}
