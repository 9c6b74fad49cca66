//! Flows that remember how far they have read.

mod cursor;
mod following;
mod identity;
mod log;
mod mark;
mod new_files;
mod status;
mod store;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use rowlift_core::{At, Error, Mode, PlannedLoad, Position, Receipt, Result, Sink, Source, stable_hash};
use serde::{Deserialize, Serialize};

pub use self::cursor::{Cursor, Lookback, Reached};
pub use self::following::{Following, Note, Reach, SourceLog, lock_path};
pub use self::identity::{Identity, nth_log_id};
pub use self::mark::{Applied, Mark};
use self::new_files::{Item, NewFiles};
pub use self::status::{FlowStatus, is_known, refuse_stranding, reset, status};
use self::store::{Sidecar, Store, VERSION};
use crate::{Endpoint, Flow, Follow, Summary};

#[derive(Clone, Debug, Default)]
pub struct Tracking {
    pub cursor: Option<String>,
    pub lookback: Option<Lookback>,
    pub skips_loaded: bool,
    pub name: Option<String>,
    /// Read everything again.
    pub rebuild: bool,
    pub follow: Option<Follow>,
}

impl Tracking {
    pub fn is_on(&self) -> bool {
        self.cursor.is_some() || self.skips_loaded || self.follow.is_some()
    }
}

pub const START_AFRESH: &str = "empty the target, or remove it if it is a file or folder, and the flow starts afresh";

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
    /// The position in the log of a followed flow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// Where a log is followed, no more rows than each of the target's tables should hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<u64>>,
    /// A followed flow has made the target, from the first of its files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_guessed: bool,
    /// What tells whether a polled source has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

/// One attempt's way from the stored position to the next.
#[derive(Clone)]
pub struct Tracker {
    id: String,
    /// The path beside which the position is kept, unless that is in a database.
    beside: Option<PathBuf>,
    epoch: u64,
    before: Option<State>,
    state: State,
    reached: Vec<(String, Reached)>,
    items: Vec<Item>,
    /// The stored position is still good, and these are its items.
    loaded: Option<HashMap<String, String>>,
    /// For each of the target's tables.
    hold_rows: Vec<bool>,
    pub following: Option<Following>,
}

/// A text that changes with the rows of some files, if they can tell.
pub fn content_tag(sources: &[Box<dyn Source>]) -> Result<Option<String>> {
    let mut tags = String::new();
    for source in sources {
        for part in source.parts()? {
            let Some(version) = source.version(&part)? else { return Ok(None) };
            tags += &format!("{} {}\n", part.object, version.tag);
        }
    }
    Ok(Some(format!("{:016x}", stable_hash(tags))))
}

/// The spelling is stored, so a new option appears only when it is set.
fn setting(flow: &Flow) -> String {
    let cursor = flow.tracking.cursor.iter().map(|name| format!("cursor {}", name.to_lowercase()));
    let mode = format!("mode {}", flow.mode.name());
    let statics = flow.tracking.follow.iter().flat_map(|follow| &follow.statics).map(|name| format!("static {name}"));
    let all = [
        flow.transformation.stated(),
        flow.keys.stated(),
        cursor.chain(statics).chain([mode, flow.target.identity()]).collect(),
    ];
    format!("{:016x}", stable_hash(all.concat().join("\n")))
}

