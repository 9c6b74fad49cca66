//! Staging tables, and their removal after this run or a dead one.
//!
//! A staging table's name holds its run's number, and a live run holds a lock on that number in the server. Whoever
//! can take the lock knows that the run is dead. A resumable run's number is its flow's, and only a run of that flow
//! removes its tables.

use rowlift_core::{Error, Result, TableName, WriteOptions, interrupt};

use crate::Connection;
use crate::catalog::OWN_PREFIX;
use crate::session::{Purpose, Session};

pub struct Leftovers {
    connection: Connection,
    run: u64,
    flow: u64,
    resumable: bool,
    /// What to drop if the run ends now.
    pub tables: Vec<TableName>,
    pub types: Vec<String>,
}

/// The other bits of a run's number tell its target.
const RANDOM_BITS: u32 = 40;
const STAGE: &str = "stage";
/// The digit is the version of these tables' layout.
const RESUME: &str = "resume1";

fn try_lease(session: &mut dyn Session, run: u64) -> Result<bool> {
    match session.dialect().try_lease(run) {
        Some(sql) => Ok(session.value(&sql)?.as_deref() == Some("1")),
        None => Ok(true),
    }
}

/// The server may take a moment to notice that a run was killed.
fn await_lease(session: &mut dyn Session, run: u64) -> Result<bool> {
    for _ in 0..50 {
        if try_lease(session, run)? {
            return Ok(true);
        }
        interrupt::check()?;
        std::thread::sleep(interrupt::POLL);
    }
    Ok(false)
}

/// Failures are passed over: the tables may be another user's, and a later run tries again.
pub fn drop_tables<'a>(session: &mut dyn Session, tables: impl Iterator<Item = &'a TableName>) {
    let dialect = session.dialect();
    let mut tables = tables.peekable();
    if tables.peek().is_none() {
        return;
    }
    session.execute_all(dialect.check_references(false).as_slice()).ok();
    for table in tables {
        session.execute(&format!("DROP TABLE IF EXISTS {}", dialect.table(table))).ok();
    }
    session.execute_all(dialect.check_references(true).as_slice()).ok();
}

impl Leftovers {
    pub fn new(connection: &Connection, options: &WriteOptions) -> Self {
        let (flow, resumable) = (
            (options.target >> (RANDOM_BITS + 1) << RANDOM_BITS) | (options.flow % (1 << RANDOM_BITS)),
            options.resume,
        );
        let run = if resumable { flow } else { flow ^ fastrand::u64(1..1 << RANDOM_BITS) };
        Self { connection: connection.clone(), run, flow, resumable, tables: Vec::new(), types: Vec::new() }
    }

    pub fn staging_name(&self, load: usize) -> String {
        format!("{OWN_PREFIX}{}_{:016x}_{load}", if self.resumable { RESUME } else { STAGE }, self.run)
    }

    pub fn take_lease(&self, session: &mut dyn Session) -> Result<()> {
        if await_lease(session, self.run)? {
            Ok(())
        } else {
            Err(Error::new("the same command is already running").fix("wait until it has ended"))
        }
    }

    /// The run that left a table, if this one may remove it.
    fn run_of(&self, table: &str) -> Option<u64> {
        let mut words = table.strip_prefix(OWN_PREFIX)?.split('_');
        let (kind, run) = (words.next()?, u64::from_str_radix(words.next()?, 16).ok()?);
        (kind == STAGE || (kind == RESUME && run == self.flow && !self.resumable)).then_some(run)
    }

    /// Among a schema's tables, those that an earlier run of this resumable flow left.
    pub fn earlier<'t>(&self, tables: &'t [String]) -> impl Iterator<Item = &'t String> {
        let prefix = self.staging_name(0);
        tables.iter().filter(move |name| self.resumable && name.starts_with(prefix.trim_end_matches('0')))
    }

    /// Drops the staging tables of dead runs among a schema's tables. It uses a connection of its own, whose end
    /// releases their leases. With `patient`, it waits a little for runs into this same target.
    pub fn sweep(&self, schema: &str, tables: &[String], patient: bool) {
        let staged: Vec<_> = tables.iter().filter_map(|name| Some((self.run_of(name)?, name))).collect();
        let Some(Ok(mut session)) = staged.first().map(|_| self.connection.open(Purpose::Write)) else { return };
        let mut verdicts = std::collections::HashMap::new();
        let mut is_dead = |run: u64| {
            let lease = if patient && (run ^ self.flow) >> RANDOM_BITS == 0 { await_lease } else { try_lease };
            *verdicts.entry(run).or_insert_with(|| lease(&mut *session, run).unwrap_or(false))
        };
        let dead = staged.into_iter().filter(|&(run, _)| is_dead(run));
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
        for name in self.types.iter().rev().filter(|_| !self.resumable) {
            session.execute(&format!("DROP TYPE {name}")).ok();
        }
    }
}
