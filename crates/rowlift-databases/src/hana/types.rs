//! HANA's types and Rowlift's, both ways.

use hdbconnect::TypeId;
use rowlift_core::{Column, Limits, Native, Type};

use super::ENGINE;
use crate::dialect::{INSTANT_COMMENT, JSON_COMMENT, arguments};

/// The most that `NVARCHAR` and `VARBINARY` hold.
pub const SHORT_LENGTH: u64 = 5000;

pub fn family(column: &Column) -> &str {
    column.native_in(ENGINE).and_then(|native| native.declaration.split('(').next()).unwrap_or_default()
}

/// Such a column cannot be a key, or be compared.
pub fn is_lob(column: &Column) -> bool {
    matches!(family(column), "NCLOB" | "CLOB" | "BLOB" | "TEXT" | "BINTEXT")
}

/// The driver has no form for these, so the server turns them into text.
pub fn is_spelled_by_server(column: &Column) -> bool {
    family(column).ends_with("_VECTOR")
}

/// A declaration from what the catalog says.
pub fn declaration(family: &str, length: Option<u64>, scale: Option<u64>) -> String {
    match (family, length, scale) {
        ("DECIMAL", Some(precision), Some(scale)) => format!("DECIMAL({precision},{scale})"),
        (
            "NVARCHAR" | "VARCHAR" | "NCHAR" | "CHAR" | "SHORTTEXT" | "ALPHANUM" | "VARBINARY" | "BINARY",
            Some(length),
            _,
        ) => {
            format!("{family}({length})")
        }
        _ => family.into(),
    }
}

/// The comment marks what HANA has no type for.
pub fn column(name: &str, declaration: &str, comment: &str) -> Column {
    let numbers = arguments(declaration);
    let mut limits =
        Limits { no_nan: true, no_infinity: true, common_years: true, calendar_gap: true, ..Limits::default() };
    let integer = |bits, signed| Type::Integer { bits, signed };
    let family = declaration.split('(').next().unwrap_or_default();
    let ty = match (family, &numbers[..]) {
        ("BOOLEAN", _) => Type::Boolean,
        ("TINYINT", _) => integer(8, false),
        ("SMALLINT", _) => integer(16, true),
        ("INTEGER", _) => integer(32, true),
        ("BIGINT", _) => Type::INT64,
        ("REAL", _) => Type::Float32,
        ("DOUBLE", _) => Type::Float64,
        ("DECIMAL", &[precision, scale]) => Type::Decimal { precision: precision as u16, scale: scale as u16 },
        ("DECIMAL" | "SMALLDECIMAL", _) => {
            limits.significant_digits = Some(if family == "DECIMAL" { 34 } else { 16 });
            Type::Numeric
        }
        ("DATE", _) => Type::Date,
        ("TIME", _) => Type::Time(0),
        ("SECONDDATE", _) => Type::Timestamp(0),
        ("TIMESTAMP", _) => {
            limits.finest_digits = Some(7);
            if comment == INSTANT_COMMENT { Type::Instant(6) } else { Type::Timestamp(6) }
        }
        ("VARBINARY" | "BINARY" | "BLOB" | "ST_GEOMETRY" | "ST_POINT", _) => {
            limits.max_bytes = numbers.first().copied();
            Type::Binary
        }
        _ => {
            (limits.max_chars, limits.counts_utf16) = (numbers.first().copied(), true);
            if comment == JSON_COMMENT { Type::Json } else { Type::Text }
        }
    };
    let remark = [INSTANT_COMMENT, JSON_COMMENT].into_iter().find(|mark| *mark == comment).unwrap_or_default();
    Column { limits, native: Some(Native { remark, ..Native::new(ENGINE, declaration) }), ..Column::new(name, ty) }
}

