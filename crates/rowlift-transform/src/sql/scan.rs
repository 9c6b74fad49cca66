//! Feeds a source to the engine. Sources block, so threads of their own read and decode them.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Statistics};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, SendableRecordBatchStream,
};
use parking_lot::{Mutex, RwLock};
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Chunk, Error, ErrorKind, Fault, InOrder, Result, Skipped, Source, Table};
use tokio::sync::mpsc;

use super::errors::into_engine;
use super::spool::Spool;
use super::view::View;

type EngineResult<T> = Result<T, DataFusionError>;

/// An input that is ready to be read.
pub struct Bound {
    pub source: Box<dyn Source>,
    pub view: View,
    pub settled: Table,
    /// The columns that any scan takes.
    pub columns: Vec<usize>,
    /// Several scans take it, so it is read once, into a spool.
    pub is_shared: bool,
}

/// What one execution of a query reads. The scans find it in their session.
pub struct Supply {
    pub inputs: Arc<RwLock<Vec<Bound>>>,
    pub spools: Vec<OnceLock<Result<Spool>>>,
    pub jobs: usize,
    pub keeps_order: bool,
    pub set_aside: bool,
    pub left_out: Mutex<(Vec<Fault>, Skipped)>,
}

impl Supply {
    /// They wait in memory until the query has ended.
    const MOST_REJECTS: usize = 200_000;

