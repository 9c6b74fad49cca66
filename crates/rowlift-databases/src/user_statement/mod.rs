//! The statement of `rowlift write`: run once, run for each row, or recognised as a plain `INSERT`.

mod sink;

use rowlift_core::{At, Changes, Error, Position, Result, TableName, names};

use crate::Connection;
use crate::catalog::{self, Kind};
use crate::dialect::Dialect;
use crate::progress::ProgressTable;
use crate::session::{Purpose, Session};
use crate::statement::{Piece, pieces, with_values, without_terminator};

#[derive(Clone, Debug)]
pub struct UserStatement {
    /// With the database's own placeholders.
    sql: String,
    /// The path for each, as in `a.b`.
    pub fields: Vec<String>,
    /// For each, whether a number must be bound as text.
    spells_numbers: Vec<bool>,
    /// What a plain `INSERT` into an existing table writes: the table, and a column for each field.
    pub insert: Option<(TableName, Vec<String>)>,
    /// The first word, which tells what the changed rows count as.
    verb: String,
    pub commit_every: Option<u64>,
    pub connections: usize,
}

impl UserStatement {
    /// `values` are for the statement's `?`.
    pub fn new(connection: &Connection, sql: &str, values: &[String]) -> Result<Self> {
        let mut session = connection.open(Purpose::Plan)?;
        let dialect = session.dialect();
        let filled = with_values(without_terminator(sql, dialect.lexicon()), values, &*dialect)?;
        let (mut sql, mut fields, mut words) = (String::new(), Vec::new(), Vec::new());
        for (piece, text) in pieces(&filled, dialect.lexicon()) {
            match piece {
                Piece::Field(path) => {
                    fields.push(path.to_string());
                    sql += &session.placeholder(fields.len());
                }
                _ => sql += text,
            }
            words.extend((!matches!(piece, Piece::Blank(_))).then_some(piece));
        }
        if !fields.is_empty() && words.iter().any(|piece| is(piece, "returning")) {
            return Err(Error::new("the statement has RETURNING, and write prints no rows").fix("leave it out"));
        }
        let spells_numbers = (0..words.len())
            .filter(|&at| matches!(words[at], Piece::Field(_)))
            .map(|at| dialect.traits().takes_text_for_numbers && is_looked_for(&words[..at], &words[at + 1..]))
            .collect();
        let insert = plain_insert(&*dialect, &words)
            .map(|(table, columns)| in_catalog(&mut *session, table, columns, fields.len()));
        let verb = first_word(words.iter().copied());
        Ok(Self {
            sql,
            fields,
            spells_numbers,
            insert: insert.transpose().at(connection)?.flatten(),
            verb,
            commit_every: None,
            connections: 1,
        })
    }

    fn counted(&self, rows: u64) -> Changes {
        counted_as(&self.verb, rows)
    }

    fn suits_transaction(&self, all: &[(Piece, &str)]) -> bool {
        let has = |word| all.iter().any(|(piece, _)| is(piece, word));
        match self.verb.as_str() {
            "insert" | "update" | "delete" | "merge" | "replace" | "upsert" | "with" | "select" | "truncate" => true,
            "create" | "alter" | "drop" => !["concurrently", "database", "tablespace", "system"].into_iter().any(has),
            _ => false,
        }
    }

    /// Runs it once. Several statements with `;` between them are one transaction, as far as DDL allows.
    /// A mark commits with them, or right after a statement that cannot be in a transaction.
    pub fn run_once(&self, connection: &Connection, mark: Option<&Position>) -> Result<Changes> {
        let mut session = connection.open(Purpose::Write)?;
        let all: Vec<_> = pieces(&self.sql, session.dialect().lexicon()).collect();
        // The body of a trigger or procedure has semicolons of its own.
        let has_body =
            all.iter().any(|(piece, _)| matches!(piece, Piece::Word(word) if word.eq_ignore_ascii_case("begin")));
        let each = all.split(|(piece, _)| *piece == Piece::Sign(";") && !has_body);
        let each = each.filter(|pieces| pieces.iter().any(|(piece, _)| !matches!(piece, Piece::Blank(_))));
        let statements: Vec<&[(Piece, &str)]> = each.collect();
        // Some statements cannot run inside a transaction.
        let stands_alone = statements.len() == 1 && (mark.is_none() || !self.suits_transaction(&all));
        let mut run = || {
            let marks = mark.map(|_| ProgressTable::in_default_schema(&mut *session)).transpose()?;
            session.act_for_user()?;
            if !stands_alone {
                session.begin(None)?;
            }
            let mut changed = Changes::default();
            for statement in &statements {
                let rows = session.execute(&statement.iter().map(|(_, text)| *text).collect::<String>())?;
                changed += counted_as(&first_word(statement.iter().map(|(piece, _)| *piece)), rows);
            }
            match marks.zip(mark) {
                Some((table, mark)) => {
                    stands_alone.then(|| session.begin(None)).transpose()?;
                    table.store(&mut *session, mark)?;
                }
                None if stands_alone => return Ok(changed),
                None => {}
            }
            session.commit().map(|()| changed)
        };
        run().at(connection)
    }
}

