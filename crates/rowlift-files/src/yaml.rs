//! YAML document streams. A document is a row, and so is each item of a document that is a list.
//!
//! They are read by rewriting them as JSON on the same lines, so that both formats follow one set of rules.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};

use jiter::{Jiter, JiterResult, Peek};
use rowlift_core::values::json::{JsonSpeller, write_string};
use rowlift_core::values::number::Number;
use rowlift_core::{Batch, Column, Error, Result, interrupt};
use saphyr_parser::{Event, Parser, ScalarStyle};

use crate::read::input::Input;
use crate::read::transcode::ENCODING_FIX;
use crate::write::text::RowEncoding;
use crate::{FileOptions, limits};

pub fn documents_as_json(input: &Input, options: &FileOptions) -> Result<Input> {
    let text = input.text(options.encoding.as_deref(), Default::default())?;
    input.rewritten(|out| write_as_json(text, Lists::AreRows, out))
}

/// What a document that is a list stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Lists {
    AreRows,
    AreDocuments,
}

pub fn write_as_json(text: impl Read, lists: Lists, out: &mut dyn Write) -> Result<()> {
    let mut text = BufReader::new(text);
    // The parser takes characters and has no way to hear of a failed read.
    let (mut failure, mut line, mut position) = (None, String::new(), 0);
    // It also holds all that it has read since its last event, such as a value of many lines.
    let (held, mut is_started) = (Cell::new(0), false);
    let characters = std::iter::from_fn(|| {
        if position == line.len() {
            (line, position) = (read_line(&mut text, held.get()).map_err(|error| failure = Some(error)).ok()?, 0);
            held.set(held.get() + line.len());
            // Unless a marker precedes it, a bracket may open a key, and the parser holds all up to its end.
            if !is_started && line.trim_ascii_start().starts_with(['[', '{']) {
                line.insert_str(0, "--- ");
            }
            is_started |= !matches!(line.trim_ascii_start().as_bytes(), [] | [b'#', ..]);
        }
        line[position..].chars().next().inspect(|character| position += character.len_utf8())
    });
    let outcome = rewrite(characters.fuse(), &held, lists, out);
    failure.map_or(outcome, Err)
}

fn too_long() -> Error {
    Error::new(format!("a row is longer than the limit of {} MB", limits::ROW_BYTES >> 20))
        .fix("look for a quote that is never closed, or aliases that multiply")
}

/// Empty at the end.
fn read_line(text: &mut impl BufRead, held: usize) -> Result<String> {
    interrupt::check()?;
    let mut line = Vec::new();
    if text.take(limits::ROW_BYTES as u64).read_until(b'\n', &mut line)? + held >= limits::ROW_BYTES {
        return Err(too_long());
    }
    String::from_utf8(line).map_err(|_| Error::new("the text is not valid UTF-8").fix(ENCODING_FIX))
}

fn rewrite(text: impl Iterator<Item = char>, held: &Cell<usize>, lists: Lists, out: &mut dyn Write) -> Result<()> {
    let mut rewriter = Rewriter {
        out,
        lists,
        line: 1,
        row: Vec::new(),
        open: Vec::new(),
        in_list: false,
        anchors: HashMap::new(),
        aliased: 0,
        repeated: 0,
    };
    for event in Parser::new_from_iter(text) {
        let (event, span) = event.map_err(|error| {
            Error::new(format!("line {}: invalid YAML: {}", error.marker().line(), error.info()))
                .fix("correct it there")
        })?;
        held.set(0);
        let line = span.start.line();
        rewriter.take(event, line).map_err(|error| error.at(format_args!("line {line}")))?;
        if rewriter.repeated > limits::ROW_BYTES + span.end.index() * limits::ALIAS_GROWTH {
            return Err(Error::new(format!(
                "line {line}: aliases repeat more than the limit of {} times the file's size",
                limits::ALIAS_GROWTH
            ))
            .fix("look for aliases that multiply"));
        }
    }
    Ok(())
}

struct Rewriter<'w> {
    out: &'w mut dyn Write,
    lists: Lists,
    line: usize,
    row: Vec<u8>,
    open: Vec<Container>,
    /// The document is a list of rows.
    in_list: bool,
    anchors: HashMap<usize, Vec<u8>>,
    /// The bytes that this document's anchors hold.
    aliased: usize,
    /// The bytes that aliases and merges have copied, in all documents.
    repeated: usize,
}

struct Container {
    is_mapping: bool,
    /// Keys and values both count.
    items: usize,
    start: usize,
    anchor: usize,
    /// Which of its keys are `<<`.
    merges: Vec<usize>,
}

