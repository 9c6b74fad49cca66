//! The rows of a transaction, which stay undecoded until it commits or has grown large.

use std::collections::HashMap;
use std::sync::Arc;

use mysql_common::io::ParseBuf;
use rowlift_core::Result;
use rowlift_core::change_log::{RowChange, needs_reload};

use super::cell::little;
use super::layout::Layout;
use super::spelling::Spelling;
use super::stream::{Event, inflate, malformed};
use crate::capture::gather::Gather;

const PARTIAL_UPDATE: u8 = 39;

/// The kinds of event that hold rows: whether they have extra fields and are compressed, and what they do.
pub fn row_event(kind: u8) -> Option<(bool, bool, RowChange)> {
    let (has_extra, is_compressed, first) = match kind {
        23..=25 => (false, false, 23),
        30..=32 => (true, false, 30),
        PARTIAL_UPDATE => (true, false, PARTIAL_UPDATE - 1),
        166..=168 => (false, true, 166),
        169..=171 => (true, true, 169),
        _ => return None,
    };
    let change = [RowChange::Insert, RowChange::Update, RowChange::Delete][usize::from(kind - first)];
    Some((has_extra, is_compressed, change))
}

#[derive(Default)]
pub struct Transaction {
    /// In microseconds since 1970.
    pub time: i64,
    /// It ends with a commit, and not with its first statement.
    pub is_explicit: bool,
    /// MariaDB's notice that an `ALTER` has begun or was given up.
    pub is_notice: bool,
    /// An XA transaction, which is logged when it is prepared, and so may never commit.
    pub xa: Option<String>,
    /// Its rows did not fit in memory.
    pub is_forgotten: bool,
    /// About how many bytes the rows that are held will take.
    pub weight: usize,
    /// The followed tables by the log's numbers.
    pub layouts: Vec<(u64, Arc<Layout>)>,
    rows: Vec<u8>,
    /// Each with the end of its rows.
    events: Vec<(Arc<Layout>, RowChange, usize)>,
    /// How many events came before those that are held.
    passed_on: usize,
    /// How many events came before each.
    savepoints: HashMap<String, usize>,
}

impl Transaction {
    pub fn at(first: &Event) -> Self {
        Self { time: i64::from(first.seconds) * 1_000_000, ..Self::default() }
    }

    pub fn has_passed_on_rows(&self) -> bool {
        self.passed_on > 0
    }

    pub fn hold(&mut self, event: &Event, (has_extra, is_compressed, change): (bool, bool, RowChange)) -> Result<()> {
        let mut body = ParseBuf(event.body);
        let table = little(&body.checked_eat(8).ok_or_else(malformed)?[..6]);
        let Some((_, layout)) = self.layouts.iter().find(|(number, _)| *number == table) else { return Ok(()) };
        if event.kind == PARTIAL_UPDATE {
            return Err(needs_reload("a session whose binlog_row_value_options is PARTIAL_JSON has changed rows"));
        }
        let mut has_all_cells = || {
            let extra = if has_extra { body.checked_eat_u16_le()?.checked_sub(2)? } else { 0 };
            body.checked_eat(extra.into())?;
            let cells = body.checked_eat_lenenc_int().filter(|&cells| cells == layout.cells() as u64)? as usize;
            let lists = body.checked_eat(cells.div_ceil(8) * if change == RowChange::Update { 2 } else { 1 })?;
            Some(
                lists
                    .chunks(cells.div_ceil(8))
                    .all(|list| (0..cells).all(|cell| list[cell / 8] >> (cell % 8) & 1 == 1)),
            )
        };
        if !has_all_cells().ok_or_else(malformed)? {
            return Err(needs_reload("a session whose binlog_row_image is not FULL has changed rows"));
        }
        let start = self.rows.len();
        if is_compressed {
            inflate(body.0, &mut self.rows)?;
        } else {
            self.rows.extend_from_slice(body.0);
        }
        self.weight += layout.weight(&self.rows[start..]);
        self.events.push((layout.clone(), change, self.rows.len()));
        Ok(())
    }

    /// Decodes the rows that are held, and tells their weight.
    pub fn pass_on(&mut self, gather: &mut Gather, spelling: &mut Spelling) -> Result<usize> {
        if self.passed_on == 0 && !self.events.is_empty() {
            gather.begin(self.time);
        }
        self.passed_on += self.events.len();
        let mut start = 0;
        for (layout, change, end) in self.events.drain(..) {
            layout.gather(change, &self.rows[std::mem::replace(&mut start, end)..end], gather, spelling)?;
        }
        self.rows.clear();
        Ok(std::mem::take(&mut self.weight))
    }

    pub fn forget(&mut self) {
        (self.rows, self.events, self.weight, self.is_forgotten) = (Vec::new(), Vec::new(), 0, true);
    }

    pub fn set_savepoint(&mut self, name: String) {
        self.savepoints.insert(name, self.passed_on + self.events.len());
    }

    /// The log has rows that were undone only where the transaction has also changed what cannot be.
    pub fn roll_back(&mut self, savepoint: Option<&str>) -> Result<()> {
        // A savepoint from before the first change is not logged.
        let before = savepoint.and_then(|name| self.savepoints.get(name)).unwrap_or(&0);
        let kept = before.checked_sub(self.passed_on);
        self.events
            .truncate(kept.ok_or_else(|| needs_reload("a large transaction has undone rows that it had logged"))?);
        self.rows.truncate(self.events.last().map_or(0, |(.., end)| *end));
        Ok(())
    }
}
