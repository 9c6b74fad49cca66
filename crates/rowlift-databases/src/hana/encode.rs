//! Binds batches to a prepared statement, and sends them in messages of a bounded size.
//!
//! The values have been checked against their columns, since the driver and HANA would both cut decimals silently.

use bigdecimal::BigDecimal;
use hdbconnect::{HdbValue, ParameterDescriptor, PreparedStatement, TypeId};
use rowlift_core::values::time::{Moment, Notation, SECONDS_PER_DAY};
use rowlift_core::values::{Conversion, Speller, Values};
use rowlift_core::{Batch, Column, Error, ErrorKind, Result, Type};

use super::link::{Link, changed_rows};
use super::types;
use crate::streamed::write_iso;

/// The driver never splits a batch, and holds every cell as a value of some 50 bytes.
const MESSAGE_BYTES: usize = 8 << 20;

pub struct Statement {
    prepared: PreparedStatement,
    parameters: Vec<ParameterDescriptor>,
    /// The most rows in one message.
    most_rows: usize,
    waiting_bytes: usize,
    /// Since the last `finish`.
    sent: u64,
    changed: u64,
}

impl Statement {
    pub fn prepare(link: &Link, sql: &str) -> Result<Self> {
        let prepared = link.call(|| link.driver.prepare(sql))?;
        let parameters: Vec<_> = prepared.parameter_descriptors().iter_in().cloned().collect();
        // A small message stays in the processor's cache, and a large one makes up for a far server.
        let cells = (link.round_trip.as_micros() as usize * 25).clamp(40_000, 750_000);
        Ok(Self {
            most_rows: (cells / parameters.len().max(1)).max(2),
            prepared,
            parameters,
            waiting_bytes: 0,
            sent: 0,
            changed: 0,
        })
    }

