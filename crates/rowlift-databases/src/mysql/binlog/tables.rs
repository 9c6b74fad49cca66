//! The followed tables, with the columns that they have at the present place in the log.

use std::collections::HashMap;
use std::sync::Arc;

use rowlift_core::values::time::Notation;
use rowlift_core::{Column, Result, Table, stable_hash};

use super::layout::Layout;
use crate::catalog::{Described, cells};
use crate::dialect::Dialect;
use crate::mysql::MySqlSession;
use crate::session::Session;

pub struct Followed {
    /// As the catalog has it now.
    pub table: Table,
    pub quoted: String,
    pub columns: Vec<FollowedColumn>,
    /// The last one that the log has described, with that description.
    pub layout: Option<(Vec<u8>, Arc<Layout>)>,
}

pub struct FollowedColumn {
    /// It is empty for what is not text.
    pub charset: String,
    /// For a date that is delivered as text.
    pub notation: Notation,
    pub is_needed: bool,
    /// The statement that adds it is further on in the log.
    pub comes_later: bool,
}

pub struct Tables {
    pub schema: String,
    pub all: Vec<Followed>,
    pub is_mariadb: bool,
    ignores_case: bool,
    by_name: HashMap<String, usize>,
    /// A hash of the names, types and keys at the present place.
    pub shape: u64,
}

impl Followed {
    pub fn name(&self) -> &str {
        &self.table.name.name
    }

    /// Each column that the rows have at the present place, with its position in the catalog.
    pub fn present(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.table.columns.iter().enumerate().filter(|(position, _)| !self.columns[*position].comes_later)
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.table.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase())
    }

    fn shape(&self) -> u64 {
        let column = |(position, column): (usize, &Column)| {
            format!("{}\0{}\0{}\0", column.name, column.type_name(), self.columns[position].charset)
        };
        let columns: String = self.present().map(column).collect();
        stable_hash(format!("{}\0{columns}\0{}", self.name(), self.table.primary_key.join("\0")))
    }
}

impl Tables {
    pub fn new(session: &mut MySqlSession, schema: &str, described: &[Described], ignores_case: bool) -> Result<Self> {
        let dialect = session.dialect.clone();
        let names: Vec<String> = described.iter().map(|found| found.table.name.name.clone()).collect();
        let charsets = session.query(&format!(
            "SELECT table_name, column_name, character_set_name FROM information_schema.columns
             WHERE table_schema = {} AND table_name IN ({})",
            dialect.literal(schema),
            dialect.literals(&names)
        ))?;
        let mut charsets: HashMap<_, _> =
            charsets.into_iter().map(cells).map(|[table, column, charset]| ((table, column), charset)).collect();
        let followed = |Described { table, .. }: &Described| {
            let column = |column: &Column| FollowedColumn {
                charset: charsets.remove(&(table.name.name.clone(), column.name.clone())).unwrap_or_default(),
                notation: Notation::ISO,
                is_needed: false,
                comes_later: false,
            };
            let columns = table.columns.iter().map(column).collect();
            Followed { table: table.clone(), quoted: dialect.table(&table.name), columns, layout: None }
        };
        let all: Vec<Followed> = described.iter().map(followed).collect();
        let fold = |name: &str| if ignores_case { name.to_lowercase() } else { name.into() };
        Ok(Tables {
            by_name: names.iter().map(|name| fold(name)).zip(0..).collect(),
            shape: all.iter().fold(0, |sum, table| sum ^ table.shape()),
            schema: fold(schema),
            is_mariadb: dialect.is_mariadb,
            all,
            ignores_case,
        })
    }

    pub fn is_schema(&self, name: &str) -> bool {
        self.schema == name || (self.ignores_case && self.schema == name.to_lowercase())
    }

    pub fn find(&self, schema: &str, name: &str) -> Option<usize> {
        let name = self.is_schema(schema).then_some(name)?;
        if self.ignores_case { self.by_name.get(&name.to_lowercase()) } else { self.by_name.get(name) }.copied()
    }

    pub fn set_comes_later(&mut self, table: usize, column: usize, comes_later: bool) {
        let table = &mut self.all[table];
        self.shape ^= table.shape();
        (table.columns[column].comes_later, table.layout) = (comes_later, None);
        self.shape ^= table.shape();
    }
}
