use std::fmt;
use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};
use serde::{Serialize, Serializer};

use crate::Error;

/// What a column's values mean. Each type has one Arrow storage, [`Type::storage`], so codecs meet few layouts.
///
/// The number in a time type is its count of fractional digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Boolean,
    Integer {
        bits: u8,
        signed: bool,
    },
    Float32,
    Float64,
    Decimal {
        precision: u16,
        scale: u16,
    },
    /// A number with any count of digits, NaN or an infinity, stored as its text.
    Numeric,
    Text,
    Json,
    Uuid,
    Binary,
    Date,
    Time(u8),
    /// A wall-clock date and time, in no zone.
    Timestamp(u8),
    /// A point in time, stored in UTC.
    Instant(u8),
    Duration(u8),
    /// A list, struct or map, which passes unopened between the formats that have them.
    Nested(DataType),
}

impl Type {
    pub const INT64: Type = Type::Integer { bits: 64, signed: true };
    pub const UINT64: Type = Type::Integer { bits: 64, signed: false };
    /// The most digits that a decimal stored in 128 bits has. Wider ones are stored as text.
    pub const DECIMAL128_DIGITS: u16 = 38;

    pub fn storage(&self) -> DataType {
        let unit = if self.ticks_per_second() == 1_000_000 { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
        match self {
            Type::Boolean => DataType::Boolean,
            Type::Integer { bits: 64, signed: false } => DataType::UInt64,
            Type::Integer { .. } => DataType::Int64,
            Type::Float32 => DataType::Float32,
            Type::Float64 => DataType::Float64,
            &Type::Decimal { precision, scale } if precision <= Self::DECIMAL128_DIGITS => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            Type::Decimal { .. } | Type::Numeric | Type::Text | Type::Json | Type::Uuid => DataType::Utf8,
            Type::Binary => DataType::Binary,
            Type::Date => DataType::Date32,
            Type::Time(_) => DataType::Time64(unit),
            Type::Timestamp(_) => DataType::Timestamp(unit, None),
            Type::Instant(_) => DataType::Timestamp(unit, Some("UTC".into())),
            Type::Duration(_) => DataType::Duration(unit),
            Type::Nested(layout) => layout.clone(),
        }
    }

    pub fn second_digits(&self) -> Option<u8> {
        match *self {
            Type::Time(digits) | Type::Timestamp(digits) | Type::Instant(digits) | Type::Duration(digits) => {
                Some(digits)
            }
            _ => None,
        }
    }

    /// The same time type with another count of fractional digits.
    pub fn with_second_digits(&self, digits: u8) -> Type {
        match self {
            Type::Time(_) => Type::Time(digits),
            Type::Timestamp(_) => Type::Timestamp(digits),
            Type::Instant(_) => Type::Instant(digits),
            Type::Duration(_) => Type::Duration(digits),
            other => other.clone(),
        }
    }

    /// Microseconds reach the year 9999, so nanoseconds are used only where the digits need them.
    pub fn ticks_per_second(&self) -> i64 {
        if self.has_nanoseconds() { 1_000_000_000 } else { 1_000_000 }
    }

    pub fn has_nanoseconds(&self) -> bool {
        self.second_digits().is_some_and(|digits| digits > 6)
    }

    pub fn integer_range(&self) -> Option<(i128, i128)> {
        match *self {
            Type::Integer { bits, signed: true } => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Type::Integer { bits, signed: false } => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Type::Integer { .. } | Type::Float32 | Type::Float64 | Type::Decimal { .. } | Type::Numeric)
    }

    pub fn has_date(&self) -> bool {
        matches!(self, Type::Date | Type::Timestamp(_) | Type::Instant(_))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Type::Integer { bits, signed } => return write!(f, "{}int{bits}", if *signed { "" } else { "u" }),
            Type::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Type::Boolean => "boolean",
            Type::Float32 => "float",
            Type::Float64 => "double",
            Type::Numeric => "numeric",
            Type::Text => "text",
            Type::Json => "json",
            Type::Uuid => "uuid",
            Type::Binary => "binary",
            Type::Date => "date",
            Type::Time(_) => "time",
            Type::Timestamp(_) => "timestamp",
            Type::Instant(_) => "timestamptz",
            Type::Duration(_) => "duration",
            Type::Nested(_) => "nested",
        };
        match self.second_digits() {
            Some(digits) if digits != 6 => write!(f, "{name}({digits})"),
            _ => f.write_str(name),
        }
    }
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let (name, arguments) = lower.split_once('(').unwrap_or((&lower, ""));
        let numbers: Result<Vec<u16>, _> =
            arguments.split([',', ')', ' ']).filter(|word| !word.is_empty()).map(str::parse).collect();
        numbers.ok().and_then(|numbers| named(name.trim(), &numbers)).ok_or_else(|| {
            Error::new(format!("{text:?} is not a type")).fix(
                "use text, boolean, int8 to int64, uint8 to uint64, float, double, decimal(P,S), numeric, date, time, \
                 timestamp, timestamptz, duration, json, uuid or binary",
            )
        })
    }
}

fn named(name: &str, numbers: &[u16]) -> Option<Type> {
    let integer = |bits, signed| Type::Integer { bits, signed };
    let plain = match name {
        "boolean" | "bool" => Type::Boolean,
        "int8" => integer(8, true),
        "int16" | "smallint" => integer(16, true),
        "int32" => integer(32, true),
        "int64" | "int" | "integer" | "bigint" => Type::INT64,
        "uint8" => integer(8, false),
        "uint16" => integer(16, false),
        "uint32" => integer(32, false),
        "uint64" => Type::UINT64,
        "float" | "float32" | "real" => Type::Float32,
        "double" | "float64" => Type::Float64,
        "decimal" | "numeric" => Type::Numeric,
        "text" | "string" | "varchar" => Type::Text,
        "json" => Type::Json,
        "uuid" => Type::Uuid,
        "binary" | "bytes" | "blob" => Type::Binary,
        "date" => Type::Date,
        "time" => Type::Time(6),
        "timestamp" | "datetime" => Type::Timestamp(6),
        "timestamptz" | "instant" => Type::Instant(6),
        "duration" => Type::Duration(6),
        _ => return None,
    };
    match (&plain, numbers) {
        (_, []) => Some(plain),
        (Type::Numeric, &[precision @ 1..=1000]) => Some(Type::Decimal { precision, scale: 0 }),
        (Type::Numeric, &[precision @ 1..=1000, scale]) if scale <= precision => {
            Some(Type::Decimal { precision, scale })
        }
        (_, &[digits @ 0..=9]) if plain.second_digits().is_some() => Some(plain.with_second_digits(digits as u8)),
        _ => None,
    }
}
