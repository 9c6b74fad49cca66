//! Compares two endpoints, and writes what differs.

use std::time::Instant;

use rowlift_core::{Changes, Delivery, Error, ErrorKind, Mode, ReadOptions, Result, Source};
use rowlift_databases::Connection;
use rowlift_delta::{Budget, Change, Comparison, Operand, Sample};
use rowlift_files::{FileKind, FileOptions, Format};
use serde::Serialize;

use crate::attempt::Attempt;
use crate::sources::Sources;
use crate::{Endpoint, Flow, Progress, Reading};

#[derive(Clone, Debug)]
pub struct Diff {
    /// Its two sources are OLD and NEW.
    pub reading: Reading,
    pub key: Vec<String>,
    pub ignore: Vec<String>,
    pub only: Vec<Change>,
    /// An OLD that does not exist counts as empty.
    pub missing_ok: bool,
    /// Where the delta goes, in place of what is there.
    pub out: Option<Endpoint>,
    pub out_files: FileOptions,
    /// How many changes of each kind the summary shows, if there is no `out`.
    pub sample: usize,
    pub jobs: usize,
    /// In bytes.
    pub memory: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct DiffSummary {
    /// From both sides.
    pub read: u64,
    #[serde(flatten)]
    pub changes: Changes,
    /// Always 0, since a row that cannot be read stops a comparison.
    pub rejected: u64,
    pub seconds: f64,
    /// Empty if the sides were compared as bags.
    pub key: Vec<String>,
    #[serde(skip)]
    pub sample: Sample,
}

impl DiffSummary {
    pub fn has_differences(&self) -> bool {
        Change::ALL.iter().any(|change| change.count_in(&self.changes) > 0)
    }
}

pub fn diff(diff: &Diff, progress: &Progress) -> Result<DiffSummary> {
    let (started, diff) = (Instant::now(), diff.checked()?);
    let writing = diff.out.clone().map(|out| diff.writing_to(out));
    writing.iter().try_for_each(Flow::check)?;
    let delivery = writing.as_ref().map(delivery_of).transpose()?;
    let mut operands = [diff.open(0)?, diff.open(1)?];
    let (summary, delta) = match diff.compare(&mut operands, delivery, false, progress) {
        Err(error) if error.kind() == ErrorKind::Misguess => {
            progress.begin("checking types");
            for (side, operand) in operands.iter_mut().enumerate() {
                // A reading that was broken off may have spoilt its connection. Files are kept, as a pipe must be.
                if !operand.is_file {
                    *operand = Operand::empty();
                    *operand = diff.open(side)?;
                }
                operand.source.survey()?;
            }
            diff.compare(&mut operands, delivery, true, progress)?
        }
        outcome => outcome?,
    };
    // A snapshot holds locks that the target may need.
    drop(operands);
    if let Some((flow, delta)) = writing.as_ref().zip(delta) {
        let mut sources = Sources::new(vec![delta], false, Vec::new());
        let sink = flow.open_sink(&sources)?;
        match (Attempt { flow, progress, thorough: true }).run(&mut sources, sink) {
            // The verdict stands, however much of the delta its reader wanted.
            Err(error) if error.kind() == ErrorKind::ClosedPipe => {}
            outcome => drop(outcome?),
        }
    }
    Ok(DiffSummary { seconds: started.elapsed().as_secs_f64(), ..summary })
}

fn delivery_of(flow: &Flow) -> Result<Delivery> {
    match flow.target {
        Endpoint::Files(_) => Ok(flow.open_sink(&Sources::new(Vec::new(), false, Vec::new()))?.traits().delivery),
        Endpoint::Database { .. } => Ok(Delivery::Typed),
    }
}

impl Diff {
    fn checked(&self) -> Result<Diff> {
        let mut diff = self.clone();
        if diff.reading.sources.iter().all(Endpoint::is_standard_stream) {
            return Err(Error::new("only one side can be standard input").fix("put the other in a file"));
        }
        let is_whole = |out: &&Endpoint| out.has_wildcard() || matches!(out, Endpoint::Database { table: None, .. });
        if diff.out.as_ref().filter(is_whole).is_some() {
            return Err(Error::new("--out needs one file or table").fix("name it, as in delta.csv or shop#delta"));
        }
        // The delta is written once both sides are closed, so its connection is not among these.
        let connections = diff.reading.sources.iter_mut().filter_map(|endpoint| match endpoint {
            Endpoint::Database { connection, .. } => Some(&mut **connection),
            Endpoint::Files(_) => None,
        });
        Connection::divide_caps(&mut connections.collect::<Vec<_>>())?;
        Ok(diff)
    }

