//! The inserts, updates and deletes that lead from one set of rows to another.

mod columns;
mod decide;
mod delta;
mod sample;

use rowlift_core::values::Unfit;
use rowlift_core::{Batch, Changes, Column, Error, Misfit, Result, Source, Table};

use self::columns::Columns;
pub use self::delta::OP_COLUMN;
pub use self::sample::{Sample, SampleRow};
use crate::Budget;
use crate::digest::Seeds;
use crate::passes::{self, Again, ByChunk};
use crate::store::{Entries, Marks, Position, Spool, Spooled};

const OLD: usize = 0;
const NEW: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert,
    Update,
    Delete,
}

impl Change {
    pub const ALL: [Change; 3] = [Change::Insert, Change::Update, Change::Delete];

    pub fn name(self) -> &'static str {
        ["insert", "update", "delete"][self as usize]
    }

    pub fn count_in(self, changes: &Changes) -> u64 {
        [changes.inserted, changes.updated, changes.deleted][self as usize]
    }
}

/// For each [`Change`], whether it is wanted.
pub type Kinds = [bool; 3];

/// One side of a comparison.
pub struct Operand {
    pub source: Box<dyn Source>,
    /// Its chunks come out the same each time, so they are read again and need no spool.
    pub is_file: bool,
}

impl Operand {
    /// No rows, in whatever columns the other side has.
    pub fn empty() -> Self {
        Self::without_rows(Table::default())
    }

    fn without_rows(table: Table) -> Self {
        Self {
            source: Box::new(Spooled { table: Table { guessed: false, ..table }, batches: Vec::new() }),
            is_file: true,
        }
    }

    /// Absent for what comes through a pipe.
    fn versions(&self) -> Result<Option<Vec<String>>> {
        let parts = if self.is_file { self.source.parts()? } else { Vec::new() };
        parts.iter().map(|part| Ok(self.source.version(part)?.map(|version| version.tag))).collect()
    }
}

pub struct Comparison<'a> {
    /// Without one, a primary key serves. Without that, the sides are bags of rows.
    pub key: &'a [String],
    pub ignore: &'a [String],
    pub wanted: Kinds,
    /// For each of a table's columns, what the user said it is.
    pub stated: &'a (dyn Fn(&Table) -> Vec<Option<Column>> + Sync),
    pub budget: Budget,
    /// The sources have been surveyed, so no [`Misguess`](rowlift_core::ErrorKind::Misguess) is left.
    pub thorough: bool,
    /// Hears of each batch: its side, its rows and its weight.
    pub progress: &'a (dyn Fn(usize, usize, u64) + Sync),
}

/// What a comparison found. The rows themselves are fetched on demand.
pub struct Difference<'a> {
    /// Only the wanted kinds are counted.
    pub changes: Changes,
    /// From both sides.
    pub read: u64,
    comparison: &'a Comparison<'a>,
    operands: &'a mut [Operand; 2],
    columns: Columns,
    sides: [Scanned; 2],
    marks: [Marks; 2],
}

struct Scanned {
    counts: Vec<usize>,
    spooled: Option<Spooled>,
    versions: Option<Vec<String>>,
}

