//! Checks a workflow as a run would, and tells what that would do.

use chrono::Utc;
use rowlift_core::Result;
use serde::Serialize;

use super::Request;
use super::resume::Start;
use crate::history::History;
use crate::{Commands, Kind, Workflow};

#[derive(Serialize)]
pub struct Preview {
    pub workflow: String,
    pub schedule: Option<String>,
    /// In the workflow's zone.
    pub next_runs: Vec<String>,
    pub watch: Option<String>,
    pub resumes: Option<i64>,
    pub notes: Vec<String>,
    pub steps: Vec<PreviewedStep>,
}

#[derive(Serialize)]
pub struct PreviewedStep {
    pub name: String,
    pub kind: Kind,
    pub after: Vec<String>,
    /// The command's arguments or the script, without secrets.
    pub words: Vec<String>,
    pub retries: u32,
    pub timeout: Option<String>,
    pub kept: bool,
}

impl Workflow {
    pub fn preview(&self, request: &Request, commands: &Commands) -> Result<Preview> {
        let history = History::existing()?;
        let trial = || Start::new(self, &request.for_trial(self), commands, None);
        // Only an unfinished run can supply a file that is not given.
        let Start { run, plan, notes, .. } = match Start::new(self, request, commands, history.as_ref()) {
            Err(_) if self.takes_file() && request.file.is_none() => trial()?,
            start => start?,
        };
        let steps = self.steps.iter().zip(&plan.tasks).zip(&run.steps).map(|((step, task), record)| PreviewedStep {
            name: step.name.clone(),
            kind: step.kind,
            after: self.names_of(&step.after),
            words: task.call.words.iter().map(|word| plan.secrets.hide(word)).collect(),
            retries: step.retries,
            timeout: step.timeout.map(|timeout| humantime::format_duration(timeout).to_string()),
            kept: record.kept,
        });
        let next = |time: &_| self.schedule.as_ref()?.after(*time);
        let times = std::iter::successors(next(&Utc::now()), next).take(3);
        Ok(Preview {
            workflow: self.name.clone(),
            schedule: self.schedule.as_ref().map(|schedule| schedule.in_words()),
            next_runs: times.map(|time| time.with_timezone(&self.zone).to_string()).collect(),
            watch: self.watch.clone(),
            resumes: run.resumes,
            notes,
            steps: steps.collect(),
        })
    }

    /// A workflow that only a person starts is checked in full once it has their values.
    pub(crate) fn check(&self, commands: &Commands) -> Result<()> {
        let starts_itself = self.schedule.is_some() || self.watch.is_some() || self.is_live();
        if !starts_itself && self.params.values().any(Option::is_none) {
            return Ok(());
        }
        Start::new(self, &Request::default().for_trial(self), commands, None).map(drop)
    }

    pub(crate) fn names_of(&self, steps: &[usize]) -> Vec<String> {
        steps.iter().map(|&step| self.steps[step].name.clone()).collect()
    }
}
