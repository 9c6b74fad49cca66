//! How the cells of a column are seen, given the column that they are compared with.

use arrow_array::ArrayRef;
use rowlift_core::values::time::{Notation, SECONDS_PER_DAY};
use rowlift_core::values::{Builder, CellRule, Cells, Conventions, Guess, Speller, Texts, Values, is_null_word};
use rowlift_core::{Result, Type};

use super::{Seeds, canonical};

#[derive(Clone, Debug)]
pub struct Lens {
    ty: Type,
    view: View,
}

#[derive(Clone, Debug)]
enum View {
    /// The other column stores its values in the same one way.
    Stored,
    Canonical,
    /// Text or JSON, whose cells count as values of this type where they spell one, and otherwise as text.
    Spelling {
        of: Type,
        has_null_words: bool,
    },
}

/// Keeps apart the kinds of values that share a column.
#[derive(Clone, Copy)]
enum Kind {
    Text,
    Number,
    ShortNumber,
    Moment,
    Span,
    Json,
}

fn is_spelling(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Json)
}

impl Lens {
    /// The lenses of two columns, each given with whether it comes from a file that states no types. Where both hold
    /// text, `spelled` is the type whose values they may spell in different ways.
    pub fn pair(columns: [(&Type, bool); 2], spelled: Option<&Type>) -> [Lens; 2] {
        let [(a, _), (b, _)] = columns;
        let spelled = spelled.filter(|ty| **ty != Type::Text || a != b);
        let has_one_form = |ty: &Type| {
            !matches!(ty, Type::Json | Type::Nested(_)) && (!ty.is_number() || ty.storage() != Type::Text.storage())
        };
        let is_stored_alike = has_one_form(a) && has_one_form(b) && a.storage() == b.storage();
        [(columns[0], b), (columns[1], a)].map(|((ty, guessed), other)| {
            let view = match (ty, other) {
                (Type::Json, Type::Json | Type::Nested(_)) => View::Canonical,
                (Type::Text, Type::Text) if spelled.is_none() => View::Stored,
                _ if is_spelling(ty) && is_spelling(other) => {
                    View::Spelling { of: widest(spelled.unwrap_or(&Type::Json)), has_null_words: false }
                }
                _ if is_spelling(ty) => View::Spelling { of: widest(other), has_null_words: guessed },
                _ if is_stored_alike && !is_spelling(other) => View::Stored,
                _ => View::Canonical,
            };
            Lens { ty: ty.clone(), view }
        })
    }

    pub(super) fn absorb<const L: usize>(
        &self,
        array: &ArrayRef,
        seeds: &Seeds<L>,
        digests: &mut [[u64; L]],
    ) -> Result<()> {
        match (&self.view, &self.ty) {
            (_, Type::Nested(_)) => Lens { ty: Type::Json, view: View::Canonical }.absorb(
                &rowlift_files::to_json(array)?,
                seeds,
                digests,
            )?,
            (View::Stored, _) => absorb_stored(array, seeds, digests),
            (View::Canonical, ty) => {
                let mut values = Canonical::new(array, ty);
                digests.iter_mut().enumerate().for_each(|(row, digest)| values.absorb(row, seeds, digest));
            }
            (View::Spelling { of, has_null_words }, ty) => {
                let texts = unquoted(array, ty)?;
                let texts = if *of == Type::Json { unquoted(&texts, of)? } else { texts };
                let typed = read_where_possible(&texts, of)?;
                let (mut values, mut words) = (Canonical::new(&typed, of), Canonical::new(&texts, &Type::Text));
                let cells = texts_of(&texts);
                for (row, digest) in digests.iter_mut().enumerate() {
                    if !values.speller.cells.is_null(row) {
                        values.absorb(row, seeds, digest);
                    } else if *has_null_words && is_null_word(cells.get(row)) {
                        seeds.add_null(digest);
                    } else {
                        words.absorb(row, seeds, digest);
                    }
                }
            }
        }
        Ok(())
    }
}

/// The type of the same kind that takes the most spellings.
fn widest(ty: &Type) -> Type {
    match ty {
        _ if ty.is_number() => Type::Numeric,
        _ if ty.has_date() => Type::Instant(if ty.has_nanoseconds() { 9 } else { 6 }),
        Type::Nested(_) => Type::Json,
        _ => ty.with_second_digits(9),
    }
}

fn texts_of(array: &ArrayRef) -> Texts<'_> {
    match Cells::of(array).values {
        Values::Bytes(texts) => texts,
        _ => unreachable!("text and JSON are stored as bytes"),
    }
}

/// JSON as text, with strings out of their quotes and `null` as NULL. Other types stay as they are.
pub fn unquoted(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    if *ty != Type::Json {
        return Ok(array.clone());
    }
    let (texts, mut builder) = (texts_of(array), Builder::new(&Type::Text, array.len()));
    for row in 0..array.len() {
        match texts.get(row) {
            text if array.is_null(row) || text == b"null" => builder.push_null(),
            text => builder.push_bytes(&canonical::json_string(text).unwrap_or(text.into())),
        }
    }
    builder.finish()
}

