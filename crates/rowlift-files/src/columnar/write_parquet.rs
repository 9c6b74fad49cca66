use std::io::Write;

use arrow_array::ArrayRef;
use arrow_schema::{Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use rowlift_core::{Batch, Column, Result};

use super::arrow_types::{out_of_storage, schema_of};
use super::{flat, parquet_error};
use crate::write::encoder::{Encoder, Output};

/// Each piece is one row group.
pub struct ParquetEncoder {
    schema: SchemaRef,
    leaves: SchemaDescriptor,
    column_writers: ArrowRowGroupWriterFactory,
}

pub enum ColumnChunk {
    Flat(flat::Encoded),
    Other(ArrowColumnChunk),
}

impl ColumnChunk {
    fn metadata(&self) -> &ColumnChunkMetaData {
        match self {
            ColumnChunk::Flat((_, close)) => &close.metadata,
            ColumnChunk::Other(chunk) => &chunk.close().metadata,
        }
    }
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
        let (file, column_writers) = open(std::io::sink(), &schema)?;
        Ok(Self { leaves: file.schema_descr().clone(), column_writers, schema })
    }
}

/// Writes a column with the library, which has a writer for each of its leaves.
fn encode_other(arrays: &[&ArrayRef], field: &Field, mut writers: Vec<ArrowColumnWriter>) -> Result<Vec<ColumnChunk>> {
    for array in arrays {
        let leaves = compute_leaves(field, &out_of_storage(array, field)?).map_err(parquet_error)?;
        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf)).map_err(parquet_error)?;
    }
    writers.into_iter().map(|writer| writer.close().map(ColumnChunk::Other).map_err(parquet_error)).collect()
}

impl Encoder for ParquetEncoder {
    type Piece = Vec<ColumnChunk>;
    type File = SerializedFileWriter<Box<dyn Write + Send>>;

    const GROUP_ROWS: Option<usize> = Some(120_000);

    fn encode(&self, batches: &[Batch]) -> Result<Self::Piece> {
        let (mut chunks, mut writers) = (Vec::new(), Vec::new());
        for (position, field) in self.schema.fields().iter().enumerate() {
            let arrays: Vec<&ArrayRef> = batches.iter().map(|batch| &batch.columns[position]).collect();
            if let Some(encoded) = flat::encode(&arrays, &self.leaves.column(chunks.len())) {
                chunks.push(ColumnChunk::Flat(encoded.map_err(parquet_error)?));
                continue;
            }
            if writers.is_empty() {
                writers = self
                    .column_writers
                    .create_column_writers(0)
                    .map_err(parquet_error)?
                    .into_iter()
                    .map(Some)
                    .collect();
            }
            let own =
                (chunks.len()..writers.len()).take_while(|&leaf| self.leaves.get_column_root_idx(leaf) == position);
            chunks.extend(encode_other(&arrays, field, own.filter_map(|leaf| writers[leaf].take()).collect())?);
        }
        Ok(chunks)
    }

    fn size(&self, piece: &Self::Piece) -> usize {
        const FOOTER_ENTRY: usize = 320;
        let size = |metadata: &ColumnChunkMetaData| {
            metadata.compressed_size() as usize + metadata.column_path().string().len() + FOOTER_ENTRY
        };
        piece.iter().map(ColumnChunk::metadata).map(size).sum()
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
            for chunk in piece {
                match chunk {
                    ColumnChunk::Flat((pages, close)) => group.append_column(&pages, close)?,
                    ColumnChunk::Other(chunk) => chunk.append_to_row_group(&mut group)?,
                }
            }
            group.close()
        };
        write().map(drop).map_err(parquet_error)
    }

    fn finish(&self, mut file: Self::File) -> Result<()> {
        file.finish().map_err(parquet_error)?;
        Ok(file.flush()?)
    }
}
