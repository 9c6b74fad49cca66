//! Digests of rows that depend on their values, and not on their types or spellings.

mod canonical;
mod lens;

use std::hash::{BuildHasher, RandomState};

use rowlift_core::{Batch, Result};

pub use self::lens::{Lens, unquoted};

/// The secret constants of `LANES` independent hashes of 64 bits. They are drawn anew in every run, so no input can
/// be made to collide.
#[derive(Clone, Copy)]
pub struct Seeds<const LANES: usize> {
    start: [u64; LANES],
    word: [u64; LANES],
    null: [u64; LANES],
}

#[inline(always)]
fn folded_product(a: u64, b: u64) -> u64 {
    let product = a as u128 * b as u128;
    product as u64 ^ (product >> 64) as u64
}

impl<const LANES: usize> Seeds<LANES> {
    pub fn random() -> Self {
        let draw = || std::array::from_fn(|lane| RandomState::new().hash_one(lane) | 1 << 63 | 1);
        Self { start: draw(), word: draw(), null: draw() }
    }

    /// A digest of each row's cells in these columns, worked out a column at a time.
    pub fn digest(&self, batch: &Batch, columns: &[(usize, Lens)]) -> Result<Vec<[u64; LANES]>> {
        let mut digests = vec![self.start; batch.rows];
        for (position, lens) in columns {
            lens.absorb(&batch.columns[*position], self, &mut digests)?;
        }
        // One round leaves neighbouring integers too alike to be dealt into buckets by.
        digests.iter_mut().for_each(|digest| self.add_word(digest, 0));
        Ok(digests)
    }

    #[inline(always)]
    fn add_word(&self, digest: &mut [u64; LANES], word: u64) {
        *digest = std::array::from_fn(|lane| folded_product(digest[lane] ^ word, self.word[lane]));
    }

    #[inline(always)]
    fn add_null(&self, digest: &mut [u64; LANES]) {
        *digest = std::array::from_fn(|lane| folded_product(digest[lane], self.null[lane]));
    }

    #[inline(always)]
    fn add_wide(&self, digest: &mut [u64; LANES], value: i128) {
        self.add_word(digest, value as u64);
        self.add_word(digest, (value >> 64) as u64);
    }

    /// Adds `data[start..end]`. The first word tells the length, so that cells cannot run into each other.
    #[inline(always)]
    fn add_bytes(&self, digest: &mut [u64; LANES], data: &[u8], start: usize, end: usize) {
        let length = end - start;
        if length < 8 {
            let word = match data[start..].first_chunk() {
                Some(block) => u64::from_le_bytes(*block) & ((1 << (8 * length)) - 1),
                None => data[start..end].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            return self.add_word(digest, word | (length as u64) << 56);
        }
        self.add_word(digest, !(length as u64));
        for block in data[start..end - 1].as_chunks().0.iter().chain(data[..end].last_chunk()) {
            self.add_word(digest, u64::from_le_bytes(*block));
        }
    }
}
