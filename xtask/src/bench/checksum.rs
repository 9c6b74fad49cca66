//! Counts and sums that tell whether a target holds the source's rows, whichever types a contender chose.

use anyhow::{Context, Result, anyhow};
use rowlift_testkit::{Engine, command};

use super::arena::Place;
use super::load::quote;
use super::peers::Tools;
use super::shape::{Column, Dataset, Kind};

/// Labelled sums of whole numbers, small enough for a double to hold exactly.
#[derive(PartialEq)]
pub struct Checksum(Vec<(String, f64)>);

impl Checksum {
    /// The first figure that is not as expected.
    pub fn difference(&self, expected: &Checksum) -> String {
        let mismatch = self.0.iter().zip(&expected.0).find(|(found, expected)| found != expected);
        mismatch
            .map(|((label, found), (_, expected))| format!("{label} is {found}, not {expected}"))
            .unwrap_or_default()
    }
}

/// Tables are summed by their own engine, files by DuckDB.
pub fn of(place: &Place, dataset: &Dataset, tools: &Tools) -> Result<Checksum> {
    let engine = if let Place::Table(table) = place { Some(table.database.engine()) } else { None };
    let mut labels = vec!["the row count".to_owned()];
    let mut figures = vec!["count(*)".to_owned()];
    for column in dataset.checked_columns() {
        labels.extend(["count", "sum"].map(|figure| format!("the {figure} of {}", column.name)));
        figures.push(format!("count({})", column.name));
        figures.push(format!("coalesce(sum({}), 0)", whole_number(column, engine)));
    }
    let select = format!("select {} from", figures.join(", "));
    let line = match place {
        Place::Table(table) => {
            let rows = table.database.session().try_query(&format!("{select} {}", table.name));
            rows.map_err(|error| anyhow!(error))?.into_iter().flatten().flatten().collect::<Vec<_>>().join("|")
        }
        _ => command::output(&mut tools.duckdb(&format!("{select} {}", quote(&place.endpoint()))))?,
    };
    let values = line.trim().split('|').map(|value| value.parse().with_context(|| format!("{value:?} is no number")));
    Ok(Checksum(labels.into_iter().zip(values.collect::<Result<Vec<f64>>>()?).collect()))
}

/// An expression that maps a value to the same whole number on every engine; `None` is DuckDB.
fn whole_number(column: &Column, engine: Option<Engine>) -> String {
    let name = &column.name;
    // Some peers keep numbers as text, which SQLite and MariaDB convert unasked.
    let number = if matches!(engine, Some(Engine::Postgres) | None) { format!("{name}::float8") } else { name.clone() };
    match column.kind {
        Kind::Integer => number,
        Kind::Real => format!("round({number} * 100)"),
        Kind::Text if engine == Some(Engine::Sqlite) => format!("length({name})"),
        Kind::Text => format!("char_length({name})"),
        Kind::Date | Kind::Instant => {
            let seconds = match engine {
                // SQLite cannot read an offset without minutes, and all the data is in UTC.
                Some(Engine::Sqlite) => format!("unixepoch(substr({name}, 1, 19))"),
                Some(Engine::MariaDb | Engine::MySql | Engine::Hana) => format!("unix_timestamp({name})"),
                Some(Engine::Postgres) | None => format!("date_part('epoch', {name}::timestamptz)::bigint"),
            };
            format!("{seconds} % 1000003")
        }
    }
}
