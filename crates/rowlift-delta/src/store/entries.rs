//! Brings together the rows that have the same key.

use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Chunks, Result};

use super::buckets::Buckets;
use crate::Budget;

/// A row's side, chunk and place in that chunk. Old rows sort before new ones, and each side in its own order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

impl Position {
    const NEW: u64 = 1 << 63;

    pub fn new(is_new: bool, chunk: u64, row: usize) -> Self {
        Self(if is_new { Self::NEW } else { 0 } | chunk << 32 | row as u64)
    }

    pub fn of<const N: usize>(entry: &[u64; N]) -> Self {
        Self(entry[2])
    }

    pub fn is_new(self) -> bool {
        self.0 >= Self::NEW
    }

    pub fn chunk(self) -> usize {
        ((self.0 & !Self::NEW) >> 32) as usize
    }

    pub fn row(self) -> usize {
        self.0 as u32 as usize
    }
}

/// An entry for each row: two words of its key's digest, its position, and whatever else decides its fate.
pub struct Entries<const N: usize> {
    buckets: Buckets<N>,
    budget: Budget,
}

/// Scales a digest down to one of `count` choices.
fn choose(digest: u64, count: usize) -> usize {
    ((digest as u128 * count as u128) >> 64) as usize
}

fn have_same_key<const N: usize>(a: &[u64; N], b: &[u64; N]) -> bool {
    a[0] == b[0] && a[1] == b[1]
}

impl<const N: usize> Entries<N> {
    pub fn new(budget: Budget) -> Self {
        Self { buckets: Buckets::new(budget.memory / 8 * 3), budget }
    }

    pub fn add(&self, entries: impl Iterator<Item = [u64; N]>) -> Result<()> {
        self.buckets.add(entries.map(|entry| (choose(entry[0], self.buckets.count()), entry)))
    }

    /// Gives `decide` each key's old and new entries, in the order of their rows. What it notes for some keys then
    /// goes to `collect`. `thin` may drop entries that cannot matter from sorted ones that crowd the memory.
    pub fn join<T: Default>(
        self,
        thin: impl Fn(&mut Vec<[u64; N]>) + Sync,
        decide: impl Fn(&[[u64; N]], &[[u64; N]], &mut T) + Sync,
        collect: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let most = (self.budget.memory / 8 / self.budget.jobs / size_of::<[u64; N]>()).max(1024);
        // Buckets that are too large are read several times, for a share of their keys each time. All have about as
        // many keys, so what one has beyond the median are repeats, which no sharing would divide.
        let mut lengths: Vec<usize> = (0..self.buckets.count()).map(|bucket| self.buckets.len_of(bucket)).collect();
        let shares = lengths.select_nth_unstable(self.buckets.count() / 2).1.div_ceil(most).max(1);
        let work = |feed: &mut Feed<usize>| {
            let (mut loaded, mut sorted) = (Vec::new(), Vec::new());
            while let Some((_, bucket)) = feed.take()? {
                for share in 0..shares {
                    let mut crowded = 2 * most;
                    loaded.clear();
                    self.buckets.read(bucket, |block| {
                        loaded.extend(block.iter().filter(|entry| choose(entry[1], shares) == share));
                        if loaded.len() > crowded {
                            loaded.sort_unstable();
                            thin(&mut loaded);
                            crowded = crowded.max(2 * loaded.len());
                        }
                    })?;
                    group(&loaded, &mut sorted);
                    let mut noted = T::default();
                    for entries in sorted.chunk_by(have_same_key) {
                        let old = entries.iter().take_while(|entry| !Position::of(entry).is_new()).count();
                        decide(&entries[..old], &entries[old..], &mut noted);
                    }
                    collect(noted)?;
                }
            }
            Ok(())
        };
        let filled = |_| -> Result<Chunks<usize>> {
            Ok(Box::new((0..self.buckets.count()).filter(|&bucket| self.buckets.len_of(bucket) > 0).map(Ok)))
        };
        pump::run(Shape { parts: 1, workers: self.budget.jobs, open_parts: 1 }, &filled, &work, &|| ())
    }
}

/// Puts the entries of each key together, in order. Digests are spread evenly, so one round of counting leaves only
/// a few entries in each slot to sort.
fn group<const N: usize>(entries: &[[u64; N]], grouped: &mut Vec<[u64; N]>) {
    let mask = entries.len().next_power_of_two() - 1;
    let slot = |entry: &[u64; N]| entry[0] as usize & mask;
    let mut starts = vec![0; mask + 1];
    entries.iter().for_each(|entry| starts[slot(entry)] += 1);
    starts.iter_mut().fold(0u32, |start, count| start + std::mem::replace(count, start));
    grouped.resize(entries.len(), [0; N]);
    for entry in entries {
        let next = &mut starts[slot(entry)];
        grouped[*next as usize] = *entry;
        *next += 1;
    }
    let order = |entry: &[u64; N]| (entry[0], entry[1], entry[2]);
    for run in grouped.chunk_by_mut(|a, b| slot(a) == slot(b)) {
        match run {
            [a, b] if order(a) > order(b) => std::mem::swap(a, b),
            [_] | [_, _] => {}
            _ => run.sort_unstable_by_key(order),
        }
    }
}
