use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, TimeUnit};

/// An array as plain slices, so that a loop over its cells makes no virtual call.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    nulls: Option<&'a NullBuffer>,
    pub values: Values<'a>,
}

#[derive(Clone, Copy)]
pub enum Values<'a> {
    Boolean(&'a BooleanBuffer),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    UInt64(&'a [u64]),
    Int128(&'a [i128]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Bytes(Texts<'a>),
    Nested,
}

/// The cells of a text or binary array.
#[derive(Clone, Copy)]
pub struct Texts<'a> {
    pub offsets: &'a [i32],
    pub data: &'a [u8],
}

impl<'a> Texts<'a> {
    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a [u8] {
        &self.data[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    #[inline(always)]
    pub fn append_to(&self, row: usize, out: &mut Vec<u8>) {
        append_slice(self.data, self.offsets[row] as usize, self.offsets[row + 1] as usize, out);
    }

    /// Every cell's bytes, end to end.
    pub fn all(&self) -> &'a [u8] {
        &self.data[self.offsets[0] as usize..self.offsets[self.offsets.len() - 1] as usize]
    }

    pub fn longest(&self) -> usize {
        self.offsets.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0) as usize
    }
}

/// Appends the first `length` bytes of a block. Copying all of a fixed size is a few moves, where copying just those
/// bytes would be a call.
#[inline(always)]
pub fn append_start<const N: usize>(block: &[u8; N], length: usize, out: &mut Vec<u8>) {
    out.reserve(N);
    out.spare_capacity_mut()[..N].write_copy_of_slice(block);
    // SAFETY: N bytes past the end were just written, and no more than those are taken in.
    unsafe { out.set_len(out.len() + length.min(N)) };
}

/// Appends `source[start..end]`.
#[inline(always)]
pub fn append_slice(source: &[u8], start: usize, end: usize, out: &mut Vec<u8>) {
    match source[start..].first_chunk::<32>() {
        Some(block) if end - start <= 32 => append_start(block, end - start, out),
        _ => out.extend_from_slice(&source[start..end]),
    }
}

/// Appends `text`, with what `escape` writes in place of each special byte. It looks at 16 bytes at a time.
#[inline(always)]
pub fn append_escaped(
    mut text: &[u8],
    is_special: impl Fn(u8) -> bool,
    escape: impl Fn(u8, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    while let Some(block) = text.first_chunk::<16>() {
        let marks = u128::from_le_bytes(std::array::from_fn(|index| if is_special(block[index]) { 0xFF } else { 0 }));
        if marks == 0 {
            append_start(block, 16, out);
            text = &text[16..];
        } else {
            let plain = marks.trailing_zeros() as usize / 8;
            append_start(block, plain, out);
            escape(block[plain], out);
            text = &text[plain + 1..];
        }
    }
    for &byte in text {
        if is_special(byte) { escape(byte, out) } else { out.push(byte) }
    }
}

/// Whether any byte is special. It has no exit within a block, which lets the compiler look at many bytes at once.
#[inline(always)]
pub fn any_byte(text: &[u8], is_special: impl Fn(u8) -> bool) -> bool {
    text.chunks(1024).any(|block| block.iter().fold(false, |found, &byte| found | is_special(byte)))
}

fn slice<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
    array.as_primitive::<T>().values()
}

impl<'a> Cells<'a> {
    pub fn of(array: &'a dyn Array) -> Self {
        use TimeUnit::{Microsecond, Nanosecond};
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean().values()),
            DataType::Date32 => Values::Int32(slice::<Date32Type>(array)),
            DataType::Int64 => Values::Int64(slice::<Int64Type>(array)),
            DataType::Time64(Microsecond) => Values::Int64(slice::<Time64MicrosecondType>(array)),
            DataType::Time64(Nanosecond) => Values::Int64(slice::<Time64NanosecondType>(array)),
            DataType::Timestamp(Microsecond, _) => Values::Int64(slice::<TimestampMicrosecondType>(array)),
            DataType::Timestamp(Nanosecond, _) => Values::Int64(slice::<TimestampNanosecondType>(array)),
            DataType::Duration(Microsecond) => Values::Int64(slice::<DurationMicrosecondType>(array)),
            DataType::Duration(Nanosecond) => Values::Int64(slice::<DurationNanosecondType>(array)),
            DataType::UInt64 => Values::UInt64(slice::<UInt64Type>(array)),
            DataType::Decimal128(..) => Values::Int128(slice::<Decimal128Type>(array)),
            DataType::Float32 => Values::Float32(slice::<Float32Type>(array)),
            DataType::Float64 => Values::Float64(slice::<Float64Type>(array)),
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                Values::Bytes(Texts { offsets: texts.value_offsets(), data: texts.value_data() })
            }
            DataType::Binary => {
                let blobs = array.as_binary::<i32>();
                Values::Bytes(Texts { offsets: blobs.value_offsets(), data: blobs.value_data() })
            }
            _ => Values::Nested,
        };
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), values }
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}
