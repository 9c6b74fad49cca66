//! The store's files, which are named by numbers.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rowlift_core::change_log::needs_reload;
use rowlift_core::{At, Error, Result, folders};

pub struct Folder {
    path: PathBuf,
    next: AtomicU64,
    /// A run whose filter would be larger has none.
    pub filter_bytes: usize,
}

/// It is removed when it is dropped, unless a journal lists it.
pub struct RunFile {
    pub number: u64,
    pub path: PathBuf,
    pub file: File,
    pub is_listed: AtomicBool,
}

impl Drop for RunFile {
    fn drop(&mut self) {
        if !self.is_listed.load(Relaxed) {
            std::fs::remove_file(&self.path).ok();
        }
    }
}

pub fn damaged(path: &Path) -> Error {
    needs_reload(format!("the flow's state in {} is missing or damaged", path.display()))
}

/// Other failures, such as a lack of permission, are no reason to give the state up.
pub fn reading<T>(outcome: std::io::Result<T>, path: &Path) -> Result<T> {
    use std::io::ErrorKind::{NotFound, UnexpectedEof};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Err(damaged(path)),
        outcome => outcome.at(path.display()),
    }
}

impl Folder {
    pub fn new(path: &Path, memory: usize) -> Folder {
        Folder { path: path.into(), next: 0.into(), filter_bytes: memory / 4 }
    }

    pub fn path_of(&self, number: u64) -> PathBuf {
        self.path.join(number.to_string())
    }

    pub fn create(&self) -> Result<(u64, File)> {
        let number = self.next.fetch_add(1, Relaxed);
        let path = self.path_of(number);
        Ok((number, File::create_new(&path).at(path.display())?))
    }

    pub fn sync(&self) -> Result<()> {
        folders::sync(&self.path).at(self.path.display())
    }

    /// Files with other names than numbers are the caller's.
    pub fn remove_all_but(&self, kept: &[u64]) -> Result<()> {
        self.next.store(kept.iter().max().map_or(0, |last| last + 1), Relaxed);
        for entry in std::fs::read_dir(&self.path).at(self.path.display())? {
            let entry = entry.at(self.path.display())?;
            if entry.file_name().to_string_lossy().parse().is_ok_and(|number| !kept.contains(&number)) {
                std::fs::remove_file(entry.path()).at(entry.path().display())?;
            }
        }
        Ok(())
    }
}

impl RunFile {
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().at(self.path.display())
    }

    #[cfg(unix)]
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        reading(std::os::unix::fs::FileExt::read_exact_at(&self.file, buffer, offset), &self.path)
    }

    /// A short read leaves zeros, which the checksum finds.
    #[cfg(windows)]
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        reading(std::os::windows::fs::FileExt::seek_read(&self.file, buffer, offset).map(drop), &self.path)
    }
}
