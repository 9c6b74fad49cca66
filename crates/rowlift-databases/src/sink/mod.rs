//! The write modes, for every database.
//!
//! Rows take one of three routes. They go *directly* into the target inside the publishing transaction, or in
//! parallel into a table that is then *renamed*, or into a *scratch* table from which SQL moves them.

mod bag;
mod ddl;
mod duplicates;
mod history;
mod job;
mod ledger;
mod leftovers;
mod live;
mod merge;
mod moving;
mod pace;
mod plan;
mod references;
mod scratch;
mod stage;

use std::sync::Arc;

use rowlift_core::{
    At, Changes, Checkpoint, Delivery, Error, ErrorKind, Load, Mode, Plan, Position, Receipt, Refusal, Result, Sink,
    SinkTraits, Stage, Table, TableName, WriteOptions, failpoint, interrupt, names,
};

pub use self::ddl::create_own_table;
use self::job::{Job, Route, Schedule};
use self::ledger::Ledger;
pub use self::leftovers::take_flow_lease;
use self::leftovers::{Leftovers, drop_tables};
pub use self::live::{LiveRows, LiveTables};
use self::moving::Move;
pub use self::moving::has_rows;
use self::scratch::Numbering;
use self::stage::{Placing, TableStage};
use crate::Connection;
use crate::catalog::{self, Described};
use crate::dialect::{Dialect, Transaction};
use crate::progress::ProgressTable;
use crate::session::{Purpose, Session};
use crate::source::Pool;

pub fn open_sink(connection: &Connection, options: &WriteOptions) -> Result<Box<dyn Sink>> {
    Ok(Box::new(DatabaseSink::open(connection, options)?))
}

/// A connection that breaks during a commit must not lead to another attempt.
pub fn of_unknown_outcome(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Transient => Error::new(format!("{error}; it is unknown whether the rows were committed"))
            .fix("look at the target before you run again"),
        _ => error,
    }
}

/// The fields drop in this order, so the sessions have let go of their locks when the leftovers are removed.
struct DatabaseSink {
    /// It holds the lease and publishes.
    session: Box<dyn Session>,
    /// More connections for parallel loads.
    helpers: Pool<Box<dyn Session>>,
    leftovers: Leftovers,
    connection: Connection,
    dialect: Arc<dyn Dialect>,
    options: WriteOptions,
    schema: String,
    /// The names of the schema's tables when the run began.
    relations: Vec<String>,
    existing: Vec<Option<Described>>,
    schedule: Arc<Schedule>,
    started: bool,
    position: Option<Position>,
    /// For each job, the rows that it lost before a direct load.
    deleted: Vec<u64>,
    numberings: Arc<[Numbering]>,
}

/// The target is a file that cannot be written while the source reads it.
fn would_block_source(connection: &Connection, options: &WriteOptions) -> bool {
    options.source_may_need_target && (connection.is_embedded || connection.file().is_some())
}

impl DatabaseSink {
    fn open(connection: &Connection, options: &WriteOptions) -> Result<Self> {
        // An embedded database cannot commit a checkpoint while it is also being read.
        let options = &WriteOptions { resume: options.resume && !options.source_may_need_target, ..options.clone() };
        // What would change is counted against a scratch table.
        let is_absent = connection.is_embedded && connection.file().is_none();
        let only_looks = options.dry_run && (!options.mode.is_keyed() || is_absent);
        let session = connection.open(if only_looks { Purpose::Plan } else { Purpose::Write })?;
        Ok(DatabaseSink {
            dialect: session.dialect(),
            session,
            helpers: Pool::new(Vec::new()),
            leftovers: Leftovers::new(connection, options),
            connection: connection.clone(),
            options: options.clone(),
            schema: String::new(),
            relations: Vec::new(),
            existing: Vec::new(),
            schedule: Arc::default(),
            started: false,
            position: None,
            deleted: Vec::new(),
            numberings: Arc::default(),
        })
    }

