use arrow_array::Array;

use super::number::{write_decimal, write_float, write_int64, write_integer};
use super::time::{Notation, write_date, write_moment, write_span};
use super::{Cells, Texts, Values};
use crate::Type;

/// Writes the cells of one column as text that [`Builder::push_text`](super::Builder::push_text) reads back.
#[derive(Clone, Copy)]
pub struct Speller<'a> {
    pub cells: Cells<'a>,
    form: Form,
}

/// What the storage alone does not tell.
#[derive(Clone, Copy)]
enum Form {
    Plain,
    Scaled(usize),
    Moment { in_nanos: bool, notation: Notation },
    Span { in_nanos: bool },
    Hex,
}

impl<'a> Speller<'a> {
    pub fn new(array: &'a dyn Array, ty: &Type, notation: Notation) -> Self {
        let in_nanos = ty.has_nanoseconds();
        let form = match ty {
            Type::Decimal { scale, .. } => Form::Scaled(*scale as usize),
            Type::Timestamp(_) => Form::Moment { in_nanos, notation: Notation { utc: "", ..notation } },
            Type::Instant(_) => Form::Moment { in_nanos, notation },
            Type::Time(_) | Type::Duration(_) => Form::Span { in_nanos },
            Type::Binary => Form::Hex,
            _ => Form::Plain,
        };
        Self { cells: Cells::of(array), form }
    }

    /// The cells themselves if they are free text, which a format may have to escape.
    pub fn texts(&self) -> Option<Texts<'a>> {
        match (self.cells.values, self.form) {
            (Values::Bytes(_), Form::Hex) => None,
            (Values::Bytes(texts), _) => Some(texts),
            _ => None,
        }
    }

    /// Appends a cell that is not NULL.
    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match (&self.cells.values, &self.form) {
            (Values::Int64(values), Form::Plain) => write_int64(values[row], out),
            (Values::Bytes(texts), Form::Plain) => texts.append_to(row, out),
            _ => self.write_other(row, out),
        }
    }

    fn write_other(&self, row: usize, out: &mut Vec<u8>) {
        match (self.cells.values, self.form) {
            (Values::Boolean(values), _) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            (Values::Int32(days), _) => write_date(days[row], out),
            (Values::Int64(ticks), Form::Moment { in_nanos, notation }) => {
                write_moment(ticks[row], in_nanos, notation, out)
            }
            (Values::Int64(ticks), Form::Span { in_nanos }) => write_span(ticks[row], in_nanos, out),
            (Values::Int64(values), _) => write_integer(values[row], out),
            (Values::UInt64(values), _) => write_integer(values[row], out),
            (Values::Int128(values), Form::Scaled(scale)) => write_decimal(values[row], scale, out),
            (Values::Int128(values), _) => write_integer(values[row], out),
            (Values::Float32(values), _) => write_float(values[row], out),
            (Values::Float64(values), _) => write_float(values[row], out),
            (Values::Bytes(blobs), Form::Hex) => {
                out.extend_from_slice(b"\\x");
                Self::write_hex(blobs.get(row), out);
            }
            (Values::Bytes(texts), _) => texts.append_to(row, out),
            (Values::Nested, _) => out.extend_from_slice(b"(nested)"),
        }
    }

    pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + bytes.len() * 2, 0);
        hex::encode_to_slice(bytes, &mut out[start..]).expect("the room was just made");
    }

    /// One cell for a message or a display.
    pub fn to_text(&self, row: usize) -> Option<String> {
        let mut out = Vec::new();
        (!self.cells.is_null(row)).then(|| {
            self.write(row, &mut out);
            String::from_utf8_lossy(&out).into_owned()
        })
    }
}
