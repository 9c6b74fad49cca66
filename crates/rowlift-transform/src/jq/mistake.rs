//! Puts jaq's complaints about a program into words.

use jaq_core::compile::{self, Undefined};
use jaq_core::load::{self, lex, parse};
use rowlift_core::{Error, names};

use super::functions;

pub struct Mistake {
    /// In the code that was compiled.
    pub offset: usize,
    /// The code parsed, and only a name in it is unknown.
    pub is_of_name: bool,
    message: String,
    fix: String,
}

impl Mistake {
    pub fn of_syntax(code: &str, errors: load::Errors<&str, ()>) -> Self {
        const FIX: &str = "correct the program there";
        let found = |rest: &str| if rest.is_empty() { " at the end" } else { "" };
        let (place, message) = match errors.into_iter().next().map(|(_, error)| error) {
            Some(load::Error::Lex(errors)) => match errors[0] {
                (lex::Expect::Token, rest) => (rest, "this character has no meaning here".into()),
                (lex::Expect::Delim(opening), "") => (opening, "this is never closed".into()),
                (ref expected, rest) => (rest, format!("expected {}{}", expected.as_str(), found(rest))),
            },
            Some(load::Error::Parse(errors)) => match errors[0] {
                (parse::Expect::Nothing, rest) => (rest, "expected an operator or the end of the program".into()),
                (parse::Expect::Term, rest) => (rest, format!("expected a filter or a value{}", found(rest))),
                (ref expected, rest) => (rest, format!("expected {}{}", expected.as_str(), found(rest))),
            },
            Some(load::Error::Io(errors)) => (errors[0].0, "modules cannot be imported".into()),
            None => (code, "it cannot be read".into()),
        };
        Self { offset: offset_in(code, place), is_of_name: false, message, fix: FIX.into() }
    }

    pub fn of_name(code: &str, errors: compile::Errors<&str, ()>, variables: &[&str]) -> Self {
        let undefined = errors.into_iter().flat_map(|(_, errors)| errors);
        let (name, kind) = undefined.min_by_key(|(name, _)| offset_in(code, name)).expect("something is undefined");
        let (message, fix) = match kind {
            Undefined::Filter(arguments) => unknown_function(name, arguments),
            _ => (
                format!("there is no {} {name}", kind.as_str()),
                match names::nearest(name, variables) {
                    Some(near) => format!("did you mean {near}?"),
                    None => "define it first".into(),
                },
            ),
        };
        Self { offset: offset_in(code, name), is_of_name: true, message, fix }
    }

    /// `text` is what the offset counts in.
    pub fn into_error(self, text: &str) -> Error {
        Error::new(self.message).at("the jq program").pointing_at(text, self.offset).fix(self.fix)
    }
}

fn offset_in(code: &str, part: &str) -> usize {
    (part.as_ptr() as usize).wrapping_sub(code.as_ptr() as usize).min(code.len())
}

fn unknown_function(name: &str, arguments: usize) -> (String, String) {
    let mut known = functions::signatures();
    known.sort();
    known.dedup();
    let counts: Vec<String> = known.iter().filter(|(known, _)| *known == name).map(|(_, n)| n.to_string()).collect();
    if !counts.is_empty() {
        let message = format!("the number of arguments that {name} takes is {}, not {arguments}", counts.join(" or "));
        return (message, "separate arguments with ; and not with a comma".into());
    }
    let offered: Vec<&str> = known.into_iter().map(|(name, _)| name).filter(|name| !name.starts_with('_')).collect();
    let others = format!("a field is written .{name}, and a text \"{name}\"");
    let fix = match (names::nearest(name, &offered), arguments) {
        (Some(near), 0) => format!("did you mean {near}? Otherwise, {others}"),
        (Some(near), _) => format!("did you mean {near}?"),
        (None, 0) => others,
        (None, _) => "check its spelling, or define it with def".into(),
    };
    (format!("there is no function {name}"), fix)
}
