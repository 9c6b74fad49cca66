//! The values that programs see.
//!
//! Most of jaq's time goes into building an object for each row, and a string for each key that a program names.
//! [`Value`] avoids both, and hands every other case to jaq's own [`Val`], so that the rules stay jaq's.

use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use jaq_core::box_iter::BoxIter;
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Error, Exn, ValR, ValT, ValX};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::json;
use super::record::Record;

#[derive(Clone)]
pub enum Value {
    Record(Rc<Record>),
    Short(ShortText),
    /// The null that is left by deleting from null. Unlike other nulls it adds no key to the object above it.
    Absent,
    Other(Val),
}

#[derive(Clone, Copy)]
pub struct ShortText {
    length: u8,
    bytes: [u8; 22],
}

impl ShortText {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length as usize]
    }
}

/// In the order in which jq sorts them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Value {
    pub fn text(text: &[u8]) -> Self {
        let mut bytes = [0; _];
        match bytes.get_mut(..text.len()) {
            Some(start) => start.copy_from_slice(text),
            None => return Val::utf8_str(text.to_vec()).into(),
        }
        Value::Short(ShortText { length: text.len() as u8, bytes })
    }

    pub fn into_val(self) -> Val {
        match self {
            Value::Record(record) => record.to_val(),
            Value::Short(text) => Val::utf8_str(text.as_bytes().to_vec()),
            Value::Absent => Val::Null,
            Value::Other(value) => value,
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Value::Absent | Value::Other(Val::Null) => Kind::Null,
            Value::Other(Val::Bool(_)) => Kind::Boolean,
            Value::Other(Val::Num(_)) => Kind::Number,
            Value::Short(_) | Value::Other(Val::TStr(_) | Val::BStr(_)) => Kind::String,
            Value::Other(Val::Arr(_)) => Kind::Array,
            Value::Record(_) | Value::Other(Val::Obj(_)) => Kind::Object,
        }
    }

    fn to_val(&self) -> Val {
        self.clone().into_val()
    }
}

pub fn adopt(outcome: ValR<Val>) -> ValR<Value> {
    outcome.map(Value::Other).map_err(adopt_error)
}

fn adopt_error(error: Error<Val>) -> Error<Value> {
    Error::new(error.into_val().into())
}

type Outputs<'u> = BoxIter<'u, ValX<'static, Val>>;

/// Lets one of `Val`'s updates call `update`. Exceptions cannot change their type, so the first is carried around it.
fn update_as_val<'a, I: Iterator<Item = ValX<'a, Value>>>(
    update: impl Fn(Value) -> I,
    most_outputs: usize,
    apply: impl FnOnce(&dyn Fn(Val) -> Outputs<'static>) -> ValX<'static, Val>,
) -> ValX<'a, Value> {
    let raised = Cell::new(None);
    let outcome = apply(&|old| {
        let outputs = update(old.into()).take(most_outputs).map(|new| new.map(Value::into_val));
        match outputs.collect::<Result<Vec<_>, _>>() {
            Ok(outputs) => Box::new(outputs.into_iter().map(Ok)),
            Err(exception) => {
                raised.set(Some(exception));
                Box::new(std::iter::once(Err(Exn::halt(0))))
            }
        }
    });
    outcome.map(Value::Other).map_err(|exception| match exception.get_err() {
        Ok(error) => adopt_error(error).into(),
        Err(_) => raised.take().expect("only the update raises more than errors"),
    })
}

