//! MySQL and MariaDB: streamed binary rows out, `LOAD DATA` in.

mod binlog;
mod catalog;
mod client;
mod decode;
mod dialect;
mod encode;
mod source;
mod types;
mod wire;

use std::sync::Arc;

use rowlift_core::{Batch, Column, Error, ErrorKind, ReadOptions, Result, Source};

pub use self::binlog::Binlog;
pub use self::catalog::columns;
use self::client::{Client, Outcome, Reply};
use self::dialect::MySql;
use crate::catalog::cells;
use crate::dialect::Dialect;
use crate::session::{BulkLoad, Purpose, Query, Relation, Rows, Session, TextRow};
use crate::{Connection, SourceOptions};

const ENGINE: &str = "mysql";

pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Box<dyn Session>> {
    Ok(Box::new(MySqlSession::open(connection, purpose)?))
}

/// These speak of the binary log, or of syntax in a trigger, and not of the data.
pub const HARMLESS_WARNINGS: [&str; 3] = ["1592", "1287", "1681"];

/// What follows `SET`.
pub fn settings(purpose: Purpose, is_mariadb: bool) -> String {
    let reads = matches!(purpose, Purpose::Read | Purpose::Plan);
    // A query keeps the server's own mode, except where that would change what a quoted name or text means.
    let mode = if reads {
        "lock_wait_timeout = 10, sql_mode = REPLACE(REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), 'PAD_CHAR_TO_FULL_LENGTH', '')"
    } else {
        "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ALLOW_INVALID_DATES', sql_notes = 1, \
             sql_safe_updates = 0, innodb_lock_wait_timeout = 86400"
    };
    let time_limit = if is_mariadb { "max_statement_time" } else { "max_execution_time" };
    // One end may wait a long time for the other.
    format!(
        "time_zone = '+00:00', autocommit = 1, sql_select_limit = 18446744073709551615, {time_limit} = 0, \
             net_read_timeout = 86400, net_write_timeout = 86400, wait_timeout = 604800, {mode}"
    )
}

pub fn dialect(query: Query, purpose: Purpose, is_mariadb: bool) -> Result<MySql> {
    let mut dialect = MySql { is_mariadb, collations: Vec::new() };
    if purpose != Purpose::Read {
        dialect.collations = query("SELECT collation_name FROM information_schema.collations")?
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        // Strict mode refuses a wide table for the size of its largest conceivable row. Not every user may lift it.
        query("SET innodb_strict_mode = 0").ok();
    }
    Ok(dialect)
}

struct MySqlSession {
    client: Client,
    dialect: Arc<MySql>,
    /// The server accepts `LOAD DATA LOCAL`.
    loads_files: bool,
    max_packet: usize,
    /// A `LOAD DATA` is open.
    loading: bool,
    /// The rows that `INSERT`s have written since the last flush.
    inserted: u64,
    buffer: Vec<u8>,
}

impl MySqlSession {
    fn open(connection: &Connection, purpose: Purpose) -> Result<Self> {
        let mut client = Client::open(connection, purpose != Purpose::CleanUp)?;
        let is_mariadb = client.is_mariadb;
        client.execute(&format!("SET NAMES utf8mb4, {}", settings(purpose, is_mariadb)))?;
        let [local_infile, max_packet] =
            cells(client.query("SELECT @@local_infile, @@max_allowed_packet")?.pop().unwrap_or_default());
        let dialect = dialect(&mut |sql| client.query(sql), purpose, is_mariadb)?;
        Ok(Self {
            client,
            dialect: Arc::new(dialect),
            loads_files: local_infile == "1" || local_infile == "ON",
            max_packet: max_packet.parse().unwrap_or(1 << 20),
            loading: false,
            inserted: 0,
            buffer: Vec::new(),
        })
    }

    /// The server would cut or change a value and only warn, so any warning is a refusal. Rows count from `first`.
    fn refuse_warnings(&mut self, outcome: Outcome, first: u64) -> Result<u64> {
        if outcome.warnings == 0 {
            return Ok(outcome.rows);
        }
        let warnings = self.client.query("SHOW WARNINGS")?;
        let all_shown = warnings.len() >= outcome.warnings.into();
        match warnings.into_iter().map(cells).find(|[_, code, _]| !HARMLESS_WARNINGS.contains(&code.as_str())) {
            Some([_, _, message]) => Err(shifted(client::refusal(message), first)),
            None if all_shown => Ok(outcome.rows),
            None => Err(client::refusal("the server gave warnings that it does not show".into())),
        }
    }

