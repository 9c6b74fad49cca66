//! What a statement in the log means for the followed tables. Whatever is not known to be harmless costs a reload.

use mysql_common::io::ParseBuf;
use rowlift_core::Result;

use super::stream::{Event, inflate, malformed};
use super::tables::Tables;
use crate::statement::{Lexicon, Piece, pieces};

const QUERY: u8 = 2;
const LOAD_QUERY: u8 = 18;
const COMPRESSED_QUERY: u8 = 165;
pub const KINDS: [u8; 3] = [QUERY, LOAD_QUERY, COMPRESSED_QUERY];

#[derive(Debug, PartialEq)]
pub enum Effect {
    None,
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Truncate(usize),
    /// Columns in which the rows that are there have NULL.
    Added(usize, Vec<String>),
    /// The table was dropped or renamed. Another may have its name by now.
    Gone(usize),
    /// Rows may have changed in a way that the log does not tell.
    Unlogged(String),
}

pub fn effect(event: &Event, tables: &Tables) -> Result<Effect> {
    const USES_TEMPORARY_TABLE: u16 = 4;
    let (mode, database, text) = fields(event).ok_or_else(malformed)?;
    if text == b"BEGIN" {
        return Ok(Effect::Begin);
    }
    let mut inflated = Vec::new();
    let text = if event.kind == COMPRESSED_QUERY { inflate(text, &mut inflated).map(|()| &*inflated)? } else { text };
    let (sql, database) = (String::from_utf8_lossy(text), String::from_utf8_lossy(database));
    let tokens = tokens(&sql, mode);
    let effect = Statement { tables, database: &database }.effect(Words(&tokens));
    let has_odd_name = || !tables.schema.is_ascii() || tables.all.iter().any(|table| !table.name().is_ascii());
    Ok(match effect {
        Effect::None if sql.contains(char::REPLACEMENT_CHARACTER) && has_odd_name() => {
            Effect::Unlogged("a statement that is not in UTF-8 may have changed a table".into())
        }
        Effect::Truncate(table) if event.flags & USES_TEMPORARY_TABLE != 0 => {
            Effect::Unlogged(format!("{} or a temporary table of that name was truncated", tables.all[table].name()))
        }
        effect => effect,
    })
}

/// The session's `sql_mode`, its database and the statement.
fn fields<'e>(event: &Event<'e>) -> Option<(u64, &'e [u8], &'e [u8])> {
    let mut body = ParseBuf(event.body);
    let header = body.checked_eat(if event.kind == LOAD_QUERY { 26 } else { 13 })?;
    let mode = match body.checked_eat(u16::from_le_bytes([header[11], header[12]]).into())? {
        [0, _, _, _, _, 1, mode @ ..] | [1, mode @ ..] => u64::from_le_bytes(*mode.first_chunk()?),
        _ => 0,
    };
    let database = body.checked_eat(header[8].into())?;
    Some((mode, database, body.0.get(1..)?))
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Sign(char),
}

fn tokens(sql: &str, mode: u64) -> Vec<Token> {
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    let lexicon =
        Lexicon { backslash_escapes: mode & NO_BACKSLASH_ESCAPES == 0, hash_comments: true, ..Lexicon::default() };
    let (mut found, mut is_in_word) = (Vec::new(), false);
    for (piece, text) in pieces(sql, lexicon) {
        let first = text.chars().next().unwrap_or_default();
        let is_word =
            matches!(piece, Piece::Word(_)) || (matches!(piece, Piece::Sign(_)) && (first == '$' || first > '~'));
        match (piece, found.last_mut()) {
            (_, Some(Token::Word(word))) if is_word && is_in_word => *word += text,
            _ if is_word => found.push(Token::Word(text.into())),
            (Piece::Quoted(_), _) => {
                let inner = text[1..].strip_suffix(first).unwrap_or(&text[1..]);
                found.push(Token::Quoted(inner.replace(&text[..1].repeat(2), &text[..1])));
            }
            // The server runs what such a comment holds.
            (Piece::Blank(_), _) => {
                let code =
                    text.strip_prefix("/*!").or(text.strip_prefix("/*M!")).unwrap_or_default().replace("/*", " ");
                found.extend(tokens(code.trim_start_matches(char::is_numeric).trim_end_matches("*/"), mode));
            }
            _ => found.push(Token::Sign(first)),
        }
        is_in_word = is_word;
    }
    found
}

/// What is left of a statement.
#[derive(Clone, Copy)]
struct Words<'t>(&'t [Token]);

