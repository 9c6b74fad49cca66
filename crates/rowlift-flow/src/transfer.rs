//! Moves one table's rows from its source to its stage, on all workers.

use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::values::Conversion;
use rowlift_core::{
    Batch, Checkpoint, Chunk, Error, ErrorKind, Misfit, Result, Skipped, Source, Stage, StageWriter, Table, interrupt,
};

use crate::rejects::{Fault, Rejects};
use crate::resume::{Piece, Pieces};
use crate::{Flow, Progress};

/// One column's way from the source to the target.
pub struct Channel {
    /// In the source.
    pub position: usize,
    pub conversion: Conversion,

    /// The target's type was chosen from a sample, so a value that does not fit calls for a wider one.
    pub sampled: bool,
}

pub struct Transfer<'a> {
    pub source: &'a dyn Source,
    pub table: &'a Table,
    pub channels: Vec<Channel>,
    /// Absent in a dry run.
    pub stage: Option<&'a dyn Stage>,
    /// The rows pass in the engine's own format.
    pub native: bool,
    pub keeps_order: bool,
    pub rejects: Option<&'a Rejects<'a>>,
    pub flow: &'a Flow,
    pub progress: &'a Progress,
    pub total_weight: Option<f64>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub read: u64,
    pub rejected: u64,
    pub skipped: Skipped,
}

