//! The source for a query that the engine runs as a whole.
//!
//! It starts hopefully: on guessed types, with sums of 64 bits and hash joins. Where that fails after rows have gone
//! out, the flow starts again with a survey, which runs the query into a spool until it succeeds.

use std::sync::Arc;

use arrow_array::RecordBatch;
use datafusion::common::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use futures_util::StreamExt;
use parking_lot::RwLock;
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Delivery, Error, ErrorKind, Fault, Part, Places, Result, Skipped, Source, Table, Use,
    Wishes, interrupt,
};
use tokio::runtime::Runtime;

use super::errors::{into_engine, lacks_memory};
use super::exact::is_sum_overflow;
use super::plan::{Named, Planned, has_node, scans};
use super::scan::{Bound, Supply};
use super::spool::Spool;
use super::view::{View, delivered, stored};
use super::{Input, Sql};

pub struct Whole {
    sql: Sql,
    names: Vec<String>,
    inputs: Arc<RwLock<Vec<Bound>>>,
    planned: Planned,
    settled: Vec<Column>,
    /// The whole result, after a survey.
    finished: Option<(Spool, Vec<Fault>, Skipped)>,
    runtime: Runtime,
}

/// One execution.
struct Run<'w> {
    whole: &'w Whole,
    stream: SendableRecordBatchStream,
    supply: Arc<Supply>,
    /// No row has come yet, so a hash join that outgrows the memory can give way to one that sorts.
    may_switch: bool,
}

fn plan(sql: &Sql, names: &[String], inputs: &mut [Bound], wide_sums: bool) -> Result<Planned> {
    let named = names.iter().zip(&*inputs).map(|(name, input)| Named {
        name: name.clone(),
        view: &input.view,
        estimated_rows: input.source.estimated_rows(),
    });
    let planned = Planned::new(sql, &named.collect::<Vec<_>>(), wide_sums)?;
    let optimized = planned.state.optimize(&planned.plan).map_err(|error| sql.explain(&error, &planned.tables))?;
    let (scans, repeats) =
        (scans(&optimized), has_node(&optimized, |node| matches!(node, LogicalPlan::RecursiveQuery(_))));
    let needs_all = |node: &LogicalPlan| {
        let has_source = |node: &LogicalPlan| super::plan::scans(node).iter().any(|scan| scan.input == 0);
        let gathers = matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Limit(_));
        gathers && has_source(node)
    };
    if sql.options.is_partial
        && (has_node(&planned.plan, needs_all) || scans.iter().filter(|scan| scan.input == 0).count() > 1)
    {
        return Err(Error::new("the SQL needs all of the source's rows at once, and only the new ones are read")
            .fix("read all of them, and use --mode mirror to write only what has changed"));
    }
    for (index, input) in inputs.iter_mut().enumerate() {
        let own: Vec<_> = scans.iter().filter(|scan| scan.input == index).collect();
        let is_taken = |position: &usize| own.iter().any(|scan| scan.columns.contains(position));
        let positions = 0..input.view.table.columns.len();
        (input.columns, input.is_shared) = (positions.clone().filter(is_taken).collect(), own.len() > 1 || repeats);
        input.settled = input.source.settle(&Wishes {
            delivery: Delivery::Nested,
            engine: None,
            columns: input.view.wishes.clone(),
            uses: positions.map(|position| if is_taken(&position) { Use::AsWished } else { Use::Nothing }).collect(),
            tests: if let [only] = own[..] { only.tests.clone() } else { Vec::new() },
        })?;
    }
    Ok(planned)
}

/// Replaces the inputs' guesses by knowledge.
fn survey(sql: &Sql, inputs: &mut [Bound]) -> Result<()> {
    inputs.iter_mut().try_for_each(|input| {
        input.source.survey()?;
        View::of(&mut *input.source, sql, true).map(|view| input.view = view)
    })
}

