//! Finds the cells of delimited text, looking at 64 bytes at a time.

use wide::u8x16;

use crate::limits;
use crate::read::blocks::Boundaries;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
    /// One space after each delimiter belongs to it.
    pub padded: bool,
    pub line_end: u8,
}

impl Dialect {
    /// A quote anywhere else, as in `5" disk`, is an ordinary character.
    fn opens_cell(&self, before: &[u8]) -> bool {
        match before {
            [.., delimiter, b' '] => self.padded && *delimiter == self.delimiter,
            [.., last] => [self.delimiter, b'\n', b'\r'].contains(last),
            [] => true,
        }
    }
}

impl Boundaries for Dialect {
    fn last_boundary(&self, text: &[u8]) -> Option<usize> {
        // A CR at the very end may be half of a CRLF.
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if !self.quotes || memchr::memchr(b'"', text).is_none() {
            return memchr::memrchr2(b'\n', b'\r', text).map(|end| end + 1);
        }
        let (mut boundary, mut quoted, mut closed_at) = (None, false, usize::MAX);
        for position in Positions::new(text, [b'"', b'\n', b'\r']) {
            if text[position] != b'"' {
                boundary = if quoted { boundary } else { Some(position + 1) };
            } else if quoted {
                (quoted, closed_at) = (false, position + 1);
            } else {
                quoted = closed_at == position || self.opens_cell(&text[..position]);
            }
        }
        boundary
    }

    fn line_end(&self) -> u8 {
        self.line_end
    }
}

/// The positions of any of a few bytes.
struct Positions<'t, const N: usize> {
    text: &'t [u8],
    needles: [u8x16; N],
    base: usize,
    mask: u64,
}

impl<'t, const N: usize> Positions<'t, N> {
    fn new(text: &'t [u8], needles: [u8; N]) -> Self {
        let mut positions = Self { text, needles: needles.map(u8x16::splat), base: 0, mask: 0 };
        positions.mask = positions.mask_at(0);
        positions
    }

    #[inline(always)]
    fn mask_at(&self, base: usize) -> u64 {
        match self.text[base..].first_chunk() {
            Some(window) => self.mask_of(window),
            None => self.mask_of_tail(base),
        }
    }

    #[cold]
    fn mask_of_tail(&self, base: usize) -> u64 {
        let (tail, mut window) = (&self.text[base..], [0; 64]);
        window[..tail.len()].copy_from_slice(tail);
        self.mask_of(&window) & ((1 << tail.len()) - 1)
    }

    #[inline(always)]
    fn mask_of(&self, window: &[u8; 64]) -> u64 {
        let mut mask = 0;
        for (index, &lane) in window.as_chunks::<16>().0.iter().enumerate() {
            let lane = u8x16::from_array(lane);
            let hits = self.needles.iter().fold(u8x16::splat(0), |hits, &needle| hits | lane.simd_eq(needle));
            mask |= (hits.to_bitmask() as u64) << (index * 16);
        }
        mask
    }
}

impl<const N: usize> Iterator for Positions<'_, N> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            if self.base + 64 >= self.text.len() {
                return None;
            }
            self.base += 64;
            self.mask = self.mask_at(self.base);
        }
        let position = self.base + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(position)
    }
}

/// A cell's bytes, inside its quotes if it has any. An empty span is NULL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// Marks `""` and cells with doubled quotes. It puts the start past any text, so a plain lookup fails.
    const ESCAPED: u32 = 1 << 31;

    #[inline(always)]
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// The bounds of a cell that is just its bytes; for any other, bounds that no text has.
    #[inline(always)]
    pub fn bounds(self) -> (usize, usize) {
        (self.start as usize, self.end as usize)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.start == self.end
    }

    pub fn is_quoted(self, text: &[u8]) -> bool {
        self.start & Self::ESCAPED != 0 || (self.start > 0 && text[self.start as usize - 1] == b'"')
    }

    /// The cell's value, built in `scratch` if it has doubled quotes.
    #[inline]
    pub fn value<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let mut rest = &text[(self.start & !Self::ESCAPED) as usize..self.end as usize];
        if self.start & Self::ESCAPED == 0 {
            return rest;
        }
        scratch.clear();
        while let Some(quote) = memchr::memchr(b'"', rest) {
            scratch.extend_from_slice(&rest[..=quote]);
            rest = &rest[quote + 2..];
        }
        scratch.extend_from_slice(rest);
        scratch
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    UnclosedQuote,
    TextAfterQuote,
    /// Not all of its cells are listed.
    TooManyFields,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub start: usize,
    /// Before the line end.
    pub end: usize,
    /// Lines before this one in the text.
    pub line: u64,
    /// A quoted cell has a line end.
    pub spans_lines: bool,
    pub fault: Option<Fault>,
}

pub struct Tokenizer<'t> {
    text: &'t [u8],
    dialect: Dialect,
    specials: Positions<'t, 4>,
    /// Where the next row starts.
    pub position: usize,
    line: u64,
}

