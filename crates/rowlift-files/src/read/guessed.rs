//! The source for formats that do not state their columns or types.
//!
//! It guesses from the first rows and reads on that guess. A cell that contradicts it ends the attempt; a survey of
//! everything then settles the matter, so a load starts at most twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arrow_array::ArrayRef;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::values::number::Mark;
use rowlift_core::values::time::Notation;
use rowlift_core::values::{CellRule, Conventions, Guess, Speller, Style, Unfit};
use rowlift_core::{
    At, Batch, Chunk, Chunks, Column, Error, ErrorKind, Misfit, Part, ReadOptions, Result, Source, Table, TableName,
    Type, Use, Version, Wishes,
};

use super::blocks::{Block, Blocks, Boundaries};
use super::input::{Input, Inputs};
use crate::limits;

/// What differs between the formats.
pub trait Reading: Send + Sync {
    /// What the start of one file tells about all of it.
    type Layout: Boundaries + Send + Sync;

    /// No line holds two rows.
    const ROWS_END_LINES: bool = false;

    /// Reads past what precedes the rows.
    fn open(&self, input: &Input) -> Result<(Self::Layout, Blocks)>;

    /// Adds a block's columns and cells to the evidence, and returns its count of rows.
    fn observe(&self, layout: &Self::Layout, block: Block, evidence: &mut Evidence) -> Result<u64>;

    fn rule(&self, column: &Seen, wish: Option<&Column>, context: &RuleContext) -> Result<CellRule>;

    fn decode(&self, layout: &Self::Layout, block: Block, settled: &Settled) -> Result<Batch>;

    fn describe(&self, layout: &Self::Layout) -> Description;
}