impl Whole {
    pub fn open(sql: Sql, source: Box<dyn Source>, others: Vec<Input>) -> Result<Box<dyn Source>> {
        let all = std::iter::once(Input { name: source.table().name.name, source }).chain(others);
        let (names, sources): (Vec<String>, Vec<_>) = all.map(|input| (input.name, input.source)).unzip();
        let bind = |mut source: Box<dyn Source>| {
            let view = View::of(&mut *source, &sql, false)
                .or_else(|_| source.survey().and_then(|()| View::of(&mut *source, &sql, true)))?;
            Ok(Bound { source, view, settled: Table::default(), columns: Vec::new(), is_shared: false })
        };
        let mut inputs = sources.into_iter().map(bind).collect::<Result<Vec<_>>>()?;
        // A column may first appear late in the input.
        let planned = plan(&sql, &names, &mut inputs, false)
            .or_else(|_| survey(&sql, &mut inputs).and_then(|()| plan(&sql, &names, &mut inputs, false)))?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(sql.options.jobs)
            .thread_stack_size(16 << 20)
            .enable_time()
            .build()?;
        let inputs = Arc::new(RwLock::new(inputs));
        Ok(Box::new(Whole { sql, names, inputs, planned, settled: Vec::new(), finished: None, runtime }))
    }

    fn start(&self, hash_joins: bool) -> Result<Run<'_>, DataFusionError> {
        use LogicalPlan::{Aggregate, Distinct, Join, Sort, Subquery};
        let (Planned { state, plan, .. }, options) = (&self.planned, &self.sql.options);
        // Where nothing regroups the rows, the user sees the source's order in the result.
        let keeps_order =
            !has_node(plan, |node| matches!(node, Aggregate(_) | Distinct(_) | Join(_) | Sort(_) | Subquery(_)));
        // Those of an earlier execution may still be reading.
        let spools = self.inputs.write().iter().map(|_| Default::default()).collect();
        let (inputs, jobs, set_aside) = (self.inputs.clone(), options.jobs, options.set_aside);
        let supply = Arc::new(Supply { inputs, spools, jobs, keeps_order, set_aside, left_out: Default::default() });
        let mut state = state.clone();
        let config = state.config_mut();
        config.set_extension(supply.clone());
        config.options_mut().optimizer.prefer_hash_join = hash_joins;
        // With one partition the engine makes no other join than a hash join.
        config.options_mut().execution.target_partitions =
            if keeps_order { 1 } else { jobs.max(if hash_joins { 1 } else { 2 }) };
        let stream = self
            .runtime
            .block_on(async { execute_stream(state.create_physical_plan(plan).await?, state.task_ctx()) })?;
        Ok(Run { whole: self, stream, supply, may_switch: hash_joins })
    }

    fn explain(&self, error: &DataFusionError) -> Error {
        self.sql.explain(error, &self.planned.tables)
    }

    /// Runs the query into a spool. Its error is kept apart, since it tells what to try next.
    fn finish(&self, hash_joins: bool) -> Result<(Spool, Vec<Fault>, Skipped), DataFusionError> {
        let (mut run, mut failure) = (self.start(hash_joins)?, None);
        let spool = Spool::write(&run.stream.schema(), |take| {
            run.by_ref().map_while(|batch| batch.map_err(|error| failure = Some(error)).ok()).try_for_each(take)
        });
        let (faults, skipped) = std::mem::take(&mut *run.supply.left_out.lock());
        failure.map_or_else(|| Ok((spool.map_err(into_engine)?, faults, skipped)), Err)
    }
}

impl Iterator for Run<'_> {
    type Item = Result<RecordBatch, DataFusionError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.whole.runtime.block_on(async {
            loop {
                match tokio::time::timeout(interrupt::POLL, self.stream.next()).await {
                    Ok(next) => return next,
                    Err(_) if interrupt::requested() => return Some(Err(into_engine(interrupt::error()))),
                    Err(_) => {}
                }
            }
        });
        if std::mem::take(&mut self.may_switch) && matches!(&next, Some(Err(error)) if lacks_memory(error)) {
            self.stream = Box::pin(datafusion::physical_plan::EmptyRecordBatchStream::new(self.stream.schema()));
            return self
                .whole
                .start(false)
                .map(|run| *self = run)
                .map_or_else(|error| Some(Err(error)), |()| self.next());
        }
        next
    }
}

