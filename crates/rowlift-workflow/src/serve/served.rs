//! One workflow of the folder: when its next run starts, and the run that is under way.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use rowlift_core::{Error, ErrorKind, Result, interrupt};

use super::arrivals::Arrivals;
use crate::file::Missed;
use crate::link::Failure;
use crate::run::{Brake, Inbox};
use crate::schedule::Time;
use crate::{Entry, Request, Run, Runner, State, Trigger, Workflow};

/// A run that starts later than this has been missed.
const PUNCTUAL: TimeDelta = TimeDelta::seconds(60);
/// The wait after a run could not begin.
const SETBACK: TimeDelta = TimeDelta::seconds(10);

pub struct Served {
    pub name: String,
    pub key: String,
    /// The last version that passed its check.
    pub workflow: Option<Arc<Workflow>>,
    /// Why the file as it is now does not, or why the last run could not begin.
    pub problem: Option<Failure>,
    pub is_paused: bool,
    pub is_removed: bool,
    pub active: Option<Active>,
    /// The first scheduled time that has had no run.
    due: Option<Time>,
    /// Nothing starts by itself before this.
    held_until: Option<Time>,
    /// A scheduled time that stays due after a failure waits for the next.
    retry_at: Option<Time>,
    is_broken: bool,
    needs_recovery: bool,
    arrivals: Arrivals,
}

pub struct Active {
    pub brake: Brake,
    pub thread: JoinHandle<Result<Run>>,
    trigger: Trigger,
    is_live: bool,
}

impl Served {
    pub fn new(name: &str, path: &Path) -> Self {
        Self {
            name: name.into(),
            key: path.display().to_string(),
            workflow: None,
            problem: None,
            is_paused: false,
            is_removed: false,
            active: None,
            due: None,
            held_until: None,
            retry_at: None,
            is_broken: false,
            needs_recovery: false,
            arrivals: Arrivals::default(),
        }
    }

    /// A run under way keeps the version that it began with, unless it would never end.
    pub fn replace(&mut self, loaded: Result<Workflow>, runner: &Runner) {
        self.is_removed = false;
        let taken = loaded.and_then(|workflow| {
            self.is_paused = runner.history.is_paused(&self.key)?;
            let was_interrupted = runner.history.latest(&self.key)?.is_some_and(|run| run.state == State::Interrupted);
            self.needs_recovery |= was_interrupted && self.workflow.is_none();
            (self.workflow, self.held_until, self.retry_at) = (Some(Arc::new(workflow)), None, None);
            self.read_schedule(runner)
        });
        self.is_broken = taken.is_err();
        if let Err(error) = taken {
            return self.complain("workflow_invalid", error, runner);
        }
        self.problem = None;
        self.arrivals.try_again();
        self.stop_if_live();
        (runner.log)(Entry::new("workflow_loaded", "loaded").of(&self.name));
    }

    pub fn remove(&mut self) {
        self.is_removed = true;
        self.stop_if_live();
    }

    fn stop_if_live(&self) {
        self.active
            .iter()
            .filter(|active| active.is_live)
            .for_each(|active| active.brake.stop(State::Stopped, Duration::ZERO));
    }

    fn complain(&mut self, event: &'static str, error: Error, runner: &Runner) {
        let failure = Failure::from(error);
        if self.problem.as_ref() != Some(&failure) {
            (runner.log)(Entry::failure(event, failure.clone()).of(&self.name));
        }
        if !self.is_broken || event == "workflow_invalid" {
            self.problem = Some(failure);
        }
    }

    fn read_schedule(&mut self, runner: &Runner) -> Result<()> {
        self.due = match self.workflow.as_ref().and_then(|workflow| workflow.schedule.as_ref()) {
            Some(schedule) => schedule.after(runner.history.served_until(&self.key, schedule)?),
            None => None,
        };
        Ok(())
    }

    pub fn next_run(&self) -> Option<Time> {
        self.due.filter(|_| !self.is_paused).map(|due| due.max(self.retry_at.unwrap_or(due)))
    }

    /// A run under way goes on, unless it is a live flow.
    pub fn set_paused(&mut self, is_paused: bool, runner: &Runner) -> Result<()> {
        runner.history.set_paused(&self.key, is_paused)?;
        let was_paused = std::mem::replace(&mut self.is_paused, is_paused);
        if is_paused {
            self.stop_if_live();
        } else if was_paused && self.workflow.as_ref().is_some_and(|workflow| workflow.missed != Missed::All) {
            self.pass_over(Utc::now(), runner)?;
        }
        let event = if is_paused { "workflow_paused" } else { "workflow_resumed" };
        (runner.log)(Entry::new(event, event.trim_start_matches("workflow_")).of(&self.name));
        Ok(())
    }

