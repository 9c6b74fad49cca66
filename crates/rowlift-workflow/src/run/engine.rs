//! Starts each step when its turn has come, and tries again, times out and stops. One thread does it for a run.

use std::time::{Duration, Instant};

use chrono::{SubsecRound, Utc};
use rowlift_core::{Error, Result};

use super::attempt::Attempt;
use super::resume::Start;
use super::{Inbox, Runner};
use crate::history::Memory;
use crate::link::{Counts, Failure};
use crate::plan::{Plan, Task};
use crate::process::Heard;
use crate::{Entry, Kind, Run, State, StepRun, Workflow};

/// How often a step looks for a free place or connection.
const POOL_POLL: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
/// Also how long a live flow must have run for its failures to be forgotten.
const LONGEST_LIVE_BACKOFF: Duration = Duration::from_secs(60);

const START_OVER: &str = "to do the steps that succeeded earlier again too, run with --fresh, or choose Start over";

pub enum Event {
    Step(usize, Heard),
    Stop { state: State, grace: Duration },
}

#[derive(Default)]
pub struct Slot {
    pub attempt: Option<Attempt>,
    not_before: Option<Instant>,
    /// In a row.
    failures: u32,
}

pub struct Engine<'a> {
    pub runner: &'a Runner,
    pub workflow: &'a Workflow,
    pub plan: Plan,
    pub run: Run,
    pub memories: Vec<Memory>,
    pub slots: Vec<Slot>,
    pub inbox: Inbox,
    persists: bool,
    /// The state to end in.
    stopping: Option<State>,
    /// The step that `on_failure` has yet to hear of.
    alarm: Option<usize>,
}

impl<'a> Engine<'a> {
    pub fn new(runner: &'a Runner, workflow: &'a Workflow, start: Start, inbox: Inbox, persists: bool) -> Self {
        let Start { mut run, plan, memories, notes, unread } = start;
        for (record, _) in run.steps.iter_mut().zip(&workflow.steps).filter(|(_, step)| step.is_handler()) {
            record.state = State::Skipped;
        }
        let slots = workflow.steps.iter().map(|_| Slot::default()).collect();
        let engine =
            Self { runner, workflow, plan, run, memories, slots, inbox, persists, stopping: None, alarm: None };
        let origin = engine
            .run
            .resumes
            .map_or("begins".into(), |earlier| format!("goes on from run {earlier}, for {}", engine.run.time));
        engine.tell(None, Entry::new("run_started", format!("run {} {origin}", engine.run.number)));
        notes.into_iter().for_each(|note| engine.tell(None, Entry::new("step_stale", note)));
        if let Some(file) = unread {
            let message = format!("{} is newer than what this run has read, so it is left to the next", file.display());
            engine.tell(None, Entry::warning("file_left", message));
        }
        for step in (0..workflow.steps.len()).filter(|&step| engine.run.steps[step].kept) {
            engine.tell(Some(step), Entry::new("step_kept", "succeeded earlier"));
        }
        engine
    }

    pub fn tell(&self, step: Option<usize>, entry: Entry) {
        let step = step.map(|step| self.run.steps[step].name.clone());
        (self.runner.log)(Entry { run: Some(self.run.number), step, ..entry.of(&self.workflow.name) });
    }

