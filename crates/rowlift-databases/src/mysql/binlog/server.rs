//! What following asks of the server, and what it refuses.

use std::collections::HashMap;

use rowlift_core::{Error, ErrorKind, Result, Table};

use super::position::Place;
use super::stream::Stream;
use crate::Connection;
use crate::catalog::{Described, Kind, cells};
use crate::dialect::Dialect;
use crate::mysql::client::Client;
use crate::mysql::{MySqlSession, types};
use crate::session::{Purpose, Session, TextRow};

const POLL_FIX: &str = "poll with --every";

pub fn connect(connection: &Connection) -> Result<MySqlSession> {
    MySqlSession::open(connection, Purpose::Read).map_err(|error| connection.unreachable(error))
}

/// A second connection beside the stream, which is made when there is something to ask.
pub struct Asker(Connection, Option<MySqlSession>);

impl Asker {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.clone(), None)
    }

    pub fn session(&mut self) -> Result<&mut MySqlSession> {
        let session = self.1.take().map_or_else(|| connect(&self.0), Ok);
        Ok(self.1.insert(session.map_err(|error| error.with_kind(ErrorKind::Transient))?))
    }

    pub fn first_row<const N: usize>(&mut self, sql: &str) -> Result<Option<[String; N]>> {
        Ok(self.session()?.query(sql)?.into_iter().next().map(cells))
    }
}

pub fn is_denied(error: &Error) -> bool {
    error.message().starts_with("Access denied")
}

/// Names the grant, if that is what is missing.
pub fn needing(privilege: &str, client: &Client) -> impl Fn(Error) -> Error + use<> {
    let user = client.connection.user.clone().unwrap_or_default();
    let (message, fix) = (format!("following needs {privilege}"), format!("run GRANT {privilege} TO '{user}'"));
    move |error| if is_denied(&error) { Error::new(&message).fix(&fix) } else { error }
}

/// The file, the offset, and the databases that alone are logged and that are not.
fn log_status(client: &mut Client) -> Result<[String; 4]> {
    // MySQL has renamed the statement.
    let rows = client.query("SHOW MASTER STATUS").or_else(|error| match is_denied(&error) {
        true => Err(error),
        false => client.query("SHOW BINARY LOG STATUS"),
    });
    Ok(cells(rows.map_err(needing("REPLICATION CLIENT ON *.*", client))?.into_iter().next().unwrap_or_default()))
}

pub fn end_of_log(client: &mut Client) -> Result<Place> {
    let [file, offset, ..] = log_status(client)?;
    Place::new(file, &offset)
}

/// The same place with the marks of its file. This uses up the connection.
pub fn marked(client: Client, place: &Place) -> Result<Place> {
    let denied = needing("REPLICATION SLAVE ON *.*", &client);
    Ok(Stream::open(client, place, false).map_err(denied)?.place)
}

pub struct Settings(HashMap<String, String>);

