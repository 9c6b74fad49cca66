use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use rowlift_core::values::number::non_finite;
use rowlift_core::values::time::{Moment, quick_date, scan_time};
use rowlift_core::values::{CellReader, CellRule, Conventions, Unfit, is_null_word, json};
use rowlift_core::{Batch, Column, Delivery, Error, Misfit, Places, RawRows, ReadOptions, Result, Type};

use super::layout::{Arrangement, Layout};
use crate::read::blocks::{self, Block, Blocks};
use crate::read::guessed::{Description, Evidence, ODD_LAYOUT, Reading, RuleContext, Seen, Settled, misguess};
use crate::read::input::Input;
use crate::read::transcode::ENCODING_FIX;
use crate::{FileOptions, Format, limits};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    String,
    /// A number or a boolean.
    Literal,
    Nested,
}

/// The column of rows that are not objects.
const LONE_VALUE: &str = "value";

#[derive(Default)]
pub struct JsonReading {
    options: FileOptions,
    keep_raw: bool,
}

impl JsonReading {
    pub fn new(options: &FileOptions, read: &ReadOptions) -> Self {
        Self { options: options.clone(), keep_raw: read.keep_raw }
    }

    /// Whether a string may stand for something else: a date, a time, NULL, or a number that JSON cannot spell. Unlike
    /// in CSV, dates that are not in ISO order stay text unless the user names a format or a date type.
    fn may_be_typed(&self, text: &[u8]) -> bool {
        let iso =
            text.get(..10).and_then(quick_date).is_some() || (text.get(2) == Some(&b':') && scan_time(text).is_some());
        let by_pattern = |pattern| Moment::scan_by(text, pattern).or_else(|| Moment::scan(text)).is_some();
        (iso && !text.ends_with(b" "))
            || is_null_word(text)
            || matches!(text, b"NaN" | b"Infinity" | b"-Infinity")
            || self.options.date_format.as_deref().is_some_and(by_pattern)
    }
}

impl Reading for JsonReading {
    type Layout = Layout;

    fn open(&self, input: &Input) -> Result<(Layout, Blocks)> {
        let encoding = self.options.encoding.as_deref().filter(|_| input.kind.format != Format::Yaml);
        let mut blocks = Blocks::open(input, encoding)?;
        Ok((Layout::detect(&mut blocks, input.kind.format, input.label.clone())?, blocks))
    }

    fn observe(&self, layout: &Layout, block: Block, evidence: &mut Evidence) -> Result<u64> {
        let date_format = self.options.date_format.as_deref().map(Into::into);
        let conventions = Conventions { numbers_are_marked: true, date_format, ..Conventions::plain() };
        evidence.conventions = Some(conventions.clone());
        let mut observer = Observer { reading: self, conventions, evidence, next: 0, rows: 0 };
        walk_rows(layout, &block, &mut observer)?;
        Ok(observer.rows)
    }

    fn rule(&self, column: &Seen, wish: Option<&Column>, context: &RuleContext) -> Result<CellRule> {
        let &RuleContext { wishes, conventions, file, complete } = context;
        match (wish, wishes.delivery) {
            (None, Delivery::Text) => Ok(CellRule::fixed(Type::Text)),
            (None, delivery) if delivery == Delivery::Json || column.is_nested => Ok(CellRule::fixed(Type::Json)),
            (None, _) if column.has_loose_dates => Ok(CellRule::fixed(Type::Text)),
            _ => CellRule::new(&column.guess, conventions, file, wish.map(|wish| wish.ty.clone()), complete),
        }
    }