impl<'t> Words<'t> {
    /// Passes over the first of the phrases, which have `|` between them, that comes next.
    fn take(&mut self, phrases: &str) -> bool {
        let length = |phrase: &str| {
            let is_next = |(position, keyword): (usize, &str)| match self.0.get(position) {
                Some(Token::Word(word)) => word.eq_ignore_ascii_case(keyword),
                Some(Token::Sign(sign)) => keyword.chars().eq([*sign]),
                _ => false,
            };
            phrase.split(' ').enumerate().all(is_next).then(|| phrase.split(' ').count())
        };
        phrases.split('|').find_map(length).inspect(|&length| self.0 = &self.0[length..]).is_some()
    }

    fn sees(mut self, phrases: &str) -> bool {
        self.take(phrases)
    }

    fn tails(self) -> impl Iterator<Item = Words<'t>> {
        (0..self.0.len()).map(move |start| Words(&self.0[start..]))
    }

    fn has(self, phrases: &str) -> bool {
        self.tails().any(|tail| tail.sees(phrases))
    }

    fn name(&mut self) -> Option<&'t str> {
        let ([Token::Word(name) | Token::Quoted(name)], rest) = self.0.split_first_chunk()? else { return None };
        self.0 = rest;
        Some(name)
    }

    /// The items of a list, up to the bracket that closes it.
    fn items(self) -> Vec<Words<'t>> {
        let (mut items, mut start, mut depth) = (Vec::new(), 0, 0);
        for (position, token) in self.0.iter().chain([&Token::Sign(')')]).enumerate() {
            depth += i32::from(*token == Token::Sign('(')) - i32::from(*token == Token::Sign(')'));
            if depth < 0 || (depth == 0 && *token == Token::Sign(',')) {
                items.push(Words(&self.0[start..position]));
                start = position + 1;
            }
            if depth < 0 {
                break;
            }
        }
        items
    }

    fn rest(self) -> String {
        format!("{:?}", self.0).to_lowercase()
    }
}

/// After `ADD`, these begin what is not a column.
const KEYS: &str = "INDEX|KEY|UNIQUE|FULLTEXT|SPATIAL|VECTOR INDEX|CHECK|CONSTRAINT|FOREIGN KEY|PRIMARY KEY|PARTITION";

/// Clauses that leave every row and column as it is.
const HARMLESS: &str = "ALTER|RENAME INDEX|RENAME KEY|DROP INDEX|DROP KEY|DROP FOREIGN KEY|DROP CHECK|DROP CONSTRAINT|\
    ALGORITHM|LOCK|FORCE|ENABLE KEYS|DISABLE KEYS|COMMENT|AUTO_INCREMENT|ROW_FORMAT|KEY_BLOCK_SIZE|STATS_PERSISTENT|\
    STATS_AUTO_RECALC|STATS_SAMPLE_PAGES|ENGINE INNODB|ENGINE = INNODB|DEFAULT|CHARACTER SET|CHARSET|COLLATE|PARTITION BY|\
    REMOVE PARTITIONING|REORGANIZE|COALESCE|ANALYZE|OPTIMIZE|REBUILD|CHECK";

struct Statement<'s> {
    tables: &'s Tables,
    database: &'s str,
}

