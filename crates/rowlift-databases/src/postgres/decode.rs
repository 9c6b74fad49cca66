//! Rows of a binary `COPY` as columns.

use rowlift_core::values::{Builder, Unfit};
use rowlift_core::{Column, Error, Misfit, Result, Type};
use tokio_postgres::types::Type as Pg;

use super::numeric::Numeric;
use super::{EPOCH_DAYS, EPOCH_MICROS, types};

#[derive(Clone, Copy)]
pub enum Decoder {
    Int8,
    Int4,
    Int2,
    Float4,
    Boolean,
    Date,
    Timestamp,
    Scaled(u16),
    Numeric,
    Bytes,
    Jsonb,
    Uuid,
}

/// How a column is selected and then decoded, given the type that it must end up with.
pub fn plan(column: &Column, name: &str) -> (String, Decoder) {
    let decoder = match column.ty {
        Type::Boolean => Decoder::Boolean,
        Type::Integer { bits: 16, .. } => Decoder::Int2,
        Type::Integer { bits: 32, signed: true } => Decoder::Int4,
        // A double is kept as its bits.
        Type::Integer { .. } | Type::Time(_) | Type::Float64 => Decoder::Int8,
        Type::Float32 => Decoder::Float4,
        Type::Date => Decoder::Date,
        Type::Timestamp(_) | Type::Instant(_) => Decoder::Timestamp,
        Type::Decimal { precision, scale } if precision <= Type::DECIMAL128_DIGITS => Decoder::Scaled(scale),
        Type::Decimal { .. } | Type::Numeric => Decoder::Numeric,
        Type::Uuid => Decoder::Uuid,
        Type::Json if types::built_in(column) == Some(Pg::JSONB) => Decoder::Jsonb,
        _ => Decoder::Bytes,
    };
    let expression = match decoder {
        _ if types::has_codec(column) => name.to_string(),
        Decoder::Int8 => format!("{name}::int8"),
        Decoder::Scaled(_) | Decoder::Numeric => format!("{name}::numeric"),
        // JSON cannot say that an array starts at another index than 1, so such an array stays a literal in a string.
        _ if column.ty == Type::Json => {
            format!(
                "(CASE WHEN array_dims({name}) ~ '\\[(?!1:)' THEN to_json({name}::text) ELSE to_json({name}) END)::text"
            )
        }
        // A cast to text would add `/32` to an address, which the type's own output does not.
        _ => format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"),
    };
    (expression, decoder)
}

/// Pushes `rows` rows of `data`.
pub fn rows(
    data: &[u8],
    rows: usize,
    decoders: &[Decoder],
    builders: &mut [Builder],
    misfits: &mut Vec<Misfit>,
) -> Result<()> {
    let mut position = 0;
    let mut decode = || {
        for row in 0..rows {
            position += 2;
            for (column, (decoder, builder)) in decoders.iter().zip(builders.iter_mut()).enumerate() {
                let length = i32::from_be_bytes(*data.get(position..)?.first_chunk()?);
                position += 4;
                if length < 0 {
                    builder.push_null();
                    continue;
                }
                let start = position;
                position += length as usize;
                let cell = data.get(start..position)?;
                match *decoder {
                    Decoder::Int8 => builder.push_i64(i64::from_be_bytes(*cell.first_chunk()?)),
                    Decoder::Int4 => builder.push_i64(i32::from_be_bytes(*cell.first_chunk()?).into()),
                    Decoder::Int2 => builder.push_i64(i16::from_be_bytes(*cell.first_chunk()?).into()),
                    Decoder::Bytes => builder.push_slice_of(data, start, position),
                    _ => {
                        if let Err((text, cause)) = push_other(*decoder, cell, builder)? {
                            misfits.push(Misfit::cell(row, column, &text, cause));
                            builder.push_null();
                        }
                    }
                }
            }
        }
        (position == data.len()).then_some(())
    };
    decode().ok_or_else(|| {
        Error::new("the server sent rows of another shape than the table's")
            .fix("run again; the table may have been altered")
    })
}

/// Returns nothing for a malformed cell, and a value's text where it does not fit.
#[inline(always)]
fn push_other(decoder: Decoder, cell: &[u8], builder: &mut Builder) -> Option<Result<(), (Vec<u8>, Unfit)>> {
    match decoder {
        Decoder::Float4 => builder.push_f32(f32::from_be_bytes(*cell.first_chunk()?)),
        Decoder::Boolean => builder.push_bool(*cell.first()? != 0),
        Decoder::Date => builder.push_i32(match i32::from_be_bytes(*cell.first_chunk()?) {
            infinite @ (i32::MIN | i32::MAX) => infinite,
            day => day.checked_add(EPOCH_DAYS)?,
        }),
        Decoder::Timestamp => match i64::from_be_bytes(*cell.first_chunk()?) {
            infinite @ (i64::MIN | i64::MAX) => builder.push_i64(infinite),
            micros if micros < i64::MAX - EPOCH_MICROS => builder.push_i64(micros + EPOCH_MICROS),
            _ => return Some(Err((b"after the year 294246".into(), Unfit::OutOfRange))),
        },
        Decoder::Scaled(scale) => {
            let numeric = Numeric::parse(cell)?;
            return Some(
                numeric.scaled(scale).map(|value| builder.push_i128(value)).map_err(|cause| (numeric.to_text(), cause)),
            );
        }
        Decoder::Numeric => {
            let numeric = Numeric::parse(cell)?;
            if !numeric.is_finite() && *builder.ty() != Type::Numeric {
                return Some(Err((numeric.to_text(), Unfit::NotFinite)));
            }
            builder.push_written(|out| numeric.write_text(out));
        }
        Decoder::Jsonb => builder.push_bytes(cell.get(1..)?),
        Decoder::Uuid => builder.push_uuid(cell.first_chunk()?),
        Decoder::Int8 | Decoder::Int4 | Decoder::Int2 | Decoder::Bytes => return None,
    }
    Some(Ok(()))
}
