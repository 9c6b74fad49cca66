//! The plug-in's process, which does not outlive ours.

use std::ffi::OsString;
use std::fs::File;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::time::Duration;

use rowlift_core::{At, Error, Result, interrupt, shell};

pub struct Process {
    command: String,
    child: Child,
    guard: Option<Child>,
}

impl Process {
    pub fn start(line: &str, secrets: &[OsString], output: File) -> Result<Self> {
        let without_secrets = |line| {
            let mut command = shell::command(line);
            secrets.iter().fold(&mut command, Command::env_remove).stdin(Stdio::piped());
            command
        };
        let mut command = without_secrets(line);
        let guard = guard(&mut command, without_secrets("read _; kill -s KILL 0"));
        let started = guard.and_then(|guard| Ok((command.stdout(output).spawn()?, guard)));
        let (child, guard) = started.at("cannot start the plug-in")?;
        Ok(Self { command: line.into(), child, guard })
    }

    /// Runs `feed` on another thread, and waits for both to end. The plug-in's input ends only if `feed` succeeds.
    pub fn run<T: Send>(mut self, feed: impl FnOnce(&mut ChildStdin) -> Result<T> + Send) -> Result<T> {
        const POLL: Duration = Duration::from_millis(5);
        let mut stdin = self.child.stdin.take().expect("it is piped");
        let (has_failed, failure) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let feeder = scope.spawn(|| match feed(&mut stdin) {
                Ok(fed) => {
                    drop(stdin);
                    Ok(fed)
                }
                Err(error) => {
                    has_failed.send(stdin).ok();
                    Err(error)
                }
            });
            let status = loop {
                match self.child.try_wait().transpose() {
                    Some(status) => break Some(status),
                    None if interrupt::requested() => break None,
                    None if let Ok(_open_input) = failure.recv_timeout(POLL) => {
                        self.kill();
                        break None;
                    }
                    None => {}
                }
            };
            // Whatever it left running would keep a write to its input waiting.
            self.kill();
            let fed = feeder.join().map_err(|_| Error::new("a worker thread crashed"))?;
            interrupt::check()?;
            status.map(|status| self.judge(status?)).transpose()?;
            fed
        })
    }

    fn judge(&self, status: ExitStatus) -> Result<()> {
        let fate = match status.code() {
            Some(0) => return Ok(()),
            Some(code) => format!("exited with status {code}"),
            None => format!("was ended by {status}"),
        };
        Err(Error::new(format!("the plug-in `{}` {fate}; the target is unchanged", self.command))
            .fix("see what it printed above; `rowlift copy SOURCE - | COMMAND` runs it by itself"))
    }

    fn kill(&mut self) {
        // Waiting closes the guard's input.
        self.guard.take().map(|mut guard| guard.wait());
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Puts `command` in a process group that `watcher` kills when its own input closes. That happens however we end, and
/// reaches every process of a pipeline.
#[cfg(unix)]
fn guard(command: &mut Command, mut watcher: Command) -> std::io::Result<Option<Child>> {
    use std::os::unix::process::CommandExt;

    let watcher = watcher.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    command.process_group(watcher.id() as i32);
    Ok(Some(watcher))
}

#[cfg(not(unix))]
fn guard(_: &mut Command, _: Command) -> std::io::Result<Option<Child>> {
    Ok(None)
}
