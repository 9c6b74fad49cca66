//! Finds the values that a target's column would refuse, or worse, change without a word.

use arrow_array::Array;

use super::number::{Number, exact_float, non_finite, quick_integer};
use super::time::{COMMON_DAYS, Moment, Notation, SECONDS_PER_DAY, quick_date};
use super::{Speller, Texts, Unfit, Values, json};
use crate::{Column, Limits, Misfit, Type};

/// Adds a misfit for each cell of `array`, already of the column's type, that breaks the column's limits.
pub fn check(array: &dyn Array, column: &Column, position: usize, misfits: &mut Vec<Misfit>) {
    let speller = Speller::new(array, &column.ty, Notation::ISO);
    if !column.nullable && array.null_count() > 0 {
        let nulls = (0..array.len()).filter(|&row| array.is_null(row));
        misfits.extend(nulls.map(|row| Misfit::cell(row, position, b"NULL", Unfit::Null)));
    }
    let mut each = |test: &mut dyn FnMut(usize) -> Option<Unfit>| {
        for row in (0..array.len()).filter(|&row| !speller.cells.is_null(row)) {
            if let Some(cause) = test(row) {
                misfits.push(Misfit { row, cell: speller.to_text(row).map(|text| (position, text)), cause });
            }
        }
    };
    let limits = &column.limits;
    let finite_only = limits.no_nan || limits.no_infinity;
    // Each arm first looks at the whole array in a way that is fast, since nearly always every cell passes.
    match speller.cells.values {
        Values::Float64(values) if finite_only && any(values, |value| !value.is_finite()) => {
            each(&mut |row| special(values[row], limits))
        }
        Values::Float32(values) if finite_only && any(values, |value| !value.is_finite()) => {
            each(&mut |row| special(values[row] as f64, limits))
        }
        Values::Int64(years) if limits.no_short_years => {
            each(&mut |row| (1..100).contains(&years[row]).then_some(Unfit::OutOfRange))
        }
        Values::Int32(days) if limits.common_years => {
            let outside = |day: i32| day_fault(day.into(), limits);
            if any(days, outside) {
                each(&mut |row| outside(days[row]).then_some(Unfit::OutOfRange));
            }
        }
        Values::Int64(ticks) if limits.common_years && column.ty.has_date() && !column.ty.has_nanoseconds() => {
            let outside = |micros: i64| day_fault(micros.div_euclid(SECONDS_PER_DAY * 1_000_000), limits);
            if any(ticks, outside) {
                each(&mut |row| outside(ticks[row]).then_some(Unfit::OutOfRange));
            }
        }
        Values::Int32(days) if limits.no_infinity => {
            each(&mut |row| [i32::MIN, i32::MAX].contains(&days[row]).then_some(Unfit::NotFinite))
        }
        Values::Int64(ticks) if limits.no_infinity && column.ty.has_date() => {
            let infinite = |ticks| ticks == i64::MIN || ticks == i64::MAX;
            if any(ticks, infinite) {
                each(&mut |row| infinite(ticks[row]).then_some(Unfit::NotFinite));
            }
        }
        Values::Int128(_) if limits.float_digits => {
            each(&mut |row| exact_float::<f32>(speller.to_text(row)?.as_bytes()).err())
        }
        Values::Int128(values) if limits.double_digits && !any(values, |value| value.abs() >= 10i128.pow(15)) => {}
        Values::Int128(_) | Values::UInt64(_) | Values::Bytes(_) if limits.double_digits && column.ty.is_number() => {
            each(&mut |row| beyond_double(speller.to_text(row)?.as_bytes()))
        }
        Values::Bytes(texts) if limits.double_digits && column.ty == Type::Json => {
            each(&mut |row| json::numbers(texts.get(row)).find_map(beyond_json_number))
        }
        Values::Bytes(texts) if limits.double_digits && column.ty == Type::Text => each(&mut |row| {
            let is_respelled =
                Number::scan(texts.get(row).trim_ascii()).is_some() && quick_integer(texts.get(row)).is_none();
            is_respelled.then(|| Unfit::other("would be turned into a number", "declare the target's column as TEXT"))
        }),
        Values::Bytes(texts) if limits.significant_digits.is_some() && column.ty == Type::Json => {
            each(&mut |row| json::numbers(texts.get(row)).find_map(|number| beyond_decimal_or_double(number, limits)))
        }
        Values::Bytes(texts) if limits.significant_digits.is_some() => {
            each(&mut |row| digits_fault(texts.get(row), limits))
        }
        Values::Bytes(texts) if limits.finest_digits.is_some() => each(&mut |row| moment_fault(texts.get(row), limits)),
        Values::Bytes(texts) if column.ty == Type::Numeric && finite_only => {
            each(&mut |row| special(non_finite(texts.get(row))?, limits))
        }
        Values::Bytes(texts) if may_break(texts, column) => each(&mut |row| text_fault(texts.get(row), column)),
        _ => {}
    }
}

