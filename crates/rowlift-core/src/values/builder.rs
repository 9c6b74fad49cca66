use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, StringArray, make_array};
use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::DataType;

use super::number::{self, Number, exact_float, non_finite};
use super::time::{self, Moment, Order, SECONDS_PER_DAY};
use super::{Unfit, json};
use crate::{Error, Result, Type};

/// Collects the cells of one column into the storage of its type.
///
/// Only the vector that the type uses is filled. A failed push adds nothing.
pub struct Builder {
    ty: Type,
    storage: Storage,
    rows: usize,
    null_rows: Vec<u32>,
    /// Integers, unsigned ones by their bits, the bits of doubles, and times.
    wide: Vec<i64>,
    /// Dates, the bits of floats, booleans, or the offsets of `bytes`.
    narrow: Vec<i32>,
    decimals: Vec<i128>,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Storage {
    Wide,
    Narrow,
    Decimal,
    Bytes,
}

impl Builder {
    pub fn new(ty: &Type, rows: usize) -> Self {
        let (mut wide, mut narrow, mut decimals) = (Vec::new(), Vec::new(), Vec::new());
        let storage = match ty.storage() {
            DataType::Boolean | DataType::Date32 | DataType::Float32 => Storage::Narrow,
            DataType::Decimal128(..) => Storage::Decimal,
            DataType::Utf8 | DataType::Binary => Storage::Bytes,
            _ => Storage::Wide,
        };
        match storage {
            Storage::Wide => wide.reserve_exact(rows),
            Storage::Narrow => narrow.reserve_exact(rows),
            Storage::Decimal => decimals.reserve_exact(rows),
            Storage::Bytes => {
                narrow.reserve_exact(rows + 1);
                narrow.push(0);
            }
        }
        Self { ty: ty.clone(), storage, rows: 0, null_rows: Vec::new(), wide, narrow, decimals, bytes: Vec::new() }
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.null_rows.push(self.rows as u32);
        match self.storage {
            Storage::Wide => self.push_i64(0),
            Storage::Narrow => self.push_i32(0),
            Storage::Decimal => self.push_i128(0),
            Storage::Bytes => self.end_bytes(),
        }
    }

    /// An integer, or a time in the type's ticks. The caller vouches for its range, as for all typed pushes.
    #[inline(always)]
    pub fn push_i64(&mut self, value: i64) {
        self.wide.push(value);
        self.rows += 1;
    }

    /// A date as days since 1970.
    #[inline(always)]
    pub fn push_i32(&mut self, value: i32) {
        self.narrow.push(value);
        self.rows += 1;
    }

    #[inline(always)]
    pub fn push_i128(&mut self, value: i128) {
        self.decimals.push(value);
        self.rows += 1;
    }

    #[inline(always)]
    pub fn push_f64(&mut self, value: f64) {
        self.push_i64(value.to_bits() as i64);
    }

    #[inline(always)]
    pub fn push_f32(&mut self, value: f32) {
        self.push_i32(value.to_bits() as i32);
    }

    #[inline(always)]
    pub fn push_bool(&mut self, value: bool) {
        self.push_i32(value as i32);
    }

    /// The stored form of a text or binary cell.
    #[inline(always)]
    pub fn push_bytes(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.end_bytes();
    }

    /// Like `push_bytes(&source[start..end])`, and faster.
    #[inline(always)]
    pub fn push_slice_of(&mut self, source: &[u8], start: usize, end: usize) {
        super::cells::append_slice(source, start, end, &mut self.bytes);
        self.end_bytes();
    }

    /// A text or binary cell that `write` appends.
    #[inline]
    pub fn push_written(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.end_bytes();
    }

    #[inline(always)]
    fn end_bytes(&mut self) {
        self.push_i32(self.bytes.len() as i32);
    }

    /// Reads a value from its text, exactly or not at all.
    pub fn push_text(&mut self, text: &[u8]) -> Result<(), Unfit> {
        match self.ty {
            Type::Text => self.push_bytes(text),
            Type::Binary => match text.strip_prefix(b"\\x").map(hex::decode) {
                Some(Ok(bytes)) => self.push_bytes(&bytes),
                _ => self.push_bytes(text),
            },
            Type::Json => {
                serde_json::from_slice::<serde::de::IgnoredAny>(text).map_err(|_| Unfit::NotOfType)?;
                self.push_bytes(text);
            }
            _ => return self.push_trimmed(text.trim_ascii()),
        }
        Ok(())
    }

