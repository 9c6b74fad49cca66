//! Sling, ingestr and dlt.

use std::process::Command;

use rowlift_testkit::Engine;

use super::tools::Environment;
use crate::bench::arena::{Place, Table};

pub fn sling(source: &Place, target: &Place, environment: &Environment) -> Command {
    let mut sling = Command::new(environment.packages.join("sling_linux_amd64/bin/sling-linux-amd64"));
    sling.arg("run");
    if let Place::Csv(_) = source {
        sling.args(["--src-options", r#"{"empty_as_null": true}"#]);
    }
    for (place, connection, object) in [(source, "--src-conn", "--src-stream"), (target, "--tgt-conn", "--tgt-object")]
    {
        match place {
            Place::Table(table) => sling.args([connection, &url(table, "sqlite://"), object, &qualified_name(table)]),
            file => sling.args([object, &format!("file://{}", file.endpoint())]),
        };
    }
    sling
}

pub fn ingestr(source: &Place, target: &Place, environment: &Environment) -> Command {
    let mut ingestr = environment.program("ingestr");
    ingestr.args(["ingest", "--yes"]);
    for (place, side) in [(source, "source"), (target, "dest")] {
        let file = |scheme| (format!("{scheme}://{}", place.endpoint()), "main.t".to_owned());
        let (uri, table) = match place {
            Place::Table(table) => (url(table, "sqlite:///"), qualified_name(table)),
            Place::Csv(_) => file("csv"),
            Place::Parquet(_) => file("parquet"),
            Place::JsonLines(_) => file("jsonl"),
        };
        ingestr.args([format!("--{side}-uri"), uri, format!("--{side}-table"), table]);
    }
    ingestr
}

/// Loads PostgreSQL by dlt's fast path: Arrow batches in, CSV files out.
pub fn dlt(source: &Place, target: &Table, environment: &Environment) -> Command {
    let (read, from) = match source {
        Place::Table(table) => (
            format!(
                "from dlt.sources.sql_database import sql_table; rows = sql_table(a[0], '{}', backend='pyarrow')",
                table.name
            ),
            sqlalchemy_url(table),
        ),
        file => (
            "from pyarrow import csv; \
             rows = iter(csv.open_csv(a[0], convert_options=csv.ConvertOptions(strings_can_be_null=True), \
             parse_options=csv.ParseOptions(newlines_in_values=True)))"
                .to_owned(),
            file.endpoint(),
        ),
    };
    let write = "dlt.pipeline('bench', destination=dlt.destinations.postgres(a[1]), dataset_name='public')\
                 .run(rows, table_name=a[2], loader_file_format='csv')";
    environment.python(&format!("import dlt; {read}; {write}"), &[&from, &target.database.url(), target.name])
}

/// The tools differ in what goes before an SQLite file's absolute path.
fn url(table: &Table, sqlite_prefix: &str) -> String {
    let url = table.database.url();
    match table.database.engine() {
        Engine::Sqlite => format!("{sqlite_prefix}{url}"),
        Engine::Postgres => format!("{url}?sslmode=disable"),
        Engine::MariaDb | Engine::MySql | Engine::Hana => url,
    }
}

fn sqlalchemy_url(table: &Table) -> String {
    table.database.url().replacen("postgres:", "postgresql+psycopg2:", 1).replacen("mysql:", "mysql+pymysql:", 1)
}

fn qualified_name(table: &Table) -> String {
    let schema = match table.database.engine() {
        Engine::Sqlite => "main",
        Engine::Postgres => "public",
        Engine::MariaDb | Engine::MySql | Engine::Hana => table.database.name(),
    };
    format!("{schema}.{}", table.name)
}
