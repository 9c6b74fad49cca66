//! An input that has no log, as a log: what is read again is handed on as inserts, which replace rows by key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rowlift_core::change_log::{
    ChangeLog, ChangedRows, Commit, End, Logged, Piece, RowChange, Snapshot, TableChange, needs_reload,
};
use rowlift_core::values::Conversion;
use rowlift_core::{Batch, Error, ErrorKind, ReadOptions, Result, Source, Table, Wishes, names, stable_hash};
use serde::{Deserialize, Serialize};

use super::arrivals::{Arrivals, Stamps};
use super::inputs::{Input, Watch};
use crate::keys::columns_of;
use crate::tracking::{Cursor, Reached, content_tag};
use crate::{Flow, Tracking};

type Sources = Vec<Box<dyn Source>>;

/// How far the input has been read.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Position {
    content: Option<String>,
    cursors: BTreeMap<usize, String>,
    /// Hashes of the paths and tags of the loaded files that are still there.
    files: BTreeMap<String, String>,
}

pub struct Polled {
    input: Input,
    read: ReadOptions,
    tracking: Tracking,
    /// For each table, its columns as they are delivered, and what was wished.
    tables: Vec<(Table, Wishes)>,
    /// The sources that were opened for their columns, which serve the first reading too.
    opened: Option<(Sources, Position)>,
    position: Position,
    files: (Arrivals, Stamps),
    due: Instant,
    round: Option<Receiver<Result<Piece>>>,
    has_caught_up: bool,
}

impl Polled {
    pub fn open(input: &Input, flow: &Flow) -> Result<Self> {
        let mut this = Self {
            input: input.clone(),
            read: flow.read_options(),
            tracking: flow.tracking.clone(),
            tables: Vec::new(),
            opened: None,
            position: Position::default(),
            files: Default::default(),
            due: Instant::now(),
            round: None,
            has_caught_up: false,
        };
        let absent = || Error::of(ErrorKind::Missing, format!("{} has no complete file", input.reading.sources[0]));
        let (sources, position) =
            this.open_news()?.ok_or_else(|| absent().fix("start when there is one, which gives the columns"))?;
        for source in &sources {
            let mut table = source.table();
            if table.primary_key.is_empty() && input.watch == Watch::Cursor {
                let fix = "name the source's own key with --key, or leave out --cursor to compare all rows";
                let key = columns_of(&table, "--key", &flow.keys.key).ok().filter(|key| !key.is_empty());
                table.primary_key =
                    key.ok_or_else(|| Error::new("--cursor needs the key of the source's rows").fix(fix))?;
            }
            this.tables.push((table, Wishes::default()));
        }
        this.opened = Some((sources, position));
        Ok(this)
    }

    /// The sources with what is new, if anything may be, and the position after them.
    fn open_news(&mut self) -> Result<Option<(Sources, Position)>> {
        let (mut reading, mut position) = (self.input.reading.clone(), self.position.clone());
        let (arrivals, known) = &mut self.files;
        let found =
            if self.has_caught_up { arrivals.look(&reading, known) } else { arrivals.look_patiently(&reading, known) }?;
        if let Some(found) = found {
            let is_new_files = self.input.watch == Watch::NewFiles;
            if found.complete == *known || found.complete.is_empty() || (found.has_unfinished && !is_new_files) {
                return Ok(None);
            }
            *known = found.complete;
            if is_new_files {
                let (mut new, hash) =
                    (std::collections::HashSet::new(), |text: &[u8]| format!("{:016x}", stable_hash(text)));
                if !found.has_unfinished {
                    position.files.clear();
                }
                for (path, tag) in &*known {
                    let (name, tag) =
                        (hash(std::path::absolute(path)?.as_os_str().as_encoded_bytes()), hash(tag.as_bytes()));
                    match self.position.files.get(&name) {
                        Some(before) if *before != tag => {
                            return Err(needs_reload(format!("{} has changed", path.display())));
                        }
                        Some(_) => {}
                        None => drop(new.insert(path.clone())),
                    }
                    position.files.insert(name, tag);
                }
                if new.is_empty() {
                    return Ok(None);
                }
                reading.files.only = Some(Arc::new(new));
            }
        }
        let sources = reading.open(false, &self.read)?.all;
        if matches!(self.input.watch, Watch::Whole { .. }) && reading.sources[0].connection().is_none() {
            position.content = content_tag(&sources)?;
        }
        Ok(Some((sources, position)))
    }

