//! Keeping contenders off the network and out of the user's home.

use std::io;
use std::path::Path;
use std::process::Command;

const NO_TELEMETRY: [(&str, &str); 6] = [
    ("DO_NOT_TRACK", "1"),
    ("DISABLE_TELEMETRY", "true"),
    ("INGESTR_DISABLE_TELEMETRY", "true"),
    ("SLING_DISABLE_TELEMETRY", "true"),
    ("RUNTIME__DLTHUB_TELEMETRY", "false"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

/// Switches telemetry off, and gives the command `home` for whatever it leaves behind.
pub fn confine(command: &mut Command, home: &Path) {
    command.envs(NO_TELEMETRY).env("TZ", "UTC").current_dir(home);
    for folder in ["HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "DLT_DATA_DIR"] {
        command.env(folder, home);
    }
}

/// Moves this process, and all that it starts later, to a network that has only loopback.
/// The process must not have started a thread.
#[cfg(target_os = "linux")]
pub fn leave_network() -> io::Result<()> {
    use std::fs;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixDatagram;

    let check = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    // SAFETY: these take no arguments and cannot fail.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // SAFETY: `unshare` takes only flags.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET | if user == 0 { 0 } else { libc::CLONE_NEWUSER }) })?;
    if user != 0 {
        // Keeping the same ids matters: the servers refuse to run as root.
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }

    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    let loopback_up =
        libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the socket is open, and this request reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &loopback_up) })
}

#[cfg(not(target_os = "linux"))]
pub fn leave_network() -> io::Result<()> {
    Err(io::Error::other("network namespaces need Linux"))
}
