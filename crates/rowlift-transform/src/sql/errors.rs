//! The engine's errors in Rowlift's words, with their place in the SQL.

use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use rowlift_core::{Error, names};

use super::{Sql, exact};
use crate::shape::unknown_column;

pub fn into_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// One of Rowlift's own errors that has passed through the engine.
pub fn ours(error: &DataFusionError) -> Option<Error> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<Error>()).cloned()
}

pub fn lacks_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

pub fn plain_words(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::ArrowError(cause, _) => cause.to_string(),
        other => other.message().into_owned(),
    };
    let first = message
        .split("\n\tCandidate")
        .next()
        .unwrap_or_default()
        .split(" No function matches")
        .next()
        .unwrap_or_default();
    let first =
        first.split("\nThis issue was likely").next().unwrap_or_default().trim_start_matches("Internal error: ");
    first.replace(exact::WIDEN, "").replace(exact::NARROW, "").replace(exact::DIVIDEND, "").replace('\n', " ")
}

impl Sql {
    /// Puts the line and column in front, and shows the text from there on.
    pub(super) fn error_at(&self, error: Error, location: Option<Location>) -> Error {
        let lines: Vec<&str> = self.text().lines().collect();
        let own = self.added_lines + 1..=lines.len() as u64 - self.added_lines;
        let Some(Location { line, column }) = location.filter(|location| own.contains(&location.line)) else {
            return error.at(self.flag);
        };
        let rest: String = lines[line as usize - 1].chars().skip(column as usize - 1).take(30).collect();
        error.at(format_args!(
            "{}, line {}, column {column}, at `{}`",
            self.flag,
            line - self.added_lines,
            rest.trim_end()
        ))
    }

    pub(super) fn syntax_error(&self, message: &str) -> Error {
        let message = message.trim_start_matches("sql parser error: ");
        let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((message, ""));
        let location = place
            .split_once(", Column: ")
            .and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
        let error = Error::new(
            message.replace("Expected:", "expected").replace("found: EOF", "found the end").replace("found:", "found"),
        );
        self.error_at(
            error.fix("the SQL is like PostgreSQL's: 'text', and \"quotes\" around a name that is a keyword"),
            location,
        )
    }

    pub(super) fn first_use(&self, name: &str) -> Option<Location> {
        let is_it = |token: &Token| matches!(token, Token::Word(word) if word.value.eq_ignore_ascii_case(name));
        self.tokens.iter().find(|token| is_it(&token.token)).map(|token| token.span.start)
    }

    /// `tables` are the names that the SQL may use.
    pub(super) fn explain(&self, error: &DataFusionError, tables: &[String]) -> Error {
        let error = error.iter().next().unwrap_or(error);
        if let Some(error) = ours(error) {
            return error;
        }
        let start = error
            .diagnostic()
            .and_then(|diagnostic| diagnostic.span)
            .map(|span| Location::new(span.start.line, span.start.column));
        let words = plain_words(error);
        let between = |start: &str, end: &str| words.strip_prefix(start)?.strip_suffix(end);
        let missing_table =
            words.strip_prefix("table '").and_then(|rest| rest.strip_suffix("' not found")?.rsplit('.').next());
        let (error, name) = match (error.find_root(), missing_table) {
            (DataFusionError::SchemaError(cause, _), _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                let offered: Vec<String> = valid_fields.iter().map(|column| column.name.clone()).collect();
                match &field.relation {
                    Some(table) if offered.contains(&field.name) => (
                        Error::new(format!("there is no column {table}.{}", field.name))
                            .fix("check the table's name or alias"),
                        Some(&*field.name),
                    ),
                    _ => (unknown_column(&field.name, &offered), Some(&*field.name)),
                }
            }
            (_, Some(name)) => {
                let fix = format!("the tables are {}; add another with --with NAME=ENDPOINT", names::listed(tables));
                (Error::new(format!("there is no table {name}")).fix(fix), Some(name))
            }
            (DataFusionError::ResourcesExhausted(_), _) => {
                (Error::new("the query needs more memory than it may use").fix("raise --memory"), None)
            }
            _ if let Some(name) = between("table function '", "' not found") => {
                let fix = format!("if it gives a list, write FROM src, unnest({name}(…)) AS item");
                (Error::new(format!("{name}() is no table")).fix(fix), Some(name))
            }
            _ if let Some(name) = between("Field ", " not found in struct") => {
                let fix = match self.first_use("entities") {
                    Some(_) => "an entity has text, kind and score",
                    None => "select the whole value to see its fields",
                };
                (Error::new(format!("there is no field {name}")).fix(fix), Some(name))
            }
            _ => (Error::new(&words), None),
        };
        self.error_at(error, start.or_else(|| self.first_use(name?)))
    }
}
