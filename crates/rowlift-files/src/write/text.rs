//! What the text formats' writers share.

use std::io::Write;

use rowlift_core::{Batch, Result};

use super::encoder::{Encoder, Output};
use crate::compression::Compression;

pub trait RowEncoding: Sync {
    fn write_rows(&self, batch: &Batch, out: &mut Vec<u8>);

    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// What stands between the rows of two batches.
    fn joint(&self) -> &'static [u8] {
        b""
    }

    fn footer(&self) -> &'static [u8] {
        b""
    }
}

pub struct TextEncoder {
    pub encoding: Box<dyn RowEncoding>,
    pub compression: Compression,
}

pub struct TextFile {
    writer: Box<dyn Write + Send>,
    has_rows: bool,
}

impl TextEncoder {
    /// Room for the frame of a compressed member.
    fn frame(&self) -> usize {
        if self.compression == Compression::None { 0 } else { 128 }
    }

    fn write(&self, file: &mut TextFile, text: &[u8]) -> Result<()> {
        if !text.is_empty() {
            file.writer.write_all(&self.compression.compress(text.to_vec())?)?;
        }
        Ok(())
    }
}

impl Encoder for TextEncoder {
    type Piece = Vec<u8>;
    type File = TextFile;

    fn encode(&self, batches: &[Batch]) -> Result<Vec<u8>> {
        let mut text = Vec::with_capacity(batches.iter().map(Batch::bytes).sum::<usize>() * 3);
        for (index, batch) in batches.iter().enumerate() {
            text.extend_from_slice(if index > 0 { self.encoding.joint() } else { b"" });
            self.encoding.write_rows(batch, &mut text);
        }
        Ok(self.compression.compress(text)?)
    }

    fn size(&self, piece: &Vec<u8>) -> usize {
        let joint = self.encoding.joint().len();
        piece.len() + joint + if joint > 0 { self.frame() } else { 0 }
    }

    fn overhead(&self) -> usize {
        self.encoding.header().len() + self.encoding.footer().len() + 2 * self.frame()
    }

    fn start(&self, output: Output) -> Result<TextFile> {
        let mut file = TextFile { writer: output.writer, has_rows: output.continues };
        if !output.continues {
            self.write(&mut file, &self.encoding.header())?;
        }
        Ok(file)
    }

    fn append(&self, file: &mut TextFile, piece: Vec<u8>) -> Result<()> {
        if std::mem::replace(&mut file.has_rows, true) {
            self.write(file, self.encoding.joint())?;
        }
        Ok(file.writer.write_all(&piece)?)
    }

    fn finish(&self, mut file: TextFile) -> Result<()> {
        self.write(&mut file, self.encoding.footer())?;
        if !file.has_rows {
            // No bytes at all are not a valid compressed file.
            file.writer.write_all(&self.compression.compress(Vec::new())?)?;
        }
        Ok(file.writer.flush()?)
    }
}
