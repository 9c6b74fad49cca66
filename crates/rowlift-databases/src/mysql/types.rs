//! MySQL's types and Rowlift's, both ways.

use mysql_common::constants::{ColumnFlags, ColumnType};
use rowlift_core::{Column, Limits, Native, Type};

use super::ENGINE;
use crate::dialect::{INSTANT_COMMENT, JSON_COMMENT, arguments};

/// The longest `VARCHAR` that a new table gets, in characters.
const MAX_VARCHAR: u64 = 4000;

/// The first word of the declaration.
pub fn family(column: &Column) -> &str {
    column.native.as_ref().and_then(|native| native.declaration.split(['(', ' ']).next()).unwrap_or_default()
}

/// Whether only a prefix of the column can be indexed.
pub fn is_large(column: &Column) -> bool {
    ["text", "blob", "json"].iter().any(|ending| family(column).ends_with(ending))
}

/// Whether it is more than a guess that the column's values are what its type says.
pub fn is_known(column: &Column) -> bool {
    column.ty != Type::Text
        || ["char", "text", "enum", "set", "inet4", "inet6"].iter().any(|end| family(column).ends_with(end))
}

pub fn column(name: &str, declaration: &str, comment: &str, is_mariadb: bool) -> Column {
    let mut column = Column { native: Some(Native::new(ENGINE, declaration)), ..Column::new(name, Type::Text) };
    let mut limits = Limits { no_nan: true, no_infinity: true, common_years: true, ..Limits::default() };
    let integer = |bits| Type::Integer { bits, signed: !declaration.contains("unsigned") };
    let numbers = arguments(declaration);
    let digits = numbers.first().map_or(0, |&digits| digits as u8);
    column.ty = match (family(&column), &numbers[..]) {
        ("tinyint", _) => integer(8),
        (name @ ("smallint" | "year"), _) => {
            limits.no_short_years = name == "year";
            integer(16)
        }
        ("mediumint" | "int", _) => integer(32),
        ("bigint", _) => integer(64),
        // The server rounds FLOAT(M,D) to its scale, like a decimal.
        (name @ ("decimal" | "float" | "double"), &[precision, scale]) => {
            (limits.float_digits, limits.double_digits) = (name == "float", name == "double");
            Type::Decimal { precision: precision as u16, scale: scale as u16 }
        }
        ("float", _) => Type::Float32,
        ("double", _) => Type::Float64,
        ("bit", [1]) => Type::Boolean,
        ("bit", [..64]) => Type::INT64,
        ("bit", _) => Type::UINT64,
        ("date", _) => Type::Date,
        ("datetime", _) if comment != INSTANT_COMMENT => Type::Timestamp(digits),
        ("datetime" | "timestamp", _) => Type::Instant(digits),
        ("time", _) => Type::Duration(digits),
        ("uuid", _) => Type::Uuid,
        ("json", _) => {
            limits.double_digits = !is_mariadb;
            Type::Json
        }
        ("longtext", _) if comment == JSON_COMMENT => Type::Json,
        ("char" | "varchar", &[length]) => {
            limits.max_chars = Some(length);
            Type::Text
        }
        ("enum", _) => {
            // The server would also take a label in another case, or its number.
            limits.choices = labels(declaration);
            limits.max_chars = limits.choices.iter().flatten().map(|label| label.chars().count().max(1) as u64).max();
            Type::Text
        }
        ("set", _) => {
            (limits.choices, limits.combines_choices) = (labels(declaration), true);
            Type::Text
        }
        (name @ ("binary" | "varbinary"), &[length]) => {
            (limits.max_bytes, limits.exact_bytes) = (Some(length), (name == "binary").then_some(length));
            Type::Binary
        }
        (name, _)
            if ["blob", "geometry", "point", "linestring", "polygon", "collection", "vector"]
                .iter()
                .any(|word| name.ends_with(word)) =>
        {
            Type::Binary
        }
        _ => Type::Text,
    };
    Column { limits, ..column }
}

