//! One attempt at a step: what is stored before it begins, and what its process says.

use std::time::{Duration, Instant};

use chrono::{SubsecRound, Utc};
use rowlift_core::{Error, Result, failpoint};

use super::engine::{Engine, Event};
use crate::inputs::Inputs;
use crate::link::{Counts, Failure, Job, Order, PATIENCE, Pulse, Report};
use crate::lock::Lock;
use crate::moves::Move;
use crate::pool::Permit;
use crate::process::{Heard, Launch, Process};
use crate::{Entry, Kind, State};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const KEPT_LINES: usize = 20;
/// How soon what a step prints, and a live flow's counts, are stored.
const SAVE_WITHIN: Duration = Duration::from_secs(3);

pub struct Attempt {
    /// A move has a thread instead, and is never cut short.
    process: Option<Process>,
    _permit: Option<Permit>,
    inputs: Inputs,
    began: Instant,
    save_at: Option<Instant>,
    /// When to ask it to stop, and after that, when to kill it.
    deadline: Option<Instant>,
    is_stopping: bool,
    /// The deadline is the run's, and not the step's timeout.
    yields_to_run: bool,
    result: Option<Report>,
    /// What a live flow has reported so far.
    counted: Counts,
}

impl Attempt {
    pub fn stop_within(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        if !self.is_stopping && self.deadline.is_none_or(|own| own > deadline) {
            (self.deadline, self.yields_to_run) = (Some(deadline), true);
        }
    }

    fn save_soon(&mut self) {
        self.save_at.get_or_insert_with(|| Instant::now() + SAVE_WITHIN);
    }

    /// Acts on a deadline that has passed, and tells how far off the next one is.
    fn enforce(&mut self) -> Option<Duration> {
        let (process, now) = (self.process.as_mut()?, Instant::now());
        if self.deadline? <= now {
            if std::mem::replace(&mut self.is_stopping, true) {
                process.kill()
            } else {
                process.ask_to_stop()
            }
            self.deadline = Some(now + PATIENCE);
        }
        self.deadline?.checked_duration_since(now)
    }
}

