//! Maps Arrow's many types to Rowlift's few, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeBinaryArray, RecordBatch, make_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use rowlift_core::values::{Builder, uuid};
use rowlift_core::{Batch, Column, Error, Limits, Result, Type};

const JSON: &str = "arrow.json";
const UUID: &str = "arrow.uuid";
/// Marks text that holds numbers too varied for any decimal type.
const NUMERIC: &str = "rowlift.numeric";
pub const DECIMAL256_DIGITS: u16 = 76;

pub fn type_of(field: &Field) -> Type {
    match (field.extension_type_name(), plain_type(field.data_type())) {
        (Some(JSON), Type::Text) => Type::Json,
        (Some(NUMERIC), Type::Text) => Type::Numeric,
        (Some(UUID), Type::Binary) if *field.data_type() == DataType::FixedSizeBinary(16) => Type::Uuid,
        (_, ty) => ty,
    }
}

fn plain_type(data_type: &DataType) -> Type {
    use DataType::*;
    let digits = |unit: &TimeUnit| 3 * *unit as u8;
    match data_type {
        Boolean => Type::Boolean,
        _ if data_type.is_integer() => Type::Integer {
            bits: data_type.primitive_width().unwrap_or(8) as u8 * 8,
            signed: data_type.is_signed_integer(),
        },
        Float16 | Float32 => Type::Float32,
        Float64 => Type::Float64,
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)) => {
            u16::try_from(scale).map_or(Type::Numeric, |scale| Type::Decimal { precision: precision.into(), scale })
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::Binary,
        Date32 | Date64 => Type::Date,
        Time32(unit) | Time64(unit) => Type::Time(digits(unit)),
        Timestamp(unit, None) => Type::Timestamp(digits(unit)),
        Timestamp(unit, Some(_)) => Type::Instant(digits(unit)),
        Duration(unit) => Type::Duration(digits(unit)),
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => type_of(values),
        _ if data_type.is_nested() => Type::Nested(data_type.clone()),
        _ => Type::Text,
    }
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// An instant is the same in every zone, so only its label changes.
fn in_utc(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            let relabelled = array.to_data().into_builder().data_type(DataType::Timestamp(*unit, Some("UTC".into())));
            Ok(make_array(relabelled.build()?))
        }
        DataType::Dictionary(_, values) => in_utc(&cast(array, values)?),
        _ => Ok(array.clone()),
    }
}

/// Brings an array whose field has this type into the type's storage.
pub fn into_storage(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    match (ty, array.as_fixed_size_binary_opt()) {
        (Type::Uuid, Some(ids)) => {
            let mut builder = Builder::new(ty, ids.len());
            for id in ids {
                match id.and_then(<[u8]>::first_chunk) {
                    Some(bytes) => builder.push_uuid(bytes),
                    None => builder.push_null(),
                }
            }
            builder.finish()
        }
        (Type::Nested(_), _) => Ok(array.clone()),
        _ => cast(&in_utc(array)?, &ty.storage()),
    }
}

/// The column that a file keeps for a source's column, with what other readers of the file would misread.
pub fn stored_column(source: &Column) -> Column {
    let ty = match source.ty {
        Type::Decimal { precision, .. } if precision > DECIMAL256_DIGITS => Type::Numeric,
        // Parquet has no unit for whole seconds, and few readers know any but microseconds and nanoseconds.
        ref ty => ty.with_second_digits(if ty.has_nanoseconds() { 9 } else { 6 }),
    };
    let limits = Limits { no_infinity: ty.has_date(), ..Limits::default() };
    Column { limits, ..Column::new(&source.name, ty) }
}

pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let field = |column: &Column| {
        use DataType::*;
        let (data_type, extension) = match column.ty {
            Type::Integer { bits, signed } => {
                let widths = if signed { [Int8, Int16, Int32, Int64] } else { [UInt8, UInt16, UInt32, UInt64] };
                (widths[(bits / 8).ilog2() as usize].clone(), None)
            }
            Type::Decimal { precision, scale } if precision > Type::DECIMAL128_DIGITS => {
                (Decimal256(precision as u8, scale as i8), None)
            }
            Type::Json => (Utf8, Some(JSON)),
            Type::Numeric => (Utf8, Some(NUMERIC)),
            Type::Uuid => (FixedSizeBinary(16), Some(UUID)),
            _ => (column.ty.storage(), None),
        };
        let mut metadata: HashMap<String, String> = HashMap::new();
        metadata.extend(extension.map(|name| (EXTENSION_TYPE_NAME_KEY.into(), name.into())));
        metadata.extend(
            extension.filter(|&name| name == JSON).map(|_| (EXTENSION_TYPE_METADATA_KEY.into(), String::new())),
        );
        Field::new(&column.name, data_type, true).with_metadata(metadata)
    };
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

/// The batch under a schema that [`schema_of`] made.
pub fn arrow_file_batch(batch: &Batch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns.iter().zip(schema.fields()).map(|(array, field)| out_of_storage(array, field));
    Batch::new(columns.collect::<Result<_>>()?, batch.rows, Default::default()).to_arrow(schema)
}

/// Brings an array from its storage into the type of a field that [`schema_of`] made.
pub fn out_of_storage(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    match (field.data_type(), array.as_string_opt::<i32>()) {
        (DataType::FixedSizeBinary(_), Some(texts)) => {
            let ids = texts.iter().map(|text| text.and_then(|text| uuid(text.as_bytes())));
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids, 16)?))
        }
        (data_type, _) if data_type == array.data_type() => Ok(array.clone()),
        (data_type, _) => cast(array, data_type).map_err(|error: Error| error.at(field.name())),
    }
}
