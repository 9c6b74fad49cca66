//! Dates and times as text, in the proleptic Gregorian calendar and with no help from the machine's zone.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Timelike};

use super::number::{POWERS_OF_TEN, write_integer};

pub const SECONDS_PER_DAY: i64 = 86_400;
const NANOS: i64 = 1_000_000_000;
/// The days of the years 1 to 9999, counted from 1970.
pub const COMMON_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

/// Days since 1970, if the date exists. The year is 1 to 9999.
#[inline]
pub fn days_from_civil(year: u32, month: u32, day: u32) -> Option<i32> {
    const DAYS_BEFORE_1970: i32 = 719_163;
    let date = chrono::NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0)?;
    Some(date.num_days_from_ce() - DAYS_BEFORE_1970)
}

/// Year, month and day. PostgreSQL's dates reach further than chrono's, so whole 400-year cycles are taken out.
#[inline]
pub fn civil_from_days(days: i64) -> (i64, u32, u32) {
    const DAYS_PER_CYCLE: i64 = 146_097;
    let date = chrono::NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_CYCLE) as i32).unwrap_or_default();
    (date.year() as i64 + 400 * days.div_euclid(DAYS_PER_CYCLE), date.month(), date.day())
}

/// A date, perhaps with a time and an offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    /// Days since 1970 when read day first and month first. They are equal unless the date is like `3/4/2024`.
    pub days: [Option<i32>; 2],
    /// Nanoseconds since midnight.
    pub time: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    pub fn scan(text: &[u8]) -> Option<Moment> {
        let mut cursor = Cursor(text);
        let days = cursor.date().filter(|days| days != &[None, None])?;
        if cursor.0.is_empty() {
            return Some(Moment { days, time: None, offset: None });
        }
        cursor.skip(b',');
        cursor.one_of(b"Tt ")?;
        let time = cursor.time_of_day().filter(|&nanos| nanos < SECONDS_PER_DAY * NANOS)?;
        let offset = if cursor.0.is_empty() { None } else { Some(cursor.offset()?) };
        cursor.0.is_empty().then_some(Moment { days, time: Some(time), offset })
    }

    /// Reads by a `strftime` pattern.
    pub fn scan_by(text: &[u8], pattern: &str) -> Option<Moment> {
        // With nothing between the fields, `202411` would pass for 2024-1-1.
        let width = |field: &str| match field {
            "Y" => Some(4),
            "j" => Some(3),
            "y" | "m" | "d" | "H" | "M" | "S" => Some(2),
            _ => None,
        };
        let digits = pattern.strip_prefix('%').and_then(|fields| fields.split('%').map(width).sum::<Option<usize>>());
        if digits.is_some_and(|digits| digits != text.len()) {
            return None;
        }
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, str::from_utf8(text).ok()?, StrftimeItems::new(pattern)).ok()?;
        let date = parsed.to_naive_date().ok()?;
        let days = days_from_civil(u32::try_from(date.year()).ok()?, date.month(), date.day())?;
        let time = match parsed.hour_mod_12() {
            Some(_) => Some(parsed.to_naive_time().ok().filter(|time| (time.nanosecond() as i64) < NANOS)?),
            None => None,
        };
        let time = time.map(|time| time.num_seconds_from_midnight() as i64 * NANOS + time.nanosecond() as i64);
        Some(Moment { days: [Some(days); 2], time, offset: parsed.offset() })
    }

    /// Nanoseconds since 1970 in UTC. Without an order, the date must be the same in both.
    pub fn nanos(&self, order: Option<Order>) -> Option<i128> {
        let days = match order {
            Some(order) => self.days[order as usize]?,
            None => self.days[0].filter(|_| self.days[0] == self.days[1])?,
        };
        let seconds = days as i64 * SECONDS_PER_DAY - self.offset.unwrap_or(0) as i64;
        Some(seconds as i128 * NANOS as i128 + self.time.unwrap_or(0) as i128)
    }
}

pub fn now_micros() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

