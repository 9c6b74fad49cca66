//! Turns the columns of a batch into parameters.

use std::ops::Range;

use rowlift_core::values::time::{Moment, Notation, civil_from_days};
use rowlift_core::values::{Speller, Values};
use rowlift_core::{Batch, Column, Error, ErrorKind, Result, Type};

use super::api::{CType, Parameter, Slots, sql};
use super::client::Client;
use super::dbms::Home;
use super::types;

/// Drivers take longer values only as a long type.
const SHORT_BYTES: usize = 4000;
const DAY: i128 = 86_400_000_000_000;

pub struct Encoder<'b> {
    columns: Vec<Encoded<'b>>,
    empty_is_null: bool,
}

struct Encoded<'b> {
    column: &'b Column,
    speller: Speller<'b>,
    c_type: CType,
    sql_type: i16,
    /// The size and scale, where they do not follow from the values.
    shape: Option<(usize, i16)>,
}

/// Text leaves the conversion to the server, which is exact where that is known to read Rowlift's spelling.
fn form(column: &Column, client: &Client) -> (CType, i16, Option<(usize, i16)>) {
    let (dbms, declared) = (client.dbms, types::sql_type(column));
    let text = (client.text_type(), if client.link.is_wide() { sql::WVARCHAR } else { sql::VARCHAR }, None);
    let decimal = |precision: u16, scale: u16| (CType::Char, sql::DECIMAL, Some((precision.into(), scale as i16)));
    let digits = column.limits.finest_digits.or(column.ty.second_digits()).unwrap_or(0);
    match column.ty {
        Type::Binary => (CType::Binary, sql::VARBINARY, None),
        _ if client.is(Home::Postgres) => text,
        Type::Boolean if dbms.home.is_some() => (CType::Signed, sql::BIGINT, None),
        Type::Boolean => (CType::Bit, sql::BIT, None),
        Type::UINT64 if client.is(Home::MySql) => (CType::Unsigned, sql::BIGINT, None),
        Type::UINT64 if dbms.home.is_some() => text,
        Type::Integer { .. } if dbms.integers_as_text || column.ty == Type::UINT64 => decimal(20, 0),
        Type::Integer { .. } => (CType::Signed, sql::BIGINT, None),
        Type::Float32 | Type::Float64 => (CType::Double, sql::DOUBLE, None),
        _ if dbms.home.is_some() => text,
        Type::Decimal { precision, scale } => decimal(precision, scale),
        Type::Date => (CType::Date, sql::DATE, Some((10, 0))),
        _ if declared == Some(sql::SQL_SERVER_INSTANT) => text,
        // Drivers take a structure for a time in the session's zone.
        Type::Instant(_) if !dbms.works_in_utc && types::has_zone(&column.type_name()) => text,
        _ if column.ty.has_date() || column.limits.finest_digits.is_some() => {
            (CType::Timestamp, sql::TIMESTAMP, Some((19 + usize::from(digits + digits.min(1)), digits.into())))
        }
        _ => text,
    }
}

impl<'b> Encoder<'b> {
    pub fn new(client: &Client, columns: &'b [Column], batch: &'b Batch) -> Self {
        let notation = if client.is(Home::MySql) { Notation::BARE } else { Notation::SQL };
        let encode = |(column, array): (&'b Column, &'b arrow_array::ArrayRef)| {
            let (c_type, sql_type, shape) = form(column, client);
            Encoded { column, speller: Speller::new(array, &column.ty, notation), c_type, sql_type, shape }
        };
        Self {
            columns: columns.iter().zip(&batch.columns).map(encode).collect(),
            empty_is_null: client.dbms.empty_is_null,
        }
    }

    /// About how much memory the slots of these rows take.
    pub fn bytes(&self, rows: Range<usize>) -> usize {
        let width = |encoded: &Encoded| match encoded.speller.cells.values {
            Values::Bytes(texts) => 2 * rows.clone().map(|row| texts.get(row).len()).max().unwrap_or(0),
            _ => 32,
        };
        self.columns.iter().map(width).sum::<usize>() * rows.len()
    }

