//! Builds a run from entries that come in order.

use std::io::Write;

use rowlift_core::{At, Result};

use crate::block::{BlockBuilder, put_number};
use crate::filter;
use crate::folder::{Folder, RunFile};
use crate::run::{Home, Outline, Run, Span};

/// A look-up reads and checks a whole block, so blocks are small.
const BLOCK_BYTES: usize = 2048;
const BUFFER_BYTES: usize = 1 << 18;

#[derive(Default)]
struct OpenBlock {
    builder: BlockBuilder,
    /// Its key in the block above.
    separator: Vec<u8>,
}

#[derive(Default)]
pub struct Writer {
    buffer: Vec<u8>,
    /// With the count of bytes that it has got.
    file: Option<(RunFile, u64)>,
    leaf: OpenBlock,
    /// From the lowest up.
    inner: Vec<OpenBlock>,
    entries: u64,
    filter: Vec<u8>,
}

impl Writer {
    /// With no `filtered_keys` it has no filter.
    pub fn in_memory(bytes: usize, filtered_keys: usize) -> Writer {
        Writer { buffer: Vec::with_capacity(bytes), filter: filter::for_keys(filtered_keys), ..Writer::default() }
    }

    pub fn in_file(folder: &Folder, filtered_keys: usize) -> Result<Writer> {
        let (number, file) = folder.create()?;
        let fits = filtered_keys * filter::BYTES_PER_KEY <= folder.filter_bytes;
        Ok(Writer {
            file: Some((RunFile { number, path: folder.path_of(number), file, is_listed: false.into() }, 0)),
            ..Writer::in_memory(BUFFER_BYTES + 2 * BLOCK_BYTES, if fits { filtered_keys } else { 0 })
        })
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], weight: i64, value: &[u8]) -> Result<()> {
        if weight == 0 && value.is_empty() {
            return Ok(());
        }
        if self.leaf.builder.size() >= BLOCK_BYTES {
            let shared = self.leaf.builder.last_key().iter().zip(key).take_while(|(a, b)| a == b).count();
            self.close(0, key[..=shared].into())?;
        }
        self.leaf.builder.push(key, weight, value);
        self.entries += 1;
        if !self.filter.is_empty() {
            filter::add(&mut self.filter, filter::hash(key));
        }
        Ok(())
    }

    /// Ends what was added to the buffer from `start` on.
    fn seal(&mut self, start: usize) -> Result<Span> {
        let mut span = Span { offset: start as u64, length: (self.buffer.len() - start) as u64 };
        if let Some((_, written)) = &self.file {
            span.offset += written;
            let checksum = crc32fast::hash(&self.buffer[start..]);
            self.buffer.extend_from_slice(&checksum.to_le_bytes());
        }
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(span)
    }

    fn flush(&mut self) -> Result<()> {
        if let Some((RunFile { file, path, .. }, written)) = &mut self.file {
            file.write_all(&self.buffer).at(path.display())?;
            *written += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes the open block at a height, and gives it with its separator.
    fn write(&mut self, height: usize, next_separator: Vec<u8>) -> Result<(Span, Vec<u8>)> {
        let (start, block) =
            (self.buffer.len(), height.checked_sub(1).map_or(&mut self.leaf, |at| &mut self.inner[at]));
        block.builder.finish(&mut self.buffer);
        let separator = std::mem::replace(&mut block.separator, next_separator);
        Ok((self.seal(start)?, separator))
    }

    /// Writes the open block at a height, and enters it above.
    fn close(&mut self, height: usize, next_separator: Vec<u8>) -> Result<()> {
        let (span, separator) = self.write(height, next_separator)?;
        if self.inner.len() == height {
            self.inner.push(OpenBlock::default());
        }
        // However long its keys are, a level must have fewer blocks than the one below.
        let above = &self.inner[height].builder;
        if above.size() >= BLOCK_BYTES && above.count() >= 4 {
            self.close(height + 1, separator.clone())?;
        }
        let mut length = Vec::new();
        put_number(span.length, &mut length);
        self.inner[height].builder.push(&separator, span.offset as i64, &length);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Option<Run>> {
        if self.entries == 0 {
            return Ok(None);
        }
        let start = self.buffer.len();
        self.buffer.append(&mut self.filter);
        let (filter, mut height) = (self.seal(start)?, 0);
        while height < self.inner.len() {
            self.close(height, Vec::new())?;
            height += 1;
        }
        let (root, _) = self.write(height, Vec::new())?;
        self.flush()?;
        let home = match self.file {
            Some((file, _)) => Home::File(file),
            None => Home::Memory(self.buffer.into_boxed_slice().into()),
        };
        Ok(Some(Run::new(home, Outline { root, depth: height as u64 + 1, entries: self.entries, filter })))
    }
}
