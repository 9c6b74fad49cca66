//! Keeps tables current: one connection and one scratch table for each, used again for every set of changes.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray, make_array};
use rowlift_core::change_log::{altered, needs_reload};
use rowlift_core::values::Conversion;
use rowlift_core::{
    At, Batch, Changes, Error, ErrorKind, Mode, Op, Position, Receipt, Refusal, Result, Sink, Type, WriteOptions,
    failpoint,
};

use super::bag::delete_copies;
use super::history::Clock;
use super::job::{Job, Live, Route, Schedule};
use super::leftovers::take_flow_lease;
use super::moving::{Move, fit_values};
use super::references::equal;
use super::scratch::{Numbering, OMITTED, former_key};
use super::stage::{REFUSAL_FIX, undoable};
use super::{DatabaseSink, ddl};
use crate::Connection;
use crate::catalog;
use crate::dialect::Transaction;
use crate::progress::ProgressTable;
use crate::session::{Rows, Session};

/// A scratch table is emptied for good once this many rows have passed through it.
const WORN_ROWS: usize = 5000;

/// A load, and what was done to its table.
type Written = (usize, Changes);
/// For each job of a schedule.
type Staged<'s> = (&'s [Receipt], &'s [Numbering]);
type Refused<'r> = &'r mut dyn FnMut(Refusal) -> Result<()>;

/// Changes of one table in the target's types, with at most one for each key.
#[derive(Default)]
pub struct LiveRows {
    pub load: usize,
    pub batch: Batch,
    /// For a history, each row's time as [`LiveTables::date`] has made it. It may be empty.
    pub times: Vec<i64>,
    /// Cells, as row and column in rising order, that keep the value which the target has under `former_keys`.
    pub omitted: Vec<(usize, usize)>,
    pub former_keys: Vec<ArrayRef>,
}

pub struct LiveTables {
    sink: DatabaseSink,
    /// For each job, the rows that have passed through its scratch table, and its history's clock.
    wear: Vec<usize>,
    clocks: Vec<Option<Clock>>,
    /// Each table that has a key has an index for it.
    is_indexed: bool,
    is_open: bool,
}

impl LiveTables {
    pub fn open(connection: &Connection, options: &WriteOptions) -> Result<Self> {
        let options = WriteOptions { changes: true, partial: true, resume: false, ..options.clone() };
        Ok(Self {
            sink: DatabaseSink::open(connection, &options)?,
            wear: Vec::new(),
            clocks: Vec::new(),
            is_indexed: false,
            is_open: false,
        })
    }

    /// For agreeing on the tables, up to [`Sink::plan`].
    pub fn sink(&mut self) -> &mut dyn Sink {
        &mut self.sink
    }

