//! PostgreSQL, by binary `COPY` both ways.

mod catalog;
mod decode;
mod dialect;
mod encode;
mod link;
mod log;
mod login;
mod numeric;
mod parameters;
mod source;
mod types;

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::SinkExt;
use rowlift_core::{Batch, Column, Error, ReadOptions, Result, Source};
use tokio_postgres::CopyInSink;

pub use self::catalog::columns;
pub use self::dialect::Postgres;
use self::link::Link;
pub use self::link::settings;
pub use self::log::Replication;
pub use self::source::{Size, lock, measure, page_condition};
use crate::dialect::Dialect;
use crate::session::{BulkLoad, Purpose, Relation, Rows, Session, TextRow};
use crate::{Connection, SourceOptions};

const ENGINE: &str = "postgres";
/// The signature, flags and header extension that open a binary `COPY`.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";
/// The server holds each message whole, and parses it fastest while it stays in the processor's cache.
const MESSAGE_BYTES: usize = 128 << 10;
/// PostgreSQL counts days and microseconds from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Box<dyn Session>> {
    Ok(Box::new(PostgresSession { copy: None, link: Link::open(connection, purpose)? }))
}

struct PostgresSession {
    copy: Option<Copy>,
    link: Link,
}

struct Copy {
    sink: Pin<Box<CopyInSink<Bytes>>>,
    binary: bool,
}

impl PostgresSession {
    fn start_copy(&self, load: &BulkLoad, binary: bool) -> Result<Copy> {
        let format = if binary { "binary" } else { "text" };
        let sql = format!("COPY {} ({}) FROM STDIN (FORMAT {format})", load.table, Postgres.column_list(&load.columns));
        let mut sink = Box::pin(self.link.wait(self.link.client.copy_in(&sql))?);
        if binary {
            self.link.wait(sink.feed(Bytes::from_static(COPY_HEADER)))?;
        }
        Ok(Copy { sink, binary })
    }
}

impl Session for PostgresSession {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Postgres)
    }

    fn version(&mut self) -> Result<String> {
        Ok(format!("PostgreSQL {}", self.value("SHOW server_version")?.unwrap_or_default()))
    }

    fn default_schema(&self) -> Result<String> {
        self.link.schema.clone().ok_or_else(|| {
            Error::new("the search path names no schema that exists").fix("name one, as in #SCHEMA.TABLE")
        })
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.link.run(sql)?.1)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.link.query(sql)
    }

    fn act_for_user(&mut self) -> Result<()> {
        self.execute("RESET synchronous_commit").map(drop)
    }

    fn ignore_interrupts(&mut self) {
        self.link.interruptible = false;
    }

    fn columns(&mut self, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
        columns(&mut |sql| self.link.query(sql), schema, &Postgres.literals(tables))
    }

    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()> {
        let (bytes, binary) = match rows {
            Rows::Native(native) => (native.bytes.clone(), true),
            Rows::Batch(batch) => encode::rows(batch, &load.columns),
        };
        let mut copy = self.copy.take().map_or_else(|| self.start_copy(load, binary), Ok)?;
        self.link.wait(async {
            for start in (0..bytes.len()).step_by(MESSAGE_BYTES) {
                copy.sink.feed(bytes.slice(start..bytes.len().min(start + MESSAGE_BYTES))).await?;
            }
            copy.sink.flush().await?;
            // The connection's task runs only while this thread waits.
            tokio::task::yield_now().await;
            Ok(())
        })?;
        self.copy = Some(copy);
        Ok(())
    }

    fn flush(&mut self) -> Result<u64> {
        let Some(Copy { mut sink, binary }) = self.copy.take() else { return Ok(0) };
        self.link.wait(async {
            if binary {
                sink.feed(Bytes::from_static(COPY_TRAILER)).await?;
            }
            sink.as_mut().finish().await
        })
    }

    fn placeholder(&self, number: usize) -> String {
        format!("${number}")
    }

    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
        parameters::execute_each(&self.link, sql, columns, batch)
    }

    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        _: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>> {
        source::open(self.link, relations, read, None)
    }
}
