//! Row-level triggers.

use super::expression::Expression;
use super::objects::Draft;
use super::{Environment, Step, Translator, raise};
use crate::hana::catalog::{Table, Trigger, stored_names};
use crate::hana::error::{Code, Result};

/// What is known inside a trigger's body.
pub struct Body {
    table: Table,
    /// Each transition variable, with `NEW` or `OLD`.
    rows: Vec<(String, &'static str)>,
    event: &'static str,
    /// The conditions of the IF statements around the present one.
    guards: Vec<String>,
}

/// SQLite's triggers for one of HANA's. One that no longer translates fails when it fires.
pub fn definitions(trigger: &Trigger, environment: Environment<'_>) -> Vec<String> {
    let definition = |(index, event): (usize, &String)| {
        let translated = Translator::of_source(&trigger.source, environment).and_then(|mut translator| {
            translator.tokens.expect("CREATE TRIGGER")?;
            translator.object_name()?;
            translator.trigger_definition(environment.catalog.table_by_oid(trigger.table), index)
        });
        let (columns, body) = match translated {
            Ok(translated) => (translated.columns, translated.body),
            Err(error) => (String::new(), format!("SELECT {};", raise(&error))),
        };
        let Trigger { oid, time, table, .. } = trigger;
        format!("CREATE TRIGGER g{oid}_{event} {time} {event}{columns} ON t{table} BEGIN {body} END")
    };
    trigger.events.iter().enumerate().map(definition).collect()
}

struct Translated {
    table: Table,
    time: &'static str,
    events: Vec<&'static str>,
    /// The `OF` clause of an update trigger.
    columns: String,
    body: String,
}

impl Translator<'_> {
    pub(super) fn create_trigger(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.new_name()?;
        if draft.catalog.triggers.iter().any(|trigger| trigger.name == name) {
            return Code::DUPLICATE_TRIGGER.fail(name);
        }
        let Translated { table, time, events, .. } = self.trigger_definition(None, 0)?;
        draft.catalog.triggers.push(Trigger {
            oid: self.environment.instance.new_id(),
            name,
            table: table.oid,
            time: time.to_owned(),
            events: events.into_iter().map(str::to_owned).collect(),
            source: self.source_since(0),
        });
        Ok(())
    }

    pub(super) fn drop_trigger(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.object_name()?;
        match draft.catalog.triggers.extract_if(.., |trigger| trigger.name == name).count() {
            0 => Code::NO_TRIGGER.fail(name),
            _ => Ok(()),
        }
    }

    /// Translates for the event at `event_index`. A known `subject` may have been renamed since.
    fn trigger_definition(&mut self, subject: Option<&Table>, event_index: usize) -> Result<Translated> {
        let time = self.tokens.expect_any(&["BEFORE", "AFTER"])?;
        let (mut events, mut watched) = (Vec::new(), Vec::new());
        while events.is_empty() || self.tokens.take("OR") {
            events.push(self.tokens.expect_any(&["INSERT", "UPDATE", "DELETE"])?);
            if events.ends_with(&["UPDATE"]) && self.tokens.take("OF") {
                watched = self.list(|this| this.tokens.name())?;
            }
        }
        self.tokens.expect("ON")?;
        let table = match subject {
            Some(table) => self.object_name().map(|_| table)?,
            None => self.existing_table()?,
        };
        let event = events[event_index];
        let watched: Vec<_> = watched.iter().map(|name| Ok(table.column(name)?.id)).collect::<Result<_>>()?;
        let columns = if watched.is_empty() || event != "UPDATE" {
            String::new()
        } else {
            format!(" OF {}", stored_names(&watched))
        };
        let rows = if self.tokens.take("REFERENCING") { self.transition_variables(&events)? } else { Vec::new() };
        if self.tokens.sees("FOR EACH STATEMENT") {
            return Code::NOT_SUPPORTED.fail("the stand-in has only row-level triggers");
        }
        self.tokens.take("FOR EACH ROW");
        self.tokens.expect("BEGIN")?;
        self.trigger = Some(Body { table: table.clone(), rows, event, guards: Vec::new() });
        let body = format!("SELECT 1; {}", self.trigger_statements()?);
        self.tokens.expect("END")?;
        Ok(Translated { table: table.clone(), time, events, columns, body })
    }