    fn label(&self, job: &Job) -> String {
        self.connection.table_label(&job.table.name)
    }

    fn refuse_occupied(&mut self) -> Result<()> {
        for job in self.schedule.jobs.iter().filter(|job| job.existing.is_some() && self.options.mode == Mode::Create) {
            if has_rows(&mut *self.session, &job.table.name).at(self.label(job))? {
                return Err(Mode::occupied(self.label(job)));
            }
        }
        Ok(())
    }

    fn create_progress_table(&mut self) -> Result<()> {
        if self.options.stores_position && !self.options.dry_run {
            ProgressTable::of(&self.schema).create(&mut *self.session, &self.relations).at(&self.connection)?;
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.started, true) {
            return Ok(());
        }
        self.leftovers.sweep(&mut *self.session, &self.schema, &self.relations, false);
        self.leftovers.take_lease(&mut *self.session)?;
        if !would_block_source(&self.connection, &self.options) {
            self.create_progress_table()?;
        }
        for job in &self.schedule.jobs {
            self.leftovers.types.extend(ddl::create_types(&mut *self.session, job).at(self.label(job))?);
        }
        if self.schedule.is_direct() {
            self.begin()?;
            self.create_in_place()?;
            if self.options.swaps_keyless() {
                self.deleted = moving::empty_targets(&mut *self.session, &self.schedule).at(&self.connection)?;
            }
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        let existing = self.schedule.jobs.iter().filter(|job| job.existing.is_some());
        let mut tables: Vec<TableName> = existing.map(|job| job.table.name.clone()).collect();
        // One order of locking keeps two runs from waiting for each other.
        tables.sort();
        let exclusive = self.options.mode != Mode::Append;
        let columns: Vec<_> = self.schedule.jobs.iter().flat_map(|job| &job.table.columns).collect();
        let transaction = Transaction {
            tables: &tables,
            columns: &columns,
            exclusive,
            tangled: self.schedule.tangled,
            must_last: false,
        };
        self.session.begin(Some(&transaction)).at(&self.connection)?;
        self.refuse_occupied()
    }

    /// Creates the new tables that are not staged under another name.
    fn create_in_place(&mut self) -> Result<()> {
        let new = self.schedule.jobs.iter().filter(|job| job.existing.is_none() && job.unnamed.is_none());
        let statements: Vec<_> = new.map(|job| ddl::create_table(&*self.dialect, job, &job.table.name)).collect();
        self.session.execute_all(&statements).map_err(|error| self.raced_or(error))
    }

    /// Gives the new tables their names. With `aside`, that is done on another connection, since it would commit.
    fn rename(&mut self, aside: bool) -> Result<()> {
        let renames: Vec<_> =
            self.schedule.jobs.iter().filter_map(|job| Some((job.unnamed.clone()?, job.table.name.clone()))).collect();
        let statements = self.dialect.rename(&renames);
        let outcome = if aside && !renames.is_empty() {
            self.helpers.take(|| self.connection.open(Purpose::Write))?.execute_all(&statements)
        } else {
            self.session.execute_all(&statements)
        };
        outcome.map_err(|error| self.raced_or(error))?;
        self.leftovers.tables.extend(renames.into_iter().filter(|_| aside).map(|(_, name)| name));
        Ok(())
    }

    fn add_columns(&mut self) -> Result<()> {
        for job in &self.schedule.jobs {
            self.session.execute_all(&ddl::add_columns(&*self.dialect, job)).at(self.label(job))?;
        }
        Ok(())
    }

    /// Creates the new tables that are filled from a scratch table before they get their names.
    fn create_unnamed(&mut self) -> Result<()> {
        for job in self.schedule.jobs.iter().filter(|job| job.route == Route::Scratch) {
            let Some(name) = &job.unnamed else { continue };
            self.leftovers.tables.push(name.clone());
            drop_tables(&mut *self.session, Some(name).filter(|name| self.relations.contains(&name.name)).into_iter());
            self.session.execute(&ddl::create_table(&*self.dialect, job, name)).at(self.label(job))?;
        }
        Ok(())
    }

    fn ledgers(&self) -> Vec<TableName> {
        self.schedule.jobs.iter().filter(|_| self.options.resume).map(|job| Ledger::of(&job.staging).0).collect()
    }

    /// Whether any table is filled under its own name.
    fn fills_in_place(&self) -> bool {
        self.schedule.jobs.iter().any(|job| job.unnamed.is_none())
    }

    /// Tells a name that another process has just taken from any other failure to create a table.
    fn raced_or(&mut self, error: Error) -> Error {
        self.session.rollback().ok();
        let now = catalog::relations(&mut *self.session, &self.schema).unwrap_or_default();
        let is_taken = |job: &Job| {
            job.existing.is_none()
                && now
                    .iter()
                    .any(|(name, _)| name.eq_ignore_ascii_case(&job.table.name.name) && !self.relations.contains(name))
        };
        let error = error.at(&self.connection);
        if self.schedule.jobs.iter().any(is_taken) { error.with_kind(ErrorKind::Raced) } else { error }
    }

    /// Builds the new tables' keys and indexes, now that they hold their rows.
    fn build_keys(&mut self, staged: bool) -> Result<()> {
        let new: Vec<&Job> = self.schedule.jobs.iter().filter(|job| job.existing.is_none()).collect();
        for job in &new {
            let statements =
                ddl::keys_and_indexes(&*self.dialect, job, if staged { job.destination() } else { &job.table.name });
            let built = self.session.execute_all(&statements).at(self.label(job));
            built.map_err(|error| error.fix("correct the source's rows, or add --no-indexes"))?;
        }
        for job in new {
            ddl::add_foreign_keys(&mut *self.session, job, &self.schedule, staged).at(self.label(job))?;
        }
        Ok(())
    }

    fn advance_counters(&mut self) -> Result<()> {
        for job in &self.schedule.jobs {
            for (column, next) in job.table.columns.iter().filter_map(|column| Some((column, column.next_id?))) {
                let statements = self.dialect.advance_counter(&job.table.name, column, next, job.existing.is_none());
                self.session.execute_all(&statements).at(format_args!(
                    "{}, the counter of {}",
                    self.label(job),
                    column.name
                ))?;
            }
        }
        Ok(())
    }

    /// Absence means deletion only in a complete read.
    fn guard_deleting(&mut self, receipts: &[Receipt]) -> Result<()> {
        // Among many tables some may well be empty, so only a source with no rows at all is suspect.
        let total = Receipt { rows: receipts.iter().map(|receipt| receipt.rows).sum(), ..Receipt::default() };
        for (position, job) in self.schedule.jobs.iter().enumerate().filter(|(_, job)| job.existing.is_some()) {
            let Err(refusal) = total.guard_emptying(&self.options, self.label(job)) else { break };
            if self.deleted.get(position).is_some_and(|&rows| rows > 0)
                || has_rows(&mut *self.session, &job.table.name)?
            {
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// The step after which readers may see the change. It is never cancelled or repeated.
    fn decisive(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        interrupt::check()?;
        self.session.ignore_interrupts();
        step(self).map_err(of_unknown_outcome)
    }

    fn commit(&mut self) -> Result<()> {
        if let Some(position) = &self.position {
            ProgressTable::of(&self.schema).store(&mut *self.session, position).at(&self.connection)?;
        }
        failpoint::reach("before-publish");
        self.decisive(|sink| sink.session.commit().at(&sink.connection)).inspect(|()| failpoint::reach("after-publish"))
    }
}

impl Sink for DatabaseSink {
    fn traits(&self) -> SinkTraits {
        let traits = self.dialect.traits();
        SinkTraits {
            delivery: Delivery::Typed,
            engine: Some(traits.engine),
            keeps_order: !traits.parallel_loads,
            irrevocable: false,
            resumable: self.options.resume,
            decimal_digits: traits.decimal_digits,
            lacks_nanoseconds: traits.lacks_nanoseconds,
            lacks_wide_integers: traits.lacks_wide_integers,
            lacks_time_fractions: traits.lacks_time_fractions,
            short_length: traits.short_length,
            upper_case: Some(traits.upper_case),
        }
    }

    fn existing(&mut self, wanted: &[TableName]) -> Result<Vec<Option<Table>>> {
        self.schema = catalog::schema_of(&mut *self.session, wanted.first()).at(&self.connection)?;
        let all = catalog::relations(&mut *self.session, &self.schema).at(&self.connection)?;
        self.relations = all.iter().map(|(name, _)| name.clone()).collect();
        let pairs = names::pair(&wanted.iter().map(|name| &name.name).collect::<Vec<_>>(), &self.relations);
        let found: Vec<_> = pairs.iter().flatten().map(|&position| all[position].clone()).collect();
        let mut described =
            catalog::describe(&mut *self.session, &self.schema, &found).at(&self.connection)?.into_iter();
        self.existing = pairs.iter().map(|pair| pair.and_then(|_| described.next())).collect();
        if let Some(found) = self.existing.iter().flatten().find(|found| found.table.columns.is_empty()) {
            // A catalog may show none while another process is changing the table.
            return Err(Error::of(ErrorKind::Raced, "the table shows no columns")
                .at(self.connection.table_label(&found.table.name)));
        }
        Ok(self.existing.iter().map(|found| Some(found.as_ref()?.table.clone())).collect())
    }

    fn plan(&mut self, loads: Vec<Load>) -> Result<Plan> {
        let existing = std::mem::take(&mut self.existing);
        let planner = plan::Planner {
            dialect: &*self.dialect,
            connection: &self.connection,
            options: &self.options,
            schema: &self.schema,
            leftovers: &self.leftovers,
        };
        let (schedule, plan) = planner.plan(&mut *self.session, loads, existing)?;
        self.numberings = schedule.jobs.iter().map(|_| Numbering::default()).collect();
        self.schedule = Arc::new(schedule);
        self.refuse_occupied()?;
        Ok(plan)
    }

    fn resume(&mut self, load: usize, current: &dyn Fn(&[Checkpoint]) -> bool) -> Result<Vec<Checkpoint>> {
        self.start()?;
        let (position, job) = self.schedule.for_load(load)?;
        let (ledger, label) = (Ledger::of(&job.staging), self.label(job));
        let is_there = [&job.staging, &ledger.0].iter().all(|table| self.relations.contains(&table.name));
        let found = if is_there { ledger.read(&mut *self.session, job).at(&label)? } else { None };
        if let Some(checkpoints) = found.filter(|checkpoints| !checkpoints.is_empty() && current(checkpoints)) {
            if job.numbered {
                self.numberings[position].resume(&mut *self.session, job).at(&label)?;
            }
            return Ok(checkpoints);
        }
        drop_tables(
            &mut *self.session,
            [&ledger.0, &job.staging].into_iter().filter(|table| self.relations.contains(&table.name)),
        );
        self.session.execute(&ddl::create_staging(&*self.dialect, job)).at(&label)?;
        ledger.create(&mut *self.session).at(&label).map(|()| Vec::new())
    }

    fn stage(&mut self, load: usize) -> Result<Box<dyn Stage + '_>> {
        self.start()?;
        let (position, job) = self.schedule.for_load(load)?;
        let label = self.label(job);
        if job.route != Route::Direct && !self.options.resume {
            self.leftovers.tables.push(job.staging.clone());
            self.session.execute(&ddl::create_staging(&*self.dialect, job)).at(&label)?;
        }
        let load = job.bulk_load(&*self.dialect);
        let placing = match job.route {
            Route::Direct => Placing::InTransaction,
            _ => Placing::Staged {
                helpers: self.dialect.traits().parallel_loads.then_some((&self.helpers, &self.connection)),
                ledger: self.options.resume.then(|| Ledger::of(&job.staging)),
                job,
                numbering: &self.numberings[position],
            },
        };
        Ok(Box::new(TableStage::new(&mut *self.session, placing, load, label, &self.options)))
    }

    fn store(&mut self, position: &Position) -> bool {
        self.position = Some(position.clone());
        true
    }

    fn apply(&mut self, receipts: &[Receipt], refused: &mut dyn FnMut(Refusal) -> Result<()>) -> Result<Vec<Changes>> {
        self.guard_deleting(receipts)?;
        if would_block_source(&self.connection, &self.options) {
            self.create_progress_table()?;
        }
        let (schedule, numberings) = (self.schedule.clone(), self.numberings.clone());
        let (options, connection) = (self.options.clone(), self.connection.clone());
        let deleted =
            |position| Changes { deleted: self.deleted.get(position).copied().unwrap_or(0), ..Changes::default() };
        let mut rows = Move {
            schedule: &schedule,
            options: &options,
            connection: &connection,
            receipts,
            numberings: &numberings,
            refused,
            refusals: vec![0; receipts.len()],
            changes: (0..receipts.len()).map(deleted).collect(),
        };
        // Once statements outside the transaction have changed the staging tables, they cannot be taken over again.
        let transactional_ddl = self.dialect.traits().transactional_ddl;
        if !transactional_ddl || options.set_aside || schedule.jobs.iter().any(|job| job.keying.is_some()) {
            let ledgers = self.ledgers();
            drop_tables(&mut *self.session, ledgers.iter());
        }
        rows.prepare(&mut *self.session)?;
        if options.dry_run {
            rows.foresee(&mut *self.session)?;
            return Ok(rows.finish());
        }
        if schedule.is_direct() {
            self.build_keys(false)?;
        } else if transactional_ddl {
            self.begin()?;
            self.create_in_place()?;
            self.rename(false)?;
            self.add_columns()?;
            rows.run(&mut *self.session, false)?;
            self.build_keys(false)?;
        } else {
            // Here DDL commits by itself, so it all comes first, and new tables get their names at the last moment.
            if schedule.jobs.iter().any(|job| job.route == Route::Scratch && job.unnamed.is_some()) {
                self.create_unnamed()?;
                self.session.begin(None)?;
                rows.run(&mut *self.session, true)?;
                self.session.commit()?;
            }
            self.create_in_place()?;
            let created = schedule.jobs.iter().filter(|job| job.existing.is_none() && job.unnamed.is_none());
            self.leftovers.tables.extend(created.map(|job| job.table.name.clone()));
            self.build_keys(true)?;
            if !self.fills_in_place() {
                return Ok(rows.finish());
            }
            self.add_columns()?;
            self.begin()?;
            rows.run(&mut *self.session, false)?;
        }
        self.advance_counters()?;
        Ok(rows.finish())
    }

    fn publish(&mut self, _: Vec<Receipt>) -> Result<()> {
        if self.schedule.is_direct() || self.dialect.traits().transactional_ddl {
            self.commit()?;
        } else if self.fills_in_place() {
            // The new tables go again if the commit fails.
            self.rename(true)?;
            self.commit()?;
        } else {
            self.decisive(|sink| sink.rename(false))?;
            // Without it the next run reads the same rows again, which by key does no harm.
            if self.position.is_some() {
                self.session.begin(None).and_then(|()| self.commit()).ok();
            }
        }
        let scratch =
            self.schedule.jobs.iter().filter(|job| job.route == Route::Scratch).map(|job| job.staging.clone());
        let earlier = self
            .leftovers
            .earlier(&self.relations)
            .map(|name| TableName { schema: Some(self.schema.clone()), name: name.clone() });
        let spent = self.ledgers().into_iter().chain(scratch).chain(earlier).collect();
        self.leftovers.drop_only(spent, &mut *self.session);
        // A run that was killed just before this one may have held its lease until now.
        self.leftovers.sweep(&mut *self.session, &self.schema, &self.relations, true);
        Ok(())
    }
}
