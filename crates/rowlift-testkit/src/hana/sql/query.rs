//! SELECT.

use super::expression::Expression;
use super::tokens::Token;
use super::{Action, Field, Translator, commas};
use crate::hana::catalog::Oid;
use crate::hana::error::{Code, Result};
use crate::hana::value::{Kind, Type};

/// A query whose columns SQLite knows as `c0`, `c1` and so on.
#[derive(Clone)]
pub struct Query {
    pub sql: String,
    pub fields: Vec<Field>,
    /// The table, if the query has exactly one row for each of its rows.
    pub whole_table: Option<Oid>,
}

impl Query {
    /// Its columns, for a query that selects from it.
    pub fn columns(&self) -> Vec<Expression> {
        self.fields.iter().enumerate().map(|(index, field)| Expression::of_field(field, format!("c{index}"))).collect()
    }
}

impl Translator<'_> {
    pub(super) fn sees_query(&self) -> bool {
        self.tokens.sees("SELECT") || self.tokens.sees("WITH")
    }

    pub(super) fn select_statement(&mut self) -> Result<Action> {
        let mut query = self.query()?;
        let locks = self.tokens.take("FOR UPDATE");
        if locks && self.tokens.take("OF") {
            self.list(|this| this.tokens.name())?;
        }
        self.settle_fields(&mut query);
        Ok(Action::Query { sql: query.sql, fields: query.fields, locks })
    }

    /// Gives a type to each column that still has none.
    pub(super) fn settle_fields(&mut self, query: &mut Query) {
        for field in query.fields.iter_mut().filter(|field| field.data_type.kind == Kind::Unknown) {
            let parameter = field.parameter.and_then(|index| self.parameters[index].as_ref());
            field.data_type = parameter.map_or(Kind::NVarchar.into(), |parameter| parameter.data_type);
        }
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        let outer_tables = self.common_tables.len();
        if self.tokens.take("WITH") {
            self.list(Self::common_table)?;
        }
        let mut query = self.query_term(true)?;
        while let Some(operator) = self.tokens.take_any(&["UNION ALL", "UNION", "INTERSECT", "EXCEPT", "MINUS"]) {
            self.tokens.take("DISTINCT");
            let right = self.query_term(false)?;
            query = self.combine(query, if operator == "MINUS" { "EXCEPT" } else { operator }, right)?;
        }
        if self.tokens.take("ORDER BY") {
            let order = self.within(Vec::new(), |this| this.order(&query.fields))?;
            query.sql = format!("SELECT * FROM ({}) ORDER BY {order}", query.sql);
        }
        if self.tokens.take("LIMIT") {
            query = self.limit(query)?;
            if self.tokens.take("OFFSET") {
                query.sql = format!("{} OFFSET {}", query.sql, self.row_count()?);
            }
        }
        self.common_tables.truncate(outer_tables);
        Ok(query)
    }

    fn common_table(&mut self) -> Result<()> {
        let name = self.tokens.name()?;
        let labels = if self.tokens.sees("(") { self.name_list()? } else { Vec::new() };
        self.tokens.expect("AS")?;
        let mut query = self.enclosed(Self::query)?;
        query.fields.iter_mut().zip(labels).for_each(|(field, label)| field.label = label);
        self.common_tables.push((name, query));
        Ok(())
    }

    fn limit(&mut self, query: Query) -> Result<Query> {
        Ok(Query {
            sql: format!("SELECT * FROM ({}) LIMIT {}", query.sql, self.row_count()?),
            whole_table: None,
            ..query
        })
    }

    fn row_count(&mut self) -> Result<String> {
        let Token::Parameter(index) = *self.tokens.peek(0) else { return Ok(self.tokens.unsigned()?.to_string()) };
        self.tokens.advance();
        self.coerce(Expression::of_parameter(index), Kind::BigInt.into())
    }

    fn combine(&mut self, left: Query, operator: &str, right: Query) -> Result<Query> {
        if left.fields.len() != right.fields.len() {
            return Code::COLUMN_COUNT.fail(format_args!("the sides of {operator} differ"));
        }
        let (mut fields, mut left_items, mut right_items) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (first, second)) in left.columns().into_iter().zip(right.columns()).enumerate() {
            let (sides, data_type) = self.unify(vec![first, second])?;
            if operator != "UNION ALL" {
                refuse_lob(data_type, operator)?;
            }
            left_items.push(format!("{} AS c{index}", sides[0]));
            right_items.push(sides[1].clone());
            fields.push(Field::new(&left.fields[index].label, data_type));
        }
        let (left_items, right_items) = (commas(left_items), commas(right_items));
        let sql =
            format!("SELECT {left_items} FROM ({}) {operator} SELECT {right_items} FROM ({})", left.sql, right.sql);
        Ok(Query { sql, fields, whole_table: None })
    }

    /// An ORDER BY after the first term is that term's own, and may use any column of its tables.
    fn query_term(&mut self, is_first: bool) -> Result<Query> {
        if self.tokens.sees("(") {
            return self.enclosed(Self::query);
        }
        self.tokens.expect("SELECT")?;
        let top = if self.tokens.take("TOP") { Some(self.row_count()?) } else { None };
        let mut query = self.within(Vec::new(), |this| this.select(is_first))?;
        if let Some(count) = top {
            query = Query { sql: format!("{} LIMIT {count}", query.sql), whole_table: None, ..query };
        }
        Ok(query)
    }

    fn select(&mut self, takes_order: bool) -> Result<Query> {
        let is_distinct = self.tokens.take_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        // The select list can be understood only after the clauses that follow it.
        let list_start = self.tokens.position;
        self.tokens.seek("FROM")?;
        self.tokens.advance();
        let mut clauses = self.joined_tables()?;
        if self.tokens.take("WHERE") {
            let condition = self.condition()?;
            self.scope().whole_table.take_if(|_| condition.replace(['(', ')', ' '], "") != "1=1");
            clauses += &format!(" WHERE {condition}");
        }
        // SQLite scans the first table of a correlated query anew for each outer row, but builds an index on a later
        // one. So the engine's own table of one row goes first.
        clauses.insert_str(0, if self.scope().is_correlated { "FROM state CROSS JOIN " } else { "FROM " });
        if self.tokens.take("GROUP BY") {
            let groups = self.list(|this| this.sort_key("GROUP BY"))?;
            // SQLite would take a bare number for a column's position.
            clauses += &format!(" GROUP BY {}", commas(groups.iter().map(|group| not_a_position(group))));
            let scope = self.scope();
            (scope.groups, scope.has_aggregates, scope.whole_table) = (groups, true, None);
        }
        self.scope().ungrouped.clear();
        self.scope().allows_aggregates = true;
        if self.tokens.take("HAVING") {
            clauses += &format!(" HAVING {}", self.condition()?);
        }

        let clauses_end = std::mem::replace(&mut self.tokens.position, list_start);
        let (fields, items): (Vec<Field>, Vec<String>) = self.list(Self::select_item)?.into_iter().flatten().unzip();
        self.tokens.expect("FROM")?;
        self.tokens.position = clauses_end;

        if is_distinct {
            fields.iter().try_for_each(|field| refuse_lob(field.data_type, "DISTINCT"))?;
        }
        if takes_order && self.tokens.take("ORDER BY") {
            clauses += &format!(" ORDER BY {}", self.order(&fields)?);
        }
        let scope = self.scope();
        if let Some(column) = scope.ungrouped.first().filter(|_| scope.has_aggregates) {
            return Code::NOT_GROUPED.fail(column);
        }
        let items = commas(items.iter().enumerate().map(|(index, item)| format!("{item} AS c{index}")));
        let sql = format!("SELECT {}{items} {clauses}", if is_distinct { "DISTINCT " } else { "" });
        Ok(Query { sql, fields, whole_table: scope.whole_table.filter(|_| !is_distinct && !scope.has_aggregates) })
    }

    fn select_item(&mut self) -> Result<Vec<(Field, String)>> {
        let start = self.tokens.position;
        let mut qualifier = Vec::new();
        while self.tokens.peek_name(0).is_some() && self.tokens.is_at(1, ".") {
            qualifier.push(self.tokens.name()?);
            self.tokens.advance();
        }
        if self.tokens.take("*") {
            let scope = self.scope();
            let relations = scope.relations.iter().filter(|relation| relation.answers_to(&qualifier));
            let columns: Vec<_> = relations.flat_map(|relation| relation.columns.clone()).collect();
            let ungrouped = columns.iter().filter(|(_, sql)| !scope.groups.contains(sql));
            scope.ungrouped.extend(ungrouped.map(|(field, _)| field.label.clone()));
            return if columns.is_empty() { Code::NO_TABLE.fail(qualifier.join(".")) } else { Ok(columns) };
        }
        self.tokens.position = start;
        let value = self.value()?;
        let spelling = format!("{:.60}", self.tokens.text_since(start).to_uppercase());
        let mut field = value.field.unwrap_or_else(|| Field::new(&spelling, value.data_type));
        (field.data_type, field.parameter) = (value.data_type, value.parameter);
        if let Some(alias) = self.alias()? {
            field.label = alias;
        }
        Ok(vec![(field, value.sql)])
    }

    /// The items of ORDER BY, where a label or a number means one of `fields`.
    pub(super) fn order(&mut self, fields: &[Field]) -> Result<String> {
        let items = self.list(|this| {
            let stands_alone = !["(", ".", "+", "-", "*", "/", "||"].iter().any(|symbol| this.tokens.is_at(1, symbol));
            let label = this.tokens.peek_name(0).filter(|_| stands_alone);
            let position = match this.tokens.peek(0) {
                Token::Number(digits) if stands_alone => {
                    let position = digits.parse().ok().filter(|position| (1..=fields.len()).contains(position));
                    Some(position.ok_or_else(|| Code::ORDER_POSITION.error(digits))?)
                }
                _ => fields.iter().position(|field| Some(field.label.as_str()) == label).map(|index| index + 1),
            };
            let key = match position {
                Some(position) => {
                    this.tokens.advance();
                    refuse_lob(fields[position - 1].data_type, "ORDER BY")?;
                    position.to_string()
                }
                None => not_a_position(&this.sort_key("ORDER BY")?),
            };
            let direction = this.tokens.take_any(&["ASC", "DESC"]).unwrap_or("");
            Ok(format!("{key} {direction} {}", this.tokens.take_any(&["NULLS FIRST", "NULLS LAST"]).unwrap_or("")))
        })?;
        Ok(commas(items))
    }

    pub(super) fn sort_key(&mut self, clause: &str) -> Result<String> {
        let key = self.value()?;
        refuse_lob(key.data_type, clause)?;
        Ok(key.sql)
    }
}

fn not_a_position(key: &str) -> String {
    if key.trim_matches(['(', ')']).parse::<i64>().is_ok() { format!("{key} + 0") } else { key.to_owned() }
}

pub fn refuse_lob(data_type: Type, place: &str) -> Result<()> {
    if data_type.is_lob() { Code::INVALID_TYPE.fail(format_args!("LOB type in {place}")) } else { Ok(()) }
}
