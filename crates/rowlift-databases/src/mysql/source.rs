//! Reads tables in ranges of their key, over several connections that see one moment.

use std::ops::Range;
use std::sync::Arc;

use rowlift_core::values::Builder;
use rowlift_core::values::time::Notation;
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, Part, Places, ReadOptions, Result, Source, Table, TableName, Type,
    Version, Wishes, names,
};

use super::client::Client;
use super::decode::{Decoder, Rows};
use super::dialect::MySql;
use super::{ENGINE, MySqlSession, types};
use crate::SourceOptions;
use crate::catalog::cells;
use crate::dialect::Dialect;
use crate::pushdown::Pushdown;
use crate::session::{Purpose, Relation};
use crate::source::{Pool, Pooled, finish_batch, part_count, places, range_condition, split_range};

struct Snapshot {
    pool: Pool<Client>,
    readers: usize,
}

pub fn begin(client: &mut Client) -> Result<()> {
    client.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")?;
    client.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT").map(drop)
}

pub fn more_readers(first: &Client, count: usize) -> Result<Vec<Client>> {
    (0..count).map(|_| MySqlSession::open(&first.connection, Purpose::Read).map(|session| session.client)).collect()
}

/// MySQL cannot hand a snapshot to another connection. Instead the tables are locked against writes for the moment in
/// which each reader starts its own. Without the privilege, or if the lock takes over a second, one reader does all.
fn readers_at_one_moment(first: &mut Client, tables: &[String], count: usize) -> Result<Vec<Client>> {
    let mut readers = more_readers(first, count)?;
    first.execute("SET lock_wait_timeout = 1")?;
    let locked = first.execute(&format!("LOCK TABLES {} READ", tables.join(" READ, ")));
    let started = locked.and_then(|_| readers.iter_mut().try_for_each(begin));
    first.execute("UNLOCK TABLES")?;
    first.execute("SET lock_wait_timeout = 10")?;
    started.map(|()| readers)
}

/// The integer column that a table's primary key starts with.
fn split_key(table: &Table) -> Option<&Column> {
    let column = &table.columns[table.position(table.primary_key.first()?)?];
    Some(column).filter(|column| types::family(column).ends_with("int"))
}

pub fn open(
    client: Client,
    dialect: &Arc<MySql>,
    relations: Vec<Relation>,
    options: &SourceOptions,
    read: &ReadOptions,
) -> Result<Vec<Box<dyn Source>>> {
    open_with(client, dialect, relations, options, read, |mut first, tables, count| {
        match (count > 1).then(|| readers_at_one_moment(&mut first, tables, count)) {
            Some(Ok(readers)) => Ok(readers),
            _ => begin(&mut first).map(|()| vec![first]),
        }
    })
}

