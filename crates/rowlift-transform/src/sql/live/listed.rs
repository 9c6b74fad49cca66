//! A bag of rows in the store, as a source.

use std::sync::Arc;

use rowlift_core::{Batch, Chunk, Chunks, Column, Fault, Part, Places, Result, Source, Table, Wishes};
use rowlift_store::Runs;

use super::encoding::{Codec, Parts, RowList};
use crate::sql::view::{delivered, stored};

/// The table as a target with these wishes gets it.
pub fn as_delivered(table: &Table, wishes: &Wishes) -> Table {
    let mut table = table.clone();
    for (position, column) in table.columns.iter_mut().enumerate() {
        column.ty = delivered(&column.ty, wishes.column(position), wishes.delivery);
    }
    table
}

/// `columns` are those of [`as_delivered`].
pub fn decoded(rows: &RowList, codec: &Codec, columns: &[Column], places: Places) -> Result<Batch> {
    let arrays = codec.decode(rows.iter())?;
    let arrays = arrays.iter().zip(columns).map(|(array, column)| stored(array, &column.ty));
    Ok(Batch::new(arrays.collect::<Result<_>>()?, rows.len(), places))
}

pub struct Listed {
    pub runs: Runs,
    pub codec: Arc<Codec>,
    pub table: Table,
    pub settled: Table,
    /// How often a row of some weight is given.
    pub copies: fn(i64) -> i64,
    pub faults: Vec<Fault>,
    pub chunk_bytes: usize,
}

impl Source for Listed {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.settled = as_delivered(&self.table, wishes);
        Ok(self.settled.clone())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let (mut cursor, mut given, mut faults) = (self.runs.scan()?, 0, self.faults.clone());
        let mut next = move || {
            let mut rows = RowList::default();
            while let Some(entry) = cursor.entry().filter(|_| rows.size() < self.chunk_bytes) {
                if given < (self.copies)(entry.fresh) {
                    rows.push(Parts::of(entry.key).row);
                    given += 1;
                } else {
                    given = 0;
                    cursor.step()?;
                }
            }
            let chunk = ListedChunk { source: self, rows, faults: std::mem::take(&mut faults) };
            Ok((chunk.rows.len() + chunk.faults.len() > 0).then(|| Box::new(chunk) as Box<dyn Chunk>))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        Some(self.runs.entries())
    }
}

struct ListedChunk<'s> {
    source: &'s Listed,
    rows: RowList,
    faults: Vec<Fault>,
}

impl Chunk for ListedChunk<'_> {
    fn weight(&self) -> u64 {
        self.rows.len() as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let Listed { codec, settled, .. } = self.source;
        let batch = decoded(&self.rows, codec, &settled.columns, Places::unordered(settled.name.name.as_str().into()))?;
        Ok(Batch { dropped: self.faults, ..batch })
    }
}
