//! Follows a source that has no log by running the flow again whenever it may have changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowlift_core::{Error, Result};

use super::arrivals::{Arrivals, Stamps};
use super::inputs::Watch;
use super::{Follower, pause};
use crate::copy::run_once;
use crate::tracking::Note;
use crate::{Flow, Summary};

/// How often the lag is told while polls fail.
const LAG_STEP: Duration = Duration::from_secs(1);

impl Follower<'_> {
    pub(super) fn repeat(&mut self) -> Result<()> {
        let (input, catches_up) = (self.course.inputs[0].clone(), self.follow.catches_up);
        let (mut arrivals, mut loaded) = (Arrivals::default(), Stamps::new());
        let mut is_first = true;
        loop {
            let started = Instant::now();
            let found = match std::mem::take(&mut is_first) {
                true => arrivals.look_patiently(&input.reading, &loaded)?,
                false => arrivals.look(&input.reading, &loaded)?,
            };
            match found {
                None => self.round(self.flow.clone())?,
                Some(found) if input.watch == Watch::NewFiles => {
                    let new = found.complete.iter().filter(|(path, tag)| loaded.get(*path) != Some(tag));
                    let mut flow = self.flow.clone();
                    flow.reading.files.only = Some(Arc::new(new.map(|(path, _)| path.clone()).collect()));
                    if flow.reading.files.only.iter().any(|new| !new.is_empty()) {
                        self.round(flow)?;
                    }
                    loaded = found.complete;
                }
                Some(found) if found.has_unfinished && catches_up => {
                    return Err(Error::new("the source is still being written").fix("run again when it is complete"));
                }
                Some(found) if found.has_unfinished || found.complete == loaded => {}
                Some(found) => {
                    self.round(self.flow.clone())?;
                    loaded = found.complete;
                }
            }
            self.tell_of_bad_replies();
            if catches_up {
                return Ok(());
            }
            self.progress.update(|state| state.live = Some(self.live));
            self.worked.get_or_insert(started);
            let left = || input.every.saturating_sub(started.elapsed());
            while self.live.lag_seconds > 0.0 && left() > LAG_STEP {
                pause(LAG_STEP)?;
                self.count_round(&Summary::default());
            }
            pause(left())?;
        }
    }

    fn round(&mut self, flow: Flow) -> Result<()> {
        let mut status = None;
        let summary = run_once(&flow, self.progress, &mut |flow| {
            let sources = flow.open_sources()?;
            status = sources.tracker.as_ref().map(|tracker| tracker.status(flow));
            Ok(sources)
        })?;
        self.round_status = status;
        if self.summary.read == 0 && summary.read > 0 {
            self.announce(&summary);
        }
        self.flow.tracking.rebuild = false;
        self.flow.target_files.no_header |= flow.target.is_standard_stream() && !summary.tables.is_empty();
        self.count_round(&summary);
        Ok(())
    }

    /// A round that finds nothing new leaves no note, so `rowlift status` learns of failing polls from here.
    fn count_round(&mut self, summary: &Summary) {
        let before = self.live.lag_seconds;
        self.count(summary, 0.0);
        if let Some(mut status) = self.round_status.clone().filter(|_| before.max(self.live.lag_seconds) > 0.0) {
            status.following.iter_mut().for_each(|following| following.lag_seconds = self.live.lag_seconds);
            let mut note = Note::default();
            note.status = Some(status);
            note.write(0, &self.summary);
        }
    }
}