impl Statement<'_> {
    fn effect(&self, mut words: Words) -> Effect {
        if words.take("SET STATEMENT") {
            let proper = words.tails().find_map(|mut tail| tail.take("FOR").then_some(tail));
            return proper.map_or(Effect::None, |proper| self.effect(proper));
        }
        type OfName = fn(String) -> Effect;
        let controls: [(_, OfName); 9] = [
            ("BEGIN", |_| Effect::Begin),
            ("COMMIT", |_| Effect::Commit),
            ("ROLLBACK TO SAVEPOINT|ROLLBACK TO", Effect::RollbackTo),
            ("ROLLBACK", |_| Effect::Rollback),
            ("SAVEPOINT", Effect::Savepoint),
            ("XA START", |_| Effect::XaStart),
            ("XA END", Effect::XaEnd),
            ("XA COMMIT", Effect::XaCommit),
            ("XA ROLLBACK", Effect::XaRollback),
        ];
        if let Some((_, effect)) = controls.into_iter().find(|(phrases, _)| words.take(phrases)) {
            return effect(words.rest());
        }
        self.on_tables(words).unwrap_or(Effect::None)
    }

    fn on_tables(&self, mut words: Words) -> Option<Effect> {
        if words.take("TRUNCATE TABLE|TRUNCATE") {
            self.table(&mut words).map(Effect::Truncate)
        } else if words.take("DROP TABLES|DROP TABLE|RENAME TABLES|RENAME TABLE") {
            self.mentioned(words).map(Effect::Gone)
        } else if words.take("DROP DATABASE|DROP SCHEMA|CREATE OR REPLACE DATABASE|CREATE OR REPLACE SCHEMA") {
            words.take("IF EXISTS");
            self.tables.is_schema(words.name()?).then_some(Effect::Gone(0))
        } else if words.take("CREATE TABLE|CREATE OR REPLACE TABLE") {
            self.table(&mut words).map(Effect::Gone)
        } else if words.take("DROP INDEX IF EXISTS|DROP INDEX") {
            let table = words.name()?.eq_ignore_ascii_case("PRIMARY").then(|| self.mentioned(words))??;
            Some(Effect::Unlogged(format!("{} has lost its primary key", self.tables.all[table].name())))
        } else if words.take("ALTER ONLINE|ALTER") {
            self.alteration(words)
        } else {
            // Through a view, a trigger or a function, a statement reaches tables that it does not name.
            let names_schema =
                |mut tail: Words| tail.name().is_some_and(|name| self.tables.is_schema(name)) && tail.sees(".");
            let may_change = words.sees("INSERT|REPLACE|UPDATE|DELETE|LOAD|SELECT|DO|CALL|WITH|(")
                && (self.tables.is_schema(self.database) || words.tails().any(names_schema));
            may_change.then(|| Effect::Unlogged("a session whose binlog_format is not ROW has changed rows".into()))
        }
    }

    /// Reads a table's name.
    fn table(&self, words: &mut Words) -> Option<usize> {
        let first = words.name()?;
        if words.take(".") { self.tables.find(first, words.name()?) } else { self.tables.find(self.database, first) }
    }

    fn mentioned(&self, mut words: Words) -> Option<usize> {
        while let Some((first, rest)) = words.0.split_first() {
            if matches!(first, Token::Sign(_)) {
                words.0 = rest;
            } else if let Some(table) = self.table(&mut words) {
                return Some(table);
            }
        }
        None
    }

    fn alteration(&self, mut words: Words) -> Option<Effect> {
        let drops_duplicates = words.take("IGNORE");
        words.take("TABLE IF EXISTS|TABLE").then_some(())?;
        let subject = self.table(&mut words);
        let unlogged = |table: usize| {
            let name = self.tables.all[table].name();
            Effect::Unlogged(format!("{name} was altered in a way that changes its rows or columns"))
        };
        let Some(table) = subject else {
            let swaps = |clause: &Words| clause.sees("RENAME|EXCHANGE|CONVERT") && !clause.sees("RENAME COLUMN");
            return words.items().into_iter().filter(swaps).find_map(|clause| self.mentioned(clause)).map(unlogged);
        };
        let mut added = Vec::new();
        for mut clause in words.items() {
            if clause.sees("RENAME") && !clause.sees("RENAME COLUMN|RENAME INDEX|RENAME KEY") {
                return Some(Effect::Gone(table));
            }
            let is_harmless = match clause.take("ADD") {
                true if clause.sees(KEYS) => !clause.has("PRIMARY|CASCADE|SET NULL|SET DEFAULT"),
                true => new_columns(clause).map(|names| added.extend(names)).is_some(),
                false => {
                    let is_primary =
                        |token: &Token| matches!(token, Token::Quoted(name) if name.eq_ignore_ascii_case("PRIMARY"));
                    (clause.0.is_empty() || clause.sees(HARMLESS)) && !clause.0.iter().any(is_primary)
                }
            };
            if !is_harmless || drops_duplicates {
                return Some(unlogged(table));
            }
        }
        Some(Effect::Added(table, added))
    }
}

/// Their names, if all start as NULL.
fn new_columns(mut clause: Words) -> Option<Vec<String>> {
    (!clause.sees("SYSTEM VERSIONING|PERIOD FOR")).then_some(())?;
    clause.take("COLUMN");
    clause.take("IF NOT EXISTS");
    let definitions = if clause.take("(") { clause.items() } else { vec![clause] };
    let name = |mut definition: Words| {
        let name = (!definition.sees(KEYS)).then(|| definition.name())??;
        let fills = definition.tails().any(|tail| tail.sees("DEFAULT") && !tail.sees("DEFAULT NULL"))
            || definition.has("NOT NULL|AS|AUTO_INCREMENT|SERIAL|KEY|REFERENCES");
        (!fills).then(|| name.into())
    };
    definitions.into_iter().map(name).collect()
}
