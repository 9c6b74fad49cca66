//! Writes changes to a database's tables.

use std::collections::BTreeMap;

use rowlift_core::change_log::{ChangedRows, End, Logged, Piece, RowChange, TableChange, needs_reload};
use rowlift_core::{Changes, Error, ErrorKind, Fault, Mode, Op, PlannedLoad, Result, Source, WriteOptions};
use rowlift_databases::{Connection, LiveRows, LiveTables};

use super::collapse::{Rules, Set, balance, collapse};
use super::row_by_row::{SharedLog, Window};
use super::run::{HELD_REJECTS, Target};
use crate::attempt::Attempt;
use crate::fitting::{Fitted, Fitting};
use crate::negotiate::Settled;
use crate::rejects::{RejectsFile, fault_of};
use crate::sources::Sources;
use crate::tracking::Tracker;
use crate::{Flow, Progress, Summary};

pub struct Tables {
    live: LiveTables,
    /// In the order of the log's tables.
    legs: Vec<(Settled, PlannedLoad, Logged)>,
    flow: Flow,
    rules: Rules,
    /// What the open transaction has done so far.
    summary: Summary,
    written: Vec<(usize, Changes)>,
    rejects: Vec<Fault>,
}

impl Tables {
    pub fn open(
        flow: &Flow,
        connection: &Connection,
        log: &SharedLog,
        lease: u64,
        applies_deletes: bool,
    ) -> Result<Self> {
        let mut live =
            LiveTables::open(connection, &WriteOptions { source_may_need_target: false, ..flow.write_options() })?;
        let windows = Window::all_of(log).into_iter().map(|window| Box::new(window) as Box<dyn Source>);
        let attempt = Attempt { flow, progress: &Progress::default(), thorough: true };
        let mut sources = Sources::new(windows.collect(), false, Vec::new());
        // The first load has checked the names of the stated types.
        sources.own_columns.extend(flow.reading.types.iter().map(|(name, _)| name.clone()));
        let (settled, loads) = attempt.negotiate(&mut sources, live.sink())?;
        if let Some(load) = loads.iter().find(|load| load.existing.is_none()) {
            return Err(needs_reload(format!("the target lacks the table {}", load.table.name)));
        }
        let (mut planned, tables) = (live.sink().plan(loads)?.loads, log.lock().tables());
        planned.sort_by_key(|planned| planned.load);
        live.start(
            lease,
            &tables.iter().map(|logged| !logged.omissible.is_empty() && flow.mode.is_keyed()).collect::<Vec<_>>(),
        )?;
        Ok(Self {
            live,
            legs: settled
                .into_iter()
                .zip(planned)
                .zip(tables)
                .map(|((settled, planned), logged)| (settled, planned, logged))
                .collect(),
            flow: flow.clone(),
            rules: Rules { applies_deletes, keeps_versions: flow.mode == Mode::History },
            summary: Summary::default(),
            written: Vec::new(),
            rejects: Vec::new(),
        })
    }

    fn sets(&self, table: usize, all: Vec<ChangedRows>) -> Result<Vec<Set>> {
        let (settled, planned, _) = &self.legs[table];
        if self.flow.mode.is_keyed() {
            let key: Vec<usize> = planned.key.iter().map(|&channel| settled.written[channel].position).collect();
            return collapse(&all, &key, self.rules);
        }
        let inserts = |changes: ChangedRows| {
            if changes.kinds.iter().any(|kind| matches!(kind, RowChange::Update | RowChange::Moved)) {
                return Err(Error::new(format!(
                    "a row of {} was updated, and --mode append only adds rows",
                    settled.table.name.name
                ))
                .fix("follow it with --mode upsert and --rebuild"));
            }
            let rows: Vec<usize> =
                (0..changes.kinds.len()).filter(|&row| changes.kinds[row] == RowChange::Insert).collect();
            Ok(Set {
                batch: changes.batch.retain(&rows)?,
                times: Vec::new(),
                omitted: Vec::new(),
                former_keys: Vec::new(),
            })
        };
        all.into_iter().map(inserts).collect()
    }

    /// The set in the target's types, without the rows that are set aside.
    fn fit(&mut self, table: usize, Set { mut batch, mut times, omitted, former_keys }: Set) -> Result<LiveRows> {
        let (settled, planned, _) = &self.legs[table];
        let fitting = Fitting::new(settled, planned, &self.flow);
        let convert_key =
            |(array, &channel): (_, &usize)| fitting.channels[channel].conversion.apply(array, 0, &mut Vec::new());
        let former_keys = former_keys.iter().zip(&planned.key).map(convert_key).collect::<Result<_>>()?;
        let mut fitted = fitting.fit(&mut batch, &omitted)?;
        fitted.faults.extend(fitted.misfits.iter().map(|misfit| fitting.fault(&batch, misfit)));
        self.rejects.append(&mut fitted.faults);
        if let Some(sent) = fitted.sent.as_ref().filter(|_| !times.is_empty()) {
            times = sent.iter().map(|&row| times[row]).collect();
        }
        let channel = |position: usize| settled.written.iter().position(|written| written.position == position);
        let omitted = omitted
            .into_iter()
            .filter(|&(row, _)| batch.ops[row] == Op::Put)
            .filter_map(|(row, column)| Some((row, channel(column)?)));
        Ok(LiveRows { load: table, batch: fitted.converted, times, omitted: omitted.collect(), former_keys })
    }

