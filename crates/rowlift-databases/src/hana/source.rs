//! Reads tables in ranges of their key or by partition, over connections that see one moment.

use std::ops::Range;
use std::sync::Arc;

use hdbconnect::{HdbValue, ResultSet};
use parking_lot::Mutex;
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Builder, Speller, Unfit};
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, Misfit, Part, Places, ReadOptions, Result, Source, Table, TableName, Type,
    Version, Wishes, names, stable_hash,
};

use super::dialect::Hana;
use super::link::Link;
use super::{decode, types};
use crate::SourceOptions;
use crate::catalog::{Described, Kind, cells};
use crate::dialect::Dialect;
use crate::pushdown::Pushdown;
use crate::session::{Purpose, Relation};
use crate::source::{Pool, Pooled, finish_batch, part_count, places, range_condition, split_range};
use crate::streamed::{Reader, Streamed};

struct Snapshot {
    pool: Pool<Link>,
    readers: usize,
}

impl Snapshot {
    fn link(&self) -> Result<Pooled<'_, Link>> {
        self.pool.take(|| Err(Error::new("all connections of the snapshot are in use")))
    }
}

/// Starts a transaction's snapshot, and returns the number of the last commit that it sees.
fn begin(link: &Link, table: Option<&TableName>) -> Result<Option<String>> {
    link.call(|| link.driver.rollback())?;
    link.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
    let Some(table) = table else { return Ok(None) };
    link.query(&format!("SELECT 1 FROM {} LIMIT 1", Hana.table(table)))?;
    let own = link
        .query("SELECT MIN_MVCC_SNAPSHOT_TIMESTAMP FROM SYS.M_TRANSACTIONS WHERE CONNECTION_ID = CURRENT_CONNECTION");
    Ok(own
        .unwrap_or_default()
        .into_iter()
        .flatten()
        .next()
        .flatten()
        .filter(|commit| commit.parse::<i64>().is_ok_and(|commit| commit > 0)))
}

/// HANA cannot hand a snapshot to another connection. So each starts its own, and they are kept if no commit came
/// between them. On a server that never rests that long, one connection reads all.
fn at_one_moment(mut links: Vec<Link>, table: Option<&TableName>) -> Result<Vec<Link>> {
    for _ in 0..5 {
        let commits = links.iter().map(|link| begin(link, table)).collect::<Result<Vec<_>>>()?;
        if commits.iter().all(|commit| *commit == commits[0]) && (commits[0].is_some() || links.len() == 1) {
            return Ok(links);
        }
    }
    links.truncate(1);
    Ok(links)
}

/// How a table is cut into parts.
enum Split {
    /// The quoted column, and its values.
    Key(String, Range<i128>),
    Partitions(Vec<i128>),
}

fn integer_key(table: &Table) -> Option<&Column> {
    Some(&table.columns[table.position(table.primary_key.first()?)?])
        .filter(|column| matches!(column.ty, Type::Integer { .. }))
}

fn split(link: &Link, table: &Table) -> Result<Split> {
    let Some(key) = integer_key(table).map(|column| Hana.quote(&column.name)) else {
        let (schema, name) =
            (Hana.literal(table.name.schema.as_deref().unwrap_or_default()), Hana.literal(&table.name.name));
        let sql = format!(
            "SELECT PART_ID FROM SYS.TABLE_PARTITIONS WHERE SCHEMA_NAME = {schema} AND TABLE_NAME = {name} ORDER BY 1"
        );
        return Ok(Split::Partitions(
            link.query(&sql)?.into_iter().flatten().filter_map(|id| id?.parse().ok()).collect(),
        ));
    };
    let bounds = link.query(&format!("SELECT min({key}), max({key}) FROM {}", Hana.table(&table.name)))?;
    let [least, most] = cells(bounds.into_iter().next().unwrap_or_default()).map(|bound| bound.parse().unwrap_or(0));
    Ok(Split::Key(key, least..most + 1))
}

