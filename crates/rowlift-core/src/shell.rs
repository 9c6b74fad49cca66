//! Commands that the user wrote.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

pub fn command(line: &str) -> Command {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    command.args([flag, line]);
    command
}

/// A command that does not outlive this process, and neither does anything that it starts.
pub struct Guarded {
    pub child: Child,
    watcher: Option<Child>,
}

impl Guarded {
    /// `hidden` names the variables that it does not get.
    pub fn spawn(mut command: Command, hidden: &[OsString]) -> io::Result<Self> {
        let mut watcher = self::command("trap '' TERM; read _ && kill -s TERM 0 && read _; kill -s KILL 0");
        for name in hidden {
            command.env_remove(name);
            watcher.env_remove(name);
        }
        watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watcher = watch(&mut command, watcher)?;
        Ok(Self { child: command.spawn()?, watcher })
    }

    /// Sends SIGTERM to all of its processes, where there is such a thing.
    pub fn ask_to_stop(&mut self) {
        self.watcher.as_mut().and_then(|watcher| watcher.stdin.as_mut()?.write_all(b"\n").ok());
    }

    pub fn kill(&mut self) {
        // Waiting closes the watcher's input.
        self.watcher.take().map(|mut watcher| watcher.wait());
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Puts `command` in a process group that `watcher` kills when its own input closes. That happens however we end, and
/// reaches every process of a pipeline.
#[cfg(unix)]
fn watch(command: &mut Command, mut watcher: Command) -> io::Result<Option<Child>> {
    use std::os::unix::process::CommandExt;

    let watcher = watcher.process_group(0).spawn()?;
    command.process_group(watcher.id() as i32);
    Ok(Some(watcher))
}

#[cfg(not(unix))]
fn watch(_: &mut Command, _: Command) -> io::Result<Option<Child>> {
    Ok(None)
}
