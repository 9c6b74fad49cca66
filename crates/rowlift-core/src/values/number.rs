//! Numbers as decimal text: scanning them without loss, and telling which binary types give them back.

use std::io::Write;

use super::{Unfit, append_start};

/// The character between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

/// A finite decimal number, as written with a point and no grouping.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i32,
}

/// Larger exponents are no numbers to us: PostgreSQL, the widest target, stops near here.
const MAX_EXPONENT: i32 = 131_072;

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

impl<'a> Number<'a> {
    pub fn scan(text: &'a [u8]) -> Option<Self> {
        let (negative, rest) = split_sign(text);
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', digits @ ..] => str::from_utf8(digits).ok()?.parse().ok()?,
            _ => return None,
        };
        (whole.len() + fraction.len() > 0 && (-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent)).then_some(Number {
            negative,
            whole,
            fraction,
            exponent,
        })
    }

    /// The digits without the zeros at either end, and the power of ten of the last one.
    pub fn significant(&self) -> (impl Iterator<Item = u8> + Clone + 'a, usize, i64) {
        let all = self.whole.iter().chain(self.fraction).copied();
        let length = self.whole.len() + self.fraction.len();
        let leading = all.clone().take_while(|&digit| digit == b'0').count();
        let trailing = all.clone().rev().take(length - leading).take_while(|&digit| digit == b'0').count();
        let count = length - leading - trailing;
        let power = if count == 0 { 0 } else { self.exponent as i64 - self.fraction.len() as i64 + trailing as i64 };
        (all.skip(leading).take(count), count, power)
    }

    /// How many digits it needs before the point.
    pub fn whole_digits(&self) -> u64 {
        let (_, count, power) = self.significant();
        (count as i64 + power).max(0) as u64
    }

    /// How many digits it is written with after the point.
    pub fn written_scale(&self) -> u64 {
        (self.fraction.len() as i64 - self.exponent as i64).max(0) as u64
    }

    pub fn fits(&self, precision: u16, scale: u16) -> Result<(), Unfit> {
        let (_, count, power) = self.significant();
        if -power > scale as i64 {
            Err(Unfit::TooPrecise)
        } else if count > 0 && count as i64 + power > precision as i64 - scale as i64 {
            Err(Unfit::OutOfRange)
        } else {
            Ok(())
        }
    }

    /// The number times ten to the `scale`, for a precision of at most 38.
    pub fn scaled(&self, precision: u16, scale: u16) -> Result<i128, Unfit> {
        self.fits(precision, scale)?;
        let (digits, _, power) = self.significant();
        let value = digits.fold(0, |sum, digit| sum * 10 + (digit - b'0') as i128);
        let value = value * 10i128.pow((power + scale as i64) as u32);
        Ok(if self.negative { -value } else { value })
    }

    /// Writes it with no exponent, and with exactly `scale` digits after the point, which must lose none.
    pub fn write_plain(&self, scale: u64, out: &mut Vec<u8>) {
        let (mut digits, count, power) = self.significant();
        let highest = count as i64 + power - 1;
        if self.negative && count > 0 {
            out.push(b'-');
        }
        for place in (-(scale as i64)..=highest.max(0)).rev() {
            if place == -1 {
                out.push(b'.');
            }
            out.push(if place > highest { b'0' } else { digits.next().unwrap_or(b'0') });
        }
    }

    fn equals(&self, text: &[u8]) -> bool {
        Number::scan(text).is_some_and(|other| {
            let ((ours, _, our_power), (theirs, _, their_power)) = (self.significant(), other.significant());
            our_power == their_power && ours.eq(theirs)
        })
    }

    /// Whether printing `value`, in its shortest form or with this number's count of digits, gives this number.
    fn is_printed<F: zmij::Float + std::fmt::LowerExp + Copy>(&self, value: F) -> bool {
        if self.equals(zmij::Buffer::new().format(value).as_bytes()) {
            return true;
        }
        let decimals = self.significant().1.saturating_sub(1);
        decimals < 800 && self.equals(format!("{value:.decimals$e}").as_bytes())
    }
}

/// NaN or an infinity, in any usual spelling.
pub fn non_finite(text: &[u8]) -> Option<f64> {
    let (negative, word) = split_sign(text);
    if word.eq_ignore_ascii_case(b"inf") || word.eq_ignore_ascii_case(b"infinity") {
        Some(if negative { f64::NEG_INFINITY } else { f64::INFINITY })
    } else {
        word.eq_ignore_ascii_case(b"nan").then_some(f64::NAN)
    }
}