/// Nanoseconds since midnight, up to `24:00:00`.
pub fn scan_time(text: &[u8]) -> Option<i64> {
    let mut cursor = Cursor(text);
    cursor.time_of_day().filter(|_| cursor.0.is_empty())
}

/// Nanoseconds of a duration such as `-100:30:00.5`.
pub fn scan_duration(text: &[u8]) -> Option<i128> {
    let mut cursor = Cursor(text);
    let sign = if cursor.skip(b'-') { -1 } else { 1 };
    let hours = cursor.number(1, 9)? as i128;
    let rest = cursor.minutes_and_seconds().filter(|_| cursor.0.is_empty())?;
    Some(sign * (hours * 3600 * NANOS as i128 + rest as i128))
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens <= 9 && ones <= 9).then(|| tens as u32 * 10 + ones as u32)
}

/// Days since 1970 of exactly `YYYY-MM-DD`.
#[inline(always)]
pub fn quick_date(text: &[u8]) -> Option<i32> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    days_from_civil(two_digits(y0, y1)? * 100 + two_digits(y2, y3)?, two_digits(m0, m1)?, two_digits(d0, d1)?)
}

/// Microseconds since 1970 of an ISO date and time that has an offset if and only if `zoned`.
#[inline(always)]
pub fn quick_moment(text: &[u8], zoned: bool) -> Option<i64> {
    let (date, time) = text.split_at_checked(10)?;
    let &[b'T' | b' ', h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] = time else { return None };
    let (hour, minute, second) = (two_digits(h0, h1)?, two_digits(m0, m1)?, two_digits(s0, s1)?);
    if hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let mut cursor = Cursor(rest);
    let nanos = cursor.fraction().filter(|nanos| nanos % 1000 == 0)?;
    let offset = if zoned { cursor.offset()? } else { 0 };
    let seconds = quick_date(date)? as i64 * SECONDS_PER_DAY + (hour * 3600 + minute * 60 + second) as i64;
    cursor.0.is_empty().then_some((seconds - offset as i64) * 1_000_000 + nanos / 1000)
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline(always)]
    fn skip(&mut self, byte: u8) -> bool {
        self.one_of(&[byte]).is_some()
    }

    fn skip_word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    #[inline(always)]
    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    #[inline(always)]
    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let (digits, rest) = self.0.split_at(self.digits_ahead().min(most));
        self.0 = rest;
        (digits.len() >= fewest).then(|| digits.iter().fold(0, |sum, digit| sum * 10 + (digit - b'0') as u32))
    }

    fn month_name(&mut self) -> Option<u32> {
        let (word, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let word = str::from_utf8(word).ok()?;
        let month = if word.eq_ignore_ascii_case("sept") { chrono::Month::September } else { word.parse().ok()? };
        self.0 = rest;
        Some(month.number_from_month())
    }

    fn date(&mut self) -> Option<[Option<i32>; 2]> {
        let (year, month, day);
        match self.digits_ahead() {
            4 => {
                year = self.number(4, 4)?;
                let separator = self.one_of(b"-/.")?;
                month = self.number(1, 2)?;
                self.one_of(&[separator])?;
                day = self.number(1, 2)?;
            }
            0 => {
                month = self.month_name()?;
                self.one_of(b" ")?;
                day = self.number(1, 2)?;
                self.skip(b',');
                self.one_of(b" ")?;
                year = self.number(4, 4)?;
            }
            _ => {
                day = self.number(1, 2)?;
                let separator = self.one_of(b"-/. ")?;
                let in_digits = self.digits_ahead() > 0 && separator != b' ';
                month = if in_digits { self.number(1, 2)? } else { self.month_name()? };
                self.one_of(&[separator])?;
                year = self.number(4, 4)?;
                if in_digits {
                    return Some([days_from_civil(year, month, day), days_from_civil(year, day, month)]);
                }
            }
        }
        Some([days_from_civil(year, month, day); 2])
    }

    /// Nanoseconds of an optional fraction of a second.
    #[inline(always)]
    fn fraction(&mut self) -> Option<i64> {
        if !self.skip(b'.') {
            return Some(0);
        }
        let digits = self.digits_ahead().min(9);
        Some(self.number(1, 9)? as i64 * POWERS_OF_TEN[9 - digits] as i64)
    }

    fn minutes_and_seconds(&mut self) -> Option<i64> {
        self.one_of(b":")?;
        let minutes = self.number(2, 2).filter(|&minutes| minutes < 60)? as i64;
        if !self.skip(b':') {
            return Some(minutes * 60 * NANOS);
        }
        let seconds = self.number(2, 2).filter(|&seconds| seconds < 60)? as i64;
        Some((minutes * 60 + seconds) * NANOS + self.fraction()?)
    }

    fn time_of_day(&mut self) -> Option<i64> {
        let mut hour = self.number(1, 2)? as i64;
        let rest = self.minutes_and_seconds()?;
        if let Some(half) = [" am", "am", " pm", "pm"].iter().position(|word| self.skip_word(word)) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * (half as i64 / 2))?;
        }
        Some(hour * 3600 * NANOS + rest).filter(|&nanos| nanos <= SECONDS_PER_DAY * NANOS)
    }

    #[inline(always)]
    fn offset(&mut self) -> Option<i32> {
        if self.one_of(b"Zz").is_some() {
            return Some(0);
        }
        self.skip(b' ');
        if self.skip_word("utc") || self.skip_word("gmt") {
            return Some(0);
        }
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let mut seconds = self.number(2, 2).filter(|&hours| hours < 24)? * 3600;
        for unit in [60, 1] {
            if self.skip(b':') || !self.0.is_empty() {
                seconds += self.number(2, 2).filter(|&count| count < 60)? * unit;
            }
        }
        Some(sign * seconds as i32)
    }
}

