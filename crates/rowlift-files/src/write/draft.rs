//! A file that is written beside its target and renamed over it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rowlift_core::{At, Result, interrupt};

/// The draft's name depends only on the target's, and its lock is the lease: runs on one target take turns, and each
/// reuses, and so clears, what a killed one left.
pub struct Draft {
    target: PathBuf,
    path: PathBuf,
    file: File,
    published: bool,
    /// Folders that were made for the draft, innermost first.
    made_folders: Vec<PathBuf>,
}

impl Draft {
    pub fn claim(target: &Path) -> Result<Draft> {
        // Writing through a link leaves the link in place.
        let target = fs::canonicalize(target).or_else(|_| std::path::absolute(target))?;
        let path =
            target.with_file_name(format!(".{}.rowlift-draft", target.file_name().unwrap_or_default().display()));
        let made_folders =
            target.ancestors().skip(1).take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
        let file = lock(&path).at(format_args!("cannot write {}", target.display()))?;
        let draft = Draft { target, path, file, published: false, made_folders };
        draft.file.set_len(0)?;
        if let Ok(existing) = draft.target.metadata() {
            draft.file.set_permissions(existing.permissions())?;
        }
        Ok(draft)
    }

    pub fn writer(&self) -> Result<Box<dyn Write + Send>> {
        Ok(Box::new(FlushingAhead { file: self.file.try_clone()?, written: 0, flushed: 0 }))
    }

    /// Makes the content durable. A full disk may show only now.
    pub fn seal(&self) -> Result<()> {
        self.file.sync_data().at(format_args!("cannot write {}", self.target.display()))
    }

    pub fn publish(&mut self) -> Result<()> {
        fs::rename(&self.path, &self.target).at(format_args!("cannot replace {}", self.target.display()))?;
        self.published = true;
        // Not every system lets a folder be synced, and the rename has happened either way.
        self.target.parent().map(|folder| File::open(folder).and_then(|folder| folder.sync_all()));
        Ok(())
    }
}

fn lock(path: &Path) -> Result<File> {
    loop {
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(interrupt::POLL / 10),
            }
            interrupt::check()?;
        }
        // The run before ours may have renamed or removed the file that we waited for.
        if same_file::Handle::from_path(path).ok() == Some(same_file::Handle::from_file(file.try_clone()?)?) {
            return Ok(file);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.published {
            fs::remove_file(&self.path).ok();
            self.made_folders.iter().try_for_each(fs::remove_dir).ok();
        }
    }
}

/// Starts writing to the disk early, so that the final sync has little left to wait for.
struct FlushingAhead {
    file: File,
    written: u64,
    flushed: u64,
}

impl Write for FlushingAhead {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const STEP: u64 = 8 << 20;
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        if self.written >= self.flushed + STEP {
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&self.file, self.flushed, std::num::NonZero::new(STEP), rustix::fs::Advice::DontNeed)
                .ok();
            self.flushed += STEP;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
