//! Flows that remember how far they have read.

mod cursor;
mod new_files;
mod status;
mod store;

use std::collections::{BTreeMap, HashMap};

use rowlift_core::{At, Error, Mode, Position, Result, Sink, Source, stable_hash};
use serde::{Deserialize, Serialize};

pub use self::cursor::Lookback;
use self::cursor::{Cursor, Reached};
use self::new_files::{Item, NewFiles};
pub use self::status::{FlowStatus, reset, status};
use self::store::{Sidecar, Store, VERSION};
use crate::{Endpoint, Flow, Summary};

#[derive(Clone, Debug, Default)]
pub struct Tracking {
    pub cursor: Option<String>,
    pub lookback: Option<Lookback>,
    pub skips_loaded: bool,
    pub name: Option<String>,
    /// Read everything again.
    pub rebuild: bool,
}

impl Tracking {
    pub fn is_on(&self) -> bool {
        self.cursor.is_some() || self.skips_loaded
    }
}

/// What a position's text holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub version: u32,
    pub name: String,
    pub source: String,
    pub target: String,
    /// A hash of what decides the target's rows besides the source.
    pub setting: String,
    /// The cursor's greatest value in each of the source's tables.
    pub positions: BTreeMap<String, String>,
    pub files: u64,
}

/// One attempt's way from the stored position to the next.
pub struct Tracker {
    id: String,
    epoch: u64,
    before: Option<State>,
    state: State,
    reached: Vec<(String, Reached)>,
    items: Vec<Item>,
}

/// The spelling is stored, so a new option appears only when it is set.
fn setting(flow: &Flow) -> String {
    let cursor = flow.tracking.cursor.iter().map(|name| format!("cursor {}", name.to_lowercase()));
    let mode = format!("mode {}", flow.mode.name());
    let all =
        [flow.transformation.stated(), flow.keys.stated(), cursor.chain([mode, flow.target.identity()]).collect()];
    format!("{:016x}", stable_hash(all.concat().join("\n")))
}

impl Tracker {
    /// Makes the sources read only what is new.
    pub(crate) fn start(flow: &Flow, sources: &mut Vec<Box<dyn Source>>) -> Result<Tracker> {
        let Tracking { cursor, lookback, skips_loaded, name, rebuild } = &flow.tracking;
        let query = flow.reading.query.iter().chain(&flow.reading.values).cloned();
        let source = flow.reading.sources.iter().map(Endpoint::identity).chain(query).collect::<Vec<_>>().join(" ");
        let target = flow.target.identity();
        // Files are known by their own paths, however a glob or the shell lists them.
        let endpoints = if cursor.is_some() { format!("{source}\n{target}") } else { target.clone() };
        let id = format!("{:016x}", stable_hash(name.clone().unwrap_or(endpoints)));
        let mut store = Store::open(&flow.target, false)?;
        let mut stored = store.read(Some(&id))?.pop().unwrap_or_default();
        let before: Option<State> =
            (stored.epoch > 0).then(|| store::parse(&stored.state)).transpose().at("the flow's position")?;
        let name = name.clone().unwrap_or(id[..8].into());
        let mut state = State { version: VERSION, name, source, target, setting: setting(flow), ..State::default() };

        // A target that has been dropped or emptied is filled again.
        let names: Vec<String> =
            sources.iter().map(|source| flow.target.name_for(&source.table().name.name, false).name).collect();
        let hold_rows = if before.is_some() || *rebuild { store.hold_rows(&names)? } else { vec![false; names.len()] };
        let (has_rows, appends) = (hold_rows.contains(&true), flow.mode == Mode::Append);
        if *rebuild && has_rows && appends {
            return Err(Error::new("--rebuild would append the rows that the target holds a second time")
                .fix("empty the target, and the flow starts afresh"));
        }
        let earlier = before.as_ref().filter(|_| has_rows && !rebuild);
        // Files may have a new name each night, but a position in one database means nothing in another.
        let has_moved =
            |earlier: &State| flow.reading.sources[0].connection().is_some() && earlier.source != state.source;
        if earlier.is_some_and(|earlier| earlier.setting != state.setting || has_moved(earlier)) {
            let again = if appends { "empty the target" } else { "add --rebuild" };
            return Err(Error::new(format!(
                "the flow {} ran before with another source, transformation, key, mode or target",
                state.name
            ))
            .fix(format!("{again} to read everything again, or give this one a --name of its own")));
        }
        let loaded: HashMap<String, String> = std::mem::take(&mut stored.items).into_iter().collect();
        if earlier.is_none() && !loaded.is_empty() && !flow.dry_run {
            drop(store);
            Store::open(&flow.target, true)?.forget(&id)?;
            stored.epoch = 0;
        }
        let loaded = Some(loaded).filter(|_| earlier.is_some()).unwrap_or_default();

        let (mut reached, mut items) = (Vec::new(), Vec::new());
        for (mut source, holds_rows) in std::mem::take(sources).into_iter().zip(hold_rows) {
            if *skips_loaded {
                let new;
                (source, new) = NewFiles::over(source, &loaded, flow.mode.is_keyed())?;
                items.extend(new);
            }
            if let Some(column) = cursor {
                let table = source.table().name.name;
                let from = earlier.filter(|_| holds_rows).and_then(|earlier| earlier.positions.get(&table).cloned());
                let (_, shared) = reached.push_mut((table, Reached::new(from.into())));
                source = Cursor::over(source, column, *lookback, shared);
            }
            sources.push(source);
        }
        state.files = (loaded.len() + items.iter().filter(|(name, _)| !loaded.contains_key(name)).count()) as u64;
        Ok(Tracker { id, epoch: stored.epoch, before: before.filter(|_| stored.epoch > 0), state, reached, items })
    }

    fn state(&self) -> State {
        let positions =
            self.reached.iter().filter_map(|(table, reached)| Some((table.clone(), reached.lock().clone()?)));
        State { positions: positions.collect(), ..self.state.clone() }
    }

    /// The position after all has been read, unless it is the stored one.
    fn position(&self) -> Option<Position> {
        let state = Some(self.state()).filter(|state| Some(state) != self.before.as_ref() || !self.items.is_empty())?;
        Some(Position {
            flow: self.id.clone(),
            epoch: self.epoch + 1,
            state: serde_json::to_string(&state).ok()?,
            items: self.items.clone(),
        })
    }

    /// Hands the position to the sink, or returns it if that has no place for it.
    pub(crate) fn offer(&self, sink: &mut dyn Sink) -> Option<Position> {
        self.position().filter(|position| !sink.store(position))
    }

    pub(crate) fn publish_beside(
        target: &Endpoint,
        position: Option<Position>,
        publish: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match (target, position) {
            (Endpoint::Files(location), Some(position)) => Sidecar::around(&location.path, position, publish),
            _ => publish(),
        }
    }

    /// The note only serves `rowlift status`, so a run does not fail for its sake.
    pub(crate) fn note_run(&self, flow: &Flow, summary: &Summary) {
        status::note(&self.id, self.state(), flow, summary).ok();
    }
}