impl Source for Whole {
    fn table(&self) -> Table {
        let inputs = self.inputs.read();
        let source = &inputs[0].view.table;
        Table {
            upper_case: source.upper_case,
            skipped: inputs.iter().flat_map(|input| input.view.table.skipped.clone()).collect(),
            ..Table::new(source.name.clone(), self.planned.results.iter().map(|result| result.column.clone()).collect())
        }
    }

    fn survey(&mut self) -> Result<()> {
        let (mut surveyed, mut wide_sums, mut hash_joins) = (false, false, true);
        while self.finished.is_none() {
            match self.finish(hash_joins) {
                Ok(finished) => self.finished = Some(finished),
                Err(error) if hash_joins && lacks_memory(&error) => hash_joins = false,
                Err(error) if !wide_sums && is_sum_overflow(&error) => {
                    wide_sums = true;
                    self.planned = plan(&self.sql, &self.names, &mut self.inputs.write(), wide_sums)?;
                }
                Err(error) if !surveyed && self.explain(&error).kind() == ErrorKind::Misguess => {
                    surveyed = true;
                    survey(&self.sql, &mut self.inputs.write())?;
                    self.planned = plan(&self.sql, &self.names, &mut self.inputs.write(), wide_sums)?;
                }
                Err(error) => return Err(self.explain(&error)),
            }
        }
        Ok(())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let mut table = self.table();
        for (position, column) in table.columns.iter_mut().enumerate() {
            column.ty = delivered(&column.ty, wishes.column(position), wishes.delivery);
        }
        self.settled = table.columns.clone();
        Ok(table)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let (mut run, mut kept) = (None, None);
        match &self.finished {
            Some((spool, ..)) => kept = Some(spool.read()?),
            None => run = Some(self.start(true).map_err(|error| self.explain(&error))?),
        }
        let hopeful = |error: DataFusionError| match self.explain(&error) {
            explained if is_sum_overflow(&error) || lacks_memory(&error) => explained.with_kind(ErrorKind::Misguess),
            explained => explained,
        };
        let (origin, mut rows_before, mut has_ended): (Arc<str>, _, _) =
            (format!("the result of {}", self.sql.flag).into(), 0, false);
        Ok(Box::new(std::iter::from_fn(move || {
            let next = kept
                .as_mut()
                .and_then(Iterator::next)
                .or_else(|| run.as_mut()?.next().map(|batch| batch.map_err(hopeful)));
            let places = Places::rows(origin.clone(), rows_before + 1);
            let batch = match next {
                Some(Err(error)) => return Some(Err(error)),
                Some(Ok(rows)) => Batch::from_arrow(&rows, places),
                None if std::mem::replace(&mut has_ended, true) => return None,
                // A last batch without rows tells what the inputs left out.
                None => {
                    let finished = self.finished.as_ref().map(|(_, faults, skipped)| (faults.clone(), *skipped));
                    let (dropped, skipped) =
                        run.take().map(|run| std::mem::take(&mut *run.supply.left_out.lock())).or(finished)?;
                    let columns = self.settled.iter().map(|column| arrow_array::new_empty_array(&column.ty.storage()));
                    Batch { dropped, skipped, ..Batch::new(columns.collect(), 0, places) }
                }
            };
            rows_before += batch.rows as u64;
            Some(Ok(Box::new(ResultChunk { columns: &self.settled, batch }) as _))
        })))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        None
    }
}

impl Drop for Whole {
    /// Waits for the readers, so that their connections close with this source.
    fn drop(&mut self) {
        self.inputs.write().clear();
    }
}

struct ResultChunk<'w> {
    columns: &'w [Column],
    batch: Batch,
}

impl Chunk for ResultChunk<'_> {
    fn weight(&self) -> u64 {
        0
    }

    fn decode(mut self: Box<Self>) -> Result<Batch> {
        for (array, column) in self.batch.columns.iter_mut().zip(self.columns) {
            *array = stored(array, &column.ty).map_err(|error| error.at(format_args!("column {}", column.name)))?;
        }
        Ok(self.batch)
    }
}
