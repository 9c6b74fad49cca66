//! Window functions that share a partition and an order.
//!
//! The engine's functions run over the old and the new rows of each stretch that a change can reach. Ties are broken
//! by the rows' bytes, so the old results come out as they did before and need not be kept.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use datafusion::arrow::compute::concat;
use datafusion::physical_expr::window::WindowExpr;
use rowlift_core::Error;
use rowlift_store::{Cursor, Entries, Tree};

use super::reach::{Ranking, Reach};
use crate::sql::live::circuit::{Delta, Operator, Outcome, Outlet};
use crate::sql::live::encoding::{Codec, Parts, RowList, arrange};
use crate::sql::live::expressions::Key;

pub struct Window {
    pub partition: Key,
    pub order: Key,
    pub rows: Codec,
    pub layout: SchemaRef,
    /// Each with whether it must be run on one frame at a time.
    pub functions: Vec<(Arc<dyn WindowExpr>, bool)>,
    pub reach: Reach,
    pub tree: Tree,
    /// The same rows in the opposite order, where neighbours are needed.
    pub backward: Tree,
}

/// Stretches of rows that wait to be worked on: the old ones, or the new.
#[derive(Default)]
struct Stretches {
    rows: RowList,
    closed: Vec<Range<usize>>,
    /// Each row's in the output. Those at the edge of a stretch are there only for their neighbours' sake.
    weights: Vec<i64>,
    /// Where the open stretch starts, and how many of its first rows are such an edge.
    start: usize,
    edge: usize,
}

impl Stretches {
    fn push(&mut self, row: &[u8], count: i64) {
        (0..count).for_each(|_| self.rows.push(row));
    }

    fn close(&mut self, sign: i64, last_edge: usize) {
        let (start, end) = (self.start, self.rows.len());
        let shown = start + self.edge..end.saturating_sub(last_edge);
        self.weights.extend((start..end).map(|row| if shown.contains(&row) { sign } else { 0 }));
        self.closed.extend((start < end).then_some(start..end));
        (self.start, self.edge) = (end, 0);
    }
}

/// The old stretches and the new.
type Versions = [Stretches; 2];
const SIGNS: [i64; 2] = [-1, 1];

/// Encoded rows that are inverted sort the other way.
pub fn inverted(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|byte| !byte).collect()
}

/// Refuses more copies of a row than the memory has room for, among rows that must be worked on at once.
pub fn check_room(rows: &RowList, row: &[u8], copies: i64, out: &Outlet) -> Outcome {
    if rows.size() + copies as usize * (row.len() + 24) > out.work.memory / 8 + (1 << 20) {
        let error = Error::new("--sql: a window needs more rows at once than fit its share of the memory");
        return Err(error.fix("raise --memory, or make its partitions smaller and its order finer").into());
    }
    Ok(())
}

impl Operator for Window {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let (keys, orders) = (self.partition.encode(delta)?, self.order.encode(delta)?);
        let rows = self.rows.encode(&delta.columns)?;
        if matches!(self.reach, Reach::Neighbours { .. }) {
            let mut entries = Entries::default();
            for (at, &weight) in delta.weights.iter().enumerate() {
                let (order, row) = (&inverted(orders.get(at)), &inverted(rows.get(at)));
                Parts { key: keys.get(at), order, row }.push(weight, &mut entries);
            }
            out.work.store.write(self.backward, &mut entries)?;
        }
        arrange(&mut out.work.store, self.tree, [&keys, &orders, &rows], &delta.weights)
    }

    fn evaluate(&self, out: &mut Outlet) -> Outcome {
        let (store, mut versions) = (&out.work.store, Versions::default());
        let (mut changes, mut rows) = (store.fresh(self.tree).scan()?, store.all(self.tree).cursor());
        let mut backward = store.all(self.backward).cursor();
        while let Some(change) = changes.entry().map(|entry| entry.key.to_vec()) {
            let partition = Parts::of(&change).key;
            if let Reach::Neighbours { before, after } = self.reach {
                look_back(&change, before, after, &mut backward, &mut versions)?;
                self.read_on(&change, (before, after), &mut rows, &mut versions, out)?;
                let Some(next) = rows.entry() else { break };
                changes.seek(next.key)?;
            } else {
                self.read_partition(partition, &mut rows, &mut versions, out)?;
                while changes.within(partition).is_some() {
                    changes.step()?;
                }
            }
            if out.is_full(versions[0].rows.size() + versions[1].rows.size()) {
                versions.iter_mut().try_for_each(|stretches| self.flush(stretches, out))?;
            }
        }
        versions.iter_mut().try_for_each(|stretches| self.flush(stretches, out))?;
        Ok([self.tree, self.backward].into_iter().try_for_each(|tree| out.work.store.settle(tree))?)
    }
}

/// Starts a stretch with the rows before a change, none of which has changed.
fn look_back(change: &[u8], before: usize, after: usize, backward: &mut Cursor, versions: &mut Versions) -> Outcome {
    let Parts { key, order, row } = Parts::of(change);
    let (own, mut earlier) = ([key, &inverted(order), &inverted(row)].concat(), Vec::new());
    backward.rewind();
    backward.seek(&own)?;
    backward.step()?;
    while let Some(entry) = backward.within(key).filter(|_| earlier.len() < before + after) {
        let count = (entry.old as usize).min(before + after - earlier.len());
        earlier.extend(std::iter::repeat_n(inverted(Parts::of(entry.key).row), count));
        backward.step()?;
    }
    for stretches in versions {
        earlier.iter().rev().for_each(|row| stretches.push(row, 1));
        stretches.edge = if earlier.len() == before + after { before } else { 0 };
    }
    Ok(())
}

