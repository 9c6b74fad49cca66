//! The process-wide request to stop. Whatever waits looks at it, so that Ctrl-C unwinds and cleans up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// How long a wait may last between two calls of [`check`].
pub const POLL: Duration = Duration::from_millis(100);

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Asks everything to stop, and tells whether that had been asked before.
pub fn request() -> bool {
    REQUESTED.swap(true, Ordering::Relaxed)
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub fn error() -> Error {
    Error::of(ErrorKind::Interrupted, "interrupted; the target is unchanged")
}

pub fn check() -> Result<()> {
    if requested() { Err(error()) } else { Ok(()) }
}
