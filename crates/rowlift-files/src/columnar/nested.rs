//! Lists, structs and maps as JSON, for targets that have no nested types.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field};
use rowlift_core::values::Builder;
use rowlift_core::values::json::{JsonSpeller, write_string};
use rowlift_core::{Error, Result, Type};

use super::arrow_types::{into_storage, type_of};

/// A child's array in a form that [`JsonSpeller`] takes.
fn flattened(array: &ArrayRef, field: &Field) -> Result<(ArrayRef, Type)> {
    match type_of(field) {
        Type::Nested(_) => Ok((to_json(array)?, Type::Json)),
        ty => Ok((into_storage(array, &ty)?, ty)),
    }
}

pub fn to_json(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Struct(fields) => {
            let children = array.as_struct().columns().iter().zip(fields).map(|(child, field)| flattened(child, field));
            let children = children.collect::<Result<Vec<_>>>()?;
            let spellers: Vec<_> = children.iter().map(|(child, ty)| JsonSpeller::new(child, ty)).collect();
            containers(
                array,
                *b"{}",
                |_| 0..fields.len(),
                |row, member, out| {
                    write_string(fields[member].name().as_bytes(), out);
                    out.push(b':');
                    spellers[member].write(row, out);
                },
            )
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (range, offsets) = used_range(map.value_offsets());
            let (key_field, value_field) = map.entries_fields();
            let (keys, key_type) = flattened(&map.keys().slice(range.start, range.len()), key_field)?;
            let (values, value_type) = flattened(&map.values().slice(range.start, range.len()), value_field)?;
            let (keys, values) = (JsonSpeller::new(&keys, &key_type), JsonSpeller::new(&values, &value_type));
            containers(array, *b"{}", offsets, |_, entry, out| {
                let start = out.len();
                keys.write(entry, out);
                if out[start] != b'"' {
                    write_string(&out.split_off(start), out);
                }
                out.push(b':');
                values.write(entry, out);
            })
        }
        DataType::List(field) => {
            let list = array.as_list::<i32>();
            let (range, offsets) = used_range(list.value_offsets());
            let (items, ty) = flattened(&list.values().slice(range.start, range.len()), field)?;
            let items = JsonSpeller::new(&items, &ty);
            containers(array, *b"[]", offsets, |_, item, out| items.write(item, out))
        }
        DataType::LargeList(field)
        | DataType::FixedSizeList(field, _)
        | DataType::ListView(field)
        | DataType::LargeListView(field) => to_json(&arrow_cast::cast(array, &DataType::List(field.clone()))?),
        DataType::Dictionary(_, values) => to_json(&arrow_cast::cast(array, values)?),
        other => Err(Error::new(format!("the type {other} has no JSON form")).fix("write to Arrow, which keeps it")),
    }
}

/// The children that a sliced array uses, and each row's range within those.
fn used_range(offsets: &[i32]) -> (std::ops::Range<usize>, impl Fn(usize) -> std::ops::Range<usize>) {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    (first as usize..last as usize, move |row| (offsets[row] - first) as usize..(offsets[row + 1] - first) as usize)
}

fn containers(
    array: &dyn Array,
    [opening, closing]: [u8; 2],
    members: impl Fn(usize) -> std::ops::Range<usize>,
    write_member: impl Fn(usize, usize, &mut Vec<u8>),
) -> Result<ArrayRef> {
    let mut builder = Builder::new(&Type::Json, array.len());
    for row in 0..array.len() {
        if array.is_null(row) {
            builder.push_null();
            continue;
        }
        builder.push_written(|out| {
            out.push(opening);
            for (index, member) in members(row).enumerate() {
                out.extend((index > 0).then_some(b','));
                write_member(row, member, out);
            }
            out.push(closing);
        });
    }
    builder.finish()
}
