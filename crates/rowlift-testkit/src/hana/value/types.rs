//! HANA's data types, and how they combine.

use serde::{Deserialize, Serialize};

use crate::hana::error::{Code, Result};

/// The longest NVARCHAR or VARBINARY column.
pub const MAX_LENGTH: u32 = 5000;
pub const MAX_PRECISION: u32 = 38;

/// Numbers and points in time are listed from narrow to wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// The type of `NULL`, and of a parameter until its use is seen.
    Unknown,
    Boolean,
    TinyInt,
    SmallInt,
    Integer,
    BigInt,
    Fixed,
    SmallDecimal,
    Decimal,
    Real,
    Double,
    Varchar,
    NVarchar,
    Clob,
    NClob,
    VarBinary,
    Blob,
    Time,
    Date,
    SecondDate,
    Timestamp,
}

/// Kinds of one family are stored alike, so SQLite can compare them as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Unknown,
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Binary,
    Time,
    Moment,
}

/// Each kind in order, with its name, its ODBC number and its length unless that is declared.
const KINDS: [(Kind, Family, &str, i64, u32); 21] = [
    (Kind::Unknown, Family::Unknown, "NULL", 0, 1),
    (Kind::Boolean, Family::Boolean, "BOOLEAN", 16, 1),
    (Kind::TinyInt, Family::Integer, "TINYINT", -6, 3),
    (Kind::SmallInt, Family::Integer, "SMALLINT", 5, 5),
    (Kind::Integer, Family::Integer, "INTEGER", 4, 10),
    (Kind::BigInt, Family::Integer, "BIGINT", -5, 19),
    (Kind::Fixed, Family::Decimal, "DECIMAL", 3, MAX_PRECISION),
    (Kind::SmallDecimal, Family::Decimal, "SMALLDECIMAL", 3, 16),
    (Kind::Decimal, Family::Decimal, "DECIMAL", 3, 34),
    (Kind::Real, Family::Float, "REAL", 7, 7),
    (Kind::Double, Family::Float, "DOUBLE", 8, 15),
    (Kind::Varchar, Family::Text, "VARCHAR", 12, MAX_LENGTH),
    (Kind::NVarchar, Family::Text, "NVARCHAR", -9, MAX_LENGTH),
    (Kind::Clob, Family::Text, "CLOB", 2005, i32::MAX as u32),
    (Kind::NClob, Family::Text, "NCLOB", 2011, i32::MAX as u32),
    (Kind::VarBinary, Family::Binary, "VARBINARY", -3, MAX_LENGTH),
    (Kind::Blob, Family::Binary, "BLOB", 2004, i32::MAX as u32),
    (Kind::Time, Family::Time, "TIME", 92, 8),
    (Kind::Date, Family::Moment, "DATE", 91, 10),
    (Kind::SecondDate, Family::Moment, "SECONDDATE", 93, 19),
    (Kind::Timestamp, Family::Moment, "TIMESTAMP", 93, 27),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Type {
    pub kind: Kind,
    /// Digits, UTF-16 units or bytes.
    pub length: u32,
    pub scale: u32,
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Type {
        Type { kind, length: KINDS[kind as usize].4, scale: if kind == Kind::Timestamp { 7 } else { 0 } }
    }
}

impl Type {
    pub fn sized(kind: Kind, length: u32) -> Type {
        Type { kind, length, scale: 0 }
    }

    pub fn fixed(precision: u32, scale: u32) -> Type {
        Type { kind: Kind::Fixed, length: precision.min(MAX_PRECISION), scale }
    }

    pub fn family(self) -> Family {
        KINDS[self.kind as usize].1
    }

    pub fn name(self) -> &'static str {
        KINDS[self.kind as usize].2
    }

    pub fn odbc_number(self) -> i64 {
        KINDS[self.kind as usize].3
    }

    pub fn is_lob(self) -> bool {
        matches!(self.kind, Kind::Clob | Kind::NClob | Kind::Blob)
    }

    pub fn is_number(self) -> bool {
        matches!(self.family(), Family::Integer | Family::Decimal | Family::Float)
    }

    /// The type as one number, to hand to a function inside SQLite.
    pub fn pack(self) -> i64 {
        i64::from(self.length) << 16 | i64::from(self.scale) << 8 | self.kind as i64
    }

    pub fn unpack(packed: i64) -> Type {
        Type {
            kind: KINDS[packed as u8 as usize].0,
            length: (packed >> 16) as u32,
            scale: u32::from((packed >> 8) as u8),
        }
    }

    /// Whether every stored value of `other` is one of this type too.
    pub fn holds(self, other: Type) -> bool {
        self == other
            || other.kind == Kind::Unknown
            || self.family() == other.family()
                && match self.family() {
                    Family::Text | Family::Binary => self.length >= other.length,
                    Family::Decimal => false,
                    _ => self.kind >= other.kind,
                }
    }

    pub fn converts_to(self, target: Type) -> bool {
        let is_numeric = |of: Type| of.is_number() || of.kind == Kind::Boolean;
        match (self.family(), target.family()) {
            (from, to) if from == to => true,
            (Family::Unknown | Family::Text, _) | (_, Family::Text) | (Family::Moment, Family::Time) => true,
            _ => is_numeric(self) && is_numeric(target),
        }
    }

    /// The type in which values of both meet.
    pub fn common(self, other: Type) -> Result<Type> {
        let (narrow, wide) = if self.kind <= other.kind { (self, other) } else { (other, self) };
        Ok(match (narrow.family(), wide.family()) {
            (Family::Unknown, _) => wide,
            (Family::Text, Family::Text) | (Family::Binary, Family::Binary) => {
                Type::sized(wide.kind, narrow.length.max(wide.length))
            }
            (Family::Integer | Family::Decimal, _) if wide.kind == Kind::Fixed => {
                let scale = narrow.scale.max(wide.scale);
                Type::fixed((narrow.length - narrow.scale).max(wide.length - wide.scale) + scale, scale)
            }
            (Family::Integer | Family::Decimal, Family::Decimal) => Kind::Decimal.into(),
            (Family::Integer | Family::Decimal, Family::Float) => Kind::Double.into(),
            (first, second) if first == second => wide,
            (Family::Boolean, Family::Integer) | (Family::Text, Family::Binary | Family::Time | Family::Moment) => wide,
            (Family::Boolean | Family::Integer | Family::Decimal | Family::Float, Family::Text) => narrow,
            _ => return Code::INCONSISTENT_TYPE.fail(format_args!("{} and {}", self.name(), other.name())),
        })
    }
}
