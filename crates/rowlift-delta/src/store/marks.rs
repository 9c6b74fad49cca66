//! Brings what was decided by key back into the order of the rows.

use std::collections::VecDeque;

use rowlift_core::Result;

use super::Position;
use super::buckets::Buckets;

/// What to do with a row. The meaning of the action and its argument is the caller's.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub position: Position,
    pub action: u64,
    pub argument: u64,
}

/// The marks of one side.
pub struct Marks {
    buckets: Buckets<3>,
    chunks_per_bucket: usize,
}

impl Marks {
    pub fn new(chunks: usize, memory: usize) -> Self {
        let buckets = Buckets::new(memory / 16);
        Self { chunks_per_bucket: chunks.div_ceil(buckets.count()).max(1), buckets }
    }

    pub fn add(&self, marks: &[Mark]) -> Result<()> {
        let record = |mark: &Mark| {
            (mark.position.chunk() / self.chunks_per_bucket, [mark.position.0, mark.action, mark.argument])
        };
        self.buckets.add(marks.iter().map(record))
    }

    /// The marks of each chunk in turn, in the order of its rows. After the last come only empty lists.
    pub fn by_chunk(&self) -> impl Iterator<Item = Result<Vec<Mark>>> + Send {
        let mut waiting = VecDeque::new();
        (0..).map(move |chunk: usize| {
            let bucket = chunk / self.chunks_per_bucket;
            if chunk.is_multiple_of(self.chunks_per_bucket) && bucket < self.buckets.count() {
                let mark =
                    |&[position, action, argument]: &[u64; 3]| Mark { position: Position(position), action, argument };
                self.buckets.read(bucket, |block| waiting.extend(block.iter().map(mark)))?;
                waiting.make_contiguous().sort_unstable_by_key(|mark| (mark.position, mark.argument));
            }
            let count = waiting.partition_point(|mark| mark.position.chunk() == chunk);
            Ok(waiting.drain(..count).collect())
        })
    }
}
