//! Rows of the binary protocol as columns.

use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::io::ParseBuf;
use rowlift_core::values::number::{write_float, write_integer};
use rowlift_core::values::time::{Notation, SECONDS_PER_DAY, days_from_civil, write_civil, write_clock};
use rowlift_core::values::{Builder, Unfit};
use rowlift_core::{Error, Misfit, Result, Type};

/// A cell's form on the wire, and whether it can go straight into its column's storage.
#[derive(Clone, Copy)]
pub enum Decoder {
    Signed {
        bytes: usize,
        direct: bool,
    },
    Unsigned {
        bytes: usize,
        direct: bool,
    },
    Float {
        direct: bool,
    },
    Double {
        direct: bool,
    },
    /// The notation is for a column that is delivered as text.
    Moment {
        has_time: bool,
        notation: Notation,
    },
    Span,
    Bits,
    Bytes,
    /// Text that must be parsed, such as a decimal.
    Spelled,
}

impl Decoder {
    pub fn new(definition: &mysql_common::packets::Column, ty: &Type, notation: Notation) -> Self {
        use ColumnType::*;
        let integer = |bytes: usize| {
            let signed =
                !definition.flags().contains(ColumnFlags::UNSIGNED_FLAG) || definition.column_type() == MYSQL_TYPE_YEAR;
            let direct = matches!(*ty, Type::Integer { bits, signed: ours } if bits as usize >= bytes * 8 && (ours == signed || bytes < 8));
            if signed { Self::Signed { bytes, direct } } else { Self::Unsigned { bytes, direct } }
        };
        match definition.column_type() {
            MYSQL_TYPE_TINY => integer(1),
            MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => integer(2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => integer(4),
            MYSQL_TYPE_LONGLONG => integer(8),
            MYSQL_TYPE_FLOAT => Self::Float { direct: *ty == Type::Float32 },
            MYSQL_TYPE_DOUBLE => Self::Double { direct: *ty == Type::Float64 },
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Moment { has_time: false, notation },
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Self::Moment { has_time: true, notation },
            MYSQL_TYPE_TIME if matches!(ty, Type::Duration(_)) => Self::Span,
            MYSQL_TYPE_BIT => Self::Bits,
            _ if matches!(ty, Type::Text | Type::Binary | Type::Json) => Self::Bytes,
            _ => Self::Spelled,
        }
    }
}

pub struct Rows<'a> {
    pub decoders: &'a [Decoder],
    pub builders: &'a mut [Builder],
    pub misfits: &'a mut Vec<Misfit>,
    pub zero_dates_as_null: bool,
}

impl Rows<'_> {
    /// `data` ends with eight spare bytes, so that any integer can be read as a whole word.
    pub fn decode(&mut self, data: &[u8], rows: usize) -> Result<()> {
        let mut position = 0;
        let decoded = (0..rows).try_for_each(|row| self.row(data, &mut position, row));
        decoded.filter(|()| position + 8 == data.len()).ok_or_else(|| Error::new("the server sent a malformed row"))
    }

    #[inline(always)]
    fn row(&mut self, data: &[u8], position: &mut usize, row: usize) -> Option<()> {
        // After a header byte come the null bits, the first two of them unused.
        let nulls = data.get(*position + 1..*position + 1 + (self.decoders.len() + 9) / 8)?;
        let mut at = *position + 1 + nulls.len();
        for (column, (decoder, builder)) in self.decoders.iter().zip(self.builders.iter_mut()).enumerate() {
            if nulls[(column + 2) / 8] >> ((column + 2) % 8) & 1 == 1 {
                builder.push_null();
                continue;
            }
            let word = u64::from_le_bytes(*data.get(at..)?.first_chunk()?);
            match *decoder {
                Decoder::Signed { bytes, direct: true } => {
                    builder.push_i64(signed(word, bytes));
                    at += bytes;
                }
                Decoder::Double { direct: true } => {
                    builder.push_i64(word as i64);
                    at += 8;
                }
                Decoder::Bytes if (word as u8) < 0xFB => {
                    let end = at + 1 + word as u8 as usize;
                    data.get(..end)?;
                    builder.push_slice_of(data, at + 1, end);
                    at = end;
                }
                _ => {
                    let (mut fields, mut text) = (ParseBuf(&data[at..]), Vec::new());
                    match push_other(*decoder, word, &mut fields, builder, &mut text)? {
                        Ok(()) => {}
                        Err(Unfit::ZeroDate) if self.zero_dates_as_null => builder.push_null(),
                        Err(cause) => {
                            self.misfits.push(Misfit::cell(row, column, &text, cause));
                            builder.push_null();
                        }
                    }
                    at = data.len() - fields.len();
                }
            }
        }
        *position = at;
        Some(())
    }
}

