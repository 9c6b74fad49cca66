use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::OnceLock;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader, new_null_array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::SchemaRef;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use parquet::file::metadata::RowGroupMetaData;
use rowlift_core::values::Conversion;
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, Part, Places, ReadOptions, Result, Source, Table, TableName, Type,
    Version, Wishes, names,
};

use super::arrow_types::{into_storage, type_of};
use super::contain::contained;
use super::group::{Slice, slices};
use super::{int96, lengths, nested, parquet_error};
use crate::read::input::{Input, Inputs};
use crate::{Format, limits};

/// Parquet or Arrow files as one table, whose columns are those of all the files together.
pub struct ColumnarSource {
    table: Table,
    /// The types that `settle` chose.
    types: Vec<Type>,
    wishes: Wishes,
    inputs: Inputs,
    files: Vec<FileShape>,
    chunk_bytes: usize,
    jobs: usize,
    /// The footer that was read last. The next part is nearly always of the same file.
    footer: Mutex<Option<(usize, ArrowReaderMetadata)>>,
    _temporary: Vec<tempfile::TempPath>,
}

struct FileShape {
    /// For each of the file's columns, its place in the table and its own type.
    columns: Vec<(usize, Type)>,
    /// The rows of each Parquet row group.
    groups: Option<Vec<u64>>,
    int96_in_microseconds: OnceLock<bool>,
}

fn unreadable(error: Error) -> Error {
    error.fix("check that the file is whole, and that its extension matches its format")
}

impl ColumnarSource {
    pub fn open(name: TableName, inputs: Inputs, options: &ReadOptions) -> Result<Self> {
        let seekable = inputs.all.into_iter().map(Input::made_seekable).collect::<Result<Vec<_>>>()?;
        let (inputs, temporary): (Vec<_>, Vec<_>) = seekable.into_iter().unzip();
        let (mut table, mut files) = (Table::new(name, Vec::new()), Vec::new());
        for input in &inputs {
            let int96_in_microseconds = OnceLock::new();
            let (schema, groups) = if input.kind.format == Format::Parquet {
                let footer = read_footer(input, &int96_in_microseconds)?;
                let groups = footer.metadata().row_groups().iter().map(|group| group.num_rows() as u64);
                (footer.schema().clone(), Some(groups.collect()))
            } else {
                lengths::check_arrow(input.open_file()?).at(&input.label).map_err(unreadable)?;
                (contained(&input.label, || open_arrow(input))?.schema(), None)
            };
            files.push(FileShape {
                columns: unite(&mut table, &schema).at(&input.label)?,
                groups,
                int96_in_microseconds,
            });
        }
        Ok(Self {
            table,
            types: Vec::new(),
            wishes: Wishes::default(),
            inputs: Inputs::new(inputs),
            files,
            chunk_bytes: options.chunk_bytes,
            jobs: options.jobs,
            footer: Mutex::new(None),
            _temporary: temporary.into_iter().flatten().collect(),
        })
    }

    fn open_group(&self, file: usize, group: usize) -> Result<impl Iterator<Item = Slice> + use<>> {
        let input = &self.inputs.all[file];
        let mut cached = self.footer.lock();
        let footer = match cached.take() {
            Some((of, footer)) if of == file => footer,
            _ => read_footer(input, &self.files[file].int96_in_microseconds)?,
        };
        *cached = Some((file, footer.clone()));
        drop(cached);
        let metadata = footer.metadata().row_groups().get(group).ok_or_else(|| Error::new("the file has changed"))?;
        lengths::check_parquet_pages(input.open_file()?, metadata).map_err(unreadable)?;
        let (rows, step) = (metadata.num_rows() as usize, (self.chunk_bytes / row_bytes(metadata)).clamp(1, 16_384));
        let columns = self.files[file].columns.iter().enumerate();
        let mut needed: Vec<usize> =
            columns.filter(|(_, (position, _))| self.wishes.needs(*position)).map(|(index, _)| index).collect();
        // A count of rows comes from the data too, since a damaged footer can claim any.
        needed.extend((needed.is_empty() && metadata.num_columns() > 0).then_some(0));
        let lanes = if rows > step { (self.jobs * 4).min(16) } else { 1 };
        let reader = |columns: &[usize]| {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input.open_file()?, footer.clone());
            let columns = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
            builder
                .with_projection(columns)
                .with_row_groups(vec![group])
                .with_batch_size(step)
                .build()
                .map_err(parquet_error)
        };
        let readers = needed.chunks(needed.len().div_ceil(lanes).max(1)).map(reader).collect::<Result<Vec<_>>>()?;
        let rows = if readers.is_empty() { 0 } else { rows };
        Ok(slices(readers, rows, step))
    }
}

