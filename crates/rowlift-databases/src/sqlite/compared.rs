//! Gives a value of digits the type of what it is compared with. SQLite does that only for a table's column: to any
//! other expression, 2027 and '2027' are never equal, and every number is less than every text.

use rowlift_core::{Error, Result};

use crate::dialect::Dialect;
use crate::statement::{Piece, pieces};

const COMPARISONS: [&str; 8] = ["=", "==", "<>", "!=", "<", "<=", ">", ">="];
const OPERATORS: [&str; 13] = ["+", "-", "*", "/", "%", "&", "|", "||", "<<", ">>", "->", "->>", "~"];
/// What an operand of a comparison cannot reach beyond.
const BOUNDS: &str = ", ; select distinct all where having on and or not when then else set by returning is in between \
    like glob limit offset";

struct Token {
    /// The white space and comments before it.
    blank: String,
    text: String,
    is_atom: bool,
}

struct Tokens(Vec<Token>);

/// Fills in the `?` of `sql`, each of which has a value.
pub fn with_values(sql: &str, values: &[String], dialect: &dyn Dialect) -> Result<String> {
    let mut tokens = Tokens::of(sql, dialect);
    let marks: Vec<usize> = (0..tokens.0.len()).filter(|&at| tokens.is(at, &["?"])).collect();
    for (&at, value) in marks.iter().zip(values) {
        tokens.0[at].text = if is_number(value) { format!("({value})") } else { dialect.literal(value) };
    }
    let mut typed = Vec::new();
    for (&at, value) in marks.iter().zip(values).filter(|(_, value)| is_number(value)) {
        if tokens.is(at + 1, &["in"]) || (tokens.is(at + 1, &["not"]) && tokens.is(at + 2, &["in"])) {
            return Err(Error::new("a value before IN may be a number or text, which differ in SQLite")
                .fix("say which, with CAST(… AS INTEGER) or CAST(… AS TEXT) around it"));
        }
        match tokens.compared_with(at) {
            Some(other) if !tokens.is_column(&other) => {
                typed.push((at, format!("iif(typeof({}) = 'text', '{value}', {value})", tokens.text(other))))
            }
            // A view's column may be an expression. A list of both forms finds either, and still uses an index.
            Some(other) if other.end + 1 == at && tokens.is_tested_for_equality(&other) => {
                let keyword = if tokens.is(other.end, &["=", "=="]) { " IN " } else { " NOT IN " };
                typed.extend([(other.end, keyword.into()), (at, format!("({value}, '{value}')"))]);
            }
            _ => {}
        }
    }
    typed.into_iter().for_each(|(at, text)| tokens.0[at].text = text);
    Ok(tokens.text(0..tokens.0.len()))
}

/// Whether it is a number that a text column would turn back into the same text.
fn is_number(text: &str) -> bool {
    let is_integer = text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    is_integer || text.parse::<f64>().is_ok_and(|real| real.is_finite() && real.to_string() == text && text.len() < 16)
}

type Span = std::ops::Range<usize>;

impl Tokens {
    fn of(sql: &str, dialect: &dyn Dialect) -> Self {
        let (mut tokens, mut blank) = (Vec::<Token>::new(), String::new());
        for (piece, text) in pieces(sql, dialect.lexicon()) {
            let is_sign = |joined: String| COMPARISONS.contains(&&*joined) || OPERATORS.contains(&&*joined);
            match (piece, tokens.last_mut()) {
                (Piece::Blank(_), _) => blank += text,
                (Piece::Sign(_), Some(last)) if blank.is_empty() && is_sign(format!("{}{text}", last.text)) => {
                    last.text += text
                }
                _ => {
                    let is_atom = !matches!(piece, Piece::Sign(_));
                    tokens.push(Token { blank: std::mem::take(&mut blank), text: text.into(), is_atom });
                }
            }
        }
        Self(tokens)
    }

    fn is(&self, at: usize, words: &[&str]) -> bool {
        self.0.get(at).is_some_and(|token| words.iter().any(|word| token.text.eq_ignore_ascii_case(word)))
    }

    fn follows(&self, at: usize, words: &[&str]) -> bool {
        at > 0 && self.is(at - 1, words)
    }

    fn is_bound(&self, at: usize) -> bool {
        self.is(at, &COMPARISONS) || BOUNDS.split_whitespace().any(|bound| self.is(at, &[bound]))
    }

    fn text(&self, span: Span) -> String {
        self.0[span].iter().flat_map(|token| [&*token.blank, &*token.text]).collect()
    }

