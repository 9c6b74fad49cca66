//! A script's output as a source. Like a JSON file's, its columns are guessed from the first rows.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Error, ErrorKind, InOrder, Part, ReadOptions, Result, Source, Table, Type, Version,
    Wishes,
};
use rowlift_files::JsonRows;

use super::{Known, LineSource, Lines, PendingLines, kept};

pub struct Columns<L> {
    lines: L,
    read: ReadOptions,
    findings: Findings,
    is_complete: bool,
    /// For each column, the input's column whose type it has.
    kept: Vec<Option<Column>>,
}

/// What some of the output has shown.
#[derive(Default)]
struct Findings {
    rows: JsonRows,
    /// The input's columns that a value has not fitted.
    outgrown: HashSet<String>,
}

impl Findings {
    fn of(lines: Lines, known: &Known) -> Result<Self> {
        let mut rows = JsonRows::seen_in(lines.text.clone())?;
        let (columns, mut outgrown) = (rows.columns(), HashSet::new());
        if !known.keepable.is_empty() {
            let wishes =
                Wishes { columns: columns.iter().map(|column| Some(as_json(column))).collect(), ..Wishes::default() };
            rows.settle(&wishes, true)?;
            for (cells, column) in rows.decode(lines.text)?.columns.iter().zip(columns) {
                let old = known.keepable.iter().find(|old| old.name == column.name);
                outgrown.extend(old.filter(|old| kept::restore(cells, old).is_none()).map(|_| column.name));
            }
        }
        Ok(Self { rows, outgrown })
    }

    fn merge(&mut self, other: Findings) -> Result<()> {
        self.outgrown.extend(other.outgrown);
        self.rows.merge(other.rows)
    }
}

fn as_json(column: &Column) -> Column {
    Column::new(&column.name, Type::Json)
}

fn misguess() -> Error {
    Error::of(ErrorKind::Misguess, "the rows were not the same when they were read again")
        .fix("run again when the source is at rest, with a program that gives the same columns each time")
}

impl<L: LineSource> Columns<L> {
    pub fn open(lines: L, read: ReadOptions) -> Result<Self> {
        let mut columns = Self { lines, read, findings: Findings::default(), is_complete: false, kept: Vec::new() };
        columns.look(1, 1)?;
        Ok(columns)
    }

    /// Reads until it has seen `enough` rows. A wrong guess of the source below is put right on the way.
    fn look(&mut self, enough: u64, workers: usize) -> Result<()> {
        (self.findings, self.is_complete) = match self.observe(enough, workers) {
            Err(error) if error.kind() == ErrorKind::Misguess => {
                self.lines.survey()?;
                self.observe(enough, workers)?
            }
            outcome => outcome?,
        };
        Ok(())
    }

    /// Also tells whether that was all.
    fn observe(&self, enough: u64, workers: usize) -> Result<(Findings, bool)> {
        // Findings are merged in the input's order, so that columns come in the same order for any count of jobs.
        let (merged, rows) = (InOrder::new(Findings::default(), 64), AtomicU64::new(0));
        let work = |feed: &mut Feed<PendingLines>| {
            while let Some((sequence, pending)) = feed.take()? {
                let lines = (pending.make)()?;
                let count = (lines.batch.rows - lines.batch.misfits.len()) as u64;
                merged.push(sequence, Findings::of(lines, self.lines.known())?, 1, Findings::merge)?;
                if rows.fetch_add(count, Ordering::Relaxed) + count >= enough {
                    feed.stop();
                }
            }
            Ok(())
        };
        let parts = self.lines.parts()?;
        let shape = Shape { parts: parts.len(), workers, open_parts: 1 };
        pump::run(shape, &|part| self.lines.open(&parts[part]), &work, &|| merged.abandon())?;
        Ok((merged.into_consumer(), rows.into_inner() < enough))
    }

    fn keepable(&self, column: &Column) -> Option<&Column> {
        let old = self.lines.known().keepable.iter().find(|old| old.name == column.name);
        old.filter(|old| !self.findings.outgrown.contains(&old.name))
    }

    /// Output without rows tells no columns, so it has those of the input, or none.
    fn is_empty(&self) -> bool {
        self.findings.rows.columns().is_empty()
    }

