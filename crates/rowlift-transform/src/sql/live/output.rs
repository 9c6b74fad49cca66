//! The end of a pipeline: the rows that go and come, turned into inserts, updates and deletes.

use std::sync::Arc;

use rowlift_core::change_log::{ChangedRows, RowChange};
use rowlift_core::{Error, Fault, Places, Result, Table};
use rowlift_store::{Cursor, Entries, Lookup, Runs, Store, Tree};

use super::circuit::{Delta, Operator, Outcome, Outlet, Work};
use super::encoding::{Codec, Encoded, Parts, RowList, arrange};
use super::listed::{Listed, decoded};

/// Gathers a transaction's rows by their key, so that those that have not changed cancel.
#[derive(Clone)]
pub struct Collector {
    pub table: Table,
    key: Vec<usize>,
    keys: Arc<Codec>,
    rows: Arc<Codec>,
    pub tree: Tree,
}

impl Collector {
    pub fn new(table: Table, key: Vec<usize>, tree: Tree) -> Outcome<Collector> {
        let keys = Codec::new(key.iter().map(|&position| table.columns[position].ty.storage()))?.into();
        let rows = Codec::new(table.columns.iter().map(|column| column.ty.storage()))?.into();
        Ok(Collector { table, key, keys, rows, tree })
    }

    pub fn collect(&self, delta: &Delta, store: &mut Store) -> Outcome {
        let keys = self.keys.encode(self.key.iter().map(|&position| &delta.columns[position]))?;
        arrange(store, self.tree, [&keys, &Encoded::default(), &self.rows.encode(&delta.columns)?], &delta.weights)
    }

    pub fn source(&self, runs: Runs, copies: fn(i64) -> i64, work: &Work) -> Listed {
        let (table, chunk_bytes) = (self.table.clone(), work.batch_bytes() / 2);
        Listed {
            runs,
            codec: self.rows.clone(),
            settled: table.clone(),
            table,
            copies,
            faults: Vec::new(),
            chunk_bytes,
        }
    }
}

impl Operator for Collector {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        self.collect(delta, &mut out.work.store)
    }
}

pub struct Output {
    pub collector: Collector,
    /// The whole result, where what goes must be checked against it. With a key it is a map to a row's count and the
    /// row, and otherwise a bag.
    kept: Option<Tree>,
    /// The result in the types that the target takes.
    pub settled: Table,
    draining: Option<Draining>,
    rows: RowList,
    kinds: Vec<RowChange>,
    times: Vec<i64>,
    pub faults: Vec<Fault>,
}

struct Draining {
    changes: Cursor,
    kept: (Lookup, Cursor),
    time: Option<i64>,
    /// How many copies of the current row of a bag have gone out.
    given: i64,
}

impl Output {
    pub fn new(collector: Collector, kept: Option<Tree>) -> Output {
        let (settled, (rows, kinds, times, faults)) = (collector.table.clone(), Default::default());
        Output { collector, kept, settled, draining: None, rows, kinds, times, faults }
    }

    pub fn size(&self) -> usize {
        self.rows.size()
    }

    /// Takes over a transaction's rows, for `drain` to work through.
    pub fn begin(&mut self, time: Option<i64>, store: &mut Store) -> Result<Runs> {
        let (changes, kept) =
            (store.take_fresh(self.collector.tree), self.kept.map(|tree| store.old(tree)).unwrap_or_default());
        self.draining =
            Some(Draining { changes: changes.scan()?, kept: (kept.lookup(), kept.cursor()), time, given: 0 });
        Ok(changes)
    }

    /// The first load's result.
    pub fn first_rows(&mut self, work: &mut Work) -> Result<Listed> {
        work.store.shelve(self.collector.tree)?;
        let runs = self.begin(None, &mut work.store)?;
        while self.kept.is_some() && !self.drain(work.batch_bytes(), &mut work.store)? {
            rowlift_core::interrupt::check()?;
            (self.rows, self.kinds) = Default::default();
        }
        let copies = if self.collector.key.is_empty() { |weight| weight } else { i64::signum };
        Ok(Listed { faults: std::mem::take(&mut work.faults), ..self.collector.source(runs, copies, work) })
    }

    /// Goes on until so many bytes wait, and tells whether the transaction has ended.
    pub fn drain(&mut self, bytes: usize, store: &mut Store) -> Result<bool> {
        let (Some(mut draining), mut entries) = (self.draining.take(), Entries::default()) else { return Ok(true) };
        while draining.changes.entry().is_some() && self.rows.size() < bytes {
            match self.collector.key.is_empty() {
                true => self.next_copy(&mut draining, &mut entries)?,
                false => self.next_key(&mut draining, &mut entries)?,
            }
        }
        self.kept.iter().try_for_each(|&tree| store.write(tree, &mut entries))?;
        if draining.changes.entry().is_some() {
            self.draining = Some(draining);
            return Ok(false);
        }
        self.kept.iter().try_for_each(|&tree| store.settle(tree)).map(|()| true)
    }

