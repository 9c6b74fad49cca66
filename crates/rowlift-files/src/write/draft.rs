//! A file that is written beside its target and renamed over it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rowlift_core::{At, Result, interrupt};

use super::durable::DurableWriter;

/// The draft's name depends only on the target's, and its lock is the lease: runs on one target take turns, and each
/// reuses, and so clears, what a killed one left.
pub struct Draft {
    target: PathBuf,
    path: PathBuf,
    file: File,
    content: Arc<Mutex<Option<DurableWriter>>>,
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
        let draft = Draft { target, path, file, content: Arc::default(), published: false, made_folders };
        draft.file.set_len(0)?;
        if let Ok(existing) = draft.target.metadata() {
            draft.file.set_permissions(existing.permissions())?;
        }
        Ok(draft)
    }

    pub fn writer(&self) -> Result<Box<dyn Write + Send>> {
        *self.content.lock() = Some(DurableWriter::new(self.file.try_clone()?));
        Ok(Box::new(Content(self.content.clone())))
    }

    /// Makes the content durable. A full disk may show only now.
    pub fn seal(&self) -> Result<()> {
        let content = self.content.lock().take();
        content.map_or(Ok(()), DurableWriter::sync).at(format_args!("cannot write {}", self.target.display()))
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

/// A format's handle on the draft. Flushing waits for [`Draft::seal`].
struct Content(Arc<Mutex<Option<DurableWriter>>>);

impl Write for Content {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut content = self.0.lock();
        content.as_mut().ok_or_else(|| io::Error::other("the file is already closed"))?.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
