//! Targets that are one file or one stream.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use rowlift_core::{
    At, Column, Delivery, Error, Mode, ReadOptions, Receipt, Result, Source, Wishes, WriteOptions, names,
};

use super::draft::Draft;
use super::encoder::Output;
use super::{Existing, Target};
use crate::compression::Compression;
use crate::csv::CsvReading;
use crate::read::guessed::Reading;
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

pub const LOOK: ReadOptions = ReadOptions { jobs: 1, chunk_bytes: 1 << 20, limit: None, keep_raw: false };

/// Whether a source gives any row. One that cannot be read may well hold some.
pub fn holds_rows(source: Result<Box<dyn Source>>) -> bool {
    let any_row = |mut source: Box<dyn Source>| -> Result<bool> {
        source.settle(&Wishes { delivery: Delivery::Text, ..Wishes::default() })?;
        for part in source.parts()? {
            for chunk in source.open(&part)? {
                if chunk?.decode()?.rows > 0 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    };
    source.and_then(any_row).unwrap_or(true)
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
        let (mut source, mut delimiter) = (self.as_source()?, None);
        match self.kind.format {
            Format::Parquet | Format::Arrow => {
                let table = source.settle(&Wishes { delivery: Delivery::Nested, ..Wishes::default() })?;
                return Ok(Existing { table: Some(table), delimiter, rows: Some(source) });
            }
            Format::Csv | Format::Tsv => {
                delimiter =
                    Some(CsvReading::new(&self.options, &LOOK).open(&self.as_input()?)?.0.head.dialect.delimiter);
            }
            _ => {}
        }
        let mut start = Vec::new();
        self.as_input()?.bytes(Default::default())?.take(2).read_to_end(&mut start)?;
        if matches!(start[..], [0xFF, 0xFE] | [0xFE, 0xFF]) {
            return Err(Error::new(format!("{} is UTF-16, and rows are written in UTF-8", self.label()))
                .fix("save it as UTF-8"));
        }
        self.extends = true;
        let mut table = source.table();
        table.columns.iter_mut().for_each(|column| column.untyped = true);
        Ok(Existing {
            table: Some(table).filter(|table| delimiter.is_some() && !table.columns.is_empty()),
            delimiter,
            rows: None,
        })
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
            Mode::Replace => Ok(None),
            Mode::Create if holds_rows(self.as_source()) => Err(Mode::occupied(self.label())),
            Mode::Create => Ok(None),
            Mode::Append if self.as_source()?.table().columns.is_empty() => Ok(None),
            Mode::Append => self.appendable().map(Some),
        }
    }

    fn prepare(&mut self, columns: &[Column]) -> Result<()> {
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

    fn seal(&mut self, receipt: &Receipt) -> Result<()> {
        if receipt.rows == 0 && self.has_content() && holds_rows(self.as_source()) {
            receipt.guard_emptying(&self.write, self.label())?;
        }
        self.draft()?.seal()
    }

    fn publish(&mut self, _: Receipt) -> Result<()> {
        self.draft.as_mut().map_or(Ok(()), Draft::publish)
    }
}
