//! ODBC's types and Rowlift's, both ways.

use rowlift_core::{Column, Limits, Native, Result, Type};

use super::api::{Description, Listing, sql};
use super::client::Client;
use super::dbms::{Dbms, Home};
use crate::catalog::cells;

pub const ENGINE: &str = "odbc";
/// The characters of a key's text, unless the source states fewer.
const KEY_CHARS: u64 = 255;

pub fn sql_type(column: &Column) -> Option<i16> {
    column.native_in(ENGINE).map(|native| native.code as i16)
}

pub fn has_zone(type_name: &str) -> bool {
    let name = type_name.to_lowercase();
    (name.contains("time zone") && !name.contains("without")) || name.split('(').any(|word| word.ends_with("tz"))
}

/// The column that a driver describes. Its type's name counts too, since ODBC's numbers lack many types.
pub fn column(found: &Description, dbms: &Dbms) -> Column {
    let name = found.type_name.to_lowercase();
    let (size, is_mysql) = (Some(found.size).filter(|&size| size > 0), dbms.home == Some(Home::MySql));
    let mut limits = Limits { common_years: true, ..Limits::default() };
    let integer = |bits| Type::Integer { bits, signed: !found.is_unsigned && !name.contains("unsigned") };
    let digits = match found.scale {
        // The drivers' word for these is not reliable.
        _ if dbms.home.is_some() => 6,
        digits => digits.unwrap_or(0).clamp(0, 9) as u8,
    };
    let has_zone = has_zone(&name);
    let ty = match found.sql_type {
        _ if name == "bool" => Type::Boolean,
        _ if name == "json" || name == "jsonb" => Type::Json,
        _ if name == "money" && dbms.home == Some(Home::Postgres) => Type::Numeric,
        _ if name == "oid" => Type::Integer { bits: 32, signed: false },
        _ if name == "bit" && is_mysql && found.size > 1 => Type::UINT64,
        sql::BIT | sql::BOOLEAN => Type::Boolean,
        sql::TINYINT => integer(8),
        sql::SMALLINT => integer(16),
        sql::INTEGER => integer(32),
        sql::BIGINT => integer(64),
        sql::REAL => Type::Float32,
        // Oracle's driver calls a number of no stated precision a float.
        sql::FLOAT | sql::DOUBLE if name == "number" || (name == "float" && dbms.is_oracle()) => Type::Numeric,
        sql::FLOAT | sql::DOUBLE => Type::Float64,
        sql::DECIMAL | sql::NUMERIC => match (found.size, found.scale) {
            // PostgreSQL's driver makes these digits up for a number that has none.
            (28, Some(6)) if name == "numeric" && !dbms.is_sql_server() => Type::Numeric,
            (precision @ 1..=1000, Some(scale @ 0..)) if scale as u64 <= precision => {
                Type::Decimal { precision: precision as u16, scale: scale as u16 }
            }
            _ => Type::Numeric,
        },
        sql::DATE => Type::Date,
        sql::TIME if has_zone => Type::Text,
        sql::TIME if is_mysql => Type::Duration(6),
        sql::TIME | sql::SQL_SERVER_TIME => Type::Time(digits),
        sql::TIMESTAMP | sql::SQL_SERVER_INSTANT => {
            limits.finest_digits = (digits > 6).then_some(digits);
            // These round to a 300th of a second and to a minute.
            let rounds = dbms.is_sql_server() && (name == "datetime" || name == "smalldatetime");
            limits.unrounded = rounds.then(|| "datetime2(7)".into());
            let is_instant = has_zone || found.sql_type == sql::SQL_SERVER_INSTANT || (is_mysql && name == "timestamp");
            if is_instant { Type::Instant(digits.min(6)) } else { Type::Timestamp(digits.min(6)) }
        }
        sql::GUID => Type::Uuid,
        sql::BINARY | sql::VARBINARY => {
            (limits.max_bytes, limits.exact_bytes) = (size, size.filter(|_| found.sql_type == sql::BINARY));
            Type::Binary
        }
        sql::LONGVARBINARY | sql::DB2_BLOB | sql::SQL_SERVER_UDT => Type::Binary,
        sql::CHAR | sql::VARCHAR | sql::WCHAR | sql::WVARCHAR => {
            // A type that a driver does not know is given some length too.
            limits.max_chars = size.filter(|_| name.contains("char"));
            limits.counts_utf16 = name.starts_with('n');
            Type::Text
        }
        _ => Type::Text,
    };
    // A driver for a database that keeps no NUL ends the text there.
    limits.no_nul = matches!(ty, Type::Text | Type::Json) && !dbms.is_sql_server();
    let is_bare = !name.contains('(');
    let declaration = match (limits.max_chars.or(limits.max_bytes), &ty) {
        (Some(length), _) if is_bare => format!("{}({length})", found.type_name),
        (None, Type::Text | Type::Binary) if dbms.is_sql_server() && name.contains("var") && is_bare => {
            format!("{name}(max)")
        }
        (_, Type::Decimal { precision, scale }) if ["decimal", "numeric", "number"].contains(&&*name) => {
            format!("{}({precision},{scale})", found.type_name)
        }
        _ => found.type_name.trim_end_matches(" identity").into(),
    };
    let native = Native { code: found.sql_type as u32, ..Native::new(ENGINE, declaration) };
    Column { limits, native: Some(native), ..Column::new(&found.name, ty) }
}

