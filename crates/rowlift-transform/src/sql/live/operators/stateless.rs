//! The operators that keep nothing.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{self, LogicalPlan};
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures_util::StreamExt;
use rowlift_core::Error;
use tokio::runtime::Runtime;

use crate::sql::live::circuit::{Delta, Operator, Outcome, Outlet};
use crate::sql::live::expressions::{Expressions, Scope};

/// Gives what any of its inputs gives.
pub struct Union;

impl Operator for Union {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        out.emit(delta)
    }
}

/// Gives the columns at these positions.
pub struct Pick(pub Vec<usize>);

impl Operator for Pick {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        out.emit(&delta.with(self.0.iter().map(|&position| delta.columns[position].clone()).collect()))
    }
}

pub struct Project(pub Expressions);

impl Operator for Project {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        out.emit(&delta.with(self.0.evaluate(delta)?))
    }
}

pub struct Filter(pub Expressions);

impl Operator for Filter {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        out.emit(&self.0.passing(delta.clone())?)
    }
}

/// Runs a part of a plan in the engine itself.
struct Runner {
    runtime: Runtime,
    context: Arc<TaskContext>,
}

impl Runner {
    fn new(state: &SessionState) -> Outcome<Runner> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().map_err(Error::from)?;
        Ok(Runner { runtime, context: state.task_ctx() })
    }

    fn run(&self, plan: Arc<dyn ExecutionPlan>, mut give: impl FnMut(RecordBatch) -> Outcome) -> Outcome {
        let mut stream = self.runtime.block_on(async { execute_stream(plan, self.context.clone()) })?;
        std::iter::from_fn(|| self.runtime.block_on(stream.next())).try_for_each(|batch| give(batch?))
    }
}

/// A part of the query that reads no table, such as VALUES or a series. Its rows come once, in the first load.
pub struct Constant {
    pub plan: LogicalPlan,
    pub state: SessionState,
}

impl Operator for Constant {
    fn take(&self, _: usize, _: &Delta, _: &mut Outlet) -> Outcome {
        Ok(())
    }

    fn evaluate(&self, out: &mut Outlet) -> Outcome {
        if !out.work.is_first {
            return Ok(());
        }
        let runner = Runner::new(&self.state)?;
        let plan = runner.runtime.block_on(self.state.create_physical_plan(&self.plan))?;
        runner
            .run(plan, |batch| out.emit(&Delta { columns: batch.columns().into(), weights: vec![1; batch.num_rows()] }))
    }
}

/// The weights go through the engine as a last column.
pub struct Unnest {
    node: logical_expr::Unnest,
    /// Of the input and the output.
    layouts: [SchemaRef; 2],
    runner: Runner,
}

impl Unnest {
    pub fn new(node: &logical_expr::Unnest, state: &SessionState) -> Outcome<Unnest> {
        let layouts = [node.input.schema(), &node.schema].map(|schema| {
            let weight = Arc::new(Field::new("", DataType::Int64, false));
            Arc::new(Schema::new([&Scope { state, schema }.layout().fields()[..], &[weight]].concat()))
        });
        Ok(Unnest { node: node.clone(), layouts, runner: Runner::new(state)? })
    }
}

impl Operator for Unnest {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let (mut weighted, node, [before, after]) = (delta.clone(), &self.node, self.layouts.clone());
        weighted.columns.push(Arc::new(Int64Array::from(delta.weights.clone())));
        let input = MemorySourceConfig::try_new_exec(&[vec![weighted.batch(&before)?]], before, None)?;
        let lists = node.list_type_columns.iter();
        let lists = lists.map(|(position, list)| ListUnnest { index_in_input_schema: *position, depth: list.depth });
        let plan =
            UnnestExec::new(input, lists.collect(), node.struct_type_columns.clone(), after, node.options.clone())?;
        self.runner.run(Arc::new(plan), |batch| {
            let Some((weights, columns)) = batch.columns().split_last() else { return Ok(()) };
            out.emit(&Delta { columns: columns.into(), weights: weights.as_primitive::<Int64Type>().values().to_vec() })
        })
    }
}
