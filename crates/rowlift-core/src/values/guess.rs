//! Finds the narrowest type that gives back every text of a column.

use std::sync::Arc;

use super::number::{Mark, Number, exact_float, non_finite, quick_integer, ungroup};
use super::time::{Moment, Order, scan_time};
use crate::{Error, Result, Type};

/// The words that mean NULL in a column of numbers, dates or booleans. In a text column they are text.
pub fn is_null_word(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    text.len() <= 4
        && ["", "NA", "N/A", "#N/A", "NULL", "\\N"].iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

/// What the user and the file's separator say about spellings.
#[derive(Clone, Debug, Default)]
pub struct Conventions {
    /// The decimal mark, if it is not left to the evidence.
    pub mark: Option<Mark>,
    /// The file looks European, so `1.234` alone does not prove a decimal point.
    pub doubt_points: bool,
    pub date_format: Option<Arc<str>>,
    /// The format itself tells numbers from text, so no number is a code.
    pub numbers_are_marked: bool,
}

impl Conventions {
    /// For text that a program wrote.
    pub fn plain() -> Self {
        Self { mark: Some(Mark::Point), ..Self::default() }
    }

    pub(super) fn moment(&self, text: &[u8]) -> Option<Moment> {
        match &self.date_format {
            // Unambiguous dates in other columns or rows need no pattern.
            Some(pattern) => Moment::scan_by(text, pattern)
                .or_else(|| Moment::scan(text).filter(|moment| moment.days[0] == moment.days[1])),
            None => Moment::scan(text),
        }
    }
}

/// The spellings of one column, or those that a file's columns prove together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub mark: Option<Mark>,
    pub order: Option<Order>,
}

impl Style {
    /// What the columns prove, where they agree.
    pub fn shared<'a>(guesses: impl Iterator<Item = &'a Guess> + Clone) -> Style {
        fn agreed<T: PartialEq + Copy>(mut proofs: impl Iterator<Item = T>) -> Option<T> {
            let first = proofs.next()?;
            proofs.all(|proof| proof == first).then_some(first)
        }
        let guesses = guesses.filter(|guess| !guess.is_text());
        Style {
            mark: agreed(guesses.clone().filter_map(Guess::proven_mark)),
            order: agreed(guesses.filter_map(Guess::proven_order)),
        }
    }
}

/// What a column's cells have shown. The order of the cells does not matter, so guesses can be merged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Guess {
    seen: u32,
    /// The numbers as read with a decimal point and with a decimal comma.
    numbers: [Digits; 2],
}

const TEXT: u32 = 1;
const BOOLEAN: u32 = 1 << 1;
const NUMBER: u32 = 1 << 2;
const NON_FINITE: u32 = 1 << 3;
const DATE: u32 = 1 << 4;
const TIMESTAMP: u32 = 1 << 5;
const INSTANT: u32 = 1 << 6;
const TIME: u32 = 1 << 7;
const KINDS: u32 = (1 << 8) - 1;
/// Like `1.234`, whose value depends on the decimal mark.
const DOUBTFUL_POINT: u32 = 1 << 8;
/// Like `1,234`.
const DOUBTFUL_COMMA: u32 = 1 << 9;
/// Like `12,5`. Without one, `1.200.300` is not taken for a number.
const DECIMAL_COMMA: u32 = 1 << 10;
/// Like `3/4/2024`.
const DOUBTFUL_DATE: u32 = 1 << 11;
const NOT_DAY_FIRST: u32 = 1 << 12;
const NOT_MONTH_FIRST: u32 = 1 << 13;
const NANOSECONDS: u32 = 1 << 14;
const BEYOND_NANOSECOND_YEARS: u32 = 1 << 15;
/// Some cell fits the user's date format.
const PATTERNED: u32 = 1 << 16;
/// Some date is more than a number, which `20240315` is not.
const SPELLED_DATE: u32 = 1 << 17;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Digits {
    impossible: bool,
    fractional: bool,
    beyond_int64: bool,
    beyond_double: bool,
    whole: u16,
    scale: u16,
}

impl Digits {
    fn of(text: &[u8], number: Number) -> Digits {
        let clamp = |count: u64| count.min(u16::MAX as u64 / 2) as u16;
        let integer = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
        Digits {
            impossible: false,
            fractional: number.whole.len() + (number.negative as usize) < text.len() || text == b"-0",
            beyond_int64: integer.is_none(),
            beyond_double: number.significant().1 > 17 || exact_float::<f64>(text).is_err(),
            whole: clamp(number.whole_digits()),
            scale: clamp(number.written_scale()),
        }
    }

