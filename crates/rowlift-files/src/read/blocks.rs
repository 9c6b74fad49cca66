//! Cuts a text into blocks of whole rows. This is the only sequential step of reading a text file.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rowlift_core::{At, Error, Result};

use super::input::Input;
use crate::compression::Reader;
use crate::limits;

pub struct Block {
    pub text: Vec<u8>,
    pub first_line: u64,
    /// The bytes of text before it.
    pub offset: u64,
    pub is_last: bool,
    /// The stored bytes that this block stands for.
    pub weight: u64,
}

impl Block {
    /// Cuts the text down to the `wanted` lines, which rise, provided that it has exactly `lines`, all ended alike.
    pub fn keep_lines(&mut self, line_end: u8, lines: usize, wanted: &[usize]) -> bool {
        let unended = (self.text.last() != Some(&line_end)).then_some(self.text.len());
        let ends = memchr::memchr_iter(line_end, &self.text).map(|end| end + 1).chain(unended);
        let bounds: Vec<usize> = std::iter::once(0).chain(ends).collect();
        let other_end = if line_end == b'\n' { b'\r' } else { b'\n' };
        let is_alone = |at: usize| other_end == b'\n' || self.text.get(at + 1) != Some(&b'\n');
        if bounds.len() != lines + 1 || memchr::memchr_iter(other_end, &self.text).any(is_alone) {
            return false;
        }
        self.text = wanted.iter().map(|&line| &self.text[bounds[line]..bounds[line + 1]]).collect::<Vec<_>>().concat();
        true
    }
}

/// Knows where a format's rows end.
pub trait Boundaries {
    /// The end of the last whole row in `text`, which starts at a row.
    fn last_boundary(&self, text: &[u8]) -> Option<usize>;

    /// The byte that lines are counted by.
    fn line_end(&self) -> u8 {
        b'\n'
    }
}

pub struct Blocks {
    label: Arc<str>,
    reader: Reader,
    ended: bool,
    /// Text that is read and not yet handed out.
    pending: Vec<u8>,
    line: u64,
    offset: u64,
    consumed: Arc<AtomicU64>,
    finished: bool,
}

impl Blocks {
    pub fn open(input: &Input, encoding: Option<&str>) -> Result<Self> {
        let consumed = Arc::new(AtomicU64::new(0));
        let reader = input.text(encoding, consumed.clone())?;
        Ok(Self {
            label: input.label.clone(),
            reader,
            ended: false,
            pending: Vec::new(),
            line: 1,
            offset: 0,
            consumed,
            finished: false,
        })
    }

    /// At least `bytes` of the coming text, and whether that is all of it.
    pub fn peek(&mut self, bytes: usize) -> Result<(&[u8], bool)> {
        while !self.ended && self.pending.len() < bytes {
            // Growing by steps keeps a thousand tiny files from each claiming a whole block.
            let missing = (bytes - self.pending.len()).min(self.pending.capacity().max(1 << 13) * 8);
            self.pending.reserve_exact(missing);
            let count = self.reader.by_ref().take(missing as u64).read_to_end(&mut self.pending).at(&self.label)?;
            self.ended = count < missing;
        }
        Ok((&self.pending, self.ended))
    }

    /// Drops text that was peeked at.
    pub fn skip(&mut self, bytes: usize, line_end: u8) {
        self.line += count(line_end, &self.pending[..bytes]);
        self.offset += bytes as u64;
        self.pending.drain(..bytes);
    }

    /// The next block of about `bytes`. There is always a last block, though it may be empty.
    pub fn next(&mut self, boundaries: &dyn Boundaries, bytes: usize) -> Result<Option<Block>> {
        if self.finished {
            return Ok(None);
        }
        let mut window = bytes;
        let end = loop {
            let (text, ended) = self.peek(window + 1)?;
            if ended && text.len() <= window {
                break text.len();
            }
            if let Some(end) = boundaries.last_boundary(&text[..window]) {
                break end;
            }
            if window >= limits::ROW_BYTES {
                return Err(Error::new(format!("the row is longer than the limit of {} MB", limits::ROW_BYTES >> 20))
                    .at(format_args!("{}, line {}", self.label, self.line))
                    .fix("look there for a quote or bracket that is never closed"));
            }
            window = (window * 2).min(limits::ROW_BYTES);
        };
        self.finished = self.ended && end == self.pending.len();
        let mut rest = Vec::with_capacity(if self.ended { 0 } else { bytes + 1 });
        rest.extend_from_slice(&self.pending[end..]);
        let mut text = std::mem::replace(&mut self.pending, rest);
        text.truncate(end);
        let (first_line, offset) = (self.line, self.offset);
        self.offset += end as u64;
        self.line += count(boundaries.line_end(), &text);
        Ok(Some(Block {
            text,
            first_line,
            offset,
            is_last: self.finished,
            weight: self.consumed.swap(0, Ordering::Relaxed),
        }))
    }
}

pub fn count(byte: u8, text: &[u8]) -> u64 {
    memchr::memchr_iter(byte, text).count() as u64
}
