//! The log of a flow's result.
//!
//! Its position names a commit of the state. The state commits before the target does, and keeps the commit before
//! until the target's is acknowledged, so whichever the target has is there to go on from.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowlift_core::change_log::{
    ChangeLog, ChangedRows, Commit, End, Logged, Piece, RowChange, Snapshot, TableChange, altered, needs_reload,
};
use rowlift_core::{Error, ErrorKind, Result, Source, Table, Wishes, failpoint, interrupt, stable_hash};
use rowlift_store::{Mark, Store};

use super::Recipe;
use super::binding::Unread;
use super::circuit::Work;
use super::listed::as_delivered;
use super::mirror::Prepared;
use super::pipeline::{Basis, Inputs, Pipeline};
use super::scripted::read_all;
use super::states::{About, Position, States, VERSION};
use super::widening::{Narrowed, refill};

/// Some tables of a log, before any row is read.
struct Described<'l> {
    log: &'l mut dyn ChangeLog,
    first: usize,
    logged: &'l [Logged],
}

impl Inputs for Described<'_> {
    fn logged(&self) -> &[Logged] {
        self.logged
    }

    fn with<T>(&mut self, input: usize, work: impl FnOnce(&mut dyn Source) -> Result<T>) -> Result<T> {
        let settle = |wishes: &Wishes| self.log.settle(self.first + input, wishes);
        work(&mut Unread { table: self.logged[input].table.clone(), settle: settle.into() })
    }
}

impl Inputs for (&mut [Box<dyn Source>], &[Logged]) {
    fn logged(&self) -> &[Logged] {
        self.1
    }

    fn with<T>(&mut self, input: usize, work: impl FnOnce(&mut dyn Source) -> Result<T>) -> Result<T> {
        work(&mut *self.0[input])
    }
}

/// What is still to do for the inner log's last piece. Tables are the inner log's.
enum Task {
    Take(usize, Box<TableChange>),
    /// Some rows of one transaction, with its time.
    Write(usize, Arc<Prepared>, Range<usize>, Option<i64>),
    /// These two name a pipeline.
    Evaluate(usize),
    Drain(usize),
    Commit(Commit),
}

pub struct Kept {
    inner: Box<dyn ChangeLog>,
    logged: Vec<Logged>,
    recipe: Box<dyn Recipe>,
    states: States,
    pipelines: Vec<Pipeline>,
    /// The state that the pipelines were planned for, and whether it suits them.
    state: Option<(u64, bool)>,
    following: Option<Following>,
}

struct Following {
    work: Work,
    mark: Mark,
    agenda: VecDeque<Task>,
    /// For each pipeline that has taken changes, their time.
    open: Vec<Option<Option<i64>>>,
    /// The target is known to have a position in this state.
    is_chosen: bool,
}

impl Kept {
    /// Refuses what cannot be kept live, and writes nothing.
    pub fn new(inner: Box<dyn ChangeLog>, recipe: Box<dyn Recipe>, folder: &Path) -> Result<Kept> {
        let (logged, states) = (inner.tables(), States(folder.into()));
        let mut kept = Kept { inner, logged, recipe, states, pipelines: Vec::new(), state: None, following: None };
        if let Some((state, about)) = kept.states.newest() {
            let suits = match kept.plan(Some(&about)) {
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                outcome => outcome.is_ok() && kept.fingerprint() == about.fingerprint,
            };
            kept.state = Some((state, suits));
        }
        if !matches!(kept.state, Some((_, true))) {
            kept.plan(None)?;
        }
        Ok(kept)
    }

    /// What is kept on disk, a line for each step.
    pub fn explain(&self) -> Vec<String> {
        let steps = self.pipelines.iter().take(1).flat_map(|pipeline| &pipeline.circuit.notes);
        ["the needed columns of each changing source"]
            .into_iter()
            .chain(steps.map(String::as_str))
            .map(|what| format!("keeps {what}"))
            .collect()
    }

    /// How many of the inner log's tables each pipeline reads.
    fn width(&self) -> usize {
        self.recipe.settings().with.len() + 1
    }

    fn next_tree(&self) -> usize {
        self.pipelines.last().map_or(0, |pipeline| pipeline.circuit.trees)
    }