    fn table_of(&self, columns: Vec<Column>) -> Table {
        let Table { name, upper_case, skipped, unnamed, columns: old, .. } = self.lines.known().table.clone();
        let plain = |old: Column| self.keepable(&old).cloned().unwrap_or(Column::new(old.name, old.ty));
        let has_same_names = columns.iter().map(|column| &column.name).eq(old.iter().map(|column| &column.name));
        let columns =
            if self.is_empty() && !self.lines.reshapes() { old.into_iter().map(plain).collect() } else { columns };
        Table { upper_case, skipped, unnamed: unnamed && has_same_names, ..Table::new(name, columns) }
    }

    fn decode(&self, Lines { text, mut batch }: Lines) -> Result<Batch> {
        if self.is_empty() {
            if batch.rows > batch.misfits.len() && !self.is_complete {
                return Err(misguess());
            } else if batch.rows > batch.misfits.len() {
                return Err(Error::new("the rows have no fields")
                    .at(batch.places.origin())
                    .fix("give each at least one"));
            }
            let nulls = |column: &Column| arrow_array::new_null_array(&column.ty.storage(), batch.rows);
            batch.columns = self.table().columns.iter().map(nulls).collect();
            return Ok(batch);
        }
        let decoded = self.findings.rows.decode(text).map_err(|error| match error.kind() {
            ErrorKind::Misguess => misguess(),
            _ => error,
        })?;
        let restore = |(cells, kept): (_, &Option<Column>)| match kept {
            Some(column) => kept::restore(&cells, column).ok_or_else(misguess),
            None => Ok(cells),
        };
        batch.columns = decoded.columns.into_iter().zip(&self.kept).map(restore).collect::<Result<_>>()?;
        batch.misfits.extend(decoded.misfits);
        Ok(batch)
    }
}

impl<L: LineSource> Source for Columns<L> {
    fn table(&self) -> Table {
        let column = |guessed: Column| self.keepable(&guessed).cloned().unwrap_or(guessed);
        self.table_of(self.findings.rows.columns().into_iter().map(column).collect())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let kept = |(position, column): (usize, &Column)| {
            // A file's type was only a guess, so its text is better read as the target's type at once.
            let is_wished = wishes.column(position).is_some_and(|wish| wish.ty != Type::Json);
            self.keepable(column).filter(|old| old.native.is_some() || !is_wished).cloned()
        };
        self.kept = self.findings.rows.columns().iter().enumerate().map(kept).collect();
        let wish = |(position, kept): (usize, &Option<Column>)| {
            kept.as_ref().map(as_json).or(wishes.column(position).cloned())
        };
        let wishes = Wishes { columns: self.kept.iter().enumerate().map(wish).collect(), ..wishes.clone() };
        let guessed = self.findings.rows.settle(&wishes, self.is_complete)?;
        Ok(self.table_of(
            guessed.into_iter().zip(&self.kept).map(|(guessed, kept)| kept.clone().unwrap_or(guessed)).collect(),
        ))
    }

    fn survey(&mut self) -> Result<()> {
        if !self.is_complete {
            self.look(self.read.limit.unwrap_or(u64::MAX), self.read.jobs)?;
            self.is_complete = true;
        }
        Ok(())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.lines.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let chunks = self.lines.open(part)?;
        Ok(Box::new(
            chunks.map(|pending| Ok(Box::new(LinesChunk { columns: self, pending: pending? }) as Box<dyn Chunk>)),
        ))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        self.lines.version(part)
    }

    fn max_open_parts(&self) -> usize {
        self.lines.max_open_parts()
    }

    fn is_ordered(&self) -> bool {
        self.lines.is_ordered()
    }

    fn weight(&self) -> Option<u64> {
        self.lines.weight()
    }
}

struct LinesChunk<'s, L> {
    columns: &'s Columns<L>,
    pending: PendingLines<'s>,
}

impl<L: LineSource> Chunk for LinesChunk<'_, L> {
    fn weight(&self) -> u64 {
        self.pending.weight
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        self.columns.decode((self.pending.make)()?)
    }
}
