//! Keeps the runs of a workflow apart, also when one has been killed and its steps are still ending.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rowlift_core::{At, Result, folders, stable_hash};

/// The system lets go of it however its process ends.
pub struct Lock(#[expect(dead_code, reason = "it is held until dropped")] File);

fn path(key: &str, ending: &str) -> Result<PathBuf> {
    let folder = folders::state()?.join("locks");
    std::fs::create_dir_all(&folder).at(folder.display())?;
    Ok(folder.join(format!("{:016x}.{ending}", stable_hash(key))))
}

fn open(path: &Path) -> Result<File> {
    File::options().create(true).truncate(false).write(true).open(path).at(path.display())
}

impl Lock {
    fn try_at(path: &Path) -> Result<Option<Lock>> {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(path.display()),
        }
    }

    fn within(patience: Duration, path: &Path) -> Result<Option<Lock>> {
        const POLL: Duration = Duration::from_millis(20);
        for _ in 0..patience.as_millis() / POLL.as_millis() {
            if let Some(lock) = Self::try_at(path)? {
                return Ok(Some(lock));
            }
            rowlift_core::interrupt::check()?;
            std::thread::sleep(POLL);
        }
        Ok(None)
    }

    pub fn wait_for(key: &str) -> Result<Lock> {
        let path = path(key, "turn")?;
        let file = open(&path)?;
        file.lock().at(path.display()).map(|()| Lock(file))
    }

    pub fn if_free(key: &str) -> Result<Option<Lock>> {
        Self::try_at(&path(key, "run")?)
    }

    /// Waits a little, since `rowlift status` takes it for a moment.
    pub fn take(key: &str) -> Result<Option<Lock>> {
        Self::within(Duration::from_millis(400), &path(key, "run")?)
    }

    /// The file that each of a workflow's processes shares a lock on.
    pub fn of_steps(key: &str) -> Result<PathBuf> {
        path(key, "steps")
    }

    pub fn share(path: &Path) -> Result<Lock> {
        let file = open(path)?;
        file.lock_shared().at(path.display()).map(|()| Lock(file))
    }

    /// Waits for the processes of an earlier run, and tells whether they have ended.
    pub fn outwait_steps(key: &str) -> Result<bool> {
        Ok(Self::within(crate::link::PATIENCE * 2, &Self::of_steps(key)?)?.is_some())
    }
}