/// `begin_readers` gets the connection, the quoted tables and how many readers would be of use.
pub fn open_with(
    mut client: Client,
    dialect: &Arc<MySql>,
    relations: Vec<Relation>,
    options: &SourceOptions,
    read: &ReadOptions,
    begin_readers: impl FnOnce(Client, &[String], usize) -> Result<Vec<Client>>,
) -> Result<Vec<Box<dyn Source>>> {
    let connection = client.connection.clone();
    let tables: Vec<&Table> = relations.iter().filter_map(Relation::table).collect();
    let mut sizes: Vec<[String; 3]> = Vec::new();
    if let Some(schema) = tables.first().and_then(|table| table.name.schema.as_ref()) {
        let names: Vec<String> = tables.iter().map(|table| dialect.literal(&table.name.name)).collect();
        let chosen = format!("table_schema = {} AND table_name IN ({})", dialect.literal(schema), names.join(", "));
        let sql = format!("SELECT table_name, table_rows, data_length FROM information_schema.tables WHERE {chosen}");
        sizes = client.query(&sql).at(&connection)?.into_iter().map(cells).collect();
    }
    let size_of = |table: &Table| {
        let found = sizes.iter().find(|[name, ..]| *name == table.name.name);
        found.map_or((0, 0), |[_, rows, bytes]| (rows.parse().unwrap_or(0), bytes.parse().unwrap_or(0)))
    };
    // The connection that takes the lock counts too.
    let wanted = read.jobs.min(connection.max_connections - 1);
    let splits = |table: &&Table| split_key(table).is_some() && part_count(size_of(table).1, 1) > 1;
    let count = if read.limit.is_none() && tables.iter().any(splits) { wanted.max(1) } else { 1 };
    let names: Vec<String> = tables.iter().map(|table| dialect.table(&table.name)).collect();
    let readers = begin_readers(client, &names, count).at(&connection)?;

    let snapshot = Arc::new(Snapshot { readers: readers.len(), pool: Pool::new(readers) });
    let source = |relation: Relation| {
        let label = relation.label(&connection);
        let mut client = snapshot.client()?;
        let (table, select, is_query) = match relation {
            Relation::Table(found) => {
                let select = format!(
                    "SELECT {} FROM {}",
                    dialect.column_list(&found.table.columns),
                    dialect.table(&found.table.name)
                );
                (found.table, select, false)
            }
            Relation::Query(sql) => (describe_query(&mut client, &sql).at(&label)?, sql, true),
        };
        let (rows, bytes) = if is_query { (0, 0) } else { size_of(&table) };
        let mut key = None;
        if let Some(column) = split_key(&table).filter(|_| snapshot.readers > 1 && part_count(bytes, 1) > 1) {
            let name = dialect.quote(&column.name);
            let bounds = client
                .query(&format!("SELECT min({name}), max({name}) FROM {}", dialect.table(&table.name)))
                .at(&label)?;
            let [least, most] =
                cells(bounds.into_iter().next().unwrap_or_default()).map(|bound| bound.parse().unwrap_or(0));
            key = Some((name, least..most + 1));
        }
        Ok(Box::new(MySqlSource {
            snapshot: snapshot.clone(),
            settled: table.columns.clone(),
            notations: Vec::new(),
            dialect: dialect.clone(),
            pushdown: Pushdown::default(),
            label,
            table,
            select,
            is_query,
            rows,
            bytes,
            key,
            zero_dates_as_null: options.zero_dates_as_null,
            options: read.clone(),
        }) as Box<dyn Source>)
    };
    relations.into_iter().map(source).collect()
}

fn describe_query(client: &mut Client, sql: &str) -> Result<Table> {
    let definitions = client.describe(sql)?;
    if definitions.is_empty() {
        return Err(Error::new("the statement gives no rows").fix("a source is only read, so give a SELECT"));
    }
    let names = names::distinct(definitions.iter().map(|definition| definition.name_str().into_owned()));
    Ok(Table::new(
        TableName::new("query"),
        names.iter().zip(&definitions).map(|(name, definition)| types::result_column(name, definition)).collect(),
    ))
}

/// Gives the dates the types in which they travel, and tells each column's notation as text.
pub fn settle_dates(table: &mut Table, wishes: &Wishes, zero_dates_as_null: bool) -> Vec<Notation> {
    let mut notations = Vec::new();
    for (position, column) in table.columns.iter_mut().enumerate() {
        let wish = wishes.column(position);
        let is_marked_instant = types::family(column) == "datetime" && matches!(column.ty, Type::Instant(_));
        let stays_home = wish
            .map_or(wishes.engine == Some(ENGINE) && column.native.is_some(), |wish| wish.is_declared_like(column))
            && !is_marked_instant;
        let is_spelled = wish.map_or(wishes.is_for_text_file(), |wish| wish.ty == Type::Text);
        let zone = if matches!(column.ty, Type::Instant(_)) { Notation::ISO.utc } else { "" };
        notations.push(if stays_home { Notation::BARE } else { Notation { utc: zone, ..Notation::ISO } });
        // Only text can hold a zero date.
        if column.ty.has_date() && zero_dates_as_null {
            column.nullable |= !table.primary_key.contains(&column.name);
        } else if column.ty.has_date() && (stays_home || is_spelled) {
            column.ty = Type::Text;
        }
    }
    notations
}

impl Snapshot {
    fn client(&self) -> Result<Pooled<'_, Client>> {
        self.pool.take(|| Err(Error::new("all connections of the snapshot are in use")))
    }
}

struct MySqlSource {
    snapshot: Arc<Snapshot>,
    label: Arc<str>,
    table: Table,
    settled: Vec<Column>,
    notations: Vec<Notation>,
    dialect: Arc<MySql>,
    pushdown: Pushdown,
    select: String,
    is_query: bool,
    /// The server's estimates.
    rows: u64,
    bytes: u64,
    /// The quoted column to split by, and its values.
    key: Option<(String, Range<i128>)>,
    zero_dates_as_null: bool,
    options: ReadOptions,
}

impl MySqlSource {
    fn key_condition(&self, part: &Part) -> String {
        self.key.as_ref().map(|(key, _)| range_condition(part, key, |value| value.to_string())).unwrap_or_default()
    }
}

