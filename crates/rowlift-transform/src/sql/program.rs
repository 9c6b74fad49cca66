//! A query of filters and projections over the source alone, compiled to run on one batch at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::SchemaRef;
use datafusion::arrow::compute::{filter_record_batch, prep_null_mask_filter, take_record_batch};
use datafusion::common::DataFusionError;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_expr::PhysicalExpr;
use rowlift_core::{Batch, Column, Misfit, Result, Source, Table, Test, Type, Use, Wishes};

use super::Sql;
use super::errors::{ours, plain_words};
use super::plan::{Named, Planned, has_node, scans};
use super::view::{View, delivered, stored};
use crate::row_wise::Output;

enum Stage {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
}

pub struct Program {
    pub outputs: Vec<(Output, String)>,
    view: View,
    /// The source's columns that the stages start from.
    read: Vec<usize>,
    read_schema: SchemaRef,
    tests: Vec<(usize, Test)>,
    stages: Vec<Stage>,
    /// Each computed column's own type, and the type in which it is delivered.
    types: Vec<(Type, Type)>,
    flag: &'static str,
}

/// The rows that remain, unless all do, and the computed columns for them.
type Evaluated = (Option<Vec<usize>>, Vec<ArrayRef>);

fn planned(sql: &Sql, source: &mut dyn Source, thorough: bool) -> Result<(View, Planned)> {
    let view = View::of(source, sql, thorough)?;
    let planned =
        Planned::new(sql, &[Named { name: view.table.name.name.clone(), view: &view, estimated_rows: None }], false)?;
    Ok((view, planned))
}

impl Program {
    pub(super) fn suits(sql: &Sql, source: &mut dyn Source) -> Result<bool> {
        Ok(Program::can_run(&planned(sql, source, false)?.1))
    }

    pub(super) fn can_run(Planned { plan, .. }: &Planned) -> bool {
        use LogicalPlan::{Filter, Projection, SubqueryAlias, TableScan};
        !has_node(plan, |node| !matches!(node, Projection(_) | Filter(_) | SubqueryAlias(_) | TableScan(_)))
    }

    pub fn compile(sql: &Sql, source: &mut dyn Source, thorough: bool) -> Result<Program> {
        planned(sql, source, thorough).and_then(|(view, planned)| Program::of(sql, view, planned))
    }