pub fn open(
    link: Link,
    relations: Vec<Relation>,
    options: &SourceOptions,
    read: &ReadOptions,
) -> Result<Vec<Box<dyn Source>>> {
    let connection = link.connection.clone();
    let tables: Vec<&Table> = relations.iter().filter_map(Relation::table).collect();
    let mut counts: Vec<[String; 2]> = Vec::new();
    if let Some(schema) = tables.first().and_then(|table| table.name.schema.as_ref()) {
        let names = Hana.literals(&tables.iter().map(|table| table.name.name.clone()).collect::<Vec<_>>());
        let chosen = format!("SCHEMA_NAME = {} AND TABLE_NAME IN ({names})", Hana.literal(schema));
        // Not every user may see the sizes.
        counts = link
            .query(&format!("SELECT TABLE_NAME, RECORD_COUNT FROM SYS.M_TABLES WHERE {chosen}"))
            .into_iter()
            .flatten()
            .map(cells)
            .collect();
    }
    let rows_of = |table: &Table| {
        counts.iter().find(|[name, _]| *name == table.name.name).and_then(|[_, rows]| rows.parse::<u64>().ok())
    };
    // The server's own figure is that of compressed columns.
    let bytes_of = |table: &Table| rows_of(table).unwrap_or(0) * table.columns.len() as u64 * 32;
    let is_large = |found: &Described| {
        part_count(bytes_of(&found.table), 1) > 1 && (integer_key(&found.table).is_some() || found.has("partitioning"))
    };
    let splits = read.limit.is_none()
        && relations.iter().any(|relation| matches!(relation, Relation::Table(found) if is_large(found)));
    let mut links = vec![link];
    for _ in 1..if splits { read.jobs.min(connection.max_connections) } else { 1 } {
        links.push(Link::open(&connection, Purpose::Read).map_err(|error| connection.unreachable(error))?);
    }
    let links = at_one_moment(links, tables.first().map(|table| &table.name)).at(&connection)?;
    let snapshot = Arc::new(Snapshot { readers: links.len(), pool: Pool::new(links) });

    let source = |relation: Relation| {
        let (label, link) = (relation.label(&connection), snapshot.link()?);
        let mut reader = HanaReader {
            snapshot: snapshot.clone(),
            label: label.clone(),
            own: Vec::new(),
            select: String::new(),
            first_result: Mutex::new(None),
            pushdown: None,
            split: None,
            is_table: false,
            rows: None,
            bytes: 0,
            zero_dates_as_null: options.zero_dates_as_null,
            options: read.clone(),
        };
        let mut table = match relation {
            Relation::Table(found) => {
                reader.split =
                    (splits && is_large(&found)).then(|| split(&link, &found.table)).transpose().at(&label)?;
                (reader.is_table, reader.rows, reader.bytes) =
                    (found.kind == Kind::Table, rows_of(&found.table), bytes_of(&found.table));
                reader.pushdown = Some(Pushdown::default());
                reader.narrow(&found.table, &Wishes::default());
                found.table
            }
            Relation::Query(sql) => {
                // The driver describes a query only by running it.
                let result = link.call(|| link.driver.statement(&sql)).at(&label)?.into_result_set();
                let result = result.map_err(|_| {
                    Error::new("the statement gives no rows").at(&label).fix("a source is only read, so give a SELECT")
                })?;
                let table = describe(&result);
                (reader.select, reader.first_result) = (sql, Mutex::new(Some(result)));
                table
            }
        };
        if options.zero_dates_as_null {
            allow_null_dates(&mut table);
        }
        reader.own = table.columns.iter().map(|column| column.ty.clone()).collect();
        Ok(Streamed::boxed(table, reader))
    };
    relations.into_iter().map(source).collect()
}

pub fn allow_null_dates(table: &mut Table) {
    for column in table.columns.iter_mut().filter(|column| column.ty.has_date()) {
        column.nullable |= !table.primary_key.contains(&column.name);
    }
}

