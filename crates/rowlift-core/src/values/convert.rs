use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::DataType;

use super::json::JsonSpeller;
use super::time::Notation;
use super::{Builder, Speller, Values, limits};
use crate::{Column, Misfit, Result, Type};

/// Turns a source's column into a target's, exactly or not at all.
///
/// Between unlike types a value goes through its text, so each pair follows the same rules as a CSV cell.
#[derive(Clone, Debug)]
pub struct Conversion {
    from: Type,
    to: Column,
}

impl Conversion {
    pub fn new(from: &Type, to: &Column) -> Self {
        Self { from: from.clone(), to: to.clone() }
    }

    pub fn target(&self) -> &Column {
        &self.to
    }

    /// Converts the column at `position` of a batch. Each cell that does not fit adds a misfit.
    pub fn apply(&self, array: &ArrayRef, position: usize, misfits: &mut Vec<Misfit>) -> Result<ArrayRef> {
        let converted = if self.from == self.to.ty {
            array.clone()
        } else if self.keeps_storage(array) {
            relabel(array, self.to.ty.storage())?
        } else {
            self.cell_by_cell(array, position, misfits)?
        };
        limits::check(&converted, &self.to, position, misfits);
        Ok(converted)
    }

    /// Whether the stored values are already right for the new type.
    fn keeps_storage(&self, array: &ArrayRef) -> bool {
        let (from, to) = (&self.from, &self.to.ty);
        let values = super::Cells::of(array).values;
        match (from, to, values) {
            (Type::Integer { .. }, Type::Integer { .. }, Values::Int64(values)) => {
                let (low, high) = to.integer_range().unwrap_or_default();
                let (least, most) = values.iter().fold((0, 0), |(least, most), &v| (v.min(least), v.max(most)));
                low <= least as i128 && most as i128 <= high
            }
            (Type::Decimal { scale: from, .. }, &Type::Decimal { precision, scale }, Values::Int128(values)) => {
                *from == scale
                    && precision <= Type::DECIMAL128_DIGITS
                    && values.iter().all(|value| value.unsigned_abs() < 10u128.pow(precision as u32))
            }
            (
                Type::Timestamp(had) | Type::Instant(had),
                Type::Timestamp(has) | Type::Instant(has),
                Values::Int64(ticks),
            )
            | (Type::Time(had), Type::Time(has) | Type::Duration(has), Values::Int64(ticks))
            | (Type::Duration(had), Type::Duration(has), Values::Int64(ticks)) => {
                let step = to.ticks_per_second() / 10i64.pow(*has as u32);
                from.has_nanoseconds() == to.has_nanoseconds() && (had <= has || ticks.iter().all(|t| t % step == 0))
            }
            (Type::Decimal { .. }, Type::Numeric, Values::Bytes(_)) => true,
            (_, Type::Text, Values::Bytes(_)) => *from != Type::Binary,
            _ => false,
        }
    }

    fn cell_by_cell(&self, array: &ArrayRef, position: usize, misfits: &mut Vec<Misfit>) -> Result<ArrayRef> {
        let speller = Speller::new(array, &self.from, Notation::ISO);
        let as_json = JsonSpeller::new(array, &self.from);
        let mut builder = Builder::new(&self.to.ty, array.len());
        let mut text = Vec::new();
        let nanos_per_tick = 1_000_000_000 / self.to.ty.ticks_per_second();
        let coarser_time = self.from.has_nanoseconds() && self.from.with_second_digits(6) == self.to.ty;
        for row in 0..array.len() {
            match (speller.cells.values, &self.to.ty) {
                _ if speller.cells.is_null(row) => builder.push_null(),
                (Values::Int64(nanos), _) if coarser_time && nanos[row] % nanos_per_tick == 0 => {
                    builder.push_i64(nanos[row] / nanos_per_tick)
                }
                (Values::Bytes(texts), Type::Binary) => builder.push_bytes(texts.get(row)),
                (Values::Bytes(blobs), Type::Uuid) if self.from == Type::Binary && blobs.get(row).len() == 16 => {
                    builder.push_uuid(blobs.get(row).try_into().expect("the length was checked"))
                }
                (Values::Float64(values), Type::Float32) if values[row] as f32 as f64 == values[row] => {
                    builder.push_f32(values[row] as f32)
                }
                (_, Type::Json) if self.from != Type::Text => builder.push_written(|out| as_json.write(row, out)),
                _ => {
                    text.clear();
                    speller.write(row, &mut text);
                    if let Err(cause) = builder.push_text(&text) {
                        misfits.push(Misfit::cell(row, position, &text, cause));
                        builder.push_null();
                    }
                }
            }
        }
        builder.finish()
    }
}

