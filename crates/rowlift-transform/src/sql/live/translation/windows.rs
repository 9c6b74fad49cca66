//! Chooses for each window function the operator that does least for a change.

use std::sync::Arc;

use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    self as logical, BinaryExpr, EmptyRelation, Expr, ExprSchemable, LogicalPlan, Operator, WindowFrameBound,
    WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::physical_planner::create_window_expr;
use rowlift_core::Error;

use super::{Stream, Translation, listed, position};
use crate::sql::live::circuit::Outcome;
use crate::sql::live::expressions::Scope;
use crate::sql::live::keys::Keys;
use crate::sql::live::operators::aggregate::{Aggregate, Call};
use crate::sql::live::operators::reach::{Ranking, Reach, count_of, drifts, ranking};
use crate::sql::live::operators::running::{Function, Running};
use crate::sql::live::operators::stateless::Pick;
use crate::sql::live::operators::window::Window;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// A total of the whole partition.
    Total,
    Running,
    Other,
}

/// The column that a condition bounds from above, and its greatest value.
pub fn cut(condition: &Expr, schema: &DFSchema) -> Option<(usize, usize)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let bound = count_of(right.as_literal()?)?;
    let most = match op {
        Operator::Eq | Operator::LtEq => bound,
        Operator::Lt => bound.saturating_sub(1),
        _ => return None,
    };
    Some((position(left, schema)?, most))
}

/// The same function for GROUP BY, if a group can keep it without reading its rows again.
fn as_aggregate(WindowFunction { fun, params }: &WindowFunction, schema: &DFSchema) -> Option<Expr> {
    let WindowFunctionDefinition::AggregateUDF(function) = fun else { return None };
    let (arguments, filter) = (params.args.clone(), params.filter.clone());
    let call = AggregateFunction::new_udf(function.clone(), arguments, params.distinct, filter, Vec::new(), None);
    Call::is_kept_as_total(function.name(), &params.args.first()?.get_type(schema).ok()?)
        .then_some(Expr::AggregateFunction(call))
}

fn class_of(call: &WindowFunction, schema: &DFSchema) -> Class {
    let frame = &call.params.window_frame;
    match &frame.end_bound {
        _ if ranking(call).is_some() => Class::Running,
        _ if !frame.start_bound.is_unbounded() || as_aggregate(call, schema).is_none() => Class::Other,
        WindowFrameBound::CurrentRow if !call.params.distinct => Class::Running,
        end if end.is_unbounded() => Class::Total,
        _ => Class::Other,
    }
}

