//! The views in SYS. Each has all the columns of the reference; those that the stand-in knows nothing about are NULL.

use super::change::discarded_rows;
use super::query::Query;
use super::{Environment, Field, Translator, commas};
use crate::hana::catalog::{Generation, Index, Name, Role, Table};
use crate::hana::engine::{Presence, SYSTEM_ID, VERSION};
use crate::hana::value::{Decimal, Family, Kind, Type, Value};

const COLUMNS: &str = include_str!("system_views.txt");

/// Named cells, each as an expression for SQLite.
#[derive(Clone, Default)]
struct Row(Vec<(&'static str, String)>);

impl Row {
    fn of(name: &Name, column: &'static str) -> Row {
        Row::default().text("SCHEMA_NAME", &name.schema).text(column, &name.object)
    }

    fn of_table(table: &Table) -> Row {
        Row::of(&table.name, "TABLE_NAME").number("TABLE_OID", table.oid)
    }

    fn sql(mut self, column: &'static str, sql: String) -> Row {
        self.0.push((column, sql));
        self
    }

    fn text<'a>(self, column: &'static str, text: impl Into<Option<&'a String>>) -> Row {
        match text.into() {
            Some(text) => self.word(column, text),
            None => self,
        }
    }

    fn word(self, column: &'static str, word: &str) -> Row {
        self.sql(column, Value::text(word).to_literal())
    }

    fn number(self, column: &'static str, number: impl TryInto<i64>) -> Row {
        self.sql(column, number.try_into().map_or(Value::Null, Value::Integer).to_literal())
    }

    fn flag(self, column: &'static str, flag: bool) -> Row {
        self.word(column, if flag { "TRUE" } else { "FALSE" })
    }

    fn denying(self, columns: &[&'static str]) -> Row {
        columns.iter().fold(self, |row, column| row.flag(column, false))
    }

    fn cell(&self, column: &str) -> Option<&String> {
        self.0.iter().find(|(name, _)| *name == column).map(|(_, sql)| sql)
    }
}

pub fn query(view: &str, environment: Environment<'_>) -> Option<Query> {
    let (_, listing) = COLUMNS.split_once(&format!("[{view}]"))?;
    let columns = listing.split_whitespace().map_while(|column| column.split_once(':'));
    let field = |(name, data_type): (&str, &str)| {
        let data_type = match data_type.parse() {
            Ok(length) => Type::sized(Kind::NVarchar, length),
            Err(_) => Translator::new(data_type, environment).ok()?.data_type().ok()?,
        };
        Some(Field::new(name, data_type))
    };
    let fields: Vec<Field> = columns.map(field).collect::<Option<_>>()?;
    let rows = rows(view, environment);
    let values = |row: &Row| {
        format!(
            "({})",
            commas(fields.iter().map(|field| row.cell(&field.label).map_or("NULL".to_owned(), String::clone)))
        )
    };
    let items = commas((0..fields.len()).map(|index| format!("column{} AS c{index}", index + 1)));
    let sql = match rows.is_empty() {
        true => format!("SELECT {items} FROM (VALUES {}) WHERE 0", values(&Row::default())),
        false => format!("SELECT {items} FROM (VALUES {})", commas(rows.iter().map(values))),
    };
    Some(Query { sql, fields, whole_table: None })
}

fn rows(view: &str, environment: Environment<'_>) -> Vec<Row> {
    let Environment { catalog, instance, .. } = environment;
    // Local temporary tables are not part of the catalog.
    let tables = catalog.tables.iter().filter(|table| table.owner.is_none());
    match view {
        "DUMMY" => vec![Row::default().word("DUMMY", "X")],
        "SCHEMAS" => {
            let schemas = catalog.schemas.iter().map(|schema| (schema.as_str(), instance.user.as_str()));
            let row = |(schema, owner)| Row::default().word("SCHEMA_NAME", schema).word("SCHEMA_OWNER", owner);
            schemas.chain([("SYS", "SYS")]).map(|schema| row(schema).flag("HAS_PRIVILEGES", true)).collect()
        }
        "TABLES" => tables.map(table_row).collect(),
        "M_TABLES" => tables.map(|table| size_row(table, environment)).collect(),
        "TABLE_COLUMNS" => tables.flat_map(column_rows).collect(),
        "CONSTRAINTS" => tables.flat_map(constraint_rows).collect(),
        "INDEXES" => tables.flat_map(|table| table.indexes.iter().map(|index| index_row(table, index))).collect(),
        "INDEX_COLUMNS" => {
            tables.flat_map(|table| table.indexes.iter().flat_map(|index| index_column_rows(table, index))).collect()
        }
        "REFERENTIAL_CONSTRAINTS" => tables.flat_map(|table| foreign_key_rows(table, environment)).collect(),
        "TABLE_PARTITIONS" => tables.flat_map(partition_rows).collect(),
        "VIEWS" | "VIEW_COLUMNS" => view_rows(view == "VIEW_COLUMNS", environment),
        "TRIGGERS" => trigger_rows(environment),
        "SEQUENCES" => sequence_rows(environment),
        "OWNERSHIP" => ownership_rows(environment),
        "M_DATABASE" => {
            let row = Row::default().word("SYSTEM_ID", SYSTEM_ID).word("DATABASE_NAME", &instance.name);
            vec![
                row.word("HOST", "localhost")
                    .number("START_TIME", instance.started)
                    .word("VERSION", VERSION)
                    .word("USAGE", "TEST"),
            ]
        }
        _ => instance.presences().iter().flat_map(|presence| session_rows(view, presence, environment)).collect(),
    }
}

fn table_row(table: &Table) -> Row {
    Row::of_table(table)
        .text("COMMENTS", &table.comment)
        .flag("IS_LOGGED", !table.is_unlogged)
        .flag("IS_COLUMN_TABLE", !table.is_row_store)
        .word("TABLE_TYPE", if table.is_row_store { "ROW" } else { "COLUMN" })
        .flag("IS_TEMPORARY", table.is_unlogged)
        .word("TEMPORARY_TABLE_TYPE", if table.is_unlogged { "NO LOGGING" } else { "NONE" })
        .flag("HAS_PRIMARY_KEY", table.primary_key().is_some())
        .number("CREATE_TIME", table.created)
        .denying(&["IS_INSERT_ONLY", "IS_USER_DEFINED_TYPE", "IS_SYSTEM_TABLE", "IS_REPLICA", "HAS_MASKED_COLUMNS"])
        .denying(&["HAS_RECORD_COMMIT_TIMESTAMP", "IS_REPLICATED"])
}

fn size_row(table: &Table, environment: Environment<'_>) -> Row {
    let count = format!("((SELECT count(*) FROM t{}) + {})", table.oid, discarded_rows(table.oid, environment));
    let estimated_width: u32 = table.columns.iter().map(|column| column.data_type.length.min(32)).sum();
    table_row(table)
        .sql("TABLE_SIZE", format!("{count} * {estimated_width}"))
        .sql("RECORD_COUNT", count)
        .flag("IS_PARTITIONED", table.partitioning.is_some())
}

fn describe_column(row: Row, index: usize, name: &str, data_type: Type) -> Row {
    let has_scale = matches!(data_type.kind, Kind::Fixed)
        || matches!(data_type.family(), Family::Integer | Family::Time | Family::Moment);
    row.word("COLUMN_NAME", name)
        .number("POSITION", index + 1)
        .number("DATA_TYPE_ID", data_type.odbc_number())
        .word("DATA_TYPE_NAME", data_type.name())
        .number("LENGTH", data_type.length)
        .sql("SCALE", if has_scale { data_type.scale.to_string() } else { "NULL".to_owned() })
        .denying(&["IS_HIDDEN", "IS_MASKED"])
}

fn column_rows(table: &Table) -> impl Iterator<Item = Row> {
    table.columns.iter().enumerate().map(|(index, column)| {
        let row = describe_column(Row::of_table(table), index, &column.name, column.data_type)
            .number("COLUMN_ID", column.id)
            .flag("IS_NULLABLE", column.nullable)
            .text("DEFAULT_VALUE", column.default.as_ref().map(|default| &default.shown))
            .text("COMMENTS", &column.comment);
        match &column.generation {
            None => row,
            Some(Generation::Identity { always: true, .. }) => row.word("GENERATION_TYPE", "ALWAYS AS IDENTITY"),
            Some(Generation::Identity { .. }) => row.word("GENERATION_TYPE", "BY DEFAULT AS IDENTITY"),
            Some(Generation::Computed(formula)) => {
                row.word("GENERATION_TYPE", "ALWAYS AS").word("GENERATED_ALWAYS_AS", &formula.shown)
            }
        }
    })
}

fn index_row(table: &Table, index: &Index) -> Row {
    let row = Row::of_table(table).word("INDEX_NAME", &index.name).number("INDEX_OID", index.oid);
    let row = row.word(
        "INDEX_TYPE",
        match (table.is_row_store, index.role) {
            (true, Role::Lookup) => "CPBTREE",
            (true, _) => "CPBTREE_UNIQUE",
            (false, Role::Lookup) => "INVERTED VALUE",
            (false, _) => "INVERTED VALUE UNIQUE",
        },
    );
    match index.role {
        Role::Lookup => row,
        Role::PrimaryKey => row.word("CONSTRAINT", "PRIMARY KEY"),
        Role::Unique if index.columns.iter().any(|id| table.column_by_id(*id).nullable) => {
            row.word("CONSTRAINT", "UNIQUE")
        }
        Role::Unique => row.word("CONSTRAINT", "NOT NULL UNIQUE"),
    }
}

fn index_column_rows(table: &Table, index: &Index) -> impl Iterator<Item = Row> {
    index.columns.iter().enumerate().map(|(position, id)| {
        let row = index_row(table, index).word("COLUMN_NAME", &table.column_by_id(*id).name);
        row.number("POSITION", position + 1).flag("ASCENDING_ORDER", !index.descending.contains(id))
    })
}

fn constraint_rows(table: &Table) -> impl Iterator<Item = Row> {
    let keys = table.indexes.iter().filter(|index| index.role != Role::Lookup).flat_map(|key| {
        index_column_rows(table, key).map(|row| {
            row.word("CONSTRAINT_NAME", &key.name)
                .flag("IS_PRIMARY_KEY", key.role == Role::PrimaryKey)
                .flag("IS_UNIQUE_KEY", true)
        })
    });
    keys.chain(table.checks.iter().map(|(name, condition)| {
        let row = Row::of_table(table).word("CONSTRAINT_NAME", name).word("CHECK_CONDITION", &condition.shown);
        row.denying(&["IS_PRIMARY_KEY", "IS_UNIQUE_KEY"])
    }))
}

fn foreign_key_rows(table: &Table, environment: Environment<'_>) -> Vec<Row> {
    let mut rows = Vec::new();
    for key in &table.foreign_keys {
        let Some(parent) = environment.catalog.table_by_oid(key.parent) else { continue };
        rows.extend(key.columns.iter().zip(&key.parent_columns).enumerate().map(|(position, (own, referenced))| {
            Row::of_table(table)
                .word("COLUMN_NAME", &table.column_by_id(*own).name)
                .number("POSITION", position + 1)
                .word("CONSTRAINT_NAME", &key.name)
                .word("REFERENCED_SCHEMA_NAME", &parent.name.schema)
                .word("REFERENCED_TABLE_NAME", &parent.name.object)
                .word("REFERENCED_COLUMN_NAME", &parent.column_by_id(*referenced).name)
                .text("REFERENCED_CONSTRAINT_NAME", parent.key_over(&key.parent_columns).map(|index| &index.name))
                .word("UPDATE_RULE", &key.on_update)
                .word("DELETE_RULE", &key.on_delete)
                .flag("IS_ENFORCED", true)
                .flag("IS_VALIDATED", true)
                .word("CHECK_TIME", "INITIALLY_IMMEDIATE")
        }));
    }
    rows
}

fn partition_rows(table: &Table) -> impl Iterator<Item = Row> {
    (1..=table.partitioning.as_ref().map_or(0, |partitioning| partitioning.count)).map(|id| {
        let row = Row::of_table(table).number("PART_ID", id).number("NODE_ID", id).number("PARENT_NODE_ID", 0);
        row.number("LEVEL_1_PARTITION", id).number("LEVEL_2_PARTITION", 0).number("LEVEL_3_PARTITION", 0)
    })
}

fn view_rows(by_column: bool, environment: Environment<'_>) -> Vec<Row> {
    let catalog = environment.catalog;
    let mut rows = Vec::new();
    for view in &catalog.views {
        let row = Row::of(&view.name, "VIEW_NAME").number("VIEW_OID", view.oid);
        if by_column {
            let columns = view.columns.iter().enumerate();
            rows.extend(
                columns.map(|(index, (name, of))| {
                    describe_column(row.clone(), index, name, *of).flag("IS_NULLABLE", true)
                }),
            );
            continue;
        }
        let exists = |name: &Name| {
            catalog.table(name, environment.connection).is_some()
                || catalog.view(name).is_some()
                || COLUMNS.contains(&format!("[{}]", name.object))
        };
        let row = row.word("DEFINITION", &view.source.text).word("VIEW_TYPE", "ROW");
        rows.push(row.flag("IS_VALID", view.uses.iter().all(exists)).denying(&["IS_COLUMN_VIEW", "HAS_PARAMETERS"]));
    }
    rows
}

fn trigger_rows(environment: Environment<'_>) -> Vec<Row> {
    let rows = environment.catalog.triggers.iter().filter_map(|trigger| {
        let table = environment.catalog.table_by_oid(trigger.table)?;
        let row = Row::of(&trigger.name, "TRIGGER_NAME")
            .number("TRIGGER_OID", trigger.oid)
            .word("OWNER_NAME", &environment.instance.user)
            .word("SUBJECT_TABLE_SCHEMA", &table.name.schema)
            .word("SUBJECT_TABLE_NAME", &table.name.object)
            .word("TRIGGER_ACTION_TIME", &trigger.time)
            .word("TRIGGER_EVENT", &trigger.events.join(","))
            .word("TRIGGERED_ACTION_LEVEL", "ROW")
            .word("DEFINITION", &trigger.source.text);
        Some(row.flag("IS_VALID", true).flag("IS_ENABLED", true))
    });
    rows.collect()
}

fn sequence_rows(environment: Environment<'_>) -> Vec<Row> {
    let decimal = |number: i64| Value::Decimal(Decimal::whole(number.into())).to_literal();
    let rows = environment.catalog.sequences.iter().map(|sequence| {
        let (lowest, highest) = if sequence.counter.step > 0 { (1, (1 << 62) - 1) } else { (-(1 << 62), -1) };
        Row::of(&sequence.name, "SEQUENCE_NAME")
            .number("SEQUENCE_OID", sequence.counter.oid)
            .sql("START_NUMBER", decimal(sequence.counter.start))
            .sql("INCREMENT_BY", decimal(sequence.counter.step))
            .sql("MIN_VALUE", decimal(lowest))
            .sql("MAX_VALUE", decimal(highest))
            .flag("IS_CYCLED", false)
    });
    rows.collect()
}

fn ownership_rows(environment: Environment<'_>) -> Vec<Row> {
    let catalog = environment.catalog;
    let tables =
        catalog.tables.iter().filter(|table| table.owner.is_none()).map(|table| (&table.name, "TABLE", table.oid));
    let objects = tables
        .chain(catalog.views.iter().map(|view| (&view.name, "VIEW", view.oid)))
        .chain(catalog.triggers.iter().map(|trigger| (&trigger.name, "TRIGGER", trigger.oid)))
        .chain(catalog.sequences.iter().map(|sequence| (&sequence.name, "SEQUENCE", sequence.counter.oid)));
    let rows = objects
        .map(|(name, kind, oid)| Row::of(name, "OBJECT_NAME").word("OBJECT_TYPE", kind).number("OBJECT_OID", oid));
    rows.map(|row| row.word("OWNER_NAME", &environment.instance.user)).collect()
}

fn session_rows(view: &str, presence: &Presence, environment: Environment<'_>) -> Vec<Row> {
    let state = presence.state.lock();
    let row = Row::default()
        .word("HOST", "localhost")
        .number("CONNECTION_ID", presence.id)
        .number("TRANSACTION_ID", presence.id);
    match view {
        "M_SESSION_CONTEXT" => {
            // The view's columns are narrower than a variable may be.
            let variables = state.variables.iter().map(|(key, value)| (format!("{key:.32}"), format!("{value:.512}")));
            variables
                .map(|(key, value)| row.clone().word("KEY", &key).word("VALUE", &value).word("SECTION", "USER"))
                .collect()
        }
        "M_TRANSACTIONS" => vec![
            row.word("TRANSACTION_STATUS", if state.snapshot.is_some() { "ACTIVE" } else { "INACTIVE" })
                .word("TRANSACTION_TYPE", "USER")
                .word("ISOLATION_LEVEL", state.isolation.name())
                .number("UPDATE_TRANSACTION_ID", state.update_transaction)
                .number("START_MVCC_TIMESTAMP", state.snapshot.unwrap_or(-1))
                .number("MIN_MVCC_SNAPSHOT_TIMESTAMP", state.snapshot.unwrap_or(-1)),
        ],
        _ => vec![
            row.word("CONNECTION_STATUS", if state.is_running { "RUNNING" } else { "IDLE" })
                .word("CONNECTION_TYPE", "Remote")
                .word("USER_NAME", &environment.instance.user)
                .flag("OWN", presence.id == environment.connection),
        ],
    }
}
