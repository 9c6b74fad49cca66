//! The peers' programs, installed from PyPI into cached virtual environments.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rowlift_testkit::{cache, command};

use super::Peer;
use crate::bench::load::quote;

/// Extensions only load into the DuckDB version that they were built for.
const DUCKDB_VERSION: &str = "1.5.5";
const PYTHON_LIBRARIES: [&str; 4] = ["apitap==0.63.0", "polars==2.2.0", "pyarrow==27.0.0", "tpchgen-cli==4.0.0"];

/// The installed programs. The main environment is there even with no peers, since DuckDB checks files.
pub struct Tools {
    main: Environment,
    loaders: Vec<(Peer, Environment)>,
}

pub struct Environment {
    folder: PathBuf,
    /// `site-packages`. Binaries are run from here, since a package's launcher would add Python's start-up time.
    pub packages: PathBuf,
}

impl Tools {
    pub fn install(peers: &[Peer]) -> Result<Tools> {
        let duckdb = ["cli", "extension-postgres-scanner", "extension-sqlite-scanner"]
            .map(|part| format!("duckdb-{part}=={DUCKDB_VERSION}"));
        let requirements: Vec<&str> = duckdb.iter().map(String::as_str).chain(PYTHON_LIBRARIES).collect();
        let mut tools = Tools { main: Environment::install("peers", &requirements)?, loaders: Vec::new() };
        for &peer in peers {
            let environment = match peer {
                // Later Sling packages download their binary when first run.
                Peer::Sling => Environment::install("sling", &["sling-linux-amd64==1.4.11"]),
                Peer::Ingestr => Environment::install("ingestr", &["ingestr==1.1.19"]),
                Peer::ArrowOdbc => Environment::install("arrow-odbc", &["arrow-odbc==10.6.2", "pyarrow==27.0.0"]),
                Peer::Dlt => {
                    Environment::install("dlt", &["dlt[postgres,parquet]==1.31.0", "sqlalchemy", "pymysql", "numpy"])
                }
                _ => continue,
            };
            tools.loaders.push((peer, environment?));
        }
        Ok(tools)
    }

    pub fn environment(&self, peer: Peer) -> &Environment {
        self.loaders.iter().find(|(loader, _)| *loader == peer).map_or(&self.main, |(_, environment)| environment)
    }

    pub fn tpchgen(&self) -> Command {
        self.main.program("tpchgen-cli")
    }

    /// DuckDB running `sql`, printing rows as cells joined by `|`.
    pub fn duckdb(&self, sql: &str) -> Command {
        let mut duckdb = Command::new(self.main.packages.join("duckdb_cli/duckdb"));
        let script = format!("set autoinstall_known_extensions = false; set preserve_insertion_order = false; {sql}");
        duckdb.args(["-init", "/dev/null", "-batch", "-bail", "-list", "-noheader", "-c", &script]).env("TZ", "UTC");
        duckdb
    }

    /// The DuckDB statement that loads the extension for `postgres` or `sqlite`.
    pub fn load_duckdb_scanner(&self, kind: &str) -> String {
        let file =
            format!("duckdb_extension_{kind}_scanner/extensions/v{DUCKDB_VERSION}/{kind}_scanner.duckdb_extension");
        format!("load {}", quote(&self.main.packages.join(file).to_string_lossy()))
    }
}

impl Environment {
    fn install(name: &str, requirements: &[&str]) -> Result<Environment> {
        let create = |folder: &Path| command::create_venv(folder, requirements);
        let folder = cache::entry(&format!("venv-{name}"), &requirements.join(" "), create)
            .with_context(|| format!("cannot install {name}, which needs Python 3 with venv"))?;
        let mut python = Command::new(folder.join("bin/python"));
        let packages = command::output(python.args(["-c", "import site; print(site.getsitepackages()[0])"]))?;
        Ok(Environment { folder, packages: packages.trim_end().into() })
    }

    pub fn program(&self, name: &str) -> Command {
        Command::new(self.folder.join("bin").join(name))
    }

    /// Python running `code`, with `arguments` in the list `a`.
    pub fn python(&self, code: &str, arguments: &[&str]) -> Command {
        let mut python = self.program("python");
        python.args(["-c", &format!("import sys; a = sys.argv[1:]; {code}")]).args(arguments);
        python
    }
}
