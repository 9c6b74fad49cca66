//! The run's end of the link to a step's process.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rowlift_core::{At, Error, Result};

use crate::link::{Order, Report};
use crate::template::Values;
use crate::{Commands, TOKEN_VARIABLE};

const MAX_LINE_BYTES: u64 = 4096;

pub enum Heard {
    Report(Report),
    /// A line of standard error.
    Line(String),
    /// Nothing comes after this.
    End,
}

pub struct Process {
    child: Child,
    input: Arc<Mutex<Option<ChildStdin>>>,
}

pub struct Launch<'a> {
    /// What `ps` shows.
    pub label: &'a str,
    pub folder: &'a Path,
    pub lock: Option<&'a Path>,
    pub values: &'a Values,
    pub order: Order,
}

impl Process {
    pub fn start(commands: &Commands, launch: Launch, tell: impl Fn(Heard) + Clone + Send + 'static) -> Result<Self> {
        let mut command = Command::new(&commands.program);
        command.args(["step", "--", launch.label]).args(launch.lock).current_dir(launch.folder);
        command.envs(launch.values.environment()).env_remove(TOKEN_VARIABLE);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C then reaches only the run, which decides when its steps stop.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let order = serde_json::to_string(&launch.order).map_err(|error| Error::new(error.to_string()))? + "\n";
        let mut child = command.spawn().at("cannot start the step")?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let input = Arc::new(Mutex::new(child.stdin.take()));

        let (tell_line, (is_open, closed)) = (tell.clone(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || {
            let (mut stderr, mut line, _is_open) = (BufReader::new(stderr), Vec::new(), is_open);
            while stderr.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                tell_line(Heard::Line(String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end().into()));
            }
        });
        let orders = input.clone();
        std::thread::spawn(move || {
            let lines = BufReader::new(stdout).lines().map_while(Result::ok);
            for report in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
                match report {
                    // A process that starts itself again asks again.
                    Report::Ready => drop(orders.lock().as_mut().map(|input| input.write_all(order.as_bytes()))),
                    report => tell(Heard::Report(report)),
                }
            }
            // A daemon that a script has left may keep standard error open.
            closed.recv_timeout(std::time::Duration::from_secs(1)).ok();
            tell(Heard::End);
        });
        Ok(Self { child, input })
    }

    pub fn ask_to_stop(&self) {
        self.input.lock().take();
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
    }

    /// Waits for it, and says what became of it if it has not said so itself.
    pub fn fate(&mut self) -> Error {
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        Error::new(format!("the step's process ended without a result ({status})"))
            .fix("see whether it ran out of memory or was killed")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}
