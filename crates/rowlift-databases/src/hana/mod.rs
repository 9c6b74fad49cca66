//! SAP HANA, through `hdbconnect`: array-bound batches in, fetched rows out.

mod decode;
mod dialect;
mod encode;
mod link;
mod relay;
mod source;
mod triggers;
mod types;

use std::marker::PhantomData;
use std::sync::Arc;

use rowlift_core::{Batch, Column, Error, ReadOptions, Result, Source};

use self::dialect::Hana;
use self::encode::Statement;
use self::link::Link;
use crate::capture::triggers::Triggers;
use crate::catalog::{cells, parse_default};
use crate::dialect::{Dialect, Transaction};
use crate::session::{BulkLoad, Purpose, Relation, Rows, Session, TextRow};
use crate::{Connection, SourceOptions};

const ENGINE: &str = "hana";

pub const CAPTURE: Triggers<triggers::HanaSite> = Triggers(PhantomData);

pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Box<dyn Session>> {
    Ok(Box::new(HanaSession { statement: None, link: Link::open(connection, purpose)?, holds_ddl: false }))
}

struct HanaSession {
    /// The last one, with its SQL, since the next batch nearly always needs the same.
    statement: Option<(String, Statement)>,
    link: Link,
    /// DDL waits for the commit.
    holds_ddl: bool,
}

impl HanaSession {
    fn add(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<()> {
        let kept = self.statement.take().filter(|(prepared, _)| prepared == sql);
        let (sql, mut statement) =
            kept.map_or_else(|| Ok::<_, Error>((sql.into(), Statement::prepare(&self.link, sql)?)), Ok)?;
        statement.add(&self.link, columns, batch)?;
        self.statement = Some((sql, statement));
        Ok(())
    }

    fn end_transaction(&mut self, end: fn(&hdbconnect::Connection) -> hdbconnect::HdbResult<()>) -> Result<()> {
        self.link.call(|| end(&self.link.driver))?;
        if std::mem::take(&mut self.holds_ddl) {
            self.link.execute("SET TRANSACTION AUTOCOMMIT DDL ON").ok();
        }
        self.link.call(|| self.link.driver.set_auto_commit(true))
    }
}

impl Session for HanaSession {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Hana)
    }

    fn version(&mut self) -> Result<String> {
        Ok(format!("SAP HANA {}", self.link.call(|| self.link.driver.get_full_version_string())?))
    }

    fn default_schema(&self) -> Result<String> {
        Ok(self.link.schema.clone())
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.link.execute(sql)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.link.query(sql)
    }

    fn ignore_interrupts(&mut self) {
        self.link.relay.patience.ignore_interrupts();
    }

    fn columns(&mut self, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
        let (schema, tables) = (Hana.literal(schema), Hana.literals(tables));
        let of = |kind: &str, generation: &str, shown: &str| {
            format!(
                "SELECT {kind}_NAME, COLUMN_NAME, DATA_TYPE_NAME, LENGTH, SCALE, IS_NULLABLE, DEFAULT_VALUE, {generation}, COMMENTS, POSITION
                 FROM SYS.{kind}_COLUMNS WHERE SCHEMA_NAME = {schema} AND {kind}_NAME IN ({tables}){shown}"
            )
        };
        let of_tables = of("TABLE", "GENERATION_TYPE", " AND IS_HIDDEN = 'FALSE'");
        let rows = self.query(&format!("{of_tables} UNION ALL {} ORDER BY 1, 10", of("VIEW", "''", "")))?;
        let column = |[table, name, family, length, scale, nullable, default, generation, comment]: [String; 9]| {
            let mut column =
                types::column(&name, &types::declaration(&family, length.parse().ok(), scale.parse().ok()), &comment);
            column.nullable = nullable != "FALSE";
            // The catalog shows a text without its quotes.
            let is_text = !column.ty.is_number() && !default.is_empty() && !default.starts_with("CURRENT_");
            column.default = parse_default(&if is_text { Hana.literal(&default) } else { default });
            column.next_id = generation.contains("IDENTITY").then_some(1);
            column.generated = !generation.is_empty() && column.next_id.is_none();
            (table, column)
        };
        Ok(rows.into_iter().map(cells).map(column).collect())
    }

    fn begin(&mut self, publishing: Option<&Transaction>) -> Result<()> {
        self.link.call(|| self.link.driver.set_auto_commit(false))?;
        self.holds_ddl = publishing.is_some();
        publishing.map_or(Ok(()), |transaction| self.execute_all(&Hana.begin(transaction)))
    }

    fn commit(&mut self) -> Result<()> {
        self.end_transaction(hdbconnect::Connection::commit)
    }

    fn rollback(&mut self) -> Result<()> {
        self.end_transaction(hdbconnect::Connection::rollback)
    }

    /// A lease is a session variable, which is this session's if no other has it too.
    fn try_lease(&mut self, run: u64) -> Result<Option<bool>> {
        let Some([take, release]) = Hana.lease(run) else { return Ok(None) };
        self.execute(&take)?;
        let is_only =
            self.count(&format!("SYS.M_SESSION_CONTEXT WHERE \"KEY\" = {}", dialect::lease_variable(run)))? <= 1;
        if !is_only {
            self.execute(&release)?;
        }
        Ok(Some(is_only))
    }

    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()> {
        let Rows::Batch(batch) = rows else { return Err(Error::new("HANA takes no native rows")) };
        let marks = vec!["?"; load.columns.len()].join(", ");
        self.add(
            &format!("INSERT INTO {} ({}) VALUES ({marks})", load.table, Hana.column_list(&load.columns)),
            &load.columns,
            batch,
        )
    }

    fn flush(&mut self) -> Result<u64> {
        let Some((sql, mut statement)) = self.statement.take() else { return Ok(0) };
        let written = statement.finish(&self.link)?;
        self.statement = Some((sql, statement));
        Ok(written)
    }

    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
        self.add(sql, columns, batch).and_then(|()| self.flush())
    }

    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        options: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>> {
        source::open(self.link, relations, options, read)
    }
}
