//! Targets that are one file or one stream.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use rowlift_core::{
    At, Batch, Column, Delivery, Error, Mode, ReadOptions, Receipt, Result, Source, Wishes, WriteOptions, interrupt,
    names,
};

use super::draft::Draft;
use super::encoder::Output;
use super::{Existing, Target};
use crate::compression::Compression;
use crate::csv::CsvReading;
use crate::read::guessed::{ODD_LAYOUT, Reading};
use crate::read::input::Input;
use crate::{FileKind, FileOptions, Format, Location, open_source, xlsx};

/// Standard output, a pipe or a device.
pub struct Stream(Option<PathBuf>);

impl Stream {
    pub fn new(location: &Location) -> Self {
        Self((!location.is_standard_stream()).then(|| location.path.clone()))
    }
}

impl Target for Stream {
    fn label(&self) -> String {
        self.0.as_ref().map_or("stdout".into(), |path| path.display().to_string())
    }

    fn existing(&mut self) -> Result<Option<Existing>> {
        Ok(None)
    }

    fn prepare(&mut self, _: &[Column]) -> Result<()> {
        Ok(())
    }

    fn open(&self, _: &str) -> Result<Output> {
        let writer: Box<dyn Write + Send> = match &self.0 {
            Some(path) => Box::new(File::options().write(true).open(path)?),
            None => Box::new(io::stdout()),
        };
        Ok(Output { writer, name: String::new(), continues: false })
    }

    fn seal(&mut self, _: &Receipt) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, _: Receipt) -> Result<()> {
        Ok(())
    }
}

pub struct SingleFile {
    location: Location,
    kind: FileKind,
    options: FileOptions,
    write: WriteOptions,
    /// Absent in a dry run.
    draft: Option<Draft>,
    /// The new file starts with the old one's bytes.
    extends: bool,
}

const COPY_FIRST: &str = "copy the file to a new one first, and write to that";

pub const LOOK: ReadOptions = ReadOptions { jobs: 1, chunk_bytes: 1 << 20, limit: None, keep_raw: false };

