//! How one engine spells SQL and declares types. Nothing here talks to a server.

use rowlift_core::values::time::Notation;
use rowlift_core::{Column, Index, Table, TableName, Type};

use crate::catalog::Question;
use crate::statement::Lexicon;

/// The comments that mark a column's meaning where its engine has no type for that.
pub const INSTANT_COMMENT: &str = "UTC instant";
pub const JSON_COMMENT: &str = "JSON text";

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub engine: &'static str,
    /// Several connections can load at once, so a new table is staged under another name.
    pub parallel_loads: bool,
    /// Connections that load a table without a primary key all write to its last page.
    pub keyless_loads_collide: bool,
    /// A bulk statement holds the table's id counter until it ends.
    pub loads_lock_counters: bool,
    /// Otherwise each DDL statement commits.
    pub transactional_ddl: bool,
    pub primary_key_at_creation: bool,
    pub foreign_keys_at_creation: bool,
    /// Index names must differ within a schema, and not only within a table.
    pub schema_wide_index_names: bool,
    /// Names that differ only in case are the same name.
    pub case_blind_columns: bool,
    pub max_name_bytes: usize,
    pub max_columns: usize,
    pub decimal_digits: Option<u16>,
    pub lacks_nanoseconds: bool,
    pub lacks_wide_integers: bool,
    pub lacks_time_fractions: bool,
    /// See [`SinkTraits::short_length`](rowlift_core::SinkTraits::short_length).
    pub short_length: Option<u64>,
    /// Names without quotes are turned into upper case.
    pub upper_case: bool,
    /// One connection takes rows so slowly that a large load into an existing table is staged over several.
    pub stages_large_loads: bool,
    /// An `UPDATE` or `DELETE` can give its table another name.
    pub aliases_targets: bool,
    /// Otherwise a primary key is only a remark, and there are no indexes or foreign keys to build.
    pub enforces_keys: bool,
    /// The server does not notice at once that a client was killed, so its transaction keeps its locks.
    pub locks_outlive_clients: bool,
    /// The number 7 equals the text `7 up`.
    pub takes_text_for_numbers: bool,
    /// `WHERE EXISTS` is tested for every row of a table, where `WHERE key IN` uses its index.
    pub scans_for_exists: bool,
}

impl Traits {
    /// What most servers are like.
    pub const USUAL: Traits = Traits {
        engine: "",
        parallel_loads: true,
        keyless_loads_collide: false,
        loads_lock_counters: false,
        transactional_ddl: true,
        primary_key_at_creation: false,
        foreign_keys_at_creation: false,
        schema_wide_index_names: true,
        case_blind_columns: false,
        max_name_bytes: 128,
        max_columns: 1000,
        decimal_digits: None,
        lacks_nanoseconds: false,
        lacks_wide_integers: false,
        lacks_time_fractions: false,
        short_length: None,
        upper_case: false,
        stages_large_loads: false,
        aliases_targets: true,
        enforces_keys: true,
        locks_outlive_clients: false,
        takes_text_for_numbers: false,
        scans_for_exists: false,
    };
}

/// The statements that make part of a transaction undoable.
#[derive(Clone, Copy)]
pub struct Savepoint {
    pub set: &'static str,
    pub undo: &'static str,
    pub release: Option<&'static str>,
}

/// An `UPDATE` of a table from the rows of another, called `s`.
pub struct Update<'a> {
    /// Quoted, as are all names here. The conditions call it what [`Dialect::target_alias`] says.
    pub target: &'a str,
    pub source: &'a str,
    /// Columns, each with its new value.
    pub values: Vec<(String, String)>,
    /// The equality of the two keys.
    pub matched: &'a str,
    pub condition: &'a str,
}

impl Update<'_> {
    /// With `prefix` before each column.
    pub fn assignments(&self, prefix: &str) -> String {
        self.values.iter().map(|(column, value)| format!("{prefix}{column} = {value}")).collect::<Vec<_>>().join(", ")
    }
}

/// What the transaction that publishes a run will do.
pub struct Transaction<'a> {
    /// The existing tables that it writes, by name.
    pub tables: &'a [TableName],
    /// All the columns that it writes.
    pub columns: &'a [&'a Column],
    /// Other writers must wait, since the tables' whole contents are at stake.
    pub exclusive: bool,
    /// Foreign keys among the tables form a cycle, so no order of statements satisfies them all.
    pub tangled: bool,
    /// The source will forget these changes, so the commit must outlast a crash whatever the server's habit.
    pub must_last: bool,
}

pub trait Dialect: Send + Sync {
    fn traits(&self) -> Traits;

