//! Translating HANA's SQL to SQLite's in one pass, which also resolves names and types and refuses what HANA refuses.

mod alter;
mod change;
mod column;
mod control;
mod expression;
mod function;
mod layout;
mod merge;
mod objects;
mod predicate;
mod query;
mod scope;
mod system_views;
mod table;
mod tokens;
mod trigger;

use std::collections::HashMap;

pub use self::control::{Control, Isolation};
use self::query::Query;
use self::scope::Scope;
use self::tokens::Tokens;
pub use self::tokens::split_statements;
use crate::hana::catalog::{Catalog, Name, Oid, Source, Table};
use crate::hana::engine::Instance;
use crate::hana::error::{Code, Error, Result};
use crate::hana::value::{Kind, Type, Value};

/// What a statement's meaning depends on.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub instance: &'a Instance,
    pub catalog: &'a Catalog,
    pub schema: &'a str,
    pub connection: i32,
    /// Rows that this session has discarded and not yet recorded, by table.
    pub discarded: &'a HashMap<Oid, i64>,
}

pub struct Plan {
    pub action: Action,
    pub parameters: Vec<Parameter>,
}

pub enum Action {
    Query {
        sql: String,
        fields: Vec<Field>,
        locks: bool,
    },
    Change(Change),
    /// `steps` bring SQLite in line with `catalog`.
    Define {
        catalog: Catalog,
        steps: Vec<String>,
    },
    Control(Control),
}

pub struct Change {
    pub verb: Verb,
    pub steps: Vec<Step>,
    /// Whether a broken foreign key means that the table's rows are still referred to.
    pub orphans_children: bool,
    /// The table, if this inserts one row of values.
    pub appends_to: Option<Oid>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

/// One statement for SQLite.
pub enum Step {
    /// The rows that it changes count as affected.
    Counted(String),
    /// The number that it selects counts as affected rows.
    Tally(String),
    Silent(String),
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub data_type: Type,
    /// The column that takes the value.
    pub column: Option<String>,
    pub nullable: bool,
}

/// A column of a result.
#[derive(Clone, Debug)]
pub struct Field {
    pub label: String,
    pub data_type: Type,
    pub nullable: bool,
    /// The table and column that it shows unchanged.
    pub origin: Option<(Name, String)>,
    /// The parameter that it shows, while that has no type.
    parameter: Option<usize>,
}

pub fn translate(sql: &str, environment: Environment<'_>) -> Result<Plan> {
    let mut translator = Translator::new(sql, environment)?;
    let action = translator.statement()?;
    translator.tokens.expect_end()?;
    let parameters = translator.parameters.into_iter().map(|parameter| parameter.unwrap_or_else(Parameter::text));
    Ok(Plan { action, parameters: parameters.collect() })
}

struct Translator<'a> {
    environment: Environment<'a>,
    tokens: Tokens,
    parameters: Vec<Option<Parameter>>,
    /// One for each query that encloses the present token, outermost first.
    scopes: Vec<Scope>,
    common_tables: Vec<(String, Query)>,
    aliases_made: usize,
    /// The tables and views read so far.
    uses: Vec<Name>,
    trigger: Option<trigger::Body>,
}

impl<'a> Translator<'a> {
    fn new(sql: &str, environment: Environment<'a>) -> Result<Translator<'a>> {
        let tokens = Tokens::new(sql)?;
        Ok(Translator {
            environment,
            parameters: vec![None; tokens.parameter_count],
            tokens,
            scopes: Vec::new(),
            common_tables: Vec::new(),
            aliases_made: 0,
            uses: Vec::new(),
            trigger: None,
        })
    }

    fn of_source(source: &'a Source, environment: Environment<'a>) -> Result<Translator<'a>> {
        Translator::new(&source.text, Environment { schema: &source.schema, ..environment })
    }

    fn statement(&mut self) -> Result<Action> {
        if self.sees_query() || self.tokens.sees("(") {
            return self.select_statement();
        }
        if let Some(change) = self.change()? {
            return Ok(Action::Change(change));
        }
        if let Some(control) = self.control()? {
            return Ok(Action::Control(control));
        }
        self.definition()
    }

    /// One or more items with commas between them.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.tokens.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn enclosed<T>(&mut self, content: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.tokens.expect("(")?;
        let content = content(self)?;
        self.tokens.expect(")")?;
        Ok(content)
    }

    fn enclosed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.enclosed(|this| this.list(item))
    }

    fn name_list(&mut self) -> Result<Vec<String>> {
        self.enclosed_list(|this| this.tokens.name())
    }

    fn object_name(&mut self) -> Result<Name> {
        let first = self.tokens.name()?;
        if !self.tokens.take(".") {
            return Ok(Name { schema: self.environment.schema.to_owned(), object: first });
        }
        let object = self.tokens.name()?;
        if !["SYS", "PUBLIC"].contains(&first.as_str()) && !self.environment.catalog.schemas.contains(&first) {
            return Code::NO_SCHEMA.fail(first);
        }
        Ok(Name { schema: first, object })
    }

    fn existing_table(&mut self) -> Result<&'a Table> {
        let name = self.object_name()?;
        self.environment.catalog.table(&name, self.environment.connection).ok_or_else(|| no_table(&name))
    }
}

impl Parameter {
    fn of(data_type: Type) -> Parameter {
        Parameter { data_type, column: None, nullable: true }
    }

    fn text() -> Parameter {
        Parameter::of(Kind::NVarchar.into())
    }
}

impl Field {
    fn new(label: &str, data_type: Type) -> Field {
        Field { label: label.to_owned(), data_type, nullable: true, origin: None, parameter: None }
    }
}

fn no_table(name: &Name) -> Error {
    Code::NO_TABLE.error(format_args!("Could not find table/view {name}"))
}

/// An expression that fails with `error` when SQLite evaluates it.
fn raise(error: &Error) -> String {
    format!("hana_fail({}, {})", error.code, Value::text(&error.text).to_literal())
}

fn commas(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
