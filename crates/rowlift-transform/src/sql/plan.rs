//! A query's logical plan, and what can be read off it: the result's columns, and what each input must give.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::default_table_source::source_as_provider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator, TableScan};
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
use futures_util::FutureExt;
use rowlift_core::values::Speller;
use rowlift_core::values::time::Notation;
use rowlift_core::{Column, Error, Result, Test, Type, names};
use rowlift_files::{into_storage, type_of};

use super::scan::Provider;
use super::text::{Parsed, SOURCE};
use super::view::View;
use super::{Sql, session};

/// An input under one of its names.
pub struct Named<'a> {
    pub name: String,
    pub view: &'a View,
    pub estimated_rows: Option<u64>,
}

pub struct Planned {
    pub state: SessionState,
    /// As written, before any optimising.
    pub plan: LogicalPlan,
    pub tables: Vec<String>,
    pub results: Vec<ResultColumn>,
}

pub struct ResultColumn {
    pub column: Column,
    /// The input and position whose values it has, unchanged.
    pub origin: Option<(usize, usize)>,
}

impl Planned {
    /// The first input is the source.
    pub fn new(sql: &Sql, inputs: &[Named], wide_sums: bool) -> Result<Planned> {
        let mut tables: Vec<(String, usize)> =
            inputs.iter().skip(1).map(|input| input.name.to_ascii_lowercase()).zip(1..).collect();
        for name in [inputs[0].name.to_ascii_lowercase(), SOURCE.into()] {
            tables.extend(tables.iter().all(|(taken, _)| *taken != name).then_some((name, 0)));
        }
        let names: Vec<String> = tables.iter().map(|(name, _)| name.clone()).rev().collect();
        let explain = |error| sql.explain(&error, &names);
        let fields = inputs.iter().flat_map(|input| input.view.schema.fields()).map(|field| field.name());
        let (lowered, kept): (HashSet<&String>, HashSet<&String>) =
            fields.chain(&names).partition(|name| **name == name.to_ascii_lowercase());
        let kept: HashSet<String> = kept.into_iter().map(|name| name.to_ascii_lowercase()).collect();
        let Parsed { statement, aliases } =
            sql.parse(&lowered.into_iter().filter(|name| !kept.contains(*name)).cloned().collect(), wide_sums)?;

        let context = SessionContext::new_with_state(session::state(&sql.options).map_err(explain)?);
        for (name, index) in &tables {
            let Named { view, estimated_rows, .. } = &inputs[*index];
            let provider = Provider { index: *index, schema: view.schema.clone(), estimated_rows: *estimated_rows };
            context.register_table(TableReference::bare(name.as_str()), Arc::new(provider)).map_err(explain)?;
        }
        let state = context.state_ref().read().clone();
        let planning = state.statement_to_plan(Statement::Statement(Box::new(statement))).now_or_never();
        let plan = planning.ok_or_else(|| Error::new("planning did not finish"))?.map_err(explain)?;
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).verify_plan(&plan).map_err(explain)?;

        // Only now are the types of a union or a mixed expression final.
        let typed = state.optimize(&plan).map_err(explain)?;
        let upper_case = inputs[0].view.table.upper_case;
        let result = |(index, field): (usize, &Arc<arrow_schema::Field>)| {
            let origin = origin(&plan, index).filter(|&(input, position)| {
                inputs[input].view.schema.field(position).data_type() == field.data_type()
            });
            let own = origin
                .map(|(input, position)| (&inputs[input].view.table, &inputs[input].view.table.columns[position]));
            let seen = plan.schema().field(index).name();
            let seen = &field_name(&plan, index).filter(|_| !aliases.contains_key(seen)).unwrap_or(seen).to_string();
            // A name in its own engine's natural case takes the source's.
            let name = match (aliases.get(seen), own) {
                (Some((typed, is_quoted)), _) if *is_quoted || !upper_case => typed.clone(),
                (None, Some((table, own))) if own.name.eq_ignore_ascii_case(seen) && table.upper_case == upper_case => {
                    own.name.clone()
                }
                (None, Some((_, own))) if own.name.eq_ignore_ascii_case(seen) => names::recased(&own.name, upper_case),
                (typed, _) if upper_case => names::recased(typed.map_or(seen, |(typed, _)| typed), true),
                _ => seen.clone(),
            };
            let column = match own {
                Some((_, own)) => Column {
                    limits: own.limits.clone(),
                    native: own.native.clone(),
                    ..Column::new(name, own.ty.clone())
                },
                None if is_json(&plan, index) => Column::new(name, Type::Json),
                None => Column::new(name, type_of(field)),
            };
            ResultColumn { column, origin }
        };
        let mut results: Vec<ResultColumn> = typed.schema().fields().iter().enumerate().map(result).collect();
        let distinct = names::distinct(results.iter().map(|result| result.column.name.clone()));
        results.iter_mut().zip(distinct).for_each(|(result, name)| result.column.name = name);
        Ok(Planned { state, plan, tables: names, results })
    }
}