#[inline(always)]
pub fn signed(word: u64, bytes: usize) -> i64 {
    (word << (64 - bytes * 8)) as i64 >> (64 - bytes * 8)
}

/// Returns nothing for a malformed cell. What is not pushed directly goes through `text`.
#[inline]
fn push_other(
    decoder: Decoder,
    word: u64,
    fields: &mut ParseBuf,
    builder: &mut Builder,
    text: &mut Vec<u8>,
) -> Option<Result<(), Unfit>> {
    match decoder {
        Decoder::Signed { bytes, .. } => {
            fields.checked_skip(bytes).then(|| write_integer(signed(word, bytes), text))?
        }
        Decoder::Unsigned { bytes, direct } => {
            let value = fields.checked_skip(bytes).then_some(word & (u64::MAX >> (64 - bytes * 8)))?;
            if direct {
                builder.push_i64(value as i64);
                return Some(Ok(()));
            }
            write_integer(value, text);
        }
        Decoder::Float { direct: true } => {
            builder.push_f32(fields.checked_eat_f32_le()?);
            return Some(Ok(()));
        }
        Decoder::Float { .. } => write_rounded(fields.checked_eat_f32_le()?.into(), builder.ty(), text),
        Decoder::Double { .. } => write_rounded(fields.checked_eat_f64_le()?, builder.ty(), text),
        Decoder::Bits => write_integer(
            fields.checked_eat_lenenc_str()?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
            text,
        ),
        Decoder::Bytes => {
            builder.push_bytes(fields.checked_eat_lenenc_str()?);
            return Some(Ok(()));
        }
        Decoder::Spelled => {
            let cell = fields.checked_eat_lenenc_str()?;
            return Some(builder.push_text(cell).inspect_err(|_| text.extend_from_slice(cell)));
        }
        Decoder::Span => {
            let [negative, d0, d1, d2, d3, hour, minute, second, micros @ ..] = padded::<12>(fields)?;
            let hours = i64::from(u32::from_le_bytes([d0, d1, d2, d3])) * 24 + i64::from(hour);
            let micros = (hours * 3600 + i64::from(minute) * 60 + i64::from(second)).checked_mul(1_000_000)?
                + i64::from(u32::from_le_bytes(micros));
            builder.push_i64(if negative == 1 { -micros } else { micros });
            return Some(Ok(()));
        }
        Decoder::Moment { has_time, notation } => {
            return Some(push_moment(padded(fields)?, has_time, notation, builder, text));
        }
    }
    Some(builder.push_text(text))
}

/// The value of a `DOUBLE(M,D)` is what the server shows: D places of a binary number.
pub fn write_rounded(value: f64, ty: &Type, text: &mut Vec<u8>) {
    match *ty {
        Type::Decimal { scale, .. } => text.extend(format!("{value:.*}", usize::from(scale)).bytes()),
        _ => write_float(value, text),
    }
}

/// A time's fields. The server leaves out those at the end that are zero.
#[inline(always)]
fn padded<const N: usize>(fields: &mut ParseBuf) -> Option<[u8; N]> {
    let given = fields.checked_eat_u8_str()?;
    Some(std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)))
}

#[inline(always)]
pub fn push_moment(
    fields: [u8; 11],
    has_time: bool,
    notation: Notation,
    builder: &mut Builder,
    text: &mut Vec<u8>,
) -> Result<(), Unfit> {
    let [y0, y1, month, day, hour, minute, second, micros @ ..] = fields;
    let (year, micros) = (u32::from(u16::from_le_bytes([y0, y1])), u32::from_le_bytes(micros));
    let seconds = i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    let days = days_from_civil(year, month.into(), day.into());
    match (days, builder.ty()) {
        (Some(days), Type::Date) if !has_time => builder.push_i32(days),
        (Some(days), Type::Timestamp(_) | Type::Instant(_)) => {
            builder.push_i64((i64::from(days) * SECONDS_PER_DAY + seconds) * 1_000_000 + i64::from(micros))
        }
        (_, ty) => {
            write_civil(year, month.into(), day.into(), text);
            if has_time {
                text.push(notation.separator);
                write_clock(seconds as u64, micros.saturating_mul(1000), text);
                text.extend(notation.utc.bytes());
            }
            return if days.is_none() && *ty != Type::Text { Err(Unfit::ZeroDate) } else { builder.push_text(text) };
        }
    }
    Ok(())
}
