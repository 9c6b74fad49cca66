use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_schema::SchemaRef;
use bytes::Bytes;

use crate::values::time::Notation;
use crate::values::{Speller, Unfit};
use crate::{Column, Fault, Result};

/// Some rows as Arrow arrays, each in its type's storage, with where they came from.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    pub places: Places,
    /// Rows that must not be written. Their cells hold placeholders.
    pub misfits: Vec<Misfit>,
    pub skipped: Skipped,
    /// The rows' own text, which a text source keeps when rejects are wanted.
    pub raw: Option<RawRows>,
    /// What each row stands for. It is empty where all are plain rows.
    pub ops: Vec<Op>,
    /// What [`Use::AlsoTyped`](crate::Use) asked for, at the columns' positions.
    pub typed_copies: Vec<Option<ArrayRef>>,
    /// Rows that were set aside on their way into a transformation, and so are not among these.
    pub dropped: Vec<Fault>,
}

/// What a row asks of a target that is written by key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The key should have these values.
    Put,
    /// The key should stay as it is, since its row was rejected. Only the key's cells count.
    Keep,
    /// The key should go. Only its own cells count.
    Delete,
}

impl Batch {
    pub fn new(columns: Vec<ArrayRef>, rows: usize, places: Places) -> Self {
        Self { columns, rows, places, ..Self::default() }
    }

    /// The bytes that the rows take, without the spare room of their buffers.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or_default()).sum()
    }

    pub fn slice(&self, range: Range<usize>) -> Batch {
        let columns = self.columns.iter().map(|column| column.slice(range.start, range.len())).collect();
        let ops = self.ops.get(range.clone()).unwrap_or_default().into();
        Batch { ops, ..Batch::new(columns, range.len(), self.places.select(range)) }
    }

    pub fn truncate(&mut self, rows: usize) {
        if rows < self.rows {
            self.columns.iter_mut().for_each(|column| *column = column.slice(0, rows));
            self.misfits.retain(|misfit| misfit.row < rows);
            self.ops.truncate(rows);
            self.rows = rows;
        }
    }

    /// Sets to NULL the cells that do not count: those outside the key, in rows that only name one.
    pub fn blank_beside(&mut self, key: &[usize]) -> Result<()> {
        if self.ops.iter().any(|&op| op != Op::Put) {
            let only_key: BooleanArray = self.ops.iter().map(|&op| Some(op != Op::Put)).collect();
            for (_, column) in self.columns.iter_mut().enumerate().filter(|(position, _)| !key.contains(position)) {
                *column = arrow_select::nullif::nullif(column, &only_key)?;
            }
        }
        Ok(())
    }

    pub fn to_arrow(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), self.columns.clone(), &options)?)
    }

    pub fn from_arrow(batch: &RecordBatch, places: Places) -> Self {
        Self::new(batch.columns().to_vec(), batch.num_rows(), places)
    }

    /// Every cell as text, for people to read.
    pub fn to_text(&self, columns: &[Column]) -> Vec<Vec<Option<String>>> {
        let spellers =
            self.columns.iter().zip(columns).map(|(array, column)| Speller::new(array, &column.ty, Notation::SQL));
        let spellers: Vec<_> = spellers.collect();
        (0..self.rows).map(|row| spellers.iter().map(|speller| speller.to_text(row)).collect()).collect()
    }

    /// Like `select`, and it keeps all that is known about those rows. The others count as filtered.
    pub fn retain(self, rows: &[usize]) -> Result<Batch> {
        let moved = |misfit: Misfit| Some(Misfit { row: rows.binary_search(&misfit.row).ok()?, ..misfit });
        let copy = |copy: &Option<ArrayRef>| {
            let alone = copy.clone().map(|copy| Batch::new(vec![copy], self.rows, Places::default()).select(rows));
            Ok(alone.transpose()?.and_then(|mut alone| alone.columns.pop()))
        };
        let kept =
            Batch { typed_copies: self.typed_copies.iter().map(copy).collect::<Result<_>>()?, ..self.select(rows)? };
        Ok(Batch {
            misfits: self.misfits.into_iter().filter_map(moved).collect(),
            skipped: Skipped { filtered: self.skipped.filtered + (self.rows - rows.len()) as u64, ..self.skipped },
            raw: self.raw.map(|RawRows { text, spans }| RawRows {
                text,
                spans: rows.iter().map(|&row| spans[row].clone()).collect(),
            }),
            dropped: self.dropped,
            ..kept
        })
    }

    /// The cells of the given rows, which may repeat.
    pub fn take(&self, rows: &[usize]) -> Result<Batch> {
        let indices = UInt64Array::from_iter_values(rows.iter().map(|&row| row as u64));
        let columns = self.columns.iter().map(|column| arrow_select::take::take(column, &indices, None));
        Ok(Batch::new(columns.collect::<Result<_, _>>()?, rows.len(), Places::unordered(self.places.origin.clone())))
    }

    /// The given rows, which are in rising order.
    pub fn select(&self, rows: &[usize]) -> Result<Batch> {
        let mut mask = vec![false; self.rows];
        rows.iter().for_each(|&row| mask[row] = true);
        let mask = BooleanArray::from(mask);
        let columns = self.columns.iter().map(|column| arrow_select::filter::filter(column, &mask));
        let places = self.places.select(rows.iter().copied());
        let ops = rows.iter().filter_map(|&row| self.ops.get(row).copied()).collect();
        Ok(Batch { ops, ..Batch::new(columns.collect::<Result<_, _>>()?, rows.len(), places) })
    }
}

