use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use rowlift_core::Result;
use rowlift_core::values::number::Mark;

use crate::{Address, FileKind, Format, HttpOptions};

/// A file, glob or folder, or `-` for a standard stream.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// For a remote file, its address without secrets.
    pub path: PathBuf,
    pub sheet: Option<String>,
    pub remote: Option<Address>,
    pub is_feed: bool,
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }
}

impl Location {
    /// Splits `book.xlsx#Sheet1`. Any other `#` is part of the path.
    pub fn parse(text: &str) -> Self {
        let lower = text.to_ascii_lowercase();
        match [".xlsx#", ".xlsm#"].iter().find_map(|marker| lower.find(marker).map(|start| start + marker.len())) {
            Some(sheet) => {
                Self { path: text[..sheet - 1].into(), sheet: Some(text[sheet..].into()), ..Self::default() }
            }
            None => PathBuf::from(text).into(),
        }
    }

    /// Reads the spellings that are only for sources: a URL, and `feed:` before a URL or path.
    pub fn of_feed_or_url(text: &str) -> Result<Option<Self>> {
        // Browsers write `feed://` in place of the scheme.
        let text = text.strip_prefix("feed://").map_or(text.into(), |rest| format!("feed:https://{rest}"));
        let (place, is_feed) = text.strip_prefix("feed:").map_or((&*text, false), |place| (place, true));
        if !Address::is_meant_by(place) {
            return Ok(is_feed.then(|| Self { path: place.into(), is_feed, ..Self::default() }));
        }
        let address = Address::parse(place)?;
        let sheet = place.split_once('#').map(|(_, sheet)| sheet.into()).filter(|_| !is_feed);
        Ok(Some(Self { path: address.place().into(), sheet, remote: Some(address), is_feed }))
    }

    /// Any file may be a feed, whatever its name. Its content tells its format, for which this one stands in.
    pub(crate) fn stated_kind(&self, options: &FileOptions) -> Option<FileKind> {
        if self.is_feed { Some(FileKind::plain(Format::Json)) } else { options.kind }
    }

    /// Text that is the same from any folder, and holds no secret.
    pub fn identity(&self) -> String {
        let local = || std::path::absolute(&self.path).unwrap_or_default().display().to_string();
        let place = self.remote.as_ref().map_or_else(local, Address::to_string);
        let sheet = self.sheet.as_ref().map(|sheet| format!("#{sheet}")).unwrap_or_default();
        format!("{}{place}{sheet}", if self.is_feed { "feed:" } else { "" })
    }

    pub fn is_standard_stream(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    pub fn has_known_format(&self) -> bool {
        FileKind::of_path(&self.path, None).is_some()
    }

    /// Whether it is, or for lack of a name may be, something that has a header and separators.
    pub fn may_be_delimited(&self, stated: Option<FileKind>) -> bool {
        let has_separators = |kind: FileKind| kind.format.is_delimited() || kind.format == Format::Xlsx;
        !self.is_feed && FileKind::of_path(&self.path, stated).is_none_or(has_separators)
    }

    pub fn is_same_as(&self, other: &Location) -> bool {
        let spelled_alike = std::path::absolute(&self.path).ok() == std::path::absolute(&other.path).ok();
        spelled_alike || same_file::is_same_file(&self.path, &other.path).unwrap_or(false)
    }

    /// Whether it is a folder or a pattern.
    pub fn is_many(&self) -> bool {
        self.remote.is_none() && (self.is_folder() || crate::read::listing::is_pattern(&self.path))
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
    pub http: HttpOptions,
    /// The run's own target, which a folder or glob around it does not include.
    pub target: Option<PathBuf>,
    /// The only files to read of those that the source names.
    pub only: Option<Arc<HashSet<PathBuf>>>,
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
