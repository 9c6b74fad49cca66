//! The statements that take SQLite's tables, indexes and triggers from one catalog to the next.

use super::{Environment, commas, trigger};
use crate::hana::catalog::{Catalog, Column, Generation, Index, Role, Table, stored_names};

/// `on_rows` runs once the tables have their new form, and while no trigger exists.
pub fn steps(before: &Catalog, environment: Environment<'_>, on_rows: Vec<String>) -> Vec<String> {
    let after = environment.catalog;
    let mut steps = Vec::new();
    for trigger in &before.triggers {
        steps.extend(trigger.events.iter().map(|event| format!("DROP TRIGGER g{}_{event}", trigger.oid)));
    }
    for old in &before.tables {
        // Without its foreign keys a table can be dropped before or after its parents.
        let doomed = Table { foreign_keys: Vec::new(), ..old.clone() };
        let new = after.table_by_oid(old.oid).unwrap_or(&doomed);
        if definition(new) != definition(old) {
            steps.extend(redefine(new));
        }
    }
    for old in &before.tables {
        match after.table_by_oid(old.oid) {
            Some(new) => {
                steps.extend(missing_indexes(old, Some(new)).map(|index| format!("DROP INDEX i{}", index.oid)))
            }
            None => steps.push(format!("DROP TABLE t{}", old.oid)),
        }
    }
    for new in &after.tables {
        let old = before.table_by_oid(new.oid);
        if old.is_none() {
            steps.push(definition(new));
        }
        steps.extend(missing_indexes(new, old).map(|index| {
            let unique = if index.role == Role::Lookup { "" } else { "UNIQUE" };
            format!("CREATE {unique} INDEX i{} ON t{} ({})", index.oid, new.oid, stored_names(&index.columns))
        }));
    }
    steps.extend(on_rows);
    steps.extend(after.triggers.iter().flat_map(|each| trigger::definitions(each, environment)));
    steps
}

/// The indexes of `table` that `other` lacks.
fn missing_indexes<'a>(table: &'a Table, other: Option<&'a Table>) -> impl Iterator<Item = &'a Index> {
    table
        .indexes
        .iter()
        .filter(move |index| other.is_none_or(|other| other.indexes.iter().all(|own| own.oid != index.oid)))
}

/// SQLite's documented way to change constraints and add columns without copying rows.
fn redefine(table: &Table) -> [String; 5] {
    let text = definition(table).replace('\'', "''");
    [
        "PRAGMA writable_schema = ON".to_owned(),
        format!("UPDATE sqlite_schema SET sql = '{text}' WHERE name = 't{}'", table.oid),
        "PRAGMA writable_schema = RESET".to_owned(),
        // An ordinary change makes the other connections read the definitions again.
        "CREATE TABLE notice (of_change)".to_owned(),
        "DROP TABLE notice".to_owned(),
    ]
}

/// Columns have no declared type, so that SQLite converts nothing.
fn definition(table: &Table) -> String {
    let live = table.columns.iter().map(|column| (column.id, column_options(column)));
    let dropped = table
        .dropped_columns
        .iter()
        .map(|column| (column.id, if column.is_computed() { " AS (NULL)" } else { "" }.to_owned()));
    let mut columns: Vec<_> = live.chain(dropped).collect();
    columns.sort();
    let columns = columns.into_iter().map(|(id, options)| format!("c{id}{options}"));
    let checks = table.checks.iter().map(|(_, condition)| format!("CHECK ({})", condition.sql));
    let keys = table.foreign_keys.iter().map(|key| {
        let (columns, parent_columns) = (stored_names(&key.columns), stored_names(&key.parent_columns));
        // SQLite's RESTRICT would object row by row, where HANA judges the statement's outcome.
        let rules = format!("ON UPDATE {} ON DELETE {}", key.on_update, key.on_delete).replace("RESTRICT", "NO ACTION");
        format!("FOREIGN KEY ({columns}) REFERENCES t{} ({parent_columns}) {rules}", key.parent)
    });
    format!("CREATE TABLE t{} ({})", table.oid, commas(columns.chain(checks).chain(keys)))
}

fn column_options(column: &Column) -> String {
    let value = match (&column.generation, &column.default) {
        (Some(Generation::Computed(formula)), _) => format!(" AS ({})", formula.sql),
        (_, Some(default)) => format!(" DEFAULT ({})", default.sql),
        _ => String::new(),
    };
    format!("{value}{}", if column.nullable { "" } else { " NOT NULL" })
}
