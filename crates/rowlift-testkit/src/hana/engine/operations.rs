//! Operators and scalar functions, with HANA's meaning.

use std::borrow::Cow;

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use ring::digest;

use crate::hana::error::{Code, Result};
use crate::hana::value::calendar::{self, Civil, DAY, SECOND};
use crate::hana::value::{Decimal, Family, Kind, Type, Value, text};

/// The translator has checked the number of operands.
pub fn apply<'a>(operation: &str, result: Type, operands: &[Value<'a>]) -> Result<Value<'a>> {
    if operands.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let value = match operation {
        "CONVERT" => {
            return operands[0]
                .clone()
                .convert(result)
                .map_err(|error| error.at(operands.get(1).map(Value::shown).as_deref()));
        }
        "+" | "-" | "*" | "/" | "MOD" => arithmetic(operation, result, &operands[0], &operands[1])?,
        "ABS" | "FLOOR" | "CEIL" | "ROUND" => round(operation, operands)?,
        "TO_DATE" | "TO_TIME" | "TO_SECONDDATE" | "TO_TIMESTAMP" | "TO_NVARCHAR" | "TO_VARCHAR" => {
            reformat(result, operands)?
        }
        "ADD_SECONDS" | "ADD_DAYS" | "SECONDS_BETWEEN" | "DAYS_BETWEEN" | "NANO100_BETWEEN" | "YEAR" | "MONTH"
        | "DAYOFMONTH" | "HOUR" | "MINUTE" => temporal(operation, operands)?,
        _ => textual(operation, result, operands)?,
    };
    value.convert(result)
}

pub fn exact(number: &BigDecimal) -> Result<Value<'static>> {
    Decimal::from_big(number).map(Value::Decimal).ok_or_else(|| Code::OVERFLOW.error("the exponent is out of range"))
}

fn arithmetic(operator: &str, result: Type, left: &Value<'_>, right: &Value<'_>) -> Result<Value<'static>> {
    macro_rules! calculate {
        ($left:expr, $right:expr) => {{
            let (left, right) = ($left, $right);
            match operator {
                "+" => left + right,
                "-" => left - right,
                "*" => left * right,
                _ if right.is_zero() => return Code::DIVISION_BY_ZERO.fail(operator),
                "/" => left / right,
                _ => left % right,
            }
        }};
    }
    match result.family() {
        Family::Integer => {
            Ok(Value::Decimal(Decimal::whole(calculate!(i128::from(left.integer()?), i128::from(right.integer()?)))))
        }
        Family::Float => Ok(Value::Double(calculate!(left.double()?, right.double()?))),
        _ => exact(&calculate!(left.decimal()?.to_big(), right.decimal()?.to_big())),
    }
}

fn round(operation: &str, operands: &[Value<'_>]) -> Result<Value<'static>> {
    let number = operands[0].decimal()?.to_big();
    let scale = operands.get(1).map_or(Ok(0), Value::integer)?.clamp(-400, 400);
    exact(&match operation {
        "ABS" => number.abs(),
        "FLOOR" => number.with_scale_round(0, RoundingMode::Floor),
        "CEIL" => number.with_scale_round(0, RoundingMode::Ceiling),
        _ => number.with_scale_round(scale, RoundingMode::HalfUp),
    })
}

fn reformat<'a>(result: Type, operands: &[Value<'a>]) -> Result<Value<'a>> {
    let Some(format) = operands.get(1).map(|format| format.clone().into_text()) else { return Ok(operands[0].clone()) };
    match (&operands[0], result.family()) {
        (Value::Temporal(_, ticks), Family::Text) => Ok(Value::Text(calendar::format_as(*ticks, &format).into())),
        (_, Family::Text) => Code::NOT_SUPPORTED.fail("the stand-in has formats only for dates and times"),
        (value, _) => match calendar::parse_as(&value.clone().into_text(), &format) {
            Some(ticks) => Ok(Value::Temporal(Kind::Timestamp, ticks)),
            None => {
                Code::INVALID_DATE.fail(format_args!("'{}' in the format '{}'", value.shown(), text::decode(&format)))
            }
        },
    }
}

