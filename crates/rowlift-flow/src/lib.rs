//! Plans and runs a flow: opens its endpoints, matches their columns, and moves the rows.

mod attempt;
mod copy;
mod endpoint;
mod inspect;
mod keys;
mod matching;
mod measure;
mod negotiate;
mod rejects;
mod report;
mod resume;
mod scripts;
mod shelf;
mod sources;
mod transfer;

pub use copy::{Flow, copy};
pub use endpoint::Endpoint;
pub use inspect::{Inspection, inspect};
pub use keys::KeyFlags;
pub use report::{Progress, Summary, TableSummary};
pub use scripts::Scripts;
pub use sources::Reading;
