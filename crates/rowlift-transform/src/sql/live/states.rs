//! The folders of a flow's state. Each first load makes a new one, so a load that fails leaves the old as it was.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use rowlift_core::{At, Error, Result, folders};
use rowlift_store::Mark;
use serde::{Deserialize, Serialize};

use super::pipeline::Findings;

pub const VERSION: u32 = 1;
const PREFIX: &str = "kept1-";
/// It is written last, so a state that has it is whole.
const ABOUT: &str = "about.json";
/// A target has a position in this state.
const IN_USE: &str = "in-use";

#[derive(Serialize, Deserialize)]
pub struct About {
    pub version: u32,
    pub fingerprint: u64,
    pub tables: Vec<Findings>,
}

/// `kept1-STATE-JOURNAL-LENGTH-CHECKSUM INNER`, with the numbers in hexadecimal.
pub struct Position<'p> {
    pub state: u64,
    pub mark: Mark,
    pub inner: &'p str,
}

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { state, mark: Mark { journal, length, checksum }, inner } = self;
        write!(f, "{PREFIX}{state:x}-{journal:x}-{length:x}-{checksum:x} {inner}")
    }
}

impl Position<'_> {
    pub fn parse(text: &str) -> Option<Position<'_>> {
        let (own, inner) = text.strip_prefix(PREFIX)?.split_once(' ')?;
        let numbers: Vec<u64> =
            own.split('-').map(|number| u64::from_str_radix(number, 16).ok()).collect::<Option<_>>()?;
        let [state, journal, length, checksum] = numbers[..] else { return None };
        Some(Position { state, mark: Mark { journal, length, checksum: checksum as u32 }, inner })
    }
}

pub struct States(pub PathBuf);

impl States {
    pub fn path(&self, state: u64) -> PathBuf {
        self.0.join(format!("{PREFIX}{state:x}"))
    }

    /// From the oldest on.
    fn all(&self) -> Vec<u64> {
        let names = std::fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut all: Vec<u64> =
            names.filter_map(|name| u64::from_str_radix(name.to_str()?.strip_prefix(PREFIX)?, 16).ok()).collect();
        all.sort_unstable();
        all
    }

    pub fn about(&self, state: u64) -> Option<About> {
        let about: About = serde_json::from_slice(&std::fs::read(self.path(state).join(ABOUT)).ok()?).ok()?;
        (about.version == VERSION).then_some(about)
    }

    pub fn newest(&self) -> Option<(u64, About)> {
        self.all().into_iter().rev().find_map(|state| Some((state, self.about(state)?)))
    }

    /// What loads that failed have left goes first.
    pub fn create(&self) -> Result<u64> {
        let all = self.all();
        all.iter()
            .filter(|&&state| !self.path(state).join(IN_USE).exists())
            .try_for_each(|&state| self.remove(state))?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64);
        let state = now.max(all.last().map_or(0, |last| last + 1));
        folders::create_private(&self.path(state)).at(self.0.display())?;
        Ok(state)
    }

    pub fn complete(&self, state: u64, about: &About) -> Result<()> {
        let path = self.path(state).join(ABOUT);
        let text = serde_json::to_vec(about).map_err(|error| Error::new(error.to_string()))?;
        std::fs::File::create(&path)
            .and_then(|mut file| file.write_all(&text).and_then(|()| file.sync_all()))
            .at(path.display())?;
        [&self.path(state), &self.0].into_iter().try_for_each(|folder| folders::sync(folder).at(folder.display()))
    }

    /// The target's position is in this state, so no other is of use.
    pub fn choose(&self, state: u64) -> Result<()> {
        let mark = self.path(state).join(IN_USE);
        std::fs::File::options().create(true).append(true).open(&mark).at(mark.display())?;
        self.all().into_iter().filter(|&other| other != state).try_for_each(|other| self.remove(other))
    }

    pub fn remove(&self, state: u64) -> Result<()> {
        std::fs::remove_dir_all(self.path(state)).at(self.path(state).display())
    }
}
