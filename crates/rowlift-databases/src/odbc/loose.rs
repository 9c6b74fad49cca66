//! Reads SQLite, where a column may hold anything.
//!
//! Its driver turns every value into text, rounds doubles to 15 digits, and ends text at a NUL. So the query spells
//! each value itself, after a letter for its storage class, and the types are found as by the built-in connector.

use std::sync::Arc;

use rowlift_core::{At, Error, ReadOptions, Result, Source};
use rusqlite::types::ValueRef;

use super::client::Client;
use super::cursor::{Cursor, Field};
use super::decode::utf8;
use super::source::describe;
use crate::dialect::Dialect;
use crate::pushdown::Pushdown;
use crate::session::Relation;
use crate::sqlite::{Sqlite, loosely_typed, query_table, tagged};

fn spelled(name: &str) -> String {
    format!(
        "CASE typeof({name}) WHEN 'integer' THEN {name} WHEN 'real' THEN 'r' || quote({name}) WHEN 'blob' THEN 'b' || hex({name}) \
         WHEN 'text' THEN CASE WHEN instr({name}, char(0)) THEN 'h' || hex({name}) ELSE 't' || {name} END END"
    )
}

fn write(spelling: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let text = |bytes| str::from_utf8(bytes).ok();
    match spelling.split_first()? {
        (b't', rest) => tagged::write(ValueRef::Text(rest), out),
        (b'h', rest) => tagged::write(ValueRef::Text(&hex::decode(rest).ok()?), out),
        (b'b', rest) => tagged::write(ValueRef::Blob(&hex::decode(rest).ok()?), out),
        (b'r', rest) => tagged::write(ValueRef::Real(text(rest)?.parse().ok()?), out),
        _ => tagged::write(ValueRef::Integer(text(spelling)?.parse().ok()?), out),
    }
    Some(())
}

pub fn source(client: &Client, relation: Relation, label: Arc<str>, read: &ReadOptions) -> Result<Box<dyn Source>> {
    let (table, names, from) = match relation {
        Relation::Table(found) => {
            let names: Vec<_> = found.table.columns.iter().map(|column| Sqlite.quote(&column.name)).collect();
            let from = Sqlite.table(&found.table.name);
            (found.table, names, from)
        }
        Relation::Query(sql) => {
            let found = describe(client, &Sqlite, &sql).at(&label)?;
            let mut table = query_table(found.iter().map(|column| (&*column.name, &*column.type_name)));
            // This is what the driver calls an expression.
            let guessed = table.columns.iter_mut().zip(&found).filter(|(_, found)| found.type_name == "varchar");
            guessed.for_each(|(column, _)| column.untyped = true);
            let names: Vec<_> = (0..found.len()).map(|position| format!("c{position}")).collect();
            // The offset keeps SQLite from computing an expression anew wherever it is named.
            let from = format!(
                "(WITH _rowlift_query({}) AS (\n{sql}\n) SELECT * FROM _rowlift_query LIMIT -1 OFFSET 0)",
                names.join(", ")
            );
            (table, names, from)
        }
    };
    let sql = format!("SELECT {} FROM {from}", names.iter().map(|name| spelled(name)).collect::<Vec<_>>().join(", "));
    let (sql, client) =
        (read.limit.map_or(sql.clone(), |rows| Sqlite.limited(&sql, rows.min(i64::MAX as u64))), client.clone());
    // A reader that is no longer wanted may still be at work, and the driver streams only one result at a time.
    let turn = parking_lot::Mutex::new(());
    let scan = move |_: Option<&Pushdown>, options: &ReadOptions, take: &mut dyn FnMut(Vec<u8>, usize) -> bool| {
        let (_turn, c_type, mut scratch) = (turn.lock(), client.text_type(), Vec::new());
        let fields = vec![Field { c_type, room: None }; names.len()];
        let mut cursor = Cursor::row_by_row(client.open(&sql)?, fields, options.chunk_bytes)?;
        while let Some(block) = cursor.next_block()? {
            let mut data = Vec::with_capacity(block.bytes() + block.rows * names.len());
            let mut columns: Vec<_> = block.columns.iter().map(|column| column.cells()).collect();
            for position in (0..block.rows).flat_map(|_| 0..names.len()) {
                match columns[position].next().flatten().map(|cell| utf8(cell, c_type, &mut scratch)) {
                    None => tagged::write(ValueRef::Null, &mut data),
                    Some(Ok(cell) | Err(cell)) => {
                        write(cell, &mut data).ok_or_else(|| Error::new("the driver garbled a value"))?
                    }
                }
            }
            if !take(data, block.rows) {
                return Ok(false);
            }
        }
        Ok(true)
    };
    loosely_typed(table, label, Arc::new(scan), None, read)
}