impl<'t> Tokenizer<'t> {
    pub fn new(text: &'t [u8], dialect: Dialect) -> Self {
        let quote = if dialect.quotes { b'"' } else { b'\n' };
        Self {
            text,
            dialect,
            specials: Positions::new(text, [dialect.delimiter, b'\n', b'\r', quote]),
            position: 0,
            line: 0,
        }
    }

    /// Appends the next row's cells.
    #[inline(always)]
    pub fn next_row(&mut self, spans: &mut Vec<Span>) -> Option<Row> {
        if self.position >= self.text.len() {
            return None;
        }
        let (text, delimiter, first_span) = (self.text, self.dialect.delimiter, spans.len());
        let mut row = Row { start: self.position, end: text.len(), line: self.line, spans_lines: false, fault: None };
        let mut start = self.position;
        loop {
            // Looking only when the list would grow keeps this check off the usual path.
            if spans.len() == spans.capacity() && spans.len() - first_span > limits::COLUMNS {
                spans.truncate(first_span + 1);
                row.fault = Some(Fault::TooManyFields);
            }
            let Some(mut end) = self.specials.next() else {
                spans.push(Span::new(start, text.len()));
                break;
            };
            if text[end] == delimiter {
                spans.push(Span::new(start, end));
                start = end + 1;
                continue;
            }
            if text[end] != b'"' {
                spans.push(Span::new(start, end));
            } else if end == start || self.dialect.opens_cell(&text[..end]) {
                end = self.quoted_cell(end, spans, &mut row);
                if text.get(end) == Some(&delimiter) {
                    start = end + 1;
                    continue;
                }
            } else {
                continue;
            }
            row.end = end;
            break;
        }
        row.spans_lines = self.line > row.line;
        self.end_line(row.end);
        if self.dialect.padded {
            let is_padding = |span: &Span| text.get(span.start as usize) == Some(&b' ') && !span.is_quoted(text);
            spans[first_span + 1..].iter_mut().filter(|span| is_padding(span)).for_each(|span| span.start += 1);
        }
        Some(row)
    }

    #[inline(always)]
    fn end_line(&mut self, end: usize) {
        self.position = end + 1;
        self.line += (self.text.get(end) == Some(&self.dialect.line_end)) as u64;
        if self.text.get(end) == Some(&b'\r') && self.text.get(end + 1) == Some(&b'\n') {
            self.specials.next();
            self.position += 1;
            self.line += (self.dialect.line_end == b'\n') as u64;
        }
    }

    /// Takes the cell that opens at `opening`, and returns the position of what ends it.
    #[inline(always)]
    fn quoted_cell(&mut self, opening: usize, spans: &mut Vec<Span>, row: &mut Row) -> usize {
        let (text, mut escaped, mut holds_separator) = (self.text, false, false);
        let closing = loop {
            let Some(position) = self.specials.next() else {
                row.fault = Some(Fault::UnclosedQuote);
                spans.push(Span::new(opening, text.len()));
                return text.len();
            };
            if text[position] != b'"' {
                holds_separator = true;
                self.line += (text[position] == self.dialect.line_end) as u64;
            } else if text.get(position + 1) == Some(&b'"') {
                escaped = true;
                self.specials.next();
            } else {
                break position;
            }
        };
        let mut span = Span::new(opening + 1, closing);
        if escaped || span.is_null() {
            span.start |= Span::ESCAPED;
        }
        let end = self.specials.find(|&position| text[position] != b'"').unwrap_or(text.len());
        if end > closing + 1 && !text[closing + 1..end].trim_ascii().is_empty() {
            // Tab-separated files often have no quoting, and then `"Weird Al" Yankovic` is a whole value.
            if self.dialect.delimiter != b'\t' || holds_separator || text[closing - 1] == b'\\' {
                row.fault = Some(Fault::TextAfterQuote);
            }
            span = Span::new(opening, end);
        }
        spans.push(span);
        end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &[u8], dialect: Dialect) -> Vec<Vec<Option<Vec<u8>>>> {
        let (mut tokenizer, mut rows, mut spans) = (Tokenizer::new(text, dialect), Vec::new(), Vec::new());
        while tokenizer.next_row(&mut spans).is_some() {
            let value = |span: Span| (!span.is_null()).then(|| span.value(text, &mut Vec::new()).to_vec());
            rows.push(spans.drain(..).map(value).collect());
        }
        rows
    }

    #[test]
    fn cutting_any_text_at_a_boundary_changes_no_row() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let text: Vec<u8> =
                (0..random.usize(0..200)).map(|_| *random.choice(b"aaa,,\"\"\n\r \t").unwrap()).collect();
            let delimiter = *random.choice(b",\t").unwrap();
            let dialect = Dialect { delimiter, quotes: random.u8(..4) > 0, padded: random.bool(), line_end: b'\n' };
            let cut = dialect.last_boundary(&text[..random.usize(0..=text.len())]).unwrap_or(0);
            let in_two = [rows(&text[..cut], dialect), rows(&text[cut..], dialect)].concat();
            assert_eq!(in_two, rows(&text, dialect), "{:?} at {cut}", String::from_utf8_lossy(&text));
        }
    }
}
