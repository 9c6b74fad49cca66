//! Files, folders and standard output as one kind of sink.

mod draft;
mod durable;
pub mod encoder;
mod folder;
mod partition;
mod single;
mod stage;
pub mod text;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use rowlift_core::{
    Column, Delivery, Error, Load, Plan, PlannedLoad, ReadOptions, Receipt, Result, Sink, SinkTraits, Source, Stage,
    Table, TableName, Type, WriteOptions, names,
};

use self::encoder::{Encoder, Output};
use self::folder::Folder;
use self::single::{SingleFile, Stream};
use self::stage::{FileStage, Routing};
use self::text::{RowEncoding, TextEncoder};
use crate::columnar::{ArrowEncoder, DECIMAL256_DIGITS, ParquetEncoder, stored_column};
use crate::compression::Compression;
use crate::csv::CsvEncoding;
use crate::json::JsonEncoding;
use crate::manifest::Manifest;
use crate::table_display::TableEncoder;
use crate::xlsx::XlsxEncoder;
use crate::yaml::YamlEncoding;
use crate::{FAILURE_MARK, FileKind, FileOptions, Format, Location, Verdict};

/// Where one table's rows go.
trait Target: Send + Sync {
    fn label(&self) -> String;

    /// What the target already holds, if the new rows must fit it.
    fn existing(&mut self) -> Result<Option<Existing>>;

    /// See [`Rewritable::contents`].
    fn contents(&self, _read: &ReadOptions) -> Result<Option<Box<dyn Source>>> {
        Ok(None)
    }

    /// Refuses columns that the target cannot take, and prepares for the others.
    fn prepare(&mut self, columns: &[Column]) -> Result<()>;

    /// Starts a file for the partition with this relative path.
    fn open(&self, partition: &str) -> Result<Output>;

    /// Ends the writing and frees its buffers, since a run may have thousands of targets.
    fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Does all that may fail without changing what readers see.
    fn seal(&mut self, receipt: &Receipt) -> Result<()>;

    fn publish(&mut self, receipt: Receipt) -> Result<()>;
}

#[derive(Default)]
struct Existing {
    /// Absent where each row names its own columns.
    table: Option<Table>,
    /// The existing file's separator.
    delimiter: Option<u8>,
    has_crlf: bool,
    keeps_empty_rows: bool,
    /// Rows that the new file must repeat, since the format cannot be extended.
    rows: Option<Box<dyn Source>>,
}

impl Existing {
    /// For delimited text, which has names and no types.
    fn with_names(mut table: Table) -> Self {
        table.columns.iter_mut().for_each(|column| column.untyped = true);
        Self { table: Some(table), ..Self::default() }
    }
}

/// A sink that writes its targets anew, for a caller that makes the new rows from the old ones.
pub trait Rewritable: Sink {
    /// The rows of a target that [`Sink::existing`] has claimed, if it has any columns. Their types are certain.
    fn contents(&self, load: usize, read: &ReadOptions) -> Result<Option<Box<dyn Source>>>;

    /// Takes a target out of what [`Sink::publish`] replaces.
    fn leave_untouched(&mut self, load: usize);
}

/// For the modes that go by key. Whether a target may be emptied is left to the caller.
pub fn open_rewritable(
    location: &Location,
    many: bool,
    options: &FileOptions,
    write: &WriteOptions,
) -> Result<Box<dyn Rewritable>> {
    let sink = open(location, many, options, &WriteOptions { allow_empty: true, ..write.clone() })?;
    if sink.is_stream || sink.kind.format == Format::Table {
        return Err(Error::new(
            "this mode compares with the target's rows, and a stream or a drawn table cannot be read",
        )
        .fix("give a file or a database as the target; rowlift diff prints what differs"));
    }
    Ok(Box::new(sink))
}

/// With `many`, each table gets the file that a `*` in the path stands for, or a folder within the folder.
pub fn open_sink(
    location: &Location,
    many: bool,
    options: &FileOptions,
    write: &WriteOptions,
) -> Result<Box<dyn Sink>> {
    Ok(Box::new(open(location, many, options, write)?))
}

