//! Follows tables by logical replication.

mod cells;
mod events;
mod followed;
mod layout;
mod reader;
mod slot;
mod wire;

use std::time::{Duration, Instant};

use rowlift_core::change_log::{
    ChangeLog, Commit, End, Logged, Piece, Snapshot, TableChange, altered, lost_position, needs_reload,
};
use rowlift_core::{At, Error, ErrorKind, Result, Table, TableName, Wishes};
use serde::{Deserialize, Serialize};

use self::events::Events;
use self::followed::Followed;
use self::layout::{Layout, Stamp};
use self::reader::Reader;
use self::slot::{Slot, parse_place, spell_place};
use self::wire::Wire;
use super::link::Link;
use crate::Connection;
use crate::capture::{Capture, LogOptions, POSITION_VERSION, parse_position};
use crate::catalog::Described;
use crate::session::{Purpose, Relation};

/// How long arriving changes may wait for more. Reading each as it comes would cost both sides a switch of threads.
const GATHERING: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_millis(1);
/// Other tables' log is let go of when there is this much, and not more often than this.
const IDLE_BYTES: u64 = 1 << 20;
const IDLE_TIME: Duration = Duration::from_secs(1);
/// The log does not tell of `ALTER TABLE`, so while it grows the catalog is looked at this often.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Replication;

#[derive(Serialize, Deserialize)]
struct Position {
    version: u8,
    at: String,
    tables: Vec<Stamp>,
}

impl Capture for Replication {
    fn open(
        &self,
        connection: &Connection,
        tables: Vec<Described>,
        options: &LogOptions,
    ) -> Result<Box<dyn ChangeLog>> {
        let slot = Slot::of(connection, &options.flow)?;
        let names: Vec<TableName> = tables.iter().map(|found| found.table.name.clone()).collect();
        slot.check(&[])?;
        let follow = |(found, layout): (Described, Layout)| {
            let label = connection.table_label(&found.table.name);
            if !layout.attributes.iter().map(|attribute| &attribute.name).eq(found
                .table
                .columns
                .iter()
                .map(|column| &column.name))
            {
                return Err(altered(format!("{label} is being altered")));
            }
            Followed::new(found, layout, label.into(), options.prepares_source)
        };
        let layouts = layout::read(&slot.link, &names, &slot.name)?;
        let tables = tables.into_iter().zip(layouts).map(follow).collect::<Result<Vec<_>>>()?;
        slot.check(&tables)?;
        let (options, now) = (options.clone(), Instant::now());
        Ok(Box::new(Log {
            slot,
            names,
            tables,
            options,
            wire: None,
            events: Events::default(),
            stamps: Vec::new(),
            given: (0, now),
            owes_tail: false,
            has_caught_up: false,
            next_look: (0, now),
            reported: now,
        }))
    }

    fn remove(&self, connection: &Connection, flow: &str) -> Result<Vec<String>> {
        let mut slot = Slot::of(connection, flow)?;
        // A first load that was interrupted must leave nothing behind.
        slot.link.interruptible = false;
        slot.remove()
    }

    fn spans_schemas(&self) -> bool {
        true
    }

    fn shown(&self, position: &str) -> Option<String> {
        Some(spell_place(parse(position).ok()?.0))
    }

    fn retained(&self, connection: &Connection, flow: &str, _: &str) -> Result<Option<String>> {
        Slot::of(connection, flow)?.retained()
    }
}

struct Log {
    slot: Slot,
    names: Vec<TableName>,
    tables: Vec<Followed>,
    options: LogOptions,
    wire: Option<Wire>,
    events: Events,
    stamps: Vec<Stamp>,
    /// The last place that was handed over, and when.
    given: (u64, Instant),
    /// The next place is handed over however near it is, so that the end of a burst is let go of too.
    owes_tail: bool,
    has_caught_up: bool,
    /// The catalog is due when the log has passed this place and the time has come.
    next_look: (u64, Instant),
    reported: Instant,
}

