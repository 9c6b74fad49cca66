use std::io::Write;

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::SchemaRef;
use rowlift_core::{Batch, Column, Result};

use super::arrow_types::{arrow_file_batch, schema_of};
use crate::write::encoder::{Encoder, Output};

pub struct ArrowEncoder {
    schema: SchemaRef,
    /// The stream format, which a reader can take from a pipe.
    as_stream: bool,
}

pub enum ArrowFile {
    File(FileWriter<Box<dyn Write + Send>>),
    Stream(StreamWriter<Box<dyn Write + Send>>),
}

impl ArrowEncoder {
    pub fn new(columns: &[Column], as_stream: bool) -> Self {
        Self { schema: schema_of(columns), as_stream }
    }
}

impl Encoder for ArrowEncoder {
    type Piece = Vec<RecordBatch>;
    type File = ArrowFile;

    fn encode(&self, batches: &[Batch]) -> Result<Vec<RecordBatch>> {
        batches.iter().map(|batch| arrow_file_batch(batch, &self.schema)).collect()
    }

    fn size(&self, piece: &Vec<RecordBatch>) -> usize {
        let size = |rows: &RecordBatch| {
            let framing = self.schema.flattened_fields().len() * (320 + rows.num_rows() / 8) + 256;
            Batch::new(rows.columns().to_vec(), rows.num_rows(), Default::default()).bytes() + framing
        };
        piece.iter().map(size).sum()
    }

    fn overhead(&self) -> usize {
        2 * self.schema.fields().size() + 512
    }

    fn start(&self, output: Output) -> Result<ArrowFile> {
        let writer: Box<dyn Write + Send> = Box::new(std::io::BufWriter::new(output.writer));
        Ok(if self.as_stream {
            ArrowFile::Stream(StreamWriter::try_new(writer, &self.schema)?)
        } else {
            ArrowFile::File(FileWriter::try_new(writer, &self.schema)?)
        })
    }

    fn append(&self, file: &mut ArrowFile, piece: Vec<RecordBatch>) -> Result<()> {
        Ok(piece.iter().try_for_each(|rows| match file {
            ArrowFile::File(writer) => writer.write(rows),
            ArrowFile::Stream(writer) => writer.write(rows),
        })?)
    }

    fn finish(&self, file: ArrowFile) -> Result<()> {
        let mut writer = match file {
            ArrowFile::File(writer) => writer.into_inner()?,
            ArrowFile::Stream(writer) => writer.into_inner()?,
        };
        Ok(writer.flush()?)
    }
}
