//! Files as sources and sinks: a module for each format, over shared code that reads and writes any of them.

mod columnar;
mod compression;
mod csv;
mod feed;
mod format;
mod json;
mod manifest;
mod options;
mod read;
mod remote;
mod table_display;
mod write;
mod xlsx;
mod yaml;

pub use columnar::{arrow_file_batch, into_storage, schema_of as arrow_file_schema, to_json, type_of};
pub use feed::strip_html;
pub use format::{FileKind, Format};
pub use json::{JsonRows, write_json_lines};
pub use manifest::NAME as MANIFEST;
pub use options::{FileOptions, Location, Verdict};
pub use read::documents::{DocumentBlock, Documents};
pub use read::listing::present_files;
pub use read::written::{Written, temporary_file};
pub use read::{open_each, open_source};
pub use remote::{Address, HttpOptions, Polling, http};
pub use table_display::{draw_table, printable};
pub use write::{Rewritable, open_rewritable, open_sink, spoil_stdout};
pub use yaml::write_yaml_document;

/// What a failed command writes last to a pipe. No format parses it, and the next Rowlift command knows it.
const FAILURE_MARK: &[u8] = b"\n\"\0rowlift failed: this output is incomplete\n";

/// Limits on input, which bound the memory that any file can claim.
mod limits {
    pub const ROW_BYTES: usize = 64 << 20;
    /// A document that a jq program gets may be a whole file's array.
    pub const DOCUMENT_BYTES: usize = 1 << 30;
    /// A feed is held in memory.
    pub const FEED_BYTES: u64 = 64 << 20;
    pub const DOWNLOAD_BYTES: u64 = 16 << 30;
    pub const COLUMNS: usize = 20_000;
    pub const NESTING: usize = 200;
    /// How many times its own size a YAML file's aliases may repeat, beyond one row's worth.
    pub const ALIAS_GROWTH: usize = 200;
    pub const WORKBOOK_BYTES: u64 = 4 << 30;
    /// A workbook's shared strings and styles are held in memory.
    pub const WORKBOOK_TABLE_BYTES: u64 = 256 << 20;

    pub fn check_columns(count: usize) -> rowlift_core::Result<()> {
        if count > COLUMNS {
            return Err(rowlift_core::Error::new(format!("there are more than {COLUMNS} columns, which is the limit"))
                .fix("check the separator and line ends; data used as JSON keys belongs under one nested key"));
        }
        Ok(())
    }
}
