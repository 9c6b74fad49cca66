//! Moves the rows of a run's scratch tables into their targets, in an order that keeps foreign keys whole.

use rowlift_core::{At, Changes, Error, Index, Mode, Op, Receipt, Refusal, Result, TableName, WriteOptions};

use super::duplicates;
use super::history::History;
use super::job::{Job, Route, Schedule};
use super::merge::{INSERTS, Merge, Step, insert};
use super::references::{first_match, refuse_orphans};
use super::scratch::{Numbering, ROW, Refusals};
use crate::Connection;
use crate::session::Session;

pub fn has_rows(session: &mut dyn Session, table: &TableName) -> Result<bool> {
    Ok(session.first_row(&format!("SELECT 1 FROM {}", session.dialect().table(table)))?.is_some())
}

/// From here on it pays to compare with the target once, and not for the updates and again for the inserts.
const MANY_ROWS: u64 = 10_000;

/// Deletes all rows of the existing tables that are not replaced by key, and returns how many each job had.
pub fn empty_targets(session: &mut dyn Session, schedule: &Schedule) -> Result<Vec<u64>> {
    let dialect = session.dialect();
    // A foreign key that the catalog hides from this user must not cascade.
    session.execute_all(dialect.check_references(false).as_slice())?;
    // TRUNCATE would be faster, but shows an empty table to readers with an older snapshot.
    let empty = |job: &Job| match (&job.existing, &job.keying) {
        (Some(_), None) => session.execute(&format!("DELETE FROM {}", dialect.table(&job.table.name))),
        _ => Ok(0),
    };
    let deleted = schedule.jobs.iter().map(empty).collect();
    session.execute_all(dialect.check_references(!schedule.tangled).as_slice())?;
    deleted
}

/// All slices are in the order of the schedule's jobs.
pub struct Move<'a> {
    pub schedule: &'a Schedule,
    pub options: &'a WriteOptions,
    pub connection: &'a Connection,
    pub receipts: &'a [Receipt],
    pub numberings: &'a [Numbering],
    pub refused: &'a mut dyn FnMut(Refusal) -> Result<()>,
    /// How many rows of each have been refused.
    pub refusals: Vec<u64>,
    pub changes: Vec<Changes>,
}

