//! An object whose fields stay the JSON text that they came as, until a program asks for them.

use std::ops::Range;
use std::rc::Rc;

use jaq_json::{Map, Val};
use jaq_std::ValT;
use jiter::{Jiter, Peek};
use rowlift_core::values::any_byte;
use rowlift_core::values::json::{write_compact, write_string};

use super::json;
use super::value::Value;

/// JSON of less than 4 GB, shared by the records that were found in it.
pub type Text = Rc<Vec<u8>>;

#[derive(Clone, Default)]
pub struct Record {
    text: Option<Text>,
    /// Where the text has the whole object, while that is unchanged and has no spaces to remove.
    whole: Option<Span>,
    /// Of two equal keys the later one counts.
    fields: Vec<Field>,
}

#[derive(Clone)]
enum Field {
    /// The key has no escapes, and the value is known to parse.
    Unread { key: Span, value: Span },
    /// The key is a string.
    Read { key: Value, value: Value },
}

#[derive(Clone, Copy)]
struct Span(u32, u32);

impl Span {
    fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

impl Record {
    /// Keys are searched one by one, so an object that grows beyond this becomes a hash table.
    const MOST_FIELDS: usize = 128;

    /// Checks the object at `start` and finds its fields and its end. It declines what is unusual or invalid, and
    /// leaves that to the full parser.
    pub fn scan(text: &Text, start: usize, expected_fields: usize) -> Option<(Record, usize)> {
        let json = &text[start..];
        let span = |from: usize, to: usize| Span((start + from) as u32, (start + to) as u32);
        let (mut parser, mut fields) = (Jiter::new(json), Vec::with_capacity(expected_fields));
        let (mut end, mut is_compact) = (0, true);
        let mut next_key = parser.known_object().ok()?.map(str::len);
        while let Some(key_length) = next_key {
            let peek = parser.peek().ok()?;
            let (mut key, value) = (end + 2, parser.current_index());
            if key + key_length + 2 != value {
                let gap = &json[end..value];
                if gap.contains(&b'\\') {
                    return None;
                }
                (key, is_compact) = (end + gap.iter().position(|&byte| byte == b'"')? + 1, false);
            }
            match peek {
                Peek::String => drop(parser.known_str().ok()?),
                Peek::Array | Peek::Object => {
                    parser.known_skip(peek).ok()?;
                    let nested = parser.slice_to_current(value);
                    // Skipping checks neither the encoding nor the pairing of surrogates.
                    if memchr::memmem::find(nested, b"\\u").is_some() || simdutf8::basic::from_utf8(nested).is_err() {
                        return None;
                    }
                    is_compact &= !any_byte(nested, |byte| byte <= b' ');
                }
                Peek::Null => parser.known_null().ok()?,
                Peek::True | Peek::False => drop(parser.known_bool(peek).ok()?),
                _ => drop(parser.known_number_bytes(peek).ok()?),
            }
            end = parser.current_index();
            fields.push(Field::Unread { key: span(key, key + key_length), value: span(value, end) });
            next_key = parser.next_key().ok()?.map(str::len);
        }
        let length = parser.current_index();
        let whole = (is_compact && length == end + 1).then(|| span(0, length));
        Some((Record { text: Some(text.clone()), whole, fields }, start + length))
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// Whether [`set`](Self::set) may be given this key.
    pub fn takes(&self, key: &Value) -> bool {
        key.as_utf8_bytes().is_some_and(|key| self.fields.len() < Self::MOST_FIELDS || self.has(key))
    }

    fn bytes(&self, span: Span) -> &[u8] {
        self.text.as_ref().map_or(&[], |text| &text[span.range()])
    }

    fn key_of<'r>(&'r self, field: &'r Field) -> &'r [u8] {
        match field {
            Field::Unread { key, .. } => self.bytes(*key),
            Field::Read { key, .. } => key.as_bytes().unwrap_or_default(),
        }
    }

    fn value_of(&self, field: &Field) -> Value {
        match (field, &self.text) {
            (Field::Unread { value, .. }, Some(text)) => json::read_checked(text, value.range()),
            (Field::Read { value, .. }, _) => value.clone(),
            (Field::Unread { .. }, None) => unreachable!("only scanning makes unread fields"),
        }
    }

    fn position(&self, wanted: &[u8]) -> Option<usize> {
        self.fields.iter().rposition(|field| match field {
            Field::Unread { key, .. } if key.range().len() != wanted.len() => false,
            _ => self.key_of(field) == wanted,
        })
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.position(key).is_some()
    }

    pub fn get(&self, key: &[u8]) -> Option<Value> {
        self.position(key).map(|position| self.value_of(&self.fields[position]))
    }

    /// Leaves null in the value's place, so that the caller can change it without a copy.
    pub fn take(&mut self, key: &[u8]) -> Option<Value> {
        let position = self.position(key)?;
        Some(match &mut self.fields[position] {
            Field::Read { value, .. } => std::mem::take(value),
            Field::Unread { .. } => self.value_of(&self.fields[position]),
        })
    }

    pub fn set(&mut self, key: Value, value: Value) {
        self.whole = None;
        match self.position(key.as_bytes().unwrap_or_default()) {
            Some(position) => self.fields[position] = Field::Read { key, value },
            None => self.fields.push(Field::Read { key, value }),
        }
    }

    pub fn remove(&mut self, key: &[u8]) {
        while let Some(position) = self.position(key) {
            self.whole = None;
            self.fields.remove(position);
        }
    }

    pub fn has_room_for(&self, other: &Record) -> bool {
        self.fields.len() + other.fields.len() <= Self::MOST_FIELDS
    }

    pub fn extend(&mut self, other: &Record) {
        for field in &other.fields {
            self.set(Value::text(other.key_of(field)), other.value_of(field));
        }
    }

    pub fn to_val(&self) -> Val {
        let entry = |field| (Val::utf8_str(self.key_of(field).to_vec()), self.value_of(field).into_val());
        Val::obj(self.fields.iter().map(entry).collect::<Map>())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        if let Some(whole) = self.whole {
            return out.extend_from_slice(self.bytes(whole));
        }
        out.push(b'{');
        for (index, field) in self.fields.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            match field {
                &Field::Unread { key, value } => {
                    let json = self.bytes(value);
                    let is_nested = matches!(json[0], b'[' | b'{');
                    if key.1 + 2 == value.0 && !is_nested {
                        out.extend_from_slice(self.bytes(Span(key.0 - 1, value.1)));
                    } else {
                        out.extend_from_slice(self.bytes(Span(key.0 - 1, key.1 + 1)));
                        out.push(b':');
                        write_compact(json, out);
                    }
                }
                Field::Read { value, .. } => {
                    write_string(self.key_of(field), out);
                    out.push(b':');
                    json::write(value, out);
                }
            }
        }
        out.push(b'}');
    }
}
