//! `--sql` and `--where`, on DataFusion.
//!
//! A query in which each row stands alone becomes a [`Program`] that runs on the workers that read. Any other is run
//! by the engine itself, which threads of ours feed.

mod analysis;
mod errors;
mod exact;
mod familiar;
mod lateral;
pub mod live;
mod memory;
mod plan;
mod program;
mod rewrite;
mod scan;
mod session;
mod spool;
mod text;
mod view;
mod whole;

use std::sync::Arc;

use rowlift_core::{Column, Result, Source, Table};

pub use self::analysis::calls_model;
pub use self::program::Program;
pub use self::text::Sql;
use crate::Shape;
use crate::row_wise::RowWise;

/// For each of a table's columns, what the user said it is.
type Stated = Arc<dyn Fn(&Table) -> Vec<Option<Column>> + Send + Sync>;

#[derive(Clone)]
pub struct SqlOptions {
    pub jobs: usize,
    /// In bytes, for joins, sorts and groups.
    pub memory: usize,
    /// Rows that cannot be read go to the rejects, and do not stop the query.
    pub set_aside: bool,
    /// The source has only some of its rows, so a query that needs all of them would go wrong.
    pub is_partial: bool,
    pub stated: Stated,
}

impl SqlOptions {
    /// For a query of Rowlift's own, or one that is only looked at.
    pub fn plain(jobs: usize, memory: usize) -> Self {
        let stated = Arc::new(|table: &Table| vec![None; table.columns.len()]);
        Self { jobs, memory, set_aside: false, is_partial: false, stated }
    }
}

/// A further table that the SQL may name.
pub struct Input {
    pub name: String,
    pub source: Box<dyn Source>,
}

impl Sql {
    /// The result for a source, which is called `src`.
    pub fn over(self, mut source: Box<dyn Source>, others: Vec<Input>) -> Result<Box<dyn Source>> {
        if others.is_empty() && self.looks_row_wise() {
            // A column may first appear late in the input.
            let is_row_wise = Program::suits(&self, &mut *source)
                .or_else(|_| source.survey().and_then(|()| Program::suits(&self, &mut *source)))?;
            if is_row_wise {
                return RowWise::open(source, Some(self), Shape::default());
            }
        }
        whole::Whole::open(self, source, others)
    }
}