    fn decode(&self, layout: &Layout, block: Block, settled: &Settled) -> Result<Batch> {
        let shortest_row = settled.evidence.shortest_row.unwrap_or(0).max(settled.rules.len()).max(16);
        let most_rows = block.text.len() / shortest_row + 1;
        let field = |(index, rule)| {
            let guessed = settled.wishes.column(index).is_none()
                && settled.wishes.needs(index)
                && !settled.wishes.is_for_text_file();
            Field { reader: CellRule::reader(rule, most_rows), guessed }
        };
        let mut decoder = Decoder {
            reading: self,
            layout,
            evidence: &settled.evidence,
            fields: settled.rules.iter().enumerate().map(field).collect(),
            next: 0,
            filled: 0,
            batch: Batch::new(Vec::new(), 0, Places::lines(layout.label.clone(), block.first_line)),
            spans: Vec::new(),
        };
        walk_rows(layout, &block, &mut decoder)?;
        let Decoder { fields, mut batch, spans, .. } = decoder;
        batch.columns = fields.into_iter().map(|field| field.reader.finish()).collect::<Result<_>>()?;
        batch.raw = self.keep_raw.then(|| RawRows { text: block.text.into(), spans });
        Ok(batch)
    }

    fn describe(&self, layout: &Layout) -> Description {
        let array = (layout.arrangement == Arrangement::Array).then(|| (ODD_LAYOUT, "its rows in an array".into()));
        Description { details: Vec::from_iter(array), ..Description::default() }
    }
}

/// A value that is not null.
struct Value<'a> {
    kind: Kind,
    /// A string's content, or the JSON of anything else.
    text: &'a [u8],
}

trait Visitor {
    /// The column for a key of the current row.
    fn column(&mut self, key: &str) -> Result<usize>;

    /// Whether the column takes strings with their quotes and escapes.
    fn wants_json(&self, column: usize) -> bool;

    fn value(&mut self, column: usize, value: Option<Value>) -> Result<()>;

    fn end_row(&mut self, span: Range<usize>, line: u64, fault: Option<Unfit>);
}

enum Stop {
    Syntax(JiterError),
    Other(Error),
}

impl From<JiterError> for Stop {
    fn from(error: JiterError) -> Self {
        Stop::Syntax(error)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Other(error)
    }
}

fn walk_rows(layout: &Layout, block: &Block, visitor: &mut impl Visitor) -> Result<()> {
    let text = &block.text[..];
    let in_array = layout.arrangement == Arrangement::Array;
    let (mut position, mut line, mut comma_due) = (0, block.first_line, false);
    let fail = |line: u64, reason: &str, fix: &str| {
        Err(Error::new(reason).at(format_args!("{}, line {line}", layout.label)).fix(fix))
    };
    loop {
        while let Some(byte) = text.get(position).filter(|byte| byte.is_ascii_whitespace()) {
            line += (*byte == b'\n') as u64;
            position += 1;
        }
        let rest = &text[position..];
        match rest {
            [] if in_array && block.is_last => {
                return fail(line, "the array never ends", "check whether the file is cut off");
            }
            [] => return Ok(()),
            [b']', after @ ..] if in_array && after.trim_ascii().is_empty() => return Ok(()),
            [b',', ..] if comma_due => {
                (position, comma_due) = (position + 1, false);
                continue;
            }
            _ if comma_due => {
                return fail(line, "a comma or the end of the array is missing", "correct the JSON there");
            }
            _ => comma_due = in_array,
        }
        let one_line = layout.arrangement == Arrangement::Lines;
        let row = if one_line { &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())] } else { rest };
        let mut parser = Jiter::new(row).with_allow_inf_nan();
        let (length, fault) = match walk_row(&mut parser, visitor) {
            Ok(()) => (parser.current_index(), None),
            Err(Stop::Other(error)) => return Err(error),
            Err(Stop::Syntax(error)) if one_line => (row.len(), Some(syntax_fault(&error))),
            Err(Stop::Syntax(error)) => {
                let (line, fault) =
                    (line + blocks::count(b'\n', &row[..error.index.min(row.len())]), syntax_fault(&error));
                return fail(line, &fault.reason(""), &fault.fix(""));
            }
        };
        visitor.end_row(position..position + length, line, fault);
        line += if one_line { 0 } else { blocks::count(b'\n', &row[..length]) };
        position += length;
    }
}

