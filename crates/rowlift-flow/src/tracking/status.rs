//! `rowlift status` and `rowlift reset`.
//!
//! A target's own record is the authority. This machine also keeps a note of each flow's last run, so that flows can be
//! listed and found by name.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use rowlift_core::values::time::{Notation, write_moment};
use rowlift_core::{At, Changes, Error, Result, folders, names};
use serde::{Deserialize, Serialize};

use super::State;
use super::store::{Store, parse, replace_file};
use crate::{Endpoint, Flow, Summary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowStatus {
    pub id: String,
    #[serde(flatten)]
    pub state: State,
    /// What reaches the target again, if its password is known.
    reach: String,
    pub last_run: Option<Run>,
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

fn note_path(id: &str, state: &State) -> Result<PathBuf> {
    Ok(folder()?.join(format!("{id}-{:016x}.json", rowlift_core::stable_hash(&state.target))))
}

pub fn note(id: &str, state: State, flow: &Flow, summary: &Summary) -> Result<()> {
    let (seconds, mut ended) = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(), Vec::new());
    write_moment(seconds as i64 * 1_000_000, false, Notation::ISO, &mut ended);
    let run = Run {
        ended: String::from_utf8_lossy(&ended).into(),
        read: summary.read,
        changes: summary.changes,
        rejected: summary.rejected,
    };
    replace_file(
        &note_path(id, &state)?,
        &FlowStatus { id: id.into(), state, reach: flow.target.without_secrets(), last_run: Some(run) },
    )
}

fn notes() -> Result<Vec<FlowStatus>> {
    let paths = std::fs::read_dir(folder()?).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |path: PathBuf| {
        std::fs::read_to_string(&path).map_err(Error::from).and_then(|text| parse(&text)).at(path.display())
    };
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "json")).map(read).collect()
}

/// The flows that write to a target, or without one, those that have run on this machine.
pub fn status(target: Option<&Endpoint>) -> Result<Vec<FlowStatus>> {
    let mut all = notes()?;
    if let Some(target) = target {
        let stored = Store::open(target, false)?.read(None)?.into_iter().map(|position| {
            let state: State = parse(&position.state).at("a flow's position")?;
            let noted = all.iter().find(|note| note.id == position.flow && note.state == state);
            Ok(FlowStatus {
                last_run: noted.and_then(|note| note.last_run.clone()),
                id: position.flow,
                state,
                reach: target.without_secrets(),
            })
        });
        all = stored.collect::<Result<_>>()?;
        if let Endpoint::Database { table: Some(table), .. } = target {
            all.retain(|flow| {
                flow.state.target.rsplit(['#', '.']).next().is_some_and(|own| names::fits_pattern(&table.name, own))
            });
        }
    }
    all.sort_by(|a, b| (&a.state.target, &a.state.name).cmp(&(&b.state.target, &b.state.name)));
    Ok(all)
}

/// Forgets the flow of this name, or the one flow of a target, and returns it. `reach` prepares an endpoint for use.
pub fn reset(
    name: Option<&str>,
    target: Option<&Endpoint>,
    reach: &dyn Fn(&str) -> Result<Endpoint>,
) -> Result<FlowStatus> {
    let all = status(target)?;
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
            return Err(Error::new("no such flow is known")
                .fix("`rowlift status` lists this machine's, and `rowlift status TARGET` a target's"));
        }
    };
    let target = target.cloned().map_or_else(|| reach(&flow.reach), Ok)?;
    let mut store = Store::open(&target, true)
        .map_err(|error| Error::new(error.message()).fix("give the target in full, with its password"))?;
    store.forget(&flow.id)?;
    std::fs::remove_file(note_path(&flow.id, &flow.state)?).ok();
    Ok(flow)
}
