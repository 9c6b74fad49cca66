//! A flow's replication slot and publication, which have one name.

use rowlift_core::change_log::lost_position;
use rowlift_core::{Error, ErrorKind, Result};

use super::followed::Followed;
use super::wire::Wire;
use crate::Connection;
use crate::catalog::cells;
use crate::dialect::Dialect;
use crate::postgres::Postgres;
use crate::postgres::link::Link;
use crate::session::Purpose;

pub struct Slot {
    pub link: Link,
    pub name: String,
}

pub fn parse_place(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

pub fn spell_place(place: u64) -> String {
    format!("{:X}/{:X}", place >> 32, place as u32)
}

impl Slot {
    pub fn of(connection: &Connection, flow: &str) -> Result<Slot> {
        let link = Link::open(connection, Purpose::Read).map_err(|error| connection.unreachable(error))?;
        link.query("SET jit = off")?;
        Ok(Slot { link, name: format!("rowlift_{flow}") })
    }

    fn ask<const N: usize>(&self, sql: &str) -> Result<Option<[String; N]>> {
        Ok(self.link.query(sql)?.pop().map(cells))
    }

    fn entry(&self) -> String {
        format!("FROM pg_replication_slots WHERE slot_name = '{}'", self.name)
    }

    fn change(&self, statements: &str) -> Result<Vec<crate::session::TextRow>> {
        let outcome =
            self.link.query(&format!("BEGIN READ WRITE; SET LOCAL synchronous_commit = local; {statements}; COMMIT"));
        outcome.inspect_err(|_| drop(self.link.query("ROLLBACK")))
    }

    /// Refuses a server or user that cannot follow these tables.
    pub fn check(&self, tables: &[Followed]) -> Result<()> {
        let [level, is_standby, replicates, creates, has_room, exists, user, database] = self
            .ask(&format!(
                "SELECT current_setting('wal_level'), pg_is_in_recovery(),
                    (SELECT bool_or(rolsuper OR rolreplication) FROM pg_roles WHERE rolname = current_user)
                    OR EXISTS (SELECT 1 FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
                    has_database_privilege(current_database(), 'CREATE'),
                    (SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::int,
                    EXISTS (SELECT 1 {}), quote_ident(current_user), quote_ident(current_database())",
                self.entry()
            ))?
            .unwrap_or_default();
        let foreign = tables.iter().find(|table| !table.layout.is_owned).map(|table| &table.table().name.name);
        let is_new = exists != "t";
        let (cause, fix) = match () {
            _ if self.link.version < 130_000 => ("following needs PostgreSQL 13 or later".into(), "upgrade it".into()),
            _ if is_standby == "t" => ("the server is a standby".into(), "follow its primary".into()),
            _ if level != "logical" => (
                format!("wal_level is {level}, and following needs logical"),
                "run ALTER SYSTEM SET wal_level = logical and restart the server".to_string(),
            ),
            _ if replicates != "t" => {
                (format!("{user} may not read the log"), format!("run ALTER ROLE {user} REPLICATION"))
            }
            _ if is_new && creates != "t" => (
                format!("{user} may not create a publication"),
                format!("run GRANT CREATE ON DATABASE {database} TO {user}"),
            ),
            _ if is_new && let Some(table) = foreign => {
                (format!("only its owner may publish {table}"), format!("run GRANT with the owner's role TO {user}"))
            }
            _ if is_new && has_room != "t" => (
                "all replication slots are taken".into(),
                "raise max_replication_slots and restart the server, or free one with `rowlift reset`".into(),
            ),
            _ => return Ok(()),
        };
        Err(Error::new(cause).fix(format!("{fix}; or add --every 1m to compare at intervals")))
    }

    /// The publication must be older than the slot, whose log is read by the catalog of its own time.
    pub fn publish(&self, tables: &[Followed]) -> Result<()> {
        self.remove()?;
        let widened = tables
            .iter()
            .flat_map(|table| &table.to_widen)
            .map(|name| format!("ALTER TABLE {name} REPLICA IDENTITY FULL; "));
        let names: Vec<String> = tables.iter().map(|table| Postgres.table(&table.table().name)).collect();
        // Everyone else would queue behind a wait for the lock.
        let statements = format!(
            "SET LOCAL lock_timeout = '2s'; {}CREATE PUBLICATION {} FOR TABLE {}",
            widened.collect::<String>(),
            self.name,
            names.join(", ")
        );
        self.change(&statements).map(drop)
    }

    /// Returns the place from which the log is kept, and the name of a snapshot of that moment.
    pub fn create(&self, wire: &mut Wire) -> Result<(u64, String)> {
        let command = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput EXPORT_SNAPSHOT", self.name);
        let [_, place, snapshot] = cells(wire.query(&command)?.pop().unwrap_or_default());
        Ok((parse_place(&place).ok_or_else(super::reader::malformed)?, snapshot))
    }

    /// Ends the server's side of a connection that a dead run has left. The caller holds the flow's lease.
    pub fn release(&self) -> Result<()> {
        self.link.query(&format!("SELECT pg_terminate_backend(active_pid) {} AND active", self.entry())).ok();
        self.await_idle().map(drop)
    }

    fn await_idle(&self) -> Result<bool> {
        for _ in 0..100 {
            if self.link.query(&format!("SELECT 1 {} AND active", self.entry()))?.is_empty() {
                return Ok(true);
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(false)
    }

    /// Fails unless the slot still has all that follows a place.
    pub fn check_holds(&self, place: u64) -> Result<()> {
        let entry = format!("SELECT confirmed_flush_lsn, wal_status, pg_current_wal_insert_lsn() {}", self.entry());
        let cause = match self.ask(&entry)? {
            None => "is gone",
            Some([_, status, _]) if status == "lost" => "has outgrown max_slot_wal_keep_size",
            Some([confirmed, ..]) if parse_place(&confirmed).is_none_or(|confirmed| confirmed > place) => {
                "has been made anew or moved on"
            }
            Some([.., end]) if parse_place(&end) < Some(place) => "is on a server that has gone back in time",
            Some(_) => return Ok(()),
        };
        Err(lost_position(format_args!("the slot {} {cause}", self.name)))
    }

    /// A place after every commit so far. The mark makes the server flush those that did not wait for the disk.
    pub fn present(&self) -> Result<u64> {
        let [place] =
            cells(self.change("SELECT pg_logical_emit_message(true, 'rowlift', '')")?.pop().unwrap_or_default());
        parse_place(&place).ok_or_else(super::reader::malformed)
    }

    pub fn retained(&self) -> Result<Option<String>> {
        let size = |from| format!("pg_size_pretty(pg_wal_lsn_diff(pg_current_wal_lsn(), {from}))");
        let sizes =
            self.ask(&format!("SELECT {}, {} {}", size("restart_lsn"), size("confirmed_flush_lsn"), self.entry()))?;
        Ok(sizes.map(|[kept, unread]| format!("{kept} of log in the slot {}, {unread} of it unread", self.name)))
    }

    pub fn remove(&self) -> Result<Vec<String>> {
        if !self.await_idle()? {
            return Err(Error::of(ErrorKind::Transient, format!("the slot {} is in use", self.name))
                .fix("stop the flow that reads it, or give this one a --name of its own"));
        }
        let mut removed = Vec::new();
        if !self.link.query(&format!("SELECT pg_drop_replication_slot(slot_name) {}", self.entry()))?.is_empty() {
            removed.push(format!("the slot {}", self.name));
        }
        if !self.link.query(&format!("SELECT 1 FROM pg_publication WHERE pubname = '{}'", self.name))?.is_empty() {
            self.change(&format!("DROP PUBLICATION {}", self.name))?;
            removed.push(format!("the publication {}", self.name));
        }
        Ok(removed)
    }
}
