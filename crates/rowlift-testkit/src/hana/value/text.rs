//! CESU-8: UTF-16 with each unit, surrogates included, spelled as in UTF-8.

fn starts_unit(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

/// The length as HANA counts it.
pub fn unit_count(text: &[u8]) -> usize {
    text.iter().filter(|byte| starts_unit(**byte)).count()
}

/// Where the first `count` units end.
pub fn offset_after(text: &[u8], count: usize) -> usize {
    text.iter().enumerate().filter(|(_, byte)| starts_unit(**byte)).nth(count).map_or(text.len(), |(offset, _)| offset)
}

/// Half a surrogate pair passes, as it does in HANA.
pub fn is_valid(mut text: &[u8]) -> bool {
    if text.is_ascii() {
        return true;
    }
    loop {
        text = match text {
            [] => return true,
            [0..=0x7F, rest @ ..]
            | [0xC2..=0xDF, 0x80..=0xBF, rest @ ..]
            | [0xE0, 0xA0..=0xBF, 0x80..=0xBF, rest @ ..]
            | [0xE1..=0xEF, 0x80..=0xBF, 0x80..=0xBF, rest @ ..] => rest,
            _ => return false,
        }
    }
}

pub fn encode(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3F) as u8;
        match unit {
            0..0x80 => bytes.push(unit as u8),
            0x80..0x800 => bytes.extend([0xC0 | (unit >> 6) as u8, tail(0)]),
            _ => bytes.extend([0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    bytes
}

pub fn units(text: &[u8]) -> Vec<u16> {
    let unit = |sequence: &[u8]| {
        let mask = [0x7F, 0x1F, 0x0F][sequence.len().min(3) - 1];
        sequence[1..].iter().fold(u16::from(sequence[0] & mask), |unit, byte| unit << 6 | u16::from(byte & 0x3F))
    };
    text.chunk_by(|_, next| !starts_unit(*next)).map(unit).collect()
}

pub fn decode(text: &[u8]) -> String {
    String::from_utf16_lossy(&units(text))
}

/// SQL's `LIKE`.
pub fn is_like(text: &[u16], pattern: &[u16], escape: Option<u16>) -> bool {
    let (mut at, mut next) = (0, 0);
    // Where to go on if what follows the latest `%` does not match here.
    let mut retry = None;
    loop {
        let is_escaped = escape.is_some() && pattern.get(next).copied() == escape;
        match (pattern.get(next + usize::from(is_escaped)), text.get(at)) {
            (Some(&wanted), _) if !is_escaped && wanted == u16::from(b'%') => {
                next += 1;
                retry = Some((at + 1, next));
            }
            (Some(&wanted), Some(&unit)) if wanted == unit || !is_escaped && wanted == u16::from(b'_') => {
                (at, next) = (at + 1, next + 1 + usize::from(is_escaped));
            }
            (None, None) => return true,
            _ => match retry {
                Some((later, after_wildcard)) if later <= text.len() => {
                    (at, next, retry) = (later, after_wildcard, Some((later + 1, after_wildcard)));
                }
                _ => return false,
            },
        }
    }
}
