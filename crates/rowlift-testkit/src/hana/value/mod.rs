//! Values, their conversions, and the form in which SQLite holds them.

pub mod calendar;
mod decimal;
pub mod text;
mod types;

use std::borrow::Cow;

use rusqlite::ToSql;
use rusqlite::types::{Assign, ValueRef};

pub use self::decimal::Decimal;
pub use self::types::{Family, Kind, MAX_LENGTH, MAX_PRECISION, Type};
use crate::hana::error::{Code, Error, Result};

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal(Decimal),
    Real(f32),
    Double(f64),
    /// CESU-8, also inside SQLite, where it sorts as in HANA.
    Text(Cow<'a, [u8]>),
    Binary(Cow<'a, [u8]>),
    /// Ticks as in [`calendar`].
    Temporal(Kind, i64),
}

impl<'a> Value<'a> {
    pub fn text(text: &str) -> Value<'static> {
        Value::Text(text::encode(text).into())
    }

    /// What SQLite holds for a value of type `of`.
    pub fn stored(stored: ValueRef<'a>, of: Type) -> Value<'a> {
        match (stored, of.family()) {
            (ValueRef::Null, _) => Value::Null,
            (ValueRef::Integer(flag), Family::Boolean) => Value::Boolean(flag != 0),
            (ValueRef::Integer(ticks), Family::Time | Family::Moment) => Value::Temporal(of.kind, ticks),
            (ValueRef::Integer(integer), _) => Value::Integer(integer),
            (ValueRef::Real(real), _) if of.kind == Kind::Real => Value::Real(real as f32),
            (ValueRef::Real(real), _) => Value::Double(real),
            (ValueRef::Text(key), Family::Decimal) => {
                let number = Decimal::from_key(key);
                let scaled = number.with_scale(of.scale as i32).filter(|_| of.kind == Kind::Fixed);
                Value::Decimal(scaled.unwrap_or(number))
            }
            (ValueRef::Text(text), _) => Value::Text(text.into()),
            (ValueRef::Blob(bytes), _) => Value::Binary(bytes.into()),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Boolean(flag) => Value::Boolean(flag),
            Value::Integer(integer) => Value::Integer(integer),
            Value::Decimal(number) => Value::Decimal(number),
            Value::Real(real) => Value::Real(real),
            Value::Double(real) => Value::Double(real),
            Value::Text(text) => Value::Text(text.into_owned().into()),
            Value::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
            Value::Temporal(kind, ticks) => Value::Temporal(kind, ticks),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Converts as an assignment does: fraction digits are cut silently, and anything else that does not fit fails.
    pub fn convert(self, to: Type) -> Result<Value<'a>> {
        Ok(match (to.family(), self) {
            (_, value @ Value::Null) | (Family::Unknown, value) => value,
            (Family::Boolean, Value::Text(word)) if word.eq_ignore_ascii_case(b"true") => Value::Boolean(true),
            (Family::Boolean, Value::Text(word)) if word.eq_ignore_ascii_case(b"false") => Value::Boolean(false),
            (Family::Boolean, Value::Text(word)) if word.eq_ignore_ascii_case(b"unknown") => Value::Null,
            (Family::Boolean, value) => Value::Boolean(value.decimal()?.coefficient != 0),
            (Family::Integer, value) => {
                let range = match to.kind {
                    Kind::TinyInt => 0..=255,
                    Kind::SmallInt => i16::MIN.into()..=i16::MAX.into(),
                    Kind::Integer => i32::MIN.into()..=i32::MAX.into(),
                    _ => i64::MIN..=i64::MAX,
                };
                let integer = value.integer()?;
                Value::Integer(range.contains(&integer).then_some(integer).ok_or_else(|| value.overflow(to))?)
            }
            (Family::Decimal, value) => Value::Decimal(fit(value.decimal()?, to).ok_or_else(|| value.overflow(to))?),
            (Family::Float, value) => {
                // Adding zero takes the sign off a negative zero.
                let real = value.double()?;
                match to.kind {
                    Kind::Real if (real as f32).is_finite() => Value::Real(real as f32 + 0.0),
                    Kind::Double if real.is_finite() => Value::Double(real + 0.0),
                    _ => return Err(value.overflow(to)),
                }
            }
            (Family::Text, value) => {
                let text = value.into_text();
                if !text::is_valid(&text) {
                    return Code::INVALID_TEXT.fail("a string holds bytes that are not CESU-8");
                }
                if text.len() > to.length as usize && text::unit_count(&text) > to.length as usize {
                    return too_large(text::unit_count(&text), to);
                }
                Value::Text(text)
            }
            (Family::Binary, Value::Binary(bytes) | Value::Text(bytes)) => {
                if bytes.len() > to.length as usize {
                    return too_large(bytes.len(), to);
                }
                Value::Binary(bytes)
            }
            (Family::Time | Family::Moment, Value::Text(text)) => match calendar::parse(&text, to.kind) {
                Some(ticks) => Value::Temporal(to.kind, calendar::truncate(ticks, to.kind)),
                None => return Code::INVALID_DATE.fail(format_args!("'{:.50}' as {}", text::decode(&text), to.name())),
            },
            (Family::Time | Family::Moment, Value::Temporal(kind, ticks)) if kind != Kind::Time || to.kind == kind => {
                if !(calendar::EMPTY..=calendar::LAST).contains(&ticks) {
                    return Code::INVALID_DATE.fail("the year is not between 1 and 9999");
                }
                Value::Temporal(to.kind, calendar::truncate(ticks, to.kind))
            }
            (_, value) => return Code::INCONSISTENT_TYPE.fail(format_args!("{:.50} as {}", value.shown(), to.name())),
        })
    }

    pub fn integer(&self) -> Result<i64> {
        if let Value::Integer(integer) = self {
            return Ok(*integer);
        }
        let whole = self.decimal()?.with_scale(0).and_then(|whole| whole.coefficient.try_into().ok());
        whole.ok_or_else(|| self.overflow(Kind::BigInt.into()))
    }

    pub fn decimal(&self) -> Result<Decimal> {
        let number = match self {
            Value::Boolean(flag) => Some(Decimal::whole((*flag).into())),
            Value::Integer(integer) => Some(Decimal::whole((*integer).into())),
            Value::Decimal(number) => Some(*number),
            Value::Real(_) | Value::Double(_) => Decimal::parse(self.shown().as_bytes()),
            Value::Text(text) => Decimal::parse(text),
            _ => return Code::INCONSISTENT_TYPE.fail(format_args!("{:.50} as a number", self.shown())),
        };
        number.ok_or_else(|| Code::INVALID_NUMBER.error(format_args!("'{:.50}'", self.shown())))
    }

    pub fn double(&self) -> Result<f64> {
        match self {
            Value::Real(real) => Ok((*real).into()),
            Value::Double(real) => Ok(*real),
            _ => {
                let Decimal { coefficient, exponent } = self.decimal()?;
                Ok(format!("{coefficient}e{exponent}").parse().expect("digits and an exponent are a float"))
            }
        }
    }

    pub fn into_text(self) -> Cow<'a, [u8]> {
        let text = match self {
            Value::Text(text) => return text,
            Value::Temporal(kind, ticks) => return calendar::format(ticks, kind).into(),
            Value::Null => String::new(),
            Value::Boolean(flag) => if flag { "TRUE" } else { "FALSE" }.to_owned(),
            Value::Integer(integer) => integer.to_string(),
            Value::Decimal(number) => number.to_string(),
            Value::Real(real) => format!("{real:?}").trim_end_matches(".0").to_owned(),
            Value::Double(real) => format!("{real:?}").trim_end_matches(".0").to_owned(),
            Value::Binary(bytes) => hex::encode_upper(bytes),
        };
        text.into_bytes().into()
    }

    pub fn shown(&self) -> String {
        text::decode(&self.clone().into_text())
    }

    /// The stored form as an expression for SQLite.
    pub fn to_literal(&self) -> String {
        match self {
            Value::Null => "NULL".to_owned(),
            Value::Boolean(flag) => u8::from(*flag).to_string(),
            Value::Integer(integer) | Value::Temporal(_, integer) => format!("({integer})"),
            Value::Decimal(number) => format!("'{}'", number.to_key()),
            Value::Real(real) => Value::Double((*real).into()).to_literal(),
            // SQLite's own reading of digits may be off in the last place.
            Value::Double(real) => format!("hana_double({})", real.to_bits() as i64),
            Value::Text(text) if text.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                format!("'{}'", text::decode(text).replace('\'', "''"))
            }
            Value::Text(text) => format!("(x'{}' || '')", hex::encode(text)),
            Value::Binary(bytes) => format!("x'{}'", hex::encode(bytes)),
        }
    }

    fn overflow(&self, to: Type) -> Error {
        Code::OVERFLOW.error(format_args!("{:.50} does not fit {}", self.shown(), to.name()))
    }
}

