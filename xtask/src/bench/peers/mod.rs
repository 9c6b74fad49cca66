//! The programs that Rowlift is measured against, and how each is asked to do a job.

mod loaders;
mod tools;

use std::process::Command;

use clap::ValueEnum;
use rowlift_testkit::{Engine, odbc};

use self::tools::Environment;
pub use self::tools::Tools;
use super::arena::{Place, Table};
use super::load::{self, quote};
use super::shape::{Dataset, KEY};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Duckdb,
    Apitap,
    ArrowOdbc,
    Polars,
    LoadData,
    Psql,
    Sling,
    Ingestr,
    Dlt,
}

impl Peer {
    /// Whether this is a tool that most users would pick, rather than one of the fastest.
    pub fn is_popular_loader(self) -> bool {
        matches!(self, Peer::Sling | Peer::Ingestr | Peer::Dlt)
    }

    /// The command for a job that lists this peer.
    pub fn command(self, source: &Place, target: &Place, dataset: &Dataset, tools: &Tools) -> Command {
        let environment = tools.environment(self);
        match (self, source, target) {
            (Peer::Duckdb, ..) => duckdb(source, target, tools),
            (Peer::Apitap, Place::Table(source), _) => apitap(source, target, environment),
            (Peer::ArrowOdbc, Place::Table(source), Place::Parquet(_)) => arrow_odbc(source, target, environment),
            (Peer::Polars, Place::Csv(_), Place::Parquet(_)) => environment.python(
                "import polars; polars.scan_csv(a[0], try_parse_dates=True).sink_parquet(a[1], compression='snappy')",
                &[&source.endpoint(), &target.endpoint()],
            ),
            (Peer::LoadData, Place::Csv(csv), Place::Table(table)) => {
                let create = load::create_table(table, dataset, false);
                table.database.client_command(&format!("{create}; {}", load::from_csv(table, dataset, false, csv)))
            }
            (Peer::Psql, Place::Csv(csv), Place::Table(table)) => {
                table.database.client_command(&load::from_csv(table, dataset, true, csv))
            }
            (Peer::Sling, ..) => loaders::sling(source, target, environment),
            (Peer::Ingestr, ..) => loaders::ingestr(source, target, environment),
            (Peer::Dlt, _, Place::Table(target)) => loaders::dlt(source, target, environment),
            _ => unreachable!("a job lists a peer that cannot do it"),
        }
    }

    /// The command that merges a file into a table by its key.
    pub fn upsert(self, source: &Place, target: &Place, dataset: &Dataset, tools: &Tools) -> Command {
        let flags = match (self, target) {
            (Peer::Sling, _) => ["--mode", "incremental", "--primary-key", KEY],
            (Peer::Ingestr, _) => ["--incremental-strategy", "merge", "--primary-key", KEY],
            (Peer::Duckdb, Place::Table(table)) => return duckdb_upsert(source, table, dataset, tools),
            _ => unreachable!("a job lists a peer that cannot do it"),
        };
        let mut command = self.command(source, target, dataset, tools);
        command.args(flags);
        command
    }
}

fn duckdb(source: &Place, target: &Place, tools: &Tools) -> Command {
    let mut statements = Vec::new();
    let mut refer_to = |place: &Place, alias: &str| match place {
        Place::Table(Table { database, name, .. }) => {
            let kind = if database.engine() == Engine::Sqlite { "sqlite" } else { "postgres" };
            statements.push(tools.load_duckdb_scanner(kind));
            statements.push(format!("attach {} as {alias} (type {kind})", quote(&database.url())));
            format!("{alias}.{name}")
        }
        file => quote(&file.endpoint()),
    };
    let (from, to) = (refer_to(source, "origin"), refer_to(target, "destination"));
    statements.push(match target {
        Place::Table(Table { exists: true, .. }) => format!("insert into {to} from {from}"),
        Place::Table(_) => format!("create table {to} as from {from}"),
        Place::Parquet(_) => format!("copy (from {from}) to {to} (compression snappy)"),
        Place::Csv(_) | Place::JsonLines(_) => format!("copy (from {from}) to {to}"),
    });
    tools.duckdb(&statements.join("; "))
}

/// Its own `MERGE` would fetch the table and send each row back, so it loads a scratch table and the server merges.
fn duckdb_upsert(source: &Place, target: &Table, dataset: &Dataset, tools: &Tools) -> Command {
    let set: Vec<String> = dataset.columns.iter().map(|column| format!("{0} = excluded.{0}", column.name)).collect();
    tools.duckdb(&format!(
        "{}; attach {} as pg (type postgres); create table pg.stage as from {}; \
         call postgres_execute('pg', 'insert into {} table stage on conflict ({KEY}) do update set {}; drop table stage')",
        tools.load_duckdb_scanner("postgres"),
        quote(&target.database.url()),
        quote(&source.endpoint()),
        target.name,
        set.join(", ")
    ))
}

/// It has no default that works for unbounded text, so it gets a bound that the data keeps, and a batch size
/// at which that bound does not slow it.
fn arrow_odbc(source: &Table, target: &Place, environment: &Environment) -> Command {
    environment.python(
        "import arrow_odbc, pyarrow.parquet as pq; \
         batches = arrow_odbc.read_arrow_batches_from_odbc('select * from ' + a[1], a[0], batch_size=4096, max_text_size=4096); \
         file = pq.ParquetWriter(a[2], batches.schema, compression='snappy'); \
         [file.write_batch(batch) for batch in batches]; file.close()",
        &[
            &format!("{};ConnSettings=SET TimeZone TO 'UTC'", odbc::attributes(&source.database)),
            source.name,
            &target.endpoint(),
        ],
    )
}

fn apitap(source: &Table, target: &Place, environment: &Environment) -> Command {
    let (call, to) = match target {
        Place::Table(table) => {
            (format!("transfer(a[0], a[2], table=a[1], dest_table='{}')", table.name), table.database.url())
        }
        Place::Parquet(_) => {
            ("read(a[0], table=a[1]).to_parquet(a[2], compression='snappy')".into(), target.endpoint())
        }
        _ => ("read(a[0], table=a[1]).lazy().sink_ndjson(a[2])".into(), target.endpoint()),
    };
    environment.python(&format!("import apitap; apitap.{call}"), &[&source.database.url(), source.name, &to])
}
