//! One sequence of bytes for all the spellings of a value.

use rowlift_core::values::number::{Number, non_finite, quick_decimal};

/// Deeper JSON is compared by its text.
const MAX_DEPTH: usize = 256;

/// A boolean, or a number of at most 18 significant digits: those digits, and the power of ten of the last.
#[inline]
pub fn short_number(text: &[u8]) -> Option<(i64, i64)> {
    let (negative, mut digits, mut power) = match (quick_decimal(text), text) {
        (Some((negative, digits, scale)), _) => (negative, digits as i64, -(scale as i64)),
        (None, b"true" | b"false") => (false, i64::from(text == b"true"), 0),
        (None, _) => {
            let number = Number::scan(text)?;
            let (digits, ..=18, power) = number.significant() else { return None };
            (number.negative, digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), power)
        }
    };
    if digits == 0 {
        return Some((0, 0));
    }
    while digits % 10 == 0 {
        (digits, power) = (digits / 10, power + 1);
    }
    Some((if negative { -digits } else { digits }, power))
}

pub fn number(text: &[u8], out: &mut Vec<u8>) {
    match Number::scan(text) {
        Some(number) => {
            let (digits, count, power) = number.significant();
            out.push(if number.negative && count > 0 { b'-' } else { b'+' });
            out.extend(digits);
            out.push(b'e');
            out.extend(power.to_le_bytes());
        }
        None => match non_finite(text) {
            Some(value) => out.extend(format!("{value};").bytes()),
            None => out.extend(text),
        },
    }
}

/// Spaces, escapes, the spelling of numbers and the order of an object's members do not count.
pub fn json(text: &[u8], out: &mut Vec<u8>) {
    let (start, mut rest) = (out.len(), text);
    if json_value(&mut rest, out, 0).is_none() || !rest.trim_ascii().is_empty() {
        out.truncate(start);
        out.push(b'?');
        out.extend(text);
    }
}

/// What a JSON string holds, if the text is one.
pub fn json_string(text: &[u8]) -> Option<std::borrow::Cow<'_, [u8]>> {
    let inner = text.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if inner.iter().any(|byte| matches!(byte, b'\\' | b'"')) {
        return serde_json::from_slice::<String>(text).ok().map(|string| string.into_bytes().into());
    }
    Some(inner.into())
}

fn take(rest: &mut &[u8], byte: u8) -> bool {
    rest.trim_ascii_start().strip_prefix(&[byte]).map(|after| *rest = after).is_some()
}

fn json_value(rest: &mut &[u8], out: &mut Vec<u8>, depth: usize) -> Option<()> {
    if depth > MAX_DEPTH {
        return None;
    } else if take(rest, b'[') {
        out.push(b'[');
        while !take(rest, b']') {
            json_value(rest, out, depth + 1)?;
            take(rest, b',');
        }
        out.push(b']');
    } else if take(rest, b'{') {
        let mut members = Vec::new();
        while !take(rest, b'}') {
            let (mut name, mut value) = (Vec::new(), Vec::new());
            json_value(rest, &mut name, depth + 1)?;
            take(rest, b':');
            json_value(rest, &mut value, depth + 1)?;
            take(rest, b',');
            members.push((name, value));
        }
        members.sort_by(|a, b| a.0.cmp(&b.0));
        out.push(b'{');
        members.iter().for_each(|(name, value)| out.extend(name.iter().chain(value)));
        out.push(b'}');
    } else {
        json_scalar(rest, out)?;
    }
    Some(())
}

fn json_scalar(rest: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    *rest = rest.trim_ascii_start();
    if rest.starts_with(b"\"") {
        let mut end = 1;
        while *rest.get(end)? != b'"' {
            end += if rest[end] == b'\\' { 2 } else { 1 };
        }
        let string = json_string(rest.split_off(..=end)?)?;
        out.push(b'"');
        out.extend(string.len().to_le_bytes().iter().chain(&*string));
        return Some(());
    }
    let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    match rest.split_off(..length)? {
        [] => return None,
        word @ (b"true" | b"false" | b"null") => out.extend(word),
        digits => number(digits, out),
    }
    Some(())
}
