//! Tables in memory with a log of their changes, and a target that checks each change that it is given.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rowlift_core::change_log::{ChangeLog, ChangedRows, Commit, End, Logged, Piece, RowChange, Snapshot, TableChange};
use rowlift_core::values::Builder;
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Error, Fault, Misfit, Part, Places, Result, Source, Table, TableName, Wishes,
};
use rowlift_flow::{Endpoint, Flow, Reading, keep};

pub type Row = Vec<Option<String>>;

/// A cell that an update leaves out.
pub const OMITTED: &str = "as before";

/// Cells with `|` between them.
pub fn row(text: &str) -> Row {
    text.split('|').map(|cell| (cell != "NULL").then(|| cell.into())).collect()
}

fn line(row: &Row) -> String {
    row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
}

fn batch_of(table: &Table, rows: &[Row]) -> Batch {
    let mut batch = Batch::new(Vec::new(), rows.len(), Places::rows(table.name.name.as_str().into(), 1));
    for (position, column) in table.columns.iter().enumerate() {
        let mut builder = Builder::new(&column.ty, rows.len());
        for (number, row) in rows.iter().enumerate() {
            let Some(cell) = row[position].as_ref().filter(|cell| *cell != OMITTED) else {
                builder.push_null();
                continue;
            };
            if let Err(cause) = builder.push_text(cell.as_bytes()) {
                batch.misfits.push(Misfit::cell(number, position, cell.as_bytes(), cause));
                builder.push_null();
            }
        }
        batch.columns.push(builder.finish().unwrap());
    }
    batch
}

struct Rows(Table, Vec<Row>);

impl Source for Rows {
    fn table(&self) -> Table {
        self.0.clone()
    }

    fn settle(&mut self, _: &Wishes) -> Result<Table> {
        Ok(self.table())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(Box::new(self.1.chunks(100).map(|rows| Ok(Box::new(batch_of(&self.0, rows)) as _))))
    }

    fn is_ordered(&self) -> bool {
        false
    }

    fn weight(&self) -> Option<u64> {
        None
    }
}

/// A change to a table: of a row, or else of all rows.
pub type Event = (usize, Option<(RowChange, Row)>);

#[derive(Default)]
pub struct Tables {
    pub logged: Vec<Logged>,
    pub rows: Vec<Vec<Row>>,
    /// A position counts them, and each one's time is its number.
    transactions: Vec<Vec<Event>>,
}

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<Tables>>);

impl World {
    /// Each table is like `t: id int64, s text`, and a column called `id` is its key.
    pub fn new(tables: &[&str]) -> World {
        let world = World::default();
        for (name, columns) in tables.iter().map(|table| table.split_once(": ").unwrap()) {
            let columns = columns.split(", ").map(|column| column.split_once(' ').unwrap());
            let mut table = Table::new(
                TableName::new(name),
                columns.map(|(name, ty)| Column::new(name, ty.parse().unwrap())).collect(),
            );
            table.primary_key.extend(table.position("id").map(|_| "id".into()));
            world.tables().logged.push(Logged {
                omissible: Vec::from_iter(table.position("s")),
                table,
                is_static: false,
            });
            world.tables().rows.push(Vec::new());
        }
        world
    }

    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap()
    }

    pub fn source(&self, table: usize) -> Box<dyn Source> {
        let tables = self.tables();
        Box::new(Rows(tables.logged[table].table.clone(), tables.rows[table].clone()))
    }

    /// Logs changes that the caller has made to the rows.
    pub fn log(&self, events: Vec<Event>) {
        self.tables().transactions.push(events);
    }

    /// Commits changes to the first table, such as `+1|a`, `=1|b`, `-1|b` and `clear`, or with `1:` in front to the second.
    pub fn commit(&self, changes: &[&str]) {
        let event = |change: &&str| {
            let (table, change) = change.strip_prefix("1:").map_or((0, *change), |rest| (1, rest));
            let mut tables = self.tables();
            let (width, rows) = (
                if tables.logged[table].table.primary_key.is_empty() { usize::MAX } else { 1 },
                &mut tables.rows[table],
            );
            let Some(sign) = "+=-".find(&change[..1]) else {
                rows.clear();
                return (table, None);
            };
            let (kind, new) = ([RowChange::Insert, RowChange::Update, RowChange::Delete][sign], row(&change[1..]));
            let old = rows.iter().position(|old| old.iter().take(width).eq(new.iter().take(width)));
            let old = old.filter(|_| width == 1 || kind == RowChange::Delete).map(|old| rows.remove(old));
            let cell = |(at, cell): (usize, &Option<String>)| {
                if cell.as_deref() == Some(OMITTED) { old.as_ref()?[at].clone() } else { cell.clone() }
            };
            rows.extend((kind != RowChange::Delete).then(|| new.iter().enumerate().map(cell).collect()));
            (table, Some((kind, new)))
        };
        self.log(changes.iter().map(event).collect());
    }
}

