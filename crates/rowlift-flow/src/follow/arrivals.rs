//! Which of an input's files are complete.
//!
//! A file counts as complete when its name is not that of a download in progress, it has been left alone for a while,
//! and no process that can be seen has it open for writing.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rowlift_core::{Result, Version};

use crate::{Endpoint, Reading};

const QUIET: Duration = Duration::from_secs(2);
const UNFINISHED: [&str; 6] = ["part", "partial", "filepart", "tmp", "temp", "crdownload"];

/// Paths, each with a tag that changes with its content.
pub type Stamps = BTreeMap<PathBuf, String>;

#[derive(Default)]
pub struct Arrivals {
    /// When each file was first seen with its present tag. A copy may carry any time of its own.
    seen: BTreeMap<PathBuf, (String, SystemTime)>,
}

#[derive(Default)]
pub struct Found {
    pub complete: Stamps,
    /// Some file is still being written.
    pub has_unfinished: bool,
    /// Some file will be complete in a moment, unless it changes again.
    pub is_settling: bool,
}

impl Arrivals {
    /// It is nothing for an input that is no local file. Files that are `known` are taken to be complete.
    pub fn look(&mut self, reading: &Reading, known: &Stamps) -> Result<Option<Found>> {
        let mut paths = Vec::new();
        for source in &reading.sources {
            let (Endpoint::Files(location), None) = (source, source.address()) else { return Ok(None) };
            paths.extend(rowlift_files::present_files(location, &reading.files)?);
        }
        paths.retain(|path| {
            path.extension().is_none_or(|ending| !UNFINISHED.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        });
        let (mut found, now, earlier) = (Found::default(), SystemTime::now(), std::mem::take(&mut self.seen));
        let written = std::cell::LazyCell::new(open_for_writing);
        for path in paths {
            let tag = Version::of_files(&[&path]).tag;
            if known.get(&path) != Some(&tag) {
                let first_seen =
                    earlier.get(&path).filter(|(before, _)| *before == tag).map_or(now, |(_, since)| *since);
                let since = last_change(&path).map_or(first_seen, |changed| changed.min(first_seen));
                self.seen.insert(path.clone(), (tag.clone(), first_seen));
                let is_young = now.duration_since(since).unwrap_or_default() < QUIET;
                if is_young || path.canonicalize().is_ok_and(|real| written.contains(&real)) {
                    (found.has_unfinished, found.is_settling) = (true, found.is_settling || is_young);
                    continue;
                }
            }
            found.complete.insert(path, tag);
        }
        Ok(Some(found))
    }

    /// Like `look`, and it gives young files the time to become complete.
    pub fn look_patiently(&mut self, reading: &Reading, known: &Stamps) -> Result<Option<Found>> {
        let started = std::time::Instant::now();
        loop {
            match self.look(reading, known)? {
                Some(found) if found.is_settling && started.elapsed() < QUIET * 2 => super::pause(QUIET / 20)?,
                found => return Ok(found),
            }
        }
    }
}

#[cfg(unix)]
fn last_change(path: &Path) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    let file = path.metadata().ok()?;
    Some(SystemTime::UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32))
}

/// Here a file's own time may be older than its arrival.
#[cfg(not(unix))]
fn last_change(_: &Path) -> Option<SystemTime> {
    None
}

/// Linux shows each process's open files as links, which are writable if the file was opened so.
fn open_for_writing() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    let writable = links.filter(|link| link.metadata().is_ok_and(|found| !found.permissions().readonly()));
    writable.filter_map(|link| std::fs::read_link(link.path()).ok()).collect()
}
