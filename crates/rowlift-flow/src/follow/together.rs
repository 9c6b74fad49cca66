//! Several logs as one. Each is read ahead by a thread of its own, and what has gathered is handed on in one piece, so
//! the slower the target, the larger the sets that it gets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rowlift_core::change_log::{ChangeLog, Commit, End, Logged, Piece, Snapshot, needs_reload};
use rowlift_core::{Error, Result, Table, Wishes};

/// How long an idle thread sleeps before it looks whether it should stop.
pub const WAIT: Duration = Duration::from_millis(250);
const READ_BYTES: usize = 1 << 20;

pub struct Together {
    /// Until they are started.
    logs: Vec<Box<dyn ChangeLog>>,
    tables: Vec<Logged>,
    /// For each table, its log and its position in that.
    places: Vec<(usize, usize)>,
    shared: Arc<Shared>,
    readers: Vec<JoinHandle<()>>,
    /// The log whose transaction has been handed on in part.
    open: Option<usize>,
}

pub struct Shared {
    queues: Mutex<Vec<Queue>>,
    changed: Condvar,
    /// How much of each log may be read ahead.
    room: usize,
    /// Reading ends once a log has caught up.
    catches_up: bool,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<(Piece, usize)>,
    bytes: usize,
    failure: Option<Error>,
    /// The last commit that was handed on.
    given: Commit,
    stored: String,
    is_acknowledged: bool,
    is_closed: bool,
}

impl Together {
    pub fn new(logs: Vec<Box<dyn ChangeLog>>, places: Vec<(usize, usize)>, room: usize, catches_up: bool) -> Self {
        let all: Vec<Vec<Logged>> = logs.iter().map(|log| log.tables()).collect();
        let queues = Mutex::new(logs.iter().map(|_| Queue::default()).collect());
        Self {
            tables: places.iter().map(|&(log, table)| all[log][table].clone()).collect(),
            shared: Arc::new(Shared { queues, changed: Condvar::new(), room, catches_up }),
            logs,
            places,
            readers: Vec::new(),
            open: None,
        }
    }

    pub fn watcher(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    /// Takes a log's pieces up to their last commit, or else all of them, within `room` if one fits.
    fn take(&self, log: usize, queue: &mut Queue, room: &mut usize, into: &mut Piece) {
        let mut bytes = 0;
        let fits = |(_, size): &&(Piece, usize)| {
            bytes += size;
            bytes - size < *room
        };
        let within: Vec<_> = queue.pieces.iter().take_while(fits).collect();
        let count = within
            .iter()
            .rposition(|(piece, _)| matches!(piece.end, End::Commit(_)))
            .map_or(within.len(), |last| last + 1);
        let mut outer = vec![0; self.places.len()];
        self.places
            .iter()
            .enumerate()
            .filter(|(_, (own, _))| *own == log)
            .for_each(|(index, &(_, table))| outer[table] = index);
        for (piece, size) in queue.pieces.drain(..count) {
            (queue.bytes, *room) = (queue.bytes - size, room.saturating_sub(size));
            into.changes.extend(piece.changes.into_iter().map(|(table, change)| (outer[table], change)));
            if let End::Commit(commit) = &piece.end {
                queue.given = Commit { time: commit.time.or(queue.given.time), ..commit.clone() };
            }
            into.end = piece.end;
        }
    }
}

impl Shared {
    /// The position in one log that the target has stored.
    pub fn stored(&self, log: usize) -> String {
        self.queues.lock()[log].stored.clone()
    }

    fn read(&self, index: usize, mut log: Box<dyn ChangeLog>) -> Result<()> {
        let mut is_done = false;
        loop {
            let mut queues = self.queues.lock();
            let is_idle =
                |queue: &Queue| queue.is_acknowledged && !queue.is_closed && (is_done || queue.bytes >= self.room);
            self.changed.wait_while(&mut queues, |queues| is_idle(&queues[index]));
            let queue = &mut queues[index];
            let stored = (!std::mem::replace(&mut queue.is_acknowledged, true)).then(|| queue.stored.clone());
            let is_closed = queue.is_closed;
            drop(queues);
            match stored {
                Some(position) => log.acknowledge(&position)?,
                None if is_closed => return Ok(()),
                None => {
                    let Some(piece) = log.next(READ_BYTES.min(self.room), WAIT)? else { continue };
                    is_done = self.catches_up && matches!(piece.end, End::Commit(Commit { has_caught_up: true, .. }));
                    // Even a piece without rows takes some memory.
                    let size = piece.bytes() + 1024 * (piece.changes.len() + 1);
                    let queue = &mut self.queues.lock()[index];
                    queue.bytes += size;
                    queue.pieces.push_back((piece, size));
                    self.changed.notify_all();
                }
            }
        }
    }
}

fn joined(positions: impl Iterator<Item = impl AsRef<str>>) -> String {
    serde_json::Value::from_iter(positions.map(|position| position.as_ref().to_string())).to_string()
}

impl ChangeLog for Together {
    fn tables(&self) -> Vec<Logged> {
        self.tables.clone()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let (mut all, mut positions): (Vec<Vec<_>>, _) = (Vec::new(), Vec::new());
        for log in &mut self.logs {
            let Snapshot { sources, position } = log.snapshot()?;
            all.push(sources.into_iter().map(Some).collect());
            positions.push(position);
        }
        let sources = self.places.iter().filter_map(|&(log, table)| all[log][table].take()).collect();
        Ok(Snapshot { sources, position: joined(positions.iter()) })
    }

