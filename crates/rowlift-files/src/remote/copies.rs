//! The last good reply from each address, so that the next request can be conditional.
//!
//! A copy is one file, which is replaced in one step: the body, then its facts as JSON, then the length of those.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rowlift_core::{At, Result, folders};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::http::Validators;

const DAY: Duration = Duration::from_secs(24 * 3600);
const UNUSED_FOR: Duration = DAY.saturating_mul(30);
/// Beside the newest copy, which may be larger.
const MOST_BYTES: u64 = 2 << 30;
const DRAFT: &str = "draft-";

#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub size: u64,
    pub tag: String,
    pub charset: Option<String>,
    /// Where it came from after any redirects.
    pub base: Option<String>,
    pub validators: Validators,
}

pub struct Kept {
    pub file: File,
    pub facts: Facts,
}

pub struct Copies(PathBuf);

impl Copies {
    pub fn open() -> Result<Self> {
        folders::cache("downloads-1").map(Self)
    }

    /// A copy that is damaged counts as absent.
    pub fn find(&self, name: &str) -> Option<Kept> {
        let mut file = File::options().read(true).write(true).open(self.0.join(name)).ok()?;
        let (end, mut length) = (file.seek(SeekFrom::End(-8)).ok()?, [0; 8]);
        file.read_exact(&mut length).ok()?;
        let length = u64::from_le_bytes(length);
        let size = file.seek(SeekFrom::Start(end.checked_sub(length)?)).ok()?;
        let facts: Facts = serde_json::from_reader(std::io::BufReader::new(&file).take(length)).ok()?;
        file.set_modified(SystemTime::now()).ok();
        (facts.size == size).then_some(Kept { file, facts })
    }

    /// Only its owner can read it.
    pub fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(DRAFT, &self.0).at(self.0.display())
    }

    pub fn keep(&self, name: &str, mut draft: NamedTempFile, facts: &Facts) -> Result<()> {
        let path = self.0.join(name);
        fs::remove_file(&path).ok();
        self.make_room();
        if facts.validators.is_empty() {
            return Ok(());
        }
        let mut trailer = serde_json::to_vec(facts).map_err(std::io::Error::from)?;
        trailer.extend((trailer.len() as u64).to_le_bytes());
        draft.write_all(&trailer).and_then(|()| draft.as_file().sync_data()).at(path.display())?;
        draft.persist(&path).map(drop).map_err(|failure| failure.error).at(path.display())
    }

    fn make_room(&self) {
        let describe = |entry: std::io::Result<fs::DirEntry>| {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).ok()?;
            Some((metadata.modified().ok()?.elapsed().unwrap_or_default(), metadata.len(), path))
        };
        let mut files: Vec<_> = fs::read_dir(&self.0).into_iter().flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0;
        for (age, size, path) in files {
            // A young draft belongs to a run that is still going.
            let is_draft = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DRAFT));
            total += if is_draft { 0 } else { size };
            if if is_draft { age > DAY } else { age > UNUSED_FOR || total > MOST_BYTES } {
                fs::remove_file(path).ok();
            }
        }
    }
}
