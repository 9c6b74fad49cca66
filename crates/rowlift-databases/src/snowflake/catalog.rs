//! What `information_schema` does not tell: whole declarations, keys and policies.

use rowlift_core::{Column, ErrorKind, Result, TableName};

use super::dialect::Snowflake;
use super::link::Link;
use super::types;
use crate::catalog::{ROW_POLICY, parse_default};
use crate::dialect::Dialect;
use crate::session::TextRow;

fn qualified(schema: &str, table: &str) -> String {
    Snowflake.table(&TableName { schema: Some(schema.into()), name: table.into() })
}

pub fn columns(link: &mut Link, schema: &str, tables: &[String]) -> Result<Vec<(String, Column)>> {
    let mut columns = Vec::new();
    for table in tables {
        let answer = link.query(&format!("DESCRIBE TABLE {}", qualified(schema, table)))?;
        for [name, declaration, kind, nullable, default] in answer.pick(["name", "type", "kind", "null?", "default"]) {
            let (nullable, generated, default) = (nullable != "N", kind == "VIRTUAL", parse_default(&default));
            columns
                .push((table.clone(), Column { nullable, generated, default, ..types::column(&name, &declaration) }));
        }
    }
    Ok(columns)
}

/// The primary keys, in the shape of [`Question::Indexes`](crate::catalog::Question).
pub fn primary_keys(link: &mut Link, database: &str, schema: &str) -> Result<Vec<TextRow>> {
    let answer = link.query(&format!("SHOW PRIMARY KEYS IN SCHEMA {}", qualified(database, schema)))?;
    let mut parts: Vec<_> = answer.pick(["table_name", "key_sequence", "column_name"]).collect();
    parts.sort_by_key(|[table, position, _]| (table.clone(), position.parse::<u32>().ok()));
    let row = |[table, _, column]: [String; 3]| {
        [&table, "", "1", "1", &column, "0", "1"].map(|cell| Some(cell.to_string())).into()
    };
    Ok(parts.into_iter().map(row).collect())
}

/// The row access policies that this role can see, in the shape of [`Question::Extras`](crate::catalog::Question).
pub fn row_policies(link: &mut Link, database: &str, schema: &str, tables: &[String]) -> Result<Vec<TextRow>> {
    let of_table = |table: &String| {
        let name = Snowflake.literal(&format!("{}.{}", Snowflake.quote(database), qualified(schema, table)));
        format!(
            "SELECT ref_entity_name, '{ROW_POLICY}', policy_name
             FROM TABLE(information_schema.policy_references(ref_entity_name => {name}, ref_entity_domain => 'table'))
             WHERE policy_kind = 'ROW_ACCESS_POLICY'"
        )
    };
    let mut policies = Vec::new();
    for table in tables {
        match link.query(&of_table(table)) {
            Ok(answer) => policies.extend(answer.rows),
            // Not every edition has policies, and not every role may ask.
            Err(error) if error.kind() == ErrorKind::Failed => {}
            Err(error) => return Err(error),
        }
    }
    Ok(policies)
}