fn fit(number: Decimal, to: Type) -> Option<Decimal> {
    let exponents = match to.kind {
        Kind::Fixed => return number.with_scale(to.scale as i32).filter(|scaled| scaled.digits() <= to.length),
        Kind::SmallDecimal => -369..=368,
        _ => -6143..=6111,
    };
    let rounded = number.rounded(to.length);
    (rounded.coefficient == 0 || exponents.contains(&(rounded.exponent + rounded.digits() as i32 - 1)))
        .then_some(rounded)
}

fn too_large<T>(length: usize, to: Type) -> Result<T> {
    Code::VALUE_TOO_LARGE.fail(format_args!("a length of {length} exceeds {}({})", to.name(), to.length))
}

impl ToSql for Value<'_> {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        match self {
            Value::Null => ValueRef::Null.to_sql(target),
            Value::Boolean(flag) => flag.to_sql(target),
            Value::Integer(integer) | Value::Temporal(_, integer) => integer.to_sql(target),
            Value::Decimal(number) => number.to_key().to_sql(target),
            Value::Real(real) => f64::from(*real).to_sql(target),
            Value::Double(real) => real.to_sql(target),
            Value::Text(text) => ValueRef::Text(text).to_sql(target),
            Value::Binary(bytes) => ValueRef::Blob(bytes).to_sql(target),
        }
    }
}
