//! Conditions over keys, and the checks that keep foreign keys whole.

use rowlift_core::{Error, ForeignKey, Result, TableName};

use crate::dialect::Dialect;
use crate::session::Session;

pub fn prefixed(dialect: &dyn Dialect, alias: &str, columns: &[String]) -> Vec<String> {
    columns.iter().map(|column| format!("{alias}.{}", dialect.quote(column))).collect()
}

/// Each side is a table's alias and its columns.
pub fn equal(dialect: &dyn Dialect, left: (&str, &[String]), right: (&str, &[String])) -> String {
    let pairs = prefixed(dialect, left.0, left.1).into_iter().zip(prefixed(dialect, right.0, right.1));
    pairs.map(|(left, right)| format!("{left} = {right}")).collect::<Vec<_>>().join(" AND ")
}

/// The first row that a query over `from` finds, as its values in `columns` of the table called `alias`.
pub fn first_match(session: &mut dyn Session, alias: &str, columns: &[String], from: &str) -> Result<Option<String>> {
    let select = format!("SELECT {} FROM {from}", prefixed(&*session.dialect(), alias, columns).join(", "));
    let pair =
        |(column, value): (&String, Option<String>)| format!("{column} = {}", value.as_deref().unwrap_or("NULL"));
    Ok(session.first_row(&select)?.map(|row| columns.iter().zip(row).map(pair).collect::<Vec<_>>().join(", ")))
}

pub fn refuse_orphans(
    session: &mut dyn Session,
    child: &TableName,
    key: &ForeignKey,
    parent: &TableName,
) -> Result<()> {
    let dialect = session.dialect();
    let present: Vec<_> =
        prefixed(&*dialect, "c", &key.columns).iter().map(|column| format!("{column} IS NOT NULL")).collect();
    let linked = equal(&*dialect, ("p", &key.parent_columns), ("c", &key.columns));
    let (child, parent) = (dialect.table(child), dialect.table(parent));
    let from =
        format!("{child} c WHERE {} AND NOT EXISTS (SELECT 1 FROM {parent} p WHERE {linked})", present.join(" AND "));
    match first_match(session, "c", &key.columns, &from)? {
        Some(row) => Err(Error::new(format!("the row with {row} refers to a row that {} lacks", key.parent.name))),
        None => Ok(()),
    }
}