    /// Starts to read what is new, if there is anything.
    fn poll(&mut self) -> Result<()> {
        self.due = Instant::now() + self.input.every;
        let news = self.opened.take().map_or_else(|| self.open_news(), |opened| Ok(Some(opened)))?;
        let is_new = |(_, position): &(Sources, Position)| {
            position.content.is_none() || position.content != self.position.content
        };
        let Some((sources, position)) = news.filter(is_new) else { return Ok(()) };
        let (sender, receiver) = sync_channel(1);
        let round = Round {
            tables: self.tables.clone(),
            watch: self.input.watch.clone(),
            tracking: self.tracking.clone(),
            sender,
        };
        std::thread::spawn(move || drop(round.sender.send(round.run(sources, position))));
        self.round = Some(receiver);
        Ok(())
    }
}

/// One reading, on a thread of its own, since a source is read through borrowed iterators.
struct Round {
    tables: Vec<(Table, Wishes)>,
    watch: Watch,
    tracking: Tracking,
    sender: SyncSender<Result<Piece>>,
}

impl Round {
    fn send(&self, table: usize, change: TableChange) -> Result<()> {
        let piece = Piece { changes: vec![(table, change)], end: End::Open };
        self.sender.send(Ok(piece)).map_err(|_| Error::of(ErrorKind::Abandoned, "the flow has stopped"))
    }

    /// Returns the last piece.
    fn run(&self, sources: Sources, mut position: Position) -> Result<Piece> {
        if sources.len() != self.tables.len() {
            return Err(needs_reload("the source has other tables than before"));
        }
        for (index, (mut source, (table, wishes))) in sources.into_iter().zip(&self.tables).enumerate() {
            let reached = Reached::new(position.cursors.get(&index).cloned().into());
            if let Some(column) = self.tracking.cursor.as_ref().filter(|_| self.watch == Watch::Cursor) {
                source = Cursor::over(source, column, self.tracking.lookback, &reached);
            }
            source.survey()?;
            let own = source.table();
            let pairs = names::pair(&own.column_names(), &table.column_names());
            // One file among many may well lack a column.
            if pairs.contains(&None) || (pairs.len() < table.columns.len() && !self.watch.is_partial()) {
                return Err(needs_reload(format!("{} has other columns than before", own.name)));
            }
            let columns = pairs.iter().map(|&pair| Some(table.columns[pair?].clone())).collect();
            let uses = pairs
                .iter()
                .flatten()
                .map(|&position| wishes.uses.get(position).cloned().unwrap_or_default())
                .collect();
            let settled = source.settle(&Wishes { columns, uses, tests: Vec::new(), ..*wishes })?;
            if self.watch == (Watch::Whole { is_complete: true }) {
                self.send(index, TableChange::Clear)?;
            }
            for part in source.parts()? {
                for chunk in source.open(&part)? {
                    let batch = conform(chunk?.decode()?, &settled, &pairs, (table, wishes))?;
                    let kinds = vec![RowChange::Insert; batch.rows];
                    self.send(index, TableChange::Rows(ChangedRows { batch, kinds, ..ChangedRows::default() }))?;
                }
            }
            position.cursors.extend(reached.lock().take().map(|value| (index, value)));
        }
        Ok(commit(&position))
    }
}

