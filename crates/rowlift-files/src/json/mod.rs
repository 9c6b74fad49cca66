//! JSON lines, JSON arrays, and JSON values end to end.

mod layout;
mod read;
mod write;

pub use read::JsonReading;
pub use write::JsonEncoding;
