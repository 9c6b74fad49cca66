use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

use crate::{Error, ErrorKind, Result};

/// Hands numbered items from many threads to one consumer in order, holding a bounded number of bytes.
pub struct InOrder<T, C> {
    state: Mutex<State<T, C>>,
    advanced: Condvar,
    max_bytes: usize,
}

struct State<T, C> {
    consumer: C,
    next: u64,
    waiting: BTreeMap<u64, (T, usize)>,
    waiting_bytes: usize,
    abandoned: bool,
}

impl<T, C> InOrder<T, C> {
    pub fn new(consumer: C, max_bytes: usize) -> Self {
        let state = State { consumer, next: 0, waiting: BTreeMap::new(), waiting_bytes: 0, abandoned: false };
        Self { state: Mutex::new(state), advanced: Condvar::new(), max_bytes }
    }

    /// Adds an item, and consumes every item whose turn has come. It blocks while the queue is full, except for the
    /// item that the others are waiting for.
    pub fn push(
        &self,
        sequence: u64,
        item: T,
        bytes: usize,
        mut consume: impl FnMut(&mut C, T) -> Result<()>,
    ) -> Result<()> {
        let mut guard = self.state.lock();
        while !guard.abandoned && sequence != guard.next && guard.waiting_bytes + bytes > self.max_bytes {
            self.advanced.wait(&mut guard);
        }
        let state = &mut *guard;
        if state.abandoned {
            return Err(Error::of(ErrorKind::Abandoned, "another worker failed"));
        }
        state.waiting.insert(sequence, (item, bytes));
        state.waiting_bytes += bytes;
        while let Some((item, bytes)) = state.waiting.remove(&state.next) {
            state.waiting_bytes -= bytes;
            consume(&mut state.consumer, item)?;
            state.next += 1;
            self.advanced.notify_all();
        }
        Ok(())
    }

    pub fn abandon(&self) {
        self.state.lock().abandoned = true;
        self.advanced.notify_all();
    }

    pub fn into_consumer(self) -> C {
        self.state.into_inner().consumer
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    #[test]
    fn items_from_many_threads_come_out_in_order_through_a_tiny_queue() {
        let queue = InOrder::new(Vec::new(), 2);
        let counter = AtomicU64::new(0);
        let work = || {
            while let sequence @ ..2000 = counter.fetch_add(1, Ordering::Relaxed) {
                let collect = |all: &mut Vec<u64>, item| {
                    all.push(item);
                    Ok(())
                };
                queue.push(sequence, sequence, 1, collect).unwrap();
            }
        };
        std::thread::scope(|scope| (0..5).for_each(|_| drop(scope.spawn(work))));
        assert_eq!(queue.into_consumer(), (0..2000).collect::<Vec<_>>());
    }

    #[test]
    fn abandoning_frees_a_blocked_thread() {
        let queue = InOrder::new((), 0);
        std::thread::scope(|scope| {
            let blocked = scope.spawn(|| queue.push(1, (), 1, |_, _| Ok(())));
            queue.abandon();
            assert_eq!(blocked.join().unwrap().unwrap_err().kind(), ErrorKind::Abandoned);
        });
    }
}
