//! The queue for SQLite's one write lock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Presence;
use crate::hana::error::{Code, Result};

/// How soon a waiting session notices that it should stop.
const PATIENCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct WriteLock {
    /// The holder comes first.
    queue: Mutex<VecDeque<i32>>,
    moved: Condvar,
}

impl WriteLock {
    pub fn acquire(&self, session: &Presence, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        let mut queue = self.queue.lock();
        queue.push_back(session.id);
        while queue[0] != session.id {
            let failure = if session.must_stop() {
                Code::CANCELLED
            } else if started.elapsed() >= timeout {
                Code::LOCK_TIMEOUT
            } else {
                self.moved.wait_for(&mut queue, PATIENCE);
                continue;
            };
            queue.retain(|id| *id != session.id);
            return failure.fail(format_args!("while waiting for connection {}", queue[0]));
        }
        Ok(())
    }

    pub fn release(&self, session: &Presence) {
        self.queue.lock().retain(|id| *id != session.id);
        self.moved.notify_all();
    }
}
