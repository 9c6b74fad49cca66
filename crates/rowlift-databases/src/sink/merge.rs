//! Moves rows from scratch tables into their targets, inside the publishing transaction.
//!
//! Deleting from a table that others reference could cascade, so such a table is replaced by key: changed rows are
//! updated, new ones inserted, and an absent one is deleted only if nothing refers to it.

use rowlift_core::{At, Error, ForeignKey, Index, Mode, Result, TableName, Type};

use super::plan::{Job, Route, Schedule};
use crate::Connection;
use crate::catalog::Described;
use crate::dialect::Dialect;
use crate::session::{Session, TextRow};

pub fn has_rows(session: &mut dyn Session, table: &TableName) -> Result<bool> {
    Ok(!session.query(&format!("SELECT 1 FROM {} LIMIT 1", session.dialect().table(table)))?.is_empty())
}

fn prefixed(dialect: &dyn Dialect, alias: &str, columns: &[String]) -> Vec<String> {
    columns.iter().map(|column| format!("{alias}.{}", dialect.quote(column))).collect()
}

fn equal(
    dialect: &dyn Dialect,
    (left, left_columns): (&str, &[String]),
    (right, right_columns): (&str, &[String]),
) -> String {
    let pairs = prefixed(dialect, left, left_columns).into_iter().zip(prefixed(dialect, right, right_columns));
    pairs.map(|(left, right)| format!("{left} = {right}")).collect::<Vec<_>>().join(" AND ")
}

fn describe(columns: &[String], values: TextRow) -> String {
    let pairs =
        columns.iter().zip(values).map(|(column, value)| format!("{column} = {}", value.as_deref().unwrap_or("NULL")));
    pairs.collect::<Vec<_>>().join(", ")
}

/// The first row that a query over `from` finds, as its values in `columns` of the table called `alias`.
fn first_match(session: &mut dyn Session, alias: &str, columns: &[String], from: &str) -> Result<Option<String>> {
    let sql = format!("SELECT {} FROM {from} LIMIT 1", prefixed(&*session.dialect(), alias, columns).join(", "));
    Ok(session.query(&sql)?.pop().map(|row| describe(columns, row)))
}

pub fn refuse_orphans(
    session: &mut dyn Session,
    child: &TableName,
    key: &ForeignKey,
    parent: &TableName,
) -> Result<()> {
    let dialect = session.dialect();
    let present: Vec<_> =
        prefixed(&*dialect, "c", &key.columns).iter().map(|column| format!("{column} IS NOT NULL")).collect();
    let linked = equal(&*dialect, ("p", &key.parent_columns), ("c", &key.columns));
    let (child, parent) = (dialect.table(child), dialect.table(parent));
    let from = format!(
        "{child} AS c WHERE {} AND NOT EXISTS (SELECT 1 FROM {parent} AS p WHERE {linked})",
        present.join(" AND ")
    );
    match first_match(session, "c", &key.columns, &from)? {
        Some(row) => Err(Error::new(format!("the row with {row} refers to a row that {} lacks", key.parent.name))),
        None => Ok(()),
    }
}

/// Deletes all rows of the existing tables that nothing references, and returns how many.
pub fn empty_unreferenced(session: &mut dyn Session, schedule: &Schedule) -> Result<u64> {
    let dialect = session.dialect();
    let unreferenced = schedule.jobs.iter().filter(|job| job.existing.is_some() && job.merge_key.is_none());
    // A foreign key that the catalog hides from this user must not cascade.
    session.execute_all(dialect.check_references(false).as_slice())?;
    // TRUNCATE would be faster, but shows an empty table to readers with an older snapshot.
    let deleted =
        unreferenced.map(|job| session.execute(&format!("DELETE FROM {}", dialect.table(&job.table.name)))).sum();
    session.execute_all(dialect.check_references(!schedule.tangled).as_slice())?;
    deleted
}

