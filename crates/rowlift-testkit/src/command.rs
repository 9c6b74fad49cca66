//! Running other programs, with errors that carry what they said.

use std::io;
use std::process::{Command, Stdio};

/// Runs `command` to its end and returns what it wrote to stdout.
pub fn output(command: &mut Command) -> io::Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {:?}: {error}", command.get_program())))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{command:?} failed ({}):\n{stdout}{stderr}", output.status)))
}

/// Runs `command` to its end, silently unless it fails.
pub fn run(command: &mut Command) -> io::Result<()> {
    output(command).map(drop)
}

/// Makes a virtual environment of Python, with these packages from PyPI.
pub fn create_venv(folder: &std::path::Path, packages: &[&str]) -> io::Result<()> {
    run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
    run(Command::new(folder.join("bin/pip")).arg("install").args(packages))
}

/// Makes a folder whose `node_modules` has these packages from npm.
pub fn install_from_npm(folder: &std::path::Path, packages: &[&str]) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let flags = ["install", "--save-exact", "--no-audit", "--no-fund", "--ignore-scripts"];
    run(Command::new("npm").args(flags).args(packages).arg("--prefix").arg(folder))
}
