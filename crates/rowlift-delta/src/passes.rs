//! Reads a source once in full, and again for the rows that were marked.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Batch, Chunk, Chunks, Column, Error, Fault, Misfit, Places, Result, Source, Table, interrupt};

use crate::store::{Mark, Marks, Position};

/// Results that threads find in any order, each for a chunk.
pub struct ByChunk<T>(Mutex<BTreeMap<u64, T>>);

impl<T> ByChunk<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn put(&self, chunk: u64, result: T) {
        self.0.lock().insert(chunk, result);
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0.into_inner().into_values().collect()
    }
}

pub fn misfit_error(table: &Table, batch: &Batch, misfit: &Misfit) -> Error {
    let fault = Fault::new(table, batch, misfit, misfit.cell.as_ref().map(|(position, _)| &table.columns[*position]));
    let column = fault.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
    Error::new(fault.sentence()).at(format_args!("{}{column}", fault.place)).fix(fault.fix)
}

/// `id = 4, kind = a` for the first row.
pub fn describe_key(columns: &[Column], key: &[usize], row: &Batch) -> String {
    let cells = row.to_text(columns).swap_remove(0);
    let part =
        |&position: &usize| format!("{} = {}", columns[position].name, cells[position].as_deref().unwrap_or("NULL"));
    key.iter().map(part).collect::<Vec<_>>().join(", ")
}

/// For a row that has the key of the one at the place `first`, and other values.
pub fn duplicate_key(table: &Table, key: &[usize], later: &Batch, first: &str) -> Error {
    let key = describe_key(&table.columns, key, later);
    Error::new(format!("the source has the key {key} more than once, first in {first}"))
        .fix("remove the duplicates, or name the columns that tell the rows apart with --key")
}

/// Shows every batch with its number and weight, and returns the count of rows in each.
pub fn scan(
    source: &dyn Source,
    table: &Table,
    jobs: usize,
    visit: impl Fn(u64, &Batch, u64) -> Result<()> + Sync,
) -> Result<Vec<usize>> {
    let (parts, counts) = (source.parts()?, ByChunk::new());
    let work = |feed: &mut Feed<Box<dyn Chunk>>| {
        while let Some((sequence, chunk)) = feed.take()? {
            let (weight, batch) = (chunk.weight(), chunk.decode()?);
            if let Some(misfit) = batch.misfits.iter().min_by_key(|misfit| misfit.row) {
                return Err(misfit_error(table, &batch, misfit));
            }
            visit(sequence, &batch, weight)?;
            counts.put(sequence, batch.rows);
        }
        Ok(())
    };
    let open_parts = if source.is_ordered() { 1 } else { source.max_open_parts() };
    let shape = Shape { parts: parts.len(), workers: jobs, open_parts };
    pump::run(shape, &|part| source.open(&parts[part]), &work, &|| ())?;
    Ok(counts.into_vec())
}

/// Works on chunks side by side. They are numbered in their order.
pub fn spread<'a, C: Send>(
    jobs: usize,
    chunks: impl Fn() -> Result<Chunks<'a, C>> + Sync + 'a,
    work: impl Fn(u64, C) -> Result<()> + Sync + 'a,
) -> Result<()> {
    let work = move |feed: &mut Feed<C>| {
        while let Some((sequence, chunk)) = feed.take()? {
            work(sequence, chunk)?;
        }
        Ok(())
    };
    pump::run(Shape { parts: 1, workers: jobs, open_parts: 1 }, &move |_| chunks(), &work, &|| ())
}

/// A source that has been scanned, and gives the same chunks again.
#[derive(Clone, Copy)]
pub struct Again<'a> {
    pub source: &'a dyn Source,
    pub table: &'a Table,
    /// What [`scan`] returned.
    pub counts: &'a [usize],
}

pub struct Marked<'a> {
    pub number: usize,
    pub marks: Vec<Mark>,
    chunk: Box<dyn Chunk + 'a>,
    of: Again<'a>,
}

pub fn changed_meanwhile(table: &Table) -> Error {
    Error::new(format!("{} changed while it was being read", table.name)).fix("run again when it is whole")
}

impl<'a> Again<'a> {
    fn chunks(self) -> Result<impl Iterator<Item = Result<Marked<'a>>> + Send + 'a> {
        let open = move |part| self.source.open(&part).unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
        let mut chunks = self.source.parts()?.into_iter().flat_map(open);
        Ok((0..self.counts.len()).map(move |number| {
            let chunk = chunks.next().ok_or_else(|| changed_meanwhile(self.table))??;
            Ok(Marked { number, marks: Vec::new(), chunk, of: self })
        }))
    }

    pub fn with_marks(self, marks: &'a Marks) -> Result<Chunks<'a, Marked<'a>>> {
        Ok(Box::new(self.chunks()?.zip(marks.by_chunk()).map(|(chunk, marks)| Ok(Marked { marks: marks?, ..chunk? }))))
    }

    /// A few rows, each as a batch of its own.
    pub fn fetch(self, positions: &[Position]) -> Result<Vec<Batch>> {
        let mut rows = vec![Batch::default(); positions.len()];
        let needed = positions.iter().map(|position| position.chunk() + 1).max().unwrap_or(0);
        for chunk in self.chunks()?.take(needed) {
            let chunk = interrupt::check().and(chunk)?;
            let number = chunk.number;
            if positions.iter().any(|position| position.chunk() == number) {
                let batch = chunk.decode()?;
                for (row, position) in rows.iter_mut().zip(positions).filter(|(_, at)| at.chunk() == number) {
                    *row = batch.select(&[position.row()])?;
                }
            }
        }
        Ok(rows)
    }
}

impl Marked<'_> {
    pub fn decode(self) -> Result<Batch> {
        checked(self.of.table, self.chunk.decode()?, self.of.counts[self.number])
    }

    /// Only the rows that have a mark, of which each has one.
    pub fn decode_marked(mut self) -> Result<Batch> {
        let wanted: Vec<usize> = self.marks.iter().map(|mark| mark.position.row()).collect();
        if self.chunk.narrow(self.of.counts[self.number], &wanted) {
            let mut batch = self.chunk.decode()?;
            batch.places = Places::unordered(batch.places.origin().into());
            return checked(self.of.table, batch, wanted.len());
        }
        self.decode()?.select(&wanted)
    }
}

fn checked(table: &Table, batch: Batch, rows: usize) -> Result<Batch> {
    match batch.misfits.first() {
        _ if batch.rows != rows => Err(changed_meanwhile(table)),
        Some(misfit) => Err(misfit_error(table, &batch, misfit)),
        None => Ok(batch),
    }
}
