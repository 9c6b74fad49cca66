use std::io::Write;

use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use rowlift_core::{Batch, Column, Result};

use super::arrow_types::{out_of_storage, schema_of};
use super::parquet_error;
use crate::write::encoder::{Encoder, Output};

/// Each piece is one row group.
pub struct ParquetEncoder {
    schema: SchemaRef,
    column_writers: ArrowRowGroupWriterFactory,
}

fn open<W: Write + Send>(
    writer: W,
    schema: &SchemaRef,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let writer = ArrowWriter::try_new(writer, schema.clone(), Some(properties.build()));
    writer.and_then(ArrowWriter::into_serialized_writer).map_err(parquet_error)
}

impl ParquetEncoder {
    pub fn new(columns: &[Column]) -> Result<Self> {
        let schema = schema_of(columns);
        Ok(Self { column_writers: open(std::io::sink(), &schema)?.1, schema })
    }
}

impl Encoder for ParquetEncoder {
    type Piece = Vec<ArrowColumnChunk>;
    type File = SerializedFileWriter<Box<dyn Write + Send>>;

    const GROUP_ROWS: Option<usize> = Some(120_000);

    fn encode(&self, batches: &[Batch]) -> Result<Self::Piece> {
        let mut writers = self.column_writers.create_column_writers(0).map_err(parquet_error)?.into_iter();
        let mut chunks = Vec::new();
        for (position, field) in self.schema.fields().iter().enumerate() {
            let mut own = Vec::new();
            for batch in batches {
                let leaves =
                    compute_leaves(field, &out_of_storage(&batch.columns[position], field)?).map_err(parquet_error)?;
                own.extend(writers.by_ref().take(leaves.len() - own.len()));
                own.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf)).map_err(parquet_error)?;
            }
            for writer in own {
                chunks.push(writer.close().map_err(parquet_error)?);
            }
        }
        Ok(chunks)
    }

    fn size(&self, piece: &Self::Piece) -> usize {
        const FOOTER_ENTRY: usize = 320;
        let size = |chunk: &ArrowColumnChunk| {
            let metadata = &chunk.close().metadata;
            metadata.compressed_size() as usize + metadata.column_path().string().len() + FOOTER_ENTRY
        };
        piece.iter().map(size).sum()
    }

    fn overhead(&self) -> usize {
        2 * self.schema.fields().size() + 512
    }

    fn start(&self, output: Output) -> Result<Self::File> {
        Ok(open(output.writer, &self.schema)?.0)
    }

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<()> {
        let write = || -> Result<_, ParquetError> {
            let mut group = file.next_row_group()?;
            piece.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()
        };
        write().map(drop).map_err(parquet_error)
    }

    fn finish(&self, mut file: Self::File) -> Result<()> {
        file.finish().map_err(parquet_error)?;
        Ok(file.flush()?)
    }
}