/// A type that new columns can have.
struct Offer {
    name: String,
    sql_type: i16,
    size: u64,
    max_scale: Option<i16>,
    /// Its name takes a length, a precision or a scale.
    has_arguments: bool,
}

/// The types that a database offers, each kind's best first.
pub struct Offers {
    all: Vec<Offer>,
    dbms: &'static Dbms,
}

impl Offers {
    pub fn none(dbms: &'static Dbms) -> Self {
        Self { all: Vec::new(), dbms }
    }

    pub fn list(client: &Client) -> Result<Self> {
        let offer = |row| {
            let [name, sql_type, size, _, _, arguments, _, _, _, unsigned, is_money, counts, _, _, max_scale] =
                cells(row);
            let (size, has_arguments) = (size.parse().unwrap_or(u64::MAX), !arguments.is_empty());
            let offer = Offer {
                name,
                sql_type: sql_type.parse().ok()?,
                size,
                max_scale: max_scale.parse().ok(),
                has_arguments,
            };
            let is_integer = [sql::SMALLINT, sql::INTEGER, sql::BIGINT].contains(&offer.sql_type);
            (counts != "1" && is_money != "1" && !(is_integer && unsigned == "1")).then_some(offer)
        };
        let all = client.list(Listing::Types, [None; 3])?.into_iter().filter_map(offer).collect();
        Ok(Self { all, dbms: client.dbms })
    }

    /// The first of these kinds that has at least this size.
    fn find(&self, kinds: &[i16], size: u64) -> Option<&Offer> {
        kinds.iter().find_map(|&kind| self.all.iter().find(|offer| offer.sql_type == kind && offer.size >= size))
    }

    pub fn decimal_digits(&self) -> Option<u16> {
        self.find(&[sql::DECIMAL, sql::NUMERIC], 1).map(|offer| offer.size.min(1000) as u16)
    }

    fn plain(&self, kinds: &[i16]) -> Option<Description> {
        let known = self.dbms.declarations.iter().find(|(kind, _)| *kind == kinds[0]);
        let (sql_type, type_name) = match known {
            Some(&(kind, declaration)) => (kind, declaration.into()),
            None => self.find(kinds, 0).map(|offer| (offer.sql_type, offer.name.clone()))?,
        };
        Some(Description { sql_type, type_name, ..Description::default() })
    }

    fn sized(&self, kinds: &[i16], size: u64, scale: Option<i16>) -> Option<Description> {
        let offer = self
            .find(kinds, size)
            .filter(|offer| scale.zip(offer.max_scale).is_none_or(|(ours, most)| ours <= most))?;
        let type_name = format!("{}({size}{})", offer.name, scale.map(|scale| format!(",{scale}")).unwrap_or_default());
        Some(Description { sql_type: offer.sql_type, type_name, size, scale, ..Description::default() })
    }

    fn decimal(&self, precision: u16, scale: u16) -> Option<Description> {
        self.sized(&[sql::DECIMAL, sql::NUMERIC], precision.into(), Some(scale as i16))
    }

