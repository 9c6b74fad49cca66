//! MySQL's packed decimals: nine digits in four bytes, with a shorter group at either end.

use std::io::Write;

use rowlift_core::values::number::POWERS_OF_TEN;

#[derive(Clone, Copy)]
pub struct Decimal {
    whole: u8,
    scale: u8,
}

fn bytes_for(digits: u8) -> usize {
    [0, 1, 1, 2, 2, 3, 3, 4, 4, 4][usize::from(digits)]
}

fn is_negative(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|first| first & 0x80 == 0)
}

impl Decimal {
    pub fn new(precision: u8, scale: u8) -> Option<Self> {
        Some(Self { whole: precision.checked_sub(scale)?, scale })
    }

    /// How many digits each group has.
    #[inline(always)]
    fn sizes(self) -> impl Iterator<Item = u8> {
        let full = std::iter::repeat_n(9, usize::from(self.whole / 9 + self.scale / 9));
        [self.whole % 9].into_iter().chain(full).chain([self.scale % 9]).filter(|&digits| digits > 0)
    }

    pub fn bytes(self) -> usize {
        self.sizes().map(bytes_for).sum()
    }

    /// Each group's count of digits and value. The first bit is the sign, and a negative number has all bits inverted.
    #[inline(always)]
    fn groups(self, bytes: &[u8]) -> impl Iterator<Item = (u8, u32)> {
        let (inverted, mut sign, mut bytes) = (if is_negative(bytes) { 0xFF } else { 0 }, 0x80, bytes.iter());
        self.sizes().map(move |digits| {
            let plain = bytes.by_ref().take(bytes_for(digits)).map(|byte| byte ^ inverted ^ std::mem::take(&mut sign));
            (digits, plain.fold(0, |sum, byte| sum << 8 | u32::from(byte)))
        })
    }

    /// For up to 38 digits.
    #[inline]
    pub fn scaled(self, bytes: &[u8]) -> i128 {
        let append =
            |sum: u128, (digits, value)| sum * u128::from(POWERS_OF_TEN[usize::from(digits)]) + u128::from(value);
        let size = self.groups(bytes).fold(0, append) as i128;
        if is_negative(bytes) { -size } else { size }
    }

    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) {
        let mut all = String::new();
        self.groups(bytes).for_each(|(digits, value)| all += &format!("{value:00$}", usize::from(digits)));
        let (whole, fraction) = all.split_at(self.whole.into());
        let (sign, point) = (if is_negative(bytes) { "-" } else { "" }, if self.scale > 0 { "." } else { "" });
        write!(out, "{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')).ok();
    }
}