fn open(location: &Location, many: bool, options: &FileOptions, write: &WriteOptions) -> Result<FileSink> {
    let path = &location.path;
    let stem_is_pattern = path.to_string_lossy().contains('*');
    let is_split = !options.partition_by.is_empty() || options.max_file_size.is_some();
    let is_stream =
        location.is_standard_stream() || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
    let kind = if is_stream {
        let usual = if std::io::stdout().is_terminal() { Format::Table } else { Format::JsonLines };
        FileKind::of_path(path, options.kind).unwrap_or(FileKind::plain(usual))
    } else if location.is_folder() {
        let listed = Manifest::read(path)?.map(|manifest| manifest.format.parse()).transpose()?;
        options.kind.or(listed).unwrap_or(FileKind::plain(Format::Parquet))
    } else if is_split {
        FileKind::plain(Format::Parquet)
    } else {
        FileKind::of_path(path, options.kind).ok_or_else(|| FileKind::unknown(path, "--to"))?
    };
    let is_binary =
        kind.compression != Compression::None || matches!(kind.format, Format::Parquet | Format::Arrow | Format::Xlsx);
    if is_binary && location.is_standard_stream() && std::io::stdout().is_terminal() {
        return Err(Error::new(format!("{kind} is not text, and the output is a terminal"))
            .fix("give a file as the target, or a pipe"));
    }
    if is_split && !location.is_folder() {
        return Err(Error::new("--partition-by and --max-file-size write several files")
            .fix("give a folder as the target, with a slash at its end, and the format with --to"));
    }
    if many && !stem_is_pattern && !location.is_folder() {
        return Err(Error::new(format!("several tables cannot go to {}", path.display()))
            .fix("give a file for each, as in 'out/*.csv', or a folder, as in out/"));
    }
    if kind.compression != Compression::None
        && matches!(kind.format, Format::Parquet | Format::Arrow | Format::Xlsx | Format::Table)
    {
        return Err(Error::new(format!("{} is not written with outer compression", kind.format.name()))
            .fix(format!("leave out {}", kind.compression.suffix())));
    }
    // What a target already holds stays, whatever it looks like.
    let options = FileOptions { units_row: Some(Verdict::Keep), totals_row: Some(Verdict::Keep), ..options.clone() };
    let (location, write) = (location.clone(), write.clone());
    Ok(FileSink { location, many, is_stream, kind, options, write, outlets: Vec::new() })
}

/// Ends a failed command's output with something that no reader takes for the end of good data.
pub fn spoil_stdout() {
    let mut stdout = std::io::stdout();
    if !stdout.is_terminal() {
        stdout.write_all(FAILURE_MARK).and_then(|()| stdout.flush()).ok();
    }
}

struct FileSink {
    location: Location,
    many: bool,
    is_stream: bool,
    kind: FileKind,
    options: FileOptions,
    write: WriteOptions,
    outlets: Vec<Outlet>,
}

struct Outlet {
    target: Box<dyn Target>,
    existing: Option<Existing>,
    /// The columns of each batch.
    columns: Vec<Column>,
    is_untouched: bool,
}

impl FileSink {
    fn path_for(&self, table: &TableName) -> Result<PathBuf> {
        let pattern = self.location.path.to_string_lossy();
        if !self.many && !pattern.contains('*') {
            return Ok(self.location.path.clone());
        }
        let name = partition::escape(&table.name);
        let path: PathBuf =
            if pattern.contains('*') { pattern.replace('*', &name).into() } else { self.location.path.join(name) };
        let loose = names::loose(&path.to_string_lossy());
        if self.outlets.iter().any(|outlet| names::loose(&outlet.target.label()) == loose) {
            return Err(
                Error::new(format!("two tables would both go to {}", path.display())).fix("copy them one by one")
            );
        }
        Ok(path)
    }

    fn claim(&mut self, name: &TableName) -> Result<Option<Table>> {
        let mut target: Box<dyn Target> = if self.is_stream {
            Box::new(Stream::new(&self.location))
        } else if self.location.is_folder() {
            Box::new(Folder::claim(self.path_for(name)?, self.kind, &self.options, &self.write)?)
        } else {
            let location = Location { path: self.path_for(name)?, ..self.location.clone() };
            Box::new(SingleFile::claim(location, self.kind, &self.options, &self.write)?)
        };
        let existing = target.existing()?;
        let table = existing.as_ref().and_then(|existing| existing.table.clone());
        self.outlets.push(Outlet { target, existing, columns: Vec::new(), is_untouched: false });
        Ok(table)
    }

    fn stage_with<'s, E: Encoder + 's>(
        &'s self,
        outlet: &'s Outlet,
        routing: Routing,
        encoder: E,
    ) -> Result<Box<dyn Stage + 's>> {
        let stage = FileStage::new(encoder, &*outlet.target, routing, &self.write, self.options.max_file_size);
        let earlier = outlet.existing.as_ref().and_then(|existing| existing.rows.as_deref());
        Ok(Box::new(stage.after_rows_of(earlier)?))
    }
}