    pub fn parameters(&self, rows: Range<usize>) -> Result<Vec<Parameter>> {
        let (mut data, mut spans, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        let parameter = |encoded: &Encoded| {
            data.clear();
            spans.clear();
            for row in rows.clone().filter(|&row| !encoded.speller.cells.is_null(row)) {
                let start = data.len();
                let fault = match encoded.write(row, &mut scratch, &mut data) {
                    None => "a date outside the years 1 to 9999",
                    Some(()) if self.empty_is_null && data.len() == start => "an empty value, which would become NULL",
                    Some(()) => {
                        spans.push((row - rows.start, start..data.len()));
                        continue;
                    }
                };
                return Err(Error::of(
                    ErrorKind::Refused { row: None },
                    format!("{} has {fault}", encoded.column.name),
                ));
            }
            let longest = spans.iter().map(|(_, span)| span.len()).max().unwrap_or(0);
            let mut slots = Slots::new(encoded.c_type, longest, rows.len());
            spans.iter().for_each(|(row, span)| slots.set(*row, &data[span.clone()]));
            let sql_type = match encoded.sql_type {
                sql::VARCHAR if longest > SHORT_BYTES => sql::LONGVARCHAR,
                sql::WVARCHAR if longest > SHORT_BYTES => sql::WLONGVARCHAR,
                sql::VARBINARY if longest > SHORT_BYTES && !encoded.column.type_name().eq("bytea") => {
                    sql::LONGVARBINARY
                }
                short => short,
            };
            // One size for all short values lets a driver keep its prepared statement.
            let usual = if encoded.c_type.fixed_width().is_some() { 0 } else { longest.max(SHORT_BYTES) };
            let (size, scale) = encoded.shape.unwrap_or((usual, 0));
            Ok(Parameter { slots, sql_type, size, scale })
        };
        self.columns.iter().map(parameter).collect()
    }
}

impl Encoded<'_> {
    fn write(&self, row: usize, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
        match (self.c_type, self.speller.cells.values) {
            (CType::Binary, Values::Bytes(blobs)) => blobs.append_to(row, out),
            (CType::Bit, Values::Boolean(values)) => out.push(values.value(row).into()),
            (CType::Signed, Values::Boolean(values)) => out.extend(i64::from(values.value(row)).to_ne_bytes()),
            (CType::Signed, Values::Int64(values)) => out.extend(values[row].to_ne_bytes()),
            (CType::Unsigned, Values::UInt64(values)) => out.extend(values[row].to_ne_bytes()),
            (CType::Double, Values::Float64(values)) => out.extend(values[row].to_ne_bytes()),
            (CType::Double, Values::Float32(values)) => out.extend(f64::from(values[row]).to_ne_bytes()),
            (CType::Date, Values::Int32(days)) => write_date(days[row].into(), out)?,
            (CType::Timestamp, Values::Int64(ticks)) => {
                write_moment(i128::from(ticks[row]) * if self.column.ty.has_nanoseconds() { 1 } else { 1000 }, out)?
            }
            (CType::Timestamp, Values::Bytes(texts)) => write_moment(Moment::scan(texts.get(row))?.nanos(None)?, out)?,
            (CType::WideChar, _) => {
                scratch.clear();
                self.speller.write(row, scratch);
                out.extend(String::from_utf8_lossy(scratch).encode_utf16().flat_map(u16::to_ne_bytes));
            }
            _ => self.speller.write(row, out),
        }
        Some(())
    }
}

fn write_date(days: i64, out: &mut Vec<u8>) -> Option<()> {
    let (year, month, day) = civil_from_days(days);
    (1..=9999)
        .contains(&year)
        .then(|| out.extend([year as u16, month as u16, day as u16].map(u16::to_ne_bytes).as_flattened()))
}

fn write_moment(nanos: i128, out: &mut Vec<u8>) -> Option<()> {
    write_date(nanos.div_euclid(DAY) as i64, out)?;
    let (seconds, fraction) = (nanos.rem_euclid(DAY) / 1_000_000_000, nanos.rem_euclid(1_000_000_000));
    out.extend(
        [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| (part as u16).to_ne_bytes()).as_flattened(),
    );
    out.extend((fraction as u32).to_ne_bytes());
    Some(())
}
