//! What is timed, against whom, and what counts as fast enough.

use clap::ValueEnum;
use rowlift_testkit::Engine::{self, MariaDb, Postgres, Sqlite};

use super::peers::Peer::{self, Apitap, ArrowOdbc, Dlt, Duckdb, Ingestr, LoadData, Polars, Psql, Sling};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Job {
    CsvToPostgres,
    CsvToMariadb,
    CsvToSqlite,
    CsvToParquet,
    PostgresToPostgres,
    MariadbToPostgres,
    PostgresToParquet,
    PostgresToJsonl,
    OdbcToParquet,
    OdbcToJsonl,
    CsvToKeyedPostgres,
    TinyCsvToSqlite,
}

/// A keyed source has a leading `id` column, which in a table is the primary key.
#[derive(Clone, Copy)]
pub enum Source {
    Csv { keyed: bool },
    Table { engine: Engine, keyed: bool },
}

#[derive(Clone, Copy)]
pub enum Target {
    NewTable(Engine),
    /// An empty table that has the source's columns and a primary key.
    KeyedTable(Engine),
    Parquet,
    JsonLines,
}

/// Limits on ratios to the fastest peer.
pub struct Goal {
    /// The least that the peer's time over Rowlift's may be.
    pub speed: f64,
    /// The same for CPU time.
    pub cpu: Option<f64>,
    /// The most that the size of Rowlift's file over the peer's may be.
    pub size: Option<f64>,
}

/// "Level with the peer", allowing for noise.
const LEVEL: f64 = 0.95;

impl Job {
    pub fn source(self) -> Source {
        match self {
            Job::CsvToPostgres | Job::CsvToMariadb | Job::CsvToSqlite | Job::CsvToParquet | Job::TinyCsvToSqlite => {
                Source::Csv { keyed: false }
            }
            Job::CsvToKeyedPostgres => Source::Csv { keyed: true },
            Job::PostgresToPostgres
            | Job::PostgresToParquet
            | Job::PostgresToJsonl
            | Job::OdbcToParquet
            | Job::OdbcToJsonl => Source::Table { engine: Postgres, keyed: false },
            // MariaDB can only be read in parallel by key; PostgreSQL can also be split by page.
            Job::MariadbToPostgres => Source::Table { engine: MariaDb, keyed: true },
        }
    }

    pub fn target(self) -> Target {
        match self {
            Job::CsvToPostgres | Job::PostgresToPostgres | Job::MariadbToPostgres => Target::NewTable(Postgres),
            Job::CsvToKeyedPostgres => Target::KeyedTable(Postgres),
            Job::CsvToMariadb => Target::NewTable(MariaDb),
            Job::CsvToSqlite | Job::TinyCsvToSqlite => Target::NewTable(Sqlite),
            Job::CsvToParquet | Job::PostgresToParquet | Job::OdbcToParquet => Target::Parquet,
            Job::PostgresToJsonl | Job::OdbcToJsonl => Target::JsonLines,
        }
    }

    pub fn uses_odbc(self) -> bool {
        matches!(self, Job::OdbcToParquet | Job::OdbcToJsonl)
    }

    /// Rowlift's flags, which are otherwise the defaults.
    pub fn flags(self) -> &'static [&'static str] {
        // The peer does not carry the key over either.
        if self == Job::MariadbToPostgres { &["--no-indexes"] } else { &[] }
    }

    pub fn peers(self) -> &'static [Peer] {
        match self {
            Job::CsvToPostgres => &[Duckdb, Sling, Ingestr, Dlt],
            Job::CsvToKeyedPostgres => &[Duckdb, Psql],
            Job::CsvToMariadb => &[LoadData, Sling, Ingestr],
            Job::CsvToSqlite | Job::TinyCsvToSqlite => &[Duckdb, Sling, Ingestr],
            // Sling writes Parquet with a DuckDB that it downloads, which it cannot do here.
            Job::CsvToParquet => &[Polars, Duckdb, Ingestr],
            Job::PostgresToPostgres | Job::MariadbToPostgres => &[Apitap, Sling, Ingestr, Dlt],
            Job::PostgresToParquet => &[Apitap, Duckdb, Ingestr],
            Job::PostgresToJsonl => &[Apitap, Duckdb, Sling, Ingestr],
            Job::OdbcToParquet => &[ArrowOdbc],
            // This one is run for its memory.
            Job::OdbcToJsonl => &[],
        }
    }

    pub fn goal(self) -> Goal {
        let speed = |speed| Goal { speed, cpu: None, size: None };
        match self {
            Job::CsvToPostgres => Goal { cpu: Some(2.0), ..speed(1.3) },
            Job::CsvToMariadb | Job::PostgresToJsonl | Job::OdbcToParquet | Job::OdbcToJsonl => speed(1.5),
            Job::CsvToSqlite => speed(2.0),
            Job::CsvToParquet => Goal { size: Some(1.1), ..speed(2.0) },
            Job::PostgresToPostgres | Job::MariadbToPostgres | Job::CsvToKeyedPostgres => speed(LEVEL),
            Job::PostgresToParquet => speed(1.2),
            Job::TinyCsvToSqlite => speed(3.0),
        }
    }
}
