//! Writes a scratch table's rows to their target by key.
//!
//! In the SQL the scratch table is `s`, and a table that refers to the target is `c`. A row is deleted only if
//! nothing refers to it, since that could cascade.

use rowlift_core::{Changes, Column, Error, ForeignKey, Keying, Mode, Op, Result, TableName, WriteOptions};

use super::job::{Job, Live};
use super::references::{equal, first_match, prefixed};
use super::scratch::{OP, is_op};
use crate::catalog::Described;
use crate::dialect::{Dialect, Update};
use crate::session::Session;

/// A statement that changes rows.
pub struct Step {
    pub sql: String,
    /// The `FROM` clause of those rows, for where the statement cannot tell their count.
    pub rows: String,
    /// What that count means.
    pub effect: fn(u64) -> Changes,
    /// MySQL refuses an insert that leaves out a required column, even one of no rows.
    pub needs_rows: bool,
}

pub const INSERTS: fn(u64) -> Changes = |inserted| Changes { inserted, ..Changes::default() };
pub const UPDATES: fn(u64) -> Changes = |updated| Changes { updated, ..Changes::default() };
pub const DELETES: fn(u64) -> Changes = |deleted| Changes { deleted, ..Changes::default() };
/// The rows count as updated, and the inserts that follow for them are taken off again.
pub const RENEWS: fn(u64) -> Changes = |rows| Changes { updated: rows, unchanged: rows, ..Changes::default() };

/// Inserts the scratch rows that meet a condition, with values for some more columns.
pub fn insert(dialect: &dyn Dialect, job: &Job, condition: &str, more: &[(String, String)]) -> Step {
    let own = job
        .table
        .columns
        .iter()
        .map(|column| dialect.quote(&column.name))
        .map(|name| (name.clone(), format!("s.{name}")));
    let (columns, values): (Vec<_>, Vec<_>) = own.chain(more.iter().cloned()).unzip();
    let rows = format!("{} s WHERE {condition}", dialect.table(&job.staging));
    let sql = dialect.insert_select(
        &dialect.table(job.destination()),
        &columns.join(", "),
        &format!("SELECT {} FROM {rows}", values.join(", ")),
        job.existing.as_ref().is_none_or(Described::overrides_conflicts),
    );
    let is_left_out = |column: &Column| !column.nullable && job.column(&column.name).is_none();
    let needs_rows = more.is_empty()
        && job.keying.is_some()
        && job.existing.iter().any(|found| found.table.columns.iter().any(is_left_out));
    Step { sql, rows, effect: INSERTS, needs_rows }
}

/// That a scratch row has the key of the table called `alias`.
fn same_key(dialect: &dyn Dialect, job: &Job, alias: &str) -> String {
    let key = job.keying.iter().flat_map(|keying| &keying.key).filter_map(|name| job.column(name));
    let same = |column: &Column| {
        let [staged, own] = ["s", alias].map(|alias| format!("{alias}.{}", dialect.quote(&column.name)));
        if column.nullable && job.meets_null() {
            dialect.equal_or_both_null(&staged, &own)
        } else {
            format!("{staged} = {own}")
        }
    };
    key.map(same).collect::<Vec<_>>().join(" AND ")
}

pub struct Merge<'a> {
    pub dialect: &'a dyn Dialect,
    pub job: &'a Job,
    pub keying: &'a Keying,
    pub options: &'a WriteOptions,
    pub target: String,
    /// What conditions call the target.
    pub t: String,
    /// The target in a `FROM` clause.
    pub from_target: String,
    pub scratch: String,
    /// That a scratch row and one of the target have the same key.
    pub matched: String,
}

impl<'a> Merge<'a> {
    pub fn of(dialect: &'a dyn Dialect, job: &'a Job, options: &'a WriteOptions) -> Option<Self> {
        let (keying, target) = (job.keying.as_ref()?, dialect.table(job.destination()));
        let t = dialect.target_alias(&target);
        let matched = same_key(dialect, job, &t);
        let (from_target, scratch) = (dialect.aliased(&target), dialect.table(&job.staging));
        Some(Self { dialect, job, keying, options, target, t, from_target, scratch, matched })
    }