/// Reads a float that gives the text's value back.
pub fn exact_float<F>(text: &[u8]) -> Result<F, Unfit>
where
    F: fast_float2::FastFloat + zmij::Float + std::fmt::LowerExp + Into<f64> + Copy,
{
    let value: F = fast_float2::parse(text).map_err(|_| Unfit::NotOfType)?;
    match Number::scan(text) {
        Some(_) if value.into().is_infinite() => Err(Unfit::OutOfRange),
        Some(number) if !number.is_printed(value) => Err(Unfit::TooPrecise),
        None if non_finite(text).is_none() => Err(Unfit::NotOfType),
        _ => Ok(value),
    }
}

/// An integer of at most 18 digits, written the one way that integers are printed.
#[inline(always)]
pub fn quick_integer(text: &[u8]) -> Option<i64> {
    let negative = *text.first()? == b'-';
    let digits = &text[negative as usize..];
    if digits.len() > 18 || (*digits.first()? == b'0' && text.len() > 1) {
        return None;
    }
    let mut value = 0;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + digit as i64;
    }
    Some(if negative { -value } else { value })
}

/// A plain decimal of at most 18 digits: whether it is negative, its digits as an integer, and its scale.
#[inline(always)]
pub fn quick_decimal(text: &[u8]) -> Option<(bool, u64, usize)> {
    let negative = *text.first()? == b'-';
    let digits = &text[negative as usize..];
    if digits.len() > 18 || !digits.first()?.is_ascii_digit() || matches!(digits, [b'0', b'0'..=b'9', ..] | [.., b'.'])
    {
        return None;
    }
    let (mut value, mut scale) = (0, 0);
    for (index, &byte) in digits.iter().enumerate() {
        let digit = byte.wrapping_sub(b'0');
        if digit <= 9 {
            value = value * 10 + digit as u64;
        } else if byte == b'.' && scale == 0 {
            scale = digits.len() - index - 1;
        } else {
            return None;
        }
    }
    Some((negative, value, scale))
}

pub const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut index = 1;
    while index < 20 {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// A plain decimal of at most 15 significant digits, which every double gives back.
#[inline(always)]
pub fn quick_double(text: &[u8]) -> Option<f64> {
    let (negative, digits, scale) = quick_decimal(text).filter(|&(_, digits, _)| digits < POWERS_OF_TEN[15])?;
    // Both operands are exact, so the quotient is correctly rounded.
    let value = digits as i64 as f64 / POWERS_OF_TEN[scale] as i64 as f64;
    Some(if negative { -value } else { value })
}

/// Rewrites a number that uses `mark` and perhaps groups its thousands into the form that [`Number::scan`] reads.
pub fn ungroup<'a>(text: &[u8], mark: Mark, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let (mark, other): (u8, &[u8]) = if mark == Mark::Point { (b'.', b",") } else { (b',', b".") };
    let unsigned = split_sign(text).1;
    let (first_group, mut rest) = split_digits(unsigned);
    out.clear();
    out.extend_from_slice(&text[..text.len() - rest.len()]);
    // Without a fraction, digits in groups with plain spaces are more often a phone number.
    let space: &[u8] = if rest.contains(&mark) { b" " } else { other };
    let separators = [other, space, b"'", "\u{2019}".as_bytes(), "\u{a0}".as_bytes(), "\u{202f}".as_bytes()];
    if let Some(separator) = separators.into_iter().find(|separator| rest.starts_with(separator)) {
        if !matches!(first_group, [b'1'..=b'9', ..]) || first_group.len() > 3 {
            return None;
        }
        while let Some((group, after)) = rest.strip_prefix(separator).map(split_digits) {
            if group.len() != 3 {
                return None;
            }
            out.extend_from_slice(group);
            rest = after;
        }
    }
    if let Some(fraction) = rest.strip_prefix(&[mark]) {
        out.push(b'.');
        rest = fraction;
    }
    out.extend_from_slice(rest);
    Number::scan(out).is_some().then_some(out)
}