impl<'a> Move<'a> {
    fn scratch_jobs(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Job)> + use<'a> {
        self.schedule.jobs.iter().enumerate().filter(|(_, job)| job.route == Route::Scratch)
    }

    fn label(&self, job: &Job) -> String {
        self.connection.table_label(&job.table.name)
    }

    fn refusing<T>(&mut self, index: usize, work: impl FnOnce(&mut Refusals) -> Result<T>) -> Result<T> {
        let label = self.label(&self.schedule.jobs[index]);
        let mut refused = |refusal| (self.refused)(refusal);
        let (job, numbering) = (&self.schedule.jobs[index], &self.numberings[index]);
        let set_aside = self.options.set_aside.then_some(&mut refused as _);
        let mut refusals = Refusals { job, numbering, set_aside, count: 0 };
        let outcome = work(&mut refusals);
        self.refusals[index] += refusals.count;
        outcome.at(label)
    }

    /// Checks and indexes the scratch tables. It runs before the transaction, since it has DDL.
    pub fn prepare(&mut self, session: &mut dyn Session) -> Result<()> {
        let (dialect, options) = (session.dialect(), self.options);
        for (position, job) in self.scratch_jobs() {
            fit_values(session, job).at(self.label(job))?;
            let index = |suffix: &str, columns: &[String]| Index {
                name: format!("{}_{suffix}", job.staging.name),
                unique: false,
                columns: columns.iter().map(|name| (name.clone(), false)).collect(),
            };
            let by_key = job
                .keying
                .as_ref()
                .filter(|keying| dialect.joins_need_indexes() || keying.takes_null)
                .map(|keying| index("key", &keying.key));
            let by_row = (job.numbered && options.set_aside).then(|| index("row", &[ROW.into()]));
            let indexes: Vec<Index> = by_key.into_iter().chain(by_row).collect();
            session.execute_all(&dialect.create_indexes(&job.staging, &job.table, &indexes)).at(self.label(job))?;
            if let Some(keying) = &job.keying {
                session.execute_all(dialect.analyze(&job.staging, &keying.key).as_slice()).at(self.label(job))?;
                if !keying.is_unique
                    || keying.key.iter().filter_map(|name| job.column(name)).any(|key| dialect.compares_loosely(key))
                {
                    self.refusing(position, |refusals| duplicates::settle(session, refusals, &keying.key, options))?;
                }
            }
        }
        Ok(())
    }

    /// Counts what `run` would change, and changes nothing.
    pub fn foresee(&mut self, session: &mut dyn Session) -> Result<()> {
        let dialect = session.dialect();
        for (position, job) in self.scratch_jobs() {
            let Some(merge) = Merge::of(&*dialect, job, self.options) else { continue };
            let mut count = || {
                if job.existing.is_none() {
                    return Ok(INSERTS(session.count(&format!("{} s WHERE {}", merge.scratch, merge.is(Op::Put)))?));
                }
                merge.refuse_near_keys(session)?;
                let steps = match History::of(session, &merge)? {
                    Some(history) => history.refuse_going_back(session).map(|()| history.foreseen())?,
                    None => merge
                        .writes("1 = 1")
                        .into_iter()
                        .chain(merge.is_doomed(&merge.t).map(|doomed| merge.delete(&doomed)))
                        .collect(),
                };
                steps.iter().try_fold(Changes::default(), |mut changes, step| {
                    changes += (step.effect)(session.count(&step.rows)?);
                    Ok::<_, Error>(changes)
                })
            };
            self.changes[position] = count().at(self.label(job))?;
        }
        Ok(())
    }

    /// Fills the tables that still have a temporary name, or else all the others.
    pub fn run(&mut self, session: &mut dyn Session, unnamed: bool) -> Result<()> {
        let (dialect, options, tangled) = (session.dialect(), self.options, self.schedule.tangled && !unnamed);
        let jobs: Vec<(usize, &Job)> =
            self.scratch_jobs().filter(|(_, job)| job.unnamed.is_some() == unnamed).collect();
        let (positions, merges): (Vec<usize>, Vec<Merge>) =
            jobs.iter().filter_map(|&(position, job)| Some((position, Merge::of(&*dialect, job, options)?))).unzip();
        let unchecked = dialect.check_references(false).filter(|_| tangled);
        session.execute_all(unchecked.as_slice())?;

        if options.swaps_keyless() && !unnamed && self.schedule.jobs.iter().any(|job| job.keying.is_none()) {
            let deleted = empty_targets(session, self.schedule).at(self.connection)?;
            self.changes.iter_mut().zip(deleted).for_each(|(changes, deleted)| changes.deleted += deleted);
        }
        let mut histories = Vec::new();
        for (&position, merge) in positions.iter().zip(&merges).rev() {
            let history = History::of(session, merge).at(self.label(merge.job))?;
            let first = self.begin_merge(session, position, merge, history.as_ref()).at(self.label(merge.job))?;
            self.changes[position] += first;
            histories.extend(history.map(|history| (position, history)));
        }
        let writes = |position: usize, job: &Job, only: &str| {
            let history = histories.iter().find(|(of, _)| *of == position).map(|(_, history)| history.writes(only));
            let merged = || Merge::of(&*dialect, job, options).map(|merge| merge.writes(only));
            history.or_else(merged).unwrap_or_else(|| vec![insert(&*dialect, job, only, &[])])
        };
        if tangled && histories.is_empty() {
            let steps = jobs.iter().map(|&(position, job)| (position, writes(position, job, "1 = 1")));
            self.run_as_one(session, steps.collect())?;
        } else {
            for &(position, job) in &jobs {
                let merge = Merge::of(&*dialect, job, options).filter(|_| self.receipts[position].rows >= MANY_ROWS);
                let changed = merge.map_or(Ok(None), |merge| merge.only_changed(session)).at(self.label(job))?;
                let job = changed.as_ref().unwrap_or(job);
                let write = |session: &mut dyn Session, only: &str| {
                    run_steps(session, writes(position, job, only), job.live.and_then(|live| live.puts))
                };
                let written = self.refusing(position, |refusals| refusals.write_what_fits(session, &write))?;
                self.changes[position] += written;
                changed
                    .map(|job| session.execute(&format!("DROP TABLE {}", dialect.table(&job.staging))))
                    .transpose()?;
            }
        }

        if histories.is_empty() {
            for merge in &merges {
                merge.refuse_reaching_children(session, &merges).at(self.label(merge.job))?;
            }
            let deletes = positions.iter().zip(&merges).rev();
            let deletes: Vec<_> =
                deletes.map(|(&position, merge)| (position, Vec::from_iter(merge.late_delete()))).collect();
            if tangled {
                self.run_as_one(session, deletes)?;
            } else {
                for (position, steps) in deletes {
                    let deleted = run_steps(session, steps, None).at(self.label(&self.schedule.jobs[position]))?;
                    self.changes[position] += deleted;
                }
            }
        }
        for job in self.schedule.jobs.iter().filter(|_| unchecked.is_some()) {
            for key in job.enforced_keys() {
                let checked = refuse_orphans(session, &job.table.name, key, &key.parent).at(self.label(job));
                checked.map_err(|error| error.fix("correct the source's rows"))?;
            }
        }
        Ok(())
    }

    /// The checks that must see the target as it was, and then the first deletes.
    fn begin_merge(
        &self,
        session: &mut dyn Session,
        position: usize,
        merge: &Merge,
        history: Option<&History>,
    ) -> Result<Changes> {
        if merge.job.existing.is_none() {
            return Ok(Changes::default());
        }
        merge.refuse_near_keys(session)?;
        run_steps(session, Vec::from_iter(history.and_then(History::withdraw)), None)?;
        let first = match history {
            Some(history) => history.refuse_going_back(session).map(|()| history.close_deleted())?,
            None => merge.refuse_moving_parents(session).map(|()| merge.early_delete())?,
        };
        let keyless = self.receipts[position].keyless_rejects;
        let doomed = first.as_ref().map(|step| step.rows.clone()).filter(|_| merge.job.references.is_empty());
        let doomed = doomed.or_else(|| Some(format!("{} WHERE {}", merge.from_target, merge.is_doomed(&merge.t)?)));
        if let Some(doomed) = doomed.filter(|_| keyless > 0 && self.options.deletes_absent())
            && let Some(key) = first_match(session, &merge.t, &merge.keying.key, &doomed)?
        {
            return Err(Error::new(format!(
                "the source seems to lack {key}, but the keys of {keyless} rejected rows cannot be read"
            ))
            .fix("correct those rows; a run with --mode upsert lists them, and deletes nothing"));
        }
        run_steps(session, Vec::from_iter(first), None)
    }

    /// Foreign keys in a cycle are satisfied only by all the statements together.
    fn run_as_one(&mut self, session: &mut dyn Session, steps: Vec<(usize, Vec<Step>)>) -> Result<()> {
        let mut statements = Vec::new();
        for (position, step) in
            steps.into_iter().flat_map(|(position, steps)| steps.into_iter().map(move |step| (position, step)))
        {
            self.changes[position] += (step.effect)(session.count(&step.rows).at(self.connection)?);
            statements.push(step.sql);
        }
        session.execute_all(&session.dialect().together(statements)).at(self.connection)
    }

    /// What each job has changed, in its mode's terms.
    pub fn finish(self) -> Vec<Changes> {
        let settle = |(position, job): (usize, &Job)| {
            let Changes { inserted, updated, deleted, unchanged: renewed } = self.changes[position];
            let rows = self.receipts[position].rows - self.refusals[position];
            if job.keying.is_none() {
                return Changes { inserted: rows, deleted, ..Changes::default() };
            }
            let inserted = inserted.saturating_sub(renewed);
            let rest = rows.saturating_sub(inserted + updated + if self.options.changes { deleted } else { 0 });
            match self.options.mode {
                // Rows that were matched by key count as replaced, like all others.
                Mode::Replace => Changes { inserted: rows, deleted: deleted + updated + rest, ..Changes::default() },
                _ => Changes { inserted, updated, deleted, unchanged: rest },
            }
        };
        self.schedule.jobs.iter().enumerate().map(settle).collect()
    }
}

