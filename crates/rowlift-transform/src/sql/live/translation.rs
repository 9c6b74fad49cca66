//! Turns an optimised plan into operators.

use arrow_schema::DataType;
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    self as logical, BinaryExpr, Expr, FetchType, LogicalPlan, Operator, SkipType, lit, when,
};
use datafusion::physical_planner::create_window_expr;

use super::admission::refusal;
use super::circuit::{self, Circuit, Outcome};
use super::encoding::Codec;
use super::expressions::Scope;
use super::keys::Keys;
use super::operators::aggregate::Aggregate;
use super::operators::join::{Alone, Join, Side};
use super::operators::reach::{Ranking, Reach, count_of, drifts, ranking};
use super::operators::stateless::{Constant, Filter, Project, Union, Unnest};
use super::operators::top::Top;
use super::operators::window::Window;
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

pub fn position(expression: &Expr, schema: &DFSchema) -> Option<usize> {
    match expression {
        Expr::Alias(alias) => position(&alias.expr, schema),
        _ => schema.maybe_index_of_column(expression.try_as_col()?),
    }
}

pub fn listed<'e>(expressions: impl IntoIterator<Item = &'e Expr>) -> String {
    expressions.into_iter().map(|expression| expression.human_display().to_string()).collect::<Vec<_>>().join(", ")
}

