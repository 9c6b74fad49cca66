//! A YAML document as a tree that knows its lines, and keeps each scalar as it was spelled.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::Mistake;

const MAX_DEPTH: usize = 16;
/// Aliases count as often as they are used.
const MAX_WEIGHT: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    /// That of its key, if it has one.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn parse(text: &str) -> Result<Node, Mistake> {
        let mut events = Vec::new();
        for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
            let (event, span) = event.map_err(|error| {
                Mistake::new(error.marker().line(), format!("this is not YAML: {}", error.info()))
                    .fix("check the indentation, and put quotes around values that have any of : # { } [ ] , * @")
            })?;
            if !matches!(event, Event::StreamStart | Event::StreamEnd | Event::DocumentStart(_) | Event::DocumentEnd) {
                events.push((event, span.start.line()));
            }
        }
        let mut builder = Builder { events: events.into_iter(), anchors: HashMap::new(), weight: 0 };
        let root = builder.node(0)?.unwrap_or(Node { line: 1, value: Value::Null });
        match builder.node(0)? {
            Some(more) if !matches!(more.value, Value::Null) => {
                Err(Mistake::new(more.line, "a second document begins here").fix("give each workflow its own file"))
            }
            _ => Ok(root),
        }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(own, _)| own.replace('-', "_") == key).map(|(_, node)| node)
    }

    /// The line of a key, or else this node's.
    pub fn line_of(&self, key: &str) -> usize {
        self.get(key).unwrap_or(self).line
    }
}

struct Builder<'t> {
    events: std::vec::IntoIter<(Event<'t>, usize)>,
    /// Each with its weight.
    anchors: HashMap<usize, (Value, usize)>,
    weight: usize,
}

impl Builder<'_> {
    /// Nothing at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Mistake> {
        let Some((event, line)) = self.events.next() else { return Ok(None) };
        if depth > MAX_DEPTH || self.weight > MAX_WEIGHT {
            return Err(Mistake::new(line, "the file nests too deeply, or its aliases multiply").fix("simplify it"));
        }
        let before = self.weight;
        self.weight += 32;
        let (value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if ["", "~", "null"].contains(&&*text) => {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                self.weight += text.len();
                (Value::Text(text.into()), anchor)
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (Value::List(items.collect::<Result<_, _>>()?), anchor)
            }
            Event::MappingStart(anchor, _) => (Value::Map(self.map(depth + 1)?), anchor),
            Event::Alias(anchor) => {
                let known = self.anchors.get(&anchor).cloned();
                let (value, weight) = known.ok_or_else(|| Mistake::new(line, "an alias is inside its own anchor"))?;
                self.weight += weight;
                (value, 0)
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, (value.clone(), self.weight - before));
        }
        Ok(Some(Node { line, value }))
    }

    fn map(&mut self, depth: usize) -> Result<Vec<(String, Node)>, Mistake> {
        let (mut entries, mut merged) = (Vec::<(String, Node)>::new(), Vec::new());
        while let Some(Node { line, value: key }) = self.node(depth)? {
            let node = Node { line, value: self.node(depth)?.map_or(Value::Null, |node| node.value) };
            let key = match key {
                Value::Text(key) => key,
                // It is the name of a flag.
                Value::Null => "null".into(),
                _ => return Err(Mistake::new(line, "a key must be text").fix("put quotes around a value with ${…}")),
            };
            if let Some((_, first)) = entries.iter().find(|(earlier, _)| *earlier == key) {
                return Err(Mistake::new(line, format!("{key} is also on line {}", first.line)).fix("keep one"));
            }
            match (key.as_str(), &node.value) {
                ("<<", Value::List(maps)) => merged.extend(maps.iter().flat_map(Node::entries).cloned()),
                ("<<", Value::Map(map)) => merged.extend(map.iter().cloned()),
                _ => entries.push((key, node)),
            }
        }
        for entry in merged {
            if entries.iter().all(|(key, _)| *key != entry.0) {
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}
