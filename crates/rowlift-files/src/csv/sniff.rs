//! Works out from a file's first rows how it is separated and where its header is.

use rowlift_core::values::{Conventions, Guess, is_null_word};
use rowlift_core::{Error, Result, names};

use super::tokenizer::{Dialect, Fault, Tokenizer};
use super::{null_rows, units};
use crate::read::blocks::{Boundaries, count};
use crate::read::transcode::ENCODING_FIX;
use crate::{FileOptions, Format, Verdict, limits};

pub struct Head {
    pub dialect: Dialect,
    /// One for each field of a row. Names are empty only for fields at the end that have shown no value.
    pub names: Vec<String>,
    /// The header as it is written, to recognise it when it comes again. Empty if there is none.
    pub header: Vec<u8>,
    /// The same header as Rowlift writes it in a file with, or without, rows of NULLs.
    pub twin_header: Option<Vec<u8>>,
    pub keeps_empty_rows: bool,
    pub has_crlf: bool,
    /// Some of the header's names are numbers or dates.
    pub looks_like_data: bool,
    pub data_start: usize,
    pub title_lines: u64,
    /// The line of units that is passed over.
    pub units_line: Option<u64>,
}

impl Head {
    #[inline(always)]
    pub fn is_header(&self, line: &[u8]) -> bool {
        line.len().abs_diff(self.header.len()) <= 2
            && (line == self.header || self.twin_header.as_deref() == Some(line))
    }
}

/// In the order in which a tie is settled: a comma is the likeliest to be part of a value.
const DELIMITERS: [u8; 4] = *b"\t;,|";
const SAMPLE_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 30;

struct Line {
    cells: Vec<Vec<u8>>,
    start: usize,
    end: usize,
    next: usize,
    number: u64,
    sound: bool,
    /// Every delimiter has a space after it.
    padded: bool,
}

impl Line {
    /// The cells up to the last one that has a value.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }
}

/// Returns nothing if `text` ends before the header does and is not the whole file.
pub fn sniff(text: &[u8], whole: bool, format: Format, options: &FileOptions) -> Result<Option<Head>> {
    let carriage_returns_only = format == Format::Xlsx || (text.contains(&b'\r') && !text.contains(&b'\n'));
    let has_crlf = memchr::memchr(b'\n', text).is_some_and(|end| text[..end].ends_with(b"\r"));
    let usual = if format == Format::Tsv { b'\t' } else { b',' };
    let mut dialect = Dialect {
        delimiter: usual,
        quotes: !options.no_quotes,
        padded: false,
        line_end: if carriage_returns_only { b'\r' } else { b'\n' },
    };
    let mut start = 0;
    if let Some(last) = options.skip.and_then(|lines| lines.checked_sub(1)) {
        match memchr::memchr_iter(dialect.line_end, text).nth(last) {
            Some(end) => start = end + 1,
            None if whole => start = text.len(),
            None => return Ok(None),
        }
    }
    let mut stated = if format == Format::Xlsx { Some(usual) } else { options.delimiter };
    if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = text[start..] {
        stated = stated.or(Some(delimiter).filter(|delimiter| delimiter.is_ascii() && !b"\"\r\n".contains(delimiter)));
        start += 6 + text[start + 5..].starts_with(b"\r\n") as usize;
    }
    let sample = |dialect| lines(&text[start..], whole, dialect);
    dialect.delimiter =
        stated.unwrap_or_else(|| choose_delimiter(usual, |delimiter| sample(Dialect { delimiter, ..dialect })));
    // A comma may be given to say that there is one column. Another that never occurs was meant for the target.
    if options.delimiter.is_some_and(|given| given != b',' && !text.contains(&given))
        && format != Format::Xlsx
        && usual_width(&sample(Dialect { delimiter: usual, ..dialect })).0 > 1
    {
        return Err(Error::new(format!(
            "it has no {:?}, which --delimiter says separates its fields",
            dialect.delimiter as char
        ))
        .fix("leave the flag out; --out-delimiter sets the target's separator"));
    }
    let padded = sample(Dialect { padded: true, ..dialect });
    let width = usual_width(&padded).0;
    let mut full = padded.iter().filter(|line| line.cells.len() == width).peekable();
    dialect.padded = width > 1 && full.peek().is_some() && full.all(|line| line.padded);
    let lines = if dialect.padded { padded } else { sample(dialect) };

    let bare = Head {
        dialect,
        names: Vec::new(),
        header: Vec::new(),
        twin_header: None,
        keeps_empty_rows: options.keep_empty_rows,
        has_crlf,
        looks_like_data: false,
        data_start: text.len(),
        title_lines: 0,
        units_line: None,
    };
    let Some(first) =
        lines.iter().position(|line| line.extent() > 0).or((options.no_header && !lines.is_empty()).then_some(0))
    else {
        return Ok(whole.then_some(bare));
    };
    let written = |line: &Line| &text[start + line.start..start + line.end];
    let is_marked = |line: &Line| format != Format::Xlsx && null_rows::is_marked(written(line), dialect.delimiter);
    let automatic = options.skip.is_none() && !options.no_header;
    if automatic && written(&lines[first]).starts_with(b"```") {
        return Err(Error::new("it starts with a Markdown code fence").fix("remove the lines of ``` around the rows"));
    }
    let header = if !automatic {
        first
    } else if lines.iter().any(|line| line.cells.len() > 1) {
        first + find_header(&lines[first..], stated.is_some() || dialect.delimiter == usual)?
    } else {
        // In Rowlift's own files, a blank line below the first is a NULL.
        let is_own =
            |line: &Line| is_marked(line) || text[start + line.next.min(text.len() - start)..].starts_with(b" \r");
        first + if is_own(&lines[first]) { 0 } else { find_lone_header(&lines[first..])? }
    };
    let (line, below) = (&lines[header], &lines[header + 1..]);
    limits::check_columns(line.cells.len())?;
    let title_lines = if header > first { line.number } else { 0 };
    if options.no_header {
        let names = names::distinct(vec![String::new(); line.cells.len()]);
        let data_start = start + if options.keep_empty_rows { 0 } else { line.start };
        return Ok(Some(Head { names, data_start, ..bare }));
    }
    let names = column_names(line, below)?;
    let lines_before = count(dialect.line_end, &text[..start]);
    let units = find_units(line, below).filter(|_| options.units_row != Some(Verdict::Keep));
    if let Some(units) = units.filter(|_| options.units_row.is_none()) {
        let unit = if format == Format::Xlsx { "row" } else { "line" };
        return Err(Error::new(format!(
            "{unit} {} looks like the columns' units, not like data",
            lines_before + units.number + 1
        ))
        .fix("add --units-row skip to leave it out, or --units-row keep to load it"));
    }
    Ok(Some(Head {
        names,
        header: written(line).to_vec(),
        twin_header: null_rows::toggled(written(line), dialect.delimiter),
        keeps_empty_rows: options.keep_empty_rows || is_marked(line),
        looks_like_data: automatic && !line.cells.iter().all(|cell| is_text(cell)),
        data_start: (start + units.unwrap_or(line).next).min(text.len()),
        title_lines,
        units_line: units.map(|units| lines_before + units.number + 1),
        ..bare
    }))
}

