//! A logged value, which is text, as the same cell that a binary `COPY` gives.

use rowlift_core::Type;
use rowlift_core::values::number::quick_integer;
use rowlift_core::values::time::{Moment, SECONDS_PER_DAY, quick_date, quick_moment};
use rowlift_core::values::{Builder, Unfit};

#[inline]
pub fn push(text: &[u8], builder: &mut Builder) -> Result<(), Unfit> {
    match *builder.ty() {
        Type::Text | Type::Json => builder.push_bytes(text),
        Type::Integer { .. } if let Some(value) = quick_integer(text) => builder.push_i64(value),
        Type::Float64 => builder.push_f64(parsed(text)?),
        Type::Float32 => builder.push_f32(parsed(text)?),
        Type::Date if let Some(days) = quick_date(text) => builder.push_i32(days),
        Type::Timestamp(_) if let Some(micros) = quick_moment(text, false) => builder.push_i64(micros),
        Type::Instant(_) if let Some(micros) = quick_moment(text, true) => builder.push_i64(micros),
        Type::Date if let Some(micros) = in_any_year(text) => {
            builder.push_i32((micros / i128::from(SECONDS_PER_DAY * 1_000_000)) as i32)
        }
        Type::Timestamp(_) | Type::Instant(_) if let Some(micros) = in_any_year(text) => {
            builder.push_i64(micros.try_into().map_err(|_| Unfit::OutOfRange)?)
        }
        Type::Numeric => builder.push_bytes(text),
        _ => builder.push_text(text)?,
    }
    Ok(())
}

fn parsed<T: std::str::FromStr>(text: &[u8]) -> Result<T, Unfit> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Unfit::NotOfType)
}

/// Microseconds since 1970. The calendar repeats after 400 years, so any year can be read as one of our own time.
fn in_any_year(text: &[u8]) -> Option<i128> {
    const CYCLE_MICROS: i128 = 146_097 * SECONDS_PER_DAY as i128 * 1_000_000;
    let (year, rest) = str::from_utf8(text).ok()?.split_once('-')?;
    let year: i128 = year.parse().ok()?;
    let (year, rest) = rest.strip_suffix(" BC").map_or((year, rest), |rest| (1 - year, rest));
    let alike = 2000 + year.rem_euclid(400);
    let nanos = Moment::scan(format!("{alike}-{rest}").as_bytes())?.nanos(None)?;
    Some(nanos / 1000 + (year - alike) / 400 * CYCLE_MICROS)
}
