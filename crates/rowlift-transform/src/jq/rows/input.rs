//! The source that a script reads.

use std::ops::Range;

use bytes::Bytes;
use rowlift_core::values::Unfit;
use rowlift_core::{Batch, Column, Delivery, ErrorKind, RawRows, Result, Source, Table, Type, Wishes};
use rowlift_files::write_json_lines;

use super::{Lines, Setting};

pub struct Input {
    pub source: Box<dyn Source>,
    pub setting: Setting,
    /// The script takes Arrow's types, and not JSON.
    is_typed: bool,
    pub known: Known,
    /// As the source's batches have them.
    pub columns: Vec<Column>,
}

#[derive(Clone, Default)]
pub struct Known {
    pub table: Table,
    /// The columns whose types outlive the script, if the values that it gives under their names still fit.
    pub keepable: Vec<Column>,
}

impl Input {
    pub fn open(source: Box<dyn Source>, setting: Setting, is_typed: bool) -> Result<Self> {
        let mut input = Self { source, setting, is_typed, known: Known::default(), columns: Vec::new() };
        match input.settle() {
            Err(error) if error.kind() == ErrorKind::Misguess => input.survey()?,
            outcome => outcome?,
        }
        Ok(input)
    }

    pub fn survey(&mut self) -> Result<()> {
        self.source.survey()?;
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        // Other stated types wait for the output, since the script may be there to mend what does not fit them.
        let texts = self.setting.stated.iter().map(|stated| stated.clone().filter(|stated| stated.ty == Type::Text));
        let (texts, declared): (Vec<_>, _) = (texts.collect(), self.source.table());
        let mut settle =
            |delivery| self.source.settle(&Wishes { delivery, columns: texts.clone(), ..Wishes::default() });
        let mut read = settle(if self.is_typed { Delivery::Nested } else { Delivery::Json })?;
        let mut table = read.clone();
        if !self.is_typed && !self.setting.is_for_text_file {
            let is_stated = |position: usize| texts.get(position).is_some_and(Option::is_some);
            let is_json_file =
                read.columns.iter().zip(0..).all(|(column, at)| column.ty == Type::Json || is_stated(at));
            table = settle(Delivery::Typed)?;
            // Typed, a JSON file's `1` beside an `"a"` would reach the script as `"1"`.
            read = if is_json_file { settle(Delivery::Json)? } else { table.clone() };
        }
        let keepable = |(position, column): (usize, &Column)| {
            // An array that has become JSON is no longer what its declaration says.
            let is_as_declared = column.ty != Type::Json || declared.columns.get(position)?.ty == Type::Json;
            let native = column.native.clone().filter(|_| is_as_declared);
            let matters = !self.setting.is_for_text_file || (column.ty == Type::Json && native.is_some());
            // Nothing shows that the script leaves values present, unique or computed, so no such claim is kept.
            let plain = Column::new(&column.name, column.ty.clone());
            matters.then(|| Column { limits: column.limits.clone(), native, ..plain })
        };
        let keepable = table.columns.iter().enumerate().filter_map(keepable).collect();
        (self.known, self.columns) = (Known { table, keepable }, read.columns);
        Ok(())
    }

    /// Without a rejects file, a misfit is an error.
    pub fn rows(&self, mut batch: Batch) -> Result<Rows> {
        if let Some(fault) = batch.dropped.first().filter(|_| !self.setting.sets_aside()) {
            return Err(fault.clone().into_error());
        }
        batch.misfits.sort_by_key(|misfit| misfit.row);
        batch.misfits.dedup_by_key(|misfit| misfit.row);
        let faults = batch.misfits.iter().map(|misfit| (misfit.row, misfit.in_words(&self.columns))).collect();
        let rows = Rows { batch, faults, sets_aside: self.setting.sets_aside() };
        rows.faults.first().map_or(Ok(()), |(row, cause)| rows.tolerate(*row, cause))?;
        Ok(rows)
    }

    pub fn json_lines(&self, batch: &Batch) -> Vec<u8> {
        let mut text = Vec::with_capacity(batch.bytes() * 3);
        write_json_lines(&self.columns, batch, &mut text);
        text
    }
}

/// A batch of the source.
pub struct Rows {
    pub batch: Batch,
    /// The rows that the script must not see, in rising order.
    pub faults: Vec<(usize, Unfit)>,
    sets_aside: bool,
}

impl Rows {
    pub fn tolerate(&self, row: usize, cause: &Unfit) -> Result<()> {
        if self.sets_aside { Ok(()) } else { Err(cause.stops_run(self.batch.places.describe(row))) }
    }

    /// Gives each of the lines the place and the text of the row at its entry in `origins`.
    pub fn trace(&self, lines: &mut Lines, origins: &[usize], as_json: impl FnOnce() -> Vec<u8>) {
        lines.batch.places = self.batch.places.select(origins.iter().copied());
        (lines.batch.skipped, lines.batch.dropped) = (self.batch.skipped, self.batch.dropped.clone());
        if self.sets_aside {
            let RawRows { text, spans } = self.batch.raw.clone().unwrap_or_else(|| {
                let text = Bytes::from(as_json());
                RawRows { spans: line_spans(&text).collect(), text }
            });
            lines.batch.raw = Some(RawRows { text, spans: origins.iter().map(|&row| spans[row].clone()).collect() });
        }
    }
}

fn line_spans(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(b'\n', text).scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
}
