//! Function calls: which exist, what they take and what they give.

use super::change::discarded_rows;
use super::expression::Expression;
use super::query::refuse_lob;
use super::tokens::Token;
use super::{Translator, commas};
use crate::hana::error::{Code, Result};
use crate::hana::value::{Family, Kind, MAX_PRECISION, Type};

const AGGREGATES: [&str; 6] = ["COUNT", "MIN", "MAX", "SUM", "AVG", "STRING_AGG"];
const RANKINGS: [&str; 4] = ["ROW_NUMBER", "RANK", "DENSE_RANK", "NTILE"];
const NEIGHBOURS: [&str; 4] = ["LAG", "LEAD", "FIRST_VALUE", "LAST_VALUE"];

/// A scalar function's least number of arguments, the types of all, and its result unless that is the first argument's.
fn signature(name: &str) -> Option<(usize, &'static [Kind], Option<Kind>)> {
    use Kind::{BigInt, Date, Decimal, Integer, NVarchar, SecondDate, Time, Timestamp, VarBinary};
    Some(match name {
        "LENGTH" | "UNICODE" => (1, &[NVarchar], Some(Integer)),
        "LOWER" | "UPPER" | "TRIM" | "LTRIM" | "RTRIM" => (1, &[NVarchar], None),
        "SUBSTRING" | "SUBSTR" => (2, &[NVarchar, BigInt, BigInt], None),
        "LEFT" | "RIGHT" => (2, &[NVarchar, BigInt], None),
        "LPAD" | "RPAD" => (2, &[NVarchar, BigInt, NVarchar], Some(NVarchar)),
        "REPLACE" => (3, &[NVarchar; 3], Some(NVarchar)),
        "LOCATE" => (2, &[NVarchar; 2], Some(Integer)),
        "CHAR" | "NCHAR" => (1, &[Integer], Some(NVarchar)),
        "ABS" | "FLOOR" | "CEIL" => (1, &[Decimal], None),
        "ROUND" => (1, &[Decimal, Integer], None),
        "BINTOHEX" => (1, &[VarBinary], Some(NVarchar)),
        "HEXTOBIN" => (1, &[NVarchar], Some(VarBinary)),
        "HASH_SHA256" => (1, &[VarBinary; 60], Some(VarBinary)),
        "TO_NVARCHAR" | "TO_VARCHAR" => (1, &[NVarchar; 2], Some(NVarchar)),
        "TO_DATE" => (1, &[NVarchar; 2], Some(Date)),
        "TO_TIME" => (1, &[NVarchar; 2], Some(Time)),
        "TO_SECONDDATE" => (1, &[NVarchar; 2], Some(SecondDate)),
        "TO_TIMESTAMP" => (1, &[NVarchar; 2], Some(Timestamp)),
        "ADD_SECONDS" => (2, &[Timestamp, Decimal], Some(Timestamp)),
        "ADD_DAYS" => (2, &[Date, Integer], None),
        "SECONDS_BETWEEN" | "DAYS_BETWEEN" | "NANO100_BETWEEN" => (2, &[Timestamp; 2], Some(BigInt)),
        "YEAR" | "MONTH" | "DAYOFMONTH" | "HOUR" | "MINUTE" => (1, &[Timestamp], Some(Integer)),
        _ => return None,
    })
}

fn conversion(name: &str) -> Option<Kind> {
    Some(match name {
        "TO_BOOLEAN" => Kind::Boolean,
        "TO_TINYINT" => Kind::TinyInt,
        "TO_SMALLINT" => Kind::SmallInt,
        "TO_INT" | "TO_INTEGER" => Kind::Integer,
        "TO_BIGINT" => Kind::BigInt,
        "TO_DECIMAL" => Kind::Decimal,
        "TO_SMALLDECIMAL" => Kind::SmallDecimal,
        "TO_REAL" => Kind::Real,
        "TO_DOUBLE" => Kind::Double,
        "TO_BINARY" | "TO_VARBINARY" => Kind::VarBinary,
        "TO_BLOB" => Kind::Blob,
        "TO_CLOB" => Kind::Clob,
        "TO_NCLOB" => Kind::NClob,
        _ => return None,
    })
}

/// The kind in which SUM or AVG is worked out, and the type of the result by the reference's table.
fn total_types(name: &str, given: Type) -> Result<(Kind, Type)> {
    Ok(match (given.family(), name) {
        (Family::Float, _) => (Kind::Double, given),
        (Family::Integer, "SUM") => (Kind::BigInt, given.kind.max(Kind::Integer).into()),
        (Family::Integer, _) => (Kind::Decimal, Type::fixed(given.length + 6, 6)),
        (Family::Decimal, "SUM") if given.kind == Kind::Fixed => {
            let precision = [18, 28].into_iter().find(|precision| given.length <= *precision).unwrap_or(MAX_PRECISION);
            (Kind::Decimal, Type::fixed(precision, given.scale))
        }
        (Family::Decimal, _) if given.kind == Kind::Fixed => (Kind::Decimal, given),
        // Any other decimal kind makes sure of a conversion, which rounds to the 34 digits.
        (Family::Decimal, _) => (Kind::SmallDecimal, Kind::Decimal.into()),
        _ => return Code::INCONSISTENT_TYPE.fail(format_args!("{name} of {}", given.name())),
    })
}

