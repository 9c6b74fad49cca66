use std::time::{Duration, Instant};

use rowlift_core::{
    Column, Error, ErrorKind, Mode, Position, ReadOptions, Result, Sink, VERSION_COLUMNS, WriteOptions, interrupt,
    names, stable_hash,
};
use rowlift_databases::{Connection, UserStatement};
use rowlift_files::{FileOptions, Location};

use crate::attempt::Attempt;

use crate::delta::Delta;
use crate::sources::Sources;
use crate::tracking::Tracker;
use crate::{Endpoint, KeyFlags, Progress, Reading, Summary, Tracking, Transformation};

/// Sources, a target and a mode.
#[derive(Clone, Debug)]
pub struct Flow {
    pub reading: Reading,
    pub transformation: Transformation,
    pub target: Endpoint,
    pub target_files: FileOptions,
    /// What is run for each row, in place of a load into a table.
    pub statement: Option<UserStatement>,
    pub mode: Mode,
    pub keys: KeyFlags,
    /// The source is a delta, whose column `_op` says what each row stands for.
    pub changes: bool,
    pub scope: Option<String>,
    pub tracking: Tracking,
    /// Commits with the rows of a flow that has no position of its own.
    pub mark: Option<Position>,
    /// The most rows to take from each table.
    pub limit: Option<u64>,
    pub by_position: bool,
    pub add_columns: bool,
    pub no_indexes: bool,
    pub allow_empty: bool,
    pub rejects: Option<Location>,
    pub max_rejects: Option<u64>,
    pub jobs: usize,
    /// In bytes.
    pub memory: usize,
    pub dry_run: bool,
    pub resume: bool,
    /// Stage over several connections even where one would usually do.
    pub spreads: bool,
}

const FEED: &str = "a feed";

const PAUSES: [Duration; 5] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
    Duration::from_secs(8),
];

/// A server may ask for a pause, and a run that is not live waits this long at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn copy(flow: &Flow, progress: &Progress) -> Result<Summary> {
    match &flow.tracking.follow {
        Some(follow) => crate::follow::follow(&flow.within_connection_caps()?, follow, progress),
        None => {
            flow.check().and_then(|()| run_once(&flow.within_connection_caps()?, progress, &mut Flow::open_sources))
        }
    }
}

/// An attempt that fails publishes nothing, so starting again never repeats a row.
pub(crate) fn run_once(
    flow: &Flow,
    progress: &Progress,
    open: &mut dyn FnMut(&Flow) -> Result<Sources>,
) -> Result<Summary> {
    let mut flow = flow.clone();
    let started = Instant::now();
    // A command at the far end of the pipe may be reading the target's file, so it must finish before that is locked.
    let into_file = matches!(&flow.target, Endpoint::Database { connection, .. } if connection.file().is_some());
    let from_pipe = flow.inputs().any(Endpoint::is_standard_stream);
    // Types that changed after a restart would void what an earlier run has staged.
    let (mut sources, mut thorough) = (None, (into_file && from_pipe) || flow.resume);
    let (mut pauses, mut races) = (PAUSES.into_iter(), 0..5);
    loop {
        let mut can_repeat = true;
        let mut opened = false;
        let mut attempt = || {
            let sources = match &mut sources {
                Some(sources) => sources,
                none => none.insert(open(&flow)?),
            };
            if sources.tracker.as_ref().is_some_and(Tracker::has_seen_all) {
                return Ok(Summary::default());
            }
            let sink = flow.open_sink(sources)?;
            (opened, can_repeat) = (true, !sink.traits().irrevocable);
            Attempt { flow: &flow, progress, thorough: thorough || !can_repeat }.run(sources, sink)
        };
        let error = match attempt() {
            Ok(summary) => return Ok(Summary { seconds: started.elapsed().as_secs_f64(), ..summary }),
            Err(error) => error,
        };
        // A server that has just dropped us may refuse connections for a while.
        let is_recovering = !opened
            && pauses.len() < PAUSES.len()
            && matches!(error.kind(), ErrorKind::Failed | ErrorKind::Unreachable);
        match error.kind() {
            ErrorKind::Transient if !can_repeat => return Err(error.with_kind(ErrorKind::Failed)),
            _ if flow.reads_feeds() && error.suggested_fix() == Mode::occupied("").suggested_fix() => {
                return Err(Error::new(error.message()).fix(
                    "say what should happen to them with --mode: new inserts new items, upsert also updates edited \
                     ones, and history keeps their versions",
                ));
            }
            _ if !can_repeat => return Err(error),
            // A followed flow has a patience of its own.
            ErrorKind::Transient if flow.tracking.follow.is_some() => return Err(error),
            ErrorKind::Misguess if !thorough => thorough = true,
            ErrorKind::LateEmptyRow if !flow.target_files.keep_empty_rows => flow.target_files.keep_empty_rows = true,
            ErrorKind::Raced if races.next().is_some() => wait(interrupt::POLL)?,
            kind if kind == ErrorKind::Transient || is_recovering => {
                let pause = pauses
                    .next()
                    .ok_or_else(|| error.clone().fix("check the server and the network, then run again"))?;
                let pause = pause.max(error.retry_after().unwrap_or_default());
                if pause > LONGEST_PAUSE {
                    return Err(error.fix(format!("it asks to be left alone for {} seconds", pause.as_secs())));
                }
                progress.notify(format!("{error}; starting again in {pause:?}"));
                wait(pause)?;
            }
            _ => return Err(error),
        }
        // Files are kept, since standard input cannot be opened twice.
        sources.take_if(|_| flow.reads_database() || flow.tracking.is_on());
    }
}

