//! Converts a source's batches for the target, and finds the rows that cannot arrive unchanged.

use rowlift_core::values::{Conversion, Unfit};
use rowlift_core::{Batch, Column, Error, ErrorKind, Fault, Misfit, Op, PlannedLoad, Result, Table, names};

use crate::Flow;
use crate::negotiate::{Settled, Written};

/// One column's way from the source to the target.
pub struct Channel {
    /// In the source.
    pub position: usize,
    pub conversion: Conversion,
    /// The target's type was chosen from a sample, so a value that does not fit calls for a wider one.
    pub sampled: bool,
}

pub struct Fitting<'a> {
    table: &'a Table,
    pub channels: Vec<Channel>,
    /// The channels by which rows meet the target's.
    key: &'a [usize],
    takes_null: bool,
    /// What counts in a row that deletes.
    key_and_time: Vec<usize>,
    flow: &'a Flow,
}

pub struct Fitted {
    /// The rows to write. One that does not fit is among them if its key must be kept.
    pub converted: Batch,
    /// Their positions in the source's batch, unless they are all there.
    pub sent: Option<Vec<usize>>,
    /// One for each row that does not fit.
    pub misfits: Vec<Misfit>,
    /// Rows that a transformation has already set aside.
    pub faults: Vec<Fault>,
    /// How many rows are set aside without a readable key.
    pub keyless: u64,
}

impl<'a> Fitting<'a> {
    pub fn new(settled: &'a Settled, planned: &'a PlannedLoad, flow: &'a Flow) -> Self {
        let channel = |(&Written { position, sampled }, column): (&Written, &Column)| Channel {
            position,
            sampled,
            conversion: Conversion::new(&settled.table.columns[position].ty, column),
        };
        let offered: Vec<&String> = planned.columns.iter().map(|column| &column.name).collect();
        let time = names::pair(flow.keys.valid_from.as_slice(), &offered).into_iter().flatten();
        Self {
            table: &settled.table,
            channels: settled.written.iter().zip(&planned.columns).map(channel).collect(),
            key: &planned.key,
            takes_null: settled.takes_null,
            key_and_time: planned.key.iter().copied().chain(time).collect(),
            flow,
        }
    }

    /// Takes out the rows that a transformation has set aside, which is an error without `--rejects`.
    pub fn take_dropped(batch: &mut Batch, flow: &Flow) -> Result<Vec<Fault>> {
        match std::mem::take(&mut batch.dropped) {
            mut faults if flow.rejects.is_none() && !faults.is_empty() => Err(faults.swap_remove(0).into_error()),
            faults => Ok(faults),
        }
    }

    /// The `omitted` cells, as row and column in rising order, will get their values from the target.
    pub fn fit(&self, batch: &mut Batch, omitted: &[(usize, usize)]) -> Result<Fitted> {
        let faults = Self::take_dropped(batch, self.flow)?;
        let (mut converted, mut misfits) = self.convert(batch)?;
        misfits.retain(|misfit| {
            misfit.cell.as_ref().is_none_or(|(column, _)| omitted.binary_search(&(misfit.row, *column)).is_err())
        });
        if let (None, Some(first)) = (&self.flow.rejects, misfits.first()) {
            return Err(self.fault(batch, first).into_error());
        }
        let (mut dropped, mut keyless) = (Vec::new(), faults.len() as u64);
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
        Ok(Fitted { converted, sent, misfits, faults, keyless })
    }

    /// The batch in the target's types, and all that does not fit, in the order of the rows.
    fn convert(&self, batch: &mut Batch) -> Result<(Batch, Vec<Misfit>)> {
        if self.channels.is_empty() && batch.rows > batch.misfits.len() {
            return Err(Error::new(format!("the rows of {} have no columns to write", batch.places.origin()))
                .fix("check the source"));
        }
        let mut misfits = std::mem::take(&mut batch.misfits);
        for channel in self.key.iter().filter(|_| !self.takes_null).filter_map(|&channel| self.channels.get(channel)) {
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

    pub fn fault(&self, batch: &Batch, misfit: &Misfit) -> Fault {
        let own = misfit.cell.as_ref().map(|(position, _)| &self.table.columns[*position]);
        let column = self.channel_of(misfit).map(|channel| self.channels[channel].conversion.target()).or(own);
        Fault::new(self.table, batch, misfit, column)
    }
}
