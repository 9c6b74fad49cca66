//! What a run and the process of a step say to each other, as JSON lines.
//!
//! The process takes its share of the workflow's lock, says that it is ready, and gets its order on standard input,
//! where no other user can see a password. When that input closes, which it does however the run ends, it stops.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rowlift_core::{Changes, Error, Result, interrupt};
use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::lock::Lock;

/// How long a step may take to stop.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub kind: Kind,
    /// The command's arguments, or a script.
    pub words: Vec<String>,
}

/// An endpoint, and where the step names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub key: String,
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Check these calls with their endpoints, and run nothing.
    Examine(Vec<(Call, Vec<Place>)>),
    Run(Job),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub call: Call,
    pub is_live: bool,
    /// The step, the run and the inputs, to be stored in the target.
    pub mark: Option<[String; 3]>,
    /// How many connections it may open to each database.
    pub shares: BTreeMap<String, usize>,
    /// The only files that its globs and folders may stand for.
    pub files: Option<Vec<PathBuf>>,
}

/// What only the program can tell about a step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    /// For each endpoint: the local path or glob, if it is one.
    pub paths: Vec<Option<String>>,
    /// For each database, its cap and the least number of connections that the step needs.
    pub connections: BTreeMap<String, (usize, usize)>,
    /// Running it again on newer files gives what running it once on those would.
    pub is_repeatable: bool,
    /// It reads from the web, which may give something else each time.
    pub downloads: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    #[serde(flatten)]
    pub changes: Changes,
    pub rejected: u64,
}

impl Counts {
    pub fn written(&self) -> u64 {
        self.changes.inserted + self.changes.updated + self.changes.deleted
    }

    pub fn since(self, earlier: Counts) -> Counts {
        let (now, then) = (self.changes, earlier.changes);
        Counts {
            read: self.read.saturating_sub(earlier.read),
            changes: Changes {
                inserted: now.inserted.saturating_sub(then.inserted),
                updated: now.updated.saturating_sub(then.updated),
                deleted: now.deleted.saturating_sub(then.deleted),
                unchanged: now.unchanged.saturating_sub(then.unchanged),
            },
            rejected: self.rejected.saturating_sub(earlier.rejected),
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.changes += other.changes;
        self.rejected += other.rejected;
    }
}

/// How far a step has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub activity: String,
    pub counts: Counts,
    /// From 0 to 1.
    pub done: Option<f64>,
    /// Present once the step follows its source.
    pub lag_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub fix: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { message: error.message().into(), fix: error.suggested_fix().map(String::from) }
    }
}

impl From<Failure> for Error {
    fn from(Failure { message, fix }: Failure) -> Self {
        fix.into_iter().fold(Error::new(message), Error::fix)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Ready,
    /// A failure may name the line of an endpoint.
    Examined(Vec<Result<Needs, (Option<usize>, Failure)>>),
    Pulse(Pulse),
    Done(Counts),
    /// An earlier attempt has committed, with the inputs of this digest.
    DoneBefore(String),
    Failed(Failure),
}

impl Report {
    /// If nobody listens any more, the process is about to be stopped.
    pub fn send(&self) {
        writeln!(std::io::stdout(), "{}", serde_json::to_string(self).unwrap_or_default()).ok();
    }
}

/// The step's end of the link.
pub struct Link {
    _lock: Option<Lock>,
}

impl Link {
    pub fn open(lock: Option<&Path>) -> Result<(Link, Order)> {
        let link = Link { _lock: lock.map(Lock::share).transpose()? };
        Report::Ready.send();
        let mut line = String::new();
        std::io::stdin().read_line(&mut line)?;
        let order = serde_json::from_str(&line).map_err(|_| {
            Error::new("no order has come that this version knows").fix("restart `rowlift serve` after an upgrade")
        })?;
        std::thread::spawn(|| {
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
            interrupt::request();
            std::thread::sleep(PATIENCE);
            std::process::exit(2);
        });
        Ok((link, order))
    }
}
