//! Flows that follow, and waiting for them.

use std::fmt::Debug;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rowlift_testkit::Database;
use serde_json::Value;

use crate::harness::{Desk, Ran};

/// What a flow says when the log is not enough.
pub const RELOAD: &str = "loading the rows again";

/// The arguments of a flow, without `--follow` or `--catch-up`.
pub struct Flow<'d> {
    desk: &'d Desk,
    arguments: Vec<String>,
}

/// A process that follows. Dropping it is `kill -9`.
pub struct Following {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl<'d> Flow<'d> {
    pub fn new(desk: &'d Desk, arguments: &[&str]) -> Self {
        Self { desk, arguments: arguments.iter().map(|argument| argument.to_string()).collect() }
    }

    /// The table `t` from one database to another, with triggers where it takes those.
    pub fn of_table(desk: &'d Desk, source: &Database, target: &Database, more: &[&str]) -> Self {
        Self::new(desk, &[&source.table("t"), &target.table("t"), "--prepare-source"]).with(more)
    }

    pub fn with(&self, more: &[&str]) -> Self {
        Self::new(self.desk, &[&self.arguments.iter().map(String::as_str).collect::<Vec<_>>(), more].concat())
    }

    fn command(&self, last: &[&str]) -> Command {
        let mut command = self.desk.command(&["copy"]);
        command.args(&self.arguments).args(last);
        command
    }

    pub fn try_catch_up(&self) -> Ran {
        Ran::of(self.command(&["--catch-up"]).spawn().unwrap())
    }

    /// Returns the JSON summary.
    #[track_caller]
    pub fn catch_up(&self) -> Value {
        serde_json::from_str(&self.with(&["--json"]).try_catch_up().succeeds()).unwrap()
    }

    /// Catches up, and tells whether that took a new load.
    #[track_caller]
    pub fn has_to_reload(&self) -> bool {
        let ran = self.try_catch_up();
        assert_eq!(ran.status, Some(0), "{}", ran.stderr);
        ran.stderr.contains(RELOAD)
    }

    /// Catches up until the process dies at a failpoint, and tells whether it got there.
    #[track_caller]
    pub fn die_at(&self, failpoint: &str) -> bool {
        let ran = Ran::of(self.command(&["--catch-up"]).env("ROWLIFT_FAILPOINT", failpoint).spawn().unwrap());
        assert!(matches!(ran.status, Some(0 | 137)), "{}", ran.stderr);
        ran.status == Some(137)
    }

    /// Standard output goes to the desk's file `stdout`.
    pub fn follow(&self) -> Following {
        let (log, out) =
            (tempfile::NamedTempFile::new().unwrap(), std::fs::File::create(self.desk.path("stdout")).unwrap());
        let child = self.command(&["--follow"]).stdout(out).stderr(Stdio::from(log.reopen().unwrap())).spawn().unwrap();
        Following { child, log }
    }
}

impl Following {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn said(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until `look` gives what is expected. The deadline only keeps a failing test from hanging.
    #[track_caller]
    pub fn until<T: PartialEq<E> + Debug, E: Debug>(&mut self, expected: E, mut look: impl FnMut() -> T) {
        let started = Instant::now();
        loop {
            let seen = look();
            if seen == expected {
                return;
            }
            let is_hopeless = self.child.try_wait().unwrap().is_some() || started.elapsed() > Duration::from_secs(120);
            assert!(!is_hopeless, "expected {expected:?}\n     got {seen:?}\nthe flow said: {}", self.said());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until a query gives these lines. Its table need not exist yet.
    #[track_caller]
    pub fn until_rows<E: Debug>(&mut self, target: &Database, select: &str, expected: E)
    where
        Vec<String>: PartialEq<E>,
    {
        self.until(expected, || target.try_execute(select).map_or_else(|error| vec![error], |()| target.lines(select)));
    }

    /// Waits for the process to end by itself.
    pub fn ended(mut self) -> Ran {
        Ran { status: self.child.wait().unwrap().code(), stdout: Vec::new(), stderr: self.said() }
    }

    /// Sends SIGTERM, and expects a clean end.
    #[track_caller]
    pub fn stop(self) -> String {
        assert!(Command::new("kill").arg(self.child.id().to_string()).status().unwrap().success());
        let ran = self.ended();
        assert_eq!(ran.status, Some(0), "{}", ran.stderr);
        ran.stderr
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// The counts of inserted, updated and deleted rows in a summary.
pub fn counts(summary: &Value) -> [u64; 3] {
    ["inserted", "updated", "deleted"].map(|name| summary[name].as_u64().unwrap())
}
