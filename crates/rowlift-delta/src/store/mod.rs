//! What is kept between the passes: in memory while the budget lasts, and then in a temporary file.

mod buckets;
mod entries;
mod marks;
mod overflow;
mod spool;

pub use entries::{Entries, Position};
pub use marks::{Mark, Marks};
pub use spool::{Kept, Spool, Spooled};
