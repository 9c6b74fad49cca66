//! Writes the new file: the old rows in their order, changed as they are marked, and then the new keys.
//!
//! The rows that patch old ones come in the source's order. So they are first dealt into groups, each for a stretch of
//! the old file and small enough to hold while that stretch passes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, TimestampMicrosecondArray, UInt32Array, UInt64Array, new_null_array};
use arrow_select::concat::concat;
use arrow_select::interleave::interleave;
use arrow_select::take::take;
use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Batch, Chunks, Places, Receipt, Result, Stage, Type};

use super::Job;
use super::decide::Action;
use super::matching::Matched;
use crate::Budget;
use crate::passes::{self, Again, Marked};
use crate::retype::retype;
use crate::store::{Kept, Mark, Position, Spool};

/// The new cells for a stretch of the old file.
#[derive(Default)]
struct Patches {
    /// One for each updated column.
    columns: Vec<ArrayRef>,
    /// Each old position with its row in `columns`, sorted.
    rows: Vec<(u64, usize)>,
}

enum Piece<'a> {
    Old(Marked<'a>, Arc<Patches>),
    New(Marked<'a>),
}

impl Patches {
    /// The last column of each batch has the old positions.
    fn load(group: &[Kept]) -> Result<Self> {
        let batches = group.iter().map(Kept::load).collect::<Result<Vec<_>>>()?;
        let joined = |at: usize| concat(&batches.iter().map(|batch| &*batch.columns[at]).collect::<Vec<_>>());
        let width = batches.first().map_or(0, |batch| batch.columns.len());
        let mut columns = (0..width).map(joined).collect::<Result<Vec<_>, _>>()?;
        let Some(positions) = columns.pop() else { return Ok(Self::default()) };
        let mut rows: Vec<_> = positions.as_primitive::<UInt64Type>().values().iter().copied().zip(0..).collect();
        rows.sort_unstable();
        Ok(Self { columns, rows })
    }

    fn row_for(&self, old: Position) -> usize {
        self.rows[self.rows.partition_point(|(position, _)| *position < old.0)].1
    }
}

fn rows_of(marks: &[Mark]) -> UInt32Array {
    marks.iter().map(|mark| mark.position.row() as u32).collect()
}

impl Job {
    pub fn rewrite(&self, matched: &Matched, stage: Box<dyn Stage + '_>, budget: Budget) -> Result<Receipt> {
        let group_of = self.group_chunks(&matched.patches, budget.memory / 16);
        let groups = self.deal_patches(matched, &group_of, budget)?;
        let pieces = |_| -> Result<Chunks<Piece>> {
            let old = self.old_again(&matched.old).map(|old| old.with_marks(&matched.old.marks)).transpose()?;
            let (mut held, groups, group_of) = ((usize::MAX, Arc::default()), &groups, &group_of);
            let old = old.into_iter().flatten().map(move |chunk| {
                let chunk = chunk?;
                let group = group_of[chunk.number];
                if held.0 != group {
                    held = (group, Arc::new(Patches::load(&groups[group])?));
                }
                Ok(Piece::Old(chunk, held.1.clone()))
            });
            Ok(Box::new(old.chain(self.new_chunks(matched)?.map(|chunk| chunk.map(Piece::New)))))
        };
        let work = |feed: &mut Feed<Piece>| {
            let mut writer = stage.writer()?;
            while let Some((sequence, piece)) = feed.take()? {
                let batch = match piece {
                    Piece::Old(chunk, patches) => self.changed_rows(chunk, &patches)?,
                    Piece::New(chunk) => self.appended_rows(chunk)?,
                };
                writer.write(sequence, &batch)?;
            }
            writer.finish()
        };
        pump::run(Shape { parts: 1, workers: budget.jobs, open_parts: 1 }, &pieces, &work, &|| stage.abandon())?;
        stage.finish()
    }

    fn new_chunks<'a>(&'a self, matched: &'a Matched) -> Result<Chunks<'a, Marked<'a>>> {
        Again { source: &self.staged, table: &self.staged.table, counts: &matched.new.counts }
            .with_marks(&matched.new.marks)
    }

    /// The group of each old chunk.
    fn group_chunks(&self, patches: &[usize], group_bytes: usize) -> Vec<usize> {
        let (bytes, rows) =
            self.staged.batches.iter().fold((0, 1), |(bytes, rows), kept| (bytes + kept.bytes, rows + kept.rows));
        let group_rows = (group_bytes / (bytes / rows + size_of::<(u64, usize)>())).max(1024);
        let group = |before: &mut usize, count: &usize| Some(std::mem::replace(before, *before + count) / group_rows);
        patches.iter().scan(0, group).collect()
    }

    fn deal_patches(&self, matched: &Matched, group_of: &[usize], budget: Budget) -> Result<Vec<Vec<Kept>>> {
        let (layout, spool) = (&self.layout, Spool::new(budget.memory / 16));
        let groups = Mutex::new(Vec::from_iter((0..=group_of.last().copied().unwrap_or(0)).map(|_| Vec::new())));
        let group = |mark: &Mark| group_of[Position(mark.argument).chunk()];
        let deal = |_, mut chunk: Marked| {
            let mut marks: Vec<Mark> = chunk.marks.drain(..).filter(|mark| Action::Patch.is(mark)).collect();
            let batch = if marks.is_empty() { return Ok(()) } else { chunk.decode()? };
            marks.sort_unstable_by_key(|mark| mark.argument);
            for marks in marks.chunk_by(|a, b| group(a) == group(b)) {
                let rows = rows_of(marks);
                let columns = layout.updated.iter().map(|&index| self.new_cells(&batch, index, &rows));
                let mut columns = columns.collect::<Result<Vec<_>>>()?;
                columns.push(Arc::new(UInt64Array::from_iter_values(marks.iter().map(|mark| mark.argument))));
                let kept = spool.keep(&Batch::new(columns, marks.len(), Places::default()))?;
                groups.lock()[group(&marks[0])].push(kept);
            }
            Ok(())
        };
        passes::spread(budget.jobs, || self.new_chunks(matched), deal)?;
        Ok(groups.into_inner())
    }

    /// Some cells of an incoming column, in the file's type.
    fn new_cells(&self, batch: &Batch, index: usize, rows: &UInt32Array) -> Result<ArrayRef> {
        let layout = &self.layout;
        retype(
            &take(&batch.columns[index], rows, None)?,
            &layout.incoming[index].ty,
            &layout.file[layout.positions[index]],
        )
    }

    /// For versions that begin or end at the marks' times, those times and whether they are current.
    fn version_cells(&self, marks: &[Mark], begin: bool) -> Result<Vec<(usize, ArrayRef)>> {
        let Some([from, to, current]) = self.layout.versions else { return Ok(Vec::new()) };
        let times = TimestampMicrosecondArray::from_iter_values(marks.iter().map(|mark| mark.argument as i64));
        let cells: [(usize, ArrayRef, Type); 2] = [
            (if begin { from } else { to }, Arc::new(times.with_timezone("UTC")), Type::Instant(6)),
            (current, Arc::new(BooleanArray::from(vec![begin; marks.len()])), Type::Boolean),
        ];
        cells.into_iter().map(|(at, cells, ty)| Ok((at, retype(&cells, &ty, &self.layout.file[at])?))).collect()
    }

    fn appended_rows(&self, mut chunk: Marked) -> Result<Batch> {
        let marks: Vec<Mark> = chunk.marks.drain(..).filter(|mark| Action::Append.is(mark)).collect();
        let nulls = self.layout.file.iter().map(|column| new_null_array(&column.ty.storage(), marks.len()));
        let mut appended = Batch::new(nulls.collect(), marks.len(), Places::default());
        if !marks.is_empty() {
            let (batch, rows) = (chunk.decode()?, rows_of(&marks));
            for (index, &position) in self.layout.positions.iter().enumerate() {
                appended.columns[position] = self.new_cells(&batch, index, &rows)?;
            }
            self.version_cells(&marks, true)?.into_iter().for_each(|(at, cells)| appended.columns[at] = cells);
            appended.places = Places::unordered(batch.places.origin().into());
        }
        Ok(appended)
    }

    fn changed_rows(&self, mut chunk: Marked, patches: &Patches) -> Result<Batch> {
        let (layout, marks) = (&self.layout, std::mem::take(&mut chunk.marks));
        let mut batch = layout.widen(&chunk.decode()?);
        for ((cells, had), column) in batch.columns.iter_mut().zip(&layout.old).zip(&layout.file) {
            *cells = retype(cells, &had.ty, column)?;
        }
        let [patched, closed, removed] = [Action::Patch, Action::Close, Action::Remove]
            .map(|action| marks.iter().copied().filter(|mark| action.is(mark)).collect::<Vec<_>>());
        let updated = layout.updated.iter().map(|&index| layout.positions[index]);
        let patch_rows = patched.iter().map(|mark| patches.row_for(mark.position));
        splice(&mut batch, &patched, patch_rows, updated.zip(patches.columns.iter().cloned()).collect())?;
        splice(&mut batch, &closed, 0.., self.version_cells(&closed, false)?)?;
        if removed.is_empty() {
            return Ok(batch);
        }
        let mut removed = removed.iter().map(|mark| mark.position.row()).peekable();
        batch.select(&(0..batch.rows).filter(|row| removed.next_if_eq(row).is_none()).collect::<Vec<_>>())
    }
}

/// In the given columns, replaces the cell of each marked row by that of the next of `sources`.
fn splice(
    batch: &mut Batch,
    marks: &[Mark],
    sources: impl Iterator<Item = usize>,
    columns: Vec<(usize, ArrayRef)>,
) -> Result<()> {
    if !marks.is_empty() {
        let mut picks: Vec<(usize, usize)> = (0..batch.rows).map(|row| (0, row)).collect();
        marks.iter().zip(sources).for_each(|(mark, source)| picks[mark.position.row()] = (1, source));
        for (position, cells) in columns {
            batch.columns[position] = interleave(&[&batch.columns[position] as &dyn Array, &cells], &picks)?;
        }
    }
    Ok(())
}
