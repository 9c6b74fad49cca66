//! Compares two sets of rows that are unsorted and may be far larger than memory.
//!
//! ```text
//! rows ─ digest ─▶ entries, by key ─ decide ─▶ marks, by position ─ read again ─▶ the rows that matter
//! ```
//!
//! The first pass keeps a few words for each row. Only the second touches rows as rows.

mod diff;
mod digest;
mod merge;
mod passes;
mod retype;
mod store;

pub use diff::{Change, Comparison, Difference, Kinds, OP_COLUMN, Operand, Sample, SampleRow};
pub use merge::{MergeOptions, MergingSink};

/// What a comparison may use.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub jobs: usize,
    /// In bytes.
    pub memory: usize,
}
