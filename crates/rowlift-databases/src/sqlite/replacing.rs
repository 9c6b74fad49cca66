//! Finds the rows that `INSERT OR REPLACE` and `UPDATE OR REPLACE` delete, since they fire no trigger for those.

use rowlift_core::{At, Result, Table};

use super::dialect::Sqlite;
use crate::catalog::cells;
use crate::dialect::Dialect;
use crate::session::Session;
use crate::statement::{Piece, pieces};

/// For each unique index, a condition for the rows that conflict with a trigger's `NEW` row and have another key.
pub fn conflicts(session: &mut dyn Session, table: &Table) -> Result<Vec<String>> {
    let parts = session.query(&format!(
        "SELECT i.name, i.origin, iif(i.origin = 'c', (SELECT sql FROM sqlite_schema WHERE type = 'index' AND name = i.name), ''),
                c.key, c.cid, c.name, c.coll
         FROM pragma_index_list({}) i, pragma_index_xinfo(i.name) c WHERE i.\"unique\" ORDER BY i.name, c.seqno",
        Sqlite.literal(&table.name.name)
    ))?;
    let (parts, mut conditions): (Vec<[String; 7]>, _) = (parts.into_iter().map(cells).collect(), Vec::new());
    // The row's own number is unique too, where there is one beside the key.
    if table.primary_key.is_empty()
        || parts.iter().any(|[_, origin, _, _, number, ..]| origin == "pk" && number == "-1")
    {
        conditions.push("_rowid_ = NEW._rowid_".into());
    }
    for index in parts.chunk_by(|a, b| a[0] == b[0]) {
        let [name, origin, sql, ..] = &index[0];
        let terms: Vec<_> = index
            .iter()
            .filter(|[.., is_key, _, _, _]| is_key == "1")
            .map(|[.., column, collation]| (column, collation))
            .collect();
        if origin != "pk" || terms.iter().any(|(_, collation)| !collation.eq_ignore_ascii_case("BINARY")) {
            // A trigger's mistakes would show only when the owner writes.
            let trial = format!(
                "SELECT 1 FROM {} WHERE {} LIMIT 0",
                Sqlite.quote(&table.name.name),
                condition(table, &terms, sql, "")
            );
            session
                .query(&trial)
                .map_err(|error| error.fix("poll with --every"))
                .at(format_args!("cannot follow what the index {name} replaces"))?;
            conditions.push(condition(table, &terms, sql, "NEW."));
        }
    }
    Ok(conditions)
}

/// Each term is a column, or else empty for an expression, and a collation. `new` comes before a new row's columns.
fn condition(table: &Table, terms: &[(&String, &String)], sql: &str, new: &str) -> String {
    let (expressions, filter) = parts_of(sql);
    let text = format!("{} {filter}", expressions.join(" "));
    let names: Vec<&str> =
        pieces(&text, Sqlite.lexicon()).map(|(_, text)| text.trim_matches(['"', '`', '[', ']'])).collect();
    // SQLite will not drop a column that a trigger names.
    let used = table
        .columns
        .iter()
        .filter(|column| names.iter().any(|name| name.eq_ignore_ascii_case(&column.name.replace('"', "\"\""))));
    let row: String = used.map(|column| format!(", {new}{0} AS {0}", Sqlite.quote(&column.name))).collect();
    let equal = |(position, (column, collation)): (usize, &(&String, &String))| {
        let (own, given) = match expressions.get(position).filter(|_| column.is_empty()) {
            Some(expression) => {
                let from = format!("(SELECT 1{row}) AS {}", Sqlite.quote(&table.name.name));
                (format!("({expression})"), format!("(SELECT {expression} FROM {from} WHERE {filter})"))
            }
            None => (Sqlite.quote(column), format!("{new}{}", Sqlite.quote(column))),
        };
        format!("{own} = {given} COLLATE {} AND ", Sqlite.quote(collation))
    };
    format!("{}({filter})", terms.iter().enumerate().map(equal).collect::<String>())
}

/// The terms of a `CREATE INDEX`, and the condition for its rows.
fn parts_of(sql: &str) -> (Vec<String>, String) {
    let (mut terms, mut filter, mut depth) = (Vec::new(), None::<String>, 0);
    for (piece, text) in pieces(sql, Sqlite.lexicon()) {
        let text = if matches!(piece, Piece::Blank(_)) { " " } else { text };
        let is_word = |word: &str| matches!(piece, Piece::Word(found) if found.eq_ignore_ascii_case(word));
        depth += i32::from(piece == Piece::Sign("(")) - i32::from(piece == Piece::Sign(")"));
        match (&mut filter, depth, piece) {
            (Some(filter), ..) => *filter += text,
            (_, 0, _) => filter = is_word("WHERE").then(String::new),
            (_, 1, Piece::Sign("(" | ",")) => terms.push(String::new()),
            (_, 1, _) if is_word("ASC") || is_word("DESC") => {}
            _ => terms.last_mut().into_iter().for_each(|term| *term += text),
        }
    }
    (terms, filter.unwrap_or("1".into()))
}