impl Source for MySqlSource {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let mut table = self.table();
        self.pushdown = Pushdown::of_table(&*self.dialect, &table.columns, wishes);
        self.notations = settle_dates(&mut table, wishes, self.zero_dates_as_null);
        self.settled = table.columns.clone();
        Ok(table)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        let values = self.key.as_ref().map_or(0..0, |(_, values)| values.clone());
        Ok(split_range(values, part_count(self.bytes, self.snapshot.readers)))
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let (chosen, rows) = (&self.pushdown.select, self.pushdown.after(&self.key_condition(part)));
        let sql = if self.is_query {
            self.select.clone()
        } else {
            format!("SELECT {chosen} FROM {}{rows}", self.dialect.table(&self.table.name))
        };
        let limit =
            self.options.limit.filter(|_| !self.is_query).map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
        let mut client = self.snapshot.client()?;
        let definitions = client.stream(&format!("{sql}{limit}")).at(&self.label)?;
        if definitions.len() != self.settled.len() {
            return Err(Error::new("its columns have changed").at(&self.label).fix("run again"));
        }
        let columns = definitions.iter().zip(&self.settled).zip(&self.notations);
        let decoders: Arc<[Decoder]> =
            columns.map(|((definition, column), notation)| Decoder::new(definition, &column.ty, *notation)).collect();
        let (part, bytes, mut rows_before, mut more) = (part.clone(), self.options.chunk_bytes, 0, true);
        let mut read = move || -> Result<Option<Box<dyn Chunk + '_>>> {
            if !std::mem::take(&mut more) {
                return Ok(None);
            }
            // Rows of NULLs are tiny on the wire, and not as columns.
            let (mut data, mut rows, most_rows) =
                (Vec::with_capacity(bytes + bytes / 16), 0, (bytes / 2 / decoders.len()).max(1));
            while client.next_row(&mut data).at(&self.label)? {
                rows += 1;
                if data.len() >= bytes || rows == most_rows {
                    more = true;
                    break;
                }
            }
            data.extend_from_slice(&[0; 8]);
            let places = places(&self.label, &part, rows_before);
            rows_before += rows as u64;
            Ok(Some(Box::new(RowsChunk { source: self, decoders: decoders.clone(), data, rows, places })))
        };
        Ok(Box::new(std::iter::from_fn(move || read().transpose())))
    }

    /// The server keeps no trace of changes that a query could see, so it sums a checksum of each row.
    fn version(&self, part: &Part) -> Result<Option<Version>> {
        if self.is_query {
            return Ok(None);
        }
        let names: Vec<String> = (0..self.settled.len()).map(|position| format!("c{position}")).collect();
        let cells: Vec<String> = names.iter().map(|name| format!("coalesce(crc32({name}), -1)")).collect();
        let digest = format!("count(*), sum(crc32(concat_ws(',', {})))", cells.join(", "));
        let sql = format!(
            "WITH part ({}) AS ({}{}) SELECT {digest} FROM part",
            names.join(", "),
            self.select,
            self.key_condition(part)
        );
        Ok(Some(Version {
            tag: format!("{:?}", self.snapshot.client()?.query(&sql).at(&self.label)?),
            repeats_chunks: false,
        }))
    }

    fn max_open_parts(&self) -> usize {
        self.snapshot.readers
    }

    fn is_ordered(&self) -> bool {
        self.key.is_none()
    }

    fn weight(&self) -> Option<u64> {
        Some(self.rows).filter(|&rows| rows > 0)
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.weight().map(|rows| ("rows", format!("about {rows}"))).into_iter().collect()
    }
}

struct RowsChunk<'s> {
    source: &'s MySqlSource,
    decoders: Arc<[Decoder]>,
    data: Vec<u8>,
    rows: usize,
    places: Places,
}

impl Chunk for RowsChunk<'_> {
    fn weight(&self) -> u64 {
        self.rows as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let MySqlSource { settled, zero_dates_as_null, label, .. } = self.source;
        let (mut builders, mut misfits): (Vec<_>, _) =
            (settled.iter().map(|column| Builder::new(&column.ty, self.rows)).collect(), Vec::new());
        let mut rows = Rows {
            decoders: &self.decoders,
            builders: &mut builders,
            misfits: &mut misfits,
            zero_dates_as_null: *zero_dates_as_null,
        };
        rows.decode(&self.data, self.rows).at(label)?;
        finish_batch(builders, settled, self.rows, self.places, misfits)
    }
}
