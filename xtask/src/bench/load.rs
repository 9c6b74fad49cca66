//! SQL that loads a data set with nothing but the server's own client.

use std::path::Path;

use rowlift_testkit::Engine;

use super::arena::Table;
use super::shape::{Column, Dataset, KEY, Kind};

pub fn create_table(table: &Table, dataset: &Dataset, keyed: bool) -> String {
    let engine = table.database.engine();
    let key = keyed.then(|| format!("{KEY} bigint primary key"));
    let columns = dataset.columns.iter().map(|column| format!("{} {}", column.name, sql_type(column.kind, engine)));
    format!("create table {} ({})", table.name, key.into_iter().chain(columns).collect::<Vec<_>>().join(", "))
}

/// A command for `psql` or `mariadb`.
pub fn from_csv(table: &Table, dataset: &Dataset, keyed: bool, csv: &Path) -> String {
    let (name, csv) = (table.name, quote(&csv.to_string_lossy()));
    if table.database.engine() == Engine::Postgres {
        return format!("\\copy {name} from {csv} (format csv, header)");
    }
    let mut fields = Vec::from_iter(keyed.then(|| KEY.to_owned()));
    let mut conversions = Vec::new();
    for column in &dataset.columns {
        let conversion = conversion(column);
        fields.push(if conversion.is_some() { format!("@{}", column.name) } else { column.name.clone() });
        conversions.extend(conversion.map(|value| format!("{} = {value}", column.name)));
    }
    let set = if conversions.is_empty() { String::new() } else { format!("set {}", conversions.join(", ")) };
    format!(
        r#"load data local infile {csv} into table {name} character set utf8mb4
           fields terminated by ',' optionally enclosed by '"' escaped by '' ignore 1 lines ({}) {set}"#,
        fields.join(", ")
    )
}

/// `text` as an SQL string.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// What `LOAD DATA` must do to a field that it cannot take as it is. Other fields skip this, since it costs time.
fn conversion(column: &Column) -> Option<String> {
    let mut value = format!("@{}", column.name);
    if column.kind == Kind::Instant {
        value = format!("trim(trailing 'Z' from {value})");
    }
    if column.nullable {
        value = format!("nullif({value}, '')");
    }
    (column.kind == Kind::Instant || column.nullable).then_some(value)
}

fn sql_type(kind: Kind, engine: Engine) -> &'static str {
    match kind {
        Kind::Integer => "bigint",
        Kind::Real => "double precision",
        Kind::Text => "text",
        Kind::Date => "date",
        Kind::Instant if engine == Engine::Postgres => "timestamptz",
        Kind::Instant => "datetime(6)",
    }
}
