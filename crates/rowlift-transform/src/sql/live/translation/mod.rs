//! Turns an optimised plan into operators.

mod joins;
mod windows;

use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, Expr, FetchType, LogicalPlan, SkipType};

use self::windows::cut;
use super::admission::refusal;
use super::circuit::{self, Circuit, Outcome};
use super::expressions::Scope;
use super::keys::Keys;
use super::operators::aggregate::Aggregate;
use super::operators::stateless::{Constant, Filter, Project, Union, Unnest};
use super::operators::top::Top;
use crate::sql::plan::{Scan, scans};

/// A node's output.
#[derive(Clone)]
pub struct Stream {
    pub node: usize,
    pub keys: Keys,
    /// The keys rest on the likely, and must be checked.
    pub is_doubtful: bool,
    pub is_static: bool,
}

impl Stream {
    /// The output of an operator that has this as its only input.
    pub fn through(&self, operator: impl circuit::Operator + 'static, keys: Keys, circuit: &mut Circuit) -> Stream {
        Stream { node: circuit.add(operator, &[self.node]), keys, ..*self }
    }
}

pub struct Translation<'a> {
    pub state: &'a SessionState,
    pub circuit: &'a mut Circuit,
    pub scan: &'a dyn Fn(&Scan, &mut Circuit) -> Outcome<Stream>,
}

fn position(expression: &Expr, schema: &DFSchema) -> Option<usize> {
    match expression {
        Expr::Alias(alias) => position(&alias.expr, schema),
        _ => schema.maybe_index_of_column(expression.try_as_col()?),
    }
}

fn listed<'e>(expressions: impl IntoIterator<Item = &'e Expr>) -> String {
    expressions.into_iter().map(|expression| expression.human_display().to_string()).collect::<Vec<_>>().join(", ")
}

