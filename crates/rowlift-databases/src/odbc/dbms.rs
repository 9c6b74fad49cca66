//! What ODBC does not tell about a database.

use rowlift_core::TableName;

use super::api::sql;
use crate::dialect::{Dialect, Savepoint};

/// A database that has a connector of its own, whose dialect and catalog queries also serve here.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Postgres,
    MySql,
    Sqlite,
}

#[derive(Clone, Copy)]
pub enum RowLimit {
    Top,
    FetchFirst,
}

pub struct Dbms {
    /// How `SQL_DBMS_NAME` begins, in lower case.
    names: &'static [&'static str],
    pub home: Option<Home>,
    pub settings: &'static [&'static str],
    /// What makes a transaction read-only, and lets it see one moment.
    pub snapshot: &'static [&'static str],
    pub schema_query: Option<&'static str>,
    /// The most rows and placeholders of one `INSERT … VALUES`.
    pub values: (usize, usize),
    /// Its drivers are known to send every row of an array of parameters.
    pub sound_arrays: bool,
    /// Its drivers fetch a row at a time anyway, and cannot go back to a long value within a block.
    pub single_rows: bool,

    // The rest is for the standard dialect.
    pub parallel_loads: bool,
    /// If none is known, the standard's is tried.
    pub savepoint: Option<Savepoint>,
    pub row_limit: Option<RowLimit>,
    pub rename: fn(&dyn Dialect, &TableName, &TableName) -> String,
    /// What compares the text `{}` by its bytes. If nothing is known, some functions are tried.
    pub exact_text: Option<&'static str>,
    /// What follows the type of a key's text.
    pub key_collation: &'static str,
    /// Declarations that are better than the driver's first offer for a type.
    pub declarations: &'static [(i16, &'static str)],
    pub instant: Option<&'static str>,
    /// Longer text needs a large object, which cannot be compared.
    pub short_length: Option<u64>,
    pub empty_is_null: bool,
    /// Its drivers drop an instant's offset, so the session is in UTC.
    pub works_in_utc: bool,
    pub integers_as_text: bool,
}

pub const UNKNOWN: Dbms = Dbms {
    names: &[],
    home: None,
    settings: &[],
    snapshot: &[],
    schema_query: None,
    values: (1, usize::MAX),
    sound_arrays: false,
    single_rows: false,
    parallel_loads: false,
    savepoint: None,
    row_limit: None,
    rename: |sql, from, to| format!("ALTER TABLE {} RENAME TO {}", sql.table(from), sql.quote(&to.name)),
    exact_text: None,
    key_collation: "",
    declarations: &[],
    instant: None,
    short_length: None,
    empty_is_null: false,
    works_in_utc: false,
    integers_as_text: false,
};

fn rename_table(sql: &dyn Dialect, from: &TableName, to: &TableName) -> String {
    format!("RENAME TABLE {} TO {}", sql.table(from), sql.quote(&to.name))
}

