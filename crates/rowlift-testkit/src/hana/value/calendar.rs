//! HANA's calendar, which is Julian up to 4 October 1582 and Gregorian from the next day, the 15th.
//!
//! Dates and times of every type are held as the protocol sends a TIMESTAMP: ticks of 100 ns since the start of year 1,
//! plus one. Zero is the empty date.

use std::time::SystemTime;

use super::Kind;

pub const EMPTY: i64 = 0;
pub const SECOND: i64 = 10_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The last tick of year 9999.
pub const LAST: i64 = 3_652_061 * DAY;

const JULIAN_DAY_OF_YEAR_ONE: i64 = 1_721_424;
const FIRST_GREGORIAN_DAY: i64 = 2_299_161;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

#[derive(Clone, Copy, Debug, Default)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub fraction: i64,
}

impl Civil {
    pub const FIRST_DAY: Civil = Civil { year: 1, month: 1, day: 1, hour: 0, minute: 0, second: 0, fraction: 0 };

    pub fn of(ticks: i64) -> Civil {
        if ticks == EMPTY {
            return Civil::default();
        }
        let julian_day = (ticks - 1) / DAY + JULIAN_DAY_OF_YEAR_ONE;
        // Years start in March here, which puts the leap day last.
        let (centuries, days) = if julian_day >= FIRST_GREGORIAN_DAY {
            let centuries = (4 * (julian_day + 32_044) + 3) / 146_097;
            (centuries, julian_day + 32_044 - 146_097 * centuries / 4)
        } else {
            (0, julian_day + 32_082)
        };
        let years = (4 * days + 3) / 1461;
        let day_of_year = days - 1461 * years / 4;
        let months = (5 * day_of_year + 2) / 153;
        let seconds = (ticks - 1) % DAY / SECOND;
        Civil {
            year: 100 * centuries + years - 4800 + months / 10,
            month: months + 3 - 12 * (months / 10),
            day: day_of_year - (153 * months + 2) / 5 + 1,
            hour: seconds / 3600,
            minute: seconds / 60 % 60,
            second: seconds % 60,
            fraction: (ticks - 1) % SECOND,
        }
    }

    /// `None` if there is no such day or time.
    pub fn ticks(self) -> Option<i64> {
        let date = (self.year, self.month, self.day);
        let seconds = self.hour * 3600 + self.minute * 60 + self.second;
        if date == (0, 0, 0) && seconds == 0 {
            return Some(EMPTY);
        }
        let leaps = self.year % 4 == 0 && (self.year < 1582 || self.year % 100 != 0 || self.year % 400 == 0);
        let month_length = match self.month {
            2 => 28 + i64::from(leaps),
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => return None,
        };
        let day_exists = (1..=9999).contains(&self.year)
            && (1..=month_length).contains(&self.day)
            && !((1582, 10, 5)..(1582, 10, 15)).contains(&date);
        if !day_exists || self.hour > 23 || self.minute > 59 || self.second > 59 {
            return None;
        }
        let years = self.year + 4800 - i64::from(self.month < 3);
        let days = self.day + (153 * ((self.month + 9) % 12) + 2) / 5 + 365 * years + years / 4;
        let julian_day = if date >= (1582, 10, 15) { days - years / 100 + years / 400 - 32_045 } else { days - 32_083 };
        Some((julian_day - JULIAN_DAY_OF_YEAR_ONE) * DAY + seconds * SECOND + self.fraction + 1)
    }
}

/// The present in UTC, to the millisecond as in HANA.
pub fn now() -> i64 {
    let milliseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    (JULIAN_DAY_OF_1970 - JULIAN_DAY_OF_YEAR_ONE) * DAY + milliseconds * 10_000 + 1
}

