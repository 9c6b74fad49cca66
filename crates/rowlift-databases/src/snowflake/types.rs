//! Snowflake's types and Rowlift's, both ways.

use arrow_schema::{DataType, Field};
use rowlift_core::{Column, Error, Limits, Native, Result, Type};

use super::ENGINE;
use crate::dialect::arguments;

pub const MAX_DIGITS: u16 = 38;
const MAX_SCALE: u16 = 37;
/// The length of a `VARCHAR` that states none.
const DEFAULT_LENGTH: u64 = 16 << 20;

/// The declaration without its arguments.
pub fn family(column: &Column) -> &str {
    column.native_in(ENGINE).and_then(|native| native.declaration.split('(').next()).unwrap_or_default()
}

pub fn is_timestamp(column: &Column) -> bool {
    family(column).starts_with("TIMESTAMP")
}

fn type_of(declaration: &str) -> Option<Type> {
    let numbers = arguments(declaration);
    let digits = numbers.first().map_or(9, |&digits| digits as u8);
    Some(match (declaration.split('(').next()?, &numbers[..]) {
        ("BOOLEAN", _) => Type::Boolean,
        ("NUMBER", &[precision, scale]) => Type::Decimal { precision: precision as u16, scale: scale as u16 },
        ("FLOAT", _) => Type::Float64,
        ("VARCHAR", _) => Type::Text,
        ("BINARY", _) => Type::Binary,
        ("DATE", _) => Type::Date,
        ("TIME", _) => Type::Time(digits),
        ("TIMESTAMP_NTZ", _) => Type::Timestamp(digits),
        ("TIMESTAMP_LTZ" | "TIMESTAMP_TZ", _) => Type::Instant(digits),
        // With arguments these are structured types, which have rules of their own.
        ("VARIANT" | "OBJECT" | "ARRAY", _) if !declaration.contains('(') => Type::Json,
        _ => return None,
    })
}

/// `declaration` is as `DESCRIBE TABLE` shows it.
pub fn column(name: &str, declaration: &str) -> Column {
    let (declaration, collation) = declaration.split_once(" COLLATE ").unwrap_or((declaration, ""));
    let collation = Some(collation.trim_matches('\'').to_string()).filter(|name| !name.is_empty());
    let length = arguments(declaration).first().copied().filter(|&length| length < DEFAULT_LENGTH);
    let mut ty = type_of(declaration).unwrap_or(Type::Text);
    let mut limits = Limits { common_years: ty.has_date(), ..Limits::default() };
    match ty {
        Type::Text => limits.max_chars = length,
        Type::Binary => limits.max_bytes = length,
        Type::Json => limits.significant_digits = Some(MAX_DIGITS as u8),
        Type::Timestamp(digits @ 7..) | Type::Instant(digits @ 7..) => {
            (ty, limits.finest_digits) = (ty.with_second_digits(6), Some(digits))
        }
        _ => {}
    }
    Column { limits, native: Some(Native { collation, ..Native::new(ENGINE, declaration) }), ..Column::new(name, ty) }
}

/// Refuses the types that have no exact way in or out.
pub fn refuse_unsupported(columns: &[Column], fix: &str) -> Result<()> {
    match columns.iter().find(|column| type_of(&column.type_name()).is_none()) {
        Some(column) => {
            Err(Error::new(format!("the column {} is {}, which is not supported", column.name, column.type_name()))
                .fix(fix))
        }
        None => Ok(()),
    }
}

/// The column for one of a query's results. The driver does not tell a time's digits.
pub fn result_column(name: &str, field: &Field) -> Column {
    // Only an array comes without this.
    let kind = field.metadata().get("SNOWFLAKE_TYPE").map_or("ARRAY".into(), |kind| kind.to_uppercase());
    let declaration = match (field.data_type(), &*kind) {
        (DataType::Decimal128(precision, scale), _) => format!("NUMBER({precision},{scale})"),
        (_, "REAL") => "FLOAT".into(),
        (_, "TEXT") => "VARCHAR".into(),
        _ if kind.starts_with("TIME") => format!("{kind}(9)"),
        _ => kind,
    };
    column(name, &declaration)
}

/// The column that a new table gets.
pub fn declare(source: &Column) -> Column {
    if let Some(native) = source.native_in(ENGINE) {
        return Column { native: Some(native.clone()), ..Column::new(&source.name, source.ty.clone()) };
    }
    let declaration = match source.ty {
        Type::Boolean => "BOOLEAN".into(),
        Type::UINT64 => "NUMBER(20,0)".into(),
        Type::Integer { .. } => format!("NUMBER({MAX_DIGITS},0)"),
        Type::Float32 | Type::Float64 => "FLOAT".into(),
        Type::Decimal { precision: precision @ ..=MAX_DIGITS, scale: scale @ ..=MAX_SCALE } => {
            format!("NUMBER({precision},{scale})")
        }
        Type::Json | Type::Nested(_) => "VARIANT".into(),
        Type::Uuid => "VARCHAR(36)".into(),
        Type::Binary => "BINARY".into(),
        Type::Date => "DATE".into(),
        Type::Time(digits) => format!("TIME({digits})"),
        Type::Timestamp(digits) => format!("TIMESTAMP_NTZ({digits})"),
        Type::Instant(digits) => format!("TIMESTAMP_LTZ({digits})"),
        Type::Text | Type::Decimal { .. } | Type::Numeric | Type::Duration(_) => "VARCHAR".into(),
    };
    let declared = column(&source.name, &declaration);
    let travels_as_it_is = source.ty.integer_range().is_some() || source.ty.has_date();
    Column { ty: if travels_as_it_is { source.ty.clone() } else { declared.ty.clone() }, ..declared }
}

/// SQL that makes a value for the column from an expression that gives its text.
pub fn from_text(column: &Column, text: &str) -> String {
    match family(column) {
        "VARCHAR" => text.into(),
        "VARIANT" => format!("PARSE_JSON({text})"),
        kind @ ("OBJECT" | "ARRAY") => format!("PARSE_JSON({text})::{kind}"),
        _ => format!("{text}::{}", column.type_name()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_give_the_limits_that_the_server_would_round_to() {
        assert_eq!(column("c", "TIMESTAMP_NTZ(3)").ty, Type::Timestamp(3));
        let fine = column("c", "TIMESTAMP_LTZ(9)");
        assert_eq!((fine.ty, fine.limits.finest_digits), (Type::Instant(6), Some(9)));
        let text = column("c", "VARCHAR(10) COLLATE 'en-ci'");
        assert_eq!((text.limits.max_chars, text.native.unwrap().collation), (Some(10), Some("en-ci".into())));
        for declaration in ["GEOGRAPHY", "VECTOR(FLOAT, 3)", "ARRAY(NUMBER(5,2))"] {
            assert!(refuse_unsupported(&[column("c", declaration)], "").is_err());
        }
    }
}
