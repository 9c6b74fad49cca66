use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rowlift_core::{At, Error, Part, Result, Version};

use super::spool::Spool;
use super::transcode;
use crate::compression::{Compression, Reader};
use crate::remote::Fetched;
use crate::{FileKind, Format};

/// One file or stream, which can be read any number of times.
#[derive(Clone)]
pub struct Input {
    pub label: Arc<str>,
    pub kind: FileKind,
    pub size: Option<u64>,
    pub sheet: Option<String>,
    /// The folders between the endpoint and the file, which may name partitions.
    pub folders: Vec<String>,
    /// Content that is not read, such as other sheets.
    pub skipped: Vec<String>,
    origin: Origin,
    /// The user's file, which stays the same when the input is rewritten.
    stored_at: Option<PathBuf>,
    /// A hash of a remote file's content.
    tag: Option<String>,
}

#[derive(Clone)]
enum Origin {
    File(PathBuf),
    Spool(Arc<Spool>),
}

impl Input {
    pub fn file(path: &Path, root: &Path, sheet: Option<String>, stated: Option<FileKind>) -> Result<Input> {
        let label = match &sheet {
            Some(sheet) => format!("{}#{sheet}", path.display()),
            None => path.display().to_string(),
        };
        let metadata = std::fs::metadata(path).at(format_args!("cannot read {}", path.display()))?;
        let kind = FileKind::of_path(path, stated);
        if !metadata.is_file() {
            let path = path.to_owned();
            return Self::stream(label, Spool::of_stream(move || File::open(path))?, kind);
        }
        let folders = path.strip_prefix(root).unwrap_or(path).parent().into_iter().flat_map(Path::iter);
        Ok(Input {
            label: label.into(),
            kind: kind.ok_or_else(|| FileKind::unknown(path, "--from"))?,
            size: Some(metadata.len()),
            sheet,
            folders: folders.map(|name| name.to_string_lossy().into_owned()).collect(),
            skipped: Vec::new(),
            origin: Origin::File(path.into()),
            stored_at: Some(path.into()),
            tag: None,
        })
    }

    pub fn stdin(stated: Option<FileKind>) -> Result<Input> {
        // A flow that starts again opens it a second time.
        static SPOOL: OnceLock<Result<Arc<Spool>>> = OnceLock::new();
        Self::stream("stdin".into(), SPOOL.get_or_init(|| Spool::of_stream(|| Ok(io::stdin()))).clone()?, stated)
    }

    pub fn stream(label: String, spool: Arc<Spool>, kind: Option<FileKind>) -> Result<Input> {
        let start = |bytes: Reader| {
            let mut head = Vec::new();
            bytes.take(256).read_to_end(&mut head).map(|_| head).at(&label)
        };
        let stored = start(Box::new(spool.reader()))?;
        let compression = Compression::of_content(&stored);
        let format = match kind {
            Some(kind) => kind.format,
            None => Format::of_content(&start(compression.decoder(Box::new(spool.reader()))?)?),
        };
        let kind = FileKind { format, compression };
        Ok(Input {
            label: label.into(),
            kind,
            size: None,
            sheet: None,
            folders: Vec::new(),
            skipped: Vec::new(),
            origin: Origin::Spool(spool),
            stored_at: None,
            tag: None,
        })
    }

    pub fn remote(label: String, fetched: &Fetched, sheet: Option<String>, kind: Option<FileKind>) -> Result<Input> {
        let label = sheet.iter().fold(label, |label, sheet| format!("{label}#{sheet}"));
        let input = Self::stream(label, fetched.spool.clone(), kind)?;
        Ok(Input { size: Some(fetched.size), sheet, tag: Some(fetched.tag.clone()), ..input })
    }

    /// This input as `write` rewrites it into a temporary file.
    pub fn rewritten(&self, write: impl FnOnce(&mut dyn io::Write) -> Result<()>) -> Result<Input> {
        let mut out = io::BufWriter::with_capacity(1 << 16, Spool::temporary_file()?);
        write(&mut out).at(&self.label)?;
        let mut file = out.into_inner().map_err(|error| error.into_error()).at(Spool::place())?;
        let size = file.stream_position()?;
        Ok(Input {
            kind: FileKind::plain(self.kind.format),
            size: Some(size),
            origin: Origin::Spool(Spool::of_file(file, size)),
            ..self.clone()
        })
    }

