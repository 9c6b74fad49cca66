//! Recognises a row of units below the header.

use rowlift_core::values::is_null_word;

use super::sniff::is_text;

const UNITS: &str = "% ‰ $ € £ ¥ usd eur gbp chf jpy cny cad aud inr sek nok dkk pln teur keur kusd \
    mg g kg t lb lbs oz nm µm mm cm m km in ft mi m2 m² m3 m³ ha ml l gal ns µs ms s sec min h hr hrs hours days years \
    ° °c °f degc degf deg k pa hpa kpa mpa bar mbar psi n kn nm j kj kcal w kw mw wh kwh mwh v mv kv a ma hz khz mhz \
    rpm mph db ppm ppb mol mmol kb mb gb pcs pieces stk stück count unit units einheit";

/// A known unit, a ratio of two, or something short in brackets.
pub fn is_unit(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(cell.trim_ascii()).to_lowercase();
    let is_known = |part: &str| UNITS.split(' ').any(|unit| unit == part);
    let text = text.strip_prefix("in ").unwrap_or(&text);
    let is_bracketed = matches!(text.as_bytes(), [b'[', inner @ .., b']'] | [b'(', inner @ .., b')']
        if (1..=12).contains(&inner.len()) && is_text(inner));
    !is_null_word(cell) && (is_bracketed || text.split('/').all(is_known))
}

/// Whether `row` has words only where the rows below have numbers or dates, and they are units or at least differ, as
/// words for a missing value do not.
pub fn are_units(row: &[Vec<u8>], below: &[&[Vec<u8>]]) -> bool {
    let (mut has_unit, mut words) = (false, Vec::new());
    for (column, cell) in row.iter().enumerate().filter(|(_, cell)| !is_filler(cell)) {
        let values = below.iter().filter_map(|row| row.get(column)).filter(|cell| !is_filler(cell));
        let (count, texts) = values.fold((0, 0), |(count, texts), cell| (count + 1, texts + is_text(cell) as usize));
        if !is_text(cell) {
            return false;
        } else if count > 0 && texts == 0 {
            has_unit |= is_unit(cell) && (count > 1 || cell.len() > 1 || !cell[0].is_ascii_alphabetic());
            words.extend((count > 2).then_some(cell));
        } else if !is_unit(cell) || (cell.len() == 1 && cell[0].is_ascii_alphabetic()) {
            return false;
        }
    }
    has_unit || words.iter().any(|word| *word != words[0])
}

fn is_filler(cell: &[u8]) -> bool {
    is_null_word(cell) || ["-", "--", "–", "—"].iter().any(|dash| dash.as_bytes() == cell.trim_ascii())
}
