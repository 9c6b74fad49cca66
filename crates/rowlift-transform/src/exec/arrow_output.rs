//! Reads the Arrow stream that a plug-in wrote.

use std::fs::File;

use rowlift_core::values::Conversion;
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Error, Part, ReadOptions, Result, Source, Table, Type, Wishes, interrupt,
};
use rowlift_files::Written;

use super::OUTPUT;
use crate::jq::rows::{Known, Lines};

pub struct ArrowOutput {
    stream: Box<dyn Source>,
    set_aside: Vec<Lines>,
    input: Table,
    /// For each column, the way back to the input's declaration, which Arrow does not carry.
    kept: Vec<Option<Conversion>>,
    settled: Vec<Column>,
}

impl ArrowOutput {
    pub fn open(file: File, set_aside: Vec<Lines>, known: Known, read: &ReadOptions) -> Result<Self> {
        let written = Written::new(OUTPUT, file)?;
        let mut stream = written.arrow_source(read).map_err(|error| {
            Error::new(error.message()).fix("make the plug-in write one Arrow IPC stream, and close it")
        })?;
        let way_back = |new: &Column| {
            let old = known.keepable.iter().find(|old| old.name == new.name)?;
            (old.ty.storage() == new.ty.storage() && is_alike(&old.ty, &new.ty)).then(|| Conversion::new(&new.ty, old))
        };
        let mut kept: Vec<_> = stream.settle(&Wishes::default())?.columns.iter().map(way_back).collect();
        for part in stream.parts()? {
            for chunk in stream.open(&part)? {
                interrupt::check()?;
                for (cells, kept) in chunk?.decode()?.columns.iter().zip(&mut kept) {
                    let mut misfits = Vec::new();
                    kept.take_if(|kept| kept.apply(cells, 0, &mut misfits).is_err() || !misfits.is_empty());
                }
            }
        }
        Ok(Self { stream, set_aside, input: known.table, kept, settled: Vec::new() })
    }

    fn declared(&self, table: Table) -> Table {
        let column =
            |(column, kept): (Column, &Option<Conversion>)| kept.as_ref().map_or(column, |kept| kept.target().clone());
        let columns = table.columns.into_iter().zip(&self.kept).map(column).collect();
        let Table { name, upper_case, skipped, .. } = self.input.clone();
        Table { upper_case, skipped, ..Table::new(name, columns) }
    }
}

/// Types that share a storage and mean different things, such as text and UUID, are not alike.
fn is_alike(old: &Type, new: &Type) -> bool {
    std::mem::discriminant(old) == std::mem::discriminant(new)
}

impl Source for ArrowOutput {
    fn table(&self) -> Table {
        self.declared(self.stream.table())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let table = self.stream.settle(wishes)?;
        // A nested column was JSON when the declarations were compared, and may now stay nested.
        for (column, kept) in table.columns.iter().zip(&mut self.kept) {
            kept.take_if(|_| matches!(column.ty, Type::Nested(_)));
        }
        let table = self.declared(table);
        self.settled = table.columns.clone();
        Ok(table)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.stream.parts()
    }

    /// A stream is one part.
    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let set_aside = self.set_aside.iter().map(|lines| Ok(Piece::SetAside(&lines.batch)));
        let pieces = set_aside.chain(self.stream.open(part)?.map(|chunk| chunk.map(Piece::Written)));
        Ok(Box::new(pieces.map(|piece| Ok(Box::new(OutputChunk { output: self, piece: piece? }) as Box<dyn Chunk>))))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        self.stream.weight()
    }
}

enum Piece<'s> {
    SetAside(&'s Batch),
    Written(Box<dyn Chunk + 's>),
}

struct OutputChunk<'s> {
    output: &'s ArrowOutput,
    piece: Piece<'s>,
}

impl Chunk for OutputChunk<'_> {
    fn weight(&self) -> u64 {
        if let Piece::Written(chunk) = &self.piece { chunk.weight() } else { 0 }
    }

    /// A kept column has the storage that it came in, so it needs no conversion.
    fn decode(self: Box<Self>) -> Result<Batch> {
        match self.piece {
            Piece::Written(chunk) => chunk.decode(),
            Piece::SetAside(batch) => {
                let nulls = |column: &Column| arrow_array::new_null_array(&column.ty.storage(), batch.rows);
                Ok(Batch { columns: self.output.settled.iter().map(nulls).collect(), ..batch.clone() })
            }
        }
    }
}
