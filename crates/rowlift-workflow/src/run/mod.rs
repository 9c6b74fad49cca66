//! One run of a workflow: from a request, over what an unfinished run has left, to the record of its end.

mod attempt;
mod engine;
mod preview;
mod request;
mod resume;
mod watched;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use chrono::Utc;
use rowlift_core::{Error, ErrorKind, Result, interrupt};

use self::engine::{Engine, Event};
pub use self::preview::{Preview, PreviewedStep};
pub use self::request::Request;
use self::resume::Start;
use crate::file::Missed;
use crate::history::History;
use crate::inputs::Files;
use crate::lock::Lock;
use crate::meters::Meters;
use crate::pool::Pool;
use crate::{Commands, Entry, Run, State, Trigger, Workflow};

/// What all runs of one process share.
pub struct Runner {
    pub(crate) commands: Commands,
    pub(crate) history: History,
    pub(crate) meters: Meters,
    pub(crate) log: Box<dyn Fn(Entry) + Send + Sync>,
    pool: Pool,
}

/// Stops a run from another thread.
#[derive(Clone)]
pub struct Brake(SyncSender<Event>);

impl Brake {
    /// Steps under way have `grace` to finish, and the run ends in `state`.
    pub fn stop(&self, state: State, grace: Duration) {
        self.0.send(Event::Stop { state, grace }).ok();
    }
}

/// Where a run hears from its steps and its brake.
pub struct Inbox(SyncSender<Event>, Receiver<Event>);

impl Inbox {
    pub fn new() -> (Brake, Inbox) {
        let (sender, receiver) = sync_channel(256);
        (Brake(sender.clone()), Inbox(sender, receiver))
    }
}

impl Runner {
    /// At most `parallel` steps run at once, besides live flows.
    pub fn new(commands: Commands, parallel: usize, log: Box<dyn Fn(Entry) + Send + Sync>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            commands,
            history: History::open()?,
            meters: Meters::default(),
            log,
            pool: Pool::new(parallel),
        }))
    }

    /// Runs until the workflow ends or the process is interrupted.
    pub fn run(&self, workflow: &Workflow, request: &Request) -> Result<Run> {
        let ((brake, inbox), (running, ended)) = (Inbox::new(), sync_channel::<()>(0));
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(interrupt::POLL) == Err(RecvTimeoutError::Timeout) {
                    if interrupt::requested() {
                        return brake.stop(State::Stopped, Duration::ZERO);
                    }
                }
            });
            let _running = running;
            self.run_with(workflow, request, inbox, |_| ())
        })
    }

    /// `begun` hears of the run once it is in the history. The error is [`ErrorKind::Raced`] if another is under way.
    pub(crate) fn run_with(
        &self,
        workflow: &Workflow,
        request: &Request,
        inbox: Inbox,
        begun: impl FnOnce(&Run),
    ) -> Result<Run> {
        let key = workflow.key();
        let busy = |what: &str| {
            Error::of(ErrorKind::Raced, format!("{what} of {} is under way", workflow.name))
                .fix("runs of one workflow never overlap; wait for its end, which `rowlift status` shows")
        };
        let lock = Lock::take(&key)?.ok_or_else(|| busy("another run"))?;
        if !Lock::outwait_steps(&key)? {
            return Err(busy("a step from a killed run"));
        }
        self.history.close_if_abandoned(&key, &lock)?;
        let mut start = Start::new(workflow, request, &self.commands, Some(&self.history))?;
        let watched = watched::at_start(workflow, &start.run);

        // A scheduled time that an old run cannot stand for stays due.
        let stands_for_it = start.run.resumes.is_none() || (start.unread.is_none() && workflow.missed != Missed::All);
        let serves = request.time.filter(|_| request.trigger == Trigger::Schedule && stands_for_it);
        self.history.begin(&mut start.run, &start.memories, serves)?;
        begun(&start.run);

        let mut engine = Engine::new(self, workflow, start, inbox, request.persists);
        let state = engine.drive();
        engine.finish(state);
        let has_arrivals = engine.run.state == State::Succeeded && workflow.watch.is_some();
        let arrivals = if has_arrivals { engine.dealt_with(watched) } else { Files::new() };
        let mut run = engine.run;
        run.close(run.state, Utc::now());
        self.history.end(&run, workflow, &arrivals)?;
        self.meters.with(&key, |meter| *meter.runs.entry(run.state).or_default() += 1);
        let message = format!("run {} {} after {:.2} s", run.number, run.state.name(), run.seconds);
        let entry = match run.error.clone() {
            Some(failure) => {
                Entry { message: format!("{message}: {}", failure.message), ..Entry::failure("run_ended", failure) }
            }
            None => Entry::new("run_ended", message),
        };
        (self.log)(Entry { run: Some(run.number), counts: Some(run.counts), ..entry.of(&workflow.name) });
        Ok(run)
    }
}
