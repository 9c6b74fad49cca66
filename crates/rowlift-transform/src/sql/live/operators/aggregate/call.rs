//! One aggregate function of a query, and how it is best kept.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array};
use arrow_schema::{DataType, SortOptions};
use datafusion::arrow::compute::take_arrays;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregate, LoweredAggregateBuilder};
use rowlift_core::Error;
use rowlift_store::{Cursor, Tree};

use super::floats::Statistic;
use super::slot::{Kind, Slot};
use crate::sql::live::circuit::{Circuit, Delta, Outcome};
use crate::sql::live::encoding::{Codec, Encoded, Parts, Pending};
use crate::sql::live::expressions::{Expressions, Key, Scope, without_negative_zeros};

pub struct Call {
    pub kind: Kind,
    pub function: Arc<AggregateFunctionExpr>,
    arguments: Expressions,
    filter: Expressions,
    /// Of a slot's value. For a total of distinct values, of those.
    pub codec: Codec,
    /// Each group's values, for an extreme or a distinct total. Its rows, for what is gathered.
    pub tree: Option<Tree>,
    /// The order of the gathered rows, if this call is the one that keeps them.
    pub order: Option<Key>,
    /// Only the first of them counts.
    takes_first: bool,
}

/// A call's arguments for some rows.
#[derive(Default)]
pub struct Counted {
    pub arguments: Vec<ArrayRef>,
    /// What the call's tree orders them by.
    pub encoded: Encoded,
    /// With 0 for each row that does not count.
    pub weights: Vec<i64>,
}

fn kind_of(name: &str, argument: &DataType) -> Kind {
    match name {
        "count" => Kind::Count,
        "min" | "max" | "bool_and" | "bool_or" => Kind::Extreme,
        "sum" if Kind::sums_exactly(argument) => Kind::Sum,
        _ if *argument != DataType::Float64 => Kind::Gathered,
        "sum" => Kind::Float(Statistic::Sum),
        "avg" => Kind::Float(Statistic::Mean),
        "var" => Kind::Float(Statistic::Variance(1)),
        "var_pop" => Kind::Float(Statistic::Variance(0)),
        "stddev" => Kind::Float(Statistic::Deviation(1)),
        "stddev_pop" => Kind::Float(Statistic::Deviation(0)),
        _ => Kind::Gathered,
    }
}

impl Call {
    pub fn all(expressions: &[Expr], scope: Scope, circuit: &mut Circuit) -> Outcome<Vec<Call>> {
        let (layout, context) = (scope.layout(), PhysicalPlanningContext::default());
        // Calls with one order share their rows, so that they also break ties alike.
        let (mut calls, mut orders) = (Vec::new(), Vec::new());
        for expression in expressions {
            let Expr::AggregateFunction(written) = expression.clone().unalias_nested().data else {
                return Err(Error::new(format!("{expression} is no aggregate function")).into());
            };
            let builder = LoweredAggregateBuilder::new(
                expression,
                scope.schema,
                &layout,
                scope.state.execution_props(),
                &context,
            );
            let LoweredAggregate { aggregate: function, filter, .. } = builder.build()?;
            let sorted_by = function.order_bys().iter().map(|sort| sort.expr.clone());
            let arguments = scope.compiled(function.expressions().into_iter().chain(sorted_by).collect());
            let (name, types, params) = (function.fun().name(), arguments.types()?, written.params);
            let (kind, mut order) = (types.first().map_or(Kind::Gathered, |first| kind_of(name, first)), None);
            let (codec, tree) = match kind {
                Kind::Extreme => {
                    let options = SortOptions::new(name == "max" || name == "bool_or", false);
                    (Codec::sorted([(types[0].clone(), options)])?, Some(circuit.tree()))
                }
                Kind::Gathered => {
                    if orders.iter().all(|(known, _)| *known != params.order_by) {
                        order = Some(scope.order(&params.order_by)?);
                        orders.push((params.order_by.clone(), circuit.tree()));
                    }
                    let tree = orders.iter().find(|(known, _)| *known == params.order_by).map(|(_, tree)| *tree);
                    (Codec::new([function.field().data_type().clone()])?, tree)
                }
                _ if params.distinct => (Codec::new(types)?, Some(circuit.tree())),
                _ => (Codec::new([])?, None),
            };
            let takes_first = name == "first_value" && filter.is_none() && !function.ignore_nulls();
            let filter = scope.compiled(filter.into_iter().collect());
            calls.push(Call { kind, function, arguments, filter, codec, tree, order, takes_first });
        }
        Ok(calls)
    }