fn syntax_fault(error: &JiterError) -> Unfit {
    match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => Unfit::other(
            format!("the JSON is nested more than {} deep, which is the limit", limits::NESTING),
            "flatten it, or store it as a string",
        ),
        JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => {
            Unfit::other("the text is not valid UTF-8", ENCODING_FIX)
        }
        other => {
            Unfit::other(format!("invalid JSON: {other}"), "correct it there, and check whether the file is cut off")
        }
    }
}

fn walk_row(parser: &mut Jiter, visitor: &mut impl Visitor) -> Result<(), Stop> {
    if parser.peek()? != Peek::Object {
        // Only a value that parses may make a column.
        parser.clone().next_skip()?;
        let column = visitor.column(LONE_VALUE)?;
        return walk_value(parser, column, visitor);
    }
    let mut key = parser.known_object()?;
    while let Some(name) = key {
        let column = visitor.column(name)?;
        walk_value(parser, column, visitor)?;
        key = parser.next_key()?;
    }
    Ok(())
}

#[inline(always)]
fn walk_value(parser: &mut Jiter, column: usize, visitor: &mut impl Visitor) -> Result<(), Stop> {
    let peek = parser.peek()?;
    let start = parser.current_index();
    let value = match peek {
        Peek::Null => parser.known_null().map(|()| None)?,
        Peek::String if visitor.wants_json(column) => {
            parser.known_str()?;
            Some(Value { kind: Kind::String, text: parser.slice_to_current(start) })
        }
        Peek::String => Some(Value { kind: Kind::String, text: parser.known_str()?.as_bytes() }),
        Peek::True | Peek::False => {
            parser.known_bool(peek)?;
            Some(Value { kind: Kind::Literal, text: parser.slice_to_current(start) })
        }
        Peek::Array | Peek::Object => {
            parser.known_skip(peek)?;
            let text = parser.slice_to_current(start);
            if simdutf8::basic::from_utf8(text).is_err() {
                let error_type = JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint);
                return Err(Stop::Syntax(JiterError { error_type, index: start }));
            }
            // A bare NaN can be mended as a column's value, and not inside JSON that is passed on.
            if memchr::memchr2(b'N', b'I', text).is_some() {
                Jiter::new(text).next_skip().map_err(|error| JiterError { index: start + error.index, ..error })?;
            }
            Some(Value { kind: Kind::Nested, text })
        }
        _ => Some(Value { kind: Kind::Literal, text: parser.known_number_bytes(peek)? }),
    };
    Ok(visitor.value(column, value)?)
}

/// Rows nearly always have their keys in one order, so the next column is tried before the map.
#[inline(always)]
fn find_column(evidence: &Evidence, next: usize, key: &str) -> Option<usize> {
    match evidence.columns.get(next) {
        Some(expected) if expected.name == key => Some(next),
        _ => evidence.position(key),
    }
}

struct Observer<'a> {
    reading: &'a JsonReading,
    conventions: Conventions,
    evidence: &'a mut Evidence,
    next: usize,
    rows: u64,
}

