//! The history of runs, in one SQLite file in the user's state folder. Every change is on the disk before work goes on.

mod records;
mod triggers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use parking_lot::Mutex;
use rowlift_core::{At, Error, Result, folders};
use rusqlite::{Connection, Params, Transaction, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::records::{Memory, Run, State, StepRun, Trigger};
use crate::Workflow;
use crate::inputs::Files;
use crate::lock::Lock;
use crate::schedule::Time;

const VERSION: u32 = 1;

/// A workflow is known by its path. Times are milliseconds since 1970.
const TABLES: &str = "
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, workflow TEXT NOT NULL, state TEXT NOT NULL, started INTEGER NOT NULL,
        seconds REAL NOT NULL DEFAULT 0, rows INTEGER NOT NULL DEFAULT 0, record TEXT NOT NULL DEFAULT '');
    CREATE INDEX runs_by_workflow ON runs (workflow, number);
    CREATE INDEX runs_under_way ON runs (workflow) WHERE state = 'running';
    CREATE TABLE memories (workflow TEXT, step TEXT, memory TEXT NOT NULL, PRIMARY KEY (workflow, step));
    CREATE TABLE schedules (workflow TEXT PRIMARY KEY, schedule TEXT NOT NULL, served_until INTEGER NOT NULL);
    CREATE TABLE arrivals (workflow TEXT, path TEXT, stamp TEXT NOT NULL, PRIMARY KEY (workflow, path));
    CREATE TABLE paused (workflow TEXT PRIMARY KEY);";

pub struct History {
    path: PathBuf,
    database: Mutex<Connection>,
}

/// A run in a list of many.
#[derive(Serialize)]
pub struct Glance {
    pub number: i64,
    pub state: String,
    pub started: Time,
    pub seconds: f64,
    pub rows: i64,
}