fn find_units<'l>(header: &Line, below: &'l [Line]) -> Option<&'l Line> {
    let mut rows = below.iter().filter(|line| line.extent() > 0 && line.cells != header.cells);
    let first = rows.next().filter(|line| line.sound)?;
    let rest: Vec<&[Vec<u8>]> = rows.map(|line| &line.cells[..]).collect();
    units::are_units(&first.cells, &rest).then_some(first)
}

fn lines(text: &[u8], whole: bool, dialect: Dialect) -> Vec<Line> {
    let text = if whole { text } else { &text[..dialect.last_boundary(text).unwrap_or(0)] };
    let (mut tokenizer, mut spans, mut scratch) = (Tokenizer::new(text, dialect), Vec::new(), Vec::new());
    let (mut lines, mut filled) = (Vec::new(), 0);
    while filled < SAMPLE_ROWS
        && let Some(row) = tokenizer.next_row(&mut spans)
    {
        let pads = memchr::memmem::find_iter(&text[row.start..row.end], &[dialect.delimiter, b' ']).count();
        let padded = pads + 1 >= spans.len();
        let mut cells: Vec<_> = spans.drain(..).map(|span| span.value(text, &mut scratch).to_vec()).collect();
        if row.fault == Some(Fault::TooManyFields) {
            cells = vec![b"?".to_vec(); limits::COLUMNS + 1];
        }
        let (next, sound) = (tokenizer.position, row.fault.is_none());
        let line = Line { cells, start: row.start, end: row.end, next, number: row.line, sound, padded };
        filled += (line.extent() > 0) as usize;
        // One blank line says as much as many.
        if line.extent() > 0 || lines.last().is_none_or(|last: &Line| last.extent() > 0) {
            lines.push(line);
        }
    }
    lines
}

