//! SQLite's declarations and Rowlift's types, both ways.
//!
//! A declaration only sets an affinity, by which SQLite turns text that looks like a number into one. Types whose text
//! must stay as it is therefore have `TEXT` in their name.

use rowlift_core::{Column, Limits, Native, Type};

use super::ENGINE;
use crate::dialect::arguments;

pub fn column(name: &str, declaration: &str) -> Column {
    // In a strict table ANY means what no declaration means in the others.
    let declaration = if declaration.eq_ignore_ascii_case("ANY") { "" } else { declaration };
    let upper = declaration.to_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| upper.contains(word));
    let is_text = has(&["CHAR", "CLOB", "TEXT"]);
    let decimal = match arguments(&upper)[..] {
        [precision @ 1..=1000] => Type::Decimal { precision: precision as u16, scale: 0 },
        [precision @ 1..=1000, scale] if scale <= precision => {
            Type::Decimal { precision: precision as u16, scale: scale as u16 }
        }
        _ => Type::Numeric,
    };
    let digits = if upper.ends_with("(9)") { 9 } else { 6 };
    let ty = match upper.split(['(', ' ']).next().unwrap_or_default().trim_end_matches("_TEXT") {
        "BOOLEAN" | "BOOL" => Some(Type::Boolean),
        "DATE" => Some(Type::Date),
        "TIME" => Some(Type::Time(digits)),
        "DURATION" => Some(Type::Duration(digits)),
        "DATETIME" | "TIMESTAMP" if !upper.contains("WITH TIME ZONE") => Some(Type::Timestamp(digits)),
        "TIMESTAMP" | "TIMESTAMPTZ" => Some(Type::Instant(digits)),
        "DECIMAL" | "NUMERIC" | "NUMBER" => Some(decimal),
        "JSON" => Some(Type::Json),
        "UUID" if is_text => Some(Type::Uuid),
        "INTERVAL" | "POINT" => None,
        _ if has(&["INT"]) => Some(Type::INT64),
        _ if is_text => Some(Type::Text),
        _ if has(&["BLOB"]) => Some(Type::Binary),
        _ if has(&["REAL", "FLOA", "DOUB"]) => Some(Type::Float64),
        _ => None,
    };
    let keeps_text = is_text || upper.is_empty() || has(&["BLOB"]);
    // SQLite stores NaN as NULL.
    let limits = Limits { no_nan: !is_text, double_digits: !keeps_text, common_years: true, ..Limits::default() };
    let native = Some(Native::new(ENGINE, declaration));
    Column { limits, native, untyped: ty.is_none(), ..Column::new(name, ty.unwrap_or(Type::Text)) }
}

/// The column that a new table gets for a source's.
pub fn declare(source: &Column) -> Column {
    let nine = if source.ty.has_nanoseconds() { "(9)" } else { "" };
    let declaration = match source.ty {
        _ if source.native_in(ENGINE).is_some() => {
            let same = column(&source.name, &source.type_name());
            // What one SQLite column holds, another with the same declaration holds too.
            return Column { limits: Limits::default(), ..same };
        }
        Type::Boolean => "BOOLEAN".into(),
        Type::UINT64 => "DECIMAL_TEXT(20,0)".into(),
        Type::Integer { .. } => "INTEGER".into(),
        Type::Float32 | Type::Float64 => "REAL".into(),
        Type::Decimal { precision: precision @ ..=15, scale }
        | Type::Decimal { precision: precision @ ..=18, scale: scale @ 0 } => {
            format!("DECIMAL({precision},{scale})")
        }
        Type::Decimal { precision, scale } => format!("DECIMAL_TEXT({precision},{scale})"),
        Type::Numeric => "NUMERIC_TEXT".into(),
        Type::Text => source.limits.max_chars.map_or("TEXT".into(), |chars| format!("VARCHAR({chars})")),
        Type::Json | Type::Nested(_) => "JSON_TEXT".into(),
        Type::Uuid => "UUID_TEXT".into(),
        Type::Binary => "BLOB".into(),
        Type::Date => "DATE".into(),
        Type::Time(_) => format!("TIME{nine}"),
        Type::Duration(_) => format!("DURATION{nine}"),
        Type::Timestamp(_) => format!("DATETIME{nine}"),
        Type::Instant(_) => format!("TIMESTAMPTZ{nine}"),
    };
    column(&source.name, &declaration)
}