pub fn selected(column: &Column, name: String) -> String {
    if types::is_spelled_by_server(column) { format!("TO_NCLOB({name})") } else { name }
}

fn describe(result: &ResultSet) -> Table {
    let fields = result.metadata();
    let names = names::distinct(fields.iter().map(|field| field.displayname().to_string()));
    let column = |(name, field): (&String, &hdbconnect::FieldMetadata)| match field.is_array_type() {
        true => Column::new(name, Type::Json),
        false => types::on_the_wire(name, field.type_id(), field.precision(), field.scale()),
    };
    Table {
        upper_case: true,
        ..Table::new(TableName::new("query"), names.iter().zip(fields.iter()).map(column).collect())
    }
}

struct HanaReader {
    first_result: Mutex<Option<ResultSet>>,
    snapshot: Arc<Snapshot>,
    label: Arc<str>,
    /// The table's own types.
    own: Vec<Type>,
    select: String,
    /// Absent for a query.
    pushdown: Option<Pushdown>,
    split: Option<Split>,
    is_table: bool,
    rows: Option<u64>,
    bytes: u64,
    zero_dates_as_null: bool,
    options: ReadOptions,
}

impl Reader for HanaReader {
    fn parts(&self) -> Result<Vec<Part>> {
        Ok(match &self.split {
            Some(Split::Key(_, values)) => split_range(values.clone(), part_count(self.bytes, self.snapshot.readers)),
            Some(Split::Partitions(ids)) if ids.len() > 1 => {
                ids.iter().map(|&id| Part { range: Some(id..id + 1), ..Part::default() }).collect()
            }
            _ => vec![Part::default()],
        })
    }

    fn narrow(&mut self, table: &Table, wishes: &Wishes) {
        let Some(pushdown) = &mut self.pushdown else { return };
        let names: Vec<String> = table.columns.iter().map(|column| Hana.quote(&column.name)).collect();
        let expression = |(column, name): (&Column, &String)| selected(column, name.clone());
        let expressions: Vec<String> = table.columns.iter().zip(&names).map(expression).collect();
        *pushdown = Pushdown::new(&Hana, &table.columns, (&names, &expressions), wishes);
        self.select = format!("SELECT {} FROM {}", pushdown.select, Hana.table(&table.name));
    }

