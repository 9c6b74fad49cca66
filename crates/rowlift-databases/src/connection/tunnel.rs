//! Tunnels through the user's own `ssh`.
//!
//! Each database connection gets an `ssh -W` of its own, which ends when its input closes. So no tunnel outlives this
//! process, however that ends, and several connections encrypt on several cores.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rowlift_core::{Error, Result};

use super::{Connection, password};

pub const NEAR_HOST: &str = "127.0.0.1";

#[derive(Default)]
pub struct Tunnels {
    /// The near port for each far host and port.
    ports: Mutex<HashMap<String, u16>>,
    /// What the last `ssh` said, if it carried nothing.
    failure: Arc<Mutex<Option<String>>>,
}

impl Tunnels {
    pub fn port_for(&self, connection: &Connection, host: &str, port: u16) -> Result<u16> {
        let far = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let mut ports = self.ports.lock();
        if let Some(&port) = ports.get(&far) {
            return Ok(port);
        }
        let (listener, failure) = (TcpListener::bind((NEAR_HOST, 0))?, Arc::downgrade(&self.failure));
        let (port, arguments) = (listener.local_addr()?.port(), arguments(connection, &far));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (Some(failure), arguments) = (failure.upgrade(), arguments.clone()) else { break };
                std::thread::spawn(move || {
                    // The cause is known before the client sees its connection close.
                    *failure.lock() =
                        carry(&socket, &arguments).unwrap_or_else(|error| Some(format!("cannot run ssh: {error}")));
                    socket.shutdown(Shutdown::Both)
                });
            }
        });
        ports.insert(far, port);
        Ok(port)
    }

    pub fn failure(&self) -> Option<Error> {
        let fix = "check that ssh can log in there by itself, and that the database's host and port are as that server sees them";
        self.failure.lock().take().map(|said| Error::new(format!("the SSH tunnel failed: {said}")).fix(fix))
    }
}

fn arguments(connection: &Connection, far: &str) -> Vec<String> {
    let server = connection.option("ssh").unwrap_or_default();
    let has_port = server.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let mut arguments = vec!["-W", far, "-o", "ServerAliveInterval=15"];
    arguments.extend(connection.option("ssh_config").into_iter().flat_map(|file| ["-F", file]));
    if !password::can_ask() {
        arguments.extend(["-o", "BatchMode=yes"]);
    }
    let server = if has_port { format!("ssh://{server}") } else { server.into() };
    arguments.into_iter().map(String::from).chain(["--".into(), server]).collect()
}

fn pass_on(mut from: impl Read, mut to: impl Write) -> u64 {
    let (mut buffer, mut total) = (vec![0; 128 << 10], 0);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        total += count as u64;
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    total
}

/// Returns the last words of an `ssh` that failed before the database had answered.
fn carry(socket: &TcpStream, arguments: &[String]) -> io::Result<Option<String>> {
    socket.set_nodelay(true)?;
    let mut ssh = Command::new("ssh")
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (Some(input), Some(output)) = (ssh.stdin.take(), ssh.stdout.take()) else { return Ok(None) };
    let from_client = socket.try_clone()?;
    std::thread::spawn(move || pass_on(from_client, input));
    if pass_on(output, socket) > 0 {
        ssh.kill().ok();
        return ssh.wait().map(|_| None);
    }
    let ended = ssh.wait_with_output()?;
    let said = String::from_utf8_lossy(&ended.stderr);
    let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    Ok((!ended.status.success()).then(|| lines[lines.len().saturating_sub(2)..].join("; ")))
}
