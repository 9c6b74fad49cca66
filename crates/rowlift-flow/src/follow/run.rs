//! One connection's worth of following a log: the load, if one is due, and then the changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowlift_core::change_log::{ChangeLog, End, Logged, Piece, altered};
use rowlift_core::values::time::now_micros;
use rowlift_core::{Error, ErrorKind, Mode, Result, TableName, failpoint, interrupt, names};
use rowlift_databases::Connection;

use super::files::{Files, as_inserts};
use super::inputs::{self, Opened};
use super::row_by_row::{RowByRow, SharedLog};
use super::tables::Tables;
use super::together::{Shared, WAIT};
use super::{Follower, pause};
use crate::copy::run_once;
use crate::sources::Sources;
use crate::tracking::{START_AFRESH, SourceLog, Tracker, refuse_stranding};
use crate::{Endpoint, Flow, Summary, Tracking};

/// How often a `*` is matched against the source's tables again.
const LISTING_INTERVAL: Duration = Duration::from_secs(10);

const FEED_RELOAD: &str = "warning: the flow starts again from the items that its feeds have now. Totals leave out \
    those that have left, and rows that were made of an item's older version stay in the target. For an exact \
    result, follow the feeds into a table of items, and follow that table with this SQL";

/// How many rejected rows may wait for their transaction to end.
pub const HELD_REJECTS: usize = 10_000;

/// Where changes go. All that is written between two commits shows at once or not at all.
pub trait Target {
    fn write(&mut self, piece: Piece) -> Result<()>;

    /// Commits with the log's position, and tells what that changed.
    fn commit(&mut self, tracker: &mut Tracker, position: String) -> Result<Summary>;

    fn finish(self: Box<Self>, outcome: Result<()>) -> Result<()>;
}

/// The changes of the flow's result.
struct Pipeline {
    log: SharedLog,
    tables: Vec<Logged>,
    inputs: Arc<Shared>,
    sources: Vec<(usize, SourceLog, Connection)>,
    many: bool,
    passed_over: Vec<String>,
    explanation: Vec<String>,
    /// The names that a `*` stood for just before.
    listing: Vec<String>,
}

