//! Reads a table or query on a thread of its own, while others decode.
//!
//! A column may hold anything, whatever its declaration. So each has a list of candidate types, from the declared one
//! down to bytes, and takes the first that holds all its values.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use parking_lot::Mutex;
use rowlift_core::values::Builder;
use rowlift_core::values::number::{write_float, write_integer};
use rowlift_core::values::time::Moment;
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, ErrorKind, NativeRows, Part, Places, ReadOptions, Result, Source, Table,
    TableName, Type, Version, Wishes, interrupt, names,
};
use rusqlite::types::ValueRef;

use super::dialect::Sqlite;
use super::{tagged, translate, types};
use crate::Connection;
use crate::dialect::{Dialect, arguments};
use crate::pushdown::Pushdown;
use crate::session::Relation;
use crate::source::finish_batch;

type Shared = Arc<Mutex<rusqlite::Connection>>;

/// Runs a query, and hands over its [`tagged`] rows in chunks for as long as more are wanted. Tells whether that was all.
pub type Scan =
    Arc<dyn Fn(Option<&Pushdown>, &ReadOptions, &mut dyn FnMut(Vec<u8>, usize) -> bool) -> Result<bool> + Send + Sync>;

pub fn open(
    database: rusqlite::Connection,
    connection: &Connection,
    relations: Vec<Relation>,
    options: &ReadOptions,
) -> Result<Vec<Box<dyn Source>>> {
    let database = Arc::new(Mutex::new(database));
    let source = |relation: Relation| {
        let (label, is_query) = (relation.label(connection), relation.table().is_none());
        let (table, sql, rows) = match relation {
            Relation::Table(found) => {
                let name = Sqlite.table(&found.table.name);
                let span = format!("SELECT (SELECT max(_rowid_) FROM {name}) - (SELECT min(_rowid_) FROM {name}) + 1");
                let rows = database.lock().query_row(&span, [], |row| row.get::<_, i64>(0)).ok();
                let sql = format!("SELECT {} FROM {name}", Sqlite.column_list(&found.table.columns));
                (found.table, sql, rows.and_then(|rows| u64::try_from(rows).ok()))
            }
            Relation::Query(sql) => (describe_query(&database.lock(), &sql).at(&label)?, sql, None),
        };
        let (file, database) = (database.lock().path().map(String::from), database.clone());
        let name = Sqlite.table(&table.name);
        let scan: Scan = Arc::new(move |pushdown, options, take| {
            let needed = pushdown.filter(|_| !is_query);
            let needed = needed.map(|needed| format!("SELECT {} FROM {name}{}", needed.select, needed.after("")));
            read(&database, needed.as_ref().unwrap_or(&sql), options, take)
        });
        loosely_typed(table, label, scan, rows.zip(file), options)
    };
    relations.into_iter().map(source).collect()
}

/// `stored` is a table's count of rows and its file.
pub fn loosely_typed(
    table: Table,
    label: Arc<str>,
    scan: Scan,
    stored: Option<(u64, String)>,
    options: &ReadOptions,
) -> Result<Box<dyn Source>> {
    let (candidates, options) = (table.columns.iter().map(Candidates::of).collect(), options.clone());
    let mut source = SqliteSource {
        scan,
        label,
        settled: Vec::new(),
        table,
        stored,
        pushdown: None,
        candidates,
        complete: false,
        options,
    };
    source.narrow(Some(1 << 18))?;
    Ok(Box::new(source))
}

fn describe_query(database: &rusqlite::Connection, sql: &str) -> Result<Table> {
    let statement = database.prepare(sql).map_err(translate)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(Error::new("the statement is not a query").fix("a source is only read, so give a SELECT"));
    }
    let columns: Vec<_> = statement.columns().collect();
    Ok(query_table(columns.iter().map(|column| (column.name(), column.decl_type().unwrap_or_default()))))
}

/// For the names and declarations of a query's columns.
pub fn query_table<'c>(columns: impl Iterator<Item = (&'c str, &'c str)> + Clone) -> Table {
    let names = names::distinct(columns.clone().map(|(name, _)| name.into()));
    // A compound query reports the declaration of its first part only, so that is no more than a hint.
    let column = |(name, (_, declaration)): (&String, _)| Column { native: None, ..types::column(name, declaration) };
    Table::new(TableName::new("query"), names.iter().zip(columns).map(column).collect())
}

