//! Debian's ODBC drivers, pointed at the private servers.

use std::io;
use std::process::Command;
use std::sync::LazyLock;

use crate::server::HOST;
use crate::{Database, Engine, USER, cache, command, install};

const PACKAGES: [&str; 4] = ["unixodbc", "odbc-postgresql", "odbc-mariadb", "libsqliteodbc"];

/// The engines that Debian has a driver for.
pub const ENGINES: [Engine; 3] = [Engine::Postgres, Engine::MariaDb, Engine::Sqlite];

/// The driver's name in `odbcinst.ini`.
pub fn driver(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => "PostgreSQL Unicode",
        Engine::MariaDb | Engine::MySql => "MariaDB Unicode",
        Engine::Sqlite => "SQLite3",
        Engine::Hana => panic!("Debian has no ODBC driver for HANA"),
    }
}

/// Installs the driver manager and the drivers if this machine lacks any.
pub fn install() -> io::Result<()> {
    let _lock = cache::lock("install")?;
    let listed = command::output(Command::new("odbcinst").args(["-q", "-d"])).unwrap_or_default();
    if ENGINES.iter().all(|&engine| listed.contains(&format!("[{}]", driver(engine)))) {
        return Ok(());
    }
    install::apt_install(&PACKAGES).map_err(|error| {
        io::Error::other(format!(
            "the ODBC drivers are missing; run `sudo apt-get install {}`: {error}",
            PACKAGES.join(" ")
        ))
    })
}

/// The database's connection string, with the superuser's password.
pub fn attributes(database: &Database) -> String {
    static INSTALLED: LazyLock<io::Result<()>> = LazyLock::new(install);
    INSTALLED.as_ref().unwrap_or_else(|error| panic!("{error}"));
    let (driver, port, name) = (driver(database.engine()), database.port(), database.name());
    match database.engine() {
        Engine::Sqlite => format!("Driver={driver};Database={}", database.url()),
        _ => {
            format!("Driver={driver};Server={HOST};Port={port};Database={name};UID={USER};PWD={}", database.password())
        }
    }
}

/// The connection as Rowlift spells it.
pub fn url(database: &Database) -> String {
    format!("odbc:{}", attributes(database))
}
