//! Finds the tables that an endpoint names, and what the connectors' readers share.

use std::ops::{Deref, DerefMut, Range};

use parking_lot::Mutex;
use rowlift_core::values::Builder;
use rowlift_core::{At, Batch, Error, Misfit, Part, Places, ReadOptions, Result, Source, TableName, names};

use crate::Connection;
use crate::catalog::{self, Kind, OWN_PREFIX};
use crate::session::{Purpose, Relation, Session};
use crate::statement::{with_values, without_terminator};

pub enum Selection {
    /// Tables or views of one schema. A name with `*` stands for every table that fits it.
    Tables(Vec<TableName>),
    /// SQL, and a value for each `?` in it.
    Query(String, Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct SourceOptions {
    /// Names or patterns that a `*` leaves out.
    pub exclude: Vec<String>,
    pub zero_dates_as_null: bool,
    /// Rows that the source does not show will be deleted from the target.
    pub needs_every_row: bool,
}

/// The sources, and what a `*` passed over.
type Opened = (Vec<Box<dyn Source>>, Vec<String>);

pub fn open_sources(
    connection: &Connection,
    selection: &Selection,
    options: &SourceOptions,
    read: &ReadOptions,
) -> Result<Opened> {
    let mut session = connection.open(Purpose::Read)?;
    let (relations, passed_over) = match selection {
        Selection::Query(sql, values) => {
            let dialect = session.dialect();
            let sql = with_values(without_terminator(sql, dialect.lexicon()), values, &*dialect)?;
            (vec![Relation::Query(sql)], Vec::new())
        }
        Selection::Tables(names) => {
            let (tables, passed_over) = select_tables(&mut *session, names, options).at(connection)?;
            (tables.into_iter().map(|table| Relation::Table(Box::new(table))).collect(), passed_over)
        }
    };
    Ok((session.into_sources(relations, options, read)?, passed_over))
}

/// A schema's tables and views whose names fit a pattern, each with its kind and count of columns.
pub fn list_tables(connection: &Connection, pattern: &TableName) -> Result<Vec<(String, &'static str, usize)>> {
    let mut session = connection.open(Purpose::Read)?;
    let schema = catalog::schema_of(&mut *session, Some(pattern))?;
    let mut relations = catalog::relations(&mut *session, &schema).at(connection)?;
    relations.retain(|(name, _)| !name.starts_with(OWN_PREFIX) && names::fits_pattern(&pattern.name, name));
    let entry = |found: catalog::Described| {
        let kind = match found.kind {
            Kind::View => "view",
            Kind::Partition => "partition",
            Kind::Table | Kind::Untransacted => "table",
        };
        (found.table.name.name, kind, found.table.columns.len())
    };
    Ok(catalog::describe(&mut *session, &schema, &relations).at(connection)?.into_iter().map(entry).collect())
}

pub fn select_tables(
    session: &mut dyn Session,
    wanted: &[TableName],
    options: &SourceOptions,
) -> Result<(Vec<catalog::Described>, Vec<String>)> {
    let schema = catalog::schema_of(session, wanted.first())?;
    let all = catalog::relations(session, &schema)?;
    let all_names: Vec<&str> = all.iter().map(|(name, _)| name.as_str()).collect();
    let missing = |what: String| match &all_names[..] {
        [] => Error::new(what)
            .fix(format!("{schema} has no table that this user can see; name another schema as in #SCHEMA.TABLE")),
        _ => Error::new(what).fix(format!("the tables are {}", names::listed(&all_names))),
    };
    if let Some(typo) =
        options.exclude.iter().find(|pattern| !all_names.iter().any(|name| names::fits_pattern(pattern, name)))
    {
        return Err(missing(format!("--exclude {typo} matches no table")));
    }
    let is_offered = |name: &str| {
        !name.starts_with(OWN_PREFIX) && !options.exclude.iter().any(|pattern| names::fits_pattern(pattern, name))
    };
    let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
    for wanted in wanted {
        let before = chosen.len();
        if wanted.name.contains('*') {
            for (name, kind) in
                all.iter().filter(|(name, _)| is_offered(name) && names::fits_pattern(&wanted.name, name))
            {
                match kind {
                    Kind::View => passed_over.push(format!("view {name}")),
                    Kind::Partition => passed_over.push(format!("partition {name} (its rows are in its parent)")),
                    Kind::Table | Kind::Untransacted => chosen.push((name.clone(), *kind)),
                }
            }
        } else {
            chosen.extend(names::pair(&[&wanted.name], &all_names)[0].map(|position| all[position].clone()));
        }
        if chosen.len() == before {
            return Err(missing(format!("there is no table {wanted}")));
        }
    }
    chosen.sort_by(|a, b| a.0.cmp(&b.0));
    chosen.dedup();
    let tables = catalog::describe(session, &schema, &chosen)?;
    if let Some(hidden) = tables.iter().find(|found| found.has(catalog::ROW_POLICY) && options.needs_every_row) {
        return Err(Error::new(format!("a row policy may hide rows of {} from this user", hidden.table.name.name))
            .fix("read as a user who sees every row, or add --visible-rows to take the visible ones for all"));
    }
    Ok((tables, passed_over))
}

/// Cuts `whole` into about `count` parts. The outer two are open-ended, so that no row falls outside.
pub fn split_range(whole: Range<i128>, count: u64) -> Vec<Part> {
    let count = (count as i128).min(whole.end - whole.start);
    if count < 2 {
        return vec![Part::default()];
    }
    let bound = |index: i128| match index {
        0 => i128::MIN,
        _ if index == count => i128::MAX,
        _ => whole.start + (whole.end - whole.start) * index / count,
    };
    (0..count).map(|index| Part { object: String::new(), range: Some(bound(index)..bound(index + 1)) }).collect()
}

/// The `WHERE` clause of a part that [`split_range`] made.
pub fn range_condition(part: &Part, key: &str, literal: impl Fn(i128) -> String) -> String {
    let Some(range) = &part.range else { return String::new() };
    let lower = (range.start != i128::MIN).then(|| format!("{key} >= {}", literal(range.start)));
    let upper = (range.end != i128::MAX).then(|| format!("{key} < {}", literal(range.end)));
    format!(" WHERE {}", lower.into_iter().chain(upper).collect::<Vec<_>>().join(" AND "))
}

/// How many parts suit a table: small ones are read whole, and large ones in pieces that keep all readers busy.
pub fn part_count(bytes: u64, readers: usize) -> u64 {
    const PART_BYTES: u64 = 32 << 20;
    if bytes < PART_BYTES / 8 { 1 } else { bytes.div_ceil(PART_BYTES).next_multiple_of(readers as u64) }
}

/// Rows are counted only where one part holds them all.
pub fn places(label: &std::sync::Arc<str>, part: &Part, rows_before: u64) -> Places {
    if part.range.is_none() { Places::rows(label.clone(), rows_before + 1) } else { Places::unordered(label.clone()) }
}

pub fn finish_batch(
    builders: Vec<Builder>,
    names: &[rowlift_core::Column],
    rows: usize,
    places: Places,
    misfits: Vec<Misfit>,
) -> Result<Batch> {
    let finish = |(builder, column): (Builder, &rowlift_core::Column)| {
        builder.finish().at(format_args!("{}, column {}", places.origin(), column.name))
    };
    let columns = builders.into_iter().zip(names).map(finish).collect::<Result<_>>()?;
    Ok(Batch { misfits, ..Batch::new(columns, rows, places) })
}

/// Idle connections.
pub struct Pool<T>(Mutex<Vec<T>>);

impl<T> Pool<T> {
    pub fn new(connections: Vec<T>) -> Self {
        Self(Mutex::new(connections))
    }

    pub fn take(&self, connect: impl FnOnce() -> Result<T>) -> Result<Pooled<'_, T>> {
        let idle = self.0.lock().pop();
        Ok(Pooled { pool: self, connection: Some(idle.map_or_else(connect, Ok)?) })
    }
}

/// A connection that goes back to its pool.
pub struct Pooled<'p, T> {
    pool: &'p Pool<T>,
    connection: Option<T>,
}

impl<T> Deref for Pooled<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.connection.as_ref().expect("only `drop` takes it")
    }
}

impl<T> DerefMut for Pooled<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.connection.as_mut().expect("only `drop` takes it")
    }
}

impl<T> Drop for Pooled<'_, T> {
    fn drop(&mut self) {
        self.pool.0.lock().extend(self.connection.take());
    }
}
