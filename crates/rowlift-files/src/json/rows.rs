//! The rules of JSON files, for JSON lines that are made in memory.

use rowlift_core::{Batch, Column, Result, Wishes};

use super::JsonReading;
use super::layout::{Arrangement, Layout};
use crate::read::blocks::Block;
use crate::read::guessed::{Evidence, Reading, Seen, Settled};

/// The columns that some lines have shown, and how to read them.
#[derive(Default)]
pub struct JsonRows {
    reading: JsonReading,
    settled: Settled,
}

fn layout() -> Layout {
    Layout { arrangement: Arrangement::Lines, label: "".into() }
}

fn block(text: Vec<u8>) -> Block {
    Block { text, first_line: 1, offset: 0, is_last: false, weight: 0 }
}

impl JsonRows {
    pub fn seen_in(text: Vec<u8>) -> Result<Self> {
        let (reading, mut evidence) = (JsonReading::default(), Evidence::default());
        reading.observe(&layout(), block(text), &mut evidence)?;
        Ok(Self { reading, settled: Settled { evidence, ..Settled::default() } })
    }

    pub fn merge(&mut self, later: JsonRows) -> Result<()> {
        self.settled.evidence.merge(later.settled.evidence)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.settled.evidence.columns.iter().map(Seen::guessed_column).collect()
    }

    /// `complete` says that all lines were seen.
    pub fn settle(&mut self, wishes: &Wishes, complete: bool) -> Result<Vec<Column>> {
        self.settled.decide(&self.reading, wishes, complete, "the output")?;
        let columns = self.settled.evidence.columns.iter().zip(&self.settled.rules);
        Ok(columns.map(|(seen, rule)| Column::new(&seen.name, rule.ty.clone())).collect())
    }

    /// One row for each line. It fails with `Misguess` on what the lines that were seen did not foretell.
    pub fn decode(&self, text: Vec<u8>) -> Result<Batch> {
        self.reading.decode(&layout(), block(text), &self.settled)
    }
}