    fn push(&mut self, kind: RowChange, row: &[u8], time: Option<i64>) {
        self.rows.push(row);
        self.kinds.push(kind);
        self.times.extend(time);
    }

    fn next_copy(
        &mut self,
        Draining { changes, kept, time, given }: &mut Draining,
        entries: &mut Entries,
    ) -> Result<()> {
        let Some(change) = changes.entry() else { return Ok(()) };
        self.push(
            if change.fresh > 0 { RowChange::Insert } else { RowChange::Delete },
            Parts::of(change.key).row,
            *time,
        );
        *given += 1;
        if *given < change.fresh.abs() {
            return Ok(());
        }
        if self.kept.is_some() {
            if kept.1.find(change.key)?.map_or(0, |entry| entry.old) + change.fresh < 0 {
                return Err(Error::new(
                    "the script gave other rows for the same input than it did before, so the old ones cannot be found",
                )
                .fix("name columns that it always gives alike with --key"));
            }
            entries.push(change.key, change.fresh, &[]);
        }
        *given = 0;
        changes.step()
    }

    /// A row that goes counts by its key alone, since a script need not give the other columns alike twice.
    fn next_key(&mut self, Draining { changes, kept, time, .. }: &mut Draining, entries: &mut Entries) -> Result<()> {
        let key = changes.entry().map(|change| Parts::of(change.key).key.to_vec()).unwrap_or_default();
        let stored = kept.0.get(&key)?.and_then(<[u8]>::split_first_chunk);
        let (mut before, mut staying) =
            stored.map_or((None, 0), |(count, row)| (Some(row.to_vec()), i64::from_le_bytes(*count)));
        let (mut now, mut coming) = (None::<Vec<u8>>, 0);
        while let Some(change) = changes.within(&key) {
            let row = Parts::of(change.key).row;
            if change.fresh < 0 {
                staying = (staying + change.fresh).max(0);
                before = before.or(self.kept.is_none().then(|| row.into()));
            } else if now.replace(row.into()).is_some() {
                return Err(self.duplicate(&key));
            }
            coming += change.fresh.max(0);
            changes.step()?;
        }
        if staying > 0
            && now.get_or_insert_with(|| before.clone().unwrap_or_default()) != before.as_deref().unwrap_or_default()
        {
            return Err(self.duplicate(&key));
        }
        match &now {
            _ if self.kept.is_none() => {}
            Some(row) => {
                entries.push_parts(&[&key], before.is_none().into(), &[&(staying + coming).to_le_bytes(), row])
            }
            None => entries.push(&key, -i64::from(before.is_some()), &[]),
        }
        match (before, now) {
            (None, Some(row)) => self.push(RowChange::Insert, &row, *time),
            (Some(before), Some(row)) if before != row => self.push(RowChange::Update, &row, *time),
            (Some(row), None) => self.push(RowChange::Delete, &row, *time),
            _ => {}
        }
        Ok(())
    }

    fn duplicate(&self, key: &[u8]) -> Error {
        let (Collector { table, key: positions, keys, .. }, mut list) = (&self.collector, RowList::default());
        let columns: Vec<_> = positions.iter().map(|&position| table.columns[position].clone()).collect();
        list.push(key);
        let cells = decoded(&list, keys, &columns, Places::default()).map(|batch| batch.to_text(&columns).concat());
        let named = columns.iter().zip(cells.unwrap_or_default());
        let named: Vec<String> =
            named.map(|(column, cell)| format!("{} = {}", column.name, cell.unwrap_or("NULL".into()))).collect();
        Error::new(format!("the result has the key {} more than once", named.join(", ")))
            .fix("remove the duplicates, or name the columns that tell the rows apart with --key")
    }

    /// The changes that wait, if there are any.
    pub fn take(&mut self) -> Result<Option<ChangedRows>> {
        if self.kinds.is_empty() && self.faults.is_empty() {
            return Ok(None);
        }
        let (rows, places) =
            (std::mem::take(&mut self.rows), Places::unordered(self.settled.name.name.as_str().into()));
        let mut batch = decoded(&rows, &self.collector.rows, &self.settled.columns, places)?;
        batch.dropped = std::mem::take(&mut self.faults);
        let (kinds, times) = (std::mem::take(&mut self.kinds), std::mem::take(&mut self.times));
        let times = if times.len() == kinds.len() { times } else { Vec::new() };
        Ok(Some(ChangedRows { batch, kinds, times, omitted: Vec::new() }))
    }
}
