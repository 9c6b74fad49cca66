//! The time and memory that one command takes.

use std::io::{self, Read, Seek};
use std::mem;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};

/// What one run cost. The database server's share shows only in `wall`.
#[derive(Clone, Copy)]
pub struct Usage {
    /// Seconds from start to exit.
    pub wall: f64,
    /// Seconds of user and system time.
    pub cpu: f64,
    /// Peak resident memory. Linux starts a child's count at its parent's, so this program must stay small.
    pub peak_megabytes: f64,
    pub parquet_bytes: Option<u64>,
}

impl Usage {
    /// As `s / CPU s / MB`.
    pub fn in_short(self) -> String {
        format!("{:.2} / {:.2} / {:.0}", self.wall, self.cpu, self.peak_megabytes)
    }
}

/// The fastest of some runs, and of at least one.
pub fn fastest_of(runs: u32, mut once: impl FnMut() -> Result<Usage>) -> Result<Usage> {
    let first = once()?;
    (1..runs).try_fold(first, |best, _| once().map(|usage| if usage.wall < best.wall { usage } else { best }))
}

pub fn measure(command: &mut Command) -> Result<Usage> {
    measure_ending_with(command, 0)
}

pub fn measure_ending_with(command: &mut Command, expected_status: i32) -> Result<Usage> {
    let mut log = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let started = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let (status, resources) = wait(child.id())?;
    let wall = started.elapsed().as_secs_f64();
    if status.code() != Some(expected_status) {
        let mut said = Vec::new();
        log.rewind()?;
        log.read_to_end(&mut said)?;
        bail!("failed ({status})\n{}", String::from_utf8_lossy(&said).trim_end());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Usage {
        wall,
        cpu: seconds(resources.ru_utime) + seconds(resources.ru_stime),
        peak_megabytes: resources.ru_maxrss as f64 / 1024.0,
        parquet_bytes: None,
    })
}

fn wait(process: u32) -> io::Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers, for which zero is valid.
    let mut resources = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals of the types that `wait4` writes.
    if unsafe { libc::wait4(process as libc::pid_t, &mut status, 0, &mut resources) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((ExitStatus::from_raw(status), resources))
}