/// The digits of each number below 10,000, from the left.
static SMALL_NUMBERS: [[u8; 4]; 10_000] = {
    let (mut all, mut number) = ([[0; 4]; 10_000], 0);
    while number < 10_000 {
        let (mut place, mut rest) = (small_length(number), number);
        while place > 0 {
            place -= 1;
            all[number][place] = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        number += 1;
    }
    all
};

const fn small_length(number: usize) -> usize {
    1 + (number >= 10) as usize + (number >= 100) as usize + (number >= 1000) as usize
}

/// Most integers in tables are small, and those take no branch on their sign or length.
#[inline(always)]
pub fn write_int64(value: i64, out: &mut Vec<u8>) {
    let Some(digits) = SMALL_NUMBERS.get(value.unsigned_abs().min(10_000) as usize) else {
        return write_integer(value, out);
    };
    append_start(b"-", (value < 0) as usize, out);
    append_start(digits, small_length(value.unsigned_abs() as usize), out);
}

#[inline]
pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes the shortest text that reads back as `value`.
#[inline]
pub fn write_float<F: zmij::Float + Into<f64> + Copy>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        out.extend_from_slice(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else {
        out.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
    }
}

pub fn write_decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    if scale == 0 {
        out.extend_from_slice(digits.as_bytes());
    } else if let Some(point @ 1..) = digits.len().checked_sub(scale) {
        out.extend_from_slice(&digits.as_bytes()[..point]);
        out.push(b'.');
        out.extend_from_slice(&digits.as_bytes()[point..]);
    } else {
        write!(out, "0.{digits:0>scale$}").expect("a Vec accepts every write");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_is_accepted_only_if_it_gives_the_number_back() {
        for text in ["0.69999999999999996", "0.1", "1e23", "9007199254740992", "5e-324", "-0.0", "1.50", "-inf"] {
            assert_eq!(exact_float::<f64>(text.as_bytes()), Ok(text.parse().unwrap()), "{text}");
        }
        for text in ["9007199254740993", "0.123456789012345678901", "1e-400"] {
            assert_eq!(exact_float::<f64>(text.as_bytes()), Err(Unfit::TooPrecise), "{text}");
        }
        assert_eq!(exact_float::<f32>(b"1e39"), Err(Unfit::OutOfRange));
        assert_eq!(exact_float::<f32>(b"16777217"), Err(Unfit::TooPrecise));
    }

    #[test]
    fn the_quick_readers_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let text: String =
                (0..random.usize(1..20)).map(|_| *random.choice(b"-.0001234567899").unwrap() as char).collect();
            if let Some(value) = quick_integer(text.as_bytes()) {
                assert_eq!(value.to_string(), text);
            }
            if let Some(value) = quick_double(text.as_bytes()) {
                assert_eq!(value.to_bits(), text.parse::<f64>().unwrap().to_bits(), "{text}");
                assert_eq!(exact_float::<f64>(text.as_bytes()), Ok(value), "{text}");
            }
        }
    }

    #[test]
    fn decimals_survive_being_written_and_scanned() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let bound = 10i128.pow(random.u32(0..=38));
            let (value, scale) = (random.i128(1 - bound..bound), random.u16(0..=38));
            let (mut text, mut again) = (Vec::new(), Vec::new());
            write_decimal(value, scale as usize, &mut text);
            let number = Number::scan(&text).unwrap();
            assert_eq!(number.scaled(38, scale), Ok(value));
            number.write_plain(scale as u64, &mut again);
            assert_eq!(text, again);
        }
    }

    #[test]
    fn surplus_digits_are_never_cut() {
        let scaled = |text: &str| Number::scan(text.as_bytes()).unwrap().scaled(5, 2);
        assert_eq!(scaled("-12.349"), Err(Unfit::TooPrecise));
        assert_eq!(scaled("1000"), Err(Unfit::OutOfRange));
        assert_eq!(scaled("1.23400e2"), Ok(12340));
    }

    #[test]
    fn groups_must_have_three_digits() {
        let read = |text: &str, mark| ungroup(text.as_bytes(), mark, &mut Vec::new()).map(<[u8]>::to_vec);
        assert_eq!(read("-1.234.567,50", Mark::Comma).unwrap(), b"-1234567.50");
        assert_eq!(read("1\u{a0}234,5", Mark::Comma).unwrap(), b"1234.5");
        assert_eq!(read("1,234.5", Mark::Point).unwrap(), b"1234.5");
        for text in ["1.23", "0.123", "1234.567", "123 456 789", "1,2,3"] {
            assert_eq!(read(text, Mark::Comma), None, "{text}");
        }
    }
}
