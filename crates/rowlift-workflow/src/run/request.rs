//! What a run is asked to do, and the values that follow from it.

use std::collections::BTreeMap;

use chrono::{SubsecRound, Utc};
use rowlift_core::{Error, Result, names};

use crate::link::Counts;
use crate::schedule::Time;
use crate::secrets::{is_secret, masked};
use crate::template::Values;
use crate::{Run, State, StepRun, Trigger, Workflow};

const STAMP: &str = "%Y%m%dT%H%M%SZ";

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub trigger: Trigger,
    /// When it was due, if not now.
    pub time: Option<Time>,
    pub params: BTreeMap<String, String>,
    /// From the workflow's folder.
    pub file: Option<String>,
    /// Leave an unfinished run as it is, and start from the first step.
    pub fresh: bool,
    /// Try a failed step again without end.
    pub persists: bool,
}

impl Request {
    /// Whether to go on from this run, the workflow's latest.
    pub(super) fn continues(&self, workflow: &Workflow, latest: &Run) -> Result<bool> {
        if self.fresh || latest.state == State::Succeeded {
            return Ok(false);
        }
        let is_done = |step: &StepRun| step.state == State::Succeeded && step.name != crate::file::ON_FAILURE;
        let has_left_nothing = latest.state == State::Failed && !latest.steps.iter().any(is_done);
        let is_manual = self.trigger == Trigger::Manual;
        if is_manual && self.differs_from(workflow, latest) && !has_left_nothing {
            return Err(Error::new(format!("run {} is unfinished, and has other values", latest.number))
                .fix("finish it by running without them, or give it up with --fresh"));
        }
        let is_withdrawn = latest.file.as_ref().is_some_and(|file| !workflow.folder().join(file).exists());
        // A schedule must not be stuck with a value that somebody mistyped.
        let is_replaced = if is_manual { self.differs_from(workflow, latest) } else { !latest.params.is_empty() };
        Ok(!(has_left_nothing && (is_withdrawn || is_replaced)))
    }

    fn differs_from(&self, workflow: &Workflow, run: &Run) -> bool {
        let before = |name: &String| {
            run.params.get(name).cloned().or_else(|| Some(masked(name, workflow.params.get(name)?.as_ref()?)))
        };
        self.masked_params().into_iter().any(|(name, value)| before(&name) != Some(value))
            || self.file.as_ref().is_some_and(|file| run.file.as_ref() != Some(file))
            || self.time.is_some_and(|time| time != run.time)
    }

    fn masked_params(&self) -> BTreeMap<String, String> {
        self.params.iter().map(|(name, value)| (name.clone(), masked(name, value))).collect()
    }

    pub(super) fn run(&self, workflow: &Workflow, earlier: Option<&Run>) -> Run {
        let started = Utc::now().trunc_subsecs(3);
        let time = self.time.unwrap_or(started).trunc_subsecs(0);
        let own = || {
            (format!("{}-{:08x}", time.format(STAMP), fastrand::u32(..)), time, self.masked_params(), self.file.clone())
        };
        let (id, time, params, file) =
            earlier.map_or_else(own, |run| (run.id.clone(), run.time, run.params.clone(), run.file.clone()));
        Run {
            number: 0,
            id,
            workflow: workflow.name.clone(),
            path: workflow.key(),
            trigger: self.trigger,
            resumes: earlier.map(|run| run.number),
            time,
            params,
            file,
            state: State::Running,
            started,
            ended: None,
            seconds: 0.0,
            counts: Counts::default(),
            error: None,
            steps: workflow.steps.iter().map(|step| StepRun::new(&step.name, step.kind)).collect(),
        }
    }

    pub(super) fn values(&self, workflow: &Workflow, run: &Run) -> Result<Values> {
        let declared: Vec<&String> = workflow.params.keys().collect();
        if let Some(name) = self.params.keys().find(|name| !declared.contains(name)) {
            return Err(Error::new(format!("{} has no parameter called {name}", workflow.name)).fix(
                names::nearest(name, &declared)
                    .map_or("list it under `params`".into(), |own| format!("did you mean {own}?")),
            ));
        }
        if workflow.takes_file() && run.file.is_none() {
            return Err(Error::new(format!("each run of {} is for one file", workflow.name))
                .fix("name it with --file, or let `rowlift serve` watch for it"));
        }
        let mut values = BTreeMap::new();
        for (name, default) in &workflow.params {
            if !self.params.contains_key(name) && run.params.get(name).is_some_and(|value| is_secret(name, value)) {
                return Err(Error::new(format!("the unfinished run had a secret in {name}, which is not stored"))
                    .fix(format!("run it with --param {name}=VALUE again, or give it up with --fresh")));
            }
            let value = self.params.get(name).or(run.params.get(name)).or(default.as_ref()).ok_or_else(|| {
                Error::new(format!("the parameter {name} has no value"))
                    .fix(format!("add --param {name}=VALUE, or give it a default"))
            })?;
            values.insert(name.clone(), value.clone());
        }
        values.extend([
            ("run.id".into(), run.id.clone()),
            ("run.time".into(), run.time.format("%Y-%m-%dT%H:%M:%SZ").to_string()),
            ("run.stamp".into(), run.time.format(STAMP).to_string()),
            ("run.date".into(), run.time.with_timezone(&workflow.zone).date_naive().to_string()),
            ("run.workflow".into(), workflow.name.clone()),
        ]);
        values.extend(run.file.clone().map(|file| ("run.file".into(), file)));
        Ok(Values(values))
    }

    /// With a stand-in for the file that only a real run has.
    pub(super) fn for_trial(&self, workflow: &Workflow) -> Request {
        let stand_in = || workflow.watch.as_ref().map_or("./FILE".into(), |glob| format!("./{glob}"));
        Request { file: self.file.clone().or(workflow.takes_file().then(stand_in)), ..self.clone() }
    }
}
