//! Batches in a temporary file, which can be read any number of times.

use std::io::BufWriter;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::Schema;
use rowlift_core::{At, Result};
use tempfile::NamedTempFile;

const PLACE: &str = "a temporary file (TMPDIR names its folder)";

pub struct Spool(NamedTempFile);

impl Spool {
    /// `fill` gets the function that takes each batch.
    pub fn write(
        schema: &Schema,
        fill: impl FnOnce(&mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()>,
    ) -> Result<Spool> {
        let file = NamedTempFile::new().at(PLACE)?;
        let mut writer = StreamWriter::try_new(BufWriter::with_capacity(1 << 18, file.as_file()), schema).at(PLACE)?;
        fill(&mut |batch| writer.write(&batch).at(PLACE))?;
        writer.finish().and_then(|()| writer.flush()).at(PLACE)?;
        drop(writer);
        Ok(Spool(file))
    }

    pub fn read(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        Ok(StreamReader::try_new_buffered(self.0.reopen().at(PLACE)?, None).at(PLACE)?.map(|batch| batch.at(PLACE)))
    }
}