fn first_word<'s>(mut pieces: impl Iterator<Item = Piece<'s>>) -> String {
    match pieces.find(|piece| !matches!(piece, Piece::Blank(_))) {
        Some(Piece::Word(word)) => word.to_lowercase(),
        _ => String::new(),
    }
}

fn counted_as(verb: &str, rows: u64) -> Changes {
    match verb {
        "insert" => Changes { inserted: rows, ..Changes::default() },
        "delete" => Changes { deleted: rows, ..Changes::default() },
        _ => Changes { updated: rows, ..Changes::default() },
    }
}

fn is(piece: &Piece, keyword: &str) -> bool {
    matches!(piece, Piece::Word(word) if word.eq_ignore_ascii_case(keyword))
}

/// Whether the field between these pieces is tested for equality in a condition, as in `a = $.b` or `a IN ($.b)`.
fn is_looked_for(before: &[Piece], after: &[Piece]) -> bool {
    use Piece::{Field, Quoted, Sign, Word};
    let mut others =
        before.iter().rev().skip_while(|piece| matches!(piece, Field(_) | Word(_) | Quoted(_) | Sign(",")));
    let is_listed = others.next() == Some(&Sign("(")) && others.next().is_some_and(|piece| is(piece, "in"));
    let is_compared = match (before, after) {
        ([.., Sign("+" | "-" | "*" | "/" | "%")], _) | (_, [Sign("+" | "-" | "*" | "/" | "%"), ..]) => false,
        ([.., Sign("<" | ">"), Sign("=")], _) => false,
        ([.., Sign("=")] | [.., Sign("<" | "="), Sign(">")], _)
        | (_, [Sign("=" | "!"), ..] | [Sign("<"), Sign(">"), ..]) => true,
        _ => is_listed,
    };
    is_compared && before.iter().any(|piece| is(piece, "where"))
}

/// The names in `INSERT INTO t (a, b) VALUES ($.a, $.b)`, if the statement is no more than that.
fn plain_insert(dialect: &dyn Dialect, words: &[Piece]) -> Option<(TableName, Vec<String>)> {
    let name = |piece: &Piece| match *piece {
        Piece::Word(word) if dialect.traits().upper_case => Some(word.to_uppercase()),
        Piece::Word(word) if dialect.traits().case_blind_columns => Some(word.into()),
        Piece::Word(word) => Some(word.to_ascii_lowercase()),
        Piece::Quoted(text) => {
            text.get(1..text.len() - 1).filter(|inner| !inner.contains(['"', '`', '\''])).map(String::from)
        }
        _ => None,
    };
    fn listed<T>(pieces: &[Piece], item: impl Fn(&Piece) -> Option<T>) -> Option<Vec<T>> {
        let [Piece::Sign("("), inside @ .., Piece::Sign(")")] = pieces else { return None };
        inside
            .split(|piece| *piece == Piece::Sign(","))
            .map(|one| if let [one] = one { item(one) } else { None })
            .collect()
    }
    let (head, values) = words.split_at(words.iter().position(|piece| is(piece, "values"))?);
    listed(&values[1..], |piece| matches!(piece, Piece::Field(_)).then_some(()))?;
    let (table, columns) = match head {
        [insert, into, ..] if !is(insert, "insert") || !is(into, "into") => return None,
        [_, _, schema, Piece::Sign("."), table, rest @ ..] => {
            (TableName { schema: Some(name(schema)?), name: name(table)? }, rest)
        }
        [_, _, table, rest @ ..] => (TableName::new(name(table)?), rest),
        _ => return None,
    };
    Some((table, if columns.is_empty() { Vec::new() } else { listed(columns, name)? }))
}

/// The table's own names, if it is an ordinary table that has those columns. In any other case the server decides.
fn in_catalog(
    session: &mut dyn Session,
    table: TableName,
    columns: Vec<String>,
    count: usize,
) -> Result<Option<(TableName, Vec<String>)>> {
    let schema = catalog::schema_of(session, Some(&table))?;
    let mut relations = catalog::relations(session, &schema)?;
    relations.retain(|(name, kind)| *name == table.name && *kind == Kind::Table);
    let Some(found) = catalog::describe(session, &schema, &relations)?.pop() else { return Ok(None) };
    let own = found.table.column_names();
    let chosen = if columns.is_empty() { (0..own.len()).map(Some).collect() } else { names::pair(&columns, &own) };
    let is_writable = |position: &usize| !found.table.columns[*position].generated;
    let chosen: Option<Vec<String>> =
        chosen.into_iter().map(|position| Some(own[position.filter(is_writable)?].clone())).collect();
    Ok(chosen.filter(|chosen| chosen.len() == count).map(|chosen| (found.table.name, chosen)))
}
