//! What is remembered of a run. The API shows these as they are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::inputs::Inputs;
use crate::link::{Counts, Failure};
use crate::schedule::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Running,
    /// A step has failed, and will be tried again.
    Retrying,
    Succeeded,
    Failed,
    /// Its process was killed, or the server was shut down. The server takes it up when it starts.
    Interrupted,
    /// The user stopped it.
    Stopped,
    /// The run ended before the step's turn.
    Skipped,
}

impl State {
    pub fn name(self) -> &'static str {
        ["waiting", "running", "retrying", "succeeded", "failed", "interrupted", "stopped", "skipped"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trigger {
    #[default]
    Manual,
    Schedule,
    File,
    /// The server took up an interrupted run.
    Recovery,
    Live,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub number: i64,
    /// Shared by the runs that go on from one another, as are the time, the parameters and the file.
    pub id: String,
    pub workflow: String,
    pub path: String,
    pub trigger: Trigger,
    /// The number of the run that this one goes on from.
    pub resumes: Option<i64>,
    /// When it was due.
    pub time: Time,
    /// Those that were given, without secrets.
    pub params: BTreeMap<String, String>,
    pub file: Option<String>,
    pub state: State,
    pub started: Time,
    pub ended: Option<Time>,
    /// Up to when it was last stored.
    pub seconds: f64,
    /// Of the `copy` and `sql` steps that ran in it.
    #[serde(flatten)]
    pub counts: Counts,
    pub error: Option<Failure>,
    pub steps: Vec<StepRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRun {
    pub name: String,
    pub kind: Kind,
    pub state: State,
    /// It succeeded in an earlier run.
    pub kept: bool,
    pub attempts: u32,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    #[serde(flatten)]
    pub counts: Counts,
    pub error: Option<Failure>,
    /// The last lines that it printed.
    pub output: Vec<String>,
}

/// What the run that goes on from the latest one must know about a step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub round: u32,
    /// The inputs of each attempt that may have taken effect. After a success, those of the one that did.
    pub attempts: Vec<Inputs>,
}

impl StepRun {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            state: State::Waiting,
            kept: false,
            attempts: 0,
            started: None,
            ended: None,
            counts: Counts::default(),
            error: None,
            output: Vec::new(),
        }
    }
}

impl Run {
    /// Gives the run, and each step that has not ended, its last state.
    pub(crate) fn close(&mut self, state: State, time: Time) {
        (self.state, self.ended) = (state, Some(time));
        for step in &mut self.steps {
            step.state = match step.state {
                State::Waiting => State::Skipped,
                State::Running | State::Retrying => state,
                other => other,
            };
        }
    }
}
