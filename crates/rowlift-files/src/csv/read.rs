use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::new_null_array;
use parking_lot::Mutex;
use rowlift_core::values::number::{Mark, quick_decimal, ungroup};
use rowlift_core::values::{CellReader, CellRule, Conventions, Unfit, is_null_word};
use rowlift_core::{At, Batch, Column, Delivery, Error, Misfit, Places, RawRows, ReadOptions, Result, Skipped, Type};

use super::sniff::{Head, sniff};
use super::tokenizer::{Fault, Row, Span, Tokenizer};
use super::totals::{self, Totals};
use crate::read::blocks::{self, Block, Blocks, Boundaries};
use crate::read::guessed::{Description, Evidence, ODD_LAYOUT, Reading, RuleContext, Seen, Settled, misguess};
use crate::read::input::Input;
use crate::read::transcode::ENCODING_FIX;
use crate::{FileOptions, Format, Verdict, limits};

pub struct CsvReading {
    options: FileOptions,
    keep_raw: bool,
    has_limit: bool,
    /// What was found in each file that has been added up.
    totals: Mutex<HashMap<Arc<str>, Option<Totals>>>,
}

pub struct Layout {
    pub head: Head,
    label: Arc<str>,
    is_sheet: bool,
    input: Input,
    /// The row of totals that is passed over.
    totals: Option<Totals>,
}

impl Boundaries for Layout {
    fn last_boundary(&self, text: &[u8]) -> Option<usize> {
        self.head.dialect.last_boundary(text)
    }

    fn line_end(&self) -> u8 {
        self.head.dialect.line_end
    }
}

impl Layout {
    fn place(&self, line: u64) -> String {
        format!("{} {line}", if self.is_sheet { "row" } else { "line" })
    }

    /// The name of a field, which is made up for one that the header leaves empty.
    fn name(&self, field: usize) -> String {
        Some(self.head.names[field].clone()).filter(|name| !name.is_empty()).unwrap_or(format!("column{}", field + 1))
    }
}

impl CsvReading {
    pub fn new(options: &FileOptions, read: &ReadOptions) -> Self {
        Self {
            options: options.clone(),
            keep_raw: read.keep_raw,
            has_limit: read.limit.is_some(),
            totals: Mutex::default(),
        }
    }

    fn blocks(&self, input: &Input) -> Result<Blocks> {
        Blocks::open(input, self.options.encoding.as_deref().filter(|_| input.kind.format != Format::Xlsx))
    }

    fn find_totals(&self, input: &Input, head: &Head) -> Result<Option<Totals>> {
        let mut known = self.totals.lock();
        if let Some(totals) = known.get(&input.label) {
            return Ok(*totals);
        }
        let mut blocks = self.blocks(input)?;
        let start = blocks.peek(head.data_start)?.0.len().min(head.data_start);
        blocks.skip(start, head.dialect.line_end);
        let totals = totals::find(blocks, head.dialect, head.names.len())?;
        known.insert(input.label.clone(), totals);
        Ok(totals)
    }

    fn question_totals(&self, layout: &Layout, block: &Block) -> Result<()> {
        // Under a limit, the input may never end.
        if self.options.totals_row.is_none()
            && (block.is_last || !self.has_limit)
            && totals::may_end(block, layout.head.dialect)
            && let Some(totals) = self.find_totals(&layout.input, &layout.head)?
        {
            return Err(Error::new(format!("{} holds the totals of the rows above it", layout.place(totals.line)))
                .at(&layout.label)
                .fix("add --totals-row skip to leave it out, or --totals-row keep to load it"));
        }
        Ok(())
    }

    fn conventions(&self, layout: &Layout) -> Conventions {
        let delimiter = layout.head.dialect.delimiter;
        // Spreadsheets with a decimal comma save with semicolons or tabs. Elsewhere `1,5` is likelier a list.
        let implied = (!matches!(delimiter, b';' | b'\t')).then_some(Mark::Point);
        Conventions {
            mark: self.options.decimal_mark.or(implied),
            doubt_points: delimiter == b';',
            date_format: self.options.date_format.as_deref().map(Arc::from),
            numbers_are_marked: false,
        }
    }
}

