//! Keeps batches, and gives them back as a source.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use rowlift_core::{Batch, Chunk, Chunks, Error, Op, Part, Places, Result, Source, Table, Wishes};

use super::overflow::Overflow;

#[derive(Clone)]
pub struct Spool(Arc<Overflow>);

/// One batch.
pub struct Kept {
    pub rows: usize,
    pub bytes: usize,
    pub places: Places,
    ops: Vec<Op>,
    cells: Cells,
}

enum Cells {
    Held(Vec<ArrayRef>),
    Written(Spool, Range<u64>),
}

impl Spool {
    pub fn new(memory: usize) -> Self {
        Self(Arc::new(Overflow::new(memory)))
    }

    pub fn keep(&self, batch: &Batch) -> Result<Kept> {
        let held: usize = batch.columns.iter().map(|column| column.get_array_memory_size()).sum();
        let bytes = batch.bytes();
        let cells = if batch.columns.is_empty() || self.0.has_room_for(held) {
            Cells::Held(batch.columns.clone())
        } else {
            let rows = RecordBatch::try_from_iter(batch.columns.iter().map(|column| ("", column.clone())))?;
            let mut writer = StreamWriter::try_new(Vec::with_capacity(bytes + bytes / 8), &rows.schema())?;
            writer.write(&rows)?;
            Cells::Written(self.clone(), self.0.write(&writer.into_inner()?)?)
        };
        Ok(Kept { rows: batch.rows, bytes, places: batch.places.clone(), ops: batch.ops.clone(), cells })
    }
}

impl Kept {
    pub fn load(&self) -> Result<Batch> {
        let columns = match &self.cells {
            Cells::Held(columns) => columns.clone(),
            Cells::Written(spool, extent) => {
                let rows = StreamReader::try_new(&spool.0.read(extent)?[..], None)?.next();
                rows.ok_or_else(|| Error::new("a temporary file was cut short"))??.columns().to_vec()
            }
        };
        Ok(Batch { ops: self.ops.clone(), ..Batch::new(columns, self.rows, self.places.clone()) })
    }
}

impl Chunk for &Kept {
    fn weight(&self) -> u64 {
        self.rows as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        self.load()
    }
}

/// A source with a chunk for each kept batch.
#[derive(Default)]
pub struct Spooled {
    pub table: Table,
    pub batches: Vec<Kept>,
}

impl Source for Spooled {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, _: &Wishes) -> Result<Table> {
        Ok(self.table())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(Box::new(self.batches.iter().map(|kept| Ok(Box::new(kept) as Box<dyn Chunk>))))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        Some(self.batches.iter().map(|kept| kept.rows as u64).sum())
    }
}