    /// That a scratch row stands for `op`.
    pub fn is(&self, op: Op) -> String {
        if self.job.has_ops { is_op(self.dialect, op) } else { format!("1 = {}", u8::from(op == Op::Put)) }
    }

    /// That some scratch row meets a condition, and has the key of the table called `alias`.
    fn is_staged(&self, alias: &str, condition: &str) -> String {
        let matched = same_key(self.dialect, self.job, alias);
        format!("EXISTS (SELECT 1 FROM {} s WHERE {matched} AND {condition})", self.scratch)
    }

    /// The same for a few scratch rows, spelled so that the engine starts from those.
    pub fn is_among_staged(&self, alias: &str, condition: &str) -> String {
        if !self.dialect.traits().scans_for_exists || self.job.meets_null() {
            return self.is_staged(alias, condition);
        }
        let [ours, staged] = [alias, "s"].map(|alias| prefixed(self.dialect, alias, &self.keying.key).join(", "));
        format!("({ours}) IN (SELECT {staged} FROM {} s WHERE {condition})", self.scratch)
    }

    /// That a row of the target, under this alias, is one to delete. It is nothing if no row can be.
    pub fn is_doomed(&self, alias: &str) -> Option<String> {
        self.job.existing.as_ref().filter(|_| self.job.live.is_none_or(|live| live.has_deletes))?;
        if self.options.changes && self.options.mode != Mode::New {
            return Some(self.is_among_staged(alias, &self.is(Op::Delete)));
        }
        // Through its key, the scope's bare names can mean only the target's columns.
        let in_scope = self.options.scope.as_ref().map(|scope| {
            let same = equal(self.dialect, ("v", &self.keying.key), (alias, &self.keying.key));
            let (key, scope) = (self.dialect.list(&self.keying.key), self.dialect.strict(scope));
            format!(
                " AND EXISTS (SELECT 1 FROM (SELECT {key} FROM {} WHERE (\n{scope}\n)) v WHERE {same})",
                self.target
            )
        });
        self.options
            .deletes_absent()
            .then(|| format!("NOT {}{}", self.is_staged(alias, "1 = 1"), in_scope.unwrap_or_default()))
    }

    /// That any of the written columns that `counts` picks has another value in the scratch row.
    pub fn differs(&self, counts: impl Fn(&Column) -> bool) -> Option<String> {
        let differs = |column: &Column| {
            let name = self.dialect.quote(&column.name);
            // A dry run has not added it.
            if self.options.dry_run && self.job.added_columns().any(|added| added.name == column.name) {
                return format!("s.{name} IS NOT NULL");
            }
            self.dialect.differs(column, &format!("{}.{name}", self.t), &format!("s.{name}"))
        };
        let each: Vec<String> = self.job.table.columns.iter().filter(|column| counts(column)).map(differs).collect();
        (!each.is_empty()).then(|| format!("({})", each.join(" OR ")))
    }

    pub fn is_key(&self, column: &Column) -> bool {
        self.keying.key.contains(&column.name)
    }

    /// The written columns that `counts` picks, each with its value in the scratch row.
    pub fn new_values(&self, counts: impl Fn(&Column) -> bool) -> Vec<(String, String)> {
        let names = self
            .job
            .table
            .columns
            .iter()
            .filter(|column| counts(column))
            .map(|column| self.dialect.quote(&column.name));
        names.map(|name| (name.clone(), format!("s.{name}"))).collect()
    }

    pub fn joined(&self, condition: &str) -> String {
        format!("{} JOIN {} s ON {} WHERE {condition}", self.from_target, self.scratch, self.matched)
    }

    pub fn update(&self, values: Vec<(String, String)>, condition: &str, effect: fn(u64) -> Changes) -> Step {
        let update = Update { target: &self.target, source: &self.scratch, values, matched: &self.matched, condition };
        Step { sql: self.dialect.update_from(&update), rows: self.joined(condition), effect, needs_rows: false }
    }