impl Reading for CsvReading {
    type Layout = Layout;

    const ROWS_END_LINES: bool = true;

    fn open(&self, input: &Input) -> Result<(Layout, Blocks)> {
        let is_sheet = input.kind.format == Format::Xlsx;
        let mut blocks = self.blocks(input)?;
        let mut window = 1 << 16;
        let head = loop {
            let (text, whole) = blocks.peek(window)?;
            let has_rows =
                whole || window >= limits::ROW_BYTES / 8 || memchr::memchr2_iter(b'\n', b'\r', text).count() > 8;
            if has_rows && let Some(head) = sniff(text, whole, input.kind.format, &self.options).at(&input.label)? {
                break head;
            }
            if window >= limits::ROW_BYTES {
                return Err(Error::new(format!("no header ends within the limit of {} MB", limits::ROW_BYTES >> 20))
                    .at(&input.label)
                    .fix("check that this is delimited text, and look for a quote that is never closed"));
            }
            window *= 4;
        };
        blocks.skip(head.data_start, head.dialect.line_end);
        let totals =
            if self.options.totals_row == Some(Verdict::Skip) { self.find_totals(input, &head)? } else { None };
        Ok((Layout { head, label: input.label.clone(), is_sheet, input: input.clone(), totals }, blocks))
    }

    fn observe(&self, layout: &Layout, block: Block, evidence: &mut Evidence) -> Result<u64> {
        self.question_totals(layout, &block)?;
        let (width, conventions) = (layout.head.names.len(), self.conventions(layout));
        let mut guesses = vec![rowlift_core::values::Guess::default(); width];
        let (mut has_values, mut has_words) = (vec![false; width], vec![false; width]);
        let mut used: Vec<bool> = layout.head.names.iter().map(|name| !name.is_empty()).collect();
        let (mut rows, mut scratch) = (Rows::new(&block, layout, &self.options, false), Vec::new());
        while rows.advance() {
            for (field, guess) in guesses.iter_mut().enumerate().filter(|(_, guess)| !guess.is_final(&conventions)) {
                for span in rows.spans[field..].iter().step_by(width).filter(|span| !span.is_null()) {
                    let cell = span.value(&block.text, &mut scratch);
                    used[field] |= !cell.trim_ascii().is_empty();
                    if layout.is_sheet && !span.is_quoted(&block.text) {
                        has_values[field] = true;
                    } else if layout.is_sheet {
                        has_words[field] |= is_null_word(cell)
                            || cell.eq_ignore_ascii_case(b"true")
                            || cell.eq_ignore_ascii_case(b"false");
                        if is_respelled_number(cell) && self.options.decimal_mark.is_none() {
                            guess.observe_text();
                        }
                    }
                    guess.observe(cell, &conventions);
                    if guess.is_final(&conventions) {
                        break;
                    }
                }
            }
        }
        (evidence.from_header, evidence.conventions) = (true, Some(conventions));
        for field in (0..width).filter(|&field| used[field]) {
            // A sheet has its own booleans and empty cells, so among nothing but text cells such words are text.
            if has_words[field] && !has_values[field] {
                guesses[field].observe_text();
            }
            let position = evidence.column(&layout.name(field))?;
            evidence.columns[position].guess.merge(&guesses[field]);
        }
        Ok(rows.count as u64)
    }

    fn rule(&self, column: &Seen, wish: Option<&Column>, context: &RuleContext) -> Result<CellRule> {
        let &RuleContext { wishes, conventions, file, complete } = context;
        match (wish, wishes.delivery) {
            (None, Delivery::Text) => Ok(CellRule::fixed(Type::Text)),
            (None, Delivery::Json) => CellRule::for_json(&column.guess, conventions, file, complete),
            _ => CellRule::new(&column.guess, conventions, file, wish.map(|wish| wish.ty.clone()), complete),
        }
    }

