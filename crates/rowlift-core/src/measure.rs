//! Narrows the types that a target lacks by looking at the values: numbers of no stated precision, nanoseconds,
//! unsigned 64-bit integers, and text of any length.

use parking_lot::Mutex;

use crate::pump::{self, Feed, Shape};
use crate::values::{Cells, Conventions, Guess, Values, text_length};
use crate::{Chunk, Column, Result, SinkTraits, Source, Type};

/// A type that the user has `stated` stays, though its length may be measured.
pub fn is_needed(column: &Column, stated: bool, traits: &SinkTraits) -> bool {
    let stays_home = traits.engine.is_some_and(|engine| column.native_in(engine).is_some());
    let is_lacking = match column.ty {
        Type::Numeric => traits.decimal_digits.is_some(),
        Type::UINT64 => traits.lacks_wide_integers,
        Type::Time(1..) if traits.lacks_time_fractions => return !stays_home,
        _ => column.ty.has_nanoseconds() && traits.lacks_nanoseconds,
    };
    !stays_home && ((is_lacking && !stated) || (has_length(&column.ty) && traits.short_length.is_some()))
}

fn has_length(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Json | Type::Binary)
}

#[derive(Clone, Copy, Default)]
struct Seen {
    numbers: Guess,
    /// Some integer needs the 64th bit.
    is_wide: bool,
    second_digits: u8,
    /// In bytes, or for text in UTF-16 units.
    longest: u64,
}

impl Seen {
    fn observe(&mut self, cells: Cells, rows: usize, ty: &Type) {
        let conventions = Conventions { numbers_are_marked: true, ..Conventions::plain() };
        let finest = if ty.has_nanoseconds() { 9 } else { 6 };
        for row in (0..rows).filter(|&row| !cells.is_null(row)) {
            match cells.values {
                Values::Bytes(texts) if *ty == Type::Numeric => self.numbers.observe(texts.get(row), &conventions),
                Values::Bytes(blobs) if *ty == Type::Binary => {
                    self.longest = self.longest.max(blobs.get(row).len() as u64)
                }
                Values::Bytes(texts) => self.longest = self.longest.max(text_length(texts.get(row), true)),
                Values::Int64(ticks) if ty.second_digits().is_some() => {
                    while ticks[row] % 10i64.pow(u32::from(finest - self.second_digits)) != 0 {
                        self.second_digits += 1;
                    }
                }
                Values::UInt64(numbers) => self.is_wide |= i64::try_from(numbers[row]).is_err(),
                _ => {}
            }
        }
    }

    fn merge(&mut self, other: &Seen) {
        self.numbers.merge(&other.numbers);
        self.is_wide |= other.is_wide;
        self.second_digits = self.second_digits.max(other.second_digits);
        self.longest = self.longest.max(other.longest);
    }

    /// All the target's digits, with ten after the point where the values allow that.
    fn roomy_decimal(&self, traits: &SinkTraits) -> Option<Type> {
        let digits = traits.decimal_digits?;
        let (whole, scale) = match self.numbers.decimal() {
            Some(Type::Decimal { precision, scale }) => (precision - scale, scale),
            _ => self.numbers.is_empty().then_some((0, 0))?,
        };
        (whole + scale <= digits).then(|| Type::Decimal { precision: digits, scale: scale.max(10.min(digits - whole)) })
    }

    fn narrow(&self, column: &mut Column, traits: &SinkTraits, leaves_room: bool) {
        let holds =
            |ty: &Type| matches!(*ty, Type::Decimal { precision, .. } if Some(precision) <= traits.decimal_digits);
        match column.ty {
            Type::Numeric if leaves_room => column.ty = self.roomy_decimal(traits).unwrap_or(Type::Numeric),
            _ if leaves_room && !has_length(&column.ty) => {}
            Type::Numeric => column.ty = self.numbers.decimal().filter(holds).unwrap_or(Type::Numeric),
            Type::UINT64 if !self.is_wide => column.ty = Type::INT64,
            Type::Time(_) if traits.lacks_time_fractions && self.second_digits == 0 => column.ty = Type::Time(0),
            _ if column.ty.has_nanoseconds() => column.ty = column.ty.with_second_digits(self.second_digits.max(6)),
            _ if has_length(&column.ty) => {
                let limit =
                    if column.ty == Type::Binary { &mut column.limits.max_bytes } else { &mut column.limits.max_chars };
                let fits = |length: &u64| self.longest <= *length && Some(*length) <= traits.short_length;
                *limit = limit.filter(fits).or(traits.short_length.filter(fits));
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
pub struct Look {
    pub jobs: usize,
    /// Otherwise at most the first part is looked at.
    pub thorough: bool,
    /// More rows will come, so a type must hold more than what was seen.
    pub leaves_room: bool,
}

/// Narrows the columns at the given positions.
pub fn narrow(
    source: &dyn Source,
    columns: &mut [Column],
    positions: &[usize],
    traits: &SinkTraits,
    Look { jobs, thorough, leaves_room }: Look,
) -> Result<()> {
    // All but a number's digits are nearly always few, so that is assumed without a look.
    let has_number = positions.iter().any(|&position| columns[position].ty == Type::Numeric);
    let mut parts = if has_number || (thorough && !positions.is_empty()) { source.parts()? } else { Vec::new() };
    parts.truncate(if thorough { usize::MAX } else { 1 });
    let all = Mutex::new(vec![Seen::default(); positions.len()]);
    let work = |feed: &mut Feed<Box<dyn Chunk>>| {
        while let Some((_, chunk)) = feed.take()? {
            let batch = chunk.decode()?;
            for (index, &position) in positions.iter().enumerate() {
                let mut seen = Seen::default();
                seen.observe(Cells::of(&batch.columns[position]), batch.rows, &columns[position].ty);
                all.lock()[index].merge(&seen);
            }
        }
        Ok(())
    };
    let shape = Shape { parts: parts.len(), workers: jobs, open_parts: source.max_open_parts() };
    pump::run(shape, &|part| source.open(&parts[part]), &work, &|| ())?;
    positions
        .iter()
        .zip(all.into_inner())
        .for_each(|(&position, seen)| seen.narrow(&mut columns[position], traits, leaves_room));
    Ok(())
}
