//! Reads tables in ranges of pages, over several connections that share one snapshot.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::StreamExt;
use rowlift_core::values::Builder;
use rowlift_core::{
    At, Batch, Chunk, Chunks, Error, NativeRows, Part, Places, ReadOptions, Result, Source, Table, TableName, Version,
    Wishes,
};
use tokio_postgres::CopyOutStream;

use super::decode::{self, Decoder};
use super::dialect::Postgres;
use super::link::Link;
use super::{COPY_HEADER, COPY_TRAILER, catalog, types};
use crate::Connection;
use crate::catalog::{Kind, cells};
use crate::dialect::Dialect;
use crate::pushdown::Pushdown;
use crate::session::{Purpose, Query, Relation};
use crate::source::{Pool, Pooled, finish_batch, part_count, places, range_condition, split_range};

fn begin(snapshot: Option<&str>) -> String {
    let import = snapshot.map(|id| format!("; SET TRANSACTION SNAPSHOT {}", Postgres.literal(id)));
    format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY{}", import.unwrap_or_default())
}

/// Connections that all see the same moment. The first one made the snapshot, and keeps it alive.
struct Snapshot {
    pool: Pool<Link>,
    connection: Connection,
    id: Option<String>,
}

impl Snapshot {
    fn link(&self) -> Result<Pooled<'_, Link>> {
        self.pool.take(|| {
            let id = self.id.as_ref().ok_or_else(|| Error::new("the snapshot cannot be shared"))?;
            let link =
                Link::open(&self.connection, Purpose::Read).map_err(|error| self.connection.unreachable(error))?;
            link.query(&begin(Some(id)))?;
            Ok(link)
        })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    /// The rows are in pages of this database, unlike those of a view.
    is_stored: bool,
    /// Of the largest partition, since a range of pages is read in each of them.
    pub pages: u64,
    pub bytes: u64,
    pub rows: Option<u64>,
}

/// The rows are those of an exported snapshot, or else the present ones.
pub fn open(
    link: Link,
    relations: Vec<Relation>,
    options: &ReadOptions,
    exported: Option<&str>,
) -> Result<Vec<Box<dyn Source>>> {
    let connection = link.connection.clone();
    link.query(&format!("{}; {}", begin(exported), lock(&relations).unwrap_or_default())).at(&connection)?;
    let names: Vec<&TableName> = relations.iter().filter_map(|relation| Some(&relation.table()?.name)).collect();
    let sizes = measure(&mut |sql| link.query(sql), &names).at(&connection)?;
    let readers = options.jobs.min(connection.max_connections);
    // Before version 14 a range of pages means a scan of all of them.
    let splits = link.version >= 140_000
        && options.limit.is_none()
        && sizes.iter().any(|(size, _)| part_count(size.bytes, readers) > 1);
    let id = if splits {
        link.query("SELECT pg_export_snapshot()").at(&connection)?.into_iter().flatten().next().flatten()
    } else {
        None
    };

    let mut sizes = sizes.into_iter();
    let mut planned = Vec::new();
    for relation in relations {
        let label = relation.label(&connection);
        planned.push(match relation {
            Relation::Table(found) => {
                let (size, children_are_read_too) = sizes.next().unwrap_or_default();
                let from = format!(
                    "{}{}",
                    if children_are_read_too { "ONLY " } else { "" },
                    Postgres.table(&found.table.name)
                );
                (label, found.table, from, Some(size))
            }
            Relation::Query(sql) => {
                let table = Table::new(TableName::new("query"), catalog::result_columns(&link, &sql).at(&label)?);
                let aliases: Vec<String> = (0..table.columns.len()).map(|position| format!("c{position}")).collect();
                (label, table, format!("(\n{sql}\n) AS q({})", aliases.join(", ")), None)
            }
        });
    }
    let snapshot = Arc::new(Snapshot { pool: Pool::new(vec![link]), connection, id });
    let source = |(label, table, from, size): (_, Table, _, _)| {
        let (snapshot, options, settled) = (snapshot.clone(), options.clone(), table.clone());
        Box::new(PostgresSource {
            snapshot,
            label,
            table,
            settled,
            from,
            size,
            options,
            pushdown: Pushdown::default(),
            decoders: Vec::new(),
        }) as Box<dyn Source>
    };
    Ok(planned.into_iter().map(source).collect())
}