#[derive(Default)]
pub struct Description {
    pub details: Vec<(&'static str, String)>,
    pub skipped: Vec<String>,
    pub unnamed: bool,
    /// A sample is not enough to guess from.
    pub needs_survey: bool,
}

/// The label of a detail which says that Rowlift's own rows would not match the file's.
pub const ODD_LAYOUT: &str = "written with";

/// What the cells of one column have shown.
#[derive(Clone, Debug)]
pub struct Seen {
    pub name: String,
    pub guess: Guess,
    /// Some value is a list or an object.
    pub is_nested: bool,
    /// Some string is a date that is not in ISO order, and so text unless a date is asked for.
    pub has_loose_dates: bool,
}

impl Seen {
    pub fn guessed_column(&self) -> Column {
        Column::new(&self.name, self.guess.ty(Style::default()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub columns: Vec<Seen>,
    positions: HashMap<String, usize>,
    /// The bytes of the shortest row, where a row may leave columns out.
    pub shortest_row: Option<usize>,
    /// A file's header gave these names, so they match others ignoring case and outer spaces.
    pub from_header: bool,
    /// What holds for all the files.
    pub conventions: Option<Conventions>,
}

impl Evidence {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The position of the column with exactly this name, which is added if it is new.
    pub fn column(&mut self, name: &str) -> Result<usize> {
        if let Some(position) = self.position(name) {
            return Ok(position);
        }
        limits::check_columns(self.columns.len() + 1)?;
        self.positions.insert(name.into(), self.columns.len());
        self.columns.push(Seen {
            name: name.into(),
            guess: Guess::default(),
            is_nested: false,
            has_loose_dates: false,
        });
        Ok(self.columns.len() - 1)
    }

    /// For each name of a header, its column.
    pub fn pair(&self, names: &[impl AsRef<str>]) -> Vec<Option<usize>> {
        let exact: Vec<_> = names.iter().map(|name| self.position(name.as_ref())).collect();
        if exact.contains(&None) {
            let known: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
            return rowlift_core::names::pair(names, &known);
        }
        exact
    }

    /// Whether the evidence was weighed with a file of these conventions in mind.
    pub fn allows_for(&self, theirs: &Conventions) -> bool {
        self.conventions.as_ref().is_some_and(|ours| {
            (ours.mark.is_none() || ours.mark == theirs.mark) && ours.doubt_points >= theirs.doubt_points
        })
    }

    pub fn merge(&mut self, other: Evidence) -> Result<()> {
        let names: Vec<&str> = other.columns.iter().map(|column| column.name.as_str()).collect();
        let pairs = if other.from_header { self.pair(&names) } else { vec![None; names.len()] };
        for (theirs, pair) in other.columns.iter().zip(pairs) {
            let position = pair.map_or_else(|| self.column(&theirs.name), Ok)?;
            self.columns[position].guess.merge(&theirs.guess);
            self.columns[position].is_nested |= theirs.is_nested;
            self.columns[position].has_loose_dates |= theirs.has_loose_dates;
        }
        if let Some(theirs) = other.conventions {
            let ours = self.conventions.get_or_insert_with(|| theirs.clone());
            ours.mark.take_if(|mark| Some(*mark) != theirs.mark);
            ours.doubt_points |= theirs.doubt_points;
        }
        self.shortest_row = self.shortest_row.into_iter().chain(other.shortest_row).min();
        Ok(())
    }
}

pub struct RuleContext<'a> {
    pub wishes: &'a Wishes,
    pub conventions: &'a Conventions,
    pub file: Style,
    /// The evidence covers every row.
    pub complete: bool,
}

/// The columns and how to read each.
#[derive(Default)]
pub struct Settled {
    pub evidence: Evidence,
    pub rules: Vec<CellRule>,
    /// How each typed copy is read from its column's spelling.
    pub copies: Vec<Option<CellRule>>,
    pub wishes: Wishes,
}

impl Settled {
    /// Chooses each column's rule. `complete` says that the evidence covers every row.
    pub fn decide(&mut self, reading: &impl Reading, wishes: &Wishes, complete: bool, origin: &str) -> Result<()> {
        let columns = &self.evidence.columns;
        let context = RuleContext {
            wishes,
            conventions: &self.evidence.conventions.clone().unwrap_or_default(),
            file: Style::shared(columns.iter().map(|column| &column.guess)),
            complete,
        };
        let (plain, mut rules, mut copies) = (Wishes::default(), Vec::new(), Vec::new());
        let has_commas = [context.conventions.mark, context.file.mark].contains(&Some(Mark::Comma));
        for (index, column) in columns.iter().enumerate() {
            let rule = |wish, wishes| {
                reading.rule(column, wish, &RuleContext { wishes, ..context }).map_err(|doubt| {
                    let doubt = doubt.at(format_args!("{origin}, column {}", column.name));
                    // A later row may end the doubt.
                    if complete { doubt } else { doubt.with_kind(ErrorKind::Misguess) }
                })
            };
            let (own, copy) = match wishes.uses.get(index) {
                Some(Use::Nothing) => (CellRule::fixed(Type::Text), None),
                Some(Use::AlsoTyped(wish)) => {
                    match (rule(wishes.column(index), wishes)?, rule(wish.as_deref(), &plain)?) {
                        // Such a number has lost its spelling anyway.
                        (own, typed) if own.ty == typed.ty || (own.ty.is_number() && has_commas) => (typed, None),
                        (own, typed) => (own, Some(typed)),
                    }
                }
                _ => (rule(wishes.column(index), wishes)?, None),
            };
            rules.push(own);
            copies.push(copy);
        }
        (self.rules, self.copies) = (rules, copies);
        self.wishes = wishes.clone();
        Ok(())
    }
}

pub fn misguess(origin: &str) -> Error {
    Error::of(ErrorKind::Misguess, format!("{origin} changed while it was being read"))
        .fix("run again when it is whole")
}

pub struct GuessedSource<R: Reading> {
    reading: R,
    name: TableName,
    inputs: Inputs,
    options: ReadOptions,
    /// The first file that has anything in it.
    first: Arc<R::Layout>,
    settled: Settled,
    complete: bool,
    /// Some value fits the user's date format, in this table or another of the run.
    date_format_fits: Arc<AtomicBool>,
}

impl<R: Reading> GuessedSource<R> {
    const SAMPLE_BYTES: usize = 1 << 20;

    pub fn open(
        reading: R,
        name: TableName,
        inputs: Inputs,
        options: &ReadOptions,
        date_format_fits: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (mut evidence, mut first) = (Evidence::default(), None);
        let (mut budget, mut complete) = (Self::SAMPLE_BYTES, true);
        for input in &inputs.all {
            if budget == 0 {
                complete = false;
                break;
            }
            let (layout, mut blocks) = reading.open(input)?;
            let was_empty = evidence.columns.is_empty();
            while let Some(block) = blocks.next(&layout, Self::SAMPLE_BYTES)? {
                let is_last = block.is_last;
                budget = budget.saturating_sub(block.text.len().max(4096));
                let mut found = Evidence::default();
                reading.observe(&layout, block, &mut found)?;
                evidence.merge(found).at(&input.label)?;
                if evidence.columns.is_empty() {
                    budget = Self::SAMPLE_BYTES;
                } else if !is_last {
                    (budget, complete) = (0, false);
                    break;
                }
            }
            if was_empty {
                first = Some(Arc::new(layout));
            }
        }
        let first = first.expect("a listing is never empty");
        let settled = Settled { evidence, ..Settled::default() };
        let mut source =
            Self { reading, name, inputs, options: options.clone(), first, settled, complete, date_format_fits };
        source.note_date_format();
        if source.reading.describe(&source.first).needs_survey {
            source.survey()?;
        }
        Ok(source)
    }

    fn note_date_format(&self) {
        let fits = self.settled.evidence.columns.iter().any(|column| column.guess.fits_date_format());
        self.date_format_fits.fetch_or(fits, Ordering::Relaxed);
    }

    /// A pattern that fits nothing is a mistake, unless there were no dates for it to fit.
    fn check_date_format(&self, wishes: &Wishes) -> Result<()> {
        let Evidence { columns, conventions, .. } = &self.settled.evidence;
        let Some(pattern) = conventions.as_ref().and_then(|conventions| conventions.date_format.as_ref()) else {
            return Ok(());
        };
        let wants_date = |index: &usize| wishes.column(*index).is_some_and(|wish| wish.ty.has_date());
        let mut dated: Vec<usize> = (0..columns.len()).filter(wants_date).collect();
        if dated.is_empty() {
            dated.extend(0..columns.len());
        }
        if self.date_format_fits.load(Ordering::Relaxed)
            || (self.complete && dated.iter().all(|&index| columns[index].guess.is_empty()))
        {
            return Ok(());
        }
        let kind = if self.complete { ErrorKind::Failed } else { ErrorKind::Misguess };
        Err(Error::of(kind, format!("no value fits --date-format '{pattern}'")).at(&self.inputs.all[0].label).fix(
            "give a pattern for the whole value, such as '%d.%m.%y %H:%M' for 31.01.26 14:30, or leave the flag out",
        ))
    }

    /// Sparse rows take far more room as columns than as text, so their blocks are smaller.
    fn block_bytes(&self) -> usize {
        let evidence = &self.settled.evidence;
        let most_rows = self.options.chunk_bytes * 2 / evidence.columns.len().max(1);
        let sparse = evidence.shortest_row.map_or(usize::MAX, |shortest| (most_rows * shortest).max(256));
        self.options.chunk_bytes.min(sparse)
    }

    fn blocks(&self, input: usize) -> Result<Chunks<'_, TextChunk<'_, R>>> {
        let (layout, mut blocks) = self.reading.open(&self.inputs.all[input])?;
        let (layout, bytes) = (Arc::new(layout), self.block_bytes());
        Ok(Box::new(std::iter::from_fn(move || {
            let block = blocks.next(&*layout, bytes).transpose()?;
            Some(block.map(|block| TextChunk { source: self, layout: layout.clone(), block }))
        })))
    }

    fn table_with(&self, column: impl Fn(usize, &Seen) -> Column) -> Table {
        let Description { mut skipped, unnamed, .. } = self.reading.describe(&self.first);
        skipped.extend(self.inputs.skipped());
        let columns = self.settled.evidence.columns.iter().enumerate().map(|(index, seen)| column(index, seen));
        Table { skipped, unnamed, guessed: true, ..Table::new(self.name.clone(), columns.collect()) }
    }
}

impl<R: Reading> Source for GuessedSource<R> {
    fn table(&self) -> Table {
        self.table_with(|_, seen| seen.guessed_column())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.check_date_format(wishes)?;
        self.settled.decide(&self.reading, wishes, self.complete, &self.inputs.all[0].label)?;
        Ok(self.table_with(|index, seen| Column {
            is_blank: seen.guess.is_empty() && !seen.is_nested && wishes.column(index).is_none(),
            ..Column::new(&seen.name, self.settled.rules[index].ty.clone())
        }))
    }

    fn survey(&mut self) -> Result<()> {
        if self.complete {
            return Ok(());
        }
        // Evidence is merged in the input's order, so that columns come in the same order for any count of jobs.
        let merged = rowlift_core::InOrder::new(self.settled.evidence.clone(), 64);
        let rows = AtomicU64::new(0);
        let work = |feed: &mut Feed<TextChunk<R>>| {
            while let Some((sequence, chunk)) = feed.take()? {
                let mut found = Evidence::default();
                let count = self.reading.observe(&chunk.layout, chunk.block, &mut found)?;
                merged.push(sequence, found, 1, Evidence::merge)?;
                // The load may cut its blocks elsewhere, and decodes all of its last one.
                let enough = self.options.limit.map(|limit| limit + self.options.chunk_bytes as u64);
                if enough.is_some_and(|enough| rows.fetch_add(count, Ordering::Relaxed) >= enough) {
                    feed.stop();
                }
            }
            Ok(())
        };
        let shape = Shape { parts: self.inputs.all.len(), workers: self.options.jobs, open_parts: 1 };
        pump::run(shape, &|input| self.blocks(input), &work, &|| merged.abandon())?;
        self.settled.evidence = merged.into_consumer();
        self.complete = true;
        self.note_date_format();
        Ok(())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(self.inputs.all.iter().map(|input| Part { object: input.label.to_string(), range: None }).collect())
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let chunks = self.blocks(self.inputs.position(part)?)?;
        Ok(Box::new(chunks.map(|chunk| Ok(Box::new(chunk?) as Box<dyn Chunk>))))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        Ok(self.inputs.all[self.inputs.position(part)?].version())
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        self.inputs.size()
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.inputs.size()? / (7 * self.settled.evidence.columns.len().max(1) as u64))
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let style = Style::shared(self.settled.evidence.columns.iter().map(|column| &column.guess));
        let comma = (style.mark == Some(Mark::Comma)).then(|| (ODD_LAYOUT, "a decimal comma".into()));
        [self.inputs.details(), self.reading.describe(&self.first).details, Vec::from_iter(comma)].concat()
    }
}

struct TextChunk<'s, R: Reading> {
    source: &'s GuessedSource<R>,
    layout: Arc<R::Layout>,
    block: Block,
}

impl<R: Reading> Chunk for TextChunk<'_, R> {
    fn weight(&self) -> u64 {
        self.block.weight
    }