impl Rewritable for FileSink {
    fn contents(&self, load: usize, read: &ReadOptions) -> Result<Option<Box<dyn Source>>> {
        Ok(self.outlets[load].target.contents(read)?.filter(|source| !source.table().columns.is_empty()))
    }

    fn leave_untouched(&mut self, load: usize) {
        self.outlets[load].is_untouched = true;
    }
}

impl Sink for FileSink {
    fn traits(&self) -> SinkTraits {
        let delivery = self.kind.format.delivery();
        SinkTraits {
            delivery,
            keeps_order: true,
            irrevocable: self.is_stream,
            decimal_digits: (delivery == Delivery::Nested).then_some(DECIMAL256_DIGITS),
            ..SinkTraits::default()
        }
    }

    fn existing(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        names.iter().map(|name| self.claim(name)).collect()
    }

    fn plan(&mut self, loads: Vec<Load>) -> Result<Plan> {
        let delivery = self.traits().delivery;
        let mut plan = Plan::default();
        for (index, (load, outlet)) in loads.into_iter().zip(&mut self.outlets).enumerate() {
            let stored = |column: &Column| {
                let existing =
                    load.existing.as_ref().and_then(|table| Some(&table.columns[table.position(&column.name)?]));
                match delivery {
                    Delivery::Nested => stored_column(existing.unwrap_or(column)),
                    _ => Column::new(&column.name, column.ty.clone()),
                }
            };
            outlet.columns = load.table.columns.iter().map(stored).collect();
            outlet.target.prepare(&outlet.columns)?;
            let (target, columns) = (outlet.target.label(), outlet.columns.clone());
            plan.loads.push(PlannedLoad {
                load: index,
                target,
                creates: outlet.existing.is_none(),
                columns,
                key: Vec::new(),
            });
        }
        Ok(plan)
    }

    fn stage(&mut self, load: usize) -> Result<Box<dyn Stage + '_>> {
        let outlet = &self.outlets[load];
        let existing = outlet.existing.as_ref();
        let earlier = existing.and_then(|existing| existing.table.as_ref()).map(|table| {
            let is_typed = self.traits().delivery == Delivery::Nested;
            let blank =
                |column: &Column| if is_typed { stored_column(column) } else { Column::new(&column.name, Type::Text) };
            table.columns.iter().map(blank).collect()
        });
        let routing = Routing::new(&outlet.columns, earlier, &self.options.partition_by)?;
        let columns = routing.file_columns.clone();
        let text = |encoding: Box<dyn RowEncoding>| TextEncoder { encoding, compression: self.kind.compression };
        match self.kind.format {
            Format::Csv | Format::Tsv => {
                let is_piped = self.location.path.to_string_lossy().to_lowercase().contains(".psv");
                let usual = if self.kind.format == Format::Tsv {
                    b'\t'
                } else if is_piped {
                    b'|'
                } else {
                    b','
                };
                let has_crlf = existing.is_some_and(|existing| existing.has_crlf);
                let mut options = self.options.clone();
                options.keep_empty_rows |= existing.is_some_and(|existing| existing.keeps_empty_rows);
                let delimiter =
                    existing.and_then(|existing| existing.delimiter).or(self.options.delimiter).unwrap_or(usual);
                self.stage_with(
                    outlet,
                    routing,
                    text(Box::new(CsvEncoding::new(&columns, delimiter, has_crlf, &options))),
                )
            }
            Format::Json => self.stage_with(outlet, routing, text(Box::new(JsonEncoding::array(&columns)))),
            Format::JsonLines => self.stage_with(outlet, routing, text(Box::new(JsonEncoding::lines(&columns)))),
            Format::Yaml => self.stage_with(outlet, routing, text(Box::new(YamlEncoding::new(&columns)))),
            Format::Parquet => self.stage_with(outlet, routing, ParquetEncoder::new(&columns)?),
            Format::Arrow => self.stage_with(outlet, routing, ArrowEncoder::new(&columns, self.is_stream)),
            Format::Xlsx => self.stage_with(outlet, routing, XlsxEncoder::new(&columns, self.location.sheet.clone())),
            Format::Table => self.stage_with(outlet, routing, TableEncoder::new(&columns)),
        }
    }

    fn publish(&mut self, receipts: Vec<Receipt>) -> Result<()> {
        let mut written: Vec<_> = self.outlets.iter_mut().zip(receipts).collect();
        written.retain(|(outlet, _)| !outlet.is_untouched);
        for (outlet, receipt) in &mut written {
            outlet.target.seal(receipt)?;
        }
        rowlift_core::interrupt::check()?;
        written.into_iter().try_for_each(|(outlet, receipt)| outlet.target.publish(receipt))
    }
}
