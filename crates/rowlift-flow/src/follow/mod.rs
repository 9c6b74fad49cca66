//! `--follow`: loads the target, and then keeps it current.
//!
//! ```text
//! logs and polled inputs ─▶ Together ─▶ RowByRow or kept state ─▶ tables or files, with the position
//! ```
//!
//! A flow with one input that has no log, and that needs no state, is simply run again at intervals.

mod arrivals;
mod collapse;
mod course;
mod files;
mod inputs;
mod polled;
mod repeat;
mod row_by_row;
mod run;
mod tables;
mod together;

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rowlift_core::{At, Error, ErrorKind, Result, interrupt};

use self::course::Course;
use crate::report::Live;
use crate::tracking::{FlowStatus, Identity, Note, lock_path};
use crate::{Flow, Progress, Summary, TableSummary};

#[derive(Clone, Debug, Default)]
pub struct Follow {
    /// End when nothing waits.
    pub catches_up: bool,
    /// The names of the inputs that are read only once.
    pub statics: Vec<String>,
    pub every: Option<Duration>,
    pub prepares_source: bool,
    /// Where local state goes, if not to the user's state folder.
    pub state: Option<PathBuf>,
}

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long `--catch-up` waits for a server to come back.
const PATIENCE: Duration = Duration::from_secs(60);

/// What lasts through a flow's reconnections.
struct Follower<'a> {
    flow: Flow,
    follow: Follow,
    course: Course,
    identity: Identity,
    progress: &'a Progress,
    summary: Summary,
    live: Live,
    note: Note,
    /// That of the latest round, if the flow is run again at intervals.
    round_status: Option<FlowStatus>,
    /// Why the rows must be loaded again, if they must.
    reload: Option<Error>,
    /// When source and target last worked together.
    worked: Option<Instant>,
}

pub fn follow(flow: &Flow, follow: &Follow, progress: &Progress) -> Result<Summary> {
    let started = Instant::now();
    let (flow, course) = Course::choose(flow, follow)?;
    let identity = Identity::of(&flow)?;
    let _lock = (!flow.dry_run).then(|| lock(&identity)).transpose()?;
    let summary = Summary { is_keyed: flow.mode.is_keyed() || course.streams, ..Summary::default() };
    let (follow, live, note) = (follow.clone(), Live::default(), Note::default());
    let mut follower = Follower {
        flow,
        follow,
        course,
        identity,
        progress,
        summary,
        live,
        note,
        round_status: None,
        reload: None,
        worked: None,
    };
    if follower.flow.dry_run {
        return follower.rehearse();
    }
    let outcome = follower.persist();
    follower.note.write(0, &follower.summary);
    outcome?;
    let Follower { flow, summary, .. } = follower;
    let Summary { changes, .. } = summary;
    let rows = changes.inserted + changes.updated + changes.unchanged;
    let whole = TableSummary { target: flow.target.to_string(), rows, changes, ..TableSummary::default() };
    Ok(Summary { seconds: started.elapsed().as_secs_f64(), tables: vec![whole], ..summary })
}

fn lock(identity: &Identity) -> Result<File> {
    let path = lock_path(&identity.folder);
    let file = std::fs::create_dir_all(&identity.folder).and_then(|()| File::create(&path)).at(path.display())?;
    // `rowlift status` holds it for a moment, and a killed process for another.
    for _ in 0..10 {
        if file.try_lock().is_ok() {
            return Ok(file);
        }
        pause(interrupt::POLL)?;
    }
    Err(Error::of(ErrorKind::Busy, format!("another process is following the flow {}", identity.name))
        .fix("stop that one first, or give this one a --name of its own"))
}

/// Sleeps in steps that an idle flow can afford.
fn pause(time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    loop {
        interrupt::check()?;
        match end.checked_duration_since(Instant::now()) {
            Some(left) => std::thread::sleep(left.min(together::WAIT)),
            None => return Ok(()),
        }
    }
}

impl Follower<'_> {
    /// Follows until it is told to stop, has caught up, or meets what only the user can mend.
    fn persist(&mut self) -> Result<()> {
        let (mut wait, mut alterations) = (FIRST_PAUSE, 0);
        loop {
            let before = self.worked;
            let Err(error) = (if self.course.repeats { self.repeat() } else { self.run() }) else { return Ok(()) };
            if self.worked != before {
                (wait, alterations) = (FIRST_PAUSE, 0);
            }
            let is_patient = self.worked.is_some_and(|at| !self.follow.catches_up || at.elapsed() < PATIENCE);
            match error.kind() {
                _ if interrupt::requested() && self.follow.catches_up => {
                    return Err(Error::of(ErrorKind::Interrupted, "interrupted before the target had caught up"));
                }
                _ if interrupt::requested() => return Ok(()),
                ErrorKind::Altered { reload } if alterations < 5 => {
                    alterations += 1;
                    self.reload = reload.then_some(error).or(self.reload.take());
                }
                _ if self.follow.catches_up && error.retry_after() > Some(PATIENCE) => return Err(error),
                ErrorKind::Transient | ErrorKind::Raced if is_patient || wait < LONGEST_PAUSE => {
                    self.wait_after(&error, &mut wait)
                }
                // The server may still hold the lease of our own lost connection.
                ErrorKind::Unreachable | ErrorKind::Busy | ErrorKind::Missing | ErrorKind::BadReply if is_patient => {
                    self.wait_after(&error, &mut wait)
                }
                _ => return Err(error),
            }
        }
    }

    fn wait_after(&self, error: &Error, wait: &mut Duration) {
        let time = error.retry_after().unwrap_or_default().max(*wait);
        self.progress.notify(format!("{error}; trying again in {time:?}"));
        self.progress.update(|state| (state.live, state.activity) = (None, "reconnecting".into()));
        pause(time).ok();
        *wait = LONGEST_PAUSE.min(*wait * 2);
    }

    fn pollings(&self) -> impl Iterator<Item = &rowlift_files::Polling> {
        self.course.inputs.iter().filter_map(|input| input.reading.files.http.polling.as_deref())
    }

    /// While polls fail, the whole seconds since the last good one.
    fn seconds_unheard(&self) -> f64 {
        self.pollings().filter_map(|polling| polling.behind()).max().map_or(0.0, |time| time.as_secs_f64().ceil())
    }

    fn tell_of_bad_replies(&self) {
        self.pollings().flat_map(|polling| polling.take_notices()).for_each(|notice| self.progress.notify(notice));
    }

    /// Tells of a load, since the summary may be long in coming.
    fn announce(&self, load: &Summary) {
        load.left_out.iter().for_each(|what| self.progress.notify(format!("Left out: {what}")));
        if !self.follow.catches_up {
            self.progress.notify(format!(
                "Loaded in {:.2} s (rows read: {}). Following; Ctrl-C stops.",
                load.seconds, load.read
            ));
        }
    }

    /// Adds a run's or a commit's counts, and tells whoever watches.
    fn count(&mut self, more: &Summary, lag_seconds: f64) {
        self.summary.add(more);
        self.live.changes += more.changes;
        (self.live.lag_seconds, self.worked) = (lag_seconds.max(self.seconds_unheard()), Some(Instant::now()));
        let rows = self.summary.read;
        self.progress.update(|state| {
            (state.live, state.rows, state.done) = (Some(self.live), rows, None);
            "following".clone_into(&mut state.activity);
        });
    }
}
