//! Excel workbooks.

mod read;
mod write;

pub use read::{all_sheets, sheet_as_csv, visible_sheets};
pub use write::XlsxEncoder;
