//! Rows in the forms that Snowflake takes unchanged: Parquet columns, and bound parameters.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Builder, Speller, Unfit, Values};
use rowlift_core::{Batch, Column, Error, ErrorKind, Misfit, Result, Type};

use super::{decode, types};

/// Parquet has no one unit for both nanoseconds and the year 9999, and how Snowflake reads its times and decimals
/// depends on the file format's options. Their text has one reading.
pub fn stays_binary_in_file(ty: &Type) -> bool {
    matches!(ty, Type::Boolean | Type::Integer { signed: true, .. } | Type::Float64 | Type::Binary)
}

/// What `COPY` selects from a file for the column at `position`.
pub fn selector(position: usize, column: &Column) -> String {
    match types::family(column) {
        _ if !stays_binary_in_file(&column.ty) => types::from_text(column, &format!("$1:c{position}::VARCHAR")),
        "BINARY" => format!("$1:c{position}::BINARY"),
        _ => format!("$1:c{position}::{}", column.type_name()),
    }
}

/// The rows with every type as text that does not stay binary. A row that the server would change gives
/// [`ErrorKind::Refused`] with its position in the batch.
pub fn rows(columns: &[Column], batch: &Batch, stays_binary: fn(&Type) -> bool) -> Result<RecordBatch> {
    let mut misfits = Vec::new();
    let encode = |(position, (column, array)): (usize, (&Column, &ArrayRef))| match column.ty {
        Type::Text if types::is_timestamp(column) => decode::iso_times(array, column, position, &mut misfits),
        Type::Json => {
            misfits.extend(wrong_shape(array, column, position));
            Ok(array.clone())
        }
        _ if stays_binary(&column.ty) => Ok(array.clone()),
        _ => as_text(array, &column.ty),
    };
    let arrays: Vec<_> = columns.iter().zip(&batch.columns).enumerate().map(encode).collect::<Result<_>>()?;
    let Some(Misfit { row, cell: Some((position, value)), cause }) = misfits.into_iter().next() else {
        let named = arrays.into_iter().enumerate().map(|(position, array)| (format!("c{position}"), array, true));
        return Ok(RecordBatch::try_from_iter_with_nullable(named)?);
    };
    let (column, shown) = (&columns[position], &value[..value.floor_char_boundary(80)]);
    let message = format!("column {}: {shown} {}", column.name, cause.reason(&column.type_name()));
    Err(Error::of(ErrorKind::Refused { row: Some(row as u64) }, message).fix("correct the value, or the column's type"))
}

/// A cast would wrap other JSON in an array, or turn it into NULL.
fn wrong_shape(texts: &ArrayRef, column: &Column, position: usize) -> Option<Misfit> {
    let opening = match types::family(column) {
        "OBJECT" => '{',
        "ARRAY" => '[',
        _ => return None,
    };
    texts.as_string::<i32>().iter().enumerate().find_map(|(row, text)| {
        let text = text.filter(|text| !text.trim_start().starts_with(opening))?;
        Some(Misfit::cell(row, position, text.as_bytes(), Unfit::NotOfType))
    })
}

fn as_text(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let speller = Speller::new(array, ty, Notation::SQL);
    if speller.texts().is_some() {
        return Ok(array.clone());
    }
    let mut builder = Builder::new(&Type::Text, array.len());
    for row in 0..array.len() {
        match speller.cells.values {
            _ if speller.cells.is_null(row) => builder.push_null(),
            Values::Bytes(blobs) => builder.push_written(|out| Speller::write_hex(blobs.get(row), out)),
            _ => builder.push_written(|out| speller.write(row, out)),
        }
    }
    builder.finish()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::StringArray;

    use super::*;

    fn encoded(declaration: &str, ty: Type, text: &str) -> Result<String> {
        let batch = Batch::new(vec![Arc::new(StringArray::from(vec![text]))], 1, Default::default());
        let rows = rows(&[Column { ty, ..types::column("c", declaration) }], &batch, stays_binary_in_file)?;
        Ok(rows.column(0).as_string::<i32>().value(0).into())
    }

    #[test]
    fn times_keep_their_nanoseconds_in_any_year_and_lose_no_offset() {
        let time = "9999-12-31 23:59:59.123456789+01:00";
        assert_eq!(encoded("TIMESTAMP_LTZ(9)", Type::Text, time).unwrap(), "9999-12-31T22:59:59.123456789Z");
        assert!(encoded("TIMESTAMP_NTZ(9)", Type::Text, time).is_err());
    }

    #[test]
    fn an_array_column_takes_only_arrays() {
        assert!(encoded("ARRAY", Type::Json, " [1]").is_ok());
        assert_eq!(encoded("ARRAY", Type::Json, "1").unwrap_err().kind(), ErrorKind::Refused { row: Some(0) });
    }
}
