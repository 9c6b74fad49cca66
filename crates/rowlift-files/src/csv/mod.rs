//! CSV and TSV.

mod null_rows;
mod read;
mod sniff;
mod tokenizer;
mod totals;
mod units;
mod write;

pub use read::CsvReading;
pub use write::{CsvEncoding, write_quoted};