impl<'a> Translation<'a> {
    pub fn scope<'s>(&self, plan: &'s LogicalPlan) -> Scope<'s>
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

    pub fn note(&mut self, what: String, warning: Option<&str>) {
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

    fn window(&mut self, node: &logical::Window, cuts: &[(usize, usize)]) -> Outcome<Stream> {
        let (mut stream, scope) = (self.stream(&node.input)?, Scope { state: self.state, schema: &node.schema });
        let unwrapped = |expression: &Expr| match expression.clone().unalias_nested().data {
            Expr::WindowFunction(call) => Ok(*call),
            other => Err(rowlift_core::Error::new(format!("{other} is no window function"))),
        };
        let calls: Vec<WindowFunction> = node.window_expr.iter().map(unwrapped).collect::<Result<_, _>>()?;

        let are_alike = |a: &WindowFunction, b: &WindowFunction| {
            (&a.params.partition_by, &a.params.order_by) == (&b.params.partition_by, &b.params.order_by)
        };
        let mut width = node.input.schema().fields().len();
        for alike in calls.chunk_by(are_alike) {
            let (params, columns) = (&alike[0].params, width..width + alike.len());
            // Rows may be left out only by the last, since the others' results would lack them.
            let own_cut =
                cuts.iter().find(|(column, _)| columns.contains(column) && columns.end == scope.schema.fields().len());
            let own_cut = own_cut.map(|(column, most)| (column - width, *most));
            let reach = Reach::of(&alike.iter().collect::<Vec<_>>(), own_cut, scope.schema);
            let before = DFSchema::new_with_metadata(
                scope.schema.iter().take(width).map(|(table, field)| (table.cloned(), field.clone())).collect(),
                Default::default(),
            )?;
            let before = Scope { schema: &before, ..scope };
            let function = |call: &WindowFunction| {
                let (props, context) = (self.state.execution_props(), PhysicalPlanningContext::default());
                let compiled = create_window_expr(&Expr::from(call.clone()), scope.schema, props, &context)?;
                Ok((compiled, drifts(call, scope.schema)))
            };
            let window = Window {
                functions: alike.iter().map(function).collect::<Outcome<_>>()?,
                partition: before.key(&params.partition_by)?,
                order: before.order(&params.order_by)?,
                rows: before.codec()?,
                layout: before.layout(),
                tree: self.circuit.tree(),
                backward: self.circuit.tree(),
                reach,
            };
            let (what, cost) = match &params.partition_by[..] {
                [] => ("a window over all rows".into(), "with no PARTITION BY, a change reads all rows again"),
                partition => (format!("windows by {}", listed(partition)), "a change reads its whole partition again"),
            };
            self.note(what, (reach == Reach::Partition && !stream.is_static).then_some(cost));

            let partition: Option<Vec<usize>> =
                params.partition_by.iter().map(|key| position(key, scope.schema)).collect();
            let numbers = alike.iter().zip(columns).filter(|(call, _)| ranking(call) == Some(Ranking::RowNumber));
            let numbered = numbers.filter_map(|(_, column)| {
                let number = (reach != Reach::Leaders(Ranking::RowNumber, 1)).then_some(column);
                Some(partition.clone()?.into_iter().chain(number).collect())
            });
            stream = stream.through(window, Keys::new(numbered).and(&stream.keys), self.circuit);
            width += alike.len();
        }
        Ok(stream)
    }

    fn join(&mut self, node: &logical::Join) -> Outcome<Stream> {
        let (inputs, scopes) = (
            [self.stream(&node.left)?, self.stream(&node.right)?],
            [&node.left, &node.right].map(|side| self.scope(side)),
        );
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) = node.on.iter().cloned().unzip();
        let pairs = node.on.iter().map(|(left, right)| format!("{} = {}", listed([left]), listed([right])));
        match node.on.is_empty() {
            false => self.note(format!("a join on {}", pairs.collect::<Vec<_>>().join(" and ")), None),
            true => self.note(
                "a join with no equality".into(),
                inputs.iter().any(|input| !input.is_static).then_some("a change on one side reads all of the other"),
            ),
        }
        let null_equals_null = node.null_equality == NullEquality::NullEqualsNull;
        let sides = [(&inputs[0], scopes[0], &left_keys[..]), (&inputs[1], scopes[1], &right_keys[..])];
        let joined = self.joined(sides, node.join_type, node.filter.as_ref(), null_equals_null)?;
        if !node.null_aware {
            return Ok(joined);
        }
        // NOT IN also fails for every value once the list has a NULL, and for NULL once the list has anything.
        let ([(value, member)], None) = (&node.on[..], &node.filter) else {
            let why = "it depends on the outer row, or tests no column of it";
            return Err(refusal("--sql: this NOT IN", why, "use NOT EXISTS").into());
        };
        let flags = [lit(true), when(member.clone().is_null(), lit(false)).end()?].map(|flag| {
            Ok(inputs[1].through(Project(scopes[1].compile([&flag])?), Keys::default(), self.circuit).node)
        });
        let flags = Stream {
            node: self.circuit.add(Union, &flags.into_iter().collect::<Outcome<Vec<_>>>()?),
            ..inputs[1].clone()
        };
        let schema = DFSchema::try_from(arrow_schema::Schema::new(vec![arrow_schema::Field::new(
            "__flag",
            DataType::Boolean,
            true,
        )]))?;
        let keys = [[value.clone().is_null()], [logical::col("__flag")]];
        let sides =
            [(&joined, scopes[0], &keys[0][..]), (&flags, Scope { schema: &schema, ..scopes[1] }, &keys[1][..])];
        self.joined(sides, JoinType::LeftAnti, None, false)
    }

    fn joined(
        &mut self,
        sides: [(&Stream, Scope, &[Expr]); 2],
        kind: JoinType,
        condition: Option<&Expr>,
        null_equals_null: bool,
    ) -> Outcome<Stream> {
        use Alone::{IfMatched, IfUnmatched, Marked, Nothing, Padded};
        let alone = match kind {
            JoinType::Inner => [Nothing, Nothing],
            JoinType::Left => [Padded, Nothing],
            JoinType::Right => [Nothing, Padded],
            JoinType::Full => [Padded, Padded],
            JoinType::LeftSemi => [IfMatched, Nothing],
            JoinType::RightSemi => [Nothing, IfMatched],
            JoinType::LeftAnti => [IfUnmatched, Nothing],
            JoinType::RightAnti => [Nothing, IfUnmatched],
            JoinType::LeftMark => [Marked, Nothing],
            JoinType::RightMark => [Nothing, Marked],
        };
        let [(left, left_scope, left_keys), (right, right_scope, _)] = sides;
        let key_types = left_scope.compile(left_keys)?.types()?;
        let mut side = |port: usize| -> Outcome<Side> {
            let ((own, scope, keys), (other, ..)) = (sides[port], sides[1 - port]);
            let pairs = (alone[port] != Nothing && condition.is_some()).then(|| self.circuit.tree());
            let is_kept = !other.is_static || (!own.is_static && (alone[1 - port] != Nothing || pairs.is_some()));
            let key =
                super::expressions::Key { expressions: scope.compile(keys)?, codec: Codec::new(key_types.clone())? };
            Ok(Side { key, rows: scope.codec()?, tree: self.circuit.tree(), alone: alone[port], pairs, is_kept })
        };
        let gives_pairs = alone.iter().all(|alone| matches!(alone, Nothing | Padded));
        let both = condition.map_or(Ok(DFSchema::empty()), |_| left_scope.schema.join(right_scope.schema))?;
        let condition = Scope { schema: &both, ..left_scope }.compile(condition)?;
        let join = Join { sides: [side(0)?, side(1)?], condition, gives_pairs, null_equals_null };

        let on = sides.map(|(_, scope, keys)| keys.iter().map(|key| position(key, scope.schema)).collect::<Vec<_>>());
        let has_one_partner =
            |port: usize| sides[1 - port].0.keys.is_unique(&on[1 - port].iter().flatten().copied().collect::<Vec<_>>());
        let width = left_scope.schema.fields().len();
        let own = [left.keys.clone(), right.keys.moved(|column| Some(column + width))];
        let survives = |port: &usize| has_one_partner(*port) && alone[1 - port] == Nothing;
        let keys = (0..2)
            .filter(survives)
            .fold(Keys::default(), |keys, port| keys.and(&own[port]))
            .and(&own[0].paired(&own[1]));
        let equals = on[0].iter().zip(&on[1]).filter_map(|(left, right)| Some(((*left)?, (*right)? + width)));
        let keys = match kind {
            JoinType::Inner => keys.with_equals(&equals.collect::<Vec<_>>()),
            // Two sides of one row each give two rows when they do not match.
            JoinType::Full if left.keys.is_unique(&[]) || right.keys.is_unique(&[]) => Keys::default(),
            _ if gives_pairs => keys,
            _ => sides[usize::from(alone[0] == Nothing)].0.keys.clone(),
        };
        // A row that is padded on the left may equal one that is padded on the right, if their keys are NULL.
        let is_doubtful = left.is_doubtful || right.is_doubtful || kind == JoinType::Full;
        let node = self.circuit.add(join, &[left.node, right.node]);
        Ok(Stream { node, keys, is_doubtful, is_static: left.is_static && right.is_static })
    }
}

/// The column that a condition bounds from above, and its greatest value.
fn cut(condition: &Expr, schema: &DFSchema) -> Option<(usize, usize)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let bound = count_of(right.as_literal()?)?;
    let most = match op {
        Operator::Eq | Operator::LtEq => bound,
        Operator::Lt => bound.saturating_sub(1),
        _ => return None,
    };
    Some((position(left, schema)?, most))
}
