//! Where a run begins, given what the one before it has left.

use std::path::PathBuf;

use rowlift_core::Result;

use super::Request;
use crate::history::{History, Memory};
use crate::plan::Plan;
use crate::{Commands, Kind, Run, State, StepRun, Workflow};

pub struct Start {
    /// The steps that are kept have succeeded.
    pub run: Run,
    pub plan: Plan,
    pub memories: Vec<Memory>,
    /// Why steps that had succeeded run again.
    pub notes: Vec<String>,
    /// A file that is newer than what a kept step has read, and so needs a run of its own.
    pub unread: Option<PathBuf>,
}

impl Start {
    pub fn new(
        workflow: &Workflow,
        request: &Request,
        commands: &Commands,
        history: Option<&History>,
    ) -> Result<Start> {
        let key = workflow.key();
        let latest = history.map(|history| history.latest(&key)).transpose()?.flatten();
        let earlier = match &latest {
            Some(latest) if request.continues(workflow, latest)? => Some(latest),
            _ => None,
        };
        let mut run = request.run(workflow, earlier);
        // Starting over is for the same file, unless another is named.
        let given_up = latest.as_ref().filter(|latest| request.fresh && latest.state != State::Succeeded);
        run.file = run.file.or(given_up.and_then(|latest| latest.file.clone()));
        let plan = Plan::new(workflow, request.values(workflow, &run)?, commands)?;
        let memories = vec![Memory::default(); run.steps.len()];
        let mut start = Start { run, plan, memories, notes: Vec::new(), unread: None };
        let Some((earlier, history)) = earlier.zip(history) else { return Ok(start) };

        for (position, step) in workflow.steps.iter().enumerate().filter(|(_, step)| !step.is_handler()) {
            start.memories[position] = history.memory(&key, &step.name)?;
            if let Some(done) = earlier.steps.iter().find(|old| old.name == step.name && old.state == State::Succeeded)
            {
                start.run.steps[position] = StepRun { kept: true, ..done.clone() };
            }
        }
        // A bad download may be why the run has failed.
        let doubts_downloads = earlier.state == State::Failed && !workflow.is_live();
        (0..workflow.steps.len()).for_each(|step| start.go_back_if_stale(workflow, step, doubts_downloads));
        Ok(start)
    }

    /// A result that no longer follows from its files is made again, unless that would repeat something for good.
    fn go_back_if_stale(&mut self, workflow: &Workflow, step: usize, doubts_downloads: bool) {
        let (task, name) = (&self.plan.tasks[step], &workflow.steps[step].name);
        let Some(then) = self.memories[step].attempts.last().filter(|_| self.run.steps[step].kept) else { return };
        let now = task.inputs(workflow.folder());
        let is_edited = now.definition != then.definition;
        let newer = now.newer_than(then).find(|file| !self.has_moved_to(workflow, file)).cloned();
        // A load into a database stays done, unless its file is about to be moved away.
        let will_move = self.run.steps.iter().any(|step| step.kind == Kind::Move && !step.kept);
        let is_stale =
            is_edited || (newer.is_some() && (task.call.kind == Kind::Diff || task.writes_files() || will_move));

        let downstream = workflow.downstream_of(step);
        let affected = || (0..downstream.len()).filter(|&other| downstream[other]);
        let is_final = |other: usize| match self.plan.tasks[other].as_move() {
            Some(moving) if !moving.moved(workflow.folder(), &self.memories[other].attempts).is_empty() => true,
            _ if other == step && is_edited && task.call.kind == Kind::Shell => false,
            _ => self.run.steps[other].kept && !self.plan.tasks[other].needs.is_repeatable,
        };
        let is_doubted = doubts_downloads && task.needs.downloads;
        if !(is_stale || is_doubted) || affected().any(is_final) {
            self.unread = self.unread.take().or(newer);
            return;
        }
        let changed =
            newer.map_or("the step".into(), |file| file.file_name().unwrap_or_default().display().to_string());
        let reason = if is_stale { format!("{changed} has changed") } else { "its source may have changed".into() };
        self.notes.push(format!("{name} runs again, since {reason}"));
        for other in affected() {
            self.run.steps[other] = StepRun::new(&workflow.steps[other].name, workflow.steps[other].kind);
            self.memories[other] = Memory { round: self.memories[other].round + 1, attempts: Vec::new() };
        }
    }

    /// Whether the run itself has put this file there.
    fn has_moved_to(&self, workflow: &Workflow, file: &std::path::Path) -> bool {
        self.plan.tasks.iter().zip(&self.memories).any(|(task, memory)| {
            task.as_move().is_some_and(|moving| {
                let moved = moving.moved(workflow.folder(), &memory.attempts);
                moved.iter().any(|from| moving.destination(workflow.folder(), from) == file)
            })
        })
    }
}
