//! A bulk statement: Parquet files that are `PUT` on a temporary stage, and one `COPY INTO` that loads them all.

use std::fs::{self, File};
use std::io::{self, Write};

use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rowlift_core::{At, Batch, Error, ErrorKind, Result};
use tempfile::NamedTempFile;

use super::dialect::Snowflake;
use super::link::Link;
use super::{encode, types};
use crate::dialect::Dialect;
use crate::session::BulkLoad;

/// A warehouse loads each file on one thread, so a statement has several.
const FILE_BYTES: usize = 12 << 20;

const LOCAL_PREFIX: &str = "rowlift-upload-";

/// By default the text `\N` would become NULL, and bytes would be taken for text.
const FILE_FORMAT: &str = "TYPE = PARQUET BINARY_AS_TEXT = FALSE USE_VECTORIZED_SCANNER = TRUE NULL_IF = () \
    TRIM_SPACE = FALSE REPLACE_INVALID_CHARACTERS = FALSE";

/// The name of a stage that ends with its session.
#[derive(Clone)]
pub struct Stage(String);

impl Stage {
    /// This commits an open transaction. `schema` is quoted.
    pub fn create(link: &mut Link, schema: &str) -> Result<Stage> {
        sweep_local_files();
        let name = format!("{schema}.ROWLIFT_{:016X}", fastrand::u64(..));
        link.execute(&format!("CREATE TEMPORARY STAGE {name}"), None)?;
        Ok(Stage(name))
    }

    /// A new folder in it, as statements refer to it.
    fn folder(&self) -> String {
        let folder = format!("@{}/{:016x}/", self.0, fastrand::u64(..));
        let is_plain = self.0.chars().all(|c| c.is_ascii_alphanumeric() || "_.\"".contains(c));
        if is_plain { folder } else { Snowflake.literal(&folder) }
    }
}

pub struct Upload {
    folder: String,
    copy: String,
    /// The file that is being written, and how many bytes of rows it has taken.
    open: Option<(ArrowWriter<Vec<u8>>, usize)>,
    rows: u64,
}

fn failed(error: ParquetError) -> Error {
    Error::new(error.to_string())
}

/// The driver uploads only from a path. The lock tells the file from one that a killed run has left.
fn local_file(content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(LOCAL_PREFIX).rand_bytes(16).suffix(".parquet").tempfile()?;
    // Elsewhere a lock would keep the driver out too.
    if cfg!(unix) {
        file.as_file().lock()?;
    }
    file.write_all(content).map(|()| file)
}

/// An empty file may not have its lock yet.
fn sweep_local_files() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_candidate = entry.file_name().to_string_lossy().starts_with(LOCAL_PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        if cfg!(unix) && is_candidate && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            fs::remove_file(entry.path()).ok();
        }
    }
}

impl Upload {
    pub fn new(stage: &Stage, load: &BulkLoad) -> Result<Upload> {
        types::refuse_unsupported(
            &load.columns,
            "load it into a VARCHAR or VARIANT column, and convert it in Snowflake",
        )?;
        let selectors = load.columns.iter().enumerate().map(|(position, column)| encode::selector(position, column));
        let folder = stage.folder();
        let copy = format!(
            "COPY INTO {} ({}) FROM (SELECT {} FROM {folder})
             FILE_FORMAT = ({FILE_FORMAT}) ON_ERROR = ABORT_STATEMENT PURGE = TRUE",
            load.table,
            Snowflake.column_list(&load.columns),
            selectors.collect::<Vec<_>>().join(", "),
        );
        Ok(Upload { folder, copy, open: None, rows: 0 })
    }

    pub fn add(&mut self, link: &mut Link, load: &BulkLoad, batch: &Batch) -> Result<()> {
        let rows =
            encode::rows(&load.columns, batch, encode::stays_binary_in_file).map_err(|error| match error.kind() {
                ErrorKind::Refused { row } => {
                    error.with_kind(ErrorKind::Refused { row: row.map(|row| self.rows + row) })
                }
                _ => error,
            })?;
        let (writer, bytes) = match &mut self.open {
            Some(open) => open,
            none => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_statistics_enabled(EnabledStatistics::None);
                none.insert((
                    ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).map_err(failed)?,
                    0,
                ))
            }
        };
        writer.write(&rows).map_err(failed)?;
        self.rows += batch.rows as u64;
        *bytes += batch.bytes();
        if *bytes >= FILE_BYTES { self.put(link) } else { Ok(()) }
    }

    fn put(&mut self, link: &mut Link) -> Result<()> {
        let Some((writer, _)) = self.open.take() else { return Ok(()) };
        let file = local_file(&writer.into_inner().map_err(failed)?).at(std::env::temp_dir().display())?;
        let url = format!("file://{}", file.path().to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"));
        link.execute(&format!("PUT {} {} AUTO_COMPRESS = FALSE", Snowflake.literal(&url), self.folder), None).map(drop)
    }

    /// Loads the files, and returns how many rows the server says that they gave.
    pub fn finish(mut self, link: &mut Link) -> Result<u64> {
        self.put(link)?;
        let report = link.query(&self.copy)?;
        let mut total = 0;
        for [status, parsed, loaded, cause] in report.pick(["status", "rows_parsed", "rows_loaded", "first_error"]) {
            let rows = loaded.parse::<u64>().ok().filter(|_| status == "LOADED" && parsed == loaded);
            total += rows.ok_or_else(|| Error::new(format!("COPY did not load a whole file: {status} {cause}")))?;
        }
        Ok(total)
    }
}
