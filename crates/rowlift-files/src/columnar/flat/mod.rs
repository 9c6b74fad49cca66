//! Encodes the commonest Parquet columns: flat numbers, times and text.
//!
//! The library's writer hashes, compares and packs value by value, which is over half of a conversion. Here a whole
//! column chunk is at hand, so small ranges need no hashing, bounds come from the dictionary, and indices are packed
//! eight at a time. The library still writes the page headers, the footer and every other kind of column.

mod dictionary;
mod hybrid;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBufferBuilder;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use rowlift_core::values::{Cells, Texts, Values};

const PAGE_BYTES: usize = 1 << 20;
/// Longer bounds would swell the footer, and seldom help to skip a row group.
const MAX_BOUND_BYTES: usize = 64;

/// A column chunk's pages, and what the footer says of them.
pub type Encoded = (Bytes, ColumnCloseResult);

/// Returns nothing for a column that the library must write.
pub fn encode(arrays: &[&ArrayRef], descriptor: &ColumnDescPtr) -> Option<Result<Encoded>> {
    let nulls = arrays.iter().map(|array| array.null_count() as u64).sum();
    let chunk = Chunk { arrays, descriptor, nulls };
    match (Cells::of(arrays[0]).values, descriptor.physical_type()) {
        (Values::Int64(_) | Values::Int32(_) | Values::Int128(_), Physical::INT32 | Physical::INT64)
        | (Values::Float64(_), _) => Some(chunk.words()),
        (Values::Bytes(_), Physical::BYTE_ARRAY) => Some(chunk.texts()),
        _ => None,
    }
}

/// Calls `visit` with each run of rows that are not NULL.
#[inline(always)]
fn each_valid_run(array: &dyn Array, mut visit: impl FnMut(std::ops::Range<usize>)) {
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => nulls.valid_slices().for_each(|(start, end)| visit(start..end)),
        None => visit(0..array.len()),
    }
}

struct Chunk<'a> {
    arrays: &'a [&'a ArrayRef],
    descriptor: &'a ColumnDescPtr,
    nulls: u64,
}

