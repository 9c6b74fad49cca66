//! Spreads the chunks of a source's parts over worker threads.
//!
//! A worker takes a chunk, decodes it and writes it before it takes the next, so memory is one chunk a worker and a
//! slow target slows the reading. A worker prefers a part that nobody is reading, and otherwise shares one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::Scope;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Chunks, Error, ErrorKind, Result, interrupt};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub parts: usize,
    pub workers: usize,
    /// With 1, chunks are numbered in the source's order.
    pub open_parts: usize,
}

type Open<'a, C> = dyn Fn(usize) -> Result<Chunks<'a, C>> + Sync + 'a;
type Work<'a, C> = dyn Fn(&mut Feed<'_, C>) -> Result<()> + Sync + 'a;

/// Runs `work` on up to `shape.workers` threads until the chunks run out or one fails. A thread starts only when the
/// one before it has found work, so a tiny input needs one connection to its target. `abandon` is called on failure,
/// to wake workers that wait for each other.
///
/// Of several errors, the earliest in the input is returned.
pub fn run<'a, C: Send>(
    shape: Shape,
    open: &Open<'a, C>,
    work: &Work<'a, C>,
    abandon: &(dyn Fn() + Sync),
) -> Result<()> {
    let state = State { idle: Vec::new(), open: 0, next_part: 0, sequence: 0, workers: 1, stopped: false, error: None };
    let pump = Pump { shape, open, work, abandon, state: Mutex::new(state), changed: Condvar::new() };
    std::thread::scope(|scope| pump.work_on(scope));
    pump.state.into_inner().error.map_or(Ok(()), |(_, error)| Err(error))
}

/// One worker's supply of chunks.
pub struct Feed<'f, C> {
    take: &'f dyn Fn() -> Result<Option<(u64, C)>>,
    stop: &'f dyn Fn(),
    /// Where in the input this worker is, which ranks its error.
    sequence: u64,
}

impl<C> Feed<'_, C> {
    /// The next chunk with its number, or nothing when the input has ended or another worker has failed.
    pub fn take(&mut self) -> Result<Option<(u64, C)>> {
        self.sequence = u64::MAX;
        interrupt::check()?;
        let taken = (self.take)()?;
        if let Some((sequence, _)) = &taken {
            self.sequence = *sequence;
        }
        Ok(taken)
    }

    /// Ends the input early for every worker.
    pub fn stop(&self) {
        (self.stop)();
    }
}

struct Pump<'p, 'a, C> {
    shape: Shape,
    open: &'p Open<'a, C>,
    work: &'p Work<'a, C>,
    abandon: &'p (dyn Fn() + Sync),
    state: Mutex<State<'a, C>>,
    changed: Condvar,
}

struct State<'a, C> {
    /// Open parts that nobody is reading just now.
    idle: Vec<Chunks<'a, C>>,
    open: usize,
    next_part: usize,
    sequence: u64,
    workers: usize,
    stopped: bool,
    error: Option<((u8, u64), Error)>,
}

impl<'a, C: Send> Pump<'_, 'a, C> {
    fn work_on<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        let take = || {
            let taken = self.take()?;
            let mut state = self.state.lock();
            if taken.is_some() && state.workers < self.shape.workers {
                state.workers += 1;
                scope.spawn(|| self.work_on(scope));
            }
            Ok(taken)
        };
        let mut feed = Feed { take: &take, stop: &|| self.stop(), sequence: 0 };
        // A library that panics on a damaged file must not leave the other workers waiting.
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.work)(&mut feed)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::new("a worker thread crashed"))) {
            self.fail(feed.sequence, error);
        }
    }

    fn take(&self) -> Result<Option<(u64, C)>> {
        let mut state = self.state.lock();
        while !state.stopped {
            let unopened = state.next_part < self.shape.parts;
            let mut chunks = if unopened && state.open < self.shape.open_parts.min(state.workers) {
                let part = state.next_part;
                state.next_part += 1;
                state.open += 1;
                MutexGuard::unlocked(&mut state, || (self.open)(part))?
            } else if let Some(chunks) = state.idle.pop() {
                chunks
            } else if state.open > 0 {
                self.changed.wait(&mut state);
                continue;
            } else {
                break;
            };
            let next = MutexGuard::unlocked(&mut state, || chunks.next()).transpose()?;
            self.changed.notify_all();
            if let Some(chunk) = next {
                state.idle.push(chunks);
                state.sequence += 1;
                return Ok(Some((state.sequence - 1, chunk)));
            }
            drop(chunks);
            state.open -= 1;
        }
        Ok(None)
    }

    fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_all();
    }

    fn fail(&self, sequence: u64, error: Error) {
        let urgency = match error.kind() {
            ErrorKind::Interrupted => 0,
            // The other errors may be consequences of the wrong guess.
            ErrorKind::Misguess => 1,
            ErrorKind::Abandoned => 3,
            _ => 2,
        };
        self.stop();
        (self.abandon)();
        let mut state = self.state.lock();
        if state.error.as_ref().is_none_or(|(rank, _)| (urgency, sequence) < *rank) {
            state.error = Some(((urgency, sequence), error));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hundred_from<'a>(part: usize) -> Result<Chunks<'a, usize>> {
        Ok(Box::new((part * 100..(part + 1) * 100).map(Ok)))
    }

    fn collect(shape: Shape) -> Vec<(u64, usize)> {
        let all = Mutex::new(Vec::new());
        let work = |feed: &mut Feed<usize>| {
            while let Some(taken) = feed.take()? {
                all.lock().push(taken);
            }
            Ok(())
        };
        run(shape, &hundred_from, &work, &|| ()).unwrap();
        all.into_inner()
    }

    #[test]
    fn every_chunk_is_taken_once() {
        for (parts, workers, open_parts) in [(0, 2, 2), (1, 4, 4), (7, 3, 2), (7, 2, 9)] {
            let mut chunks: Vec<_> = collect(Shape { parts, workers, open_parts }).iter().map(|t| t.1).collect();
            chunks.sort();
            assert_eq!(chunks, (0..parts * 100).collect::<Vec<_>>());
        }
    }

    #[test]
    fn one_open_part_numbers_chunks_in_source_order() {
        let taken = collect(Shape { parts: 9, workers: 4, open_parts: 1 });
        assert!(taken.len() == 900 && taken.iter().all(|&(sequence, chunk)| sequence == chunk as u64));
    }

    #[test]
    fn the_earliest_error_wins() {
        let work = |feed: &mut Feed<usize>| {
            while let Some((_, chunk)) = feed.take()? {
                if chunk >= 150 {
                    return Err(Error::new(chunk.to_string()));
                }
            }
            Ok(())
        };
        let error = run(Shape { parts: 3, workers: 4, open_parts: 1 }, &hundred_from, &work, &|| ()).unwrap_err();
        assert_eq!(error.message(), "150");
    }
}
