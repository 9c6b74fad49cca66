//! `rowlift status` and `rowlift reset`.
//!
//! A target's own record is the authority. This machine also keeps a note of each flow's last run, so that flows can be
//! listed and found by name.

use std::path::PathBuf;

use rowlift_core::values::time::{Notation, now_micros, write_moment};
use rowlift_core::{At, Changes, Error, Result, folders, names};
use serde::{Deserialize, Serialize};

use super::following::{Following, Reach, SourceLog};
use super::mark::is_mark;
use super::store::{Store, parse, replace_file};
use super::{Identity, State, nth_log_id};
use crate::{Endpoint, Summary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowStatus {
    pub id: String,
    #[serde(flatten)]
    pub state: State,
    /// What reaches the target again, if its password is known.
    pub(super) reach: String,
    pub last_run: Option<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub following: Option<Following>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub ended: String,
    pub read: u64,
    #[serde(flatten)]
    pub changes: Changes,
    pub rejected: u64,
}

fn folder() -> Result<PathBuf> {
    Ok(folders::state()?.join("flows"))
}

impl Run {
    pub(super) fn of(summary: &Summary) -> Run {
        let mut ended = Vec::new();
        write_moment(now_micros() / 1_000_000 * 1_000_000, false, Notation::ISO, &mut ended);
        let ended = String::from_utf8_lossy(&ended).into();
        Run { ended, read: summary.read, changes: summary.changes, rejected: summary.rejected }
    }
}

fn note_path(id: &str, target: &str) -> Result<PathBuf> {
    Ok(folder()?.join(format!("{id}-{:016x}.json", rowlift_core::stable_hash(target))))
}

impl FlowStatus {
    fn path(&self) -> Result<PathBuf> {
        note_path(&self.id, &self.state.target)
    }

    pub(super) fn write(&self) -> Result<()> {
        replace_file(&self.path()?, self)
    }

    /// Removes this machine's note and state.
    pub(super) fn remove(&self) {
        self.path().map(std::fs::remove_file).ok();
        self.following.as_ref().map(|following| std::fs::remove_dir_all(&following.folder));
    }
}

/// Refuses to go on without a slot or triggers that the flow has, since nobody would read or remove them.
pub fn refuse_stranding(identity: &Identity, logs: &[SourceLog]) -> Result<()> {
    let noted = std::fs::read_to_string(note_path(&identity.id, &identity.target)?).ok();
    let earlier = noted.and_then(|text| parse::<FlowStatus>(&text).ok()?.following).unwrap_or_default().logs;
    match earlier.iter().find(|old| logs.iter().all(|log| (&log.source, &log.id) != (&old.source, &old.id))) {
        Some(old) => Err(Error::new(format!(
            "the flow {} has followed the log of {}, and now would not",
            identity.name, old.source
        ))
        .fix(format!(
            "first remove what it has there with `rowlift reset {}`, or give this one a --name of its own",
            identity.name
        ))),
        None => Ok(()),
    }
}

fn notes() -> Result<Vec<FlowStatus>> {
    let paths = std::fs::read_dir(folder()?).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |path: PathBuf| {
        std::fs::read_to_string(&path).map_err(Error::from).and_then(|text| parse(&text)).at(path.display())
    };
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "json")).map(read).collect()
}

/// The flows that write to the last of the given endpoints, or without any, those that have run on this machine.
pub fn status(name: Option<&str>, reach: &Reach) -> Result<Vec<FlowStatus>> {
    let mut all = find(reach.given)?;
    all.retain(|flow| name.is_none_or(|name| flow.state.name == name));
    if all.is_empty() && name.is_some() {
        return Err(unknown());
    }
    for flow in &mut all {
        flow.state.log = None;
        if let Some(following) = &mut flow.following {
            following.is_running = following.has_process();
            following.logs.iter_mut().for_each(|log| log.measure(reach));
        }
    }
    Ok(all)
}

pub fn is_known(name: &str) -> Result<bool> {
    Ok(notes()?.iter().any(|flow| flow.state.name == name))
}

fn unknown() -> Error {
    Error::new("no such flow is known")
        .fix("`rowlift status` lists this machine's, and `rowlift status TARGET` a target's")
}

