use std::ops::Range;

use arrow_buffer::ToByteSlice;
use parking_lot::Mutex;
use rowlift_core::Result;

use super::overflow::Overflow;

/// Records of `N` words, dealt into buckets that are read back one at a time.
pub struct Buckets<const N: usize> {
    all: Mutex<Vec<Bucket<N>>>,
    count: usize,
    block_records: usize,
    overflow: Overflow,
}

#[derive(Default)]
struct Bucket<const N: usize> {
    open: Vec<[u64; N]>,
    held: Vec<Vec<[u64; N]>>,
    written: Vec<Range<u64>>,
}

impl<const N: usize> Buckets<N> {
    /// A quarter of the memory is for the blocks that are being filled.
    pub fn new(memory: usize) -> Self {
        let count = (memory >> 15).clamp(16, 512);
        Self {
            all: Mutex::new((0..count).map(|_| Bucket::default()).collect()),
            count,
            block_records: (memory / 4 / count).clamp(512, 32 << 10) / size_of::<[u64; N]>(),
            overflow: Overflow::new(memory - memory / 4),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&self, records: impl IntoIterator<Item = (usize, [u64; N])>) -> Result<()> {
        let mut all = self.all.lock();
        for (bucket, record) in records {
            let bucket = &mut all[bucket];
            if bucket.open.len() == bucket.open.capacity() {
                self.make_room(bucket)?;
            }
            bucket.open.push(record);
        }
        Ok(())
    }

    #[cold]
    fn make_room(&self, bucket: &mut Bucket<N>) -> Result<()> {
        if bucket.open.len() < self.block_records {
            bucket.open.reserve_exact(self.block_records);
        } else if self.overflow.has_room_for(size_of_val(&bucket.open[..])) {
            bucket.held.push(std::mem::replace(&mut bucket.open, Vec::with_capacity(self.block_records)));
        } else {
            bucket.written.push(self.overflow.write(bucket.open.as_flattened().to_byte_slice())?);
            bucket.open.clear();
        }
        Ok(())
    }

    pub fn len_of(&self, bucket: usize) -> usize {
        let Bucket { open, held, written } = &self.all.lock()[bucket];
        open.len() + (held.len() + written.len()) * self.block_records
    }

    /// Shows a bucket's records, a block at a time and in no order. Only one thread may read a bucket.
    pub fn read(&self, number: usize, mut visit: impl FnMut(&[[u64; N]])) -> Result<()> {
        let bucket = std::mem::take(&mut self.all.lock()[number]);
        bucket.held.iter().chain([&bucket.open]).for_each(|block| visit(block));
        for extent in &bucket.written {
            let bytes = self.overflow.read(extent)?;
            let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
            visit(words.as_chunks().0);
        }
        self.all.lock()[number] = bucket;
        Ok(())
    }
}
