//! Lets the cells of two columns of unlike types stand in one.

use arrow_array::ArrayRef;
use rowlift_core::values::json::JsonSpeller;
use rowlift_core::values::{Builder, Conversion};
use rowlift_core::{Column, Delivery, Error, Result, Type};

/// A type that holds the values of both, and writes each as its own type would.
pub fn common_type(delivery: Delivery, a: &Type, b: &Type) -> Type {
    match delivery {
        _ if a == b => a.clone(),
        Delivery::Json => Type::Json,
        Delivery::Typed | Delivery::Nested if a.is_number() && b.is_number() => Type::Numeric,
        _ => Type::Text,
    }
}

/// Fails if a value would change.
pub fn retype(array: &ArrayRef, from: &Type, to: &Column) -> Result<ArrayRef> {
    if *from == to.ty {
        return Ok(array.clone());
    }
    if matches!(from, Type::Nested(_)) {
        return retype(&rowlift_files::to_json(array)?, &Type::Json, to);
    }
    if to.ty == Type::Json {
        let (speller, mut builder) = (JsonSpeller::new(array, from), Builder::new(&to.ty, array.len()));
        for row in 0..array.len() {
            if array.is_null(row) { builder.push_null() } else { builder.push_written(|out| speller.write(row, out)) }
        }
        return builder.finish();
    }
    let mut misfits = Vec::new();
    let converted = Conversion::new(from, to).apply(array, 0, &mut misfits)?;
    match misfits.into_iter().next() {
        Some(misfit) => {
            let (_, value) = misfit.cell.unwrap_or_default();
            Err(Error::new(format!("{value:?} {}", misfit.cause.reason(&to.type_name())))
                .at(format_args!("column {}", to.name))
                .fix(misfit.cause.fix(&to.name)))
        }
        None => Ok(converted),
    }
}
