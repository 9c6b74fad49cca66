//! The first few changes of each kind, for people to read.

use rowlift_core::{Batch, Result};

use super::{Change, Difference, NEW, OLD};
use crate::digest::Seeds;
use crate::store::{Mark, Position};

#[derive(Debug, Default)]
pub struct Sample {
    /// The key's columns come first. Ignored ones are left out.
    pub columns: Vec<String>,
    pub key_columns: usize,
    pub rows: Vec<SampleRow>,
}

#[derive(Debug)]
pub struct SampleRow {
    pub change: Change,
    /// The new row, or the one that was deleted.
    pub cells: Vec<Option<String>>,
    /// Each cell that an update changed, as its position and its old value.
    pub replaced: Vec<(usize, Option<String>)>,
}

impl Difference<'_> {
    pub fn sample(&self, of_each_kind: usize) -> Result<Sample> {
        let compared = [OLD, NEW].map(|side| [&self.columns.key[side][..], &self.columns.values[side]].concat());
        let cells = |side: usize, row: &Batch| -> Vec<Option<String>> {
            let all = row.to_text(&self.columns.tables[side].columns).swap_remove(0);
            compared[side].iter().map(|(position, _)| all[*position].clone()).collect()
        };
        let (gone, present) = (self.first_marks(OLD, of_each_kind)?, self.first_marks(NEW, of_each_kind)?);
        let updates = present.iter().filter(|mark| mark.action == Change::Update as u64);
        let old_positions = updates.map(|mark| Position(mark.argument)).chain(gone.iter().map(|mark| mark.position));
        let mut old_rows = self.again(OLD).fetch(&old_positions.collect::<Vec<_>>())?.into_iter();
        let new_rows = self.again(NEW).fetch(&present.iter().map(|mark| mark.position).collect::<Vec<_>>())?;
        self.check_unchanged()?;

        let (seeds, mut rows) = (Seeds::<1>::random(), Vec::new());
        for (mark, new) in present.iter().zip(&new_rows) {
            let (change, mut replaced) = (Change::ALL[mark.action as usize], Vec::new());
            if change == Change::Update
                && let Some(old) = old_rows.next()
            {
                for (index, before) in cells(OLD, &old).into_iter().enumerate() {
                    let digest = |side: usize, row| seeds.digest(row, &compared[side][index..=index]);
                    replaced.extend((digest(OLD, &old)? != digest(NEW, new)?).then_some((index, before)));
                }
            }
            rows.push(SampleRow { change, cells: cells(NEW, new), replaced });
        }
        rows.extend(old_rows.map(|old| SampleRow {
            change: Change::Delete,
            cells: cells(OLD, &old),
            replaced: Vec::new(),
        }));
        let columns = compared[NEW].iter().map(|(at, _)| self.columns.tables[NEW].columns[*at].name.clone()).collect();
        Ok(Sample { columns, key_columns: self.columns.key[NEW].len(), rows })
    }

    fn first_marks(&self, side: usize, of_each_kind: usize) -> Result<Vec<Mark>> {
        let (mut chosen, mut seen) = (Vec::new(), [0; Change::ALL.len()]);
        for marks in self.marks[side].by_chunk().take(self.sides[side].counts.len()) {
            chosen.extend(marks?.into_iter().filter(|mark| {
                seen[mark.action as usize] += 1;
                seen[mark.action as usize] <= of_each_kind
            }));
        }
        Ok(chosen)
    }
}
