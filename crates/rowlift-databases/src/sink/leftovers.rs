//! Staging tables, and their removal after this run or a dead one.
//!
//! A staging table's name holds its run's number, and a live run holds a lock on that number in the server. Whoever
//! can take the lock knows that the run is dead.

use rowlift_core::{Error, Result, TableName};

use crate::Connection;
use crate::catalog::OWN_PREFIX;
use crate::session::{Purpose, Session};

pub struct Leftovers {
    connection: Connection,
    run: u64,
    /// What to drop if the run ends now.
    pub tables: Vec<TableName>,
    pub types: Vec<String>,
}

fn run_of(table: &str) -> Option<u64> {
    let (run, _) = table.strip_prefix(OWN_PREFIX)?.strip_prefix("stage_")?.split_once('_')?;
    u64::from_str_radix(run, 16).ok()
}

fn try_lease(session: &mut dyn Session, run: u64) -> Result<bool> {
    match session.dialect().try_lease(run) {
        Some(sql) => Ok(session.value(&sql)?.as_deref() == Some("1")),
        None => Ok(true),
    }
}

/// Failures are passed over: the tables may be another user's, and a later run tries again.
fn drop_tables<'a>(session: &mut dyn Session, tables: impl Iterator<Item = &'a TableName>) {
    let dialect = session.dialect();
    let mut tables = tables.peekable();
    if let Some(sql) = tables.peek().and(dialect.check_references(false)) {
        session.execute(&sql).ok();
    }
    for table in tables {
        session.execute(&format!("DROP TABLE IF EXISTS {}", dialect.table(table))).ok();
    }
}

impl Leftovers {
    pub fn new(connection: &Connection) -> Self {
        Self { connection: connection.clone(), run: fastrand::u64(..1 << 63), tables: Vec::new(), types: Vec::new() }
    }

    pub fn staging_name(&self, load: usize) -> String {
        format!("{OWN_PREFIX}stage_{:016x}_{load}", self.run)
    }

    pub fn take_lease(&self, session: &mut dyn Session) -> Result<()> {
        if try_lease(session, self.run)? {
            Ok(())
        } else {
            Err(Error::new("another run has this run's number").fix("run again"))
        }
    }

    /// Drops the staging tables of dead runs among a schema's tables. It uses a connection of its own, whose end
    /// releases their leases.
    pub fn sweep(&self, schema: &str, tables: &[String]) {
        let staged: Vec<_> = tables.iter().filter_map(|name| Some((run_of(name)?, name))).collect();
        let Some(Ok(mut session)) = staged.first().map(|_| self.connection.open(Purpose::Write)) else { return };
        let dead = staged.into_iter().filter(|&(run, _)| try_lease(&mut *session, run).unwrap_or(false));
        let dead: Vec<_> =
            dead.map(|(_, name)| TableName { schema: Some(schema.into()), name: name.clone() }).collect();
        drop_tables(&mut *session, dead.iter());
    }

    /// After publishing: drops the scratch tables, and keeps all else.
    pub fn drop_only(&mut self, scratch: Vec<TableName>, session: &mut dyn Session) {
        (self.tables, self.types) = (Vec::new(), Vec::new());
        drop_tables(session, scratch.iter());
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        // The tables of an embedded database went with its session.
        if (self.tables.is_empty() && self.types.is_empty()) || self.connection.is_embedded {
            return;
        }
        let Ok(mut session) = self.connection.open(Purpose::CleanUp) else { return };
        drop_tables(&mut *session, self.tables.iter());
        for name in self.types.iter().rev() {
            session.execute(&format!("DROP TYPE {name}")).ok();
        }
    }
}
