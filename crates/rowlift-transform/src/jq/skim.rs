//! Finds where JSON tokens end, and checks them on the way.
//!
//! The usual spellings are recognised here, in a fraction of the parser's time. All others are left to the parser.

use jiter::{Jiter, Peek};

/// The position of the next byte that is not white space.
#[inline(always)]
pub fn token_start(json: &[u8], mut position: usize) -> usize {
    while matches!(json.get(position), Some(b' ' | b'\n' | b'\r' | b'\t')) {
        position += 1;
    }
    position
}

/// The closing quote of the string whose content starts at `start`, if that is printable ASCII without escapes.
#[inline(always)]
fn plain_text_end(json: &[u8], start: usize) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut position = start;
    loop {
        let word = u64::from_le_bytes(*json.get(position..)?.first_chunk()?);
        // Each term sets the high bit of the first byte that it looks for. Those after it do not matter.
        let equal = |byte: u8| (word ^ (ONES * byte as u64)).wrapping_sub(ONES);
        let special = (equal(b'"') | equal(b'\\') | word.wrapping_sub(ONES * b' ' as u64) | word) & (ONES << 7);
        if special != 0 {
            position += special.trailing_zeros() as usize / 8;
            return (json[position] == b'"').then_some(position);
        }
        position += 8;
    }
}

/// The closing quote of the key whose content starts at `start`, unless it has escapes.
#[inline(always)]
pub fn key_end(json: &[u8], start: usize) -> Option<usize> {
    plain_text_end(json, start).or_else(|| {
        let end = checked_end(json, start - 1)? - 1;
        (!json[start..end].contains(&b'\\')).then_some(end)
    })
}

#[inline(always)]
fn digits_end(json: &[u8], start: usize) -> Option<usize> {
    let mut position = start;
    while json.get(position)?.is_ascii_digit() {
        position += 1;
    }
    (position > start).then_some(position)
}

#[inline(always)]
fn plain_number_end(json: &[u8], start: usize) -> Option<usize> {
    let whole = start + usize::from(json[start] == b'-');
    let mut end = digits_end(json, whole).filter(|&end| json[whole] != b'0' || end == whole + 1)?;
    if json[end] == b'.' {
        end = digits_end(json, end + 1)?;
    }
    (!matches!(json[end], b'e' | b'E')).then_some(end)
}

/// The end of the value at `start`, if it is sure to parse.
#[inline(always)]
pub fn value_end(json: &[u8], start: usize) -> Option<usize> {
    let usual = match json.get(start)? {
        b'"' => plain_text_end(json, start + 1).map(|quote| quote + 1),
        b'0'..=b'9' | b'-' => plain_number_end(json, start),
        b'n' if json[start..].starts_with(b"null") => Some(start + 4),
        _ => None,
    };
    usual.or_else(|| checked_end(json, start))
}

fn checked_end(json: &[u8], start: usize) -> Option<usize> {
    let mut parser = Jiter::new(&json[start..]);
    match parser.peek().ok()? {
        Peek::String => _ = parser.known_str().ok()?,
        peek @ (Peek::Array | Peek::Object) => {
            parser.known_skip(peek).ok()?;
            let nested = parser.slice_to_current(0);
            // Skipping checks neither the encoding nor the pairing of surrogates.
            if memchr::memmem::find(nested, b"\\u").is_some() || simdutf8::basic::from_utf8(nested).is_err() {
                return None;
            }
        }
        peek => parser.known_skip(peek).ok()?,
    }
    Some(start + parser.current_index())
}
