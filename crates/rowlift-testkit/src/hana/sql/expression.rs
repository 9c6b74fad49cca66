//! Expressions that yield a value, and conversions between their types.

use super::query::Query;
use super::tokens::Token;
use super::{Field, Parameter, Translator, raise};
use crate::hana::catalog::Name;
use crate::hana::error::{Code, Result};
use crate::hana::value::{Decimal, Family, Kind, MAX_PRECISION, Type, Value, text};

/// Binary operators, from those that bind least.
const OPERATORS: [&[&str]; 3] = [&["||"], &["+", "-"], &["*", "/"]];

#[derive(Clone)]
pub struct Expression {
    pub sql: String,
    pub data_type: Type,
    /// The column, if this is nothing more.
    pub field: Option<Field>,
    /// The parameter, if this is nothing more.
    pub parameter: Option<usize>,
    pub shape: Shape,
}

/// HANA keeps values and conditions apart, BOOLEAN notwithstanding.
#[derive(Clone)]
pub enum Shape {
    Value,
    Condition,
    Row(Vec<Expression>),
}

impl Expression {
    pub fn new(sql: String, data_type: impl Into<Type>) -> Expression {
        Expression { sql, data_type: data_type.into(), field: None, parameter: None, shape: Shape::Value }
    }

    pub fn of_field(field: &Field, sql: String) -> Expression {
        Expression { field: Some(field.clone()), parameter: field.parameter, ..Expression::new(sql, field.data_type) }
    }

    pub fn of_parameter(index: usize) -> Expression {
        Expression { parameter: Some(index), ..Expression::new(format!("?{}", index + 1), Kind::Unknown) }
    }

    pub fn of_text(content: &str) -> Expression {
        let length = text::unit_count(&text::encode(content)).max(1) as u32;
        Expression::new(Value::text(content).to_literal(), Type::sized(Kind::NVarchar, length))
    }

    /// A call of one of the operations in `engine::operations`.
    pub fn apply(operation: &str, result: impl Into<Type>, arguments: &[Expression]) -> Expression {
        let result = result.into();
        let arguments: String =
            arguments.iter().map(|each| format!(", {}, {}", each.data_type.pack(), each.sql)).collect();
        Expression::new(format!("hana_apply('{operation}', {}{arguments})", result.pack()), result)
    }
}

