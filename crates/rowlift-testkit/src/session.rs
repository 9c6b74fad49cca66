//! One connection to any engine, with every value as text.

use std::error::Error;
use std::time::Duration;

use mysql::prelude::Queryable;
use postgres::SimpleQueryMessage;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;

use crate::server::{Address, HOST, USER};
use crate::{Engine, hana};

/// Each value as the server prints it, with invalid UTF-8 replaced; `None` is NULL.
pub type Row = Vec<Option<String>>;

/// Together these let one SQL text mean the same on every engine.
const MYSQL_SETUP: &str = "set names utf8mb4, time_zone = '+00:00', sql_mode = concat(@@sql_mode, ',ANSI_QUOTES')";
const POSTGRES_SETUP: &str = "-c timezone=UTC";

const SHOWN_SQL_CHARS: usize = 2000;

/// A connection in UTC, where `"name"` is an identifier. Every method takes one or more statements.
pub struct Session {
    engine: Engine,
    client: Client,
}

enum Client {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Client>),
    MySql(mysql::Conn),
    Hana(hana::Client),
}

impl Session {
    pub(crate) fn open(address: &Address, database: &str) -> Result<Session, String> {
        let client = connect(address, database).map_err(|error| describe(&*error))?;
        Ok(Session { engine: address.engine, client })
    }

    /// Connects to the database that the server was born with.
    pub(crate) fn administer(address: &Address) -> Result<Session, String> {
        let database = match address.engine {
            Engine::Postgres => "postgres",
            Engine::Hana => "SYS",
            _ => "mysql",
        };
        Session::open(address, database)
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.query(sql);
    }

    /// Like `execute`, but returns the server's complaint.
    pub fn try_execute(&mut self, sql: &str) -> Result<(), String> {
        self.try_query(sql).map(drop)
    }

    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Vec<Row> {
        match self.try_query(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{}: {error}\nin: {sql:.SHOWN_SQL_CHARS$}", self.engine),
        }
    }

    /// Like `query`, but returns the server's complaint.
    pub fn try_query(&mut self, sql: &str) -> Result<Vec<Row>, String> {
        match &mut self.client {
            Client::Sqlite(connection) => query_sqlite(connection, sql).map_err(|error| error.to_string()),
            Client::Postgres(client) => query_postgres(client, sql).map_err(|error| describe(&error)),
            Client::Hana(client) => client.query(sql),
            Client::MySql(connection) => query_mysql(connection, sql).map_err(|error| error.to_string()),
        }
    }

    /// The first cell of the first row, with NULL as `NULL`.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        match self.query(sql).first().and_then(|row| row.first()) {
            Some(cell) => spell(cell).to_owned(),
            None => panic!("{}: no rows\nin: {sql}", self.engine),
        }
    }

    /// Each row with its cells joined by `|`, and NULL as `NULL`.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        self.query(sql).iter().map(|row| row.iter().map(spell).collect::<Vec<_>>().join("|")).collect()
    }
}

fn spell(cell: &Option<String>) -> &str {
    cell.as_deref().unwrap_or("NULL")
}

/// The PostgreSQL client keeps the server's message in the error's source.
fn describe(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}

fn connect(address: &Address, database: &str) -> Result<Client, Box<dyn Error>> {
    Ok(match address.engine {
        Engine::Sqlite => {
            let connection = rusqlite::Connection::open(address.sqlite_file(database))?;
            connection.busy_timeout(Duration::from_secs(30))?;
            Client::Sqlite(connection)
        }
        Engine::Postgres => {
            let mut config = postgres::Config::new();
            config.host(HOST).port(address.port).user(USER).password(&address.password).dbname(database);
            Client::Postgres(Box::new(config.options(POSTGRES_SETUP).connect(postgres::NoTls)?))
        }
        Engine::Hana => Client::Hana(hana::Client::connect(&address.hana_url(), database)?),
        Engine::MariaDb | Engine::MySql => Client::MySql(mysql::Conn::new(
            mysql::OptsBuilder::new()
                .ip_or_hostname(Some(HOST))
                .tcp_port(address.port)
                .prefer_socket(false)
                .user(Some(USER))
                .pass(Some(&address.password))
                .db_name(Some(database))
                .init(vec![MYSQL_SETUP]),
        )?),
    })
}

fn query_sqlite(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut statements = rusqlite::Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        let width = statement.column_count();
        let mut results = statement.query([])?;
        while let Some(row) = results.next()? {
            rows.push((0..width).map(|index| sqlite_text(connection, row.get_ref(index)?)).collect::<Result<_, _>>()?);
        }
    }
    Ok(rows)
}

fn sqlite_text(connection: &rusqlite::Connection, value: ValueRef<'_>) -> rusqlite::Result<Option<String>> {
    match value {
        ValueRef::Null => Ok(None),
        ValueRef::Integer(integer) => Ok(Some(integer.to_string())),
        ValueRef::Real(real) => connection.query_row("select cast(?1 as text)", [real], |row| row.get(0)),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Ok(Some(String::from_utf8_lossy(bytes).into_owned())),
    }
}

fn query_postgres(client: &mut postgres::Client, sql: &str) -> Result<Vec<Row>, postgres::Error> {
    let mut rows = Vec::new();
    for message in client.simple_query(sql)? {
        if let SimpleQueryMessage::Row(row) = message {
            rows.push((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect());
        }
    }
    Ok(rows)
}

fn query_mysql(connection: &mut mysql::Conn, sql: &str) -> mysql::Result<Vec<Row>> {
    // The text protocol sends nothing but bytes and NULL.
    let text = |value| match value {
        mysql::Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => None,
    };
    let mut rows = Vec::new();
    let mut results = connection.query_iter(sql)?;
    while let Some(result) = results.iter() {
        for row in result {
            rows.push(row?.unwrap().into_iter().map(text).collect());
        }
    }
    Ok(rows)
}