    pub fn add(&mut self, link: &Link, columns: &[Column], batch: &Batch) -> Result<()> {
        if columns.len() != self.parameters.len() {
            return Err(Error::new(format!(
                "the statement has {} parameters, and a row has {}",
                self.parameters.len(),
                columns.len()
            )));
        }
        let before = self.sent + self.prepared.current_batch_size() as u64;
        let fitted = columns.iter().zip(&batch.columns).zip(&self.parameters).map(|((column, array), parameter)| {
            let (ty, mut misfits) = (type_for(column, parameter), Vec::new());
            let array = if ty.ty == column.ty {
                array.clone()
            } else {
                Conversion::new(&column.ty, &ty).apply(array, 0, &mut misfits)?
            };
            match misfits.first() {
                None => Ok((array, ty.ty, parameter.type_id())),
                Some(misfit) => {
                    let value = misfit.cell.as_ref().map_or("", |(_, value)| value);
                    let reason = format!("{}: {value:?} {}", column.name, misfit.cause.reason(&ty.type_name()));
                    Err(Error::of(ErrorKind::Refused { row: Some(before + misfit.row as u64) }, reason))
                }
            }
        });
        let fitted = fitted.collect::<Result<Vec<_>>>()?;
        let cells: Vec<_> =
            fitted.iter().map(|(array, ty, wire)| (Speller::new(array, ty, Notation::BARE), ty, *wire)).collect();
        let row_bytes = batch.bytes().div_ceil(batch.rows.max(1));
        for row in 0..batch.rows {
            let values = cells.iter().map(|(speller, ty, wire)| value(speller, ty, *wire, row)).collect();
            self.prepared.add_row_to_batch(values).map_err(|error| Error::new(error.to_string()))?;
            self.waiting_bytes += row_bytes;
            if self.prepared.current_batch_size() >= self.most_rows || self.waiting_bytes >= MESSAGE_BYTES {
                self.send(link)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, link: &Link) -> Result<()> {
        let (rows, before) = (self.prepared.current_batch_size() as u64, self.sent);
        if rows > 0 {
            let response = link.call(|| self.prepared.execute_batch()).map_err(|error| match error.kind() {
                ErrorKind::Refused { row } => error
                    .with_kind(ErrorKind::Refused { row: row.or((rows == 1).then_some(0)).map(|row| before + row) }),
                _ => error,
            })?;
            (self.sent, self.changed, self.waiting_bytes) = (before + rows, self.changed + changed_rows(response), 0);
        }
        Ok(())
    }

    /// Sends the rest, and returns how many rows all have changed.
    pub fn finish(&mut self, link: &Link) -> Result<u64> {
        self.send(link)?;
        self.sent = 0;
        Ok(std::mem::take(&mut self.changed))
    }
}

/// What a column must be for a parameter. That of a table already is, and that of a user's statement may not be.
fn type_for(column: &Column, parameter: &ParameterDescriptor) -> Column {
    let declared = types::on_the_wire(&column.name, parameter.type_id(), parameter.precision(), parameter.scale());
    let fits = match declared.ty {
        _ if column.native_in(super::ENGINE).is_some() => true,
        Type::Text => column.ty != Type::Binary,
        _ => declared.limits.finest_digits.is_some() && column.ty.has_nanoseconds(),
    };
    if fits { column.clone() } else { declared }
}

#[inline]
fn value(speller: &Speller, ty: &Type, wire: TypeId, row: usize) -> HdbValue<'static> {
    match (speller.cells.values, wire) {
        _ if speller.cells.is_null(row) => HdbValue::NULL,
        (Values::Int64(values), TypeId::BIGINT) => HdbValue::BIGINT(values[row]),
        (Values::Int64(values), TypeId::INT) => HdbValue::INT(values[row] as i32),
        (Values::Int64(values), TypeId::SMALLINT) => HdbValue::SMALLINT(values[row] as i16),
        (Values::Int64(values), TypeId::TINYINT) => HdbValue::TINYINT(values[row] as u8),
        (Values::Float64(values), TypeId::DOUBLE) => HdbValue::DOUBLE(values[row]),
        (Values::Float32(values), TypeId::REAL) => HdbValue::REAL(values[row]),
        (Values::Boolean(values), TypeId::BOOLEAN) => HdbValue::BOOLEAN(values.value(row)),
        (Values::Int128(values), TypeId::FIXED8 | TypeId::FIXED12 | TypeId::FIXED16) => {
            let scale = if let Type::Decimal { scale, .. } = ty { *scale } else { 0 };
            HdbValue::DECIMAL(BigDecimal::new(values[row].into(), scale.into()))
        }
        (Values::Bytes(blobs), _) if *ty == Type::Binary => HdbValue::BINARY(blobs.get(row).into()),
        (Values::Bytes(texts), TypeId::LONGDATE) => text(bare_moment(texts.get(row))),
        (Values::Bytes(texts), _) => text(texts.get(row).into()),
        _ => {
            let mut spelled = Vec::with_capacity(32);
            speller.write(row, &mut spelled);
            text(spelled)
        }
    }
}

#[inline]
fn text(bytes: Vec<u8>) -> HdbValue<'static> {
    // SAFETY: the bytes are a whole cell of a text array, which Arrow keeps valid, or ASCII that was just written.
    HdbValue::STRING(unsafe { String::from_utf8_unchecked(bytes) })
}

/// A time in any spelling, as UTC without a zone.
fn bare_moment(text: &[u8]) -> Vec<u8> {
    const DAY: i128 = SECONDS_PER_DAY as i128 * 1_000_000_000;
    let Some(nanos) = Moment::scan(text).and_then(|moment| moment.nanos(None)) else { return text.into() };
    let mut bare = Vec::with_capacity(32);
    write_iso(&Type::Timestamp(9), nanos.div_euclid(DAY) as i32, nanos.rem_euclid(DAY) as i64, &mut bare);
    bare[10] = b' ';
    bare
}
