//! Gives PostgreSQL's answer where the engine has another for the same SQL.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit, when};
use datafusion::sql::sqlparser::ast::BinaryOperator::{Divide, Minus, Plus};

#[derive(Debug)]
pub struct Familiar;

fn timestamp(zone: Option<&str>) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into))
}

fn type_of(expression: &Expr, schema: &DFSchema) -> DataType {
    expression.get_type(schema).unwrap_or(DataType::Null)
}

impl ExprPlanner for Familiar {
    /// The engine would cut a quotient of decimals after four more digits, and drop the hours that are added to a date.
    fn plan_binary_op(&self, mut binary: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let types = [type_of(&binary.left, schema), type_of(&binary.right, schema)];
        let has_interval = types.iter().any(|ty| matches!(ty, DataType::Interval(_) | DataType::Duration(_)));
        for (operand, ty) in [&mut binary.left, &mut binary.right].into_iter().zip(&types) {
            match binary.op {
                Divide if ty.is_decimal() => *operand = cast(operand.clone(), DataType::Float64),
                Plus | Minus if has_interval && *ty == DataType::Date32 => {
                    *operand = cast(operand.clone(), timestamp(None))
                }
                _ => {}
            }
        }
        Ok(PlannerResult::Original(binary))
    }
}

fn may_fail(expression: &Expr) -> bool {
    let is_risky = |part: &Expr| match part {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right: operand, .. })
        | Expr::Cast(Cast { expr: operand, .. }) => operand.any_column_refs(),
        Expr::ScalarFunction(call) => ["to_date", "to_timestamp", "make_date", "sqrt", "ln"].contains(&call.name()),
        _ => false,
    };
    is_plain(expression) && expression.exists(|part| Ok(is_risky(part))).unwrap_or(false)
}

/// It can stand inside a CASE, and be computed twice.
fn is_plain(expression: &Expr) -> bool {
    let is_query = |part: &Expr| Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)));
    !expression.is_volatile() && !expression.contains_outer() && !expression.exists(is_query).unwrap_or(true)
}

/// The optimiser turns a CASE of truth values into AND and OR, which compute both sides for every row.
fn opaque(mut case: Case) -> Expr {
    let results = case.when_then_expr.iter_mut().map(|(_, result)| result).chain(&mut case.else_expr);
    results.for_each(|result| **result = cast((**result).clone(), DataType::Int8));
    cast(Expr::Case(case), DataType::Boolean)
}

/// Computes the right side only for the rows that the left has not decided, as in `n <> 0 AND 10 / n > 3`.
fn guarded(left: &Expr, op: Operator, right: &Expr) -> Result<Option<Expr>> {
    // Inside a CASE, an equality of two tables could no longer be the key of their join.
    let tables: HashSet<_> = right.column_refs().into_iter().map(|column| &column.relation).collect();
    if tables.len() > 1 && matches!(right, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. })) {
        return Ok(None);
    }
    let guards = if op == Operator::And { split_conjunction(left) } else { vec![left] };
    let is_about_it = |guard: &&Expr| is_plain(guard) && !guard.column_refs().is_disjoint(&right.column_refs());
    let Some(guard) = conjunction(guards.into_iter().filter(is_about_it).cloned()) else { return Ok(None) };
    let decides = if op == Operator::And { guard.is_false() } else { guard.is_true() };
    let Expr::Case(case) = when(decides, lit(op == Operator::Or)).otherwise(right.clone())? else { return Ok(None) };
    Ok(Some(Expr::BinaryExpr(BinaryExpr::new(left.clone().into(), op, opaque(case).into()))))
}

impl FunctionRewrite for Familiar {
    fn name(&self) -> &str {
        "familiar"
    }

    fn rewrite(&self, mut expression: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let own = || type_of(&expression, schema);
        let whole = match &expression {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
                if may_fail(right) =>
            {
                guarded(left, *op, right)?
            }
            Expr::Case(case) if own() == DataType::Boolean && may_fail(&expression) => Some(opaque(case.clone())),
            // This is AT TIME ZONE, which gives an instant for a wall-clock time and the other way round.
            Expr::Cast(Cast { expr: time, .. })
                if let DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)) = own() =>
            {
                let there = cast(*time.clone(), timestamp(Some(&zone)));
                Some(match type_of(time, schema) {
                    DataType::Timestamp(_, Some(_)) => to_local_time(vec![there]),
                    _ => cast(there, timestamp(Some("UTC"))),
                })
            }
            Expr::ScalarFunction(call) if call.name() == "now" => {
                Some(cast(expression.clone(), timestamp(Some("UTC"))))
            }
            _ => None,
        };
        if let Some(whole) = whole {
            return Ok(Transformed::yes(whole));
        }
        match &mut expression {
            Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
                if field.data_type().is_integer() =>
            {
                let ty = type_of(value, schema);
                if ty.is_floating() || ty.is_decimal() {
                    **value = round(vec![(**value).clone()]);
                }
            }
            _ => return Ok(Transformed::no(expression)),
        }
        Ok(Transformed::yes(expression))
    }
}
