//! INSERT, UPSERT, UPDATE and DELETE.

use super::expression::Expression;
use super::predicate::members;
use super::scope::Relation;
use super::{Change, Environment, Parameter, Step, Translator, Verb, commas, no_table};
use crate::hana::catalog::{Column, ColumnId, Generation, Oid, Table, stored_names};
use crate::hana::error::{Code, Result};
use crate::hana::value::Kind;

/// Columns, each with the SQL of its new value.
pub type Assignments = Vec<(ColumnId, String)>;

impl Change {
    pub(super) fn new(verb: Verb, steps: Vec<Step>) -> Change {
        Change { verb, steps, orphans_children: verb == Verb::Delete, appends_to: None }
    }
}

impl<'a> Translator<'a> {
    pub(super) fn change(&mut self) -> Result<Option<Change>> {
        Ok(Some(
            match self.tokens.take_any(&["INSERT INTO", "UPSERT", "REPLACE", "UPDATE", "DELETE FROM", "MERGE INTO"]) {
                None => return Ok(None),
                Some("INSERT INTO") => self.insert(false)?,
                Some("UPDATE") => self.update()?,
                Some("DELETE FROM") => self.delete()?,
                Some("MERGE INTO") => self.merge()?,
                Some(_) => self.insert(true)?,
            },
        ))
    }

    pub(super) fn target(&mut self) -> Result<&'a Table> {
        let (name, catalog) = (self.object_name()?, self.environment.catalog);
        if catalog.view(&name).is_some() {
            return Code::VIEW_NOT_WRITABLE.fail(name);
        }
        let table = catalog.table(&name, self.environment.connection).ok_or_else(|| no_table(&name))?;
        if self.is_trigger_on(table) {
            return Code::NOT_SUPPORTED.fail("a trigger cannot modify its subject table");
        }
        Ok(table)
    }

    /// SQLite allows no alias here inside a trigger, so the target always goes by its stored name.
    pub(super) fn target_relation(&mut self, table: &Table) -> Result<Relation> {
        Ok(Relation::of_table(table, &format!("t{}.", table.oid)).aliased(self.alias()?))
    }

    /// The listed columns, or all if there is no list.
    pub(super) fn target_columns<'t>(&mut self, table: &'t Table) -> Result<Vec<&'t Column>> {
        if !self.tokens.sees("(") || self.tokens.sees("( SELECT") {
            return Ok(table.columns.iter().filter(|column| column.is_writable()).collect());
        }
        self.name_list()?.iter().map(|name| table.column(name)).collect()
    }

    pub(super) fn value_row(&mut self) -> Result<Vec<Option<Expression>>> {
        self.enclosed_list(|this| if this.tokens.take("DEFAULT") { Ok(None) } else { this.value().map(Some) })
    }

    /// A value of `None` asks for the column's default.
    pub(super) fn assign(&mut self, columns: &[&Column], values: Vec<Option<Expression>>) -> Result<Assignments> {
        if values.len() != columns.len() {
            let code = if values.len() > columns.len() { Code::TOO_MANY_VALUES } else { Code::TOO_FEW_VALUES };
            return code.fail(format_args!("{} values for {} columns", values.len(), columns.len()));
        }
        let mut assignments = Assignments::new();
        for (column, value) in columns.iter().zip(values) {
            if assignments.iter().any(|(id, _)| *id == column.id) {
                return Code::DUPLICATE_COLUMN.fail(&column.name);
            }
            let Some(value) = value else {
                assignments.push((column.id, default_value(column).unwrap_or("NULL".to_owned())));
                continue;
            };
            if !column.is_writable() {
                return Code::GENERATED.fail(&column.name);
            }
            if let Some(index) = value.parameter {
                let (data_type, nullable) = (column.data_type, column.nullable);
                self.parameters[index].get_or_insert(Parameter {
                    data_type,
                    column: Some(column.name.clone()),
                    nullable,
                });
            }
            assignments.push((column.id, self.coerce_for(value, column.data_type, Some(&column.name))?));
        }
        Ok(assignments)
    }

    fn insert(&mut self, replaces: bool) -> Result<Change> {
        let table = self.target()?;
        let columns = self.target_columns(table)?;
        let ignores_identity = !replaces && self.tokens.take("OVERRIDING USER VALUE");
        let is_overriding = ignores_identity || !replaces && self.tokens.take("OVERRIDING SYSTEM VALUE");
        let (mut values, source) = if !is_overriding && self.tokens.take("VALUES") {
            (self.value_row()?, None)
        } else {
            let query = self.query()?;
            (query.columns().into_iter().map(Some).collect(), Some(query))
        };
        for (column, value) in columns.iter().zip(&mut values) {
            value.take_if(|_| ignores_identity && matches!(column.generation, Some(Generation::Identity { .. })));
        }
        let given = self.assign(&columns, values)?;
        let by_key = replaces && (source.is_some() || self.tokens.take("WITH PRIMARY KEY"));
        let (into, values) = insertion(table, &given);
        let guard = self.guard();

        if replaces && !by_key {
            let filter = self.within(vec![Relation::of_table(table, &format!("t{}.", table.oid))], Self::filter)?;
            let update = format!("UPDATE t{} SET {} WHERE {filter}", table.oid, set_list(&given));
            let insert = format!("{into} SELECT {values} WHERE {guard} AND changes() = 0");
            return Ok(Change::new(Verb::Update, vec![Step::Counted(update), Step::Counted(insert)]));
        }
        let mut sql = match &source {
            Some(query) => format!("{into} SELECT {values} FROM ({}) WHERE {guard}", query.sql),
            None if self.trigger.is_some() => format!("{into} SELECT {values} WHERE {guard}"),
            None => format!("{into} VALUES ({values})"),
        };
        match table.primary_key() {
            Some(key) if by_key => {
                if !key.columns.iter().all(|id| given.iter().any(|(assigned, _)| assigned == id)) {
                    return Code::NOT_SUPPORTED.fail("UPSERT needs a value for every column of the primary key");
                }
                let updates = commas(given.iter().map(|(id, _)| format!("c{id} = excluded.c{id}")));
                sql += &format!(" ON CONFLICT ({}) DO UPDATE SET {updates}", stored_names(&key.columns));
            }
            None if by_key && source.is_none() => {
                return Code::NOT_SUPPORTED.fail(format_args!("{} has no primary key", table.name));
            }
            _ => {}
        }
        let mut change = Change::new(if replaces { Verb::Update } else { Verb::Insert }, vec![Step::Counted(sql)]);
        change.appends_to = Some(table.oid).filter(|_| !replaces && source.is_none());
        change.steps.extend(self.carry_discarded(source.and_then(|query| query.whole_table), table.oid));
        Ok(change)
    }

    fn update(&mut self) -> Result<Change> {
        let table = self.target()?;
        let relation = self.target_relation(table)?;
        self.within(vec![relation], |this| {
            let assignments = this.set_clause(table)?;
            let sql = format!("UPDATE t{} SET {} WHERE {}", table.oid, set_list(&assignments), this.filter()?);
            let orphans_children = this.changes_referenced_key(table, &assignments);
            Ok(Change { orphans_children, ..Change::new(Verb::Update, vec![Step::Counted(sql)]) })
        })
    }

    pub(super) fn changes_referenced_key(&self, table: &Table, assignments: &Assignments) -> bool {
        let mut keys = self.environment.catalog.keys_to(table.oid);
        keys.any(|key| assignments.iter().any(|(id, _)| key.parent_columns.contains(id)))
    }

    pub(super) fn set_clause(&mut self, table: &Table) -> Result<Assignments> {
        self.tokens.expect("SET")?;
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        self.list(|this| {
            let target = |this: &mut Self| {
                let mut name = this.tokens.name()?;
                if this.tokens.take(".") {
                    let qualifier = std::mem::replace(&mut name, this.tokens.name()?);
                    this.column(&[qualifier], &name)?;
                }
                table.column(&name)
            };
            columns.extend(if this.tokens.sees("(") { this.enclosed_list(target)? } else { vec![target(this)?] });
            this.tokens.expect("=")?;
            if this.tokens.take("DEFAULT") {
                values.push(None);
                return Ok(());
            }
            for value in members(this.operation(0)?) {
                values.push(Some(this.require_value(value)?));
            }
            Ok(())
        })?;
        self.assign(&columns, values)
    }

    fn delete(&mut self) -> Result<Change> {
        let table = self.target()?;
        let relation = self.target_relation(table)?;
        let takes_all = !self.tokens.sees("WHERE");
        let filter = self.within(vec![relation], Self::filter)?;
        let mut steps = vec![Step::Counted(format!("DELETE FROM t{} WHERE {filter}", table.oid))];
        if takes_all && self.tracks_discarded() {
            steps.push(Step::Tally(format!("SELECT {}", discarded_rows(table.oid, self.environment))));
            steps.push(Step::Silent(forget_discarded(table.oid)));
        }
        Ok(Change::new(Verb::Delete, steps))
    }

    fn filter(&mut self) -> Result<String> {
        if self.tokens.take("WHERE") {
            Ok(format!("{} AND {}", self.guard(), self.condition()?))
        } else {
            Ok(self.guard())
        }
    }

    fn tracks_discarded(&self) -> bool {
        self.environment.instance.discards && self.trigger.is_none()
    }

    /// Steps that count the discarded rows of `source` as copied to `target`.
    pub(super) fn carry_discarded(&self, source: Option<Oid>, target: Oid) -> Vec<Step> {
        let Some(source) = source.filter(|_| self.tracks_discarded()) else { return Vec::new() };
        let count = discarded_rows(source, self.environment);
        vec![
            Step::Tally(format!("SELECT {count}")),
            Step::Silent(format!("INSERT INTO discarded SELECT {target}, {count}")),
        ]
    }
}

