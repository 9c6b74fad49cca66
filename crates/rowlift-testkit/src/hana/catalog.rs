//! The definitions of schemas, tables and other objects.
//!
//! SQLite knows tables and columns only by number, as `t7` and `c2`, because its own names ignore case.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hana::error::{Code, Error, Result};
use crate::hana::value::Type;

pub type Oid = i64;
pub type ColumnId = usize;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub schemas: Vec<String>,
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    pub triggers: Vec<Trigger>,
    pub sequences: Vec<Sequence>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub object: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub oid: Oid,
    pub name: Name,
    pub columns: Vec<Column>,
    /// They keep their places in SQLite's rows.
    pub dropped_columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub checks: Vec<(String, Formula)>,
    pub partitioning: Option<Partitioning>,
    pub is_row_store: bool,
    pub is_unlogged: bool,
    /// The connection that a local temporary table belongs to.
    pub owner: Option<i32>,
    pub comment: Option<String>,
    pub created: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub data_type: Type,
    pub nullable: bool,
    pub default: Option<Formula>,
    pub generation: Option<Generation>,
    pub comment: Option<String>,
}

/// An expression as the catalog shows it and as SQLite runs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Formula {
    pub shown: String,
    pub sql: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Generation {
    Identity { always: bool, counter: Counter },
    Computed(Formula),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub oid: Oid,
    pub start: i64,
    pub step: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    PrimaryKey,
    Unique,
    Lookup,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    pub name: String,
    pub role: Role,
    pub columns: Vec<ColumnId>,
    pub descending: Vec<ColumnId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<ColumnId>,
    pub parent: Oid,
    pub parent_columns: Vec<ColumnId>,
    pub on_update: String,
    pub on_delete: String,
}

/// By the hash of `columns`, or in turn if there are none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partitioning {
    pub columns: Vec<ColumnId>,
    pub count: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub oid: Oid,
    pub name: Name,
    pub columns: Vec<(String, Type)>,
    pub source: Source,
    /// The tables and views that it reads.
    pub uses: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub oid: Oid,
    pub name: Name,
    pub table: Oid,
    pub time: String,
    pub events: Vec<String>,
    pub source: Source,
}

/// SQL that is translated anew when used, and the schema that its bare names belong to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub text: String,
    pub schema: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    pub name: Name,
    pub counter: Counter,
}

impl Catalog {
    pub fn from_json(json: &str) -> Result<Catalog> {
        serde_json::from_str(json).map_err(|error| Code::GENERAL.error(format_args!("unreadable catalog: {error}")))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a catalog has only texts and numbers")
    }

    pub fn table(&self, name: &Name, connection: i32) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == *name && table.owner.is_none_or(|owner| owner == connection))
    }

    pub fn table_by_oid(&self, oid: Oid) -> Option<&Table> {
        self.tables.iter().find(|table| table.oid == oid)
    }

    pub fn view(&self, name: &Name) -> Option<&View> {
        self.views.iter().find(|view| view.name == *name)
    }

    /// Adds the table, or replaces its earlier definition.
    pub fn put(&mut self, table: Table) {
        match self.tables.iter_mut().find(|earlier| earlier.oid == table.oid) {
            Some(earlier) => *earlier = table,
            None => self.tables.push(table),
        }
    }

    /// Drops tables with their triggers and the foreign keys that point at them.
    pub fn drop_tables(&mut self, doomed: impl Fn(&Table) -> bool) {
        let dropped: Vec<Oid> = self.tables.extract_if(.., |table| doomed(table)).map(|table| table.oid).collect();
        self.triggers.retain(|trigger| !dropped.contains(&trigger.table));
        for table in &mut self.tables {
            table.foreign_keys.retain(|key| !dropped.contains(&key.parent));
        }
    }

    pub fn keys_to(&self, parent: Oid) -> impl Iterator<Item = &ForeignKey> {
        self.tables.iter().flat_map(|table| &table.foreign_keys).filter(move |key| key.parent == parent)
    }

    /// Puts names where SQLite's complaint about a constraint has `t7.c2, t7.c3`.
    pub fn explain(&self, error: Error) -> Error {
        let locate = |stored: &str| {
            let (oid, id) = stored.strip_prefix('t')?.split_once(".c")?;
            let table = self.table_by_oid(oid.parse().ok()?)?;
            Some((table, table.column_by_id(id.parse().ok()?).name.as_str()))
        };
        let Some((kind, subject)) = error.text.split_once(": ") else { return error };
        let Some(places) = subject.split(", ").map(locate).collect::<Option<Vec<_>>>() else { return error };
        let columns: Vec<&str> = places.iter().map(|(_, column)| *column).collect();
        let text = format!("{kind}: Table({}), Column({})", places[0].0.name.object, columns.join(", "));
        Error { code: error.code, text }
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Result<&Column> {
        self.columns.iter().find(|column| column.name == name).ok_or_else(|| Code::NO_COLUMN.error(name))
    }

    pub fn column_by_id(&self, id: ColumnId) -> &Column {
        self.columns.iter().find(|column| column.id == id).expect("a column in use cannot be dropped")
    }

    pub fn column_mut(&mut self, id: ColumnId) -> &mut Column {
        self.columns.iter_mut().find(|column| column.id == id).expect("a column in use cannot be dropped")
    }

    /// The primary or unique key that has just these columns, in any order.
    pub fn key_over(&self, columns: &[ColumnId]) -> Option<&Index> {
        let mut keys = self.indexes.iter().filter(|index| index.role != Role::Lookup);
        keys.find(|key| key.columns.len() == columns.len() && key.columns.iter().all(|id| columns.contains(id)))
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.role == Role::PrimaryKey)
    }
}

impl Column {
    pub fn is_computed(&self) -> bool {
        matches!(self.generation, Some(Generation::Computed(_)))
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.generation, None | Some(Generation::Identity { always: false, .. }))
    }
}

impl Counter {
    pub fn next_sql(self) -> String {
        format!("hana_count({}, {}, {})", self.oid, self.start, self.step)
    }

    /// Yields `value`, and moves the counter up to it.
    pub fn pass_sql(self, value: &str) -> String {
        format!("hana_count({}, {}, {}, {value})", self.oid, self.start, self.step)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} in schema {}", self.object, self.schema)
    }
}

/// SQLite's names for the columns, with commas.
pub fn stored_names(columns: &[ColumnId]) -> String {
    columns.iter().map(|id| format!("c{id}")).collect::<Vec<_>>().join(", ")
}
