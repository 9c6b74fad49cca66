//! Places at which a test can make the process die, as `kill -9` would. Release builds have none.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

/// `ROWLIFT_FAILPOINT=NAME` dies on first reaching the place, and `NAME:3` on the third time.
static ARMED: LazyLock<Option<(String, AtomicI64)>> = LazyLock::new(|| {
    let setting = std::env::var("ROWLIFT_FAILPOINT").ok()?;
    let (name, count) = setting.split_once(':').unwrap_or((&setting, "1"));
    Some((name.into(), AtomicI64::new(count.parse().ok()?)))
});

pub fn reach(name: &str) {
    if cfg!(debug_assertions)
        && let Some((armed, left)) = &*ARMED
        && armed == name
        && left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        std::process::exit(137);
    }
}
