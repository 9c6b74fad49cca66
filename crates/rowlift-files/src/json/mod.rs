//! JSON lines, JSON arrays, and JSON values end to end.

mod layout;
mod read;
mod rows;
mod write;

pub use layout::last_document_end;
pub use read::JsonReading;
pub use rows::JsonRows;
pub use write::{JsonEncoding, write_json_lines};
