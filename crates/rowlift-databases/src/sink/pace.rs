//! How much a bulk statement takes, and whether more connections than one help.
//!
//! Where loads into a table without a key all fight for its last page, two connections are faster than one on some
//! machines and slower on others. So the load starts on one, tries several, and keeps what measured faster.

use parking_lot::Mutex;

/// A server reports a bad row only when its statement ends, so a statement takes this much and no more.
const STATEMENT_BYTES: usize = 48 << 20;
const TRIAL_BYTES: usize = 8 << 20;

pub struct Pace(Mutex<State>);

struct State {
    phase: Phase,
    workers: usize,
}

#[derive(Clone, Copy)]
enum Phase {
    TryingOne,
    /// One connection alone took this many bytes a second.
    TryingAll(f64),
    Settled {
        parallel: bool,
    },
}

impl Pace {
    pub fn new(may_collide: bool) -> Self {
        Self(Mutex::new(State {
            phase: if may_collide { Phase::TryingOne } else { Phase::Settled { parallel: true } },
            workers: 0,
        }))
    }

    /// Counts a worker, and tells whether it is the first.
    pub fn join(&self) -> bool {
        let mut state = self.0.lock();
        state.workers += 1;
        state.workers == 1
    }

    pub fn is_parallel(&self) -> bool {
        matches!(self.0.lock().phase, Phase::TryingAll(_) | Phase::Settled { parallel: true })
    }

    pub fn statement_bytes(&self) -> usize {
        if matches!(self.0.lock().phase, Phase::Settled { .. }) { STATEMENT_BYTES } else { TRIAL_BYTES }
    }

    /// Takes the rate of a finished statement. Only one on a further connection surely ran beside the others.
    pub fn record(&self, rate: f64, is_helper: bool) {
        let mut state = self.0.lock();
        state.phase = match state.phase {
            _ if state.workers < 2 => Phase::Settled { parallel: true },
            Phase::TryingOne => Phase::TryingAll(rate),
            Phase::TryingAll(alone) if is_helper => {
                Phase::Settled { parallel: rate * state.workers as f64 > alone * 1.1 }
            }
            phase => phase,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn further_connections_stay_only_if_together_they_are_faster() {
        for (each, stays) in [(80.0, true), (45.0, false)] {
            let pace = Pace::new(true);
            assert!(pace.join() && !pace.join() && !pace.is_parallel());
            pace.record(100.0, false);
            assert!(pace.is_parallel());
            pace.record(each, true);
            assert_eq!(pace.is_parallel(), stays);
        }
    }
}
