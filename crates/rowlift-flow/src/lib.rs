//! Plans and runs a flow: opens its endpoints, matches their columns, and moves the rows.

mod attempt;
mod copy;
mod delta;
mod diff;
mod endpoint;
mod fitting;
mod follow;
mod inspect;
mod kept;
mod keyed_files;
mod keys;
mod matching;

mod negotiate;
mod rejects;
mod report;
mod resume;
mod scripts;
mod shelf;
mod sources;
mod tracking;
mod transfer;
mod transformation;
mod write;

pub use copy::{Flow, copy};
pub use diff::{Diff, DiffSummary, diff};
pub use endpoint::Endpoint;
pub use follow::Follow;
pub use inspect::{Inspection, inspect};
pub use kept::keep;
pub use keys::KeyFlags;
pub use report::{Live, Progress, Summary, TableSummary};
pub use rowlift_delta::{Change, Sample, SampleRow};
pub use scripts::Scripts;
pub use sources::Reading;
pub use tracking::{Applied, FlowStatus, Following, Lookback, Mark, Reach, Tracking, is_known, reset, status};
pub use transformation::Transformation;
pub use write::write;
