//! What a run tells while it goes and when it has ended.

use parking_lot::Mutex;
use rowlift_core::Changes;
use serde::Serialize;

use crate::transfer::Counts;

/// A run's state, which another thread may show.
#[derive(Default)]
pub struct Progress(Mutex<Snapshot>);

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub activity: String,
    pub rows: u64,
    /// From 0 to 1, where the sources can tell their size.
    pub done: Option<f64>,
    /// What the user should hear now, such as that a load starts again.
    pub notices: Vec<String>,
    /// Present once a flow follows its source.
    pub live: Option<Live>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Live {
    /// Since this process began, with its first load.
    #[serde(flatten)]
    pub changes: Changes,
    /// From the source's commit to the target's, for the latest changes. It is 0 while nothing waits.
    pub lag_seconds: f64,
}

impl Progress {
    /// The present state, with the notices since the last call.
    pub fn take(&self) -> Snapshot {
        let mut state = self.0.lock();
        Snapshot { notices: std::mem::take(&mut state.notices), ..state.clone() }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Snapshot)) {
        change(&mut self.0.lock());
    }

    pub(crate) fn notify(&self, notice: String) {
        self.0.lock().notices.push(notice);
    }

    pub(crate) fn begin(&self, activity: impl Into<String>) {
        self.0.lock().activity = activity.into();
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub read: u64,
    #[serde(flatten)]
    pub changes: Changes,
    pub rejected: u64,
    /// Inserted rows that an earlier run had already staged. They do not count as read.
    pub resumed: u64,
    pub repeated_headers: u64,
    pub empty_rows: u64,
    pub seconds: f64,
    pub dry_run: bool,
    #[serde(skip)]
    pub is_keyed: bool,
    pub tables: Vec<TableSummary>,
    /// What the source has and the target did not get.
    pub left_out: Vec<String>,
}

impl Summary {
    /// Adds the counts of another run of the same flow.
    pub(crate) fn add(&mut self, other: &Summary) {
        self.read += other.read;
        self.changes += other.changes;
        self.rejected += other.rejected;
        self.repeated_headers += other.repeated_headers;
        self.empty_rows += other.empty_rows;
    }

    pub(crate) fn count(&mut self, counts: &Counts) {
        self.read += counts.read + counts.skipped.filtered;
        self.rejected += counts.rejected;
        self.resumed += counts.resumed;
        self.repeated_headers += counts.skipped.repeated_headers;
        self.empty_rows += counts.skipped.empty_rows;
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableSummary {
    pub source: String,
    pub target: String,
    pub created: bool,
    pub rows: u64,
    #[serde(flatten)]
    pub changes: Changes,
    pub columns: Vec<ColumnSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ColumnSummary {
    pub source: String,
    pub source_type: String,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
}
