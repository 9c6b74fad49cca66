//! Excel workbooks.

mod read;
mod write;

pub use read::{all_sheets, sheet_as_csv, visible_sheets};
pub use write::XlsxEncoder;

/// The formula that stands for empty text, since a cell with no characters reads as NULL.
const EMPTY_TEXT: &str = "\"\"";

/// The formula that holds the place of a row of NULLs, which has no cells otherwise. It shows as nothing.
const NULL_ROW: &str = "T(0)";