impl Visitor for Observer<'_> {
    fn column(&mut self, key: &str) -> Result<usize> {
        let column = find_column(self.evidence, self.next, key).map_or_else(|| self.evidence.column(key), Ok)?;
        self.next = column + 1;
        Ok(column)
    }

    fn wants_json(&self, _: usize) -> bool {
        false
    }

    fn value(&mut self, column: usize, value: Option<Value>) -> Result<()> {
        let (seen, Some(Value { kind, text })) = (&mut self.evidence.columns[column], value) else { return Ok(()) };
        seen.is_nested |= kind == Kind::Nested;
        if seen.guess.is_final(&self.conventions) || kind == Kind::Nested {
            seen.guess.observe_text();
        } else if kind == Kind::Literal || self.reading.may_be_typed(text) {
            seen.guess.observe(text, &self.conventions);
        } else if Moment::scan(text.trim_ascii()).is_some() {
            seen.has_loose_dates = true;
            seen.guess.observe(text, &self.conventions);
        } else {
            seen.guess.observe_text();
        }
        Ok(())
    }

    fn end_row(&mut self, span: Range<usize>, _: u64, _: Option<Unfit>) {
        self.evidence.shortest_row = Some(self.evidence.shortest_row.map_or(span.len(), |had| had.min(span.len())));
        self.next = 0;
        self.rows += 1;
    }
}

struct Field<'r> {
    reader: CellReader<'r>,

    guessed: bool,
}

struct Decoder<'a> {
    reading: &'a JsonReading,
    layout: &'a Layout,
    evidence: &'a Evidence,
    fields: Vec<Field<'a>>,
    next: usize,
    /// How many columns the current row has given.
    filled: usize,
    batch: Batch,
    spans: Vec<Range<usize>>,
}

impl Visitor for Decoder<'_> {
    #[inline(always)]
    fn column(&mut self, key: &str) -> Result<usize> {
        let column = find_column(self.evidence, self.next, key).ok_or_else(|| misguess(&self.layout.label))?;
        self.next = column + 1;
        Ok(column)
    }

    #[inline(always)]
    fn wants_json(&self, column: usize) -> bool {
        matches!(self.fields[column].reader.builder.ty(), Type::Json)
    }

    #[inline(always)]
    fn value(&mut self, column: usize, value: Option<Value>) -> Result<()> {
        let (Field { reader, guessed }, row) = (&mut self.fields[column], self.batch.rows);
        if reader.builder.rows() > row {
            let reason = format!("the key {:?} comes twice", self.evidence.columns[column].name);
            self.batch.misfits.push(Misfit::row(row, reason, "remove or rename one of them"));
            return Ok(());
        }
        self.filled += 1;
        let Some(Value { kind, text }) = value else {
            reader.builder.push_null();
            return Ok(());
        };
        let ty = reader.builder.ty();
        let off_guess = *guessed
            && match kind {
                Kind::Nested => *ty != Type::Json,
                Kind::String => !matches!(ty, Type::Text | Type::Json) && !self.reading.may_be_typed(text),
                Kind::Literal => false,
            };
        let outcome = match ty {
            _ if off_guess => Err(Unfit::Misguess),
            Type::Json | Type::Text if kind == Kind::Nested => {
                reader.builder.push_written(|out| json::write_compact(text, out));
                Ok(())
            }
            Type::Json if kind == Kind::Literal && non_finite(text).is_some() => {
                reader.builder.push_json_string(text);
                Ok(())
            }
            Type::Json => {
                reader.builder.push_bytes(text);
                Ok(())
            }
            _ => reader.push(text),
        };
        match outcome {
            Ok(()) => {}
            Err(Unfit::Misguess) => return Err(misguess(&self.layout.label)),
            Err(cause) => {
                self.batch.misfits.push(Misfit::cell(row, column, text, cause));
                reader.builder.push_null();
            }
        }
        Ok(())
    }

    fn end_row(&mut self, span: Range<usize>, line: u64, fault: Option<Unfit>) {
        let row = self.batch.rows;
        if self.filled < self.fields.len() {
            let absent = self.fields.iter_mut().filter(|field| field.reader.builder.rows() == row);
            absent.for_each(|field| field.reader.builder.push_null());
        }
        self.batch.misfits.extend(fault.map(|cause| Misfit { row, cell: None, cause }));
        self.batch.places.set(row, line);
        self.batch.rows += 1;
        if self.reading.keep_raw {
            self.spans.push(span);
        }
        (self.next, self.filled) = (0, 0);
    }
}