impl Settings {
    pub fn read(client: &mut Client) -> Result<Self> {
        let rows = client.query(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image', 'log_slave_updates',
             'log_replica_updates', 'binlog_row_value_options', 'innodb_native_foreign_keys', 'lower_case_table_names')",
        )?;
        Ok(Self(rows.into_iter().map(cells).map(|[name, value]| (name, value)).collect()))
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_some_and(|found| found == value)
    }

    pub fn ignores_case(&self) -> bool {
        !self.is("lower_case_table_names", "0")
    }

    pub fn check(&self, session: &mut MySqlSession, schema: &str, tables: &[Described]) -> Result<()> {
        self.check_log(&mut session.client, schema)?;
        tables.iter().try_for_each(check_table)?;
        // The catalog would hide the columns that this user may not read, and the log has them all.
        for some in tables.chunks(200) {
            let whole = |found: &Described| {
                format!("SELECT 1 FROM (SELECT * FROM {} LIMIT 0) t", session.dialect.table(&found.table.name))
            };
            let sql = some.iter().map(whole).collect::<Vec<_>>().join(" UNION ALL ");
            session.query(&sql).map_err(|error| error.at("following needs SELECT on all of a table's columns"))?;
        }
        let names: Vec<String> = tables.iter().map(|found| found.table.name.name.clone()).collect();
        let chosen = format!(
            "table_schema = {} AND table_name IN ({})",
            session.dialect.literal(schema),
            session.dialect.literals(&names)
        );
        let versioned = "SELECT table_name FROM information_schema.tables WHERE table_type = 'SYSTEM VERSIONED'";
        if let Some(name) = session.value(&format!("{versioned} AND {chosen}"))? {
            return Err(Error::new(format!("{name} is system-versioned, so its log holds past rows too")).fix(POLL_FIX));
        }
        // Since 9.6 MySQL carries out cascades above InnoDB, where they are logged.
        if self.is("innodb_native_foreign_keys", "OFF") {
            return Ok(());
        }
        let children = session.query(&format!(
            "SELECT DISTINCT table_name FROM information_schema.key_column_usage
             WHERE referenced_table_name IS NOT NULL AND {chosen}"
        ))?;
        let is_child = |table: &&Table| children.iter().any(|row| row[0].as_ref() == Some(&table.name.name));
        tables.iter().map(|found| &found.table).filter(is_child).try_for_each(|table| check_cascades(session, table))
    }

    fn check_log(&self, client: &mut Client, schema: &str) -> Result<()> {
        let restart = |change: &str| format!("restart the server {change}, or {POLL_FIX}");
        if !self.is("log_bin", "ON") {
            let fix = restart("with --log-bin and --binlog-format=ROW");
            return Err(Error::new("following needs the binary log, and log_bin is OFF").fix(fix));
        }
        for (name, wanted) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_value_options", "")]
        {
            if let Some(found) = self.0.get(name).filter(|found| *found != wanted) {
                return Err(Error::new(format!("following needs {name} = '{wanted}', and it is {found}")).fix(format!(
                    "run SET GLOBAL {name} = '{wanted}', put that in the server's configuration, and reconnect its writers"
                )));
            }
        }
        let [_, _, only, never] = log_status(client)?;
        let lists = |databases: &str| databases.split(',').any(|database| database == schema);
        if !only.is_empty() && !lists(&only) {
            return Err(Error::new(format!("binlog-do-db keeps {schema} out of the binary log"))
                .fix(restart(&format!("with --binlog-do-db={schema}"))));
        }
        if only.is_empty() && lists(&never) {
            return Err(Error::new(format!("binlog-ignore-db keeps {schema} out of the binary log"))
                .fix(restart(&format!("without --binlog-ignore-db={schema}"))));
        }
        let (setting, status) = match client.is_mariadb {
            true => ("log_slave_updates", "SHOW ALL SLAVES STATUS"),
            false => ("log_replica_updates", "SHOW REPLICA STATUS"),
        };
        // Not every user may ask.
        if self.is(setting, "OFF") && client.query(status).is_ok_and(|sources| !sources.is_empty()) {
            return Err(Error::new(format!("the server is a replica and {setting} is OFF, so it logs no changes"))
                .fix(restart(&format!("with {setting} = ON"))));
        }
        Ok(())
    }
}

fn check_table(Described { table, kind, .. }: &Described) -> Result<()> {
    if *kind == Kind::Untransacted {
        return Err(Error::new(format!("{} has no transactions, so it cannot be read at one moment", table.name.name))
            .fix(format!("run ALTER TABLE {} ENGINE = InnoDB, or {POLL_FIX}", table.name.name)));
    }
    // A comment in a declaration marks a compressed column, or times in the format from before 2013.
    let is_odd = |declaration: &str| declaration.ends_with("*/") || declaration == "year(2)";
    match table.columns.iter().find(|column| is_odd(&column.type_name()) || !types::is_known(column)) {
        None => Ok(()),
        Some(column) => Err(Error::new(format!(
            "the column {} of {} is {}, which Rowlift cannot read from the binary log",
            column.name,
            table.name.name,
            column.type_name()
        ))
        .fix(format!("give it a plain type, or {POLL_FIX}"))),
    }
}

/// MariaDB's catalog hides a key's actions from a user who may only read, and the table's definition does not.
fn check_cascades(session: &mut MySqlSession, table: &Table) -> Result<()> {
    let shown: Vec<TextRow> = session.query(&format!("SHOW CREATE TABLE {}", session.dialect.table(&table.name)))?;
    let [_, definition] = cells(shown.into_iter().next().unwrap_or_default());
    let keys =
        definition.lines().filter_map(|line| line.trim().strip_prefix("CONSTRAINT ")?.split_once(" FOREIGN KEY "));
    for (name, key) in keys {
        let actions = key.rsplit(')').next().unwrap_or_default().trim_matches([' ', ',']);
        if actions.contains("CASCADE") || actions.contains("SET ") {
            return Err(Error::new(format!(
                "the constraint {} of {} is {actions}, and the binary log does not show what that changes",
                name.trim_matches(['`', '"']),
                table.name.name
            ))
            .fix(format!("make its actions RESTRICT, leave the table out, or {POLL_FIX}")));
        }
    }
    Ok(())
}