    /// What [`Traits::max_name_bytes`] limits.
    fn name_length(&self, name: &str) -> usize {
        name.len()
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// How a literal spells times.
    fn notation(&self) -> Notation {
        Notation::SQL
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon::default()
    }

    /// Fills in each `?` with a value from the command line, which takes the type of whatever it is compared with.
    fn with_values(&self, sql: &str, values: &[String]) -> rowlift_core::Result<String> {
        Ok(crate::statement::with_literals(sql, values, self.lexicon(), &|value| self.literal(value)))
    }

    /// A query that answers in the shape that the [`Question`] states. `tables` is a list of literals.
    fn catalog_query(&self, question: Question, schema: &str, tables: &str) -> String;

    /// The columns that a new table gets: each with a declaration that holds the source's values, and its limits.
    fn declare(&self, table: &Table) -> Vec<Column>;

    /// What follows a declared column's type, apart from `NOT NULL` and its default.
    fn column_options(&self, column: &Column, table: &Table) -> String;

    /// Whether a new table can give this column an id counter.
    fn can_count(&self, column: &Column, table: &Table) -> bool;

    /// A default of the current date or time, if the column can have one.
    fn now(&self, column: &Column) -> Option<String>;

    /// A constant as a column's default.
    fn constant_default(&self, _column: &Column, literal: String) -> String {
        literal
    }

    /// `disposable` rows will be copied elsewhere, so they need not survive a crash of the server.
    fn create_table(&self, name: &TableName, definitions: &str, table: &Table, disposable: bool) -> String;

    /// Where a disposable table for `target` goes.
    fn scratch_name(&self, target: &TableName, name: String) -> TableName {
        target.sibling(name)
    }

    /// The name of a disposable table that only its session sees, and that ends with it.
    fn private_name(&self, _name: String) -> Option<TableName> {
        None
    }

    /// Empties such a table within a transaction, where deleting its rows leaves their remains.
    fn truncate_private(&self, _table: &TableName) -> Option<String> {
        None
    }

    /// Sets a session up for many small joins, from a scratch table to targets that may be `indexed` by their keys.
    fn expect_changes(&self, _indexed: bool) -> Option<String> {
        None
    }

    /// A query with a row if the user-defined type exists.
    fn type_exists(&self, _name: &str) -> Option<String> {
        None
    }

    fn primary_key(&self, table: &Table) -> String {
        format!("PRIMARY KEY ({})", self.list(&table.primary_key))
    }

    fn create_indexes(&self, name: &TableName, _table: &Table, indexes: &[Index]) -> Vec<String> {
        let create = |index: &Index| {
            let unique = if index.unique { "UNIQUE " } else { "" };
            format!(
                "CREATE {unique}INDEX {} ON {} {}",
                self.index(name, index),
                self.table(name),
                self.index_columns(index)
            )
        };
        indexes.iter().map(create).collect()
    }

    /// The name under which an index of the table is created.
    fn index(&self, _table: &TableName, index: &Index) -> String {
        self.quote(&index.name)
    }

    /// Moves a column's id counter past the table's rows, and to at least `next`.
    fn advance_counter(&self, _table: &TableName, _column: &Column, _next: i128, _is_new: bool) -> Vec<String> {
        Vec::new()
    }

    fn rename(&self, renames: &[(TableName, TableName)]) -> Vec<String> {
        let rename = |(from, to): &(TableName, TableName)| {
            format!("ALTER TABLE {} RENAME TO {}", self.table(from), self.quote(&to.name))
        };
        renames.iter().map(rename).collect()
    }

    /// The statements with which [`Session::begin`](crate::session::Session::begin) starts the publishing transaction.
    fn begin(&self, transaction: &Transaction) -> Vec<String>;

    /// Turns the checking of foreign keys off or on, where it cannot be deferred. The caller then checks them itself.
    fn check_references(&self, _on: bool) -> Option<String> {
        None
    }

    /// The same changes, such that foreign keys are checked only after the last.
    fn together(&self, statements: Vec<String>) -> Vec<String> {
        statements
    }

    /// A query that gives 1 if this session now holds the lease of a run, and the statement that gives it back. A
    /// lease ends with its session.
    fn lease(&self, _run: u64) -> Option<[String; 2]> {
        None
    }

    /// Nothing, if the engine has no savepoints.
    fn savepoint(&self) -> Option<Savepoint> {
        let release = Some("RELEASE SAVEPOINT rowlift");
        Some(Savepoint { set: "SAVEPOINT rowlift", undo: "ROLLBACK TO SAVEPOINT rowlift", release })
    }

    /// A `SELECT` that gives at most this many rows.
    fn limited(&self, select: &str, rows: u64) -> String {
        format!("{select} LIMIT {rows}")
    }

    /// A condition that holds if two values are not the same bytes. NULL equals NULL.
    fn differs(&self, column: &Column, left: &str, right: &str) -> String;

    /// In a form that an index serves.
    fn equal_or_both_null(&self, left: &str, right: &str) -> String {
        format!("({left} = {right} OR {left} IS NULL AND {right} IS NULL)")
    }

    /// Whether the column calls some unlike values equal, as a collation that ignores case does.
    fn compares_loosely(&self, _column: &Column) -> bool {
        false
    }

    /// Whether all the column's values are of the type that it is declared with.
    fn keeps_declared_type(&self, _column: &Column) -> bool {
        true
    }

    /// A value of the column's type, from its text.
    fn constant(&self, column: &Column, text: &str) -> String {
        if column.ty == Type::Boolean || column.ty.is_number() { text.into() } else { self.literal(text) }
    }

    /// What conditions call the table that a statement changes.
    fn target_alias(&self, target: &str) -> String {
        if self.traits().aliases_targets { "t" } else { target }.into()
    }

    /// That table as the statement names it.
    fn aliased(&self, target: &str) -> String {
        if self.traits().aliases_targets { format!("{target} AS t") } else { target.into() }
    }

    fn update_from(&self, update: &Update) -> String {
        let Update { target, source, matched, condition, .. } = update;
        format!(
            "UPDATE {target} AS t SET {} FROM {source} AS s WHERE {matched} AND {condition}",
            update.assignments("")
        )
    }

    fn delete(&self, target: &str, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.aliased(target))
    }

