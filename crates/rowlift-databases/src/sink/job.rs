//! What was decided for each table of a run, and their order.

use std::collections::HashSet;

use rowlift_core::{Column, Error, ForeignKey, Keying, Result, Table, TableName, Type};

use super::scratch::{OMITTED, OP, ROW, TIME, former_key};
use crate::catalog::{Described, TRIGGER};
use crate::dialect::Dialect;
use crate::session::BulkLoad;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Direct,
    Renamed,
    Scratch,
}

/// One table's share of a run.
#[derive(Clone)]
pub struct Job {
    /// Its position among the caller's loads.
    pub load: usize,
    /// The target with the columns that are written. For a new table it also has the keys and indexes to build.
    pub table: Table,
    pub existing: Option<Described>,
    pub route: Route,
    /// The rows come from this same engine, whose keys have the same meaning.
    pub stays_home: bool,
    pub staging: TableName,
    /// The foreign keys that point at a table that is being replaced, each with its own table.
    pub references: Vec<(TableName, ForeignKey)>,
    /// How old rows meet new ones: in a keyed mode, or where deleting them all would take too much.
    pub keying: Option<Keying>,
    /// The target's `valid_from`, `valid_to` and `is_current`, if it keeps history.
    pub versions: Option<[Column; 3]>,
    /// What a new table is called until it is complete.
    pub unnamed: Option<TableName>,
    /// The scratch table numbers its rows, so that one can be traced to its place in the source.
    pub numbered: bool,
    /// It also says what each row stands for.
    pub has_ops: bool,
    pub live: Option<Live>,
}

/// What is known of one set of a followed table's changes.
#[derive(Clone, Copy, Default)]
pub struct Live {
    /// The scratch table can say which cells a row omits.
    pub omits: bool,
    pub has_deletes: bool,
    pub has_null_key: bool,
    /// How many rows are written, if each can meet only one of the target's.
    pub puts: Option<u64>,
    /// Rows that differ are deleted and inserted, and not updated.
    pub reinserts: bool,
    /// For history, the time of the latest change.
    pub now: i64,
    /// And that of a transaction which began in an earlier piece.
    pub continued: Option<i64>,
}

impl Job {
    /// The table that the rows are in when all is ready to publish.
    pub fn destination(&self) -> &TableName {
        self.unnamed.as_ref().unwrap_or(&self.table.name)
    }

    /// The table to create, with the columns that Rowlift fills in.
    pub fn whole_table(&self) -> Table {
        let mut table = self.table.clone();
        if let Some(versions) = &self.versions {
            table.columns.extend(versions.clone());
            table.primary_key.extend((!table.primary_key.is_empty()).then(|| versions[0].name.clone()));
        }
        table
    }

    pub fn staged_columns(&self, dialect: &dyn Dialect) -> Vec<Column> {
        let own = [(ROW, self.numbered), (OP, self.has_ops)].into_iter().filter(|(_, is_there)| *is_there);
        let mut own: Vec<Column> = own.map(|(name, _)| Column::new(name, Type::INT64)).collect();
        let declared = |columns| dialect.declare(&Table::new(self.staging.clone(), columns));
        own = declared(own);
        if let Some((live, keying)) = self.live.zip(self.keying.as_ref()) {
            own.extend(self.versions.iter().map(|[from, ..]| Column { name: TIME.into(), ..from.clone() }));
            if live.omits {
                own.extend(declared(vec![Column::new(OMITTED, Type::Text)]));
                let key = keying.key.iter().filter_map(|name| self.column(name)).enumerate();
                own.extend(key.map(|(index, column)| Column { name: former_key(index), ..column.clone() }));
            }
        }
        [self.table.columns.clone(), own].concat()
    }

    /// Where its rows are written first.
    pub fn bulk_load(&self, dialect: &dyn Dialect) -> BulkLoad {
        let in_place = self.existing.as_ref().filter(|_| self.route == Route::Direct);
        BulkLoad {
            table: dialect.table(if self.route == Route::Direct { &self.table.name } else { &self.staging }),
            columns: self.staged_columns(dialect),
            has_key: !self.table.primary_key.is_empty() && self.route != Route::Scratch,
            has_counter: in_place
                .is_some_and(|found| found.table.columns.iter().any(|column| column.next_id.is_some())),
            has_triggers: in_place.is_some_and(|found| found.has(TRIGGER)),
            overrides_conflicts: in_place.is_none_or(Described::overrides_conflicts),
        }
    }

    /// Whether a scratch row may have NULL in its key.
    pub fn meets_null(&self) -> bool {
        self.keying.as_ref().is_some_and(|keying| keying.takes_null) && self.live.is_none_or(|live| live.has_null_key)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.table.columns.iter().find(|column| column.name == name)
    }

    pub fn added_columns(&self) -> impl Iterator<Item = &Column> {
        let is_added =
            |column: &&Column| self.existing.as_ref().is_some_and(|found| found.table.position(&column.name).is_none());
        self.table.columns.iter().filter(is_added)
    }

    /// The existing columns whose values the server would round without a word, each with a type that does not.
    pub fn rounded_columns(&self) -> impl Iterator<Item = (&Column, &String)> {
        self.table.columns.iter().filter_map(|column| Some((column, column.limits.unrounded.as_ref()?)))
    }

    /// The keys that the database checks while rows are written.
    pub fn enforced_keys(&self) -> &[ForeignKey] {
        self.existing.as_ref().map_or(&[], |found| &found.table.foreign_keys)
    }
}

#[derive(Default)]
pub struct Schedule {
    /// Parents come before their children, as far as cycles allow.
    pub jobs: Vec<Job>,
    pub tangled: bool,
}

impl Schedule {
    pub fn is_direct(&self) -> bool {
        self.jobs.iter().all(|job| job.route == Route::Direct)
    }

    pub fn for_load(&self, load: usize) -> Result<(usize, &Job)> {
        self.jobs
            .iter()
            .enumerate()
            .find(|(_, job)| job.load == load)
            .ok_or_else(|| Error::new("no such load was planned"))
    }

    pub fn job(&self, name: &TableName) -> Option<&Job> {
        self.jobs.iter().find(|job| job.table.name == *name)
    }
}

pub fn in_dependency_order(mut waiting: Vec<Job>) -> Schedule {
    let mut schedule = Schedule::default();
    // Keys that are part of a new table's definition count too, once existing tables make the engine check them.
    let any_existing = waiting.iter().any(|job| job.existing.is_some());
    while !waiting.is_empty() {
        let names: HashSet<TableName> = waiting.iter().map(|job| job.table.name.clone()).collect();
        let is_ready = |job: &Job| {
            !any_existing
                || job.enforced_keys().iter().chain(&job.table.foreign_keys).all(|key| !names.contains(&key.parent))
        };
        let (mut ready, mut rest): (Vec<_>, Vec<_>) = waiting.into_iter().partition(is_ready);
        if ready.is_empty() {
            schedule.tangled = true;
            ready.push(rest.remove(0));
        }
        schedule.jobs.extend(ready);
        waiting = rest;
    }
    schedule
}
