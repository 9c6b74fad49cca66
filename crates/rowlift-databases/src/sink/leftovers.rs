//! Staging tables, and their removal after this run or a dead one.
//!
//! A staging table's name holds its run's number, and a live run holds a lock on that number in the server. Whoever
//! can take the lock knows that the run is dead. A resumable run's number is its flow's, and only a run of that flow
//! removes its tables.

use std::fs::File;
use std::path::PathBuf;

use rowlift_core::{At, Error, ErrorKind, Result, TableName, WriteOptions, folders, interrupt};

use crate::Connection;
use crate::catalog::OWN_PREFIX;
use crate::session::{Purpose, Session};

pub struct Leftovers {
    connection: Connection,
    run: u64,
    flow: u64,
    resumable: bool,
    lease_file: Option<File>,
    /// What to drop if the run ends now.
    pub tables: Vec<TableName>,
    pub types: Vec<String>,
}

/// The other bits of a run's number tell its target.
const RANDOM_BITS: u32 = 40;
const STAGE: &str = "stage";
/// The digit is the version of these tables' layout.
const RESUME: &str = "resume1";

/// Where the server has no locks of this kind, a lease is the lock on a file. That tells only of this machine's runs.
fn lease_file(run: u64) -> Result<PathBuf> {
    Ok(folders::state()?.join("leases").join(format!("{run:016x}")))
}

fn is_dead(session: &mut dyn Session, run: u64) -> Result<bool> {
    match session.try_lease(run)? {
        Some(taken) => Ok(taken),
        None => Ok(File::open(lease_file(run)?).is_ok_and(|file| file.try_lock().is_ok())),
    }
}

/// The server may take a moment to notice that a run was killed.
fn patiently(mut attempt: impl FnMut() -> Result<bool>) -> Result<bool> {
    for _ in 0..50 {
        if attempt()? {
            return Ok(true);
        }
        interrupt::check()?;
        std::thread::sleep(interrupt::POLL);
    }
    Ok(false)
}

/// Keeps other machines from following the same flow while the session lasts, where the server has such locks.
pub fn take_flow_lease(session: &mut dyn Session, flow: u64) -> Result<()> {
    if patiently(|| Ok(session.try_lease(flow >> 1)?.unwrap_or(true)))? {
        return Ok(());
    }
    Err(Error::of(ErrorKind::Busy, "another process is following this flow").fix("stop that one first"))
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
        session.execute(&format!("DROP TABLE {}", dialect.table(table))).ok();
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
        Self {
            connection: connection.clone(),
            run,
            flow,
            resumable,
            lease_file: None,
            tables: Vec::new(),
            types: Vec::new(),
        }
    }

    pub fn staging_name(&self, load: usize) -> String {
        format!("{OWN_PREFIX}{}_{:016x}_{load}", if self.resumable { RESUME } else { STAGE }, self.run)
    }

    pub fn take_lease(&mut self, session: &mut dyn Session) -> Result<()> {
        let take = || {
            if let Some(taken) = session.try_lease(self.run)? {
                return Ok(taken);
            }
            let path = lease_file(self.run)?;
            path.parent().map(std::fs::create_dir_all).transpose().at(path.display())?;
            self.lease_file = Some(File::create(&path).at(path.display())?).filter(|file| file.try_lock().is_ok());
            Ok(self.lease_file.is_some())
        };
        if patiently(take)? {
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

    /// Drops the staging tables of dead runs among a schema's tables. With `patient`, it waits a little for runs into
    /// this same target.
    pub fn sweep(&self, session: &mut dyn Session, schema: &str, tables: &[String], patient: bool) {
        let mut staged: Vec<_> = tables.iter().filter_map(|name| Some((self.run_of(name)?, name))).collect();
        staged.sort();
        for of_run in staged.chunk_by(|a, b| a.0 == b.0) {
            let run = of_run[0].0;
            let waits = patient && (run ^ self.flow) >> RANDOM_BITS == 0;
            if !if waits { patiently(|| is_dead(session, run)) } else { is_dead(session, run) }.unwrap_or(false) {
                continue;
            }
            let named = |(_, name): &(u64, &String)| TableName { schema: Some(schema.into()), name: (*name).clone() };
            drop_tables(session, of_run.iter().map(named).collect::<Vec<_>>().iter());
            match session.dialect().lease(run) {
                Some([_, release]) => drop(session.execute(&release)),
                None => drop(lease_file(run).map(std::fs::remove_file)),
            }
        }
    }

    /// After publishing: drops the scratch tables, and keeps all else.
    pub fn drop_only(&mut self, scratch: Vec<TableName>, session: &mut dyn Session) {
        (self.tables, self.types) = (Vec::new(), Vec::new());
        drop_tables(session, scratch.iter());
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.remove_tables();
        if self.lease_file.is_some() && self.tables.is_empty() && !self.resumable {
            lease_file(self.run).map(std::fs::remove_file).ok();
        }
    }
}

impl Leftovers {
    fn remove_tables(&mut self) {
        // The tables of an embedded database went with its session.
        if (self.tables.is_empty() && self.types.is_empty()) || self.connection.is_embedded {
            return;
        }
        let Ok(mut session) = self.connection.open(Purpose::CleanUp) else { return };
        drop_tables(&mut *session, std::mem::take(&mut self.tables).iter());
        for name in self.types.iter().rev().filter(|_| !self.resumable) {
            session.execute(&format!("DROP TYPE {name}")).ok();
        }
    }
}