/// It gives all that waits as one commit, in pieces of a few rows.
struct Log {
    world: World,
    next: usize,
    pieces: VecDeque<Piece>,
}

impl ChangeLog for Log {
    fn tables(&self) -> Vec<Logged> {
        self.world.tables().logged.clone()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let position = self.world.tables().transactions.len().to_string();
        Ok(Snapshot { sources: (0..self.tables().len()).map(|table| self.world.source(table)).collect(), position })
    }

    fn settle(&mut self, table: usize, _: &Wishes) -> Result<Table> {
        Ok(self.tables()[table].table.clone())
    }

    fn start(&mut self, position: &str) -> Result<()> {
        self.next = position.parse().unwrap();
        Ok(())
    }

    fn next(&mut self, _: usize, _: Duration) -> Result<Option<Piece>> {
        let tables = self.world.tables();
        let waiting = tables.transactions.iter().zip(1..).skip(self.next);
        let events: Vec<(&Event, i64)> =
            waiting.flat_map(|(events, time)| events.iter().map(move |event| (event, time))).collect();
        let mut count = 0;
        let is_together = |((table, before), _): &(&Event, i64), ((other, event), _): &(&Event, i64)| {
            count += 1;
            table == other
                && before.is_some()
                && event.as_ref().is_some_and(|(kind, _)| *kind == RowChange::Moved || count % 7 > 0)
        };
        for together in events.chunk_by(is_together) {
            let (table, (kinds, rows)): (_, (Vec<_>, Vec<_>)) =
                (together[0].0.0, together.iter().filter_map(|(event, _)| event.1.clone()).unzip());
            let cells =
                rows.iter().enumerate().flat_map(|(row, cells)| (0..cells.len()).map(move |column| (row, column)));
            let omitted = cells.filter(|&(row, column)| rows[row][column].as_deref() == Some(OMITTED)).collect();
            let (batch, times) =
                (batch_of(&tables.logged[table].table, &rows), together.iter().map(|(_, time)| *time).collect());
            let change = if rows.is_empty() {
                TableChange::Clear
            } else {
                TableChange::Rows(ChangedRows { batch, kinds, times, omitted })
            };
            self.pieces.push_back(Piece { changes: vec![(table, change)], end: End::Open });
        }
        if std::mem::replace(&mut self.next, tables.transactions.len()) < self.next {
            let commit = Commit { position: self.next.to_string(), time: Some(self.next as i64), has_caught_up: true };
            self.pieces.push_back(Piece { changes: Vec::new(), end: End::Commit(commit) });
        }
        Ok(self.pieces.pop_front())
    }

