//! A private OpenSSH server on loopback, which forwards connections for one key and runs no commands.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io, thread};

use crate::supervisor::Supervised;
use crate::{Scratch, account, cache, command, install};

const PROGRAM: &str = "/usr/sbin/sshd";

pub struct SshServer {
    process: Option<Supervised>,
    home: Scratch,
}

impl SshServer {
    /// What the client's configuration calls the server.
    pub const HOST: &str = "gate";

    pub fn start() -> SshServer {
        Self::try_start().unwrap_or_else(|error| panic!("cannot start sshd: {error}"))
    }

    /// A client's configuration, with the server's key and one to log in with.
    pub fn client_config(&self) -> PathBuf {
        self.home.path().join("ssh_config")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    /// Takes no more connections. Those that are open go on.
    pub fn stop(&mut self) {
        self.process = None;
    }

    fn try_start() -> io::Result<SshServer> {
        let lock = cache::lock("install")?;
        if !Path::new(PROGRAM).exists() {
            install::apt_install(&["openssh-server", "openssh-client"])?;
        }
        drop(lock);
        let home = Scratch::new()?;
        let (folder, port) = (home.path().display(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port());
        for key in ["host", "client"] {
            command::run(
                Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(home.path().join(key)),
            )?;
        }
        let (user, host_key) =
            (command::output(Command::new("id").arg("-un"))?, fs::read_to_string(home.path().join("host.pub"))?);
        fs::write(home.path().join("known_hosts"), format!("[127.0.0.1]:{port} {host_key}"))?;
        let client = format!(
            "Host {}\nHostName 127.0.0.1\nPort {port}\nUser {user}\nIdentityFile {folder}/client\nIdentitiesOnly yes\n\
             IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking yes\n",
            Self::HOST
        );
        fs::write(home.path().join("ssh_config"), client)?;
        let server = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\nPidFile none\n\
             MaxSessions 0\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitOpen 127.0.0.1:* localhost:*\n"
        );
        fs::write(home.path().join("sshd_config"), server)?;
        if account::is_root() {
            // Where a server that runs as root confines its unprivileged half.
            fs::create_dir_all("/run/sshd")?;
        }
        let arguments = ["-D", "-e", "-f", &format!("{folder}/sshd_config")].map(Into::into);
        let mut process = Supervised::spawn_from(Command::new("sh"), Path::new(PROGRAM), &arguments, "TERM", &home)?;
        while !fs::read_to_string(home.path().join("log"))?.contains("Server listening") {
            if process.has_exited()? {
                return Err(process.failure("the server exited"));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(SshServer { process: Some(process), home })
    }
}