    /// A column is left to SQLite, which can then use its index. A name that the statement itself gives is no column.
    fn is_column(&self, span: &Span) -> bool {
        let name = self.0[span.end - 1].text.trim_matches(['"', '`', '[', ']']);
        let is_given = |at: usize| {
            let is_same = self.0[at].text.trim_matches(['"', '`', '[', ']']).eq_ignore_ascii_case(name);
            is_same && self.follows(at, &["as", ")", "end"])
        };
        let is_name = span.clone().all(|at| self.0[at].is_atom || self.is(at, &["."]))
            && !self.is(span.start, &["case"])
            && !name.starts_with('\'');
        is_name && (self.follows(span.start, &["set", ","]) || !(0..self.0.len()).any(is_given))
    }

    /// And not assigned to.
    fn is_tested_for_equality(&self, column: &Span) -> bool {
        self.is(column.end, &["=", "==", "<>", "!="]) && !self.follows(column.start, &["set", ",", ";"])
    }

    /// The other side, if the token is the whole of one side of a comparison.
    fn compared_with(&self, at: usize) -> Option<Span> {
        if self.follows(at, &OPERATORS) || self.is(at + 1, &OPERATORS) {
            return None;
        }
        let before_keyword = |keyword: usize| self.ending_at(keyword - usize::from(self.follows(keyword, &["not"])));
        match () {
            _ if self.follows(at, &COMPARISONS) || self.follows(at, &["is"]) => self.ending_at(at - 1),
            _ if self.follows(at, &["not"]) && self.follows(at - 1, &["is"]) => self.ending_at(at - 2),
            _ if self.follows(at, &["between"]) => before_keyword(at - 1),
            _ if self.follows(at, &["and"])
                && let Some(low) = self.ending_at(at - 1).filter(|low| self.follows(low.start, &["between"])) =>
            {
                before_keyword(low.start - 1)
            }
            _ if self.is(at + 1, &COMPARISONS) || self.is(at + 1, &["between"]) => self.starting_at(at + 2),
            _ if self.is(at + 1, &["not"]) && self.is(at + 2, &["between"]) => self.starting_at(at + 3),
            _ if self.follows(at, &["when"]) => {
                let case = self.back_to(at, &|_| false)?;
                self.starting_at(case).filter(|_| self.follows(case, &["case"]))
            }
            _ if self.follows(at, &["(", ","]) => {
                let first = self.back_to(at, &|_| false)?;
                let is_list =
                    first > 1 && self.is(first - 2, &["in"]) && !self.is(first, &["select", "values", "with"]);
                is_list.then(|| before_keyword(first - 2))?
            }
            _ => None,
        }
    }

    /// Goes back from `end` to just after a token that `stops`, or the bracket or CASE that is open there.
    fn back_to(&self, end: usize, stops: &dyn Fn(usize) -> bool) -> Option<usize> {
        let mut awaited = Vec::new();
        for at in (0..end).rev() {
            match () {
                _ if self.is(at, &[")"]) => awaited.push("("),
                _ if self.is(at, &["end"]) => awaited.push("case"),
                _ if awaited.is_empty() && (self.is(at, &["(", "case"]) || stops(at)) => return Some(at + 1),
                // A column may be called `end`.
                _ if self.is(at, &["(", "case"]) && !self.is(at, &[awaited.pop()?]) => return None,
                _ => {}
            }
        }
        None
    }

    fn ending_at(&self, end: usize) -> Option<Span> {
        Some(self.back_to(end, &|at| self.is_bound(at))?..end).filter(|span| !span.is_empty())
    }

    fn starting_at(&self, start: usize) -> Option<Span> {
        let mut depth = 0;
        let is_past = |&at: &usize| {
            let is_after_value = at > start && (self.0[at - 1].is_atom || self.is(at - 1, &[")"]));
            let goes_on = self.is(at, &["over", "filter"]) || self.follows(at, &["over"]);
            let is_next_word = is_after_value && self.0[at].is_atom && !self.0[at].blank.is_empty() && !goes_on;
            let is_past = depth == 0 && (self.is_bound(at) || self.is(at, &[")"]) || is_next_word);
            depth += i32::from(self.is(at, &["(", "case"])) - i32::from(depth > 0 && self.is(at, &[")", "end"]));
            is_past
        };
        Some(start..(start..self.0.len()).find(is_past).unwrap_or(self.0.len())).filter(|span| !span.is_empty())
    }
}
