//! Chooses the form in which each column is fetched, and turns a block of those into a batch.

use std::sync::Arc;

use rowlift_core::values::time::{Moment, days_from_civil};
use rowlift_core::values::{Builder, CellReader, CellRule, Unfit};
use rowlift_core::{Batch, Chunk, Column, Misfit, Places, Result, Type};

use super::api::CType;
use super::client::Client;
use super::cursor::{Block, Field, RawColumn};
use super::dbms::Home;
use crate::source::finish_batch;
use crate::streamed::push_moment;

/// The most characters for which a column's announced length is worth its room.
const MODEST_CHARS: u64 = 1000;

pub fn field(column: &Column, client: &Client) -> Field {
    let (dbms, is_text_anyway) = (client.dbms, client.is(Home::Postgres));
    let fixed = |c_type| Field { c_type, room: None };
    let ascii = |room| Field { c_type: CType::Char, room: Some(room) };
    match column.ty {
        _ if client.is(Home::MySql) && column.type_name().starts_with("bit") => {
            Field { c_type: CType::Binary, room: Some(8) }
        }
        Type::Boolean => fixed(CType::Bit),
        Type::Integer { .. } if dbms.integers_as_text => ascii(24),
        Type::UINT64 => fixed(CType::Unsigned),
        Type::Integer { .. } => fixed(CType::Signed),
        // The driver would parse these in the one thread that fetches.
        Type::Float32 | Type::Float64 if is_text_anyway => ascii(32),
        Type::Float32 => fixed(CType::Float),
        Type::Float64 => fixed(CType::Double),
        Type::Decimal { .. } if column.limits.float_digits || column.limits.double_digits => ascii(320),
        Type::Decimal { precision, .. } => ascii(usize::from(precision) + 8),
        Type::Numeric => ascii(180),
        Type::Date if dbms.home.is_none() => fixed(CType::Date),
        Type::Timestamp(_) if dbms.home.is_none() => fixed(CType::Timestamp),
        Type::Instant(_) if dbms.works_in_utc => fixed(CType::Timestamp),
        Type::Date | Type::Timestamp(_) | Type::Instant(_) | Type::Time(_) | Type::Duration(_) | Type::Uuid => {
            ascii(40)
        }
        Type::Binary => {
            let bytes = column.limits.max_bytes.filter(|&bytes| bytes <= 4 * MODEST_CHARS);
            Field { c_type: CType::Binary, room: bytes.map(|bytes| bytes as usize) }
        }
        Type::Text | Type::Json | Type::Nested(_) => {
            let chars = column.limits.max_chars.filter(|&chars| chars <= MODEST_CHARS);
            Field { c_type: client.text_type(), room: chars.map(|chars| 4 * chars as usize) }
        }
    }
}

/// A cell of text as UTF-8, or as much of it as can be shown if it is not valid.
#[inline]
pub fn utf8<'c>(cell: &'c [u8], c_type: CType, scratch: &'c mut Vec<u8>) -> Result<&'c [u8], &'c [u8]> {
    if c_type != CType::WideChar {
        return if cell.is_ascii() || simdutf8::basic::from_utf8(cell).is_ok() { Ok(cell) } else { Err(cell) };
    }
    let (units, rest) = cell.as_chunks();
    let mut is_valid = rest.is_empty();
    scratch.clear();
    for decoded in char::decode_utf16(units.iter().map(|&unit| u16::from_ne_bytes(unit))) {
        is_valid &= decoded.is_ok();
        match decoded.unwrap_or(char::REPLACEMENT_CHARACTER) {
            ascii @ '\0'..='\x7f' => scratch.push(ascii as u8),
            other => scratch.extend_from_slice(other.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    if is_valid { Ok(scratch) } else { Err(scratch) }
}

/// What all the blocks of one result share.
pub struct Layout {
    /// The columns as the database has them.
    pub own: Vec<Column>,
    pub fields: Vec<Field>,
    pub zero_dates_as_null: bool,
    /// The session is in UTC, so an instant needs no offset.
    pub is_in_utc: bool,
}

pub struct Fetched<'l> {
    pub layout: &'l Layout,
    pub columns: Arc<[Column]>,
    pub block: Block,
    pub places: Places,
}

/// The value as it can be shown, and what is wrong with it.
type Fault = (Vec<u8>, Unfit);

impl Chunk for Fetched<'_> {
    fn weight(&self) -> u64 {
        self.block.rows as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let mut misfits = Vec::new();
        let decode = |(position, raw)| self.decode_column(position, raw, &mut misfits);
        let builders = self.block.columns.iter().enumerate().map(decode).collect();
        finish_batch(builders, &self.columns, self.block.rows, self.places, misfits)
    }
}

fn word<const N: usize>(cell: &[u8]) -> [u8; N] {
    cell.first_chunk().copied().unwrap_or([0; N])
}

fn each(raw: &RawColumn, builder: &mut Builder, push: impl Fn(&mut Builder, &[u8])) {
    for cell in raw.cells() {
        match cell {
            Some(cell) => push(builder, cell),
            None => builder.push_null(),
        }
    }
}

