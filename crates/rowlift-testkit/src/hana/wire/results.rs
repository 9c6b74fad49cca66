//! Describing a result's columns, and encoding its values.

use std::collections::HashMap;

use super::format::{DECIMAL_BIAS, DECIMAL_COEFFICIENT_BITS, DataFormat, code, dimensions, fixed_width};
use super::message::put_string;
use crate::hana::error::{Code, Result};
use crate::hana::sql::Field;
use crate::hana::value::calendar::{Civil, DAY, EMPTY, LAST, SECOND};
use crate::hana::value::{Decimal, Kind, Type, Value, text};

pub fn metadata(fields: &[Field], format: DataFormat) -> Vec<u8> {
    let (mut entries, mut names, mut offsets) = (Vec::new(), Vec::new(), HashMap::new());
    for field in fields {
        entries.extend([if field.nullable { 2 } else { 1 }, format.code(field.data_type)]);
        let [length, fraction] = dimensions(field.data_type);
        entries.extend([fraction, length, [0; 2]].as_flattened());
        let origin = field.origin.as_ref();
        let (table, schema) = (origin.map(|(table, _)| &table.object), origin.map(|(table, _)| &table.schema));
        for name in [table, schema, Some(origin.map_or(&field.label, |(_, column)| column)), Some(&field.label)] {
            let offset = name.map(|name| {
                *offsets.entry(name).or_insert_with(|| {
                    let (offset, mut name) = (names.len() as u32, text::encode(name));
                    if name.len() > 255 {
                        name.truncate(text::offset_after(&name, 255 / 3));
                    }
                    names.push(name.len() as u8);
                    names.extend(name);
                    offset
                })
            });
            entries.extend(offset.unwrap_or(u32::MAX).to_le_bytes());
        }
    }
    [entries, names].concat()
}

/// Writes any value but a LOB.
pub fn encode(buffer: &mut Vec<u8>, value: Value<'_>, of: Type, format: DataFormat) -> Result<()> {
    let type_code = format.code(of);
    match value {
        Value::Null => encode_null(buffer, type_code),
        Value::Boolean(flag) if type_code == code::BOOLEAN => buffer.push(2 * u8::from(flag)),
        Value::Boolean(flag) => buffer.extend([1, flag.into()]),
        Value::Integer(integer) => {
            buffer.push(1);
            buffer.extend(&integer.to_le_bytes()[..1 << (type_code - code::TINYINT)]);
        }
        Value::Decimal(number) if type_code == code::DECIMAL => buffer.extend(floating_decimal(number).to_le_bytes()),
        Value::Decimal(number) => {
            let scaled = number.with_scale(of.scale as i32).filter(|scaled| scaled.digits() <= of.length);
            let scaled = scaled.ok_or_else(|| Code::OVERFLOW.error(number))?;
            buffer.push(1);
            buffer.extend(&scaled.coefficient.to_le_bytes()[..fixed_width(type_code)]);
        }
        Value::Real(real) => buffer.extend(real.to_le_bytes()),
        Value::Double(real) => buffer.extend(real.to_le_bytes()),
        Value::Text(bytes) | Value::Binary(bytes) => put_string(buffer, &bytes),
        Value::Temporal(_, ticks) => encode_temporal(buffer, ticks, type_code),
    }
    Ok(())
}

fn encode_null(buffer: &mut Vec<u8>, type_code: u8) {
    match type_code {
        code::BOOLEAN => buffer.push(1),
        code::DECIMAL => buffer.extend((0x70_u128 << 120).to_le_bytes()),
        code::REAL => buffer.extend([0xFF; 4]),
        code::DOUBLE => buffer.extend([0xFF; 8]),
        code::VARCHAR | code::NVARCHAR | code::VARBINARY => buffer.push(0xFF),
        code::DATE | code::TIME => buffer.extend([0; 4]),
        code::TIMESTAMP => buffer.extend([0; 8]),
        // NULL is the count after the last, or for a time of day the count after 24:00:00.
        code::LONGDATE | code::SECONDDATE | code::DAYDATE => encode_temporal(buffer, LAST + 1, type_code),
        code::SECONDTIME => encode_temporal(buffer, DAY + SECOND + 1, type_code),
        _ => buffer.push(0),
    }
}

fn encode_temporal(buffer: &mut Vec<u8>, ticks: i64, type_code: u8) {
    let count = |unit: i64| if ticks == EMPTY { 0 } else { (ticks - 1) / unit + 1 };
    match type_code {
        code::LONGDATE => buffer.extend(ticks.to_le_bytes()),
        code::SECONDDATE => buffer.extend(count(SECOND).to_le_bytes()),
        code::DAYDATE => buffer.extend((count(DAY) as i32).to_le_bytes()),
        code::SECONDTIME => buffer.extend((count(SECOND) as i32).to_le_bytes()),
        // The old formats have no empty date.
        _ if ticks == EMPTY => encode_null(buffer, type_code),
        _ => {
            let civil = Civil::of(ticks);
            if type_code != code::TIME {
                buffer.extend((civil.year as u16 | 0x8000).to_le_bytes());
                buffer.extend([civil.month as u8 - 1, civil.day as u8]);
            }
            if type_code != code::DATE {
                buffer.extend([civil.hour as u8 | 0x80, civil.minute as u8]);
                buffer.extend(((civil.second * 1000 + civil.fraction * 1000 / SECOND) as u16).to_le_bytes());
            }
        }
    }
}

fn floating_decimal(number: Decimal) -> u128 {
    let Decimal { coefficient, exponent } = number.rounded(Type::from(Kind::Decimal).length);
    u128::from(coefficient < 0) << 127
        | ((exponent + DECIMAL_BIAS) as u128) << DECIMAL_COEFFICIENT_BITS
        | coefficient.unsigned_abs()
}
