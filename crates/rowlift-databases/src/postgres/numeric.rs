//! The binary form of `numeric`: a count of groups, the first group's power of 10,000, a sign, a scale, and the groups.

use rowlift_core::values::Unfit;
use rowlift_core::values::number::{Number, POWERS_OF_TEN, non_finite, write_decimal, write_integer};

const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const MINUS_INFINITY: u16 = 0xF000;

pub struct Numeric<'a> {
    weight: i32,
    sign: u16,
    scale: usize,
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [_, weight, sign, scale, groups @ ..] = bytes.as_chunks().0 else { return None };
        let (sign, scale) = (u16::from_be_bytes(*sign), u16::from_be_bytes(*scale).into());
        Some(Self { weight: i16::from_be_bytes(*weight).into(), sign, scale, groups })
    }

    pub fn is_finite(&self) -> bool {
        self.sign & !NEGATIVE == 0
    }

    pub fn to_text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        self.write_text(&mut text);
        text
    }

    /// The group that stands for 10,000 to this power.
    fn group(&self, power: i32) -> u16 {
        usize::try_from(self.weight - power)
            .ok()
            .and_then(|index| self.groups.get(index))
            .map_or(0, |group| u16::from_be_bytes(*group))
    }

    /// The value of a column whose scale this is, and whose precision is at most 38.
    #[inline]
    pub fn scaled(&self, scale: u16) -> Result<i128, Unfit> {
        if !self.is_finite() {
            return Err(Unfit::NotFinite);
        }
        let (whole_groups, spare_digits) = (scale as i32 / 4, scale as usize % 4);
        let mut value = (-whole_groups..=self.weight)
            .rev()
            .fold(0i128, |sum, power| sum.wrapping_mul(10_000).wrapping_add(self.group(power).into()));
        if spare_digits > 0 {
            let last = self.group(-whole_groups - 1) / POWERS_OF_TEN[4 - spare_digits] as u16;
            value = value.wrapping_mul(POWERS_OF_TEN[spare_digits].into()).wrapping_add(last.into());
        }
        Ok(if self.sign == NEGATIVE { -value } else { value })
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self.sign {
            NAN => return out.extend_from_slice(b"NaN"),
            INFINITY => return out.extend_from_slice(b"Infinity"),
            MINUS_INFINITY => return out.extend_from_slice(b"-Infinity"),
            NEGATIVE => out.push(b'-'),
            _ => {}
        }
        let four_digits =
            |group: u16| [group / 1000, group / 100 % 10, group / 10 % 10, group % 10].map(|digit| b'0' + digit as u8);
        write_integer(self.group(self.weight.max(0)), out);
        (0..self.weight).rev().for_each(|power| out.extend_from_slice(&four_digits(self.group(power))));
        if self.scale > 0 {
            out.push(b'.');
            let end = out.len() + self.scale;
            (1..=self.scale.div_ceil(4) as i32)
                .for_each(|place| out.extend_from_slice(&four_digits(self.group(-place))));
            out.truncate(end);
        }
    }
}

fn write_header(groups: usize, weight: i64, sign: u16, scale: u64, out: &mut Vec<u8>) {
    // Past the type's range, these make the server refuse the value.
    let fields = if i16::try_from(weight).is_ok() {
        [groups as u16, weight as u16, sign, scale.min(0xFFFF) as u16]
    } else {
        [0, 0, 1, 0]
    };
    out.extend_from_slice(fields.map(u16::to_be_bytes).as_flattened());
}

/// Writes `value` over ten to the `scale`.
#[inline]
pub fn write_scaled(value: i128, scale: u16, out: &mut Vec<u8>) {
    let padded = u64::try_from(value.unsigned_abs())
        .ok()
        .and_then(|small| small.checked_mul(POWERS_OF_TEN[(4 - scale as usize % 4) % 4]));
    let Some(mut rest) = padded else {
        let mut text = Vec::new();
        write_decimal(value, scale.into(), &mut text);
        return write_from_text(&text, out);
    };
    let (mut groups, mut count) = ([[0; 2]; 5], 0);
    while rest > 0 {
        count += 1;
        groups[5 - count] = ((rest % 10_000) as u16).to_be_bytes();
        rest /= 10_000;
    }
    write_header(
        count,
        count as i64 - 1 - scale.div_ceil(4) as i64,
        if value < 0 { NEGATIVE } else { 0 },
        scale.into(),
        out,
    );
    groups[5 - count..].iter().for_each(|group| out.extend_from_slice(group));
}

/// Writes a cell of [`Type::Numeric`](rowlift_core::Type::Numeric) or of a wide decimal.
pub fn write_from_text(text: &[u8], out: &mut Vec<u8>) {
    let Some(number) = Number::scan(text) else {
        let infinite = non_finite(text).filter(|value| value.is_infinite());
        return write_header(
            0,
            0,
            infinite.map_or(NAN, |value| if value < 0.0 { MINUS_INFINITY } else { INFINITY }),
            0,
            out,
        );
    };
    let (mut digits, count, lowest) = number.significant();
    let highest = lowest + count as i64 - 1;
    let (first, last) = (highest.div_euclid(4), lowest.div_euclid(4));
    write_header(
        (first - last + 1) as usize,
        first,
        if number.negative { NEGATIVE } else { 0 },
        number.written_scale(),
        out,
    );
    for group in (last..=first).rev() {
        let mut digit = |place: i64| if place > highest { 0 } else { digits.next().map_or(0, |digit| digit - b'0') };
        let value = (0..4).rev().fold(0, |sum, place| sum * 10 + digit(group * 4 + place) as u16);
        out.extend_from_slice(&value.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_of_every_size_and_scale_read_back() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let bound = 10i128.pow(random.u32(0..=38));
            let (value, scale) = (random.i128(1 - bound..bound), random.u16(0..=38));
            let (mut wire, mut expected) = (Vec::new(), Vec::new());
            write_scaled(value, scale, &mut wire);
            let numeric = Numeric::parse(&wire).unwrap();
            assert_eq!(numeric.scaled(scale), Ok(value));
            write_decimal(value, scale.into(), &mut expected);
            assert_eq!(String::from_utf8(numeric.to_text()), String::from_utf8(expected));
        }
    }
}
