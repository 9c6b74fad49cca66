//! The position of a flow that follows a log. Its items are the names of each table's columns.

use rowlift_core::{Changes, Error, Mode, Position, Result, Table, names, stable_hash};

use super::Tracker;
use super::store::{Sidecar, Store};
use crate::Flow;
use crate::sources::Sources;

impl Tracker {
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn is_new(&self) -> bool {
        self.before.is_none()
    }

    pub(crate) fn all_hold_rows(&self) -> bool {
        !self.hold_rows.contains(&false)
    }

    /// Goes on from the stored position in the log, if there is one, and returns that.
    pub(crate) fn resume(&mut self) -> Option<String> {
        self.state = self.earlier().filter(|earlier| earlier.log.is_some())?.clone();
        self.state.log.clone()
    }

    /// Notes the tables' columns, and refuses to leave one behind that the target still has.
    pub(crate) fn compare_columns(&mut self, flow: &Flow, tables: &[Table]) -> Result<()> {
        for table in tables {
            let (name, columns) = (format!("{:016x}", stable_hash(&table.name.name)), table.column_names());
            let before = self.loaded.as_ref().and_then(|loaded| serde_json::from_str(loaded.get(&name)?).ok());
            let mut gone: Vec<String> = before.unwrap_or_default();
            gone.retain(|column| !columns.contains(column) && !table.guessed && flow.mode.is_keyed());
            if !gone.is_empty() {
                let mut sink = Flow { dry_run: true, mode: Mode::Append, ..flow.clone() }.open_sink(&Sources::new(
                    Vec::new(),
                    tables.len() > 1,
                    Vec::new(),
                ))?;
                let theirs = sink.existing(&[flow.target.name_for(&table.name.name, false)])?.pop().flatten();
                let pairs = names::pair(&gone, &theirs.unwrap_or_default().column_names());
                if let Some((column, _)) = gone.iter().zip(pairs).find(|(_, pair)| pair.is_some()) {
                    return Err(Error::new(format!("{} no longer has the column {column}", table.name.name)).fix(
                        "drop or rename it in the target too and start again, or add --rebuild to go on without its values",
                    ));
                }
            }
            self.items.push((name, serde_json::json!(columns).to_string()));
        }
        Ok(())
    }

    /// Forgets the position before its log is set up anew, so that a kill cannot leave the two at odds. The result
    /// holds the flow's lease.
    pub(crate) fn restart(&mut self, flow: &Flow, lease: u64) -> Result<Store> {
        let mut store = self.store(flow)?;
        if let Store::Table(stored) = &mut store {
            stored.lease(lease)?;
        }
        self.state.rows = Some(Vec::new());
        self.forget(&mut store).map(|()| store)
    }

    /// For a run that ends at this position.
    pub(crate) fn at(&self, position: String) -> Tracker {
        let mut tracker = self.clone();
        tracker.state.log = Some(position);
        tracker
    }

    /// What must be stored with the changes of some tables.
    pub(crate) fn advance(&mut self, position: String, changes: &[(usize, Changes)]) -> Position {
        self.state.log = Some(position);
        for (table, changes) in changes {
            let rows = self.state.rows.iter_mut().filter_map(|rows| rows.get_mut(*table));
            rows.for_each(|rows| *rows = (*rows + changes.inserted).saturating_sub(changes.deleted));
        }
        let stored = self.position(&self.state);
        (self.epoch, self.items, self.before) = (self.epoch + 1, Vec::new(), None);
        stored
    }

    /// Stores a position beside files that have not changed.
    pub(crate) fn store_alone(&mut self, position: String) -> Result<()> {
        let position = self.advance(position, &[]);
        self.beside.as_ref().map_or(Ok(()), |path| Sidecar::around(path, position, || Ok(())))
    }
}
