//! A connection to a database of a known kind: statements, small queries and transactions.

use std::sync::Arc;

use rowlift_core::Result;

use super::api::{Attribute, CType, Info, Link, Listing, Statement};
use super::cursor::{Cursor, Field};
use super::dbms::{self, Dbms, Home};
use super::decode::utf8;
use super::drivers::{Options, login};
use crate::session::{Purpose, TextRow};
use crate::{Connection, mysql, postgres};

#[derive(Clone)]
pub struct Client {
    pub link: Arc<Link>,
    pub dbms: &'static Dbms,
    pub is_mariadb: bool,
}

impl Client {
    pub fn connect(connection: &Connection, purpose: Purpose) -> Result<Self> {
        let (options, login) = (Options::of(connection)?, login(connection, purpose)?);
        let link = Link::open(&login.string, login.is_wide, login.secrets, connection.connect_timeout())?;
        match purpose {
            // A driver need not have this mode, so nothing relies on it alone.
            Purpose::Read | Purpose::Plan => drop(link.set(Attribute::ReadOnly, 1)),
            Purpose::CleanUp => link.ignore_interrupts(),
            Purpose::Write => {}
        }
        let named = dbms::named(&link.text(Info::DbmsName));
        // Redshift, for one, passes for a PostgreSQL whose catalog is too old.
        let is_too_old = named.home == Some(Home::Postgres) && link.version(Info::DbmsVersion) < vec![12];
        let dbms = if options.is_standard || is_too_old { &dbms::UNKNOWN } else { named };
        let mut client = Client { link, dbms, is_mariadb: false };
        let settings = match dbms.home {
            Some(Home::Postgres) => vec![postgres::settings(purpose)],
            Some(Home::MySql) => {
                client.is_mariadb =
                    client.value("SELECT version()")?.is_some_and(|version| version.contains("MariaDB"));
                vec![format!("SET {}", mysql::settings(purpose, client.is_mariadb))]
            }
            _ => dbms.settings.iter().map(|&sql| sql.into()).collect(),
        };
        settings.iter().try_for_each(|sql| client.execute(sql).map(drop)).map(|()| client)
    }

    pub fn is(&self, home: Home) -> bool {
        self.dbms.home == Some(home)
    }

    pub fn statement(&self) -> Result<Statement> {
        Statement::new(&self.link)
    }

    pub fn text_type(&self) -> CType {
        if self.link.is_wide() { CType::WideChar } else { CType::Char }
    }

    pub fn execute(&self, sql: &str) -> Result<u64> {
        Ok(self.statement()?.run(sql)?.unwrap_or(0))
    }

    pub fn open(&self, sql: &str) -> Result<Statement> {
        let mut statement = self.statement()?;
        statement.open(sql).map(|()| statement)
    }

    pub fn query(&self, sql: &str) -> Result<Vec<TextRow>> {
        self.text_rows(self.open(sql)?, usize::MAX)
    }

    pub fn value(&self, sql: &str) -> Result<Option<String>> {
        Ok(self.query(sql)?.into_iter().flatten().next().flatten())
    }

    pub fn list(&self, listing: Listing, names: [Option<&str>; 3]) -> Result<Vec<TextRow>> {
        let mut statement = self.statement()?;
        statement.list(listing, names)?;
        self.text_rows(statement, usize::MAX)
    }

    pub fn text_rows(&self, statement: Statement, most: usize) -> Result<Vec<TextRow>> {
        let (c_type, mut rows) = (self.text_type(), Vec::new());
        let fields = vec![Field { c_type, room: None }; statement.column_count()?];
        if fields.is_empty() {
            return Ok(rows);
        }
        let mut cursor = Cursor::row_by_row(statement, fields, if most == 1 { 1 } else { 1 << 16 })?;
        while let Some(block) = if rows.len() < most { cursor.next_block()? } else { None } {
            let text = |cell: &[u8]| match utf8(cell, c_type, &mut Vec::new()) {
                Ok(text) | Err(text) => String::from_utf8_lossy(text).into_owned(),
            };
            let mut columns: Vec<_> = block.columns.iter().map(|column| column.cells()).collect();
            rows.extend((0..block.rows).map(|_| columns.iter_mut().map(|cells| cells.next()?.map(text)).collect()));
        }
        Ok(rows)
    }

    pub fn has_transactions(&self) -> bool {
        self.link.number(Info::Transactions) != 0
    }

    /// `statements` begin the transaction in the database's own words.
    pub fn begin(&self, statements: &[String]) -> Result<()> {
        // SQLite's driver reads whole results into memory within a transaction that it knows of.
        if self.is(Home::Sqlite) {
            let plain = Some("BEGIN").filter(|_| !statements.iter().any(|sql| sql.starts_with("BEGIN")));
            return statements.iter().map(String::as_str).chain(plain).try_for_each(|sql| self.execute(sql).map(drop));
        }
        if self.has_transactions() {
            self.link.set(Attribute::Autocommit, 0)?;
        }
        statements.iter().try_for_each(|sql| self.execute(sql).map(drop))
    }

    pub fn end(&self, commits: bool) -> Result<()> {
        if self.is(Home::Sqlite) {
            return self.execute(if commits { "COMMIT" } else { "ROLLBACK" }).map(drop);
        }
        if self.has_transactions() {
            self.link.end_transaction(commits)?;
            self.link.set(Attribute::Autocommit, 1)?;
        }
        Ok(())
    }
}
