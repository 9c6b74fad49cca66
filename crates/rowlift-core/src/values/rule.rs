//! Reads the text cells of a file into typed columns, and notices when a guess turns out wrong.

use arrow_array::ArrayRef;

use super::guess::{Conventions, Guess, Style, is_null_word};
use super::number::{Mark, POWERS_OF_TEN, quick_decimal, quick_double, quick_integer, ungroup};
use super::time::{quick_date, quick_moment};
use super::{Builder, Unfit};
use crate::{Result, Type};

/// How one column's text becomes values.
#[derive(Clone, Debug)]
pub struct CellRule {
    pub ty: Type,
    style: Style,
    conventions: Conventions,
    sample: Option<Sample>,
}

/// The incomplete evidence behind a rule.
#[derive(Clone, Debug)]
struct Sample {
    guess: Guess,
    file: Style,
    /// The type that was guessed, unless the target or the user decided it.
    guessed: Option<Type>,
}

impl CellRule {
    /// A rule that needs no evidence.
    pub fn fixed(ty: Type) -> Self {
        Self {
            ty,
            style: Style { mark: Some(Mark::Point), order: None },
            conventions: Conventions::plain(),
            sample: None,
        }
    }

    /// Reads as `decided`, or else as the evidence suggests. `complete` says that the guess has seen every cell.
    pub fn new(
        guess: &Guess,
        conventions: &Conventions,
        file: Style,
        decided: Option<Type>,
        complete: bool,
    ) -> Result<Self> {
        let style = guess.style(conventions, file);
        let guessed = decided.is_none().then(|| guess.ty(style));
        let ty = decided.unwrap_or_else(|| guess.ty(style));
        guess.check_unambiguous(&ty, style)?;
        let may_change = if guessed.is_some() { !guess.is_text() } else { ty.is_number() || ty.has_date() };
        let sample = (may_change && !complete).then_some(Sample { guess: *guess, file, guessed });
        Ok(Self { ty, style, conventions: conventions.clone(), sample })
    }

    /// Turns a guessed rule into one for JSON output: numbers keep their digits, and dates stay the text they are.
    pub fn for_json(guess: &Guess, conventions: &Conventions, file: Style, complete: bool) -> Result<Self> {
        let guessed = guess.ty(guess.style(conventions, file));
        let ty = match guessed {
            Type::Boolean | Type::INT64 => guessed.clone(),
            _ if guessed.is_number() => Type::Numeric,
            _ => Type::Text,
        };
        let mut rule = Self::new(guess, conventions, file, Some(ty), true)?;
        let may_change = rule.ty != Type::Text || guess.is_empty();
        rule.sample = (may_change && !complete).then_some(Sample { guess: *guess, file, guessed: Some(guessed) });
        Ok(rule)
    }

    pub fn reader(&self, rows: usize) -> CellReader<'_> {
        let points = self.style.mark == Some(Mark::Point);
        let iso = self.conventions.date_format.is_none();
        let quick = match self.ty {
            Type::Text if self.sample.is_none() => Quick::Text,
            Type::Integer { .. } => {
                let (low, high) = self.ty.integer_range().unwrap_or_default();
                Quick::Integer { low: low as i64, high: high.min(i64::MAX as i128) as i64 }
            }
            Type::Float64 if points => Quick::Double,
            Type::Numeric if points => Quick::Numeric,
            Type::Decimal { precision, scale } if points && precision <= Type::DECIMAL128_DIGITS && scale < 20 => {
                Quick::Decimal { scale: scale as usize, bound: 10i128.pow(precision as u32) }
            }
            Type::Date if iso => Quick::Date,
            Type::Timestamp(digits @ ..=6) | Type::Instant(digits @ ..=6) if iso => Quick::Moment {
                zoned: matches!(self.ty, Type::Instant(_)),
                step: POWERS_OF_TEN[6 - digits as usize] as i64,
            },
            _ => Quick::None,
        };
        CellReader { rule: self, quick, builder: Builder::new(&self.ty, rows), scratch: Vec::new() }
    }
}

/// The usual spelling of a type. Such a cell can neither contradict a guess nor depend on a style.
#[derive(Clone, Copy)]
enum Quick {
    Text,
    Integer { low: i64, high: i64 },
    Double,
    Numeric,
    Decimal { scale: usize, bound: i128 },
    Date,
    Moment { zoned: bool, step: i64 },
    None,
}

