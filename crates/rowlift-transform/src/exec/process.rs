//! The plug-in's process, which does not outlive ours.

use std::ffi::OsString;
use std::fs::File;
use std::process::{ChildStdin, ExitStatus, Stdio};
use std::time::Duration;

use rowlift_core::shell::Guarded;
use rowlift_core::{At, Error, Result, interrupt, shell};

pub struct Process {
    command: String,
    guarded: Guarded,
}

impl Process {
    pub fn start(line: &str, secrets: &[OsString], output: File) -> Result<Self> {
        let mut command = shell::command(line);
        command.stdin(Stdio::piped()).stdout(output);
        Ok(Self { command: line.into(), guarded: Guarded::spawn(command, secrets).at("cannot start the plug-in")? })
    }

    /// Runs `feed` on another thread, and waits for both to end. The plug-in's input ends only if `feed` succeeds.
    pub fn run<T: Send>(mut self, feed: impl FnOnce(&mut ChildStdin) -> Result<T> + Send) -> Result<T> {
        const POLL: Duration = Duration::from_millis(5);
        let mut stdin = self.guarded.child.stdin.take().expect("it is piped");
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
                match self.guarded.child.try_wait().transpose() {
                    Some(status) => break Some(status),
                    None if interrupt::requested() => break None,
                    None if let Ok(_open_input) = failure.recv_timeout(POLL) => {
                        self.guarded.kill();
                        break None;
                    }
                    None => {}
                }
            };
            // Whatever it left running would keep a write to its input waiting.
            self.guarded.kill();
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
}