static KNOWN: [Dbms; 7] = [
    Dbms {
        names: &["postgresql"],
        home: Some(Home::Postgres),
        snapshot: &["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
        schema_query: Some("SELECT current_schema()"),
        values: (256, 2048),
        sound_arrays: true,
        ..UNKNOWN
    },
    Dbms {
        names: &["mariadb", "mysql"],
        home: Some(Home::MySql),
        snapshot: &[
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        ],
        schema_query: Some("SELECT database()"),
        values: (256, 4096),
        single_rows: true,
        ..UNKNOWN
    },
    Dbms {
        names: &["sqlite"],
        home: Some(Home::Sqlite),
        snapshot: &["PRAGMA query_only = ON"],
        schema_query: Some("SELECT 'main'"),
        values: (64, 999),
        single_rows: true,
        ..UNKNOWN
    },
    Dbms {
        names: &["microsoft sql server"],
        // Without the first a long text is cut, and without the second one that is too long for its column.
        settings: &["SET TEXTSIZE 2147483647", "SET ANSI_WARNINGS ON", "SET NOCOUNT OFF"],
        schema_query: Some("SELECT schema_name()"),
        sound_arrays: true,
        parallel_loads: true,
        // Setting a savepoint does not start a transaction there, and reading a table does.
        savepoint: Some(Savepoint {
            set: "IF @@TRANCOUNT = 0 SELECT TOP 0 1 FROM sys.objects; SAVE TRANSACTION rowlift",
            undo: "ROLLBACK TRANSACTION rowlift",
            release: None,
        }),
        row_limit: Some(RowLimit::Top),
        rename: |sql, from, to| format!("EXEC sp_rename {}, {}", sql.literal(&sql.table(from)), sql.literal(&to.name)),
        exact_text: Some("CAST({} AS varbinary(max))"),
        key_collation: " COLLATE Latin1_General_100_BIN2",
        declarations: &[
            (sql::WLONGVARCHAR, "nvarchar(max)"),
            (sql::LONGVARBINARY, "varbinary(max)"),
            (sql::TIMESTAMP, "datetime2(7)"),
            (sql::TIME, "time(7)"),
        ],
        instant: Some("datetimeoffset(7)"),
        ..UNKNOWN
    },
    Dbms {
        names: &["oracle"],
        settings: &["ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' \
                     NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'"],
        snapshot: &["SET TRANSACTION READ ONLY"],
        schema_query: Some("SELECT sys_context('USERENV', 'CURRENT_SCHEMA') FROM dual"),
        sound_arrays: true,
        parallel_loads: true,
        savepoint: Some(Savepoint { set: "SAVEPOINT rowlift", undo: "ROLLBACK TO SAVEPOINT rowlift", release: None }),
        row_limit: Some(RowLimit::FetchFirst),
        declarations: &[
            (sql::WLONGVARCHAR, "NCLOB"),
            (sql::LONGVARBINARY, "BLOB"),
            (sql::DOUBLE, "BINARY_DOUBLE"),
            (sql::TIMESTAMP, "TIMESTAMP(9)"),
        ],
        instant: Some("TIMESTAMP(9) WITH LOCAL TIME ZONE"),
        short_length: Some(1000),
        exact_text: Some("{}"),
        empty_is_null: true,
        works_in_utc: true,
        integers_as_text: true,
        ..UNKNOWN
    },
    Dbms {
        names: &["db2"],
        schema_query: Some("SELECT rtrim(CURRENT SCHEMA) FROM sysibm.sysdummy1"),
        sound_arrays: true,
        parallel_loads: true,
        savepoint: Some(Savepoint {
            set: "SAVEPOINT rowlift ON ROLLBACK RETAIN CURSORS",
            undo: "ROLLBACK TO SAVEPOINT rowlift",
            release: Some("RELEASE SAVEPOINT rowlift"),
        }),
        row_limit: Some(RowLimit::FetchFirst),
        rename: rename_table,
        exact_text: Some("({} || '.')"),
        declarations: &[(sql::WLONGVARCHAR, "CLOB(1G)"), (sql::LONGVARBINARY, "BLOB(1G)")],
        short_length: Some(1000),
        ..UNKNOWN
    },
    Dbms {
        names: &["hdb"],
        snapshot: &["SET TRANSACTION READ ONLY"],
        schema_query: Some("SELECT current_schema FROM dummy"),
        sound_arrays: true,
        rename: rename_table,
        ..UNKNOWN
    },
];

impl Dbms {
    pub fn is_sql_server(&self) -> bool {
        self.names == ["microsoft sql server"]
    }

    pub fn is_oracle(&self) -> bool {
        self.names == ["oracle"]
    }
}

pub fn named(name: &str) -> &'static Dbms {
    let name = name.to_lowercase();
    KNOWN.iter().find(|dbms| dbms.names.iter().any(|start| name.starts_with(start))).unwrap_or(&UNKNOWN)
}