/// A batch of `own` in the columns of the followed table. `pairs` has each column's position there.
fn conform(
    mut batch: Batch,
    own: &Table,
    pairs: &[Option<usize>],
    (table, wishes): (&Table, &Wishes),
) -> Result<Batch> {
    let mut misfits = std::mem::take(&mut batch.misfits);
    misfits
        .iter_mut()
        .filter_map(|misfit| misfit.cell.as_mut())
        .for_each(|(position, _)| *position = pairs[*position].unwrap_or(0));
    let column = |(position, column): (usize, &rowlift_core::Column)| match pairs
        .iter()
        .position(|&pair| pair == Some(position))
    {
        Some(place) if wishes.needs(position) || table.primary_key.contains(&column.name) => {
            let plain = rowlift_core::Column::new(&column.name, column.ty.clone());
            Conversion::new(&own.columns[place].ty, &plain).apply(&batch.columns[place], position, &mut misfits)
        }
        _ => Ok(arrow_array::new_null_array(&column.ty.storage(), batch.rows)),
    };
    let columns = table.columns.iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(Batch { columns, misfits, typed_copies: Vec::new(), ..batch })
}

fn spelled(position: &Position) -> String {
    serde_json::to_string(position).unwrap_or_default()
}

fn commit(position: &Position) -> Piece {
    Piece {
        changes: Vec::new(),
        end: End::Commit(Commit { position: spelled(position), time: None, has_caught_up: true }),
    }
}

impl ChangeLog for Polled {
    fn tables(&self) -> Vec<Logged> {
        let is_static = self.input.watch == Watch::Static;
        self.tables.iter().map(|(table, _)| Logged { table: table.clone(), omissible: Vec::new(), is_static }).collect()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let (sources, position) = self.opened.take().ok_or_else(|| Error::new("the input has already been read"))?;
        Ok(Snapshot { sources, position: spelled(&position) })
    }

    fn settle(&mut self, table: usize, wishes: &Wishes) -> Result<Table> {
        let (sources, _) = self.opened.as_mut().ok_or_else(|| Error::new("the input has already been read"))?;
        // The key tells the rows apart, whatever else is needed.
        let (known, mut wishes) = (&self.tables[table].0, Wishes { tests: Vec::new(), ..wishes.clone() });
        let key = known.primary_key.iter().filter_map(|name| known.position(name));
        key.for_each(|position| wishes.uses.get_mut(position).into_iter().for_each(|used| *used = Default::default()));
        let settled = Table { primary_key: known.primary_key.clone(), ..sources[table].settle(&wishes)? };
        self.tables[table] = (settled.clone(), wishes);
        Ok(settled)
    }

    fn start(&mut self, position: &str) -> Result<()> {
        self.position =
            serde_json::from_str(position).map_err(|_| needs_reload("the input was followed in another way before"))?;
        // Only a whole reading is the same from any position.
        if !matches!(self.input.watch, Watch::Whole { .. }) {
            (self.opened, self.files.1) = (None, Stamps::new());
        }
        Ok(())
    }

    fn next(&mut self, _: usize, wait: Duration) -> Result<Option<Piece>> {
        if self.round.is_none() && self.input.watch != Watch::Static && Instant::now() >= self.due {
            self.poll()?;
        }
        let Some(round) = &self.round else {
            if std::mem::replace(&mut self.has_caught_up, true) {
                std::thread::sleep(if self.input.watch == Watch::Static {
                    wait
                } else {
                    wait.min(self.due - Instant::now())
                });
                return Ok(None);
            }
            return Ok(Some(commit(&self.position)));
        };
        let piece = match round.recv_timeout(wait) {
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            received => {
                received.map_err(|_| Error::new("reading the input has crashed").fix("please report this"))??
            }
        };
        if let End::Commit(Commit { position, .. }) = &piece.end {
            (self.position, self.round, self.has_caught_up) =
                (serde_json::from_str(position).unwrap_or_default(), None, true);
        }
        Ok(Some(piece))
    }

    fn acknowledge(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}
