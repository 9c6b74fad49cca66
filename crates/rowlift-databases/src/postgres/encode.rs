//! Batches as `COPY` data: binary where Rowlift knows every column's form, else text, which the server parses.

use bytes::Bytes;
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Cells, Speller, Texts, Values, append_start, uuid};
use rowlift_core::{Batch, Column, Type};
use serde_json::value::RawValue;
use tokio_postgres::types::Type as Pg;

use super::{EPOCH_DAYS, EPOCH_MICROS, numeric, types};
use crate::tab_separated::write_escaped;

/// The data, and whether it is binary. That depends on the columns alone.
pub fn rows(batch: &Batch, columns: &[Column]) -> (Bytes, bool) {
    let mut out = Vec::with_capacity(batch.bytes() + batch.rows * (columns.len() * 8 + 2));
    let cells = batch.columns.iter().map(|array| Cells::of(array));
    let encoders: Option<Vec<_>> =
        cells.zip(columns).map(|(cells, column)| Some((cells, Encoder::new(cells.values, column)?))).collect();
    match &encoders {
        Some(encoders) => write_binary(encoders, batch.rows, &mut out),
        None => write_text(batch, columns, &mut out),
    }
    (out.into(), encoders.is_some())
}

enum Encoder<'a> {
    Int8(&'a [i64]),
    Int4(&'a [i64]),
    Int2(&'a [i64]),
    Float8(&'a [f64]),
    Float4(&'a [f32]),
    Boolean(&'a arrow_buffer::BooleanBuffer),
    Date(&'a [i32]),
    Timestamp(&'a [i64]),
    Scaled(&'a [i128], u16),
    Numeric(Texts<'a>),
    Bytes(Texts<'a>),
    Jsonb(Texts<'a>),
    Uuid(Texts<'a>),
}

impl<'a> Encoder<'a> {
    fn new(values: Values<'a>, column: &Column) -> Option<Self> {
        Some(match (types::built_in(column).filter(|_| types::has_codec(column))?, values, &column.ty) {
            (Pg::INT8 | Pg::TIME, Values::Int64(values), _) => Self::Int8(values),
            (Pg::INT4, Values::Int64(values), _) => Self::Int4(values),
            (Pg::INT2, Values::Int64(values), _) => Self::Int2(values),
            (Pg::TIMESTAMP | Pg::TIMESTAMPTZ, Values::Int64(micros), _) => Self::Timestamp(micros),
            (_, Values::Float64(values), _) => Self::Float8(values),
            (_, Values::Float32(values), _) => Self::Float4(values),
            (_, Values::Boolean(values), _) => Self::Boolean(values),
            (_, Values::Int32(days), _) => Self::Date(days),
            (_, Values::Int128(values), Type::Decimal { scale, .. }) => Self::Scaled(values, *scale),
            (Pg::NUMERIC, Values::Bytes(texts), _) => Self::Numeric(texts),
            (Pg::JSONB, Values::Bytes(texts), _) => Self::Jsonb(texts),
            (Pg::UUID, Values::Bytes(texts), _) => Self::Uuid(texts),
            (_, Values::Bytes(texts), _) => Self::Bytes(texts),
            _ => return None,
        })
    }
}

/// A length and a value of up to eight bytes, written as one fixed block.
#[inline(always)]
fn write_fixed<const N: usize>(value: [u8; N], out: &mut Vec<u8>) {
    let mut cell = [0; 12];
    cell[3] = N as u8;
    cell[4..4 + N].copy_from_slice(&value);
    append_start(&cell, 4 + N, out);
}

#[inline(always)]
fn write_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn write_binary(encoders: &[(Cells, Encoder)], rows: usize, out: &mut Vec<u8>) {
    for row in 0..rows {
        append_start(&(encoders.len() as u16).to_be_bytes(), 2, out);
        for (cells, encoder) in encoders {
            if cells.is_null(row) {
                append_start(&[0xFF; 4], 4, out);
                continue;
            }
            match *encoder {
                Encoder::Int8(values) => write_fixed(values[row].to_be_bytes(), out),
                Encoder::Int4(values) => write_fixed((values[row] as i32).to_be_bytes(), out),
                Encoder::Int2(values) => write_fixed((values[row] as i16).to_be_bytes(), out),
                Encoder::Float8(values) => write_fixed(values[row].to_be_bytes(), out),
                Encoder::Float4(values) => write_fixed(values[row].to_be_bytes(), out),
                Encoder::Boolean(values) => write_fixed([values.value(row) as u8], out),
                // The extremes are the infinities on both sides. A value that saturates is out of the server's range.
                Encoder::Date(days) => match days[row] {
                    infinite @ (i32::MIN | i32::MAX) => write_fixed(infinite.to_be_bytes(), out),
                    day => write_fixed(day.saturating_sub(EPOCH_DAYS).max(i32::MIN + 1).to_be_bytes(), out),
                },
                Encoder::Timestamp(micros) => match micros[row] {
                    infinite @ (i64::MIN | i64::MAX) => write_fixed(infinite.to_be_bytes(), out),
                    micros => write_fixed(micros.saturating_sub(EPOCH_MICROS).max(i64::MIN + 1).to_be_bytes(), out),
                },
                Encoder::Bytes(texts) => {
                    append_start(&(texts.get(row).len() as u32).to_be_bytes(), 4, out);
                    texts.append_to(row, out);
                }
                Encoder::Scaled(values, scale) => {
                    write_sized(out, |out| numeric::write_scaled(values[row], scale, out))
                }
                Encoder::Numeric(texts) => write_sized(out, |out| numeric::write_from_text(texts.get(row), out)),
                Encoder::Uuid(texts) => write_sized(out, |out| out.extend(uuid(texts.get(row)).into_iter().flatten())),
                Encoder::Jsonb(texts) => write_sized(out, |out| {
                    const VERSION: u8 = 1;
                    out.push(VERSION);
                    texts.append_to(row, out);
                }),
            }
        }
    }
}

fn write_text(batch: &Batch, columns: &[Column], out: &mut Vec<u8>) {
    let spellers = batch
        .columns
        .iter()
        .zip(columns)
        .map(|(array, column)| (Speller::new(array, &column.ty, Notation::SQL), column, types::is_array(column)));
    let spellers: Vec<_> = spellers.collect();
    for row in 0..batch.rows {
        for (speller, column, is_array) in &spellers {
            match speller.texts().map(|texts| texts.get(row)) {
                _ if speller.cells.is_null(row) => out.extend_from_slice(b"\\N"),
                Some(text) => match is_array.then(|| array_from_json(text, column)).flatten() {
                    Some(literal) => write_escaped(literal.as_bytes(), out),
                    None => write_escaped(text, out),
                },
                None => {
                    // The backslash of `\x` needs one of its own.
                    out.extend((column.ty == Type::Binary).then_some(b'\\'));
                    speller.write(row, out);
                }
            }
            out.push(b'\t');
        }
        out.last_mut().into_iter().for_each(|last| *last = b'\n');
    }
}

/// The literal for a JSON array, which is the form that arrays have in files and other engines.
fn array_from_json(json: &[u8], column: &Column) -> Option<String> {
    let holds_json = types::built_in(column).is_some_and(|pg| pg == Pg::JSON_ARRAY || pg == Pg::JSONB_ARRAY);
    let items: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
    let literal = |item: &RawValue| {
        let text = match item.get().as_bytes()[0] {
            b'n' => return Some("NULL".to_string()),
            b'[' if !holds_json => return array_from_json(item.get().as_bytes(), column),
            b'"' if !holds_json => serde_json::from_str(item.get()).ok()?,
            _ => item.get().to_string(),
        };
        Some(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
    };
    Some(format!("{{{}}}", items.into_iter().map(literal).collect::<Option<Vec<_>>>()?.join(",")))
}
