//! An immutable tree of blocks, in memory or in a file. In a file a checksum follows each block.
//!
//! An inner block has an entry for each block below it: a key that is above all in the blocks before and no greater
//! than any in its own, that block's offset as the weight, and its length as the value.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use rowlift_core::Result;

use crate::block::{Block, take_number};
use crate::filter;
use crate::folder::{RunFile, damaged};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Span {
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Outline {
    /// It is the last thing in the run.
    pub root: Span,
    /// The count of blocks on the way to an entry.
    pub depth: u64,
    pub entries: u64,
    pub filter: Span,
}

pub enum Home {
    Memory(Bytes),
    File(RunFile),
}

pub struct Run {
    pub home: Home,
    pub outline: Outline,
    /// Read when it is first needed.
    filter: OnceLock<Bytes>,
}

impl Run {
    pub fn new(home: Home, outline: Outline) -> Run {
        Run { home, outline, filter: OnceLock::new() }
    }

    pub fn size(&self) -> u64 {
        self.outline.root.offset + self.outline.root.length
    }

    pub fn file(&self) -> Option<&RunFile> {
        if let Home::File(file) = &self.home { Some(file) } else { None }
    }

    /// The bytes that it takes in memory.
    pub fn held(&self) -> usize {
        if let Home::Memory(bytes) = &self.home { bytes.len() } else { 0 }
    }

    fn read(&self, Span { offset, length }: Span) -> Result<Bytes> {
        let file = match &self.home {
            Home::Memory(bytes) => return Ok(bytes.slice(offset as usize..(offset + length) as usize)),
            Home::File(file) => file,
        };
        let mut bytes = vec![0; length as usize + 4];
        file.read_at(&mut bytes, offset)?;
        let (block, checksum) = bytes.split_at(length as usize);
        if crc32fast::hash(block).to_le_bytes() != checksum {
            return Err(damaged(&file.path));
        }
        let mut bytes = Bytes::from(bytes);
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    pub fn may_hold(&self, hash: u64) -> Result<bool> {
        if self.outline.filter.length > 0 && self.filter.get().is_none() {
            self.filter.set(self.read(self.outline.filter)?).ok();
        }
        Ok(self.filter.get().is_none_or(|filter| filter::may_hold(filter, hash)))
    }
}

#[derive(Default)]
struct Level {
    span: Span,
    block: Block,
    index: usize,
}

/// A place in one run. It keeps the blocks on its way, so keys that are sought in order share their reads.
pub struct Reader {
    pub run: Arc<Run>,
    /// From the root down, without the leaf.
    path: Vec<Level>,
    leaf: Level,
    key: Range<usize>,
    pub weight: i64,
}

impl Reader {
    /// It stands nowhere until the first `seek`.
    pub fn new(run: Arc<Run>) -> Reader {
        let path = (1..run.outline.depth).map(|_| Level::default()).collect();
        Reader { run, path, leaf: Level::default(), key: 0..0, weight: 0 }
    }

    #[inline]
    pub fn is_at_entry(&self) -> bool {
        self.leaf.index < self.leaf.block.count
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.leaf.block.bytes[self.key.clone()]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.leaf.block.bytes[self.key.end..self.leaf.block.end(self.leaf.index)]
    }

    /// Goes to the first entry whose key is no less.
    pub fn seek(&mut self, key: &[u8]) -> Result<()> {
        let Level { block, index, .. } = &self.leaf;
        let is_ahead_in_leaf = self.is_at_entry() && self.key() <= key && key <= block.key(block.count - 1);
        let low = if is_ahead_in_leaf { *index } else { self.descend(0, key).map(|()| 0)? };
        self.leaf.index = self.leaf.block.partition(low, |own| own < key);
        self.arrive()
    }

    #[inline]
    pub fn step(&mut self) -> Result<()> {
        self.leaf.index += 1;
        self.arrive()
    }

    /// Loads the blocks from a depth down that lead to a key.
    fn descend(&mut self, from: usize, key: &[u8]) -> Result<()> {
        for depth in from..=self.path.len() {
            let span = depth.checked_sub(1).map_or(self.run.outline.root, |above| {
                let Level { block, index, .. } = &self.path[above];
                let (key, offset) = block.entry(*index);
                Span { offset: offset as u64, length: take_number(&block.bytes, &mut { key.end }) }
            });
            let is_inner = depth < self.path.len();
            let level = self.path.get_mut(depth).unwrap_or(&mut self.leaf);
            if level.span != span {
                (level.block, level.span) = (Block::new(self.run.read(span)?), span);
            }
            level.index = if is_inner && !key.is_empty() { level.block.partition(1, |own| own <= key) - 1 } else { 0 };
        }
        Ok(())
    }

    /// Goes on to the next leaf if this one has ended.
    #[inline]
    fn arrive(&mut self) -> Result<()> {
        if !self.is_at_entry() {
            let has_more = |level: &Level| level.index + 1 < level.block.count;
            let Some(depth) = self.path.iter().rposition(has_more) else { return Ok(()) };
            self.path[depth].index += 1;
            self.descend(depth + 1, &[])?;
        }
        (self.key, self.weight) = self.leaf.block.entry(self.leaf.index);
        Ok(())
    }
}
