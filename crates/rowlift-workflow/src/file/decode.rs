//! Fills serde's types from the tree, so that every mistake has a line.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::Mistake;
use super::yaml::{Node, Value};

impl de::Error for Mistake {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Mistake::new(0, message.to_string())
    }

    /// The text is left out, since it may be a secret.
    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Mistake::new(0, format!("this must be {expected}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Mistake::new(0, format!("the key {field} is missing")).fix(format!("add `{field}:`"))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Mistake::unknown(0, "choice", variant, expected)
    }
}

impl Node {
    fn placed<T>(&self, outcome: Result<T, Mistake>) -> Result<T, Mistake> {
        outcome.map_err(|mistake| if mistake.line == 0 { Mistake { line: self.line, ..mistake } } else { mistake })
    }

    fn parsed<T: std::str::FromStr>(&self, expected: &str) -> Result<T, Mistake> {
        let parsed = if let Value::Text(text) = &self.value { text.parse().ok() } else { None };
        parsed.ok_or_else(|| Mistake::new(self.line, format!("this must be {expected}")))
    }

    pub fn truth(&self) -> Result<bool, Mistake> {
        self.parsed("true or false")
    }

    fn keyed(&self) -> Result<&[(String, Node)], Mistake> {
        match &self.value {
            Value::Map(_) | Value::Null => Ok(self.entries()),
            _ => Err(Mistake::new(self.line, "this must be keys with values")
                .fix("write `name: …` on each line, without dashes")),
        }
    }
}

impl<'n> IntoDeserializer<'n, Mistake> for &'n Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'n> Deserializer<'n> for &'n Node {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match &self.value {
            Value::Null => self.placed(visitor.visit_unit()),
            Value::Text(text) => self.placed(visitor.visit_str(text)),
            Value::List(items) => self.placed(visitor.visit_seq(SeqDeserializer::new(items.iter()))),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_bool(self.truth()?)
    }

    fn deserialize_u32<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.placed(visitor.visit_u32(self.parsed("a whole number, 0 or more")?))
    }

    fn deserialize_option<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.placed(if matches!(self.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) })
    }

    /// One item needs no brackets.
    fn deserialize_seq<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.value {
            Value::Text(_) => visitor.visit_seq(SeqDeserializer::new(std::iter::once(self))),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let entries = self.keyed()?.iter().map(|(key, node)| (key.as_str(), node));
        self.placed(visitor.visit_map(MapDeserializer::new(entries)))
    }

    fn deserialize_struct<V: Visitor<'n>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let known = |(key, node): &'n (String, Node)| match fields.iter().find(|own| **own == key.replace('-', "_")) {
            Some(field) => Ok((*field, node)),
            None => Err(Mistake::unknown(node.line, "key", key, fields)),
        };
        let entries = self.keyed()?.iter().map(known).collect::<Result<Vec<_>, _>>()?;
        self.placed(visitor.visit_map(MapDeserializer::new(entries.into_iter())))
    }

    fn deserialize_enum<V: Visitor<'n>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.placed(visitor.visit_enum(self.parsed::<String>("one word")?.into_deserializer()))
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'n>>
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}
