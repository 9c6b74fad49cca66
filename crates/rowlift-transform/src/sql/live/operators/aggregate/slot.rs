//! What a group keeps for one aggregate function.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type};
use arrow_array::{ArrayRef, Decimal128Array, Decimal256Array, Float64Array, Int64Array};
use arrow_schema::DataType;
use datafusion::arrow::datatypes::i256;
use rowlift_core::Error;

use super::floats::{Moments, Statistic};
use crate::sql::live::circuit::{Outcome, conformed};
use crate::sql::live::encoding::Codec;

/// How a function is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Count,
    Sum,
    Float(Statistic),
    /// The first of the group's values in an order.
    Extreme,
    /// The engine works it out from the group's rows.
    Gathered,
}

/// A function uses the fields that its kind needs.
#[derive(Clone, Default)]
pub struct Slot {
    count: i64,
    sum: i256,
    moments: Option<Box<Moments>>,
    /// The encoded result, or nothing for NULL. Within a transaction an extreme's is only a bound.
    pub value: Vec<u8>,
}

pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    bytes.split_off(..N).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

pub fn take_integer(bytes: &mut &[u8]) -> i64 {
    i64::from_le_bytes(take_array(bytes))
}

pub fn take_bytes<'b>(bytes: &mut &'b [u8]) -> &'b [u8] {
    let length = u32::from_le_bytes(take_array(bytes)) as usize;
    bytes.split_off(..length).unwrap_or_default()
}

impl Kind {
    pub fn sums_exactly(ty: &DataType) -> bool {
        matches!(ty, DataType::Int64 | DataType::Duration(_) | DataType::Decimal128(..) | DataType::Decimal256(..))
    }

    /// No bytes give the slot of an empty group.
    pub fn read(self, bytes: &mut &[u8]) -> Slot {
        let mut slot = Slot::default();
        match self {
            Kind::Count => slot.count = take_integer(bytes),
            Kind::Sum => (slot.count, slot.sum) = (take_integer(bytes), i256::from_le_bytes(take_array(bytes))),
            Kind::Float(_) => slot.moments = Some(Box::new(Moments::read(bytes))),
            Kind::Extreme | Kind::Gathered => slot.value = take_bytes(bytes).into(),
        }
        slot
    }

    pub fn write(self, slot: &Slot, out: &mut Vec<u8>) {
        match self {
            Kind::Count => out.extend(slot.count.to_le_bytes()),
            Kind::Sum => out.extend(slot.count.to_le_bytes().into_iter().chain(slot.sum.to_le_bytes())),
            Kind::Float(_) => slot.moments.iter().for_each(|moments| moments.write(out)),
            Kind::Extreme | Kind::Gathered => put_bytes(&slot.value, out),
        }
    }

    /// Adds the values of some rows, each given with its weight, to the slots of their groups.
    pub fn add(
        self,
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, i64)> + Clone,
        group_of: impl Fn(usize) -> usize,
        slots: &mut [Slot],
    ) -> Outcome {
        let mut sum = |value: &dyn Fn(usize) -> i256| {
            for (row, weight) in rows.clone() {
                let slot = &mut slots[group_of(row)];
                slot.count += weight;
                slot.sum = match weight {
                    1 => slot.sum.wrapping_add(value(row)),
                    -1 => slot.sum.wrapping_sub(value(row)),
                    _ => slot.sum.wrapping_add(value(row).wrapping_mul(weight.into())),
                };
            }
        };
        match (self, values.data_type()) {
            (Kind::Sum, DataType::Decimal128(..)) => {
                let values = values.as_primitive::<Decimal128Type>();
                sum(&|row| i256::from_i128(values.value(row)))
            }
            (Kind::Sum, DataType::Decimal256(..)) => sum(&|row| values.as_primitive::<Decimal256Type>().value(row)),
            (Kind::Sum, _) => {
                let values = conformed(values, &DataType::Int64)?;
                sum(&|row| values.as_primitive::<Int64Type>().value(row).into())
            }
            (Kind::Float(statistic), _) => {
                let values = values.as_primitive::<Float64Type>();
                for (row, weight) in rows {
                    slots[group_of(row)].moments.get_or_insert_default().add(values.value(row), weight, statistic);
                }
            }
            _ => rows.for_each(|(row, weight)| slots[group_of(row)].count += weight),
        }
        Ok(())
    }

    /// `codec` is that of a slot's value.
    pub fn results(self, slots: &[Slot], ty: &DataType, codec: &Codec) -> Outcome<ArrayRef> {
        let sums = slots.iter().map(|slot| (slot.count > 0).then_some(slot.sum));
        let too_large = || Error::new("--sql: a sum has more digits than its type holds");
        let narrow = sums.clone().map(|sum| sum.map(|sum| sum.to_i128().ok_or_else(too_large)).transpose());
        Ok(match (self, ty) {
            (Kind::Count, _) => Arc::new(slots.iter().map(|slot| slot.count).collect::<Int64Array>()),
            (Kind::Sum, DataType::Decimal256(..)) => {
                Arc::new(sums.collect::<Decimal256Array>().with_data_type(ty.clone()))
            }
            (Kind::Sum, DataType::Decimal128(..)) => {
                Arc::new(narrow.collect::<Result<Decimal128Array, _>>()?.with_data_type(ty.clone()))
            }
            (Kind::Sum, _) => {
                let integer = |sum: Option<i128>| sum.map(i64::try_from).transpose().map_err(|_| too_large());
                let sums: ArrayRef = Arc::new(narrow.map(|sum| integer(sum?)).collect::<Result<Int64Array, _>>()?);
                conformed(&sums, ty)?
            }
            (Kind::Float(statistic), _) => {
                Arc::new(slots.iter().map(|slot| slot.moments.as_ref()?.result(statistic)).collect::<Float64Array>())
            }
            (Kind::Extreme | Kind::Gathered, _) => {
                let null = codec.encode(&codec.nulls(1))?;
                codec
                    .decode(slots.iter().map(|slot| if slot.value.is_empty() { null.get(0) } else { &slot.value }))?
                    .remove(0)
            }
        })
    }
}
