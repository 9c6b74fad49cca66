//! Describes tables from the answers that each dialect's catalog queries give.

use std::collections::HashMap;

use rowlift_core::values::number::Number;
use rowlift_core::{DefaultValue, ForeignKey, Index, Result, Table, TableName, names};

use crate::dialect::Traits;
use crate::session::{Session, TextRow};

/// Truth is answered as 1 or 0.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// All of a schema: name, and one of `table`, `view`, `partition` or `untransacted`.
    Relations,
    /// The names in a schema that a new index cannot have.
    TakenNames,
    /// Each column of each index in order: table, index, is primary, is unique, column, is descending, and whether
    /// the index is a plain one over whole columns and all rows.
    Indexes,
    /// Each column of each foreign key that the tables have, in order: schema, table, key, column, the parent's
    /// schema, table and column, and the actions on delete and on update.
    ForeignKeys,
    /// The same for the keys that point at the tables.
    References,
    /// What cannot be carried over: table, kind (such as `trigger`), and name.
    Extras,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Table,
    View,
    /// A table whose rows are also its parent's.
    Partition,
    /// A table that cannot roll back.
    Untransacted,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub table: Table,
    pub kind: Kind,
    /// The kinds of its [`Question::Extras`].
    extras: Vec<String>,
}

impl Described {
    pub fn has(&self, kind: &str) -> bool {
        self.extras.iter().any(|extra| extra == kind)
    }

    /// Whether an INSERT should override the table's own way with conflicts, which could drop rows. That also
    /// overrides the statements in its triggers, so it is not done without need.
    pub fn overrides_conflicts(&self) -> bool {
        !self.has(TRIGGER) || self.has(CONFLICT_CLAUSE)
    }
}

pub const TRIGGER: &str = "trigger";
/// A policy decides which rows this user sees and writes.
pub const ROW_POLICY: &str = "row policy";
pub const CONFLICT_CLAUSE: &str = "ON CONFLICT clause";
/// Another table inherits from this one, and its rows show here too.
pub const HEIR: &str = "inheritance by";
/// Rowlift's own tables start with this, and a `*` passes over them.
pub const OWN_PREFIX: &str = "_rowlift_";

/// A catalog row with NULL as empty text.
pub fn cells<const N: usize>(row: TextRow) -> [String; N] {
    let mut cells = row.into_iter();
    std::array::from_fn(|_| cells.next().flatten().unwrap_or_default())
}

fn ask<const N: usize>(
    session: &mut dyn Session,
    question: Question,
    schema: &str,
    tables: &[String],
) -> Result<Vec<[String; N]>> {
    Ok(session.ask(question, schema, tables)?.into_iter().map(cells).collect())
}

/// The schema that a table's name means. One typed in lower case may stand for the same in upper case.
pub fn schema_of(session: &mut dyn Session, table: Option<&TableName>) -> Result<String> {
    let Some(stated) = table.and_then(|table| table.schema.clone()) else { return session.default_schema() };
    let upper = names::recased(&stated, true);
    let is_meant = session.dialect().traits().upper_case && upper != stated && relations(session, &stated)?.is_empty();
    Ok(if is_meant { upper } else { stated })
}

/// A schema's tables and views, by name.
pub fn relations(session: &mut dyn Session, schema: &str) -> Result<Vec<(String, Kind)>> {
    let relation = |[name, kind]: [String; 2]| match kind.as_str() {
        "view" => (name, Kind::View),
        "partition" => (name, Kind::Partition),
        "untransacted" => (name, Kind::Untransacted),
        _ => (name, Kind::Table),
    };
    let mut relations: Vec<_> = ask(session, Question::Relations, schema, &[])?.into_iter().map(relation).collect();
    relations.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(relations)
}

pub fn taken_names(session: &mut dyn Session, schema: &str) -> Result<Vec<String>> {
    Ok(ask(session, Question::TakenNames, schema, &[])?.into_iter().map(|[name]| name).collect())
}

