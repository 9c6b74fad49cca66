//! Collects a log's changes, cell by cell, into pieces.

use std::sync::Arc;

use rowlift_core::change_log::{ChangedRows, End, Piece, RowChange, TableChange};
use rowlift_core::values::{Builder, Unfit};
use rowlift_core::{Column, Misfit, Places, Result};

use crate::source::finish_batch;

#[derive(Default)]
pub struct Gather {
    tables: Vec<Rows>,
    /// The tables that have unfinished rows.
    touched: Vec<usize>,
    finished: Vec<(usize, TableChange)>,
    time: Option<i64>,
}

/// One table's unfinished rows. After [`Gather::row`], every builder must get one cell.
#[derive(Default)]
pub struct Rows {
    pub builders: Vec<Builder>,
    label: Arc<str>,
    columns: Vec<Column>,
    changes: ChangedRows,
}

impl Rows {
    /// Gives the row a cell that stands for "as before".
    pub fn omit(&mut self, column: usize) {
        self.changes.omitted.push((self.changes.kinds.len() - 1, column));
        self.builders[column].push_null();
    }

    /// Gives the row a cell whose value does not fit its type.
    pub fn misfit(&mut self, column: usize, value: &[u8], cause: Unfit) {
        self.changes.batch.misfits.push(Misfit::cell(self.changes.kinds.len() - 1, column, value, cause));
        self.builders[column].push_null();
    }

    fn finish(&mut self) -> Result<ChangedRows> {
        let (changes, builders) = (std::mem::take(&mut self.changes), std::mem::take(&mut self.builders));
        let (rows, places) = (changes.kinds.len(), Places::unordered(self.label.clone()));
        Ok(ChangedRows {
            batch: finish_batch(builders, &self.columns, rows, places, changes.batch.misfits)?,
            ..changes
        })
    }
}

impl Gather {
    /// Says what a table is called in messages, and in which types its cells come.
    pub fn settle(&mut self, table: usize, label: Arc<str>, columns: &[Column]) {
        self.tables.resize_with(self.tables.len().max(table + 1), Rows::default);
        self.tables[table] = Rows { label, columns: columns.into(), ..Rows::default() };
    }

    /// Starts a transaction that was committed at this time, in microseconds since 1970. A log that knows no times
    /// does not call it.
    pub fn begin(&mut self, time: i64) {
        self.time = Some(self.time.map_or(time, |before| time.max(before + 1)));
    }

    /// The time that the latest transaction was given.
    pub fn time(&self) -> Option<i64> {
        self.time
    }

    pub fn row(&mut self, table: usize, kind: RowChange) -> &mut Rows {
        let rows = &mut self.tables[table];
        if rows.changes.kinds.is_empty() {
            self.touched.push(table);
            rows.builders = rows.columns.iter().map(|column| Builder::new(&column.ty, 0)).collect();
        }
        rows.changes.kinds.push(kind);
        rows.changes.times.extend(self.time);
        rows
    }

    pub fn clear(&mut self, table: usize) -> Result<()> {
        self.finish_rows()?;
        self.finished.push((table, TableChange::Clear));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.touched.is_empty() && self.finished.is_empty()
    }

    /// All that was gathered since the last piece.
    pub fn piece(&mut self, end: End) -> Result<Piece> {
        self.finish_rows()?;
        Ok(Piece { changes: std::mem::take(&mut self.finished), end })
    }

    fn finish_rows(&mut self) -> Result<()> {
        for table in self.touched.drain(..) {
            self.finished.push((table, TableChange::Rows(self.tables[table].finish()?)));
        }
        Ok(())
    }
}
