//! Numbers the distinct values of a column chunk, and gives up where they are too many to save anything.

use std::hash::BuildHasher;

use rowlift_core::values::Texts;

const MAX_ENTRIES: usize = 1 << 15;
const MAX_TEXT_BYTES: usize = 1 << 20;
const FREE: u16 = u16::MAX;

fn entry_limit(values: usize) -> usize {
    (values / 2).clamp(16, MAX_ENTRIES)
}

/// The distinct values in order of appearance, and each value's index among them.
pub fn of_words(words: &[i64]) -> Option<(Vec<i64>, Vec<u16>)> {
    let (limit, mut distinct, mut indices) = (entry_limit(words.len()), Vec::new(), vec![0; words.len()]);
    // A value within 2^15 of the first has a slot of its own, so small integers need no hashing.
    let base = words.first()?.wrapping_sub(1 << 15);
    let all_near = words.iter().fold(0, |far, word| far | word.wrapping_sub(base) as u64) < 1 << 16;
    if all_near && words.len() > 1000 {
        let mut slots: Box<[u16; 1 << 16]> = vec![FREE; 1 << 16].try_into().ok()?;
        for (word, index) in words.iter().zip(&mut indices) {
            let slot = &mut slots[word.wrapping_sub(base) as u16 as usize];
            if *slot == FREE {
                *slot = add(&mut distinct, *word, limit)?;
            }
            *index = *slot;
        }
    } else {
        let mut table = Table::new(limit);
        for (word, index) in words.iter().zip(&mut indices) {
            *index = table
                .find(*word as u64, |_| true)
                .or_else(|| Some(table.insert(*word as u64, add(&mut distinct, *word, limit)?)))?;
        }
    }
    Some((distinct, indices))
}

pub fn of_texts<'t>(runs: &[Texts<'t>]) -> Option<(Vec<&'t [u8]>, Vec<u16>)> {
    let count: usize = runs.iter().map(|run| run.offsets.len() - 1).sum();
    let (limit, mut distinct, mut bytes) = (entry_limit(count), Vec::<&[u8]>::new(), 0);
    let (mut table, mut indices) = (Table::new(limit), vec![0; count]);
    let (hasher, mut unfilled) = (foldhash::fast::FixedState::default(), indices.iter_mut());
    for run in runs {
        for (bounds, index) in run.offsets.windows(2).zip(&mut unfilled) {
            let (start, length) = (bounds[0] as usize, (bounds[1] - bounds[0]) as usize);
            let text = &run.data[start..start + length];
            // A short text with its length is its own key. A longer one's key is a hash, with a length that no short one has.
            let key = match run.data[start..].first_chunk() {
                _ if length > 7 => hasher.hash_one(text) | 0xFF << 56,
                Some(word) => u64::from_le_bytes(*word) & ((1 << (8 * length)) - 1) | (length as u64) << 56,
                None => text.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) | (length as u64) << 56,
            };
            *index = table.find(key, |entry| length <= 7 || distinct[entry as usize] == text).or_else(|| {
                bytes += length;
                Some(table.insert(key, add(&mut distinct, text, limit).filter(|_| bytes <= MAX_TEXT_BYTES)?))
            })?;
        }
    }
    (count > 0).then_some((distinct, indices))
}

fn add<T>(distinct: &mut Vec<T>, value: T, limit: usize) -> Option<u16> {
    distinct.push(value);
    (distinct.len() <= limit).then(|| (distinct.len() - 1) as u16)
}

/// Open addressing, at most a quarter full, so that a lookup seldom takes a second step.
struct Table {
    slots: Vec<u16>,
    keys: Vec<u64>,
}

impl Table {
    fn new(limit: usize) -> Self {
        Self { slots: vec![FREE; (limit * 4).next_power_of_two()], keys: Vec::new() }
    }

    #[inline(always)]
    fn probes(&self, key: u64) -> impl Iterator<Item = usize> + use<> {
        let product = u128::from(key) * 0x9E37_79B9_7F4A_7C15;
        let (start, mask) =
            (((product >> 64) as u64 ^ (product as u64).rotate_left(20)) as usize, self.slots.len() - 1);
        (0..).map(move |step| start.wrapping_add(step) & mask)
    }

    #[inline(always)]
    fn find(&self, key: u64, is_same: impl Fn(u16) -> bool) -> Option<u16> {
        let entries = self.probes(key).map(|slot| self.slots[slot]);
        entries.take_while(|&entry| entry != FREE).find(|&entry| self.keys[entry as usize] == key && is_same(entry))
    }

    /// Entries are inserted in the order of their numbers.
    #[cold]
    fn insert(&mut self, key: u64, entry: u16) -> u16 {
        let slot = self.probes(key).find(|&slot| self.slots[slot] == FREE).expect("the table is never full");
        self.slots[slot] = entry;
        self.keys.push(key);
        entry
    }
}
