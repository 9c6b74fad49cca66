//! `rowlift query` and `rowlift write`, the two ends of a pipeline.

use std::io::IsTerminal;
use std::num::NonZero;

use clap::Args;
use rowlift_core::{Error, Result};
use rowlift_databases::{Connection, SourceOptions, UserStatement};
use rowlift_files::{FileKind, FileOptions, Location};
use rowlift_flow::{Endpoint, Flow, Progress, Reading};

use crate::arguments::text_or_file;
use crate::{display, progress_bar};

#[derive(Args)]
pub struct Statement {
    /// A saved name, a URL or a path
    connection: String,
    /// SQL, the name of a saved query, or @FILE
    sql: String,
    /// A value for each ? in the SQL
    #[arg(value_name = "VALUE", allow_negative_numbers = true)]
    values: Vec<String>,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    statement: Statement,
    /// csv, tsv, json, jsonl, yaml, parquet, arrow, xlsx or table [default: table on a terminal, else jsonl]
    #[arg(long, value_name = "FORMAT")]
    to: Option<FileKind>,
    /// Read impossible dates, such as 0000-00-00, as NULL
    #[arg(long)]
    zero_dates_as_null: bool,
}

#[derive(Args)]
#[command(after_help = "In the SQL, $.field and $.a.b stand for each document's values. Without any, it runs once.")]
pub struct Write {
    #[command(flatten)]
    statement: Statement,
    /// The input's format [default: detected]
    #[arg(long, value_name = "FORMAT")]
    from: Option<FileKind>,
    /// Commit after this many documents, so that a failure keeps the earlier ones
    #[arg(long, value_name = "N")]
    commit_every: Option<NonZero<u64>>,
    /// Write over this many connections; any statement but a plain INSERT then needs --commit-every
    #[arg(long, value_name = "N", visible_alias = "jobs", default_value = "1")]
    connections: NonZero<u16>,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
}

impl Statement {
    pub fn open(&self) -> Result<(Connection, String)> {
        let connection = Connection::require(&self.connection)?;
        connection.prepare()?;
        Ok((connection, text_or_file(&self.sql)?))
    }

    pub fn prepare(&self) -> Result<(Connection, UserStatement)> {
        let (connection, sql) = self.open()?;
        let statement = UserStatement::new(&connection, &connection.sql_for(&sql)?, &self.values)?;
        Ok((connection, statement))
    }
}

fn standard_stream() -> Endpoint {
    Endpoint::Files(Location::parse("-"))
}

impl Query {
    pub fn run(&self) -> Result<()> {
        let (connection, sql) = self.statement.open()?;
        let reading = Reading {
            sources: vec![Endpoint::Database { connection: Box::new(connection), table: None, is_quoted: false }],
            query: Some(sql),
            values: self.statement.values.clone(),
            database: SourceOptions { zero_dates_as_null: self.zero_dates_as_null, ..SourceOptions::default() },
            ..Reading::default()
        };
        let target_files = FileOptions { kind: self.to, ..FileOptions::default() };
        rowlift_flow::copy(&Flow { target_files, ..Flow::new(reading, standard_stream()) }, &Progress::default())
            .map(drop)
    }
}

impl Write {
    pub fn run(&self) -> Result<()> {
        let (connection, mut statement) = self.statement.prepare()?;
        (statement.commit_every, statement.connections) =
            (self.commit_every.map(u64::from), self.connections.get().into());
        if !statement.fields.is_empty() && std::io::stdin().is_terminal() {
            return Err(Error::new("the statement has $. fields, and no documents are piped in")
                .fix("add `< FILE`, or a command and `|`"));
        }
        let files = FileOptions { kind: self.from, ..FileOptions::default() };
        let (reading, progress) =
            (Reading { sources: vec![standard_stream()], files, ..Reading::default() }, Progress::default());
        let summary = progress_bar::shown_during(&progress, false, || {
            rowlift_flow::write(reading, &connection, statement, &progress)
        })?;
        if self.json {
            return crate::print(&display::json(&summary));
        }
        display::tell(&display::written(&summary, &connection.to_string()));
        Ok(())
    }
}