    fn scan(&self, index: usize, columns: &[usize], give: &(dyn Fn(RecordBatch) -> Result<()> + Sync)) -> Result<()> {
        let inputs = self.inputs.read();
        let input = &inputs[index];
        if !input.is_shared {
            return self.read(input, columns, give);
        }
        let fill = |take: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)| {
            let take = Mutex::new(take);
            self.read(input, &input.columns, &|batch| take.lock()(batch))
        };
        let spool = self.spools[index].get_or_init(|| Spool::write(&input.view.schema.project(&input.columns)?, fill));
        let places: Vec<usize> =
            columns.iter().filter_map(|column| input.columns.iter().position(|kept| kept == column)).collect();
        spool.as_ref().map_err(Error::clone)?.read()?.try_for_each(|batch| give(batch?.project(&places)?))
    }

    fn read(&self, input: &Bound, columns: &[usize], give: &(dyn Fn(RecordBatch) -> Result<()> + Sync)) -> Result<()> {
        let (parts, schema) = (input.source.parts()?, Arc::new(input.view.schema.project(columns)?));
        let in_order = InOrder::new((), 2 * self.jobs);
        let work = |feed: &mut Feed<Box<dyn Chunk>>| {
            while let Some((sequence, chunk)) = feed.take()? {
                let rows = self.decode(input, chunk, columns, &schema)?;
                if self.keeps_order { in_order.push(sequence, rows, 1, |(), rows| give(rows))? } else { give(rows)? }
            }
            Ok(())
        };
        let open_parts = if self.keeps_order { 1 } else { input.source.max_open_parts() };
        let shape = Shape { parts: parts.len(), workers: self.jobs, open_parts };
        pump::run(shape, &|part| input.source.open(&parts[part]), &work, &|| in_order.abandon())
    }

    fn decode(
        &self,
        input: &Bound,
        chunk: Box<dyn Chunk + '_>,
        columns: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let mut batch = chunk.decode()?;
        let rows = input.view.take(&mut batch, &input.settled, columns, schema)?;
        let mut misfits = std::mem::take(&mut batch.misfits);
        misfits.retain(|misfit| misfit.cell.as_ref().is_none_or(|(position, _)| columns.contains(position)));
        misfits.sort_by_key(|misfit| misfit.row);
        misfits.dedup_by_key(|misfit| misfit.row);
        let fault = |misfit: &rowlift_core::Misfit| {
            Fault::new(
                &input.settled,
                &batch,
                misfit,
                misfit.cell.as_ref().map(|(position, _)| &input.view.table.columns[*position]),
            )
        };
        let (faults, skipped) = &mut *self.left_out.lock();
        *skipped += batch.skipped;
        faults.extend(batch.dropped.iter().cloned().chain(misfits.iter().map(fault)));
        match faults.first() {
            Some(first) if !self.set_aside => Err(first.clone().into_error()),
            Some(first) if faults.len() > Self::MOST_REJECTS => {
                Err(first.clone().into_error().at("too many rows are rejected, for example"))
            }
            _ if misfits.is_empty() => Ok(rows),
            _ => {
                let is_sound =
                    (0..batch.rows).map(|row| Some(misfits.binary_search_by_key(&row, |misfit| misfit.row).is_err()));
                Ok(datafusion::arrow::compute::filter_record_batch(&rows, &is_sound.collect())?)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Provider {
    pub index: usize,
    pub schema: SchemaRef,
    pub estimated_rows: Option<u64>,
}

#[async_trait::async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// This shows the filters in the plan, from where some go to the source.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> EngineResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let columns = columns.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema.project(&columns)?)),
            Partitioning::UnknownPartitioning(session.config().target_partitions()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(ScanExec {
            provider: self.clone(),
            columns,
            properties: Arc::new(properties),
            queue: OnceLock::new(),
        }))
    }
}

/// A batch, or nothing at the end. The end is a message of its own, so that a reader that died is not taken for done.
type Queue = tokio::sync::Mutex<Option<mpsc::Receiver<Result<Option<RecordBatch>>>>>;

/// All its partitions take their batches from one queue, which is filled once the first asks.
#[derive(Debug)]
struct ScanExec {
    provider: Provider,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
    queue: OnceLock<Arc<Queue>>,
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let (provider, columns, properties) = (self.provider.clone(), self.columns.clone(), self.properties.clone());
        Ok(Arc::new(ScanExec { provider, columns, properties, queue: OnceLock::new() }))
    }

    /// A source of unknown size is taken for a large one, so that the other side of a join is the one that is held.
    fn partition_statistics(&self, _: Option<usize>) -> EngineResult<Arc<Statistics>> {
        let rows = self.provider.estimated_rows.unwrap_or(10_000_000) as usize;
        let statistics = Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows));
        Ok(Arc::new(statistics.with_total_byte_size(Precision::Inexact(rows * 12 * self.columns.len().max(1)))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> EngineResult<SendableRecordBatchStream> {
        let supply = context
            .session_config()
            .get_extension::<Supply>()
            .ok_or_else(|| into_engine(Error::new("the scan has no source")))?;
        let (queue, index, columns) =
            (self.queue.get_or_init(Arc::default).clone(), self.provider.index, self.columns.clone());
        let next = move |()| {
            let (queue, supply, columns) = (queue.clone(), supply.clone(), columns.clone());
            async move {
                let mut queue = queue.lock().await;
                let receiver = queue.get_or_insert_with(|| start(supply, index, columns));
                match receiver.recv().await.unwrap_or_else(|| Err(Error::new("the reader stopped"))) {
                    Ok(Some(batch)) => Some((Ok(batch), ())),
                    // Each partition must learn how it ended.
                    end => {
                        let (sender, again) = mpsc::channel(1);
                        sender.try_send(end.clone()).ok();
                        *receiver = again;
                        end.err().map(|error| (Err(into_engine(error)), ()))
                    }
                }
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            futures_util::StreamExt::fuse(futures_util::stream::unfold((), next)),
        )))
    }
}

fn start(supply: Arc<Supply>, index: usize, columns: Vec<usize>) -> mpsc::Receiver<Result<Option<RecordBatch>>> {
    let (sender, receiver) = mpsc::channel(2 * supply.jobs);
    std::thread::spawn(move || {
        let give = |batch| {
            sender.blocking_send(Ok(Some(batch))).map_err(|_| Error::of(ErrorKind::Abandoned, "the query has ended"))
        };
        sender.blocking_send(supply.scan(index, &columns, &give).map(|()| None)).ok();
    });
    receiver
}
