//! The modes that go by key, for files. The new rows wait in a spool while they are compared with the old ones, and
//! then the file is written anew from both.

mod decide;
mod layout;
mod matching;
mod rewrite;
mod stage;

use rowlift_core::{
    At, Changes, Column, Load, Plan, PlannedLoad, ReadOptions, Receipt, Refusal, Result, Sink, SinkTraits, Source,
    Stage, Table, TableName, Wishes, WriteOptions,
};
use rowlift_files::Rewritable;

use self::layout::Layout;
use self::stage::SpoolStage;
use crate::Budget;
use crate::store::{Spool, Spooled};

type Filter = dyn Fn(Box<dyn Source>) -> Result<Box<dyn Source>> + Send + Sync;
type Stated = dyn Fn(&Table) -> Vec<Option<Column>> + Send + Sync;

pub struct MergeOptions {
    pub write: WriteOptions,
    /// For the target's old contents.
    pub read: ReadOptions,
    pub budget: Budget,
    /// Leaves of the old contents the rows that [`WriteOptions::scope`] matches.
    pub scope: Box<Filter>,
    /// For each of a table's columns, what the user said it is.
    pub stated: Box<Stated>,
}

/// Wraps a sink that replaces files, and holds their locks from before the old rows are read.
pub struct MergingSink {
    files: Box<dyn Rewritable>,
    options: MergeOptions,
    spool: Spool,
    /// What each target holds, until it is planned.
    found: Vec<Option<Old>>,
    jobs: Vec<Job>,
    /// Those of the new files.
    receipts: Vec<Receipt>,
}

struct Old {
    source: Box<dyn Source>,
    table: Table,
}

struct Job {
    target: String,
    old: Option<Old>,
    staged: Spooled,
    layout: Layout,
}

impl MergingSink {
    pub fn new(files: Box<dyn Rewritable>, options: MergeOptions) -> Self {
        let spool = Spool::new(options.budget.memory / 16);
        Self { files, options, spool, found: Vec::new(), jobs: Vec::new(), receipts: Vec::new() }
    }

    /// In text files, the old cells are read as they are spelled.
    fn wishes(&self) -> Wishes {
        Wishes { delivery: self.files.traits().delivery, ..Wishes::default() }
    }

    fn rows_in_scope(&self, load: usize) -> Result<Option<Old>> {
        let WriteOptions { scope, .. } = &self.options.write;
        if scope.is_none() || !self.options.write.deletes_absent() || self.jobs[load].old.is_none() {
            return Ok(None);
        }
        let Some(all) = self.files.contents(load, &self.options.read)? else { return Ok(None) };
        let mut source = (self.options.scope)(all)?;
        Ok(Some(Old { table: source.settle(&self.wishes())?, source }))
    }
}

impl Sink for MergingSink {
    fn traits(&self) -> SinkTraits {
        self.files.traits()
    }

    fn existing(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        self.files.existing(names)?;
        for load in 0..names.len() {
            let settle = |mut source: Box<dyn Source>| source.settle(&self.wishes()).map(|table| Old { table, source });
            let old = self.files.contents(load, &self.options.read)?.map(settle).transpose()?;
            self.found.push(old);
        }
        let to_fit = |Old { table, .. }: &Old| {
            let columns = table.columns.iter().map(|column| Column { untyped: table.guessed, ..column.clone() });
            Table { columns: columns.collect(), ..table.clone() }
        };
        Ok(self.found.iter().map(|old| old.as_ref().map(to_fit)).collect())
    }

    fn plan(&mut self, loads: Vec<Load>) -> Result<Plan> {
        let (delivery, mode) = (self.traits().delivery, self.options.write.mode);
        let whole = |load: &Load| {
            let table = layout::file_table(load, mode, delivery).at(&load.table.name)?;
            Ok(Load { table, existing: None, keying: None })
        };
        let mut plan = self.files.plan(loads.iter().map(whole).collect::<Result<_>>()?)?;
        for ((load, old), planned) in loads.iter().zip(std::mem::take(&mut self.found)).zip(&mut plan.loads) {
            let file = std::mem::take(&mut planned.columns);
            let layout = Layout::new(load, old.as_ref(), file, delivery, &self.options)?;
            let (columns, key) = (layout.incoming.clone(), layout.key.clone());
            let staged = Spooled { table: Table::new(load.table.name.clone(), columns.clone()), batches: Vec::new() };
            *planned = PlannedLoad { creates: old.is_none(), columns, key, target: planned.target.clone(), ..*planned };
            self.jobs.push(Job { target: planned.target.clone(), old, staged, layout });
        }
        Ok(plan)
    }

    fn stage(&mut self, load: usize) -> Result<Box<dyn Stage + '_>> {
        Ok(Box::new(SpoolStage::new(&self.spool, &mut self.jobs[load].staged.batches)))
    }

    fn apply(&mut self, receipts: &[Receipt], refused: &mut dyn FnMut(Refusal) -> Result<()>) -> Result<Vec<Changes>> {
        let mut all = Vec::new();
        for (load, receipt) in receipts.iter().enumerate() {
            let (job, in_scope) = (&self.jobs[load], self.rows_in_scope(load)?);
            let matched = job.match_rows(in_scope, receipt, &self.options, refused)?;
            let Changes { inserted, updated, deleted, .. } = matched.changes;
            let is_as_it_was = job.old.is_some() && inserted + updated + deleted == 0 && !job.layout.adds_columns();
            if is_as_it_was || self.options.write.dry_run {
                self.files.leave_untouched(load);
                self.receipts.push(Receipt::default());
            } else {
                self.receipts.push(job.rewrite(&matched, self.files.stage(load)?, self.options.budget)?);
            }
            all.push(matched.changes);
        }
        Ok(all)
    }

    fn publish(&mut self, _: Vec<Receipt>) -> Result<()> {
        // Not every system lets an open file be replaced.
        self.jobs.clear();
        self.files.publish(std::mem::take(&mut self.receipts))
    }
}
