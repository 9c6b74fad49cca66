//! Calling Cargo.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rowlift_testkit::command;

/// A command for the Cargo that started this program.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments);
    // `cargo run` describes this package in the environment. Build scripts that watch these variables would run
    // again whenever builds alternate between a chore and a plain `cargo`.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs `command` with its output on the terminal.
pub fn run_visibly(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
    ensure!(status.success(), "`cargo {}` failed", arguments.join(" "));
    Ok(())
}

/// Builds the release binary and returns its path.
pub fn build_rowlift() -> Result<PathBuf> {
    let mut build = cargo(&["build", "--release", "--package", "rowlift", "--message-format=json-render-diagnostics"]);
    command::output(build.stderr(Stdio::inherit()))
        .ok()
        .context("the release build failed")?
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == "rowlift")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("Cargo built no `rowlift` binary")
}
