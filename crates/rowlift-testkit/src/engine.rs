//! The kinds of database that tests run against.

use std::{fmt, io};

use crate::programs::Programs;

/// A kind of database. MariaDB and MySQL share a protocol but differ in types, catalog and authentication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Engine {
    Sqlite,
    Postgres,
    MariaDb,
    MySql,
    /// The stand-in, or the real server that `ROWLIFT_TEST_HANA` names.
    Hana,
}

impl Engine {
    pub const ALL: [Engine; 4] = [Engine::Sqlite, Engine::Postgres, Engine::MariaDb, Engine::MySql];

    /// The engines that run as a server process.
    pub const SERVERS: [Engine; 3] = [Engine::Postgres, Engine::MariaDb, Engine::MySql];

    /// Installs the server if this machine lacks it. Starting one does the same, but in the middle of a test.
    pub fn install(self) -> io::Result<()> {
        match self {
            Engine::Sqlite | Engine::Hana => Ok(()),
            _ => Programs::obtain(self).map(drop),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Engine::Sqlite => "SQLite",
            Engine::Postgres => "PostgreSQL",
            Engine::MariaDb => "MariaDB",
            Engine::MySql => "MySQL",
            Engine::Hana => "HANA",
        })
    }
}
