//! Columns and their types, from `pg_catalog`.

use std::collections::HashMap;

use rowlift_core::{Column, DefaultValue, Native, Result};
use tokio_postgres::types::Type as Pg;

use super::dialect::Postgres;
use super::link::Link;
use super::{ENGINE, types};
use crate::catalog::{cells, parse_default};
use crate::dialect::Dialect;
use crate::session::Query;

/// A column's name, and its type's number, modifier and declaration.
struct Typed {
    name: String,
    oid: u32,
    modifier: i32,
    declaration: String,
}

pub fn columns(query: Query, schema: &str, tables: &str) -> Result<Vec<(String, Column)>> {
    let rows = query(&format!(
        "SELECT c.relname, a.attname, a.atttypid, a.atttypmod, format_type(a.atttypid, a.atttypmod), a.attnotnull::int,
                pg_get_expr(d.adbin, d.adrelid), (a.attgenerated <> '')::int,
                (NOT EXISTS (SELECT 1 FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND refobjid <> a.attrelid))::int,
                (SELECT quote_ident(collname) FROM pg_collation WHERE oid = a.attcollation AND collname IN ('C', 'POSIX')),
                (SELECT coalesce(CASE WHEN has_sequence_privilege(q.seqrelid, 'SELECT, USAGE')
                                      THEN pg_sequence_last_value(q.seqrelid)::numeric + 1 END, q.seqstart)
                 FROM pg_sequence q WHERE q.seqincrement > 0 AND q.seqrelid = {sequence})
         FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
         LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
         WHERE n.nspname = {schema} AND c.relname IN ({tables}) AND a.attnum > 0 AND NOT a.attisdropped
         ORDER BY c.relname, a.attnum",
        schema = Postgres.literal(schema),
        sequence = SEQUENCE,
    ))?;
    let rows: Vec<[String; 11]> = rows.into_iter().map(cells).collect();
    let typed = |[_, name, oid, modifier, declaration, ..]: &[String; 11]| Typed {
        name: name.clone(),
        oid: oid.parse().unwrap_or(0),
        modifier: modifier.parse().unwrap_or(-1),
        declaration: declaration.clone(),
    };
    let columns = resolve(query, rows.iter().map(typed).collect())?;
    let complete = |(mut column, [table, .., required, default, generated, stands_alone, collation, next_id]): (
        Column,
        [String; 11],
    )| {
        (column.nullable, column.generated, column.next_id) = (required != "1", generated == "1", next_id.parse().ok());
        column.default = match parse_default(&default).filter(|_| !column.generated) {
            Some(DefaultValue::Other(expression)) if stands_alone == "1" => Some(DefaultValue::BuiltIn(expression)),
            simple => simple,
        };
        column
            .native
            .iter_mut()
            .for_each(|native| native.collation = Some(collation.clone()).filter(|name| !name.is_empty()));
        (table, column)
    };
    Ok(columns.into_iter().zip(rows).map(complete).collect())
}

/// The sequence that numbers the column `a` with the default `d`, whether or not the column owns it.
pub const SEQUENCE: &str =
    "CASE WHEN a.attidentity <> '' THEN pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)::regclass::oid
    WHEN pg_get_expr(d.adbin, d.adrelid) ~ '^nextval\\([^()]*\\)$' THEN
        (SELECT min(refobjid::bigint)::oid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
         AND refclassid = 'pg_class'::regclass AND refobjid <> a.attrelid) END";

/// The columns of a query's result.
pub fn result_columns(link: &Link, sql: &str) -> Result<Vec<Column>> {
    let statement = link.wait(link.client.prepare(sql))?;
    let declare =
        |column: &tokio_postgres::Column| format!("format_type({}, {})", column.type_().oid(), column.type_modifier());
    let declarations = statement.columns().iter().map(declare).collect::<Vec<_>>().join(", ");
    let declarations = link.query(&format!("SELECT {declarations}"))?.into_iter().flatten().flatten();
    let names =
        rowlift_core::names::distinct(statement.columns().iter().map(|column| column.name().replace("?column?", "")));
    let typed = statement.columns().iter().zip(names).zip(declarations).map(|((column, name), declaration)| {
        let (oid, modifier) = (column.type_().oid(), column.type_modifier());
        // No table can have a column of a type such as `record`.
        let is_pseudo = *column.type_().kind() == tokio_postgres::types::Kind::Pseudo;
        Typed { name, oid, modifier, declaration: if is_pseudo { "text".into() } else { declaration } }
    });
    resolve(&mut |sql| link.query(sql), typed.collect())
}

