//! `_rowlift.json`: the list of a folder's files. Replacing it is what publishes a run.

use std::io::ErrorKind;
use std::path::{Component, Path};

use rowlift_core::{At, Error, Result};
use serde::{Deserialize, Serialize};

pub const NAME: &str = "_rowlift.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// Such as `parquet` or `csv.gz`.
    pub format: String,
    /// The columns that are in the paths and not in the files.
    pub partitions: Vec<PartitionColumn>,
    pub files: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    /// Its place among all the columns.
    pub position: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the folder, with `/` between the names.
    pub path: String,
    /// Absent for a file that was in the folder before Rowlift. Such a file is never deleted.
    pub rows: Option<u64>,
}

impl Manifest {
    pub fn new(format: String, partitions: Vec<PartitionColumn>, files: Vec<Entry>) -> Self {
        Self { version: VERSION, format, partitions, files }
    }

    pub fn read(folder: &Path) -> Result<Option<Manifest>> {
        let path = folder.join(NAME);
        match std::fs::read(&path) {
            Ok(json) => Self::parse(&json).map(Some).at(path.display()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).at(path.display()),
        }
    }

    fn parse(json: &[u8]) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error| {
            Error::new(format!("the manifest is damaged: {error}"))
                .fix("restore it, or delete it so that every file in the folder counts")
        };
        let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
        if version > VERSION {
            return Err(Error::new(format!("the manifest has version {version}")).fix("use a newer Rowlift"));
        }
        let manifest: Manifest = serde_json::from_slice(json).map_err(damaged)?;
        match manifest.files.iter().find(|entry| !stays_inside(&entry.path)) {
            Some(entry) => Err(Error::new(format!("the manifest lists {}, which is outside its folder", entry.path))),
            None => Ok(manifest),
        }
    }
}

pub fn stays_inside(path: &str) -> bool {
    Path::new(path).components().all(|component| matches!(component, Component::Normal(_)))
}
