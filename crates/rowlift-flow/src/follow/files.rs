//! Writes changes to files, a folder or standard output. Each commit is a run of its own, from a spool.

use std::io::BufWriter;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use rowlift_core::change_log::{ChangedRows, Piece, RowChange, TableChange};
use rowlift_core::{
    At, Batch, Changes, Chunk, Chunks, Column, Error, Fault, Mode, Part, Places, Result, Source, Table, Type, Wishes,
    arrow_schema,
};
use rowlift_delta::OP_COLUMN;
use rowlift_transform::{Sql, SqlOptions};
use tempfile::NamedTempFile;

use super::row_by_row::SharedLog;
use super::run::{HELD_REJECTS, Target};
use crate::copy::run_once;
use crate::delta::Delta;
use crate::fitting::Fitting;
use crate::rejects::RejectsFile;
use crate::sources::Sources;
use crate::tracking::Tracker;
use crate::{Flow, Progress, Summary};

const PLACE: &str = "a temporary file (TMPDIR names its folder)";

pub struct Files {
    /// What each commit runs.
    flow: Flow,
    many: bool,
    applies_deletes: bool,
    /// With `_op` as the first column.
    tables: Vec<Table>,
    spools: Vec<Option<StreamWriter<BufWriter<NamedTempFile>>>>,
    counts: Changes,
    rejects: Vec<Fault>,
    rejected: u64,
}

/// A first load's rows as the start of a stream of changes.
pub fn as_inserts(source: Box<dyn Source>, flow: &Flow) -> Result<Box<dyn Source>> {
    let options = SqlOptions::plain(flow.jobs, flow.memory / 3);
    Sql::new(&format!("SELECT 'insert' AS \"{OP_COLUMN}\", * FROM src"), &options)?.over(source, Vec::new())
}

impl Files {
    pub fn open(flow: &Flow, log: &SharedLog, many: bool, applies_deletes: bool) -> Result<Self> {
        let mut flow = flow.clone();
        let traits =
            Flow { dry_run: true, ..flow.clone() }.open_sink(&Sources::new(Vec::new(), many, Vec::new()))?.traits();
        let (mut log, mut tables) = (log.lock(), Vec::new());
        for (index, logged) in log.tables().iter().enumerate() {
            let columns = flow.reading.stated_columns(&logged.table);
            let mut table = log.settle(index, &Wishes { delivery: traits.delivery, columns, ..Wishes::default() })?;
            table.columns.insert(0, Column::new(OP_COLUMN, Type::Text));
            table.columns.iter_mut().for_each(|column| column.nullable = true);
            tables.push(table);
        }
        let applies_deletes = applies_deletes || !flow.mode.is_keyed();
        (flow.changes, flow.mode) =
            (flow.mode.is_keyed(), if flow.mode == Mode::Mirror { Mode::Upsert } else { flow.mode });
        flow.scope = None;
        let spools = tables.iter().map(|_| None).collect();
        Ok(Self {
            flow,
            many,
            applies_deletes,
            tables,
            spools,
            counts: Changes::default(),
            rejects: Vec::new(),
            rejected: 0,
        })
    }

    fn write_rejects(&mut self) -> Result<()> {
        self.rejected += self.rejects.len() as u64;
        RejectsFile::add(&self.flow, std::mem::take(&mut self.rejects), self.counts.inserted + self.counts.updated)
    }

