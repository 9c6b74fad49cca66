//! Refuses SQL that cannot be kept live, and prepares the rest.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result as EngineResult};
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::expr_fn::{count, min};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Subquery, Volatility, col, lit,
};
use datafusion::sql::sqlparser::ast::{self, visit_expressions};
use rowlift_core::{Error, Result};

use super::circuit::{Failure, Outcome};
use crate::sql::plan::{Planned, has_node};
use crate::sql::{Sql, session};

pub fn refusal(what: impl std::fmt::Display, why: &str, fix: &str) -> Error {
    Error::new(format!("{what} cannot be kept live, since {why}")).fix(fix)
}

impl Sql {
    /// Refuses functions such as `now()`. The optimiser would turn that into a constant, so this looks at the text.
    pub fn check_steady(&self) -> Result<()> {
        let (state, statement) =
            (session::state(&self.options).map_err(Failure::from)?, self.parse(&HashSet::new(), false)?.statement);
        let unsteady = visit_expressions(&statement, |expression| {
            let ast::Expr::Function(call) = expression else { return ControlFlow::Continue(()) };
            let name = call.name.to_string().trim_matches('"').to_ascii_lowercase();
            match state.scalar_functions().get(&name).map(|function| function.signature().volatility) {
                Some(Volatility::Stable | Volatility::Volatile) => ControlFlow::Break(name),
                _ => ControlFlow::Continue(()),
            }
        });
        unsteady.break_value().map_or(Ok(()), |name| {
            let fix = "write a constant or a column in its place, or apply it where the target is read";
            let error = refusal(format!("{name}()"), "its value changes while the rows do not", fix);
            Err(self.error_at(error, self.first_use(&name)))
        })
    }
}

/// The optimised plan, in which every subquery has become a join.
pub fn with_joins(planned: &Planned) -> Outcome<(SessionState, LogicalPlan)> {
    let mut state = planned.state.clone();
    state.config_mut().options_mut().optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let guard = |node: LogicalPlan| node.map_expressions(|expression| expression.transform_up(single_row));
    let plan = state.optimize(&planned.plan.clone().transform_up_with_subqueries(guard)?.data)?;
    if has_node(&plan, |node| matches!(node, LogicalPlan::Subquery(_))) {
        let fix = "move it into WHERE or the select list, or write it as a join";
        return Err(refusal("--sql: a subquery", "it stands where it cannot become a join", fix).into());
    }
    Ok((state, plan))
}

/// As a join, a subquery with several rows would multiply the result and not fail.
fn single_row(expression: Expr) -> EngineResult<Transformed<Expr>> {
    let Expr::ScalarSubquery(query) = &expression else { return Ok(Transformed::no(expression)) };
    if !query.outer_ref_columns.is_empty() || query.subquery.max_rows().is_some_and(|rows| rows <= 1) {
        return Ok(Transformed::no(expression));
    }
    let (value, only) = (query.subquery.schema().columns().remove(0), Only(Signature::any(2, Volatility::Immutable)));
    let checked = ScalarUDF::from(only).call(vec![col("__value"), col("__rows")]).alias(&value.name);
    let plan = LogicalPlanBuilder::from(query.subquery.clone())
        .aggregate(Vec::<Expr>::new(), [min(Expr::Column(value)).alias("__value"), count(lit(1)).alias("__rows")])?
        .project([checked])?;
    Ok(Transformed::yes(Expr::ScalarSubquery(Subquery { subquery: Arc::new(plan.build()?), ..query.clone() })))
}

/// Gives its first argument, unless the second counts several rows.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Only(Signature);

impl ScalarUDFImpl for Only {
    fn name(&self) -> &str {
        "only"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> EngineResult<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        match call.args[1].to_array(call.number_rows)?.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            true => Err(DataFusionError::Execution("a subquery that stands for one value has several rows".into())),
            false => Ok(call.args[0].clone()),
        }
    }
}