impl Rewriter<'_> {
    fn take(&mut self, event: Event, line: usize) -> Result<()> {
        match event {
            Event::DocumentStart(_) => (self.anchors, self.aliased) = (HashMap::new(), 0),
            Event::SequenceStart(..) if self.open.is_empty() && !self.in_list && self.lists == Lists::AreRows => {
                self.in_list = true
            }
            Event::SequenceEnd if self.open.is_empty() => self.in_list = false,
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if self.begin_value(line)? {
                    return Err(Error::new("a key is not plain text"));
                }
                if self.open.len() >= limits::NESTING {
                    return Err(Error::new(format!(
                        "it is nested more than {} deep, which is the limit",
                        limits::NESTING
                    )));
                }
                let is_mapping = matches!(event, Event::MappingStart(..));
                self.open.push(Container { is_mapping, items: 0, start: self.row.len(), anchor, merges: Vec::new() });
                self.row.push(if is_mapping { b'{' } else { b'[' });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Container { is_mapping, start, anchor, merges, .. }) = self.open.pop() else { return Ok(()) };
                self.row.push(if is_mapping { b'}' } else { b']' });
                if !merges.is_empty() {
                    let mapping = self.row.split_off(start);
                    self.repeated += mapping.len();
                    write_merged(&mapping, &merges, &mut self.row).map_err(|_| {
                        Error::new("the merge key (<<) has something other than a mapping or a list of mappings")
                            .fix("correct it, or put the key in quotes if it is an ordinary one")
                    })?;
                }
                self.end_value(start, anchor)?;
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_key = self.begin_value(line)?;
                let is_plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
                if is_key
                    && is_plain
                    && text == "<<"
                    && let Some(mapping) = self.open.last_mut()
                {
                    mapping.merges.push(mapping.items / 2);
                }
                let start = self.row.len();
                match plain_scalar(&text).filter(|_| is_plain && !is_key) {
                    Some(json) => self.row.extend_from_slice(json.as_bytes()),
                    None => write_string(text.as_bytes(), &mut self.row),
                }
                self.end_value(start, anchor)?;
            }
            Event::Alias(anchor) => {
                self.begin_value(line)?;
                let json = self.anchors.get(&anchor).ok_or_else(|| Error::new("an alias refers to itself"))?;
                self.row.extend_from_slice(json);
                self.repeated += json.len();
                self.end_value(0, 0)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes what precedes a value, and tells whether the value is a key.
    fn begin_value(&mut self, line: usize) -> Result<bool> {
        let Some(container) = self.open.last_mut() else {
            self.out.write_all(&b"\n".repeat(line.saturating_sub(self.line)))?;
            self.line = self.line.max(line);
            return Ok(false);
        };
        let is_key = container.is_mapping && container.items % 2 == 0;
        if container.items > 0 {
            self.row.push(if container.is_mapping && !is_key { b':' } else { b',' });
        }
        container.items += 1;
        Ok(is_key)
    }

    fn end_value(&mut self, start: usize, anchor: usize) -> Result<()> {
        if anchor != 0 {
            self.aliased += self.row.len() - start;
            self.anchors.insert(anchor, self.row[start..].to_vec());
        }
        if self.row.len().max(self.aliased) > limits::ROW_BYTES {
            return Err(too_long());
        }
        if self.open.is_empty() {
            // An empty document is no row.
            if self.row != b"null" || self.in_list {
                self.row.push(b' ');
                self.out.write_all(&self.row)?;
            }
            self.row.clear();
        }
        Ok(())
    }
}

/// The keys of the object that comes next, each with its value's JSON.
fn entries<'j>(parser: &mut Jiter<'j>) -> JiterResult<Vec<(String, &'j [u8])>> {
    let (mut entries, mut key) = (Vec::new(), parser.next_object()?.map(String::from));
    while let Some(name) = key {
        let start = parser.current_index();
        parser.next_skip()?;
        entries.push((name, parser.slice_to_current(start)));
        key = parser.next_key()?.map(String::from);
    }
    Ok(entries)
}

/// Writes a mapping with the keys that its merges bring. Its own keys win, and then those that are merged first.
fn write_merged(mapping: &[u8], merges: &[usize], out: &mut Vec<u8>) -> JiterResult<()> {
    let parser = |json| Jiter::new(json).with_allow_inf_nan();
    let own = entries(&mut parser(mapping))?;
    let is_merge = |index: usize| merges.binary_search(&index).is_ok();
    let mut taken: HashSet<String> =
        (0..own.len()).filter(|&index| !is_merge(index)).map(|index| own[index].0.clone()).collect();
    let mut all = Vec::new();
    for (index, (key, value)) in own.into_iter().enumerate() {
        if !is_merge(index) {
            all.push((key, value));
            continue;
        }
        let mut merged = parser(value);
        let is_list = merged.peek()? == Peek::Array;
        let mut has_more = !is_list || merged.known_array()?.is_some();
        while has_more {
            all.extend(entries(&mut merged)?.into_iter().filter(|(key, _)| taken.insert(key.clone())));
            has_more = is_list && merged.array_step()?.is_some();
        }
    }
    out.push(b'{');
    for (index, (key, value)) in all.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_string(key.as_bytes(), out);
        out.push(b':');
        out.extend_from_slice(value);
    }
    out.push(b'}');
    Ok(())
}