    fn decode(&self, layout: &Layout, block: Block, settled: &Settled) -> Result<Batch> {
        self.question_totals(layout, &block)?;
        let width = layout.head.names.len();
        let names: Vec<String> = (0..width).map(|field| layout.name(field)).collect();
        let targets = settled.evidence.pair(&names);
        let has_new_column =
            targets.iter().zip(&layout.head.names).any(|(target, name)| target.is_none() && !name.is_empty());
        if has_new_column || !settled.evidence.allows_for(&self.conventions(layout)) {
            return Err(misguess(&layout.label));
        }
        let most_rows =
            (blocks::count(layout.line_end(), &block.text) as usize).min(block.text.len() / width.max(1)) + 1;
        let mut readers: Vec<Option<(usize, CellReader)>> = targets
            .iter()
            .map(|target| {
                target.map(|column| {
                    (column, settled.rules[column].reader(if settled.wishes.needs(column) { most_rows } else { 0 }))
                })
            })
            .collect();

        let mut rows = Rows::new(&block, layout, &self.options, self.keep_raw);
        while rows.advance() {
            for (field, reader) in readers.iter_mut().enumerate() {
                let spans = &rows.spans[field..];
                let guess_holds = match reader {
                    Some((column, _)) if !settled.wishes.needs(*column) => true,
                    Some((column, reader)) => {
                        read_column(&block.text, spans, width, reader, *column, &mut rows.misfits)
                    }
                    None => spans
                        .iter()
                        .step_by(width)
                        .all(|span| span.value(&block.text, &mut Vec::new()).trim_ascii().is_empty()),
                };
                if !guess_holds {
                    return Err(misguess(&layout.label));
                }
            }
        }

        let Rows { count, places, misfits, skipped, raw, .. } = rows;
        let mut columns = vec![None; settled.rules.len()];
        for (column, reader) in readers.into_iter().flatten().filter(|(column, _)| settled.wishes.needs(*column)) {
            columns[column] = Some(reader.finish()?);
        }
        let columns = columns.into_iter().zip(&settled.rules);
        let columns = columns.map(|(array, rule)| array.unwrap_or_else(|| new_null_array(&rule.ty.storage(), count)));
        let raw = raw.map(|spans| RawRows { text: block.text.into(), spans });
        Ok(Batch { misfits, skipped, raw, ..Batch::new(columns.collect(), count, places) })
    }

    fn describe(&self, layout: &Layout) -> Description {
        let head = &layout.head;
        let mut details = Vec::new();
        if !layout.is_sheet {
            details.push(("delimiter", format!("{:?}", head.dialect.delimiter as char)));
        }
        let header = if self.options.no_header { "none".into() } else { format!("line {}", head.title_lines + 1) };
        if self.options.skip.is_none() {
            details.push(("header", header));
        }
        let title = (head.title_lines > 0).then(|| format!("the title above line {}", head.title_lines + 1));
        let doubt = head
            .looks_like_data
            .then(|| format!("line {} as the header; add --no-header if it is data", head.title_lines + 1));
        let units = head.units_line.map(|line| format!("the units in {}", layout.place(line)));
        let totals = layout.totals.map(|totals| format!("the totals in {}", layout.place(totals.line)));
        if head.dialect.padded || head.names.iter().any(String::is_empty) {
            details.push((ODD_LAYOUT, "spaces or separators that are not part of any value".into()));
        }
        // Only a look at every cell finds the text cells that would pass for numbers.
        Description {
            details,
            skipped: [title, doubt, units, totals].into_iter().flatten().collect(),
            unnamed: self.options.no_header,
            needs_survey: layout.is_sheet,
        }
    }
}