/// Whether the target has a place of its own for positions.
fn keeps_positions(target: &Endpoint) -> bool {
    target.connection().is_some() || !(target.is_standard_stream() || target.has_wildcard())
}

fn find(given: &[Endpoint]) -> Result<Vec<FlowStatus>> {
    let mut all = notes()?;
    if let Some(target) = given.last() {
        let positions = if keeps_positions(target) { Store::open(target, false)?.read(None)? } else { Vec::new() };
        let mut stored = Vec::new();
        for position in positions.into_iter().filter(|position| !is_mark(position)) {
            let state: State = parse(&position.state).at("a flow's position")?;
            let is_same = |note: &mut FlowStatus| note.id == position.flow && note.state.target == state.target;
            let noted =
                all.extract_if(.., is_same).next().filter(|note| note.state == state || note.following.is_some());
            let (last_run, following) = noted.map_or((None, None), |note| (note.last_run, note.following));
            stored.push(FlowStatus { last_run, following, id: position.flow, state, reach: target.without_secrets() });
        }
        // A followed flow has things to remove even before it has stored a position.
        all.retain(|note| note.following.is_some() && note.state.target == target.identity());
        all.extend(stored);
        if let Endpoint::Database { table: Some(table), .. } = target {
            all.retain(|flow| {
                flow.state.target.rsplit(['#', '.']).next().is_some_and(|own| names::fits_pattern(&table.name, own))
            });
        }
    }
    // A source may be given only for its password, so it need not be any flow's own.
    let is_from_first = |flow: &FlowStatus| given.len() > 1 && flow.state.source == given[0].identity();
    if all.iter().any(is_from_first) {
        all.retain(is_from_first);
    }
    all.sort_by(|a, b| (&a.state.target, &a.state.name).cmp(&(&b.state.target, &b.state.name)));
    Ok(all)
}

/// Forgets the flow of this name, or the one flow of a target. Returns it, and what was removed from its sources.
pub fn reset(name: Option<&str>, reach: &Reach, leaves_source: bool) -> Result<(FlowStatus, Vec<String>)> {
    let all = find(reach.given)?;
    let listed = names::listed(
        &all.iter().map(|flow| format!("{} (to {})", flow.state.name, flow.state.target)).collect::<Vec<_>>(),
    );
    let mut meant: Vec<FlowStatus> =
        all.into_iter().filter(|flow| name.is_none_or(|name| flow.state.name == name)).collect();
    let flow = match meant.pop() {
        Some(flow) if meant.is_empty() => flow,
        Some(_) => {
            return Err(
                Error::new("several flows fit").fix(format!("give the target and --name; the flows are {listed}"))
            );
        }
        None => {
            return Err(unknown());
        }
    };
    if flow.following.as_ref().is_some_and(Following::has_process) {
        return Err(Error::new(format!("the flow {} is running", flow.state.name)).fix("stop it first"));
    }
    let target = reach.given.last().cloned().map_or_else(|| (reach.prepare)(&flow.reach), Ok)?;
    let store = keeps_positions(&target).then(|| Store::open(&target, true)).transpose();
    let store = store.map_err(|error| Error::new(error.message()).fix("give the target in full, with its password"))?;
    // Another machine's flow is known only by its position, and by the sources that the user has given.
    let id = super::identity::log_id(&flow.id, &flow.state.target);
    let sources = reach.given.iter().rev().skip(1).filter_map(Endpoint::connection);
    let given = sources
        .flat_map(|source| (0..reach.given.len() + 4).map(|number| SourceLog::new(source, nth_log_id(&id, number))));
    let logs = flow.following.as_ref().map_or_else(|| given.collect(), |following| following.logs.clone());
    if logs.is_empty() && flow.following.is_none() && flow.state.log.is_some() && !leaves_source {
        return Err(Error::new(format!(
            "this machine does not know what the flow {} has in its source",
            flow.state.name
        ))
        .fix("give the source too, as in `rowlift reset SOURCE TARGET`"));
    }
    let removed = logs.iter().filter(|_| !leaves_source).map(|log| log.remove(reach)).collect::<Result<Vec<_>>>()?;
    store.map(|mut store| store.forget(&flow.id)).transpose()?;
    flow.remove();
    Ok((flow, removed.concat()))
}