impl Tracker {
    /// Reads the stored position of a flow whose tables have these names.
    pub(crate) fn recall(flow: &Flow, tables: &[String], many: bool) -> Result<Tracker> {
        let (Identity { id, name, source, target, folder, .. }, rebuild) = (Identity::of(flow)?, flow.tracking.rebuild);
        let is_followed = flow.tracking.follow.is_some();
        let (mut store, beside) = match &flow.target {
            Endpoint::Files(_)
                if is_followed && (many || flow.target.is_standard_stream() || flow.target.has_wildcard()) =>
            {
                (Store::local(&folder)?, Some(Store::local_path(&folder)))
            }
            Endpoint::Files(location) => (Store::open(&flow.target, false)?, Some(location.path.clone())),
            _ => (Store::open(&flow.target, false)?, None),
        };
        let mut stored = store.read(Some(&id))?.pop().unwrap_or_default();
        let before: Option<State> =
            (stored.epoch > 0).then(|| store::parse(&stored.state)).transpose().at("the flow's position")?;
        let state = State { version: VERSION, name, source, target, setting: setting(flow), ..State::default() };

        // A target that has been dropped or emptied is filled again.
        let names: Vec<String> = tables.iter().map(|table| flow.target.name_for(table, false).name).collect();
        let hold_rows = if before.is_some() || rebuild { store.hold_rows(&names)? } else { vec![false; names.len()] };
        let (has_rows, appends) = (hold_rows.contains(&true), flow.mode == Mode::Append);
        if rebuild && has_rows && appends && !flow.target.is_standard_stream() {
            return Err(
                Error::new("--rebuild would append the rows that the target holds a second time").fix(START_AFRESH)
            );
        }
        let is_intact = |before: &&State| match &before.rows {
            Some(rows) if appends => has_rows || rows.iter().all(|&rows| rows == 0),
            Some(rows) => {
                rows.len() != hold_rows.len() || rows.iter().zip(&hold_rows).all(|(&rows, &holds)| holds || rows == 0)
            }
            None => has_rows,
        };
        let earlier = before.as_ref().filter(is_intact).filter(|_| !rebuild);
        // Files may have a new name each night, but a position in one database means nothing in another.
        let has_moved =
            |earlier: &State| flow.reading.sources[0].connection().is_some() && earlier.source != state.source;
        if earlier.is_some_and(|earlier| earlier.setting != state.setting || has_moved(earlier)) {
            let again = if appends && !flow.target.is_standard_stream() { "empty the target" } else { "add --rebuild" };
            return Err(Error::new(format!(
                "the flow {} ran before with another source, transformation, key, mode or target",
                state.name
            ))
            .fix(format!("{again} to read everything again, or give this one a --name of its own")));
        }
        if is_followed && earlier.is_none() && flow.write_options().deletes_absent() && flow.scope.is_none() {
            let others = store.read(None)?.into_iter().filter(|other| other.flow != id);
            let mut others = others.filter_map(|other| store::parse::<State>(&other.state).ok());
            if let Some(State { name, source, .. }) = others.find(|other| other.target == state.target) {
                return Err(Error::new(format!(
                    "the flow {name} fills this target from {source}, and this one would delete its rows"
                ))
                .fix(format!(
                    "give each a --scope, or use --mode upsert, or end that one with `rowlift reset {name}`"
                )));
            }
        }
        let state = State { has_guessed: earlier.is_some_and(|earlier| earlier.has_guessed), ..state };
        let (items, is_void) = (std::mem::take(&mut stored.items), earlier.is_none());
        drop(store);
        let mut tracker = Tracker {
            id,
            beside,
            epoch: stored.epoch,
            loaded: earlier.map(|_| items.iter().cloned().collect()),
            before,
            state,
            reached: Vec::new(),
            items: Vec::new(),
            hold_rows,
            following: is_followed.then(|| Following { folder, ..Following::default() }),
        };
        if is_void && !items.is_empty() && !flow.dry_run && (flow.tracking.skips_loaded || !is_followed) {
            tracker.forget(&mut tracker.store(flow)?)?;
        }
        Ok(tracker)
    }

    fn store(&self, flow: &Flow) -> Result<Store> {
        self.beside.as_deref().map_or_else(|| Store::open(&flow.target, true), Store::beside)
    }

    fn forget(&mut self, store: &mut Store) -> Result<()> {
        (self.epoch, self.before, self.loaded) = (0, None, None);
        store.forget(&self.id)
    }

