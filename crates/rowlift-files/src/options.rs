use std::path::PathBuf;

use rowlift_core::values::number::Mark;

use crate::{FileKind, Format};

/// A file, glob or folder, or `-` for a standard stream.
#[derive(Clone, Debug)]
pub struct Location {
    pub path: PathBuf,
    pub sheet: Option<String>,
}

impl Location {
    /// Splits `book.xlsx#Sheet1`. Any other `#` is part of the path.
    pub fn parse(text: &str) -> Self {
        let lower = text.to_ascii_lowercase();
        match [".xlsx#", ".xlsm#"].iter().find_map(|marker| lower.find(marker).map(|start| start + marker.len())) {
            Some(sheet) => Self { path: text[..sheet - 1].into(), sheet: Some(text[sheet..].into()) },
            None => Self { path: text.into(), sheet: None },
        }
    }

    pub fn is_standard_stream(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    pub fn has_known_format(&self) -> bool {
        FileKind::of_path(&self.path, None).is_some()
    }

    /// Whether it is, or for lack of a name may be, something that has a header and separators.
    pub fn may_be_delimited(&self, stated: Option<FileKind>) -> bool {
        FileKind::of_path(&self.path, stated)
            .is_none_or(|kind| kind.format.is_delimited() || kind.format == Format::Xlsx)
    }

    pub fn is_same_as(&self, other: &Location) -> bool {
        let spelled_alike = std::path::absolute(&self.path).ok() == std::path::absolute(&other.path).ok();
        spelled_alike || same_file::is_same_file(&self.path, &other.path).unwrap_or(false)
    }

    pub fn is_folder(&self) -> bool {
        self.path.to_string_lossy().ends_with(std::path::is_separator) || self.path.is_dir()
    }
}

/// The user's answer about a row that may not be data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Skip,
    Keep,
}

impl std::str::FromStr for Verdict {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "skip" => Ok(Self::Skip),
            "keep" => Ok(Self::Keep),
            _ => Err("write skip or keep"),
        }
    }
}

/// What the user said about a file. Whatever is absent is detected, or has its usual value.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    pub kind: Option<FileKind>,
    pub delimiter: Option<u8>,
    pub no_quotes: bool,
    pub encoding: Option<String>,
    pub no_header: bool,
    /// Lines above the header.
    pub skip: Option<usize>,
    pub null: Option<String>,
    pub date_format: Option<String>,
    pub decimal_mark: Option<Mark>,
    pub keep_empty_rows: bool,
    pub units_row: Option<Verdict>,
    pub totals_row: Option<Verdict>,
    pub filename_column: Option<String>,
    /// The run's own target, which a folder or glob around it does not include.
    pub target: Option<PathBuf>,
    pub partition_by: Vec<String>,
    pub max_file_size: Option<u64>,
}

impl FileOptions {
    /// Each option that is set and changes what is read, under its flag's name.
    pub fn stated(&self) -> Vec<String> {
        let flag = |is_set: bool| is_set.then(String::new);
        let options = [
            ("from", self.kind.map(|kind| kind.to_string())),
            ("delimiter", self.delimiter.map(|byte| byte.to_string())),
            ("no-quotes", flag(self.no_quotes)),
            ("encoding", self.encoding.clone()),
            ("no-header", flag(self.no_header)),
            ("skip", self.skip.map(|lines| lines.to_string())),
            ("null", self.null.clone()),
            ("date-format", self.date_format.clone()),
            ("decimal-comma", self.decimal_mark.map(|mark| (mark == Mark::Comma).to_string())),
            ("keep-empty-rows", flag(self.keep_empty_rows)),
            ("units-row", self.units_row.map(|verdict| (verdict == Verdict::Keep).to_string())),
            ("totals-row", self.totals_row.map(|verdict| (verdict == Verdict::Keep).to_string())),
            ("filename-column", self.filename_column.clone()),
        ];
        options.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?))).collect()
    }
}
