//! `FROM t, unnest(t.list) AS item`, which the engine cannot run, as `FROM (SELECT *, unnest(t.list) AS item FROM t) t`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, JoinConstraint, JoinOperator, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, visit_expressions,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::rewrite::call;

/// The list and the name of its items, if this unnests one list that depends on a row.
pub fn unnested(factor: &TableFactor) -> Option<(Expr, Ident)> {
    let (list, alias) = match factor {
        TableFactor::UNNEST { array_exprs, alias, with_ordinality: false, .. } if let [list] = &array_exprs[..] => {
            (list, alias)
        }
        TableFactor::Function { name, args, alias, with_ordinality: false, .. }
            if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(list))] = &args[..]
                && name.to_string().eq_ignore_ascii_case("unnest") =>
        {
            (list, alias)
        }
        _ => return None,
    };
    let find_column = |part: &Expr| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let name = alias.as_ref().map(|alias| alias.columns.first().map_or(&alias.name, |column| &column.name).clone());
    visit_expressions(list, find_column).is_break().then(|| (list.clone(), name.unwrap_or(Ident::new("unnest"))))
}

/// Rewrites each such `unnest` that comes right after the first table of the `FROM`.
pub fn absorb_unnests(select: &mut Select) -> Option<()> {
    loop {
        let (first, others) = select.from.split_first_mut()?;
        let (list, item) = match first.joins.first() {
            Some(join) => {
                let is_cross = match &join.join_operator {
                    JoinOperator::Join(JoinConstraint::On(condition))
                    | JoinOperator::Inner(JoinConstraint::On(condition)) => condition.to_string() == "true",
                    other => matches!(other, JoinOperator::CrossJoin(_)),
                };
                let (list, item) = unnested(&join.relation)?;
                match &join.join_operator {
                    JoinOperator::Left(JoinConstraint::On(condition))
                    | JoinOperator::LeftOuter(JoinConstraint::On(condition))
                        if condition.to_string() == "true" =>
                    {
                        (never_empty(&list)?, item)
                    }
                    _ => is_cross.then_some((list, item))?,
                }
            }
            None => unnested(&others.first()?.relation)?,
        };
        first.relation = with_items(&first.relation, list, &item)?;
        if first.joins.is_empty() {
            select.from[0].joins = select.from.remove(1).joins;
        } else {
            first.joins.remove(0);
        }
        for selected in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) = selected
                && name.to_string().eq_ignore_ascii_case(&item.to_string())
            {
                *selected = SelectItem::UnnamedExpr(call("unnest", vec![Expr::Identifier(item.clone())]));
            }
        }
    }
}

/// A list without items gets one NULL, of their type, so that its row stays.
fn never_empty(list: &Expr) -> Option<Expr> {
    let sql = format!("CASE WHEN array_length({list}) > 0 THEN {list} ELSE make_array(array_element({list}, 1)) END");
    Parser::new(&PostgreSqlDialect {}).try_with_sql(&sql).ok()?.parse_expr().ok()
}

fn with_items(table: &TableFactor, list: Expr, item: &Ident) -> Option<TableFactor> {
    let name = match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    };
    let mut subquery = Parser::new(&PostgreSqlDialect {}).try_with_sql("SELECT * FROM t").ok()?.parse_query().ok()?;
    let SetExpr::Select(select) = &mut *subquery.body else { return None };
    select.from[0].relation = table.clone();
    select.projection.push(SelectItem::ExprWithAlias { expr: call("unnest", vec![list]), alias: item.clone() });
    let alias = name.map(|name| TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None });
    Some(TableFactor::Derived { lateral: false, subquery, alias, sample: None })
}
