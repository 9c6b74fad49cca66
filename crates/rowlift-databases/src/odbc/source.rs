//! Reads tables and queries.

use std::sync::Arc;

use rowlift_core::{
    At, Chunk, Chunks, Column, Error, Part, ReadOptions, Result, Source, Table, TableName, Type, names,
};

use super::api::Description;
use super::client::Client;
use super::cursor::{Block, Cursor};
use super::dbms::Home;
use super::decode::{Fetched, Layout, field};
use super::pages::Pages;
use super::snapshot::Snapshot;
use super::{loose, types};
use crate::dialect::Dialect;
use crate::postgres::{Size, page_condition};
use crate::session::Relation;
use crate::source::{Pooled, places};
use crate::statement::{Piece, pieces};
use crate::streamed::{Reader, Streamed};
use crate::{Connection, SourceOptions};

type Blocks = Box<dyn FnMut() -> Result<Option<Block>> + Send>;

pub fn open(
    client: &Client,
    dialect: &dyn Dialect,
    connection: &Connection,
    relations: Vec<Relation>,
    options: &SourceOptions,
    read: &ReadOptions,
) -> Result<Vec<Box<dyn Source>>> {
    let (snapshot, extents) = Snapshot::take(client, connection, &relations, read).at(connection)?;
    let (snapshot, mut extents) = (Arc::new(snapshot), extents.into_iter());
    let source = |relation: Relation| {
        let label = relation.label(connection);
        if client.is(Home::Sqlite) {
            return loose::source(client, relation, label, read);
        }
        let name = relation.table().map(|table| dialect.table(&table.name));
        let (size, is_alone) = name.as_ref().and_then(|_| extents.next()).unwrap_or_default();
        let (mut table, sql) = match relation {
            Relation::Table(found) => {
                let cell = |column: &Column| selected(client, column, dialect.quote(&column.name));
                let cells: Vec<_> = found.table.columns.iter().map(cell).collect();
                let sql = format!(
                    "SELECT {} FROM {}{}",
                    cells.join(", "),
                    if is_alone { "ONLY " } else { "" },
                    dialect.table(&found.table.name)
                );
                (found.table, read.limit.map_or(sql.clone(), |rows| dialect.limited(&sql, rows)))
            }
            Relation::Query(sql) => query(client, dialect, sql).at(&label)?,
        };
        let layout = Layout {
            fields: table.columns.iter().map(|column| field(column, client)).collect(),
            own: table.columns.clone(),
            zero_dates_as_null: options.zero_dates_as_null,
            is_in_utc: client.dbms.home.is_some() || client.dbms.works_in_utc,
        };
        for column in table.columns.iter_mut().filter(|column| types::sql_type(column).is_some()) {
            // Two databases may mean different things by one declaration, and a driver's lengths may be made up.
            (column.native, column.limits.unrounded) = (None, None);
            column.limits.max_chars.take_if(|_| name.is_none());
            column.limits.max_bytes.take_if(|_| name.is_none());
        }
        let row_by_row = client.dbms.single_rows;
        let trusts_blocks = client.is(Home::Postgres);
        let reader = Select {
            snapshot: snapshot.clone(),
            size,
            label,
            sql,
            name,
            layout,
            row_by_row,
            trusts_blocks,
            read: read.clone(),
        };
        Ok(Streamed::boxed(table, reader))
    };
    relations.into_iter().map(source).collect()
}

/// PostgreSQL's driver rewrites dates and times, which is slow and loses offsets, infinities and eras.
fn selected(client: &Client, column: &Column, name: String) -> String {
    match column.ty {
        _ if !client.is(Home::Postgres) => name,
        Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::Instant(_) => format!("{name}::text"),
        Type::Decimal { .. } | Type::Numeric if column.type_name().starts_with("money") => format!("{name}::numeric"),
        _ => name,
    }
}

/// The columns of a statement that only reads.
pub fn describe(client: &Client, dialect: &dyn Dialect, sql: &str) -> Result<Vec<Description>> {
    let all = || pieces(sql, dialect.lexicon()).map(|(piece, _)| piece);
    let not_a_query = || Error::new("the statement is not a query").fix("a source is only read, so give one SELECT");
    // A second statement could end the read-only transaction.
    if client.dbms.home.is_some() && all().any(|piece| piece == Piece::Sign(";")) {
        return Err(not_a_query());
    }
    let mut statement = client.statement()?;
    statement.prepare(sql)?;
    // Some drivers know the columns only once the query runs.
    if statement.column_count()? == 0 && client.dbms.home.is_none() && begins_with(dialect, sql, &["select"]) {
        statement = client.open(sql)?;
    }
    Some(statement.describe()?).filter(|columns| !columns.is_empty()).ok_or_else(not_a_query)
}

