//! Makes arithmetic exact or loud. The engine's own wraps round at the end of an integer's range.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type, Int64Type, TimeUnit};
use datafusion::arrow::error::ArrowError;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::logical_expr::expr_rewriter::{FunctionRewrite, NamePreserver};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum;
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

/// A sum of integers is taken as a decimal, and made an integer again afterwards.
pub const WIDEN: &str = "rowlift_summand";
pub const NARROW: &str = "rowlift_sum";
/// The engine would cut an average of decimals after four more digits.
pub const DIVIDEND: &str = "rowlift_dividend";
const TO_INTEGER: &str = "rowlift_integer";
const SUMMAND: DataType = DataType::Decimal128(23, 0);
const SUM: DataType = DataType::Decimal128(33, 0);
const SUM_OVERFLOW: &str = "a sum does not fit 64 bits";

pub fn is_sum_overflow(error: &DataFusionError) -> bool {
    error.find_root().message().contains(SUM_OVERFLOW)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    signature: Signature,
}

fn function(name: &'static str, arguments: usize) -> ScalarUDF {
    Function { name, signature: Signature::any(arguments, Volatility::Immutable) }.into()
}

pub fn aggregate_helpers() -> [Arc<ScalarUDF>; 3] {
    [WIDEN, NARROW, DIVIDEND].map(|name| Arc::new(function(name, 1)))
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.name {
            WIDEN if arguments[0].is_integer() => SUMMAND,
            NARROW if arguments[0] == SUM => DataType::Int64,
            TO_INTEGER => DataType::Int64,
            WIDEN | DIVIDEND if arguments[0].is_null() => DataType::Float64,
            DIVIDEND if arguments[0].is_decimal() => DataType::Float64,
            _ => arguments[0].clone(),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (first, wanted) = (&call.args[0], call.return_field.data_type());
        let changed = |change: &dyn Fn(&ArrayRef) -> Result<ArrayRef>| {
            Ok(ColumnarValue::Array(change(&first.to_array(call.number_rows)?)?))
        };
        match self.name {
            "+" => datum::apply(first, &call.args[1], numeric::add),
            "-" => datum::apply(first, &call.args[1], numeric::sub),
            "*" => datum::apply(first, &call.args[1], numeric::mul),
            "/" => {
                let divisors = call.args[1].to_array(call.number_rows)?;
                let divisors = divisors.as_primitive::<Float64Type>();
                let dividends = first.to_array(call.number_rows)?;
                if divisors.iter().enumerate().any(|(row, divisor)| divisor == Some(0.0) && dividends.is_valid(row)) {
                    return Err(ArrowError::DivideByZero.into());
                }
                Ok(ColumnarValue::Array(numeric::div(&dividends, divisors)?))
            }
            _ if first.data_type() == *wanted => Ok(first.clone()),
            WIDEN if first.data_type() == DataType::Int64 => changed(&|integers| {
                Ok(Arc::new(
                    integers.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(SUMMAND),
                ))
            }),
            WIDEN | DIVIDEND => first.cast_to(wanted, None),
            _ => first.cast_to(wanted, None).map_err(|_| DataFusionError::Execution(SUM_OVERFLOW.into())),
        }
    }
}

/// Runs after types have been made to agree.
#[derive(Debug)]
pub struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let check = |plan: LogicalPlan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            plan.map_expressions(|expression| {
                let name = names.save(&expression);
                Ok(expression
                    .transform_up(|part| checked(part, &schema))?
                    .update_data(|expression| name.restore(expression)))
            })
        };
        Ok(plan.transform_up_with_subqueries(check)?.data)
    }
}

fn checked(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // The optimiser may yet give the sum more digits, so now is the last moment to tell that it is one of integers.
    if let Expr::ScalarFunction(call) = &expression
        && call.name() == NARROW
        && call.args[0].get_type(schema)? == SUM
    {
        return Ok(Transformed::yes(function(TO_INTEGER, 1).call(call.args.clone())));
    }
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expression else { return Ok(Transformed::no(expression)) };
    let name = [(Operator::Plus, "+"), (Operator::Minus, "-"), (Operator::Multiply, "*")]
        .into_iter()
        .find(|(known, _)| known == op);
    match (name, left.get_type(schema), right.get_type(schema)) {
        (Some((_, name)), Ok(ours), Ok(theirs)) if ours.is_integer() && ours == theirs => {
            Ok(Transformed::yes(function(name, 2).call(vec![*left.clone(), *right.clone()])))
        }
        (_, Ok(DataType::Float64), Ok(DataType::Float64)) if *op == Operator::Divide => {
            Ok(Transformed::yes(function("/", 2).call(vec![*left.clone(), *right.clone()])))
        }
        _ => Ok(Transformed::no(expression)),
    }
}

/// The engine counts times in nanoseconds unless told otherwise, and those end in the year 2262.
#[derive(Debug)]
pub struct Microseconds;

impl TypePlanner for Microseconds {
    fn plan_type_field(&self, stated: &ast::DataType) -> Result<Option<FieldRef>> {
        let planned = match stated {
            ast::DataType::Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone)
            | ast::DataType::Datetime(None) => DataType::Timestamp(TimeUnit::Microsecond, None),
            ast::DataType::Timestamp(None, _) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            ast::DataType::Time(None, TimezoneInfo::None) => DataType::Time64(TimeUnit::Microsecond),
            ast::DataType::JSON | ast::DataType::JSONB | ast::DataType::Uuid => DataType::Utf8,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", planned, true))))
    }
}

impl FunctionRewrite for Microseconds {
    fn name(&self) -> &str {
        "microseconds"
    }

    /// Gives a text or date the type of the time that it is compared with, and a decimal that of the double that it meets.
    fn rewrite(&self, mut expression: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let compares = !matches!(&expression, Expr::BinaryExpr(binary) if binary.op.is_numerical_operators());
        let mut operands: Vec<&mut Expr> = match &mut expression {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op != Operator::StringConcat => vec![left, right],
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(list) => std::iter::once(&mut *list.expr).chain(&mut list.list).collect(),
            _ => return Ok(Transformed::no(expression)),
        };
        let types: Vec<DataType> =
            operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
        let Some(leading) =
            types.iter().find(|ty| ty.is_floating() || matches!(ty, DataType::Timestamp(TimeUnit::Microsecond, _)))
        else {
            return Ok(Transformed::no(expression));
        };
        for (operand, ty) in operands.iter_mut().zip(&types) {
            let is_literal = matches!(operand, Expr::Literal(..));
            match () {
                _ if leading.is_floating() && ty.is_decimal() => {
                    **operand = cast(operand.clone(), if is_literal { leading.clone() } else { DataType::Float64 })
                }
                _ if !leading.is_floating()
                    && (*ty == DataType::Date32 || (is_literal && ty.is_string() && compares)) =>
                {
                    **operand = cast(operand.clone(), leading.clone())
                }
                _ => {}
            }
        }
        Ok(Transformed::yes(expression))
    }
}