/// TRUNCATE and rewrites ignore snapshots, so the tables are held against them, as any reader holds them.
pub fn lock(relations: &[Relation]) -> Option<String> {
    let lockable = |relation: &Relation| match relation {
        Relation::Table(found) if found.kind != Kind::View => Some(Postgres.table(&found.table.name)),
        _ => None,
    };
    let tables: Vec<String> = relations.iter().filter_map(lockable).collect();
    (!tables.is_empty()).then(|| format!("LOCK {} IN ACCESS SHARE MODE", tables.join(", ")))
}

/// Each table's size, and whether a table that inherits from it is among the others.
pub fn measure(query: Query, tables: &[&TableName]) -> Result<Vec<(Size, bool)>> {
    let names: Vec<String> = tables.iter().map(|table| Postgres.literal(&Postgres.table(table))).collect();
    let rows = query(&format!(
        "WITH RECURSIVE chosen AS (SELECT * FROM unnest(ARRAY[{}]::regclass[]) WITH ORDINALITY AS u(id, position)),
         family AS (SELECT id::oid, position FROM chosen UNION SELECT inhrelid, position FROM family JOIN pg_inherits ON inhparent = id)
         SELECT CASE WHEN bool_and(relkind IN ('r', 'p', 'm')) THEN max(pg_relation_size(c.oid)) / current_setting('block_size')::int END,
                sum(pg_relation_size(c.oid)), sum(greatest(reltuples, 0))::bigint,
                (count(*) FILTER (WHERE c.oid IN (SELECT id FROM chosen)) > 1 AND NOT bool_or(relkind = 'p'))::int
         FROM family JOIN pg_class c ON c.oid = family.id GROUP BY position ORDER BY position",
        names.join(", ")
    ))?;
    let parse = |[pages, bytes, rows, overlaps]: [String; 4]| {
        let rows = rows.parse().ok().filter(|&rows| rows > 0);
        (
            Size {
                is_stored: !pages.is_empty(),
                pages: pages.parse().unwrap_or(0),
                bytes: bytes.parse().unwrap_or(0),
                rows,
            },
            overlaps == "1",
        )
    };
    Ok(rows.into_iter().map(cells).map(parse).collect())
}

pub fn page_condition(part: &Part) -> String {
    range_condition(part, "ctid", |page| format!("'({page},0)'"))
}

struct PostgresSource {
    snapshot: Arc<Snapshot>,
    label: Arc<str>,
    table: Table,
    settled: Table,
    from: String,
    /// Absent for a query.
    size: Option<Size>,
    options: ReadOptions,
    pushdown: Pushdown,
    decoders: Vec<Decoder>,
}

impl PostgresSource {
    fn column_names(&self) -> Vec<String> {
        let name = |(position, column): (usize, &rowlift_core::Column)| {
            if self.size.is_some() { Postgres.quote(&column.name) } else { format!("c{position}") }
        };
        self.table.columns.iter().enumerate().map(name).collect()
    }
}