    /// A replaced table takes the source's spelling of a key that its collation calls the same.
    fn is_written(&self, column: &Column) -> bool {
        !self.is_key(column) || (self.options.mode == Mode::Replace && self.dialect.compares_loosely(column))
    }

    fn needs_update(&self) -> Option<String> {
        self.differs(|column| self.is_written(column) && !self.keying.ignored.contains(&column.name))
    }

    /// Copies the scratch rows that must be written to a table of their own, and returns the job that writes those.
    pub fn only_changed(&self, session: &mut dyn Session) -> Result<Option<Job>> {
        let (Self { job, dialect, scratch, from_target, matched, .. }, mode) = (self, self.options.mode);
        let suits = job.existing.is_some() && job.live.is_none() && !matches!(mode, Mode::New | Mode::History);
        let Some(differs) = self.needs_update().filter(|_| suits) else { return Ok(None) };
        let select = format!(
            "SELECT s.* FROM {scratch} s WHERE NOT EXISTS (SELECT 1 FROM {from_target} WHERE {matched} AND NOT {differs})"
        );
        let staging = job.staging.sibling(format!("{}_c", job.staging.name));
        let Some(create) = dialect.keep_result(&staging, &select) else { return Ok(None) };
        session.execute(&create)?;
        session.execute_all(dialect.analyze(&staging, &self.keying.key).as_slice())?;
        Ok(Some(Job { staging, ..(*job).clone() }))
    }

    /// The updates and inserts for the scratch rows that meet a condition.
    pub fn writes(&self, only: &str) -> Vec<Step> {
        let chosen = format!("{only} AND {}", self.is(Op::Put));
        if self.job.existing.is_none() {
            return vec![insert(self.dialect, self.job, &chosen, &[])];
        }
        let (differs, is_written) = (self.needs_update(), |column: &Column| self.is_written(column));
        let update = differs.filter(|_| self.options.mode != Mode::New).map(|differs| match self.job.live {
            Some(Live { reinserts: true, .. }) => {
                Step { effect: RENEWS, ..self.delete(&self.is_staged(&self.t, &format!("{chosen} AND {differs}"))) }
            }
            _ => self.update(self.new_values(is_written), &format!("{chosen} AND {differs}"), UPDATES),
        });
        let is_new = format!("{chosen} AND NOT EXISTS (SELECT 1 FROM {} WHERE {})", self.from_target, self.matched);
        update.into_iter().chain([insert(self.dialect, self.job, &is_new, &[])]).collect()
    }

    pub fn delete(&self, condition: &str) -> Step {
        let rows = format!("{} WHERE {condition}", self.from_target);
        Step { sql: self.dialect.delete(&self.target, condition), rows, effect: DELETES, needs_rows: false }
    }

    fn linked(&self, key: &ForeignKey) -> String {
        equal(self.dialect, ("c", &key.columns), (&self.t, &key.parent_columns))
    }

    /// Deletes what nothing refers to. It comes before the writes, so that those rows' unique values are free.
    pub fn early_delete(&self) -> Option<Step> {
        let references = &self.job.references;
        let unreferenced = references.iter().map(|(child, key)| {
            format!(" AND NOT EXISTS (SELECT 1 FROM {} c WHERE {})", self.dialect.table(child), self.linked(key))
        });
        let condition = self.is_doomed(&self.t)? + &unreferenced.collect::<String>();
        // Not every engine lets a DELETE look at its own table.
        references.iter().all(|(child, _)| *child != self.job.table.name).then(|| self.delete(&condition))
    }

    /// Deletes the rest, once their children have gone or moved.
    pub fn late_delete(&self) -> Option<Step> {
        self.is_doomed(&self.t).filter(|_| !self.job.references.is_empty()).map(|doomed| self.delete(&doomed))
    }

