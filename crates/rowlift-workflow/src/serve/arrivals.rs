//! Notices the files that a workflow watches for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rowlift_core::Result;

use crate::history::History;
use crate::inputs::{self, Files};
use crate::{Request, Trigger, Workflow};

const LOOK_EVERY: Duration = Duration::from_millis(900);
/// How long a file must be gone to be forgotten. Its disk may only be away for a while.
const FORGET_AFTER: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub struct Arrivals {
    looked: Option<Instant>,
    /// The files that match, each with its stamp and since when it has had that.
    present: BTreeMap<PathBuf, (String, Instant)>,
    /// What the history says runs have dealt with, if that has been read since the last run.
    dealt_with: Option<Files>,
    /// Since when each of those has been gone.
    gone: BTreeMap<PathBuf, Instant>,
    /// The files that waited when the last run began. After a failure, only a change in them starts another.
    tried: Files,
}

impl Arrivals {
    pub fn run_has_ended(&mut self, has_succeeded: bool) {
        (self.dealt_with, self.looked) = (None, None);
        if has_succeeded {
            self.tried.clear();
        }
    }

    /// Lets the files that wait start a run although they have done so before.
    pub fn try_again(&mut self) {
        self.tried.clear();
    }

    pub fn due(&mut self, workflow: &Workflow, history: &History) -> Result<Option<Request>> {
        let Some(pattern) = &workflow.watch else { return Ok(None) };
        if self.looked.is_some_and(|looked| looked.elapsed() < LOOK_EVERY) {
            return Ok(None);
        }
        let (now, before) = (*self.looked.insert(Instant::now()), std::mem::take(&mut self.present));
        for (path, stamp) in inputs::matching(workflow.folder(), pattern) {
            let since = before.get(&path).filter(|(old, _)| *old == stamp).map_or(now, |(_, since)| *since);
            self.present.insert(path, (stamp, since));
        }
        let (settled, arriving): (Vec<_>, Vec<_>) = self
            .new_files(workflow, history)?
            .into_iter()
            .partition(|(path, _)| now - self.present[path].1 >= workflow.settle);
        let settled: Files = settled.into_iter().collect();
        // A run that reads the whole glob would take the unfinished files too.
        if settled.is_empty() || settled == self.tried || !(arriving.is_empty() || workflow.takes_file()) {
            return Ok(None);
        }
        // An unfinished run may be for another file, and goes first.
        let first = settled.keys().min_by_key(|path| self.present[*path].1).filter(|_| workflow.takes_file());
        let file = first.map(|path| workflow.spelled(path));
        self.tried = settled;
        Ok(Some(Request { trigger: Trigger::File, file, ..Request::default() }))
    }

    fn new_files(&mut self, workflow: &Workflow, history: &History) -> Result<Files> {
        let known = match &mut self.dealt_with {
            Some(known) => known,
            none => {
                let known = none.insert(history.arrivals(&workflow.key())?);
                let is_gone = |path: &&PathBuf| !self.present.contains_key(*path);
                let since = |path: &PathBuf| (path.clone(), self.gone.get(path).copied().unwrap_or_else(Instant::now));
                self.gone = known.keys().filter(is_gone).map(since).collect();
                let old = self.gone.iter().filter(|(_, since)| since.elapsed() > FORGET_AFTER);
                history.forget_arrivals(&workflow.key(), &old.map(|(path, _)| path).collect::<Vec<_>>())?;
                known
            }
        };
        let new = self.present.iter().filter(|(path, (stamp, _))| known.get(*path) != Some(stamp));
        Ok(new.map(|(path, (stamp, _))| (path.clone(), stamp.clone())).collect())
    }
}