/// The types that hold all of a column's values so far, best first.
pub struct Candidates {
    types: Vec<Type>,
    /// The declared length, until a value exceeds it.
    max_chars: Option<u64>,
    /// The declaration says nothing, and no value has been seen.
    unknown: bool,
    /// The declaration says that numbers are stored as text. Elsewhere text is never a number.
    spells_numbers: bool,
}

impl Candidates {
    pub fn of(column: &Column) -> Self {
        let mut types = match column.ty {
            _ if column.untyped || (column.ty == Type::Numeric && column.limits.double_digits) => Vec::new(),
            Type::Date | Type::Timestamp(_) => vec![column.ty.clone(), Type::Timestamp(6), Type::Instant(6)],
            _ => vec![column.ty.clone()],
        };
        types.extend([Type::INT64, Type::Float64, Type::Numeric, Type::Text, Type::Binary]);
        let declared = column.native.as_ref().filter(|_| column.ty == Type::Text && !column.untyped);
        let max_chars = declared.and_then(|native| arguments(&native.declaration).first().copied());
        Self {
            types,
            max_chars,
            unknown: column.untyped,
            spells_numbers: column.ty.is_number() && !column.limits.double_digits,
        }
    }

    #[inline(always)]
    fn push(&self, value: ValueRef, builder: &mut Builder, scratch: &mut Vec<u8>) -> bool {
        (self.spells_numbers || !matches!(value, ValueRef::Text(_)) || !builder.ty().is_number())
            && push(value, builder, scratch)
    }

    /// Gives the column the best one.
    pub fn settle(&self, column: &mut Column) {
        (column.ty, column.untyped) = (if self.unknown { Type::Text } else { self.types[0].clone() }, false);
        column.limits.max_chars = self.max_chars.filter(|_| column.ty == Type::Text);
    }

    /// Leaves as text what is stored as text.
    pub fn keep_spelling(&mut self) {
        let best = &self.types[0];
        if best.has_date()
            || matches!(best, Type::Time(_) | Type::Duration(_) | Type::Uuid)
            || self.spells_numbers && best.is_number()
        {
            self.types = vec![Type::Text];
        }
    }

    /// What is stored of them: a letter for the best one's rank, in upper case if the declared length holds, or `?`.
    pub fn letter(&self, column: &Column) -> char {
        let rank = Self::of(column).types.iter().position(|ty| *ty == self.types[0]).unwrap_or(0) as u8;
        if self.unknown { '?' } else { char::from(rank + if self.max_chars.is_some() { b'A' } else { b'a' }) }
    }

    pub fn recalled(column: &Column, letter: Option<char>) -> Self {
        let mut all = Self::of(column);
        if let Some(letter) = letter.filter(char::is_ascii_alphabetic) {
            all.types.drain(..(letter.to_ascii_lowercase() as usize - 'a' as usize).min(all.types.len() - 1));
            (all.unknown, all.max_chars) = (false, all.max_chars.filter(|_| letter.is_uppercase()));
        }
        all
    }
}

fn is_too_long(value: ValueRef, max_chars: Option<u64>) -> bool {
    let (Some(most), ValueRef::Text(text)) = (max_chars, value) else { return false };
    text.len() as u64 > most && String::from_utf8_lossy(text).chars().count() as u64 > most
}

/// Pushes a value that is not NULL, if the builder's type holds it.
#[inline(always)]
fn push(value: ValueRef, builder: &mut Builder, scratch: &mut Vec<u8>) -> bool {
    const EXACT_IN_DOUBLE: u64 = 1 << 53;
    match (value, builder.ty()) {
        (ValueRef::Integer(number), Type::Integer { .. }) => builder.push_i64(number),
        (ValueRef::Integer(number), Type::Float64) if number.unsigned_abs() <= EXACT_IN_DOUBLE => {
            builder.push_f64(number as f64)
        }
        (ValueRef::Integer(number @ (0 | 1)), Type::Boolean) => builder.push_bool(number == 1),
        (ValueRef::Real(number), Type::Float64) => builder.push_f64(number),
        (ValueRef::Text(text), Type::Text) if text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok() => {
            builder.push_bytes(text)
        }
        (ValueRef::Text(bytes) | ValueRef::Blob(bytes), Type::Binary) => builder.push_bytes(bytes),
        _ => return push_converted(value, builder, scratch),
    }
    true
}