    /// Text as a JSON string, for a JSON column.
    pub fn push_json_string(&mut self, text: &[u8]) {
        self.push_written(|out| json::write_string(text, out));
    }

    fn push_trimmed(&mut self, text: &[u8]) -> Result<(), Unfit> {
        match self.ty {
            Type::Boolean => self.push_bool(boolean(text).ok_or(Unfit::NotOfType)?),
            Type::Integer { .. } => self.push_integer(text)?,
            Type::Float32 => self.push_f32(exact_float(text)?),
            Type::Float64 => self.push_f64(exact_float(text)?),
            Type::Decimal { precision, scale } => {
                let number = finite(text)?;
                if precision <= Type::DECIMAL128_DIGITS {
                    self.push_i128(number.scaled(precision, scale)?);
                } else {
                    number.fits(precision, scale)?;
                    self.push_written(|out| number.write_plain(scale as u64, out));
                }
            }
            Type::Numeric => self.push_numeric(text)?,
            Type::Uuid => self.push_uuid(&uuid(text).ok_or(Unfit::NotOfType)?),
            Type::Time(_) => self.push_nanos(time::scan_time(text).ok_or(Unfit::NotOfType)? as i128)?,
            Type::Duration(_) => self.push_nanos(time::scan_duration(text).ok_or(Unfit::NotOfType)?)?,
            Type::Date | Type::Timestamp(_) | Type::Instant(_) => match Moment::scan(text) {
                Some(moment) => self.push_moment(moment, None)?,
                None if text.starts_with(b"0000-00-00") => return Err(Unfit::ZeroDate),
                None => self.push_infinity(text)?,
            },
            Type::Text | Type::Binary | Type::Json | Type::Nested(_) => return Err(Unfit::NotOfType),
        }
        Ok(())
    }

    fn push_integer(&mut self, text: &[u8]) -> Result<(), Unfit> {
        let value = match text {
            _ if text.eq_ignore_ascii_case(b"true") => 1,
            _ if text.eq_ignore_ascii_case(b"false") => 0,
            _ => finite(text)?.scaled(Type::DECIMAL128_DIGITS, 0)?,
        };
        self.ty.integer_range().filter(|&(low, high)| (low..=high).contains(&value)).ok_or(Unfit::OutOfRange)?;
        self.push_i64(value as i64);
        Ok(())
    }

    /// Keeps the spelling where JSON allows it.
    fn push_numeric(&mut self, text: &[u8]) -> Result<(), Unfit> {
        match (Number::scan(text), non_finite(text)) {
            (Some(number), _) => {
                let odd_start = text[0] == b'+' || matches!(number.whole, [] | [b'0', _, ..]);
                if odd_start || (number.fraction.is_empty() && text.contains(&b'.')) {
                    self.push_written(|out| number.write_plain(number.written_scale(), out));
                } else {
                    self.push_bytes(text);
                }
            }
            (None, Some(value)) => self.push_written(|out| number::write_float(value, out)),
            (None, None) => return Err(Unfit::NotOfType),
        }
        Ok(())
    }

    pub fn push_uuid(&mut self, bytes: &[u8; 16]) {
        self.push_written(|out| {
            for group in [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]] {
                super::Speller::write_hex(group, out);
                out.push(b'-');
            }
            out.pop();
        });
    }

    fn push_infinity(&mut self, text: &[u8]) -> Result<(), Unfit> {
        let negative = non_finite(text).filter(|value| value.is_infinite()).ok_or(Unfit::NotOfType)? < 0.0;
        match self.ty {
            Type::Date => self.push_i32(if negative { i32::MIN } else { i32::MAX }),
            _ => self.push_i64(if negative { i64::MIN } else { i64::MAX }),
        }
        Ok(())
    }

