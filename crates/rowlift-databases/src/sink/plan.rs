//! Decides, before any row moves, what each table will look like, which route its rows take, and in what order.

use std::collections::HashSet;

use rowlift_core::{
    At, Column, DefaultValue, Error, ForeignKey, Limits, Load, Mode, Plan, PlannedLoad, Result, Table, TableName,
    WriteOptions, names,
};

use super::ddl;
use super::leftovers::Leftovers;
use crate::Connection;
use crate::catalog::{self, Described, Kind};
use crate::dialect::Dialect;
use crate::session::Session;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Direct,
    Renamed,
    Scratch,
}

/// One table's share of a run.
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
    /// The key by which old rows meet new ones, where deleting them all would reach other rows.
    pub merge_key: Option<Vec<String>>,
}

impl Job {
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

    pub fn for_load(&self, load: usize) -> Result<&Job> {
        self.jobs.iter().find(|job| job.load == load).ok_or_else(|| Error::new("no such load was planned"))
    }

    pub fn job(&self, name: &TableName) -> Option<&Job> {
        self.jobs.iter().find(|job| job.table.name == *name)
    }
}

pub struct Planner<'a> {
    pub dialect: &'a dyn Dialect,
    pub connection: &'a Connection,
    pub options: &'a WriteOptions,
    pub schema: &'a str,
    pub leftovers: &'a Leftovers,
}