    /// Returns the run's last state. An error is one of the history, without which nothing may go on.
    pub fn drive(&mut self) -> Result<State> {
        while let Ok(event) = self.inbox.1.try_recv() {
            self.handle(event)?;
        }
        while let Some(wait) = self.advance()? {
            if let Ok(event) = self.inbox.1.recv_timeout(wait) {
                self.handle(event)?;
            }
        }
        let mut own = self.run.steps.iter().zip(&self.workflow.steps).filter(|(_, step)| !step.is_handler());
        Ok(match self.stopping {
            _ if own.all(|(record, _)| record.state == State::Succeeded) => State::Succeeded,
            Some(state) => state,
            None => State::Failed,
        })
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Step(step, heard) => return self.hear(step, heard),
            Event::Stop { state, grace } => {
                self.stopping.get_or_insert(state);
                for (slot, step) in self.slots.iter_mut().zip(&self.workflow.steps) {
                    let grace = if step.is_live() { Duration::ZERO } else { grace };
                    slot.attempt.iter_mut().for_each(|attempt| attempt.stop_within(grace));
                }
            }
        }
        Ok(())
    }

    /// Does what is due, and tells how long to wait for news. Nothing means that the run is over.
    fn advance(&mut self) -> Result<Option<Duration>> {
        let mut waits = Vec::new();
        for step in 0..self.slots.len() {
            // It comes last, so by now the waits tell whether other steps are still at work.
            if self.workflow.steps[step].is_handler() && (waits.is_empty() || self.workflow.is_live()) {
                self.sound_alarm(step);
            }
            if self.is_ready(step) && self.pause_left(step).is_zero() {
                let takes_turns = !self.workflow.steps[step].is_live();
                match takes_turns.then(|| self.runner.pool.try_take(&self.plan.tasks[step].shares)) {
                    Some(None) => {
                        waits.push(POOL_POLL);
                        continue;
                    }
                    permit => self.begin(step, permit.flatten())?,
                }
            }
            waits.extend(self.is_ready(step).then(|| self.pause_left(step)));
            waits.extend(self.tend(step)?);
        }
        Ok(waits.into_iter().min())
    }

    fn is_ready(&self, step: usize) -> bool {
        let has_succeeded = |&earlier: &usize| self.run.steps[earlier].state == State::Succeeded;
        self.stopping.is_none()
            && matches!(self.run.steps[step].state, State::Waiting | State::Retrying)
            && self.workflow.steps[step].after.iter().all(has_succeeded)
    }

    fn pause_left(&self, step: usize) -> Duration {
        self.slots[step].not_before.map_or(Duration::ZERO, |time| time.saturating_duration_since(Instant::now()))
    }

    fn sound_alarm(&mut self, handler: usize) {
        let is_idle = !matches!(self.run.steps[handler].state, State::Waiting | State::Running | State::Retrying);
        let Some(failed) = self.alarm.take_if(|_| is_idle).map(|step| &self.run.steps[step]) else { return };
        let message = failed.error.as_ref().map_or("", |failure| &failure.message).replace('\0', "");
        self.plan.values = self.plan.values.after_failure(&failed.name, &message);
        let step = &self.workflow.steps[handler];
        (self.run.steps[handler], self.slots[handler]) = (StepRun::new(&step.name, step.kind), Slot::default());
        match Task::new(step, &self.plan.values, &self.runner.commands) {
            Ok(task) => self.plan.tasks[handler].call = task.call,
            Err(mistake) => self.fail(handler, mistake.in_file(&self.workflow.path), Duration::ZERO, false),
        }
    }

    /// Records how an attempt has ended. `was_stopped` says that the run has cut it short.
    pub fn conclude(
        &mut self,
        step: usize,
        outcome: Result<String>,
        lasted: Duration,
        was_stopped: bool,
    ) -> Result<()> {
        self.run.steps[step].ended = Some(Utc::now().trunc_subsecs(3));
        match (outcome, self.stopping.filter(|_| was_stopped)) {
            (Ok(message), _) if !self.workflow.steps[step].is_live() => {
                let record = &mut self.run.steps[step];
                (record.state, record.error) = (State::Succeeded, None);
                let counts = (!matches!(record.kind, Kind::Move | Kind::Shell)).then_some(record.counts);
                self.tell(Some(step), Entry { counts, ..Entry::new("step_succeeded", message) });
            }
            (_, Some(state)) => {
                self.run.steps[step].state = state;
                self.tell(Some(step), Entry::new("step_stopped", state.name()));
            }
            (Ok(_), None) => self.fail(step, Error::new("the flow was stopped from outside"), lasted, true),
            (Err(error), None) => self.fail(step, error, lasted, true),
        }
        self.save(step)
    }

    fn fail(&mut self, position: usize, error: Error, lasted: Duration, may_retry: bool) {
        let (step, slot) = (&self.workflow.steps[position], &mut self.slots[position]);
        let failure = Failure::from(self.plan.secrets.hide_in(error));
        slot.failures = if step.is_live() && lasted > LONGEST_LIVE_BACKOFF { 1 } else { slot.failures + 1 };
        let persists = self.persists && !step.is_handler();
        let retries = may_retry && (persists || slot.failures <= step.retries);
        let longest = step.backoff.max(if persists { LONGEST_LIVE_BACKOFF } else { LONGEST_BACKOFF });
        let pause = step.backoff.saturating_mul(1 << (slot.failures - 1).min(20)).min(longest);
        slot.not_before = Some(Instant::now() + pause);
        // Steps that are tried without end raise the alarm when their retries would have run out.
        if !step.is_handler() && slot.failures == step.retries.saturating_add(1) {
            self.alarm.get_or_insert(position);
        }
        self.runner.meters.with(&self.run.path, |meter| meter.failed_attempts += 1);
        let record = &mut self.run.steps[position];
        (record.state, record.error) = (if retries { State::Retrying } else { State::Failed }, Some(failure.clone()));
        let again = format!("{}; trying again in {}", failure.message, humantime::format_duration(pause));
        let entry = match retries {
            true => Entry { fix: failure.fix, ..Entry::warning("step_retrying", again) },
            false => Entry::failure("step_failed", failure),
        };
        self.tell(Some(position), entry);
    }

    fn total(&mut self) {
        self.run.seconds = (Utc::now() - self.run.started).num_milliseconds().max(0) as f64 / 1000.0;
        self.run.counts = Counts::default();
        for step in self.run.steps.iter().filter(|step| !step.kept && matches!(step.kind, Kind::Copy | Kind::Sql)) {
            self.run.counts += step.counts;
        }
    }

    pub fn save(&mut self, step: usize) -> Result<()> {
        self.total();
        self.runner.history.update(&self.run, step, &self.memories[step])
    }

    pub fn finish(&mut self, outcome: Result<State>) {
        self.total();
        self.run.state = *outcome.as_ref().unwrap_or(&State::Failed);
        let of_step = self.run.steps.iter().filter(|step| step.state == State::Failed).find_map(|step| {
            let Failure { message, fix } = step.error.clone()?;
            let start_over = self.run.steps.iter().any(|step| step.kept).then(|| START_OVER.to_string());
            let fix = fix.into_iter().chain(start_over).reduce(|own, more| format!("{own}; {more}"));
            Some(Failure { message: format!("{}: {message}", step.name), fix })
        });
        self.run.error = outcome.err().map(Failure::from).or(of_step);
        self.runner.meters.with(&self.run.path, |meter| meter.pulses.clear());
    }
}
