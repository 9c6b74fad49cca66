//! Reads tables and queries. Each is one statement, whose result the driver downloads in parallel.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, Part, Places, ReadOptions, Result, Source, Table, TableName, Type, names,
};

use super::dialect::Snowflake;
use super::link::{Batches, Link};
use super::{decode, select, types};
use crate::Connection;
use crate::catalog::{Described, Kind, cells};
use crate::dialect::Dialect;
use crate::session::Relation;
use crate::streamed::{Reader, Streamed};

/// Every whole number of this many digits fits 64 bits.
const INT64_DIGITS: u16 = 18;

const CAST_FIX: &str = "read it with --query, and cast it to VARCHAR or VARIANT there";

/// What is known of one relation before it is read.
struct Reading {
    table: Table,
    sql: String,
    rows: Option<u64>,
}

pub fn open(
    mut link: Link,
    connection: &Connection,
    relations: Vec<Relation>,
    read: &ReadOptions,
) -> Result<Vec<Box<dyn Source>>> {
    let stored = Stored::ask(&mut link, &relations).at(connection)?;
    let link = Arc::new(Mutex::new(link));
    let open = |relation: Relation| {
        let (label, is_ordered) = (relation.label(connection), relation.table().is_none());
        let reading = match relation {
            Relation::Table(described) => stored.reading(&mut link.lock(), *described, read.limit),
            Relation::Query(sql) => query_reading(&mut link.lock(), sql),
        };
        let Reading { mut table, sql, rows } = reading.at(&label)?;
        for column in &mut table.columns {
            if matches!(column.ty, Type::Decimal { precision: ..=INT64_DIGITS, scale: 0 }) {
                column.ty = Type::INT64;
            }
        }
        let chunk_bytes = read.chunk_bytes;
        Ok(Streamed::boxed(table, Select { link: link.clone(), sql, label, rows, is_ordered, chunk_bytes }))
    };
    relations.into_iter().map(open).collect()
}

fn query_reading(link: &mut Link, sql: String) -> Result<Reading> {
    select::refuse_all_but_a_query(&sql)?;
    let fields = link.describe(&sql)?.fields;
    let names = names::distinct(fields.iter().map(|field| field.name().clone()));
    let columns: Vec<_> = names.iter().zip(&fields).map(|(name, field)| types::result_column(name, field)).collect();
    types::refuse_unsupported(&columns, "cast it to VARCHAR or VARIANT in the query")?;
    let around = select::around(&sql, &columns);
    if let Some(around) = &around {
        let fix = "where a query gives times, its ORDER BY takes only the names or numbers of its own columns";
        link.describe(around).map_err(|error| error.fix(fix))?;
    }
    let table = Table { upper_case: true, ..Table::new(TableName::new("query"), columns) };
    Ok(Reading { table, sql: around.unwrap_or(sql), rows: None })
}

/// What the catalog says of the tables' storage.
#[derive(Default)]
struct Stored {
    /// For each table, its count of rows and whether its past can be read.
    tables: HashMap<String, (Option<u64>, bool)>,
    /// The clause that reads a table as it was when the run began. One table needs none.
    moment: String,
}

impl Stored {
    fn ask(link: &mut Link, relations: &[Relation]) -> Result<Stored> {
        let Some(schema) = relations.iter().find_map(|relation| relation.table()?.name.schema.as_ref()) else {
            return Ok(Stored::default());
        };
        let answer = link.query(&format!(
            "SELECT table_name, row_count, retention_time > 0, CURRENT_TIMESTAMP()::VARCHAR
             FROM information_schema.tables WHERE table_schema = {}",
            Snowflake.literal(schema)
        ))?;
        let mut stored = Stored::default();
        for [name, rows, has_past, now] in answer.rows.into_iter().map(cells) {
            stored.tables.insert(name, (rows.parse().ok(), has_past == "true"));
            if relations.len() > 1 {
                stored.moment = format!(" AT (TIMESTAMP => {}::TIMESTAMP_LTZ)", Snowflake.literal(&now));
            }
        }
        Ok(stored)
    }