impl Follower<'_> {
    fn open(&self) -> Result<Pipeline> {
        let mut flow = Flow { tracking: Tracking::default(), ..self.flow.clone() };
        let open = |flow: &Flow, needs_state: bool| {
            let listing = self.list_tables()?;
            let Opened { log, sources, many, passed_over } =
                inputs::open(&self.course.inputs, &self.flow, &self.follow, &self.identity.log)?;
            flow.check_target(many)?;
            let inputs = log.watcher();
            let stateless = if needs_state { Err(Box::new(log) as _) } else { RowByRow::over(Box::new(log), flow)? };
            let (log, explanation): (Box<dyn ChangeLog>, _) = match stateless {
                Ok(stateless) => (Box::new(stateless), vec!["no state: each change carries all that is needed".into()]),
                Err(log) => crate::kept::keep(log, flow, &self.identity.folder.join("state"))?,
            };
            let tables = log.tables();
            Ok::<_, Error>(Pipeline {
                log: Arc::new(Mutex::new(log)),
                tables,
                inputs,
                sources,
                many,
                passed_over,
                explanation,
                listing,
            })
        };
        let is_polled = self.course.inputs.iter().any(|input| !input.watch.is_log());
        let pipeline = open(&flow, is_polled || matches!(flow.target, Endpoint::Files(_)))?;
        // Without state, rows are found by the log's own key, and omitted cells are taken from the target.
        let (keys, omits) = (&flow.keys, pipeline.tables.iter().any(|logged| !logged.omissible.is_empty()));
        let may_be_stale =
            flow.rejects.is_some() || flow.mode == Mode::New || !keys.ignore.is_empty() || keys.valid_from.is_some();
        let mut pipeline = match self.other_key(&pipeline.tables)? {
            key if key.is_some() || (omits && may_be_stale && flow.mode.is_keyed()) => {
                drop(pipeline);
                flow.keys.key = key.unwrap_or(flow.keys.key);
                open(&flow, true)?
            }
            _ => pipeline,
        };
        let keyless = pipeline
            .tables
            .iter()
            .map(|logged| &logged.table)
            .filter(|table| table.primary_key.is_empty() && flow.mode.is_keyed());
        for table in keyless {
            let name = &table.name.name;
            if !self.flow.follows_keyless() {
                let fix = match pipeline.many {
                    true => format!("give it one, or add --exclude {name} and follow it by itself"),
                    false => format!("name it with --key; the columns are {}", names::listed(&table.column_names())),
                };
                return Err(Error::new(format!("this mode needs a key, and {name} has none that can be told")).fix(fix));
            }
            pipeline
                .explanation
                .push(format!("{name} has no key, so the whole target is searched for each change; --key names one"));
        }
        Ok(pipeline)
    }

    /// The key that the user or the target has, if that is not the log's.
    fn other_key(&self, tables: &[Logged]) -> Result<Option<Vec<String>>> {
        let mut keys = vec![self.flow.keys.key.clone(); tables.len()];
        if self.flow.keys.key.is_empty() && self.flow.mode.is_keyed() && self.flow.target.connection().is_some() {
            let mut sink = Flow { dry_run: true, mode: Mode::Append, ..self.flow.clone() }.open_sink(&Sources::new(
                Vec::new(),
                false,
                Vec::new(),
            ))?;
            let name = |logged: &Logged| self.flow.target.name_for(&logged.table.name.name, false);
            let existing = sink.existing(&tables.iter().map(name).collect::<Vec<TableName>>())?;
            for (logged, existing) in tables.iter().zip(&existing) {
                crate::keys::check_target(&self.flow, &logged.table, existing.as_ref())?;
            }
            keys = existing.iter().map(|table| crate::keys::of_target(table.as_ref(), self.flow.mode)).collect();
        }
        let differs = |(key, logged): &(Vec<String>, &Logged)| {
            let own = &logged.table.primary_key;
            !key.is_empty() && (key.len() != own.len() || names::pair(key, own).contains(&None))
        };
        match keys.into_iter().zip(tables).find(differs) {
            Some((_, logged)) if tables.len() > 1 && self.flow.keys.key.is_empty() => {
                let name = &logged.table.name.name;
                Err(Error::new(format!("{name} has another primary key in the target"))
                    .fix(format!("give it the source's key there or drop it, or add --exclude {name}")))
            }
            other => Ok(other.map(|(key, _)| key)),
        }
    }

    /// The flow that writes the first load, and the changes where they go to files.
    fn writing(&self) -> Flow {
        let keys = if self.course.streams { Default::default() } else { self.flow.keys.clone() };
        Flow { keys, ..self.flow.clone() }
    }

    /// `--dry-run`: every check, and the first load's plan, with nothing created.
    pub(super) fn rehearse(&self) -> Result<Summary> {
        let mut flow = Flow { tracking: Tracking::default(), ..self.writing() };
        if self.course.repeats {
            self.progress.notify(format!(
                "Live: the flow is run again every {:?} if its source has changed",
                self.course.inputs[0].every
            ));
        } else {
            let pipeline = self.open()?;
            pipeline.explanation.iter().for_each(|line| self.progress.notify(format!("Live: {line}")));
            if let ([only], true) = (&pipeline.tables[..], flow.mode.is_keyed()) {
                flow.keys.key.clone_from(&only.table.primary_key);
            }
            if flow.mode == Mode::Mirror && pipeline.tables.iter().any(|logged| logged.table.primary_key.is_empty()) {
                flow.mode = Mode::Replace;
            }
        }
        run_once(&flow, self.progress, &mut Flow::open_sources)
    }

    pub(super) fn run(&mut self) -> Result<()> {
        loop {
            let pipeline = self.open()?;
            let tables: Vec<_> = pipeline.tables.iter().map(|logged| logged.table.clone()).collect();
            let mut tracker = Tracker::recall(
                &self.flow,
                &tables.iter().map(|table| table.name.name.clone()).collect::<Vec<_>>(),
                pipeline.many,
            )?;
            let logs: Vec<SourceLog> = pipeline.sources.iter().map(|(_, log, _)| log.clone()).collect();
            refuse_stranding(&self.identity, &logs)?;
            tracker.following.iter_mut().for_each(|following| following.logs.clone_from(&logs));
            tracker.compare_columns(&self.flow, &tables)?;
            match (tracker.resume(), self.reload.clone()) {
                (Some(position), None) => return self.stream(pipeline, tracker, &position),
                (Some(_), Some(cause)) if !self.flow.mode.is_keyed() => {
                    let fix = if self.flow.target.is_standard_stream() {
                        "add --rebuild to start again"
                    } else {
                        START_AFRESH
                    };
                    let readers = if self.course.streams {
                        "; whoever applies the changes must then start from nothing too"
                    } else {
                        ""
                    };
                    return Err(Error::new(format!("{cause}, and loading the rows again would add them twice"))
                        .fix(format!("{fix}{readers}")));
                }
                (position, cause) => {
                    cause.inspect(|cause| self.progress.notify(format!("{cause}; loading the rows again")));
                    self.load(pipeline, tracker, position.is_some())?;
                }
            }
            (self.reload, self.flow.tracking.rebuild) = (None, false);
        }
    }

    /// Takes a snapshot, and publishes it with its position.
    fn load(&mut self, pipeline: Pipeline, mut tracker: Tracker, is_again: bool) -> Result<()> {
        let (mut flow, is_new) = (self.writing(), tracker.is_new());
        flow.allow_empty |= is_again;
        if flow.reads_feeds() && flow.mode.is_keyed() && (is_again || flow.tracking.rebuild) {
            self.progress.notify(FEED_RELOAD.into());
        }
        // Replacing also empties the columns that the result no longer has.
        if flow.tracking.rebuild && flow.mode == Mode::Mirror && flow.scope.is_none() && tracker.all_hold_rows() {
            (flow.mode, flow.keys) = (Mode::Replace, Default::default());
        }
        let _lease = tracker.restart(&flow, self.identity.lease())?;
        self.note.status = Some(tracker.status(&flow));
        self.note.write(0, &self.summary);
        let (sources, mut first, mut current) = (pipeline.sources.clone(), Some(pipeline), None);
        let outcome = run_once(&flow, self.progress, &mut |flow| {
            current = None;
            let Pipeline { log, many, passed_over, .. } = current.insert(first.take().map_or_else(|| self.open(), Ok)?);
            self.progress.begin("taking a snapshot");
            let snapshot = log.lock().snapshot()?;
            failpoint::reach("after-snapshot");
            let marked = |source| if self.course.streams { as_inserts(source, flow) } else { Ok(source) };
            let mut sources = Sources::new(
                snapshot.sources.into_iter().map(marked).collect::<Result<_>>()?,
                *many,
                passed_over.clone(),
            );
            sources.own_columns.extend(flow.reading.types.iter().map(|(name, _)| name.clone()));
            Ok(Sources { tracker: Some(tracker.at(snapshot.position)), ..sources })
        });
        drop(current);
        if outcome.as_ref().is_err_and(|error| is_new && error.kind() != ErrorKind::Transient) {
            // A slot that nobody reads would fill the source's disk.
            if sources
                .iter()
                .all(|(_, source, connection)| rowlift_databases::remove_log(connection, &source.id).is_ok())
            {
                self.note.discard();
            }
        }
        let summary = outcome?;
        self.announce(&summary);
        self.flow.target_files.no_header |= flow.target.is_standard_stream();
        self.summary.add(&summary);
        self.live.changes += summary.changes;
        self.worked.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn stream(&mut self, pipeline: Pipeline, mut tracker: Tracker, position: &str) -> Result<()> {
        let (flow, applies_deletes) = (self.writing(), self.course.applies_deletes);
        let mut target: Box<dyn Target> = match flow.target.connection() {
            Some(connection) => {
                Box::new(Tables::open(&flow, connection, &pipeline.log, self.identity.lease(), applies_deletes)?)
            }
            None => Box::new(Files::open(&flow, &pipeline.log, pipeline.many, applies_deletes)?),
        };
        pipeline.log.lock().start(position)?;
        let outcome = self.pump(&pipeline, &mut tracker, &mut *target);
        self.take_note(&pipeline, &mut tracker);
        target.finish(outcome)
    }

    fn pump(&mut self, pipeline: &Pipeline, tracker: &mut Tracker, target: &mut dyn Target) -> Result<()> {
        let (mut log, room) = (pipeline.log.lock(), self.flow.memory / 16);
        let (mut listed, mut is_open) = (Instant::now(), false);
        loop {
            interrupt::check()?;
            self.tell_of_bad_replies();
            let piece = log.next(room, WAIT)?;
            let was_large = piece.as_ref().is_some_and(|piece| piece.bytes() > room / 4);
            match piece {
                Some(piece) => {
                    let end = piece.end.clone();
                    target.write(piece)?;
                    is_open = true;
                    let End::Commit(commit) = end else { continue };
                    let summary = target.commit(tracker, commit.position.clone())?;
                    log.acknowledge(&commit.position)?;
                    is_open = false;
                    self.count(&summary, commit.time.map_or(0.0, |time| (now_micros() - time).max(0) as f64 / 1e6));
                    match commit.has_caught_up {
                        true if self.follow.catches_up => return Ok(()),
                        true if !was_large && summary.read > 0 => pause(self.course.pace)?,
                        _ => {}
                    }
                }
                None if !is_open && self.live.lag_seconds != self.seconds_unheard() => {
                    self.count(&Summary::default(), 0.0)
                }
                None => {}
            }
            if !is_open && self.note.is_due(tracker.epoch(), self.live.lag_seconds) {
                self.take_note(pipeline, tracker);
            }
            if !is_open && listed.elapsed() > LISTING_INTERVAL {
                if self.list_tables()? != pipeline.listing {
                    return Err(altered("the source has other tables than before"));
                }
                listed = Instant::now();
            }
        }
    }

    fn take_note(&mut self, pipeline: &Pipeline, tracker: &mut Tracker) {
        if let Some(following) = &mut tracker.following {
            following.lag_seconds = self.live.lag_seconds;
            for (log, (index, _, connection)) in following.logs.iter_mut().zip(&pipeline.sources) {
                log.move_to(connection, pipeline.inputs.stored(*index));
            }
        }
        self.note.status = Some(tracker.status(&self.flow));
        self.note.write(tracker.epoch(), &self.summary);
    }

    /// The names that the source's `*` stands for.
    fn list_tables(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for source in
            self.flow.reading.sources.iter().filter(|_| self.flow.reading.is_many_tables() && !self.follow.catches_up)
        {
            if let Endpoint::Database { connection, table, .. } = source {
                let found = rowlift_databases::list_tables(connection, table.as_ref().unwrap_or(&TableName::new("*")))?;
                names.extend(found.into_iter().filter(|(_, kind, _)| *kind == "table").map(|(name, ..)| name));
            }
        }
        Ok(names)
    }
}