/// The node and position that a column comes from unchanged.
fn source_of(plan: &LogicalPlan, index: usize) -> (&LogicalPlan, usize) {
    let through = |expression: Option<&Expr>| expression?.clone().unalias_nested().data.try_as_col().cloned();
    let column = match plan {
        LogicalPlan::Projection(projection) => through(projection.expr.get(index)),
        LogicalPlan::Aggregate(aggregate) => through(aggregate.group_expr.get(index)),
        LogicalPlan::SubqueryAlias(alias) => return source_of(&alias.input, index),
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => Some(plan.schema().qualified_field(index).into()),
        _ => None,
    };
    let below = column.and_then(|column| {
        plan.inputs().into_iter().find_map(|input| Some((input, input.schema().maybe_index_of_column(&column)?)))
    });
    below.map_or((plan, index), |(input, index)| source_of(input, index))
}

fn origin(plan: &LogicalPlan, index: usize) -> Option<(usize, usize)> {
    let (LogicalPlan::TableScan(scan), position) = source_of(plan, index) else { return None };
    Some((input_of(scan)?, position))
}

/// The field's own name, for a column that is a field of a struct.
fn field_name(plan: &LogicalPlan, index: usize) -> Option<&str> {
    let seen = plan.schema().field(index).name();
    let expression = match source_of(plan, index) {
        (LogicalPlan::Projection(projection), index) => &projection.expr[index],
        (LogicalPlan::Aggregate(aggregate), index) => aggregate.group_expr.get(index)?,
        (LogicalPlan::Unnest(unnest), _) if !unnest.struct_type_columns.is_empty() => {
            return Some(seen.rsplit_once('.')?.1);
        }
        _ => return None,
    };
    let is_field = matches!(expression, Expr::ScalarFunction(call) if call.name() == "get_field");
    Some(seen.strip_suffix(']').filter(|_| is_field)?.rsplit_once('[')?.1)
}

fn is_json(plan: &LogicalPlan, index: usize) -> bool {
    let (LogicalPlan::Projection(projection), index) = source_of(plan, index) else { return false };
    matches!(projection.expr[index].clone().unalias(), Expr::ScalarFunction(call) if call.name() == "json_get_json")
}

fn input_of(scan: &TableScan) -> Option<usize> {
    let provider: Arc<dyn std::any::Any> = source_as_provider(&scan.source).ok()?;
    Some(provider.downcast_ref::<Provider>()?.index)
}

/// What one scan of an optimised plan takes from its input.
pub struct Scan {
    pub input: usize,
    pub columns: Vec<usize>,
    pub tests: Vec<(usize, Test)>,
}

pub fn scans(plan: &LogicalPlan) -> Vec<Scan> {
    let mut all = Vec::new();
    let visit = |node: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(input) = input_of(scan)
        {
            let schema = scan.source.schema();
            let located = |filter| test(filter).and_then(|(name, test)| Some((schema.index_of(name).ok()?, test)));
            let columns = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
            all.push(Scan { input, columns, tests: scan.filters.iter().filter_map(located).collect() });
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).ok();
    all
}

/// Whether any node, in a subquery too, is of a kind.
pub fn has_node(plan: &LogicalPlan, is_it: impl Fn(&LogicalPlan) -> bool) -> bool {
    let visit =
        |node: &LogicalPlan| Ok(if is_it(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(plan.apply_with_subqueries(visit), Ok(TreeNodeRecursion::Stop))
}

fn spelled(expression: &Expr) -> Option<String> {
    let array = expression.as_literal().and_then(|value| ScalarValue::to_array(value).ok())?;
    let ty = type_of(&arrow_schema::Field::new("", array.data_type().clone(), true));
    Speller::new(&into_storage(&array, &ty).ok()?, &ty, Notation::ISO).to_text(0)
}

/// The column and test that a filter is, if it is a simple one.
fn test(filter: &Expr) -> Option<(&str, Test)> {
    let (tested, test) = match filter {
        Expr::IsNull(tested) => (tested, Test::IsNull(true)),
        Expr::IsNotNull(tested) => (tested, Test::IsNull(false)),
        Expr::InList(list) if !list.negated => {
            (&list.expr, Test::OneOf(list.list.iter().map(spelled).collect::<Option<_>>()?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let ((name, Test::OneOf(some)), (other, Test::OneOf(more))) = (test(left)?, test(right)?) else {
                return None;
            };
            return (name == other).then(|| (name, Test::OneOf([some, more].concat())));
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => (left, Test::OneOf(vec![spelled(right)?])),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let operator =
                ["<", "<=", ">", ">=", "<>"].into_iter().find(|sign| *sign == op.to_string().replace("!=", "<>"))?;
            (left, Test::Compare(operator, spelled(right)?))
        }
        _ => return None,
    };
    Some((&tested.try_as_col()?.name, test))
}
