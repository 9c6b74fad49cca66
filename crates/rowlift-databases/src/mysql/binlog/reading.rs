//! Cuts the log into pieces, and decides when a position is worth storing.

use std::time::{Duration, Instant};

use rowlift_core::change_log::{Commit, End, Piece, needs_reload};
use rowlift_core::{Error, Result};

use super::position::{Place, Position};
use super::replay::{Replay, Step};
use super::stream::Stream;
use super::transaction::Transaction;

/// After so much of other tables' changes the position moves on. It is far more than storing a position logs, so a
/// target on the same server comes to rest.
const WORTH_SKIPPING: u64 = 16 << 20;

pub struct Reading {
    stream: Stream,
    /// The end of the log at the start.
    goal: Place,
    /// The end of the last whole transaction, and the tables' shape there.
    reached: (Place, u64),
    /// What the last piece said.
    told: Place,
    has_told_of_goal: bool,
    /// The weight of the whole transactions that are gathered, and the time of the last.
    gathered: Option<(usize, i64)>,
    /// It comes after them.
    failure: Option<Error>,
}

impl Reading {
    pub fn new(stream: Stream, goal: Place, shape: u64) -> Self {
        let (reached, told) = ((stream.place.clone(), shape), stream.place.clone());
        Self { stream, goal, reached, told, has_told_of_goal: false, gathered: None, failure: None }
    }

    pub fn next(&mut self, replay: &mut Replay, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (deadline, mut read) = (Instant::now() + wait, 0);
        loop {
            if let Some(large) = replay.open.as_mut().filter(|open| open.weight >= bytes && open.xa.is_none()) {
                if self.gathered.is_some() {
                    return self.commit(replay).map(Some);
                }
                large.pass_on(&mut replay.gather, &mut replay.spelling)?;
                return replay.gather.piece(End::Open).map(Some);
            }
            let has_enough = read >= 16 * bytes || self.gathered.is_some_and(|(weight, _)| weight >= bytes);
            if has_enough || !self.stream.has_arrived() {
                if self.is_due(replay) {
                    return self.commit(replay).map(Some);
                }
                let left = deadline.saturating_duration_since(Instant::now());
                if has_enough || (read > 0 && left.is_zero()) || !self.stream.wait(left)? {
                    return Ok(None);
                }
            }
            let event = self.stream.next().and_then(|event| {
                read += event.as_ref().map_or(0, |event| event.body.len());
                event.map_or(Ok(Step::Within), |event| replay.apply(&event))
            });
            match event {
                Ok(step) => self.take(step, replay)?,
                Err(error) if self.gathered.is_none() => return Err(error),
                Err(error) => {
                    self.failure = Some(error);
                    return self.commit(replay).map(Some);
                }
            }
        }
    }

    fn take(&mut self, step: Step, replay: &mut Replay) -> Result<()> {
        let change = match step {
            Step::Within => return Ok(()),
            Step::Between(None) => None,
            Step::Between(Some(ended)) if ended.is_forgotten => {
                return Err(needs_reload("an XA transaction was too large to keep until its commit"));
            }
            Step::Between(Some(mut ended)) => {
                let weight = ended.pass_on(&mut replay.gather, &mut replay.spelling)?;
                ended.has_passed_on_rows().then_some((weight, ended.time))
            }
            Step::Truncated(table, time) => {
                replay.gather.begin(time);
                replay.gather.clear(table).map(|()| Some((0, time)))?
            }
        };
        if let Some((weight, time)) = change {
            self.gathered = Some((self.gathered.map_or(0, |(before, _)| before) + weight, time));
        }
        self.reached = (self.stream.place.clone(), replay.tables.shape);
        Ok(())
    }

    fn is_due(&self, replay: &Replay) -> bool {
        let place = &self.reached.0;
        // A file that no position names may be purged.
        let has_moved_far = place.file != self.told.file || place.offset >= self.told.offset + WORTH_SKIPPING;
        (self.gathered.is_some() || has_moved_far || (!self.has_told_of_goal && place.has_reached(&self.goal)))
            && !replay.open.as_ref().is_some_and(Transaction::has_passed_on_rows)
    }

    fn commit(&mut self, replay: &mut Replay) -> Result<Piece> {
        let (place, shape) = &self.reached;
        self.told.clone_from(place);
        self.has_told_of_goal |= place.has_reached(&self.goal);
        let position = Position::text(place, replay.tables.all.len(), *shape, replay.gather.time().unwrap_or_default());
        let time = self.gathered.take().map(|(_, time)| time);
        replay.gather.piece(End::Commit(Commit { position, time, has_caught_up: self.has_told_of_goal }))
    }
}