impl Engine<'_> {
    pub fn begin(&mut self, step: usize, permit: Option<Permit>) -> Result<()> {
        let (record, began) = (&mut self.run.steps[step], Instant::now());
        (record.state, record.attempts, record.ended) = (State::Running, record.attempts + 1, None);
        record.started.get_or_insert(Utc::now().trunc_subsecs(3));
        record.output.clear();
        let message = if record.attempts == 1 { "started".into() } else { format!("attempt {}", record.attempts) };
        self.tell(Some(step), Entry::new("step_started", message));
        let moving = self.plan.tasks[step].as_move();
        let inputs = match self.inputs(step, moving.as_ref()) {
            Ok(inputs) => inputs,
            Err(error) => return self.conclude(step, Err(error), Duration::ZERO, false),
        };
        // Stored first, so that the next run knows what a killed attempt may have done.
        if !self.workflow.steps[step].is_live() && !self.memories[step].attempts.contains(&inputs) {
            self.memories[step].attempts.push(inputs.clone());
        }
        self.save(step)?;
        let process = match self.launch(step, moving, &inputs) {
            Ok(process) => process,
            Err(error) => return self.conclude(step, Err(error), Duration::ZERO, false),
        };
        self.slots[step].attempt = Some(Attempt {
            process,
            _permit: permit,
            inputs,
            began,
            save_at: None,
            deadline: self.workflow.steps[step].timeout.map(|timeout| began + timeout),
            is_stopping: false,
            yields_to_run: false,
            result: None,
            counted: Counts::default(),
        });
        Ok(())
    }

    fn inputs(&self, step: usize, moving: Option<&Move>) -> Result<Inputs> {
        let folder = self.workflow.folder();
        let mut inputs = Inputs { round: self.memories[step].round, ..self.plan.tasks[step].inputs(folder) };
        if let Some(moving) = moving {
            let earlier = (0..step).filter(|&other| self.workflow.steps[other].kind != Kind::Move);
            let earlier = earlier.filter(|&other| self.workflow.downstream_of(other)[step]);
            let read =
                earlier.filter_map(|other| Some((&*self.run.steps[other].name, self.memories[other].attempts.last()?)));
            let (files, unread) = moving.choose(folder, &self.memories[step].attempts, &read.collect::<Vec<_>>())?;
            for file in unread.keys() {
                self.tell(
                    Some(step),
                    Entry::warning("file_left", format!("{} has not been read, so it stays", file.display())),
                );
            }
            inputs.files.insert(moving.from.clone(), files);
        } else if self.workflow.steps[step].is_live() {
            inputs.files.clear();
        }
        if let Some((file, _)) = inputs.all().find(|(file, _)| file.to_str().is_none()) {
            return Err(Error::new(format!("the name of {} is not UTF-8", file.display())).fix("rename the file"));
        }
        Ok(inputs)
    }

    fn launch(&self, position: usize, moving: Option<Move>, inputs: &Inputs) -> Result<Option<Process>> {
        let (step, task, sender) = (&self.workflow.steps[position], &self.plan.tasks[position], self.inbox.0.clone());
        let tell = move |heard| drop(sender.send(Event::Step(position, heard)));
        if let Some(moving) = moving {
            let (folder, files) = (self.workflow.folder().to_owned(), inputs.files[&moving.from].clone());
            std::thread::spawn(move || {
                let outcome = moving.carry_out(&folder, &files);
                tell(Heard::Report(
                    outcome.map_or_else(|error| Report::Failed(error.into()), |()| Report::Done(Counts::default())),
                ));
                tell(Heard::End);
            });
            return Ok(None);
        }
        // With other inputs, a load that may be repeated is another load.
        let run =
            if task.needs.is_repeatable { format!("{} {}", self.run.id, inputs.digest()) } else { self.run.id.clone() };
        let mark = [format!("{}\n{}", self.run.path, step.name), run, inputs.digest()];
        // The files that are moved or counted as arrived must be just those that were read.
        let counts_files =
            self.workflow.watch.is_some() || self.workflow.steps.iter().any(|step| step.kind == Kind::Move);
        let mut call = task.call.clone();
        // A live step rebuilds until this version of it has got as far as following.
        if step.is_live() && self.memories[position].attempts.iter().any(|own| own.definition == inputs.definition) {
            call.words.retain(|word| word != "--rebuild");
        }
        let job = Job {
            call,
            is_live: step.is_live(),
            mark: (step.exactly_once && !step.is_handler() && !step.is_live()).then_some(mark),
            shares: task.shares.iter().map(|(database, (share, _))| (database.clone(), *share)).collect(),
            files: counts_files.then(|| inputs.all().map(|(file, _)| file.clone()).collect()),
        };
        let launch = Launch {
            label: &format!("{}/{}", self.workflow.name, step.name),
            folder: self.workflow.folder(),
            lock: Some(&Lock::of_steps(&self.run.path)?),
            values: &self.plan.values,
            order: Order::Run(job),
        };
        Process::start(&self.runner.commands, launch, tell).map(Some)
    }

    pub fn hear(&mut self, step: usize, heard: Heard) -> Result<()> {
        match heard {
            Heard::Line(line) => {
                let (line, output) = (self.plan.secrets.hide(&line), &mut self.run.steps[step].output);
                output.drain(..output.len().saturating_sub(KEPT_LINES - 1));
                output.push(line.clone());
                let warns = line.starts_with("warning: ") || line.contains("; trying again in ");
                let entry = if warns { Entry::warning("step_output", line) } else { Entry::new("step_output", line) };
                self.tell(Some(step), entry);
                self.slots[step].attempt.iter_mut().for_each(Attempt::save_soon);
            }
            Heard::Report(Report::Pulse(pulse)) => self.feel(step, pulse),
            Heard::Report(result) => {
                self.slots[step].attempt.iter_mut().next().map_or((), |own| own.result = Some(result))
            }
            Heard::End => return self.end(step),
        }
        Ok(())
    }

    fn feel(&mut self, step: usize, mut pulse: Pulse) {
        let (Some(attempt), record) = (&mut self.slots[step].attempt, &mut self.run.steps[step]) else { return };
        let lag = pulse.lag_seconds.filter(|_| self.workflow.steps[step].is_live());
        let gained = lag.map(|_| pulse.counts.since(std::mem::replace(&mut attempt.counted, pulse.counts)));
        pulse.activity = self.plan.secrets.hide(&pulse.activity);
        self.runner.meters.with(&self.run.path, |meter| {
            if let Some((lag, gained)) = lag.zip(gained) {
                meter.rows += gained;
                meter.sample(gained.written(), lag);
            }
            meter.pulses.insert(record.name.clone(), pulse);
        });
        if let Some(gained) = gained {
            // A flow that follows again has got over its last failure.
            record.error = None;
            record.counts += gained;
            attempt.save_soon();
            if self.memories[step].attempts.last() != Some(&attempt.inputs) {
                (self.memories[step].attempts, attempt.save_at) = (vec![attempt.inputs.clone()], Some(Instant::now()));
            }
        }
    }

    /// Does what is due for an attempt under way, and tells when to look again.
    pub fn tend(&mut self, step: usize) -> Result<Option<Duration>> {
        let Some(attempt) = &mut self.slots[step].attempt else { return Ok(None) };
        let now = Instant::now();
        let is_due = attempt.save_at.take_if(|at| *at <= now).is_some();
        let next = attempt.enforce().into_iter().chain(attempt.save_at.map(|at| at - now)).min();
        is_due.then(|| self.save(step)).transpose()?;
        Ok(next.or(Some(LONGEST_WAIT)))
    }

    fn end(&mut self, position: usize) -> Result<()> {
        let Some(mut attempt) = self.slots[position].attempt.take() else { return Ok(()) };
        let (step, lasted) = (&self.workflow.steps[position], attempt.began.elapsed());
        let fate = attempt.process.as_mut().map(Process::fate);
        self.runner.meters.with(&self.run.path, |meter| meter.pulses.remove(&step.name));
        failpoint::reach(&format!("run-before-recording-{}", step.name));
        let outcome = match (attempt.result, step.timeout) {
            (Some(Report::Done(_)), _) if step.is_live() => Ok(String::new()),
            (Some(Report::Done(counts)), _) => {
                self.run.steps[position].counts = counts;
                if step.kind != Kind::Move {
                    self.memories[position].attempts = vec![attempt.inputs];
                }
                if step.kind != Kind::Diff {
                    self.runner.meters.with(&self.run.path, |meter| meter.rows += counts);
                }
                Ok(format!("succeeded in {:.2} s", lasted.as_secs_f64()))
            }
            (Some(Report::DoneBefore(digest)), _) => self.adopt(position, &digest),
            (_, Some(timeout)) if attempt.is_stopping => {
                Err(Error::new(format!("timed out after {}", humantime::format_duration(timeout)))
                    .fix("raise the step's timeout, or find what it waits for"))
            }
            (Some(Report::Failed(failure)), _) => {
                let fix = failure.fix.as_ref().map(|fix| fix.replace("the current folder", "the workflow's folder"));
                Err(Failure { fix, ..failure }.into())
            }
            _ => Err(fate.unwrap_or_else(|| Error::new("the step ended without a result"))),
        };
        self.conclude(position, outcome, lasted, attempt.is_stopping && attempt.yields_to_run)
    }

    /// The target has the mark of an attempt whose end was never recorded.
    fn adopt(&mut self, step: usize, digest: &str) -> Result<String> {
        let attempts = &mut self.memories[step].attempts;
        let applied = attempts.iter().find(|inputs| inputs.digest() == digest).cloned().ok_or_else(|| {
            Error::new("an earlier attempt has committed, and the steps before this one have run again since")
                .fix("see what the target holds, and then start from the first step with --fresh")
        })?;
        *attempts = vec![applied];
        Ok("an earlier attempt has committed, so nothing is written again".into())
    }
}
