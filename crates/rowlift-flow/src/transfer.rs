//! Moves one table's rows from its source to its stage, on all workers.

use std::ops::AddAssign;

use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::values::{Conversion, Unfit};
use rowlift_core::{
    Batch, Checkpoint, Chunk, Error, ErrorKind, Fault, Misfit, Op, Result, Skipped, Source, Stage, StageWriter, Table,
    interrupt,
};

use crate::rejects::Rejects;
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
    /// The channels by which rows meet the target's.
    pub key: &'a [usize],
    /// Absent in a dry run.
    /// What counts in a row that deletes.
    pub key_and_time: Vec<usize>,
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

    /// The batch in the target's types, and all that does not fit, in the order of the rows.
    fn convert(&self, batch: &mut Batch) -> Result<(Batch, Vec<Misfit>)> {
        if self.channels.is_empty() && batch.rows > batch.misfits.len() {
            return Err(Error::new(format!("the rows of {} have no columns to write", batch.places.origin()))
                .fix("check the source"));
        }
        let mut misfits = std::mem::take(&mut batch.misfits);
        for channel in self.key.iter().filter_map(|&channel| self.channels.get(channel)) {
            let cells = &batch.columns[channel.position];
            let nulls = (0..batch.rows).filter(|_| cells.null_count() > 0).filter(|&row| cells.is_null(row));
            misfits.extend(nulls.map(|row| Misfit::cell(row, channel.position, b"", Unfit::NullKey)));
        }
        let convert = |channel: &Channel| {
            channel.conversion.apply(&batch.columns[channel.position], channel.position, &mut misfits)
        };
        let columns = self.channels.iter().map(convert).collect::<Result<_>>()?;
        misfits.retain(|misfit| {
            batch.ops.get(misfit.row) != Some(&Op::Delete) || misfit.cell.is_none() || self.is_in_key(misfit)
        });
        let wants_room = |misfit: &Misfit| {
            matches!(misfit.cause, Unfit::TooLong | Unfit::TooPrecise | Unfit::OutOfRange | Unfit::NotFinite)
                && self.channel_of(misfit).is_some_and(|channel| self.channels[channel].sampled)
        };
        if misfits.iter().any(wants_room) {
            return Err(Error::of(ErrorKind::Misguess, "a later value needs a wider type"));
        }
        misfits.sort_by_key(|misfit| misfit.row);
        Ok((Batch { ops: batch.ops.clone(), ..Batch::new(columns, batch.rows, batch.places.clone()) }, misfits))
    }

    fn channel_of(&self, misfit: &Misfit) -> Option<usize> {
        let (position, _) = misfit.cell.as_ref()?;
        self.channels.binary_search_by_key(position, |channel| channel.position).ok()
    }

    fn is_in_key(&self, misfit: &Misfit) -> bool {
        self.channel_of(misfit).is_some_and(|channel| self.key.contains(&channel))
    }

    /// Writes the rows that fit, and sets the others aside.
    fn write(
        &self,
        sequence: Option<u64>,
        mut batch: Batch,
        writer: Option<&mut (dyn StageWriter + '_)>,
    ) -> Result<Counts> {
        let mut faults = std::mem::take(&mut batch.dropped);
        if self.rejects.is_none() && !faults.is_empty() {
            return Err(faults.swap_remove(0).into_error());
        }
        let (earlier, (mut converted, mut misfits)) = (faults.len(), self.convert(&mut batch)?);
        if let (None, Some(first)) = (self.rejects, misfits.first()) {
            return Err(self.fault(&batch, first).into_error());
        }
        let (mut dropped, mut keyless) = (Vec::new(), earlier as u64);
        for of_row in misfits.chunk_by(|a, b| a.row == b.row) {
            if self.key.is_empty() || of_row.iter().any(|misfit| self.is_in_key(misfit)) {
                // A key that does not fit is none of the target's, but a broken row may hide one that is.
                keyless += u64::from(of_row[0].cell.is_none());
                dropped.push(of_row[0].row);
            } else {
                converted.ops.resize(batch.rows, Op::Put);
                converted.ops[of_row[0].row] = Op::Keep;
            }
        }
        converted.blank_beside(&self.key_and_time)?;
        // Of a row's faults the first found is the cause, and the others follow from its placeholders.
        misfits.dedup_by_key(|misfit| misfit.row);

        let is_sent = |row: &usize| dropped.binary_search(row).is_err();
        let sent: Option<Vec<usize>> = (!dropped.is_empty()).then(|| (0..batch.rows).filter(is_sent).collect());
        let converted = sent.as_ref().map(|sent| converted.select(sent)).transpose()?.unwrap_or(converted);
        let refused = writer.map_or(Ok(Vec::new()), |writer| writer.write(sequence.unwrap_or(0), &converted))?;
        keyless += refused.len() as u64;
        let in_source =
            |misfit: Misfit| Misfit { row: sent.as_ref().map_or(misfit.row, |sent| sent[misfit.row]), ..misfit };
        misfits.extend(refused.into_iter().map(in_source));
        misfits.sort_by_key(|misfit| misfit.row);
        faults.extend(misfits.iter().map(|misfit| self.fault(&batch, misfit)));
        let (read, rejected) = (batch.rows + earlier, faults.len() as u64);
        self.rejects
            .map(|rejects| rejects.record(sequence, read + batch.skipped.filtered as usize, faults))
            .transpose()?;
        Ok(Counts { read: read as u64, rejected, keyless, resumed: 0, skipped: batch.skipped })
    }

    fn fault(&self, batch: &Batch, misfit: &Misfit) -> Fault {
        let own = misfit.cell.as_ref().map(|(position, _)| &self.table.columns[*position]);
        let column = self.channel_of(misfit).map(|channel| self.channels[channel].conversion.target()).or(own);
        Fault::new(self.table, batch, misfit, column)
    }
}
