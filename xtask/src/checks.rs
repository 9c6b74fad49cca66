//! The checks that CI runs.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rowlift_testkit::{Engine, cache, command, datasets};

use crate::cargo::{cargo, run_visibly};

pub fn test(arguments: &[String]) -> Result<()> {
    install_servers()?;
    datasets::flights_csv();
    rowlift_testkit::browser::install()?;
    run_visibly(cargo(&["test", "--workspace", "--locked"]).args(arguments))
}

pub fn lint() -> Result<()> {
    lint_python()?;
    lint_page()?;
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

fn lint_python() -> Result<()> {
    const TOOLS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];
    let tools = cache::entry("venv-lint", &TOOLS.join(" "), |folder| command::create_venv(folder, &TOOLS))?;
    let folders = ["../examples", "src"].map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    let check = |tool, arguments: &[&str]| {
        run_visibly(Command::new(tools.join("bin").join(tool)).args(arguments).args(&folders))
    };
    check("ruff", &["check", "--no-cache"])?;
    check("ruff", &["format", "--no-cache", "--check", "--line-length", "120"])?;
    check("mypy", &["--strict", "--cache-dir", "/dev/null"])
}

fn lint_page() -> Result<()> {
    const TOOLS: [&str; 2] = ["typescript@7.1.2", "@biomejs/biome@2.6.12"];
    let tools = cache::entry("node-lint", &TOOLS.join(" "), |folder| command::install_from_npm(folder, &TOOLS))?;
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/rowlift-workflow");
    let check = |tool, arguments: &[&str]| {
        run_visibly(Command::new(tools.join("node_modules/.bin").join(tool)).args(arguments).current_dir(&page))
    };
    check("tsc", &[])?;
    check("biome", &["ci", "--error-on-warnings"])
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
