//! CREATE TABLE, and constraints.

use super::change::insertion;
use super::column::add_column;
use super::objects::Draft;
use super::scope::Relation;
use super::{Step, Translator, no_table};
use crate::hana::catalog::{ColumnId, ForeignKey, Formula, Generation, Index, Partitioning, Role, Table};
use crate::hana::error::{Code, Result};
use crate::hana::value::{MAX_LENGTH, calendar};

const CONSTRAINT_STARTS: [&str; 5] = ["CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK"];

impl Translator<'_> {
    pub(super) fn create_table(&mut self, draft: &mut Draft) -> Result<()> {
        let is_temporary = self.tokens.take("LOCAL TEMPORARY");
        let store = self.tokens.take_any(&["COLUMN", "ROW"]);
        self.tokens.expect("TABLE")?;
        let name = self.new_relation_name(Code::DUPLICATE_TABLE)?;
        if is_temporary != name.object.starts_with('#') {
            return Code::SYNTAX.fail("the names of local temporary tables, and no others, start with #");
        }
        let mut table = Table {
            oid: self.environment.instance.new_id(),
            name,
            is_row_store: store.map_or(is_temporary, |store| store == "ROW"),
            is_unlogged: is_temporary,
            owner: is_temporary.then_some(self.environment.connection),
            created: calendar::now(),
            ..Table::default()
        };
        if self.tokens.take("LIKE") {
            self.copy_definition(&mut table, draft)?;
        } else if self.tokens.take("AS") {
            self.define_by_query(&mut table, draft)?;
        } else {
            self.enclosed_list(|this| match this.sees_constraint() {
                true => this.constraint(&mut table, None).map(drop),
                false => this.new_column(&mut table).map(drop),
            })?;
        }
        self.table_options(&mut table)?;
        if is_temporary && !table.is_row_store && table.primary_key().is_some() {
            return Code::NOT_SUPPORTED.fail("a primary key on a local temporary column table");
        }
        draft.catalog.put(table);
        Ok(())
    }

    fn copy_definition(&mut self, table: &mut Table, draft: &mut Draft) -> Result<()> {
        let (model, instance) = (self.existing_table()?, self.environment.instance);
        table.columns.clone_from(&model.columns);
        table.dropped_columns.clone_from(&model.dropped_columns);
        for column in &mut table.columns {
            if let Some(Generation::Identity { counter, .. }) = &mut column.generation {
                counter.oid = instance.new_id();
            }
        }
        for index in model.indexes.iter().filter(|_| table.owner.is_none()).collect::<Vec<_>>() {
            self.add_index(table, None, index.role, index.columns.clone())?;
        }
        if self.tokens.take_any(&["WITH DATA", "WITH NO DATA"]) == Some("WITH DATA") {
            let stored = model.columns.iter().filter(|column| !column.is_computed());
            let (into, values) =
                insertion(table, &stored.map(|column| (column.id, format!("c{}", column.id))).collect());
            draft.steps.push(format!("{into} SELECT {values} FROM t{}", model.oid));
        }
        Ok(())
    }

    fn define_by_query(&mut self, table: &mut Table, draft: &mut Draft) -> Result<()> {
        let mut query = self.enclosed(Self::query)?;
        self.settle_fields(&mut query);
        for field in &query.fields {
            let mut data_type = field.data_type;
            if !data_type.is_lob() {
                data_type.length = data_type.length.min(MAX_LENGTH);
            }
            let id = add_column(table, field.label.clone(), data_type)?;
            table.column_mut(id).nullable = field.nullable;
        }
        if self.tokens.take_any(&["WITH DATA", "WITH NO DATA"]) != Some("WITH NO DATA") {
            let columns: Vec<_> = table.columns.iter().collect();
            let (into, values) =
                insertion(table, &self.assign(&columns, query.columns().into_iter().map(Some).collect())?);
            draft.steps.push(format!("{into} SELECT {values} FROM ({})", query.sql));
            for step in self.carry_discarded(query.whole_table, table.oid) {
                if let Step::Silent(sql) = step {
                    draft.steps.push(sql);
                }
            }
        }
        Ok(())
    }

    fn table_options(&mut self, table: &mut Table) -> Result<()> {
        loop {
            if let Some(logging) = self.tokens.take_any(&["LOGGING", "NO LOGGING"]) {
                table.is_unlogged = logging == "NO LOGGING";
            } else if self.tokens.take("COMMENT") {
                table.comment = Some(self.tokens.string()?);
            } else if self.tokens.take("PARTITION BY") {
                table.partitioning = Some(self.partitioning(table)?);
            } else if self.tokens.take_any(&["AUTO MERGE", "NO AUTO MERGE"]).is_none() {
                return Ok(());
            }
        }
    }

    fn partitioning(&mut self, table: &Table) -> Result<Partitioning> {
        let by_hash = self.tokens.expect_any(&["HASH", "ROUNDROBIN"])? == "HASH";
        let columns = if by_hash { self.column_ids(table)? } else { Vec::new() };
        self.tokens.expect("PARTITIONS")?;
        let count = self.tokens.unsigned()?;
        let suits_key =
            table.primary_key().is_none_or(|key| by_hash && columns.iter().all(|id| key.columns.contains(id)));
        if table.is_row_store || count == 0 || !suits_key {
            return Code::NOT_SUPPORTED
                .fail("only a column table has partitions, by columns of its primary key if it has one");
        }
        Ok(Partitioning { columns, count })
    }

    fn column_ids(&mut self, table: &Table) -> Result<Vec<ColumnId>> {
        self.name_list()?.iter().map(|name| Ok(table.column(name)?.id)).collect()
    }

    pub(super) fn sees_constraint(&self) -> bool {
        CONSTRAINT_STARTS.iter().any(|start| self.tokens.sees(start))
    }

    /// Adds the constraint that comes next, if one does. `column` is the one whose definition it is part of.
    pub(super) fn constraint(&mut self, table: &mut Table, column: Option<ColumnId>) -> Result<bool> {
        let name = if self.tokens.take("CONSTRAINT") { Some(self.tokens.name()?) } else { None };
        let columns = |this: &mut Self, table: &Table| column.map_or_else(|| this.column_ids(table), |id| Ok(vec![id]));
        if let Some(phrase) = self.tokens.take_any(&["PRIMARY KEY", "UNIQUE"]) {
            self.tokens.take_any(&["INVERTED VALUE", "INVERTED HASH", "INVERTED INDIVIDUAL", "BTREE", "CPBTREE"]);
            let columns = columns(self, table)?;
            self.add_index(table, name, if phrase == "UNIQUE" { Role::Unique } else { Role::PrimaryKey }, columns)?;
        } else if column.is_some() && self.tokens.sees("REFERENCES")
            || column.is_none() && self.tokens.take("FOREIGN KEY")
        {
            let columns = columns(self, table)?;
            let name = self.constraint_name(table, name)?;
            let key = self.foreign_key(table, name, columns)?;
            table.foreign_keys.push(key);
        } else if self.tokens.take("CHECK") {
            let start = self.tokens.position;
            let sql = self.within(vec![Relation::of_table(table, "")], Self::condition)?;
            let formula = Formula { shown: self.tokens.text_since(start).to_owned(), sql };
            table.checks.push((self.constraint_name(table, name)?, formula));
        } else {
            return if name.is_some() { Err(self.tokens.unexpected()) } else { Ok(false) };
        }
        Ok(true)
    }

    /// Indexes and constraints share one set of names in a schema.
    fn constraint_name(&self, table: &Table, given: Option<String>) -> Result<String> {
        let Some(name) = given else { return Ok(format!("_SYS_CONSTRAINT_{}_#0", self.environment.instance.new_id())) };
        let others = self.environment.catalog.tables.iter();
        let others = others
            .filter(|other| other.name.schema == table.name.schema && other.oid != table.oid && other.owner.is_none());
        let is_taken = others.chain([table]).any(|table| {
            table.indexes.iter().any(|index| index.name == name)
                || table.foreign_keys.iter().any(|key| key.name == name)
                || table.checks.iter().any(|(check, _)| *check == name)
        });
        if is_taken { Code::DUPLICATE_INDEX.fail(name) } else { Ok(name) }
    }

    pub(super) fn add_index(
        &self,
        table: &mut Table,
        name: Option<String>,
        role: Role,
        columns: Vec<ColumnId>,
    ) -> Result<()> {
        if role == Role::PrimaryKey && table.primary_key().is_some() {
            return Code::SECOND_PRIMARY_KEY.fail(&table.name);
        }
        for (position, id) in columns.iter().enumerate() {
            let column = table.column_mut(*id);
            if column.data_type.is_lob() {
                return Code::LOB_INDEX.fail(&column.name);
            }
            if columns[..position].contains(id) {
                return Code::DUPLICATE_COLUMN.fail(&column.name);
            }
            column.nullable &= role != Role::PrimaryKey;
        }
        if table.indexes.iter().any(|index| index.columns == columns && (index.role == role || role == Role::Lookup)) {
            return Code::NO_INDEX.fail("column list already indexed");
        }
        let oid = self.environment.instance.new_id();
        let name = match (name, role) {
            (None, Role::PrimaryKey) => format!("_SYS_TREE_CS_#{oid}_#0_#P0"),
            (name, _) => self.constraint_name(table, name)?,
        };
        table.indexes.push(Index { oid, name, role, columns, descending: Vec::new() });
        Ok(())
    }

    fn foreign_key(&mut self, table: &Table, name: String, columns: Vec<ColumnId>) -> Result<ForeignKey> {
        self.tokens.expect("REFERENCES")?;
        let parent_name = self.object_name()?;
        let parent = match parent_name == table.name {
            true => table,
            false => self
                .environment
                .catalog
                .table(&parent_name, self.environment.connection)
                .ok_or_else(|| no_table(&parent_name))?,
        };
        let parent_columns = match self.tokens.sees("(") {
            true => self.column_ids(parent)?,
            false => parent.primary_key().ok_or_else(|| Code::NO_PRIMARY_KEY.error(&parent.name))?.columns.clone(),
        };
        if parent_columns.len() != columns.len() {
            return Code::KEY_WIDTH.fail(&parent.name);
        }
        if parent.key_over(&parent_columns).is_none() {
            return Code::NO_MATCHING_KEY.fail(&parent.name);
        }
        for (child, referenced) in columns.iter().zip(&parent_columns) {
            let (child, referenced) = (table.column_by_id(*child), parent.column_by_id(*referenced));
            if child.data_type.is_lob() || child.data_type.family() != referenced.data_type.family() {
                return Code::INCONSISTENT_TYPE
                    .fail(format_args!("{} cannot refer to {}", child.name, referenced.name));
            }
        }
        let (mut on_update, mut on_delete) = ("RESTRICT", "RESTRICT");
        while let Some(event) = self.tokens.take_any(&["ON UPDATE", "ON DELETE"]) {
            let rule = if event == "ON UPDATE" { &mut on_update } else { &mut on_delete };
            *rule = self.tokens.expect_any(&["CASCADE", "RESTRICT", "SET NULL", "SET DEFAULT"])?;
        }
        let (on_update, on_delete) = (on_update.to_owned(), on_delete.to_owned());
        Ok(ForeignKey { name, columns, parent: parent.oid, parent_columns, on_update, on_delete })
    }
}