    /// Prepares the planned tables. `omits` tells for each load whether its rows may have omitted cells.
    pub fn start(&mut self, flow: u64, omits: &[bool]) -> Result<()> {
        let DatabaseSink { session, dialect, leftovers, schedule, connection, options, schema, relations, .. } =
            &mut self.sink;
        take_flow_lease(&mut **session, flow)?;
        leftovers.sweep(&mut **session, schema, relations, false);
        leftovers.take_lease(&mut **session)?;
        let is_indexed = |job: &Job| {
            let Some((table, keying)) = job.existing.as_ref().map(|found| &found.table).zip(job.keying.as_ref()) else {
                return true;
            };
            let firsts = table.indexes.iter().filter_map(|index| Some(&index.columns.first()?.0));
            table.primary_key.first().into_iter().chain(firsts).any(|first| keying.key.contains(first))
        };
        self.is_indexed = schedule.jobs.iter().all(is_indexed);
        session.execute_all(dialect.expect_changes(self.is_indexed).as_slice()).at(&*connection)?;
        let mut jobs = schedule.jobs.clone();
        for job in &mut jobs {
            let label = connection.table_label(&job.table.name);
            ddl::create_types(&mut **session, job).at(&label)?;
            session.execute_all(&ddl::add_columns(&**dialect, job)).at(&label)?;
            let is_direct =
                options.mode == Mode::Append && job.rounded_columns().next().is_none() && !options.set_aside;
            job.route = if is_direct { Route::Direct } else { Route::Scratch };
            job.live = Some(Live { omits: omits[job.load], ..Live::default() });
            (job.numbered, job.has_ops) =
                (options.set_aside || (job.keying.is_none() && !is_direct), job.keying.is_some());
            if job.route == Route::Scratch {
                match dialect.private_name(job.staging.name.clone()) {
                    Some(name) => job.staging = name,
                    None => {
                        job.staging = dialect.scratch_name(&job.table.name, job.staging.name.clone());
                        leftovers.tables.push(job.staging.clone());
                    }
                }
                session.execute(&ddl::create_staging(&**dialect, job)).at(&label)?;
            }
            self.clocks.push(Clock::of(&mut **session, job).at(&label)?);
        }
        (self.wear, *schedule) = (vec![0; jobs.len()], Arc::new(Schedule { jobs, tangled: schedule.tangled }));
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_open, true) {
            return Ok(());
        }
        let DatabaseSink { session, schedule, connection, .. } = &mut self.sink;
        let tables: Vec<_> = schedule.jobs.iter().map(|job| job.table.name.clone()).collect();
        let columns: Vec<_> = schedule.jobs.iter().flat_map(|job| &job.table.columns).collect();
        // A lock on the whole table would keep the server from cleaning up behind the changes.
        let transaction = Transaction {
            tables: &tables,
            columns: &columns,
            exclusive: false,
            tangled: schedule.tangled,
            must_last: true,
        };
        session.begin(Some(&transaction)).at(&*connection)
    }

    /// Writes changes of several tables in the open transaction, in an order that keeps foreign keys whole.
    pub fn write(&mut self, mut all: Vec<LiveRows>, refused: Refused) -> Result<Vec<Written>> {
        self.begin()?;
        let schedule = self.sink.schedule.clone();
        let position = |rows: &LiveRows| schedule.for_load(rows.load).map_or(0, |(position, _)| position);
        all.sort_by_cached_key(position);
        let (mut jobs, mut receipts, mut numberings) = (Vec::new(), Vec::new(), Vec::new());
        for rows in &all {
            let (mut job, numbering) = (schedule.jobs[position(rows)].clone(), Numbering::default());
            let label = self.sink.label(&job);
            self.stage(&mut job, position(rows), rows, &numbering).at(label)?;
            let kept = rows.batch.ops.iter().filter(|&&op| op == Op::Keep).count();
            receipts.push(Receipt { rows: (rows.batch.rows - kept) as u64, ..Receipt::default() });
            jobs.push(job);
            numberings.push(numbering);
        }
        let touched = Schedule { jobs, tangled: schedule.tangled };
        let changes = match self.merge_moving_values(&touched, (&receipts, &numberings))? {
            Some(changes) => changes,
            None => self.merge(&touched, &self.sink.options.clone(), (&receipts, &numberings), refused)?,
        };
        for (job, rows) in touched.jobs.iter().zip(&all).filter(|(job, _)| job.route == Route::Scratch) {
            self.empty_scratch(job, position(rows), rows.batch.rows)?;
        }
        Ok(changes)
    }

    /// Tries updates and then reinserts, where those may help. Gives nothing if they cannot, or if both are refused.
    fn merge_moving_values(&mut self, touched: &Schedule, staged: Staged) -> Result<Option<Vec<Written>>> {
        let options = WriteOptions { set_aside: false, ..self.sink.options.clone() };
        for reinserts in [false, true].into_iter().filter(|_| touched.jobs.iter().any(may_reinsert)) {
            let job = |job: &Job| {
                let live = job.live.map(|live| Live { reinserts: reinserts && may_reinsert(job), ..live });
                Job { live, numbered: false, ..job.clone() }
            };
            let schedule = Schedule { jobs: touched.jobs.iter().map(job).collect(), tangled: touched.tangled };
            let DatabaseSink { session, connection, .. } = &mut self.sink;
            let run =
                |session: &mut dyn Session| run(session, connection, &schedule, &options, staged, &mut |_| Ok(()));
            match undoable(&mut **session, true, run) {
                Err(error) if is_refusal(&error) => {}
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }

    /// For a history, turns the commit times of a piece's rows into the times at which their versions begin.
    pub fn date(&mut self, load: usize, times: Vec<&mut i64>) -> Result<()> {
        let (position, _) = self.sink.schedule.for_load(load)?;
        if let Some(clock) = &mut self.clocks[position] {
            clock.date(times);
        }
        Ok(())
    }

    /// Deletes so many `copies` of each row from a table that has no key.
    pub fn remove(&mut self, load: usize, batch: &Batch, copies: &[u64]) -> Result<Changes> {
        self.begin()?;
        let schedule = self.sink.schedule.clone();
        let (position, job) = schedule.for_load(load)?;
        let (label, mut job) = (self.sink.label(job), job.clone());
        let rows = |batch| LiveRows { load, batch, ..LiveRows::default() };
        self.stage(&mut job, position, &rows(batch.clone()), &Numbering::default()).at(&label)?;
        let DatabaseSink { session, dialect, .. } = &mut self.sink;
        session.execute_all(dialect.expect_changes(false).as_slice())?;
        let (deleted, spared) = delete_copies(&mut **session, &job, batch, copies).at(&label)?;
        session.execute_all(dialect.expect_changes(self.is_indexed).as_slice())?;
        self.empty_scratch(&job, position, batch.rows)?;
        for some in spared.chunks(1 << 16) {
            self.write(vec![rows(batch.take(some)?)], &mut |refusal| Err(Error::new(refusal.reason)))?;
        }
        Ok(Changes { deleted, ..Changes::default() })
    }

    fn empty_scratch(&mut self, job: &Job, position: usize, rows: usize) -> Result<()> {
        let (wear, dialect) = (&mut self.wear[position], &self.sink.dialect);
        *wear += rows;
        let truncate = dialect.truncate_private(&job.staging).filter(|_| *wear >= WORN_ROWS).inspect(|_| *wear = 0);
        let empty = truncate.unwrap_or_else(|| format!("DELETE FROM {}", dialect.table(&job.staging)));
        self.sink.session.execute(&empty).map(drop).at(&self.sink.connection)
    }

    /// Deletes all rows of some tables, as far as the mode and scope say so. It happened just before `time`.
    pub fn clear(&mut self, loads: &[usize], time: Option<i64>) -> Result<Vec<Written>> {
        self.begin()?;
        let mut jobs = Vec::new();
        for (job, clock) in
            self.sink.schedule.jobs.iter().zip(&mut self.clocks).filter(|(job, _)| loads.contains(&job.load))
        {
            let now = clock.as_mut().map_or(0, |clock| clock.tick(time.map(|time| time - 1)));
            jobs.push(Job {
                live: Some(Live { now, has_deletes: true, ..job.live.unwrap_or_default() }),
                ..job.clone()
            });
        }
        let options = WriteOptions { changes: false, partial: false, ..self.sink.options.clone() };
        let (receipts, numberings): (Vec<_>, Vec<_>) = jobs.iter().map(|_| Default::default()).unzip();
        let schedule = Schedule { jobs, tangled: self.sink.schedule.tangled };
        self.merge(&schedule, &options, (&receipts, &numberings), &mut |_| Ok(()))
    }

    /// An error leaves the outcome open, and the stored position then tells.
    pub fn commit(&mut self, position: &Position) -> Result<()> {
        self.begin()?;
        let DatabaseSink { session, schema, connection, .. } = &mut self.sink;
        ProgressTable::of(schema).store(&mut **session, position).at(&*connection)?;
        failpoint::reach("before-commit");
        session.commit().at(&*connection)?;
        failpoint::reach("after-commit");
        self.is_open = false;
        Ok(())
    }

    /// Moves the id counters past the rows that have arrived.
    pub fn finish(mut self) -> Result<()> {
        self.sink.session.ignore_interrupts();
        if self.is_open { Ok(()) } else { self.sink.advance_counters() }
    }

    fn stage(&mut self, job: &mut Job, position: usize, rows: &LiveRows, numbering: &Numbering) -> Result<()> {
        let (session, batch) = (&mut *self.sink.session, &rows.batch);
        let (mut staged, mut live) = (numbering.extend(job, None, batch), job.live.unwrap_or_default());
        let mut key = job.keying.iter().flat_map(|keying| &keying.key).filter_map(|name| job.table.position(name));
        live.has_null_key = key.any(|position| batch.columns[position].null_count() > 0);
        live.has_deletes = batch.ops.contains(&Op::Delete);
        live.puts = Some(batch.ops.iter().filter(|&&op| op == Op::Put).count() as u64).filter(|_| has_unique_key(job));
        if let (Some(clock), Some([from, ..])) = (&mut self.clocks[position], &job.versions) {
            let times = if rows.times.is_empty() { vec![clock.tick(None); batch.rows] } else { rows.times.clone() };
            live.continued = clock.continued.filter(|time| times.contains(time));
            let times = Int64Array::from(times);
            let times = make_array(
                arrow_array::Array::into_data(times).into_builder().data_type(Type::Instant(6).storage()).build()?,
            );
            staged.columns.push(Conversion::new(&Type::Instant(6), from).apply(&times, 0, &mut Vec::new())?);
            live.now = clock.latest();
        }
        if live.omits {
            let mut masks: Vec<Option<String>> = vec![None; batch.rows];
            for &(row, column) in &rows.omitted {
                masks[row].get_or_insert_with(|| "0".repeat(batch.columns.len())).replace_range(column..=column, "1");
            }
            staged.columns.push(Arc::new(StringArray::from(masks)));
            staged.columns.extend(rows.former_keys.iter().cloned());
        }
        job.live = Some(live);
        let load = job.bulk_load(&*self.sink.dialect);
        let written = session.send(&load, Rows::Batch(&staged)).and_then(|()| session.flush());
        match written.map_err(|error| if is_refusal(&error) { error.at("a row was refused") } else { error })? {
            written if written != batch.rows as u64 && !load.has_triggers => {
                Err(Error::new(format!("{} rows were sent and the database took {written}", batch.rows)))
            }
            _ if job.route == Route::Scratch => {
                fill_omitted(session, job, rows).and_then(|()| fit_values(session, job))
            }
            _ => Ok(()),
        }
    }

    fn merge(
        &mut self,
        schedule: &Schedule,
        options: &WriteOptions,
        staged: Staged,
        refused: Refused,
    ) -> Result<Vec<Written>> {
        let outcome = run(&mut *self.sink.session, &self.sink.connection, schedule, options, staged, refused);
        outcome.map_err(|error| if is_refusal(&error) { error.fix(REFUSAL_FIX) } else { error })
    }

    /// Whether the target's tables are no longer as they were planned, which explains a failure.
    pub fn explain(self, error: Error) -> Error {
        let DatabaseSink { mut session, schema, schedule, .. } = self.sink;
        let has_lost_table = |session: &mut dyn Session| {
            session.rollback().ok()?;
            let present = catalog::relations(session, &schema).ok()?;
            schedule.jobs.iter().find(|job| present.iter().all(|(name, _)| *name != job.table.name.name))
        };
        match has_lost_table(&mut *session).filter(|_| error.kind() == ErrorKind::Failed) {
            Some(job) => altered(format!("the target {} has been dropped", job.table.name.name)),
            None => error,
        }
    }
}

fn run(
    session: &mut dyn Session,
    connection: &Connection,
    schedule: &Schedule,
    options: &WriteOptions,
    (receipts, numberings): Staged,
    refused: Refused,
) -> Result<Vec<Written>> {
    let (refusals, changes) = (vec![0; receipts.len()], vec![Changes::default(); receipts.len()]);
    let mut rows = Move { schedule, options, connection, receipts, numberings, refused, refusals, changes };
    rows.run(session, false)?;
    Ok(schedule.jobs.iter().map(|job| job.load).zip(rows.finish()).collect())
}

fn has_unique_key(job: &Job) -> bool {
    let Some((found, keying)) = job.existing.as_ref().zip(job.keying.as_ref()) else { return false };
    let key = &found.table.primary_key;
    !found.table.key_may_repeat && !key.is_empty() && key.iter().all(|name| keying.key.contains(name))
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Refused { .. })
}

