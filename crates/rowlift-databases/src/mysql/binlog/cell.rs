//! The values of the log's rows. Each must come out as the first load has it.

use mysql_common::io::ParseBuf;
use rowlift_core::values::time::{Notation, SECONDS_PER_DAY, civil_from_days};
use rowlift_core::values::{Builder, Unfit};
use rowlift_core::{Result, Type};

use super::decimal::Decimal;
use super::json;
use super::spelling::{Spelling, write_inet6};
use super::stream::malformed;
use super::tables::Followed;
use crate::mysql::decode::{push_moment, signed, write_rounded};
use crate::mysql::types;

// The log's numbers for the types.
const TINY: u8 = 1;
const SHORT: u8 = 2;
const LONG: u8 = 3;
const FLOAT: u8 = 4;
const DOUBLE: u8 = 5;
pub const LONGLONG: u8 = 8;
const INT24: u8 = 9;
const DATE: u8 = 10;
const YEAR: u8 = 13;
const VARCHAR: u8 = 15;
const BIT: u8 = 16;
const TIMESTAMP2: u8 = 17;
const DATETIME2: u8 = 18;
const TIME2: u8 = 19;
const VECTOR: u8 = 242;
const JSON: u8 = 245;
const DECIMAL: u8 = 246;
const ENUM: u8 = 247;
const SET: u8 = 248;
const BLOB: u8 = 252;
const STRING: u8 = 254;
const GEOMETRY: u8 = 255;

#[derive(Clone, Copy)]
pub enum Width {
    Fixed(usize),
    /// So many bytes hold the length of what follows.
    Counted(usize),
}

impl Width {
    #[inline(always)]
    pub fn cut<'d>(self, data: &mut &'d [u8]) -> Option<&'d [u8]> {
        let length = match self {
            Width::Fixed(length) => length,
            Width::Counted(bytes) => little(data.split_off(..bytes)?) as usize,
        };
        data.split_off(..length)
    }

    /// Reads a type's details, and gives them too.
    fn of(ty: u8, details: &mut ParseBuf) -> Option<(Width, [u8; 2])> {
        let count = match ty {
            VARCHAR | BIT | DECIMAL | STRING => 2,
            FLOAT | DOUBLE | TIMESTAMP2 | DATETIME2 | TIME2 | VECTOR | JSON | BLOB | GEOMETRY => 1,
            _ => 0,
        };
        let given = details.checked_eat(count)?;
        let detail = [0, 1].map(|position| given.get(position).copied().unwrap_or(0));
        let [first, second] = detail.map(usize::from);
        let width = match ty {
            TINY | YEAR => Width::Fixed(1),
            SHORT => Width::Fixed(2),
            INT24 | DATE => Width::Fixed(3),
            LONG | FLOAT => Width::Fixed(4),
            LONGLONG | DOUBLE => Width::Fixed(8),
            TIME2 if first <= 6 => Width::Fixed(3 + first.div_ceil(2)),
            TIMESTAMP2 if first <= 6 => Width::Fixed(4 + first.div_ceil(2)),
            DATETIME2 if first <= 6 => Width::Fixed(5 + first.div_ceil(2)),
            BIT => Width::Fixed(second + usize::from(first > 0)),
            DECIMAL => Width::Fixed(Decimal::new(detail[0], detail[1])?.bytes()),
            VARCHAR => Width::Counted(if second == 0 { 1 } else { 2 }),
            STRING if [ENUM, SET].contains(&detail[0]) => Width::Fixed(second),
            // Two bits of the type's number are lent to a length beyond 255.
            STRING => Width::Counted(if detail[0] == STRING { 1 } else { 2 }),
            VECTOR | JSON | BLOB | GEOMETRY => Width::Counted(first),
            _ => return None,
        };
        Some((width, detail))
    }
}

#[derive(Clone, Copy)]
pub enum Form {
    Signed,
    Unsigned,
    Year,
    Bits,
    Float,
    Double,
    Decimal(Decimal),
    Date(Notation),
    DateTime(Notation),
    Timestamp(Notation),
    Time,
    Bytes,
    /// The log leaves out the zeros at the end of so many bytes.
    Padded(usize),
    /// These three hold a number that [`Spelling`] has given.
    Encoded(usize),
    Enum(usize),
    Set(usize),
    Json,
    Uuid,
    Inet4,
    Inet6,
}

