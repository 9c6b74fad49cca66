//! Compares the new rows with the old ones, and refuses what the mode cannot do.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use parking_lot::Mutex;
use rowlift_core::{At, Batch, Changes, Column, Error, Fault, Misfit, Op, Receipt, Refusal, Result, Type};

use super::decide::{Action, Entry, Findings, Kind, NO_TIME, Rules, earliest};
use super::layout::Role;
use super::{Job, MergeOptions, Old};
use crate::Budget;
use crate::digest::{Seeds, unquoted};
use crate::passes::{self, Again};
use crate::retype::retype;
use crate::store::{Entries, Marks, Position};

pub struct Matched {
    pub changes: Changes,
    pub old: Side,
    pub new: Side,
    /// How many rows of each old chunk are patched.
    pub patches: Vec<usize>,
}

pub struct Side {
    /// The rows of each chunk.
    pub counts: Vec<usize>,
    pub marks: Marks,
}

/// Makes the entries of one job.
struct Digester<'a> {
    job: &'a Job,
    entries: Entries<8>,
    seeds: (Seeds<2>, Seeds<1>),
    /// The latest time among the old versions.
    latest: AtomicI64,
}

/// A column's times in microseconds, however the file spells them.
fn times(batch: &Batch, columns: &[Column], position: usize) -> Result<Vec<i64>> {
    let Column { name, ty, .. } = &columns[position];
    let from = if *ty == Type::Json { &Type::Text } else { ty };
    let instants = retype(&unquoted(&batch.columns[position], ty)?, from, &Column::new(name, Type::Instant(6)));
    let instants = instants.at(batch.places.origin())?;
    Ok(instants.as_primitive::<TimestampMicrosecondType>().iter().map(|time| time.unwrap_or(NO_TIME)).collect())
}

impl Digester<'_> {
    fn add(&self, is_new: bool, chunk: u64, batch: &Batch, about: impl Fn(usize) -> (i64, Kind)) -> Result<()> {
        let columns = |role: Role| &self.job.layout.compared[role as usize][usize::from(is_new)];
        let keys = self.seeds.0.digest(batch, columns(Role::Key))?;
        let values = |role| self.seeds.1.digest(batch, columns(role));
        let [tracked, overwritten, ignored] =
            [values(Role::Tracked)?, values(Role::Overwritten)?, values(Role::Ignored)?];
        self.entries.add(keys.into_iter().enumerate().map(|(row, [high, low])| {
            let (position, (time, kind)) = (Position::new(is_new, chunk, row).0, about(row));
            [high, low, position, tracked[row][0], overwritten[row][0], ignored[row][0], time as u64, kind as u64]
        }))
    }

    fn add_old(&self, chunk: u64, batch: &Batch) -> Result<()> {
        let (layout, batch) = (&self.job.layout, &self.job.layout.widen(batch));
        let Some([from, to, _]) = layout.versions else {
            return self.add(false, chunk, batch, |_| (NO_TIME, Kind::Current));
        };
        let (from, to) = (times(batch, &layout.old, from)?, times(batch, &layout.old, to)?);
        self.latest.fetch_max(from.iter().chain(&to).copied().max().unwrap_or(NO_TIME), Relaxed);
        let about = |row: usize| if to[row] == NO_TIME { (from[row], Kind::Current) } else { (to[row], Kind::Closed) };
        self.add(false, chunk, batch, about)
    }

    fn add_new(&self, chunk: u64, batch: &Batch) -> Result<()> {
        let layout = &self.job.layout;
        let kind = |row: usize| match batch.ops.get(row) {
            None | Some(Op::Put) => Kind::Put,
            Some(Op::Keep) => Kind::Keep,
            Some(Op::Delete) => Kind::Delete,
        };
        let Some(column) = layout.time else { return self.add(true, chunk, batch, |row| (NO_TIME, kind(row))) };
        let times = times(batch, &layout.incoming, column)?;
        if let Some(row) = (0..batch.rows).find(|&row| times[row] == NO_TIME && kind(row) == Kind::Put) {
            return Err(Error::new("NULL cannot be the time at which a version began")
                .at(format_args!("{}, column {}", batch.places.describe(row), layout.incoming[column].name))
                .fix("supply the time, or leave out --valid-from"));
        }
        self.add(true, chunk, batch, |row| (times[row], kind(row)))
    }
}