fn wait(pause: Duration) -> Result<()> {
    let end = Instant::now() + pause;
    while Instant::now() < end {
        interrupt::check()?;
        std::thread::sleep(interrupt::POLL);
    }
    Ok(())
}

impl Flow {
    /// A plain copy on all cores.
    pub fn new(reading: Reading, target: Endpoint) -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            reading,
            transformation: Transformation::default(),
            target,
            target_files: FileOptions::default(),
            statement: None,
            mode: Mode::Create,
            keys: KeyFlags::default(),
            changes: false,
            scope: None,
            tracking: Tracking::default(),
            mark: None,
            limit: None,
            by_position: false,
            add_columns: false,
            no_indexes: false,
            allow_empty: false,
            rejects: None,
            max_rejects: None,
            jobs,
            memory: Self::usual_memory(jobs),
            dry_run: false,
            resume: false,
            spreads: false,
        }
    }

    pub fn usual_memory(jobs: usize) -> usize {
        jobs.max(4) * (64 << 20)
    }

    pub fn check(&self) -> Result<()> {
        self.check_mode()?;
        if self.target.is_feed() || self.target.address().is_some() {
            return Err(Error::new(format!("{} can only be read", self.target.identity()))
                .fix("the target comes last, and is a file, folder or table"));
        }
        let is_split = !self.target_files.partition_by.is_empty() || self.target_files.max_file_size.is_some();
        if matches!(self.target, Endpoint::Database { .. }) && (is_split || self.target_files.kind.is_some()) {
            return Err(Error::new(
                "--to, --partition-by and --max-file-size describe files, and the target is a database",
            )
            .fix("leave them out"));
        }
        let is_rejects = |endpoint: &Endpoint| match (endpoint, &self.rejects) {
            (Endpoint::Files(location), Some(rejects)) => location.is_same_as(rejects),
            _ => false,
        };
        if is_rejects(&self.target)
            || self.reading.sources.iter().any(|source| !source.is_standard_stream() && is_rejects(source))
        {
            return Err(
                Error::new("--rejects would overwrite the source or the target").fix("give it a file of its own")
            );
        }
        Ok(())
    }

    pub(crate) fn reads_feeds(&self) -> bool {
        self.reading.sources.iter().any(Endpoint::is_feed)
    }

    /// The flag that makes the source only a part of what there is.
    fn partial_because(&self) -> Option<&'static str> {
        let Tracking { cursor, skips_loaded, .. } = &self.tracking;
        let flags = [
            (FEED, self.reads_feeds()),
            ("--limit", self.limit.is_some()),
            ("--changes", self.changes),
            ("--cursor", cursor.is_some()),
            ("--skip-loaded", *skips_loaded),
        ];
        flags.into_iter().find_map(|(flag, is_set)| is_set.then_some(flag))
    }

    /// Whether a table without a key can be kept equal to its source, by replacing it and then finding whole rows.
    pub(crate) fn follows_keyless(&self) -> bool {
        let is_plain = self.scope.is_none() && self.keys.ignore.is_empty() && self.target.connection().is_some();
        self.tracking.follow.is_some() && self.mode == Mode::Mirror && is_plain
    }

    /// A dry run stages its rows only where the target must be asked what they would change.
    pub(crate) fn only_reads(&self) -> bool {
        self.dry_run && !self.mode.is_keyed()
    }

    fn check_mode(&self) -> Result<()> {
        let (mode, KeyFlags { key, ignore, track, overwrite, valid_from }) = (self.mode, &self.keys);
        if let Some(flag) = self.partial_because().filter(|_| matches!(mode, Mode::Replace | Mode::Mirror)) {
            return Err(Error::new(format!(
                "--mode {} deletes what the source lacks, and with {flag} that is not known",
                mode.name()
            ))
            .fix(if flag == FEED {
                "use --mode upsert".into()
            } else {
                format!("leave out {flag}, or use --mode upsert")
            }));
        }
        if self.limit.is_some() && self.tracking.is_on() && !self.dry_run {
            return Err(Error::new("with --limit, the position would pass rows that were not read").fix("leave it out"));
        }
        let misplaced = [
            (
                !mode.is_keyed() && key.len() + ignore.len() > 0,
                "--key and --ignore need --mode new, upsert, mirror or history",
            ),
            (
                self.scope.is_some() && !matches!(mode, Mode::Mirror | Mode::History),
                "--scope needs --mode mirror or history",
            ),
            (
                mode != Mode::History && (track.len() + overwrite.len() > 0 || valid_from.is_some()),
                "--track, --overwrite and --valid-from need --mode history",
            ),
        ];
        match misplaced.into_iter().find(|(is_so, _)| *is_so) {
            Some((_, message)) => Err(Error::new(message).fix("add the mode, or leave the flag out")),
            None => Ok(()),
        }
    }

    fn within_connection_caps(&self) -> Result<Flow> {
        let mut flow = self.clone();
        let others = flow.transformation.with.iter_mut().map(|(_, endpoint)| endpoint);
        // The tables of one schema are read over the first one's connection.
        let endpoints = flow.reading.sources.iter_mut().take(1).chain(others).chain([&mut flow.target]);
        let connections = endpoints.filter_map(|endpoint| match endpoint {
            Endpoint::Database { connection, .. } => Some(&mut **connection),
            Endpoint::Files(_) => None,
        });
        Connection::divide_caps(&mut connections.collect::<Vec<_>>())?;
        Ok(flow)
    }

    /// Whether the mode writes this column of the target by itself.
    pub(crate) fn fills_in(&self, column: &Column) -> bool {
        self.mode == Mode::History && VERSION_COLUMNS.contains(&&*names::loose(&column.name))
    }

    fn inputs(&self) -> impl Iterator<Item = &Endpoint> {
        self.reading.sources.iter().chain(self.transformation.with.iter().map(|(_, endpoint)| endpoint))
    }

    /// After a plug-in the rows come from a file, and its source is already closed.
    pub(crate) fn reads_database(&self) -> bool {
        self.transformation.scripts.plug_in.is_none() && self.inputs().any(|endpoint| endpoint.connection().is_some())
    }

    /// A chunk is at its fastest while it fits the processor's cache, so more memory does not make it larger.
    pub(crate) fn chunk_bytes(&self) -> usize {
        // A model would take minutes over a full one, in which no progress shows and no --limit is reached.
        let most = if self.transformation.calls_model() { 32 << 10 } else { 1 << 20 };
        (self.memory / self.jobs / 64).clamp(16 << 10, most)
    }

    pub(crate) fn read_options(&self) -> ReadOptions {
        ReadOptions {
            jobs: self.jobs,
            chunk_bytes: self.chunk_bytes(),
            limit: self.limit.filter(|_| !self.transformation.may_filter()),
            keep_raw: self.rejects.is_some(),
        }
    }

    /// Refuses a target that does not suit one table, or `many`.
    pub(crate) fn check_target(&self, many: bool) -> Result<()> {
        match &self.target {
            Endpoint::Database { table: Some(table), .. } if many && !self.target.has_wildcard() => {
                Err(Error::new(format!("several tables cannot go to the one table {table}"))
                    .fix("name one source table, or end the target in #*"))
            }
            Endpoint::Database { table, .. }
                if self.reading.query.is_some() && (table.is_none() || self.target.has_wildcard()) =>
            {
                Err(Error::new("the target needs a table's name").fix("add it, as in #report"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn open_sources(&self) -> Result<Sources> {
        let read = self.read_options();
        let mut sources = self.reading.open(self.target.has_wildcard(), &read)?;
        self.check_target(sources.many)?;
        sources.tracker =
            self.tracking.is_on().then(|| Tracker::start(self, &mut sources.all, sources.many)).transpose()?;
        if sources.tracker.as_ref().is_some_and(Tracker::has_seen_all) {
            return Ok(sources);
        }
        self.transformation.apply(&mut sources, self, &read)?;
        if self.changes {
            sources.all =
                sources.all.into_iter().map(|source| Delta::over(source, self.mode)).collect::<Result<_>>()?;
        }
        Ok(sources)
    }

    pub(crate) fn write_options(&self) -> WriteOptions {
        let may_need_target = |source: &Endpoint| match (source, &self.target) {
            (Endpoint::Database { connection, .. }, Endpoint::Database { connection: target, .. }) => {
                connection.file().is_some_and(|file| Some(file) == target.file())
            }
            _ => false,
        };
        WriteOptions {
            mode: self.mode,
            jobs: self.jobs,
            buffer_bytes: self.memory / 2,
            dry_run: self.dry_run,
            no_indexes: self.no_indexes,
            allow_empty: self.allow_empty,
            set_aside: self.rejects.is_some(),
            target: stable_hash(self.target.identity()),
            flow: stable_hash(
                self.reading
                    .sources
                    .iter()
                    .chain([&self.target])
                    .map(Endpoint::identity)
                    .collect::<Vec<_>>()
                    .join("\n"),
            ),
            resume: self.resume
                && !self.dry_run
                && self.limit.is_none()
                && !self.changes
                && self.tracking.cursor.is_none(),
            large: false,
            spreads: self.spreads,
            partial: self.partial_because().is_some(),
            stores_position: self.tracking.is_on() || self.mark.is_some(),
            changes: self.changes,
            is_followed: self.tracking.follow.is_some(),
            scope: self.scope.clone(),
            source_may_need_target: self.inputs().any(may_need_target),
        }
    }

    pub(crate) fn open_sink(&self, sources: &Sources) -> Result<Box<dyn Sink>> {
        match &self.target {
            Endpoint::Files(location) if self.mode.is_keyed() => {
                crate::keyed_files::open_sink(self, location, sources.many)
            }
            Endpoint::Files(location) => {
                rowlift_files::open_sink(location, sources.many, &self.target_files, &self.write_options())
            }
            Endpoint::Database { connection, .. } if let Some(statement) = &self.statement => {
                statement.open_sink(connection)
            }
            Endpoint::Database { connection, .. } => {
                let large = sources.weight() > if self.reads_database() { 200_000 } else { 32 << 20 };
                rowlift_databases::open_sink(connection, &WriteOptions { large, ..self.write_options() })
            }
        }
    }
}