    /// The stored state, if the flow goes on from it.
    fn earlier(&self) -> Option<&State> {
        self.before.as_ref().filter(|_| self.loaded.is_some())
    }

    pub(crate) fn has_guessed(&self) -> bool {
        self.state.has_guessed
    }

    /// Whether a polled source is as it was at the stored position.
    pub(crate) fn has_seen_all(&self) -> bool {
        self.state.content.is_some() && self.earlier().is_some_and(|earlier| earlier.content == self.state.content)
    }

    /// Makes the sources read only what is new.
    pub(crate) fn start(flow: &Flow, sources: &mut Vec<Box<dyn Source>>, many: bool) -> Result<Tracker> {
        let Tracking { cursor, lookback, skips_loaded, .. } = &flow.tracking;
        refuse_stranding(&Identity::of(flow)?, &[])?;
        let mut tracker =
            Self::recall(flow, &sources.iter().map(|source| source.table().name.name).collect::<Vec<_>>(), many)?;
        if cursor.is_none() && !skips_loaded && flow.reading.sources[0].connection().is_none() {
            tracker.state.content = content_tag(sources)?;
        }
        let none = HashMap::new();
        let (earlier, loaded) = (tracker.earlier(), tracker.loaded.as_ref().unwrap_or(&none));
        let (mut reached, mut items) = (Vec::new(), Vec::new());
        for (mut source, &holds_rows) in std::mem::take(sources).into_iter().zip(&tracker.hold_rows) {
            if *skips_loaded {
                let new;
                (source, new) = NewFiles::over(source, loaded, flow.mode.is_keyed())?;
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
        tracker.state.files =
            (loaded.len() + items.iter().filter(|(name, _)| !loaded.contains_key(name)).count()) as u64;
        Ok(Tracker { reached, items, ..tracker })
    }

    fn state(&self) -> State {
        let positions =
            self.reached.iter().filter_map(|(table, reached)| Some((table.clone(), reached.lock().clone()?)));
        State { positions: positions.collect(), ..self.state.clone() }
    }

    fn position(&self, state: &State) -> Position {
        Position {
            flow: self.id.clone(),
            epoch: self.epoch + 1,
            state: serde_json::to_string(state).unwrap_or_default(),
            items: self.items.clone(),
        }
    }

    /// Hands the position after all has been read to the sink, unless it is the stored one. If the sink has no place
    /// for it, it is returned with the path beside which it belongs.
    pub(crate) fn offer(
        &self,
        sink: &mut dyn Sink,
        loads: &[PlannedLoad],
        receipts: &[Receipt],
    ) -> Option<(Position, PathBuf)> {
        let mut state = self.state();
        state.has_guessed |=
            self.following.is_some() && state.log.is_none() && loads.iter().any(|planned| planned.creates);
        if let Some(rows) = state.rows.as_mut().filter(|rows| rows.is_empty()) {
            rows.resize(loads.len(), 0);
            loads.iter().zip(receipts).for_each(|(planned, receipt)| rows[planned.load] = receipt.rows);
        }
        let is_new = Some(&state) != self.before.as_ref() || !self.items.is_empty();
        is_new.then(|| self.position(&state)).filter(|position| !sink.store(position)).zip(self.beside.clone())
    }

    pub(crate) fn publish_beside(
        position: Option<(Position, PathBuf)>,
        publish: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match position {
            Some((position, path)) => Sidecar::around(&path, position, publish),
            None => publish(),
        }
    }

    /// The note only serves `rowlift status`, so a run does not fail for its sake.
    pub(crate) fn note_run(&self, flow: &Flow, summary: &Summary) {
        FlowStatus { last_run: Some(status::Run::of(summary)), ..self.status(flow) }.write().ok();
    }

    pub(crate) fn status(&self, flow: &Flow) -> FlowStatus {
        FlowStatus {
            id: self.id.clone(),
            state: self.state(),
            reach: flow.target.without_secrets(),
            last_run: None,
            following: self.following.clone(),
        }
    }
}
