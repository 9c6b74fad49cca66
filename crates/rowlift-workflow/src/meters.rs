//! What this process has seen of each workflow since it started, for the metrics and the plots.

use std::collections::{BTreeMap, VecDeque};

use chrono::Utc;
use parking_lot::Mutex;
use serde::Serialize;

use crate::State;
use crate::link::{Counts, Pulse};

pub const SAMPLE_SECONDS: i64 = 5;
const SAMPLES: usize = 720;

#[derive(Default)]
pub struct Meters(Mutex<BTreeMap<String, Meter>>);

#[derive(Clone, Default)]
pub struct Meter {
    /// Of the steps that are running.
    pub pulses: BTreeMap<String, Pulse>,
    pub rows: Counts,
    pub runs: BTreeMap<State, u64>,
    pub failed_attempts: u64,
    /// Only of the moments at which a live flow had something to tell.
    pub samples: VecDeque<Sample>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    /// The start, in seconds since 1970.
    pub time: i64,
    pub rows: u64,
    /// The greatest.
    pub lag_seconds: f64,
}

impl Meters {
    pub fn with<T>(&self, workflow: &str, look: impl FnOnce(&mut Meter) -> T) -> T {
        look(self.0.lock().entry(workflow.into()).or_default())
    }
}

impl Meter {
    pub fn sample(&mut self, rows: u64, lag_seconds: f64) {
        let time = Utc::now().timestamp() / SAMPLE_SECONDS * SAMPLE_SECONDS;
        match self.samples.back_mut().filter(|last| last.time == time) {
            Some(last) => (last.rows, last.lag_seconds) = (last.rows + rows, last.lag_seconds.max(lag_seconds)),
            None => self.samples.push_back(Sample { time, rows, lag_seconds }),
        }
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES));
    }

    pub fn lag_seconds(&self) -> Option<f64> {
        self.pulses.values().filter_map(|pulse| pulse.lag_seconds).reduce(f64::max)
    }
}
