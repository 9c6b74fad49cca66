//! Regular expressions. jaq's own would compile the pattern again for every row.

use std::cell::RefCell;
use std::rc::Rc;

use jaq_core::{Cv, Error, ValR, ValT};
use jaq_std::ValT as _;
use regex::{Match, Regex, RegexBuilder};

use super::functions::Data;
use super::value::{Kind, Value};

/// Patterns may come from the data, so only the latest are kept.
const KEPT: usize = 64;

thread_local! {
    static COMPILED: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

pub struct Pattern {
    regex: Regex,
    flags: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Matches,
    /// The texts around the matches.
    Gaps,
    Both,
}

fn text_of(value: &Value) -> ValR<&str, Value> {
    str::from_utf8(value.try_as_utf8_bytes()?).map_err(Error::str)
}

fn compile(source: &str, flags: &str) -> ValR<Pattern, Value> {
    let mut builder = RegexBuilder::new(source);
    for flag in flags.chars() {
        match flag {
            'g' | 'n' => &mut builder,
            'i' => builder.case_insensitive(true),
            'x' => builder.ignore_whitespace(true),
            'm' => builder.multi_line(true),
            's' => builder.dot_matches_new_line(true),
            'p' => builder.multi_line(true).dot_matches_new_line(true),
            'l' => builder.swap_greed(true),
            _ => return Err(Error::str(format_args!("{flag} is not a flag of regular expressions"))),
        };
    }
    let regex = builder.build().map_err(|error| {
        let lines = error.to_string();
        let reason = lines.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::str(format_args!("{source:?} is not a valid regular expression: {reason}"))
    })?;
    Ok(Pattern { regex, flags: flags.into() })
}

impl Pattern {
    pub fn of(source: &Value, flags: &Value) -> ValR<Rc<Pattern>, Value> {
        let (flags, source) = (if flags.kind() == Kind::Null { "" } else { text_of(flags)? }, text_of(source)?);
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(known) = compiled.iter().find(|known| known.regex.as_str() == source && known.flags == flags) {
                return Ok(known.clone());
            }
            compiled.truncate(KEPT - 1);
            compiled.insert(0, Rc::new(compile(source, flags)?));
            Ok(compiled[0].clone())
        })
    }

    pub fn test(&self, input: &Value) -> ValR<Value> {
        let (regex, text) = (&self.regex, text_of(input)?);
        let skips_empty = self.flags.contains('n');
        Ok(if skips_empty { regex.find_iter(text).any(|found| !found.is_empty()) } else { regex.is_match(text) }.into())
    }
}

/// The pattern that a call's two arguments give, and its input.
fn arguments((mut context, input): Cv<Data>) -> ValR<(Rc<Pattern>, Value), Value> {
    let (flags, source) = (context.pop_var(), context.pop_var());
    Ok((Pattern::of(&source, &flags)?, input))
}

pub fn test(call: Cv<Data>) -> ValR<Value> {
    let (pattern, input) = arguments(call)?;
    pattern.test(&input)
}

/// What jaq's definitions of `match`, `sub` and `split` build on: a gap is a string, and a match a list of its groups.
pub fn pieces(call: Cv<Data>, wanted: Wanted) -> ValR<Value> {
    let (pattern, input) = arguments(call)?;
    let (text, mut pieces, mut end) = (text_of(&input)?, Vec::new(), 0);
    let all = pattern.regex.captures_iter(text).filter(|groups| !(pattern.flags.contains('n') && groups[0].is_empty()));
    // Offsets count characters, and counting them from the start for each match would take quadratic time.
    let mut characters = 0;
    for groups in all.take(if pattern.flags.contains('g') { usize::MAX } else { 1 }) {
        let (whole, gap_start) = (groups.get_match(), end);
        if wanted != Wanted::Matches {
            pieces.push(Value::text(&text.as_bytes()[gap_start..whole.start()]));
        }
        if wanted != Wanted::Gaps {
            let offset = |group: Match| characters + text[gap_start..group.start()].chars().count();
            let named = groups.iter().zip(pattern.regex.capture_names());
            let described =
                named.map(|(group, name)| describe(group.map(|group| (offset(group), group.as_str())), name));
            pieces.push(described.collect::<ValR<Value>>()?);
        }
        end = whole.end();
        characters += text[gap_start..end].chars().count();
    }
    if wanted != Wanted::Matches {
        pieces.push(Value::text(&text.as_bytes()[end..]));
    }
    Ok(pieces.into_iter().collect())
}

fn describe(found: Option<(usize, &str)>, name: Option<&str>) -> ValR<Value> {
    let text = |text: &str| Value::text(text.as_bytes());
    let fields = [
        ("offset", found.map_or((-1isize).into(), |(offset, _)| offset.into())),
        ("length", found.map_or(0, |(_, found)| found.chars().count()).into()),
        ("string", found.map(|(_, found)| text(found)).unwrap_or_default()),
    ];
    let fields = fields.into_iter().chain(name.map(|name| ("name", text(name))));
    Value::from_map(fields.map(|(key, value)| (text(key), value)))
}
