//! A Bloom filter that keeps each key's bits in one word. It spares a look-up the runs that lack its key.

pub const BYTES_PER_KEY: usize = 2;

/// It is stored, so it cannot be a library's, which may change.
pub fn hash(key: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = key.as_chunks::<8>();
    let hash = words.iter().fold(0x243F_6A88_85A3_08D3, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    mix(mix(hash, rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte))), 0)
}

fn place(words: usize, hash: u64) -> (usize, u64) {
    let bits = (0..5).fold(0, |bits, turn| bits | 1 << (hash >> (6 * turn) & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

pub fn for_keys(count: usize) -> Vec<u8> {
    vec![0; (count * BYTES_PER_KEY).next_multiple_of(8)]
}

pub fn add(filter: &mut [u8], hash: u64) {
    let words = filter.as_chunks_mut::<8>().0;
    let (word, bits) = place(words.len(), hash);
    words[word] = (u64::from_le_bytes(words[word]) | bits).to_le_bytes();
}

/// An empty filter may hold anything.
pub fn may_hold(filter: &[u8], hash: u64) -> bool {
    let words = filter.as_chunks::<8>().0;
    let (word, bits) = place(words.len(), hash);
    words.get(word).is_none_or(|word| u64::from_le_bytes(*word) & bits == bits)
}
