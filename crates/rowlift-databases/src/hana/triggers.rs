//! HANA's part in following by triggers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hdbconnect::ResultSet;
use rowlift_core::{Batch, Column, Error, Places, Result, Table, Type, Wishes};

use super::dialect::Hana;
use super::link::Link;
use super::source::{allow_null_dates, decode_values, fetch, selected};
use super::{HanaSession, types};
use crate::Connection;
use crate::capture::LogOptions;
use crate::capture::triggers::Site;
use crate::catalog::Described;
use crate::dialect::Dialect;
use crate::session::{Purpose, Session, TextRow};
use crate::streamed::settle_fine_times;

pub struct HanaSite {
    /// The query that is being read. It must go before its connection.
    result: Option<ResultSet>,
    session: HanaSession,
    zero_dates_as_null: bool,
    tables: Vec<Settled>,
    /// Those that are not finished, each with its position and its table's number.
    queries: VecDeque<(usize, (usize, String))>,
    chunk_bytes: usize,
}

#[derive(Default)]
struct Settled {
    label: Arc<str>,
    columns: Vec<Column>,
    own: Vec<Type>,
}

impl Site for HanaSite {
    const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
    const COUNTS_ROWS: bool = false;
    const MISSES_TRUNCATE: bool = true;
    const NAMES_SCHEMAS: bool = true;
    const FROM_NOTHING: &str = "FROM SYS.DUMMY";

    fn open(connection: &Connection, options: Option<&LogOptions>) -> Result<Self> {
        let link = Link::open(connection, Purpose::Write).map_err(|error| connection.unreachable(error))?;
        // The owner's writes queue behind a trigger's definition while that waits for its table.
        link.execute("SET TRANSACTION LOCK WAIT TIMEOUT 10000")?;
        Ok(Self {
            result: None,
            session: HanaSession { statement: None, link, holds_ddl: false },
            zero_dates_as_null: options.is_some_and(|options| options.source.zero_dates_as_null),
            tables: Vec::new(),
            queries: VecDeque::new(),
            chunk_bytes: 0,
        })
    }

    fn session(&mut self) -> &mut dyn Session {
        &mut self.session
    }

    fn begin(&mut self, _: bool) -> Result<()> {
        self.session.begin(None)?;
        self.session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").map(drop)
    }

    fn hurry(&mut self) -> Result<()> {
        self.session.execute("SET TRANSACTION LOCK WAIT TIMEOUT 200").map(drop)
    }

    fn is_lock_timeout(error: &Error) -> bool {
        error.message().ends_with("(HANA error 131)")
    }

    fn objects(&mut self, prefix: &str, tables: Option<&str>) -> Result<Vec<TextRow>> {
        let ours = |name: &str| format!("LEFT({name}, {}) = {}", prefix.len(), Hana.literal(prefix));
        let others = ["TABLE", "SEQUENCE"].map(|kind| {
            format!(
                "SELECT '{kind}', SCHEMA_NAME, {kind}_NAME, '', '' FROM SYS.{kind}S WHERE {}",
                ours(&format!("{kind}_NAME"))
            )
        });
        self.session.query(&format!(
            "SELECT 'TRIGGER', SCHEMA_NAME, TRIGGER_NAME, CASE WHEN IS_ENABLED = 'TRUE' THEN SUBJECT_TABLE_NAME ELSE '' END, ''
             FROM SYS.TRIGGERS WHERE {}{} UNION ALL {}",
            ours("TRIGGER_NAME"),
            tables.map(|tables| format!(" AND SUBJECT_TABLE_NAME IN ({tables})")).unwrap_or_default(),
            others.join(" UNION ALL ")
        ))
    }