    fn merge(&mut self, other: Digits) {
        self.impossible |= other.impossible;
        self.fractional |= other.fractional;
        self.beyond_int64 |= other.beyond_int64;
        self.beyond_double |= other.beyond_double;
        self.whole = self.whole.max(other.whole);
        self.scale = self.scale.max(other.scale);
    }

    /// A decimal of 38 or 65 digits, the widths that most targets have, if one of them is enough.
    fn decimal(&self) -> Option<Type> {
        let precision = [Type::DECIMAL128_DIGITS, 65].into_iter().find(|&digits| self.whole + self.scale <= digits)?;
        Some(Type::Decimal { precision, scale: self.scale })
    }
}

/// Whether the spelling says more than the value: `00417`, `+4930123`, `12E3` or `7.` is a code, not a quantity.
fn is_code(text: &[u8], number: &Number) -> bool {
    let bare_exponent = number.fraction.is_empty() && text.windows(2).any(|pair| matches!(pair, [b'E', b'0'..=b'9']));
    text[0] == b'+' || matches!(number.whole, [b'0', _, ..]) || bare_exponent || text.ends_with(b".")
}

impl Guess {
    /// Takes in a cell that is not NULL.
    #[inline]
    pub fn observe(&mut self, text: &[u8], conventions: &Conventions) {
        match quick_integer(text) {
            Some(value) if text.len() <= 15 && conventions.date_format.is_none() => {
                self.seen |= NUMBER;
                let whole = (text.len() - (value < 0) as usize) as u16;
                self.numbers.iter_mut().for_each(|digits| digits.whole = digits.whole.max(whole));
            }
            _ => self.observe_any(text.trim_ascii(), conventions),
        }
    }