fn json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn parsed<T: DeserializeOwned>(text: String) -> rusqlite::Result<T> {
    serde_json::from_str(&text).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn time_of(milliseconds: i64) -> Time {
    Time::from_timestamp_millis(milliseconds).unwrap_or_default()
}

fn failed(path: &Path, error: rusqlite::Error) -> Error {
    Error::new(format!("the history in {}: {error}", path.display()))
        .fix("check the disk; without that file, unfinished runs start from their first step")
}

fn store(change: &Transaction, run: &Run) -> rusqlite::Result<()> {
    let values = params![run.number, run.state.name(), run.seconds, run.counts.written() as i64, json(run)?];
    change
        .execute("UPDATE runs SET state = ?2, seconds = ?3, rows = ?4, record = ?5 WHERE number = ?1", values)
        .map(drop)
}

fn remember(change: &Transaction, run: &Run, step: usize, memory: &Memory) -> rusqlite::Result<()> {
    let values = params![run.path, run.steps[step].name, json(memory)?];
    change.execute("REPLACE INTO memories VALUES (?1, ?2, ?3)", values).map(drop)
}

impl History {
    fn path() -> Result<PathBuf> {
        Ok(folders::state()?.join("history.db"))
    }

    /// Nothing if no workflow has run.
    pub fn existing() -> Result<Option<History>> {
        Self::path()?.exists().then(Self::open).transpose()
    }

    pub fn open() -> Result<History> {
        let path = Self::path()?;
        // Turning a new file to WAL does not wait for another process that does the same.
        let _turn = Lock::wait_for("history")?;
        // Errors quote rows.
        let mut options = std::fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.create(true).append(true).open(&path).at(path.display())?;
        let connect = || {
            let database = Connection::open(&path)?;
            database.busy_timeout(Duration::from_secs(30))?;
            database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            let version: u32 = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
            if version == 0 {
                database.execute_batch(&format!("BEGIN; {TABLES} PRAGMA user_version = {VERSION}; COMMIT"))?;
            }
            Ok((database, version))
        };
        match connect().map_err(|error| failed(&path, error))? {
            (database, ..=VERSION) => Ok(History { path, database: Mutex::new(database) }),
            _ => Err(Error::new("a later version of Rowlift wrote it").fix("upgrade Rowlift").at(path.display())),
        }
    }

    fn change<T>(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let whole = || {
            let mut database = self.database.lock();
            let change = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&change)?;
            change.commit().map(|()| outcome)
        };
        whole().map_err(|error| failed(&self.path, error))
    }

    fn select<T>(
        &self,
        sql: &str,
        values: impl Params,
        each: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let all = || self.database.lock().prepare_cached(sql)?.query_map(values, each)?.collect::<Result<_, _>>();
        all().map_err(|error| failed(&self.path, error))
    }

    fn runs_where(&self, condition: &str, values: impl Params) -> Result<Vec<Run>> {
        self.select(&format!("SELECT record FROM runs WHERE {condition}"), values, |row| parsed(row.get(0)?))
    }

    /// A workflow's runs below a number, the latest first.
    pub fn runs(&self, workflow: &str, before: Option<i64>, limit: u32) -> Result<Vec<Run>> {
        let values = params![workflow, before.unwrap_or(i64::MAX), limit];
        self.runs_where("workflow = ?1 AND number < ?2 ORDER BY number DESC LIMIT ?3", values)
    }

    pub fn latest(&self, workflow: &str) -> Result<Option<Run>> {
        Ok(self.runs(workflow, None, 1)?.pop())
    }

    pub fn latest_of_each(&self) -> Result<Vec<Run>> {
        self.runs_where("number IN (SELECT max(number) FROM runs GROUP BY workflow) ORDER BY workflow", [])
    }

    pub(crate) fn run(&self, number: i64) -> Result<Option<Run>> {
        Ok(self.runs_where("number = ?1", [number])?.pop())
    }

    pub(crate) fn last_success(&self, workflow: &str) -> Result<Option<Run>> {
        Ok(self.runs_where("workflow = ?1 AND state = 'succeeded' ORDER BY number DESC LIMIT 1", [workflow])?.pop())
    }

    pub(crate) fn glances(&self, workflow: &str, limit: u32) -> Result<Vec<Glance>> {
        let sql = "SELECT number, state, started, seconds, rows FROM runs WHERE workflow = ?1 ORDER BY 1 DESC LIMIT ?2";
        self.select(sql, params![workflow, limit], |row| {
            let (number, state, started, seconds, rows) = row.try_into()?;
            Ok(Glance { number, state, started: time_of(started), seconds, rows })
        })
    }

    pub(crate) fn memory(&self, workflow: &str, step: &str) -> Result<Memory> {
        let sql = "SELECT memory FROM memories WHERE workflow = ?1 AND step = ?2";
        Ok(self.select(sql, [workflow, step], |row| parsed(row.get(0)?))?.pop().unwrap_or_default())
    }

    /// Numbers the run. `serves` is the scheduled time that it stands for.
    pub(crate) fn begin(&self, run: &mut Run, memories: &[Memory], serves: Option<Time>) -> Result<()> {
        self.change(|change| {
            let values = params![run.path, run.state.name(), run.started.timestamp_millis()];
            change.execute("INSERT INTO runs (workflow, state, started) VALUES (?1, ?2, ?3)", values)?;
            run.number = change.last_insert_rowid();
            change.execute("DELETE FROM memories WHERE workflow = ?1", [&run.path])?;
            memories.iter().enumerate().try_for_each(|(step, memory)| remember(change, run, step, memory))?;
            serves.map(|time| triggers::serve_until(change, &run.path, time)).transpose()?;
            store(change, run)
        })
    }

    pub(crate) fn update(&self, run: &Run, step: usize, memory: &Memory) -> Result<()> {
        self.change(|change| remember(change, run, step, memory).and_then(|()| store(change, run)))
    }

    /// `arrivals` are the watched files that the run has dealt with.
    pub(crate) fn end(&self, run: &Run, workflow: &Workflow, arrivals: &Files) -> Result<()> {
        let oldest = Utc::now() - TimeDelta::days(workflow.keep_days.min(1_000_000).into());
        self.change(|change| {
            change.execute(
                "DELETE FROM runs WHERE workflow = ?1 AND number < ?2 AND (started < ?3 OR number <=
                    (SELECT number FROM runs WHERE workflow = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?4))",
                params![run.path, run.number, oldest.timestamp_millis(), workflow.keep_runs],
            )?;
            triggers::note_arrivals(change, &run.path, arrivals)?;
            store(change, run)
        })
    }

    /// Only the holder of the workflow's lock may say that its run has died.
    pub(crate) fn close_if_abandoned(&self, workflow: &str, _: &Lock) -> Result<()> {
        let Some(mut run) = self.latest(workflow)?.filter(|run| run.state == State::Running) else { return Ok(()) };
        run.close(State::Interrupted, run.started + TimeDelta::milliseconds((run.seconds * 1000.0) as i64));
        self.change(|change| store(change, &run))
    }

    /// Marks the runs whose process has died.
    pub fn close_abandoned(&self) -> Result<()> {
        for workflow in self.select("SELECT workflow FROM runs WHERE state = 'running'", [], |row| row.get(0))? {
            let workflow: String = workflow;
            Lock::if_free(&workflow)?.map(|lock| self.close_if_abandoned(&workflow, &lock)).transpose()?;
        }
        Ok(())
    }

    /// Forgets the workflows whose file has gone and that have not run for long.
    pub(crate) fn forget_removed(&self) -> Result<()> {
        let oldest = Utc::now() - TimeDelta::days(crate::file::KEEP_DAYS.into());
        let sql = "SELECT workflow FROM runs GROUP BY workflow HAVING max(started) < ?1";
        let idle: Vec<String> = self.select(sql, [oldest.timestamp_millis()], |row| row.get(0))?;
        for workflow in idle.iter().filter(|path| !Path::new(path).exists()) {
            let clear = |change: &Transaction, table| {
                change.execute(&format!("DELETE FROM {table} WHERE workflow = ?1"), [workflow])
            };
            let tables = ["runs", "memories", "schedules", "arrivals", "paused"];
            self.change(|change| tables.into_iter().try_for_each(|table| clear(change, table).map(drop)))?;
        }
        Ok(())
    }
}
