//! The [`ChangeLog`] over a log table: when to look, and when to delete.

use std::time::{Duration, Instant};

use rowlift_core::change_log::{ChangeLog, Commit, End, Logged, Piece, Snapshot, lost_position};
use rowlift_core::{At, Error, ErrorKind, Result, Source, Table, Wishes, failpoint, interrupt};

use super::inspect::{has_both_tables, inspect};
use super::objects::Objects;
use super::position::{Position, Span};
use super::prepare::{drop_all, prepare, writing};
use super::round::{self, Round};
use super::waiting::{spans_query, waiting};
use super::{Site, numbers};
use crate::Connection;
use crate::capture::{LogOptions, parse_position};
use crate::catalog::{Described, cells};
use crate::session::{Purpose, Relation};

/// Deleting is a write, which the owner may have to wait for. So it is put off until things are quiet, or it is overdue.
const QUIET: Duration = Duration::from_secs(1);
const OVERDUE: Duration = Duration::from_secs(10);
/// With more spans in the position the deleting is overdue too, and with four times as many the reading waits for it.
const MANY_SPANS: usize = 32;
/// Where nothing tells of changed definitions, all tables are inspected this often at most, and for 1% of the time.
const INSPECTION: Duration = Duration::from_secs(5);

pub struct Log<S: Site> {
    site: S,
    objects: Objects<S>,
    connection: Connection,
    options: LogOptions,
    surveyed: Vec<String>,
    needed: Vec<Vec<bool>>,
    /// After all that has been handed over.
    position: Position,
    /// One whose rows have yet to be deleted.
    stored: Option<Position>,
    round: Option<Round>,
    has_caught_up: bool,
    /// The versions of the data and of the definitions at the last look.
    seen: [Option<i64>; 2],
    last_change: Instant,
    last_trim: Instant,
    next_look: Instant,
    next_inspection: Instant,
}

impl<S: Site> Log<S> {
    pub fn open(mut site: S, objects: Objects<S>, connection: &Connection, options: &LogOptions) -> Result<Self> {
        let (count, now) = (objects.tables.len(), Instant::now());
        let mut surveyed = Vec::new();
        if has_both_tables(&objects, &objects.found(&mut site, None)?) {
            let rows = site
                .session()
                .query(&format!("SELECT SURVEYED FROM {} WHERE SUBJECT >= 0 ORDER BY SUBJECT", objects.state()))?;
            surveyed.extend(rows.into_iter().map(cells).map(|[types]| types));
        }
        surveyed.resize(count, String::new());
        Ok(Self {
            needed: objects.tables.iter().map(|found| vec![false; found.table.columns.len()]).collect(),
            site,
            objects,
            connection: connection.clone(),
            options: options.clone(),
            surveyed,
            position: Position::default(),
            stored: None,
            round: None,
            has_caught_up: false,
            seen: [None; 2],
            last_change: now,
            last_trim: now,
            next_look: now,
            next_inspection: now,
        })
    }

    fn all(&self) -> Vec<usize> {
        (0..self.objects.tables.len()).collect()
    }

    /// Inspects everything, and makes the repairs that are needed.
    fn repair(&mut self) -> Result<()> {
        let (objects, position, all) = (&self.objects, &self.position, self.all());
        writing(&mut self.site, |site| {
            inspect(site, objects, position, &all).and_then(|repairs| site.session().execute_all(&repairs))
        })
    }

    /// A statement that fails may do so because something was dropped, which deserves the better message.
    fn explain(&mut self, error: Error) -> Error {
        self.round = None;
        self.site.session().rollback().ok();
        if error.kind() != ErrorKind::Failed {
            return error;
        }
        let Ok(mut found) = self.objects.found(&mut self.site, None) else { return error };
        if !has_both_tables(&self.objects, &found) {
            // Without their table the triggers make every write of the owner's fail.
            found.retain(|object| object.kind == "TRIGGER");
            drop_all(&mut self.site, &found).ok();
        }
        let all = self.all();
        inspect(&mut self.site, &self.objects, &self.position, &all).err().unwrap_or(error)
    }

    fn has_news(&mut self, data_version: Option<i64>) -> Result<bool> {
        if data_version.is_some() || !self.has_caught_up {
            return Ok(data_version != self.seen[0] || !self.has_caught_up);
        }
        let any = format!("SELECT 1 FROM {} WHERE {}", self.objects.log(), self.position.waiting());
        Ok(Instant::now() >= self.next_inspection || self.site.session().first_row(&any)?.is_some())
    }

    /// Begins a round, if there is anything to tell.
    fn look(&mut self, bytes: usize) -> Result<()> {
        let spans = self.position.applied.len();
        if self.last_change.elapsed() >= QUIET || self.last_trim.elapsed() >= OVERDUE || spans > MANY_SPANS {
            self.trim()?;
        }
        let data_version = self.site.data_version()?;
        if self.position.applied.len() > 4 * MANY_SPANS || !self.has_news(data_version)? {
            return Ok(());
        }
        loop {
            self.site.begin(false)?;
            let waiting = waiting(&mut self.site, &self.objects, &self.position)?;
            let (schema_version, started) = (self.site.schema_version()?, Instant::now());
            let tables = match schema_version {
                Some(_) if schema_version == self.seen[1] => Vec::new(),
                None if started < self.next_inspection => waiting.iter().map(|waiting| waiting.table).collect(),
                _ => self.all(),
            };
            if !inspect(&mut self.site, &self.objects, &self.position, &tables)?.is_empty() {
                self.site.session().rollback()?;
                self.repair()?;
                continue;
            }
            if tables.len() == self.objects.tables.len() {
                self.next_inspection = started + INSPECTION.max(started.elapsed() * 100);
            }
            if waiting.is_empty() && self.has_caught_up {
                self.site.session().rollback()?;
            } else {
                let tables = (&self.objects, &*self.needed);
                self.round = Some(Round::begin(&mut self.site, tables, &self.position, &waiting, bytes)?);
            }
            self.seen = [data_version, schema_version];
            return Ok(());
        }
    }