    /// Refuses a key that the target would take for one that is spelled otherwise.
    pub fn refuse_near_keys(&self, session: &mut dyn Session) -> Result<()> {
        let loose = self.differs(|column| self.is_key(column) && self.dialect.compares_loosely(column));
        let Some(loose) = loose.filter(|_| self.options.mode != Mode::Replace) else { return Ok(()) };
        match first_match(session, "s", &self.keying.key, &self.joined(&(loose + &self.is_not_respelled())))? {
            Some(key) => {
                Err(Error::new(format!("the target takes the key {key} for one of its own that is spelled otherwise"))
                    .fix("give the target's key a binary collation, or spell the keys alike"))
            }
            None => Ok(()),
        }
    }

    /// In a followed table, a key's spelling changes by a delete and an insert, and closed versions keep the old one.
    fn is_not_respelled(&self) -> String {
        let (Self { dialect, job, t, scratch, .. }, Some(_)) = (self, self.job.live) else { return String::new() };
        let is_same = |column: &Column| {
            let [own, staged] = [t, "e"].map(|alias| format!("{alias}.{}", dialect.quote(&column.name)));
            format!("{own} = {staged} AND NOT ({})", dialect.differs(column, &own, &staged))
        };
        let exact: Vec<String> = job.table.columns.iter().filter(|column| self.is_key(column)).map(is_same).collect();
        let one_goes = format!("{} OR e.{} = {}", self.is(Op::Delete), dialect.quote(OP), Op::Delete as u8);
        let is_current =
            job.versions.as_ref().map(|[_, to, _]| format!(" AND {t}.{} IS NULL", dialect.quote(&to.name)));
        format!(
            "{} AND NOT EXISTS (SELECT 1 FROM {scratch} e WHERE {} AND ({one_goes}))",
            is_current.unwrap_or_default(),
            exact.join(" AND ")
        )
    }

    /// Refuses to change a value that another row refers to.
    pub fn refuse_moving_parents(&self, session: &mut dyn Session) -> Result<()> {
        for (child, key) in &self.job.references {
            let is_referred = |column: &Column| {
                key.parent_columns.contains(&column.name)
                    && (!self.is_key(column) || self.dialect.compares_loosely(column))
            };
            let Some(differs) = self.differs(is_referred) else { continue };
            let referred = format!("EXISTS (SELECT 1 FROM {} c WHERE {})", self.dialect.table(child), self.linked(key));
            let from = self.joined(&format!("{} AND {differs} AND {referred}", self.is(Op::Put)));
            self.refuse_any(session, child, key, &from, "changes")?;
        }
        Ok(())
    }

    /// Refuses to delete a row that a remaining row refers to.
    pub fn refuse_reaching_children(&self, session: &mut dyn Session, merges: &[Merge]) -> Result<()> {
        let Some(doomed) = self.is_doomed(&self.t) else { return Ok(()) };
        for (child, key) in &self.job.references {
            let goes_too =
                merges.iter().find(|merge| merge.job.table.name == *child).and_then(|merge| merge.is_doomed("c"));
            let remains = goes_too.map(|goes| format!(" AND NOT ({goes})")).unwrap_or_default();
            let (child_table, linked) = (self.dialect.table(child), self.linked(key));
            let from = format!("{} JOIN {child_table} c ON {linked} WHERE {doomed}{remains}", self.from_target);
            self.refuse_any(session, child, key, &from, if self.options.changes { "deletes" } else { "lacks" })?;
        }
        Ok(())
    }

    fn refuse_any(
        &self,
        session: &mut dyn Session,
        child: &TableName,
        key: &ForeignKey,
        from: &str,
        verb: &str,
    ) -> Result<()> {
        let child = &child.name;
        match first_match(session, &self.t, &key.parent_columns, from)? {
            Some(row) => Err(Error::new(format!(
                "the source {verb} the row with {row}, which {child} still refers to"
            ))
            .fix(format!(
                "keep that row in the source, or first remove what refers to it, or copy {child} in the same run"
            ))),
            None => Ok(()),
        }
    }
}