    fn observe_any(&mut self, text: &[u8], conventions: &Conventions) {
        if is_null_word(text) {
            return;
        }
        // The pattern goes before numbers, since it may be `%Y%m%d`.
        let patterned = conventions.date_format.as_ref().and_then(|pattern| Moment::scan_by(text, pattern));
        self.seen |= if patterned.is_some() { PATTERNED } else { 0 };
        if patterned.is_none() && self.observe_number(text, conventions) {
            return;
        }
        if let Some(moment) = patterned.or_else(|| conventions.moment(text)) {
            self.observe_moment(moment);
            match Number::scan(text).filter(|_| quick_integer(text).is_some()) {
                Some(number) => self.numbers.iter_mut().for_each(|digits| digits.merge(Digits::of(text, number))),
                None => self.seen |= SPELLED_DATE,
            }
        } else if let Some(nanos) = scan_time(text).filter(|_| matches!(text, [_, _, b':', _, _, b':', ..])) {
            self.seen |= TIME | if nanos % 1000 == 0 { 0 } else { NANOSECONDS };
        } else if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
            self.seen |= BOOLEAN;
        } else {
            self.seen |= if non_finite(text).is_some() { NON_FINITE } else { TEXT };
        }
    }

    fn observe_number(&mut self, text: &[u8], conventions: &Conventions) -> bool {
        let is_address = text.len() >= 13
            && conventions.mark.is_none()
            && str::from_utf8(text).is_ok_and(|text| text.parse::<std::net::Ipv4Addr>().is_ok());
        if is_address || !matches!(text[0], b'0'..=b'9' | b'-' | b'+' | b'.') {
            return false;
        }
        let mut scratch = Vec::new();
        let [point, comma] = [Mark::Point, Mark::Comma].map(|mark| {
            if conventions.mark.is_some_and(|only| only != mark) {
                return None;
            }
            let is_plain = mark == Mark::Point && Number::scan(text).is_some();
            let plain = if is_plain { text } else { ungroup(text, mark, &mut scratch)? };
            let number = Number::scan(plain)?;
            self.seen |= if !conventions.numbers_are_marked && is_code(plain, &number) { TEXT } else { NUMBER };
            Some(Digits::of(plain, number))
        });
        self.seen |= match (point, comma) {
            (None, None) => return false,
            (Some(_), Some(_)) if text.contains(&b'.') => DOUBTFUL_POINT,
            (Some(_), Some(_)) if text.contains(&b',') => DOUBTFUL_COMMA,
            (None, Some(_)) if text.contains(&b',') => DECIMAL_COMMA,
            _ => 0,
        };
        for (all, this) in self.numbers.iter_mut().zip([point, comma]) {
            all.merge(this.unwrap_or(Digits { impossible: true, ..Digits::default() }));
        }
        true
    }

    fn observe_moment(&mut self, moment: Moment) {
        self.seen |= match (moment.time, moment.offset) {
            (_, Some(_)) => INSTANT,
            (Some(_), None) => TIMESTAMP,
            (None, None) => DATE,
        };
        self.seen |= match moment.days {
            [None, _] => NOT_DAY_FIRST,
            [_, None] => NOT_MONTH_FIRST,
            [day_first, month_first] if day_first != month_first => DOUBTFUL_DATE,
            _ => 0,
        };
        if moment.time.is_some_and(|nanos| nanos % 1000 != 0) {
            self.seen |= NANOSECONDS;
        }
        const NANOSECOND_DAYS: i32 = 106_000;
        if moment.days.iter().flatten().any(|days| days.abs() > NANOSECOND_DAYS) {
            self.seen |= BEYOND_NANOSECOND_YEARS;
        }
    }

    /// Takes in a cell that its format marks as text.
    pub fn observe_text(&mut self) {
        self.seen |= TEXT;
    }

    pub fn merge(&mut self, other: &Guess) {
        self.seen |= other.seen;
        self.numbers.iter_mut().zip(other.numbers).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    /// Whether no further cell can make the column anything but text.
    pub fn is_text(&self) -> bool {
        self.has(TEXT)
    }

    /// Whether further cells have nothing to add: the column is text, and no date format waits for its first match.
    pub fn is_final(&self, conventions: &Conventions) -> bool {
        self.is_text() && (conventions.date_format.is_none() || self.fits_date_format())
    }

    pub fn fits_date_format(&self) -> bool {
        self.has(PATTERNED)
    }

    pub fn is_empty(&self) -> bool {
        self.seen == 0
    }

    fn has(&self, flags: u32) -> bool {
        self.seen & flags != 0
    }

    fn proven_mark(&self) -> Option<Mark> {
        match self.numbers.map(|digits| digits.impossible) {
            [false, true] => Some(Mark::Point),
            [true, false] if self.has(DECIMAL_COMMA) => Some(Mark::Comma),
            _ => None,
        }
    }

    fn proven_order(&self) -> Option<Order> {
        match (self.has(NOT_DAY_FIRST), self.has(NOT_MONTH_FIRST)) {
            (false, true) => Some(Order::DayFirst),
            (true, false) => Some(Order::MonthFirst),
            _ => None,
        }
    }

    /// The column's own evidence, else the file's.
    pub fn style(&self, conventions: &Conventions, file: Style) -> Style {
        let usual =
            (self.has(DOUBTFUL_POINT) && !self.has(DOUBTFUL_COMMA) && !conventions.doubt_points).then_some(Mark::Point);
        Style {
            mark: conventions.mark.or(self.proven_mark()).or(file.mark).or(usual),
            order: self.proven_order().or(file.order),
        }
    }

    /// Refuses to read the column as `ty` if its cells would then have two meanings.
    pub fn check_unambiguous(&self, ty: &Type, style: Style) -> Result<()> {
        let both_marks = self.numbers.iter().all(|digits| !digits.impossible);
        if ty.is_number() && style.mark.is_none() && both_marks && self.has(DOUBTFUL_POINT | DOUBTFUL_COMMA) {
            let example = if self.has(DOUBTFUL_POINT) { "1.234" } else { "1,234" };
            return Err(Error::new(format!("its numbers are like {example}, which may be a fraction or thousands"))
                .fix("add --decimal-comma or --decimal-point"));
        }
        if ty.has_date() && style.order.is_none() && self.has(DOUBTFUL_DATE) {
            return Err(Error::new("its dates fit both day first and month first").fix(
                "give the order, as in --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y %H:%M', or keep the \
                 column as it is with --type COLUMN=text",
            ));
        }
        Ok(())
    }

    /// The narrowest type that gives back every cell.
    pub fn ty(&self, style: Style) -> Type {
        let digits = if self.has(NANOSECONDS) { 9 } else { 6 };
        let has_both = |flags| self.seen & flags == flags;
        let dates_fit = !has_both(NOT_DAY_FIRST | NOT_MONTH_FIRST) && !has_both(NANOSECONDS | BEYOND_NANOSECOND_YEARS);
        match self.seen & KINDS {
            BOOLEAN => Type::Boolean,
            TIME => Type::Time(digits),
            DATE if dates_fit => Type::Date,
            INSTANT if dates_fit => Type::Instant(digits),
            kinds if kinds & !DATE == TIMESTAMP && dates_fit => Type::Timestamp(digits),
            kinds if kinds & !NON_FINITE == NUMBER => self.number_type(style.mark.unwrap_or(Mark::Point)),
            // Among other numbers, those that happen to fit a pattern such as `%Y%m%d` are numbers too.
            kinds if kinds & !(DATE | TIMESTAMP | NON_FINITE) == NUMBER && !self.has(SPELLED_DATE) => {
                self.number_type(style.mark.unwrap_or(Mark::Point))
            }
            _ => Type::Text,
        }
    }

    fn number_type(&self, mark: Mark) -> Type {
        let digits = self.numbers[mark as usize];
        let whole = !digits.fractional && !self.has(NON_FINITE);
        if digits.impossible {
            Type::Text
        } else if whole && !digits.beyond_int64 {
            Type::INT64
        } else if !whole && !digits.beyond_double {
            Type::Float64
        } else {
            digits.decimal().filter(|_| !self.has(NON_FINITE)).unwrap_or(Type::Numeric)
        }
    }

    /// The decimal type that holds every number seen, for values that were decimals to begin with.
    pub fn decimal(&self) -> Option<Type> {
        self.numbers[Mark::Point as usize].decimal().filter(|_| self.seen & KINDS & !NUMBER == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(cells: &[&str], conventions: &Conventions) -> Result<String> {
        let mut guess = Guess::default();
        cells.iter().for_each(|cell| guess.observe(cell.as_bytes(), conventions));
        let style = guess.style(conventions, Style::default());
        guess.check_unambiguous(&guess.ty(style), style)?;
        Ok(guess.ty(style).to_string())
    }

    #[test]
    fn the_type_gives_every_value_back() {
        let cases: &[(&[&str], &str)] = &[
            (&["3", "-8", "NA", " 9 "], "int64"),
            (&["00417", "52000"], "text"),
            (&["+4930123"], "text"),
            (&["12E3"], "text"),
            (&["4", "4.75", "1e+05", "NaN"], "double"),
            (&["0.69999999999999996", "2.5"], "double"),
            (&["9007199254740993", "0.5"], "decimal(38,1)"),
            (&["12345678901234567890"], "decimal(38,0)"),
            (&["0.123456789012345678901234567891"], "decimal(38,30)"),
            (&["1e400"], "numeric"),
            (&["1,234.5"], "double"),
            (&["1,2"], "text"),
            (&["TRUE", "false"], "boolean"),
            (&["NA", "NULL"], "text"),
            (&["Nan", "inf"], "text"),
            (&["2024-01-02", "2024-01-02 03:04"], "timestamp"),
            (&["2024-01-02T03:04:05Z", "2024-01-02 03:04:05"], "text"),
            (&["2024-01-02T03:04:05.1234567Z"], "timestamptz(9)"),
            (&["03/04/2024", "13/04/2024"], "date"),
            (&["04/13/2024", "13/04/2024"], "text"),
            (&["10:20:30"], "time"),
            (&["10:20"], "text"),
        ];
        for (cells, expected) in cases {
            assert_eq!(guess(cells, &Conventions::plain()).unwrap(), *expected, "{cells:?}");
        }
    }

    #[test]
    fn european_numbers_need_evidence() {
        let european = Conventions { doubt_points: true, ..Conventions::default() };
        assert_eq!(guess(&["1.234,50", "7,25"], &european).unwrap(), "double");
        assert_eq!(guess(&["1.234", "7.25"], &european).unwrap(), "double");
        assert_eq!(guess(&["10.100.200.250"], &european).unwrap(), "text");
        assert_eq!(guess(&["1.5", "2,5"], &european).unwrap(), "text");
        assert!(guess(&["1.234", "7"], &european).is_err());
    }

    #[test]
    fn dates_that_fit_both_orders_are_refused() {
        let error = guess(&["03/04/2024", "01/02/2024"], &Conventions::plain()).unwrap_err();
        assert!(error.suggested_fix().unwrap().contains("--date-format"));
    }
}