    fn add_column(&self, table: &TableName, definition: &str) -> String {
        format!("ALTER TABLE {} ADD COLUMN {definition}", self.table(table))
    }

    fn insert_select(&self, target: &str, columns: &str, select: &str, _overrides_conflicts: bool) -> String {
        format!("INSERT INTO {target} ({columns}) {select}")
    }

    /// Whether a join without an index would compare every row with every other.
    fn joins_need_indexes(&self) -> bool {
        false
    }

    /// A time as the kind of time that `wanted` is, where the session's zone would otherwise decide.
    fn in_utc(&self, time: String, _given: &Type, _wanted: &Type) -> String {
        time
    }

    /// Gives the scratch table's values in a column of the key the target's spelling, where one value can have several.
    fn respell_key(&self, _column: &Column, _scratch: &str, _target: &str) -> Option<String> {
        None
    }

    /// A condition of the user's, in which a mistyped name is an error.
    fn strict(&self, condition: &str) -> String {
        condition.into()
    }

    /// Keeps a query's rows in a new table, where that can be done inside a transaction and is faster than two joins.
    fn keep_result(&self, _table: &TableName, _select: &str) -> Option<String> {
        None
    }

    /// Lets the planner know a table that was just loaded.
    fn analyze(&self, _table: &TableName, _key: &[String]) -> Option<String> {
        None
    }

    /// Names the wire format of these columns, if rows can pass in it from a source of this engine.
    fn native_format(&self, _columns: &[Column]) -> Option<String> {
        None
    }

    fn table(&self, name: &TableName) -> String {
        name.schema.iter().chain([&name.name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    fn literals(&self, texts: &[String]) -> String {
        texts.iter().map(|text| self.literal(text)).collect::<Vec<_>>().join(", ")
    }

    fn list(&self, names: &[String]) -> String {
        names.iter().map(|name| self.quote(name)).collect::<Vec<_>>().join(", ")
    }

    fn column_list(&self, columns: &[Column]) -> String {
        columns.iter().map(|column| self.quote(&column.name)).collect::<Vec<_>>().join(", ")
    }

    /// An index's columns, as in `("a", "b" DESC)`.
    fn index_columns(&self, index: &Index) -> String {
        let part = |(name, descending): &(String, bool)| self.quote(name) + if *descending { " DESC" } else { "" };
        format!("({})", index.columns.iter().map(part).collect::<Vec<_>>().join(", "))
    }
}

/// [`Dialect::differs`] in the plainest SQL, given the condition for two values that are not NULL.
pub fn differs_or_one_is_null(left: &str, right: &str, unequal: &str) -> String {
    format!("({left} IS NULL AND {right} IS NOT NULL OR {left} IS NOT NULL AND {right} IS NULL OR {unequal})")
}

/// The numbers between a declaration's brackets, as in `decimal(10, 2)`.
pub fn arguments(declaration: &str) -> Vec<u64> {
    let inside = declaration.split(['(', ')']).nth(1).unwrap_or_default();
    inside.split(',').filter_map(|number| number.trim().parse().ok()).collect()
}

/// The columns' declarations, as the name of an engine's wire format.
pub fn format_name(engine: &str, columns: &[Column]) -> Option<String> {
    let declarations = columns.iter().map(|column| Some(column.native_in(engine)?.declaration.as_str()));
    Some(format!("{engine}: {}", declarations.collect::<Option<Vec<_>>>()?.join(", ")))
}
