//! `--changes`: a source whose column `_op` says what each row stands for.

use rowlift_core::values::{Cells, Unfit, Values};
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Error, Misfit, Mode, Op, Part, Result, Source, Table, Type, Wishes, mapped, names,
};
use rowlift_delta::OP_COLUMN;

pub struct Delta {
    source: Box<dyn Source>,
    /// Of `_op`, which an input without rows may lack.
    position: Option<usize>,
    only_inserts: bool,
}

impl Delta {
    pub fn over(source: Box<dyn Source>, mode: Mode) -> Result<Box<dyn Source>> {
        let table = source.table();
        let position = names::pair(&[OP_COLUMN], &table.column_names())[0];
        if position.is_none() && !table.columns.is_empty() {
            return Err(Error::new(format!("--changes: {} has no column {OP_COLUMN}", table.name))
                .fix("give a delta as `rowlift diff` writes it, or leave the flag out"));
        }
        Ok(Box::new(Self { source, position, only_inserts: mode == Mode::Append }))
    }

    /// A key may come more than once, and a delete need not have the other columns.
    fn without_op(&self, mut table: Table) -> Table {
        self.position.map(|position| table.columns.remove(position));
        table.primary_key.retain(|name| names::loose(name) != OP_COLUMN);
        Table { key_may_repeat: true, ..table }
    }

    fn take_ops(&self, mut batch: Batch) -> Result<Batch> {
        let Some(position) = self.position else { return Ok(batch) };
        let words = batch.columns.remove(position);
        batch.misfits.retain(|misfit| misfit.cell.as_ref().is_none_or(|(column, _)| *column != position));
        batch
            .misfits
            .iter_mut()
            .filter_map(|misfit| misfit.cell.as_mut())
            .for_each(|(column, _)| *column -= usize::from(*column > position));
        let cells = Cells::of(&words);
        for row in 0..batch.rows {
            let word = if let Values::Bytes(words) = cells.values { words.get(row).trim_ascii() } else { b"" };
            let is = |op: &str| word.eq_ignore_ascii_case(op.as_bytes());
            batch.ops.push(if is("delete") { Op::Delete } else { Op::Put });
            let cause = match () {
                _ if is("insert") || (!self.only_inserts && (is("update") || is("delete"))) => continue,
                _ if is("update") || is("delete") => Unfit::other(
                    format!("--mode append cannot {} a row", word.escape_ascii()),
                    "use --mode upsert with --key",
                ),
                _ => Unfit::other(
                    format!("{OP_COLUMN} is \"{}\"", word.escape_ascii()),
                    "write insert, update or delete",
                ),
            };
            batch.misfits.push(Misfit { row, cell: None, cause });
        }
        Ok(batch)
    }
}

impl Source for Delta {
    fn table(&self) -> Table {
        self.without_op(self.source.table())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let mut wishes = wishes.clone();
        if let Some(position) = self.position {
            wishes.columns.resize(wishes.columns.len().max(position), None);
            wishes.columns.insert(position, Some(Column::new(OP_COLUMN, Type::Text)));
        }
        let table = self.source.settle(&wishes)?;
        Ok(self.without_op(table))
    }

    fn survey(&mut self) -> Result<()> {
        self.source.survey()
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.source.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(mapped(self.source.open(part)?, self, Self::take_ops))
    }

    fn max_open_parts(&self) -> usize {
        self.source.max_open_parts()
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        self.source.weight()
    }
}