impl Transfer<'_> {
    /// With `pieces`, only those that are still to do are moved, each followed by its checkpoint.
    pub fn run(&self, pieces: Option<&Pieces>) -> Result<Counts> {
        let parts = pieces.map_or_else(|| self.source.parts(), |pieces| Ok(pieces.parts.clone()))?;
        // Under a limit the first rows are the ones that count.
        let in_turn = self.flow.limit.is_some();
        let shape = Shape {
            parts: parts.len(),
            workers: if in_turn { 1 } else { self.flow.jobs.min(self.stage.map_or(usize::MAX, Stage::max_writers)) },
            open_parts: if in_turn || self.keeps_order { 1 } else { self.source.max_open_parts() },
        };
        let counts = Mutex::new(Counts::default());
        let abandon = || {
            self.stage.inspect(|stage| stage.abandon());
            self.rejects.inspect(|rejects| rejects.abandon());
        };
        match pieces {
            Some(pieces) => {
                // Each worker holds a part open by itself.
                let shape = Shape { workers: shape.workers.min(self.source.max_open_parts()), ..shape };
                pump::run(
                    shape,
                    &|part| pieces.open(self.source, part),
                    &|feed| self.move_pieces(feed, &counts),
                    &abandon,
                )?
            }
            None => pump::run(
                shape,
                &|part| self.source.open(&parts[part]),
                &|feed| self.move_chunks(feed, &counts),
                &abandon,
            )?,
        }
        self.rejects.inspect(|rejects| rejects.end_table());
        Ok(counts.into_inner())
    }

    fn move_chunks(&self, feed: &mut Feed<Box<dyn Chunk + '_>>, counts: &Mutex<Counts>) -> Result<()> {
        let mut writer = self.stage.map(Stage::writer).transpose()?;
        while let Some((sequence, chunk)) = feed.take()? {
            self.move_chunk(sequence, chunk, writer.as_deref_mut(), counts)?;
            if self.flow.limit.is_some_and(|limit| counts.lock().read >= limit) {
                feed.stop();
            }
        }
        writer.map_or(Ok(()), |writer| writer.finish())
    }

    fn move_pieces<'s>(&'s self, feed: &mut Feed<Piece<'s>>, counts: &Mutex<Counts>) -> Result<()> {
        let Some(mut writer) = self.stage.map(Stage::writer).transpose()? else { return Ok(()) };
        while let Some((sequence, piece)) = feed.take()? {
            let mut checkpoint = Checkpoint { piece: piece.name.clone(), rows: 0 };
            for chunk in piece.chunks(self.source)? {
                interrupt::check()?;
                checkpoint.rows += self.move_chunk(sequence, chunk?, Some(&mut *writer), counts)?;
            }
            writer.checkpoint(&checkpoint)?;
        }
        writer.finish()
    }

    /// Returns how many rows the chunk had.
    fn move_chunk(
        &self,
        sequence: u64,
        chunk: Box<dyn Chunk + '_>,
        writer: Option<&mut (dyn StageWriter + '_)>,
        counts: &Mutex<Counts>,
    ) -> Result<u64> {
        let weight = chunk.weight();
        let this = match writer {
            Some(writer) if self.native => {
                let rows = chunk.into_native().ok_or_else(|| Error::new("the source gave no native rows"))?;
                let read = rows.rows as u64;
                writer.write_native(sequence, rows).map(|()| Counts { read, ..Counts::default() })?
            }
            writer => {
                let mut batch = chunk.decode()?;
                if let Some(limit) = self.flow.limit {
                    batch.truncate((limit - counts.lock().read) as usize);
                }
                self.write(sequence, batch, writer)?
            }
        };
        let mut counts = counts.lock();
        counts.read += this.read;
        counts.rejected += this.rejected;
        counts.skipped.empty_rows += this.skipped.empty_rows;
        counts.skipped.repeated_headers += this.skipped.repeated_headers;
        self.progress.update(|state| {
            state.rows += this.read;
            state.done = self.total_weight.map(|total| (state.done.unwrap_or(0.0) + weight as f64 / total).min(1.0));
        });
        Ok(this.read)
    }

    fn write(&self, sequence: u64, mut batch: Batch, writer: Option<&mut (dyn StageWriter + '_)>) -> Result<Counts> {
        if self.channels.is_empty() && batch.rows > batch.misfits.len() {
            return Err(Error::new(format!("the rows of {} have no columns to write", batch.places.origin()))
                .fix("check the source"));
        }
        let mut misfits = std::mem::take(&mut batch.misfits);
        let mut columns = Vec::with_capacity(self.channels.len());
        for channel in &self.channels {
            let before = misfits.len();
            columns.push(channel.conversion.apply(&batch.columns[channel.position], channel.position, &mut misfits)?);
            if channel.sampled && misfits.len() > before {
                return Err(Error::of(ErrorKind::Misguess, "a later value needs a wider type"));
            }
        }
        // Of a row's faults the first found is the cause, and the others follow from its placeholders.
        misfits.sort_by_key(|misfit| misfit.row);
        misfits.dedup_by_key(|misfit| misfit.row);
        let (None, Some(first)) = (self.rejects, misfits.first()) else {
            let converted = Batch::new(columns, batch.rows, batch.places.clone());
            let rejected = self.write_the_rest(sequence, &batch, converted, misfits, writer)?;
            return Ok(Counts { read: batch.rows as u64, rejected, skipped: batch.skipped });
        };
        Err(self.fault(&batch, first).into_error())
    }

    /// Writes the rows that are not misfits, and returns how many were set aside.
    fn write_the_rest(
        &self,
        sequence: u64,
        batch: &Batch,
        converted: Batch,
        mut misfits: Vec<Misfit>,
        writer: Option<&mut (dyn StageWriter + '_)>,
    ) -> Result<u64> {
        let is_fit = |row: &usize| misfits.binary_search_by_key(row, |misfit| misfit.row).is_err();
        let kept: Option<Vec<usize>> = (!misfits.is_empty()).then(|| (0..batch.rows).filter(is_fit).collect());
        let converted = kept.as_ref().map(|kept| converted.select(kept)).transpose()?.unwrap_or(converted);
        let refused = writer.map(|writer| writer.write(sequence, &converted)).transpose()?;
        let Some(rejects) = self.rejects else { return Ok(0) };
        misfits.extend(
            refused
                .into_iter()
                .flatten()
                .map(|misfit| Misfit { row: kept.as_ref().map_or(misfit.row, |kept| kept[misfit.row]), ..misfit }),
        );
        misfits.sort_by_key(|misfit| misfit.row);
        rejects.record(sequence, batch.rows, misfits.iter().map(|misfit| self.fault(batch, misfit)).collect())?;
        Ok(misfits.len() as u64)
    }

    fn fault(&self, batch: &Batch, misfit: &Misfit) -> Fault {
        let column = misfit.cell.as_ref().map(|(position, _)| {
            let channel = self.channels.iter().find(|channel| channel.position == *position);
            channel.map_or(&self.table.columns[*position], |channel| channel.conversion.target())
        });
        Fault::new(self.table, batch, misfit, column)
    }
}
