//! Reads several runs as one.

use std::sync::Arc;

use rowlift_core::Result;

use crate::filter;
use crate::run::{Reader, Run};

/// A tree at one moment. Later writes do not change it.
#[derive(Clone, Default)]
pub struct Runs {
    /// From the oldest on.
    all: Vec<Arc<Run>>,
    old: usize,
}

impl Runs {
    pub(crate) fn new(old: &[Arc<Run>], fresh: &[Arc<Run>]) -> Runs {
        Runs { all: [old, fresh].concat(), old: old.len() }
    }

    /// Runs may also cancel each other, so false proves nothing.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// No fewer than there are.
    pub fn entries(&self) -> u64 {
        self.all.iter().map(|run| run.outline.entries).sum()
    }

    /// A cursor that stands nowhere until its first `seek`.
    pub fn cursor(&self) -> Cursor {
        let readers = self.all.iter().cloned().map(Reader::new).collect();
        Cursor { readers, old: self.old, order: Vec::new(), same: 0, weights: [0, 0], is_placed: false }
    }

    /// A cursor at the first entry.
    pub fn scan(&self) -> Result<Cursor> {
        let mut cursor = self.cursor();
        cursor.seek(&[]).map(|()| cursor)
    }

    pub fn lookup(&self) -> Lookup {
        Lookup(self.all.iter().cloned().map(Reader::new).collect())
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'c> {
    pub key: &'c [u8],
    pub value: &'c [u8],
    /// The weights in the old runs and in the fresh.
    pub old: i64,
    pub fresh: i64,
}

impl Entry<'_> {
    pub fn weight(&self) -> i64 {
        self.old + self.fresh
    }
}

pub struct Cursor {
    readers: Vec<Reader>,
    old: usize,
    /// The readers that have not ended, by their keys, and the newer first.
    order: Vec<usize>,
    /// How many of them stand at the first key.
    same: usize,
    weights: [i64; 2],
    is_placed: bool,
}

impl Cursor {
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        let (newest, [old, fresh]) = (&self.readers[*self.order.first()?], self.weights);
        Some(Entry { key: newest.key(), value: newest.value(), old, fresh })
    }

    /// The entry, if its key starts so.
    #[inline]
    pub fn within(&self, prefix: &[u8]) -> Option<Entry<'_>> {
        self.entry().filter(|entry| entry.key.starts_with(prefix))
    }

    /// Goes forward to the first entry whose key is no less. It never goes back, unless it was rewound.
    pub fn seek(&mut self, key: &[u8]) -> Result<()> {
        let mut behind = self.order.iter().take_while(|&&reader| self.readers[reader].key() < key).count();
        if !std::mem::replace(&mut self.is_placed, true) {
            self.order = (0..self.readers.len()).collect();
            behind = self.order.len();
        }
        if behind == 0 { Ok(()) } else { self.shift(behind, |reader| reader.seek(key)).and_then(|()| self.arrive()) }
    }

    /// Seeks a key, and gives its entry if it has one.
    pub fn find(&mut self, key: &[u8]) -> Result<Option<Entry<'_>>> {
        self.seek(key)?;
        Ok(self.entry().filter(|entry| entry.key == key))
    }

    pub fn rewind(&mut self) {
        self.order.clear();
        self.is_placed = false;
    }

    #[inline]
    pub fn step(&mut self) -> Result<()> {
        self.shift(self.same, Reader::step)?;
        self.arrive()
    }

    /// Moves the first readers, and sorts them in again.
    #[inline]
    fn shift(&mut self, count: usize, go: impl Fn(&mut Reader) -> Result<()>) -> Result<()> {
        for mut place in (0..count).rev() {
            let moved = self.order[place];
            go(&mut self.readers[moved])?;
            if !self.readers[moved].is_at_entry() {
                self.order.remove(place);
                continue;
            }
            let key = self.readers[moved].key();
            while let Some(&next) = self.order.get(place + 1)
                && self.readers[next].key().cmp(key).then(moved.cmp(&next)).is_lt()
            {
                self.order.swap(place, place + 1);
                place += 1;
            }
        }
        Ok(())
    }

    /// Adds up the first key's weights, and passes over what has been cancelled.
    #[inline]
    fn arrive(&mut self) -> Result<()> {
        while let Some(&first) = self.order.first() {
            let newest = &self.readers[first];
            self.same =
                1 + self.order[1..].iter().take_while(|&&other| self.readers[other].key() == newest.key()).count();
            self.weights = [0, 0];
            for &reader in &self.order[..self.same] {
                self.weights[usize::from(reader >= self.old)] += self.readers[reader].weight;
            }
            if self.weights != [0, 0] || !newest.value().is_empty() {
                return Ok(());
            }
            self.shift(self.same, Reader::step)?;
        }
        self.same = 0;
        Ok(())
    }
}

/// Finds the values of a map. Keys may come in any order, and cost least in rising order.
pub struct Lookup(Vec<Reader>);

impl Lookup {
    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let hash = filter::hash(key);
        for (age, reader) in self.0.iter_mut().enumerate().rev() {
            // The oldest run has most keys, so its filter would take most memory and save little.
            if age == 0 || reader.run.may_hold(hash)? {
                reader.seek(key)?;
                if reader.is_at_entry() && reader.key() == key {
                    return Ok(Some(reader.value()).filter(|value| !value.is_empty()));
                }
            }
        }
        Ok(None)
    }
}
