//! Fills in `${NAME}` so that a value stays a value, whatever language surrounds it.

use std::collections::BTreeMap;

use rowlift_core::{Error, Result, names};

/// What a key's text is written in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Plain,
    /// `NAME: VALUE`, one on each line.
    Header,
    /// SQL with a `?` for each value.
    Statement,
    /// Rowlift's own SQL.
    Sql,
    /// A database's SQL that takes no `?`. Databases disagree on backslashes.
    ForeignSql,
    Jq,
    Shell,
}

impl Language {
    pub fn of(key: &str, value_name: &str, is_positional: bool) -> Self {
        match (key, value_name) {
            ("query", _) => Language::Statement,
            ("sql", _) if is_positional => Language::Statement,
            ("select", _) | (_, "SQL" | "CONDITION") => Language::Sql,
            (_, "PREDICATE") => Language::ForeignSql,
            ("header", _) => Language::Header,
            (_, "PROGRAM") => Language::Jq,
            (_, "COMMAND") => Language::Shell,
            _ => Language::Plain,
        }
    }
}

enum Piece<'t> {
    Text(&'t str),
    Name(&'t str),
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// `$${` is a plain `${`, and so is one that no name follows.
fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut found = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        let name = after.split_once('}').filter(|(name, _)| is_name(name.strip_prefix("run.").unwrap_or(name)));
        text = after;
        match (before.strip_suffix('$'), name) {
            (None, Some((name, rest))) => {
                found.extend([Piece::Text(before), Piece::Name(name)]);
                text = rest;
            }
            (escaped, _) => found.extend([escaped.unwrap_or(before), "${"].map(Piece::Text)),
        }
    }
    found.push(Piece::Text(text));
    found
}

pub fn mentions(text: &str, name: &str) -> bool {
    text.contains(&variable_for(name))
        || pieces(text).iter().any(|piece| matches!(piece, Piece::Name(own) if *own == name))
}

fn variable_for(name: &str) -> String {
    name.strip_prefix("run.").map_or(name.into(), |own| format!("ROWLIFT_RUN_{}", own.to_uppercase()))
}

/// A run's parameters, and what it says of itself under `run.`.
#[derive(Clone, Debug, Default)]
pub struct Values(pub BTreeMap<String, String>);

impl Values {
    /// What a step's process gets.
    pub fn environment(&self) -> impl Iterator<Item = (String, &String)> {
        self.0.iter().map(|(name, value)| (variable_for(name), value))
    }

    fn get(&self, name: &str) -> Result<String> {
        self.0.get(name).cloned().or_else(|| std::env::var(name).ok()).ok_or_else(|| {
            let known: Vec<&String> = self.0.keys().collect();
            Error::new(format!("${{{name}}} has no value")).fix(match names::nearest(name, &known) {
                _ if ["run.error", "run.step"].contains(&name) => "only on_failure has it".into(),
                Some(nearest) => format!("did you mean ${{{nearest}}}?"),
                None => "list it under `params`, or set it in the environment".into(),
            })
        })
    }

    /// The values for a statement's `?` are added to `bound`.
    pub fn fill(&self, text: &str, language: Language, bound: &mut Vec<String>) -> Result<String> {
        let (mut filled, pieces) = (String::new(), pieces(text));
        let mut closes_quote = false;
        for (position, piece) in pieces.iter().enumerate() {
            let name = match *piece {
                Piece::Text(text) => {
                    filled += &text[usize::from(std::mem::take(&mut closes_quote))..];
                    continue;
                }
                Piece::Name(name) => name,
            };
            match language {
                Language::Header if self.get(name)?.contains('\n') => {
                    return Err(Error::new(format!("${{{name}}} has a line end, which a header cannot have")));
                }
                Language::Plain | Language::Header => filled += &self.get(name)?,
                Language::Jq => {
                    return Err(Error::new(format!("${{{name}}} cannot stand in a jq program"))
                        .fix(format!("write $ENV.{}", variable_for(name))));
                }
                Language::Shell => {
                    // Any other name may be a variable of the script.
                    name.starts_with("run.").then(|| self.get(name)).transpose()?;
                    filled += &shell_reference(&filled, name, self.0.contains_key(name));
                }
                Language::Statement | Language::Sql | Language::ForeignSql => {
                    // '${NAME}' is as good as ${NAME}.
                    let follows = |text: &str| text.starts_with('\'') && !text.starts_with("''");
                    closes_quote =
                        filled.strip_suffix('\'').is_some_and(|sql| !sql.ends_with('\'') && open_in_sql(sql).is_none())
                            && matches!(pieces[position + 1], Piece::Text(text) if follows(text));
                    filled.truncate(filled.len() - usize::from(closes_quote));
                    let value = self.in_sql(&filled, name, language, bound)?;
                    let after = if let Piece::Text(text) = pieces[position + 1] { text } else { "" };
                    let is_counted = language == Language::Sql && !closes_quote && needs_number(&filled, after);
                    filled += &as_number(&value).filter(|_| is_counted).unwrap_or(value);
                }
            }
        }
        Ok(filled)
    }

