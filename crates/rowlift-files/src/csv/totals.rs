//! Recognises a last row that sums the rows above it.
//!
//! Each block's last line gets a glance. Only if that looks like totals is the file read again to add it up.

use rowlift_core::values::is_null_word;
use rowlift_core::values::number::{Mark, Number, ungroup};
use rowlift_core::{Result, interrupt};

use super::tokenizer::{Dialect, Span, Tokenizer};
use crate::read::blocks::{Block, Blocks};

#[derive(Clone, Copy)]
pub struct Totals {
    pub line: u64,
    /// Where the row starts, as [`Block::offset`] counts.
    pub offset: u64,
}

const LABELS: &str = "total totals sum sums subtotal overall summe gesamt gesamtsumme insgesamt totale totaal totalt \
    totaux somme suma soma summa razem итого всего 合计 总计 合計";
const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];

fn is_label(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(cell).to_lowercase();
    let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.len() <= 4
        && [words.first(), words.last()].iter().flatten().any(|word| LABELS.split(' ').any(|label| label == **word))
}

/// The value, and how far a sum may be from it, since a sheet adds its numbers before it rounds them.
fn amount(cell: &[u8], mark: Mark, scratch: &mut Vec<u8>) -> Option<(f64, f64)> {
    let text = str::from_utf8(cell).ok()?.trim_matches([' ', '\u{a0}', '$', '€', '£', '¥', '%']);
    let plain = ungroup(text.as_bytes(), mark, scratch)?;
    let value: f64 = str::from_utf8(plain).ok()?.parse().ok()?;
    let slack = match Number::scan(plain)?.written_scale().min(20) {
        0 => 0.5,
        1 => 0.15,
        scale => 2.5 / 10f64.powi(scale as i32),
    };
    Some((value, slack + value.abs() * 1e-11))
}

fn is_amount(cell: &[u8]) -> bool {
    MARKS.iter().any(|&mark| amount(cell, mark, &mut Vec::new()).is_some())
}

fn cells(line: &[u8], dialect: Dialect) -> Vec<Vec<u8>> {
    let mut spans = Vec::new();
    Tokenizer::new(line, dialect).next_row(&mut spans);
    spans.iter().map(|span| span.value(line, &mut Vec::new()).trim_ascii().to_vec()).collect()
}

/// How a row that may be totals announces itself.
enum Sign<'r> {
    Label(&'r [u8]),
    /// It has nothing but numbers, and nothing where the other rows have their first value.
    NoKey,
}

fn sign(row: &[Vec<u8>]) -> Option<Sign<'_>> {
    let (amounts, words): (Vec<_>, Vec<_>) =
        row.iter().filter(|cell| !is_null_word(cell) && *cell != b"-").partition(|cell| is_amount(cell));
    match words[..] {
        [first, ..] if !amounts.is_empty() && is_label(first) => Some(Sign::Label(first)),
        [] if amounts.len() > 1 && row[0].is_empty() => Some(Sign::NoKey),
        _ => None,
    }
}

/// Whether the block's last line with a value is worth adding the file up for.
pub fn may_end(block: &Block, dialect: Dialect) -> bool {
    let filled = |text: &[u8]| text.iter().rposition(|&byte| byte != dialect.delimiter && !byte.is_ascii_whitespace());
    let Some(last) = filled(&block.text) else { return false };
    let start = memchr::memrchr2(b'\n', b'\r', &block.text[..last]).map_or(0, |end| end + 1);
    let above = &block.text[..filled(&block.text[..start]).unwrap_or(0)];
    let is_new = |text: &[u8]| memchr::memmem::find(above, text).is_none();
    match sign(&cells(&block.text[start..=last], dialect)) {
        Some(Sign::Label(label)) => block.is_last || is_new(label),
        Some(Sign::NoKey) => block.is_last && is_new(&[dialect.line_end, dialect.delimiter]),
        None => false,
    }
}

/// Reads all the rows, and returns the last if it is their totals.
pub fn find(mut blocks: Blocks, dialect: Dialect, width: usize) -> Result<Option<Totals>> {
    let (mut sums, mut rows, mut keyless) = (vec![[0.0; 2]; width], 0u64, 0u64);
    let (mut last, mut place, mut spans, mut scratch) = (Vec::new(), None, Vec::<Span>::new(), Vec::new());
    while let Some(block) = blocks.next(&dialect, 1 << 20)? {
        interrupt::check()?;
        let mut tokenizer = Tokenizer::new(&block.text, dialect);
        while let Some(row) = tokenizer.next_row(&mut spans) {
            if spans.iter().any(|span| !span.value(&block.text, &mut scratch).trim_ascii().is_empty()) {
                keyless += spans[0].is_null() as u64;
                rows += 1;
                for (span, sums) in spans.iter().zip(&mut sums) {
                    let mut unescaped = Vec::new();
                    let cell = span.value(&block.text, &mut unescaped);
                    for (sum, mark) in sums.iter_mut().zip(MARKS) {
                        *sum += amount(cell, mark, &mut scratch).map_or(0.0, |(value, _)| value);
                    }
                }
                block.text[row.start..row.end].clone_into(&mut last);
                place = Some(Totals { line: block.first_line + row.line, offset: block.offset + row.start as u64 });
            }
            spans.clear();
        }
    }
    let last = cells(&last, dialect);
    // The sums include the last row itself.
    let mut adds_up = |cell: &[u8], sums: &[f64; 2]| {
        sums.iter().zip(MARKS).any(|(sum, mark)| {
            amount(cell, mark, &mut scratch)
                .is_some_and(|(value, slack)| value.abs() > slack && (sum - 2.0 * value).abs() < slack)
        })
    };
    let matches = last.iter().zip(&sums).filter(|(cell, sums)| adds_up(cell, sums)).count();
    let all_match = matches == last.iter().filter(|cell| is_amount(cell)).count();
    Ok(place.filter(|_| match sign(&last) {
        Some(Sign::Label(_)) => all_match || (matches > 0 && rows > 2),
        Some(Sign::NoKey) => all_match && rows > 2 && keyless == 1,
        None => false,
    }))
}
