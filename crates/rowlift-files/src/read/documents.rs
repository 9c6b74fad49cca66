//! Reads any input as a stream of JSON documents, once and as it comes.
//!
//! Unlike a source it needs no columns, so JSON and YAML are neither guessed at nor spooled.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rowlift_core::{At, Delivery, Error, ErrorKind, ReadOptions, Result, Source, Wishes};

use super::input::Input;
use super::listing::{self, Listing};
use super::pipe::{Flow, Pipe, Unspoiled, forward};
use super::spool::Spool;
use super::{blocks, open_listing, transcode};
use crate::compression::{Compression, Reader};
use crate::json::{last_document_end, write_json_lines};
use crate::{FileKind, FileOptions, Format, Location, limits, yaml};

/// Whole documents as JSON, on the lines that they have in their file.
pub struct DocumentBlock {
    pub text: Vec<u8>,
    pub origin: Arc<str>,
    pub first_line: u64,
    /// The file's columns, if its format has any.
    pub columns: Vec<String>,
}

pub struct Documents {
    waiting: VecDeque<Origin>,
    current: Option<Cutter>,
    options: FileOptions,
    is_stopped: Arc<AtomicBool>,
}

enum Origin {
    /// Standard input, or a named pipe.
    Stream(Location),
    File(Box<Input>),
}

impl Documents {
    pub fn open(locations: &[Location], options: &FileOptions) -> Result<Self> {
        let mut waiting = VecDeque::new();
        for location in locations {
            // A file whose name tells nothing is known by its content, as a stream is.
            let is_unnamed = FileKind::of_path(&location.path, options.kind).is_none();
            let is_stream = |found: std::fs::Metadata| !found.is_dir() && (is_unnamed || !found.is_file());
            if location.is_standard_stream() || location.path.metadata().is_ok_and(is_stream) {
                waiting.push_back(Origin::Stream(location.clone()));
            } else {
                let inputs = listing::list(std::slice::from_ref(location), options)?.inputs;
                waiting.extend(inputs.into_iter().map(Box::new).map(Origin::File));
            }
        }
        Ok(Self { waiting, current: None, options: options.clone(), is_stopped: Arc::default() })
    }

    /// A function that ends the wait for more input, from any thread.
    pub fn stopper(&self) -> impl Fn() + Sync + use<> {
        let is_stopped = self.is_stopped.clone();
        move || is_stopped.store(true, Ordering::Relaxed)
    }

    fn next_block(&mut self) -> Result<Option<DocumentBlock>> {
        loop {
            if let Some(cutter) = &mut self.current
                && let Some(block) = cutter.next(&self.is_stopped)?
            {
                return Ok(Some(block));
            }
            let Some(origin) = self.waiting.pop_front() else { return Ok(None) };
            self.current = Some(Cutter::start(origin, self.options.clone()));
        }
    }
}

impl Iterator for Documents {
    type Item = Result<DocumentBlock>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_block().transpose()
    }
}

/// Cuts one input's JSON between documents.
struct Cutter {
    label: Arc<str>,
    pipe: Pipe,
    columns: Arc<OnceLock<Vec<String>>>,
    pending: Vec<u8>,
    line: u64,
}

impl Cutter {
    fn start(origin: Origin, options: FileOptions) -> Self {
        let label: Arc<str> = match &origin {
            Origin::Stream(location) if location.is_standard_stream() => "stdin".into(),
            Origin::Stream(location) => location.path.display().to_string().into(),
            Origin::File(input) => input.label.clone(),
        };
        let rewriter = Rewriter { label: label.clone(), options, columns: Arc::default() };
        let columns = rewriter.columns.clone();
        Self {
            label,
            pipe: Pipe::from_thread(move |out| rewriter.write(origin, out)),
            columns,
            pending: Vec::new(),
            line: 1,
        }
    }