    fn insert(&mut self, load: &BulkLoad, batch: &Batch) -> Result<()> {
        let head = format!("INSERT INTO {} ({}) VALUES ", load.table, self.dialect.column_list(&load.columns));
        let (encoder, mut row) = (encode::Encoder::new(batch, &load.columns), 0);
        while row < batch.rows {
            self.buffer.clear();
            self.buffer.extend_from_slice(head.as_bytes());
            row = encoder.write_values(row..batch.rows, (self.max_packet / 2).min(4 << 20), &mut self.buffer);
            if self.buffer.len() >= self.max_packet {
                let error = Error::of(
                    ErrorKind::Refused { row: Some(self.inserted) },
                    "the row is larger than max_allowed_packet",
                );
                return Err(error.fix("raise that setting in the server, or turn local_infile on"));
            }
            let outcome = self.client.execute_bytes(&self.buffer).map_err(|error| shifted(error, self.inserted))?;
            self.inserted += self.refuse_warnings(outcome, self.inserted)?;
        }
        Ok(())
    }
}

fn shifted(error: Error, rows: u64) -> Error {
    match error.kind() {
        ErrorKind::Refused { row } => error.with_kind(ErrorKind::Refused { row: row.map(|row| row + rows) }),
        _ => error,
    }
}

impl Session for MySqlSession {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn version(&mut self) -> Result<String> {
        let product = if self.client.is_mariadb { "MariaDB" } else { "MySQL" };
        Ok(format!("{product} {}", self.value("SELECT version()")?.unwrap_or_default()))
    }

    fn default_schema(&self) -> Result<String> {
        self.client
            .connection
            .database
            .clone()
            .ok_or_else(|| Error::new("no database is named").fix("add it to the URL, as in mysql://HOST/DATABASE"))
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.client.execute(sql)?.rows)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.client.query(sql)
    }

    fn act_for_user(&mut self) -> Result<()> {
        let mode =
            "CONCAT_WS(',', NULLIF(REPLACE(@@global.sql_mode, 'NO_BACKSLASH_ESCAPES', ''), ''), 'STRICT_ALL_TABLES')";
        self.execute(&format!("SET time_zone = @@global.time_zone, sql_mode = {mode}")).map(drop)
    }

    fn ignore_interrupts(&mut self) {
        self.client.wire.patience.ignore_interrupts();
    }

    fn columns(&mut self, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
        let MySqlSession { client, dialect, .. } = self;
        columns(&mut |sql| client.query(sql), dialect.is_mariadb, &dialect.literal(schema), &dialect.literals(tables))
    }

    fn send(&mut self, load: &BulkLoad, rows: Rows) -> Result<()> {
        let Rows::Batch(batch) = rows else { return Err(Error::new("MySQL takes no native rows")) };
        if !self.loads_files {
            return self.insert(load, batch).inspect_err(|_| self.inserted = 0);
        }
        if !self.loading {
            let Reply::WantsFile = self.client.command(encode::load_statement(&*self.dialect, load).as_bytes())? else {
                return Err(Error::new("the server did not ask for the rows"));
            };
            self.loading = true;
        }
        self.buffer.clear();
        encode::Encoder::new(batch, &load.columns).write_lines(batch.rows, &mut self.buffer);
        self.client
            .send_file_data(&self.buffer, (self.max_packet / 2).min(1 << 17))
            .inspect_err(|_| self.loading = false)
    }

    fn flush(&mut self) -> Result<u64> {
        if !std::mem::take(&mut self.loading) {
            return Ok(std::mem::take(&mut self.inserted));
        }
        let outcome = self.client.end_file()?;
        self.refuse_warnings(outcome, 0)
    }

    fn execute_each(&mut self, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
        self.client.execute_each(sql, batch.rows, &encode::parameters(batch, columns))
    }

    fn into_sources(
        self: Box<Self>,
        relations: Vec<Relation>,
        options: &SourceOptions,
        read: &ReadOptions,
    ) -> Result<Vec<Box<dyn Source>>> {
        source::open(self.client, &self.dialect, relations, options, read)
    }
}