impl Form {
    /// Nothing, if the log's type is not the column's.
    pub fn of(
        ty: u8,
        details: &mut ParseBuf,
        table: &Followed,
        position: usize,
        spelling: &mut Spelling,
    ) -> Result<Option<(Width, Form)>> {
        let Some((width, detail)) = Width::of(ty, details) else { return Ok(None) };
        let (column, followed) = (&table.table.columns[position], &table.columns[position]);
        let is_text = !["", "binary"].contains(&&*followed.charset);
        let form = match (ty, types::family(column), &column.ty) {
            (TINY | SHORT | INT24 | LONG | LONGLONG, _, Type::Integer { signed: true, .. }) => Form::Signed,
            (TINY | SHORT | INT24 | LONG | LONGLONG, _, Type::Integer { .. }) => Form::Unsigned,
            (YEAR, "year", _) => Form::Year,
            (BIT, "bit", _) => Form::Bits,
            (FLOAT, "float", _) => Form::Float,
            (DOUBLE, "double", _) => Form::Double,
            (DECIMAL, "decimal", &Type::Decimal { precision, scale })
                if [precision, scale] == detail.map(u16::from) =>
            {
                Form::Decimal(Decimal::new(detail[0], detail[1]).ok_or_else(malformed)?)
            }
            (DATE, "date", _) => Form::Date(followed.notation),
            (DATETIME2, "datetime", _) => Form::DateTime(followed.notation),
            (TIMESTAMP2, "timestamp", _) => Form::Timestamp(followed.notation),
            (TIME2, "time", _) => Form::Time,
            (STRING, "enum", _) if detail[0] == ENUM => Form::Enum(spelling.labels_of(table, position)),
            (STRING, "set", _) if detail[0] == SET => Form::Set(spelling.labels_of(table, position)),
            (STRING, "uuid", _) => Form::Uuid,
            (STRING, "inet4", _) => Form::Inet4,
            (STRING, "inet6", _) => Form::Inet6,
            (STRING, "binary", _) => Form::Padded(detail[1].into()),
            (JSON, "json", _) => Form::Json,
            (STRING | VARCHAR | BLOB, _, Type::Text | Type::Json)
                if is_text && !followed.charset.starts_with("utf8") =>
            {
                Form::Encoded(spelling.charset(&followed.charset)?)
            }
            (STRING | VARCHAR | BLOB | GEOMETRY | VECTOR, _, Type::Text | Type::Json | Type::Binary) => Form::Bytes,
            _ => return Ok(None),
        };
        Ok(Some((width, form)))
    }

    /// Pushes the kinds of cell that cannot fail, and tells whether this was one.
    #[inline(always)]
    pub fn push_plain(&self, bytes: &[u8], builder: &mut Builder) -> bool {
        match (self, builder.ty()) {
            (Form::Signed, _) => builder.push_i64(signed(little(bytes), bytes.len())),
            (Form::Bytes, _) => builder.push_bytes(bytes),
            (Form::Unsigned, _) | (Form::Double, Type::Float64) => builder.push_i64(little(bytes) as i64),
            (Form::Float, Type::Float32) => builder.push_i32(little(bytes) as i32),
            (Form::Decimal(decimal), &Type::Decimal { precision: ..=Type::DECIMAL128_DIGITS, .. }) => {
                builder.push_i128(decimal.scaled(bytes))
            }
            _ => return false,
        }
        true
    }

