//! PostgreSQL's types and Rowlift's, both ways.

use rowlift_core::{Column, Limits, Native, Table, Type, Wishes};
use tokio_postgres::types::{Kind, Type as Pg};

use super::ENGINE;

/// Stands for every user-defined array type.
pub const ANY_ARRAY: u32 = 2277;

/// A column's built-in type, or that of its domain's base.
pub fn built_in(column: &Column) -> Option<Pg> {
    Pg::from_oid(column.native.as_ref()?.code)
}

pub fn is_array(column: &Column) -> bool {
    built_in(column).is_some_and(|pg| pg.oid() == ANY_ARRAY || matches!(pg.kind(), Kind::Array(_)))
}

/// Whether Rowlift reads and writes the type's binary form. Any other travels as text.
pub fn has_codec(column: &Column) -> bool {
    const KNOWN: &[Pg] = &[
        Pg::BOOL,
        Pg::INT2,
        Pg::INT4,
        Pg::INT8,
        Pg::FLOAT4,
        Pg::FLOAT8,
        Pg::NUMERIC,
        Pg::TEXT,
        Pg::VARCHAR,
        Pg::BPCHAR,
        Pg::NAME,
        Pg::JSON,
        Pg::JSONB,
        Pg::UUID,
        Pg::BYTEA,
        Pg::DATE,
        Pg::TIME,
        Pg::TIMESTAMP,
        Pg::TIMESTAMPTZ,
    ];
    built_in(column).is_some_and(|pg| KNOWN.contains(&pg))
}

/// Whether the binary form means the same in another database. That of a user's array or row type holds numbers from
/// the catalog, as do the `reg` types.
pub fn is_portable(column: &Column) -> bool {
    let is_internal = |name: &str| {
        ["reg", "pg_", "aclitem", "gtsvector"].iter().any(|start| name.trim_start_matches('_').starts_with(start))
    };
    built_in(column).is_some_and(|pg| *pg.kind() != Kind::Pseudo && !is_internal(pg.name()))
}

/// The column for a type's number and modifier, which are in `native.code` and `modifier`.
pub fn column(name: &str, native: Native, modifier: i32) -> Column {
    let mut limits = Limits { no_nul: true, ..Limits::default() };
    let digits = if modifier < 0 { 6 } else { modifier as u8 };
    let integer = |bits| Type::Integer { bits, signed: true };
    let ty = match Pg::from_oid(native.code).unwrap_or(Pg::UNKNOWN) {
        Pg::BOOL => Type::Boolean,
        Pg::INT2 => integer(16),
        Pg::INT4 => integer(32),
        Pg::INT8 => integer(64),
        Pg::OID => Type::Integer { bits: 32, signed: false },
        Pg::FLOAT4 => Type::Float32,
        Pg::FLOAT8 => Type::Float64,
        Pg::NUMERIC if modifier < 4 => Type::Numeric,
        Pg::NUMERIC => {
            // The scale is eleven bits with a sign, and may exceed the precision.
            let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024);
            Type::Decimal { precision: (precision - scale.min(0)).max(scale) as u16, scale: scale.max(0) as u16 }
        }
        Pg::MONEY => Type::Decimal { precision: 19, scale: 2 },
        Pg::VARCHAR | Pg::BPCHAR => {
            limits.max_chars = (modifier >= 4).then(|| modifier as u64 - 4);
            Type::Text
        }
        Pg::NAME | Pg::CHAR => {
            limits.max_bytes = Some(if native.code == Pg::NAME.oid() { 63 } else { 1 });
            Type::Text
        }
        Pg::JSON | Pg::JSONB => Type::Json,
        Pg::UUID => Type::Uuid,
        Pg::BYTEA => Type::Binary,
        Pg::DATE => Type::Date,
        Pg::TIME => Type::Time(digits),
        Pg::TIMESTAMP => Type::Timestamp(digits),
        Pg::TIMESTAMPTZ => Type::Instant(digits),
        _ => Type::Text,
    };
    let pg = Pg::from_oid(native.code).unwrap_or(Pg::UNKNOWN);
    let has_negative_scale = pg == Pg::NUMERIC && (modifier - 4) & 1024 != 0;
    if modifier >= 0
        && (has_negative_scale || matches!(pg, Pg::INTERVAL | Pg::TIMETZ) || matches!(pg.kind(), Kind::Array(_)))
    {
        limits.unrounded = Some(pg.name().into());
    }
    Column { limits, native: Some(native), ..Column::new(name, ty) }
}

