//! The servers, sources and targets that contenders run against.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rowlift_testkit::{Database, Engine, Scratch, Server, command};
use tempfile::TempDir;

use super::job::{Source, Target};
use super::load;
use super::shape::Dataset;
use crate::servers;

/// Somewhere that holds rows, or is about to.
pub enum Place {
    Csv(PathBuf),
    Parquet(PathBuf),
    JsonLines(PathBuf),
    Table(Table),
}

/// A table in a database of its own, which goes when this is dropped.
pub struct Table {
    pub database: Database,
    pub name: &'static str,
    pub exists: bool,
}

impl Place {
    /// The place as Rowlift spells it.
    pub fn endpoint(&self) -> String {
        match self {
            Place::Csv(path) | Place::Parquet(path) | Place::JsonLines(path) => path.display().to_string(),
            Place::Table(table) => table.database.table(table.name),
        }
    }

    pub fn parquet_bytes(&self) -> Option<u64> {
        let Place::Parquet(path) = self else { return None };
        fs::metadata(path).ok().map(|file| file.len())
    }
}

/// Starts each server when a job first needs it.
pub struct Arena {
    servers: [OnceCell<Server>; Engine::ALL.len()],
    scratch: Scratch,
}

impl Arena {
    pub fn new() -> Result<Arena> {
        Ok(Arena { servers: Default::default(), scratch: Scratch::new()? })
    }

    /// An empty folder for one run.
    pub fn workspace(&self) -> Result<TempDir> {
        Ok(tempfile::Builder::new().prefix("run").tempdir_in(self.scratch.path())?)
    }

    /// The data set as a source. Tables are loaded by the server's own client, and left as a well-kept one would be.
    pub fn source(&self, source: Source, dataset: &Dataset) -> Result<Place> {
        let csv = |keyed| if keyed { dataset.keyed_csv() } else { Ok(dataset.csv()) };
        match source {
            Source::Csv { keyed } => Ok(Place::Csv(csv(keyed)?)),
            Source::Table { engine, keyed } => {
                let table = self.table(engine, "src");
                table.database.execute(&load::create_table(&table, dataset, keyed));
                command::run(&mut table.database.client_command(&load::from_csv(
                    &table,
                    dataset,
                    keyed,
                    &csv(keyed)?,
                )))?;
                table.database.execute(match engine {
                    Engine::Postgres => "vacuum (freeze, analyze) src",
                    _ => "analyze table src; flush tables src for export; unlock tables",
                });
                Ok(Place::Table(Table { exists: true, ..table }))
            }
        }
    }

    /// A target that nothing has written to.
    pub fn target(&self, target: Target, dataset: &Dataset, workspace: &Path) -> Place {
        match target {
            Target::Parquet => Place::Parquet(workspace.join("out.parquet")),
            Target::JsonLines => Place::JsonLines(workspace.join("out.jsonl")),
            Target::NewTable(engine) => Place::Table(self.table(engine, "t")),
            Target::KeyedTable(engine) => {
                let table = self.table(engine, "t");
                table.database.execute(&load::create_table(&table, dataset, true));
                Place::Table(Table { exists: true, ..table })
            }
        }
    }

    /// Finishes the writes of earlier runs, so that the next one does not pay for them.
    pub fn settle(&self) {
        if let Some(postgres) = self.servers[Engine::Postgres as usize].get() {
            postgres.database().execute("checkpoint");
        }
        // SAFETY: `sync` takes no arguments and cannot fail.
        unsafe { libc::sync() };
    }

    fn table(&self, engine: Engine, name: &'static str) -> Table {
        let server = self.servers[engine as usize].get_or_init(|| servers::start_durable(engine));
        Table { database: server.database(), name, exists: false }
    }
}