impl Translator<'_> {
    pub(super) fn function(&mut self, name: &str) -> Result<Expression> {
        self.tokens.advance();
        if AGGREGATES.contains(&name) {
            return self.aggregate(name);
        }
        if name == "CAST" {
            return self.enclosed(Self::cast);
        }
        if let Some(kind) = conversion(name) {
            return self.enclosed(|this| this.convert_to(kind));
        }
        let arguments = if self.tokens.take("( )") { Vec::new() } else { self.enclosed_list(Self::value)? };
        if RANKINGS.contains(&name) || NEIGHBOURS.contains(&name) {
            return self.window_function(name, arguments);
        }
        self.scalar(name, arguments)
    }

    fn cast(&mut self) -> Result<Expression> {
        let value = self.value()?;
        self.tokens.expect("AS")?;
        let has_size = self.tokens.is_at(1, "(");
        let declared = self.data_type()?;
        // Unlike a column, a cast without a length is as long as can be.
        let target = if has_size { declared } else { declared.kind.into() };
        let is_text_lob = target.is_lob() && target.family() == Family::Text;
        let value = self.settle(value, if is_text_lob { Kind::NVarchar.into() } else { target });
        Ok(Expression::new(self.coerce(value, target)?, target))
    }

    fn convert_to(&mut self, kind: Kind) -> Result<Expression> {
        let value = self.value()?;
        let target =
            if kind == Kind::Decimal && self.tokens.take(",") { self.precision_and_scale()? } else { kind.into() };
        Ok(Expression::new(self.coerce(value, target)?, target))
    }

    fn scalar(&mut self, name: &str, arguments: Vec<Expression>) -> Result<Expression> {
        match (name, arguments.as_slice()) {
            ("COALESCE", [_, _, ..]) | ("IFNULL" | "NULLIF", [_, _]) | ("GREATEST" | "LEAST", [_, _, ..]) => {
                let (arguments, data_type) = self.unify(arguments)?;
                if !matches!(name, "COALESCE" | "IFNULL") {
                    refuse_lob(data_type, name)?;
                }
                let name = name.replace("GREATEST", "max").replace("LEAST", "min");
                return Ok(Expression::new(format!("{name}({})", commas(arguments)), data_type));
            }
            ("MOD", [left, right]) => return self.arithmetic("MOD", [left.clone(), right.clone()]),
            ("CONCAT", [left, right]) => return self.concatenate([left.clone(), right.clone()]),
            ("NOW", []) => {
                return Ok(Expression::new(
                    format!("hana_now({})", Type::from(Kind::Timestamp).pack()),
                    Kind::Timestamp,
                ));
            }
            ("CURRENT_UPDATE_TRANSACTION", []) => return Ok(Expression::new("hana_writer()".to_owned(), Kind::BigInt)),
            ("SESSION_CONTEXT", [key]) => {
                let key = self.coerce(key.clone(), Kind::NVarchar.into())?;
                return Ok(Expression::new(format!("hana_variable({key})"), Kind::NVarchar));
            }
            ("COALESCE" | "IFNULL" | "NULLIF" | "GREATEST" | "LEAST" | "MOD" | "CONCAT" | "NOW", _) => {
                return Code::ARGUMENT_COUNT.fail(name);
            }
            _ => {}
        }
        let (least, kinds, result) = signature(name).ok_or_else(|| Code::NO_FUNCTION.error(name))?;
        if !(least..=kinds.len()).contains(&arguments.len()) {
            return Code::ARGUMENT_COUNT.fail(name);
        }
        let arguments: Vec<_> =
            arguments.into_iter().zip(kinds).map(|(each, kind)| self.settle(each, (*kind).into())).collect();
        let (first, expected) = (arguments[0].data_type, Type::from(kinds[0]));
        if name == "HASH_SHA256"
            && arguments.iter().any(|each| !matches!(each.data_type.kind, Kind::VarBinary | Kind::Blob | Kind::Unknown))
        {
            return Code::INCONSISTENT_TYPE.fail("HASH_SHA256 takes binary arguments");
        }
        let result = match result {
            Some(kind) => kind.into(),
            None if first.kind == Kind::Fixed && expected.is_number() => Type::fixed(first.length + 1, first.scale),
            None if first.family() == expected.family() || first.is_number() && expected.is_number() => first,
            None if first.family() == Family::Binary && name.starts_with("SUBSTR") => first,
            None => expected,
        };
        Ok(Expression::apply(name, result, &arguments))
    }

    fn aggregate(&mut self, name: &str) -> Result<Expression> {
        let scope = self.scope();
        if !std::mem::replace(&mut scope.allows_aggregates, false) {
            return Code::MISPLACED_AGGREGATE.fail(name);
        }
        let ungrouped_before = scope.ungrouped.len();
        let start = self.tokens.position;
        // Over a window, an aggregate may take another as its argument.
        self.tokens.expect("(")?;
        self.tokens.seek(")")?;
        let has_window = self.tokens.is_at(1, "OVER");
        self.tokens.position = start;
        self.scope().allows_aggregates = has_window;

        let counts_rows = name == "COUNT" && self.tokens.take("( * )");
        let (mut call, result) = match counts_rows {
            true => (Expression::new("count(*)".to_owned(), Kind::BigInt), Kind::BigInt.into()),
            false => self.enclosed(|this| this.aggregate_call(name))?,
        };
        let environment = self.environment;
        let scope = self.scope();
        scope.allows_aggregates = true;
        if has_window {
            call.sql += &self.window()?;
        } else {
            scope.has_aggregates = true;
            scope.ungrouped.truncate(ungrouped_before);
            if let Some(table) = scope.whole_table.filter(|_| counts_rows && environment.instance.discards) {
                call.sql = format!("(count(*) + {})", discarded_rows(table, environment));
            }
        }
        Ok(Expression::new(self.coerce(call, result)?, result))
    }

    /// The call as SQLite makes it, and the type that HANA gives its result.
    fn aggregate_call(&mut self, name: &str) -> Result<(Expression, Type)> {
        let quantifier = self.tokens.take_any(&["DISTINCT", "ALL"]).unwrap_or("");
        let argument = self.value()?;
        let argument = self.settle(argument, Kind::NVarchar.into());
        let given = argument.data_type;
        refuse_lob(given, name)?;
        let call = match name {
            "COUNT" => Expression::new(format!("count({quantifier} {})", argument.sql), Kind::BigInt),
            "MIN" | "MAX" => Expression::new(format!("{name}({})", argument.sql), given),
            "STRING_AGG" => {
                let text = self.coerce(argument, Kind::NClob.into())?;
                let separator = if self.tokens.take(",") { self.tokens.string()? } else { String::new() };
                let order =
                    if self.tokens.take("ORDER BY") { format!("ORDER BY {}", self.order(&[])?) } else { String::new() };
                let sql = format!("group_concat({text}, {} {order})", Expression::of_text(&separator).sql);
                Expression::new(sql, Type::sized(Kind::NVarchar, Type::from(Kind::NClob).length))
            }
            _ => {
                let (exact, result) = total_types(name, given)?;
                return Ok((Expression::new(format!("hana_{name}({quantifier} {})", argument.sql), exact), result));
            }
        };
        let result = call.data_type;
        Ok((call, result))
    }

    fn window_function(&mut self, name: &str, mut arguments: Vec<Expression>) -> Result<Expression> {
        let counts = match name {
            "LAG" | "LEAD" => 1..=3,
            "NTILE" | "FIRST_VALUE" | "LAST_VALUE" => 1..=1,
            _ => 0..=0,
        };
        if !counts.contains(&arguments.len()) {
            return Code::ARGUMENT_COUNT.fail(name);
        }
        if !self.scope().allows_aggregates {
            return Code::MISPLACED_AGGREGATE.fail(name);
        }
        let result = if RANKINGS.contains(&name) { Kind::BigInt.into() } else { arguments[0].data_type };
        let types = [result, Kind::BigInt.into(), result];
        let arguments: Vec<_> =
            arguments.drain(..).zip(types).map(|(each, to)| self.coerce(each, to)).collect::<Result<_>>()?;
        Ok(Expression::new(format!("{name}({}){}", commas(arguments), self.window()?), result))
    }

    fn window(&mut self) -> Result<String> {
        self.tokens.expect("OVER")?;
        self.enclosed(|this| {
            let mut sql = String::new();
            if this.tokens.take("PARTITION BY") {
                sql += &format!("PARTITION BY {} ", commas(this.list(|this| this.sort_key("PARTITION BY"))?));
            }
            if this.tokens.take("ORDER BY") {
                sql += &format!("ORDER BY {} ", this.order(&[])?);
            }
            if this.tokens.take("ROWS BETWEEN") {
                let first = this.frame_bound()?;
                this.tokens.expect("AND")?;
                sql += &format!("ROWS BETWEEN {first} AND {}", this.frame_bound()?);
            } else if this.tokens.take("ROWS") {
                sql += &format!("ROWS {}", this.frame_bound()?);
            }
            Ok(format!(" OVER ({sql})"))
        })
    }

    fn frame_bound(&mut self) -> Result<String> {
        if matches!(self.tokens.peek(0), Token::Number(_)) {
            return Ok(format!("{} {}", self.tokens.unsigned()?, self.tokens.expect_any(&["PRECEDING", "FOLLOWING"])?));
        }
        Ok(self.tokens.expect_any(&["UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING", "CURRENT ROW"])?.to_owned())
    }
}