impl Fetched<'_> {
    fn decode_column(&self, position: usize, raw: &RawColumn, misfits: &mut Vec<Misfit>) -> Builder {
        let (own, ty) = (&self.layout.own[position].ty, &self.columns[position].ty);
        let (rule, c_type) = (CellRule::fixed(ty.clone()), self.layout.fields[position].c_type);
        let (mut reader, mut scratch) = (rule.reader(self.block.rows), Vec::new());
        macro_rules! checked {
            (|$cell:ident| $push:expr) => {
                for (row, cell) in raw.cells().enumerate() {
                    let Some($cell) = cell else {
                        reader.builder.push_null();
                        continue;
                    };
                    let outcome: Result<(), Fault> = $push;
                    if let Err((shown, cause)) = outcome {
                        reader.builder.push_null();
                        if cause != Unfit::ZeroDate || !self.layout.zero_dates_as_null {
                            misfits.push(Misfit::cell(row, position, &shown, cause));
                        }
                    }
                }
            };
        }
        let builder = &mut reader.builder;
        let (low, high) = ty.integer_range().unwrap_or((i128::MIN, i128::MAX));
        match (c_type, ty) {
            (CType::Bit | CType::Binary, Type::Boolean) => each(raw, builder, |to, cell| to.push_bool(cell != [0])),
            (CType::Signed, _) => checked!(|cell| {
                let value = i64::from_ne_bytes(word(cell));
                let pushed = (low..=high).contains(&value.into()).then(|| reader.builder.push_i64(value));
                pushed.ok_or_else(|| (value.to_string().into(), Unfit::OutOfRange))
            }),
            (CType::Unsigned | CType::Double, _) => {
                each(raw, builder, |to, cell| to.push_i64(i64::from_ne_bytes(word(cell))))
            }
            (CType::Float, _) => each(raw, builder, |to, cell| to.push_f32(f32::from_ne_bytes(word(cell)))),
            (CType::Date | CType::Timestamp, _) => checked!(|cell| push_fields(cell, own, &mut reader.builder)),
            (CType::Binary, Type::Binary) => each(raw, builder, Builder::push_bytes),
            // MySQL's BIT(n).
            (CType::Binary, _) => each(raw, builder, |to, cell| {
                to.push_i64(cell.iter().fold(0, |bits, &byte| bits << 8 | i64::from(byte)))
            }),
            (_, Type::Text | Type::Json) if own == ty => checked!(|cell| {
                let pushed = utf8(cell, c_type, &mut scratch).map(|text| reader.builder.push_bytes(text));
                pushed.map_err(|shown| (shown.into(), Unfit::NotUtf8))
            }),
            _ => checked!(|cell| self.push_spelled(cell, own, &mut reader).map_err(|cause| (cell.into(), cause))),
        }
        reader.builder
    }

    #[inline]
    fn push_spelled(&self, text: &[u8], own: &Type, reader: &mut CellReader) -> Result<(), Unfit> {
        if !text.is_empty()
            && own == reader.builder.ty()
            && reader.push_usual(text, std::iter::once((0, text.len()))) == 1
        {
            return Ok(());
        }
        let builder = &mut reader.builder;
        // A driver may use its locale's separator, though it never groups digits.
        if own.is_number() && text.contains(&b',') {
            return builder
                .push_text(&text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect::<Vec<_>>());
        }
        let Some(moment) = Moment::scan(text).filter(|_| matches!(own, Type::Timestamp(_) | Type::Instant(_))) else {
            return builder.push_text(text);
        };
        if matches!(own, Type::Instant(_)) && moment.offset.is_none() && !self.layout.is_in_utc {
            return Err(Unfit::other("comes without its time zone", "cast the column to text in a --query"));
        }
        const DAY: i128 = 86_400_000_000_000;
        let nanos = moment.nanos(None).ok_or(Unfit::NotOfType)?;
        push_moment(builder, own, nanos.div_euclid(DAY) as i32, nanos.rem_euclid(DAY) as i64)
    }
}

/// Adds a date, with or without a time, from ODBC's structure.
fn push_fields(cell: &[u8], own: &Type, builder: &mut Builder) -> Result<(), Fault> {
    let [year, month, day, hour, minute, second] =
        [0, 2, 4, 6, 8, 10].map(|start| u32::from(u16::from_ne_bytes(word(cell.get(start..).unwrap_or_default()))));
    let fraction = u32::from_ne_bytes(word(cell.get(12..).unwrap_or_default()));
    let nanos = i64::from((hour * 60 + minute) * 60 + second) * 1_000_000_000 + i64::from(fraction);
    let outcome = match days_from_civil(year, month, day) {
        Some(days) => push_moment(builder, own, days, nanos),
        None => Err(if year + month + day == 0 { Unfit::ZeroDate } else { Unfit::OutOfRange }),
    };
    let shown = || format!("{:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{fraction:09}", year as i16);
    outcome.map_err(|cause| (shown().into(), cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_not_replaced_in_silence() {
        let bytes = |units: &[u16]| units.iter().flat_map(|unit| unit.to_ne_bytes()).collect::<Vec<_>>();
        assert_eq!(utf8(&bytes(&[0xE9, 0xD83C, 0xDF32]), CType::WideChar, &mut Vec::new()), Ok("é🌲".as_bytes()));
        assert!(utf8(&bytes(&[0xD83C, 0x41]), CType::WideChar, &mut Vec::new()).is_err());
    }
}
