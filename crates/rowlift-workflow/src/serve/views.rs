//! What the API says about workflows.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use rowlift_core::Result;
use serde::Serialize;

use super::Server;
use super::served::Served;
use crate::history::Glance;
use crate::link::{Failure, Pulse};
use crate::meters::{SAMPLE_SECONDS, Sample};
use crate::schedule::Time;
use crate::secrets::masked;
use crate::{Kind, Run, State, Workflow};

const RECENT_RUNS: u32 = 20;
const RECENT_SECONDS: i64 = 300;

#[derive(Serialize)]
pub struct Overview {
    version: &'static str,
    now: Time,
    pub workflows: Vec<Summary>,
}

#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    #[serde(skip)]
    pub key: String,
    #[serde(skip)]
    pub workflow: Option<Arc<Workflow>>,
    description: Option<String>,
    /// `invalid`, `paused`, `live`, `retrying`, `idle`, or the state of the latest run.
    state: &'static str,
    pub live: bool,
    pub paused: bool,
    pub problem: Option<Failure>,
    schedule: Option<String>,
    schedule_in_words: Option<String>,
    watch: Option<String>,
    pub next_run: Option<Time>,
    pub lag_seconds: Option<f64>,
    pub last_run: Option<Run>,
    /// The latest first.
    recent: Vec<Glance>,
    sample_seconds: i64,
    samples: Vec<Sample>,
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    summary: Summary,
    now: Time,
    /// Each with its default.
    params: BTreeMap<String, Option<String>>,
    steps: Vec<StepView>,
}

#[derive(Serialize)]
struct StepView {
    name: String,
    kind: Kind,
    live: bool,
    after: Vec<String>,
    summary: String,
    pulse: Option<Pulse>,
}

impl Summary {
    /// All that needs no history.
    fn of(served: &Served) -> Self {
        let workflow = served.workflow.as_deref();
        let schedule = workflow.and_then(|workflow| workflow.schedule.as_ref());
        Self {
            name: served.name.clone(),
            key: served.key.clone(),
            workflow: served.workflow.clone(),
            description: workflow.and_then(|workflow| workflow.description.clone()),
            state: "idle",
            live: workflow.is_some_and(Workflow::is_live),
            paused: served.is_paused,
            problem: served.problem.clone(),
            schedule: schedule.map(|schedule| schedule.text.clone()),
            schedule_in_words: schedule.map(|schedule| schedule.in_words()),
            watch: workflow.and_then(|workflow| workflow.watch.clone()),
            next_run: served.next_run(),
            lag_seconds: None,
            last_run: None,
            recent: Vec::new(),
            sample_seconds: SAMPLE_SECONDS,
            samples: Vec::new(),
        }
    }

    fn complete(mut self, server: &Server, samples_since: i64) -> Result<Self> {
        self.last_run = server.runner.history.latest(&self.key)?;
        self.recent = server.runner.history.glances(&self.key, RECENT_RUNS)?;
        (self.lag_seconds, self.samples) = server.runner.meters.with(&self.key, |meter| {
            (meter.lag_seconds(), meter.samples.iter().filter(|sample| sample.time >= samples_since).copied().collect())
        });
        let is_retrying = |run: &Run| run.steps.iter().any(|step| step.error.is_some() && step.state != State::Failed);
        self.state = match self.last_run.as_ref().map(|run| (run.state, is_retrying(run))) {
            Some((State::Running, true)) => "retrying",
            Some((State::Running, false)) if self.lag_seconds.is_some() && self.live => "live",
            Some((State::Running, false)) => "running",
            _ if self.workflow.is_none() => "invalid",
            _ if self.paused => "paused",
            Some((state, _)) => state.name(),
            None => "idle",
        };
        Ok(self)
    }
}

impl Server {
    pub(super) fn overview(&self) -> Result<Overview> {
        self.runner.history.close_abandoned()?;
        let (now, all): (_, Vec<_>) = (Utc::now(), self.workflows.lock().values().map(Summary::of).collect());
        let workflows = all.into_iter().map(|summary| summary.complete(self, now.timestamp() - RECENT_SECONDS));
        Ok(Overview { version: env!("CARGO_PKG_VERSION"), now, workflows: workflows.collect::<Result<_>>()? })
    }

    pub(super) fn detail(&self, name: &str) -> Result<Option<Detail>> {
        self.runner.history.close_abandoned()?;
        let Some(summary) = self.workflows.lock().get(name).map(Summary::of) else { return Ok(None) };
        let mut pulses = self.runner.meters.with(&summary.key, |meter| meter.pulses.clone());
        let (mut params, mut steps) = (BTreeMap::new(), Vec::new());
        if let Some(workflow) = &summary.workflow {
            for (name, default) in &workflow.params {
                params.insert(name.clone(), default.as_ref().map(|value| masked(name, value)));
            }
            steps.extend(workflow.steps.iter().map(|step| StepView {
                name: step.name.clone(),
                kind: step.kind,
                live: step.is_live(),
                after: workflow.names_of(&step.after),
                summary: step.summary(),
                pulse: pulses.remove(&step.name),
            }));
        }
        Ok(Some(Detail { summary: summary.complete(self, 0)?, now: Utc::now(), params, steps }))
    }
}
