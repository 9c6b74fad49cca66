//! An object whose fields stay the JSON text that they came as, until a program asks for them.

use std::ops::Range;
use std::rc::Rc;

use jaq_json::{Map, Val};
use jaq_std::ValT;
use rowlift_core::values::any_byte;
use rowlift_core::values::json::{write_compact, write_string};

use super::value::Value;
use super::{json, skim};

/// JSON of less than 4 GB, shared by the records that were found in it.
pub type Text = Rc<Vec<u8>>;

#[derive(Default)]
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

impl Clone for Record {
    /// A record is copied to be changed, so the copy has room for another field.
    fn clone(&self) -> Self {
        let mut fields = Vec::with_capacity(self.fields.len() + 1);
        fields.extend_from_slice(&self.fields);
        Self { text: self.text.clone(), whole: self.whole, fields }
    }
}

impl Record {
    /// Keys are searched one by one, so an object that grows beyond this becomes a hash table.
    const MOST_FIELDS: usize = 128;

    /// Checks the object at `start` and finds its fields and its end. It declines what is unusual or invalid, and
    /// leaves that to the full parser.
    pub fn scan(text: &Text, start: usize, expected_fields: usize) -> Option<(Record, usize)> {
        let (json, span) = (&text[..], |from: usize, to: usize| Span(from as u32, to as u32));
        let mut fields = Vec::with_capacity(expected_fields);
        // The bracket or comma before each field, and the length of the object if it had no spaces.
        let (mut before, mut compact_length) = (start, 1);
        loop {
            let key = skim::token_start(json, before + 1) + 1;
            json.get(key - 1).filter(|&&quote| quote == b'"')?;
            let key_end = skim::key_end(json, key)?;
            let colon = skim::token_start(json, key_end + 1);
            json.get(colon).filter(|&&colon| colon == b':')?;
            let value = skim::token_start(json, colon + 1);
            let value_end = skim::value_end(json, value)?;
            fields.push(Field::Unread { key: span(key, key_end), value: span(value, value_end) });

            let has_spaces =
                matches!(json[value], b'[' | b'{') && any_byte(&json[value..value_end], |byte| byte <= b' ');
            compact_length += if has_spaces { 0 } else { (key_end - key) + (value_end - value) + br#""":,"#.len() };
            before = skim::token_start(json, value_end);
            match json.get(before)? {
                b',' => {}
                b'}' => break,
                _ => return None,
            }
        }
        let end = before + 1;
        let whole = (end - start == compact_length).then(|| span(start, end));
        Some((Record { text: Some(text.clone()), whole, fields }, end))
    }

    pub fn with_capacity(fields: usize) -> Self {
        Self { fields: Vec::with_capacity(fields.min(Self::MOST_FIELDS)), ..Self::default() }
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
        let mut fields = self.fields.iter().peekable();
        while let Some(field) = fields.next() {
            match field {
                _ if let Some(mut run) = self.compact_span(field) => {
                    // Neighbours in the text are copied in one go.
                    while let Some(next) =
                        fields.peek().and_then(|next| self.compact_span(next)).filter(|next| next.0 == run.1 + 1)
                    {
                        run.1 = next.1;
                        fields.next();
                    }
                    out.extend_from_slice(self.bytes(run));
                }
                &Field::Unread { key, value } => {
                    out.extend_from_slice(self.bytes(Span(key.0 - 1, key.1 + 1)));
                    out.push(b':');
                    write_compact(self.bytes(value), out);
                }
                Field::Read { value, .. } => {
                    write_string(self.key_of(field), out);
                    out.push(b':');
                    json::write(value, out);
                }
            }
            if fields.peek().is_some() {
                out.push(b',');
            }
        }
        out.push(b'}');
    }

    /// Where the text has the field's key and value, if they surely have no spaces to remove.
    #[inline(always)]
    fn compact_span(&self, field: &Field) -> Option<Span> {
        let &Field::Unread { key, value } = field else { return None };
        (key.1 + 2 == value.0 && !matches!(self.bytes(value)[0], b'[' | b'{')).then_some(Span(key.0 - 1, value.1))
    }
}