/// The labels of an enum or set, unless they hold escapes.
fn labels(declaration: &str) -> Option<Vec<String>> {
    let list = declaration
        .split_once("('")?
        .1
        .strip_suffix("')")
        .filter(|list| !list.contains('\\') && !list.contains("'',"))?;
    Some(list.split("','").map(|label| label.replace("''", "'")).collect())
}

/// The column for one of a query's results.
pub fn result_column(name: &str, definition: &mysql_common::packets::Column) -> Column {
    use ColumnType::*;
    const BINARY_CHARSET: u16 = 63;
    let signed = !definition.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let digits = definition.decimals().min(6);
    let ty = match definition.column_type() {
        MYSQL_TYPE_TINY => Type::Integer { bits: 8, signed },
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => Type::Integer { bits: 16, signed },
        MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => Type::Integer { bits: 32, signed },
        MYSQL_TYPE_LONGLONG => Type::Integer { bits: 64, signed },
        MYSQL_TYPE_FLOAT => Type::Float32,
        MYSQL_TYPE_DOUBLE => Type::Float64,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The length counts the point and the sign.
            let scale = u16::from(definition.decimals());
            let precision = (definition.column_length() as u16).saturating_sub((scale > 0) as u16 + signed as u16);
            Type::Decimal { precision: precision.max(scale + 1), scale }
        }
        MYSQL_TYPE_BIT if definition.column_length() == 1 => Type::Boolean,
        MYSQL_TYPE_BIT => Type::UINT64,
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Type::Date,
        MYSQL_TYPE_DATETIME => Type::Timestamp(digits),
        MYSQL_TYPE_TIMESTAMP => Type::Instant(digits),
        MYSQL_TYPE_TIME => Type::Duration(digits),
        MYSQL_TYPE_JSON => Type::Json,
        MYSQL_TYPE_NULL => Type::Text,
        _ if definition.character_set() == BINARY_CHARSET => Type::Binary,
        _ => Type::Text,
    };
    Column::new(name, ty)
}

/// The declaration and comment for a column from another engine or a file.
///
/// `key_chars` is the most that a key on the column allows. `row_chars` is what is left of a row's 65,535 bytes.
pub fn declaration(
    source: &Column,
    key_chars: Option<u64>,
    row_chars: &mut u64,
    is_mariadb: bool,
) -> (String, &'static str) {
    let plain = match source.ty {
        Type::Boolean => "tinyint(1)".into(),
        Type::Integer { bits, signed } => {
            let name = ["tinyint", "smallint", "int", "bigint"][(bits / 8).ilog2() as usize];
            format!("{name}{}", if signed { "" } else { " unsigned" })
        }
        Type::Float32 => "float".into(),
        Type::Float64 => "double".into(),
        Type::Decimal { precision: precision @ ..=65, scale: scale @ ..=30 } => format!("decimal({precision},{scale})"),
        Type::Date => "date".into(),
        Type::Timestamp(digits @ ..=6) => format!("datetime({digits})"),
        Type::Instant(digits @ ..=6) => return (format!("datetime({digits})"), INSTANT_COMMENT),
        Type::Time(digits @ ..=6) | Type::Duration(digits @ ..=6) => format!("time({digits})"),
        Type::Uuid => "char(36)".into(),
        Type::Json if key_chars.is_none() && is_mariadb => "json".into(),
        Type::Json if key_chars.is_none() => return ("longtext".into(), JSON_COMMENT),
        Type::Binary => key_chars.map_or("longblob".into(), |chars| format!("varbinary({})", chars * 4)),
        _ => {
            let stated = source.limits.max_chars.filter(|&chars| chars <= MAX_VARCHAR.min(*row_chars));
            let Some(chars) = stated.into_iter().chain(key_chars).min() else { return ("longtext".into(), "") };
            *row_chars = row_chars.saturating_sub(chars + 1);
            format!("varchar({chars})")
        }
    };
    (plain, "")
}
