//! The codes by which types travel, which depend on the data format that the client asked for.

use crate::hana::value::{Kind, Type};

pub mod code {
    pub const TINYINT: u8 = 1;
    pub const SMALLINT: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const BIGINT: u8 = 4;
    pub const DECIMAL: u8 = 5;
    pub const REAL: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const CHAR: u8 = 8;
    pub const VARCHAR: u8 = 9;
    pub const NCHAR: u8 = 10;
    pub const NVARCHAR: u8 = 11;
    pub const BINARY: u8 = 12;
    pub const VARBINARY: u8 = 13;
    pub const DATE: u8 = 14;
    pub const TIME: u8 = 15;
    pub const TIMESTAMP: u8 = 16;
    pub const CLOB: u8 = 25;
    pub const NCLOB: u8 = 26;
    pub const BLOB: u8 = 27;
    pub const BOOLEAN: u8 = 28;
    pub const STRING: u8 = 29;
    pub const NSTRING: u8 = 30;
    pub const BSTRING: u8 = 33;
    pub const LONGDATE: u8 = 61;
    pub const SECONDDATE: u8 = 62;
    pub const DAYDATE: u8 = 63;
    pub const SECONDTIME: u8 = 64;
    pub const FIXED16: u8 = 76;
    pub const FIXED8: u8 = 81;
    pub const FIXED12: u8 = 82;
}

/// A floating decimal is a sign bit, a biased exponent of 14 bits, and a coefficient.
pub const DECIMAL_BIAS: i32 = 6176;
pub const DECIMAL_COEFFICIENT_BITS: u32 = 113;

#[derive(Clone, Copy)]
pub struct DataFormat(pub i32);

impl DataFormat {
    pub fn agreed(asked: i32) -> DataFormat {
        DataFormat(asked.clamp(1, 8))
    }

    pub fn code(self, of: Type) -> u8 {
        let since = |version: i32, new: u8, old: u8| if self.0 >= version { new } else { old };
        match of.kind {
            Kind::Boolean => since(7, code::BOOLEAN, code::TINYINT),
            Kind::TinyInt => code::TINYINT,
            Kind::SmallInt => code::SMALLINT,
            Kind::Integer => code::INTEGER,
            Kind::BigInt => code::BIGINT,
            Kind::Fixed if of.length <= 18 => since(8, code::FIXED8, code::DECIMAL),
            Kind::Fixed if of.length <= 28 => since(8, code::FIXED12, code::DECIMAL),
            Kind::Fixed => since(8, code::FIXED16, code::DECIMAL),
            Kind::SmallDecimal | Kind::Decimal => code::DECIMAL,
            Kind::Real => code::REAL,
            Kind::Double => code::DOUBLE,
            Kind::Varchar => code::VARCHAR,
            Kind::Unknown | Kind::NVarchar => code::NVARCHAR,
            Kind::Clob => code::CLOB,
            Kind::NClob => code::NCLOB,
            Kind::VarBinary => code::VARBINARY,
            Kind::Blob => code::BLOB,
            Kind::Time => since(4, code::SECONDTIME, code::TIME),
            Kind::Date => since(4, code::DAYDATE, code::DATE),
            Kind::SecondDate => since(4, code::SECONDDATE, code::TIMESTAMP),
            Kind::Timestamp => since(4, code::LONGDATE, code::TIMESTAMP),
        }
    }
}

/// The length and the fraction that metadata gives for a type.
pub fn dimensions(of: Type) -> [[u8; 2]; 2] {
    let length = if of.is_lob() { -1 } else { of.length.min(i16::MAX as u32) as i16 };
    let fraction = if matches!(of.kind, Kind::Decimal | Kind::SmallDecimal) { i16::MAX } else { of.scale as i16 };
    [length.to_le_bytes(), fraction.to_le_bytes()]
}

/// The bytes in a fixed decimal with this code.
pub fn fixed_width(code: u8) -> usize {
    match code {
        code::FIXED8 => 8,
        code::FIXED12 => 12,
        _ => 16,
    }
}