    fn plan(&mut self, about: Option<&About>) -> Result<()> {
        self.pipelines.clear();
        for (index, logged) in self.logged.chunks(self.width()).enumerate() {
            let basis = about
                .and_then(|about| about.tables.get(index))
                .map_or(Basis::Sources { wide_sums: false }, Basis::Earlier);
            let (first_tree, first) = (self.next_tree(), index * self.width());
            let mut inputs = Described { log: &mut *self.inner, first, logged };
            self.pipelines.push(Pipeline::plan(&*self.recipe, &mut inputs, basis, first_tree)?);
        }
        Ok(())
    }

    /// Another version of the engine may encode rows, or compute them, in another way.
    fn fingerprint(&self) -> u64 {
        let tables = self.logged.iter().map(|logged| logged.table.name.to_string());
        let general = [datafusion::DATAFUSION_VERSION.into(), self.recipe.settings().stated.clone()];
        stable_hash(
            general
                .into_iter()
                .chain(tables)
                .chain(self.pipelines.iter().map(Pipeline::outline))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    fn work(&self, open: impl FnOnce(usize) -> Result<Store>, is_first: bool) -> Result<Work> {
        let (memory, sets_aside) = (self.recipe.settings().memory, self.recipe.settings().options.set_aside);
        // A first load holds several stacks at once that the store no longer counts.
        Ok(Work {
            store: open(memory / if is_first { 16 } else { 8 })?,
            is_first,
            memory,
            sets_aside,
            faults: Vec::new(),
        })
    }

    /// Fills a new state, and gives the results.
    fn load(
        &mut self,
        state: u64,
        sources: &mut [Box<dyn Source>],
        wide_sums: bool,
    ) -> Result<(Vec<Box<dyn Source>>, Mark)> {
        let (mut work, width) =
            (self.work(|memory| Ok(Store::create(&self.states.path(state), memory)), true)?, self.width());
        let mut results: Vec<Box<dyn Source>> = Vec::new();
        self.pipelines.clear();
        for mut inputs in sources.chunks_mut(width).zip(self.logged.chunks(width)) {
            let mut pipeline =
                Pipeline::plan(&*self.recipe, &mut inputs, Basis::Sources { wide_sums }, self.next_tree())?;
            for (source, mirror) in inputs.0.iter().zip(&mut pipeline.mirrors) {
                read_all(&**source, self.recipe.settings().options.jobs, |batch| {
                    let (all, kinds) = (0..batch.rows, vec![RowChange::Insert; batch.rows]);
                    let prepared = mirror.prepare(ChangedRows { batch, kinds, ..ChangedRows::default() }, &mut work)?;
                    Ok(mirror.write(&prepared, all, &mut work)?)
                })?;
            }
            pipeline.evaluate(&*self.recipe, &mut work)?;
            results.push(Box::new(pipeline.output.first_rows(&mut work)?));
            self.pipelines.push(pipeline);
        }
        Ok((results, self.complete(state, work)?))
    }

    fn complete(&self, state: u64, mut work: Work) -> Result<Mark> {
        work.store.compact()?;
        let (mark, tables) =
            (work.store.commit()?, self.pipelines.iter().map(|pipeline| pipeline.findings.clone()).collect());
        self.states.complete(state, &About { version: VERSION, fingerprint: self.fingerprint(), tables }).map(|()| mark)
    }

    /// Makes a new state from an old one, if all that has changed is that inputs have more columns.
    fn widen(&mut self, old: u64, mark: Mark, about: &About) -> Result<Option<(u64, Mark)>> {
        // What never changes is not mirrored, and a script may make anything of a new column.
        if self.logged.iter().any(|logged| logged.is_static) || self.recipe.settings().scripted.is_some() {
            return Ok(None);
        }
        self.pipelines.clear();
        for ((index, logged), findings) in self.logged.chunks(self.width()).enumerate().zip(&about.tables) {
            let (first_tree, first) = (self.next_tree(), index * self.width());
            let mut inputs = Narrowed::new(Described { log: &mut *self.inner, first, logged }, findings);
            let Ok(pipeline) = Pipeline::plan(&*self.recipe, &mut inputs, Basis::Earlier(findings), first_tree) else {
                return Ok(None);
            };
            self.pipelines.push(pipeline);
        }
        if self.fingerprint() != about.fingerprint {
            return Ok(None);
        }
        let (before, state) = (std::mem::take(&mut self.pipelines), self.states.create()?);
        let store = self.work(|memory| Store::open(&self.states.path(old), memory, mark), false)?.store;
        let mut work = self.work(|memory| Ok(Store::create(&self.states.path(state), memory)), true)?;
        self.plan(Some(about))?;
        for (pipeline, before) in self.pipelines.iter_mut().zip(&before) {
            for (mirror, before) in pipeline.mirrors.iter_mut().zip(&before.mirrors) {
                if !refill(&store, before, mirror, &mut work)? {
                    return Ok(None);
                }
            }
            pipeline.evaluate(&*self.recipe, &mut work)?;
            pipeline.output.first_rows(&mut work)?;
        }
        Ok(Some((state, self.complete(state, work)?)))
    }

    /// Does one task, and gives the end of a piece if one is due.
    fn advance(&mut self, task: Task, following: &mut Following, bytes: usize) -> Result<Option<End>> {
        let (Following { work, agenda, open, mark, .. }, width) = (following, self.width());
        match task {
            Task::Take(table, ref change)
                if matches!(**change, TableChange::Clear) && open[table / width].flatten().is_some() =>
            {
                [task, Task::Evaluate(table / width)].into_iter().for_each(|task| agenda.push_front(task));
            }
            Task::Take(table, change) => {
                let TableChange::Rows(mut rows) = *change else {
                    self.pipelines[table / width].mirrors[table % width].clear(work);
                    open[table / width] = Some(None);
                    return Ok(None);
                };
                let (pipeline, times) = (&mut self.pipelines[table / width], std::mem::take(&mut rows.times));
                let (mut end, prepared) =
                    (rows.kinds.len(), Arc::new(pipeline.mirrors[table % width].prepare(rows, work)?));
                pipeline.output.faults.append(&mut work.faults);
                if times.is_empty() || !self.recipe.settings().keeps_versions || !pipeline.circuit.notes.is_empty() {
                    agenda.push_front(Task::Write(table, prepared, 0..end, None));
                    return Ok(None);
                }
                for same in times.chunk_by(i64::eq).rev() {
                    agenda.push_front(Task::Write(table, prepared.clone(), end - same.len()..end, Some(same[0])));
                    end -= same.len();
                }
            }
            Task::Write(table, _, _, Some(time))
                if open[table / width].flatten().is_some_and(|before| before != time) =>
            {
                [task, Task::Evaluate(table / width)].into_iter().for_each(|task| agenda.push_front(task));
            }
            Task::Write(table, prepared, rows, time) => {
                self.pipelines[table / width].mirrors[table % width].write(&prepared, rows, work)?;
                open[table / width] = Some(time);
            }
            Task::Evaluate(index) => {
                let (Some(time), pipeline) = (open[index].take(), &mut self.pipelines[index]) else { return Ok(None) };
                let commit_time = if let Some(Task::Commit(commit)) = agenda.back() { commit.time } else { None };
                pipeline.evaluate(&*self.recipe, work)?;
                pipeline.output.faults.append(&mut work.faults);
                pipeline.output.begin(time.or(commit_time), &mut work.store)?;
                agenda.push_front(Task::Drain(index));
            }
            Task::Drain(index) => {
                let others = self.pipelines.iter().enumerate().filter(|(other, _)| *other != index);
                let room = bytes.max(1).saturating_sub(others.map(|(_, pipeline)| pipeline.output.size()).sum());
                if !self.pipelines[index].output.drain(room, &mut work.store)? {
                    agenda.push_front(task);
                    return Ok(Some(End::Open));
                }
            }
            Task::Commit(commit) => {
                failpoint::reach("before-state-commit");
                *mark = work.store.commit()?;
                failpoint::reach("after-state-commit");
                let state = self.state.map_or(0, |(state, _)| state);
                let position = Position { state, mark: *mark, inner: &commit.position }.to_string();
                return Ok(Some(End::Commit(Commit { position, ..commit })));
            }
        }
        Ok(None)
    }

    fn next_piece(&mut self, following: &mut Following, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let (started, mut has_read) = (Instant::now(), false);
        let end = loop {
            interrupt::check()?;
            if let Some(task) = following.agenda.pop_front() {
                match self.advance(task, following, bytes)? {
                    Some(end) => break end,
                    None => continue,
                }
            }
            // The target need not know of an open transaction until it has changed the result.
            let left = wait.checked_sub(started.elapsed()).or((!has_read).then_some(Duration::ZERO));
            let Some(piece) = left.map(|left| self.inner.next(bytes, left)).transpose()?.flatten() else {
                return Ok(None);
            };
            has_read = true;
            following.agenda.extend(piece.changes.into_iter().map(|(table, change)| Task::Take(table, change.into())));
            if let End::Commit(commit) = piece.end {
                following.agenda.extend((0..self.pipelines.len()).map(Task::Evaluate).chain([Task::Commit(commit)]));
            }
        };
        let mut changes = Vec::new();
        for (table, pipeline) in self.pipelines.iter_mut().enumerate() {
            changes.extend(pipeline.output.take()?.map(|rows| (table, TableChange::Rows(rows))));
        }
        Ok(Some(Piece { changes, end }))
    }
}

impl ChangeLog for Kept {
    fn tables(&self) -> Vec<Logged> {
        let logged = |(pipeline, inputs): (&Pipeline, &[Logged])| Logged {
            table: pipeline.output.collector.table.clone(),
            omissible: Vec::new(),
            is_static: inputs.iter().all(|input| input.is_static),
        };
        self.pipelines.iter().zip(self.logged.chunks(self.width())).map(logged).collect()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let Snapshot { mut sources, position } = self.inner.snapshot()?;
        sources.iter_mut().try_for_each(|source| source.survey())?;
        let mut attempt = |wide_sums| {
            let state = self.states.create()?;
            let loaded = self.load(state, &mut sources, wide_sums).inspect_err(|_| _ = self.states.remove(state));
            loaded.map(|(sources, mark)| Snapshot {
                sources,
                position: Position { state, mark, inner: &position }.to_string(),
            })
        };
        match attempt(false) {
            Err(error) if error.kind() == ErrorKind::Misguess => attempt(true),
            outcome => outcome,
        }
    }

    fn settle(&mut self, table: usize, wishes: &Wishes) -> Result<Table> {
        let output = &mut self.pipelines[table].output;
        output.settled = as_delivered(&output.collector.table, wishes);
        Ok(output.settled.clone())
    }

    fn start(&mut self, position: &str) -> Result<()> {
        let missing = || needs_reload(format!("the flow's state in {} is missing or damaged", self.states.0.display()));
        let Position { mut state, mut mark, inner } = Position::parse(position).ok_or_else(missing)?;
        let (about, mut agenda) = (self.states.about(state).ok_or_else(missing)?, VecDeque::new());
        self.states.choose(state)?;
        match self.state {
            Some((planned, true)) if planned == state => {}
            Some((planned, false)) if planned == state => {
                let settled: Vec<Table> =
                    self.pipelines.iter().map(|pipeline| pipeline.output.settled.clone()).collect();
                let unfit = || {
                    needs_reload(
                        "the source has other columns than before, or another version has made the flow's state",
                    )
                };
                (state, mark) = self.widen(state, mark, &about)?.ok_or_else(unfit)?;
                self.plan(self.states.about(state).as_ref())?;
                self.pipelines
                    .iter_mut()
                    .zip(settled)
                    .for_each(|(pipeline, settled)| pipeline.output.settled = settled);
                // The old state stays until the target has a position in the new one.
                self.state = Some((state, true));
                agenda.push_back(Task::Commit(Commit { position: inner.into(), ..Commit::default() }));
            }
            _ => return Err(altered("a later load did not reach the target, so the flow goes on from the one before")),
        }
        let work = self.work(|memory| Store::open(&self.states.path(state), memory, mark), false)?;
        let is_chosen = agenda.is_empty();
        self.following = Some(Following { work, mark, agenda, open: vec![None; self.pipelines.len()], is_chosen });
        self.inner.start(inner)
    }

    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let mut following = self.following.take().ok_or_else(|| Error::new("the log has not been started"))?;
        let piece = self.next_piece(&mut following, bytes, wait).map_err(|error| match error.kind() {
            ErrorKind::Misguess => needs_reload(error.message()),
            _ => error,
        })?;
        self.following = Some(following);
        Ok(piece)
    }

    fn acknowledge(&mut self, position: &str) -> Result<()> {
        let Some(Position { mark, inner, .. }) = Position::parse(position) else { return Ok(()) };
        if let Some(following) = self.following.as_mut().filter(|following| following.mark == mark) {
            following.work.store.release();
            if let (false, Some((state, _))) = (std::mem::replace(&mut following.is_chosen, true), self.state) {
                self.states.choose(state)?;
            }
        }
        self.inner.acknowledge(inner)
    }
}