fn push_converted(value: ValueRef, builder: &mut Builder, scratch: &mut Vec<u8>) -> bool {
    scratch.clear();
    match (value, builder.ty()) {
        (ValueRef::Integer(number), Type::Decimal { .. } | Type::Numeric | Type::Json | Type::Text | Type::Binary) => {
            write_integer(number, scratch)
        }
        (ValueRef::Real(number), Type::Decimal { .. } | Type::Numeric | Type::Json | Type::Text | Type::Binary) => {
            write_float(number, scratch)
        }
        (ValueRef::Text(text), ty @ (Type::Date | Type::Timestamp(_) | Type::Instant(_))) => {
            // An offset must be neither dropped nor assumed.
            let moment = Moment::scan(text).filter(|moment| moment.offset.is_some() == matches!(ty, Type::Instant(_)));
            return moment.is_some_and(|moment| builder.push_moment(moment, None).is_ok());
        }
        (
            ValueRef::Text(text),
            Type::Decimal { .. } | Type::Numeric | Type::Uuid | Type::Time(_) | Type::Duration(_),
        ) => return builder.push_text(text).is_ok(),
        (ValueRef::Text(text), Type::Json) => {
            return simdutf8::basic::from_utf8(text).is_ok() && builder.push_text(text).is_ok();
        }
        _ => return false,
    }
    builder.push_text(scratch).is_ok()
}

struct SqliteSource {
    scan: Scan,
    label: Arc<str>,
    table: Table,
    settled: Vec<Column>,
    stored: Option<(u64, String)>,
    pushdown: Option<Arc<Pushdown>>,
    candidates: Vec<Candidates>,
    /// The candidates have met every row.
    complete: bool,
    options: ReadOptions,
}

fn read(database: &Shared, sql: &str, options: &ReadOptions, take: impl FnMut(Vec<u8>, usize) -> bool) -> Result<bool> {
    let database = database.lock();
    // The transaction holds one state of the file for all the tables.
    if database.is_autocommit() {
        database.execute_batch("BEGIN").map_err(translate)?;
    }
    scan(&database, sql, (options.limit, options.chunk_bytes), take)
}

pub fn scan(
    database: &rusqlite::Connection,
    sql: &str,
    (limit, chunk_bytes): (Option<u64>, usize),
    mut take: impl FnMut(Vec<u8>, usize) -> bool,
) -> Result<bool> {
    let mut statement = database.prepare(sql).map_err(translate)?;
    let width = statement.column_count();
    let mut cursor = statement.raw_query();
    let (mut data, mut rows) = (Vec::new(), 0);
    for _ in 0..limit.unwrap_or(u64::MAX) {
        let Some(row) = cursor.next().map_err(translate)? else { break };
        (0..width).for_each(|index| tagged::write(row.get_ref_unwrap(index), &mut data));
        rows += 1;
        if data.len() >= chunk_bytes {
            interrupt::check()?;
            let full = std::mem::replace(&mut data, Vec::with_capacity(chunk_bytes * 17 / 16));
            if !take(full, std::mem::take(&mut rows)) {
                return Ok(false);
            }
        }
    }
    take(data, rows);
    Ok(true)
}

/// Drops the candidates that do not hold these rows' values.
pub fn rule_out(all: &mut [Candidates], data: &[u8]) {
    let mut scratch = Vec::new();
    let mut builders: Vec<Vec<Builder>> =
        all.iter().map(|column| column.types.iter().map(|ty| Builder::new(ty, 0)).collect()).collect();
    for (value, position) in
        tagged::values(data).zip((0..all.len()).cycle()).filter(|(value, _)| *value != ValueRef::Null)
    {
        // Text and bytes hold any number, so it need not be spelled to find that out.
        let is_sure = |ty: &Type| {
            matches!(value, ValueRef::Integer(_) | ValueRef::Real(_))
                && matches!(ty, Type::Numeric | Type::Text | Type::Binary)
        };
        let column = &mut all[position];
        builders[position].retain_mut(|builder| is_sure(builder.ty()) || column.push(value, builder, &mut scratch));
        column.max_chars.take_if(|most| is_too_long(value, Some(*most)));
        column.unknown = false;
    }
    all.iter_mut()
        .zip(builders)
        .for_each(|(column, left)| column.types = left.iter().map(|builder| builder.ty().clone()).collect());
}

