//! Any database that has an ODBC driver.
//!
//! PostgreSQL, MySQL and SQLite keep their own dialects and catalog queries, and only their rows pass through the
//! driver. Any other gets the [`Standard`] dialect and the driver's catalog functions.

mod api;
mod catalog;
mod client;
mod cursor;
mod dbms;
mod decode;
mod dialect;
mod drivers;
mod loose;
mod pages;
mod parameters;
mod snapshot;
mod source;
mod types;
mod writer;

use std::sync::Arc;

use rowlift_core::{Batch, Column, Error, ErrorKind, ReadOptions, Result, Source};

use self::api::Info;
use self::catalog::Catalog;
use self::client::Client;
use self::dbms::Home;
use self::dialect::Standard;
use self::drivers::Options;
pub use self::drivers::file;
use self::writer::{Grouping, Undo, Writer, marks};
use crate::catalog::Question;
use crate::dialect::{Dialect, Transaction};
use crate::session::{BulkLoad, Purpose, Relation, Rows, Session, TextRow};
use crate::{Connection, SourceOptions, mysql, postgres, sqlite};

pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Box<dyn Session>> {
    let (arrays, client) = (Options::of(connection)?.parameter_arrays, Client::connect(connection, purpose)?);
    let dialect: Arc<dyn Dialect> = match client.dbms.home {
        Some(Home::Postgres) => Arc::new(postgres::Postgres),
        Some(Home::MySql) => Arc::new(mysql::dialect(&mut |sql| client.query(sql), purpose, client.is_mariadb)?),
        Some(Home::Sqlite) => Arc::new(sqlite::Sqlite),
        None => Arc::new(Standard::new(&client, purpose)?),
    };
    let connection = connection.clone();
    Ok(Box::new(OdbcSession {
        writer: None,
        written: (0, 0),
        client,
        connection,
        dialect,
        arrays,
        in_transaction: false,
    }))
}

struct OdbcSession {
    /// That of the open bulk statement.
    writer: Option<Writer>,
    /// How many rows it has been sent, and how many the database took.
    written: (u64, u64),
    client: Client,
    connection: Connection,
    dialect: Arc<dyn Dialect>,
    /// The user's word on arrays of parameters.
    arrays: Option<bool>,
    in_transaction: bool,
}

impl OdbcSession {
    fn undo(&self) -> Undo {
        if self.in_transaction {
            self.dialect.savepoint().map_or(Undo::Impossible, Undo::Savepoint)
        } else {
            Undo::Rollback
        }
    }

    fn grouping(&self) -> Grouping {
        if self.arrays.unwrap_or(self.client.dbms.sound_arrays) { Grouping::Array } else { Grouping::Single }
    }

    fn inserter(&self, load: &BulkLoad) -> Writer {
        let (columns, values) =
            (self.dialect.column_list(&load.columns), format!("VALUES {}", marks(load.columns.len())));
        let sql = self.dialect.insert_select(&load.table, &columns, &values, load.overrides_conflicts);
        let takes_many = self.client.dbms.values.0 > 1 && self.arrays != Some(true);
        Writer::new(&self.client, sql, if takes_many { Grouping::Values } else { self.grouping() })
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        self.in_transaction = false;
        self.client.end(commits)
    }
}

impl Session for OdbcSession {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn version(&mut self) -> Result<String> {
        let [dbms, version, driver, driver_version] =
            [Info::DbmsName, Info::DbmsVersion, Info::DriverName, Info::DriverVersion]
                .map(|info| self.client.link.text(info));
        Ok(format!("{dbms} {version}, through {driver} {driver_version}"))
    }

    fn default_schema(&self) -> Result<String> {
        match (self.connection.option("schema"), self.client.dbms.schema_query) {
            (Some(schema), _) => Ok(schema.into()),
            (None, Some(sql)) => self.client.value(sql)?.ok_or_else(|| {
                Error::new("no database or schema is named").fix("add it to the connection, or write #SCHEMA.TABLE")
            }),
            (None, None) => Ok(catalog::usual_schema(&self.client)),
        }
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.client.execute(sql)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.client.query(sql)
    }

    fn first_row(&mut self, select: &str) -> Result<Option<TextRow>> {
        let (limited, mut statement) = (self.dialect.limited(select, 1), self.client.statement()?);
        if limited == select {
            statement.limit_rows(1);
        }
        statement.open(&limited)?;
        Ok(self.client.text_rows(statement, 1)?.into_iter().next())
    }

    fn ignore_interrupts(&mut self) {
        self.client.link.ignore_interrupts();
    }

    fn columns(&mut self, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
        let (query, listed) = (&mut |sql: &str| self.client.query(sql), self.dialect.literals(tables));
        match self.client.dbms.home {
            Some(Home::Postgres) => postgres::columns(query, schema, &listed),
            Some(Home::MySql) => mysql::columns(query, self.client.is_mariadb, &self.dialect.literal(schema), &listed),
            Some(Home::Sqlite) => sqlite::columns(query, tables),
            None => Catalog::new(&self.client, schema).columns(tables),
        }
    }

    fn ask(&mut self, question: Question, schema: &str, tables: &[String]) -> Result<Vec<TextRow>> {
        match self.client.dbms.home {
            Some(_) => self.query(&self.dialect.catalog_query(question, schema, &self.dialect.literals(tables))),
            None => Catalog::new(&self.client, schema).ask(question, tables),
        }
    }

    fn begin(&mut self, publishing: Option<&Transaction>) -> Result<()> {
        self.in_transaction = true;
        self.client.begin(&publishing.map(|transaction| self.dialect.begin(transaction)).unwrap_or_default())
    }

    fn commit(&mut self) -> Result<()> {
        self.end(true)
    }

    fn rollback(&mut self) -> Result<()> {
        self.end(false)
    }

    fn try_lease(&mut self, run: u64) -> Result<Option<bool>> {
        match self.dialect.lease(run) {
            Some([take, _]) => Ok(Some(self.value(&take)?.as_deref() == Some("1"))),
            None => Ok(self.client.is(Home::Sqlite).then_some(true)),
        }
    }

    fn takes_native_rows(&self) -> bool {
        false
    }

    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()> {
        let Rows::Batch(batch) = rows else { return Err(Error::new("ODBC takes no native rows")) };
        let (mut writer, (sent, taken)) =
            (self.writer.take().unwrap_or_else(|| self.inserter(load)), std::mem::take(&mut self.written));
        let changed = writer.write(&load.columns, batch, self.undo()).map_err(|error| match error.kind() {
            ErrorKind::Refused { row } => error.with_kind(ErrorKind::Refused { row: row.map(|row| sent + row) }),
            _ => error,
        })?;
        (self.writer, self.written) = (Some(writer), (sent + batch.rows as u64, taken + changed));
        Ok(())
    }

    fn flush(&mut self) -> Result<u64> {
        self.writer = None;
        Ok(std::mem::take(&mut self.written).1)
    }

    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
        Writer::new(&self.client, sql.into(), self.grouping()).write(columns, batch, self.undo())
    }

    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        options: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>> {
        source::open(&self.client, &*self.dialect, &self.connection, relations, options, read)
    }
}