impl Source for PostgresSource {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.settled = types::settled(&self.table, wishes);
        let plans =
            self.settled.columns.iter().zip(self.column_names()).map(|(column, name)| decode::plan(column, &name));
        let (expressions, decoders): (Vec<_>, _) = plans.unzip();
        self.pushdown = Pushdown::new(&Postgres, &self.table.columns, (&self.column_names(), &expressions), wishes);
        self.decoders = decoders;
        Ok(self.settled.clone())
    }

    fn accept_native(&mut self, format: &str) -> bool {
        let agrees = Postgres.native_format(&self.table.columns).as_deref() == Some(format);
        if agrees {
            self.pushdown.select = self.column_names().join(", ");
        }
        agrees
    }

    fn parts(&self) -> Result<Vec<Part>> {
        let size = self.size.filter(|_| self.snapshot.id.is_some()).unwrap_or_default();
        Ok(split_range(0..size.pages.into(), part_count(size.bytes, self.max_open_parts())))
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let pages = self.pushdown.after(&page_condition(part));
        let limit = self.options.limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
        let sql = format!(
            "COPY (SELECT {} FROM {}{pages}{limit}) TO STDOUT (FORMAT binary)",
            self.pushdown.select, self.from
        );
        let link = self.snapshot.link()?;
        let stream = Box::pin(link.wait(link.client.copy_out(&sql)).at(&self.label)?);
        Ok(Box::new(CopyReader {
            source: self,
            stream: Some(stream),
            link,
            part: part.clone(),
            rows: 0,
            header: COPY_HEADER.len(),
        }))
    }

    /// Every change gives a row a new place or a new transaction number.
    fn version(&self, part: &Part) -> Result<Option<Version>> {
        if !self.size.is_some_and(|size| size.is_stored) {
            return Ok(None);
        }
        let digest = "count(*), sum(hashtextextended(concat_ws(' ', tableoid, ctid, xmin), 0))";
        let sql = format!("SELECT {digest} FROM {}{}", self.from, page_condition(part));
        Ok(Some(Version {
            tag: format!("{:?}", self.snapshot.link()?.query(&sql).at(&self.label)?),
            repeats_chunks: false,
        }))
    }

    fn max_open_parts(&self) -> usize {
        self.options.jobs.min(self.snapshot.connection.max_connections)
    }

    fn is_ordered(&self) -> bool {
        // A view may have an ORDER BY too.
        self.size.is_none_or(|size| !size.is_stored)
    }

    fn weight(&self) -> Option<u64> {
        self.size?.rows
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.weight().map(|rows| ("rows", format!("about {rows}"))).into_iter().collect()
    }
}

struct CopyReader<'s> {
    source: &'s PostgresSource,
    stream: Option<Pin<Box<CopyOutStream>>>,
    link: Pooled<'s, Link>,
    part: Part,
    rows: u64,
    /// What precedes the first row.
    header: usize,
}

impl<'s> Iterator for CopyReader<'s> {
    type Item = Result<Box<dyn Chunk + 's>>;

    /// The protocol promises one message for each row.
    fn next(&mut self) -> Option<Self::Item> {
        let (mut stream, bytes) = (self.stream.take()?, self.source.options.chunk_bytes);
        let (mut data, mut rows) = (Vec::with_capacity(bytes + bytes / 16), 0);
        let more = self.link.wait(async {
            while let Some(message) = stream.next().await.transpose()? {
                let row = message.get(std::mem::take(&mut self.header)..).unwrap_or_default();
                if row != COPY_TRAILER {
                    data.extend_from_slice(row);
                    rows += 1;
                }
                if data.len() >= bytes {
                    return Ok(true);
                }
            }
            Ok(false)
        });
        let places = places(&self.source.label, &self.part, self.rows);
        self.rows += rows as u64;
        self.stream = matches!(more, Ok(true)).then_some(stream);
        Some(more.at(&self.source.label).map(|_| Box::new(CopyChunk { source: self.source, data, rows, places }) as _))
    }
}

struct CopyChunk<'s> {
    source: &'s PostgresSource,
    data: Vec<u8>,
    rows: usize,
    places: Places,
}

impl Chunk for CopyChunk<'_> {
    fn weight(&self) -> u64 {
        self.rows as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let columns = &self.source.settled.columns;
        let (mut builders, mut misfits): (Vec<_>, _) =
            (columns.iter().map(|column| Builder::new(&column.ty, self.rows)).collect(), Vec::new());
        decode::rows(&self.data, self.rows, &self.source.decoders, &mut builders, &mut misfits)
            .at(&self.source.label)?;
        finish_batch(builders, columns, self.rows, self.places, misfits)
    }

    fn into_native(self: Box<Self>) -> Option<NativeRows> {
        Some(NativeRows { bytes: self.data.into(), rows: self.rows })
    }
}