/// The table in the types in which it is read.
pub fn settled(table: &Table, wishes: &Wishes) -> Table {
    let mut settled = table.clone();
    for (position, column) in settled.columns.iter_mut().enumerate() {
        let wish = wishes.column(position);
        let stays_home = wishes.engine == Some(ENGINE) && wish.is_none_or(|wish| wish.ty != Type::Json);
        // Only text can hold a decimal's NaN.
        let keeps_nan = wish.map_or(stays_home || wishes.is_for_text_file(), |wish| {
            wish.is_declared_like(column) || matches!(wish.ty, Type::Text | Type::Numeric)
        });
        if matches!(column.ty, Type::Decimal { .. }) && has_codec(column) && keeps_nan {
            column.ty = Type::Numeric;
        } else if is_array(column) && !stays_home {
            column.ty = Type::Json;
        }
    }
    settled
}

/// The column that a new table gets for a source's.
pub fn declare(source: &Column) -> Column {
    if let Some(native) = source.native_in(ENGINE) {
        return Column {
            limits: source.limits.clone(),
            native: Some(native.clone()),
            ..Column::new(&source.name, source.ty.clone())
        };
    }
    let numeric = |precision: u16, scale: u16| {
        (Pg::NUMERIC, format!("numeric({precision},{scale})"), ((precision as i32) << 16 | scale as i32) + 4)
    };
    let plain = |pg, declaration: &str| (pg, declaration.to_string(), -1);
    let (pg, declaration, modifier) = match source.ty {
        Type::Boolean => plain(Pg::BOOL, "boolean"),
        Type::Integer { bits, signed } => match bits + !signed as u8 {
            ..=16 => plain(Pg::INT2, "smallint"),
            17..=32 => plain(Pg::INT4, "integer"),
            33..=64 => plain(Pg::INT8, "bigint"),
            _ => numeric(20, 0),
        },
        Type::Float32 => plain(Pg::FLOAT4, "real"),
        Type::Float64 => plain(Pg::FLOAT8, "double precision"),
        Type::Decimal { precision: precision @ ..=1000, scale } => numeric(precision, scale),
        Type::Decimal { .. } | Type::Numeric => plain(Pg::NUMERIC, "numeric"),
        // Unlike jsonb, json keeps the order of keys, repeated keys and \u0000.
        Type::Json | Type::Nested(_) => plain(Pg::JSON, "json"),
        Type::Uuid => plain(Pg::UUID, "uuid"),
        Type::Binary => plain(Pg::BYTEA, "bytea"),
        Type::Date => plain(Pg::DATE, "date"),
        Type::Time(..=6) => plain(Pg::TIME, "time without time zone"),
        Type::Timestamp(..=6) => plain(Pg::TIMESTAMP, "timestamp without time zone"),
        Type::Instant(..=6) => plain(Pg::TIMESTAMPTZ, "timestamp with time zone"),
        Type::Duration(..=6) => plain(Pg::INTERVAL, "interval"),
        _ => match source.limits.max_chars {
            Some(length @ 1..=10_485_760) => (Pg::VARCHAR, format!("character varying({length})"), length as i32 + 4),
            _ => plain(Pg::TEXT, "text"),
        },
    };
    column(&source.name, Native { code: pg.oid(), ..Native::new(ENGINE, declaration) }, modifier)
}