impl Job {
    pub fn match_rows(
        &self,
        in_scope: Option<Old>,
        receipt: &Receipt,
        MergeOptions { write, budget, .. }: &MergeOptions,
        refused: &mut dyn FnMut(Refusal) -> Result<()>,
    ) -> Result<Matched> {
        let seeds = (Seeds::random(), Seeds::random());
        // The spools and the file's writer need their share.
        let entries = Entries::new(Budget { memory: budget.memory / 3 * 2, ..*budget });
        let digester = Digester { job: self, entries, seeds, latest: NO_TIME.into() };
        let scan = |old: &Option<Old>, visit: &(dyn Fn(u64, &Batch) -> Result<()> + Sync)| match old {
            Some(old) => passes::scan(&*old.source, &old.table, budget.jobs, |chunk, batch, _| visit(chunk, batch)),
            None => Ok(Vec::new()),
        };
        let old = scan(&self.old, &|chunk, batch| digester.add_old(chunk, batch))?;
        if old.iter().any(|&rows| rows > 0) {
            receipt.guard_emptying(write, &self.target)?;
        }
        scan(&in_scope, &|chunk, batch| {
            digester.add(false, chunk, &self.layout.widen(batch), |_| (NO_TIME, Kind::InScope))
        })?;
        let new = passes::scan(&self.staged, &self.staged.table, budget.jobs, |chunk, batch, _| {
            digester.add_new(chunk, batch)
        })?;

        let clock = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let rules = Rules {
            mode: write.mode,
            changes: write.changes,
            deletes_absent: write.deletes_absent(),
            has_scope: in_scope.is_some(),
            has_times: self.layout.time.is_some(),
            now: clock.max(digester.latest.into_inner().saturating_add(1)),
        };
        let [old, new] = [old, new].map(|counts| Side { marks: Marks::new(counts.len(), budget.memory), counts });
        let total = Mutex::new((Findings::default(), vec![0; old.counts.len()]));
        let collect = |found: Findings| {
            let (all, patches) = &mut *total.lock();
            all.changes += found.changes;
            all.refused += found.refused;
            (all.absent, all.too_early) =
                (earliest(all.absent, found.absent), earliest(all.too_early, found.too_early));
            let patched = found.old_marks.iter().filter(|mark| Action::Patch.is(mark));
            patched.for_each(|mark| patches[mark.position.chunk()] += 1);
            old.marks.add(&found.old_marks).and_then(|()| new.marks.add(&found.new_marks))
        };
        let decide = |old: &[Entry], new: &[Entry], findings: &mut Findings| rules.decide(old, new, findings);
        digester.entries.join(|_| (), decide, collect)?;

        let (found, patches) = total.into_inner();
        if found.refused > 0 {
            self.refuse_duplicates(&new, write.set_aside.then_some(refused))?;
        }
        self.refuse_doubtful(&found, &old, receipt).at(&self.target)?;
        let Changes { inserted, updated, deleted, .. } = found.changes;
        let accounted = found.refused + inserted + updated + if write.changes { deleted } else { 0 };
        let changes = Changes { unchanged: receipt.rows.saturating_sub(accounted), ..found.changes };
        Ok(Matched { changes, old, new, patches })
    }

    pub fn old_again<'a>(&'a self, side: &'a Side) -> Option<Again<'a>> {
        self.old.as_ref().map(|old| Again { source: &*old.source, table: &old.table, counts: &side.counts })
    }

    fn refuse_duplicates(
        &self,
        new: &Side,
        mut set_aside: Option<&mut dyn FnMut(Refusal) -> Result<()>>,
    ) -> Result<()> {
        let (table, batches) = (&self.staged.table, &self.staged.batches);
        for (kept, marks) in batches.iter().zip(new.marks.by_chunk()) {
            let marks: Vec<_> = marks?.into_iter().filter(|mark| Action::Refuse.is(mark)).collect();
            let batch = if marks.is_empty() { continue } else { kept.load()? };
            for mark in marks {
                let (row, first) = (batch.slice(mark.position.row()..mark.position.row() + 1), Position(mark.argument));
                let first = batches[first.chunk()].places.describe(first.row());
                let error = passes::duplicate_key(table, &self.layout.key, &row, &first);
                let Some(set_aside) = &mut set_aside else { return Err(error.at(row.places.describe(0))) };
                let json = Fault::new(table, &row, &Misfit::row(0, "", ""), None).raw;
                set_aside(Refusal { place: row.places, reason: error.message().into(), row: json })?;
            }
        }
        Ok(())
    }

    fn refuse_doubtful(&self, found: &Findings, old: &Side, receipt: &Receipt) -> Result<()> {
        let layout = &self.layout;
        if let Some(position) = found.too_early {
            let row = self.staged.batches[position.chunk()].load()?.select(&[position.row()])?;
            let named: Vec<usize> = layout.key.iter().copied().chain(layout.time).collect();
            let row = passes::describe_key(&layout.incoming, &named, &row);
            return Err(Error::new(format!("the change with {row} is not later than that key's last version"))
                .fix("load the changes in the order of their times, or leave out --valid-from"));
        }
        let keyless = receipt.keyless_rejects;
        if let Some((position, again)) = found.absent.filter(|_| keyless > 0).zip(self.old_again(old)) {
            let key: Vec<usize> = layout.key.iter().map(|&index| layout.positions[index]).collect();
            let key = passes::describe_key(&layout.old, &key, &layout.widen(&again.fetch(&[position])?[0]));
            return Err(Error::new(format!(
                "the source seems to lack {key}, but the keys of {keyless} rejected rows cannot be read"
            ))
            .fix("correct those rows; a run with --mode upsert lists them, and deletes nothing"));
        }
        Ok(())
    }
}
