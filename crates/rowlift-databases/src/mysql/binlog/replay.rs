//! Turns events into the changes of whole transactions.

use std::collections::HashMap;
use std::sync::Arc;

use mysql_common::io::ParseBuf;
use rowlift_core::change_log::{altered, needs_reload};
use rowlift_core::{Error, Result};

use super::cell::little;
use super::layout::Layout;
use super::spelling::Spelling;
use super::statement::{self, Effect};
use super::stream::{Event, FORMAT_DESCRIPTION, malformed};
use super::tables::Tables;
use super::transaction::{Transaction, row_event};
use crate::capture::dropped_table;
use crate::capture::gather::Gather;
use crate::session::Session;

const XID: u8 = 16;
const TABLE_MAP: u8 = 19;
const INCIDENT: u8 = 26;
const XA_PREPARE: u8 = 38;
const MYSQL_GTIDS: [u8; 2] = [33, 34];
const MYSQL_TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;
/// The server's stop, a statement's variables and files, the text beside rows, and replication's bookkeeping.
const WITHOUT_CHANGES: [u8; 15] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 160, 161, 163];
const MAY_BE_IGNORED: u16 = 0x80;

/// For all XA transactions together.
const MAX_PREPARED_BYTES: usize = 64 << 20;

pub struct Replay {
    pub tables: Tables,
    pub spelling: Spelling,
    pub gather: Gather,
    pub open: Option<Transaction>,
    prepared: HashMap<String, Transaction>,
}

/// What an event has come to.
pub enum Step {
    Within,
    /// No transaction is open. The one that has just ended, if any, has yet to be passed on.
    Between(Option<Transaction>),
    Truncated(usize, i64),
}

impl Replay {
    pub fn new(tables: Tables, spelling: Spelling) -> Self {
        Self { tables, spelling, gather: Gather::default(), open: None, prepared: HashMap::new() }
    }

    /// It leaves what was gathered as it is, so that can still be handed over after an error.
    pub fn apply(&mut self, event: &Event) -> Result<Step> {
        match event.kind {
            TABLE_MAP => self.map_table(event.body)?,
            XID => return Ok(Step::Between(self.open.take())),
            XA_PREPARE => return Ok(self.prepare(event.body.first() == Some(&1))),
            MARIADB_GTID | MYSQL_TAGGED_GTID => self.begin(event)?,
            kind if MYSQL_GTIDS.contains(&kind) => self.begin(event)?,
            kind if statement::KINDS.contains(&kind) => return self.run(event),
            FORMAT_DESCRIPTION => self.abandon()?,
            INCIDENT => return Err(needs_reload("the server has noted that changes are missing from its binary log")),
            kind if WITHOUT_CHANGES.contains(&kind) || event.flags & MAY_BE_IGNORED != 0 => {}
            kind => {
                let rows = row_event(kind).ok_or_else(|| {
                    Error::new(format!("the binary log holds an event of the unknown type {kind}"))
                        .fix("turn off the server's feature that writes it and add --rebuild, or poll with --every")
                })?;
                let open = self.open.as_mut().ok_or_else(malformed)?;
                open.hold(event, rows)?;
                if open.xa.is_some()
                    && open.weight + self.prepared.values().map(|other| other.weight).sum::<usize>()
                        > MAX_PREPARED_BYTES
                {
                    open.forget();
                }
            }
        }
        Ok(if self.open.is_some() { Step::Within } else { Step::Between(None) })
    }

    /// A crash may leave a transaction without its end.
    fn abandon(&mut self) -> Result<()> {
        self.open.as_mut().map(|open| open.roll_back(None)).transpose()?;
        self.open = None;
        Ok(())
    }

    fn begin(&mut self, event: &Event) -> Result<()> {
        self.abandon()?;
        let mut open = Transaction::at(event);
        if event.kind == MARIADB_GTID {
            const STANDS_ALONE: u8 = 1;
            const HAS_GROUP: u8 = 2;
            const PREPARES: u8 = 64;
            const COMPLETES: u8 = 128;
            const BEGINS_OR_GIVES_UP_ALTER: u8 = 2 | 8;
            let flags = *event.body.get(12).ok_or_else(malformed)?;
            let more_flags = event.body.get(if flags & HAS_GROUP == 0 { 13 } else { 21 }).unwrap_or(&0);
            open.is_explicit = flags & STANDS_ALONE == 0;
            open.is_notice = flags & (PREPARES | COMPLETES) == 0 && more_flags & BEGINS_OR_GIVES_UP_ALTER != 0;
            open.xa = (flags & PREPARES != 0).then(String::new);
        } else if let Some(time) = event.body.get(42..49).filter(|_| event.kind != MYSQL_TAGGED_GTID) {
            open.time = (little(time) & !(1 << 55)) as i64;
        }
        self.open = Some(open);
        Ok(())
    }

    fn prepare(&mut self, also_commits: bool) -> Step {
        if also_commits {
            return Step::Between(self.open.take());
        }
        self.prepared.extend(self.open.take().map(|open| (open.xa.clone().unwrap_or_default(), open)));
        Step::Between(None)
    }

