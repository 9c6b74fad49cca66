//! Some entries in order: each entry, then the start of each, then their count. Numbers are little-endian.
//!
//! An entry is the length of its key and its weight, both of variable size, then its key and its value.

use std::ops::Range;

use bytes::Bytes;

pub fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn take_number(bytes: &[u8], at: &mut usize) -> u64 {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = bytes[*at];
        *at += 1;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return number;
        }
        shift += 7;
    }
}

#[derive(Default)]
pub struct BlockBuilder {
    bytes: Vec<u8>,
    starts: Vec<u32>,
}

impl BlockBuilder {
    #[inline]
    pub fn push(&mut self, key: &[u8], weight: i64, value: &[u8]) {
        self.starts.push(self.bytes.len() as u32);
        put_number(key.len() as u64, &mut self.bytes);
        put_number(((weight << 1) ^ (weight >> 63)) as u64, &mut self.bytes);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + 4 * self.starts.len()
    }

    pub fn last_key(&self) -> &[u8] {
        self.starts.last().map_or(&[], |&start| &self.bytes[parse(&self.bytes, start as usize).0])
    }

    /// Appends the block, and starts another.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.bytes);
        self.starts.push(self.starts.len() as u32);
        self.starts.drain(..).for_each(|start| out.extend_from_slice(&start.to_le_bytes()));
    }
}

/// Where the key of an entry is, and its weight.
#[inline]
fn parse(bytes: &[u8], mut at: usize) -> (Range<usize>, i64) {
    let length = take_number(bytes, &mut at) as usize;
    let weight = take_number(bytes, &mut at);
    (at..at + length, (weight >> 1) as i64 ^ -((weight & 1) as i64))
}

#[derive(Default)]
pub struct Block {
    pub bytes: Bytes,
    pub count: usize,
    /// Where the starts are.
    table: usize,
}

impl Block {
    pub fn new(bytes: Bytes) -> Block {
        let count = bytes.last_chunk().map_or(0, |count| u32::from_le_bytes(*count) as usize);
        Block { count, table: bytes.len() - 4 * (count + 1), bytes }
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        self.bytes[self.table + 4 * index..].first_chunk().map_or(0, |start| u32::from_le_bytes(*start) as usize)
    }

    #[inline]
    pub fn entry(&self, index: usize) -> (Range<usize>, i64) {
        parse(&self.bytes, self.start(index))
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        &self.bytes[self.entry(index).0]
    }

    #[inline]
    pub fn end(&self, index: usize) -> usize {
        if index + 1 < self.count { self.start(index + 1) } else { self.table }
    }

    /// The first entry from `low` on whose key fails the test.
    #[inline]
    pub fn partition(&self, mut low: usize, test: impl Fn(&[u8]) -> bool) -> usize {
        let mut high = self.count;
        while low < high {
            let middle = (low + high) / 2;
            if test(self.key(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }
}
