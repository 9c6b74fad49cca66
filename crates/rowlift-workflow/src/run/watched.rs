//! Which of the watched files a run has dealt with, so that they start no other.

use std::path::PathBuf;

use super::engine::Engine;
use crate::inputs::{self, Files, Inputs};
use crate::{Run, Workflow};

/// The watched files that a run is for.
pub fn at_start(workflow: &Workflow, run: &Run) -> Files {
    let pattern =
        workflow.watch.as_ref().and_then(|glob| if workflow.takes_file() { run.file.as_ref() } else { Some(glob) });
    pattern.map(|pattern| inputs::matching(workflow.folder(), pattern)).unwrap_or_default()
}

impl Engine<'_> {
    /// A file that steps list counts in the version that they have read, one that they write as it is now, and any
    /// other as it was at the start.
    pub fn dealt_with(&self, at_start: Files) -> Files {
        let folder = self.workflow.folder();
        let (mut read, mut written): (Vec<&Inputs>, Vec<PathBuf>) = Default::default();
        for (task, memory) in self.plan.tasks.iter().zip(&self.memories) {
            written.extend(task.outputs(folder));
            match task.as_move() {
                Some(moving) => written.extend(
                    memory.attempts.iter().flat_map(Inputs::all).map(|(file, _)| moving.destination(folder, file)),
                ),
                None => read.extend(&memory.attempts),
            }
        }
        let listed: Files = read
            .iter()
            .flat_map(|inputs| inputs.files.keys())
            .flat_map(|glob| inputs::files_in(folder, glob))
            .collect();
        let now: Files = self.workflow.watch.iter().flat_map(|glob| inputs::matching(folder, glob)).collect();
        let version = |file: &PathBuf| match read.iter().find_map(|inputs| inputs.stamp_of(file)) {
            _ if written.contains(file) => now.get(file),
            // A file that was read beside the run's own still gets its run.
            Some(stamp) => (at_start.contains_key(file) || !self.workflow.takes_file()).then_some(stamp),
            None => at_start.get(file).filter(|_| !listed.contains_key(file)),
        };
        at_start.keys().chain(now.keys()).filter_map(|file| Some((file.clone(), version(file)?.clone()))).collect()
    }
}
