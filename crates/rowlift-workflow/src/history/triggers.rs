//! What the server must not forget about when to start runs.

use std::path::PathBuf;

use chrono::Utc;
use rowlift_core::Result;
use rusqlite::{Transaction, params};

use super::{History, time_of};
use crate::inputs::Files;
use crate::schedule::{Schedule, Time};

pub fn serve_until(change: &Transaction, workflow: &str, time: Time) -> rusqlite::Result<()> {
    let sql = "UPDATE schedules SET served_until = max(served_until, ?2) WHERE workflow = ?1";
    change.execute(sql, params![workflow, time.timestamp_millis()]).map(drop)
}

pub fn note_arrivals(change: &Transaction, workflow: &str, files: &Files) -> rusqlite::Result<()> {
    let mut note = change.prepare_cached("REPLACE INTO arrivals VALUES (?1, ?2, ?3)")?;
    files.iter().try_for_each(|(path, stamp)| note.execute(params![workflow, path.to_string_lossy(), stamp]).map(drop))
}

impl History {
    /// The last scheduled time that has had its run. A new schedule has missed nothing.
    pub(crate) fn served_until(&self, workflow: &str, schedule: &Schedule) -> Result<Time> {
        let sql = "SELECT served_until FROM schedules WHERE workflow = ?1 AND schedule = ?2";
        if let Some(time) = self.select(sql, [workflow, &schedule.identity()], |row| row.get(0))?.pop() {
            return Ok(time_of(time));
        }
        let now = Utc::now();
        let values = params![workflow, schedule.identity(), now.timestamp_millis()];
        self.change(|change| change.execute("REPLACE INTO schedules VALUES (?1, ?2, ?3)", values)).map(|_| now)
    }

    pub(crate) fn pass_over(&self, workflow: &str, until: Time) -> Result<()> {
        self.change(|change| serve_until(change, workflow, until))
    }

    /// The watched files that runs have dealt with.
    pub(crate) fn arrivals(&self, workflow: &str) -> Result<Files> {
        let each = |row: &rusqlite::Row| Ok((PathBuf::from(row.get::<_, String>(0)?), row.get(1)?));
        Ok(self.select("SELECT path, stamp FROM arrivals WHERE workflow = ?1", [workflow], each)?.into_iter().collect())
    }

    pub(crate) fn forget_arrivals(&self, workflow: &str, files: &[&PathBuf]) -> Result<()> {
        self.change(|change| {
            let mut forget = change.prepare_cached("DELETE FROM arrivals WHERE workflow = ?1 AND path = ?2")?;
            files.iter().try_for_each(|path| forget.execute(params![workflow, path.to_string_lossy()]).map(drop))
        })
    }

    pub(crate) fn is_paused(&self, workflow: &str) -> Result<bool> {
        Ok(!self.select("SELECT 1 FROM paused WHERE workflow = ?1", [workflow], |_| Ok(()))?.is_empty())
    }

    pub(crate) fn set_paused(&self, workflow: &str, is_paused: bool) -> Result<()> {
        let sql = if is_paused { "REPLACE INTO paused VALUES (?1)" } else { "DELETE FROM paused WHERE workflow = ?1" };
        self.change(|change| change.execute(sql, [workflow])).map(drop)
    }
}
