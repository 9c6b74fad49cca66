//! The source of a connector that reads by running a `SELECT`, and whose times may be finer than microseconds.
//!
//! Nanoseconds do not reach the year 9999, so such a column ([`Limits::finest_digits`](rowlift_core::Limits)) is first
//! taken for microseconds. If a finer value comes, all are looked at: they become nanoseconds, or else text.

use std::sync::Arc;

use rowlift_core::values::time::{Moment, Notation, write_date, write_span};
use rowlift_core::values::{Builder, Cells, Unfit, Values};
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Error, ErrorKind, Part, Result, Source, Table, Type, Version, Wishes,
};

/// What a connector brings. The methods mean what those of [`Source`] do.
pub trait Reader: Send + Sync {
    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    /// From now on nothing may rest on a guess.
    fn survey(&mut self) {}

    /// The chunks decode into `columns`: the table's own, except that a fine time may have another type.
    fn open(&self, part: &Part, columns: Arc<[Column]>) -> Result<Chunks<'_, Box<dyn Chunk + '_>>>;

    /// Tells what is needed. A column that is not may be all NULL, and rows that fail a test may be left out.
    fn narrow(&mut self, _table: &Table, _wishes: &Wishes) {}

    fn version(&self, _part: &Part) -> Result<Option<Version>> {
        Ok(None)
    }

    fn max_open_parts(&self) -> usize {
        1
    }

    /// An estimate. A chunk's weight is its count of rows.
    fn rows(&self) -> Option<u64> {
        None
    }

    fn is_ordered(&self) -> bool;
}

/// Adds a date and time in UTC or in no zone, to a column that [`Reader::open`] was given. `own` is the table's type.
#[inline]
pub fn push_moment(builder: &mut Builder, own: &Type, days: i32, nanos: i64) -> Result<(), Unfit> {
    match builder.ty() {
        Type::Text => builder.push_written(|out| write_iso(own, days, nanos, out)),
        Type::Timestamp(6) | Type::Instant(6) if nanos % 1000 == 0 => {
            builder.push_i64(i64::from(days) * 86_400_000_000 + nanos / 1000)
        }
        _ => builder.push_moment(Moment { days: [Some(days); 2], time: Some(nanos), offset: None }, None)?,
    }
    Ok(())
}

pub fn write_iso(own: &Type, days: i32, nanos: i64, out: &mut Vec<u8>) {
    write_date(days, out);
    out.push(Notation::ISO.separator);
    write_span(nanos, true, out);
    if matches!(own, Type::Instant(_)) {
        out.extend(Notation::ISO.utc.bytes());
    }
}

/// Makes text of the fine times that can travel as that, and tells the positions of the others.
pub fn settle_fine_times(table: &mut Table, wishes: &Wishes) -> Vec<usize> {
    let mut unsure = Vec::new();
    for (position, column) in
        table.columns.iter_mut().enumerate().filter(|(_, column)| column.limits.finest_digits.is_some())
    {
        let stays_home = wishes.engine.is_some_and(|engine| column.native_in(engine).is_some());
        let takes_text = |wish: &Column| wish.ty == Type::Text || wish.is_declared_like(column);
        if wishes.column(position).map_or(wishes.is_for_text_file() || stays_home, takes_text) {
            column.ty = Type::Text;
        } else {
            unsure.push(position);
        }
    }
    unsure
}

pub struct Streamed<R> {
    reader: R,
    table: Table,
    settled: Arc<[Column]>,
    thorough: bool,
}

impl<R: Reader + 'static> Streamed<R> {
    pub fn boxed(table: Table, reader: R) -> Box<dyn Source> {
        Box::new(Self { reader, settled: table.columns.clone().into(), table, thorough: false })
    }

    /// Gives each of these columns the first type that holds all its values.
    fn measure(&self, table: &mut Table, positions: &[usize]) -> Result<()> {
        let mut as_text = table.columns.clone();
        positions.iter().for_each(|&position| as_text[position].ty = Type::Text);
        let (as_text, mut seen): (Arc<[Column]>, _) = (as_text.into(), vec![(false, false); positions.len()]);
        for part in self.reader.parts()? {
            for chunk in self.reader.open(&part, as_text.clone())? {
                let batch = chunk?.decode()?;
                for (&position, (is_fine, is_far)) in positions.iter().zip(&mut seen) {
                    let Values::Bytes(texts) = Cells::of(&batch.columns[position]).values else { continue };
                    for nanos in (0..batch.rows).filter_map(|row| Moment::scan(texts.get(row))?.nanos(None)) {
                        *is_fine |= nanos % 1000 != 0;
                        *is_far |= i64::try_from(nanos).is_err();
                    }
                }
            }
        }
        for (&position, seen) in positions.iter().zip(seen) {
            let column = &mut table.columns[position];
            match seen {
                (true, true) => column.ty = Type::Text,
                (true, false) => column.ty = column.ty.with_second_digits(column.limits.finest_digits.unwrap_or(9)),
                (false, _) => {}
            }
        }
        Ok(())
    }
}

impl<R: Reader + 'static> Source for Streamed<R> {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn survey(&mut self) -> Result<()> {
        self.thorough = true;
        self.reader.survey();
        Ok(())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let mut table = self.table();
        self.reader.narrow(&table, wishes);
        let unsure = settle_fine_times(&mut table, wishes);
        if self.thorough && !unsure.is_empty() {
            self.measure(&mut table, &unsure)?;
        }
        self.settled = table.columns.clone().into();
        Ok(table)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.reader.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let chunks = self.reader.open(part, self.settled.clone())?;
        let guessed = if self.thorough { &[][..] } else { &self.settled };
        Ok(Box::new(chunks.map(move |chunk| Ok(Box::new(Guessed { chunk: chunk?, guessed }) as _))))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        self.reader.version(part)
    }

    fn max_open_parts(&self) -> usize {
        self.reader.max_open_parts()
    }

    fn is_ordered(&self) -> bool {
        self.reader.is_ordered()
    }

    fn weight(&self) -> Option<u64> {
        self.reader.rows()
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.weight().map(|rows| ("rows", format!("about {rows}"))).into_iter().collect()
    }
}

struct Guessed<'s> {
    chunk: Box<dyn Chunk + 's>,
    guessed: &'s [Column],
}

impl Chunk for Guessed<'_> {
    fn weight(&self) -> u64 {
        self.chunk.weight()
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let batch = self.chunk.decode()?;
        let too_precise = batch.misfits.iter().filter(|misfit| misfit.cause == Unfit::TooPrecise);
        let mut columns = too_precise.filter_map(|misfit| self.guessed.get(misfit.cell.as_ref()?.0));
        if columns.any(|column| column.limits.finest_digits.is_some()) {
            return Err(Error::of(ErrorKind::Misguess, "a time is finer than microseconds"));
        }
        Ok(batch)
    }
}