    fn trim(&mut self) -> Result<()> {
        let Some(stored) = &self.stored else { return Ok(()) };
        failpoint::reach("before-trim");
        match round::trim(&mut self.site, &self.objects, stored) {
            Err(error) if S::is_lock_timeout(&error) => return Ok(()),
            outcome => outcome?,
        }
        failpoint::reach("after-trim");
        self.position.forget(stored);
        (self.stored, self.last_trim) = (None, Instant::now());
        Ok(())
    }

    fn next_piece(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        let deadline = Instant::now() + wait;
        loop {
            if let Some(round) = &mut self.round {
                let (changes, is_last) = round.changes(&mut self.site, bytes)?;
                return Ok(Some(Piece {
                    changes,
                    end: if is_last { End::Commit(self.end_round()?) } else { End::Open },
                }));
            }
            std::thread::sleep(self.next_look.saturating_duration_since(Instant::now()).min(wait));
            interrupt::check()?;
            if Instant::now() >= self.next_look {
                match self.look(bytes) {
                    Err(error) if S::is_lock_timeout(&error) => drop(self.site.session().rollback()),
                    outcome => outcome?,
                }
                self.next_look = Instant::now() + (self.last_change.elapsed() / 10).clamp(S::PAUSES[0], S::PAUSES[1]);
            }
            if self.round.is_none() && Instant::now() >= deadline {
                return Ok(None);
            }
        }
    }

    fn end_round(&mut self) -> Result<Commit> {
        if let Some(Round { spans, .. }) = self.round.take().filter(|round| !round.spans.is_empty()) {
            self.position.add_round(round::gathered(&mut self.site, &self.objects, spans)?);
            self.last_change = Instant::now();
            self.next_look = self.last_change + S::PAUSES[0];
        }
        self.has_caught_up = true;
        Ok(Commit { position: self.position.text(), time: None, has_caught_up: true })
    }

    fn go_on_from(&mut self, position: Position) -> Result<()> {
        (self.position, self.stored) = (position.clone(), None);
        let all = self.all();
        self.site.begin(false)?;
        inspect(&mut self.site, &self.objects, &position, &all)?;
        if S::COUNTS_ROWS {
            let top = numbers(self.site.session().query(&format!("SELECT max(ID) FROM {}", self.objects.log()))?);
            if top.iter().any(|&[top]| top < position.highest()) {
                return Err(lost_position("the log table was emptied, or the source was restored"));
            }
        }
        self.site.session().rollback()?;
        self.stored = Some(position);
        self.site.hurry()
    }
}

fn spans_of(mut source: Box<dyn Source>) -> Result<Vec<Span>> {
    let (columns, mut spans) = (source.settle(&Wishes::default())?.columns, Vec::new());
    for part in source.parts()? {
        for chunk in source.open(&part)? {
            spans.extend(numbers::<2>(chunk?.decode()?.to_text(&columns)));
        }
    }
    Ok(spans)
}

impl<S: Site> ChangeLog for Log<S> {
    fn tables(&self) -> Vec<Logged> {
        let logged = |found: &Described| Logged { table: found.table.clone(), omissible: Vec::new(), is_static: false };
        self.objects.tables.iter().map(logged).collect()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let Log { site, objects, connection, options, .. } = self;
        let mut position = Position::first(prepare(site, objects).at(&connection)?);
        // The rows that the log has at the tables' moment count as applied.
        let tables = objects.tables.iter().map(|found| Relation::Table(Box::new(found.clone())));
        let relations = tables.chain([Relation::Query(spans_query(objects, &position))]).collect();
        let mut sources = connection.open(Purpose::Read)?.into_sources(relations, &options.source, &options.read)?;
        let spans = sources.pop().map_or(Ok(Vec::new()), spans_of)?;
        position.add_round(round::gathered(site, objects, spans).at(&connection)?);
        Ok(Snapshot { sources, position: position.text() })
    }

    fn settle(&mut self, number: usize, wishes: &Wishes) -> Result<Table> {
        let table = self.objects.table(number);
        self.needed[number] = (0..table.columns.len()).map(|column| wishes.needs(column)).collect();
        Ok(self.site.settle(
            number,
            self.connection.table_label(&table.name).into(),
            table,
            &self.surveyed[number],
            wishes,
        ))
    }

    fn start(&mut self, position: &str) -> Result<()> {
        let position = parse_position::<Position>(position).at(&self.connection)?;
        self.go_on_from(position).map_err(|error| self.explain(error)).at(&self.connection)
    }

    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>> {
        self.next_piece(bytes, wait).map_err(|error| self.explain(error)).at(&self.connection)
    }

    fn acknowledge(&mut self, position: &str) -> Result<()> {
        self.stored = Some(parse_position::<Position>(position)?).filter(|stored| stored.round > self.position.trimmed);
        Ok(())
    }
}

impl<S: Site> Drop for Log<S> {
    /// What is left is deleted by the next run.
    fn drop(&mut self) {
        if self.round.is_none() {
            self.site.session().ignore_interrupts();
            self.trim().ok();
        }
    }
}