    fn acknowledge(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}

/// A source's columns, its rows in order, and what it has set aside.
pub fn read(mut source: Box<dyn Source>) -> Result<(Table, Vec<Row>, Vec<Fault>)> {
    source.survey()?;
    let (table, mut rows, mut faults) = (source.settle(&Wishes::default())?, Vec::new(), Vec::new());
    for part in source.parts()? {
        for chunk in source.open(&part)? {
            let batch = chunk?.decode()?;
            rows.extend(batch.to_text(&table.columns));
            faults.extend(batch.dropped);
        }
    }
    rows.sort();
    Ok((table, rows, faults))
}

/// What a flow has written to one table.
#[derive(Clone, Default)]
pub struct Target {
    pub table: Table,
    /// By key, or else by the whole row, with their counts.
    rows: BTreeMap<Row, (Row, usize)>,
    pub faults: Vec<Fault>,
}

impl Target {
    fn apply(&mut self, kind: RowChange, row: Row) {
        let key: Row =
            self.table.primary_key.iter().map(|name| row[self.table.position(name).unwrap()].clone()).collect();
        let (has_key, key) = (!key.is_empty(), if key.is_empty() { row.clone() } else { key });
        let (old, count) = self.rows.entry(key.clone()).or_insert((row.clone(), 0));
        match kind {
            RowChange::Insert => assert!(!has_key || *count == 0, "{row:?} is inserted over {old:?}"),
            RowChange::Delete => {
                assert!(*count > 0 && *old == row, "{row:?} is deleted, and {count} of {old:?} are there")
            }
            _ => assert!(kind == RowChange::Update && has_key && *count == 1 && *old != row, "{old:?} becomes {row:?}"),
        }
        (*old, *count) =
            (row, *count + usize::from(kind == RowChange::Insert) - usize::from(kind == RowChange::Delete));
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows: Vec<Row> = self.rows.values().flat_map(|(row, count)| vec![row.clone(); *count]).collect();
        rows.sort();
        rows
    }
}

/// Follows a world through a flow's transformation.
pub struct Follower {
    pub world: World,
    pub flow: Flow,
    pub folder: tempfile::TempDir,
    pub targets: Vec<Target>,
    pub position: String,
    /// The size of a piece, and how many have come.
    pub bytes: usize,
    pub pieces: usize,
    log: Option<Box<dyn ChangeLog>>,
}

impl Follower {
    /// With SQL, the world's other tables go with the first.
    pub fn new(world: &World, sql: Option<&str>) -> Follower {
        let mut flow = Flow::new(Reading::default(), Endpoint::parse("unused.db#t").unwrap());
        let others = world
            .tables()
            .logged
            .iter()
            .skip(1)
            .map(|logged| (logged.table.name.name.clone(), flow.target.clone()))
            .collect();
        (flow.transformation.sql, flow.transformation.with) =
            (sql.map(Into::into), if sql.is_some() { others } else { Vec::new() });
        flow.jobs = 1;
        let (folder, (targets, position, log)) = (tempfile::tempdir().unwrap(), Default::default());
        Follower { world: world.clone(), flow, folder, targets, position, bytes: 1 << 20, pieces: 0, log }
    }

    pub fn open(&self) -> Result<(Box<dyn ChangeLog>, Vec<String>)> {
        keep(
            Box::new(Log { world: self.world.clone(), next: 0, pieces: VecDeque::new() }),
            &self.flow,
            self.folder.path(),
        )
    }

    pub fn die(&mut self) {
        self.log = None;
    }

    pub fn load(&mut self) -> Result<()> {
        self.die();
        let Snapshot { sources, position } = self.open()?.0.snapshot()?;
        let loaded = |source| {
            let (table, rows, faults) = read(source)?;
            let mut target = Target { table, faults, ..Target::default() };
            rows.into_iter().for_each(|row| target.apply(RowChange::Insert, row));
            Ok::<_, Error>(target)
        };
        (self.targets, self.position) = (sources.into_iter().map(loaded).collect::<Result<_>>()?, position);
        Ok(())
    }

    /// Takes the next commit, and gives its changes like those of [`World::commit`], each with `@` and its time.
    pub fn catch_up(&mut self) -> Result<Vec<String>> {
        self.take(usize::MAX)
    }

    /// It dies after so many pieces or before the target commits, whichever is first, unless that is `usize::MAX`.
    pub fn take(&mut self, most_pieces: usize) -> Result<Vec<String>> {
        let mut log = match self.log.take() {
            Some(log) => log,
            None => {
                let (mut log, _) = self.open()?;
                (0..self.targets.len()).try_for_each(|table| log.settle(table, &Wishes::default()).map(drop))?;
                log.start(&self.position).map(|()| log)?
            }
        };
        let (mut targets, mut seen) = (self.targets.clone(), Vec::new());
        for _ in 0..most_pieces {
            let piece = log.next(self.bytes, Duration::from_secs(600))?.expect("a transaction waits");
            self.pieces += 1;
            for (table, change) in piece.changes {
                let (TableChange::Rows(rows), target) = (change, &mut targets[table]) else {
                    panic!("a result was cleared")
                };
                assert!(rows.omitted.is_empty() && rows.batch.misfits.is_empty());
                for (at, row) in rows.batch.to_text(&target.table.columns).into_iter().enumerate() {
                    seen.push(format!("{}{}@{}", ["+", "=", "-"][rows.kinds[at] as usize], line(&row), rows.times[at]));
                    target.apply(rows.kinds[at], row);
                }
                target.faults.extend(rows.batch.dropped);
            }
            if let End::Commit(commit) = piece.end {
                if most_pieces == usize::MAX {
                    log.acknowledge(&commit.position)?;
                    (self.targets, self.position, self.log) = (targets, commit.position, Some(log));
                }
                break;
            }
        }
        Ok(seen)
    }

    pub fn lines(&self) -> Vec<String> {
        self.targets[0].rows().iter().map(line).collect()
    }
}
