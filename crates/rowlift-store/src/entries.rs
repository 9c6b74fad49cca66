//! Entries on their way into the store, in any order.

use rowlift_core::Result;

use crate::run::Run;
use crate::writer::Writer;

#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    items: Vec<Item>,
    has_values: bool,
}

struct Item {
    /// The key's first bytes, which settle most comparisons.
    head: [u64; 2],
    start: usize,
    key_length: u32,
    value_length: u32,
    weight: i64,
}

impl Entries {
    #[inline]
    pub fn push(&mut self, key: &[u8], weight: i64, value: &[u8]) {
        self.push_parts(&[key], weight, &[value]);
    }

    /// The key and the value are their parts joined.
    #[inline]
    pub fn push_parts(&mut self, key: &[&[u8]], weight: i64, value: &[&[u8]]) {
        let start = self.bytes.len();
        key.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let key = &self.bytes[start..];
        let head = key.first_chunk().copied().unwrap_or_else(|| {
            let mut head = [0; 16];
            head[..key.len()].copy_from_slice(key);
            head
        });
        let (head, key_length) = (u128::from_be_bytes(head), key.len());
        value.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let value_length = (self.bytes.len() - start - key_length) as u32;
        self.has_values |= value_length > 0;
        let head = [(head >> 64) as u64, head as u64];
        self.items.push(Item { head, start, key_length: key_length as u32, value_length, weight });
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.items.len() * size_of::<Item>()
    }

    pub(crate) fn take_run(&mut self) -> Result<Option<Run>> {
        let Entries { bytes, items, has_values } = self;
        let key = |item: &Item| &bytes[item.start..][..item.key_length as usize];
        let head = |item: &Item| u128::from(item.head[0]) << 64 | u128::from(item.head[1]);
        items.sort_unstable_by(|a, b| head(a).cmp(&head(b)).then_with(|| (key(a), a.start).cmp(&(key(b), b.start))));
        // Only maps are looked up by whole keys.
        let mut writer = Writer::in_memory(bytes.len() + 10 * items.len(), if *has_values { items.len() } else { 0 });
        for same in items.chunk_by(|a, b| a.head == b.head && key(a) == key(b)) {
            let last = &same[same.len() - 1];
            let value = &bytes[last.start + last.key_length as usize..][..last.value_length as usize];
            writer.push(key(last), same.iter().map(|item| item.weight).sum(), value)?;
        }
        bytes.clear();
        items.clear();
        *has_values = false;
        writer.finish()
    }
}