impl Translation<'_> {
    pub(super) fn window(&mut self, node: &logical::Window, cuts: &[(usize, usize)]) -> Outcome<Stream> {
        let unwrapped = |expression: &Expr| match expression.clone().unalias_nested().data {
            Expr::WindowFunction(call) => Ok(*call),
            other => Err(Error::new(format!("{other} is no window function"))),
        };
        let calls: Vec<WindowFunction> = node.window_expr.iter().map(unwrapped).collect::<Result<_, _>>()?;
        let manner = |call: &WindowFunction| {
            (call.params.partition_by.clone(), call.params.order_by.clone(), class_of(call, &node.schema))
        };
        let (mut stream, mut width) = (self.stream(&node.input)?, node.input.schema().fields().len());
        for alike in calls.chunk_by(|a, b| manner(a) == manner(b)) {
            let fields = node.schema.iter().take(width).map(|(table, field)| (table.cloned(), field.clone()));
            let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
            let (scope, columns) = (Scope { state: self.state, schema: &schema }, width..width + alike.len());
            // Only the last may leave rows out, since the others' results would lack them.
            let cut =
                cuts.iter().find(|(column, _)| columns.contains(column) && columns.end == node.schema.fields().len());
            let reach = Reach::of(alike, cut.map(|(column, most)| (column - width, *most)), &schema);
            let partition = &alike[0].params.partition_by;
            let (node, cost) = match class_of(&alike[0], &schema) {
                Class::Total => (self.totals(&stream, alike, scope)?, Some("a new total changes every row")),
                Class::Running if reach == Reach::Partition => {
                    (self.running(&stream, alike, scope)?, Some("a change may reach all later rows"))
                }
                _ => (
                    self.framed(&stream, alike, scope, reach)?,
                    (reach == Reach::Partition).then_some("a change reads its whole partition again"),
                ),
            };
            match partition.is_empty() {
                true => self.note("a window over all rows".into(), cost.filter(|_| !stream.is_static)),
                false => self.note(
                    format!(
                        "windows by {}{}",
                        listed(partition),
                        cost.map(|cost| format!(", where {cost}")).unwrap_or_default()
                    ),
                    None,
                ),
            }
            let partition: Option<Vec<usize>> = partition.iter().map(|key| position(key, &schema)).collect();
            let numbers = alike.iter().zip(columns).filter(|(call, _)| ranking(call) == Some(Ranking::RowNumber));
            let numbered = numbers.filter_map(|(_, column)| {
                let number = (reach != Reach::Leaders(Ranking::RowNumber, 1)).then_some(column);
                Some(partition.clone()?.into_iter().chain(number).collect())
            });
            (stream, width) =
                (Stream { node, keys: Keys::new(numbered).and(&stream.keys), ..stream }, width + alike.len());
        }
        Ok(stream)
    }

    /// Joins the rows to their groups' totals.
    fn totals(&mut self, input: &Stream, calls: &[WindowFunction], scope: Scope) -> Outcome<usize> {
        let rows =
            LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: scope.schema.clone().into() });
        let named = |expressions: Vec<Expr>, prefix: &str| {
            expressions.into_iter().zip(0..).map(|(expression, at)| expression.alias(format!("{prefix}{at}"))).collect()
        };
        let (partition, totals) =
            (&calls[0].params.partition_by, calls.iter().filter_map(|call| as_aggregate(call, scope.schema)));
        let node = logical::Aggregate::try_new(
            Arc::new(rows),
            named(partition.clone(), "__key"),
            named(totals.collect(), "__total"),
        )?;
        let groups = input.through(Aggregate::new(&node, scope, self.circuit)?, Keys::default(), self.circuit);
        let keys: Vec<Expr> = node.schema.columns().into_iter().take(partition.len()).map(Expr::Column).collect();
        let sides = [(input, scope, &partition[..]), (&groups, Scope { schema: &node.schema, ..scope }, &keys[..])];
        let (joined, width) = (self.joined(sides, JoinType::Inner, None, true)?, scope.schema.fields().len());
        let shown = (0..width).chain((width + keys.len()..).take(calls.len()));
        Ok(self.circuit.add(Pick(shown.collect()), &[joined.node]))
    }

    fn running(&mut self, input: &Stream, calls: &[WindowFunction], scope: Scope) -> Outcome<usize> {
        let (mut functions, mut totals) = (Vec::new(), Vec::new());
        for call in calls {
            let with_peers = call.params.window_frame.units != WindowFrameUnits::Rows;
            functions.push(ranking(call).map_or(Function::Total(totals.len(), with_peers), Function::Number));
            totals.extend(as_aggregate(call, scope.schema));
        }
        let inputs = calls.iter().flat_map(|call| call.params.args.iter().chain(call.params.filter.as_deref()));
        let running = Running {
            partition: scope.key(&calls[0].params.partition_by)?,
            order: scope.order(&calls[0].params.order_by)?,
            inputs: scope.key(inputs)?,
            rows: scope.codec()?,
            functions,
            calls: Call::all(&totals, scope, self.circuit)?,
            tree: self.circuit.tree(),
            totals: self.circuit.tree(),
        };
        Ok(self.circuit.add(running, &[input.node]))
    }

    fn framed(&mut self, input: &Stream, calls: &[WindowFunction], scope: Scope, reach: Reach) -> Outcome<usize> {
        let function = |call: &WindowFunction| {
            let (props, context) = (self.state.execution_props(), PhysicalPlanningContext::default());
            Ok((
                create_window_expr(&Expr::from(call.clone()), scope.schema, props, &context)?,
                drifts(call, scope.schema),
            ))
        };
        let window = Window {
            functions: calls.iter().map(function).collect::<Outcome<_>>()?,
            partition: scope.key(&calls[0].params.partition_by)?,
            order: scope.order(&calls[0].params.order_by)?,
            rows: scope.codec()?,
            layout: scope.layout(),
            tree: self.circuit.tree(),
            backward: self.circuit.tree(),
            reach,
        };
        Ok(self.circuit.add(window, &[input.node]))
    }
}
