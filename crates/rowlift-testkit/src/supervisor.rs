//! Programs that never outlive the process that started them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{Scratch, account};

/// Runs a program until it exits or stdin closes, which the kernel sees to even after `kill -9`.
/// Stdout is the folder's lease: the program inherits it as descriptor 4, where it writes nothing.
const SCRIPT: &str = r#"
signal=$1; shift
exec 3<&0 4>&1 1>&2
"$@" 3<&- &
program=$!
(read -r _ <&3; kill -s "$signal" "$program") &
guard=$!
wait "$program"
status=$?
kill "$guard" 2>/dev/null
exit "$status"
"#;

/// A program that runs as the servers' account in a scratch folder, and is stopped on drop.
pub(crate) struct Supervised {
    shell: Child,
    log: PathBuf,
}

impl Supervised {
    pub fn spawn(program: &Path, arguments: &[OsString], stop_signal: &str, home: &Scratch) -> io::Result<Self> {
        Self::spawn_from(account::command("sh"), program, arguments, stop_signal, home)
    }

    /// `shell` decides the account.
    pub fn spawn_from(
        mut shell: Command,
        program: &Path,
        arguments: &[OsString],
        stop_signal: &str,
        home: &Scratch,
    ) -> io::Result<Self> {
        let log = home.path().join("log");
        let shell = shell
            .args(["-c", SCRIPT, "supervisor", stop_signal])
            .arg(program)
            .args(arguments)
            .current_dir(home.path())
            .env("HOME", home.path())
            .stdin(Stdio::piped())
            .stdout(home.lease()?)
            .stderr(File::create(&log)?)
            // Ctrl-C must not end the shell before it has stopped the program.
            .process_group(0)
            .spawn()?;
        Ok(Supervised { shell, log })
    }

    /// Waits for the program to succeed.
    pub fn finish(mut self) -> io::Result<()> {
        // `wait` would close stdin, which is the order to stop.
        let _stdin = self.shell.stdin.take();
        let status = self.shell.wait()?;
        if status.success() { Ok(()) } else { Err(self.failure(&status.to_string())) }
    }

    pub fn has_exited(&mut self) -> io::Result<bool> {
        Ok(self.shell.try_wait()?.is_some())
    }

    /// An error that carries the program's output.
    pub fn failure(&self, what: &str) -> io::Error {
        let log = fs::read(&self.log).unwrap_or_default();
        io::Error::other(format!("{what}; its log says:\n{}", String::from_utf8_lossy(&log)))
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.shell.stdin = None;
        let _ = self.shell.wait();
    }
}
