//! Narrows the types that a target lacks by looking at the values: numbers of no stated precision, nanoseconds,
//! and unsigned 64-bit integers.

use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::values::{Cells, Conventions, Guess, Values};
use rowlift_core::{Chunk, Column, Result, SinkTraits, Source, Type};

pub fn is_needed(column: &Column, traits: &SinkTraits) -> bool {
    let stays_home = traits.engine.is_some_and(|engine| column.native_in(engine).is_some());
    !stays_home
        && ((column.ty == Type::Numeric && traits.decimal_digits.is_some())
            || (column.ty.has_nanoseconds() && traits.lacks_nanoseconds)
            || (column.ty == Type::UINT64 && traits.lacks_wide_integers))
}

#[derive(Clone, Copy, Default)]
struct Seen {
    numbers: Guess,
    /// Some time has nanoseconds, or some integer needs the 64th bit.
    uses_all: bool,
}

/// A type for each of the columns at the given positions. Unless `thorough`, only the first part is looked at.
pub fn narrowest(
    source: &dyn Source,
    columns: &[(usize, Type)],
    traits: &SinkTraits,
    jobs: usize,
    thorough: bool,
) -> Result<Vec<Type>> {
    let mut parts = source.parts()?;
    if !thorough {
        // Nanoseconds and the 64th bit are nearly always unused, so that is assumed without a look.
        parts.truncate(columns.iter().any(|(_, ty)| *ty == Type::Numeric) as usize);
    }
    let all = Mutex::new(vec![Seen::default(); columns.len()]);
    let conventions = Conventions { numbers_are_marked: true, ..Conventions::plain() };
    let work = |feed: &mut Feed<Box<dyn Chunk>>| {
        while let Some((_, chunk)) = feed.take()? {
            let batch = chunk.decode()?;
            for (index, (position, _)) in columns.iter().enumerate() {
                let (cells, mut seen) = (Cells::of(&batch.columns[*position]), Seen::default());
                for row in (0..batch.rows).filter(|&row| !cells.is_null(row)) {
                    match cells.values {
                        Values::Bytes(texts) => seen.numbers.observe(texts.get(row), &conventions),
                        Values::Int64(nanos) => seen.uses_all |= nanos[row] % 1000 != 0,
                        Values::UInt64(numbers) => seen.uses_all |= i64::try_from(numbers[row]).is_err(),
                        _ => {}
                    }
                }
                let total = &mut all.lock()[index];
                total.numbers.merge(&seen.numbers);
                total.uses_all |= seen.uses_all;
            }
        }
        Ok(())
    };
    let shape = Shape { parts: parts.len(), workers: jobs, open_parts: source.max_open_parts() };
    pump::run(shape, &|part| source.open(&parts[part]), &work, &|| ())?;
    let holds = |ty: &Type| matches!(*ty, Type::Decimal { precision, .. } if Some(precision) <= traits.decimal_digits);
    let narrow = |((_, ty), seen): (&(usize, Type), Seen)| match ty {
        Type::Numeric => seen.numbers.decimal().filter(holds).unwrap_or(Type::Numeric),
        _ if seen.uses_all => ty.clone(),
        &Type::UINT64 => Type::INT64,
        _ => ty.with_second_digits(6),
    };
    Ok(columns.iter().zip(all.into_inner()).map(narrow).collect())
}
