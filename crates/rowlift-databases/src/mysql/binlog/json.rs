//! MySQL's binary JSON, spelled as the server spells it.

use std::io::Write;

use base64::Engine;
use rowlift_core::values::json::write_string;
use rowlift_core::values::number::{Number, write_float, write_integer};

use super::cell::{little, unpacked};
use super::decimal::Decimal;
use crate::mysql::decode::signed;

/// The server allows 100.
const MAX_DEPTH: usize = 200;

/// Gives nothing for a malformed document.
pub fn write(document: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // A column that was added as NOT NULL is empty in the rows from before.
    let (&kind, data) = document.split_first().unwrap_or((&4, &[0]));
    write_value(kind, data, 0, out)
}

fn write_value(kind: u8, data: &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    match kind {
        0..=3 if depth < MAX_DEPTH => {
            write_container(kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 }, data, depth, out)?
        }
        4 => out.extend(["null", "true", "false"].get(usize::from(*data.first()?))?.bytes()),
        // Integers of 2, 4 and 8 bytes, first signed and then not.
        5..=10 => {
            let bytes = data.get(..2 << ((kind - 5) / 2))?;
            match kind % 2 {
                1 => write_integer(signed(little(bytes), bytes.len()), out),
                _ => write_integer(little(bytes), out),
            }
        }
        11 => write_double(f64::from_le_bytes(*data.first_chunk()?), out)?,
        12 => write_text(counted(data)?, out),
        15 => write_opaque(*data.first()?, counted(&data[1..])?, out)?,
        _ => return None,
    }
    Some(())
}

/// After the count and the size come an entry for each key and one for each value, with offsets of `word` bytes.
fn write_container(is_object: bool, word: usize, data: &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let number = |at: usize, bytes: usize| Some(little(data.get(at..at + bytes)?) as usize);
    let count = number(0, word)?;
    let values = 2 * word + if is_object { count * (word + 2) } else { 0 };
    out.push(if is_object { b'{' } else { b'[' });
    for item in 0..count {
        if item > 0 {
            out.extend(b", ");
        }
        if is_object {
            let entry = 2 * word + item * (word + 2);
            write_text(data.get(number(entry, word)?..)?.get(..number(entry + word, 2)?)?, out);
            out.extend(b": ");
        }
        let entry = values + item * (1 + word);
        let kind = *data.get(entry)?;
        let is_inline = matches!((kind, word), (4..=6, _) | (7 | 8, 4));
        write_value(kind, data.get(if is_inline { entry + 1 } else { number(entry + 1, word)? }..)?, depth + 1, out)?;
    }
    out.push(if is_object { b'}' } else { b']' });
    Some(())
}

/// What follows a length of seven bits a byte.
fn counted(data: &[u8]) -> Option<&[u8]> {
    let (length, rest) = data.split_at(data.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1);
    rest.get(..length.iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)))
}

/// The server has short escapes for backspace and form feed too.
fn write_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for run in text.split_inclusive(|byte| [8, 12].contains(byte)) {
        let (plain, escape) = match run {
            [plain @ .., 8] => (plain, "\\b"),
            [plain @ .., 12] => (plain, "\\f"),
            plain => (plain, ""),
        };
        let start = out.len();
        write_string(plain, out);
        out.pop();
        out.remove(start);
        out.extend(escape.bytes());
    }
    out.push(b'"');
}

fn write_double(value: f64, out: &mut Vec<u8>) -> Option<()> {
    let mut shortest = Vec::new();
    write_float(value.abs(), &mut shortest);
    let number = Number::scan(&shortest)?;
    let (mut digits, count, power) = number.significant();
    out.extend(value.is_sign_negative().then_some(b'-'));
    let before_point = count as i64 + power;
    if before_point >= -14 && (before_point <= 15 || power < 0) {
        number.write_plain((-power).max(1) as u64, out);
    } else {
        out.extend(digits.next().into_iter().chain((count > 1).then_some(b'.')).chain(digits));
        write!(out, "e{}", before_point - 1).ok();
    }
    Some(())
}

/// A value of one of SQL's types.
fn write_opaque(ty: u8, data: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const TIMESTAMP: u8 = 7;
    const DATE: u8 = 10;
    const TIME: u8 = 11;
    const DATETIME: u8 = 12;
    const DECIMAL: u8 = 246;
    const VAR_STRING: u8 = 253;
    match ty {
        DECIMAL => {
            let (&[precision, scale], digits) = data.split_first_chunk()?;
            Decimal::new(precision, scale)?.write(digits, out);
        }
        TIMESTAMP | DATE | TIME | DATETIME => {
            let packed = i64::from_le_bytes(*data.first_chunk()?);
            let (whole, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xFF_FFFF);
            let ([year, month, day], [hour, minute, second]) = unpacked(whole);
            let (date, rest) =
                (format!("{year:04}-{month:02}-{day:02}"), format!("{minute:02}:{second:02}.{micros:06}"));
            let text = match ty {
                DATE => date,
                TIME => format!("{}{:02}:{rest}", if packed < 0 { "-" } else { "" }, whole >> 12),
                _ => format!("{date} {hour:02}:{rest}"),
            };
            write_string(text.as_bytes(), out);
        }
        VAR_STRING => write_text(data, out),
        _ => {
            let lines: Vec<_> = data.chunks(57).map(|line| base64::prelude::BASE64_STANDARD.encode(line)).collect();
            write_string(format!("base64:type{ty}:{}", lines.join("\n")).as_bytes(), out);
        }
    }
    Some(())
}