    fn reading(&self, link: &mut Link, described: Described, limit: Option<u64>) -> Result<Reading> {
        let (is_stored, mut table) = (described.kind == Kind::Table, described.table);
        types::refuse_unsupported(&table.columns, CAST_FIX)?;
        let (rows, has_past) = self.tables.get(&table.name.name).copied().unwrap_or_default();
        let from = Snowflake.table(&table.name) + if is_stored && has_past { &self.moment } else { "" };
        if is_stored {
            narrow_integers(link, &mut table.columns, &from)?;
        }
        let select = format!("SELECT {} FROM {from}", select::list(&table.columns));
        Ok(Reading { sql: limit.map_or(select.clone(), |rows| Snowflake.limited(&select, rows)), table, rows })
    }
}

/// Every integer type is `NUMBER(38,0)`. A table's least and greatest values come from its metadata, with no scan.
fn narrow_integers(link: &mut Link, columns: &mut [Column], from: &str) -> Result<()> {
    let is_wide = |ty: &Type| matches!(*ty, Type::Decimal { precision, scale: 0 } if precision > INT64_DIGITS);
    let wide: Vec<&mut Column> = columns.iter_mut().filter(|column| is_wide(&column.ty)).collect();
    if wide.is_empty() {
        return Ok(());
    }
    let names = wide.iter().map(|column| Snowflake.quote(&column.name));
    let bounds: Vec<String> = names.map(|name| format!("MIN({name}), MAX({name})")).collect();
    let bounds = link.query(&format!("SELECT {} FROM {from}", bounds.join(", ")))?.rows.concat();
    for (column, bounds) in wide.into_iter().zip(bounds.chunks(2)) {
        if bounds.iter().flatten().all(|bound| bound.parse::<i64>().is_ok()) {
            column.ty = Type::INT64;
        }
    }
    Ok(())
}

struct Select {
    /// All of a run's tables share it, since only starting a statement needs the session.
    link: Arc<Mutex<Link>>,
    sql: String,
    label: Arc<str>,
    rows: Option<u64>,
    is_ordered: bool,
    chunk_bytes: usize,
}

impl Reader for Select {
    fn open(&self, _: &Part, columns: Arc<[Column]>) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let mut rows_before = 0;
        let slices = Slices::new(self.link.lock().stream(&self.sql).at(&self.label)?, self.chunk_bytes);
        Ok(Box::new(slices.map(move |rows| {
            let (rows, places) = (rows.at(&self.label)?, Places::rows(self.label.clone(), rows_before + 1));
            rows_before += rows.num_rows() as u64;
            Ok(Box::new(Slice { rows, places, columns: columns.clone() }) as _)
        })))
    }

    fn rows(&self) -> Option<u64> {
        self.rows
    }

    fn is_ordered(&self) -> bool {
        self.is_ordered
    }
}

/// Cuts the driver's batches, whose size the server chooses, to that of a chunk.
struct Slices {
    batches: Batches,
    chunk_bytes: usize,
    waiting: std::vec::IntoIter<RecordBatch>,
}

impl Slices {
    fn new(batches: Batches, chunk_bytes: usize) -> Self {
        Self { batches, chunk_bytes, waiting: Vec::new().into_iter() }
    }

    fn cut(&self, batch: &RecordBatch) -> Vec<RecordBatch> {
        let (rows, bytes) = (batch.num_rows(), Batch::from_arrow(batch, Places::default()).bytes());
        let step = rows.div_ceil(bytes.div_ceil(self.chunk_bytes).max(1)).max(1);
        (0..rows).step_by(step).map(|start| batch.slice(start, step.min(rows - start))).collect()
    }
}

impl Iterator for Slices {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.waiting.len() == 0 {
            match self.batches.next()? {
                Ok(batch) => self.waiting = self.cut(&batch).into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.waiting.next().map(Ok)
    }
}

struct Slice {
    rows: RecordBatch,
    places: Places,
    columns: Arc<[Column]>,
}

impl Chunk for Slice {
    fn weight(&self) -> u64 {
        self.rows.num_rows() as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        if self.rows.num_columns() != self.columns.len() {
            return Err(Error::new("its columns changed during the run").at(self.places.origin()).fix("run again"));
        }
        let (mut arrays, mut misfits) = (Vec::new(), Vec::new());
        for (position, (raw, column)) in self.rows.columns().iter().zip(self.columns.iter()).enumerate() {
            let array = decode::array(raw, column, position, &mut misfits);
            arrays.push(array.at(format_args!("{}, column {}", self.places.origin(), column.name))?);
        }
        Ok(Batch { misfits, ..Batch::new(arrays, self.rows.num_rows(), self.places) })
    }
}