impl Log {
    fn position(&self, place: u64) -> String {
        serde_json::to_string(&Position {
            version: POSITION_VERSION,
            at: spell_place(place),
            tables: self.stamps.clone(),
        })
        .unwrap_or_default()
    }

    fn wire(&mut self) -> Result<&mut Wire> {
        self.wire.as_mut().ok_or_else(|| Error::new("the log has not been started"))
    }

    /// Fails unless the tables still have the columns that are being decoded, and no row has changed unseen.
    fn look_at_catalog(&mut self) -> Result<()> {
        let started = Instant::now();
        let layouts = layout::read(&self.slot.link, &self.names, &self.slot.name)?;
        for ((table, name), now) in self.tables.iter_mut().zip(&self.names).zip(layouts) {
            let before = Layout { entry: table.layout.entry.or(now.entry), ..table.layout.clone() };
            if !matches!(now.follows_from(&before.stamp(), name), Ok(false)) {
                return Err(altered(format!("{} has been altered", name.name)));
            }
            table.layout = now;
        }
        self.stamps = self.tables.iter().map(|table| table.layout.stamp()).collect();
        self.next_look = (self.events.reached, Instant::now() + LOOK_INTERVAL.max(started.elapsed() * 100));
        Ok(())
    }

    /// Without a place that is stored, it only says what has arrived, which lets a server shut down.
    fn report(&mut self, stored: Option<u64>) -> Result<()> {
        let places = [self.events.reached, stored.unwrap_or(0), stored.unwrap_or(0), 0].map(u64::to_be_bytes);
        self.reported = Instant::now();
        self.wire()?.send_data(&[b"r", places.as_flattened(), &[0]].concat())
    }

    /// Takes in messages until a transaction ends or they fill `room`, and tells whether there were any.
    fn take_arrived(&mut self, room: &mut usize) -> Result<bool> {
        let (mut has_taken, mut owes_report) = (false, self.reported.elapsed() > REPORT_INTERVAL);
        while let Some((tag, body)) = self.wire.as_mut().map(Wire::message).transpose()?.flatten() {
            let mut reader = Reader(body);
            match tag {
                b'd' if reader.u8()? == b'w' => {
                    reader.bytes(24)?;
                    *room = room.saturating_sub(body.len());
                    self.events.take(reader.0, &self.tables)?;
                }
                b'd' => {
                    let (end, _time, wants_reply) = (reader.u64()?, reader.u64()?, reader.u8()?);
                    if self.events.open_until.is_none() {
                        self.events.reached = self.events.reached.max(end);
                    }
                    owes_report |= wants_reply == 1;
                }
                b'c' | b'C' => return Err(Error::of(ErrorKind::Transient, "the server has ended the stream")),
                _ => {}
            }
            has_taken = true;
            if self.events.open_until.is_none() || *room == 0 {
                break;
            }
        }
        if owes_report {
            self.report(None)?;
        }
        Ok(has_taken)
    }

    /// What has been gathered, if it is worth handing over.
    fn piece(&mut self, was_open: bool) -> Result<Option<Piece>> {
        let (reached, has_changes) = (self.events.reached, was_open || !self.events.gather.is_empty());
        let mut end = End::Open;
        if self.events.open_until.is_none() {
            let has_caught_up = reached >= self.events.present;
            let is_far = reached >= self.given.0 + IDLE_BYTES;
            let frees_log =
                (is_far || (self.owes_tail && reached > self.given.0)) && self.given.1.elapsed() > IDLE_TIME;
            if !has_changes && !frees_log && has_caught_up == self.has_caught_up {
                return Ok(None);
            }
            (self.given, self.owes_tail, self.has_caught_up) = ((reached, Instant::now()), is_far, has_caught_up);
            let time = self.events.commit_time.take().filter(|_| has_changes);
            end = End::Commit(Commit { position: self.position(reached), time, has_caught_up });
        }
        let mut piece = self.events.gather.piece(end)?;
        for (table, change) in &mut piece.changes {
            if let TableChange::Rows(rows) = change {
                self.tables[*table].derive(&self.slot.link, rows).at(&self.tables[*table].label)?;
            }
        }
        Ok(Some(piece))
    }

