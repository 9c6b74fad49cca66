//! Temporary folders that are removed however the process ends.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// A temporary folder. Destructors do not run for statics or after `kill -9`, so a watchdog process removes it when
/// the last writer of a pipe, its lease, has gone.
pub struct Scratch {
    path: PathBuf,
    lease: Option<PipeWriter>,
    watchdog: Child,
}

impl Scratch {
    pub fn new() -> io::Result<Scratch> {
        let (expiry, lease) = io::pipe()?;
        let folder = tempfile::Builder::new().prefix("rowlift-").tempdir()?;
        let watchdog = Command::new("sh")
            .args(["-c", r#"read -r _; rm -rf "$1""#, "watchdog"])
            .arg(folder.path())
            .stdin(expiry)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Its own group keeps it out of reach of Ctrl-C.
            .process_group(0)
            .spawn()?;
        Ok(Scratch { path: folder.keep(), lease: Some(lease), watchdog })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A handle that keeps the folder in place while any process has it open. Nothing may be written to it.
    pub(crate) fn lease(&self) -> io::Result<PipeWriter> {
        self.lease.as_ref().expect("the lease is held until the drop").try_clone()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.lease = None;
        let _ = self.watchdog.wait();
    }
}
