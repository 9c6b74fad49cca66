//! Exact decimal numbers of up to 38 digits.

use std::fmt;

use bigdecimal::BigDecimal;

use super::MAX_PRECISION;

/// Exceeds every exponent, so that a key's is positive.
const KEY_BIAS: i32 = 50_000;
const MAX_EXPONENT: i32 = 20_000;

/// `coefficient` times ten to the `exponent`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub coefficient: i128,
    pub exponent: i32,
}

impl Decimal {
    pub fn whole(coefficient: i128) -> Decimal {
        Decimal { coefficient, exponent: 0 }
    }

    /// Digits after the 38th are dropped.
    pub fn parse(text: &[u8]) -> Option<Decimal> {
        let text = text.trim_ascii();
        let unsigned = text.strip_prefix(b"-").or_else(|| text.strip_prefix(b"+")).unwrap_or(text);
        let mut parts = unsigned.splitn(2, |byte| matches!(byte, b'e' | b'E'));
        let digits = parts.next().filter(|digits| digits.iter().any(u8::is_ascii_digit))?;
        let mut exponent = match parts.next() {
            Some(exponent) => i32::from(str::from_utf8(exponent).ok()?.parse::<i16>().ok()?),
            None => 0,
        };
        let (mut coefficient, mut in_fraction) = (0_i128, false);
        for byte in digits {
            match byte {
                b'.' if !in_fraction => in_fraction = true,
                b'0'..=b'9' if coefficient < const { 10_i128.pow(MAX_PRECISION - 1) } => {
                    coefficient = coefficient * 10 + i128::from(byte - b'0');
                    exponent -= i32::from(in_fraction);
                }
                b'0'..=b'9' => exponent += i32::from(!in_fraction),
                _ => return None,
            }
        }
        let coefficient = if text[0] == b'-' { -coefficient } else { coefficient };
        (exponent.abs() <= MAX_EXPONENT).then_some(Decimal { coefficient, exponent })
    }

    pub fn digits(self) -> u32 {
        self.coefficient.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)
    }

    /// With exactly `scale` fraction digits, cutting off any more; `None` if that overflows.
    pub fn with_scale(self, scale: i32) -> Option<Decimal> {
        let shift = self.exponent + scale;
        let factor = 10_i128.checked_pow(shift.unsigned_abs());
        let coefficient = match shift {
            _ if shift == 0 || self.coefficient == 0 => self.coefficient,
            1.. => self.coefficient.checked_mul(factor?)?,
            _ => factor.map_or(0, |factor| self.coefficient / factor),
        };
        Some(Decimal { coefficient, exponent: -scale })
    }

    /// Rounded half away from zero to `precision` significant digits.
    pub fn rounded(self, precision: u32) -> Decimal {
        let surplus = self.digits().saturating_sub(precision);
        if surplus == 0 {
            return self;
        }
        let with_one_more = self.coefficient / 10_i128.pow(surplus - 1);
        let coefficient = (with_one_more + 5 * with_one_more.signum()) / 10;
        Decimal { coefficient, exponent: self.exponent + surplus as i32 }.rounded(precision)
    }

    /// A text that is the same for equal numbers and sorts as they do. It is how SQLite holds a decimal.
    pub fn to_key(self) -> String {
        let digits = self.coefficient.unsigned_abs().to_string();
        let magnitude =
            format!("{:05}{}", self.exponent + digits.len() as i32 + KEY_BIAS, digits.trim_end_matches('0'));
        match self.coefficient.signum() {
            0 => "O".to_owned(),
            1 => format!("P{magnitude}"),
            // The closing mark sorts a shorter, and so greater, negative number after its extensions.
            _ => format!("N{}~", magnitude.bytes().map(|digit| char::from(b'9' - digit + b'0')).collect::<String>()),
        }
    }

    pub fn from_key(key: &[u8]) -> Decimal {
        let (sign, magnitude) = match key {
            [b'P', magnitude @ ..] => (1, magnitude),
            [b'N', magnitude @ .., b'~'] => (-1, magnitude),
            _ => return Decimal::whole(0),
        };
        let number = |digits: &[u8]| {
            digits
                .iter()
                .fold(0, |sum, digit| sum * 10 + i128::from(if sign > 0 { digit - b'0' } else { b'9' - digit }))
        };
        let (exponent, digits) = magnitude.split_at(5);
        Decimal {
            coefficient: sign * number(digits),
            exponent: number(exponent) as i32 - KEY_BIAS - digits.len() as i32,
        }
    }

    pub fn to_big(self) -> BigDecimal {
        BigDecimal::new(self.coefficient.into(), (-self.exponent).into())
    }

    pub fn from_big(number: &BigDecimal) -> Option<Decimal> {
        let (coefficient, scale) = number.as_bigint_and_exponent();
        Decimal::parse(format!("{coefficient}e{}", -scale).as_bytes())
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_big().write_plain_string(formatter)
    }
}
