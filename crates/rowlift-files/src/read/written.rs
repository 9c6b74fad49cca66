//! A temporary file that another program has filled.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use rowlift_core::{At, Chunks, ReadOptions, Result, Source, TableName};

use super::blocks::{Blocks, Boundaries};
use super::input::{Input, Inputs};
use super::pipe::{Unspoiled, forward};
use super::spool::Spool;
use crate::columnar::ColumnarSource;
use crate::{FAILURE_MARK, FileKind, Format};

pub fn temporary_file() -> Result<File> {
    Spool::temporary_file()
}

pub struct Written {
    label: String,
    spool: Arc<Spool>,
    size: u64,
}

struct LineEnds;

impl Boundaries for LineEnds {
    fn last_boundary(&self, text: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', text).map(|end| end + 1)
    }
}

impl Written {
    pub fn new(label: &str, mut file: File) -> Result<Self> {
        let size = file.metadata()?.len();
        // A shell reports only the status of a pipeline's last command, and an earlier one may be ours.
        file.seek(SeekFrom::Start(size.saturating_sub(FAILURE_MARK.len() as u64)))?;
        forward(Unspoiled::new(&file), &mut std::io::sink()).at(label)?;
        Ok(Self { label: label.into(), spool: Spool::of_file(file, size), size })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn input(&self, format: Format) -> Result<Input> {
        Input::stream(self.label.clone(), self.spool.clone(), Some(FileKind::plain(format)))
    }

    /// Blocks of whole lines, each with the number of its first.
    pub fn lines(&self, bytes: usize) -> Result<Chunks<'static, (Vec<u8>, u64)>> {
        let mut blocks = Blocks::open(&self.input(Format::JsonLines)?, None)?;
        let blocks = std::iter::from_fn(move || blocks.next(&LineEnds, bytes).transpose());
        Ok(Box::new(blocks.map(|block| block.map(|block| (block.text, block.first_line)))))
    }

    pub fn arrow_source(&self, read: &ReadOptions) -> Result<Box<dyn Source>> {
        let inputs = Inputs::new(vec![self.input(Format::Arrow)?]);
        Ok(Box::new(ColumnarSource::open(TableName::new(&self.label), inputs, read)?))
    }
}