impl<'a> Translation<'a> {
    fn scope<'s>(&self, plan: &'s LogicalPlan) -> Scope<'s>
    where
        'a: 's,
    {
        Scope { state: self.state, schema: plan.schema() }
    }

    pub fn stream(&mut self, plan: &LogicalPlan) -> Outcome<Stream> {
        self.cut_stream(plan, &[])
    }

    /// Each cut is a column, and the greatest of its values that a filter above lets through.
    fn cut_stream(&mut self, plan: &LogicalPlan, cuts: &[(usize, usize)]) -> Outcome<Stream> {
        let Some(scan) = scans(plan).pop() else {
            let keys = Keys::new(plan.max_rows().filter(|&rows| rows <= 1).map(|_| Vec::new()));
            let node = self.circuit.add(Constant { plan: plan.clone(), state: self.state.clone() }, &[]);
            return Ok(Stream { node, keys, is_doubtful: false, is_static: true });
        };
        match plan {
            LogicalPlan::TableScan(_) => (self.scan)(&scan, self.circuit),
            LogicalPlan::SubqueryAlias(alias) => self.cut_stream(&alias.input, cuts),
            LogicalPlan::Projection(node) => {
                let scope = self.scope(&node.input);
                let origins: Vec<_> = node.expr.iter().map(|expression| position(expression, scope.schema)).collect();
                let cuts: Vec<_> = cuts.iter().filter_map(|&(column, most)| Some((origins[column]?, most))).collect();
                let input = self.cut_stream(&node.input, &cuts)?;
                Ok(input.through(Project(scope.compile(&node.expr)?), input.keys.picked(&origins), self.circuit))
            }
            LogicalPlan::Filter(node) => {
                let own = split_conjunction(&node.predicate).into_iter().filter_map(|part| cut(part, plan.schema()));
                let input = self.cut_stream(&node.input, &own.chain(cuts.iter().copied()).collect::<Vec<_>>())?;
                let filter = Filter(self.scope(&node.input).compile([&node.predicate])?);
                Ok(input.through(filter, input.keys.clone(), self.circuit))
            }
            LogicalPlan::Unnest(node) => {
                Ok(self.stream(&node.input)?.through(Unnest::new(node, self.state)?, Keys::default(), self.circuit))
            }
            LogicalPlan::Union(node) => {
                let inputs = node.inputs.iter().map(|input| self.stream(input)).collect::<Outcome<Vec<_>>>()?;
                let node = self.circuit.add(Union, &inputs.iter().map(|input| input.node).collect::<Vec<_>>());
                let is_static = inputs.iter().all(|input| input.is_static);
                Ok(Stream { node, keys: Keys::default(), is_doubtful: false, is_static })
            }
            LogicalPlan::Aggregate(node) => self.aggregate(node),
            LogicalPlan::Join(node) => self.join(node),
            LogicalPlan::Window(node) => self.window(node, cuts),
            LogicalPlan::Sort(node) if node.fetch.is_none() => self.stream(&node.input),
            LogicalPlan::Sort(node) => self.top(node, 0, None),
            LogicalPlan::Limit(node) => self.limit(node),
            LogicalPlan::RecursiveQuery(_) => {
                let fix = "join the table to itself once for each level, or run the flow on a schedule";
                Err(refusal("--sql: WITH RECURSIVE", "one change could reach every row at any depth", fix).into())
            }
            other => {
                Err(refusal(other.display(), "it has no live form", "run the flow on a schedule").at("--sql").into())
            }
        }
    }

    fn aggregate(&mut self, node: &logical::Aggregate) -> Outcome<Stream> {
        let (input, scope) = (self.stream(&node.input)?, self.scope(&node.input));
        let aggregate = Aggregate::new(node, scope, self.circuit)?;
        let what = match &node.group_expr[..] {
            [] => "totals of all rows".into(),
            groups => format!("groups by {}", listed(groups)),
        };
        let rereading: Vec<&str> = aggregate.rereading().collect();
        let cost = format!("for {}, a change reads its whole group again", rereading.join(" and "));
        self.note(what, (!rereading.is_empty() && !input.is_static).then_some(&cost));
        let width = node.schema.fields().len() - node.aggr_expr.len();
        // DISTINCT ON gives even its own columns as the first of their group.
        let repeated = |(call, column): (&Expr, usize)| match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) if call.func.name() == "first_value" && call.params.filter.is_none() => {
                Some((node.group_expr.iter().position(|group| call.params.args.first() == Some(group))?, column))
            }
            _ => None,
        };
        let equals: Vec<_> = node.aggr_expr.iter().zip(width..).filter_map(repeated).collect();
        let keys = Keys::new([(0..width).collect()]).with_equals(&equals);
        Ok(Stream { is_doubtful: false, ..input.through(aggregate, keys, self.circuit) })
    }

    fn note(&mut self, what: String, warning: Option<&str>) {
        let warning = warning.map(|warning| format!(" (warning: {warning})")).unwrap_or_default();
        self.circuit.notes.push(format!("{what}{warning}"));
    }

    fn limit(&mut self, node: &logical::Limit) -> Outcome<Stream> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (node.get_skip_type()?, node.get_fetch_type()?)
        else {
            return Err(refusal("--sql: this LIMIT", "it is not a constant", "write a number").into());
        };
        if let LogicalPlan::Sort(sort) = &*node.input {
            return self.top(sort, skip, fetch);
        }
        let input = self.stream(&node.input)?;
        if skip == 0 && input.keys.is_unique(&[]) {
            return Ok(input);
        }
        Err(refusal("--sql: LIMIT or OFFSET without ORDER BY", "it does not say which rows it means", "add ORDER BY")
            .into())
    }

    fn top(&mut self, node: &logical::Sort, skip: usize, fetch: Option<usize>) -> Outcome<Stream> {
        let (input, scope) = (self.stream(&node.input)?, self.scope(&node.input));
        let ends = node.fetch.into_iter().chain(fetch.map(|fetch| fetch.saturating_add(skip)));
        let places = skip as i64..ends.filter_map(|end| end.try_into().ok()).min().unwrap_or(i64::MAX);
        self.note(format!("rows in the order of {}", listed(node.expr.iter().map(|sort| &sort.expr))), None);
        let keys = input.keys.clone();
        let top = Top { order: scope.order(&node.expr)?, rows: scope.codec()?, tree: self.circuit.tree(), places };
        Ok(input.through(top, keys, self.circuit))
    }
}