impl<'a> Comparison<'a> {
    pub fn run(&'a self, operands: &'a mut [Operand; 2]) -> Result<Difference<'a>> {
        for (side, other) in [(OLD, NEW), (NEW, OLD)] {
            if operands[side].source.table().columns.is_empty() {
                operands[side] = Operand::without_rows(operands[other].source.table());
            }
        }
        for operand in operands.iter_mut() {
            // A pipe is cut into chunks as its bytes come, and in one way only once all have come.
            if operand.versions()?.is_none() {
                operand.source.survey()?;
            }
        }
        let columns = self.settle(operands)?;
        let (entries, seeds) = (Entries::new(self.budget), (Seeds::random(), Seeds::random()));
        let scan = |side: usize| self.scan(side, &operands[side], &columns, &entries, &seeds);
        let sides = [scan(OLD)?, scan(NEW)?];
        let marks = sides.each_ref().map(|side| Marks::new(side.counts.len(), self.budget.memory));
        let (changes, conflict) = decide::all(entries, !columns.key[NEW].is_empty(), self.wanted, &marks)?;
        let read = sides.iter().flat_map(|side| &side.counts).sum::<usize>() as u64;
        let difference = Difference { changes, read, comparison: self, operands, columns, sides, marks };
        match conflict {
            Some(rows) => Err(difference.duplicate_error(rows)?),
            None => Ok(difference),
        }
    }

    fn scan(
        &self,
        side: usize,
        operand: &Operand,
        columns: &Columns,
        entries: &Entries<4>,
        (key_seeds, value_seeds): &(Seeds<2>, Seeds<1>),
    ) -> Result<Scanned> {
        let (table, key, values) = (&columns.tables[side], &columns.key[side], &columns.values[side]);
        // In a bag, a row is known by all of its values.
        let (identity, rest) = if key.is_empty() { (values, key) } else { (key, values) };
        let (versions, spool, kept) = (operand.versions()?, Spool::new(self.budget.memory / 16), ByChunk::new());
        let counts = passes::scan(&*operand.source, table, self.budget.jobs, |chunk, batch, weight| {
            refuse_null_keys(table, batch, key.iter().map(|(position, _)| *position))?;
            let digests = key_seeds.digest(batch, identity)?.into_iter().zip(value_seeds.digest(batch, rest)?);
            let first = Position::new(side == NEW, chunk, 0).0;
            entries
                .add(digests.zip(first..).map(|(([high, low], [values]), position)| [high, low, position, values]))?;
            if !operand.is_file {
                kept.put(chunk, spool.keep(batch)?);
            }
            (self.progress)(side, batch.rows, weight);
            Ok(())
        })?;
        let spooled = (!operand.is_file).then(|| Spooled { table: table.clone(), batches: kept.into_vec() });
        Ok(Scanned { counts, spooled, versions })
    }
}

fn refuse_null_keys(table: &Table, batch: &Batch, key: impl Iterator<Item = usize>) -> Result<()> {
    let first_null = |position: usize| {
        let nulls = batch.columns[position].nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some((nulls.iter().position(|is_valid| !is_valid)?, position))
    };
    match key.filter_map(first_null).min() {
        Some((row, column)) => Err(passes::misfit_error(table, batch, &Misfit::cell(row, column, b"", Unfit::NullKey))),
        None => Ok(()),
    }
}

impl Difference<'_> {
    /// The names of the key's columns. There are none if the sides were compared as bags.
    pub fn key(&self) -> Vec<String> {
        self.columns.key[NEW]
            .iter()
            .map(|(position, _)| self.columns.tables[NEW].columns[*position].name.clone())
            .collect()
    }

    fn again(&self, side: usize) -> Again<'_> {
        let Scanned { counts, spooled, .. } = &self.sides[side];
        let source = spooled.as_ref().map_or(&*self.operands[side].source, |spooled| spooled);
        Again { source, table: &self.columns.tables[side], counts }
    }

    /// Rows that were read again must be the ones that were compared.
    fn check_unchanged(&self) -> Result<()> {
        for side in [OLD, NEW] {
            if self.operands[side].versions()? != self.sides[side].versions {
                return Err(passes::changed_meanwhile(&self.columns.tables[side]));
            }
        }
        Ok(())
    }

    fn duplicate_error(&self, (later, first): (Position, Position)) -> Result<Error> {
        let side = usize::from(later.is_new());
        let rows = self.again(side).fetch(&[later, first])?;
        let key: Vec<usize> = self.columns.key[side].iter().map(|(position, _)| *position).collect();
        let error = passes::duplicate_key(&self.columns.tables[side], &key, &rows[0], &rows[1].places.describe(0));
        Ok(error.at(rows[0].places.describe(0)))
    }
}
