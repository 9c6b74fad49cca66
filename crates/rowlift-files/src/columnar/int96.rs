//! Parquet's old INT96 timestamps, which reach further and finer than any one Arrow unit.
//!
//! The library wraps 9999-12-31 around when it reads nanoseconds, and cuts digits when it reads microseconds. So the
//! columns are read both ways first, to see which unit holds them.

use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as Physical;
use rowlift_core::values::{Cells, Values};
use rowlift_core::{Error, Result};

use super::parquet_error;
use crate::read::input::Input;

pub fn in_exact_unit(
    footer: ArrowReaderMetadata,
    input: &Input,
    in_microseconds: &OnceLock<bool>,
) -> Result<ArrowReaderMetadata> {
    let is_int96: Vec<bool> =
        footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Physical::INT96).collect();
    if !is_int96.contains(&true) {
        return Ok(footer);
    }
    let in_unit = |unit| {
        let mut leaves = is_int96.iter().copied();
        let fields: Vec<_> = footer.schema().fields().iter().map(|field| with_unit(field, unit, &mut leaves)).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(footer.metadata().clone(), options).map_err(parquet_error)
    };
    let (coarse, fine) = (in_unit(TimeUnit::Microsecond)?, in_unit(TimeUnit::Nanosecond)?);
    if in_microseconds.get().is_none() {
        let read = |footer: &ArrowReaderMetadata| {
            let mask =
                ProjectionMask::leaves(footer.parquet_schema(), (0..is_int96.len()).filter(|&leaf| is_int96[leaf]));
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input.open_file()?, footer.clone());
            builder.with_projection(mask).with_batch_size(1 << 16).build().map_err(parquet_error)
        };
        let mut needs = Needs::default();
        for (micros, nanos) in read(&coarse)?.zip(read(&fine)?) {
            micros?.columns().iter().zip(nanos?.columns()).for_each(|(micros, nanos)| needs.compare(micros, nanos));
        }
        if needs.digits && needs.range {
            return Err(Error::new("its INT96 times have both nanoseconds and years outside 1677 to 2262")
                .fix("write the file again with microseconds"));
        }
        in_microseconds.get_or_init(|| !needs.digits);
    }
    Ok(if in_microseconds.get() == Some(&true) { coarse } else { fine })
}

#[derive(Default)]
struct Needs {
    digits: bool,
    range: bool,
}

impl Needs {
    fn compare(&mut self, micros: &ArrayRef, nanos: &ArrayRef) {
        let (coarse, fine) = (Cells::of(micros), Cells::of(nanos));
        if let (Values::Int64(micros), Values::Int64(nanos)) = (coarse.values, fine.values) {
            for row in (0..micros.len()).filter(|&row| !coarse.is_null(row)) {
                self.digits |= micros[row].wrapping_mul(1000) != nanos[row];
                self.range |= micros[row].checked_mul(1000).is_none();
            }
        }
        for (micros, nanos) in micros.to_data().child_data().iter().zip(nanos.to_data().child_data()) {
            self.compare(&arrow_array::make_array(micros.clone()), &arrow_array::make_array(nanos.clone()));
        }
    }
}

/// The field with `unit` for each leaf that `is_int96` says so of, in order.
fn with_unit(field: &Field, unit: TimeUnit, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| with_unit(field, unit, is_int96)).collect())
        }
        DataType::List(item) => DataType::List(with_unit(item, unit, is_int96)),
        DataType::LargeList(item) => DataType::LargeList(with_unit(item, unit, is_int96)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(with_unit(item, unit, is_int96), *size),
        DataType::Map(entries, sorted) => DataType::Map(with_unit(entries, unit, is_int96), *sorted),
        leaf => match (is_int96.next(), leaf) {
            (Some(true), DataType::Timestamp(_, zone)) => DataType::Timestamp(unit, zone.clone()),
            _ => leaf.clone(),
        },
    };
    Arc::new(field.clone().with_data_type(data_type))
}