/// How a date and time is written.
#[derive(Clone, Copy, Debug)]
pub struct Notation {
    pub separator: u8,
    /// What follows an instant, which is always written in UTC.
    pub utc: &'static str,
}

impl Notation {
    pub const ISO: Notation = Notation { separator: b'T', utc: "Z" };
    /// Sorts rightly as text, whether or not there is a fraction.
    pub const SQL: Notation = Notation { separator: b' ', utc: "+00:00" };
    pub const BARE: Notation = Notation { separator: b' ', utc: "" };
}

#[inline(always)]
fn pair(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

#[inline(always)]
pub fn write_civil(year: u32, month: u32, day: u32, out: &mut Vec<u8>) {
    if year > 9999 {
        write_integer(year / 10_000, out);
    }
    let ([y0, y1], [y2, y3], [m0, m1], [d0, d1]) = (pair(year / 100 % 100), pair(year % 100), pair(month), pair(day));
    out.extend_from_slice(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
}

/// Writes the date, and returns what must end the value for a year before 1.
#[inline(always)]
fn write_days(days: i64, out: &mut Vec<u8>) -> &'static [u8] {
    let (year, month, day) = civil_from_days(days);
    write_civil(if year < 1 { 1 - year } else { year } as u32, month, day, out);
    if year < 1 { b" BC" } else { b"" }
}

fn write_infinity(negative: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if negative { b"-infinity" } else { b"infinity" });
}

/// The least and greatest values stand for PostgreSQL's infinities.
pub fn write_date(days: i32, out: &mut Vec<u8>) {
    if days == i32::MIN || days == i32::MAX {
        return write_infinity(days < 0, out);
    }
    let era = write_days(days as i64, out);
    out.extend(era);
}

/// Splits ticks into seconds and nanoseconds, dividing only by constants.
#[inline(always)]
fn split_ticks(ticks: i64, in_nanos: bool) -> (i64, u32) {
    if in_nanos {
        (ticks.div_euclid(NANOS), ticks.rem_euclid(NANOS) as u32)
    } else {
        (ticks.div_euclid(1_000_000), ticks.rem_euclid(1_000_000) as u32 * 1000)
    }
}