    pub(super) fn of(sql: &Sql, view: View, Planned { state, plan, tables, results }: Planned) -> Result<Program> {
        let (mut outputs, mut computed, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for (result, column) in results.into_iter().zip(plan.schema().columns()) {
            outputs.push((
                result.origin.map_or(Output::Computed(types.len()), |(_, position)| Output::Passed(position)),
                result.column.name,
            ));
            if result.origin.is_none() {
                computed.push(Expr::Column(column));
                types.push((result.column.ty.clone(), result.column.ty));
            }
        }
        let build = || {
            // Without the columns that are passed on, the plan reads only what it computes with.
            let plan = state.optimize(&LogicalPlanBuilder::from(plan).project(computed)?.build()?)?;
            let (mut stages, mut node) = (Vec::new(), &plan);
            while let [input] = node.inputs()[..] {
                let compiled = |expression: &Expr| state.create_physical_expr(expression.clone(), input.schema());
                match node {
                    LogicalPlan::Filter(filter) => stages.push(Stage::Filter(compiled(&filter.predicate)?)),
                    LogicalPlan::Projection(projection) => {
                        let expressions = projection.expr.iter().map(compiled).collect::<Result<_, _>>()?;
                        stages.push(Stage::Project(expressions, projection.schema.inner().clone()));
                    }
                    _ => {}
                }
                node = input;
            }
            let scan = scans(&plan).pop();
            if scan.is_none() {
                // The condition can never hold.
                stages = vec![Stage::Filter(state.create_physical_expr(lit(false), node.schema())?)];
            }
            stages.reverse();
            Ok::<_, DataFusionError>((stages, scan.map(|scan| (scan.columns, scan.tests)).unwrap_or_default()))
        };
        let (stages, (read, tests)) = build().map_err(|error| sql.explain(&error, &tables))?;
        let read_schema = Arc::new(view.schema.project(&read)?);
        Ok(Program { outputs, view, read, read_schema, tests, stages, types, flag: sql.flag })
    }

    pub fn reads(&self, position: usize) -> bool {
        self.read.contains(&position)
    }

    /// A column of the source as the SQL sees it.
    pub fn column(&self, position: usize) -> &Column {
        &self.view.table.columns[position]
    }

    pub fn type_of(&self, computed: usize) -> Type {
        self.types[computed].1.clone()
    }

    /// Adds to the source's wishes what the SQL reads.
    pub fn add_needs(&mut self, wishes: &mut Wishes) {
        self.types.iter_mut().for_each(|(own, given)| *given = delivered(own, None, wishes.delivery));
        wishes.tests.extend(self.tests.iter().cloned());
        for &position in &self.read {
            let (own, stated) = (self.column(position), self.view.wishes[position].clone());
            let keeps_spelling =
                wishes.needs(position) && wishes.column(position).is_none_or(|wish| wish.ty == Type::Text);
            if matches!(own.ty, Type::Nested(_)) {
                wishes.columns[position] = Some(own.clone());
            } else if !keeps_spelling || stated.is_some() {
                wishes.columns[position].clone_from(&stated);
            }
            wishes.uses[position] = Use::AlsoTyped(stated.map(Box::new));
        }
    }

    /// Leaves out the rows with a fault in what is read, and adds a misfit for each row that cannot be computed.
    pub fn run(&self, batch: &mut Batch, settled: &Table) -> Result<Evaluated> {
        let input = self.view.take(batch, settled, &self.read, &self.read_schema)?;
        let sound = |misfits: &[Misfit]| {
            let mut is_sound = vec![true; input.num_rows()];
            let faults =
                misfits.iter().filter(|misfit| misfit.cell.as_ref().is_none_or(|(position, _)| self.reads(*position)));
            faults.for_each(|misfit| is_sound[misfit.row] = false);
            (0..is_sound.len()).filter(|&row| is_sound[row]).collect::<Vec<_>>()
        };
        if let Ok(evaluated) = self.evaluate(&input, (!batch.misfits.is_empty()).then(|| sound(&batch.misfits))) {
            return Ok(evaluated);
        }
        let rows = sound(&batch.misfits);
        self.find_failures(&input, &rows, 0..rows.len(), &mut batch.misfits)?;
        self.evaluate(&input, Some(sound(&batch.misfits)))
            .map_err(|error| rowlift_core::Error::new(plain_words(&error)).at(self.flag))
    }

    fn find_failures(
        &self,
        input: &RecordBatch,
        rows: &[usize],
        among: Range<usize>,
        misfits: &mut Vec<Misfit>,
    ) -> Result<()> {
        let Err(error) = self.evaluate(input, Some(rows[among.clone()].into())) else { return Ok(()) };
        match among.len() {
            // A model that cannot be loaded, say, is no row's fault.
            _ if let Some(error) = ours(&error) => return Err(error),
            0 => {}
            1 => misfits.push(Misfit::row(
                rows[among.start],
                format!("{}: {}", self.flag, plain_words(&error)),
                "guard the expression with CASE, NULLIF or TRY_CAST",
            )),
            count => {
                self.find_failures(input, rows, among.start..among.start + count / 2, misfits)?;
                self.find_failures(input, rows, among.start + count / 2..among.end, misfits)?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, input: &RecordBatch, mut rows: Option<Vec<usize>>) -> Result<Evaluated, DataFusionError> {
        let counted = |count| RecordBatchOptions::new().with_row_count(Some(count));
        let mut batch = match &rows {
            Some(rows) if input.num_columns() == 0 => {
                RecordBatch::try_new_with_options(input.schema(), Vec::new(), &counted(rows.len()))?
            }
            Some(rows) => take_record_batch(input, &rows.iter().map(|&row| row as u32).collect::<UInt32Array>())?,
            None => input.clone(),
        };
        for stage in &self.stages {
            let value = |expression: &Arc<dyn PhysicalExpr>| expression.evaluate(&batch)?.into_array(batch.num_rows());
            batch = match stage {
                Stage::Project(expressions, schema) => {
                    let columns = expressions.iter().map(value).collect::<Result<_, _>>()?;
                    RecordBatch::try_new_with_options(schema.clone(), columns, &counted(batch.num_rows()))?
                }
                Stage::Filter(condition) => {
                    let holds = value(condition)?;
                    let holds = if holds.null_count() > 0 {
                        prep_null_mask_filter(holds.as_boolean())
                    } else {
                        holds.as_boolean().clone()
                    };
                    let passing = holds.values().set_indices();
                    rows = Some(passing.map(|row| rows.as_ref().map_or(row, |rows| rows[row])).collect());
                    filter_record_batch(&batch, &holds)?
                }
            };
        }
        let column = |(index, (_, ty)): (usize, &(Type, Type))| match batch.num_rows() {
            0 => Ok(arrow_array::new_empty_array(&ty.storage())),
            _ => stored(batch.column(index), ty).map_err(|error| DataFusionError::Execution(error.to_string())),
        };
        Ok((rows, self.types.iter().enumerate().map(column).collect::<Result<_, _>>()?))
    }
}