fn begins_with(dialect: &dyn Dialect, sql: &str, keywords: &[&str]) -> bool {
    let first = pieces(sql, dialect.lexicon()).find(|(piece, _)| matches!(piece, Piece::Word(_)));
    first.is_some_and(|(_, word)| keywords.iter().any(|keyword| word.eq_ignore_ascii_case(keyword)))
}

fn query(client: &Client, dialect: &dyn Dialect, sql: String) -> Result<(Table, String)> {
    let found = describe(client, dialect, &sql)?;
    let names = names::distinct(found.iter().map(|column| column.name.replace("?column?", "")));
    let column = |(found, name)| Column { name, ..types::column(found, client.dbms) };
    let mut table = Table::new(TableName::new("query"), found.iter().zip(names).map(column).collect());
    table.upper_case = dialect.traits().upper_case;
    if !client.is(Home::Postgres) || !begins_with(dialect, &sql, &["select", "with", "values", "table"]) {
        return Ok((table, sql));
    }
    // The driver also streams only what begins with SELECT.
    let aliases: Vec<String> = (0..found.len()).map(|position| format!("c{position}")).collect();
    let from = format!("(\n{sql}\n) AS q({})", aliases.join(", "));
    // It calls JSON text, so the server is asked.
    let asked: Vec<_> = aliases.iter().map(|alias| format!("pg_typeof({alias}) IN ('json', 'jsonb')")).collect();
    let asked = format!(
        "SELECT {} FROM (SELECT) AS one LEFT JOIN (SELECT * FROM {from} LIMIT 0) AS q ON true",
        asked.join(", ")
    );
    for (column, is_json) in table.columns.iter_mut().zip(client.query(&asked)?.concat()) {
        if is_json.as_deref() == Some("1") {
            column.ty = Type::Json;
        }
    }
    let cells: Vec<_> =
        table.columns.iter().zip(&aliases).map(|(column, alias)| selected(client, column, alias.clone())).collect();
    Ok((table, format!("SELECT {} FROM {from}", cells.join(", "))))
}

struct Select {
    snapshot: Arc<Snapshot>,
    size: Size,
    label: Arc<str>,
    sql: String,
    /// The table, quoted, unless this is a query.
    name: Option<String>,
    layout: Layout,
    row_by_row: bool,
    /// The driver is known to give a long value from within a block.
    trusts_blocks: bool,
    read: ReadOptions,
}

impl Select {
    fn blocks(&self, client: &Client, part: &Part) -> Result<Blocks> {
        // The driver holds each fetch at several times its size, so the readers share the room of one chunk.
        let (fields, bytes) = (self.layout.fields.clone(), self.read.chunk_bytes / self.snapshot.readers);
        if let Some(table) = self.name.as_ref().filter(|_| self.read.limit.is_none())
            && let Some(mut pages) = Pages::open(client, table, &fields, bytes)
        {
            return Ok(Box::new(move || pages.next_block()));
        }
        let start = if self.row_by_row { Cursor::row_by_row } else { Cursor::new };
        let mut cursor = start(client.open(&format!("{}{}", self.sql, page_condition(part)))?, fields, bytes)?;
        Ok(Box::new(move || cursor.next_block()))
    }
}

impl Reader for Select {
    fn survey(&mut self) {
        self.row_by_row |= !self.trusts_blocks;
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(self.snapshot.parts(self.size))
    }

    fn open(&self, part: &Part, columns: Arc<[Column]>) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let client = self.snapshot.client()?;
        let blocks = self.blocks(&client, part).at(&self.label)?;
        Ok(Box::new(Reading { blocks, _client: client, select: self, part: part.clone(), columns, rows: 0 }))
    }

    fn max_open_parts(&self) -> usize {
        self.snapshot.readers
    }

    fn rows(&self) -> Option<u64> {
        self.size.rows
    }

    fn is_ordered(&self) -> bool {
        self.snapshot.parts(self.size).len() == 1
    }
}

/// The fields drop in this order, so the result is closed when its connection is free again.
struct Reading<'s> {
    blocks: Blocks,
    _client: Pooled<'s, Client>,
    select: &'s Select,
    part: Part,
    columns: Arc<[Column]>,
    rows: u64,
}

impl<'s> Iterator for Reading<'s> {
    type Item = Result<Box<dyn Chunk + 's>>;

    fn next(&mut self) -> Option<Self::Item> {
        let Select { label, layout, .. } = self.select;
        let block = (self.blocks)().at(label).transpose()?;
        Some(block.map(|block| {
            let places = places(label, &self.part, self.rows);
            self.rows += block.rows as u64;
            Box::new(Fetched { layout, columns: self.columns.clone(), block, places }) as _
        }))
    }
}
