//! Keeps a live flow polite to its servers, and alive when they fail.
//!
//! Between requests, and in place of a bad reply, a source gets the last good one again. So the flow sees no change,
//! and its other inputs go on.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowlift_core::{ErrorKind, Result};

use super::Fetched;

/// The pause after bad replies doubles so often, and to an hour at most.
const DOUBLINGS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Polling {
    /// Without it, each address is asked only once.
    every: Option<Duration>,
    /// A file without rows is no bad reply.
    pub(super) allows_empty: bool,
    /// Rows that cannot be read do not make a reply bad.
    pub(super) sets_aside: bool,
    polls: Mutex<HashMap<String, Poll>>,
    notices: Mutex<Vec<String>>,
}

#[derive(Clone)]
struct Poll {
    last_good: Fetched,
    good_at: Instant,
    due: Instant,
    failures: u32,
}

impl Polling {
    pub fn new(every: Option<Duration>, allows_empty: bool, sets_aside: bool) -> Self {
        Self { every, allows_empty, sets_aside, polls: Mutex::default(), notices: Mutex::default() }
    }

    /// What the user should hear about bad replies since the last call.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock())
    }

    /// How long ago the last good reply came from an address that is failing now.
    pub fn behind(&self) -> Option<Duration> {
        self.polls.lock().values().filter(|poll| poll.failures > 0).map(|poll| poll.good_at.elapsed()).max()
    }

    /// `request` is given the last good reply, if there is one, and `open` makes the result from that.
    pub(super) fn poll<T>(
        &self,
        name: &str,
        request: impl FnOnce(Option<&Fetched>) -> Result<(Fetched, T)>,
        from_disk: impl FnOnce() -> Option<Fetched>,
        open: impl FnOnce(&Fetched) -> Result<T>,
    ) -> Result<T> {
        let (before, started) = (self.polls.lock().get(name).cloned(), Instant::now());
        if let Some(poll) = before.as_ref().filter(|poll| self.every.is_none() || started < poll.due) {
            return open(&poll.last_good);
        }
        // The flow's own clock decides when it asks, and this only keeps it from asking twice in one round.
        let every = self.every.unwrap_or_default();
        let slack = every / 2;
        let reply = request(before.as_ref().map(|poll| &poll.last_good));
        let of_earlier_run = || {
            let last_good = (reply.is_err() && self.every.is_some()).then(from_disk)??;
            Some(Poll { last_good, good_at: started, due: started, failures: 0 })
        };
        let before = before.or_else(of_earlier_run);
        let (poll, opened) = match (reply, before) {
            (Ok((last_good, opened)), _) => {
                (Poll { last_good, good_at: started, due: started + slack, failures: 0 }, opened)
            }
            (Err(error), Some(poll)) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::BadReply) => {
                let pause = (every * (1 << poll.failures.min(DOUBLINGS))).min(LONGEST_PAUSE.max(every));
                let asked = error.retry_after().unwrap_or_default();
                self.notices.lock().push(format!("{error}; trying again in {:?}", pause.max(asked)));
                let due = (started + pause - slack).max(Instant::now() + asked);
                let opened = open(&poll.last_good)?;
                (Poll { due, failures: poll.failures + 1, ..poll }, opened)
            }
            (Err(error), _) => return Err(error),
        };
        self.polls.lock().insert(name.into(), poll);
        Ok(opened)
    }
}

impl fmt::Debug for Polling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "every {:?}", self.every)
    }
}