/// About what one row takes in memory.
fn row_bytes(group: &RowGroupMetaData) -> usize {
    let column = |column: &parquet::file::metadata::ColumnChunkMetaData| {
        let content = column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size());
        let width = column.column_descr().type_length().max(8);
        content.max(column.num_values().max(group.num_rows()).saturating_mul(width.into()))
    };
    (group.columns().iter().map(column).fold(0, i64::saturating_add) / group.num_rows().max(1)).max(1) as usize
}

/// `in_microseconds` says how INT96 is read, once that is known.
fn read_footer(input: &Input, in_microseconds: &OnceLock<bool>) -> Result<ArrowReaderMetadata> {
    let read = || {
        lengths::check_parquet_footer(input.open_file()?)?;
        let footer =
            ArrowReaderMetadata::load(&input.open_file()?, ArrowReaderOptions::new()).map_err(parquet_error)?;
        int96::in_exact_unit(footer, input, in_microseconds)
    };
    contained(&input.label, || read().at(&input.label).map_err(unreadable))
}

fn open_arrow(input: &Input) -> Result<Box<dyn RecordBatchReader + Send>> {
    let (mut file, mut magic) = (BufReader::new(input.open_file()?), Vec::new());
    file.by_ref().take(6).read_to_end(&mut magic).and_then(|_| file.rewind()).at(&input.label)?;
    let reader: Result<Box<dyn RecordBatchReader + Send>, _> = if magic == b"ARROW1" {
        FileReader::try_new(file, None).map(|reader| Box::new(reader) as _)
    } else {
        // A stream that is cut between two batches would read without an error.
        let mut end = [1; 4];
        file.seek(SeekFrom::End(-4)).and_then(|_| file.read_exact(&mut end)).ok();
        file.rewind()?;
        if end != [0; 4] {
            return Err(unreadable(Error::new("the Arrow stream has no end marker").at(&input.label)));
        }
        StreamReader::try_new(file, None).map(|reader| Box::new(reader) as _)
    };
    reader.at(&input.label).map_err(unreadable)
}

/// Adds a file's columns to the table, widening those that it already has.
fn unite(table: &mut Table, schema: &SchemaRef) -> Result<Vec<(usize, Type)>> {
    let own = names::distinct(schema.fields().iter().map(|field| field.name().clone()));
    let pairs = names::pair(&own, &table.column_names());
    let mut columns = Vec::new();
    for ((name, field), pair) in own.into_iter().zip(schema.fields()).zip(pairs) {
        let (ty, untyped) = (type_of(field), field.data_type().is_null());
        match pair.map(|position| &mut table.columns[position]) {
            None => table.columns.push(Column { untyped, ..Column::new(name, ty.clone()) }),
            Some(column) if column.untyped => (column.ty, column.untyped) = (ty.clone(), untyped),
            Some(column) if !untyped => column.ty = common_type(&column.ty, &ty),
            Some(_) => {}
        }
        columns.push((pair.unwrap_or(table.columns.len() - 1), ty));
    }
    limits::check_columns(table.columns.len())?;
    Ok(columns)
}

/// A type for a column that two files give different types. Each value is still checked as it is converted.
fn common_type(a: &Type, b: &Type) -> Type {
    let is_small_integer = |ty: &Type| ty.integer_range().is_some() && *ty != Type::UINT64;
    let suits_double = |ty: &Type| is_small_integer(ty) || matches!(ty, Type::Float32 | Type::Float64);
    match (a, b) {
        _ if a == b => a.clone(),
        _ if is_small_integer(a) && is_small_integer(b) => Type::INT64,
        _ if suits_double(a) && suits_double(b) => Type::Float64,
        _ if a.is_number() && b.is_number() => Type::Numeric,
        _ if a.with_second_digits(0) == b.with_second_digits(0) => {
            a.with_second_digits(a.second_digits().max(b.second_digits()).unwrap_or(6))
        }
        (Type::Nested(_) | Type::Json, Type::Nested(_) | Type::Json) => Type::Json,
        _ => Type::Text,
    }
}

