//! Definitions other than those of a table's contents: schemas, views, indexes and sequences; dropping and renaming.

use super::change::forget_discarded;
use super::{Action, Environment, Translator, layout};
use crate::hana::catalog::{Catalog, ColumnId, Name, Role, Sequence, Source, Table, View};
use crate::hana::error::{Code, Result};

/// The catalog as a statement leaves it, and what must be done to rows once SQLite's tables agree with it.
pub struct Draft {
    pub catalog: Catalog,
    pub steps: Vec<String>,
}

type Definition<'a> = fn(&mut Translator<'a>, &mut Draft) -> Result<()>;

impl<'a> Translator<'a> {
    pub(super) fn definition(&mut self) -> Result<Action> {
        let definitions: [(&str, Definition<'a>); 19] = [
            ("CREATE SCHEMA", Self::create_schema),
            ("CREATE VIEW", Self::create_view),
            ("CREATE SEQUENCE", Self::create_sequence),
            ("CREATE TRIGGER", Self::create_trigger),
            ("CREATE INDEX", |this, draft| this.create_index(Role::Lookup, draft)),
            ("CREATE UNIQUE INDEX", |this, draft| this.create_index(Role::Unique, draft)),
            ("CREATE", Self::create_table),
            ("ALTER TABLE", Self::alter_table),
            ("DROP SCHEMA", Self::drop_schema),
            ("DROP TABLE", Self::drop_table),
            ("DROP VIEW", Self::drop_view),
            ("DROP INDEX", Self::drop_index),
            ("DROP SEQUENCE", Self::drop_sequence),
            ("DROP TRIGGER", Self::drop_trigger),
            ("RENAME TABLE", Self::rename_table),
            ("RENAME COLUMN", Self::rename_column),
            ("TRUNCATE TABLE", Self::truncate),
            ("COMMENT ON TABLE", Self::comment_on_table),
            ("COMMENT ON COLUMN", Self::comment_on_column),
        ];
        let found = definitions.into_iter().find(|(phrase, _)| self.tokens.take(phrase));
        let Some((_, define)) = found.filter(|_| self.parameters.is_empty()) else {
            return Err(self.tokens.unexpected());
        };
        let (before, instance) = (self.environment.catalog, self.environment.instance);
        let mut draft = Draft { catalog: before.clone(), steps: Vec::new() };
        define(self, &mut draft)?;
        let Draft { mut catalog, steps } = draft;
        // A session that ends cannot wait for the write lock, so it leaves its temporary tables to the next definition.
        catalog.drop_tables(|table| table.owner.is_some_and(|owner| instance.presence(owner).is_none()));
        let steps = layout::steps(before, Environment { catalog: &catalog, ..self.environment }, steps);
        Ok(Action::Define { catalog, steps })
    }

    pub(super) fn new_name(&mut self) -> Result<Name> {
        let name = self.object_name()?;
        if !self.environment.catalog.schemas.contains(&name.schema) {
            let code =
                if ["SYS", "PUBLIC"].contains(&name.schema.as_str()) { Code::PRIVILEGE } else { Code::NO_SCHEMA };
            return code.fail(name.schema);
        }
        if name.object.starts_with("_SYS_") || name.object.starts_with("_SAP_") {
            return Code::INVALID_NAME.fail(format_args!("the prefix of {} is reserved", name.object));
        }
        Ok(name)
    }

    pub(super) fn new_relation_name(&mut self, if_taken: Code) -> Result<Name> {
        let (name, catalog) = (self.new_name()?, self.environment.catalog);
        if catalog.table(&name, self.environment.connection).is_some() || catalog.view(&name).is_some() {
            return if_taken.fail(name.object);
        }
        Ok(name)
    }

    pub(super) fn source_since(&self, start: usize) -> Source {
        Source { text: self.tokens.text_since(start).to_owned(), schema: self.environment.schema.to_owned() }
    }

    fn create_schema(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.tokens.name()?;
        if name == "SYS" || draft.catalog.schemas.contains(&name) {
            return Code::DUPLICATE_SCHEMA.fail(name);
        }
        draft.catalog.schemas.push(name);
        Ok(())
    }

    fn drop_schema(&mut self, draft: &mut Draft) -> Result<()> {
        let (schema, catalog) = (self.tokens.name()?, &mut draft.catalog);
        let cascades = self.tokens.take_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE");
        if !catalog.schemas.contains(&schema) {
            return Code::NO_SCHEMA.fail(schema);
        }
        let count = |catalog: &Catalog| catalog.tables.len() + catalog.views.len() + catalog.sequences.len();
        catalog.schemas.retain(|other| *other != schema);
        catalog.drop_tables(|table| table.name.schema == schema);
        catalog.views.retain(|view| view.name.schema != schema);
        catalog.triggers.retain(|trigger| trigger.name.schema != schema);
        catalog.sequences.retain(|sequence| sequence.name.schema != schema);
        if !cascades && count(catalog) < count(self.environment.catalog) {
            return Code::NEEDS_CASCADE.fail(schema);
        }
        Ok(())
    }

    fn create_view(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.new_relation_name(Code::DUPLICATE_VIEW)?;
        let labels = if self.tokens.sees("(") { Some(self.name_list()?) } else { None };
        self.tokens.expect("AS")?;
        let start = self.tokens.position;
        let mut query = self.query()?;
        self.settle_fields(&mut query);
        let labels = labels.unwrap_or_else(|| query.fields.iter().map(|field| field.label.clone()).collect());
        if labels.len() != query.fields.len() {
            return Code::COLUMN_COUNT.fail(name);
        }
        if let Some((_, label)) = labels.iter().enumerate().find(|(index, label)| labels[..*index].contains(label)) {
            return Code::DUPLICATE_COLUMN.fail(label);
        }
        draft.catalog.views.push(View {
            oid: self.environment.instance.new_id(),
            name,
            columns: labels.into_iter().zip(query.fields.iter().map(|field| field.data_type)).collect(),
            source: self.source_since(start),
            uses: self.uses.clone(),
        });
        Ok(())
    }

    fn drop_view(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.object_name()?;
        if draft.catalog.views.extract_if(.., |view| view.name == name).count() == 0 {
            return Code::NO_VIEW.fail(name);
        }
        self.drop_option(&name, false, &mut draft.catalog)
    }

    fn drop_table(&mut self, draft: &mut Draft) -> Result<()> {
        let table = self.existing_table()?;
        draft.catalog.drop_tables(|other| other.oid == table.oid);
        let is_referenced = self.environment.catalog.keys_to(table.oid).next().is_some();
        self.drop_option(&table.name, is_referenced, &mut draft.catalog)
    }

    /// With neither CASCADE nor RESTRICT, dependent views stay and are invalid.
    fn drop_option(&mut self, dropped: &Name, is_referenced: bool, catalog: &mut Catalog) -> Result<()> {
        let Some(option) = self.tokens.take_any(&["CASCADE", "RESTRICT"]) else { return Ok(()) };
        if option == "RESTRICT" && (is_referenced || catalog.views.iter().any(|view| view.uses.contains(dropped))) {
            return Code::RESTRICTED.fail(dropped);
        }
        let mut gone = vec![dropped.clone()];
        while let Some(name) = gone.pop() {
            gone.extend(catalog.views.extract_if(.., |view| view.uses.contains(&name)).map(|view| view.name));
        }
        Ok(())
    }

    fn rename_table(&mut self, draft: &mut Draft) -> Result<()> {
        let mut table = self.existing_table()?.clone();
        self.tokens.expect("TO")?;
        if table.is_unlogged && !table.is_row_store || table.owner.is_some() {
            return Code::NOT_SUPPORTED.fail("renaming a temporary table or a NO LOGGING column table");
        }
        table.name = self.new_relation_name(Code::DUPLICATE_TABLE)?;
        draft.catalog.put(table);
        Ok(())
    }

    /// Reads `[schema.]table.column` into a copy of the table and the column's id.
    fn qualified_column(&mut self) -> Result<(Table, ColumnId)> {
        let table = if self.tokens.is_at(3, ".") {
            self.existing_table()?
        } else {
            let name = Name { schema: self.environment.schema.to_owned(), object: self.tokens.name()? };
            self.environment.catalog.table(&name, self.environment.connection).ok_or_else(|| super::no_table(&name))?
        };
        self.tokens.expect(".")?;
        Ok((table.clone(), table.column(&self.tokens.name()?)?.id))
    }

    fn rename_column(&mut self, draft: &mut Draft) -> Result<()> {
        let (mut table, id) = self.qualified_column()?;
        self.tokens.expect("TO")?;
        let name = self.tokens.name()?;
        if table.column(&name).is_ok() {
            return Code::DUPLICATE_COLUMN.fail(name);
        }
        table.column_mut(id).name = name;
        draft.catalog.put(table);
        Ok(())
    }

    fn comment(&mut self) -> Result<Option<String>> {
        self.tokens.expect("IS")?;
        if self.tokens.take("NULL") { Ok(None) } else { self.tokens.string().map(Some) }
    }

    fn comment_on_table(&mut self, draft: &mut Draft) -> Result<()> {
        let mut table = self.existing_table()?.clone();
        table.comment = self.comment()?;
        draft.catalog.put(table);
        Ok(())
    }

    fn comment_on_column(&mut self, draft: &mut Draft) -> Result<()> {
        let (mut table, id) = self.qualified_column()?;
        table.column_mut(id).comment = self.comment()?;
        draft.catalog.put(table);
        Ok(())
    }

    fn truncate(&mut self, draft: &mut Draft) -> Result<()> {
        let oid = self.existing_table()?.oid;
        draft.steps.extend([format!("DELETE FROM t{oid}"), forget_discarded(oid)]);
        Ok(())
    }

    fn create_index(&mut self, role: Role, draft: &mut Draft) -> Result<()> {
        let name = self.new_name()?;
        self.tokens.expect("ON")?;
        let mut table = self.existing_table()?.clone();
        let mut descending = Vec::new();
        let columns = self.enclosed_list(|this| {
            let id = table.column(&this.tokens.name()?)?.id;
            if this.tokens.take_any(&["ASC", "DESC"]) == Some("DESC") {
                descending.push(id);
            }
            Ok(id)
        })?;
        self.add_index(&mut table, Some(name.object), role, columns)?;
        table.indexes.last_mut().expect("an index was just added").descending = descending;
        draft.catalog.put(table);
        Ok(())
    }

    fn drop_index(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.object_name()?;
        let mut tables = draft.catalog.tables.iter_mut().filter(|table| table.name.schema == name.schema);
        match tables.find(|table| table.indexes.iter().any(|index| index.name == name.object)) {
            Some(table) => self.drop_constraint(table, &name.object),
            None => Code::NO_INDEX.fail(name),
        }
    }

    fn create_sequence(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.new_name()?;
        if draft.catalog.sequences.iter().any(|sequence| sequence.name == name) {
            return Code::DUPLICATE_SEQUENCE.fail(name);
        }
        draft.catalog.sequences.push(Sequence { name, counter: self.counter()? });
        Ok(())
    }

    fn drop_sequence(&mut self, draft: &mut Draft) -> Result<()> {
        let name = self.object_name()?;
        self.tokens.take_any(&["CASCADE", "RESTRICT"]);
        match draft.catalog.sequences.extract_if(.., |sequence| sequence.name == name).count() {
            0 => Code::NO_SEQUENCE.fail(name),
            _ => Ok(()),
        }
    }
}
