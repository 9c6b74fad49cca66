//! A log through a transformation that keeps each row's key, so that it needs no state.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::UInt32Array;
use parking_lot::Mutex;
use rowlift_core::change_log::{ChangeLog, ChangedRows, Logged, Piece, RowChange, Snapshot, TableChange};
use rowlift_core::{Batch, Chunk, Chunks, Misfit, Part, Places, Result, Source, Table, Wishes, names};

use crate::Flow;
use crate::sources::Sources;

pub type SharedLog = Arc<Mutex<Box<dyn ChangeLog>>>;

/// One of a log's tables as a source, which has the rows that were last put in it.
pub struct Window {
    log: SharedLog,
    index: usize,
    table: Table,
    rows: Arc<Mutex<Option<Batch>>>,
}

impl Window {
    pub fn all_of(log: &SharedLog) -> Vec<Window> {
        let window = |(index, logged): (usize, Logged)| Window {
            log: log.clone(),
            index,
            table: logged.table,
            rows: Arc::default(),
        };
        log.lock().tables().into_iter().enumerate().map(window).collect()
    }
}

impl Source for Window {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.log.lock().settle(self.index, wishes)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(Box::new(self.rows.lock().take().map(|batch| Ok(Box::new(batch) as _)).into_iter()))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        None
    }
}

struct Lane {
    own: Logged,
    rows: Arc<Mutex<Option<Batch>>>,
    result: Box<dyn Source>,
    /// Each column of the key, by its positions before and after.
    key: Vec<(usize, usize)>,
    /// The same for the columns whose cells may be omitted.
    omissible: Vec<(usize, usize)>,
}

pub struct RowByRow {
    log: SharedLog,
    lanes: Vec<Lane>,
    flow: Flow,
}

impl RowByRow {
    /// Gives the log back if the flow's changes do not carry all that its transformation needs.
    pub fn over(log: Box<dyn ChangeLog>, flow: &Flow) -> Result<Result<RowByRow, Box<dyn ChangeLog>>> {
        let (tables, steps) = (log.tables(), &flow.transformation);
        let lacks_cells =
            tables.iter().any(|logged| !logged.omissible.is_empty() && steps.computes(&logged.table.column_names()));
        if !steps.with.is_empty() || !steps.scripts.is_empty() || !steps.is_row_wise() || lacks_cells {
            return Ok(Err(log));
        }
        tables.iter().try_for_each(|logged| steps.check_steady(&logged.table.column_names()))?;
        let log = Arc::new(Mutex::new(log));
        let (rows, windows): (Vec<_>, _) =
            Window::all_of(&log).into_iter().map(|window| (window.rows.clone(), Box::new(window) as _)).unzip();
        let lane = |((own, rows), result): ((Logged, _), Box<dyn Source>)| {
            let table = result.table();
            let key = own.table.primary_key.iter().zip(&table.primary_key);
            let key = key.filter_map(|(before, after)| own.table.position(before).zip(table.position(after))).collect();
            let after = |position: usize| {
                let name = &own.table.columns[position].name;
                let renamed = steps.rename.iter().find(|(old, _)| names::loose(old) == names::loose(name));
                Some((position, table.position(renamed.map_or(name, |(_, new)| new))?))
            };
            Lane { omissible: own.omissible.iter().copied().filter_map(after).collect(), own, rows, result, key }
        };
        let lanes: Vec<Lane> = tables.into_iter().zip(rows).zip(transformed(windows, flow)?).map(lane).collect();
        if steps.stated().is_empty() || lanes.iter().all(|lane| !lane.key.is_empty()) {
            return Ok(Ok(RowByRow { log, lanes, flow: flow.clone() }));
        }
        drop(lanes);
        Ok(Err(Arc::into_inner(log).expect("only the lanes shared it").into_inner()))
    }
}

fn transformed(sources: Vec<Box<dyn Source>>, flow: &Flow) -> Result<Vec<Box<dyn Source>>> {
    let mut sources = Sources::new(sources, false, Vec::new());
    flow.transformation.apply(&mut sources, flow, &flow.read_options())?;
    Ok(sources.all)
}

impl Lane {
    /// A row that a condition turns away becomes the delete of its key.
    fn transform(&self, changes: &mut ChangedRows) -> Result<()> {
        let (given, count) = (std::mem::take(&mut changes.batch), changes.kinds.len());
        let (columns, places) = (given.columns.clone(), given.places.clone());
        *self.rows.lock() = Some(Batch { places: Places::rows(places.origin().into(), 0), ..given });
        let Some(chunk) = self.result.open(&Part::default())?.next() else { return Ok(()) };
        let mut batch = chunk?.decode()?;
        if batch.rows < count {
            let origins: Vec<usize> =
                (0..batch.rows).filter_map(|row| Some(batch.places.number(row)? as usize)).collect();
            let mut rows: Vec<Option<u32>> = vec![None; count];
            origins.iter().zip(0..).for_each(|(&origin, row)| rows[origin] = Some(row));
            changes
                .kinds
                .iter_mut()
                .zip(&rows)
                .filter(|(_, row)| row.is_none())
                .for_each(|(kind, _)| *kind = RowChange::Delete);
            let rows = UInt32Array::from(rows);
            batch.columns = batch
                .columns
                .iter()
                .map(|column| arrow_select::take::take(column, &rows, None))
                .collect::<Result<_, _>>()?;
            self.key.iter().for_each(|&(before, after)| batch.columns[after] = columns[before].clone());
            batch.misfits.iter_mut().for_each(|misfit| misfit.row = origins[misfit.row]);
            // A row that could not be computed keeps its key as it is.
            for fault in batch.dropped.drain(..) {
                let row = fault.number.unwrap_or(0) as usize;
                changes.kinds[row] = RowChange::Update;
                batch.misfits.push(Misfit::row(row, fault.sentence(), fault.fix));
            }
        }
        let moved = |&(row, column): &(usize, usize)| {
            Some((row, self.omissible.iter().find(|(before, _)| *before == column)?.1))
        };
        changes.omitted = changes.omitted.iter().filter_map(moved).collect();
        changes.omitted.sort_unstable();
        changes.batch = Batch { rows: count, places, skipped: Default::default(), ..batch };
        Ok(())
    }
}

impl ChangeLog for RowByRow {
    fn tables(&self) -> Vec<Logged> {
        let logged = |lane: &Lane| Logged {
            table: lane.result.table(),
            omissible: lane.omissible.iter().map(|&(_, after)| after).collect(),
            is_static: lane.own.is_static,
        };
        self.lanes.iter().map(logged).collect()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let Snapshot { sources, position } = self.log.lock().snapshot()?;
        Ok(Snapshot { sources: transformed(sources, &self.flow)?, position })
    }

    fn settle(&mut self, table: usize, wishes: &Wishes) -> Result<Table> {
        self.lanes[table].result.settle(wishes)
    }

    fn start(&mut self, position: &str) -> Result<()> {
        self.log.lock().start(position)
    }

    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let mut piece = self.log.lock().next(bytes, wait)?;
        for (table, change) in piece.iter_mut().flat_map(|piece| &mut piece.changes) {
            if let TableChange::Rows(changes) = change {
                self.lanes[*table].transform(changes)?;
            }
        }
        Ok(piece)
    }

    fn acknowledge(&mut self, position: &str) -> Result<()> {
        self.log.lock().acknowledge(position)
    }
}