    fn pass_over(&mut self, until: Time, runner: &Runner) -> Result<()> {
        if let Some(due) = self.due.filter(|&due| due <= until) {
            (runner.log)(
                Entry::warning("runs_missed", format!("the runs from {due} until now are passed over")).of(&self.name),
            );
            runner.history.pass_over(&self.key, until)?;
        }
        self.read_schedule(runner)
    }

    pub fn tick(&mut self, runner: &Arc<Runner>, now: Time) {
        let mut advance = || {
            if let Some(active) = self.active.take_if(|active| active.thread.is_finished()) {
                self.reap(active, runner, now)?;
            }
            let is_held = self.is_paused || self.is_removed || self.held_until.is_some_and(|until| now < until);
            if let Some(request) =
                (self.active.is_none() && !is_held).then(|| self.request(runner, now)).transpose()?.flatten()
            {
                self.start(request, runner)?;
            }
            Ok(())
        };
        if let Err(error) = advance() {
            self.held_until = Some(now + SETBACK);
            self.complain("run_refused", error, runner);
        }
    }

    fn reap(&mut self, Active { thread, trigger, .. }: Active, runner: &Runner, now: Time) -> Result<()> {
        let outcome = thread.join().unwrap_or_else(|_| Err(Error::new("the run crashed").fix("please report this")));
        let (has_succeeded, workflow) =
            (outcome.as_ref().is_ok_and(|run| run.state == State::Succeeded), self.workflow.clone());
        self.arrivals.run_has_ended(has_succeeded);
        self.read_schedule(runner)?;
        match outcome {
            // Whoever asked has had the answer.
            Err(_) if trigger == Trigger::Manual => return Ok(()),
            Err(error) => {
                self.needs_recovery |= trigger == Trigger::Recovery;
                self.arrivals.try_again();
                if error.kind() != ErrorKind::Raced {
                    return Err(error);
                }
                self.held_until = Some(now + SETBACK);
            }
            Ok(run) => {
                self.problem.take_if(|_| !self.is_broken);
                let schedule = workflow.as_ref().and_then(|workflow| workflow.schedule.as_ref());
                self.retry_at = schedule.filter(|_| !has_succeeded).and_then(|schedule| schedule.after(now));
                self.held_until = (run.trigger == Trigger::Live && run.state == State::Failed).then_some(now + SETBACK);
            }
        }
        if workflow.is_some_and(|workflow| workflow.missed == Missed::Skip) {
            self.pass_over(now, runner)
        } else {
            Ok(())
        }
    }

    fn request(&mut self, runner: &Runner, now: Time) -> Result<Option<Request>> {
        let Some(workflow) = self.workflow.clone() else { return Ok(None) };
        if workflow.is_live() {
            return Ok(Some(Request { trigger: Trigger::Live, ..Request::default() }));
        }
        if std::mem::take(&mut self.needs_recovery)
            && runner.history.latest(&self.key)?.is_some_and(|run| run.state == State::Interrupted)
        {
            return Ok(Some(Request { trigger: Trigger::Recovery, ..Request::default() }));
        }
        if let Some(schedule) = workflow.schedule.as_ref().filter(|_| self.next_run().is_some_and(|next| next <= now)) {
            let time = if workflow.missed == Missed::All { self.due } else { schedule.at_or_before(now).max(self.due) };
            if workflow.missed != Missed::Skip || time.is_some_and(|time| now - time <= PUNCTUAL) {
                return Ok(Some(Request { trigger: Trigger::Schedule, time, ..Request::default() }));
            }
            self.pass_over(now, runner)?;
        }
        self.arrivals.due(&workflow, &runner.history)
    }

    /// The receiver gets the run's number, or why it could not begin.
    pub fn start(&mut self, request: Request, runner: &Arc<Runner>) -> Result<Receiver<Result<i64>>> {
        let Some(workflow) = self.workflow.clone().filter(|_| !self.is_removed) else {
            return Err(Error::new(format!("{} has not passed its check", self.name)).fix("mend its file"));
        };
        interrupt::check().map_err(|_| Error::of(ErrorKind::Raced, "the server is stopping"))?;
        if let Some(ended) = self.active.take_if(|active| active.thread.is_finished()) {
            self.reap(ended, runner, Utc::now())?;
        }
        if self.active.is_some() {
            return Err(
                Error::of(ErrorKind::Raced, format!("a run of {} is under way", self.name)).fix("wait for its end")
            );
        }
        let ((brake, inbox), (answer, answered), runner) = (Inbox::new(), channel(), runner.clone());
        let (trigger, is_live) = (request.trigger, workflow.is_live());
        let thread = std::thread::spawn(move || {
            let request = Request { persists: is_live, ..request };
            let outcome = runner.run_with(&workflow, &request, inbox, |run| drop(answer.send(Ok(run.number))));
            outcome.inspect_err(|error| drop(answer.send(Err(error.clone()))))
        });
        self.active = Some(Active { brake, thread, trigger, is_live });
        Ok(answered)
    }
}
