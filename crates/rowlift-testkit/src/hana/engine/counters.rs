//! The positions of sequences and identity columns, which no rollback takes back.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{fs, io};

use crate::hana::catalog::{Counter, Oid};
use crate::hana::error::{Code, Result};

/// How many values are set aside with each write of the file. A restart skips those that were not used.
const RESERVE: i64 = 10_000;

pub struct Counters {
    latest: HashMap<Oid, i64>,
    reserved: HashMap<Oid, i64>,
    file: PathBuf,
}

impl Counters {
    pub fn open(file: PathBuf) -> io::Result<Counters> {
        let reserved: HashMap<Oid, i64> =
            if file.exists() { serde_json::from_slice(&fs::read(&file)?)? } else { HashMap::new() };
        Ok(Counters { latest: reserved.clone(), reserved, file })
    }

    pub fn next(&mut self, counter: Counter) -> Result<i64> {
        let next = self.latest.get(&counter.oid).map_or(Some(counter.start), |latest| latest.checked_add(counter.step));
        let next = next.ok_or_else(|| Code::SEQUENCE_EXHAUSTED.error(counter.oid))?;
        self.pass(counter, next).map(|()| next)
    }

    /// Moves on to the last value of the series that is not beyond `value`. It never moves back.
    pub fn pass(&mut self, counter: Counter, value: i64) -> Result<()> {
        let distance = |value: i64| (i128::from(value) - i128::from(counter.start)) * i128::from(counter.step.signum());
        let is_ahead_of =
            |mark: Option<&i64>| mark.map_or(distance(value) >= 0, |mark| distance(value) > distance(*mark));
        if !is_ahead_of(self.latest.get(&counter.oid)) {
            return Ok(());
        }
        let latest = value - (distance(value) % i128::from(counter.step.abs())) as i64 * counter.step.signum();
        self.latest.insert(counter.oid, latest);
        if is_ahead_of(self.reserved.get(&counter.oid)) {
            self.reserved.insert(counter.oid, latest.saturating_add(counter.step.saturating_mul(RESERVE)));
            self.save().map_err(|error| Code::GENERAL.error(error))?;
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let draft = self.file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&self.reserved)?)?;
        fs::rename(draft, &self.file)
    }
}