    /// Whether a change costs a reading of its whole group.
    pub fn rereads(&self) -> bool {
        self.kind == Kind::Gathered && !self.takes_first
    }

    pub fn is_kept_as_total(name: &str, argument: &DataType) -> bool {
        kind_of(name, argument) != Kind::Gathered
    }

    /// For a call that is not gathered.
    pub fn counted(&self, delta: &Delta) -> Outcome<Counted> {
        let (mut arguments, mut weights) = (self.arguments.evaluate(delta)?, delta.weights.clone());
        arguments.truncate(self.function.expressions().len());
        let mut only = |counts: &mut dyn Iterator<Item = bool>| {
            weights.iter_mut().zip(counts).for_each(|(weight, counts)| *weight *= i64::from(counts));
        };
        arguments.iter().filter_map(|column| column.logical_nulls()).for_each(|nulls| only(&mut nulls.iter()));
        self.filter.mask(delta)?.inspect(|mask| only(&mut mask.iter().map(|passes| passes == Some(true))));
        if self.counts_distinct() {
            arguments = arguments.into_iter().map(without_negative_zeros).collect();
        }
        Ok(Counted { encoded: self.codec.encode(&arguments)?, arguments, weights })
    }

    pub fn counts_distinct(&self) -> bool {
        self.tree.is_some() && !matches!(self.kind, Kind::Extreme | Kind::Gathered)
    }

    /// Adds some rows to the slots of their groups. An extreme takes in only the rows that come.
    pub fn add(
        &self,
        counted: &Counted,
        rows: Range<usize>,
        group_of: impl Fn(usize) -> usize,
        slots: &mut [Slot],
    ) -> Outcome {
        let rows = rows.map(|row| (row, counted.weights[row])).filter(|(_, weight)| *weight != 0);
        if self.kind != Kind::Extreme {
            return self.kind.add(&counted.arguments[0], rows, group_of, slots);
        }
        for (row, _) in rows.filter(|(_, weight)| *weight > 0) {
            let (value, bound) = (counted.encoded.get(row), &mut slots[group_of(row)].value);
            if bound.is_empty() || value < &bound[..] {
                value.clone_into(bound);
            }
        }
        Ok(())
    }

    pub fn results(&self, slots: &[Slot]) -> Outcome<ArrayRef> {
        self.kind.results(slots, self.function.field().data_type(), &self.codec)
    }

    /// The encoded result for a group, from its rows.
    pub fn gather(&self, group: &[u8], cursor: &mut Cursor, rows: &Codec, batch_bytes: usize) -> Outcome<Vec<u8>> {
        let (mut accumulator, mut pending) = (self.function.create_accumulator()?, Pending::new());
        let mut has_more = cursor.seek(group).map(|()| true)?;
        while has_more {
            match cursor.within(group).filter(|_| !self.takes_first || pending.weights.is_empty()) {
                Some(entry) => {
                    pending.push([Parts::of(entry.key).row], entry.weight());
                    cursor.step()?;
                }
                None => has_more = false,
            }
            if (!has_more || (pending.size() >= batch_bytes && !self.takes_first)) && !pending.weights.is_empty() {
                let delta = pending.take([rows])?;
                let arguments = delta.with(self.arguments.evaluate(&delta)?);
                let arguments =
                    self.filter.mask(&delta)?.map(|mask| arguments.filtered(&mask)).unwrap_or(Ok(arguments))?;
                let times = |(weight, row): (&i64, u32)| std::iter::repeat_n(row, *weight as usize);
                let repeated = UInt32Array::from_iter_values(arguments.weights.iter().zip(0..).flat_map(times));
                accumulator.update_batch(&take_arrays(&arguments.columns, &repeated, None)?)?;
            }
        }
        let result: ArrayRef = accumulator.evaluate()?.to_array()?;
        Ok(self.codec.encode([&result])?.get(0).into())
    }
}