    fn map_table(&mut self, body: &[u8]) -> Result<()> {
        let mut body = ParseBuf(body);
        let number = little(&body.checked_eat(8).ok_or_else(malformed)?[..6]);
        let mut name = || {
            let name = body.checked_eat_u8_str().filter(|_| body.checked_skip(1));
            name.map(String::from_utf8_lossy).ok_or_else(malformed)
        };
        let open = self.open.as_mut().ok_or_else(malformed)?;
        open.layouts.retain(|(earlier, _)| *earlier != number);
        let Some(position) = self.tables.find(&name()?, &name()?) else { return Ok(()) };
        let table = &mut self.tables.all[position];
        if table.layout.as_ref().is_none_or(|(description, _)| description != body.0) {
            let description = body.0.to_vec();
            let types = body.checked_eat_lenenc_str().zip(body.checked_eat_lenenc_str()).ok_or_else(malformed)?;
            let Some(layout) = Layout::new((position, table), types, self.tables.is_mariadb, &mut self.spelling)?
            else {
                return Err(self.mismatch(position)?);
            };
            table.layout = Some((description, Arc::new(layout)));
        }
        open.layouts.extend(table.layout.as_ref().map(|(_, layout)| (number, layout.clone())));
        Ok(())
    }

    /// The names and declarations of a table's columns in the catalog now.
    fn look_up(&mut self, table: usize) -> Result<Vec<(String, String)>> {
        let name = &self.tables.all[table].table.name;
        let session = self.spelling.asker.session()?;
        let columns = session.columns(name.schema.as_deref().unwrap_or_default(), std::slice::from_ref(&name.name))?;
        Ok(columns.into_iter().map(|(_, column)| (column.name.clone(), column.type_name())).collect())
    }

    /// A reload helps only if the catalog has changed. Otherwise every change would cost one.
    fn mismatch(&mut self, table: usize) -> Result<Error> {
        let (now, table) = (self.look_up(table)?, &self.tables.all[table]);
        let what = format!("the binary log has other columns for {} than the catalog shows", table.name());
        Ok(match table.present().map(|(_, column)| (column.name.clone(), column.type_name())).eq(now) {
            true => Error::new(what)
                .fix("make any hidden column show in the catalog and add --rebuild, or poll with --every"),
            false => needs_reload(what),
        })
    }

    fn run(&mut self, event: &Event) -> Result<Step> {
        let effect = statement::effect(event, &self.tables)?;
        let open = self.open.get_or_insert_with(|| Transaction::at(event));
        let (time, mut ends) = (open.time, !open.is_explicit);
        match effect {
            _ if open.is_notice => {}
            Effect::None => {}
            Effect::Begin => (open.is_explicit, ends) = (true, false),
            Effect::XaStart => (open.is_explicit, open.xa, ends) = (true, Some(String::new()), false),
            Effect::XaEnd(name) => open.xa = Some(name),
            Effect::Commit => ends = true,
            Effect::Rollback => ends = open.roll_back(None).map(|()| true)?,
            Effect::Savepoint(name) => open.set_savepoint(name),
            Effect::RollbackTo(name) => open.roll_back(Some(&name))?,
            Effect::XaRollback(name) => drop(self.prepared.remove(&name)),
            Effect::XaCommit(name) => {
                let unseen = || needs_reload("an XA transaction has committed that was prepared before this run began");
                *open = self.prepared.remove(&name).ok_or_else(unseen)?;
                (open.time, ends) = (time, true);
            }
            Effect::Truncate(table) if ends => {
                self.open = None;
                return Ok(Step::Truncated(table, time));
            }
            Effect::Truncate(_) => return Err(needs_reload("a table was truncated within a transaction")),
            Effect::Added(table, names) => names.iter().try_for_each(|name| self.add_column(table, name))?,
            Effect::Gone(table) => return Err(self.gone(table)?),
            Effect::Unlogged(what) => return Err(needs_reload(what)),
        }
        Ok(if ends { Step::Between(self.open.take()) } else { Step::Within })
    }

    fn add_column(&mut self, table: usize, name: &str) -> Result<()> {
        let what = format!("{} has a new column {name}", self.tables.all[table].name());
        let Some(position) = self.tables.all[table].column(name) else {
            let is_still_there =
                self.look_up(table)?.iter().any(|(found, _)| found.to_lowercase() == name.to_lowercase());
            return Err(if is_still_there { altered(what) } else { needs_reload(what) });
        };
        let followed = &self.tables.all[table];
        // Some servers make a TIMESTAMP required unless told otherwise.
        if followed.columns[position].comes_later && !followed.table.columns[position].nullable {
            return Err(needs_reload(what));
        }
        self.tables.set_comes_later(table, position, false);
        Ok(())
    }

    pub fn gone(&mut self, table: usize) -> Result<Error> {
        let (is_missing, name) = (self.look_up(table)?.is_empty(), self.tables.all[table].name());
        Ok(if is_missing {
            dropped_table(name)
        } else {
            needs_reload(format!("another table has taken the place of {name}"))
        })
    }
}