/// Drops what `kind` does not keep.
pub fn truncate(ticks: i64, kind: Kind) -> i64 {
    match kind {
        _ if ticks == EMPTY => EMPTY,
        Kind::Date => ticks - (ticks - 1) % DAY,
        Kind::SecondDate => ticks - (ticks - 1) % SECOND,
        Kind::Time => (ticks - 1) % DAY / SECOND * SECOND + 1,
        _ => ticks,
    }
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn skip(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| any_of.contains(byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn number(&mut self, most_digits: usize) -> Option<i64> {
        let (digits, rest) =
            self.0.split_at(self.0.iter().take(most_digits).take_while(|b| b.is_ascii_digit()).count());
        self.0 = rest;
        (!digits.is_empty()).then(|| digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    fn fraction(&mut self) -> Option<i64> {
        let before = self.0.len();
        let digits = self.number(9)?;
        Some(digits * 10_i64.pow((9 - (before - self.0.len())) as u32) / 100)
    }
}

/// Reads the default formats.
pub fn parse(text: &[u8], kind: Kind) -> Option<i64> {
    let mut scanner = Scanner(text.trim_ascii());
    if scanner.0.is_empty() {
        return Some(EMPTY);
    }
    let mut civil = Civil::FIRST_DAY;
    if kind != Kind::Time || scanner.0.iter().any(|byte| b"-/".contains(byte)) {
        civil.year = scanner.number(4)?;
        scanner.skip(b"-/");
        civil.month = scanner.number(2)?;
        scanner.skip(b"-/");
        civil.day = scanner.number(2)?;
        scanner.skip(b" T");
    }
    for field in [&mut civil.hour, &mut civil.minute, &mut civil.second] {
        if !scanner.0.is_empty() {
            *field = scanner.number(2)?;
            scanner.skip(b":");
        }
    }
    if scanner.skip(b".") {
        civil.fraction = scanner.fraction()?;
    }
    civil.ticks().filter(|_| scanner.0.is_empty())
}

enum Element {
    /// A field of [`Civil`], and its digits.
    Number(fn(&mut Civil) -> &mut i64, usize),
    Fraction(usize),
    Literal(u8),
}

fn elements(format: &[u8]) -> Vec<Element> {
    let format = format.to_ascii_uppercase();
    let mut rest = format.as_slice();
    let mut elements = Vec::new();
    loop {
        let (element, length) = match rest {
            [] => return elements,
            [b'Y', b'Y', b'Y', b'Y', ..] => (Element::Number(|civil| &mut civil.year, 4), 4),
            [b'M', b'M', ..] => (Element::Number(|civil| &mut civil.month, 2), 2),
            [b'D', b'D', ..] => (Element::Number(|civil| &mut civil.day, 2), 2),
            [b'H', b'H', b'2', b'4', ..] => (Element::Number(|civil| &mut civil.hour, 2), 4),
            [b'M', b'I', ..] => (Element::Number(|civil| &mut civil.minute, 2), 2),
            [b'S', b'S', ..] => (Element::Number(|civil| &mut civil.second, 2), 2),
            [b'F', b'F', digits @ b'1'..=b'7', ..] => (Element::Fraction(usize::from(digits - b'0')), 3),
            [b'F', b'F', ..] => (Element::Fraction(7), 2),
            [b'"', after @ ..] => {
                rest = after;
                continue;
            }
            [byte, ..] => (Element::Literal(*byte), 1),
        };
        elements.push(element);
        rest = &rest[length..];
    }
}

pub fn parse_as(text: &[u8], format: &[u8]) -> Option<i64> {
    let (mut scanner, mut civil) = (Scanner(text), Civil::FIRST_DAY);
    for element in elements(format) {
        match element {
            _ if scanner.0.is_empty() => break,
            Element::Number(field, digits) => *field(&mut civil) = scanner.number(digits)?,
            Element::Fraction(_) => civil.fraction = scanner.fraction()?,
            Element::Literal(byte) => scanner.skip(&[byte]).then_some(())?,
        }
    }
    civil.ticks().filter(|_| scanner.0.is_empty())
}

pub fn format_as(ticks: i64, format: &[u8]) -> Vec<u8> {
    let (mut civil, mut text) = (Civil::of(ticks), Vec::new());
    for element in elements(format) {
        match element {
            Element::Number(field, digits) => text.extend(format!("{:0digits$}", field(&mut civil)).bytes()),
            Element::Fraction(digits) => text.extend(format!("{:07}", civil.fraction).bytes().take(digits)),
            Element::Literal(byte) => text.push(byte),
        }
    }
    text
}

pub fn format(ticks: i64, kind: Kind) -> Vec<u8> {
    let format = match kind {
        _ if ticks == EMPTY => "",
        Kind::Date => "YYYY-MM-DD",
        Kind::Time => "HH24:MI:SS",
        Kind::SecondDate => "YYYY-MM-DD HH24:MI:SS",
        _ => "YYYY-MM-DD HH24:MI:SS.FF7",
    };
    format_as(ticks, format.as_bytes())
}