    /// A time without a zone counts as UTC. One with another offset has two readings as a wall clock, so it is refused.
    pub fn push_moment(&mut self, moment: Moment, order: Option<Order>) -> Result<(), Unfit> {
        if !matches!(self.ty, Type::Instant(_)) && moment.offset.is_some_and(|offset| offset != 0) {
            return Err(Unfit::HasOffset);
        }
        let nanos = moment.nanos(order).ok_or(Unfit::NotOfType)?;
        if self.ty != Type::Date {
            return self.push_nanos(nanos);
        }
        let nanos_per_day = SECONDS_PER_DAY as i128 * 1_000_000_000;
        if nanos % nanos_per_day != 0 {
            return Err(Unfit::TooPrecise);
        }
        self.push_i32((nanos / nanos_per_day) as i32);
        Ok(())
    }

    fn push_nanos(&mut self, nanos: i128) -> Result<(), Unfit> {
        if nanos % 10i128.pow(9 - self.ty.second_digits().unwrap_or(0) as u32) != 0 {
            return Err(Unfit::TooPrecise);
        }
        let ticks = if self.ty.has_nanoseconds() { nanos } else { nanos / 1000 };
        self.push_i64(i64::try_from(ticks).map_err(|_| Unfit::OutOfRange)?);
        Ok(())
    }

    /// Fails if a text cell is not UTF-8.
    pub fn finish(mut self) -> Result<ArrayRef> {
        // Whoever holds batches counts their rows' bytes, and not their spare room.
        fn trim<T>(values: &mut Vec<T>) {
            if values.capacity() > 2 * values.len() + 64 {
                values.shrink_to_fit();
            }
        }
        trim(&mut self.wide);
        trim(&mut self.narrow);
        trim(&mut self.decimals);

        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.rows);
            valid.append_n(self.rows, true);
            self.null_rows.iter().for_each(|&row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        let data_type = self.ty.storage();
        let values = match self.storage {
            Storage::Bytes => {
                if self.bytes.len() > i32::MAX as usize {
                    return Err(Error::new("a column has more than 2 GB of text in one batch"));
                }
                let (offsets, bytes) = (OffsetBuffer::new(self.narrow.into()), Buffer::from_vec(self.bytes));
                return Ok(match data_type {
                    DataType::Binary => Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?),
                    _ => Arc::new(utf8_array(offsets, bytes, nulls)?),
                });
            }
            Storage::Narrow if data_type == DataType::Boolean => {
                return Ok(Arc::new(BooleanArray::new(self.narrow.iter().map(|&value| value != 0).collect(), nulls)));
            }
            Storage::Narrow => Buffer::from_vec(self.narrow),
            Storage::Wide => Buffer::from_vec(self.wide),
            Storage::Decimal => Buffer::from_vec(self.decimals),
        };
        Ok(make_array(
            arrow_data::ArrayData::builder(data_type).len(self.rows).add_buffer(values).nulls(nulls).build()?,
        ))
    }
}

fn utf8_array(offsets: OffsetBuffer<i32>, bytes: Buffer, nulls: Option<NullBuffer>) -> Result<StringArray> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8 wherever it is cut, and the builder made one offset and one null bit for each row.
        return Ok(unsafe { StringArray::new_unchecked(offsets, bytes, nulls) });
    }
    StringArray::try_new(offsets, bytes, nulls).map_err(|_| {
        Error::new("some text is not valid UTF-8").fix("correct it in the source, or read the column as binary")
    })
}

fn finite(text: &[u8]) -> Result<Number<'_>, Unfit> {
    Number::scan(text).ok_or_else(|| if non_finite(text).is_some() { Unfit::NotFinite } else { Unfit::NotOfType })
}

fn boolean(text: &[u8]) -> Option<bool> {
    let is_one_of = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if is_one_of(["true", "t", "1", "yes", "y", "on"]) {
        Some(true)
    } else {
        is_one_of(["false", "f", "0", "no", "n", "off"]).then_some(false)
    }
}

/// The bytes of a UUID, with or without its hyphens.
pub fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    let mut digits = text.iter().copied().filter(|&byte| byte != b'-');
    let plain: [u8; 32] = std::array::from_fn(|_| digits.next().unwrap_or(b' '));
    let mut bytes = [0; 16];
    (digits.next().is_none() && hex::decode_to_slice(plain, &mut bytes).is_ok()).then_some(bytes)
}
