//! The data that jobs move, generated once as CSV and cached.

mod flights;
mod lineitem;
mod synthetic;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use rowlift_testkit::cache;

use super::name;
use super::peers::Tools;

/// The name of the row number that keyed data starts with.
pub const KEY: &str = "id";

/// Raise this when a generator changes, so that cached files are made again.
const GENERATION: &str = "1";
const FILE_NAME: &str = "data.csv";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Shape {
    /// Real flights, repeated
    Flights,
    /// TPC-H's largest table
    Lineitem,
    /// Long quoted text with line breaks
    Text,
    /// 500 columns
    Wide,
    /// One row, which leaves only the start-up time
    #[value(hide = true)]
    Tiny,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Real,
    Text,
    Date,
    Instant,
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub nullable: bool,
}

impl Column {
    fn new(name: &str, kind: Kind) -> Column {
        Column { name: name.to_owned(), kind, nullable: false }
    }
}

/// One shape at one size.
pub struct Dataset {
    pub shape: Shape,
    pub rows: u64,
    pub columns: Vec<Column>,
    csv: PathBuf,
}

impl Dataset {
    pub fn generate(shape: Shape, rows: Option<u64>, tools: &Tools) -> Result<Dataset> {
        // The default sizes all come to a few hundred megabytes.
        let (columns, default_rows) = match shape {
            Shape::Flights => (flights::columns(), 2_000_000),
            Shape::Lineitem => (lineitem::columns(), 2_000_000),
            Shape::Text => (synthetic::text_columns(), 200_000),
            Shape::Wide => (synthetic::wide_columns(), 100_000),
            Shape::Tiny => (synthetic::tiny_columns(), 1),
        };
        let rows = rows.unwrap_or(default_rows);
        let csv = cached_csv(&format!("{}-{rows}", name(shape)), |out| {
            writeln!(out, "{}", columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(","))?;
            match shape {
                Shape::Flights => flights::write(rows, out),
                Shape::Lineitem => lineitem::write(rows, tools, out),
                Shape::Text => synthetic::write(&columns, rows, synthetic::paragraph, out),
                Shape::Wide | Shape::Tiny => synthetic::write(&columns, rows, synthetic::word, out),
            }
        })?;
        Ok(Dataset { shape, rows, columns, csv })
    }

    pub fn csv(&self) -> PathBuf {
        self.csv.clone()
    }

    /// The same rows, each led by its number.
    pub fn keyed_csv(&self) -> Result<PathBuf> {
        cached_csv(&format!("{}-{}-keyed", name(self.shape), self.rows), |out| number_rows(&self.csv, out))
    }

    /// A sample of the columns: the first and last of each kind, with and without NULLs.
    pub fn checked_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().enumerate().filter_map(|(index, column)| {
            let alike = |other: &Column| other.kind == column.kind && other.nullable == column.nullable;
            let ends = [self.columns.iter().position(alike), self.columns.iter().rposition(alike)];
            ends.contains(&Some(index)).then_some(column)
        })
    }
}

fn cached_csv(name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<PathBuf> {
    let folder = cache::entry(name, GENERATION, |folder| {
        fs::create_dir_all(folder)?;
        let mut out = BufWriter::new(File::create(folder.join(FILE_NAME))?);
        write(&mut out)?;
        out.flush()
    })?;
    Ok(folder.join(FILE_NAME))
}

fn number_rows(csv: &Path, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = BufReader::new(File::open(csv)?).lines();
    writeln!(out, "{KEY},{}", lines.next().transpose()?.unwrap_or_default())?;
    let (mut number, mut inside_quotes) = (0_u64, false);
    for line in lines {
        let line = line?;
        if !inside_quotes {
            number += 1;
            write!(out, "{number},")?;
        }
        writeln!(out, "{line}")?;
        inside_quotes ^= line.matches('"').count() % 2 == 1;
    }
    Ok(())
}
