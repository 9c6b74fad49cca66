//! Follows tables through the binary log.
//!
//! The log gives a row as bare cells, so the catalog must say what they are. A position holds a hash of the columns
//! at its place. If the catalog differs from that, the log ahead must explain the difference by added columns.

mod cell;
mod decimal;
mod handover;
mod json;
mod layout;
mod position;
mod reading;
mod replay;
mod server;
mod spelling;
mod statement;
mod stream;
mod tables;
mod transaction;

use std::time::Duration;

use rowlift_core::change_log::{ChangeLog, Logged, Piece, Snapshot, needs_reload};
use rowlift_core::{At, Error, Result, Table, Wishes};

use self::position::{Place, Position};
use self::reading::Reading;
use self::replay::Replay;
use self::server::{Asker, Settings};
use self::spelling::Spelling;
use self::statement::Effect;
use self::stream::Stream;
use self::tables::Tables;
use super::source;
use crate::Connection;
use crate::capture::{Capture, LogOptions, dropped_table, parse_position};
use crate::catalog::{Described, cells};
use crate::session::{Relation, Session};

pub struct Binlog;

impl Capture for Binlog {
    fn open(
        &self,
        connection: &Connection,
        described: Vec<Described>,
        options: &LogOptions,
    ) -> Result<Box<dyn ChangeLog>> {
        let mut session = server::connect(connection)?;
        let schema = described.first().and_then(|found| found.table.name.schema.clone()).unwrap_or_default();
        let settings = Settings::read(&mut session.client)?;
        settings.check(&mut session, &schema, &described)?;
        let tables = Tables::new(&mut session, &schema, &described, settings.ignores_case())?;
        let end = server::end_of_log(&mut session.client)?;
        server::marked(session.client, &end)?;
        let replay = Replay::new(tables, Spelling::new(Asker::new(connection), options.source.zero_dates_as_null));
        Ok(Box::new(Log { connection: connection.clone(), described, options: options.clone(), replay, reading: None }))
    }

    /// Reading the log leaves nothing in the server.
    fn remove(&self, _: &Connection, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn shown(&self, position: &str) -> Option<String> {
        parse_position::<Position>(position)
            .ok()
            .map(|Position { place, .. }| format!("{}:{}", place.file, place.offset))
    }

    fn retained(&self, connection: &Connection, _: &str, position: &str) -> Result<Option<String>> {
        let place = parse_position::<Position>(position)?.place;
        let files = server::connect(connection)?.query("SHOW BINARY LOGS")?;
        let unread = files.into_iter().map(cells).skip_while(|[name, _]| *name != place.file);
        Ok(Some(match unread.map(|[_, bytes]| bytes.parse::<u64>().unwrap_or(0)).reduce(|sum, bytes| sum + bytes) {
            Some(bytes) => format!("{} MB of log", bytes.saturating_sub(place.offset) / 1_000_000),
            None => format!("nothing, since {} is purged", place.file),
        }))
    }
}

struct Log {
    connection: Connection,
    described: Vec<Described>,
    options: LogOptions,
    replay: Replay,
    reading: Option<Reading>,
}

impl Log {
    /// Finds the columns that are added between two places.
    fn look_ahead(&mut self, from: &Place, goal: &Place) -> Result<()> {
        let mut stream = Stream::open(server::connect(&self.connection)?.client, from, true)?;
        while !stream.place.has_reached(goal) {
            let Some(event) = stream.next()?.filter(|event| statement::KINDS.contains(&event.kind)) else { continue };
            match statement::effect(&event, &self.replay.tables)? {
                Effect::Added(table, names) => {
                    let followed = &self.replay.tables.all[table];
                    let columns: Vec<usize> = names.iter().filter_map(|name| followed.column(name)).collect();
                    columns.into_iter().for_each(|column| self.replay.tables.set_comes_later(table, column, true));
                }
                Effect::Gone(table) => return Err(self.replay.gone(table)?),
                Effect::Unlogged(what) => return Err(needs_reload(what)),
                _ => {}
            }
        }
        Ok(())
    }

    fn begin_reading(&mut self, position: &Position) -> Result<Reading> {
        if position.tables > self.described.len() {
            return Err(dropped_table("one of the tables"));
        }
        let mut client = server::connect(&self.connection)?.client;
        let goal = server::end_of_log(&mut client)?;
        if position.shape != self.replay.tables.shape {
            self.look_ahead(&position.place, &goal)?;
        }
        if position.shape != self.replay.tables.shape {
            return Err(needs_reload("there are other tables or columns than the binary log accounts for"));
        }
        self.replay.gather.begin(position.time);
        Ok(Reading::new(Stream::open(client, &position.place, true)?, goal, position.shape))
    }
}

impl ChangeLog for Log {
    fn tables(&self) -> Vec<Logged> {
        let logged = |found: &Described| Logged { table: found.table.clone(), omissible: Vec::new(), is_static: false };
        self.described.iter().map(logged).collect()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let Log { connection, options, replay, .. } = self;
        let mut session = server::connect(connection)?;
        let now = session.value("SELECT floor(unix_timestamp(now(6)) * 1000000)").at(&connection)?;
        let relations = self.described.iter().map(|found| Relation::Table(Box::new(found.clone()))).collect();
        let mut place = Place::default();
        let readers = |first, tables: &[String], count| {
            let readers;
            (readers, place) = handover::readers(first, tables, count)?;
            Ok(readers)
        };
        let sources =
            source::open_with(session.client, &session.dialect, relations, &options.source, &options.read, readers)?;
        let place = server::marked(server::connect(connection)?.client, &place).at(&connection)?;
        let time = now.and_then(|now| now.parse().ok()).unwrap_or_default();
        Ok(Snapshot { sources, position: Position::text(&place, self.described.len(), replay.tables.shape, time) })
    }

    fn settle(&mut self, position: usize, wishes: &Wishes) -> Result<Table> {
        let followed = &mut self.replay.tables.all[position];
        let mut table = followed.table.clone();
        let notations = source::settle_dates(&mut table, wishes, self.options.source.zero_dates_as_null);
        for (position, (column, notation)) in followed.columns.iter_mut().zip(notations).enumerate() {
            (column.notation, column.is_needed) = (notation, wishes.needs(position));
        }
        self.replay.gather.settle(position, self.connection.table_label(&table.name).into(), &table.columns);
        Ok(table)
    }

    fn start(&mut self, position: &str) -> Result<()> {
        let reading = parse_position::<Position>(position).and_then(|position| self.begin_reading(&position));
        self.reading = Some(reading.at(&self.connection)?);
        Ok(())
    }

    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let reading = self.reading.as_mut().ok_or_else(|| Error::new("the log has not been started"))?;
        reading.next(&mut self.replay, bytes, wait).at(&self.connection)
    }

    /// The server purges its log by age, whatever has been read.
    fn acknowledge(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}
