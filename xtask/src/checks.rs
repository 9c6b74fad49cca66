//! The checks that CI runs.

use std::path::Path;

use anyhow::{Context, Result};
use rowlift_testkit::{Engine, datasets};

use crate::cargo::{cargo, run_visibly};

pub fn test(arguments: &[String]) -> Result<()> {
    install_servers()?;
    datasets::flights_csv();
    run_visibly(cargo(&["test", "--workspace", "--locked"]).args(arguments))
}

pub fn lint() -> Result<()> {
    run_visibly(&mut cargo(&["fmt", "--all", "--check"]))?;
    run_visibly(&mut cargo(&[
        "clippy",
        "--workspace",
        "--all-targets",
        "--test",
        "corpus",
        "--locked",
        "--",
        "-D",
        "warnings",
    ]))
}

pub fn corpus(folder: &Path) -> Result<()> {
    let folder = folder.canonicalize().with_context(|| format!("cannot open the corpus at {}", folder.display()))?;
    install_servers()?;
    run_visibly(cargo(&["test", "--locked", "--workspace", "--test", "corpus"]).env("ROWLIFT_CORPUS", folder))
}

/// The tests that compare the pages with the program write them when told to.
pub fn write_docs() -> Result<()> {
    install_servers()?;
    run_visibly(cargo(&["test", "--locked", "--workspace", "--test", "cli", "docs::"]).env("ROWLIFT_WRITE_DOCS", "1"))
}

fn install_servers() -> Result<()> {
    Engine::SERVERS.into_iter().try_for_each(|engine| engine.install().with_context(|| format!("cannot get {engine}")))
}
