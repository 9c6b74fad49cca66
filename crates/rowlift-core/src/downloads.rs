//! The downloads that are under way, for whatever shows progress. They start deep inside sources and SQL functions.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Download {
    pub label: String,
    pub bytes: u64,
    pub total: Option<u64>,
}

static UNDER_WAY: Mutex<Vec<Weak<Mutex<Download>>>> = Mutex::new(Vec::new());

/// The download counts as under way until the result is dropped.
pub fn begin(label: &str, total: Option<u64>) -> Arc<Mutex<Download>> {
    let download = Arc::new(Mutex::new(Download { label: label.into(), bytes: 0, total }));
    let mut all = UNDER_WAY.lock();
    all.retain(|download| download.strong_count() > 0);
    all.push(Arc::downgrade(&download));
    download
}

pub fn oldest() -> Option<Download> {
    UNDER_WAY.lock().iter().find_map(Weak::upgrade).map(|download| download.lock().clone())
}
