//! Gathers the rows that differ into a table of changes.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, new_null_array};
use rowlift_core::{Batch, Column, Delivery, Error, Places, Result, Source, Table, TableName, Type, Wishes, names};

use super::{Change, Difference, NEW, OLD};
use crate::passes::{self, ByChunk, Marked};
use crate::retype::{common_type, retype};
use crate::store::{Kept, Spool, Spooled};

/// The first column of a delta, which says what each row stands for.
pub const OP_COLUMN: &str = "_op";

impl Difference<'_> {
    /// The inserts and updates in NEW's order, and then the deletes in OLD's, in the form that a target takes.
    pub fn into_delta(mut self, delivery: Delivery) -> Result<Box<dyn Source>> {
        if names::pair(&[OP_COLUMN], &self.columns.tables[NEW].column_names())[0].is_some() {
            return Err(Error::new(format!("NEW has a column {OP_COLUMN}, as the delta needs"))
                .fix("give it another name with rowlift copy --rename, or ask only for the counts with --json"));
        }
        for (side, operand) in self.operands.iter_mut().enumerate().filter(|(_, operand)| operand.is_file) {
            let source = &mut operand.source;
            let wishes = Wishes { delivery, columns: (self.comparison.stated)(&source.table()), ..Wishes::default() };
            self.columns.tables[side] = source.settle(&wishes)?;
        }
        let spool = Spool::new(self.comparison.budget.memory / 8);
        let gather = |side, count: u64| if count == 0 { Ok(Vec::new()) } else { self.gather(side, &spool) };
        let present = gather(NEW, self.changes.inserted + self.changes.updated)?;
        let gone = gather(OLD, self.changes.deleted)?;
        self.check_unchanged()?;

        let (table, name) = (self.delta_table(delivery, &gone)?, TableName::new("delta"));
        let own: Vec<Option<usize>> = (0..table.len() - 1).map(Some).collect();
        let mut batches = Vec::new();
        let mut sides = [(NEW, &own, present), (OLD, &self.columns.partners, gone)];
        // In a bag a changed row is a delete and an insert. Whoever applies them by a key needs them in that order.
        sides.rotate_left(usize::from(self.columns.key[NEW].is_empty()));
        for (side, picks, gathered) in sides {
            let theirs = &self.columns.tables[side].columns;
            let is_alike = *picks == own && theirs.iter().map(|c| &c.ty).eq(table[1..].iter().map(|c| &c.ty));
            for kept in gathered {
                batches.push(if is_alike {
                    kept
                } else {
                    spool.keep(&recast(kept.load()?, theirs, picks, &table[1..])?)?
                });
            }
        }
        let upper_case = self.columns.tables[NEW].upper_case;
        Ok(Box::new(Spooled { table: Table { upper_case, ..Table::new(name, table) }, batches }))
    }

    /// One side's marked rows in its own columns, after the name of their change.
    fn gather(&self, side: usize, spool: &Spool) -> Result<Vec<Kept>> {
        let (again, gathered) = (self.again(side), ByChunk::new());
        let work = |sequence, chunk: Marked| {
            if !chunk.marks.is_empty() {
                let changes = chunk.marks.iter().map(|mark| Change::ALL[mark.action as usize].name());
                let mut columns: Vec<ArrayRef> = vec![Arc::new(StringArray::from_iter_values(changes))];
                let batch = chunk.decode_marked()?;
                columns.extend(batch.columns);
                let places = Places::unordered(batch.places.origin().into());
                gathered.put(sequence, spool.keep(&Batch::new(columns, batch.rows, places))?);
            }
            Ok(())
        };
        passes::spread(self.comparison.budget.jobs, || again.with_marks(&self.marks[side]), work)?;
        Ok(gathered.into_vec())
    }

    /// A column has NEW's type, unless a deleted row needs a wider one.
    fn delta_table(&self, delivery: Delivery, gone: &[Kept]) -> Result<Vec<Column>> {
        let [old, new] = &self.columns.tables;
        let mut columns: Vec<Column> =
            new.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
        let is_new_empty = self.sides[NEW].counts.iter().all(|&rows| rows == 0);
        let partners = |columns: &[Column]| -> Vec<(usize, usize)> {
            let pairs = self.columns.partners.iter().zip(0..).filter_map(|(old, new)| Some(((*old)?, new)));
            pairs.filter(|&(theirs, ours)| old.columns[theirs].ty != columns[ours].ty).collect()
        };
        let mut doubtful = partners(&columns);
        for kept in gone {
            let batch = if doubtful.is_empty() { break } else { kept.load()? };
            doubtful.retain(|&(theirs, ours)| {
                let (from, to) = (&old.columns[theirs].ty, &mut columns[ours]);
                // Text that is read as a value loses its spelling.
                let may_fit = matches!(delivery, Delivery::Typed | Delivery::Nested) && *from != Type::Text;
                let cells = &batch.columns[1 + theirs];
                let fits = cells.null_count() == cells.len() || (may_fit && retype(cells, from, to).is_ok());
                if is_new_empty {
                    to.ty = from.clone();
                } else if !fits {
                    to.ty = common_type(delivery, from, &to.ty);
                }
                fits && !is_new_empty
            });
        }
        columns.insert(0, Column::new(OP_COLUMN, Type::Text));
        Ok(columns)
    }
}

/// Brings gathered rows from their side's columns into the delta's.
fn recast(batch: Batch, theirs: &[Column], picks: &[Option<usize>], ours: &[Column]) -> Result<Batch> {
    let mut columns = vec![batch.columns[0].clone()];
    for (pick, column) in picks.iter().zip(ours) {
        columns.push(match pick.filter(|position| batch.columns[1 + position].null_count() < batch.rows) {
            Some(position) => retype(&batch.columns[1 + position], &theirs[position].ty, column)?,
            None => new_null_array(&column.ty.storage(), batch.rows),
        });
    }
    Ok(Batch { columns, ..batch })
}