    fn spool(&mut self, index: usize, ChangedRows { mut batch, kinds, .. }: ChangedRows) -> Result<()> {
        let table = &self.tables[index];
        let word = |kind: &RowChange| match kind {
            RowChange::Insert | RowChange::Moved => "insert",
            RowChange::Update => "update",
            RowChange::Delete => "delete",
        };
        batch.columns.insert(0, Arc::new(StringArray::from_iter_values(kinds.iter().map(word))) as ArrayRef);
        for mut misfit in std::mem::take(&mut batch.misfits) {
            misfit.cell.iter_mut().for_each(|(position, _)| *position += 1);
            batch.dropped.push(Fault::new(
                table,
                &batch,
                &misfit,
                misfit.cell.as_ref().map(|(position, _)| &table.columns[*position]),
            ));
            batch.misfits.push(misfit);
        }
        self.rejects.extend(Fitting::take_dropped(&mut batch, &self.flow)?);
        let counts = |row: &usize| {
            (self.applies_deletes || kinds[*row] != RowChange::Delete)
                && batch.misfits.iter().all(|misfit| misfit.row != *row)
        };
        let rows: Vec<usize> = (0..batch.rows).filter(counts).collect();
        for &row in &rows {
            *match kinds[row] {
                RowChange::Insert | RowChange::Moved => &mut self.counts.inserted,
                RowChange::Update => &mut self.counts.updated,
                RowChange::Delete => &mut self.counts.deleted,
            } += 1;
        }
        let schema = arrow_schema(&table.columns);
        let writer = match &mut self.spools[index] {
            _ if rows.is_empty() => return Ok(()),
            Some(writer) => writer,
            none => none.insert(StreamWriter::try_new_buffered(NamedTempFile::new().at(PLACE)?, &schema).at(PLACE)?),
        };
        writer.write(&batch.select(&rows)?.to_arrow(&schema)?).at(PLACE)
    }
}

impl Target for Files {
    fn write(&mut self, piece: Piece) -> Result<()> {
        piece.changes.into_iter().try_for_each(|(table, change)| match change {
            TableChange::Rows(rows) => self.spool(table, rows),
            TableChange::Clear => Err(Error::new("a truncation has reached a file unresolved")),
        })?;
        if self.rejects.len() > HELD_REJECTS { self.write_rejects() } else { Ok(()) }
    }

    fn commit(&mut self, tracker: &mut Tracker, position: String) -> Result<Summary> {
        self.write_rejects()?;
        let (counts, rejected) = (std::mem::take(&mut self.counts), std::mem::take(&mut self.rejected));
        let mut spooled = Vec::new();
        for (table, writer) in
            self.tables.iter().zip(&mut self.spools).filter_map(|(table, spool)| Some((table, spool.take()?)))
        {
            let file = writer.into_inner().at(PLACE)?.into_inner().map_err(|error| error.into_error()).at(PLACE)?;
            spooled.push(Spooled { table: table.clone(), file: Arc::new(file) });
        }
        if spooled.is_empty() {
            return tracker.store_alone(position).map(|()| Summary { rejected, ..Summary::default() });
        }
        let summary = run_once(&self.flow, &Progress::default(), &mut |flow| {
            let source = |spooled: &Spooled| match Box::new(spooled.clone()) {
                source if flow.changes => Delta::over(source, flow.mode),
                source => Ok(source as _),
            };
            let mut sources = Sources::new(spooled.iter().map(source).collect::<Result<_>>()?, self.many, Vec::new());
            sources.own_columns.extend(flow.reading.types.iter().map(|(name, _)| name.clone()));
            Ok(Sources { tracker: Some(tracker.at(position.clone())), ..sources })
        })?;
        tracker.advance(position, &[]);
        self.flow.target_files.no_header |= self.flow.target.is_standard_stream();
        let changes = if self.flow.changes { summary.changes } else { counts };
        Ok(Summary { changes, rejected: summary.rejected + rejected, ..summary })
    }

    fn finish(self: Box<Self>, outcome: Result<()>) -> Result<()> {
        outcome
    }
}

#[derive(Clone)]
struct Spooled {
    table: Table,
    file: Arc<NamedTempFile>,
}

impl Source for Spooled {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, _: &Wishes) -> Result<Table> {
        Ok(self.table())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let batches = StreamReader::try_new_buffered(self.file.reopen().at(PLACE)?, None).at(PLACE)?;
        let places = Places::unordered(format!("a change of {}", self.table.name.name).into());
        Ok(Box::new(batches.map(move |batch| Ok(Box::new(Batch::from_arrow(&batch.at(PLACE)?, places.clone())) as _))))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        None
    }
}