fn any<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> bool {
    values.iter().fold(false, |found, &value| found | test(value))
}

fn special(value: f64, limits: &Limits) -> Option<Unfit> {
    ((limits.no_nan && value.is_nan()) || (limits.no_infinity && value.is_infinite())).then_some(Unfit::NotFinite)
}

fn beyond_double(text: &[u8]) -> Option<Unfit> {
    let Some(number) = Number::scan(text) else { return Some(Unfit::NotFinite) };
    let is_int64 = number.scaled(19, 0).is_ok_and(|value| i64::try_from(value).is_ok());
    if is_int64 { None } else { exact_float::<f64>(text).err() }
}

fn beyond_json_number(text: &[u8]) -> Option<Unfit> {
    let is_uint64 = str::from_utf8(text).is_ok_and(|text| text.parse::<u64>().is_ok());
    if is_uint64 || quick_integer(text).is_some() { None } else { exact_float::<f64>(text).err() }
}

/// A number with an exponent or with too many digits becomes a double.
fn beyond_decimal_or_double(text: &[u8], limits: &Limits) -> Option<Unfit> {
    let (number, digits) = (Number::scan(text)?, limits.significant_digits?.into());
    let is_decimal =
        !text.iter().any(|byte| b"eE".contains(byte)) && number.whole.len() + number.fraction.len() <= digits;
    if is_decimal { None } else { exact_float::<f64>(text).err() }
}

fn may_break(texts: Texts, column: &Column) -> bool {
    let limits = &column.limits;
    let shortest_limit = limits.max_chars.into_iter().chain(limits.max_bytes).min();
    limits.choices.is_some()
        || limits.exact_bytes.is_some()
        || (limits.no_nul && column.ty != Type::Binary && memchr::memchr(0, texts.all()).is_some())
        || shortest_limit.is_some_and(|limit| texts.all().len() as u64 > limit && texts.longest() as u64 > limit)
}

/// The characters of UTF-8 text, or its UTF-16 units.
pub fn text_length(text: &[u8], in_utf16: bool) -> u64 {
    text.iter().map(|&byte| u64::from(byte & 0xC0 != 0x80) + u64::from(in_utf16 && byte >= 0xF0)).sum()
}

fn day_fault(day: i64, limits: &Limits) -> bool {
    const GAP: std::ops::RangeInclusive<i64> = -141_437..=-141_428;
    !COMMON_DAYS.contains(&day) | (limits.calendar_gap & GAP.contains(&day))
}

/// Text for a time column must be in a spelling that every server reads alike.
fn moment_fault(text: &[u8], limits: &Limits) -> Option<Unfit> {
    let Some(nanos) = Moment::scan(text)
        .filter(|_| quick_date(&text[..10.min(text.len())]).is_some())
        .and_then(|moment| moment.nanos(None))
    else {
        return Some(Unfit::NotOfType);
    };
    if day_fault(nanos.div_euclid(SECONDS_PER_DAY as i128 * 1_000_000_000) as i64, limits) {
        return Some(Unfit::OutOfRange);
    }
    (nanos % 10i128.pow(9 - limits.finest_digits? as u32) != 0).then_some(Unfit::TooPrecise)
}

fn digits_fault(text: &[u8], limits: &Limits) -> Option<Unfit> {
    let Some(number) = Number::scan(text) else { return Some(Unfit::NotFinite) };
    (number.significant().1 > limits.significant_digits?.into()).then_some(Unfit::TooPrecise)
}

fn text_fault(text: &[u8], column: &Column) -> Option<Unfit> {
    let limits = &column.limits;
    let chars = || text_length(text, limits.counts_utf16);
    let bytes = text.len() as u64;
    if limits.no_nul && column.ty != Type::Binary && text.contains(&0) {
        Some(Unfit::Nul)
    } else if limits.max_bytes.is_some_and(|most| bytes > most) || limits.max_chars.is_some_and(|most| chars() > most) {
        Some(Unfit::TooLong)
    } else if limits.exact_bytes.is_some_and(|exact| bytes != exact) {
        Some(Unfit::WrongLength)
    } else {
        let choices = limits.choices.as_ref()?;
        // A catalog may show a character of four bytes as `?`.
        let shown: String =
            String::from_utf8_lossy(text).chars().map(|c| if c.len_utf8() == 4 { '?' } else { c }).collect();
        let mut remaining = choices.iter();
        let mut is_choice = |text: &str| remaining.any(|choice| choice == text);
        let mut fits = |text: &str| {
            if limits.combines_choices { text.split_terminator(',').all(&mut is_choice) } else { is_choice(text) }
        };
        (!fits(&shown) && !choices.iter().any(|choice| choice.as_bytes() == text)).then_some(Unfit::NotAChoice)
    }
}
