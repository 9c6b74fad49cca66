//! What the text formats' writers share.

use std::io::Write;

use rowlift_core::{Batch, Error, ErrorKind, Result};

use super::encoder::{Encoder, Output};
use crate::compression::Compression;

pub trait RowEncoding: Sync {
    fn write_rows(&self, batch: &Batch, out: &mut Vec<u8>);

    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The first row that a reader would pass over as empty.
    fn first_empty_row(&self, _batch: &Batch) -> Option<usize> {
        None
    }

    /// A header that tells a reader to keep such rows.
    fn header_for_empty_rows(&self) -> Option<Vec<u8>> {
        None
    }

    /// Whether the user, or the file that is being extended, has said that such rows are data.
    fn expects_empty_rows(&self) -> bool {
        false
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
    keeps_empty_rows: bool,
    /// Its header is an earlier run's.
    continues: bool,
}

pub struct TextPiece {
    text: Vec<u8>,
    /// The place of its first empty row.
    empty_row: Option<String>,
}

impl TextEncoder {
    /// Room for the frame of a compressed member.
    fn frame(&self) -> usize {
        if self.compression == Compression::None { 0 } else { 128 }
    }

    /// The header waits for the first rows, since it depends on whether any of them is empty.
    fn write_header(&self, file: &mut TextFile, has_empty_row: bool) -> Result<()> {
        let special = self.encoding.header_for_empty_rows().filter(|_| has_empty_row || file.keeps_empty_rows);
        file.keeps_empty_rows |= special.is_some();
        self.write(file, &special.unwrap_or_else(|| self.encoding.header()))
    }

    fn write(&self, file: &mut TextFile, text: &[u8]) -> Result<()> {
        if !text.is_empty() {
            file.writer.write_all(&self.compression.compress(text.to_vec())?)?;
        }
        Ok(())
    }
}

impl Encoder for TextEncoder {
    type Piece = TextPiece;
    type File = TextFile;

    fn encode(&self, batches: &[Batch]) -> Result<TextPiece> {
        let mut text = Vec::with_capacity(batches.iter().map(Batch::bytes).sum::<usize>() * 3);
        for (index, batch) in batches.iter().enumerate() {
            text.extend_from_slice(if index > 0 { self.encoding.joint() } else { b"" });
            self.encoding.write_rows(batch, &mut text);
        }
        let empty_row =
            batches.iter().find_map(|batch| Some(batch.places.describe(self.encoding.first_empty_row(batch)?)));
        Ok(TextPiece { text: self.compression.compress(text)?, empty_row })
    }

    fn size(&self, piece: &TextPiece) -> usize {
        let joint = self.encoding.joint().len();
        piece.text.len() + joint + if joint > 0 { self.frame() } else { 0 }
    }

    fn overhead(&self) -> usize {
        let header = self.encoding.header_for_empty_rows().unwrap_or_else(|| self.encoding.header());
        header.len() + self.encoding.footer().len() + 2 * self.frame()
    }

    fn start(&self, output: Output) -> Result<TextFile> {
        Ok(TextFile {
            writer: output.writer,
            has_rows: output.continues,
            continues: output.continues,
            keeps_empty_rows: self.encoding.expects_empty_rows(),
        })
    }

    fn append(&self, file: &mut TextFile, piece: TextPiece) -> Result<()> {
        if std::mem::replace(&mut file.has_rows, true) {
            self.write(file, self.encoding.joint())?;
        } else {
            self.write_header(file, piece.empty_row.is_some())?;
        }
        if let Some(place) = piece.empty_row.filter(|_| !file.keeps_empty_rows) {
            let could_announce = !file.continues && self.encoding.header_for_empty_rows().is_some();
            let kind = if could_announce { ErrorKind::LateEmptyRow } else { ErrorKind::Failed };
            return Err(Error::of(kind, "the row has only NULLs, and would be read back as an empty line and skipped")
                .at(place)
                .fix("add --keep-empty-rows, here and when reading the file"));
        }
        Ok(file.writer.write_all(&piece.text)?)
    }

    fn finish(&self, mut file: TextFile) -> Result<()> {
        if !file.has_rows {
            self.write_header(&mut file, false)?;
        }
        self.write(&mut file, self.encoding.footer())?;
        if !file.has_rows {
            // No bytes at all are not a valid compressed file.
            file.writer.write_all(&self.compression.compress(Vec::new())?)?;
        }
        Ok(file.writer.flush()?)
    }
}