/// Reads a source for as long as `wants_more` says so of each batch, and tells whether it reached the end.
fn read_while(source: &mut dyn Source, mut wants_more: impl FnMut(Batch) -> Result<bool>) -> Result<bool> {
    source.settle(&Wishes { delivery: Delivery::Text, ..Wishes::default() })?;
    for part in source.parts()? {
        for chunk in source.open(&part)? {
            interrupt::check()?;
            if !wants_more(chunk?.decode()?)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether a source gives any row. One that cannot be read may well hold some.
pub fn holds_rows(source: Result<Box<dyn Source>>) -> bool {
    !source.and_then(|mut source| read_while(&mut *source, |batch| Ok(batch.rows == 0))).unwrap_or(false)
}

impl SingleFile {
    pub fn claim(location: Location, kind: FileKind, options: &FileOptions, write: &WriteOptions) -> Result<Self> {
        let draft = (!write.dry_run).then(|| Draft::claim(&location.path)).transpose()?;
        let options = FileOptions { kind: Some(kind), ..options.clone() };
        Ok(Self { location, kind, options, write: write.clone(), draft, extends: false })
    }

    fn has_content(&self) -> bool {
        self.location.path.metadata().is_ok_and(|found| found.len() > 0)
    }

    fn as_source(&self) -> Result<Box<dyn Source>> {
        open_source(std::slice::from_ref(&self.location), &self.options, &LOOK)
    }

    fn as_input(&self) -> Result<Input> {
        Input::file(&self.location.path, &self.location.path, None, Some(self.kind))
    }

    /// A workbook is written anew, so anything else in it would be lost.
    fn guard_workbook(&self) -> Result<()> {
        let sheets = xlsx::all_sheets(&self.location.path)?;
        let is_ours =
            |sheet: &String| self.location.sheet.as_ref().is_none_or(|ours| names::loose(ours) == names::loose(sheet));
        if self.write.mode == Mode::Append || sheets.len() > 1 || !sheets.iter().all(is_ours) {
            return Err(Error::new(format!(
                "writing {} anew would lose what it holds ({})",
                self.label(),
                names::listed(&sheets)
            ))
            .fix("write to another workbook; only --mode replace of a workbook's one sheet is possible"));
        }
        Ok(())
    }

    fn appendable(&mut self) -> Result<Existing> {
        let mut source = self.as_source()?;
        if matches!(self.kind.format, Format::Parquet | Format::Arrow) {
            let table = source.settle(&Wishes { delivery: Delivery::Nested, ..Wishes::default() })?;
            return Ok(Existing { table: Some(table), rows: Some(source), ..Existing::default() });
        }
        self.guard_extending(&mut *source).map_err(|error| error.at("cannot append"))?;
        self.extends = true;
        if !self.kind.format.is_delimited() {
            return Ok(Existing::default());
        }
        Ok(Existing { table: Existing::with_names(source.table()).table, ..self.dialect()? })
    }

    fn dialect(&self) -> Result<Existing> {
        let head = CsvReading::new(&self.options, &LOOK).open(&self.as_input()?)?.0.head;
        Ok(Existing {
            delimiter: Some(head.dialect.delimiter),
            has_crlf: head.has_crlf,
            keeps_empty_rows: head.keeps_empty_rows,
            ..Existing::default()
        })
    }

    /// New rows must not change what the old ones mean, nor be misread by their conventions.
    fn guard_conventions(&self, source: &mut dyn Source) -> Result<()> {
        source.survey()?;
        let mut start = Vec::new();
        self.as_input()?.bytes(Default::default())?.take(2).read_to_end(&mut start)?;
        let wide = matches!(start[..], [0xFF, 0xFE] | [0xFE, 0xFF]).then(|| "UTF-16".to_string());
        let odd =
            source.details().into_iter().find(|(label, _)| *label == ODD_LAYOUT && self.kind.format != Format::Json);
        if let Some(oddity) = wide.or(odd.map(|(_, oddity)| oddity)) {
            return Err(Error::new(format!("{} is written with {oddity}", self.label())).fix(COPY_FIRST));
        }
        Ok(())
    }

    fn guard_extending(&self, source: &mut dyn Source) -> Result<()> {
        self.guard_conventions(source)?;
        let check = |batch: Batch| match batch.misfits.first() {
            Some(misfit) => {
                Err(Error::new(misfit.cause.reason("text")).at(batch.places.describe(misfit.row)).fix(COPY_FIRST))
            }
            None => Ok(true),
        };
        read_while(source, check).map(drop)
    }

    /// Copies a JSON array without its closing bracket.
    fn copy_open_array(&self, writer: &mut dyn Write) -> Result<()> {
        let (mut old, mut held) = (self.as_input()?.bytes(Default::default())?, Vec::new());
        loop {
            let ended = old.by_ref().take(1 << 20).read_to_end(&mut held)? == 0;
            let last = held.trim_ascii_end().len().saturating_sub(1);
            let rest = held.split_off(held[..last].trim_ascii_end().len());
            writer.write_all(&self.kind.compression.compress(std::mem::replace(&mut held, rest))?)?;
            if ended && held.trim_ascii() == b"]" {
                return Ok(());
            } else if ended {
                return Err(Error::new("it does not end as a JSON array does").fix("for JSON lines, add --to jsonl"));
            }
        }
    }

    fn ends_with_line_end(&self) -> Result<bool> {
        let mut last = b'\n';
        let mut bytes = if self.kind.compression == Compression::None {
            let mut file = File::open(&self.location.path)?;
            file.seek(SeekFrom::End(-1))?;
            Box::new(file)
        } else {
            self.as_input()?.bytes(Default::default())?
        };
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = bytes.read(&mut buffer)? {
            last = buffer[count - 1];
        }
        Ok(matches!(last, b'\n' | b'\r'))
    }

    fn draft(&self) -> Result<&Draft> {
        self.draft.as_ref().ok_or_else(|| Error::new("a dry run writes nothing"))
    }
}

impl Target for SingleFile {
    fn label(&self) -> String {
        self.location.path.display().to_string()
    }

    fn existing(&mut self) -> Result<Option<Existing>> {
        if !self.has_content() {
            return Ok(None);
        }
        if self.kind.format == Format::Xlsx {
            self.guard_workbook()?;
        }
        match self.write.mode {
            Mode::Create if holds_rows(self.as_source()) => Err(Mode::occupied(self.label())),

            Mode::Append if self.as_source()?.table().columns.is_empty() => Ok(None),
            Mode::Append => self.appendable().map(Some),
            mode if mode.is_keyed() && self.kind.format.is_delimited() => self.dialect().map(Some),
            _ => Ok(None),
        }
    }

    fn contents(&self, read: &ReadOptions) -> Result<Option<Box<dyn Source>>> {
        if !self.has_content() {
            return Ok(None);
        }
        let mut source = open_source(std::slice::from_ref(&self.location), &self.options, read)?;
        self.guard_conventions(&mut *source)?;
        if source.table().skipped.iter().any(|what| what.starts_with("the title")) {
            return Err(Error::new(format!("writing {} anew would lose its title", self.label())).fix(COPY_FIRST));
        }
        Ok(Some(source))
    }

    fn prepare(&mut self, columns: &[Column]) -> Result<()> {
        // A lone line is a header, and so an empty table, only if it names these columns.
        if self.write.mode == Mode::Create && self.has_content() {
            let ours: Vec<&String> = columns.iter().map(|column| &column.name).collect();
            if names::pair(&self.as_source()?.table().column_names(), &ours).contains(&None) {
                return Err(Mode::occupied(self.label()));
            }
        }
        if self.extends && self.kind.format.is_delimited() {
            let header = self.as_source()?.table();
            if let Some(new) = columns.iter().find(|column| header.position(&column.name).is_none()) {
                return Err(Error::new(format!("the header of {} cannot gain the column {}", self.label(), new.name))
                    .fix("copy the old file and the new rows together into another file"));
            }
        }
        Ok(())
    }

    fn open(&self, _: &str) -> Result<Output> {
        let mut writer = self.draft()?.writer()?;
        if self.extends && self.kind.format == Format::Json {
            self.copy_open_array(&mut writer)?;
        } else if self.extends {
            io::copy(&mut File::open(&self.location.path)?, &mut writer)?;
            if !self.ends_with_line_end().at(self.label())? {
                writer.write_all(&self.kind.compression.compress(b"\n".into())?)?;
            }
        }
        Ok(Output { writer, name: String::new(), continues: self.extends })
    }

    fn close(&self) -> Result<()> {
        self.draft()?.seal()
    }

    fn seal(&mut self, receipt: &Receipt) -> Result<()> {
        if receipt.rows == 0 && self.has_content() && holds_rows(self.as_source()) {
            receipt.guard_emptying(&self.write, self.label())?;
        }
        Ok(())
    }

    fn publish(&mut self, _: Receipt) -> Result<()> {
        self.draft.as_mut().map_or(Ok(()), Draft::publish)
    }
}