/// NULL stands for each cell that is no such value.
fn read_where_possible(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let (texts, rule, conventions) = (texts_of(array), CellRule::fixed(ty.clone()), Conventions::plain());
    let (mut reader, cells) = (rule.reader(array.len()), Cells::of(array));
    let has_value = |row: usize| !cells.is_null(row);
    let may_be_value = |text: &[u8]| match ty {
        // A code such as `00417` is not the number that it could be read as.
        Type::Numeric => {
            let mut guess = Guess::default();
            guess.observe(text, &conventions);
            !guess.is_text()
        }
        Type::Json => matches!(text.trim_ascii_start(), [b'[' | b'{', ..]),
        _ => true,
    };
    loop {
        // A NULL's slot may hold any bytes, so a run of usual cells ends before one that is not empty.
        let span = |row: usize| (texts.offsets[row] as usize, texts.offsets[row + 1] as usize);
        let rest = (reader.builder.rows()..array.len()).take_while(|&row| has_value(row) || texts.get(row).is_empty());
        if matches!(ty, Type::Numeric | Type::Instant(_)) {
            reader.push_usual(texts.data, rest.map(span));
        }
        let row = reader.builder.rows();
        if row == array.len() {
            return reader.finish();
        } else if !has_value(row) || !may_be_value(texts.get(row)) || reader.push(texts.get(row)).is_err() {
            reader.builder.push_null();
        }
    }
}

fn absorb_stored<const L: usize>(array: &ArrayRef, seeds: &Seeds<L>, digests: &mut [[u64; L]]) {
    let (cells, seeds) = (Cells::of(array), *seeds);
    // The storage is looked at once, and not for each cell.
    macro_rules! each {
        ($values:expr, |$digest:ident, $value:pat_param| $add:expr) => {
            match array.nulls().filter(|nulls| nulls.null_count() > 0) {
                None => digests.iter_mut().zip($values).for_each(|($digest, $value)| $add),
                Some(nulls) => {
                    for (($digest, $value), is_valid) in digests.iter_mut().zip($values).zip(nulls) {
                        if is_valid { $add } else { seeds.add_null($digest) }
                    }
                }
            }
        };
    }
    // Adding zero turns -0 into 0.
    let bits = |value: f64| if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    match cells.values {
        Values::Boolean(values) => each!(values, |digest, value| seeds.add_word(digest, value.into())),
        Values::Int32(values) => each!(values, |digest, &value| seeds.add_word(digest, value as u64)),
        Values::Int64(values) => each!(values, |digest, &value| seeds.add_word(digest, value as u64)),
        Values::UInt64(values) => each!(values, |digest, &value| seeds.add_word(digest, value)),
        Values::Int128(values) => each!(values, |digest, &value| seeds.add_wide(digest, value)),
        Values::Float32(values) => each!(values, |digest, &value| seeds.add_word(digest, bits(value.into()))),
        Values::Float64(values) => each!(values, |digest, &value| seeds.add_word(digest, bits(value))),
        Values::Bytes(Texts { offsets, data }) => {
            each!(offsets.windows(2), |digest, ends| seeds.add_bytes(digest, data, ends[0] as usize, ends[1] as usize))
        }
        Values::Nested => unreachable!("nested values are compared as JSON"),
    }
}

/// A column's cells in the form that all types of their kind share.
struct Canonical<'a> {
    speller: Speller<'a>,
    kind: Kind,
    nanos_per_tick: i128,
    text: Vec<u8>,
    bytes: Vec<u8>,
}

impl<'a> Canonical<'a> {
    fn new(array: &'a ArrayRef, ty: &Type) -> Self {
        let kind = match ty {
            _ if ty.is_number() || *ty == Type::Boolean => Kind::Number,
            _ if ty.has_date() => Kind::Moment,
            Type::Time(_) | Type::Duration(_) => Kind::Span,
            Type::Json => Kind::Json,
            _ => Kind::Text,
        };
        let nanos_per_tick = (1_000_000_000 / ty.ticks_per_second()).into();
        Self {
            speller: Speller::new(array, ty, Notation::ISO),
            kind,
            nanos_per_tick,
            text: Vec::new(),
            bytes: Vec::new(),
        }
    }

    fn absorb<const L: usize>(&mut self, row: usize, seeds: &Seeds<L>, digest: &mut [u64; L]) {
        let Self { speller, text, bytes, .. } = self;
        bytes.clear();
        // The least and greatest values stand for the infinities.
        let nanos = |ticks: i64, infinite: bool, nanos_per_tick: i128| {
            if infinite { i128::MAX * ticks.signum() as i128 } else { ticks as i128 * nanos_per_tick }.to_le_bytes()
        };
        match (self.kind, speller.cells.values) {
            _ if speller.cells.is_null(row) => return seeds.add_null(digest),
            (Kind::Number, values) => {
                let spelled = if let Values::Bytes(texts) = values {
                    texts.get(row)
                } else {
                    text.clear();
                    speller.write(row, text);
                    text
                };
                if let Some((digits, power)) = canonical::short_number(spelled) {
                    seeds.add_word(digest, (power as u64) << 8 | Kind::ShortNumber as u64);
                    return seeds.add_word(digest, digits as u64);
                }
                canonical::number(spelled, bytes);
            }
            (_, Values::Int32(days)) => {
                let infinite = matches!(days[row], i32::MIN | i32::MAX);
                bytes.extend(nanos(days[row].into(), infinite, SECONDS_PER_DAY as i128 * 1_000_000_000));
            }
            (_, Values::Int64(ticks)) => {
                bytes.extend(nanos(ticks[row], matches!(ticks[row], i64::MIN | i64::MAX), self.nanos_per_tick))
            }
            // A JSON file cannot tell its `null` from NULL.
            (Kind::Json, Values::Bytes(texts)) if texts.get(row) == b"null" => return seeds.add_null(digest),
            (Kind::Json, Values::Bytes(texts)) => canonical::json(texts.get(row), bytes),
            (_, Values::Bytes(texts)) => bytes.extend(texts.get(row)),
            _ => speller.write(row, bytes),
        }
        seeds.add_word(digest, self.kind as u64);
        seeds.add_bytes(digest, bytes, 0, bytes.len());
    }
}
