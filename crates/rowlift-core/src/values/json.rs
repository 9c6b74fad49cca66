//! Values as JSON text.

use arrow_array::Array;

use super::time::Notation;
use super::{Speller, Texts, Values, any_byte, append_escaped, append_start};
use crate::Type;

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Appends UTF-8 text as a JSON string.
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    let escape = |byte: u8, out: &mut Vec<u8>| {
        let letter = match byte {
            b'"' | b'\\' => byte,
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            _ => return out.extend(format!("\\u{byte:04x}").bytes()),
        };
        append_start(&[b'\\', letter], 2, out);
    };
    out.push(b'"');
    append_escaped(text, needs_escape, escape, out);
    out.push(b'"');
}

/// Tells, for each byte of valid JSON in turn, whether it is inside a string.
fn string_tracker() -> impl FnMut(u8) -> bool {
    let (mut in_string, mut escaped) = (false, false);
    move |byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string
    }
}

/// Appends valid JSON without the white space between its tokens, so that it stays on one line.
pub fn write_compact(json: &[u8], out: &mut Vec<u8>) {
    if !any_byte(json, |byte| byte <= b' ') {
        return out.extend_from_slice(json);
    }
    let mut in_string = string_tracker();
    out.extend(json.iter().filter(|&&byte| in_string(byte) || !byte.is_ascii_whitespace()));
}

/// The numbers in valid JSON.
pub fn numbers(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut in_string = string_tracker();
    let tokens = json.split(move |&byte| in_string(byte) || !(byte.is_ascii_digit() || b"+-.eE".contains(&byte)));
    tokens.filter(|token| token.last().is_some_and(u8::is_ascii_digit))
}

/// Writes the cells of one column as JSON values.
pub struct JsonSpeller<'a> {
    speller: Speller<'a>,
    form: Form<'a>,
}

enum Form<'a> {
    Bare,
    /// Bare unless it is NaN or infinite, for which JSON has only strings.
    Number,
    /// A string in which nothing needs escaping.
    Quoted,
    Escaped(Texts<'a>),
    Json(Texts<'a>),
    Hex(Texts<'a>),
}

impl<'a> JsonSpeller<'a> {
    pub fn new(array: &'a dyn Array, ty: &Type) -> Self {
        let speller = Speller::new(array, ty, Notation::ISO);
        let form = match (ty, speller.cells.values) {
            (Type::Boolean | Type::Integer { .. } | Type::Decimal { .. }, _) => Form::Bare,
            (Type::Float32 | Type::Float64 | Type::Numeric, _) => Form::Number,
            (Type::Json, Values::Bytes(texts)) => Form::Json(texts),
            (Type::Binary, Values::Bytes(blobs)) => Form::Hex(blobs),
            (_, Values::Bytes(texts)) if any_byte(texts.all(), needs_escape) => Form::Escaped(texts),
            _ => Form::Quoted,
        };
        Self { speller, form }
    }

    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.speller.cells.is_null(row) {
            return out.extend_from_slice(b"null");
        }
        match &self.form {
            Form::Bare => self.speller.write(row, out),
            Form::Number => {
                let start = out.len();
                self.speller.write(row, out);
                if !out.last().is_some_and(u8::is_ascii_digit) {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            }
            Form::Quoted => {
                out.push(b'"');
                self.speller.write(row, out);
                out.push(b'"');
            }
            Form::Escaped(texts) => write_string(texts.get(row), out),
            Form::Json(texts) => write_compact(texts.get(row), out),
            Form::Hex(blobs) => {
                out.extend_from_slice(b"\"\\\\x");
                Speller::write_hex(blobs.get(row), out);
                out.push(b'"');
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back_through_another_parser() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let text: String = (0..random.usize(0..80))
                .map(|_| random.choice(['a', ' ', '"', '\\', '\n', '\0', 'é', '🌲']).unwrap())
                .collect();
            let (mut json, mut compact) = (b"[ ".to_vec(), Vec::new());
            write_string(text.as_bytes(), &mut json);
            json.extend(b" ,\n 1 ]");
            write_compact(&json, &mut compact);
            assert_eq!(serde_json::from_slice::<(String, u8)>(&compact).unwrap(), (text, 1));
            assert!(compact.ends_with(b"\",1]"));
        }
    }
}
