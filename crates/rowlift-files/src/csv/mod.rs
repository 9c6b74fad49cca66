//! CSV and TSV.

mod read;
mod sniff;
mod tokenizer;
mod write;

pub use read::CsvReading;
pub use write::{CsvEncoding, write_quoted};