    fn writing_to(&self, out: Endpoint) -> Flow {
        Flow {
            target_files: self.out_files.clone(),
            mode: Mode::Replace,
            allow_empty: true,
            jobs: self.jobs,
            memory: self.memory,
            ..Flow::new(Reading::default(), out)
        }
    }

    /// The flags go to each side that they can mean something for.
    fn reading_of(&self, side: usize) -> Reading {
        let (ours, theirs) = (&self.reading.sources[side], &self.reading.sources[1 - side]);
        let mut reading = Reading { sources: vec![ours.clone()], ..self.reading.clone() };
        let takes_query = |endpoint: &Endpoint| matches!(endpoint, Endpoint::Database { table: None, .. });
        reading.query.take_if(|_| !takes_query(ours) && takes_query(theirs));
        if let Endpoint::Files(location) = ours {
            let needs_format = matches!(theirs, Endpoint::Files(other) if !other.has_known_format());
            reading.files.kind.take_if(|_| needs_format && location.has_known_format());
            let format = FileKind::of_path(&location.path, reading.files.kind).map(|kind| kind.format);
            reading.files.date_format.take_if(|_| matches!(format, Some(Format::Parquet | Format::Arrow)));
        }
        if let Some(Endpoint::Files(out)) = &self.out {
            reading.files.target = Some(out.path.clone());
        }
        reading
    }

    fn open(&self, side: usize) -> Result<Operand> {
        let endpoint = &self.reading.sources[side];
        if side == 0 && self.missing_ok && is_missing(endpoint)? {
            return Ok(Operand::empty());
        }
        let chunk_bytes = self.writing_to(endpoint.clone()).chunk_bytes();
        let read = ReadOptions { jobs: self.jobs, chunk_bytes, limit: None, keep_raw: false };
        let opened = self.reading_of(side).open(false, &read).map_err(|error| match error.kind() {
            rowlift_core::ErrorKind::Missing if side == 0 => Error::of(error.kind(), error.message())
                .fix("check the name; if there is no old side yet, --missing-ok takes it as empty"),
            _ => error,
        });
        let Sources { mut all, many, .. } = opened?;
        match all.pop().filter(|_| !many) {
            Some(source) => Ok(Operand { source, is_file: endpoint.connection().is_none() }),
            None => Err(Error::new("each side must be a single table").fix("name it, as in shop#orders")),
        }
    }

    fn compare(
        &self,
        operands: &mut [Operand; 2],
        delivery: Option<Delivery>,
        thorough: bool,
        progress: &Progress,
    ) -> Result<(DiffSummary, Option<Box<dyn Source>>)> {
        let tables = operands.each_ref().map(|operand| operand.source.table());
        let stated = self.reading.check_stated_names(&tables, &[]);
        stated.map_err(|error| if thorough { error } else { error.with_kind(ErrorKind::Misguess) })?;
        progress.begin("comparing");
        progress.update(|state| (state.rows, state.done) = (0, None));
        let weights = operands.each_ref().map(|operand| operand.source.weight().filter(|&weight| weight > 0));
        let advance = |side: usize, rows: usize, weight: u64| {
            progress.update(|state| {
                let share = weights[side].map(|whole| weight as f64 / whole as f64 / 2.0);
                state.rows += rows as u64;
                state.done = share.map(|share| (state.done.unwrap_or(0.0) + share).min(1.0));
            })
        };
        let comparison = Comparison {
            key: &self.key,
            ignore: &self.ignore,
            wanted: Change::ALL.map(|change| self.only.is_empty() || self.only.contains(&change)),
            stated: &|table| self.reading.stated_columns(table),
            budget: Budget { jobs: self.jobs, memory: self.memory },
            thorough,
            progress: &advance,
        };
        let found = comparison.run(operands)?;
        let mut summary =
            DiffSummary { read: found.read, changes: found.changes, key: found.key(), ..Default::default() };
        if delivery.is_none() && self.sample > 0 && summary.has_differences() {
            summary.sample = found.sample(self.sample)?;
        }
        progress.begin("gathering the changes");
        Ok((summary, delivery.map(|delivery| found.into_delta(delivery)).transpose()?))
    }
}

fn is_missing(endpoint: &Endpoint) -> Result<bool> {
    Ok(match endpoint {
        Endpoint::Files(location) if location.is_standard_stream() || location.remote.is_some() => false,
        Endpoint::Files(location) => {
            let matches = glob::glob(&location.path.to_string_lossy()).into_iter().flatten();
            matches!(location.path.try_exists(), Ok(false)) && matches.count() == 0
        }
        Endpoint::Database { connection, .. } if connection.is_embedded && connection.file().is_none() => true,
        Endpoint::Database { connection, table: Some(table), .. } => {
            rowlift_databases::list_tables(connection, table)?.is_empty()
        }
        Endpoint::Database { .. } => false,
    })
}
