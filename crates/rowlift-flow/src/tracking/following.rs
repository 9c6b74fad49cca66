//! What this machine notes of a followed flow, for `status` and `reset`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rowlift_core::{Error, Result};
use rowlift_databases::Connection;
use serde::{Deserialize, Serialize};

use super::status::{FlowStatus, Run};
use crate::{Endpoint, Summary};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Following {
    pub folder: PathBuf,
    pub logs: Vec<SourceLog>,
    pub lag_seconds: f64,
    #[serde(skip_deserializing)]
    pub is_running: bool,
}

/// A slot, a set of triggers or a place in a binlog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceLog {
    pub source: String,
    pub id: String,
    /// What reaches the source again, if its password is known.
    reach: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    stored: String,
    pub position: Option<String>,
    #[serde(skip_deserializing)]
    pub retained: Option<String>,
}

/// Finds a flow's databases again: among those that the user has given, or by their saved names or addresses.
pub struct Reach<'a> {
    pub given: &'a [Endpoint],
    pub prepare: &'a dyn Fn(&str) -> Result<Endpoint>,
}

pub fn lock_path(folder: &Path) -> PathBuf {
    folder.join("lock")
}

impl Following {
    pub fn has_process(&self) -> bool {
        File::open(lock_path(&self.folder)).is_ok_and(|file| file.try_lock().is_err())
    }
}

impl SourceLog {
    pub fn new(connection: &Connection, id: String) -> Self {
        let (source, reach) = (connection.identity(), connection.without_secrets());
        Self { source, id, reach, stored: String::new(), position: None, retained: None }
    }

    pub fn move_to(&mut self, connection: &Connection, stored: String) {
        (self.position, self.stored) = (rowlift_databases::shown_position(connection, &stored), stored);
    }

    fn connection(&self, reach: &Reach) -> Result<Connection> {
        let given = reach.given.iter().filter_map(Endpoint::connection).find(|given| given.identity() == self.source);
        let saved =
            || (reach.prepare)(&self.reach)?.connection().cloned().ok_or_else(|| Connection::unknown(&self.reach));
        given.cloned().map_or_else(saved, Ok)
    }

    pub fn measure(&mut self, reach: &Reach) {
        let retained =
            self.connection(reach).and_then(|source| rowlift_databases::retained_log(&source, &self.id, &self.stored));
        self.retained = retained.unwrap_or_else(|error| Some(format!("unknown ({error})")));
        self.stored.clear();
    }

    pub fn remove(&self, reach: &Reach) -> Result<Vec<String>> {
        self.connection(reach).and_then(|source| rowlift_databases::remove_log(&source, &self.id)).map_err(|error| {
            Error::new(error.message()).fix(
                "give the source and the target in full, as in `rowlift reset SOURCE TARGET`; \
                 if the source is gone for good, add --leave-source",
            )
        })
    }
}

/// The note of a flow that this process follows. It only serves `rowlift status`, so nothing fails for its sake.
#[derive(Default)]
pub struct Note {
    pub status: Option<FlowStatus>,
    /// When it was last written, and at which epoch and lag.
    written: Option<(Instant, u64, f64)>,
}

impl Note {
    pub fn is_due(&self, epoch: u64, lag_seconds: f64) -> bool {
        let is_old = |(time, before, lag): (Instant, _, _)| {
            time.elapsed() > Duration::from_secs(1) && (before, lag) != (epoch, lag_seconds)
        };
        self.written.is_none_or(is_old)
    }

    pub fn write(&mut self, epoch: u64, summary: &Summary) {
        let Some(status) = &mut self.status else { return };
        self.written =
            Some((Instant::now(), epoch, status.following.as_ref().map_or(0.0, |following| following.lag_seconds)));
        status.last_run = Some(Run::of(summary));
        status.write().ok();
    }

    pub fn discard(&mut self) {
        self.status.take().iter().for_each(FlowStatus::remove);
    }
}