    fn transition_variables(&mut self, events: &[&str]) -> Result<Vec<(String, &'static str)>> {
        let mut rows = Vec::new();
        while rows.is_empty() || self.tokens.take(",") || self.tokens.sees("NEW") || self.tokens.sees("OLD") {
            let age = self.tokens.expect_any(&["NEW", "OLD"])?;
            if events.iter().all(|event| lacks_row(event, age)) {
                return Code::NOT_SUPPORTED.fail(format_args!("{} has no {age} row", events[0]));
            }
            self.tokens.expect("ROW")?;
            self.tokens.take("AS");
            rows.push((self.tokens.name()?, age));
        }
        Ok(rows)
    }

    fn trigger_statements(&mut self) -> Result<String> {
        let mut sql = String::new();
        while !["END", "ELSE", "ELSEIF"].iter().any(|word| self.tokens.sees(word)) {
            if self.tokens.take("IF") {
                sql += &self.branches()?;
                self.tokens.expect("END IF")?;
            } else if self.tokens.sees("MERGE") {
                return Code::NOT_SUPPORTED.fail("the stand-in has no MERGE in triggers");
            } else {
                for step in self.change()?.ok_or_else(|| self.tokens.unexpected())?.steps {
                    let (Step::Counted(step) | Step::Silent(step) | Step::Tally(step)) = step;
                    sql += &format!("{step}; ");
                }
            }
            self.tokens.expect(";")?;
        }
        Ok(sql)
    }

    /// SQLite's triggers cannot branch, so each statement gets the condition as a filter.
    fn branches(&mut self) -> Result<String> {
        let condition = self.condition()?;
        self.tokens.expect("THEN")?;
        let taken = self.guarded(condition.clone(), Self::trigger_statements)?;
        let otherwise = match self.tokens.take_any(&["ELSEIF", "ELSE"]) {
            Some("ELSEIF") => Self::branches,
            Some(_) => Self::trigger_statements,
            None => return Ok(taken),
        };
        Ok(taken + &self.guarded(format!("({condition} IS NOT TRUE)"), otherwise)?)
    }

    fn guarded(&mut self, guard: String, statements: fn(&mut Self) -> Result<String>) -> Result<String> {
        self.trigger.iter_mut().for_each(|body| body.guards.push(guard.clone()));
        let sql = statements(self);
        self.trigger.iter_mut().for_each(|body| drop(body.guards.pop()));
        sql
    }

    pub(super) fn is_trigger_on(&self, table: &Table) -> bool {
        self.trigger.as_ref().is_some_and(|body| body.table.oid == table.oid)
    }

    /// The condition under which the present statement runs.
    pub(super) fn guard(&self) -> String {
        self.trigger
            .iter()
            .flat_map(|body| &body.guards)
            .fold("1".to_owned(), |all, guard| format!("{all} AND {guard}"))
    }

    /// `:row.column`.
    pub(super) fn trigger_variable(&mut self) -> Result<Expression> {
        let Some(body) = &self.trigger else { return Err(self.tokens.unexpected()) };
        self.tokens.expect(":")?;
        let variable = self.tokens.name()?;
        let (_, age) =
            body.rows.iter().find(|(name, _)| *name == variable).ok_or_else(|| Code::INVALID_NAME.error(&variable))?;
        self.tokens.expect(".")?;
        let column = body.table.column(&self.tokens.name()?)?;
        let sql = if lacks_row(body.event, age) { "NULL".to_owned() } else { format!("{age}.c{}", column.id) };
        Ok(Expression::new(sql, column.data_type))
    }
}

fn lacks_row(event: &str, age: &str) -> bool {
    matches!((event, age), ("INSERT", "OLD") | ("DELETE", "NEW"))
}