impl Translator<'_> {
    /// Gives a parameter the type `wanted`, unless it has one.
    pub(super) fn settle(&mut self, mut expression: Expression, wanted: Type) -> Expression {
        if let Some(index) = expression.parameter.take() {
            let wanted = if wanted.kind == Kind::Unknown { Parameter::text() } else { Parameter::of(wanted) };
            expression.data_type = self.parameters[index].get_or_insert(wanted).data_type;
        }
        expression
    }

    pub(super) fn coerce(&mut self, expression: Expression, target: Type) -> Result<String> {
        self.coerce_for(expression, target, None)
    }

    /// `column` is for the message if a value does not fit.
    pub(super) fn coerce_for(&mut self, expression: Expression, target: Type, column: Option<&str>) -> Result<String> {
        let expression = self.settle(expression, target);
        if target.holds(expression.data_type) {
            return Ok(expression.sql);
        }
        if !expression.data_type.converts_to(target) {
            let (from, to) = (expression.data_type.name(), target.name());
            return Code::INCONSISTENT_TYPE.fail(format_args!("{from} type is incompatible with {to} type"));
        }
        let arguments: Vec<_> = [expression].into_iter().chain(column.map(Expression::of_text)).collect();
        Ok(Expression::apply("CONVERT", target, &arguments).sql)
    }

    /// Converts alternatives to their common type.
    pub(super) fn unify(&mut self, alternatives: Vec<Expression>) -> Result<(Vec<String>, Type)> {
        let mut common = common_type(&alternatives)?;
        if alternatives.iter().any(|each| each.parameter.is_some()) {
            common = widened(common);
        }
        Ok((alternatives.into_iter().map(|each| self.coerce(each, common)).collect::<Result<_>>()?, common))
    }

    pub(super) fn value(&mut self) -> Result<Expression> {
        let expression = self.operation(0)?;
        self.require_value(expression)
    }

    pub(super) fn require_value(&self, expression: Expression) -> Result<Expression> {
        if matches!(expression.shape, Shape::Value) { Ok(expression) } else { Err(self.tokens.unexpected()) }
    }

    /// An expression whose operators bind at least as tightly as those at `level`.
    pub(super) fn operation(&mut self, level: usize) -> Result<Expression> {
        let ungrouped_before = self.scope().ungrouped.len();
        let mut left = if level == OPERATORS.len() { self.signed()? } else { self.operation(level + 1)? };
        loop {
            let scope = self.scope();
            if scope.groups.contains(&left.sql) {
                scope.ungrouped.truncate(ungrouped_before);
            }
            let Some(operator) = OPERATORS.get(level).and_then(|operators| self.tokens.take_any(operators)) else {
                return Ok(left);
            };
            let right = self.operation(level + 1)?;
            let operands = [self.require_value(left)?, self.require_value(right)?];
            left = if operator == "||" { self.concatenate(operands)? } else { self.arithmetic(operator, operands)? };
        }
    }

    pub(super) fn concatenate(&mut self, operands: [Expression; 2]) -> Result<Expression> {
        let operands = operands.map(|operand| self.settle(operand, Kind::NVarchar.into()));
        let types = [operands[0].data_type, operands[1].data_type];
        let is_binary = types.iter().all(|each| each.family() == Family::Binary);
        let length =
            types.iter().map(|each| if each.family() == Family::Text { each.length } else { 2 * each.length + 32 });
        let result = match (is_binary, types.iter().any(|each| each.is_lob())) {
            (true, true) => Kind::Blob.into(),
            (false, true) => Kind::NClob.into(),
            (true, false) => Type::sized(Kind::VarBinary, types[0].length + types[1].length),
            (false, false) => Type::sized(Kind::NVarchar, length.sum()),
        };
        Ok(Expression::apply("CONCAT", result, &operands))
    }

    pub(super) fn arithmetic(&mut self, operator: &str, operands: [Expression; 2]) -> Result<Expression> {
        let mut common = common_type(&operands)?;
        if matches!(common.family(), Family::Unknown | Family::Text) {
            common = Kind::Decimal.into();
        }
        if !common.is_number() {
            return Code::INCONSISTENT_TYPE.fail(format_args!("{} cannot be an operand of {operator}", common.name()));
        }
        let operands = operands.map(|operand| self.settle(operand, common));
        let [left, right] = [operands[0].data_type, operands[1].data_type];
        let result = match (common.kind, operator) {
            (Kind::Real | Kind::Double, _) => common,
            (Kind::SmallDecimal | Kind::Decimal, _) | (_, "/") => Kind::Decimal.into(),
            (Kind::Fixed, "*") if left.scale + right.scale > MAX_PRECISION => Kind::Decimal.into(),
            (Kind::Fixed, "*") => Type::fixed(left.length + right.length, left.scale + right.scale),
            (Kind::Fixed, _) => Type::fixed(common.length + 1, common.scale),
            (kind, _) => kind.max(Kind::Integer).into(),
        };
        Ok(Expression::apply(operator, result, &operands))
    }

    fn signed(&mut self) -> Result<Expression> {
        let Some(sign) = self.tokens.take_any(&["-", "+"]) else { return self.primary() };
        if let Token::Number(digits) = self.tokens.peek(0).clone() {
            return self.number(&format!("{sign}{digits}"));
        }
        let operand = self.signed()?;
        self.arithmetic(sign, [Expression::new("0".to_owned(), Kind::TinyInt), self.require_value(operand)?])
    }

    fn number(&mut self, digits: &str) -> Result<Expression> {
        let number = Decimal::parse(digits.as_bytes()).ok_or_else(|| self.tokens.unexpected())?;
        self.tokens.advance();
        let data_type = match digits.parse::<i64>() {
            Ok(integer) if i32::try_from(integer).is_ok() => Kind::Integer.into(),
            Ok(_) => Kind::BigInt.into(),
            Err(_) if digits.contains(['e', 'E']) => Kind::Double.into(),
            Err(_) if !(-(MAX_PRECISION as i32)..=0).contains(&number.exponent) => Kind::Decimal.into(),
            Err(_) => {
                let scale = number.exponent.unsigned_abs();
                Type::fixed(number.digits().max(scale).max(1), scale)
            }
        };
        Ok(Expression::new(Value::Decimal(number).convert(data_type)?.to_literal(), data_type))
    }

    fn primary(&mut self) -> Result<Expression> {
        let simple = match self.tokens.peek(0).clone() {
            Token::Number(digits) => return self.number(&digits),
            Token::Symbol("(") => return self.parenthesized(),
            Token::Symbol(":") => return self.trigger_variable(),
            Token::Text(content) => Expression::of_text(&content),
            Token::Parameter(index) => Expression::of_parameter(index),
            Token::Binary(bytes) => {
                let data_type = Type::sized(Kind::VarBinary, bytes.len().max(1) as u32);
                Expression::new(Value::Binary(bytes.into()).to_literal(), data_type)
            }
            Token::Word(word) => match (word.as_str(), self.tokens.peek(1).clone()) {
                ("CASE", _) => return self.case(),
                ("DATE" | "TIME" | "TIMESTAMP", Token::Text(content)) => {
                    let data_type = self.data_type()?;
                    Expression::new(Value::text(&content).convert(data_type)?.to_literal(), data_type)
                }
                (_, Token::Symbol("(")) => return self.function(&word),
                _ => match self.constant(&word) {
                    Some(constant) => constant,
                    None => return self.reference(),
                },
            },
            _ => return self.reference(),
        };
        self.tokens.advance();
        Ok(simple)
    }

    fn constant(&self, word: &str) -> Option<Expression> {
        let now = |kind: Kind| Expression::new(format!("hana_now({})", Type::from(kind).pack()), kind);
        Some(match word {
            "NULL" => Expression::new("NULL".to_owned(), Kind::Unknown),
            "UNKNOWN" => Expression::new("NULL".to_owned(), Kind::Boolean),
            "TRUE" | "FALSE" => Expression::new(Value::Boolean(word == "TRUE").to_literal(), Kind::Boolean),
            "CURRENT_DATE" | "CURRENT_UTCDATE" => now(Kind::Date),
            "CURRENT_TIME" | "CURRENT_UTCTIME" => now(Kind::Time),
            "CURRENT_TIMESTAMP" | "CURRENT_UTCTIMESTAMP" => now(Kind::Timestamp),
            "CURRENT_SCHEMA" => Expression::of_text(self.environment.schema),
            "CURRENT_USER" | "SESSION_USER" => Expression::of_text(&self.environment.instance.user),
            "CURRENT_CONNECTION" => Expression::new("hana_connection()".to_owned(), Kind::Integer),
            "SYSUUID" => Expression::new("randomblob(16)".to_owned(), Type::sized(Kind::VarBinary, 16)),
            _ => return None,
        })
    }

    /// A column, or a sequence's next value.
    fn reference(&mut self) -> Result<Expression> {
        let (mut qualifier, mut name) = (Vec::new(), self.tokens.name()?);
        while self.tokens.take(".") {
            if self.tokens.take("NEXTVAL") {
                let name = Name { schema: qualifier.pop().unwrap_or(self.environment.schema.to_owned()), object: name };
                let sequence = self.environment.catalog.sequences.iter().find(|sequence| sequence.name == name);
                let counter = sequence.ok_or_else(|| Code::NO_SEQUENCE.error(&name))?.counter;
                return Ok(Expression::new(counter.next_sql(), Kind::BigInt));
            }
            qualifier.push(std::mem::replace(&mut name, self.tokens.name()?));
        }
        self.column(&qualifier, &name)
    }

    fn parenthesized(&mut self) -> Result<Expression> {
        let mut members = self.enclosed(|this| {
            if this.sees_query() { Ok(single_row(&this.query()?)) } else { this.list(Self::disjunction) }
        })?;
        Ok(match members.len() {
            1 => members.remove(0),
            _ => Expression { shape: Shape::Row(members), ..Expression::new(String::new(), Kind::Unknown) },
        })
    }

    fn case(&mut self) -> Result<Expression> {
        self.tokens.expect("CASE")?;
        let subject = if self.tokens.sees("WHEN") { None } else { Some(self.value()?) };
        let (mut conditions, mut outcomes) = (Vec::new(), Vec::new());
        while conditions.is_empty() || self.tokens.sees("WHEN") {
            self.tokens.expect("WHEN")?;
            conditions.push(match &subject {
                Some(subject) => self.value().and_then(|candidate| self.compare(subject.clone(), "=", candidate))?,
                None => self.condition()?,
            });
            self.tokens.expect("THEN")?;
            outcomes.push(self.value()?);
        }
        if self.tokens.take("ELSE") {
            outcomes.push(self.value()?);
        }
        self.tokens.expect("END")?;
        let (outcomes, data_type) = self.unify(outcomes)?;
        let branches: String =
            conditions.iter().zip(&outcomes).map(|(when, then)| format!("WHEN {when} THEN {then} ")).collect();
        let otherwise = outcomes.get(conditions.len()).map_or("NULL", String::as_str);
        Ok(Expression::new(format!("CASE {branches}ELSE {otherwise} END"), data_type))
    }
}

/// The columns of a query that may have one row at most. SQLite by itself would take the first of several.
fn single_row(query: &Query) -> Vec<Expression> {
    let failure = raise(&Code::SEVERAL_ROWS.error("a subquery that stands for a value"));
    let single = |column: Expression| {
        let sql = format!("(SELECT iif(count(*) > 1, {failure}, max({})) FROM ({}))", column.sql, query.sql);
        Expression { sql, field: None, ..column }
    };
    query.columns().into_iter().map(single).collect()
}

pub fn common_type(expressions: &[Expression]) -> Result<Type> {
    expressions.iter().try_fold(Kind::Unknown.into(), |common: Type, each| common.common(each.data_type))
}

/// The type for a parameter that meets a value of `data_type`, whose length does not bind it.
pub fn widened(data_type: Type) -> Type {
    match data_type.family() {
        Family::Unknown => Kind::NVarchar.into(),
        Family::Text | Family::Binary => {
            Type::sized(data_type.kind, data_type.length.max(Type::from(data_type.kind).length))
        }
        _ => data_type,
    }
}