fn temporal(operation: &str, operands: &[Value<'_>]) -> Result<Value<'static>> {
    let ticks = |index: usize| match &operands[index] {
        Value::Temporal(_, ticks) => Ok(*ticks),
        other => match other.clone().convert(Kind::Timestamp.into())? {
            Value::Temporal(_, ticks) => Ok(ticks),
            _ => Code::INVALID_DATE.fail(operation),
        },
    };
    let start = ticks(0)?;
    let later = |unit: i64| {
        let end = start.saturating_add(exact(&(operands[1].decimal()?.to_big() * unit))?.integer()?);
        Ok(Value::Temporal(Kind::Timestamp, end))
    };
    Ok(Value::Integer(match operation {
        "ADD_SECONDS" => return later(SECOND),
        "ADD_DAYS" => return later(DAY),
        "NANO100_BETWEEN" => ticks(1)? - start,
        "SECONDS_BETWEEN" => (ticks(1)? - start) / SECOND,
        "DAYS_BETWEEN" => (ticks(1)? - start) / DAY,
        "YEAR" => Civil::of(start).year,
        "MONTH" => Civil::of(start).month,
        "DAYOFMONTH" => Civil::of(start).day,
        "HOUR" => Civil::of(start).hour,
        _ => Civil::of(start).minute,
    }))
}

fn textual(operation: &str, result: Type, operands: &[Value<'_>]) -> Result<Value<'static>> {
    let bytes = |index: usize| match &operands[index] {
        Value::Binary(bytes) if operation != "CONCAT" || result.family() == Family::Binary => Cow::Borrowed(&**bytes),
        Value::Text(text) => Cow::Borrowed(&**text),
        other => other.clone().into_text(),
    };
    let count = |index: usize| operands[index].integer().map(|count| count.max(0) as usize);
    let (subject, is_binary) = (bytes(0), matches!(operands[0], Value::Binary(_)));
    let length = if is_binary { subject.len() } else { text::unit_count(&subject) };
    let offset = |units: usize| if is_binary { units.min(subject.len()) } else { text::offset_after(&subject, units) };
    let part = |skipped: usize, taken: usize| subject[offset(skipped)..offset(skipped.saturating_add(taken))].to_vec();
    let edited = |edit: &dyn Fn(&str) -> String| text::encode(&edit(&text::decode(&subject)));
    let content = match operation {
        "LENGTH" => return Ok(Value::Integer(length as i64)),
        "UNICODE" => {
            return Ok(text::units(&subject).first().map_or(Value::Null, |unit| Value::Integer((*unit).into())));
        }
        "LIKE" => {
            let escape = (operands.len() > 2).then(|| text::units(&bytes(2)).first().copied()).flatten();
            return Ok(Value::Boolean(text::is_like(&text::units(&subject), &text::units(&bytes(1)), escape)));
        }
        "LOCATE" => {
            let wanted = bytes(1);
            let found = (0..=subject.len()).find(|at| subject[*at..].starts_with(&wanted));
            return Ok(Value::Integer(found.map_or(0, |at| text::unit_count(&subject[..at]) as i64 + 1)));
        }
        "CONCAT" => [&*subject, &*bytes(1)].concat(),
        "SUBSTRING" | "SUBSTR" => {
            part(count(1)?.saturating_sub(1), if operands.len() > 2 { count(2)? } else { length })
        }
        "LEFT" => part(0, count(1)?),
        "RIGHT" => part(length.saturating_sub(count(1)?), length),
        "LPAD" | "RPAD" => {
            let (width, pattern) =
                (count(1)?.min(result.length as usize + 1), operands.get(2).map_or(" ".to_owned(), Value::shown));
            let padding = text::encode(&pattern.chars().cycle().take(width.saturating_sub(length)).collect::<String>());
            if operation == "LPAD" { [padding, part(0, width)] } else { [part(0, width), padding] }.concat()
        }
        "LOWER" => {
            edited(&|subject| subject.chars().map(|letter| one_for_one(letter, letter.to_lowercase())).collect())
        }
        "UPPER" => {
            edited(&|subject| subject.chars().map(|letter| one_for_one(letter, letter.to_uppercase())).collect())
        }
        "TRIM" => edited(&|subject| subject.trim_matches(' ').to_owned()),
        "LTRIM" => edited(&|subject| subject.trim_start_matches(' ').to_owned()),
        "RTRIM" => edited(&|subject| subject.trim_end_matches(' ').to_owned()),
        "REPLACE" if bytes(1).is_empty() => subject.to_vec(),
        "REPLACE" => edited(&|subject| subject.replace(&operands[1].shown(), &operands[2].shown())),
        "CHAR" | "NCHAR" => {
            text::encode(&String::from_iter(u32::try_from(operands[0].integer()?).ok().and_then(char::from_u32)))
        }
        "BINTOHEX" => hex::encode_upper(&subject).into_bytes(),
        "HEXTOBIN" => hex::decode(&subject).map_err(|error| Code::INVALID_ARGUMENT.error(error))?,
        "HASH_SHA256" => digest::digest(&digest::SHA256, &(0..operands.len()).map(bytes).collect::<Vec<_>>().concat())
            .as_ref()
            .to_vec(),
        _ => return Code::NO_FUNCTION.fail(operation),
    };
    Ok(if result.family() == Family::Binary { Value::Binary(content.into()) } else { Value::Text(content.into()) })
}

/// A letter whose other case is several letters stays as it is, so that the text keeps its length.
fn one_for_one(letter: char, mut other_case: impl ExactSizeIterator<Item = char>) -> char {
    if other_case.len() == 1 { other_case.next().unwrap_or(letter) } else { letter }
}
