//! Turns the driver's arrays into Rowlift's.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;
use rowlift_core::values::time::{Moment, SECONDS_PER_DAY};
use rowlift_core::values::{Builder, Conversion, Unfit, json};
use rowlift_core::{Batch, Column, Error, Misfit, Places, Result, Type};

use super::types;
use crate::session::TextRow;
use crate::streamed::push_moment;

/// The array in the storage of the type that it has by itself.
fn typed(array: &ArrayRef) -> Result<(ArrayRef, Type)> {
    let ty = match *array.data_type() {
        DataType::Boolean => Type::Boolean,
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => Type::INT64,
        DataType::Decimal128(precision, scale @ 0..) => {
            Type::Decimal { precision: precision.into(), scale: scale as u16 }
        }
        DataType::Float64 => Type::Float64,
        DataType::Utf8 | DataType::Null => Type::Text,
        DataType::Binary => Type::Binary,
        DataType::Date32 => Type::Date,
        DataType::Time32(_) | DataType::Time64(_) => Type::Time(9),
        DataType::Timestamp(_, None) => Type::Timestamp(6),
        DataType::Timestamp(_, Some(_)) => Type::Instant(6),
        ref other => return Err(Error::new(format!("the driver sent values of the unknown type {other}"))),
    };
    Ok((cast_with_options(array, &ty.storage(), &CastOptions { safe: false, ..CastOptions::default() })?, ty))
}

pub fn text_rows(batch: &RecordBatch) -> Result<Vec<TextRow>> {
    let typed = batch.columns().iter().map(|array| typed(array).map(|(array, ty)| (array, Column::new("", ty))));
    let (arrays, columns): (_, Vec<_>) = typed.collect::<Result<_>>()?;
    Ok(Batch::new(arrays, batch.num_rows(), Places::default()).to_text(&columns))
}

/// Converts the column at `position` of a result to the column's type.
pub fn array(raw: &ArrayRef, column: &Column, position: usize, misfits: &mut Vec<Misfit>) -> Result<ArrayRef> {
    let (mut array, from) = typed(raw)?;
    match (&from, &column.ty) {
        (Type::Decimal { scale: 0, .. }, &Type::INT64) => {
            if let Ok(integers) = array.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(i64::try_from) {
                return Ok(Arc::new(integers));
            }
        }
        // Snowflake indents JSON over many lines.
        (Type::Text, Type::Json) => {
            let compact = |text: &[u8], builder: &mut Builder| {
                builder.push_written(|out| json::write_compact(text, out));
                Ok(())
            };
            array = respelled(&array, position, misfits, compact)?;
        }
        (Type::Text, Type::Text) if types::is_timestamp(column) => return iso_times(&array, column, position, misfits),
        _ => {}
    }
    Conversion::new(&from, &Column::new("", column.ty.clone())).apply(&array, position, misfits)
}

/// The texts of a timestamp column in ISO form, and in UTC if they are instants.
pub fn iso_times(texts: &ArrayRef, column: &Column, position: usize, misfits: &mut Vec<Misfit>) -> Result<ArrayRef> {
    const NANOS_PER_DAY: i128 = SECONDS_PER_DAY as i128 * 1_000_000_000;
    let own = if types::family(column) == "TIMESTAMP_NTZ" { Type::Timestamp(9) } else { Type::Instant(9) };
    respelled(texts, position, misfits, |text, builder| {
        let moment = Moment::scan(text).ok_or(Unfit::NotOfType)?;
        if own == Type::Timestamp(9) && moment.offset.is_some_and(|offset| offset != 0) {
            return Err(Unfit::HasOffset);
        }
        let nanos = moment.nanos(None).ok_or(Unfit::NotOfType)?;
        push_moment(builder, &own, nanos.div_euclid(NANOS_PER_DAY) as i32, nanos.rem_euclid(NANOS_PER_DAY) as i64)
    })
}

fn respelled(
    texts: &ArrayRef,
    position: usize,
    misfits: &mut Vec<Misfit>,
    push: impl Fn(&[u8], &mut Builder) -> Result<(), Unfit>,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(&Type::Text, texts.len());
    for (row, text) in texts.as_string::<i32>().iter().enumerate() {
        let Some(text) = text.map(str::as_bytes) else {
            builder.push_null();
            continue;
        };
        if let Err(cause) = push(text, &mut builder) {
            misfits.push(Misfit::cell(row, position, text, cause));
            builder.push_null();
        }
    }
    builder.finish()
}
