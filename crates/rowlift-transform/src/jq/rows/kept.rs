//! Gives a column that has passed through JSON its old type again, where its values allow that.

use arrow_array::{Array, ArrayRef};
use jiter::Jiter;
use rowlift_core::values::{Builder, Cells, Conversion, Values};
use rowlift_core::{Column, Type};

/// `json` holds each cell as JSON text. There is no result if any cell is not a value of the column.
pub fn restore(json: &ArrayRef, column: &Column) -> Option<ArrayRef> {
    let cells = Cells::of(json);
    let Values::Bytes(texts) = cells.values else { return None };
    let mut builder = Builder::new(&column.ty, json.len());
    for row in 0..json.len() {
        if cells.is_null(row) {
            builder.push_null();
        } else {
            push(texts.get(row), &column.ty, &mut builder)?;
        }
    }
    let mut misfits = Vec::new();
    let restored = Conversion::new(&column.ty, column).apply(&builder.finish().ok()?, 0, &mut misfits).ok()?;
    misfits.is_empty().then_some(restored)
}

/// A value must also be of the kind that the type is written as: a number that `tostring` made text stays text.
fn push(json: &[u8], ty: &Type, builder: &mut Builder) -> Option<()> {
    match (json, ty) {
        (_, Type::Json) => builder.push_bytes(json),
        ([b'"', ..], _) => {
            let mut parser = Jiter::new(json);
            let text = parser.next_str().ok()?.as_bytes();
            is_spelled_as(text, ty).then(|| builder.push_text(text).ok())??
        }
        (b"true" | b"false", Type::Boolean) => builder.push_bool(json == b"true"),
        ([b'0'..=b'9' | b'-', ..], _) if ty.is_number() => builder.push_text(json).ok()?,
        _ => return None,
    }
    Some(())
}

fn is_spelled_as(text: &[u8], ty: &Type) -> bool {
    match ty {
        Type::Text => true,
        Type::Boolean => false,
        Type::Binary => text.strip_prefix(b"\\x").is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)),
        _ if ty.is_number() => matches!(text, b"NaN" | b"Infinity" | b"-Infinity"),
        // A date that the script has put in another order is meant to stay so.
        _ if ty.has_date() => !text.iter().take(8).any(|byte| b"/.".contains(byte)) && text.get(2) != Some(&b'-'),
        _ => true,
    }
}
