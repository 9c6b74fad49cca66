//! Plans and runs a flow: opens its endpoints, matches their columns, and moves the rows.

mod attempt;
mod copy;
mod endpoint;
mod inspect;
mod matching;
mod measure;
mod rejects;
mod report;
mod resume;
mod sources;
mod transfer;

pub use copy::{Flow, copy};
pub use endpoint::Endpoint;
pub use inspect::{Inspection, inspect};
pub use report::{Progress, Summary, TableSummary};
pub use sources::Reading;
