//! Where Rowlift keeps things between runs.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::{Error, Result};

fn platform() -> Result<impl BaseStrategy> {
    etcetera::choose_base_strategy().map_err(|_| Error::new("this user has no home folder").fix("set HOME"))
}

pub fn config() -> Result<PathBuf> {
    Ok(platform()?.config_dir().join("rowlift"))
}

pub fn state() -> Result<PathBuf> {
    let platform = platform()?;
    Ok(platform.state_dir().unwrap_or(platform.data_dir()).join("rowlift"))
}

/// Where all of this user's programs keep their caches.
pub fn caches() -> Result<PathBuf> {
    Ok(platform()?.cache_dir())
}

/// A folder for what can be had again. It is made if need be, and only its owner may enter it.
pub fn cache(name: &str) -> Result<PathBuf> {
    let folder = caches()?.join("rowlift").join(name);
    let made = create_private(&folder).map_err(|error| Error::new(Error::from(error).message()));
    made.map_err(|error| error.at(folder.display()).fix("set XDG_CACHE_HOME to a folder that can be written"))?;
    Ok(folder)
}

/// Makes a folder, if need be, that only its owner may enter.
pub fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Makes the names in a folder durable.
pub fn sync(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
}