    fn read(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let (was_open, started, mut room) = (self.events.open_until.is_some(), Instant::now(), bytes);
        if !was_open && self.events.reached > self.next_look.0 && started > self.next_look.1 {
            self.look_at_catalog()?;
        }
        // Half the room is left for finishing a transaction, so that a piece can usually be committed.
        loop {
            let has_taken = self.take_arrived(&mut room)?;
            let is_whole = self.events.open_until.is_none();
            let has_changes = was_open || !self.events.gather.is_empty();
            if room == 0
                || (is_whole && (room < bytes / 2 || (has_changes && started.elapsed() > GATHERING && has_taken)))
            {
                return self.piece(was_open);
            }
            if has_taken {
                continue;
            }
            let is_pending =
                is_whole && (has_changes || self.has_caught_up != (self.events.reached >= self.events.present));
            if room < bytes {
                std::thread::sleep(PAUSE);
            }
            if self.wire()?.receive(if is_pending { Duration::ZERO } else { wait })? == 0 || started.elapsed() > wait {
                return if is_whole || !self.events.gather.is_empty() { self.piece(was_open) } else { Ok(None) };
            }
        }
    }
}

impl ChangeLog for Log {
    fn tables(&self) -> Vec<Logged> {
        self.tables.iter().map(Followed::logged).collect()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let connection = self.slot.link.connection.clone();
        let mut take = || {
            let mut wire = Wire::open(&connection)?;
            self.slot.publish(&self.tables)?;
            self.tables.iter_mut().for_each(|table| table.layout.entry = None);
            self.look_at_catalog()?;
            let (place, snapshot) = self.slot.create(&mut wire)?;
            let relations = self.tables.iter().map(|table| Relation::Table(Box::new(table.found.clone()))).collect();
            let max_connections = connection.max_connections.saturating_sub(1).max(1);
            let mut link = Link::open(&connection, Purpose::Read)?;
            link.connection.max_connections = max_connections;
            let sources = super::source::open(link, relations, &self.options.read, Some(&snapshot))?;
            Ok::<_, Error>(Snapshot { sources, position: self.position(place) })
        };
        take().at(&connection)
    }

    fn settle(&mut self, table: usize, wishes: &Wishes) -> Result<Table> {
        let label = self.tables[table].label.clone();
        let (settled, gathered) = self.tables[table].settle(wishes);
        self.events.gather.settle(table, label, gathered);
        Ok(settled)
    }

    fn start(&mut self, position: &str) -> Result<()> {
        let (place, stamps) = parse(position)?;
        self.slot.check_holds(place)?;
        self.events.present = self.slot.present()?;
        self.look_at_catalog()?;
        if stamps.len() != self.tables.len() {
            return Err(needs_reload("other tables are followed than before"));
        }
        for ((table, name), stamp) in self.tables.iter().zip(&self.names).zip(&stamps) {
            table.layout.follows_from(stamp, name)?;
            if !table.to_widen.is_empty() {
                return Err(needs_reload(format!("the log of {} must tell more", name.name)));
            }
        }
        self.slot.release()?;
        let (name, from) = (&self.slot.name, spell_place(place));
        let mut wire = Wire::open(&self.slot.link.connection)?;
        wire.query(&format!(
            "START_REPLICATION SLOT {name} LOGICAL {from} (proto_version '1', publication_names '{name}')"
        ))?;
        (self.wire, self.events.reached, self.given.0) = (Some(wire), place, place);
        self.report(Some(place))
    }

    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        self.read(bytes, wait).map_err(|error| match error.kind() {
            ErrorKind::Altered { .. } => error,
            _ => error.at(&self.slot.link.connection),
        })
    }

    fn acknowledge(&mut self, position: &str) -> Result<()> {
        self.report(Some(parse(position)?.0))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.wire.as_mut().map(Wire::close);
    }
}

fn parse(position: &str) -> Result<(u64, Vec<Stamp>)> {
    let Position { at, tables, .. } = parse_position(position)?;
    Ok((parse_place(&at).ok_or_else(|| lost_position("the stored position is damaged"))?, tables))
}
