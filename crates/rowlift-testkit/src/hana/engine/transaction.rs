//! A session's transaction, as one of SQLite's.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;

use super::{Instance, Presence, functions};
use crate::hana::catalog::{Catalog, Oid};
use crate::hana::error::{Code, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Idle,
    Reading,
    Writing,
}

pub struct Transaction {
    pub instance: Arc<Instance>,
    pub presence: Arc<Presence>,
    pub connection: Rc<Connection>,
    pub stage: Stage,
    pub catalog: Rc<Catalog>,
    catalog_version: i64,
    /// Discarded rows by table. They are recorded late, so that loaders do not wait for each other.
    pub discarded: HashMap<Oid, i64>,
    savepoints: Vec<Savepoint>,
    pub lock_wait: Duration,
}

struct Savepoint {
    name: String,
    /// SQLite knows it by this number, from the time that the transaction writes.
    id: i64,
    discarded: HashMap<Oid, i64>,
}

impl Transaction {
    pub fn new(instance: Arc<Instance>, presence: Arc<Presence>) -> Result<Transaction> {
        Ok(Transaction {
            connection: connect(&instance, &presence)?,
            instance,
            presence,
            stage: Stage::Idle,
            catalog: Rc::default(),
            catalog_version: 0,
            discarded: HashMap::new(),
            savepoints: Vec::new(),
            lock_wait: Duration::from_secs(30 * 60),
        })
    }

    /// Takes a snapshot, unless there is one.
    pub fn read(&mut self) -> Result<()> {
        if self.stage == Stage::Idle { self.begin(Stage::Reading) } else { Ok(()) }
    }

    /// Gives up the snapshot, unless it has been written to.
    pub fn stop_reading(&mut self) -> Result<()> {
        if self.stage == Stage::Reading { self.end("COMMIT") } else { Ok(()) }
    }

    /// Waits for the write lock. SQLite can write only to the latest snapshot, so an older one is given up.
    pub fn write(&mut self, wait: Duration) -> Result<()> {
        if self.stage != Stage::Writing {
            self.stop_reading()?;
            self.instance.write_lock.acquire(&self.presence, wait)?;
            self.begin(Stage::Writing)?;
            self.presence.state.lock().update_transaction = self.instance.new_id();
            for savepoint in &self.savepoints {
                self.connection.execute_batch(&format!("SAVEPOINT s{}", savepoint.id))?;
            }
        }
        for (table, count) in self.discarded.drain() {
            self.connection.execute("INSERT INTO discarded VALUES (?1, ?2)", [table, count])?;
        }
        Ok(())
    }

    fn begin(&mut self, stage: Stage) -> Result<()> {
        // An open cursor keeps its connection at an old snapshot, so leave that connection to it.
        if Rc::strong_count(&self.connection) > 1 {
            self.connection = connect(&self.instance, &self.presence)?;
        }
        self.stage = stage;
        self.connection.execute_batch(if stage == Stage::Writing { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
        self.refresh()
    }

    fn refresh(&mut self) -> Result<()> {
        let mut state = self.connection.prepare_cached("SELECT catalog_version, commits FROM state")?;
        let (version, commits) = state.query_row([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        self.presence.state.lock().snapshot = Some(commits);
        if version != self.catalog_version {
            let json: String = self.connection.query_row("SELECT json FROM catalog", [], |row| row.get(0))?;
            (self.catalog, self.catalog_version) = (Rc::new(Catalog::from_json(&json)?), version);
        }
        Ok(())
    }

    fn end(&mut self, how: &str) -> Result<()> {
        // SQLite has rolled back by itself if a write was interrupted.
        if !self.connection.is_autocommit() {
            self.connection.execute_batch(how)?;
        }
        let mut state = self.presence.state.lock();
        (state.snapshot, state.update_transaction) = (None, 0);
        drop(state);
        if std::mem::replace(&mut self.stage, Stage::Idle) == Stage::Writing {
            self.instance.write_lock.release(&self.presence);
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.savepoints.clear();
        if !self.discarded.is_empty() {
            self.write(self.lock_wait)?;
        }
        if self.stage == Stage::Writing {
            self.connection.execute_batch("UPDATE state SET commits = commits + 1")?;
        }
        self.end("COMMIT")
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.savepoints.clear();
        self.discarded.clear();
        self.end("ROLLBACK")
    }

    /// Undoes all of `work` if it fails.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.connection.execute_batch("SAVEPOINT statement")?;
        let outcome = work();
        if !self.connection.is_autocommit() {
            self.connection.execute_batch(if outcome.is_ok() {
                "RELEASE statement"
            } else {
                "ROLLBACK TO statement; RELEASE statement"
            })?;
        }
        outcome
    }

    pub fn define(&mut self, catalog: Catalog, steps: &[String]) -> Result<()> {
        let version = self.instance.new_id();
        let outcome = self.atomically(|| {
            steps.iter().try_for_each(|step| self.connection.execute_batch(step))?;
            self.connection.execute("UPDATE catalog SET json = ?1", [catalog.to_json()])?;
            Ok(self.connection.execute("UPDATE state SET catalog_version = ?1", [version])?)
        });
        outcome.map_err(|error| catalog.explain(error))?;
        (self.catalog, self.catalog_version) = (Rc::new(catalog), version);
        Ok(())
    }

    pub fn save(&mut self, name: String) -> Result<()> {
        let id = self.instance.new_id();
        self.savepoints.retain(|earlier| earlier.name != name);
        self.savepoints.push(Savepoint { name, id, discarded: self.discarded.clone() });
        self.tell_sqlite("SAVEPOINT", id)
    }

    pub fn return_to(&mut self, name: &str) -> Result<()> {
        let position = self.savepoint(name)?;
        self.savepoints.truncate(position + 1);
        self.discarded.clone_from(&self.savepoints[position].discarded);
        self.tell_sqlite("ROLLBACK TO", self.savepoints[position].id)?;
        self.refresh()
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        let position = self.savepoint(name)?;
        let id = self.savepoints[position].id;
        self.savepoints.truncate(position);
        self.tell_sqlite("RELEASE", id)
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let position = self.savepoints.iter().position(|savepoint| savepoint.name == name);
        position.ok_or_else(|| Code::TRANSACTION.error(format_args!("there is no savepoint {name}")))
    }

    fn tell_sqlite(&self, verb: &str, savepoint: i64) -> Result<()> {
        if self.stage == Stage::Writing {
            self.connection.execute_batch(&format!("{verb} s{savepoint}"))?;
        }
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let _ = self.rollback();
        self.instance.dismiss(&self.presence);
    }
}

fn connect(instance: &Arc<Instance>, presence: &Arc<Presence>) -> Result<Rc<Connection>> {
    let mut connection = instance.connect()?;
    functions::register(&mut connection, instance, presence)?;
    Ok(Rc::new(connection))
}