/// Pushes every `width`-th span, and tells whether the guess still holds.
fn read_column(
    text: &[u8],
    spans: &[Span],
    width: usize,
    reader: &mut CellReader,
    column: usize,
    misfits: &mut Vec<Misfit>,
) -> bool {
    let (mut next, mut scratch) = (0, Vec::new());
    while next < spans.len() {
        let usual = (next..spans.len()).step_by(width).map(|index| spans[index].bounds());
        next += reader.push_usual(text, usual) * width;
        let Some(span) = spans.get(next) else { break };
        next += width;
        let cell = span.value(text, &mut scratch);
        match reader.push_unusual(cell) {
            Ok(()) => {}
            Err(Unfit::Misguess) => return false,
            Err(cause) => {
                misfits.push(Misfit::cell(reader.builder.rows(), column, cell, cause));
                reader.builder.push_null();
            }
        }
    }
    true
}

/// Whether reading a sheet's text cell as a number would change how it is written, as with `1.10` or `1,234`.
fn is_respelled_number(cell: &[u8]) -> bool {
    let is_canonical = quick_decimal(cell).is_some_and(|(_, _, scale)| scale == 0 || !cell.ends_with(b"0"));
    !is_canonical && ungroup(cell.trim_ascii(), Mark::Point, &mut Vec::new()).is_some()
}

fn is_blank(span: Span, text: &[u8]) -> bool {
    span.is_null() || (!span.is_quoted(text) && span.value(text, &mut Vec::new()).trim_ascii().is_empty())
}

/// Walks a block in groups of rows that fit the processor's cache. Each row of a group has one span for each field:
/// lines that hold no data are skipped, and a faulty row becomes a misfit with NULLs.
struct Rows<'b> {
    text: &'b [u8],
    tokenizer: Tokenizer<'b>,
    first_line: u64,
    head: &'b Head,
    options: &'b FileOptions,
    is_sheet: bool,
    is_utf8: bool,
    spans: Vec<Span>,
    count: usize,
    places: Places,
    misfits: Vec<Misfit>,
    skipped: Skipped,
    raw: Option<Vec<Range<usize>>>,
}

impl<'b> Rows<'b> {
    const GROUP_CELLS: usize = 4096;
    const GROUP_ROWS: usize = 128;

    fn new(block: &'b Block, layout: &'b Layout, options: &'b FileOptions, keep_raw: bool) -> Self {
        let places = if layout.is_sheet { Places::rows } else { Places::lines };
        let end = layout.totals.map_or(u64::MAX, |totals| totals.offset.saturating_sub(block.offset));
        let text = &block.text[..end.min(block.text.len() as u64) as usize];
        Self {
            text,
            is_sheet: layout.is_sheet,
            tokenizer: Tokenizer::new(text, layout.head.dialect),
            first_line: block.first_line,
            head: &layout.head,
            options,
            is_utf8: simdutf8::basic::from_utf8(&block.text).is_ok(),
            spans: Vec::new(),
            count: 0,
            places: places(layout.label.clone(), block.first_line),
            misfits: Vec::new(),
            skipped: Skipped::default(),
            raw: keep_raw.then(Vec::new),
        }
    }

    /// Replaces `spans` by the next group, and tells whether there was one.
    fn advance(&mut self) -> bool {
        let width = self.head.names.len();
        let group = Self::GROUP_CELLS.max(Self::GROUP_ROWS * width);

        // Held in a local, the list's length can stay in a register.
        let mut spans = std::mem::take(&mut self.spans);
        spans.clear();
        while spans.len() < group {
            let before = spans.len();
            let Some(row) = self.tokenizer.next_row(&mut spans) else { break };
            let (start, end) = spans[before].bounds();
            let plainly_data = spans.len() - before == width
                && row.fault.is_none()
                && !(row.spans_lines && self.doubts_quotes())
                && self.is_utf8
                && matches!(self.text.get(start..end), Some([b'!'..0xEF, ..]))
                && !self.head.is_header(&self.text[row.start..row.end]);
            if plainly_data || self.admit(row, &mut spans, before) {
                self.places.set(self.count, self.first_line + row.line);
                self.raw.iter_mut().for_each(|raw| raw.push(row.start..row.end));
                self.count += 1;
            }
        }
        if let Some(null) = &self.options.null {
            let is_null = |span: &Span| self.text.get(span.bounds().0..span.bounds().1) == Some(null.as_bytes());
            spans
                .iter_mut()
                .filter(|span| is_null(span) && !span.is_quoted(self.text))
                .for_each(|span| *span = Span::default());
        }
        self.spans = spans;
        !self.spans.is_empty()
    }

