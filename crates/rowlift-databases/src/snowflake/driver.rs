//! Finds and loads the ADBC driver, which is a library written in Go.

use std::path::Path;

use adbc_core::LOAD_FLAG_DEFAULT;
use adbc_core::options::AdbcVersion;
use adbc_driver_manager::ManagedDriver;
use rowlift_core::{Error, Result};

use crate::Connection;

const PATH_VARIABLE: &str = "ROWLIFT_SNOWFLAKE_DRIVER";

/// Unless these are `true`, the driver probes the clouds' metadata addresses, loads a further library, and reports
/// on both when it logs in. It has no options for them.
const SETTINGS: [&str; 2] = ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "SF_DISABLE_MINICORE"];

const INSTALL_FIX: &str = "install it with `dbc install snowflake` (`pip install dbc` gives that program); or run \
    `pip install adbc-driver-snowflake`, and name that package's libadbc_driver_snowflake.so in \
    ROWLIFT_SNOWFLAKE_DRIVER or with ?driver=PATH";

fn missing_setting() -> Option<&'static str> {
    SETTINGS.into_iter().find(|name| std::env::var_os(name).is_none_or(|value| value != "true"))
}

/// Puts the Snowflake driver's settings into the environment.
///
/// On Unix a Go library sees only the environment that its process started with, so the process starts again.
pub fn restart_with_driver_settings() {
    #[cfg(unix)]
    if let (Some(_), Ok(program)) = (missing_setting(), std::env::current_exe()) {
        use std::os::unix::process::CommandExt;
        let (mut command, mut arguments) = (std::process::Command::new(&program), std::env::args_os());
        command.arg0(arguments.next().unwrap_or(program.into())).args(arguments);
        // If this fails, only the loading of the driver does.
        let _ = command.envs(SETTINGS.map(|name| (name, "true"))).exec();
    }
    #[cfg(windows)]
    for name in SETTINGS {
        // SAFETY: on Windows the environment may be changed at any time.
        unsafe { std::env::set_var(name, "true") };
    }
}

pub fn load(connection: &Connection) -> Result<ManagedDriver> {
    if let Some(name) = missing_setting() {
        return Err(Error::new("the Snowflake driver would report on this machine").fix(format!("set {name}=true")));
    }
    let load = |name: &Path| {
        ManagedDriver::load_from_name(
            name,
            Some(b"AdbcDriverSnowflakeInit"),
            AdbcVersion::V110,
            LOAD_FLAG_DEFAULT,
            None,
        )
    };
    let stated = connection.option("driver").map(Into::into).or(std::env::var_os(PATH_VARIABLE));
    match stated.filter(|path| !path.is_empty()) {
        Some(path) => load(&std::path::absolute(&path)?).map_err(|cause| {
            let cause = if Path::new(&path).exists() { &cause.message } else { "there is no such file" };
            Error::new(format!("cannot load the Snowflake ADBC driver from {}: {cause}", path.display()))
        }),
        None => load("snowflake".as_ref())
            .or_else(|_| load("adbc_driver_snowflake".as_ref()))
            .map_err(|_| Error::new("the Snowflake ADBC driver is not installed")),
    }
    .map_err(|error| error.fix(INSTALL_FIX))
}
