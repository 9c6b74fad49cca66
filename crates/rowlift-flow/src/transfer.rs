//! Moves one table's rows from its source to its stage, on all workers.

use std::ops::AddAssign;

use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Batch, Checkpoint, Chunk, Error, Misfit, Result, Skipped, Source, Stage, StageWriter, interrupt};

use crate::fitting::{Fitted, Fitting};
use crate::rejects::Rejects;
use crate::resume::{Piece, Pieces};
use crate::{Flow, Progress};

pub struct Transfer<'a> {
    pub source: &'a dyn Source,
    pub fitting: Fitting<'a>,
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
    /// Rejected rows whose key is unknown.
    pub keyless: u64,
    pub resumed: u64,
    pub skipped: Skipped,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.rejected += other.rejected;
        self.keyless += other.keyless;
        self.skipped += other.skipped;
    }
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
            let room = self.flow.limit.map(|limit| limit.saturating_sub(counts.lock().read));
            let this = self.move_chunk(Some(sequence), chunk, writer.as_deref_mut(), room)?;
            *counts.lock() += this;
            if room.is_some_and(|room| this.read >= room) {
                feed.stop();
            }
        }
        writer.map_or(Ok(()), |writer| writer.finish())
    }

    fn move_pieces<'s>(&'s self, feed: &mut Feed<Piece<'s>>, counts: &Mutex<Counts>) -> Result<()> {
        let Some(mut writer) = self.stage.map(Stage::writer).transpose()? else { return Ok(()) };
        while let Some((_, piece)) = feed.take()? {
            let (name, staged, mut this) = (piece.name.clone(), piece.staged_rejects, Counts::default());
            for chunk in piece.chunks(self.source)? {
                interrupt::check()?;
                this += self.move_chunk(None, chunk?, Some(&mut *writer).filter(|_| staged.is_none()), None)?;
            }
            match staged {
                None => writer.checkpoint(&Checkpoint {
                    piece: name,
                    rows: this.read - this.rejected,
                    rejected: this.rejected,
                })?,
                Some(rejected) if rejected == this.rejected => this.read = rejected,
                Some(_) => {
                    return Err(Error::new(
                        "the database refused rows in the earlier run, and they cannot be listed again",
                    )
                    .fix("run once without --resume"));
                }
            }
            *counts.lock() += this;
        }
        writer.finish()
    }

    /// The chunks of pieces have no `sequence`, since they keep no order.
    fn move_chunk(
        &self,
        sequence: Option<u64>,
        chunk: Box<dyn Chunk + '_>,
        writer: Option<&mut (dyn StageWriter + '_)>,
        most_rows: Option<u64>,
    ) -> Result<Counts> {
        let weight = chunk.weight();
        let counts = match writer {
            Some(writer) if self.native => {
                let rows = chunk.into_native().ok_or_else(|| Error::new("the source gave no native rows"))?;
                let read = rows.rows as u64;
                self.rejects.map(|rejects| rejects.record(sequence, rows.rows, Vec::new())).transpose()?;
                writer.write_native(sequence.unwrap_or(0), rows).map(|()| Counts { read, ..Counts::default() })?
            }
            writer => {
                let mut batch = chunk.decode()?;
                batch.truncate(most_rows.map_or(usize::MAX, |rows| rows as usize));
                self.write(sequence, batch, writer)?
            }
        };
        self.progress.update(|state| {
            state.rows += counts.read;
            state.done = self.total_weight.map(|total| (state.done.unwrap_or(0.0) + weight as f64 / total).min(1.0));
        });
        Ok(counts)
    }

    /// Writes the rows that fit, and sets the others aside.
    fn write(
        &self,
        sequence: Option<u64>,
        mut batch: Batch,
        writer: Option<&mut (dyn StageWriter + '_)>,
    ) -> Result<Counts> {
        let Fitted { converted, sent, mut misfits, mut faults, mut keyless } = self.fitting.fit(&mut batch, &[])?;
        let earlier = faults.len();
        let refused = writer.map_or(Ok(Vec::new()), |writer| writer.write(sequence.unwrap_or(0), &converted))?;
        keyless += refused.len() as u64;
        let in_source =
            |misfit: Misfit| Misfit { row: sent.as_ref().map_or(misfit.row, |sent| sent[misfit.row]), ..misfit };
        misfits.extend(refused.into_iter().map(in_source));
        misfits.sort_by_key(|misfit| misfit.row);
        faults.extend(misfits.iter().map(|misfit| self.fitting.fault(&batch, misfit)));
        let (read, rejected) = (batch.rows + earlier, faults.len() as u64);
        self.rejects
            .map(|rejects| rejects.record(sequence, read + batch.skipped.filtered as usize, faults))
            .transpose()?;
        Ok(Counts { read: read as u64, rejected, keyless, resumed: 0, skipped: batch.skipped })
    }
}