impl Planner<'_> {
    pub fn plan(
        &self,
        session: &mut dyn Session,
        mut loads: Vec<Load>,
        existing: Vec<Option<Described>>,
    ) -> Result<(Schedule, Plan)> {
        let mut left_out = Vec::new();
        self.settle_names(&mut loads)?;
        self.settle_keys(&mut loads, &mut left_out);
        let mut jobs = Vec::new();
        for (load, (Load { table, .. }, existing)) in loads.into_iter().zip(existing).enumerate() {
            let label = self.connection.table_label(&table.name);
            let stays_home =
                table.columns.iter().all(|column| column.native_in(self.dialect.traits().engine).is_some());
            let table = match &existing {
                Some(found) => self.fit_to(found, table),
                None => self.design(table, &mut left_out),
            };
            let table = table.at(label)?;
            let staging = table.name.sibling(self.leftovers.staging_name(load));
            jobs.push(Job {
                load,
                table,
                existing,
                route: Route::Direct,
                stays_home,
                staging,
                references: Vec::new(),
                merge_key: None,
            });
        }
        self.free_index_names(session, &mut jobs)?;
        if self.options.mode == Mode::Replace {
            self.find_references(session, &mut jobs)?;
        }
        let mut schedule = in_dependency_order(jobs);
        self.choose_routes(&mut schedule);
        let planned = |job: &Job| PlannedLoad {
            load: job.load,
            target: self.connection.table_label(&job.table.name),
            creates: job.existing.is_none(),
            columns: job.table.columns.clone(),
        };
        let plan = Plan { loads: schedule.jobs.iter().map(planned).collect(), left_out };
        Ok((schedule, plan))
    }

    /// Puts every table, and every table that a key points at, under its name in the target.
    fn settle_names(&self, loads: &mut [Load]) -> Result<()> {
        let wanted: Vec<TableName> = loads.iter().map(|load| load.table.name.clone()).collect();
        let actual = |load: &Load| TableName {
            schema: Some(self.schema.into()),
            name: load.existing.as_ref().unwrap_or(&load.table).name.name.clone(),
        };
        let actual: Vec<TableName> = loads.iter().map(actual).collect();
        for (load, name) in loads.iter_mut().zip(&actual) {
            load.table.name = name.clone();
            for key in &mut load.table.foreign_keys {
                if let Some(parent) = wanted.iter().position(|name| *name == key.parent) {
                    key.parent = actual[parent].clone();
                } else {
                    key.parent.schema = None;
                }
            }
        }
        self.refuse_collisions("tables", actual.iter().map(|name| &name.name), self.connection.is_embedded)
    }

    fn refuse_collisions<'n>(
        &self,
        what: &str,
        names: impl Iterator<Item = &'n String>,
        case_blind: bool,
    ) -> Result<()> {
        let mut seen = std::collections::HashMap::new();
        for name in names {
            if let Some(other) = seen.insert(if case_blind { name.to_lowercase() } else { name.clone() }, name) {
                return Err(Error::new(format!("the {what} {other} and {name} would have one name in the target"))
                    .fix("rename one of them in the source"));
            }
        }
        Ok(())
    }

    /// Keeps the keys and indexes that can be built.
    fn settle_keys(&self, loads: &mut [Load], left_out: &mut Vec<String>) {
        if self.options.no_indexes {
            for Load { table, .. } in loads.iter_mut() {
                (table.primary_key, table.indexes, table.foreign_keys) = Default::default();
            }
        }
        for child in (0..loads.len()).filter(|&child| loads[child].existing.is_none()).collect::<Vec<_>>() {
            for mut key in std::mem::take(&mut loads[child].table.foreign_keys) {
                let parent = loads.iter().position(|load| load.table.name == key.parent);
                match parent.filter(|&parent| self.can_point_at(&loads[parent], &mut key)) {
                    Some(parent) => {
                        self.match_key_types(loads, child, parent, &key);
                        loads[child].table.foreign_keys.push(key);
                    }
                    None => {
                        left_out.push(format!("{}: foreign key to {}", loads[child].table.name.name, key.parent.name))
                    }
                }
            }
        }
    }

    /// Whether the key's columns are unique in the parent. It also takes the parent's spelling of them.
    fn can_point_at(&self, parent: &Load, key: &mut ForeignKey) -> bool {
        let table = parent.existing.as_ref().unwrap_or(&parent.table);
        let pairs: Option<Vec<usize>> = names::pair(&key.parent_columns, &table.column_names()).into_iter().collect();
        let Some(pairs) = pairs else { return false };
        key.parent_columns = pairs.into_iter().map(|position| table.columns[position].name.clone()).collect();
        let is_unique_index = |index: &rowlift_core::Index| {
            index.unique && index.columns.iter().map(|(name, _)| name).eq(&key.parent_columns)
        };
        // Without transactional DDL, a key to an existing table could be added only after the commit.
        (parent.existing.is_none() || self.dialect.traits().transactional_ddl)
            && (table.primary_key == key.parent_columns || table.indexes.iter().any(is_unique_index))
    }

    /// Some engines want both ends of a key to have one type.
    fn match_key_types(&self, loads: &mut [Load], child: usize, parent: usize, key: &ForeignKey) {
        for (ours, theirs) in key.columns.iter().zip(&key.parent_columns) {
            let theirs =
                loads[parent].table.position(theirs).map(|position| loads[parent].table.columns[position].ty.clone());
            let ours = loads[child].table.columns.iter_mut().find(|column| column.name == *ours);
            if let (Some(ours), Some(theirs)) = (ours, theirs)
                && ours.native_in(self.dialect.traits().engine).is_none()
            {
                ours.ty = theirs;
            }
        }
    }

    fn check_column_names<'c>(&self, columns: impl Iterator<Item = &'c Column> + Clone) -> Result<()> {
        let traits = self.dialect.traits();
        if columns.clone().count() > traits.max_columns {
            return Err(Error::new(format!("a table there has at most {} columns", traits.max_columns))
                .fix("write to a Parquet file, or copy fewer columns"));
        }
        columns.clone().try_for_each(|column| self.check_name(&column.name))?;
        self.refuse_collisions("columns", columns.map(|column| &column.name), traits.case_blind_columns)
    }

    fn check_name(&self, name: &str) -> Result<()> {
        let limit = self.dialect.traits().max_name_bytes;
        if name.is_empty() || self.dialect.name_length(name) > limit || name.contains('\0') {
            return Err(Error::new(format!(
                "the name {name:?} is empty or longer than the {limit} that the database allows"
            ))
            .fix("rename it in the source, or create the table yourself and load it with --by-position"));
        }
        Ok(())
    }

    /// The table to create for a source's.
    fn design(&self, mut table: Table, left_out: &mut Vec<String>) -> Result<Table> {
        self.check_name(&table.name.name)?;
        self.check_column_names(table.columns.iter())?;
        let mut omit = |what: String| left_out.push(format!("{}: {what}", table.name.name));
        table.left_out.drain(..).for_each(&mut omit);
        let declared = self.dialect.declare(&table);
        let (mut columns, mut case_blind) = (Vec::new(), Vec::new());
        for (source, mut column) in table.columns.iter().zip(declared) {
            column.nullable = source.nullable && !table.primary_key.contains(&source.name);
            column.next_id = source.next_id.filter(|_| self.dialect.can_count(&column, &table));
            column.default = source.default.clone().filter(|_| source.next_id.is_none());
            let is_foreign =
                matches!(column.default, Some(DefaultValue::BuiltIn(_))) && !column.is_declared_like(source);
            if column.default.is_some() && (is_foreign || ddl::default_clause(self.dialect, &column).is_none()) {
                let expression =
                    if let Some(DefaultValue::Other(text) | DefaultValue::BuiltIn(text)) = column.default.take() {
                        format!(" ({text})")
                    } else {
                        String::new()
                    };
                omit(format!("default of {}{expression}", column.name));
            }
            if source.next_id.is_some() && column.next_id.is_none() {
                omit(format!("id counter of {}", column.name));
            }
            let ignores_case = |column: &Column| {
                column
                    .native
                    .as_ref()
                    .and_then(|native| native.collation.as_ref())
                    .is_some_and(|name| name.ends_with("_ci"))
            };
            if ignores_case(source) && !ignores_case(&column) {
                case_blind.push(source.name.clone());
            }
            if source.generated {
                omit(format!("formula of {} (its values are copied)", column.name));
            }
            if column.is_declared_like(source) {
                (column.ty, column.limits) = (source.ty.clone(), Limits::default());
            }
            columns.push(column);
        }
        if !case_blind.is_empty() {
            omit(format!("case-blind comparison of {}", names::listed(&case_blind)));
        }
        table.columns = columns;
        Ok(table)
    }

    /// Renames the indexes whose names are too long, or taken by what the schema already has.
    fn free_index_names(&self, session: &mut dyn Session, jobs: &mut [Job]) -> Result<()> {
        let traits = self.dialect.traits();
        let mut taken = HashSet::new();
        if traits.schema_wide_index_names
            && jobs.iter().any(|job| job.existing.is_none() && !job.table.indexes.is_empty())
        {
            taken = catalog::taken_names(session, self.schema)
                .at(self.connection)?
                .iter()
                .map(|name| names::loose(name))
                .collect();
            taken.extend(jobs.iter().map(|job| names::loose(&job.table.name.name)));
        }
        for job in jobs.iter_mut().filter(|job| job.existing.is_none()) {
            if !traits.schema_wide_index_names {
                taken.clear();
            }
            for index in &mut job.table.indexes {
                let stem = &index.name[..index.name.floor_char_boundary(traits.max_name_bytes - 6)];
                let whole = Some(index.name.clone());
                let prefixed = Some(format!("{}_{}", job.table.name.name, index.name));
                let whole = whole.into_iter().chain(prefixed).filter(|name| name.len() <= traits.max_name_bytes);
                let mut candidates = whole.chain((2..).map(|number| format!("{stem}_{number}")));
                index.name = candidates.find(|name| taken.insert(names::loose(name))).unwrap_or_default();
            }
        }
        Ok(())
    }

    /// The existing table's own columns for the source's, and new ones for those that it lacks.
    fn fit_to(&self, found: &Described, source: Table) -> Result<Table> {
        match found.kind {
            Kind::View => return Err(Error::new("it is a view").fix("write to the table behind it")),
            Kind::Untransacted => {
                return Err(Error::new("the table has no transactions, so a failed load could not be undone")
                    .fix("convert it first, as in ALTER TABLE ... ENGINE=InnoDB"));
            }
            Kind::Table | Kind::Partition => {}
        }
        let hides_rows = [catalog::ROW_POLICY, catalog::HEIR].into_iter().find(|kind| found.has(kind));
        if let Some(kind) = hides_rows.filter(|_| self.options.mode == Mode::Replace) {
            let what = if kind == catalog::HEIR {
                "empty the tables that inherit from it"
            } else {
                "leave the rows that its row policy hides"
            };
            return Err(Error::new(format!("replacing its contents would {what}"))
                .fix("delete the old rows yourself, and use --mode append"));
        }
        let is_required = |column: &&Column| {
            !column.nullable && column.default.is_none() && column.next_id.is_none() && !column.generated
        };
        let missing =
            found.table.columns.iter().filter(is_required).find(|column| source.position(&column.name).is_none());
        if let Some(missing) = missing.filter(|_| !found.has(catalog::TRIGGER)) {
            return Err(Error::new(format!(
                "the column {} is NOT NULL with no default, and the source lacks it",
                missing.name
            ))
            .fix(format!("add it to the source, which has {}", names::listed(&source.column_names()))));
        }
        let source = Table::new(source.name, source.columns);
        self.check_column_names(source.columns.iter().filter(|column| found.table.position(&column.name).is_none()))?;
        let fit = |(ours, declared): (&Column, Column)| match found
            .table
            .position(&ours.name)
            .map(|position| &found.table.columns[position])
        {
            Some(theirs) => Column {
                ty: if theirs.untyped || theirs.is_declared_like(ours) { ours.ty.clone() } else { theirs.ty.clone() },
                // A trigger may fill the column in.
                nullable: theirs.nullable || (found.has(catalog::TRIGGER) && theirs.next_id.is_none()),
                limits: if theirs.is_declared_like(ours) && theirs.limits.double_digits == ours.limits.double_digits {
                    Limits::default()
                } else {
                    theirs.limits.clone()
                },
                ..theirs.clone()
            },
            None => declared,
        };
        let columns = source.columns.iter().zip(self.dialect.declare(&source)).map(fit).collect();
        Ok(Table::new(source.name, columns))
    }

    fn find_references(&self, session: &mut dyn Session, jobs: &mut [Job]) -> Result<()> {
        let existing: Vec<String> =
            jobs.iter().filter(|job| job.existing.is_some()).map(|job| job.table.name.name.clone()).collect();
        if existing.is_empty() {
            return Ok(());
        }
        let references = catalog::references(session, self.schema, &existing).at(self.connection)?;
        for job in jobs {
            job.references = references.iter().filter(|(_, key)| key.parent == job.table.name).cloned().collect();
            let (Some(found), Some((child, first))) = (&job.existing, job.references.first()) else { continue };
            let is_supplied =
                |key: &&Vec<String>| !key.is_empty() && key.iter().all(|name| job.table.position(name).is_some());
            let key =
                [&found.table.primary_key, &first.parent_columns].into_iter().find(is_supplied).ok_or_else(|| {
                    Error::new(format!(
                        "{} refers to this table, and the source lacks its key {}",
                        child.name,
                        first.parent_columns.join(", ")
                    ))
                    .at(self.connection.table_label(&job.table.name))
                    .fix("add the key to the source, so that rows can be matched and nothing is orphaned")
                });
            job.merge_key = Some(key?.clone());
        }
        Ok(())
    }

    /// Loading straight into an existing table is the fastest way, and lets the database name a row that it refuses.
    /// Since that transaction stays open throughout, either all tables go that way or none does.
    fn choose_routes(&self, schedule: &mut Schedule) {
        let traits = self.dialect.traits();
        let would_block_source = self.options.source_may_need_target && self.connection.is_embedded;
        let suits_direct = |job: &Job| match &job.existing {
            Some(found) => {
                job.merge_key.is_none()
                    && !found.has(catalog::ROW_POLICY)
                    && job.rounded_columns().next().is_none()
                    && job.added_columns().next().is_none()
            }
            None => !traits.parallel_loads,
        };
        if !schedule.tangled && !self.options.resume && !would_block_source && schedule.jobs.iter().all(suits_direct) {
            return;
        }
        for job in &mut schedule.jobs {
            job.route = if job.existing.is_none() && traits.parallel_loads { Route::Renamed } else { Route::Scratch };
            if job.route == Route::Scratch && !self.options.resume {
                job.staging = self.dialect.scratch_name(&job.table.name, job.staging.name.clone());
            }
        }
    }
}

fn in_dependency_order(mut waiting: Vec<Job>) -> Schedule {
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