impl Source for ColumnarSource {
    fn table(&self) -> Table {
        Table { skipped: self.inputs.skipped(), ..self.table.clone() }
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let mut table = self.table();
        for (index, column) in table.columns.iter_mut().enumerate() {
            if matches!(column.ty, Type::Nested(_)) && !wishes.keeps_nested(index, &column.ty) {
                column.ty = Type::Json;
            }
            column.untyped = false;
        }
        self.wishes = wishes.clone();
        self.types = table.columns.iter().map(|column| column.ty.clone()).collect();
        Ok(table)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        let parts = self.inputs.all.iter().zip(&self.files).flat_map(|(input, file)| {
            let ranges: Vec<_> = match &file.groups {
                Some(groups) => (0..groups.len() as i128).map(|group| Some(group..group + 1)).collect(),
                None => vec![None],
            };
            ranges.into_iter().map(|range| Part { object: input.label.to_string(), range })
        });
        Ok(parts.collect())
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let file = self.inputs.position(part)?;
        let input = &self.inputs.all[file];
        let (all, mut rows_before): (Chunks<Rows>, u64) = match (&part.range, &self.files[file].groups) {
            (Some(range), Some(groups)) => {
                let group = range.start as usize;
                let slices = contained(&input.label, || self.open_group(file, group).at(&input.label))?;
                (Box::new(slices.map(|slice| Ok(Rows::Parquet(slice)))), groups.iter().take(group).sum())
            }
            _ => {
                let mut reader = contained(&input.label, || open_arrow(input))?;
                let mut next = move || reader.next().transpose().at(&input.label).map_err(unreadable);
                let batches = std::iter::from_fn(move || contained(&input.label, &mut next).transpose());
                let cut = |rows| match rows {
                    Ok(rows) => pieces(&rows, self.chunk_bytes).map(Rows::Arrow).map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                };
                (Box::new(batches.flat_map(cut)), 0)
            }
        };
        Ok(Box::new(all.map(move |rows| {
            let rows = rows?;
            let places = Places::rows(input.label.clone(), rows_before + 1);
            rows_before += rows.count() as u64;
            Ok(Box::new(RowsChunk { source: self, file, rows, places }) as Box<dyn Chunk>)
        })))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        Ok(self.inputs.all[self.inputs.position(part)?].version())
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        self.files.iter().map(|file| Some(file.groups.as_ref()?.iter().sum::<u64>())).sum()
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.inputs.details().into_iter().chain(self.weight().map(|rows| ("rows", rows.to_string()))).collect()
    }
}

/// An Arrow file may hold all its rows in one batch.
fn pieces(rows: &RecordBatch, bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let size = Batch::new(rows.columns().to_vec(), rows.num_rows(), Places::default()).bytes();
    let step = rows.num_rows().div_ceil((size / (2 * bytes)).max(1)).clamp(1, 1 << 20);
    (0..rows.num_rows()).step_by(step).map(move |start| rows.slice(start, step.min(rows.num_rows() - start)))
}

enum Rows {
    Arrow(RecordBatch),
    Parquet(Slice),
}

impl Rows {
    fn count(&self) -> usize {
        match self {
            Rows::Arrow(batch) => batch.num_rows(),
            Rows::Parquet(slice) => slice.rows,
        }
    }

    fn columns(&self, label: &str) -> Result<Vec<ArrayRef>> {
        match self {
            Rows::Arrow(batch) => Ok(batch.columns().into()),
            Rows::Parquet(slice) => contained(label, || slice.columns().at(label).map_err(unreadable)),
        }
    }
}

struct RowsChunk<'s> {
    source: &'s ColumnarSource,
    file: usize,
    rows: Rows,
    places: Places,
}

impl Chunk for RowsChunk<'_> {
    fn weight(&self) -> u64 {
        self.rows.count() as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let (source, count) = (self.source, self.rows.count());
        let (mut columns, mut misfits) = (vec![None; source.types.len()], Vec::new());
        let file = &source.files[self.file];
        let read = file.columns.iter().filter(|(position, _)| file.groups.is_none() || source.wishes.needs(*position));
        for (array, (position, own)) in self.rows.columns(self.places.origin())?.iter().zip(read) {
            let wanted = Column::new(&source.table.columns[*position].name, source.types[*position].clone());
            let stored = match own {
                _ if array.data_type().is_null() => continue,
                Type::Nested(_) if *own != wanted.ty => nested::to_json(array).map(|json| (json, &Type::Json)),
                _ => into_storage(array, own).map(|stored| (stored, own)),
            };
            let (stored, ty) = stored.at(format_args!("{}, column {}", self.places.origin(), wanted.name))?;
            columns[*position] = Some(Conversion::new(ty, &wanted).apply(&stored, *position, &mut misfits)?);
        }
        let columns = columns.into_iter().zip(&source.types);
        let columns = columns.map(|(array, ty)| array.unwrap_or_else(|| new_null_array(&ty.storage(), count)));
        Ok(Batch { misfits, ..Batch::new(columns.collect(), count, self.places) })
    }
}