/// It stops early once all of a known number of rows have been updated in place.
fn run_steps(session: &mut dyn Session, steps: Vec<Step>, puts: Option<u64>) -> Result<Changes> {
    let mut changes = Changes::default();
    for step in steps {
        if puts == Some(changes.updated) && changes.unchanged == 0 {
            break;
        }
        let any = || session.dialect().limited(&format!("SELECT 1 FROM {}", step.rows), 1);
        if let Some(any) = step.needs_rows.then(any)
            && session.query(&any)?.is_empty()
        {
            continue;
        }
        changes += (step.effect)(session.execute(&step.sql)?);
    }
    Ok(changes)
}

/// Refuses staged values that the target would round, and spells keys as the target does.
pub fn fit_values(session: &mut dyn Session, job: &Job) -> Result<()> {
    let dialect = session.dialect();
    let (scratch, target) = (dialect.table(&job.staging), dialect.table(job.destination()));
    let key = job.keying.iter().filter(|_| job.existing.is_some()).flat_map(|keying| &keying.key);
    let respell = key.filter_map(|name| dialect.respell_key(job.column(name)?, &scratch, &target));
    session.execute_all(&respell.collect::<Vec<_>>())?;
    for (column, _) in job.rounded_columns() {
        let (name, declared) = (dialect.quote(&column.name), column.type_name());
        let from = format!("{} s WHERE s.{name} <> CAST(s.{name} AS {declared})", dialect.table(&job.staging));
        if let Some(value) = first_match(session, "s", std::slice::from_ref(&column.name), &from)? {
            return Err(Error::new(format!("{value} has more digits than {declared} keeps"))
                .fix("correct the value, or widen the column"));
        }
    }
    Ok(())
}