fn relabel(array: &ArrayRef, storage: DataType) -> Result<ArrayRef> {
    if *array.data_type() == storage {
        return Ok(array.clone());
    }
    Ok(make_array(array.to_data().into_builder().data_type(storage).build()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::Unfit;

    fn convert(text: &str, from: &str, to: &str) -> Result<String, Unfit> {
        let (from, to): (Type, Type) = (from.parse().unwrap(), to.parse().unwrap());
        let mut builder = Builder::new(&from, 1);
        builder.push_text(text.as_bytes()).unwrap();
        let mut misfits = Vec::new();
        let conversion = Conversion::new(&from, &Column::new("c", to.clone()));
        let array = conversion.apply(&builder.finish().unwrap(), 0, &mut misfits).unwrap();
        assert_eq!(*array.data_type(), to.storage());
        misfits.pop().map_or_else(|| Ok(Speller::new(&array, &to, Notation::ISO).to_text(0).unwrap()), |m| Err(m.cause))
    }

    #[test]
    fn values_that_fit_arrive_unchanged() {
        for (text, from, to, expected) in [
            ("200", "int64", "uint8", "200"),
            ("18000000000000000001", "uint64", "decimal(20,0)", "18000000000000000001"),
            ("3.0", "double", "int16", "3"),
            ("0.1", "double", "decimal(5,2)", "0.10"),
            ("1.1", "float", "double", "1.1"),
            ("1e3", "numeric", "decimal(50,2)", "1000.00"),
            ("true", "boolean", "int8", "1"),
            ("2024-01-02", "date", "timestamp", "2024-01-02T00:00:00"),
            ("2024-01-02T03:04:05.5+01:00", "timestamptz(9)", "timestamptz", "2024-01-02T02:04:05.5Z"),
            ("infinity", "timestamp", "date", "infinity"),
            ("-100:30:00.25", "duration", "text", "-100:30:00.25"),
            ("2024-01-02", "date", "json", "\"2024-01-02\""),
        ] {
            assert_eq!(convert(text, from, to).as_deref(), Ok(expected), "{text} from {from} to {to}");
        }
    }

    #[test]
    fn values_that_would_change_are_refused() {
        for (text, from, to, expected) in [
            ("128", "int64", "int8", Unfit::OutOfRange),
            ("-1", "int64", "uint64", Unfit::OutOfRange),
            ("9007199254740993", "int64", "double", Unfit::TooPrecise),
            ("2.5", "double", "int64", Unfit::TooPrecise),
            ("NaN", "double", "decimal(9,2)", Unfit::NotFinite),
            ("-12.349", "decimal(9,3)", "decimal(5,2)", Unfit::TooPrecise),
            ("5", "int8", "boolean", Unfit::NotOfType),
            ("2024-01-02 03:04:05.5", "timestamp", "timestamp(0)", Unfit::TooPrecise),
            ("2024-01-02 03:04:05", "timestamp", "date", Unfit::TooPrecise),
            ("9999-01-01 00:00:00", "timestamp", "timestamp(9)", Unfit::OutOfRange),
            ("{oops", "text", "json", Unfit::NotOfType),
        ] {
            assert_eq!(convert(text, from, to), Err(expected), "{text} from {from} to {to}");
        }
    }
}