impl SqliteSource {
    /// Drops the candidates that the first `sample` bytes of rows rule out, or that any row does.
    fn narrow(&mut self, sample: Option<usize>) -> Result<()> {
        let options = ReadOptions { chunk_bytes: sample.unwrap_or(self.options.chunk_bytes), ..self.options.clone() };
        let all = &mut self.candidates;
        let mut narrow = |data: Vec<u8>, _| {
            rule_out(all, &data);
            sample.is_none()
        };
        self.complete = (self.scan)(None, &options, &mut narrow).at(&self.label)?;
        Ok(())
    }
}

impl Source for SqliteSource {
    fn table(&self) -> Table {
        let mut table = self.table.clone();
        table.columns.iter_mut().zip(&self.candidates).for_each(|(column, candidates)| candidates.settle(column));
        table
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.pushdown = Some(Arc::new(Pushdown::of_table(&Sqlite, &self.table.columns, wishes)));
        self.settled = self.table().columns;
        Ok(self.table())
    }

    fn survey(&mut self) -> Result<()> {
        if self.complete { Ok(()) } else { self.narrow(None) }
    }

    fn accept_native(&mut self, format: &str) -> bool {
        Sqlite.native_format(&self.table.columns).as_deref() == Some(format)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let (sender, receiver) = sync_channel(2);
        let (scan, pushdown, options) = (self.scan.clone(), self.pushdown.clone(), self.options.clone());
        // The end is a message of its own, so that a reader that died is not taken for one that finished.
        std::thread::spawn(move || {
            let outcome =
                scan(pushdown.as_deref(), &options, &mut |data, rows| sender.send(Ok(Some((data, rows)))).is_ok());
            drop(scan);
            sender.send(outcome.map(|_| None)).ok();
        });
        let mut rows_before = 0;
        Ok(Box::new(std::iter::from_fn(move || {
            let next = receiver
                .recv()
                .unwrap_or_else(|_| Err(Error::new("the reader stopped")))
                .at(&self.label)
                .transpose()?;
            Some(next.map(|(data, rows)| {
                let places = Places::rows(self.label.clone(), rows_before + 1);
                rows_before += rows as u64;
                Box::new(TaggedChunk { source: self, data, rows, places }) as Box<dyn Chunk>
            }))
        })))
    }

    fn version(&self, _: &Part) -> Result<Option<Version>> {
        let Some((_, path)) = &self.stored else { return Ok(None) };
        Ok(Some(Version::of_files(&[path.as_ref(), format!("{path}-wal").as_ref()])))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        self.stored.as_ref().map(|(rows, _)| *rows)
    }
}

struct TaggedChunk<'s> {
    source: &'s SqliteSource,
    data: Vec<u8>,
    rows: usize,
    places: Places,
}

impl Chunk for TaggedChunk<'_> {
    fn weight(&self) -> u64 {
        self.rows as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let SqliteSource { settled, candidates, label, .. } = self.source;
        let misfit =
            |_: &Column| Error::of(ErrorKind::Misguess, format!("{label} gives other values each time it is read"));
        decode_rows((settled, candidates), &self.data, self.rows, self.places, misfit)
    }

    fn into_native(self: Box<Self>) -> Option<NativeRows> {
        Some(NativeRows { bytes: self.data.into(), rows: self.rows })
    }
}

/// `misfit` gives the error for a value that its column's best candidate does not hold.
pub fn decode_rows(
    (settled, candidates): (&[Column], &[Candidates]),
    data: &[u8],
    rows: usize,
    places: Places,
    misfit: impl Fn(&Column) -> Error,
) -> Result<Batch> {
    let mut builders: Vec<_> = settled.iter().map(|column| Builder::new(&column.ty, rows)).collect();
    let (mut values, mut scratch) = (tagged::values(data), Vec::new());
    for _ in 0..rows {
        for (position, ((builder, column), value)) in builders.iter_mut().zip(candidates).zip(&mut values).enumerate() {
            if matches!(value, ValueRef::Null) {
                builder.push_null();
            } else if column.unknown
                || is_too_long(value, column.max_chars)
                || !column.push(value, builder, &mut scratch)
            {
                return Err(misfit(&settled[position]));
            }
        }
    }
    finish_batch(builders, settled, rows, places, Vec::new())
}
