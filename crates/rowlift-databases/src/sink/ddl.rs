//! The statements that create tables, keys and indexes.

use rowlift_core::values::{Builder, Speller};
use rowlift_core::{Column, DefaultValue, ForeignKey, Native, Result, Table, TableName, Type};

use super::job::{Job, Route, Schedule};
use super::references::refuse_orphans;
use crate::dialect::Dialect;
use crate::session::Session;

/// The column's default as SQL, if it is one that the column can have.
pub fn default_clause(dialect: &dyn Dialect, column: &Column) -> Option<String> {
    let text = match column.default.as_ref()? {
        DefaultValue::Constant(text) if column.ty != Type::Binary => text,
        DefaultValue::Now => return dialect.now(column),
        DefaultValue::BuiltIn(expression) => return Some(format!("({expression})")),
        _ => return None,
    };
    // Reading it as a value proves that it fits, and makes a bare number safe to put in SQL.
    let mut builder = Builder::new(&column.ty, 1);
    builder.push_text(text.as_bytes()).ok()?;
    let value = Speller::new(&builder.finish().ok()?, &column.ty, dialect.notation()).to_text(0)?;
    let is_word = column.ty.is_number() && !value.ends_with(|c: char| c.is_ascii_digit());
    Some(
        dialect
            .constant_default(column, if is_word { dialect.literal(&value) } else { dialect.constant(column, &value) }),
    )
}

pub fn definition(dialect: &dyn Dialect, column: &Column, table: &Table) -> String {
    let required = if column.nullable { "" } else { " NOT NULL" };
    let default = default_clause(dialect, column).map(|default| format!(" DEFAULT {default}")).unwrap_or_default();
    let remark = column.native.as_ref().map(|native| native.remark).filter(|remark| !remark.is_empty());
    let remark = remark.map(|remark| format!(" COMMENT {}", dialect.literal(remark))).unwrap_or_default();
    format!(
        "{} {}{}{default}{required}{remark}",
        dialect.quote(&column.name),
        column.type_name(),
        dialect.column_options(column, table)
    )
}

fn foreign_key(dialect: &dyn Dialect, key: &ForeignKey, parent: &str) -> String {
    let action = |event: &str, action: &str| match action {
        "CASCADE" | "SET NULL" | "SET DEFAULT" | "RESTRICT" => format!(" ON {event} {action}"),
        _ => String::new(),
    };
    let (columns, parent_columns) = (dialect.list(&key.columns), dialect.list(&key.parent_columns));
    format!(
        "FOREIGN KEY ({columns}) REFERENCES {parent} ({parent_columns}){}{}",
        action("DELETE", &key.on_delete),
        action("UPDATE", &key.on_update)
    )
}

pub fn create_table(dialect: &dyn Dialect, job: &Job, name: &TableName) -> String {
    let (table, traits) = (&job.whole_table(), dialect.traits());
    let mut definitions: Vec<String> = table.columns.iter().map(|column| definition(dialect, column, table)).collect();
    if traits.primary_key_at_creation && !table.primary_key.is_empty() {
        definitions.push(dialect.primary_key(table));
    }
    if traits.foreign_keys_at_creation {
        definitions
            .extend(table.foreign_keys.iter().map(|key| foreign_key(dialect, key, &dialect.quote(&key.parent.name))));
    }
    dialect.create_table(name, &definitions.join(", "), table, false)
}

/// Creates one of Rowlift's own small tables, with its key.
pub fn create_own_table(session: &mut dyn Session, mut table: Table) -> Result<()> {
    let dialect = session.dialect();
    table.columns = dialect.declare(&table);
    table.columns.iter_mut().for_each(|column| column.nullable = !table.primary_key.contains(&column.name));
    let columns: Vec<String> = table.columns.iter().map(|column| definition(&*dialect, column, &table)).collect();
    let definitions = format!("{}, {}", columns.join(", "), dialect.primary_key(&table));
    session.execute(&dialect.create_table(&table.name, &definitions, &table, false)).map(drop)
}

pub fn create_staging(dialect: &dyn Dialect, job: &Job) -> String {
    if job.route == Route::Renamed {
        return create_table(dialect, job, &job.staging);
    }
    let bare = |column: &Column| {
        let unrounded =
            column.limits.unrounded.as_ref().map(|declaration| Native::new(dialect.traits().engine, declaration));
        Column {
            nullable: true,
            default: None,
            next_id: None,
            native: unrounded.or(column.native.clone()),
            ..column.clone()
        }
    };
    let table = Table::new(job.staging.clone(), job.staged_columns(dialect).iter().map(bare).collect());
    let definitions: Vec<String> = table.columns.iter().map(|column| definition(dialect, column, &table)).collect();
    dialect.create_table(&job.staging, &definitions.join(", "), &table, true)
}

/// Creates the user-defined types that the job's new columns need, and returns their names.
pub fn create_types(session: &mut dyn Session, job: &Job) -> Result<Vec<String>> {
    let (dialect, mut created) = (session.dialect(), Vec::new());
    let new = job.table.columns.iter().filter(|_| job.existing.is_none()).chain(job.added_columns());
    for (name, statement) in new.filter_map(|column| column.native.as_ref()).flat_map(|native| &native.definitions) {
        let Some(exists) = dialect.type_exists(name) else { continue };
        if session.query(&exists)?.is_empty() {
            session.execute(statement)?;
            created.push(name.clone());
        }
    }
    Ok(created)
}

pub fn add_columns(dialect: &dyn Dialect, job: &Job) -> Vec<String> {
    let add = |column| dialect.add_column(&job.table.name, &definition(dialect, column, &job.table));
    job.added_columns().map(add).collect()
}

pub fn keys_and_indexes(dialect: &dyn Dialect, job: &Job, name: &TableName) -> Vec<String> {
    let table = &job.whole_table();
    let primary = (!dialect.traits().primary_key_at_creation && !table.primary_key.is_empty())
        .then(|| format!("ALTER TABLE {} ADD {}", dialect.table(name), dialect.primary_key(table)));
    primary.into_iter().chain(dialect.create_indexes(name, table, &table.indexes)).collect()
}

/// With `staged`, the new tables still have their staging names.
pub fn add_foreign_keys(session: &mut dyn Session, job: &Job, schedule: &Schedule, staged: bool) -> Result<()> {
    let dialect = session.dialect();
    let current = |name: &TableName| schedule.job(name).filter(|_| staged).map_or(name, Job::destination).clone();
    for key in job.table.foreign_keys.iter() {
        let (child, parent) = (current(&job.table.name), current(&key.parent));
        let statement = format!(
            "ALTER TABLE {} ADD {}",
            dialect.table(&child),
            foreign_key(&*dialect, key, &dialect.table(&parent))
        );
        let add = |session: &mut dyn Session| match dialect.check_references(false) {
            _ if dialect.traits().foreign_keys_at_creation => {
                if job.stays_home {
                    Ok(())
                } else {
                    refuse_orphans(session, &child, key, &parent)
                }
            }
            // One query is far cheaper than the copy of the table that the engine's own check makes.
            Some(suspend) => {
                refuse_orphans(session, &child, key, &parent)?;
                session.execute_all(&[suspend, statement, dialect.check_references(true).unwrap_or_default()])
            }
            None => session.execute(&statement).map(drop),
        };
        add(session).map_err(|error| error.fix("correct the source's rows, or add --no-indexes"))?;
    }
    Ok(())
}
