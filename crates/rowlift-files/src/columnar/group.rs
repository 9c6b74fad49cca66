//! Lets several workers decode one Parquet row group, and still in order.
//!
//! A column can only be read from its start. So the columns are dealt into lanes, and while one worker takes its rows
//! from a lane, the next takes the following rows from the lane before.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rowlift_core::{Error, Result};

struct Group {
    lanes: Vec<Mutex<Lane>>,
    /// The slices that someone may still read.
    wanted: Mutex<BTreeSet<usize>>,
}

struct Lane {
    reader: ParquetRecordBatchReader,
    passed: usize,
    /// What was read on the way to a later slice.
    ready: BTreeMap<usize, RecordBatch>,
}

/// Some rows of a group, not yet decoded.
pub struct Slice {
    group: Arc<Group>,
    index: usize,
    is_last: bool,
    pub rows: usize,
}

/// Each reader has some of the columns, and gives `step` rows at a time.
pub fn slices(readers: Vec<ParquetRecordBatchReader>, rows: usize, step: usize) -> impl Iterator<Item = Slice> {
    let lanes = readers.into_iter().map(|reader| Mutex::new(Lane { reader, passed: 0, ready: BTreeMap::new() }));
    let group = Arc::new(Group { lanes: lanes.collect(), wanted: Mutex::default() });
    (0..rows).step_by(step).enumerate().map(move |(index, start)| {
        group.wanted.lock().insert(index);
        Slice { group: group.clone(), index, is_last: rows - start <= step, rows: step.min(rows - start) }
    })
}

impl Slice {
    pub fn columns(&self) -> Result<Vec<ArrayRef>> {
        let miscounted = || Error::new("a row group does not have as many rows as it says");
        let mut columns = Vec::new();
        for lane in &self.group.lanes {
            let Lane { reader, passed, ready } = &mut *lane.lock();
            while *passed <= self.index {
                let batch = reader.next().ok_or_else(miscounted)??;
                ready.extend(self.group.wanted.lock().contains(passed).then_some((*passed, batch)));
                *passed += 1;
            }
            let batch = ready.remove(&self.index).filter(|batch| batch.num_rows() == self.rows);
            let batch = batch.filter(|_| !self.is_last || reader.next().is_none()).ok_or_else(miscounted)?;
            columns.extend_from_slice(batch.columns());
        }
        Ok(columns)
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        self.group.wanted.lock().remove(&self.index);
    }
}