    fn settle(&mut self, table: usize, wishes: &Wishes) -> Result<Table> {
        let (log, table) = self.places[table];
        self.logs.get_mut(log).ok_or_else(|| Error::new("the log has already been started"))?.settle(table, wishes)
    }

    fn start(&mut self, position: &str) -> Result<()> {
        let positions = serde_json::from_str::<Vec<String>>(position).ok().filter(|all| all.len() == self.logs.len());
        let positions = positions.ok_or_else(|| needs_reload("the flow has other inputs than before"))?;
        self.logs.iter_mut().zip(&positions).try_for_each(|(log, position)| log.start(position))?;
        for (index, (log, position)) in self.logs.drain(..).zip(positions).enumerate() {
            let given = Commit { position: position.clone(), ..Commit::default() };
            self.shared.queues.lock()[index] =
                Queue { given, stored: position, is_acknowledged: true, ..Queue::default() };
            let shared = self.shared.clone();
            self.readers.push(std::thread::spawn(move || {
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| shared.read(index, log)));
                let crashed = || Err(Error::new("reading the changes has crashed").fix("please report this"));
                shared.queues.lock()[index].failure = outcome.unwrap_or_else(|_| crashed()).err();
                shared.changed.notify_all();
            }));
        }
        Ok(())
    }

    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let (shared, open) = (self.shared.clone(), self.open);
        let has_turn = |log: usize| open.is_none_or(|open| open == log);
        let has_news =
            |(log, queue): (usize, &Queue)| has_turn(log) && (!queue.pieces.is_empty() || queue.failure.is_some());
        let mut queues = shared.queues.lock();
        shared.changed.wait_while_until(
            &mut queues,
            |queues| !queues.iter().enumerate().any(has_news),
            Instant::now() + wait,
        );
        if let Some(failure) = queues.iter().find_map(|queue| queue.failure.clone().filter(|_| queue.pieces.is_empty()))
        {
            return Err(failure);
        }
        let (mut piece, mut room, mut has_taken) = (Piece { changes: Vec::new(), end: End::Open }, bytes.max(1), false);
        // The log with the least goes first, so that a busy one cannot keep the others waiting.
        let mut turns: Vec<usize> =
            (0..queues.len()).filter(|&log| has_turn(log) && !queues[log].pieces.is_empty()).collect();
        turns.sort_by_key(|&log| queues[log].bytes);
        for log in turns {
            let is_whole = matches!(queues[log].pieces[0].0.end, End::Commit(_));
            if has_taken && (self.open.is_some() || room == 0 || !is_whole) {
                break;
            }
            self.take(log, &mut queues[log], &mut room, &mut piece);
            (has_taken, self.open) = (true, matches!(piece.end, End::Open).then_some(log));
        }
        shared.changed.notify_all();
        if let End::Commit(commit) = &mut piece.end {
            *commit = Commit {
                position: joined(queues.iter().map(|queue| &queue.given.position)),
                has_caught_up: queues.iter().all(|queue| queue.given.has_caught_up),
                time: queues.iter_mut().filter_map(|queue| queue.given.time.take()).min(),
            };
        }
        Ok(has_taken.then_some(piece))
    }

    fn acknowledge(&mut self, position: &str) -> Result<()> {
        let positions: Vec<String> = serde_json::from_str(position).unwrap_or_default();
        for (queue, position) in self.shared.queues.lock().iter_mut().zip(positions) {
            queue.is_acknowledged &= queue.stored == position;
            queue.stored = position;
        }
        self.shared.changed.notify_all();
        Ok(())
    }
}

impl Drop for Together {
    /// Waits until the last position has been acknowledged.
    fn drop(&mut self) {
        self.shared.queues.lock().iter_mut().for_each(|queue| queue.is_closed = true);
        self.shared.changed.notify_all();
        self.readers.drain(..).for_each(|reader| drop(reader.join()));
    }
}