/// The commonest count of fields, the greater of two that tie, and how many lines have it.
fn usual_width(lines: &[Line]) -> (usize, usize) {
    let mut widths: Vec<usize> =
        lines.iter().filter(|line| line.sound && line.extent() > 0).map(|line| line.cells.len()).collect();
    widths.sort_unstable();
    // Short files may have more lines of title than of data.
    let has_fields = widths.last().is_some_and(|&widest| widest > 1) && widths.len() < MAX_TITLE_ROWS;
    let runs = widths.chunk_by(|a, b| a == b).filter(|run| !has_fields || run[0] > 1);
    runs.map(|run| (run[0], run.len())).max_by_key(|&(width, count)| (count, width)).unwrap_or((1, 0))
}

/// The delimiter that gives the most lines one width, provided that the lines from some point on all have it or
/// that the first line does.
fn choose_delimiter(usual: u8, sample: impl Fn(u8) -> Vec<Line>) -> u8 {
    let score = |delimiter: u8| {
        let mut lines = sample(delimiter);
        lines.retain(|line| line.extent() > 0);
        let (width, count) = usual_width(&lines);
        let first = lines.iter().position(|line| line.cells.len() == width).filter(|_| width > 1)?;
        let splits_every_line = lines.iter().all(|line| line.cells.len() > 1);
        let rest_agrees = count > 1 && count * 10 >= (lines.len() - first) * 9;
        (first == 0 || rest_agrees || splits_every_line).then_some(count)
    };
    let scored = DELIMITERS.into_iter().rev().filter_map(|delimiter| Some((score(delimiter)?, delimiter)));
    scored.max_by_key(|&(count, _)| count).map_or(usual, |(_, delimiter)| delimiter)
}

pub fn is_text(cell: &[u8]) -> bool {
    let mut guess = Guess::default();
    guess.observe(cell, &Conventions::default());
    guess.is_text() || guess.is_empty()
}

/// The header's position. Lines are passed over only if they cannot be a header themselves, and if it could be
/// either way, the user is asked.
fn find_header(lines: &[Line], delimiter_is_certain: bool) -> Result<usize> {
    let width = usual_width(lines).0;
    let is_comment = |line: &Line| line.cells[0].starts_with(b"#") && line.cells.len() != width;
    // A note may stand in any column.
    let size = |line: &Line| {
        if width > 2 && line.cells.iter().filter(|cell| !cell.is_empty()).count() == 1 { 1 } else { line.extent() }
    };
    let candidates = lines.iter().enumerate().take(MAX_TITLE_ROWS).skip(1);
    for (position, line) in candidates.filter(|(_, line)| line.cells.len() == width && line.extent() > 1) {
        let (above, below) = (&lines[..position], &lines[position + 1..]);
        let Some(widest) = above.iter().filter(|line| !is_comment(line)).map(size).max() else {
            return Ok(position);
        };
        let after_gap = above[position - 1].extent() == 0;
        let heads_values = |column: usize| {
            let mut cells =
                below.iter().filter_map(|line| line.cells.get(column)).filter(|cell| !is_null_word(cell)).peekable();
            cells.peek().is_some() && cells.all(|cell| !is_text(cell))
        };
        let looks_like_header = line.cells.iter().all(|cell| is_text(cell)) && (0..width).any(heads_values);
        let names_are_words = !line.cells.iter().any(|cell| is_null_word(cell));
        // A title is one value, and details of an export are pairs with a gap below them.
        let is_certain = match widest {
            ..=1 if looks_like_header || (after_gap && is_text(&line.cells[0])) => true,
            // In a file of two columns, `name,` may be a header whose second name is missing.
            ..=1 if width == 2 && lines[0].cells.len() == 2 => break,
            ..=1 => false,
            2 if after_gap && looks_like_header => line.extent() > 2 && !could_be_table(above),
            // A comment or a title that has the separator in its text.
            2.. if position == 1 && looks_like_header && lines[0].padded && !line.padded && names_are_words => {
                lines[0].cells[0].starts_with(b"# ")
            }
            // Names of groups, each above several columns.
            2.. if position == 1
                && looks_like_header
                && names_are_words
                && lines[0].cells.iter().filter(|cell| cell.is_empty()).count() > 1 =>
            {
                false
            }
            2 => continue,
            _ => break,
        };
        if is_certain {
            return Ok(position);
        }
        let delimiter = if delimiter_is_certain { "" } else { ", or --delimiter , if the file has one column" };
        return Err(two_headers(&lines[0], line, delimiter));
    }
    Ok(0)
}

fn two_headers(first: &Line, second: &Line, other_fix: &str) -> Error {
    Error::new(format!("either line {} or line {} could be the header", first.number + 1, second.number + 1))
        .fix(format!("add --skip {} if it is the second, --skip 0 if it is the first{other_fix}", second.number))
}

