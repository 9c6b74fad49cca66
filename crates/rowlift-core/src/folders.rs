//! Where Rowlift keeps things between runs.

use std::path::PathBuf;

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