/// Builds one column of one batch by a [`CellRule`].
pub struct CellReader<'r> {
    rule: &'r CellRule,
    quick: Quick,
    pub builder: Builder,
    scratch: Vec<u8>,
}

impl CellReader<'_> {
    /// Pushes cells of `text`, given by their start and end, for as long as they are NULL (empty) or spelled the
    /// usual way. Returns how many that was. The type is looked at once, not for each cell.
    #[inline]
    pub fn push_usual(&mut self, text: &[u8], spans: impl Iterator<Item = (usize, usize)>) -> usize {
        let builder = &mut self.builder;
        let before = builder.rows();
        macro_rules! each {
            (|$start:ident, $end:ident, $cell:pat_param| $push:expr) => {
                for ($start, $end) in spans {
                    let Some(cell) = text.get($start..$end) else { break };
                    if cell.is_empty() {
                        builder.push_null();
                        continue;
                    }
                    let $cell = cell;
                    if $push.is_none() {
                        break;
                    }
                }
            };
        }
        match self.quick {
            Quick::Text => each!(|start, end, _| Some(()).map(|()| builder.push_slice_of(text, start, end))),
            Quick::Integer { low, high } => each!(|start, end, cell| {
                quick_integer(cell).filter(|value| (low..=high).contains(value)).map(|value| builder.push_i64(value))
            }),
            Quick::Double => each!(|start, end, cell| quick_double(cell).map(|value| builder.push_f64(value))),
            Quick::Numeric => {
                each!(|start, end, cell| quick_decimal(cell).map(|_| builder.push_slice_of(text, start, end)))
            }
            Quick::Decimal { scale, bound } => each!(|start, end, cell| {
                quick_decimal(cell).and_then(|(negative, digits, written)| {
                    let value = digits as i128 * POWERS_OF_TEN[scale.checked_sub(written)?] as i128;
                    (value < bound).then(|| builder.push_i128(if negative { -value } else { value }))
                })
            }),
            Quick::Date => each!(|start, end, cell| quick_date(cell).map(|days| builder.push_i32(days))),
            Quick::Moment { zoned, step } => each!(|start, end, cell| {
                quick_moment(cell, zoned)
                    .filter(|micros| step == 1 || micros % step == 0)
                    .map(|micros| builder.push_i64(micros))
            }),
            Quick::None => each!(|start, end, _| None::<()>),
        }
        builder.rows() - before
    }

    /// Pushes one cell that is not NULL, though it may be a word for NULL. A failure pushes nothing.
    #[inline]
    pub fn push(&mut self, cell: &[u8]) -> Result<(), Unfit> {
        if !cell.is_empty() && self.push_usual(cell, std::iter::once((0, cell.len()))) == 1 {
            return Ok(());
        }
        self.push_unusual(cell)
    }

    pub fn push_unusual(&mut self, cell: &[u8]) -> Result<(), Unfit> {
        let CellRule { ty, style, conventions, sample } = self.rule;
        if !matches!(ty, Type::Text | Type::Binary) && is_null_word(cell) && (*ty != Type::Json || cell != b"null") {
            self.builder.push_null();
            return Ok(());
        }
        if let Some(Sample { mut guess, file, guessed }) = sample.clone() {
            guess.observe(cell, conventions);
            let new_style = guess.style(conventions, file);
            let restyled =
                (ty.is_number() && new_style.mark != style.mark) || (ty.has_date() && new_style.order != style.order);
            if restyled
                || guessed.is_some_and(|guessed| guessed != guess.ty(new_style))
                || guess.check_unambiguous(ty, new_style).is_err()
            {
                return Err(Unfit::Misguess);
            }
        }
        let trimmed = cell.trim_ascii();
        if ty.is_number() {
            match ungroup(trimmed, style.mark.unwrap_or(Mark::Point), &mut self.scratch) {
                Some(plain) => return self.builder.push_text(plain),
                None if trimmed.contains(&b'.') => return Err(Unfit::NotOfType),
                None => {}
            }
        } else if ty.has_date()
            && let Some(moment) = conventions.moment(trimmed)
        {
            return self.builder.push_moment(moment, style.order);
        }
        self.builder.push_text(cell)
    }

    pub fn finish(self) -> Result<ArrayRef> {
        self.builder.finish()
    }
}
