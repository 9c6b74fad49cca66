use rowlift_core::{Column, Index, Table, TableName, Type};

use super::{ENGINE, types};
use crate::catalog::Question;
use crate::dialect::{Dialect, Savepoint, Traits, Transaction};
use crate::statement::Lexicon;

pub struct Snowflake;

fn collation(column: &Column) -> Option<&str> {
    column.native_in(ENGINE)?.collation.as_deref()
}

impl Dialect for Snowflake {
    fn traits(&self) -> Traits {
        Traits {
            engine: ENGINE,
            transactional_ddl: false,
            primary_key_at_creation: true,
            max_name_bytes: 255,
            // Snowflake states no limit.
            max_columns: usize::MAX,
            decimal_digits: Some(types::MAX_DIGITS),
            upper_case: true,
            stages_large_loads: true,
            enforces_keys: false,
            locks_outlive_clients: true,
            ..Traits::USUAL
        }
    }

    fn name_length(&self, name: &str) -> usize {
        name.chars().count()
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { backslash_escapes: true, slash_comments: true, dollar_strings: true, ..Lexicon::default() }
    }

    /// The session answers the other questions itself.
    fn catalog_query(&self, _: Question, schema: &str, _: &str) -> String {
        let chosen = format!("table_schema = {}", self.literal(schema));
        format!(
            "SELECT table_name, CASE WHEN table_type = 'BASE TABLE' THEN 'table' ELSE 'view' END
             FROM information_schema.tables WHERE {chosen}
             UNION SELECT table_name, 'view' FROM information_schema.views WHERE {chosen}"
        )
    }

    fn declare(&self, table: &Table) -> Vec<Column> {
        table.columns.iter().map(types::declare).collect()
    }

    /// The empty collation compares bytes, whatever `DEFAULT_DDL_COLLATION` says.
    fn column_options(&self, column: &Column, _: &Table) -> String {
        match types::family(column) {
            "VARCHAR" => format!(" COLLATE {}", self.literal(collation(column).unwrap_or_default())),
            _ => String::new(),
        }
    }

    /// A counter cannot be moved past the rows that were loaded.
    fn can_count(&self, _: &Column, _: &Table) -> bool {
        false
    }

    fn now(&self, column: &Column) -> Option<String> {
        (column.ty == Type::Date || types::is_timestamp(column))
            .then(|| format!("CURRENT_TIMESTAMP()::{}", column.type_name()))
    }

    /// A default must have its column's type, and `'NaN'` is text.
    fn constant_default(&self, column: &Column, literal: String) -> String {
        if column.ty == Type::Float64 { types::from_text(column, &literal) } else { literal }
    }

    fn constant(&self, column: &Column, text: &str) -> String {
        let is_bare = column.ty == Type::Boolean || column.ty.is_number();
        if is_bare { text.into() } else { types::from_text(column, &self.literal(text)) }
    }

    /// A table that is not transient is kept, and paid for, for a week after it is dropped.
    fn create_table(&self, name: &TableName, definitions: &str, _: &Table, disposable: bool) -> String {
        format!("CREATE {}TABLE {} ({definitions})", if disposable { "TRANSIENT " } else { "" }, self.table(name))
    }

    fn create_indexes(&self, _: &TableName, _: &Table, _: &[Index]) -> Vec<String> {
        Vec::new()
    }

    /// A new name without a schema would move the table to the session's.
    fn rename(&self, renames: &[(TableName, TableName)]) -> Vec<String> {
        renames
            .iter()
            .map(|(from, to)| format!("ALTER TABLE {} RENAME TO {}", self.table(from), self.table(to)))
            .collect()
    }

    /// No statement locks a table beforehand.
    fn begin(&self, _: &Transaction) -> Vec<String> {
        vec!["BEGIN".into()]
    }

    fn savepoint(&self) -> Option<Savepoint> {
        None
    }

    fn differs(&self, column: &Column, left: &str, right: &str) -> String {
        match types::family(column) {
            _ if self.compares_loosely(column) => {
                format!("(COLLATE({left}, '') IS DISTINCT FROM COLLATE({right}, ''))")
            }
            // Only their text tells the two zeros apart.
            "FLOAT" => {
                format!("(({left} IS DISTINCT FROM {right}) OR ({left} = 0 AND {left}::VARCHAR <> {right}::VARCHAR))")
            }
            _ => format!("({left} IS DISTINCT FROM {right})"),
        }
    }

    fn compares_loosely(&self, column: &Column) -> bool {
        collation(column).is_some()
    }
}
