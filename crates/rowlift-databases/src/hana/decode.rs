//! The driver's values as cells.

use hdbconnect::{HdbResult, HdbValue};
use rowlift_core::Type;
use rowlift_core::values::time::{Notation, SECONDS_PER_DAY, days_from_civil, write_date, write_span};
use rowlift_core::values::{Builder, Speller, Unfit};

use crate::streamed::push_moment;

const NANOS: i64 = 1_000_000_000;

/// Fetches the rest of a LOB, which is possible only while its result is open.
pub fn whole(value: HdbValue<'static>) -> HdbResult<HdbValue<'static>> {
    Ok(match value {
        HdbValue::SYNC_NCLOB(lob) => HdbValue::STRING(lob.into_string()?),
        HdbValue::SYNC_CLOB(lob) => HdbValue::STRING(lob.into_string()?),
        HdbValue::SYNC_BLOB(lob) => HdbValue::BINARY(lob.into_bytes()?),
        other => other,
    })
}

/// What a value holds beyond its own size.
pub fn extra_bytes(value: &HdbValue) -> usize {
    match value {
        HdbValue::STRING(text) => text.len(),
        HdbValue::BINARY(bytes) | HdbValue::GEOMETRY(bytes) => bytes.len(),
        _ => 0,
    }
}

/// The driver shows the count behind a date only to a serialiser. It starts at 1, and 0 is the empty date.
fn count(value: &impl serde::Serialize) -> Result<i64, Unfit> {
    serde_json::to_value(value)
        .ok()
        .and_then(|count| count.as_i64())
        .filter(|&count| count > 0)
        .map(|count| count - 1)
        .ok_or(Unfit::ZeroDate)
}

/// Days since 1970 of the date that is written the same. Before October 1582, HANA counts in the Julian calendar.
fn day(since_year_1: i64) -> Result<i32, Unfit> {
    const REFORM: i64 = 577_737;
    const DAYS_BEFORE_1970: i64 = 719_164;
    if since_year_1 >= REFORM {
        return Ok((since_year_1 - DAYS_BEFORE_1970) as i32);
    }
    // Counted from 1 March of the year 0, so that a leap day ends its year.
    let days = since_year_1 + 306;
    let year = (4 * days + 3) / 1461;
    let in_year = days - 1461 * year / 4;
    let month = (5 * in_year + 2) / 153;
    let date =
        ((year + month / 10) as u32, ((month + 2) % 12 + 1) as u32, (in_year - (153 * month + 2) / 5 + 1) as u32);
    days_from_civil(date.0, date.1, date.2)
        .ok_or_else(|| Unfit::other("is a leap day of the Julian calendar only", "correct the date"))
}

/// The day and the nanoseconds within it, if the value has a date.
fn moment(value: &HdbValue) -> Option<Result<(i32, i64), Unfit>> {
    let (count, per_day) = match value {
        HdbValue::LONGDATE(ticks) => (count(ticks), SECONDS_PER_DAY * 10_000_000),
        HdbValue::SECONDDATE(seconds) => (count(seconds), SECONDS_PER_DAY),
        HdbValue::DAYDATE(days) => (count(days), 1),
        _ => return None,
    };
    Some(count.and_then(|count| Ok((day(count / per_day)?, count % per_day * (SECONDS_PER_DAY * NANOS / per_day)))))
}

/// `own` is the column's type in the table, which for a time may differ from the builder's.
#[inline]
pub fn push(builder: &mut Builder, own: &Type, value: &HdbValue) -> Result<(), Unfit> {
    match (value, builder.ty()) {
        (HdbValue::NULL, _) => builder.push_null(),
        (&HdbValue::BIGINT(number), Type::Integer { .. }) => builder.push_i64(number),
        (&HdbValue::INT(number), Type::Integer { .. }) => builder.push_i64(number.into()),
        (&HdbValue::SMALLINT(number), Type::Integer { .. }) => builder.push_i64(number.into()),
        (&HdbValue::TINYINT(number), Type::Integer { .. }) => builder.push_i64(number.into()),
        (&HdbValue::DOUBLE(number), Type::Float64) => builder.push_f64(number),
        (&HdbValue::REAL(number), Type::Float32) => builder.push_f32(number),
        (HdbValue::STRING(text), _) => builder.push_text(text.as_bytes())?,
        (HdbValue::BINARY(bytes) | HdbValue::GEOMETRY(bytes) | HdbValue::POINT(bytes), Type::Binary) => {
            builder.push_bytes(bytes)
        }
        (HdbValue::DBSTRING(_), _) => return Err(Unfit::NotUtf8),
        (HdbValue::DECIMAL(number), &Type::Decimal { scale, .. })
            if number.fractional_digit_count() == i64::from(scale) =>
        {
            builder.push_i128(i128::try_from(&*number.as_bigint_and_scale().0).map_err(|_| Unfit::OutOfRange)?)
        }
        _ => match moment(value) {
            Some(moment) => moment.and_then(|(days, nanos)| push_moment(builder, own, days, nanos))?,
            None => builder.push_text(text(value)?.as_bytes())?,
        },
    }
    Ok(())
}

fn text(value: &HdbValue) -> Result<String, Unfit> {
    let mut out = Vec::new();
    match value {
        HdbValue::DECIMAL(number) => return Ok(number.to_plain_string()),
        HdbValue::DBSTRING(bytes) => out.clone_from(bytes),
        HdbValue::BINARY(bytes) => Speller::write_hex(bytes, &mut out),
        HdbValue::SECONDTIME(seconds) => write_span(count(seconds)? * NANOS, true, &mut out),
        HdbValue::ARRAY(items) => {
            return Ok(serde_json::json!(items.iter().cloned().map(spelled).collect::<Vec<_>>()).to_string());
        }
        HdbValue::STRING(text) => return Ok(text.clone()),
        other => {
            let Some((days, nanos)) = moment(other).transpose()? else { return Ok(other.to_string()) };
            write_date(days, &mut out);
            if !matches!(other, HdbValue::DAYDATE(_)) {
                out.push(Notation::BARE.separator);
                write_span(nanos, true, &mut out);
            }
        }
    }
    Ok(String::from_utf8_lossy(&out).into_owned())
}

/// For catalog queries and messages.
pub fn spelled(value: HdbValue) -> Option<String> {
    let unfit = |cause| if cause == Unfit::ZeroDate { "0000-00-00".into() } else { value.to_string() };
    (!value.is_null()).then(|| text(&value).unwrap_or_else(unfit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_before_the_calendar_reform_keep_their_spelling() {
        let date = |year, month, day| Ok(days_from_civil(year, month, day).unwrap());
        assert_eq!(
            [0, 59, 577_736, 577_737].map(day),
            [date(1, 1, 1), date(1, 3, 1), date(1582, 10, 4), date(1582, 10, 15)]
        );
        assert_eq!(day(3_652_060), date(9999, 12, 31));
        // 29 February of the year 100.
        assert!(day(99 * 365 + 24 + 59).is_err());
    }
}
