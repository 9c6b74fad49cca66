//! Columns, from `information_schema`.

use rowlift_core::{Column, DefaultValue, Result};

use super::types;
use crate::catalog::{cells, parse_default};
use crate::session::Query;

/// `schema` is a literal.
pub fn columns(query: Query, is_mariadb: bool, schema: &str, tables: &str) -> Result<Vec<(String, Column)>> {
    let chosen = format!("table_schema = {schema} AND table_name IN ({tables})");
    // MySQL 8 would answer with counters that it has cached for a day.
    if !is_mariadb {
        query("SET information_schema_stats_expiry = 0").ok();
    }
    let counters = query(&format!("SELECT table_name, auto_increment FROM information_schema.tables WHERE {chosen}"))?;
    let counters: Vec<[String; 2]> = counters.into_iter().map(cells).collect();
    // MariaDB's JSON is LONGTEXT with a check.
    let json_checks = format!(
        "SELECT table_name, constraint_name FROM information_schema.check_constraints
         WHERE constraint_schema = {schema} AND table_name IN ({tables}) AND check_clause = concat('json_valid(`', constraint_name, '`)')"
    );
    let json: Vec<[String; 2]> =
        if is_mariadb { query(&json_checks)?.into_iter().map(cells).collect() } else { Vec::new() };
    let rows = query(&format!(
        "SELECT table_name, column_name, column_type, is_nullable, column_default IS NOT NULL, column_default, extra, collation_name, column_comment
         FROM information_schema.columns WHERE {chosen} ORDER BY ordinal_position"
    ))?;
    let describe = |[table, name, declaration, nullable, has_default, default, extra, collation, comment]: [String;
                        9]| {
        let is_json = json.contains(&[table.clone(), name.clone()]);
        let mut column = types::column(&name, if is_json { "json" } else { &declaration }, &comment, is_mariadb);
        column
            .native
            .iter_mut()
            .for_each(|native| native.collation = Some(collation.clone()).filter(|name| !name.is_empty() && !is_json));
        column.nullable = nullable == "YES";
        column.generated = extra.contains(" GENERATED");
        if extra.contains("auto_increment") {
            column.next_id =
                counters.iter().find(|[of, _]| *of == table).and_then(|[_, next]| next.parse().ok()).or(Some(1));
        }
        // MySQL shows a constant bare, and MariaDB as a literal.
        let is_bare = !is_mariadb && !extra.contains("DEFAULT_GENERATED") && !default.starts_with("CURRENT_TIMESTAMP");
        column.default = match default
            .strip_prefix("b'")
            .and_then(|bits| u64::from_str_radix(bits.trim_end_matches('\''), 2).ok())
        {
            _ if has_default != "1" || column.generated => None,
            Some(bits) if types::family(&column) == "bit" => Some(DefaultValue::Constant(bits.to_string())),
            _ if is_bare => Some(DefaultValue::Constant(default)),
            _ => parse_default(
                &default.strip_prefix("_utf8mb4").map_or(default.clone(), |literal| literal.replace("\\'", "'")),
            ),
        };
        (table, column)
    };
    Ok(rows.into_iter().map(cells).map(describe).collect())
}
