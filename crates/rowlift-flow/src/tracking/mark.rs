//! A mark that commits with a load or a statement, so that a step of a workflow is applied once however it ends.

use std::path::PathBuf;

use rowlift_core::{At, Changes, Error, Mode, Position, Result, Sink, failpoint, stable_hash};
use rowlift_databases::{Connection, PROGRESS_TABLE, UserStatement};
use serde::{Deserialize, Serialize};

use super::store::{Store, VERSION, parse};
use crate::{Endpoint, Flow, Progress, Summary};

const PREFIX: &str = "step-";

/// A target keeps the last one of each step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub step: String,
    pub run: String,
    /// Names what was read.
    pub inputs: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    mark: Mark,
}

pub enum Applied<T> {
    Now(T),
    /// By an earlier attempt of the same run, from these inputs.
    Before(String),
}

pub fn is_mark(position: &Position) -> bool {
    position.flow.starts_with(PREFIX)
}

impl Mark {
    /// Copies, unless this run has done so.
    pub fn copy(&self, flow: &Flow, progress: &Progress) -> Result<Applied<Summary>> {
        let has_no_place = match &flow.target {
            // Only an append is worth a hidden file beside its target.
            Endpoint::Files(_) => flow.mode != Mode::Append || flow.target.has_wildcard(),
            Endpoint::Database { .. } => false,
        };
        // A flow with a position of its own repeats nothing.
        if has_no_place || flow.tracking.is_on() || flow.dry_run {
            return crate::copy(flow, progress).map(Applied::Now);
        }
        self.once(&flow.target, |mark| crate::copy(&Flow { mark: Some(mark), ..flow.clone() }, progress))
    }

    /// Runs a statement, unless this run has done so.
    pub fn execute(&self, connection: &Connection, statement: &UserStatement) -> Result<Applied<Changes>> {
        let target = Endpoint::Database { connection: Box::new(connection.clone()), table: None, is_quoted: false };
        self.once(&target, |mark| statement.run_once(connection, Some(&mark)))
    }

    /// As [`Tracker::offer`](super::Tracker::offer) does with a position.
    pub(crate) fn offer(flow: &Flow, sink: &mut dyn Sink) -> Option<(Position, PathBuf)> {
        match (flow.mark.clone().filter(|mark| !sink.store(mark))?, &flow.target) {
            (mark, Endpoint::Files(location)) => Some((mark, location.path.clone())),
            _ => None,
        }
    }

    fn once<T>(&self, target: &Endpoint, apply: impl FnOnce(Position) -> Result<T>) -> Result<Applied<T>> {
        let flow = format!("{PREFIX}{:016x}", stable_hash(&self.step));
        let look = || -> Result<(u64, Option<String>)> {
            let Some(position) = Store::open(target, false)?.read(Some(&flow))?.pop() else { return Ok((0, None)) };
            let Stored { mark, .. } = parse(&position.state).at("the step's mark")?;
            Ok((position.epoch, (mark.run == self.run).then_some(mark.inputs)))
        };
        let epoch = match look()? {
            (_, Some(inputs)) => return Ok(Applied::Before(inputs)),
            (epoch, None) => epoch + 1,
        };
        let state = serde_json::to_string(&Stored { version: VERSION, mark: self.clone() }).unwrap_or_default();
        failpoint::reach("step-before-commit");
        match apply(Position { flow: flow.clone(), epoch, state, items: Vec::new() }) {
            Ok(outcome) => {
                failpoint::reach("step-after-commit");
                Ok(Applied::Now(outcome))
            }
            // The commit's answer may have been lost, or a killed attempt's commit may have been on its way.
            Err(error) => look().ok().and_then(|(_, inputs)| inputs).map(Applied::Before).ok_or_else(|| advised(error)),
        }
    }
}

fn advised(error: Error) -> Error {
    if !error.message().contains(PROGRESS_TABLE) {
        return error;
    }
    Error::of(error.kind(), error.message()).fix(
        "that table keeps a step from being applied twice; let the user create and write it, or give the step \
         exactly_once: false",
    )
}