    /// The decompressed bytes. `consumed` counts the stored bytes that they came from.
    pub fn bytes(&self, consumed: Arc<AtomicU64>) -> Result<Reader> {
        let stored: Reader = match &self.origin {
            Origin::File(path) => Box::new(File::open(path).at(format_args!("cannot read {}", self.label))?),
            Origin::Spool(spool) => Box::new(spool.reader()),
        };
        let decoded = self.kind.compression.decoder(Box::new(Counted { inner: stored, consumed }))?;
        Ok(if self.kind.compression == Compression::None { decoded } else { Box::new(Explained(decoded)) })
    }

    /// The text as UTF-8, without a byte order mark.
    pub fn text(&self, encoding: Option<&str>, consumed: Arc<AtomicU64>) -> Result<Reader> {
        transcode::to_utf8(self.bytes(consumed)?, encoding).at(&self.label)
    }

    /// For formats that are read out of order: the same bytes as a plain file.
    pub fn made_seekable(self) -> Result<(Input, Option<tempfile::TempPath>)> {
        if matches!(self.origin, Origin::File(_)) && self.kind.compression == Compression::None {
            return Ok((self, None));
        }
        let mut file = tempfile::NamedTempFile::new().at(Spool::place())?;
        let size = io::copy(&mut self.bytes(Arc::default())?, &mut file).at(&self.label)?;
        let (path, kind) = (file.into_temp_path(), FileKind::plain(self.kind.format));
        Ok((Input { origin: Origin::File(path.to_path_buf()), kind, size: Some(size), ..self }, Some(path)))
    }

    pub fn version(&self) -> Option<Version> {
        let of_content = || Some(Version { tag: self.tag.clone()?, repeats_chunks: true });
        self.stored_at.as_deref().map(|path| Version::of_files(&[path])).or_else(of_content)
    }

    /// Opens an input that [`made_seekable`](Self::made_seekable) returned.
    pub fn open_file(&self) -> Result<File> {
        match &self.origin {
            Origin::File(path) => File::open(path).at(format_args!("cannot read {}", self.label)),
            Origin::Spool(_) => Err(Error::new(format!("{} is not a plain file", self.label))),
        }
    }
}

/// The files of one source, found by the label that their parts carry.
pub struct Inputs {
    pub all: Vec<Input>,
    positions: HashMap<Arc<str>, usize>,
}

impl Inputs {
    pub fn new(all: Vec<Input>) -> Self {
        Self { positions: all.iter().map(|input| input.label.clone()).zip(0..).collect(), all }
    }

    pub fn position(&self, part: &Part) -> Result<usize> {
        self.positions.get(part.object.as_str()).copied().ok_or_else(|| Error::new(format!("{} is gone", part.object)))
    }

    pub fn skipped(&self) -> Vec<String> {
        let mut all: Vec<String> = self.all.iter().flat_map(|input| input.skipped.clone()).collect();
        all.dedup();
        all
    }

    pub fn size(&self) -> Option<u64> {
        self.all.iter().map(|input| input.size).sum()
    }

    /// The facts that `inspect` shows first.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let count = (self.all.len() > 1).then(|| ("files", self.all.len().to_string()));
        [("format", self.all[0].kind.to_string())].into_iter().chain(count).collect()
    }
}

struct Counted {
    inner: Reader,
    consumed: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.consumed.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// Words a decompressor's errors for people.
struct Explained(Reader);

impl Read for Explained {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            if error.get_ref().is_some_and(|inner| inner.is::<Error>()) || error.raw_os_error().is_some() {
                return error;
            }
            Error::new(format!("the compressed data is cut off or damaged ({error})"))
                .fix("get the file again, and check that its extension matches its compression")
                .into()
        })
    }
}
