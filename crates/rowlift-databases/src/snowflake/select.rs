//! The statements that read: only queries, and with their times as text.
//!
//! The driver gives a time in one Arrow unit, so it cuts nanoseconds or wraps the year 9999, and it misreads
//! precisions other than 0, 3, 6 and 9.

use rowlift_core::{Column, Error, Result};

use super::dialect::Snowflake;
use super::types;
use crate::dialect::Dialect;
use crate::statement::{Piece, pieces};

fn has_time(column: &Column) -> bool {
    types::family(column).starts_with("TIME")
}

/// The aliases leave the columns' own names to `ORDER BY`.
pub fn list(columns: &[Column]) -> String {
    let selector = |(position, column): (usize, &Column)| match Snowflake.quote(&column.name) {
        name if has_time(column) => format!("{name}::VARCHAR AS \"_rowlift_{position}\""),
        name => name,
    };
    columns.iter().enumerate().map(selector).collect::<Vec<_>>().join(", ")
}

fn is_word(piece: Piece, words: &[&str]) -> bool {
    matches!(piece, Piece::Word(word) if words.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
}

/// A piece that is not blank, with its offset and the count of brackets that are open after it.
type Token<'s> = (Piece<'s>, usize, i32);

fn tokens(sql: &str) -> Vec<Token<'_>> {
    let (mut offset, mut depth, mut tokens) = (0, 0, Vec::new());
    for (piece, text) in pieces(sql, Snowflake.lexicon()) {
        depth += i32::from(piece == Piece::Sign("(")) - i32::from(piece == Piece::Sign(")"));
        tokens.extend((!matches!(piece, Piece::Blank(_))).then_some((piece, offset, depth)));
        offset += text.len();
    }
    tokens
}

/// Snowflake has no read-only transactions. `->>` chains statements, and `WITH` can define a procedure to call.
pub fn refuse_all_but_a_query(sql: &str) -> Result<()> {
    let tokens = tokens(sql);
    let first = tokens.iter().find(|(piece, ..)| *piece != Piece::Sign("("));
    let chains = |&(piece, offset, _): &Token| piece == Piece::Sign(";") || sql[offset..].starts_with("->>");
    let defines = |pair: &[Token]| is_word(pair[0].0, &["as"]) && is_word(pair[1].0, &["procedure"]);
    let is_query = first.is_some_and(|(piece, ..)| is_word(*piece, &["select", "with"]));
    if !is_query || tokens.iter().any(chains) || tokens.windows(2).any(defines) {
        return Err(Error::new("a source is read-only, and this is not a single query").fix("write one SELECT"));
    }
    Ok(())
}

/// The query's own `ORDER BY`, with names for its columns' numbers.
fn ordering(sql: &str, columns: &[Column]) -> Option<String> {
    let outer: Vec<Token> = tokens(sql).into_iter().filter(|(.., depth)| *depth == 0).collect();
    let start = outer.windows(2).rposition(|pair| is_word(pair[0].0, &["order"]) && is_word(pair[1].0, &["by"]))?;
    let end = outer[start..].iter().find(|(piece, ..)| is_word(*piece, &["limit", "offset", "fetch"]));
    let (begin, end) = (outer[start].1, end.map_or(sql.len(), |&(_, offset, _)| offset));
    let mut clause = sql[begin..end].to_string();
    for index in (start + 2..outer.len()).rev() {
        let (Piece::Word(word), offset, _) = outer[index] else { continue };
        let opens = index == start + 2 || outer[index - 1].0 == Piece::Sign(",");
        let closes = outer.get(index + 1).is_none_or(|(next, ..)| matches!(next, Piece::Word(_) | Piece::Sign(",")));
        let column = word.parse().ok().and_then(|number: usize| columns.get(number.checked_sub(1)?));
        if let Some(column) = column.filter(|_| opens && closes && offset < end) {
            clause.replace_range(offset - begin..offset - begin + word.len(), &Snowflake.quote(&column.name));
        }
    }
    Some(clause)
}

/// The statement that reads a user's query, if that is not the query itself. A subquery's order does not bind the
/// query around it, so it is stated again.
pub fn around(sql: &str, columns: &[Column]) -> Option<String> {
    columns.iter().any(has_time).then(|| {
        let (names, order) = (Snowflake.column_list(columns), ordering(sql, columns).unwrap_or_default());
        format!("SELECT {} FROM (\n{sql}\n) AS q ({names}) {order}", list(columns))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_query_is_let_through() {
        for sql in ["(select 1) union (select 2)", "// it's one\nWITH a AS (select ';', $$->>$$) select * from a"] {
            assert!(refuse_all_but_a_query(sql).is_ok(), "{sql}");
        }
        for sql in ["delete from t", "select 1; drop table t", "select 1 ->> delete from t", "with p as procedure()"] {
            assert!(refuse_all_but_a_query(sql).is_err(), "{sql}");
        }
    }

    #[test]
    fn only_the_outermost_order_is_stated_again() {
        let columns = [types::column("A", "DATE"), types::column("B", "TIME(9)")];
        let order = |sql| ordering(sql, &columns);
        assert_eq!(order("select a, max(b) over (order by a) from (select * from t order by b)"), None);
        assert_eq!(
            order("x order by 2 desc, f(a, 1), 1 + a, 1 limit 2").unwrap(),
            r#"order by "B" desc, f(a, 1), 1 + a, "A" "#
        );
    }
}