    fn open(&self, part: &Part, columns: Arc<[Column]>) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let restriction = match (&self.split, &part.range) {
            (Some(Split::Key(key, _)), _) => range_condition(part, key, |value| value.to_string()),
            (_, Some(ids)) => format!(" PARTITION ({})", ids.start),
            _ => String::new(),
        };
        let link = self.snapshot.link()?;
        // Rows may be of any size, so the first fetch is small, and each tells how large the next may be.
        link.call(|| link.driver.set_fetch_size(1000))?;
        let sql = match (&self.pushdown, self.options.limit) {
            (Some(_), Some(rows)) => Hana.limited(&self.select, rows),
            (Some(pushdown), None) => format!("{}{}", self.select, pushdown.after(&restriction)),
            (None, _) => self.select.clone(),
        };
        let run = || link.call(|| link.driver.query(sql)).at(&self.label);
        let mut result = Some(self.first_result.lock().take().map_or_else(run, Ok)?);
        let (part, mut rows_before) = (part.clone(), 0);
        let mut read = move || -> Result<Option<Box<dyn Chunk + '_>>> {
            let Some(mut rest) = result.take() else { return Ok(None) };
            let (values, has_more) =
                link.call(|| fetch(&link, &mut rest, self.own.len(), self.options.chunk_bytes)).at(&self.label)?;
            result = has_more.then_some(rest);
            let (rows, places) = (values.len() / columns.len().max(1), places(&self.label, &part, rows_before));
            rows_before += rows as u64;
            Ok(Some(Box::new(ValuesChunk { reader: self, columns: columns.clone(), values, rows, places })))
        };
        Ok(Box::new(std::iter::from_fn(move || read().transpose())))
    }

    /// The server has no checksum of rows, so the part is read.
    fn version(&self, part: &Part) -> Result<Option<Version>> {
        if !self.is_table {
            return Ok(None);
        }
        let as_text = |ty: &Type| Column::new("", if ty.second_digits() == Some(6) { Type::Text } else { ty.clone() });
        let (columns, mut sum, mut text): (Arc<[Column]>, u64, _) =
            (self.own.iter().map(as_text).collect(), 0, Vec::new());
        for chunk in self.open(part, columns.clone())? {
            let batch = chunk?.decode()?;
            let spellers: Vec<_> = batch
                .columns
                .iter()
                .zip(&*columns)
                .map(|(array, column)| Speller::new(array, &column.ty, Notation::ISO))
                .collect();
            for row in 0..batch.rows {
                text.clear();
                for speller in &spellers {
                    if speller.cells.is_null(row) {
                        text.push(0xFE)
                    } else {
                        speller.write(row, &mut text)
                    }
                    text.push(0xFF);
                }
                sum = sum.wrapping_add(stable_hash(&text));
            }
        }
        Ok(Some(Version { tag: sum.to_string(), repeats_chunks: false }))
    }

    fn max_open_parts(&self) -> usize {
        self.snapshot.readers
    }

    fn rows(&self) -> Option<u64> {
        self.rows.filter(|&rows| rows > 0)
    }

    fn is_ordered(&self) -> bool {
        self.split.is_none()
    }
}

/// A chunk's values row after row, and whether there may be more.
pub fn fetch(
    link: &Link,
    result: &mut ResultSet,
    width: usize,
    chunk_bytes: usize,
) -> hdbconnect::HdbResult<(Vec<HdbValue<'static>>, bool)> {
    let (mut values, mut bytes, most_bytes) = (Vec::new(), 0, 2 * chunk_bytes);
    while let Some(row) = result.next_row()? {
        for value in row {
            let value = decode::whole(value)?;
            bytes += size_of::<HdbValue>() + decode::extra_bytes(&value);
            values.push(value);
        }
        if bytes >= most_bytes {
            let chunks_per_fetch = (1 + link.round_trip.as_millis() as usize / 4).min(12);
            link.driver.set_fetch_size((values.len() / width * chunks_per_fetch) as u32)?;
            return Ok((values, true));
        }
    }
    Ok((values, false))
}

struct ValuesChunk<'s> {
    reader: &'s HanaReader,
    columns: Arc<[Column]>,
    values: Vec<HdbValue<'static>>,
    rows: usize,
    places: Places,
}

impl Chunk for ValuesChunk<'_> {
    fn weight(&self) -> u64 {
        self.rows as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        decode_values(&self.values, (&self.columns, &self.reader.own), self.places, self.reader.zero_dates_as_null)
    }
}

/// `own` are the table's own types.
pub fn decode_values(
    values: &[HdbValue<'static>],
    (columns, own): (&[Column], &[Type]),
    places: Places,
    zero_dates_as_null: bool,
) -> Result<Batch> {
    let rows = values.len() / columns.len().max(1);
    let mut builders: Vec<_> = columns.iter().map(|column| Builder::new(&column.ty, rows)).collect();
    let mut misfits = Vec::new();
    for (row, values) in values.chunks(builders.len().max(1)).enumerate() {
        for (position, (builder, value)) in builders.iter_mut().zip(values).enumerate() {
            let Err(cause) = decode::push(builder, &own[position], value) else { continue };
            builder.push_null();
            if !(cause == Unfit::ZeroDate && zero_dates_as_null) {
                misfits.push(Misfit { row, cell: decode::spelled(value.clone()).map(|text| (position, text)), cause });
            }
        }
    }
    finish_batch(builders, columns, rows, places, misfits)
}