    /// A type for times with this many fractional digits.
    fn timed(&self, kind: i16, digits: u8) -> Option<Description> {
        if let Some(known) = self.plain(&[kind]).filter(|found| found.type_name.ends_with(')')) {
            let scale = crate::dialect::arguments(&known.type_name).first().map(|&digits| digits as i16);
            return Some(Description { scale, ..known }).filter(|_| scale >= Some(digits.into()));
        }
        let is_plain = |offer: &&Offer| offer.sql_type == kind && !has_zone(&offer.name);
        let offer =
            self.all.iter().filter(is_plain).find(|offer| offer.max_scale.unwrap_or(0).min(9) >= digits.into())?;
        let type_name = if offer.has_arguments { format!("{}({digits})", offer.name) } else { offer.name.clone() };
        Some(Description { sql_type: kind, type_name, scale: Some(digits.into()), ..Description::default() })
    }

    fn text(&self, chars: Option<u64>) -> Description {
        const SHORT: [i16; 2] = [sql::WVARCHAR, sql::VARCHAR];
        let widest = || self.sized(&SHORT, self.find(&SHORT, 0)?.size, None);
        let short = chars.and_then(|chars| self.sized(&SHORT, chars.max(1), None));
        let standard = Description { sql_type: sql::LONGVARCHAR, type_name: "CLOB".into(), ..Description::default() };
        short.or_else(|| self.plain(&[sql::WLONGVARCHAR, sql::LONGVARCHAR])).or_else(widest).unwrap_or(standard)
    }

    /// The column that a new table gets for a source's: the nearest type that holds its values, or else text.
    pub fn declare(&self, source: &Column, is_key: bool) -> Column {
        let nearest = match source.ty {
            Type::Boolean => self.plain(&[sql::BIT, sql::BOOLEAN, sql::SMALLINT]).or_else(|| self.decimal(1, 0)),
            Type::Integer { bits, signed } => match bits + u8::from(!signed) {
                _ if self.dbms.integers_as_text => None,
                ..=16 => self.plain(&[sql::SMALLINT, sql::INTEGER, sql::BIGINT]),
                17..=32 => self.plain(&[sql::INTEGER, sql::BIGINT]),
                33..=64 => self.plain(&[sql::BIGINT]),
                _ => None,
            }
            .or_else(|| self.decimal(20, 0)),
            Type::Float32 | Type::Float64 => self.plain(&[sql::DOUBLE, sql::FLOAT]),
            Type::Decimal { precision, scale } => self.decimal(precision, scale),
            Type::Uuid => self.plain(&[sql::GUID]),
            Type::Binary => {
                let bytes = source.limits.max_bytes.or(is_key.then_some(KEY_CHARS));
                let short = bytes.filter(|_| self.find(&[sql::VARBINARY], 0).is_some_and(|offer| offer.has_arguments));
                let short = short.and_then(|bytes| self.sized(&[sql::VARBINARY], bytes.max(1), None));
                short.or_else(|| self.plain(&[sql::LONGVARBINARY, sql::VARBINARY]))
            }
            Type::Date => self.plain(&[sql::DATE]),
            Type::Time(digits) => self.timed(sql::TIME, digits),
            Type::Instant(digits) if self.dbms.instant.is_some() => self.timed(sql::TIMESTAMP, digits).map(|found| {
                let sql_type = if self.dbms.works_in_utc { sql::TIMESTAMP } else { sql::SQL_SERVER_INSTANT };
                Description { sql_type, type_name: self.dbms.instant.unwrap_or_default().into(), ..found }
            }),
            Type::Timestamp(digits) | Type::Instant(digits) => self.timed(sql::TIMESTAMP, digits),
            _ => None,
        };
        let chars = match source.ty {
            Type::Text | Type::Json | Type::Nested(_) | Type::Binary => source.limits.max_chars,
            Type::Decimal { precision, .. } => Some(u64::from(precision) + 3),
            Type::Numeric => None,
            _ => Some(40),
        };
        let chars = chars.filter(|&chars| !is_key || chars <= KEY_CHARS).or(is_key.then_some(KEY_CHARS));
        let found = nearest.unwrap_or_else(|| self.text(chars));
        let mut column = column(&Description { name: source.name.clone(), ..found }, self.dbms);
        // Where there is no type for instants, they are kept as their time in UTC.
        if let (Type::Instant(_), &Type::Timestamp(digits)) = (&source.ty, &column.ty) {
            column.ty = Type::Instant(digits);
        }
        column.ty = column.finer_type_for(&source.ty).unwrap_or(column.ty);
        column
    }
}
