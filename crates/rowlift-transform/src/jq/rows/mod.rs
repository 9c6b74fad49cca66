//! What `--jq` and `--exec` share: a source's rows become JSON lines, and JSON lines become typed columns again.

mod columns;
mod input;
mod kept;

use rowlift_core::values::Unfit;
use rowlift_core::{Batch, Chunks, Column, Misfit, Part, ReadOptions, Result, Version};

pub use self::columns::Columns;
pub use self::input::{Input, Known, Rows};

/// What a script needs to know of the flow around it.
#[derive(Clone)]
pub struct Setting {
    pub read: ReadOptions,
    /// The target is a text file, so cells should keep their spelling.
    pub is_for_text_file: bool,
    /// For each of the source's columns, what the user said it is.
    pub stated: Vec<Option<Column>>,
}

impl Setting {
    /// Whether a faulty row goes to the rejects file. Otherwise it stops the run.
    pub(crate) fn sets_aside(&self) -> bool {
        self.read.keep_raw
    }
}

/// One JSON object on each line, and all else that a batch tells about its rows.
#[derive(Clone, Default)]
pub struct Lines {
    pub text: Vec<u8>,
    /// It has no columns.
    pub batch: Batch,
}

impl Lines {
    /// Adds a row that must not be written.
    pub fn push_misfit(&mut self, cause: Unfit) {
        self.batch.misfits.push(Misfit { row: self.batch.rows, cell: None, cause });
        self.text.extend_from_slice(b"{}\n");
        self.batch.rows += 1;
    }
}

/// Lines that any thread can make.
pub struct PendingLines<'s> {
    pub weight: u64,
    pub make: Box<dyn FnOnce() -> Result<Lines> + Send + 's>,
}

/// A script's output. The methods are those of [`Source`](rowlift_core::Source).
pub trait LineSource: Send + Sync {
    /// What is known of the rows that the script was given.
    fn known(&self) -> &Known;

    /// The script is known to make rows of its own, so that the input's columns say nothing about them.
    fn reshapes(&self) -> bool {
        false
    }

    fn survey(&mut self) -> Result<()>;

    fn parts(&self) -> Result<Vec<Part>>;

    fn open(&self, part: &Part) -> Result<Chunks<'_, PendingLines<'_>>>;

    fn version(&self, part: &Part) -> Result<Option<Version>>;

    fn max_open_parts(&self) -> usize;

    fn is_ordered(&self) -> bool;

    fn weight(&self) -> Option<u64>;
}