impl Window {
    /// Reads from a change on, until enough rows have not changed.
    fn read_on(
        &self,
        change: &[u8],
        (before, after): (usize, usize),
        rows: &mut Cursor,
        versions: &mut Versions,
        out: &mut Outlet,
    ) -> Outcome {
        let (partition, span, mut unchanged) = (Parts::of(change).key, before + after, 0);
        rows.seek(change)?;
        while let Some(entry) = rows.within(partition).filter(|_| unchanged < span.max(1)) {
            unchanged = if entry.fresh == 0 { unchanged + entry.old as usize } else { 0 };
            for ((stretches, count), sign) in versions.iter_mut().zip([entry.old, entry.weight()]).zip(SIGNS) {
                stretches.push(Parts::of(entry.key).row, count);
                // A long stretch is cut into pieces that overlap.
                let end = stretches.rows.len();
                if out.is_full(stretches.rows.size()) && end - stretches.start > 4 * span {
                    let overlap: Vec<Vec<u8>> = (end - span..end).map(|row| stretches.rows.get(row).into()).collect();
                    stretches.close(sign, after);
                    self.flush(stretches, out)?;
                    overlap.iter().for_each(|row| stretches.push(row, 1));
                    stretches.edge = before;
                }
            }
            rows.step()?;
        }
        let last_edge = if unchanged >= span { after } else { 0 };
        versions.iter_mut().zip(SIGNS).for_each(|(stretches, sign)| stretches.close(sign, last_edge));
        Ok(())
    }

    /// Reads a partition from its start, as far as its rows are wanted.
    fn read_partition(&self, partition: &[u8], rows: &mut Cursor, versions: &mut Versions, out: &Outlet) -> Outcome {
        // For each version the last order that it has, and how many different ones.
        let mut ranks = [(None::<Vec<u8>>, 0), (None, 0)];
        rows.seek(partition)?;
        while let Some(entry) = rows.within(partition) {
            let (Parts { order, row, .. }, mut is_wanted) = (Parts::of(entry.key), false);
            for ((stretches, count), (last, dense)) in
                versions.iter_mut().zip([entry.old, entry.weight()]).zip(&mut ranks)
            {
                let (taken, is_peer) = (stretches.rows.len() - stretches.start, last.as_deref() == Some(order));
                let room = match self.reach {
                    Reach::Leaders(Ranking::RowNumber, most) => (most - taken) as i64,
                    Reach::Leaders(Ranking::Rank, most) if taken >= most && !is_peer => 0,
                    Reach::Leaders(Ranking::DenseRank, most) if *dense >= most && !is_peer => 0,
                    _ => i64::MAX,
                };
                if count.min(room) > 0 && !is_peer && self.reach != Reach::Partition {
                    (*last, *dense) = (Some(order.into()), *dense + 1);
                }
                check_room(&stretches.rows, row, count.min(room), out)?;
                stretches.push(row, count.min(room));
                is_wanted |= room > 0;
            }
            if !is_wanted {
                break;
            }
            rows.step()?;
        }
        versions.iter_mut().zip(SIGNS).for_each(|(stretches, sign)| stretches.close(sign, 0));
        Ok(())
    }

    fn flush(&self, stretches: &mut Stretches, out: &mut Outlet) -> Outcome {
        let Stretches { rows, closed, weights, .. } = std::mem::take(stretches);
        if closed.is_empty() {
            return Ok(());
        }
        let mut delta = Delta { columns: self.rows.decode(rows.iter())?, weights };
        drop(rows);
        let batch = delta.batch(&self.layout)?;
        for (function, by_frames) in &self.functions {
            let mut results = Vec::new();
            for stretch in &closed {
                self.run(&**function, *by_frames, batch.slice(stretch.start, stretch.len()), &mut results)?;
            }
            delta.columns.push(concat(&results.iter().map(|piece| &**piece).collect::<Vec<&dyn Array>>())?);
        }
        const PIECE: usize = 1 << 15;
        delta.weights.chunks(PIECE).enumerate().try_for_each(|(piece, weights)| {
            let columns = delta.columns.iter().map(|column| column.slice(piece * PIECE, weights.len())).collect();
            let is_shown: BooleanArray = weights.iter().map(|&weight| Some(weight != 0)).collect();
            out.emit(&Delta { columns, weights: weights.into() }.filtered(&is_shown)?)
        })
    }

    fn run(
        &self,
        function: &dyn WindowExpr,
        by_frames: bool,
        rows: RecordBatch,
        results: &mut Vec<ArrayRef>,
    ) -> Outcome {
        let (true, Reach::Neighbours { before, after }) = (by_frames, self.reach) else {
            results.push(function.evaluate(&rows)?);
            return Ok(());
        };
        for row in 0..rows.num_rows() {
            let (start, end) = (row.saturating_sub(before), rows.num_rows().min(row + after + 1));
            results.push(function.evaluate(&rows.slice(start, end - start))?.slice(row - start, 1));
        }
        Ok(())
    }
}
