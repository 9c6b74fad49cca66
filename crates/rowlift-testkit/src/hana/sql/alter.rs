//! ALTER TABLE.

use super::change::default_value;
use super::expression::Expression;
use super::objects::Draft;
use super::{Translator, raise};
use crate::hana::catalog::{Role, Table};
use crate::hana::error::{Code, Result};
use crate::hana::value::Family;

impl Translator<'_> {
    pub(super) fn alter_table(&mut self, draft: &mut Draft) -> Result<()> {
        let before = self.existing_table()?;
        let mut table = before.clone();
        match self.tokens.expect_any(&["ADD", "ALTER", "DROP PRIMARY KEY", "DROP CONSTRAINT", "DROP"])? {
            "ADD" if self.sees_constraint() => drop(self.constraint(&mut table, None)?),
            "ADD" => {
                for id in self.enclosed_list(|this| this.new_column(&mut table))? {
                    let column = table.column_by_id(id);
                    if !column.is_computed() {
                        let value = default_value(column).unwrap_or("NULL".to_owned());
                        draft.steps.push(format!("UPDATE t{} SET c{id} = {value}", table.oid));
                    }
                }
            }
            "ALTER" => drop(self.enclosed_list(|this| this.alter_column(&mut table, draft))?),
            "DROP PRIMARY KEY" => {
                let key = table.primary_key().ok_or_else(|| Code::NO_OBJECT.error("the table has no primary key"))?;
                let name = key.name.clone();
                self.drop_constraint(&mut table, &name)?;
            }
            "DROP CONSTRAINT" => {
                let name = self.tokens.name()?;
                self.drop_constraint(&mut table, &name)?;
            }
            _ => self.name_list()?.iter().try_for_each(|name| self.drop_column(&mut table, name))?,
        }
        draft.steps.extend(checks_of_existing_rows(before, &table));
        draft.catalog.put(table);
        Ok(())
    }

    fn alter_column(&mut self, table: &mut Table, draft: &mut Draft) -> Result<()> {
        let before = table.column(&self.tokens.name()?)?.clone();
        let (id, old, new) = (before.id, before.data_type, self.data_type()?);
        if before.generation.is_some() {
            return Code::NOT_SUPPORTED.fail(format_args!("cannot alter the generated column {}", before.name));
        }
        let shortens = old.family() == new.family()
            && match new.family() {
                Family::Text | Family::Binary => new.length < old.length,
                _ => new.kind == old.kind && (new.scale < old.scale || new.length - new.scale < old.length - old.scale),
            };
        if shortens {
            return Code::NOT_SUPPORTED.fail(format_args!("cannot shorten the field length of {}", before.name));
        }
        if new.is_lob() && table.indexes.iter().any(|index| index.columns.contains(&id)) {
            return Code::LOB_INDEX.fail(&before.name);
        }
        let column = table.column_mut(id);
        column.data_type = new;
        if let Some(default) = &mut column.default {
            default.sql = self.coerce(Expression::new(default.sql.clone(), old), new)?;
        }
        self.column_options(table, id)?;
        if table.column_by_id(id).nullable && table.primary_key().is_some_and(|key| key.columns.contains(&id)) {
            return Code::NOT_SUPPORTED.fail(format_args!("{} is part of the primary key", before.name));
        }
        if !new.holds(old) {
            let converted = self.coerce_for(Expression::new(format!("c{id}"), old), new, Some(&before.name))?;
            draft.steps.push(format!("UPDATE t{} SET c{id} = {converted}", table.oid));
        }
        Ok(())
    }

    pub(super) fn drop_constraint(&self, table: &mut Table, name: &str) -> Result<()> {
        let count = |table: &Table| table.indexes.len() + table.foreign_keys.len() + table.checks.len();
        let count_before = count(table);
        table.indexes.retain(|index| index.name != name);
        table.foreign_keys.retain(|key| key.name != name);
        table.checks.retain(|(check, _)| check != name);
        if count(table) == count_before {
            return Code::NO_OBJECT.fail(name);
        }
        if self.environment.catalog.keys_to(table.oid).any(|key| table.key_over(&key.parent_columns).is_none()) {
            return Code::NOT_SUPPORTED.fail(format_args!("a foreign key refers to {name}"));
        }
        Ok(())
    }

    fn drop_column(&self, table: &mut Table, name: &str) -> Result<()> {
        let id = table.column(name)?.id;
        if table.columns.len() == 1 {
            return Code::LAST_COLUMN.fail(&table.name);
        }
        let is_needed = table.indexes.iter().any(|index| index.role == Role::PrimaryKey && index.columns.contains(&id))
            || table.partitioning.as_ref().is_some_and(|by| by.columns.contains(&id))
            || self.environment.catalog.keys_to(table.oid).any(|key| key.parent_columns.contains(&id));
        if is_needed {
            return Code::NOT_SUPPORTED.fail(format_args!("cannot drop the key column {name}"));
        }
        table.indexes.retain(|index| !index.columns.contains(&id));
        table.foreign_keys.retain(|key| !key.columns.contains(&id));
        table.dropped_columns.extend(table.columns.extract_if(.., |column| column.id == id));
        Ok(())
    }
}

/// SQLite checks the rows that are already there only against a new index.
fn checks_of_existing_rows(before: &Table, after: &Table) -> Vec<String> {
    let refuse = |code: Code, name: &str, rows: String| {
        format!("SELECT {} FROM t{} AS child WHERE {rows}", raise(&code.error(name)), after.oid)
    };
    let mut checks = Vec::new();
    for column in after.columns.iter().filter(|column| !column.nullable) {
        if before.column(&column.name).is_ok_and(|column| column.nullable) {
            // SQLite would answer `IS NULL` from the new definition, without looking.
            checks.push(refuse(Code::NULL_VALUE, &column.name, format!("typeof(c{}) = 'null'", column.id)));
        }
    }
    for key in after.foreign_keys.iter().skip(before.foreign_keys.len()) {
        let pairs = key.columns.iter().zip(&key.parent_columns);
        let matching: String = pairs.map(|(child, parent)| format!(" AND parent.c{parent} = child.c{child}")).collect();
        let complete: String = key.columns.iter().map(|id| format!("c{id} IS NOT NULL AND ")).collect();
        let orphans = format!("{complete}NOT EXISTS (SELECT 1 FROM t{} AS parent WHERE 1{matching})", key.parent);
        checks.push(refuse(Code::NO_PARENT, &key.name, orphans));
    }
    for (name, condition) in after.checks.iter().skip(before.checks.len()) {
        checks.push(refuse(Code::CHECK, name, format!("NOT {}", condition.sql)));
    }
    checks
}