    fn narrow(&mut self, rows: usize, wanted: &[usize]) -> bool {
        R::ROWS_END_LINES && self.block.keep_lines(self.layout.line_end(), rows, wanted)
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let settled = &self.source.settled;
        let mut batch = self.source.reading.decode(&self.layout, self.block, settled)?;
        for (position, rule) in settled.copies.iter().enumerate() {
            let copy = rule
                .as_ref()
                .map(|rule| typed_copy(&mut batch, position, &settled.rules[position].ty, rule))
                .transpose()?;
            batch.typed_copies.push(copy);
        }
        Ok(batch)
    }
}

/// Reads a column that has kept its spelling, which is of type `spelled`, by another rule.
fn typed_copy(batch: &mut Batch, position: usize, spelled: &Type, rule: &CellRule) -> Result<ArrayRef> {
    let speller = Speller::new(&batch.columns[position], spelled, Notation::ISO);
    let (mut reader, mut text) = (rule.reader(batch.rows), Vec::new());
    while reader.builder.rows() < batch.rows {
        if let Some(texts) = speller.texts().filter(|_| rule.ty != Type::Text) {
            let spans =
                texts.offsets[reader.builder.rows()..].windows(2).map(|ends| (ends[0] as usize, ends[1] as usize));
            reader.push_usual(texts.data, spans);
        }
        let row = reader.builder.rows();
        if row == batch.rows {
            break;
        } else if speller.cells.is_null(row) {
            reader.builder.push_null();
            continue;
        }
        text.clear();
        speller.write(row, &mut text);
        if *spelled == Type::Json && text.starts_with(b"\"") {
            text = serde_json::from_slice::<String>(&text).unwrap_or_default().into_bytes();
        }
        match reader.push(&text) {
            Ok(()) => {}
            Err(Unfit::Misguess) => return Err(misguess(batch.places.origin())),
            Err(cause) => {
                batch.misfits.push(Misfit::cell(row, position, &text, cause));
                reader.builder.push_null();
            }
        }
    }
    reader.finish()
}
