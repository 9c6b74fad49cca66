use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rowlift_core::{Batch, Misfit, Op, Receipt, Result, Stage, StageWriter};

use crate::passes::ByChunk;
use crate::store::{Kept, Spool};

/// Keeps the new rows, in their order.
pub struct SpoolStage<'a> {
    spool: &'a Spool,
    arrived: ByChunk<Kept>,
    rows: AtomicU64,
    batches: &'a mut Vec<Kept>,
}

impl<'a> SpoolStage<'a> {
    pub fn new(spool: &'a Spool, batches: &'a mut Vec<Kept>) -> Self {
        Self { spool, arrived: ByChunk::new(), rows: 0.into(), batches }
    }
}

impl Stage for SpoolStage<'_> {
    fn max_writers(&self) -> usize {
        usize::MAX
    }

    fn writer(&self) -> Result<Box<dyn StageWriter + '_>> {
        Ok(Box::new(self))
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        *self.batches = self.arrived.into_vec();
        Ok(Receipt { rows: self.rows.into_inner(), ..Receipt::default() })
    }
}

impl StageWriter for &SpoolStage<'_> {
    fn write(&mut self, sequence: u64, batch: &Batch) -> Result<Vec<Misfit>> {
        if batch.rows > 0 {
            self.arrived.put(sequence, self.spool.keep(batch)?);
            self.rows.fetch_add((batch.rows - batch.ops.iter().filter(|&&op| op == Op::Keep).count()) as u64, Relaxed);
        }
        Ok(Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