#[inline]
pub fn write_moment(ticks: i64, in_nanos: bool, notation: Notation, out: &mut Vec<u8>) {
    if ticks == i64::MIN || ticks == i64::MAX {
        return write_infinity(ticks < 0, out);
    }
    let (seconds, nanos) = split_ticks(ticks, in_nanos);
    let era = write_days(seconds.div_euclid(SECONDS_PER_DAY), out);
    out.push(notation.separator);
    write_clock(seconds.rem_euclid(SECONDS_PER_DAY) as u64, nanos, out);
    notation.utc.bytes().chain(era.iter().copied()).for_each(|byte| out.push(byte));
}

/// Writes a time of day or a duration.
pub fn write_span(ticks: i64, in_nanos: bool, out: &mut Vec<u8>) {
    if ticks < 0 {
        out.push(b'-');
    }
    let (seconds, nanos) = split_ticks(ticks.saturating_abs(), in_nanos);
    write_clock(seconds as u64, nanos, out);
}

#[inline(always)]
pub fn write_clock(seconds: u64, mut nanos: u32, out: &mut Vec<u8>) {
    let (hours, rest) = (seconds / 3600, (seconds % 3600) as u32);
    if hours > 99 {
        write_integer(hours / 100, out);
    }
    let ([h0, h1], [m0, m1], [s0, s1]) = (pair((hours % 100) as u32), pair(rest / 60), pair(rest % 60));
    out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1]);
    if nanos > 0 {
        out.push(b'.');
    }
    while nanos > 0 {
        out.push(b'0' + (nanos / 100_000_000) as u8);
        nanos = nanos % 100_000_000 * 10;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, order: Option<Order>) -> Option<String> {
        let mut out = Vec::new();
        write_moment((Moment::scan(text.as_bytes())?.nanos(order)? / 1000) as i64, false, Notation::BARE, &mut out);
        String::from_utf8(out).ok()
    }

    #[test]
    fn common_spellings_give_the_same_moment() {
        for text in [
            "2024-03-05T15:40:00Z",
            "2024/3/5 15:40",
            "5 Mar 2024 03:40 PM",
            "05-MAR-2024 15:40:00.000",
            "March 5, 2024, 3:40pm",
            "2024-03-05 21:10:00+05:30",
            "2024-03-05 10:40:00 -0500",
            "2024-03-05 15:40:00 UTC",
        ] {
            assert_eq!(read(text, None).as_deref(), Some("2024-03-05 15:40:00"), "{text}");
        }
    }

    #[test]
    fn day_and_month_are_never_guessed() {
        assert_eq!(read("03/04/2024", None), None);
        assert_eq!(read("03.04.2024", Some(Order::DayFirst)).unwrap(), "2024-04-03 00:00:00");
        assert_eq!(read("03/04/2024", Some(Order::MonthFirst)).unwrap(), "2024-03-04 00:00:00");
        assert_eq!(read("13/04/2024", Some(Order::MonthFirst)), None);
    }

    #[test]
    fn impossible_dates_are_not_dates() {
        for text in ["2023-02-29", "0000-00-00", "2024-01-01 24:00:01", "2016-12-31 23:59:60", "1.2.3", "2024-01-012"] {
            assert_eq!(Moment::scan(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn moments_of_every_year_are_written_as_chrono_does_and_read_back() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..50_000 {
            let micros = random.i64(COMMON_DAYS) * SECONDS_PER_DAY * 1_000_000 + random.i64(0..86_400_000_000);
            let mut text = Vec::new();
            write_moment(micros, false, Notation::ISO, &mut text);
            let theirs = chrono::DateTime::parse_from_rfc3339(str::from_utf8(&text).unwrap()).unwrap();
            assert_eq!(theirs.timestamp_micros(), micros);
            assert_eq!(quick_moment(&text, true), Some(micros));
            assert_eq!(Moment::scan(&text).unwrap().nanos(None), Some(micros as i128 * 1000));
        }
    }
}