/// Checks and indexes the scratch tables. It runs before the transaction, since it has DDL.
pub fn prepare_scratch_tables(session: &mut dyn Session, schedule: &Schedule, connection: &Connection) -> Result<()> {
    let dialect = session.dialect();
    for job in schedule.jobs.iter().filter(|job| job.route == Route::Scratch) {
        let label = connection.table_label(&job.table.name);
        for (column, _) in job.rounded_columns() {
            let (name, declared) = (dialect.quote(&column.name), column.type_name());
            let from = format!("{} AS s WHERE s.{name} <> CAST(s.{name} AS {declared})", dialect.table(&job.staging));
            if let Some(value) = first_match(session, "s", std::slice::from_ref(&column.name), &from).at(&label)? {
                return Err(Error::new(format!("{value} has more digits than {declared} keeps"))
                    .at(label)
                    .fix("correct the value, or widen the column"));
            }
        }
        if let Some(key) = &job.merge_key {
            let columns = key.iter().map(|name| (name.clone(), false)).collect();
            let index = Index { name: format!("{}_key", job.staging.name), unique: false, columns };
            session.execute_all(&dialect.create_indexes(&job.staging, &job.table, &[index])).at(&label)?;
            session.execute_all(dialect.analyze(&job.staging).as_slice()).at(&label)?;
        }
    }
    Ok(())
}

/// Returns how many old rows are gone or replaced.
pub fn move_rows(session: &mut dyn Session, schedule: &Schedule, mode: Mode, connection: &Connection) -> Result<u64> {
    let dialect = session.dialect();
    let label = |job: &Job| connection.table_label(&job.table.name);
    let merges: Vec<Merge> = schedule.jobs.iter().filter_map(|job| Merge::of(&*dialect, job)).collect();
    let unchecked = dialect.check_references(false).filter(|_| schedule.tangled);
    session.execute_all(unchecked.as_slice())?;

    let mut deleted = if mode == Mode::Replace { empty_unreferenced(session, schedule).at(connection)? } else { 0 };
    for merge in merges.iter().rev() {
        deleted += merge.prepare(session).at(label(merge.job))?;
    }
    let mut writes = Vec::new();
    for job in schedule.jobs.iter().filter(|job| job.route == Route::Scratch) {
        let merge = Merge::of(&*dialect, job);
        let only_new = merge.as_ref().map(|merge| {
            format!(" WHERE NOT EXISTS (SELECT 1 FROM {} AS t WHERE {})", merge.target, merge.matched("t"))
        });
        let columns = dialect.column_list(&job.table.columns);
        let select =
            format!("SELECT {columns} FROM {} AS s{}", dialect.table(&job.staging), only_new.unwrap_or_default());
        let insert = dialect.insert_select(
            &dialect.table(&job.table.name),
            &columns,
            &select,
            job.existing.as_ref().is_none_or(Described::overrides_conflicts),
        );
        writes.push((label(job), merge.and_then(|merge| merge.update()).into_iter().chain([insert]).collect()));
    }
    run(session, writes, schedule.tangled, connection)?;

    for merge in &merges {
        merge.refuse_reaching_children(session, &merges).at(label(merge.job))?;
    }
    let deletes =
        merges.iter().rev().map(|merge| (label(merge.job), vec![dialect.delete(&merge.target, &merge.absent("t"))]));
    run(session, deletes.collect(), schedule.tangled, connection)?;

    for job in schedule.jobs.iter().filter(|_| unchecked.is_some()) {
        for key in job.enforced_keys() {
            refuse_orphans(session, &job.table.name, key, &key.parent)
                .at(label(job))
                .map_err(|error| error.fix("correct the source's rows"))?;
        }
    }
    Ok(deleted)
}

/// Runs each table's statements, or in a tangle all of them as one.
fn run(
    session: &mut dyn Session,
    steps: Vec<(String, Vec<String>)>,
    tangled: bool,
    connection: &Connection,
) -> Result<()> {
    if tangled {
        let statements = session.dialect().together(steps.into_iter().flat_map(|(_, statements)| statements).collect());
        return session.execute_all(&statements).at(connection);
    }
    steps.into_iter().try_for_each(|(label, statements)| session.execute_all(&statements).at(label))
}

/// The replacement by key of one table. In its SQL the target is `t`, the scratch table `s` and a child `c`.
struct Merge<'a> {
    dialect: &'a dyn Dialect,
    job: &'a Job,
    key: &'a [String],
    target: String,
    scratch: String,
}

impl<'a> Merge<'a> {
    fn of(dialect: &'a dyn Dialect, job: &'a Job) -> Option<Self> {
        let key = job.merge_key.as_deref()?;
        Some(Self { dialect, job, key, target: dialect.table(&job.table.name), scratch: dialect.table(&job.staging) })
    }

