//! Describing a statement's parameters, and decoding their values. Strings are borrowed from the request.

use std::borrow::Cow;

use super::format::{DECIMAL_BIAS, DECIMAL_COEFFICIENT_BITS, DataFormat, code, dimensions, fixed_width};
use super::lobs::LAST_DATA;
use super::message::Reader;
use crate::hana::error::{Code, Result};
use crate::hana::value::calendar::{Civil, DAY, EMPTY, SECOND};
use crate::hana::value::{Decimal, Kind, Type, Value};

const NULL_FLAG: u8 = 0x80;

/// Ticks that no conversion accepts, so that an impossible date fails only its own row.
const NO_SUCH_TIME: i64 = -1;

pub fn metadata(types: &[Type], format: DataFormat) -> Vec<u8> {
    const OPTIONAL: u8 = 2;
    const INPUT: u8 = 1;
    const NO_NAME: [u8; 4] = [0xFF; 4];
    let describe = |of: &Type| {
        [&[OPTIONAL, format.code(*of), INPUT, 0][..], &NO_NAME, dimensions(*of).as_flattened(), &[0; 4]].concat()
    };
    types.iter().flat_map(describe).collect()
}

#[derive(Clone)]
pub struct RowReader<'a> {
    reader: Reader<'a>,
    types: &'a [Type],
    /// The present row's LOBs, each with its position and the length that follows the row.
    lobs: Vec<(usize, usize)>,
    /// The positions of the latest row's LOBs that the client will send more of.
    pub unfinished: Vec<usize>,
}

impl<'a> RowReader<'a> {
    pub fn new(reader: Reader<'a>, types: &'a [Type]) -> RowReader<'a> {
        RowReader { reader, types, lobs: Vec::new(), unfinished: Vec::new() }
    }

    /// Fills the empty `row`.
    pub fn read(&mut self, row: &mut Vec<Value<'a>>) -> Result<()> {
        self.unfinished.clear();
        for (position, of) in self.types.iter().enumerate() {
            row.push(self.value(position, *of)?);
        }
        for (position, length) in self.lobs.drain(..) {
            if let Value::Text(content) | Value::Binary(content) = &mut row[position] {
                *content = self.reader.take(length)?.into();
            }
        }
        Ok(())
    }

    /// Fails if there is more than the rows read so far, as when a row had too many values.
    pub fn finish(&self) -> Result<()> {
        if self.reader.0.is_empty() {
            Ok(())
        } else {
            Code::PROTOCOL.fail("there are more parameter values than parameters")
        }
    }

    #[inline]
    fn value(&mut self, position: usize, declared: Type) -> Result<Value<'a>> {
        let reader = &mut self.reader;
        Ok(match reader.byte()? {
            type_code if type_code == code::SECONDTIME | NULL_FLAG => {
                return Code::PROTOCOL.fail("no such data type: 192");
            }
            0 | NULL_FLAG.. => Value::Null,
            code::TINYINT => Value::Integer(reader.byte()?.into()),
            code::SMALLINT => Value::Integer(i16::from_le_bytes(reader.array()?).into()),
            code::INTEGER => Value::Integer(i32::from_le_bytes(reader.array()?).into()),
            code::BIGINT => Value::Integer(i64::from_le_bytes(reader.array()?)),
            code::REAL => Value::Real(f32::from_le_bytes(reader.array()?)),
            code::DOUBLE => Value::Double(f64::from_le_bytes(reader.array()?)),
            code::BOOLEAN => match reader.byte()? {
                1 => Value::Null,
                flag => Value::Boolean(flag != 0),
            },
            code::DECIMAL => Value::Decimal(floating_decimal(u128::from_le_bytes(reader.array()?))),
            type_code @ (code::FIXED8 | code::FIXED12 | code::FIXED16) => {
                let (width, mut bytes) = (fixed_width(type_code), [0; 16]);
                // Shifting down from the top extends the sign.
                bytes[16 - width..].copy_from_slice(reader.take(width)?);
                Value::Decimal(Decimal {
                    coefficient: i128::from_le_bytes(bytes) >> (8 * (16 - width)),
                    exponent: -(declared.scale as i32),
                })
            }
            code::CHAR | code::VARCHAR | code::NCHAR | code::NVARCHAR | code::STRING | code::NSTRING => {
                reader.string()?.map_or(Value::Null, |text| Value::Text(text.into()))
            }
            code::BINARY | code::VARBINARY | code::BSTRING => {
                reader.string()?.map_or(Value::Null, |bytes| Value::Binary(bytes.into()))
            }
            code::LONGDATE => counted(Kind::Timestamp, i64::from_le_bytes(reader.array()?), 1),
            code::SECONDDATE => counted(Kind::SecondDate, i64::from_le_bytes(reader.array()?), SECOND),
            code::DAYDATE => counted(Kind::Date, i32::from_le_bytes(reader.array()?).into(), DAY),
            code::SECONDTIME => counted(Kind::Time, i32::from_le_bytes(reader.array()?).into(), SECOND),
            code::DATE => civil(Kind::Date, date_fields(reader)?),
            code::TIME => civil(Kind::Time, time_fields(reader, Civil::FIRST_DAY)?),
            code::TIMESTAMP => civil(Kind::Timestamp, date_fields(reader).and_then(|date| time_fields(reader, date))?),
            type_code @ (code::CLOB | code::NCLOB | code::BLOB) => {
                let (options, length, _offset) = (reader.byte()?, reader.size()?, reader.size()?);
                self.lobs.push((position, length));
                if options & LAST_DATA == 0 {
                    self.unfinished.push(position);
                }
                if type_code == code::BLOB { Value::Binary(Cow::default()) } else { Value::Text(Cow::default()) }
            }
            other => return Code::PROTOCOL.fail(format_args!("no such data type: {other}")),
        })
    }
}

fn floating_decimal(bits: u128) -> Decimal {
    let magnitude = (bits & ((1 << DECIMAL_COEFFICIENT_BITS) - 1)) as i128;
    let exponent = (bits >> DECIMAL_COEFFICIENT_BITS & 0x3FFF) as i32 - DECIMAL_BIAS;
    Decimal { coefficient: if bits >> 127 == 1 { -magnitude } else { magnitude }, exponent }
}

/// A count of `unit` ticks that starts at one.
fn counted(kind: Kind, count: i64, unit: i64) -> Value<'static> {
    Value::Temporal(
        kind,
        if count == 0 { EMPTY } else { count.saturating_sub(1).saturating_mul(unit).saturating_add(1) },
    )
}

fn civil(kind: Kind, fields: Civil) -> Value<'static> {
    Value::Temporal(kind, fields.ticks().unwrap_or(NO_SUCH_TIME))
}

fn date_fields(reader: &mut Reader<'_>) -> Result<Civil> {
    let (year, [month, day]) = (reader.u16()? & 0x3FFF, reader.array()?);
    Ok(Civil { year: year.into(), month: i64::from(month) + 1, day: day.into(), ..Civil::default() })
}

fn time_fields(reader: &mut Reader<'_>, date: Civil) -> Result<Civil> {
    let ([hour, minute], milliseconds) = (reader.array()?, i64::from(reader.u16()?));
    let (second, fraction) = (milliseconds / 1000, milliseconds % 1000 * SECOND / 1000);
    Ok(Civil { hour: (hour & 0x7F).into(), minute: minute.into(), second, fraction, ..date })
}