impl Chunk<'_> {
    fn words(&self) -> Result<Encoded> {
        let mut words: Vec<i64> = Vec::with_capacity(self.arrays.iter().map(|array| array.len()).sum());
        for array in self.arrays {
            let values = Cells::of(array).values;
            each_valid_run(array, |rows| match values {
                Values::Int64(values) => words.extend_from_slice(&values[rows]),
                Values::Int32(values) => words.extend(values[rows].iter().map(|&value| i64::from(value))),
                Values::Int128(values) => words.extend(values[rows].iter().map(|&value| value as i64)),
                Values::Float64(values) => words.extend(values[rows].iter().map(|value| value.to_bits() as i64)),
                _ => {}
            });
        }
        let is_narrow = self.descriptor.physical_type() == Physical::INT32;
        let plain = |words: &[i64], out: &mut Vec<u8>| match is_narrow {
            true => out.extend(words.iter().flat_map(|&word| (word as i32).to_le_bytes())),
            false => out.extend(words.iter().flat_map(|word| word.to_le_bytes())),
        };
        let Some((distinct, indices)) = dictionary::of_words(&words) else {
            let mut rest = &words[..];
            let page = |array: &dyn Array, out: &mut Vec<u8>| {
                plain(rest.split_off(..array.len() - array.null_count()).unwrap_or_default(), out)
            };
            return self.plain_pages(page, self.word_bounds(&words), None);
        };
        let mut entries = Vec::new();
        plain(&distinct, &mut entries);
        self.dictionary_pages((entries, distinct.len()), &indices, self.word_bounds(&distinct), None)
    }

    fn word_bounds(&self, words: &[i64]) -> Statistics {
        let nulls = Some(self.nulls);
        if self.descriptor.physical_type() == Physical::DOUBLE {
            let numbers = words.iter().map(|&word| f64::from_bits(word as u64));
            let (least, most, has_nan) =
                numbers.fold((f64::INFINITY, f64::NEG_INFINITY, false), |(least, most, has_nan), number| {
                    (
                        if number < least { number } else { least },
                        if number > most { number } else { most },
                        has_nan | number.is_nan(),
                    )
                });
            // Readers disagree about where NaN sorts, and the format wants zeros to bound both signs.
            let bound = |number: f64, zero: f64| {
                (!has_nan && !words.is_empty()).then_some(if number == 0.0 { zero } else { number })
            };
            return Statistics::double(bound(least, -0.0), bound(most, 0.0), None, nulls, false);
        }
        let (least, most) = (words.iter().copied().min(), words.iter().copied().max());
        match self.descriptor.physical_type() {
            Physical::INT32 => {
                Statistics::int32(least.map(|word| word as i32), most.map(|word| word as i32), None, nulls, false)
            }
            _ => Statistics::int64(least, most, None, nulls, false),
        }
    }

    fn texts(&self) -> Result<Encoded> {
        let mut runs = Vec::new();
        for array in self.arrays {
            let Values::Bytes(texts) = Cells::of(array).values else { continue };
            each_valid_run(array, |rows| {
                runs.push(Texts { offsets: &texts.offsets[rows.start..=rows.end], data: texts.data })
            });
        }
        let content = Some(runs.iter().map(|run| run.all().len() as i64).sum());
        let plain = |text: &[u8], out: &mut Vec<u8>| {
            out.extend_from_slice(&(text.len() as u32).to_le_bytes());
            out.extend_from_slice(text);
        };
        let Some((distinct, indices)) = dictionary::of_texts(&runs) else {
            let page = |array: &dyn Array, out: &mut Vec<u8>| {
                let Values::Bytes(texts) = Cells::of(array).values else { return };
                each_valid_run(array, |rows| rows.for_each(|row| plain(texts.get(row), out)));
            };
            let all = runs.iter().flat_map(|run| (0..run.offsets.len() - 1).map(|row| run.get(row)));
            return self.plain_pages(page, self.text_bounds(all), content);
        };
        let mut entries = Vec::new();
        distinct.iter().for_each(|text| plain(text, &mut entries));
        self.dictionary_pages((entries, distinct.len()), &indices, self.text_bounds(distinct.iter().copied()), content)
    }

    fn text_bounds<'t>(&self, texts: impl Iterator<Item = &'t [u8]>) -> Statistics {
        // The first bytes nearly always decide, which spares the call.
        let is_before = |a: &[u8], b: &[u8]| a.first() < b.first() || (a.first() == b.first() && a < b);
        let widen = |(least, most): (&'t [u8], &'t [u8]), (text, _)| {
            (if is_before(text, least) { text } else { least }, if is_before(most, text) { text } else { most })
        };
        let bounds = texts
            .map(|text| (text, text))
            .reduce(widen)
            .filter(|(least, most)| least.len().max(most.len()) <= MAX_BOUND_BYTES);
        let (least, most) =
            bounds.map(|(least, most)| (ByteArray::from(least.to_vec()), ByteArray::from(most.to_vec()))).unzip();
        Statistics::byte_array(least, most, None, Some(self.nulls), false)
    }

    fn dictionary_pages(
        &self,
        (entries, count): (Vec<u8>, usize),
        indices: &[u16],
        bounds: Statistics,
        content: Option<i64>,
    ) -> Result<Encoded> {
        let mut pages = Pages::new();
        pages.write(&entries, |buf| Page::DictionaryPage {
            buf,
            num_values: count as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        let data_offset = pages.out.bytes_written() as i64;
        let mut values = Vec::with_capacity(indices.len() * 2);
        hybrid::write_indices(indices, count, &mut values);
        pages.write_data(self.arrays, &values, Encoding::RLE_DICTIONARY)?;
        self.close(pages, Some(data_offset), bounds, content)
    }

    /// `write` appends one array's values, and is called for the arrays in order.
    fn plain_pages(
        &self,
        mut write: impl FnMut(&dyn Array, &mut Vec<u8>),
        bounds: Statistics,
        content: Option<i64>,
    ) -> Result<Encoded> {
        let (mut pages, mut values, mut first) = (Pages::new(), Vec::new(), 0);
        for (index, array) in self.arrays.iter().enumerate() {
            write(array, &mut values);
            if values.len() >= PAGE_BYTES / 2 || index + 1 == self.arrays.len() {
                pages.write_data(&self.arrays[first..=index], &values, Encoding::PLAIN)?;
                values.clear();
                first = index + 1;
            }
        }
        self.close(pages, None, bounds, content)
    }

    /// `data_offset` is given if a dictionary comes first.
    fn close(
        &self,
        pages: Pages,
        data_offset: Option<i64>,
        bounds: Statistics,
        content: Option<i64>,
    ) -> Result<Encoded> {
        let rows: usize = self.arrays.iter().map(|array| array.len()).sum();
        let bytes = pages.out.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(Compression::SNAPPY)
            .set_encodings(
                [Encoding::PLAIN, Encoding::RLE]
                    .into_iter()
                    .chain(data_offset.map(|_| Encoding::RLE_DICTIONARY))
                    .collect(),
            )
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(pages.uncompressed as i64)
            .set_dictionary_page_offset(data_offset.map(|_| 0))
            .set_data_page_offset(data_offset.unwrap_or(0))
            .set_statistics(bounds)
            .set_unencoded_byte_array_data_bytes(content)
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
        Ok((
            bytes.into(),
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}

struct Pages {
    out: TrackedWrite<Vec<u8>>,
    uncompressed: usize,
    snappy: snap::raw::Encoder,
}

impl Pages {
    fn new() -> Self {
        Self { out: TrackedWrite::new(Vec::new()), uncompressed: 0, snappy: snap::raw::Encoder::new() }
    }

    fn write(&mut self, body: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let compressed = self.snappy.compress_vec(body).map_err(|error| ParquetError::External(error.into()))?;
        let written = SerializedPageWriter::new(&mut self.out)
            .write_page(CompressedPage::new(page(compressed.into()), body.len()))?;
        self.uncompressed += written.uncompressed_size;
        Ok(())
    }

    /// A page is the length of its definition levels, those levels, and the values.
    fn write_data(&mut self, arrays: &[&ArrayRef], values: &[u8], encoding: Encoding) -> Result<()> {
        let rows: usize = arrays.iter().map(|array| array.len()).sum();
        let mut levels = Vec::new();
        if arrays.iter().all(|array| array.null_count() == 0) {
            hybrid::write_repeated(1, rows, 1, &mut levels);
        } else {
            let mut valid = BooleanBufferBuilder::new(rows);
            for array in arrays {
                match array.nulls() {
                    Some(nulls) => valid.append_buffer(nulls.inner()),
                    None => valid.append_n(array.len(), true),
                }
            }
            hybrid::write_bits(valid.as_slice(), &mut levels);
        }
        let body = [&(levels.len() as u32).to_le_bytes()[..], &levels, values].concat();
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        self.write(&body, |buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics: None,
        })
    }
}