    fn signatures(&mut self, schema: &str, tables: &str) -> Result<Vec<TextRow>> {
        self.session.query(&format!(
            "SELECT c.TABLE_NAME, c.COLUMN_NAME,
                    CASE WHEN c.IS_NULLABLE = 'TRUE' AND c.DEFAULT_VALUE IS NULL AND COALESCE(c.GENERATION_TYPE, '') = '' THEN 1 ELSE 0 END,
                    c.TABLE_OID, c.COLUMN_ID, c.DATA_TYPE_NAME, c.LENGTH, c.SCALE, k.POSITION
             FROM SYS.TABLE_COLUMNS c LEFT JOIN SYS.CONSTRAINTS k ON k.SCHEMA_NAME = c.SCHEMA_NAME AND k.TABLE_NAME = c.TABLE_NAME
                  AND k.COLUMN_NAME = c.COLUMN_NAME AND k.IS_PRIMARY_KEY = 'TRUE'
             WHERE c.SCHEMA_NAME = {} AND c.TABLE_NAME IN ({tables}) AND c.IS_HIDDEN = 'FALSE' ORDER BY c.TABLE_NAME, c.POSITION",
            Hana.literal(schema)
        ))
    }

    /// Its triggers would name every column, and make the owner's writes fail once one is dropped or renamed.
    fn check(&mut self, tables: &[Described]) -> Result<()> {
        match tables.iter().find(|found| found.table.primary_key.is_empty()) {
            Some(found) => {
                Err(Error::new(format!("{} has no primary key, which its triggers need", found.table.name.name))
                    .fix("give it one, leave it out with --exclude, or poll with --every"))
            }
            None => Ok(()),
        }
    }

    fn key_declaration(column: &Column) -> String {
        match (types::family(column), &column.ty) {
            (_, Type::Integer { .. }) => "BIGINT".into(),
            (_, Type::Decimal { scale, .. }) => format!("DECIMAL(38,{scale})"),
            (family @ ("NVARCHAR" | "VARCHAR" | "VARBINARY"), _) => format!("{family}({})", types::SHORT_LENGTH),
            _ => column.type_name(),
        }
    }

    fn cell(row: &str, quoted_column: &str) -> String {
        format!(":{row}_ROW.{quoted_column}")
    }

    fn trigger_clause(event: &str) -> &'static str {
        match event {
            "INSERT" => "REFERENCING NEW ROW NEW_ROW FOR EACH ROW",
            "DELETE" => "REFERENCING OLD ROW OLD_ROW FOR EACH ROW",
            _ => "REFERENCING OLD ROW OLD_ROW, NEW ROW NEW_ROW FOR EACH ROW",
        }
    }

    fn same(left: &str, right: &str) -> String {
        format!("{left} = {right}")
    }

    fn selected(column: &Column, name: String) -> String {
        selected(column, name)
    }

    fn settle(&mut self, number: usize, label: Arc<str>, table: &Table, _: &str, wishes: &Wishes) -> Table {
        let (mut table, own) = (table.clone(), table.columns.iter().map(|column| column.ty.clone()).collect());
        if self.zero_dates_as_null {
            allow_null_dates(&mut table);
        }
        // Where the first load met finer times than microseconds, it gave the target a column for them.
        for position in settle_fine_times(&mut table, wishes) {
            let finer = wishes.column(position).and_then(|wish| table.columns[position].finer_type_for(&wish.ty));
            finer.into_iter().for_each(|finer| table.columns[position].ty = finer);
        }
        self.tables.resize_with(self.tables.len().max(number + 1), Settled::default);
        self.tables[number] = Settled { label, columns: table.columns.clone(), own };
        table
    }

    fn read(&mut self, queries: Vec<(usize, String)>, bytes: usize) -> Result<()> {
        (self.result, self.queries, self.chunk_bytes) = (None, queries.into_iter().enumerate().collect(), bytes);
        Ok(())
    }

    fn next_rows(&mut self) -> Result<Option<(usize, Batch)>> {
        let Some((query, (table, sql))) = self.queries.front() else { return self.session.rollback().map(|()| None) };
        let (query, link, Settled { label, columns, own }) = (*query, &self.session.link, &self.tables[*table]);
        let run = || link.call(|| link.driver.set_fetch_size(1000).and_then(|()| link.driver.query(sql)));
        let mut result = self.result.take().map_or_else(run, Ok)?;
        let (values, has_more) = link.call(|| fetch(link, &mut result, own.len(), self.chunk_bytes))?;
        if has_more {
            self.result = Some(result);
        } else {
            self.queries.pop_front();
        }
        Ok(Some((
            query,
            decode_values(&values, (columns, own), Places::unordered(label.clone()), self.zero_dates_as_null)?,
        )))
    }
}
