//! The files that a step reads, each in the version that it had when the step began.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rowlift_core::{Version, stable_hash};
use serde::{Deserialize, Serialize};

/// Absolute paths, each with its size and time of change.
pub type Files = BTreeMap<PathBuf, String>;

pub fn stamp(path: &Path) -> String {
    Version::of_files(&[path]).tag
}

pub fn is_glob(folder: &Path, pattern: &str) -> bool {
    pattern.contains(['*', '?', '[']) && !folder.join(pattern).exists()
}

/// The path from `folder`, without the dots that stand for a folder itself.
pub fn resolve(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    folder.join(path).components().collect()
}

/// What a path or glob names. As in a shell, a wildcard passes over hidden files.
pub fn matching(folder: &Path, pattern: &str) -> Files {
    let paths = if is_glob(folder, pattern) {
        let whole = resolve(Path::new(&glob::Pattern::escape(&folder.to_string_lossy())), pattern);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        glob::glob_with(&whole.to_string_lossy(), options).into_iter().flatten().flatten().collect()
    } else {
        vec![resolve(folder, pattern)]
    };
    paths
        .into_iter()
        .map(|path| (stamp(&path), path))
        .filter(|(stamp, _)| !stamp.is_empty())
        .map(|(stamp, path)| (path, stamp))
        .collect()
}

/// The same, with each folder's files in its place.
pub fn files_in(folder: &Path, pattern: &str) -> Files {
    let inside = |(path, stamp): (PathBuf, String)| match path.is_dir() {
        true => files_in(&path, "*"),
        false => Files::from([(path, stamp)]),
    };
    matching(folder, pattern).into_iter().flat_map(inside).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// A hash of the step as the file spells it.
    pub definition: u64,
    /// How often the run had gone back to this step or one before it.
    pub round: u32,
    /// By path or glob.
    pub files: BTreeMap<String, Files>,
}

impl Inputs {
    pub fn digest(&self) -> String {
        format!("{:016x}", stable_hash(format!("{} {} {:?}", self.definition, self.round, self.files)))
    }

    pub fn stamp_of(&self, path: &Path) -> Option<&String> {
        self.files.values().find_map(|files| files.get(path))
    }

    pub fn all(&self) -> impl Iterator<Item = (&PathBuf, &String)> {
        self.files.values().flatten()
    }

    /// A file that is new or changed. One that has gone may have been moved by the run itself.
    pub fn newer_than<'a>(&'a self, earlier: &'a Inputs) -> impl Iterator<Item = &'a PathBuf> {
        self.all().filter(|(path, stamp)| earlier.stamp_of(path) != Some(stamp)).map(|(path, _)| path)
    }
}
