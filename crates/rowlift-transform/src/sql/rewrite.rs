//! Steers the syntax tree round what the engine would get wrong without a word.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CharacterLength, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Query, Select, SetExpr, SetOperator, SetQuantifier, TableFactor, Value,
    VisitorMut,
};
use rowlift_core::Error;

use super::{exact, lateral};

pub struct Rewriter {
    pub wide_sums: bool,
}

pub fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(ast::Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn refuse(what: &str, fix: &str) -> ControlFlow<Error> {
    ControlFlow::Break(Error::new(format!("{what} is not supported")).fix(fix))
}

fn miscounts(body: &SetExpr) -> bool {
    let SetExpr::SetOperation { op, set_quantifier, left, right } = body else { return false };
    (*op != SetOperator::Union && *set_quantifier == SetQuantifier::All) || miscounts(left) || miscounts(right)
}

/// The engine's pattern for one of PostgreSQL's, such as `YYYY-MM-DD`. Its other codes are refused.
fn with_percent_signs(mut pattern: &str) -> Option<String> {
    const CODES: &str = "YYYY %Y,YY %y,MM %m,DDD %j,DD %d,HH24 %H,HH12 %I,HH %I,MI %M,SS %S,MS %3f,US %6f,AM %p,PM %p,\
        IYYY %G,IW %V,Month %B,Mon %b,Day %A,Dy %a";
    let mut result = String::new();
    while let Some(first) = pattern.chars().next() {
        // The case of a name's code is that of the name.
        let starts = |(code, _): &(&str, &str)| {
            pattern.starts_with(code) || (*code == code.to_uppercase() && pattern.starts_with(&code.to_lowercase()))
        };
        let (length, text) = match CODES.split(',').filter_map(|pair| pair.split_once(' ')).find(starts) {
            Some((code, ours)) => (code.len(), ours),
            None if first == '"' => pattern[1..].split_once('"').map(|(text, _)| (text.len() + 2, text))?,
            None if first.is_alphanumeric() && first != 'T' => return None,
            None => (first.len_utf8(), &pattern[..first.len_utf8()]),
        };
        result += text;
        pattern = &pattern[length..];
    }
    Some(result)
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        match () {
            _ if miscounts(&query.body) => refuse(
                "EXCEPT ALL or INTERSECT ALL",
                "leave out ALL, or number equal rows with row_number() on both sides",
            ),
            _ if query.fetch.is_some() || query.body.as_select().is_some_and(|select| select.top.is_some()) => {
                refuse("FETCH or TOP", "use LIMIT")
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        lateral::absorb_unnests(select);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Table { sample: Some(_), .. } => refuse("TABLESAMPLE", "use WHERE random() < 0.1"),
            _ if lateral::unnested(table).is_some() => refuse(
                "unnest in this place",
                "put it right after its table, as in FROM src, unnest(list) AS item; LEFT JOIN unnest(list) AS item ON true keeps rows without items",
            ),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        match expression {
            // The engine takes `list[1].name` only with the name as text.
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain.iter_mut().skip_while(|access| matches!(access, ast::AccessExpr::Dot(_))) {
                    if let ast::AccessExpr::Dot(field) = access
                        && let Expr::Identifier(name) = &*field
                    {
                        *field = Expr::value(Value::SingleQuotedString(name.value.clone()));
                    }
                }
            }
            Expr::BinaryOp { left, op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow), right } => {
                let function = if *op == BinaryOperator::Arrow { "json_get_json" } else { "json_as_text" };
                *expression = call(function, vec![*left.clone(), *right.clone()]);
            }
            Expr::BinaryOp { op: op @ (BinaryOperator::HashArrow | BinaryOperator::HashLongArrow), .. } => {
                return refuse(&op.to_string(), "write the path as doc -> 'a' ->> 'b'");
            }
            Expr::SimilarTo { .. } => return refuse("SIMILAR TO", "use LIKE, or ~ with a regular expression"),
            Expr::Cast {
                data_type: ty @ (DataType::Varchar(_) | DataType::CharacterVarying(_) | DataType::Nvarchar(_)),
                ..
            } => {
                if let DataType::Varchar(Some(most))
                | DataType::CharacterVarying(Some(most))
                | DataType::Nvarchar(Some(most)) = std::mem::replace(ty, DataType::Text)
                    && let CharacterLength::IntegerLength { length, .. } = most
                {
                    let length = Expr::value(Value::Number(length.to_string(), false));
                    *expression = call("left", vec![expression.clone(), length]);
                }
            }
            Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
                use FunctionArg::Unnamed;
                match (name.to_string().to_ascii_lowercase().as_str(), &mut list.args[..]) {
                    ("sum", [Unnamed(FunctionArgExpr::Expr(summand))]) => {
                        *summand = call(exact::WIDEN, vec![summand.clone()]);
                        if !self.wide_sums {
                            *expression = call(exact::NARROW, vec![expression.clone()]);
                        }
                    }
                    ("avg", [Unnamed(FunctionArgExpr::Expr(value))]) => {
                        *value = call(exact::DIVIDEND, vec![value.clone()])
                    }
                    (
                        "to_char" | "to_date" | "to_timestamp",
                        [_, Unnamed(FunctionArgExpr::Expr(Expr::Value(pattern)))],
                    ) => {
                        if let Value::SingleQuotedString(pattern) = &mut pattern.value
                            && !pattern.contains('%')
                        {
                            let fix = "use YYYY, MM, DD, HH24, MI and SS, or strftime's codes such as %Y";
                            let Some(ours) = with_percent_signs(pattern) else {
                                return refuse(&format!("the pattern '{pattern}'"), fix);
                            };
                            *pattern = ours;
                        }
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
