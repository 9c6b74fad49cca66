//! Downloads and generated data that outlive one run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::account;

/// The cache's folder. Root's lies outside its home, which the account that runs the servers cannot read.
pub fn folder() -> PathBuf {
    let base = if account::is_root() {
        PathBuf::from("/var/cache")
    } else if let Some(base) = env::var_os("XDG_CACHE_HOME").filter(|base| !base.is_empty()) {
        PathBuf::from(base)
    } else {
        env::home_dir().map_or_else(env::temp_dir, |home| home.join(".cache"))
    };
    base.join("rowlift-dev")
}

/// The folder `name` in the cache. `build` creates it when it is missing, unfinished or made to another `recipe`.
///
/// It is built in place rather than renamed, because conda and Python environments record their own path.
pub fn entry(name: &str, recipe: &str, build: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<PathBuf> {
    let _lock = lock(name)?;
    let path = folder().join(name);
    let receipt = path.join(".recipe");
    if !fs::read_to_string(&receipt).is_ok_and(|built| built == recipe) {
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        eprintln!("Preparing {}", path.display());
        build(&path)?;
        fs::write(receipt, recipe)?;
    }
    Ok(path)
}

/// Keeps other threads and processes from locking `name` until the returned file is dropped.
pub(crate) fn lock(name: &str) -> io::Result<File> {
    let locks = folder().join("locks");
    fs::create_dir_all(&locks)?;
    let file = File::create(locks.join(name))?;
    file.lock()?;
    Ok(file)
}