/// Where each row of a batch stands in its source. It is small, so a writer can keep it for rows in flight.
#[derive(Clone, Debug, Default)]
pub struct Places {
    origin: Arc<str>,
    /// `line` or `row`; empty where the source has no order to count in.
    unit: &'static str,
    /// Each row whose number does not follow from the row before, with that number.
    jumps: Vec<(usize, u64)>,
}

impl Places {
    pub fn lines(origin: Arc<str>, first: u64) -> Self {
        Self { origin, unit: "line", jumps: vec![(0, first)] }
    }

    pub fn rows(origin: Arc<str>, first: u64) -> Self {
        Self { origin, unit: "row", jumps: vec![(0, first)] }
    }

    pub fn unordered(origin: Arc<str>) -> Self {
        Self { origin, ..Self::default() }
    }

    /// Records a row's number. Rows are given in rising order.
    #[inline]
    pub fn set(&mut self, row: usize, number: u64) {
        if self.jumps.last().is_none_or(|&(start, first)| first + (row - start) as u64 != number) {
            self.jumps.push((row, number));
        }
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn number(&self, row: usize) -> Option<u64> {
        let &(start, first) = self.jumps[..self.jumps.partition_point(|&(start, _)| start <= row)].last()?;
        Some(first + (row - start) as u64)
    }

    pub fn describe(&self, row: usize) -> String {
        match self.number(row) {
            Some(number) => format!("{}, {} {number}", self.origin, self.unit),
            None => self.origin.to_string(),
        }
    }

    /// The places of rows that follow one another from `row` on.
    pub fn from_row(&self, row: usize) -> Places {
        self.select(std::iter::once(row))
    }

    /// The places of the given rows, which may repeat.
    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Places {
        let mut selected = Places { origin: self.origin.clone(), unit: self.unit, jumps: Vec::new() };
        for (index, number) in rows.map_while(|row| self.number(row)).enumerate() {
            selected.set(index, number);
        }
        selected
    }
}

/// A row that cannot arrive unchanged.
#[derive(Clone, Debug)]
pub struct Misfit {
    pub row: usize,
    /// The column and its value, unless the whole row is at fault.
    pub cell: Option<(usize, String)>,
    pub cause: Unfit,
}

impl Misfit {
    #[cold]
    pub fn cell(row: usize, column: usize, value: &[u8], cause: Unfit) -> Self {
        Self { row, cell: Some((column, String::from_utf8_lossy(value).into_owned())), cause }
    }

    #[cold]
    pub fn row(row: usize, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { row, cell: None, cause: Unfit::other(reason, fix) }
    }

    /// The cause with its column and value spelled out, for a row that goes on without these columns.
    pub fn in_words(&self, columns: &[Column]) -> Unfit {
        let Some((position, value)) = &self.cell else { return self.cause.clone() };
        let (column, value): (_, String) = (&columns[*position], value.chars().take(80).collect());
        let reason = format!("{value:?} in column {} {}", column.name, self.cause.reason(&column.type_name()));
        Unfit::other(reason, self.cause.fix(&column.name))
    }
}

/// What was read and is not passed on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skipped {
    pub repeated_headers: u64,
    pub empty_rows: u64,
    /// Rows that a condition turned away.
    pub filtered: u64,
}

impl std::ops::AddAssign for Skipped {
    fn add_assign(&mut self, other: Self) {
        self.repeated_headers += other.repeated_headers;
        self.empty_rows += other.empty_rows;
        self.filtered += other.filtered;
    }
}

#[derive(Clone, Debug, Default)]
pub struct RawRows {
    pub text: Bytes,
    pub spans: Vec<Range<usize>>,
}