    /// Takes a closer look at the row whose spans start at `first`, and tells whether it counts as a row.
    #[inline(never)]
    fn admit(&mut self, row: Row, spans: &mut Vec<Span>, first: usize) -> bool {
        let (width, cells) = (self.head.names.len(), &spans[first..]);
        if self.is_sheet && self.text[row.start..row.end].iter().filter(|&&byte| byte != b',').eq(b" ") {
            spans.truncate(first);
            spans.resize(first + width, Span::default());
            return true;
        }
        let keeps_blank = cells.len() == width && self.head.keeps_empty_rows;
        const OLD_END_OF_FILE: &[u8] = b"\x1a";
        if self.text[row.start..] == *OLD_END_OF_FILE
            || (!keeps_blank && row.fault.is_none() && cells.iter().all(|span| is_blank(*span, self.text)))
        {
            self.skipped.empty_rows += (cells.len() == width) as u64;
        } else if self.repeats_header(row) {
            self.skipped.repeated_headers += 1;
        } else {
            if let Some((reason, fix)) = self.fault(row, cells.len()) {
                self.misfits.push(Misfit::row(self.count, reason, fix));
                spans.truncate(first);
                spans.resize(first + width, Span::default());
            }
            return true;
        }
        spans.truncate(first);
        false
    }

    /// Joined exports may repeat the byte order mark too. In one column, the header could as well be a value.
    fn repeats_header(&self, row: Row) -> bool {
        let line = &self.text[row.start..row.end];
        self.head.names.len() > 1 && self.head.is_header(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line))
    }

    /// Tab-separated files often have no quoting. Stating the delimiter says that this one has.
    fn doubts_quotes(&self) -> bool {
        self.head.dialect.delimiter == b'\t' && self.options.delimiter.is_none()
    }

    /// Whether each line within the row would be a whole row if quotes were ordinary characters.
    fn could_be_many_rows(&self, row: Row) -> bool {
        let width = self.head.names.len() as u64;
        let mut lines = self.text[row.start..row.end].split(|&byte| byte == self.head.dialect.line_end);
        row.spans_lines
            && width > 1
            && self.doubts_quotes()
            && lines.all(|line| blocks::count(b'\t', line) + 1 == width)
    }

    fn fault(&self, row: Row, fields: usize) -> Option<(String, &'static str)> {
        let width = self.head.names.len();
        Some(match row.fault {
            Some(Fault::UnclosedQuote) => (
                "a quote is never closed".into(),
                "check whether the file is cut off; if quotes are ordinary characters in it, add --no-quotes",
            ),
            Some(Fault::TextAfterQuote) => (
                "text follows a closing quote".into(),
                "write a quote inside a quoted cell as two (\"\"); if quotes are ordinary characters, add --no-quotes",
            ),
            Some(Fault::TooManyFields) => {
                (format!("over {} fields, {width} expected", limits::COLUMNS), "check the line ends")
            }
            None if self.could_be_many_rows(row) => (
                "quotes join lines that could each be a row".into(),
                "add --no-quotes if they are ordinary characters, or --delimiter tab if they do enclose a cell",
            ),
            None if fields != width => (
                format!("{fields} {}, {width} expected", if fields == 1 { "field" } else { "fields" }),
                "look for a separator that lacks quotes, or a file that is cut off; --delimiter and --skip override \
                 what was detected",
            ),
            None if !self.is_utf8 && str::from_utf8(&self.text[row.start..row.end]).is_err() => {
                ("the text is not valid UTF-8".into(), ENCODING_FIX)
            }
            None => return None,
        })
    }
}
