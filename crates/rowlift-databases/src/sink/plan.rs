//! Decides, before any row moves, what each table will look like, which route its rows take, and in what order.

use std::collections::HashSet;

use rowlift_core::{
    At, Column, DefaultValue, Error, ForeignKey, Index, Keying, Limits, Load, Mode, Plan, PlannedLoad, Result, Table,
    TableName, Type, VERSION_COLUMNS, WriteOptions, names,
};

use super::ddl;
use super::job::{Job, Route, Schedule, in_dependency_order};
use super::leftovers::{Leftovers, drop_tables};
use crate::Connection;
use crate::catalog::{self, Described, Kind};
use crate::dialect::Dialect;
use crate::session::Session;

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
        loads.iter_mut().for_each(|load| self.impose_key(load));
        self.settle_keys(&mut loads, &mut left_out);
        let mut jobs = Vec::new();
        for (load, (Load { table, keying, .. }, existing)) in loads.into_iter().zip(existing).enumerate() {
            let label = self.connection.table_label(&table.name);
            let stays_home =
                table.columns.iter().all(|column| column.native_in(self.dialect.traits().engine).is_some());
            let table = match &existing {
                Some(found) => self.fit_to(found, table),
                None => self.design(table, &mut left_out),
            };
            let table = table.at(&label)?;
            let versions = self.version_columns(&table, existing.as_ref()).at(&label)?;
            let staging = table.name.sibling(self.leftovers.staging_name(load));
            // A new table of rows that are known to be distinct needs no comparing.
            let is_plain = |keying: &Keying| existing.is_none() && keying.is_unique && versions.is_none();
            jobs.push(Job {
                load,
                table,
                keying: keying.filter(|keying| !is_plain(keying) || self.options.changes || self.options.dry_run),
                existing,
                route: Route::Direct,
                stays_home,
                staging,
                references: Vec::new(),
                versions,
                unnamed: None,
                numbered: false,
                has_ops: false,
                live: None,
            });
        }
        self.free_index_names(session, &mut jobs)?;
        if !matches!(self.options.mode, Mode::Create | Mode::Append | Mode::New) {
            self.find_references(session, &mut jobs)?;
        }
        if self.options.mode == Mode::Replace {
            jobs.iter_mut().try_for_each(|job| self.choose_replacement(job))?;
        }
        let mut schedule = in_dependency_order(jobs);
        self.choose_routes(session, &mut schedule)?;
        let planned = |job: &Job| PlannedLoad {
            load: job.load,
            target: self.connection.table_label(&job.table.name),
            creates: job.existing.is_none(),
            columns: job.table.columns.clone(),
            key: job.keying.iter().flat_map(|keying| &keying.key).filter_map(|name| job.table.position(name)).collect(),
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

    /// A new table that is written by key gets that key as its primary one.
    fn impose_key(&self, load: &mut Load) {
        let (Some(keying), None, table) = (&load.keying, &load.existing, &mut load.table) else { return };
        let own = std::mem::replace(&mut table.primary_key, keying.key.clone());
        if !own.is_empty() && own != keying.key {
            let columns = own.into_iter().map(|name| (name, false)).collect();
            table.indexes.push(Index { name: format!("{}_source_key", table.name.name), unique: true, columns });
        }
        // With several versions of a row nothing is unique, and a closed version may refer to what has gone.
        if self.options.mode == Mode::History {
            table.foreign_keys.clear();
            table.indexes.iter_mut().for_each(|index| index.unique = false);
            table.columns.iter_mut().for_each(|column| column.next_id = None);
        }
    }

    fn version_columns(&self, table: &Table, existing: Option<&Described>) -> Result<Option<[Column; 3]>> {
        if self.options.mode != Mode::History {
            return Ok(None);
        }
        if let Some(&position) = names::pair(&VERSION_COLUMNS, &table.column_names()).iter().flatten().next() {
            return Err(Error::new(format!(
                "history adds a column {}, and the source has one too",
                table.columns[position].name
            ))
            .fix("give it another name with --rename"));
        }
        let columns: Vec<Column> = match existing {
            Some(Described { table, .. }) => {
                let pairs = names::pair(&VERSION_COLUMNS, &table.column_names());
                pairs.into_iter().flatten().map(|position| table.columns[position].clone()).collect()
            }
            None => {
                let named = VERSION_COLUMNS.map(|name| names::recased(name, self.dialect.traits().upper_case));
                let columns = named.into_iter().zip([Type::Instant(6), Type::Instant(6), Type::Boolean]);
                let own = Table::new(table.name.clone(), columns.map(|(name, ty)| Column::new(name, ty)).collect());
                let declared = self.dialect.declare(&own).into_iter().zip([false, true, false]);
                declared.map(|(column, nullable)| Column { nullable, ..column }).collect()
            }
        };
        columns.try_into().map(Some).map_err(|_| {
            Error::new(format!("a history table has the columns {}", VERSION_COLUMNS.join(", ")))
                .fix("write to a new table, or add them: two timestamps with microseconds and a boolean")
        })
    }

    /// Keeps the keys and indexes that can be built.
    fn settle_keys(&self, loads: &mut [Load], left_out: &mut Vec<String>) {
        if self.options.no_indexes {
            for Load { table, .. } in loads.iter_mut() {
                (table.primary_key, table.indexes, table.foreign_keys) = Default::default();
            }
        }
        // The source enforces these. Changes that are applied as sets may break them for a moment.
        for load in loads.iter_mut().filter(|load| load.existing.is_none() && self.options.is_followed) {
            let Table { indexes, foreign_keys, left_out, .. } = &mut load.table;
            for index in indexes.iter_mut().filter(|index| index.unique) {
                index.unique = false;
                left_out.push(format!("uniqueness of the index {}", index.name));
            }
            left_out.extend(foreign_keys.drain(..).map(|key| format!("foreign key to {}", key.parent.name)));
            if load.keying.as_ref().is_some_and(|keying| keying.takes_null) && !load.table.primary_key.is_empty() {
                let Table { name, primary_key, indexes, .. } = &mut load.table;
                let columns = primary_key.drain(..).map(|name| (name, false)).collect();
                indexes.push(Index {
                    name: format!("{}_key", name.name),
                    unique: self.options.mode != Mode::History,
                    columns,
                });
            }
        }
        for load in loads.iter_mut().filter(|load| load.existing.is_none() && !self.dialect.traits().enforces_keys) {
            let Table { indexes, foreign_keys, left_out, .. } = &mut load.table;
            left_out.extend(indexes.drain(..).map(|index| format!("index {}", index.name)));
            left_out.extend(foreign_keys.drain(..).map(|key| format!("foreign key to {}", key.parent.name)));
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
        if let Some(kind) = hides_rows.filter(|_| self.options.deletes_absent()) {
            let what = if kind == catalog::HEIR {
                "empty the tables that inherit from it"
            } else {
                "leave the rows that its row policy hides"
            };
            return Err(Error::new(format!("replacing its contents would {what}"))
                .fix("delete the old rows yourself, and use --mode append"));
        }
        let is_required = |column: &&Column| {
            let is_version =
                self.options.mode == Mode::History && VERSION_COLUMNS.contains(&&*names::loose(&column.name));
            !column.nullable && column.default.is_none() && column.next_id.is_none() && !column.generated && !is_version
        };
        let may_only_update = self.options.mode == Mode::Upsert;
        let missing =
            found.table.columns.iter().filter(is_required).find(|column| source.position(&column.name).is_none());
        if let Some(missing) = missing.filter(|_| !found.has(catalog::TRIGGER) && !may_only_update) {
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
                ty: match theirs.finer_type_for(&ours.ty) {
                    _ if theirs.untyped || theirs.is_declared_like(ours) => ours.ty.clone(),
                    _ if theirs.limits.finest_digits.is_some() && ours.ty == Type::Text => Type::Text,
                    finer => finer.unwrap_or(theirs.ty.clone()),
                },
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
        }
        Ok(())
    }

    /// A table is replaced by key if others refer to it, or if the keys of rejected rows must stay.
    fn choose_replacement(&self, job: &mut Job) -> Result<()> {
        let Some(found) = &job.existing else { return Ok(()) };
        let is_supplied = |key: &&Vec<String>| !key.is_empty() && key.iter().all(|name| job.column(name).is_some());
        let key = match job.references.first() {
            None => Some(&found.table.primary_key).filter(is_supplied).filter(|_| self.options.set_aside),
            Some((child, first)) => {
                let key = [&found.table.primary_key, &first.parent_columns].into_iter().find(is_supplied);
                let referred = first.parent_columns.join(", ");
                Some(key.ok_or_else(|| {
                    Error::new(format!("{} refers to this table, and the source lacks its key {referred}", child.name))
                        .at(self.connection.table_label(&job.table.name))
                        .fix("add the key to the source, so that rows can be matched and nothing is orphaned")
                })?)
            }
        };
        job.keying = key.map(|key| Keying { key: key.clone(), ..Keying::default() });
        Ok(())
    }

    /// Whether this user may create a scratch table. One who may only insert can still load directly.
    fn may_stage(&self, session: &mut dyn Session, job: &Job) -> bool {
        let created = !self.options.dry_run && session.execute(&ddl::create_staging(self.dialect, job)).is_ok();
        drop_tables(session, created.then_some(&job.staging).into_iter());
        created
    }

    /// Loading straight into an existing table is usually the fastest way, and lets the database name a row that it
    /// refuses. Since that transaction stays open throughout, either all tables go that way or none does.
    fn choose_routes(&self, session: &mut dyn Session, schedule: &mut Schedule) -> Result<()> {
        let (traits, options) = (self.dialect.traits(), self.options);
        let suits_direct = |job: &Job| match &job.existing {
            _ if job.keying.is_some() => false,
            Some(found) => {
                !found.has(catalog::ROW_POLICY)
                    && job.rounded_columns().next().is_none()
                    && job.added_columns().next().is_none()
            }
            None => !traits.parallel_loads && traits.transactional_ddl,
        };
        let is_slow = ((traits.stages_large_loads && options.large) || options.spreads)
            && options.jobs.min(self.connection.max_connections) > 1;
        let locks_too_long = traits.locks_outlive_clients && options.mode == Mode::Replace;
        if !schedule.tangled
            && !options.resume
            && !super::would_block_source(self.connection, options)
            && schedule.jobs.iter().all(suits_direct)
            && !((is_slow || locks_too_long) && self.may_stage(session, &schedule.jobs[0]))
        {
            return Ok(());
        }
        let any_existing = schedule.jobs.iter().any(|job| job.existing.is_some());
        for job in &mut schedule.jobs {
            // Rows that would be appended twice without their position must commit with it.
            let needs_commit = options.stores_position && options.mode == Mode::Append && !traits.transactional_ddl;
            let is_renamed =
                job.existing.is_none() && !needs_commit && (traits.parallel_loads || !traits.transactional_ddl);
            if is_renamed && job.keying.is_none() {
                (job.route, job.unnamed) = (Route::Renamed, Some(job.staging.clone()));
            } else {
                job.route = Route::Scratch;
                job.unnamed = (job.existing.is_none() && !traits.transactional_ddl && !needs_commit)
                    .then(|| job.staging.sibling(format!("{}_new", job.staging.name)));
                job.has_ops = job.keying.is_some() && (options.set_aside || options.changes);
                job.numbered = !job.stays_home || options.set_aside || options.changes;
                if !options.resume {
                    job.staging = self.dialect.scratch_name(&job.table.name, job.staging.name.clone());
                }
            }
            if job.unnamed.is_some() && any_existing && !traits.transactional_ddl && self.connection.max_connections < 2
            {
                return Err(Error::new("creating some tables while filling others takes two connections here")
                    .fix("raise max_connections, or copy the new tables by themselves"));
            }
        }
        Ok(())
    }
}
