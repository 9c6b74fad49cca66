use std::fmt;
use std::path::Path;
use std::str::FromStr;

use rowlift_core::{Delivery, Error, Result};

use crate::compression::Compression;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Json,
    JsonLines,
    Yaml,
    Parquet,
    Arrow,
    Xlsx,
    /// Aligned columns for people to read. It is only written.
    Table,
}

/// Each format's name, then its other extensions.
const EXTENSIONS: [(Format, &[&str]); 9] = [
    (Format::Csv, &["csv", "txt", "psv"]),
    (Format::Tsv, &["tsv", "tab"]),
    (Format::Json, &["json"]),
    (Format::JsonLines, &["jsonl", "ndjson"]),
    (Format::Yaml, &["yaml", "yml"]),
    (Format::Parquet, &["parquet", "pq"]),
    (Format::Arrow, &["arrow", "arrows", "feather", "ipc"]),
    (Format::Xlsx, &["xlsx", "xlsm"]),
    (Format::Table, &["table"]),
];

impl Format {
    pub fn name(self) -> &'static str {
        EXTENSIONS.iter().find(|(format, _)| *format == self).map_or("", |(_, names)| names[0])
    }

    pub fn delivery(self) -> Delivery {
        match self {
            Format::Csv | Format::Tsv | Format::Table => Delivery::Text,
            Format::Json | Format::JsonLines | Format::Yaml => Delivery::Json,
            Format::Parquet | Format::Arrow => Delivery::Nested,
            Format::Xlsx => Delivery::Typed,
        }
    }

    pub fn is_delimited(self) -> bool {
        matches!(self, Format::Csv | Format::Tsv)
    }

    /// The format of a stream that has no name, by its first bytes.
    pub(crate) fn of_content(head: &[u8]) -> Format {
        if head.starts_with(&[0xFF; 4]) {
            return Format::Arrow;
        }
        let text = encoding_rs::UTF_8.decode(head).0;
        let key = text.split_once(": ").map(|(key, _)| key);
        let starts_with_key = key.is_some_and(|key| key.chars().all(|c| c.is_alphanumeric() || c == '_'))
            && !text.contains([',', ';', '\t']);
        match text.trim_start().as_bytes() {
            [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Format::Arrow,
            [b'P', b'K', 3, 4, ..] => Format::Xlsx,
            [b'{' | b'[', ..] => Format::JsonLines,
            [b'-', b'-', b'-', ..] | [b'-', b' ', ..] => Format::Yaml,
            _ if starts_with_key => Format::Yaml,
            _ => Format::Csv,
        }
    }

    /// The same for `filter`, whose input is rather a bare JSON value or YAML than CSV.
    pub(crate) fn of_documents(head: &[u8]) -> Format {
        let line = head.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
        let has_key = line.ends_with(b":") || memchr::memmem::find(line, b": ").is_some();
        match Self::of_content(head) {
            Format::Csv if (has_key && line[0] != b'"') || matches!(line, [b'#' | b'%', ..]) => Format::Yaml,
            Format::Csv => Format::JsonLines,
            format => format,
        }
    }
}

/// A format with its compression, as in `csv.gz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileKind {
    pub format: Format,
    pub(crate) compression: Compression,
}

impl FileKind {
    pub fn plain(format: Format) -> Self {
        Self { format, compression: Compression::None }
    }

    /// The format and compression that a name's extensions give.
    fn of_name(name: &str) -> (Option<Format>, Compression) {
        let name = name.to_ascii_lowercase();
        let mut extensions = name.rsplit('.').peekable();
        let compression = extensions.peek().map_or(Compression::None, |last| Compression::of_extension(last));
        extensions.next_if(|_| compression != Compression::None);
        let extension = extensions.next().unwrap_or_default();
        let format = EXTENSIONS.iter().find(|(_, names)| names.contains(&extension)).map(|(format, _)| *format);
        (format, compression)
    }

    /// What a path's name says, with the user's word winning over it.
    pub fn of_path(path: &Path, stated: Option<FileKind>) -> Option<FileKind> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (format, compression) = Self::of_name(name.find('.').map_or("", |dot| &name[dot..]));
        match stated {
            Some(stated) if stated.compression != Compression::None => Some(stated),
            _ => Some(FileKind { format: stated.map(|stated| stated.format).or(format)?, compression }),
        }
    }

    pub(crate) fn unknown(path: &Path, flag: &str) -> Error {
        let error = Error::new(format!("the name {} does not tell its format", path.display()));
        if flag == "--from" && path.extension().is_some_and(|end| end == "rss" || end == "atom" || end == "xml") {
            return error.fix("if it is a feed, write feed: before its path");
        }
        error.fix(format!("add {flag} with one of {}; a database needs a URL or a name that ends in .db", names()))
    }

    /// A file's name without the extensions of its format and compression.
    pub(crate) fn stem(path: &Path) -> String {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (format, compression) = Self::of_name(&name);
        let extensions = format.is_some() as usize + (compression != Compression::None) as usize;
        name.rsplitn(extensions + 1, '.').last().unwrap_or_default().to_string()
    }
}

fn names() -> String {
    EXTENSIONS.map(|(_, names)| names[0]).join(", ")
}

impl FromStr for FileKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (format, compression) = Self::of_name(text);
        let unknown = || Error::new(format!("use one of {}, with .gz, .zst, .bz2 or .xz if compressed", names()));
        Ok(FileKind { format: format.ok_or_else(unknown)?, compression })
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.format.name(), self.compression.suffix())
    }
}
