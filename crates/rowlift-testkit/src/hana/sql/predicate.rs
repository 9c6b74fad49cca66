//! Conditions.

use super::expression::{Expression, Shape, common_type, widened};
use super::{Translator, commas};
use crate::hana::error::{Code, Result};
use crate::hana::value::{Family, Kind, Type};

fn condition(sql: String) -> Expression {
    Expression { shape: Shape::Condition, ..Expression::new(format!("({sql})"), Kind::Boolean) }
}

/// Joins conditions as a shallow tree, since SQLite refuses one that is 1,000 deep.
fn balanced(operands: &[String], connective: &str) -> String {
    match operands.split_at(operands.len() / 2) {
        ([], only) => only.concat(),
        (left, right) => format!("({} {connective} {})", balanced(left, connective), balanced(right, connective)),
    }
}

/// The members of a row, or else the value itself.
pub fn members(expression: Expression) -> Vec<Expression> {
    if let Shape::Row(members) = expression.shape { members } else { vec![expression] }
}

impl Translator<'_> {
    pub(super) fn condition(&mut self) -> Result<String> {
        let expression = self.disjunction()?;
        self.require_condition(expression)
    }

    fn require_condition(&self, expression: Expression) -> Result<String> {
        if matches!(expression.shape, Shape::Condition) { Ok(expression.sql) } else { Err(self.tokens.unexpected()) }
    }

    /// A condition or a value: after an opening parenthesis either may follow.
    pub(super) fn disjunction(&mut self) -> Result<Expression> {
        self.chain("OR", |this| this.chain("AND", Self::predicate))
    }

    fn chain(&mut self, connective: &str, operand: fn(&mut Self) -> Result<Expression>) -> Result<Expression> {
        let first = operand(self)?;
        if !self.tokens.sees(connective) {
            return Ok(first);
        }
        let mut operands = vec![self.require_condition(first)?];
        while self.tokens.take(connective) {
            let next = operand(self)?;
            operands.push(self.require_condition(next)?);
        }
        Ok(condition(balanced(&operands, connective)))
    }

    fn predicate(&mut self) -> Result<Expression> {
        if self.tokens.take("NOT") {
            let negated = self.predicate()?;
            return Ok(condition(format!("NOT {}", self.require_condition(negated)?)));
        }
        if self.tokens.take("EXISTS") {
            return Ok(condition(format!("EXISTS ({})", self.enclosed(Self::query)?.sql)));
        }
        let left = self.operation(0)?;
        if let Some(operator) = self.tokens.take_any(&["=", "<>", "!=", "<", "<=", ">", ">="]) {
            let right = self.operation(0)?;
            return self.compare(left, operator, right).map(condition);
        }
        if let Some(test) = self.tokens.take_any(&["IS NULL", "IS NOT NULL"]) {
            return Ok(condition(format!("{} {test}", self.require_value(left)?.sql)));
        }
        let Some(test) = self.tokens.take_any(&["IN", "NOT IN", "LIKE", "NOT LIKE", "BETWEEN", "NOT BETWEEN"]) else {
            return Ok(left);
        };
        let sql = match test.trim_start_matches("NOT ") {
            "IN" => self.membership(left)?,
            "LIKE" => self.like(left)?,
            _ => {
                let low = self.value()?;
                self.tokens.expect("AND")?;
                let high = self.value()?;
                format!("{} AND {}", self.compare(left.clone(), ">=", low)?, self.compare(left, "<=", high)?)
            }
        };
        Ok(condition(if test.starts_with("NOT") { format!("NOT ({sql})") } else { sql }))
    }

    pub(super) fn compare(&mut self, left: Expression, operator: &str, right: Expression) -> Result<String> {
        if matches!(left.shape, Shape::Row(_)) && !["=", "<>", "!="].contains(&operator) {
            return Code::NOT_SUPPORTED.fail("lists of values can be compared only with = and <>");
        }
        let rows = self.comparable(vec![members(left), members(right)])?;
        Ok(format!("({}) {operator} ({})", rows[0], rows[1]))
    }

    fn membership(&mut self, left: Expression) -> Result<String> {
        self.enclosed(|this| {
            if this.sees_query() {
                let query = this.query()?;
                let rows = this.comparable(vec![members(left), query.columns()])?;
                return Ok(format!("({}) IN (SELECT {} FROM ({}))", rows[0], rows[1], query.sql));
            }
            let mut rows = vec![members(left)];
            rows.extend(this.list(|this| this.operation(0).map(members))?);
            let rows = this.comparable(rows)?;
            Ok(format!("({}) IN ({})", rows[0], commas(rows[1..].iter().map(|row| format!("({row})")))))
        })
    }

    /// Converts rows of values, place by place, to forms that SQLite compares as HANA would.
    fn comparable(&mut self, rows: Vec<Vec<Expression>>) -> Result<Vec<String>> {
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            return Code::TOO_MANY_VALUES.fail("the sides of a comparison differ in width");
        }
        let mut converted = vec![Vec::new(); rows.len()];
        for place in 0..rows[0].len() {
            let operands: Vec<_> =
                rows.iter().map(|row| self.require_value(row[place].clone())).collect::<Result<_>>()?;
            if operands.iter().any(|operand| operand.data_type.is_lob()) {
                return Code::INCONSISTENT_TYPE.fail("LOB type cannot be compared");
            }
            let common = widened(common_type(&operands)?);
            for (operand, row) in operands.into_iter().zip(&mut converted) {
                let operand = self.settle(operand, common);
                // Nothing may be cut off a value before it is compared.
                let target: Type = match (common.family(), operand.data_type.family()) {
                    (wanted, given) if wanted == given => operand.data_type,
                    (Family::Decimal, Family::Text) => Kind::Decimal.into(),
                    (Family::Decimal, _) => Type::fixed(19, 0),
                    (Family::Integer, _) => Kind::BigInt.into(),
                    (Family::Moment, _) => Kind::Timestamp.into(),
                    _ => common,
                };
                row.push(self.coerce(operand, target)?);
            }
        }
        Ok(converted.into_iter().map(commas).collect())
    }

    fn like(&mut self, subject: Expression) -> Result<String> {
        let mut arguments = vec![self.require_value(subject)?, self.value()?];
        if self.tokens.take("ESCAPE") {
            arguments.push(self.value()?);
        }
        let arguments: Vec<_> = arguments.into_iter().map(|each| self.settle(each, Kind::NVarchar.into())).collect();
        Ok(Expression::apply("LIKE", Kind::Boolean, &arguments).sql)
    }
}