    fn flush(&mut self, pending: BTreeMap<usize, Vec<ChangedRows>>) -> Result<()> {
        let mut sets = Vec::new();
        for (table, mut all) in pending {
            for changes in &mut all {
                self.rejects.extend(Fitting::take_dropped(&mut changes.batch, &self.flow)?);
            }
            if self.rules.keeps_versions {
                self.live.date(table, all.iter_mut().flat_map(|changes| &mut changes.times).collect())?;
            }
            if self.flow.mode.is_keyed() && self.legs[table].1.key.is_empty() {
                self.write_keyless(table, all)?;
            } else {
                sets.push((table, self.sets(table, all)?.into_iter()));
            }
        }
        loop {
            let round: Vec<(usize, Set)> =
                sets.iter_mut().filter_map(|(table, sets)| Some((*table, sets.next()?))).collect();
            if round.is_empty() {
                return Ok(());
            }
            let rows = round.into_iter().map(|(table, set)| self.fit(table, set)).collect::<Result<Vec<_>>>()?;
            self.write_rows(rows)?;
        }
    }

    fn write_rejects(&mut self) -> Result<()> {
        self.summary.rejected += self.rejects.len() as u64;
        RejectsFile::add(&self.flow, std::mem::take(&mut self.rejects), self.summary.read)
    }

    fn write_rows(&mut self, rows: Vec<LiveRows>) -> Result<()> {
        let rejects = &mut self.rejects;
        let written = self.live.write(rows, &mut |refusal| {
            rejects.push(fault_of(refusal));
            Ok(())
        })?;
        self.written.extend(written);
        Ok(())
    }

    /// Rows are compared as the target holds them, so they are converted first.
    fn write_keyless(&mut self, table: usize, mut all: Vec<ChangedRows>) -> Result<()> {
        let (settled, planned, _) = &self.legs[table];
        let fitting = Fitting::new(settled, planned, &self.flow);
        for changes in &mut all {
            let Fitted { converted, sent, misfits, .. } = fitting.fit(&mut changes.batch, &[])?;
            // A row that goes was set aside when it came.
            let arriving = misfits.iter().filter(|misfit| changes.kinds[misfit.row] != RowChange::Delete);
            self.rejects.extend(arriving.map(|misfit| fitting.fault(&changes.batch, misfit)));
            let kinds = sent.map_or(changes.kinds.clone(), |sent| sent.iter().map(|&row| changes.kinds[row]).collect());
            *changes = ChangedRows { batch: converted, kinds, ..ChangedRows::default() };
        }
        let (added, (removed, copies)) = balance(&all)?;
        if removed.rows > 0 {
            self.written.push((table, self.live.remove(table, &removed, &copies)?));
        }
        match added.rows {
            0 => Ok(()),
            _ => self.write_rows(vec![LiveRows { load: table, batch: added, ..LiveRows::default() }]),
        }
    }
}

impl Target for Tables {
    fn write(&mut self, Piece { changes, end }: Piece) -> Result<()> {
        let (mut pending, mut changes) = (BTreeMap::<usize, Vec<ChangedRows>>::new(), changes.into_iter());
        let last_time = if let End::Commit(commit) = end { commit.time } else { None };
        while let Some((table, change)) = changes.next() {
            match change {
                TableChange::Rows(rows) => {
                    self.summary.read += rows.kinds.iter().filter(|&&kind| kind != RowChange::Moved).count() as u64;
                    pending.entry(table).or_default().push(rows);
                }
                TableChange::Clear if self.rules.applies_deletes => {
                    // Tables that refer to each other are truncated together.
                    let count = changes
                        .as_slice()
                        .iter()
                        .take_while(|(_, change)| matches!(change, TableChange::Clear))
                        .count();
                    let more = changes.by_ref().take(count);
                    let cleared: Vec<usize> = std::iter::once(table).chain(more.map(|(table, _)| table)).collect();
                    self.flush(std::mem::take(&mut pending))?;
                    let next = changes.as_slice().iter().find_map(|(_, change)| match change {
                        TableChange::Rows(rows) => rows.times.first().copied(),
                        TableChange::Clear => None,
                    });
                    self.written.extend(self.live.clear(&cleared, next.or(last_time))?);
                }
                TableChange::Clear => {}
            }
        }
        self.flush(pending)?;
        if self.rejects.len() > HELD_REJECTS { self.write_rejects() } else { Ok(()) }
    }

    fn commit(&mut self, tracker: &mut Tracker, position: String) -> Result<Summary> {
        self.write_rejects()?;
        let stored = tracker.advance(position, &self.written);
        self.summary.changes = self.written.drain(..).map(|(_, changes)| changes).sum();
        self.live.commit(&stored).map(|()| std::mem::take(&mut self.summary))
    }

    fn finish(self: Box<Self>, outcome: Result<()>) -> Result<()> {
        match outcome {
            Ok(()) => self.live.finish(),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.live.finish().and(Err(error)),
            Err(error) => Err(self.live.explain(error)),
        }
    }
}