/// The header's position in a file of one column, where a title is as wide as the rows.
fn find_lone_header(lines: &[Line]) -> Result<usize> {
    const MAX_ROWS_ABOVE: usize = 5;
    let is_word = |line: &Line| !is_null_word(&line.cells[0]) && is_text(&line.cells[0]);
    let is_phrase = |line: &Line| line.cells[0].trim_ascii().contains(&b' ') || line.cells[0].starts_with(b"#");
    let is_name = |line: &Line| {
        let text = String::from_utf8_lossy(&line.cells[0]);
        text.starts_with(char::is_alphabetic) && !text.contains(char::is_numeric)
    };
    let leading = lines.iter().take_while(|line| line.extent() == 0 || is_word(line)).count();
    let words: Vec<usize> = (0..leading).filter(|&position| lines[position].extent() > 0).collect();
    let after_gap = |position: usize| lines[position - 1].extent() == 0;
    let values: Vec<&Line> = lines[leading..].iter().filter(|line| !is_null_word(&line.cells[0])).collect();
    if let [above @ .., last] = &words[..]
        && (1..=MAX_ROWS_ABOVE).contains(&above.len())
        && !values.is_empty()
        && !values.iter().any(|line| is_word(line))
    {
        let is_title = above.iter().all(|&position| is_phrase(&lines[position]));
        if above.len() == 1 && units::is_unit(&lines[*last].cells[0]) && !after_gap(*last) {
            return Ok(0);
        } else if (after_gap(*last) && (is_title || above.len() == 1))
            || above.iter().all(|&position| lines[position].cells[0].starts_with(b"# "))
        {
            return Ok(*last);
        } else if is_title || after_gap(*last) || (above.len() == 1 && values.len() > 2 && is_name(&lines[*last])) {
            return Err(two_headers(&lines[0], &lines[*last], ""));
        }
    }
    // One such line alone may be a header, as `# of items` is.
    let comments = words.iter().take_while(|&&position| lines[position].cells[0].starts_with(b"# ")).count();
    if let Some(&position) =
        words.get(comments).filter(|_| comments > 1 || (comments == 1 && lines[0].cells[0].contains(&b':')))
    {
        return Ok(position);
    }
    // Among words, only a gap near the top suggests a title. A file with a gap after every line has none.
    let mut gaps = (1..words.len()).filter(|&index| after_gap(words[index]));
    match gaps.next() {
        Some(above @ ..=MAX_ROWS_ABOVE) if lines[words[above] + 1..].first().is_some_and(|next| next.extent() > 0) => {
            let line = &lines[words[above]];
            let is_title = !is_phrase(line) && words[..above].iter().all(|&position| is_phrase(&lines[position]));
            if above == 1 || is_title { Err(two_headers(&lines[0], line, "")) } else { Ok(0) }
        }
        _ => Ok(0),
    }
}

/// Whether lines above a gap are too many, or too much alike, to be the details of an export.
fn could_be_table(lines: &[Line]) -> bool {
    let rows: Vec<&Line> = lines.iter().filter(|line| line.extent() == 2).skip(1).collect();
    rows.len() > 8 || (rows.len() > 1 && (0..2).any(|column| rows.iter().all(|row| !is_text(&row.cells[column]))))
}

fn column_names(header: &Line, below: &[Line]) -> Result<Vec<String>> {
    let place = format!("line {}", header.number + 1);
    if !header.sound {
        return Err(Error::new("the header has a misplaced quote").at(place).fix("correct it, or add --no-quotes"));
    }
    let mut names = Vec::new();
    for cell in &header.cells {
        let name = str::from_utf8(cell).ok().filter(|name| !name.contains('\0'));
        let name = name.ok_or_else(|| Error::new("the header is not UTF-8 text").at(&place).fix(ENCODING_FIX))?;
        names.push(name.trim().to_string());
    }
    // A separator at the end of each line, on the header, the rows or both, makes no column.
    let below: Vec<&Line> = below.iter().filter(|line| line.extent() > 0).collect();
    let filled = below.iter().map(|line| line.extent()).chain([header.extent()]).max().unwrap_or(0);
    let width = below.first().map_or(names.len(), |line| line.cells.len());
    if filled <= names.len().min(width) && below.iter().all(|line| line.cells.len() == width) {
        names.resize(width, String::new());
    }
    let spare = names.len().saturating_sub(filled);
    let mut names = names::distinct(names.into_iter().take(filled));
    names.resize(names.len() + spare, String::new());
    Ok(names)
}
