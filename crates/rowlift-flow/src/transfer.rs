//! Moves one table's rows from its source to its stage, on all workers.

use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::values::Conversion;
use rowlift_core::{
    Batch, Chunk, Column, Error, ErrorKind, Misfit, Result, Skipped, Source, Stage, StageWriter, Table,
};

use crate::rejects::{Fault, Rejects};
use crate::{Flow, Progress};

/// One column's way from the source to the target.
pub struct Channel {
    /// In the source.
    pub position: usize,
    pub conversion: Conversion,
    pub target: Column,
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
    pub fn run(&self) -> Result<Counts> {
        let parts = self.source.parts()?;
        let shape = match self.flow.limit {
            // The first rows are the ones that count.
            Some(_) => Shape { parts: parts.len(), workers: 1, open_parts: 1 },
            None => Shape {
                parts: parts.len(),
                workers: self.flow.jobs.min(self.stage.map_or(usize::MAX, Stage::max_writers)),
                open_parts: if self.keeps_order { 1 } else { self.source.max_open_parts() },
            },
        };
        let counts = Mutex::new(Counts::default());
        let abandon = || {
            self.stage.inspect(|stage| stage.abandon());
            self.rejects.inspect(|rejects| rejects.abandon());
        };
        pump::run(shape, &|part| self.source.open(&parts[part]), &|feed| self.work(feed, &counts), &abandon)?;
        self.rejects.inspect(|rejects| rejects.end_table());
        Ok(counts.into_inner())
    }

    fn work(&self, feed: &mut Feed<Box<dyn Chunk + '_>>, counts: &Mutex<Counts>) -> Result<()> {
        let mut writer = self.stage.map(Stage::writer).transpose()?;
        while let Some((sequence, chunk)) = feed.take()? {
            let weight = chunk.weight();
            let this = match writer.as_deref_mut() {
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
            if self.flow.limit.is_some_and(|limit| counts.read >= limit) {
                feed.stop();
            }
            self.progress.update(|state| {
                state.rows += this.read;
                state.done =
                    self.total_weight.map(|total| (state.done.unwrap_or(0.0) + weight as f64 / total).min(1.0));
            });
        }
        writer.map_or(Ok(()), |writer| writer.finish())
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
            channel.map_or(&self.table.columns[*position], |channel| &channel.target)
        });
        Fault::new(self.table, batch, misfit, column)
    }
}
