use std::io::Write;

use rowlift_core::{Batch, Result};

/// A file that is being written.
pub struct Output {
    pub writer: Box<dyn Write + Send>,
    /// The file's path within its folder.
    pub name: String,
    /// The file already has its header and some rows.
    pub continues: bool,
}

/// A format's writer, split into what threads do side by side and what happens in the file's order.
pub trait Encoder: Sync {
    /// Encoded rows.
    type Piece: Send;
    type File: Send;

    /// How many rows a piece should have, if more than one batch gives.
    const GROUP_ROWS: Option<usize> = None;

    /// There is at least one row.
    fn encode(&self, batches: &[Batch]) -> Result<Self::Piece>;

    /// No less than the bytes that the piece adds to a file.
    fn size(&self, piece: &Self::Piece) -> usize;

    /// No less than the bytes of a file without rows.
    fn overhead(&self) -> usize;

    fn start(&self, output: Output) -> Result<Self::File>;

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<()>;

    fn finish(&self, file: Self::File) -> Result<()>;
}