    fn next(&mut self, is_stopped: &AtomicBool) -> Result<Option<DocumentBlock>> {
        let mut searched = self.pending.len();
        let end = loop {
            if is_stopped.load(Ordering::Relaxed) {
                return Err(Error::of(ErrorKind::Abandoned, "another worker failed"));
            }
            let flow = self.pipe.take(&mut self.pending)?;
            let length = self.pending.len();
            if flow == Flow::Ended {
                break length;
            }
            // Searching a long document again for each piece of it would take quadratic time.
            if length > searched && (flow == Flow::Slack || length >= 2 * searched) {
                searched = length;
                if let Some(end) = last_document_end(&self.pending) {
                    break end;
                }
            }
            if length > limits::DOCUMENT_BYTES {
                return Err(Error::new(format!(
                    "the document is longer than the limit of {} GB",
                    limits::DOCUMENT_BYTES >> 30
                ))
                .at(format_args!("{}, line {}", self.label, self.line))
                .fix("look for a bracket that is never closed; `rowlift copy FILE -` splits an array into lines"));
            }
        };
        let rest = self.pending.split_off(end);
        let (text, first_line) = (std::mem::replace(&mut self.pending, rest), self.line);
        self.line += blocks::count(b'\n', &text);
        let columns = self.columns.get().cloned().unwrap_or_default();
        Ok((end > 0).then(|| DocumentBlock { text, origin: self.label.clone(), first_line, columns }))
    }
}

/// Writes one input of any format as JSON.
struct Rewriter {
    label: Arc<str>,
    options: FileOptions,
    columns: Arc<OnceLock<Vec<String>>>,
}

impl Rewriter {
    fn write(&self, origin: Origin, out: &mut dyn Write) -> Result<()> {
        let is_text = |format| matches!(format, Format::Json | Format::JsonLines | Format::Yaml);
        let (format, bytes) = match origin {
            Origin::File(input) if !is_text(input.kind.format) => return self.write_rows(*input, out),
            Origin::File(input) => {
                (input.kind.format, Box::new(Unspoiled::new(input.bytes(Arc::default())?)) as Reader)
            }
            Origin::Stream(location) => self.open_stream(&location).at(&self.label)?,
        };
        if !is_text(format) {
            let spool = Spool::of_stream(move || Ok(bytes))?;
            return self.write_rows(Input::stream(self.label.to_string(), spool, Some(FileKind::plain(format)))?, out);
        }
        let text = transcode::to_utf8(bytes, self.options.encoding.as_deref());
        text.and_then(|text| match format {
            Format::Yaml => yaml::write_as_json(text, yaml::Lists::AreDocuments, out),
            _ => forward(text, out),
        })
        .at(&self.label)
    }

    fn open_stream(&self, location: &Location) -> Result<(Format, Reader)> {
        let stored: Reader =
            if location.is_standard_stream() { Box::new(io::stdin()) } else { Box::new(File::open(&location.path)?) };
        let (head, stored) = first_line(Box::new(Unspoiled::new(stored)))?;
        let (head, bytes) = first_line(Compression::of_content(&head).decoder(stored)?)?;
        let stated = FileKind::of_path(&location.path, self.options.kind).map(|kind| kind.format);
        Ok((stated.unwrap_or_else(|| Format::of_documents(&head)), bytes))
    }

    fn write_rows(&self, input: Input, out: &mut dyn Write) -> Result<()> {
        let read = ReadOptions { jobs: 1, chunk_bytes: 1 << 20, limit: None, keep_raw: false };
        let listing = Listing { name: self.label.to_string(), inputs: vec![input], partitions: Vec::new() };
        let mut source: Box<dyn Source> = open_listing(listing, &self.options, &read, Arc::default())?;
        source.survey()?;
        let table = source.settle(&Wishes { delivery: Delivery::Json, ..Wishes::default() })?;
        self.columns.set(table.column_names()).ok();
        let mut line = 1;
        for part in source.parts()? {
            for chunk in source.open(&part)? {
                let (batch, mut rows) = (chunk?.decode()?, Vec::new());
                if let Some(misfit) = batch.misfits.iter().min_by_key(|misfit| misfit.row) {
                    return Err(misfit.in_words(&table.columns).into_error().at(batch.places.describe(misfit.row)));
                }
                write_json_lines(&table.columns, &batch, &mut rows);
                // Empty lines stand for the header and for line ends within cells, so that each row keeps its number.
                for (row, json) in rows.split_inclusive(|&byte| byte == b'\n').enumerate() {
                    let number = batch.places.number(row).unwrap_or(line).max(line);
                    out.write_all(&b"\n".repeat((number - line) as usize)).and_then(|()| out.write_all(json))?;
                    line = number + 1;
                }
            }
        }
        Ok(())
    }
}

/// The stream's start, which is no more than must be waited for to tell its format, and the whole stream.
fn first_line(mut stream: Reader) -> Result<(Vec<u8>, Reader)> {
    let (mut head, mut buffer) = (Vec::new(), [0; 256]);
    while head.len() < buffer.len() && !head.contains(&b'\n') && !head.starts_with(b"{") {
        match stream.read(&mut buffer)? {
            0 => break,
            count => head.extend_from_slice(&buffer[..count]),
        }
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}