pub fn discarded_rows(table: Oid, environment: Environment<'_>) -> String {
    let unrecorded = environment.discarded.get(&table).unwrap_or(&0);
    format!("(SELECT ifnull(sum(row_count), 0) + {unrecorded} FROM discarded WHERE table_oid = {table})")
}

pub fn forget_discarded(table: Oid) -> String {
    format!("DELETE FROM discarded WHERE table_oid = {table}")
}

pub fn default_value(column: &Column) -> Option<String> {
    let Some(Generation::Identity { counter, .. }) = column.generation else {
        return column.default.as_ref().map(|default| default.sql.clone());
    };
    Some(Expression::apply("CONVERT", column.data_type, &[Expression::new(counter.next_sql(), Kind::BigInt)]).sql)
}

/// The start of an INSERT, and the values for it: those given, and defaults for the other columns.
pub fn insertion(table: &Table, given: &Assignments) -> (String, String) {
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for column in table.columns.iter().filter(|column| !column.is_computed()) {
        let value = match (given.iter().find(|(id, _)| *id == column.id), &column.generation) {
            (Some((_, value)), Some(Generation::Identity { counter, .. })) => Some(counter.pass_sql(value)),
            (Some((_, value)), _) => Some(value.clone()),
            (None, _) => default_value(column),
        };
        if let Some(value) = value {
            columns.push(column.id);
            values.push(value);
        }
    }
    (format!("INSERT INTO t{} ({})", table.oid, stored_names(&columns)), commas(values))
}

pub fn set_list(assignments: &Assignments) -> String {
    commas(assignments.iter().map(|(id, value)| format!("c{id} = {value}")))
}
