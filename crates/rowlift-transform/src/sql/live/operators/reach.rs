//! How far a change to one row reaches in a window's partition.

use arrow_schema::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};

/// Sums of floats are worked out frame by frame, which pays only for short frames.
const LONGEST_FLOAT_FRAME: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Partition,
    /// Each result depends on so many rows around its own.
    Neighbours {
        before: usize,
        after: usize,
    },
    /// Only the rows up to this rank are wanted.
    Leaders(Ranking, usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

pub fn ranking(call: &WindowFunction) -> Option<Ranking> {
    match call.fun.name() {
        "row_number" => Some(Ranking::RowNumber),
        "rank" => Some(Ranking::Rank),
        "dense_rank" => Some(Ranking::DenseRank),
        _ => None,
    }
}

pub fn count_of(value: &ScalarValue) -> Option<usize> {
    let whole = value.cast_to(&DataType::UInt64).ok().filter(|_| value.data_type().is_integer())?;
    u64::try_from(whole).ok().and_then(|count| u32::try_from(count).ok()).map(|count| count as usize)
}

fn is_aggregate(call: &WindowFunction) -> bool {
    matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
}

/// Whether the engine's result depends on the rows before the frame too, through rounding.
pub fn drifts(call: &WindowFunction, schema: &DFSchema) -> bool {
    let is_float = |argument: &Expr| argument.get_type(schema).is_ok_and(|ty| ty.is_floating());
    is_aggregate(call) && !["min", "max", "count"].contains(&call.fun.name()) && call.params.args.iter().any(is_float)
}

fn neighbours(call: &WindowFunction, schema: &DFSchema) -> Option<(usize, usize)> {
    let (name, params, frame) = (call.fun.name(), &call.params, &call.params.window_frame);
    if name == "lag" || name == "lead" {
        let offset = params.args.get(1).map_or(Some(1), |offset| count_of(offset.as_literal()?))?;
        return params.null_treatment.is_none().then_some(if name == "lag" { (offset, 0) } else { (0, offset) });
    }
    let has_frame = is_aggregate(call) || ["first_value", "last_value", "nth_value"].contains(&name);
    let before = if let WindowFrameBound::Preceding(rows) = &frame.start_bound { count_of(rows)? } else { 0 };
    let after = if let WindowFrameBound::Following(rows) = &frame.end_bound { count_of(rows)? } else { 0 };
    let pays = before + after <= LONGEST_FLOAT_FRAME || !drifts(call, schema);
    (has_frame && frame.units == WindowFrameUnits::Rows && pays).then_some((before, after))
}

impl Reach {
    /// `cut` is a call among them, and the greatest of its results that a filter lets through.
    pub fn of(calls: &[WindowFunction], cut: Option<(usize, usize)>, schema: &DFSchema) -> Reach {
        let rankings: Option<Vec<Ranking>> = calls.iter().map(ranking).collect();
        if let Some((rankings, (call, most))) = rankings.zip(cut) {
            return Reach::Leaders(rankings[call], most);
        }
        let widest = calls.iter().try_fold((0, 0), |(before, after), call| {
            neighbours(call, schema).map(|own| (own.0.max(before), own.1.max(after)))
        });
        widest.map_or(Reach::Partition, |(before, after)| Reach::Neighbours { before, after })
    }
}