/// A unique value that has moved between rows defeats any order of updates. Deleting and inserting those rows is the
/// same, where nothing else depends on them.
fn may_reinsert(job: &Job) -> bool {
    let Some(found) = job.existing.as_ref().filter(|_| job.keying.is_some() && job.versions.is_none()) else {
        return false;
    };
    found.table.indexes.iter().any(|index| index.unique)
        && job.references.is_empty()
        && !found.has(catalog::TRIGGER)
        && found.table.columns.iter().all(|column| column.generated || job.column(&column.name).is_some())
}

/// Gives the scratch rows' omitted cells the values that the target has.
fn fill_omitted(session: &mut dyn Session, job: &Job, rows: &LiveRows) -> Result<()> {
    let Some(keying) = job.keying.as_ref().filter(|_| !rows.omitted.is_empty()) else { return Ok(()) };
    let dialect = session.dialect();
    let (scratch, mask) = (dialect.table(&job.staging), dialect.quote(OMITTED));
    let former: Vec<String> = (0..keying.key.len()).map(former_key).collect();
    let is_current = job.versions.as_ref().map(|[_, to, _]| format!(" AND o.{} IS NULL", dialect.quote(&to.name)));
    let earlier = format!(
        "FROM {} o WHERE {}{}",
        dialect.table(&job.table.name),
        equal(&*dialect, ("o", &keying.key), (&scratch, &former)),
        is_current.unwrap_or_default()
    );
    let orphans = format!("SELECT 1 FROM {scratch} WHERE {mask} IS NOT NULL AND NOT EXISTS (SELECT 1 {earlier})");
    if session.first_row(&orphans)?.is_some() {
        return Err(needs_reload("the target lacks a row that an update builds on"));
    }
    for column in rows.omitted.iter().map(|&(_, column)| column).collect::<std::collections::BTreeSet<_>>() {
        let (name, before) = (dialect.quote(&job.table.columns[column].name), "_".repeat(column));
        session.execute(&format!(
            "UPDATE {scratch} SET {name} = (SELECT o.{name} {earlier}) WHERE {mask} LIKE '{before}1%'"
        ))?;
    }
    Ok(())
}