/// The JSON of an unquoted scalar that is not text. As in CSV, a number with leading zeros is a code, and so text.
fn plain_scalar(text: &str) -> Option<Cow<'_, str>> {
    Some(Cow::Borrowed(match text {
        "" | "~" | "null" | "Null" | "NULL" => "null",
        "true" | "True" | "TRUE" => "true",
        "false" | "False" | "FALSE" => "false",
        ".nan" | ".NaN" | ".NAN" => "NaN",
        ".inf" | ".Inf" | ".INF" => "Infinity",
        "-.inf" | "-.Inf" | "-.INF" => "-Infinity",
        _ => {
            let number = Number::scan(text.as_bytes()).filter(|number| !matches!(number.whole, [b'0', _, ..]))?;
            if number.whole.is_empty() || number.fraction.is_empty() == text.contains('.') || text.starts_with('+') {
                // Written out, a huge exponent would be as many digits.
                if number.exponent.unsigned_abs() > 400 {
                    return None;
                }
                let mut json = Vec::new();
                number.write_plain(number.written_scale(), &mut json);
                // A plus before a whole number is likelier a phone's than a sign.
                return String::from_utf8(json).ok().filter(|_| text.contains('.')).map(Cow::Owned);
            }
            text
        }
    }))
}

/// One document for each row. Values are written as JSON, which every YAML reader takes the same way.
pub struct YamlEncoding {
    columns: Vec<Column>,
    keys: Vec<Vec<u8>>,
}

impl YamlEncoding {
    pub fn new(columns: &[Column]) -> Self {
        let key = |column: &Column| {
            let mut key = Vec::new();
            write_key(&column.name, &mut key);
            key
        };
        Self { columns: columns.to_vec(), keys: columns.iter().map(key).collect() }
    }
}

impl RowEncoding for YamlEncoding {
    fn write_rows(&self, batch: &Batch, out: &mut Vec<u8>) {
        let spellers =
            batch.columns.iter().zip(&self.columns).map(|(array, column)| JsonSpeller::new(array, &column.ty));
        let spellers: Vec<_> = spellers.collect();
        let mut value = Vec::new();
        for row in 0..batch.rows {
            out.extend_from_slice(b"---\n");
            for (key, speller) in self.keys.iter().zip(&spellers) {
                out.extend_from_slice(key);
                value.clear();
                speller.write(row, &mut value);
                write_for_yaml(&value, out);
                out.push(b'\n');
            }
        }
    }
}

fn write_key(name: &str, out: &mut Vec<u8>) {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !["null", "true", "false", "yes", "no", "on", "off"].iter().any(|word| name.eq_ignore_ascii_case(word));
    if is_word {
        out.extend(name.bytes());
    } else {
        let mut json = Vec::new();
        write_string(name.as_bytes(), &mut json);
        write_for_yaml(&json, out);
    }
    out.extend_from_slice(b": ");
}

/// Appends any JSON value, which must be valid and on one line, as a document in the manner of a row.
pub fn write_yaml_document(json: &[u8], out: &mut Vec<u8>) {
    let entries = entries(&mut Jiter::new(json)).unwrap_or_default();
    out.extend_from_slice(if entries.is_empty() { b"--- " } else { b"---\n" });
    if entries.is_empty() {
        write_for_yaml(json, out);
        out.push(b'\n');
    }
    for (key, value) in entries {
        write_key(&key, out);
        write_for_yaml(value, out);
        out.push(b'\n');
    }
}

/// Escapes the characters that JSON allows in a string and YAML refuses or takes for line ends, and gives an exponent
/// the point and sign without which YAML 1.1 reads it as text. Perl's readers take only `~` for NULL.
fn write_for_yaml(json: &[u8], out: &mut Vec<u8>) {
    if json == b"null" {
        return out.push(b'~');
    }
    if let Some((mantissa, exponent)) =
        Number::scan(json).and_then(|_| str::from_utf8(json).ok()?.split_once(['e', 'E']))
    {
        let (point, sign) =
            (if mantissa.contains('.') { "" } else { ".0" }, if exponent.starts_with(['+', '-']) { "" } else { "+" });
        return out.extend(format!("{mantissa}{point}e{sign}{exponent}").bytes());
    }
    if json.iter().all(|&byte| byte < 0x7F) {
        return out.extend_from_slice(json);
    }
    for character in String::from_utf8_lossy(json).chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                out.extend(format!("\\u{:04x}", character as u32).bytes())
            }
            _ => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
}
