//! Finding an engine's programs on this machine.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{Engine, account, cache, command, install};

/// The programs of one installation.
pub(crate) struct Programs {
    pub server: PathBuf,
    /// Creates a data folder.
    pub initializer: PathBuf,
    /// The command-line client. Only benchmarks need it, so it may be missing.
    pub client: PathBuf,
}

impl Programs {
    /// Finds the programs, installing them first if there are none.
    pub fn obtain(engine: Engine) -> io::Result<Programs> {
        if let Some(programs) = Programs::on_system(engine) {
            return Ok(programs);
        }
        let _lock = cache::lock("install")?;
        // Another process may have installed them while this one waited for the lock.
        if let Some(programs) = Programs::on_system(engine) {
            return Ok(programs);
        }
        match install::with_apt(engine) {
            Ok(()) => {
                if let Some(programs) = Programs::on_system(engine) {
                    return Ok(programs);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
            Err(error) => eprintln!("Trying conda-forge, since apt-get did not install {engine}: {error}"),
        }
        let folder = install::with_conda(engine)?.join("bin");
        Programs::in_folder(engine, &folder)
            .ok_or_else(|| io::Error::other(format!("the {engine} in {} does not run", folder.display())))
    }

    fn on_system(engine: Engine) -> Option<Programs> {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).chain(debian_folders()).find_map(|folder| Programs::in_folder(engine, &folder))
    }

    fn in_folder(engine: Engine, folder: &Path) -> Option<Programs> {
        let (server, initializer, client) = match engine {
            Engine::Sqlite | Engine::Hana => return None,
            Engine::Postgres => ("postgres", "initdb", "psql"),
            Engine::MariaDb => ("mariadbd", "mariadb-install-db", "mariadb"),
            Engine::MySql => ("mysqld", "mysqld", "mysql"),
        };
        let server = Some(folder.join(server)).filter(|server| server.is_file())?;
        // Running it shows that the servers' account can, and exposes a `mysqld` that is a link to MariaDB.
        let version = command::output(account::command(&server).arg("--version")).ok()?;
        if version.contains("-MariaDB") != (engine == Engine::MariaDb) {
            return None;
        }
        let sibling = |name| {
            ["", "../bin", "../scripts"].iter().map(|place| folder.join(place).join(name)).find(|path| path.is_file())
        };
        Some(Programs { initializer: sibling(initializer)?, client: sibling(client).unwrap_or(client.into()), server })
    }
}

/// Where Debian puts servers, off an ordinary user's `PATH`. The newest PostgreSQL comes first.
fn debian_folders() -> Vec<PathBuf> {
    let releases = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut releases: Vec<_> = releases.collect();
    releases.sort_by_key(|release| release.file_name().to_string_lossy().parse::<u32>().ok());
    releases.iter().rev().map(|release| release.path().join("bin")).chain(["/usr/sbin".into()]).collect()
}
