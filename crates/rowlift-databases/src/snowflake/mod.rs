//! Snowflake, through its ADBC driver.

mod catalog;
mod decode;
mod dialect;
mod driver;
mod encode;
mod link;
mod login;
mod select;
mod source;
mod types;
mod upload;

use std::sync::Arc;

use rowlift_core::{Batch, Column, Error, ErrorKind, ReadOptions, Result, Source, Type};

use self::dialect::Snowflake;
pub use self::driver::restart_with_driver_settings;
use self::link::Link;
use self::upload::{Stage, Upload};
use crate::catalog::{Question, cells};
use crate::dialect::{Dialect, Transaction};
use crate::session::{BulkLoad, Purpose, Relation, Rows, Session, TextRow};
use crate::statement::pieces;
use crate::{Connection, SourceOptions};

const ENGINE: &str = "snowflake";

pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Box<dyn Session>> {
    let mut link = Link::open(connection, purpose != Purpose::CleanUp)?;
    let place = link.query("SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()")?.rows.concat();
    let [database, schema] = cells(place);
    Ok(Box::new(SnowflakeSession {
        link,
        connection: connection.clone(),
        database,
        schema,
        state: State::Autocommit,
        stage: None,
        upload: None,
    }))
}

struct SnowflakeSession {
    link: Link,
    connection: Connection,
    /// These two are empty if the session has none.
    database: String,
    schema: String,
    state: State,
    stage: Option<Stage>,
    upload: Option<Upload>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Autocommit,
    /// `BEGIN` waits for the first statement, since a load must create its stage before it.
    Beginning,
    InTransaction,
}

impl SnowflakeSession {
    /// The link, ready for a statement.
    fn link(&mut self) -> Result<&mut Link> {
        if self.state == State::Beginning {
            self.state = State::InTransaction;
            self.link.execute("BEGIN", None)?;
        }
        Ok(&mut self.link)
    }

    /// The session's stage, which is first made beside `table`, whose name is quoted.
    fn stage(&mut self, table: &str) -> Result<Stage> {
        let stage = match self.stage.take() {
            Some(stage) => stage,
            None if self.state == State::InTransaction => {
                return Err(Error::new("creating a stage now would commit the open transaction"));
            }
            None => {
                let schema = pieces(table, Default::default()).next().map_or(table, |(_, text)| text);
                Stage::create(&mut self.link, schema)?
            }
        };
        Ok(self.stage.insert(stage).clone())
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        self.upload = None;
        if self.state == State::InTransaction {
            self.link.execute(statement, None)?;
        }
        self.state = State::Autocommit;
        Ok(())
    }
}

impl Session for SnowflakeSession {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Snowflake)
    }

    fn version(&mut self) -> Result<String> {
        Ok(format!("Snowflake {}", self.value("SELECT CURRENT_VERSION()")?.unwrap_or_default()))
    }

    fn default_schema(&self) -> Result<String> {
        Ok(if self.schema.is_empty() { "PUBLIC".into() } else { self.schema.clone() })
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.link()?.execute(sql, None)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        Ok(self.link()?.query(sql)?.rows)
    }

    fn ignore_interrupts(&mut self) {
        self.link.ignore_interrupts();
    }

    fn columns(&mut self, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
        catalog::columns(&mut self.link, schema, tables)
    }

    fn ask(&mut self, question: Question, schema: &str, tables: &[String]) -> Result<Vec<TextRow>> {
        if self.database.is_empty() {
            return Err(Error::new("the URL names no database that this role can use")
                .fix("write snowflake://USER@ACCOUNT/DATABASE, and check role="));
        }
        match question {
            Question::Relations => self.query(&Snowflake.catalog_query(question, schema, "")),
            Question::Indexes => catalog::primary_keys(&mut self.link, &self.database, schema),
            Question::Extras => catalog::row_policies(&mut self.link, &self.database, schema, tables),
            // There are no indexes, and a foreign key neither refuses nor cascades.
            Question::TakenNames | Question::ForeignKeys | Question::References => Ok(Vec::new()),
        }
    }

    fn begin(&mut self, publishing: Option<&Transaction>) -> Result<()> {
        // Other statements may come before this transaction's first load.
        if let Some(table) = publishing.and_then(|transaction| transaction.tables.first()) {
            self.stage(&Snowflake.table(table))?;
        }
        if self.state == State::Autocommit {
            self.state = State::Beginning;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.end("ROLLBACK")
    }

    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()> {
        let Rows::Batch(batch) = rows else { return Err(Error::new("Snowflake has no native row format")) };
        let upload = match self.upload.take() {
            Some(upload) => upload,
            None => Upload::new(&self.stage(&load.table)?, load)?,
        };
        self.upload.insert(upload).add(&mut self.link, load, batch)
    }

    fn flush(&mut self) -> Result<u64> {
        self.upload.take().map_or(Ok(0), |upload| upload.finish(self.link()?))
    }

    /// The driver sends a statement for each row in any case, and would not tell which one failed.
    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
        // It binds doubles with the digits of a float, and times as nanoseconds.
        let stays_binary = |ty: &Type| matches!(ty, Type::Boolean | Type::Integer { signed: true, .. });
        let parameters = (!columns.is_empty()).then(|| encode::rows(columns, batch, stays_binary)).transpose()?;
        let execute = |row: usize| {
            let changed = self.link()?.execute(sql, parameters.as_ref().map(|all| all.slice(row, 1)));
            changed.map_err(|error| match error.kind() {
                ErrorKind::Refused { .. } => error.with_kind(ErrorKind::Refused { row: Some(row as u64) }),
                _ => error,
            })
        };
        (0..batch.rows).map(execute).sum()
    }

    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        _: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>> {
        source::open(self.link.clone(), &self.connection, relations, read)
    }
}

impl Drop for SnowflakeSession {
    /// A transaction that its session leaves open may keep its locks for minutes.
    fn drop(&mut self) {
        self.ignore_interrupts();
        self.rollback().ok();
    }
}