    fn in_sql(&self, before: &str, name: &str, language: Language, bound: &mut Vec<String>) -> Result<String> {
        let joins_word = before.ends_with(|c: char| c.is_alphanumeric() || "_.".contains(c));
        match open_in_sql(before) {
            Some("\n" | "*/") => return Ok(name.into()),
            None if !joins_word => {}
            _ => {
                return Err(Error::new(format!(
                    "${{{name}}} is a value, and cannot be part of a name or of quoted text"
                ))
                .fix(format!("let it stand alone, as in 'day ' || ${{{name}}}")));
            }
        }
        let value = self.get(name)?;
        if language == Language::Statement {
            bound.push(value);
            return Ok("?".into());
        }
        if language == Language::ForeignSql && value.contains('\\') {
            return Err(Error::new(format!("${{{name}}} has a backslash, which cannot be quoted here")));
        }
        Ok(format!(" '{}' ", value.replace('\'', "''")))
    }
}

/// Whether text would be refused between these pieces of Rowlift's SQL. Where it is compared, it is converted.
fn needs_number(before: &str, after: &str) -> bool {
    const SIGNS: [char; 5] = ['+', '-', '*', '/', '%'];
    let (before, after) = (before.trim_end(), after.trim_start());
    let word = before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
    ["limit", "offset"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
        || (before.ends_with(SIGNS) && !before.ends_with("*/"))
        || (after.starts_with(SIGNS) && !["--", "/*", "->"].iter().any(|other| after.starts_with(other)))
}

/// A quoted number without its quotes.
fn as_number(literal: &str) -> Option<String> {
    let text = literal.strip_prefix(" '")?.strip_suffix("' ")?;
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    (is_plain && text.parse::<f64>().is_ok()).then(|| format!(" {text} "))
}

/// What would close the quote or comment that is open at the end of `sql`.
fn open_in_sql(mut sql: &str) -> Option<&'static str> {
    const PAIRS: [(&str, &str); 6] = [("'", "'"), ("\"", "\""), ("`", "`"), ("$$", "$$"), ("--", "\n"), ("/*", "*/")];
    loop {
        let (at, (open, close)) = PAIRS.into_iter().filter_map(|pair| Some((sql.find(pair.0)?, pair))).min()?;
        match sql[at + open.len()..].split_once(close) {
            Some((_, rest)) => sql = rest,
            None => return Some(close),
        }
    }
}

/// The shell reads the value from its environment, so it is never run. One of ours also stays one word.
fn shell_reference(before: &str, name: &str, is_ours: bool) -> String {
    let reference = format!("${{{}}}", variable_for(name));
    let (mut open, mut characters, mut previous) = (None, before.chars(), ' ');
    while let Some(character) = characters.next() {
        match (open, character) {
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => open = Some(character),
            (None, '#') if previous.is_whitespace() => open = Some('\n'),
            (Some(close), _) if close == character => open = None,
            _ => {}
        }
        previous = character;
    }
    // In here-documents and arithmetic, quotes would be text.
    let takes_quotes = is_ours && cfg!(unix) && !["<<", "$((", "\"$("].iter().any(|sign| before.contains(sign));
    match open {
        None if takes_quotes => format!("\"{reference}\""),
        Some('\'') if takes_quotes => format!("'\"{reference}\"'"),
        _ => reference,
    }
}