    fn matched(&self, alias: &str) -> String {
        equal(self.dialect, ("s", self.key), (alias, self.key))
    }

    fn absent(&self, alias: &str) -> String {
        format!("NOT EXISTS (SELECT 1 FROM {} AS s WHERE {})", self.scratch, self.matched(alias))
    }

    fn linked(&self, key: &ForeignKey) -> String {
        equal(self.dialect, ("c", &key.columns), ("t", &key.parent_columns))
    }

    /// A condition that holds if any of the written columns among `names` changes.
    fn changes(&self, names: &[String]) -> Option<String> {
        let columns = self.job.table.columns.iter().filter(|column| names.contains(&column.name));
        let differs = |column: &rowlift_core::Column| {
            let name = self.dialect.quote(&column.name);
            self.dialect.differs(column, &format!("t.{name}"), &format!("s.{name}"))
        };
        Some(format!("({})", columns.map(differs).collect::<Vec<_>>().join(" OR "))).filter(|any| any != "()")
    }

    /// Checks the new rows, and deletes the absent rows that nothing refers to, so that their unique values are free.
    /// Returns how many rows the table had.
    fn prepare(&self, session: &mut dyn Session) -> Result<u64> {
        let key = prefixed(self.dialect, "s", self.key).join(", ");
        if let Some(row) =
            first_match(session, "s", self.key, &format!("{} AS s GROUP BY {key} HAVING count(*) > 1", self.scratch))?
        {
            return Err(Error::new(format!("the source has the key {row} more than once")).fix("remove the duplicates"));
        }
        let mut unreferenced = self.absent("t");
        for (child, key) in &self.job.references {
            let child_rows = format!("{} AS c", self.dialect.table(child));
            if let Some(changes) = self.changes(&key.parent_columns) {
                let from = format!(
                    "{} AS t JOIN {} AS s ON {} JOIN {child_rows} ON {} WHERE {changes}",
                    self.target,
                    self.scratch,
                    self.matched("t"),
                    self.linked(key)
                );
                self.refuse_any(session, child, key, &from, "changes")?;
            }
            unreferenced += &format!(" AND NOT EXISTS (SELECT 1 FROM {child_rows} WHERE {})", self.linked(key));
        }
        let had = session.value(&format!("SELECT count(*) FROM {}", self.target))?.and_then(|count| count.parse().ok());
        // Not every engine lets a DELETE look at its own table.
        if self.job.references.iter().all(|(child, _)| *child != self.job.table.name) {
            session.execute(&self.dialect.delete(&self.target, &unreferenced))?;
        }
        Ok(had.unwrap_or(0))
    }

    fn update(&self) -> Option<String> {
        // Keys that match can still differ if they are text under a case-blind collation.
        let columns =
            self.job.table.columns.iter().filter(|column| !self.key.contains(&column.name) || column.ty == Type::Text);
        let names: Vec<String> = columns.map(|column| column.name.clone()).collect();
        let condition = format!("{} AND {}", self.matched("t"), self.changes(&names)?);
        let quoted: Vec<String> = names.iter().map(|name| self.dialect.quote(name)).collect();
        Some(self.dialect.update_from(&self.target, &self.scratch, &quoted, &condition))
    }

    /// Refuses to delete a row that a remaining row refers to.
    fn refuse_reaching_children(&self, session: &mut dyn Session, merges: &[Merge]) -> Result<()> {
        for (child, key) in &self.job.references {
            let remains = merges
                .iter()
                .find(|merge| merge.job.table.name == *child)
                .map(|merge| format!(" AND NOT ({})", merge.absent("c")));
            let from = format!(
                "{} AS t JOIN {} AS c ON {} WHERE {}{}",
                self.target,
                self.dialect.table(child),
                self.linked(key),
                self.absent("t"),
                remains.unwrap_or_default()
            );
            self.refuse_any(session, child, key, &from, "lacks")?;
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
        match first_match(session, "t", &key.parent_columns, from)? {
            Some(row) => {
                Err(Error::new(format!("the source {verb} the row with {row}, which {} still refers to", child.name))
                    .fix(format!(
                        "keep that row in the source, or first remove what refers to it, or copy {} in the same run",
                        child.name
                    )))
            }
            None => Ok(()),
        }
    }
}
