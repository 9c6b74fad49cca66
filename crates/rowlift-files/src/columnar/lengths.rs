//! Checks the lengths that a file declares before the libraries allocate by them, since a failed allocation aborts.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use arrow_ipc::CompressionType;
use parquet::file::metadata::RowGroupMetaData;
use rowlift_core::{Error, Result};

use super::thrift;
use crate::limits;

fn damaged(what: &str) -> Error {
    Error::new(format!("the file is damaged: {what} has an impossible length"))
}

fn require(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged(what)) }
}

/// A size that the file allows may still be more than this process can have.
fn check_memory(bytes: u64, what: &str) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    if bytes > limits::ROW_BYTES as u64
        && !usize::try_from(bytes).is_ok_and(|bytes| probe.try_reserve_exact(bytes).is_ok())
    {
        return Err(Error::new(format!("{what} needs {} MB, which is more memory than there is", bytes >> 20))
            .fix("check whether the file is damaged, or write it again in smaller batches"));
    }
    std::hint::black_box(probe);
    Ok(())
}

struct Stored {
    file: BufReader<File>,
    size: u64,
}

impl Stored {
    fn new(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), file: BufReader::with_capacity(512, file) })
    }

    /// The end of a range that lies within the file.
    fn end_of(&self, start: i64, length: i64, what: &str) -> Result<i64> {
        let end = start.checked_add(length).filter(|&end| start >= 0 && length >= 0 && end as u64 <= self.size);
        end.ok_or_else(|| damaged(what))
    }

    fn bytes(&mut self, start: i64, length: i64, what: &str) -> Result<Vec<u8>> {
        self.end_of(start, length, what)?;
        check_memory(length as u64, what)?;
        let mut bytes = vec![0; length as usize];
        self.file.seek(SeekFrom::Start(start as u64))?;
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self, start: i64, what: &str) -> Result<[u8; N]> {
        self.bytes(start, N as i64, what)?.try_into().map_err(|_| damaged(what))
    }

    /// Both formats end with a footer, its length and their magic word. A file without the word has no footer.
    fn footer(&mut self, magic: &[u8]) -> Result<Option<Vec<u8>>> {
        let end = self.size as i64 - magic.len() as i64 - 4;
        if end < 0 || self.bytes(end + 4, magic.len() as i64, "the footer")? != magic {
            return Ok(None);
        }
        let length = i32::from_le_bytes(self.array(end, "the footer")?).into();
        self.bytes(end - length, length, "the footer").map(Some)
    }

    /// Checks the Arrow message at `start`, and returns where the next one starts unless the stream ends here.
    fn arrow_message(&mut self, mut start: i64) -> Result<Option<i64>> {
        const CONTINUATION: [u8; 4] = [0xFF; 4];
        start += if self.array(start, "a message")? == CONTINUATION { 4 } else { 0 };
        let length = i32::from_le_bytes(self.array(start, "a message")?).into();
        if length == 0 {
            return Ok(None);
        }
        let header = self.bytes(start + 4, length, "a message")?;
        let message = arrow_ipc::root_as_message(&header).map_err(|_| damaged("a part of a message"))?;
        let body = start + 4 + length;
        let end = self.end_of(body, message.bodyLength(), "a batch")?;
        let mut memory = message.bodyLength() as u64;
        if let Some(batch) = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data()) {
            let mut counts = batch.nodes().into_iter().flatten().map(|node| node.length()).chain([batch.length()]);
            require(counts.all(|count| (0..=i32::MAX.into()).contains(&count)), "a column")?;
            for buffer in batch.buffers().into_iter().flatten() {
                let buffer_end = self.end_of(buffer.offset(), buffer.length(), "a buffer")?;
                require(buffer_end <= message.bodyLength(), "a buffer")?;
                if let Some(compression) = batch.compression().filter(|_| buffer.length() >= 8) {
                    let best_ratio = if compression.codec() == CompressionType::LZ4_FRAME { 256 } else { 1 << 15 };
                    let unpacked = i64::from_le_bytes(self.array(body + buffer.offset(), "a buffer")?);
                    require(unpacked / best_ratio <= buffer.length(), "a compressed buffer")?;
                    memory = memory.saturating_add(unpacked.max(0) as u64);
                }
            }
        }
        check_memory(memory, "a batch")?;
        Ok(Some(end))
    }
}

pub fn check_arrow(file: File) -> Result<()> {
    let mut stored = Stored::new(file)?;
    if stored.size < 6 || stored.array(0, "the file")? != *b"ARROW1" {
        let mut next = Some(0);
        while let Some(start) = next.filter(|&start| (start as u64) < stored.size) {
            next = stored.arrow_message(start)?;
        }
        return Ok(());
    }
    let footer = stored.footer(b"ARROW1")?.ok_or_else(|| Error::new("the Arrow file has no footer"))?;
    let footer = arrow_ipc::root_as_footer(&footer).map_err(|_| damaged("a part of the footer"))?;
    for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
        let body = stored.end_of(block.offset(), block.metaDataLength().into(), "a message")?;
        let end = stored.end_of(body, block.bodyLength(), "a batch")?;
        require(stored.arrow_message(block.offset())? == Some(end), "a batch")?;
    }
    Ok(())
}

pub fn check_parquet_footer(file: File) -> Result<()> {
    const VALUE_WIDTH: [i64; 2] = [2, 2];
    const CHILD_COUNT: [i64; 2] = [2, 5];
    let Some(footer) = Stored::new(file)?.footer(b"PAR1")? else { return Ok(()) };
    let mut fits = true;
    let walked = thrift::walk(&mut &footer[..], &mut |path, value| {
        fits &= path != VALUE_WIDTH || value <= limits::ROW_BYTES as i64;
        fits &= path != CHILD_COUNT || value <= footer.len() as i64;
    });
    require(walked.is_ok() && fits, "a part of the footer")
}

pub fn check_parquet_pages(file: File, group: &RowGroupMetaData) -> Result<()> {
    let mut stored = Stored::new(file)?;
    for column in group.columns() {
        let mut start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        let end = stored.end_of(start, column.compressed_size(), "a column")?;
        while start < end {
            let (mut unpacked, mut packed, mut dictionary_values) = (0, 0, 0);
            stored.file.seek(SeekFrom::Start(start as u64))?;
            let mut rest = stored.file.by_ref().take((end - start) as u64);
            let walked = thrift::walk(&mut rest, &mut |path, value| match path {
                [2] => unpacked = value,
                [3] => packed = value,
                [7, 1] => dictionary_values = value,
                _ => {}
            });
            let left = rest.limit() as i64;
            require(walked.is_ok() && (0..=left).contains(&packed), "a page")?;
            // Some writers misstate a column's size, so only a large page is held to it.
            require((0..=column.uncompressed_size().max(limits::ROW_BYTES as i64)).contains(&unpacked), "a page")?;
            require((0..=unpacked.max(packed).saturating_mul(8).max(1)).contains(&dictionary_values), "a dictionary")?;
            check_memory(unpacked as u64 + packed as u64, "a page")?;
            start = end - left + packed;
        }
    }
    Ok(())
}