struct UserType {
    name: String,
    /// `pg_type.typtype`, or `A` for an array.
    kind: String,
    base: (u32, i32),
    uses: Vec<u32>,
    /// Empty for arrays, which come by themselves, and for the types of extensions.
    statement: String,
}

fn resolve(query: Query, columns: Vec<Typed>) -> Result<Vec<Column>> {
    let mut known = HashMap::new();
    let mut wanted: Vec<u32> = columns.iter().map(|column| column.oid).collect();
    loop {
        wanted.retain(|oid| Pg::from_oid(*oid).is_none() && !known.contains_key(oid));
        let found = user_types(query, &wanted)?;
        if found.is_empty() {
            break;
        }
        wanted = found.iter().flat_map(|(_, found)| found.uses.clone()).collect();
        known.extend(found);
    }
    let resolved = |Typed { name, mut oid, mut modifier, declaration }| {
        let mut native = Native::new(ENGINE, declaration);
        define(oid, &known, &mut native.definitions);
        while let Some(domain) = known.get(&oid).filter(|found| found.kind == "d") {
            (oid, modifier) = domain.base;
        }
        native.code = match known.get(&oid).map(|found| found.kind.as_str()) {
            // An enum's binary form is its label.
            Some("e") => Pg::TEXT.oid(),
            Some("A") => types::ANY_ARRAY,
            _ => oid,
        };
        types::column(&name, native, modifier)
    };
    Ok(columns.into_iter().map(resolved).collect())
}

/// Adds a type's statement after those of the types that it uses.
fn define(oid: u32, known: &HashMap<u32, UserType>, definitions: &mut Vec<(String, String)>) {
    let Some(found) = known.get(&oid) else { return };
    found.uses.iter().for_each(|&used| define(used, known, definitions));
    if !found.statement.is_empty() {
        definitions.push((found.name.clone(), found.statement.clone()));
    }
}

fn user_types(query: Query, oids: &[u32]) -> Result<Vec<(u32, UserType)>> {
    if oids.is_empty() {
        return Ok(Vec::new());
    }
    let attributes = "FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped";
    let rows = query(&format!(
        "SELECT t.oid, format_type(t.oid, NULL), CASE WHEN t.typtype = 'b' AND t.typcategory = 'A' THEN 'A' ELSE t.typtype::text END,
                t.typbasetype, t.typtypmod,
                concat_ws(' ', t.typbasetype, t.typelem, r.rngsubtype, (SELECT string_agg(atttypid::text, ' ') {attributes})),
                CASE t.typtype
                WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
                    (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
                WHEN 'd' THEN format('CREATE DOMAIN %s AS %s %s %s', t.oid::regtype, format_type(t.typbasetype, t.typtypmod),
                    CASE WHEN t.typnotnull THEN 'NOT NULL' END,
                    (SELECT string_agg(pg_get_constraintdef(oid), ' ') FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated))
                WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype,
                    (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum) {attributes}))
                WHEN 'r' THEN format('CREATE TYPE %s AS RANGE (subtype = %s)', t.oid::regtype, r.rngsubtype::regtype) END
         FROM pg_type t LEFT JOIN pg_range r ON r.rngtypid = t.oid WHERE t.oid IN ({})",
        oids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")
    ))?;
    let parse = |[oid, name, kind, base, modifier, uses, statement]: [String; 7]| {
        let uses = uses.split(' ').filter_map(|oid| oid.parse().ok()).filter(|&oid| oid != 0).collect();
        let base = (base.parse().unwrap_or(0), modifier.parse().unwrap_or(-1));
        (oid.parse().unwrap_or(0), UserType { name, kind, base, uses, statement })
    };
    Ok(rows.into_iter().map(cells).map(parse).collect())
}