    /// Pushes any other. One that does not fit is left in `text`.
    pub fn push(
        &self,
        bytes: &[u8],
        builder: &mut Builder,
        text: &mut Vec<u8>,
        spelling: &mut Spelling,
    ) -> Result<Result<(), Unfit>> {
        match *self {
            Form::Year => builder.push_i64(if bytes[0] == 0 { 0 } else { 1900 + i64::from(bytes[0]) }),
            Form::Bits if *builder.ty() == Type::Boolean => builder.push_bool(big(bytes) != 0),
            Form::Bits => builder.push_i64(big(bytes) as i64),
            Form::Date(notation) => {
                let date = little(bytes);
                let fields = moment([date >> 9, date >> 5 & 15, date & 31], [0; 3], 0);
                return Ok(push_moment(fields, false, notation, builder, text));
            }
            Form::DateTime(notation) => {
                let (date, clock) = unpacked(big(&bytes[..5]) & !(1 << 39));
                let fields = moment(date, clock, micros(big(&bytes[5..]), bytes.len() - 5));
                return Ok(push_moment(fields, true, notation, builder, text));
            }
            Form::Timestamp(notation) => {
                let (seconds, micros) = (big(&bytes[..4]), micros(big(&bytes[4..]), bytes.len() - 4));
                let (year, month, day) = civil_from_days(seconds as i64 / SECONDS_PER_DAY);
                let date = if seconds + micros == 0 { [0; 3] } else { [year as u64, month.into(), day.into()] };
                let fields = moment(date, [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60], micros);
                return Ok(push_moment(fields, true, notation, builder, text));
            }
            Form::Time => {
                // The fraction is part of one number, to which half its range was added.
                let (number, fraction) = (big(bytes) as i64 - (1 << (bytes.len() * 8 - 1)), bytes.len() - 3);
                let (whole, part) =
                    (number.unsigned_abs() >> (fraction * 8), number.unsigned_abs() % (1 << (fraction * 8)));
                let seconds = (whole >> 12) * 3600 + (whole >> 6 & 63) * 60 + (whole & 63);
                builder.push_i64((seconds * 1_000_000 + micros(part, fraction)) as i64 * number.signum());
            }
            Form::Padded(length) => {
                builder.push_written(|out| out.extend(bytes.iter().copied().chain(std::iter::repeat(0)).take(length)))
            }
            Form::Uuid => builder.push_uuid(&padded(bytes)),
            Form::Inet4 => builder.push_bytes(std::net::Ipv4Addr::from(padded::<4>(bytes)).to_string().as_bytes()),
            Form::Inet6 => builder.push_written(|out| write_inet6(padded(bytes), out)),
            Form::Encoded(charset) => push_spelled(builder, |out| spelling.decode(charset, bytes, out))?,
            Form::Enum(labels) => push_spelled(builder, |out| spelling.write_choice(labels, little(bytes), out))?,
            Form::Set(labels) => push_spelled(builder, |out| spelling.write_members(labels, little(bytes), out))?,
            Form::Json => push_spelled(builder, |out| json::write(bytes, out).ok_or_else(malformed))?,
            Form::Float | Form::Double | Form::Decimal(_) => {
                match *self {
                    Form::Decimal(decimal) => decimal.write(bytes, text),
                    Form::Float => write_rounded(f32::from_bits(little(bytes) as u32).into(), builder.ty(), text),
                    _ => write_rounded(f64::from_bits(little(bytes)), builder.ty(), text),
                }
                return Ok(builder.push_text(text));
            }
            Form::Signed | Form::Unsigned | Form::Bytes => drop(self.push_plain(bytes, builder)),
        }
        Ok(Ok(()))
    }
}

fn push_spelled(builder: &mut Builder, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    builder.push_written(|out| outcome = write(out));
    outcome
}

#[inline(always)]
pub fn little(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
    }
}

#[inline(always)]
pub fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|position| bytes.get(position).copied().unwrap_or(0))
}

/// Each byte of a fraction holds two digits.
fn micros(fraction: u64, bytes: usize) -> u64 {
    fraction * [0, 10_000, 100, 1][bytes]
}

/// The year, month and day, and the hour, minute and second.
pub fn unpacked(packed: u64) -> ([u64; 3], [u64; 3]) {
    let months = packed >> 22;
    ([months / 13, months % 13, packed >> 17 & 31], [packed >> 12 & 31, packed >> 6 & 63, packed & 63])
}

/// The fields as a query's result has them.
#[inline(always)]
fn moment([year, month, day]: [u64; 3], [hour, minute, second]: [u64; 3], micros: u64) -> [u8; 11] {
    [year, year >> 8, month, day, hour, minute, second, micros, micros >> 8, micros >> 16, 0].map(|field| field as u8)
}