/// A column of a query's result, or a statement's parameter.
pub fn on_the_wire(name: &str, type_id: TypeId, length: i16, scale: i16) -> Column {
    let (length, scale) = (u64::try_from(length).ok(), u64::try_from(scale).ok());
    let family = match type_id {
        TypeId::BOOLEAN => "BOOLEAN",
        TypeId::TINYINT => "TINYINT",
        TypeId::SMALLINT => "SMALLINT",
        TypeId::INT => "INTEGER",
        TypeId::BIGINT => "BIGINT",
        TypeId::REAL => "REAL",
        TypeId::DOUBLE => "DOUBLE",
        TypeId::DECIMAL | TypeId::FIXED8 | TypeId::FIXED12 | TypeId::FIXED16 => "DECIMAL",
        TypeId::DAYDATE => "DATE",
        TypeId::SECONDTIME => "TIME",
        TypeId::SECONDDATE => "SECONDDATE",
        TypeId::LONGDATE => "TIMESTAMP",
        TypeId::BINARY | TypeId::VARBINARY | TypeId::BSTRING if length <= Some(SHORT_LENGTH) => "VARBINARY",
        TypeId::BINARY
        | TypeId::VARBINARY
        | TypeId::BSTRING
        | TypeId::BLOB
        | TypeId::BLOCATOR
        | TypeId::GEOMETRY
        | TypeId::POINT => "BLOB",
        TypeId::CLOB | TypeId::NCLOB | TypeId::TEXT | TypeId::BINTEXT => "NCLOB",
        _ if length <= Some(SHORT_LENGTH) => "NVARCHAR",
        _ => "NCLOB",
    };
    // A floating decimal shows a scale beyond its precision.
    let scale = scale.filter(|&scale| Some(scale) <= length && length <= Some(38));
    column(name, &declaration(family, length.filter(|&length| length > 0).or(Some(SHORT_LENGTH)), scale), "")
}

/// The column that a new table gets for a source's.
pub fn declare(source: &Column) -> Column {
    let comment = match source.ty {
        Type::Instant(..=7) => INSTANT_COMMENT,
        Type::Json | Type::Nested(_) => JSON_COMMENT,
        _ => "",
    };
    let sized = |short: &str, length: Option<u64>, long: &str| match length {
        Some(length @ ..=SHORT_LENGTH) => format!("{short}({})", length.max(1)),
        _ => long.into(),
    };
    let declaration = match source.ty {
        _ if source.native_in(ENGINE).is_some() && family(source) != "ARRAY" => source.type_name(),
        Type::Boolean => "BOOLEAN".into(),
        Type::Integer { bits: 8, signed: false } => "TINYINT".into(),
        Type::Integer { bits, signed } => match bits + u8::from(!signed) {
            ..=16 => "SMALLINT",
            17..=32 => "INTEGER",
            33..=64 => "BIGINT",
            _ => "DECIMAL(20,0)",
        }
        .into(),
        Type::Float32 => "REAL".into(),
        Type::Float64 => "DOUBLE".into(),
        Type::Decimal { precision: precision @ ..=38, scale } => format!("DECIMAL({precision},{scale})"),
        Type::Decimal { precision, .. } => format!("NVARCHAR({})", precision + 3),
        Type::Numeric => format!("NVARCHAR({SHORT_LENGTH})"),
        Type::Date => "DATE".into(),
        Type::Time(0) => "TIME".into(),
        Type::Timestamp(0) => "SECONDDATE".into(),
        Type::Timestamp(..=7) | Type::Instant(..=7) => "TIMESTAMP".into(),
        Type::Uuid => "NVARCHAR(36)".into(),
        Type::Time(_) | Type::Timestamp(_) | Type::Instant(_) | Type::Duration(_) => "NVARCHAR(40)".into(),
        Type::Binary => sized("VARBINARY", source.limits.max_bytes, "BLOB"),
        Type::Text | Type::Json | Type::Nested(_) => sized("NVARCHAR", source.limits.max_chars, "NCLOB"),
    };
    let mut column = column(&source.name, &declaration, source.native_in(ENGINE).map_or(comment, |own| own.remark));
    column.ty = column.finer_type_for(&source.ty).unwrap_or(column.ty);

    column
}
