//! Installing a server from Debian's packages or conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::{Engine, account, cache, command};

/// Debian has no PostgreSQL package without a service; this setting keeps it from creating and starting a cluster.
const NO_CLUSTER_FILE: &str = "/etc/postgresql-common/createcluster.d/rowlift-dev.conf";

/// Installs system-wide, starting no service. Fails with `Unsupported` where that is not an option.
pub(crate) fn with_apt(engine: Engine) -> io::Result<()> {
    if !account::is_root() || !is_available("apt-get") {
        return Err(io::ErrorKind::Unsupported.into());
    }
    match engine {
        Engine::Postgres => {
            let setting = Path::new(NO_CLUSTER_FILE);
            setting.parent().map(fs::create_dir_all).transpose()?;
            fs::write(setting, "create_main_cluster = false\n")?;
            apt_install(&["postgresql"]).and(fs::remove_file(setting))
        }
        Engine::MariaDb => apt_install(&["mariadb-server-core", "mariadb-client-core"]),
        // Debian's MySQL packages are MariaDB under another name.
        Engine::MySql | Engine::Sqlite | Engine::Hana => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub(crate) fn apt_install(packages: &[&str]) -> io::Result<()> {
    eprintln!("Installing {} with apt-get", packages.join(" and "));
    command::run(Command::new("apt-get").arg("update"))?;
    command::run(
        Command::new("apt-get")
            .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
            .args(packages)
            .env("DEBIAN_FRONTEND", "noninteractive"),
    )
}

/// Installs into the cache, unless that is done already, and returns the environment's folder.
pub(crate) fn with_conda(engine: Engine) -> io::Result<PathBuf> {
    let package = match engine {
        Engine::Postgres => "postgresql",
        // conda-forge's `mariadb` is the Python client; it has no server.
        Engine::MariaDb => {
            return Err(io::Error::other(
                "MariaDB is not installed. Put `mariadbd` on PATH; on Debian or Ubuntu, run \
                 `sudo apt-get install mariadb-server-core mariadb-client-core`, which starts no service",
            ));
        }
        Engine::MySql => "mysql-server",
        Engine::Sqlite | Engine::Hana => return Err(io::ErrorKind::Unsupported.into()),
    };
    conda_package(package).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other(format!("{engine} is not installed. Put its server on PATH, or {error}"))
        }
        _ => error,
    })
}

/// The folder of an environment in the cache that holds this package of conda-forge's.
pub fn conda_package(package: &str) -> io::Result<PathBuf> {
    cache::entry(package, package, |prefix| {
        let tool = ["micromamba", "mamba", "conda"].into_iter().find(|tool| is_available(tool)).ok_or_else(|| {
            let advice =
                format!("install micromamba, mamba or conda and run this again to get conda-forge's `{package}`");
            io::Error::new(io::ErrorKind::NotFound, advice)
        })?;
        command::run(
            Command::new(tool)
                .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
                .arg(prefix)
                .arg(package),
        )
    })
}

fn is_available(program: &str) -> bool {
    command::run(Command::new(program).arg("--version")).is_ok()
}