impl ValT for Value {
    fn from_num(digits: &str) -> ValR<Self> {
        adopt(Val::from_num(digits))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(entries: I) -> ValR<Self> {
        let mut entries = entries.into_iter().peekable();
        let mut record = Record::with_capacity(entries.size_hint().0);
        while let Some((key, value)) = entries.next_if(|(key, _)| record.takes(key)) {
            record.set(key, value);
        }
        if entries.peek().is_none() {
            return Ok(record.into());
        }
        let rest = Val::obj(entries.map(|(key, value)| (key.into_val(), value.into_val())).collect());
        adopt(record.to_val() + rest)
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        let entries = self.into_val().key_values();
        Box::new(entries.map(|entry| entry.map(|(key, value)| (key.into(), value.into())).map_err(adopt_error)))
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR<Self>>> {
        Box::new(self.into_val().values().map(adopt))
    }

    fn index(self, index: &Self) -> ValR<Self> {
        match (&self, index.as_utf8_bytes()) {
            (Value::Record(record), Some(key)) => Ok(record.get(key).unwrap_or_default()),
            _ => adopt(self.into_val().index(&index.to_val())),
        }
    }

    fn range(self, range: Range<&Self>) -> ValR<Self> {
        if self.kind() == Kind::Null {
            return Ok(Value::default());
        }
        let (start, end) = (range.start.map(Value::to_val), range.end.map(Value::to_val));
        adopt(self.into_val().range(start.as_ref()..end.as_ref()))
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let most_outputs = if self.kind() == Kind::Array { usize::MAX } else { 1 };
        update_as_val(update, most_outputs, |update| self.into_val().map_values(opt, update))
    }

    /// Unlike jaq and like jq, it keeps the order of the keys when one is deleted, and makes an object of null.
    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        index: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let updated = |old: Option<Value>| {
            let was_absent = old.is_none();
            update(old.unwrap_or_default()).next().transpose().map(|new| match new {
                Some(Value::Absent) => (!was_absent).then(Value::default),
                new => new,
            })
        };
        match (self, index.as_utf8_bytes()) {
            (Value::Record(mut shared), Some(key)) if shared.takes(index) => {
                let record = Rc::make_mut(&mut shared);
                match updated(record.take(key))? {
                    Some(new) => record.set(index.clone(), new),
                    None => record.remove(key),
                }
                Ok(Value::Record(shared))
            }
            (null, Some(_)) if null.kind() == Kind::Null => match updated(None)? {
                Some(new) => Ok(Value::from_map([(index.clone(), new)])?),
                None => Ok(Value::Absent),
            },
            (other, _) => match (other.into_val(), index.to_val()) {
                (Val::Obj(mut shared), key) => {
                    let entries = Rc::make_mut(&mut shared);
                    match updated(entries.get_mut(&key).map(|old| std::mem::take(old).into()))? {
                        Some(new) => entries.insert(key, new.into_val()),
                        None => entries.shift_remove(&key),
                    };
                    Ok(Val::Obj(shared).into())
                }
                (other, index) => update_as_val(&update, 1, |update| other.map_index(&index, opt, update)),
            },
        }
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let (start, end) = (range.start.map(Value::to_val), range.end.map(Value::to_val));
        update_as_val(update, 1, |update| self.into_val().map_range(start.as_ref()..end.as_ref(), opt, update))
    }

    fn as_bool(&self) -> bool {
        !matches!(self, Value::Absent | Value::Other(Val::Null | Val::Bool(false)))
    }

    fn into_string(self) -> Self {
        match self {
            Value::Short(_) => self,
            Value::Other(text @ (Val::TStr(_) | Val::BStr(_))) => text.into_string().into(),
            _ if self.as_f64().is_some_and(|number| !number.is_finite()) => self.into_val().into_string().into(),
            _ => Value::text(&json::to_vec(&self)),
        }
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self {
            Value::Other(Val::Arr(items)) => Ok(Rc::unwrap_or_clone(items).into_iter().map(Value::Other).collect()),
            other => Err(other),
        }
    }

    fn is_int(&self) -> bool {
        matches!(self, Value::Other(value) if value.is_int())
    }

    fn as_isize(&self) -> Option<isize> {
        if let Value::Other(value) = self { value.as_isize() } else { None }
    }

    fn as_f64(&self) -> Option<f64> {
        if let Value::Other(value) = self { value.as_f64() } else { None }
    }

    fn is_utf8_str(&self) -> bool {
        matches!(self, Value::Short(_) | Value::Other(Val::TStr(_)))
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Short(text) => Some(text.as_bytes()),
            Value::Other(value) => value.as_bytes(),
            _ => None,
        }
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        if let Value::Other(value) = self { value.as_sub_str(part).into() } else { Value::text(part) }
    }

    fn from_utf8_bytes(text: impl AsRef<[u8]> + Send + 'static) -> Self {
        Value::text(text.as_ref())
    }
}

impl std::ops::Add for Value {
    type Output = ValR<Self>;

    fn add(self, other: Self) -> ValR<Self> {
        match (self, other) {
            (Value::Record(mut left), Value::Record(right)) if left.has_room_for(&right) => {
                Rc::make_mut(&mut left).extend(&right);
                Ok(Value::Record(left))
            }
            (Value::Short(left), Value::Short(right)) => Ok(Value::text(&[left.as_bytes(), right.as_bytes()].concat())),
            (left, right) => adopt(left.into_val() + right.into_val()),
        }
    }
}

macro_rules! operators_of_val {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Value {
            type Output = ValR<Self>;

            fn $method(self, other: Self) -> ValR<Self> {
                adopt(self.into_val().$method(other.into_val()))
            }
        }
    )*};
}
operators_of_val!(Sub sub, Mul mul, Div div, Rem rem);

impl std::ops::Neg for Value {
    type Output = ValR<Self>;

    fn neg(self) -> ValR<Self> {
        adopt(-self.into_val())
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Value::Other(left), Value::Other(right)) = (self, other) {
            return left.cmp(right);
        }
        self.kind().cmp(&other.kind()).then_with(|| match self.kind() {
            Kind::String => self.as_bytes().cmp(&other.as_bytes()),
            _ => self.to_val().cmp(&other.to_val()),
        })
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Value::Other(left), Value::Other(right)) => left == right,
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}

impl Default for Value {
    fn default() -> Self {
        Value::Other(Val::Null)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&json::to_vec(self)))
    }
}

macro_rules! conversions_of_val {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                Value::Other(value.into())
            }
        }
    )*};
}
conversions_of_val!(bool, isize, usize, f64);

impl From<Val> for Value {
    fn from(value: Val) -> Self {
        Value::Other(value)
    }
}

impl From<Record> for Value {
    fn from(record: Record) -> Self {
        Value::Record(Rc::new(record))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Value::text(text.as_bytes())
    }
}

impl From<Range<Value>> for Value {
    fn from(range: Range<Value>) -> Self {
        Val::from(range.start.map(Value::into_val)..range.end.map(Value::into_val)).into()
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        items.into_iter().map(Value::into_val).collect::<Val>().into()
    }
}
