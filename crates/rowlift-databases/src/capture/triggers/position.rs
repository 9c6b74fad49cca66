//! Which rows of the log table a flow has applied.

use serde::{Deserialize, Serialize};

use crate::capture::POSITION_VERSION;

/// The first and last of some ids that follow one another.
pub type Span = [i64; 2];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    version: u8,
    /// Names the first load that the log table was made for.
    pub load: i64,
    /// How many rounds have been read, and how many of them were known to be deleted from the log by then.
    pub round: i64,
    pub trimmed: i64,
    /// They may or may not be deleted yet. An id is never used again.
    pub applied: Vec<Span>,
}

impl Position {
    pub fn first(load: i64) -> Self {
        Self { version: POSITION_VERSION, load, ..Self::default() }
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn add_round(&mut self, spans: Vec<Span>) {
        self.round += 1;
        self.applied.extend(spans);
        self.applied.sort_unstable();
        self.applied.dedup_by(|later, earlier| {
            let touches = later[0] <= earlier[1] + 1;
            earlier[1] = if touches { earlier[1].max(later[1]) } else { earlier[1] };
            touches
        });
    }

    /// The rows of an earlier position are deleted.
    pub fn forget(&mut self, earlier: &Position) {
        self.trimmed = earlier.round;
        self.applied.retain(|[first, last]| !earlier.applied.iter().any(|[from, to]| from <= first && last <= to));
    }

    pub fn highest(&self) -> i64 {
        self.applied.last().map_or(0, |[_, last]| *last)
    }

    /// A condition for the log's rows that are not applied.
    pub fn waiting(&self) -> String {
        let outside = |[first, last]: &Span| format!(" AND (ID < {first} OR ID > {last})");
        format!("SUBJECT >= 0{}", self.applied.iter().map(outside).collect::<String>())
    }

    /// A condition for those that are, if there are any.
    pub fn done(&self) -> Option<String> {
        let within = |[first, last]: &Span| format!("ID BETWEEN {first} AND {last}");
        self.applied.iter().map(within).reduce(|all, next| format!("{all} OR {next}"))
    }
}
