//! Values from JSON text and back, with every digit of a number kept.

use std::ops::Range;
use std::rc::Rc;

use jaq_json::{Map, Num, Val};
use jiter::{Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType, Peek};
use rowlift_core::values::json::write_string;
use rowlift_core::values::number::{non_finite, quick_integer, write_float, write_integer};

use super::record::{Record, Text};
use super::value::Value;

const MOST_NESTING: usize = 200;

/// The documents of a text, in turn.
pub struct Reader {
    text: Text,
    /// Where the latest document starts, or where the text is invalid.
    start: usize,
    end: usize,
    width: usize,
}

impl Reader {
    pub fn new(text: Vec<u8>) -> Self {
        Self { text: Rc::new(text), start: 0, end: 0, width: 0 }
    }

    /// The line ends before the latest document or error.
    pub fn lines_before(&self) -> u64 {
        memchr::memchr_iter(b'\n', &self.text[..self.start]).count() as u64
    }
}

impl Iterator for Reader {
    type Item = Result<Value, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.start = self.end + self.text[self.end..].iter().position(|byte| !byte.is_ascii_whitespace())?;
        if self.text[self.start] == b'{'
            && let Some((record, end)) = Record::scan(&self.text, self.start, self.width + 1)
        {
            (self.end, self.width) = (end, record.width());
            return Some(Ok(record.into()));
        }
        Some(match parse(&self.text[self.start..]) {
            Ok((value, length)) => {
                self.end = self.start + length;
                Ok(value.into())
            }
            Err(error) => {
                (self.start, self.end) = ((self.start + error.index).min(self.text.len()), self.text.len());
                Err(format!("invalid JSON: {}", error.error_type))
            }
        })
    }
}

/// A value that [`Record::scan`] has passed.
pub fn read_checked(text: &Text, span: Range<usize>) -> Value {
    let json = &text[span.clone()];
    let quick = match json {
        [b'"', content @ .., _] => (!content.contains(&b'\\')).then(|| Value::text(content)),
        [b'{', ..] => Record::scan(text, span.start, 0).map(|(record, _)| record.into()),
        b"null" => Some(Value::default()),
        [b'0'..=b'9' | b'-', ..] => Some(Val::Num(number(json)).into()),
        _ => None,
    };
    quick.unwrap_or_else(|| parse_value(&mut Jiter::new(json), usize::MAX).expect("it was checked").into())
}

/// The first value, and where it ends.
fn parse(json: &[u8]) -> JiterResult<(Val, usize)> {
    let mut parser = Jiter::new(json).with_allow_inf_nan();
    Ok((parse_value(&mut parser, MOST_NESTING)?, parser.current_index()))
}

fn parse_value(parser: &mut Jiter, depth_left: usize) -> JiterResult<Val> {
    let text = |text: &str| Val::utf8_str(text.to_owned());
    Ok(match parser.peek()? {
        Peek::Array | Peek::Object if depth_left == 0 => {
            let error_type = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);
            return Err(JiterError { error_type, index: parser.current_index() });
        }
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), parser.known_array()?);
            while next.is_some() {
                items.push(parse_value(parser, depth_left - 1)?);
                next = parser.array_step()?;
            }
            Val::Arr(items.into())
        }
        Peek::Object => {
            let (mut entries, mut next) = (Map::default(), parser.known_object()?.map(text));
            while let Some(key) = next {
                entries.insert(key, parse_value(parser, depth_left - 1)?);
                next = parser.next_key()?.map(text);
            }
            Val::obj(entries)
        }
        Peek::Null => parser.known_null().map(|()| Val::Null)?,
        Peek::String => text(parser.known_str()?),
        peek @ (Peek::True | Peek::False) => Val::Bool(parser.known_bool(peek)?),
        peek => Val::Num(number(parser.known_number_bytes(peek)?)),
    })
}

fn number(json: &[u8]) -> Num {
    let small = quick_integer(json).and_then(|integer| isize::try_from(integer).ok());
    if let Some(integer) = small.filter(|_| json != b"-0") {
        return Num::Int(integer);
    }
    let text = String::from_utf8_lossy(json);
    let large = || Num::from_str_radix(&text, 10).filter(|_| json != b"-0");
    non_finite(json).map(Num::Float).or_else(large).unwrap_or_else(|| Num::Dec(Rc::new(text.to_string())))
}

/// Appends the value on one line.
pub fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Record(record) => record.write(out),
        Value::Short(text) => write_string(text.as_bytes(), out),
        Value::Absent => out.extend_from_slice(b"null"),
        Value::Other(value) => write_val(value, out),
    }
}

pub fn to_vec(value: &Value) -> Vec<u8> {
    let mut json = Vec::new();
    write(value, &mut json);
    json
}

fn write_val(value: &Val, out: &mut Vec<u8>) {
    match value {
        Val::Null => out.extend_from_slice(b"null"),
        Val::Bool(truth) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
        Val::Num(number) => write_number(number, out),
        Val::TStr(text) | Val::BStr(text) => write_string(String::from_utf8_lossy(text).as_bytes(), out),
        Val::Arr(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_val(item, out);
            }
            out.push(b']');
        }
        Val::Obj(entries) => {
            out.push(b'{');
            for (index, (key, item)) in entries.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                match key {
                    Val::TStr(_) | Val::BStr(_) => write_val(key, out),
                    // jaq lets any value be a key, and JSON does not.
                    _ => write_string(&to_vec(&key.clone().into()), out),
                }
                out.push(b':');
                write_val(item, out);
            }
            out.push(b'}');
        }
    }
}

fn write_number(number: &Num, out: &mut Vec<u8>) {
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
    match *number {
        Num::Int(integer) => write_integer(integer as i64, out),
        Num::Float(float) if float.fract() == 0.0 && float.abs() < EXACT_INTEGERS => write_integer(float as i64, out),
        Num::Float(float) if float.is_finite() => write_float(float, out),
        // As everywhere in Rowlift's JSON, NaN and the infinities are strings.
        Num::Float(_) => write_string(number.to_string().as_bytes(), out),
        // A program may spell a number `01.5`, which JSON may not.
        Num::Dec(ref digits) if matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]) => {
            write_number(&Num::from_dec_str(digits), out)
        }
        Num::Dec(ref digits) => out.extend_from_slice(digits.as_bytes()),
        Num::BigInt(_) => out.extend_from_slice(number.to_string().as_bytes()),
    }
}
