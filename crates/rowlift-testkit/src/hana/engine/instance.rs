//! One database: its files, and what its sessions share.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;

use super::Presence;
use super::counters::Counters;
use super::write_lock::WriteLock;
use crate::hana::catalog::Catalog;
use crate::hana::value::calendar;

pub const SYSTEM_ID: &str = "H00";
pub const VERSION: &str = "4.00.000.00.0 (stand-in)";

/// `catalog_version` comes from the same series as the objects' ids, and is later than any of them.
const OWN_TABLES: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS state (catalog_version, commits);
    CREATE TABLE IF NOT EXISTS catalog (json);
    CREATE TABLE IF NOT EXISTS discarded (table_oid, row_count);
    INSERT INTO state SELECT 100000, 1 WHERE NOT EXISTS (SELECT 1 FROM state)";

pub struct Instance {
    pub name: String,
    pub user: String,
    pub discards: bool,
    pub started: i64,
    pub(super) write_lock: WriteLock,
    pub(super) counters: Mutex<Counters>,
    file: PathBuf,
    /// While one connection stays open, SQLite does not fold up its log whenever a session ends.
    _anchor: Mutex<Connection>,
    last_id: AtomicI64,
    last_connection: AtomicI32,
    sessions: Mutex<BTreeMap<i32, Arc<Presence>>>,
}

impl Instance {
    pub fn open(folder: &Path, name: &str, user: &str, discards: bool) -> io::Result<Instance> {
        let file = folder.join(format!("{name}.db"));
        let (anchor, last_id) = prepare_file(&file, user).map_err(io::Error::other)?;
        Ok(Instance {
            name: name.to_owned(),
            user: user.to_owned(),
            discards,
            started: calendar::now(),
            write_lock: WriteLock::default(),
            counters: Mutex::new(Counters::open(folder.join(format!("{name}.counters")))?),
            file,
            _anchor: Mutex::new(anchor),
            last_id: AtomicI64::new(last_id),
            last_connection: AtomicI32::new(200_000),
            sessions: Mutex::default(),
        })
    }

    pub fn new_id(&self) -> i64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(&self.file)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON; PRAGMA cache_size = -32768")?;
        Ok(connection)
    }

    pub(super) fn admit(&self, socket: TcpStream) -> Arc<Presence> {
        let id = self.last_connection.fetch_add(1, Ordering::Relaxed) + 1;
        let presence = Arc::new(Presence { id, socket, state: Mutex::default() });
        self.sessions.lock().insert(id, presence.clone());
        presence
    }

    pub(super) fn dismiss(&self, presence: &Presence) {
        self.sessions.lock().remove(&presence.id);
        self.write_lock.release(presence);
    }

    pub fn presence(&self, id: i32) -> Option<Arc<Presence>> {
        self.sessions.lock().get(&id).cloned()
    }

    pub fn presences(&self) -> Vec<Arc<Presence>> {
        self.sessions.lock().values().cloned().collect()
    }
}

/// Returns the connection and the last id in use.
fn prepare_file(file: &Path, user: &str) -> rusqlite::Result<(Connection, i64)> {
    let connection = Connection::open(file)?;
    connection.execute_batch("PRAGMA synchronous = OFF")?;
    connection.execute_batch(OWN_TABLES)?;
    let empty = Catalog { schemas: vec![user.to_owned()], ..Catalog::default() };
    connection.execute("INSERT INTO catalog SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM catalog)", [empty.to_json()])?;
    // No connection has the id 0, so the temporary tables of an earlier run find no new owner.
    let mut catalog =
        Catalog::from_json(&connection.query_row("SELECT json FROM catalog", [], |row| row.get::<_, String>(0))?)?;
    catalog.tables.iter_mut().filter_map(|table| table.owner.as_mut()).for_each(|owner| *owner = 0);
    connection.execute("UPDATE catalog SET json = ?1", [catalog.to_json()])?;
    let last_id = connection.query_row("SELECT catalog_version FROM state", [], |row| row.get(0))?;
    Ok((connection, last_id))
}
