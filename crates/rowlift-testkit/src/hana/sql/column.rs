//! Data types and the definitions of columns.

use super::Translator;
use super::expression::Expression;
use super::scope::Relation;
use super::tokens::Token;
use crate::hana::catalog::{Column, ColumnId, Counter, Formula, Generation, Table};
use crate::hana::error::{Code, Result};
use crate::hana::value::{Family, Kind, MAX_LENGTH, MAX_PRECISION, Type, Value};

const MAX_COLUMNS: usize = 1000;

impl Translator<'_> {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        let Token::Word(word) = self.tokens.peek(0).clone() else { return Err(self.tokens.unexpected()) };
        let kind = match word.as_str() {
            "BOOLEAN" => Kind::Boolean,
            "TINYINT" => Kind::TinyInt,
            "SMALLINT" => Kind::SmallInt,
            "INT" | "INTEGER" => Kind::Integer,
            "BIGINT" => Kind::BigInt,
            "DEC" | "DECIMAL" | "NUMERIC" => Kind::Decimal,
            "SMALLDECIMAL" => Kind::SmallDecimal,
            "REAL" => Kind::Real,
            "DOUBLE" | "FLOAT" => Kind::Double,
            "VARCHAR" | "CHAR" => Kind::Varchar,
            "NVARCHAR" | "NCHAR" => Kind::NVarchar,
            "CLOB" => Kind::Clob,
            "NCLOB" => Kind::NClob,
            "VARBINARY" | "BINARY" => Kind::VarBinary,
            "BLOB" => Kind::Blob,
            "DATE" | "DAYDATE" => Kind::Date,
            "TIME" | "SECONDTIME" => Kind::Time,
            "SECONDDATE" => Kind::SecondDate,
            "TIMESTAMP" | "LONGDATE" | "DATETIME" => Kind::Timestamp,
            _ => return Code::INVALID_TYPE.fail(word),
        };
        self.tokens.advance();
        let has_size = self.tokens.sees("(");
        Ok(match kind {
            Kind::Decimal if has_size => self.enclosed(Self::precision_and_scale)?,
            Kind::Double if word == "FLOAT" && has_size => {
                if self.enclosed(|this| this.tokens.unsigned())? < 25 { Kind::Real } else { Kind::Double }.into()
            }
            Kind::Double if word == "DOUBLE" && self.tokens.take("PRECISION") => kind.into(),
            Kind::Varchar | Kind::NVarchar | Kind::VarBinary => {
                match if has_size { self.enclosed(|this| this.tokens.unsigned())? } else { 1 } {
                    0 => return Code::ZERO_LENGTH.fail(word),
                    length if length > MAX_LENGTH.into() => {
                        return Code::LENGTH_TOO_LONG.fail(format_args!("{word}({length})"));
                    }
                    length => Type::sized(kind, length as u32),
                }
            }
            _ => kind.into(),
        })
    }

    pub(super) fn precision_and_scale(&mut self) -> Result<Type> {
        let precision = self.tokens.unsigned()?;
        let scale = if self.tokens.take(",") { self.tokens.signed()? } else { 0 };
        if !(1..=MAX_PRECISION.into()).contains(&precision) {
            return Code::PRECISION.fail(format_args!("{precision} is not between 1 and {MAX_PRECISION}"));
        }
        if !(0..=precision).contains(&scale) {
            return Code::SCALE.fail(format_args!("{scale} is not between 0 and {precision}"));
        }
        Ok(Type::fixed(precision as u32, scale as u32))
    }

    pub(super) fn new_column(&mut self, table: &mut Table) -> Result<ColumnId> {
        let id = add_column(table, self.tokens.name()?, self.data_type()?)?;
        self.column_options(table, id)?;
        Ok(id)
    }

    pub(super) fn column_options(&mut self, table: &mut Table, id: ColumnId) -> Result<()> {
        loop {
            if let Some(phrase) = self.tokens.take_any(&["NULL", "NOT NULL"]) {
                table.column_mut(id).nullable = phrase == "NULL";
            } else if self.tokens.take("DEFAULT") {
                table.column_mut(id).default = self.default(table.column_by_id(id))?;
            } else if self.tokens.take("GENERATED") {
                let generation = self.generation(table, id)?;
                let column = table.column_mut(id);
                column.nullable &= matches!(generation, Generation::Computed(_));
                column.generation = Some(generation);
            } else if self.tokens.take("COMMENT") {
                table.column_mut(id).comment = Some(self.tokens.string()?);
            } else if !self.constraint(table, Some(id))? {
                return Ok(());
            }
        }
    }

    /// Only a literal or one of the functions without parentheses may be a default.
    fn default(&mut self, column: &Column) -> Result<Option<Formula>> {
        if self.tokens.take("NULL") {
            return Ok(None);
        }
        let start = self.tokens.position;
        let prefix = usize::from(["-", "+", "DATE", "TIME", "TIMESTAMP"].iter().any(|word| self.tokens.sees(word)));
        let literal = self.tokens.peek(prefix).clone();
        if self.tokens.peek_name(prefix).is_some() || matches!(literal, Token::Symbol(_) | Token::Parameter(_)) {
            return Err(self.tokens.unexpected());
        }
        let value = self.value()?;
        if self.tokens.position > start + prefix + 1 {
            return Code::SYNTAX.fail(format_args!("the default of {} is not a constant", column.name));
        }
        let shown = match &literal {
            Token::Text(text) => text.clone(),
            Token::Binary(bytes) => hex::encode_upper(bytes),
            _ => self.tokens.text_since(start).to_uppercase(),
        };
        if matches!(literal, Token::Text(_) | Token::Number(_))
            && Value::text(&shown).convert(column.data_type).is_err()
        {
            return Code::INVALID_DEFAULT.fail(&column.name);
        }
        let sql = self.coerce(value, column.data_type).map_err(|_| Code::INVALID_DEFAULT.error(&column.name))?;
        Ok(Some(Formula { shown, sql }))
    }

    fn generation(&mut self, table: &Table, id: ColumnId) -> Result<Generation> {
        let data_type = table.column_by_id(id).data_type;
        let always = self.tokens.expect_any(&["ALWAYS AS", "BY DEFAULT AS"])? == "ALWAYS AS";
        if always && !self.tokens.sees("IDENTITY") {
            let start = self.tokens.position;
            let value: Expression = self.within(vec![Relation::of_table(table, "")], Self::value)?;
            let shown = self.tokens.text_since(start).to_owned();
            return Ok(Generation::Computed(Formula { shown, sql: self.coerce(value, data_type)? }));
        }
        self.tokens.expect("IDENTITY")?;
        if !matches!(data_type.family(), Family::Integer | Family::Decimal) {
            return Code::NOT_SUPPORTED.fail(format_args!("an identity column of type {}", data_type.name()));
        }
        if table.columns.iter().any(|column| matches!(column.generation, Some(Generation::Identity { .. }))) {
            return Code::NOT_SUPPORTED.fail("a table can have only one identity column");
        }
        let counter = if self.tokens.sees("(") { self.enclosed(Self::counter)? } else { self.counter()? };
        Ok(Generation::Identity { always, counter })
    }

    pub(super) fn counter(&mut self) -> Result<Counter> {
        let (mut start, mut step) = (None, 1);
        loop {
            match self.tokens.take_any(&[
                "START WITH",
                "INCREMENT BY",
                "CACHE",
                "NO CACHE",
                "NO CYCLE",
                "NO MAXVALUE",
                "NO MINVALUE",
            ]) {
                Some("START WITH") => start = Some(self.tokens.signed()?),
                Some("INCREMENT BY") => step = self.tokens.signed()?,
                Some("CACHE") => drop(self.tokens.unsigned()?),
                Some(_) => {}
                None => break,
            }
        }
        // The default MINVALUE of a rising sequence is 1, and the default MAXVALUE of a falling one is -1.
        let start = start.unwrap_or(step.signum());
        if step == 0 || start.signum() != step.signum() {
            return Code::NO_SEQUENCE.fail("the start lies outside the sequence's range, or the increment is zero");
        }
        Ok(Counter { oid: self.environment.instance.new_id(), start, step })
    }
}

pub fn add_column(table: &mut Table, name: String, data_type: Type) -> Result<ColumnId> {
    if table.column(&name).is_ok() {
        return Code::DUPLICATE_COLUMN.fail(name);
    }
    if table.is_row_store && table.columns.len() == MAX_COLUMNS {
        return Code::NOT_SUPPORTED.fail(format_args!("a row table has at most {MAX_COLUMNS} columns"));
    }
    let id = table.columns.len() + table.dropped_columns.len();
    table.columns.push(Column { id, name, data_type, nullable: true, default: None, generation: None, comment: None });
    Ok(id)
}
