//! `--cursor`: reads the rows whose value in one column is near or past the greatest that was read before.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rowlift_core::values::time::{Moment, Notation, SECONDS_PER_DAY, write_date, write_moment};
use rowlift_core::values::{Cells, Conversion, Values};
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, Part, Result, Source, Table, Test, Type, Use, Wishes, mapped,
};

use crate::keys::columns_of;

const NANOS: i128 = 1_000_000_000;

/// How far before its position a cursor reads again, so that a transaction that commits late is not missed.
#[derive(Clone, Copy, Debug)]
pub enum Lookback {
    Time(Duration),
    Count(u64),
}

/// The greatest value so far, as text.
pub type Reached = Arc<Mutex<Option<String>>>;

pub struct Cursor {
    source: Box<dyn Source>,
    name: String,
    lookback: Option<Lookback>,
    from: Option<String>,
    reached: Reached,
    /// The column's position and its own type, and the type in which it is delivered.
    column: (usize, Type, Type),
    /// In nanoseconds for times: the least value that is read, and the greatest that may become the position.
    bounds: (i128, i128),
}

fn value_of(text: &str, ty: &Type) -> Option<i128> {
    if ty.has_date() { Moment::scan(text.as_bytes())?.nanos(None) } else { text.parse().ok() }
}

fn spelled(value: i128, ty: &Type) -> String {
    let mut text = Vec::new();
    match ty {
        Type::Date => write_date(value.div_euclid(SECONDS_PER_DAY as i128 * NANOS) as i32, &mut text),
        Type::Timestamp(_) => write_moment(value.div_euclid(1000) as i64, false, Notation::BARE, &mut text),
        Type::Instant(_) => write_moment(value.div_euclid(1000) as i64, false, Notation::SQL, &mut text),
        _ => return value.to_string(),
    }
    String::from_utf8_lossy(&text).into_owned()
}

impl Cursor {
    pub fn over(source: Box<dyn Source>, name: &str, lookback: Option<Lookback>, reached: &Reached) -> Box<dyn Source> {
        let (from, reached, column) = (reached.lock().clone(), reached.clone(), (0, Type::Text, Type::Text));
        Box::new(Self { source, name: name.into(), lookback, from, reached, column, bounds: (i128::MIN, i128::MAX) })
    }

    fn bounds_for(&self, ty: &Type) -> Result<(i128, i128)> {
        let is_whole = matches!(ty, Type::Integer { .. } | Type::Decimal { scale: 0, precision: ..=38 });
        let distance = match self.lookback {
            None if ty.has_date() => 300 * NANOS,
            None if is_whole => 10_000,
            Some(Lookback::Time(time)) if ty.has_date() => time.as_nanos() as i128,
            Some(Lookback::Count(count)) if is_whole || count == 0 && ty.has_date() => count.into(),
            _ if is_whole || ty.has_date() => {
                return Err(Error::new(format!("--lookback does not suit {}, which is of type {ty}", self.name))
                    .fix("give a time such as 10m for times, and a number for integers"));
            }
            _ => {
                return Err(Error::new(format!("--cursor: {} is of type {ty}", self.name))
                    .fix(format!("name a column of times or integers, or add --type {}=timestamp", self.name)));
            }
        };
        let position = self.from.as_ref().and_then(|text| value_of(text, ty));
        // Whole seconds or days fit any column, so the database can make the test too.
        let step = match ty {
            Type::Date => SECONDS_PER_DAY as i128 * NANOS,
            _ if ty.has_date() => NANOS,
            _ => 1,
        };
        let least = position.map_or(i128::MIN, |position| (position - distance).div_euclid(step) * step);
        // One row dated far ahead must not hide all that come before that date. A wall clock may be 14 hours ahead.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        let most = match ty {
            Type::Instant(_) => now + distance,
            _ if ty.has_date() => now + 14 * 3600 * NANOS,
            _ => i128::MAX,
        };
        Ok((least, most))
    }

    fn keep_new(&self, mut batch: Batch) -> Result<Batch> {
        let ((position, ty, delivered), (least, most)) = (&self.column, self.bounds);
        let copy = batch.typed_copies.get(*position).cloned().flatten();
        // A value that cannot be read is NULL here, so its row goes on and is dealt with later.
        let convert = || {
            Conversion::new(delivered, &Column::new("", ty.clone())).apply(
                &batch.columns[*position],
                *position,
                &mut Vec::new(),
            )
        };
        let array = copy.map_or_else(convert, Ok)?;
        let (cells, tick) =
            (Cells::of(&array), if ty.has_date() { NANOS / i128::from(ty.ticks_per_second()) } else { 1 });
        let value = |row: usize| match cells.values {
            _ if cells.is_null(row) => None,
            Values::Int32(days) => Some(i128::from(days[row]) * SECONDS_PER_DAY as i128 * NANOS),
            Values::Int64(values) => Some(i128::from(values[row]) * tick),
            Values::UInt64(values) => Some(values[row].into()),
            Values::Int128(values) => Some(values[row]),
            _ => None,
        };
        if let Some(greatest) =
            (0..batch.rows).filter_map(value).filter(|value| (-62_135_596_800 * NANOS..=most).contains(value)).max()
        {
            let mut reached = self.reached.lock();
            if reached.as_ref().and_then(|text| value_of(text, ty)) < Some(greatest) {
                *reached = Some(spelled(greatest, ty));
            }
        }
        let new: Vec<usize> = (0..batch.rows).filter(|&row| value(row).is_none_or(|value| value >= least)).collect();
        if new.len() < batch.rows {
            let filtered = batch.skipped.filtered;
            batch = batch.retain(&new)?;
            // Old rows do not count as read, wherever they were turned away.
            batch.skipped.filtered = filtered;
        }
        Ok(batch)
    }
}

impl Source for Cursor {
    fn table(&self) -> Table {
        self.source.table()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let table = self.source.table();
        if table.columns.is_empty() {
            return self.source.settle(wishes);
        }
        let name = columns_of(&table, "--cursor", std::slice::from_ref(&self.name)).at(&table.name.name)?.concat();
        let position = table.position(&name).unwrap_or(0);
        let only = (0..table.columns.len()).map(|other| if other == position { Use::AsWished } else { Use::Nothing });
        let mut own = Wishes { uses: only.collect(), ..Wishes::default() };
        let mut ty = self.source.settle(&own)?.columns.swap_remove(position).ty;
        // A column without values shows no type, and one of text may have been given one.
        let stated = wishes.column(position).filter(|_| ty == Type::Text).cloned();
        ty = stated.as_ref().map_or(ty, |stated| stated.ty.clone());
        self.bounds = self.bounds_for(&ty)?;

        own = wishes.clone();
        own.uses.resize(table.columns.len(), Use::AsWished);
        own.uses[position] = Use::AlsoTyped(stated.map(Box::new));
        own.tests
            .extend((self.bounds.0 > i128::MIN).then(|| (position, Test::NullOrAtLeast(spelled(self.bounds.0, &ty)))));
        let table = self.source.settle(&own)?;
        self.column = (position, ty, table.columns[position].ty.clone());
        Ok(table)
    }

    fn survey(&mut self) -> Result<()> {
        self.source.survey()
    }

    fn parts(&self) -> Result<Vec<Part>> {
        if self.source.table().columns.is_empty() { Ok(Vec::new()) } else { self.source.parts() }
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(mapped(self.source.open(part)?, self, Self::keep_new))
    }

    fn max_open_parts(&self) -> usize {
        self.source.max_open_parts()
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn weight(&self) -> Option<u64> {
        self.source.weight().filter(|_| self.from.is_none())
    }
}
