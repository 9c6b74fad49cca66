//! The user's SQL as text and as a syntax tree.
//!
//! Names match whatever their case, as they do everywhere in Rowlift. So the engine sees them in lower case, and the
//! result gets their own spelling back.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Ident, Select, SelectItem, SetExpr, Statement, VisitMut};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use rowlift_core::{Error, Result, names};

use super::SqlOptions;
use super::rewrite::Rewriter;

/// The source's name in SQL.
pub const SOURCE: &str = "src";

#[derive(Clone)]
pub struct Sql {
    pub(super) flag: &'static str,
    text: String,
    /// The lines that Rowlift put before the user's.
    pub(super) added_lines: u64,
    pub(super) tokens: Vec<TokenWithSpan>,
    pub(super) options: SqlOptions,
}

/// A statement that is ready for the engine.
pub struct Parsed {
    pub statement: Statement,
    /// How the user spelled the result's own names, and whether in quotes, by what the engine calls them.
    pub aliases: HashMap<String, (String, bool)>,
}

/// Names as the engine sees them. Those that differ only in case stay as they are.
pub fn folded(names: &[String]) -> Vec<String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    names.iter().for_each(|name| *counts.entry(name.to_ascii_lowercase()).or_default() += 1);
    names
        .iter()
        .map(|name| Some(name.to_ascii_lowercase()).filter(|lower| counts[lower] == 1).unwrap_or(name.clone()))
        .collect()
}

impl Sql {
    pub fn new(text: &str, options: &SqlOptions) -> Result<Sql> {
        Self::checked("--sql", text.into(), 0, options)
    }

    /// The query for a `--select` that has more than names, and for `--where`.
    pub fn of_shorthands(list: Option<&str>, condition: Option<&str>, options: &SqlOptions) -> Result<Option<Sql>> {
        let chosen = format!("SELECT\n{}\nFROM {SOURCE}", list.unwrap_or("*"));
        Ok(Some(match (list, condition) {
            (None, None) => return Ok(None),
            (Some(_), None) => Self::checked("--select", chosen, 1, options)?,
            (None, Some(condition)) => {
                Self::checked("--where", format!("SELECT * FROM {SOURCE} WHERE (\n{condition}\n)"), 1, options)?
            }
            (Some(_), Some(condition)) => {
                Self::checked("--select and --where", format!("{chosen} WHERE (\n{condition}\n)"), 1, options)?
            }
        }))
    }

    fn checked(flag: &'static str, text: String, added_lines: u64, options: &SqlOptions) -> Result<Sql> {
        let mut sql = Sql { flag, text, added_lines, tokens: Vec::new(), options: options.clone() };
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, &sql.text).tokenize_with_location();
        sql.tokens = tokens.map_err(|error| sql.error_at(Error::new(error.message), Some(error.location)))?;
        sql.parse(&HashSet::new(), false).map(|_| sql)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// One that also mentions all that some others do.
    pub(super) fn with_words_of(&self, others: &[&Sql]) -> Sql {
        let tokens = self.tokens.iter().chain(others.iter().flat_map(|other| &other.tokens));
        Sql { tokens: tokens.cloned().collect(), ..self.clone() }
    }

    /// Whether the SQL has this name anywhere. A column that it lacks can be reached only by `*`.
    pub(super) fn mentions(&self, name: &str) -> bool {
        self.tokens
            .iter()
            .any(|token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name)))
    }

    /// False for most queries that need more than one row at a time, before any column is known.
    pub fn looks_row_wise(&self) -> bool {
        let Ok(Parsed { statement: Statement::Query(query), .. }) = self.parse(&HashSet::new(), false) else {
            return false;
        };
        let is_plain = |select: &Select| {
            select.distinct.is_none() && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new())
        };
        query.order_by.is_none() && query.limit_clause.is_none() && query.body.as_select().is_some_and(is_plain)
    }

    /// `lowered` has the names that the engine sees in lower case. With `wide_sums`, a sum of integers is a decimal.
    pub(super) fn parse(&self, lowered: &HashSet<String>, wide_sums: bool) -> Result<Parsed> {
        let mut tokens = self.tokens.clone();
        for token in &mut tokens {
            if let Token::Word(word) = &mut token.token
                && lowered.contains(&word.value.to_ascii_lowercase())
            {
                word.value.make_ascii_lowercase();
            }
        }
        let statements = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens).parse_statements();
        let Ok([Statement::Query(mut query)]) =
            <[Statement; 1]>::try_from(statements.map_err(|error| self.syntax_error(&error.to_string()))?)
        else {
            return Err(Error::new("it is not one query")
                .at(self.flag)
                .fix(format!("write one SELECT; the source is called {SOURCE}")));
        };
        let aliases = first_select(&mut query.body).map(|select| self.name_columns(select)).unwrap_or_default();
        if let ControlFlow::Break(error) = query.visit(&mut Rewriter { wide_sums }) {
            return Err(error.at(self.flag));
        }
        Ok(Parsed { statement: Statement::Query(query), aliases })
    }

    /// Calls each expression that has no name by its own text.
    fn name_columns(&self, select: &mut Select) -> HashMap<String, (String, bool)> {
        let is_unnamed = |item: &&mut SelectItem| matches!(item, SelectItem::UnnamedExpr(expression) if !matches!(expression, Expr::Identifier(_) | Expr::CompoundIdentifier(_)));
        let typed = |item: &SelectItem| {
            let SelectItem::ExprWithAlias { alias, .. } = item else { return None };
            let Token::Word(word) = &self.tokens.iter().find(|token| token.span == alias.span)?.token else {
                return None;
            };
            let seen = if alias.quote_style.is_some() { alias.value.clone() } else { alias.value.to_ascii_lowercase() };
            Some((seen, (word.value.clone(), alias.quote_style.is_some())))
        };
        let aliases = select.projection.iter().filter_map(typed).collect();
        let unnamed: Vec<&mut SelectItem> = select.projection.iter_mut().filter(is_unnamed).collect();
        let texts = names::distinct(unnamed.iter().map(|item| item.to_string()));
        for (item, text) in unnamed.into_iter().zip(texts) {
            // A struct that is unnested becomes several columns.
            if let SelectItem::UnnamedExpr(expression) = item.clone()
                && !text.to_lowercase().starts_with("unnest(")
            {
                *item = SelectItem::ExprWithAlias { expr: expression, alias: Ident::with_quote('"', text) };
            }
        }
        aliases
    }
}

fn first_select(body: &mut SetExpr) -> Option<&mut Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}