/// Describes any number of a schema's relations with four queries.
pub fn describe(session: &mut dyn Session, schema: &str, relations: &[(String, Kind)]) -> Result<Vec<Described>> {
    if relations.is_empty() {
        return Ok(Vec::new());
    }
    let Traits { upper_case, enforces_keys, .. } = session.dialect().traits();
    let blank = |(name, kind): &(String, Kind)| {
        let table = Table::new(TableName { schema: Some(schema.into()), name: name.clone() }, Vec::new());
        Described {
            table: Table { upper_case, key_may_repeat: !enforces_keys, ..table },
            kind: *kind,
            extras: Vec::new(),
        }
    };
    let mut all: Vec<Described> = relations.iter().map(blank).collect();
    let mut by_name: HashMap<&str, &mut Described> =
        relations.iter().map(|(name, _)| name.as_str()).zip(&mut all).collect();
    let names: Vec<String> = relations.iter().map(|(name, _)| name.clone()).collect();

    for (table, column) in session.columns(schema, &names)? {
        by_name.get_mut(table.as_str()).into_iter().for_each(|found| found.table.columns.push(column.clone()));
    }
    for rows in ask::<7>(session, Question::Indexes, schema, &names)?.chunk_by(|a, b| a[..2] == b[..2]) {
        let [table, name, primary, unique, ..] = &rows[0];
        let Some(Described { table, .. }) = by_name.get_mut(table.as_str()) else { continue };
        let columns = rows.iter().map(|[.., column, descending, _]| (column.clone(), descending == "1"));
        if primary == "1" {
            table.primary_key = columns.map(|(column, _)| column).collect();
        } else if rows.iter().all(|[.., plain]| plain == "1") {
            table.indexes.push(Index { name: name.clone(), unique: unique == "1", columns: columns.collect() });
        } else {
            table.left_out.push(format!("index {name}"));
        }
    }
    for (child, key) in foreign_keys(session, Question::ForeignKeys, schema, &names)? {
        by_name.get_mut(child.name.as_str()).into_iter().for_each(|found| found.table.foreign_keys.push(key.clone()));
    }
    for [table, kind, name] in ask(session, Question::Extras, schema, &names)? {
        let Some(found) = by_name.get_mut(table.as_str()) else { continue };
        found.extras.push(kind.clone());
        found
            .table
            .left_out
            .extend((!name.starts_with(OWN_PREFIX)).then(|| format!("{kind} {name}").trim_end().into()));
    }
    Ok(all)
}

/// The foreign keys that point at these tables, each with the table that has it.
pub fn references(session: &mut dyn Session, schema: &str, tables: &[String]) -> Result<Vec<(TableName, ForeignKey)>> {
    foreign_keys(session, Question::References, schema, tables)
}

fn foreign_keys(
    session: &mut dyn Session,
    question: Question,
    schema: &str,
    tables: &[String],
) -> Result<Vec<(TableName, ForeignKey)>> {
    let key = |rows: &[[String; 9]]| {
        let [schema, table, name, _, parent_schema, parent, _, on_delete, on_update] = rows[0].clone();
        let key = ForeignKey {
            name,
            columns: rows.iter().map(|row| row[3].clone()).collect(),
            parent: TableName { schema: Some(parent_schema), name: parent },
            parent_columns: rows.iter().map(|row| row[6].clone()).collect(),
            on_delete,
            on_update,
        };
        (TableName { schema: Some(schema), name: table }, key)
    };
    Ok(ask(session, question, schema, tables)?.chunk_by(|a, b| a[..3] == b[..3]).map(key).collect())
}

/// Reads a default as catalogs show it: perhaps in brackets, perhaps with a cast after it.
pub fn parse_default(expression: &str) -> Option<DefaultValue> {
    let mut text = expression.trim();
    let is_type = |name: &str| name.chars().all(|c| c.is_alphanumeric() || " _\".(),".contains(c));
    loop {
        text = match (text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')), text.rsplit_once("::")) {
            (Some(inner), _) => inner.trim(),
            (_, Some((value, cast))) if is_type(cast) => value,
            _ => break,
        };
    }
    let lower = text.to_lowercase();
    let function = lower.trim_end_matches(|c: char| c.is_ascii_digit() || "()".contains(c));
    let quoted = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    const NOW: [&str; 9] = [
        "current_timestamp",
        "now",
        "localtimestamp",
        "utc_timestamp",
        "current_date",
        "curdate",
        "current_utctimestamp",
        "getdate",
        "datetime('now'",
    ];
    Some(match quoted {
        _ if lower.is_empty() || lower == "null" => return None,
        _ if NOW.contains(&function) => DefaultValue::Now,
        _ if lower == "true" || lower == "false" || Number::scan(text.as_bytes()).is_some() => {
            DefaultValue::Constant(lower)
        }
        // Engines disagree about backslashes.
        Some(inner) if !inner.replace("''", "").contains(['\'', '\\']) => {
            DefaultValue::Constant(inner.replace("''", "'"))
        }
        _ => DefaultValue::Other(expression.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_constants_and_the_current_time_are_simple_defaults() {
        let constant = |text: &str| Some(DefaultValue::Constant(text.into()));
        assert_eq!(parse_default("'it''s'::character varying(20)"), constant("it's"));
        assert_eq!(parse_default("('-1'::integer)"), constant("-1"));
        assert_eq!(parse_default("'a::b'"), constant("a::b"));
        assert_eq!(parse_default("NULL::text"), None);
        assert_eq!(parse_default("current_timestamp(6)"), Some(DefaultValue::Now));
        for expression in ["(1) + (2)", "'a' || 'b'", "gen_random_uuid()", "(now() + '1 day'::interval)"] {
            assert_eq!(parse_default(expression), Some(DefaultValue::Other(expression.into())));
        }
    }
}
