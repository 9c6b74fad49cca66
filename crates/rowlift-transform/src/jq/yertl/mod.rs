//! Rewrites the filters of Yertl's `yq` as jq. The functions that the result calls are in `prelude.jq`.

mod tokens;

use rowlift_core::names;

pub use self::tokens::{Code, Token, split};
use self::tokens::{DOCUMENT, mentions, quoted};
use super::functions;

const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];
/// What ends an operand, besides a comparison.
const SEPARATORS: [&str; 14] = ["|", ",", ";", ":", "=", "|=", "//", "and", "or", "if", "then", "elif", "else", "end"];
/// The words that are not text to Yertl, and jq's constants.
const RESERVED: [&str; 7] = ["empty", "length", "keys", "each", "null", "true", "false"];

/// Gives Yertl's spellings their meaning. It is only for programs that are not valid jq.
pub fn respell(tokens: Vec<Token>) -> Vec<Token> {
    let signatures = functions::signatures().into_iter();
    let functions = signatures.filter(|(_, arguments)| *arguments == 0).map(|(name, _)| name).collect();
    let respelled = Respelling { functions, has_definitions: mentions(&tokens, &["def"]) }.of_level(tokens, "");
    match respelled.first().filter(|_| mentions(&respelled, &[DOCUMENT])) {
        Some(first) => [vec![first.beside(format!(". as {DOCUMENT}")), first.beside("|")], respelled].concat(),
        None => respelled,
    }
}

/// If a stage of the pipeline is `sort(…)` or `group_by(…)`, the program that reads all its inputs to do that.
pub fn across_stream(tokens: &[Token]) -> Option<Vec<Token>> {
    let spans = |stage: &[Token]| matches!(stage, [name, key] if name.is_any(&["sort", "group_by"]) && key.text == "(");
    let stages = || tokens.split(|token| token.text == "|");
    // These reach over a pipe, so the stages cannot be taken apart.
    let is_tied = tokens.iter().any(|token| token.is_any(&["as", "def", "label", "if"]));
    if is_tied || !stages().any(spans) {
        return None;
    }
    let first = tokens.first()?;
    Some(stages().fold(vec![first.beside("inputs")], |before, stage| match stage {
        [name, key] if spans(stage) => {
            let arguments = [before, vec![name.beside(";")], key.inner.clone().unwrap_or_default()].concat();
            vec![name.beside(format!("_{}_across", name.text)), key.parentheses(arguments)]
        }
        _ => [&before, &[first.beside("|")][..], stage].concat(),
    }))
}

struct Respelling {
    /// Those without arguments, which look like bare words.
    functions: Vec<&'static str>,
    has_definitions: bool,
}

impl Respelling {
    /// Respells what one pair of brackets holds.
    fn of_level(&self, mut tokens: Vec<Token>, bracket: &str) -> Vec<Token> {
        for token in &mut tokens {
            token.inner = token.inner.take().map(|inner| self.of_level(inner, &token.text));
        }
        let mut respelled: Vec<Token> = Vec::new();
        for piece in tokens.split_inclusive(ends_operand) {
            let after = piece.last().filter(|last| ends_operand(last));
            let operand = &piece[..piece.len() - usize::from(after.is_some())];
            let before = respelled.last().map_or(bracket, |token| &token.text);
            let operand = self.of_operand(operand, bracket, before, after.map_or("", |token| &token.text));
            respelled.extend(operand.into_iter().chain(after.cloned()));
        }
        close_conditionals(respelled)
    }

    fn of_operand(&self, operand: &[Token], bracket: &str, before: &str, after: &str) -> Vec<Token> {
        if let Some(position) = operand.iter().skip(1).position(|token| token.is_any(&["eq", "ne"])) {
            let (left, comparison, right) = (&operand[..=position], &operand[position + 1], &operand[position + 2..]);
            let side = |side: &[Token]| match side {
                [word] if word.is_word() && !word.is_any(&RESERVED) && !self.has_definitions => vec![as_text(word)],
                _ => side.to_vec(),
            };
            let arguments = [side(left), vec![comparison.beside(";")], side(right)].concat();
            return vec![left[0].beside(format!("_{}", comparison.text)), comparison.parentheses(arguments)];
        }
        // A whole stage such as `| lenght` is a mistyped function far more often than a constant.
        let is_value = COMPARISONS.contains(&after)
            || COMPARISONS.contains(&before)
            || ["=", ":", "then", "else"].contains(&before)
            || (bracket == "[" && ["[", ","].contains(&before) && ["", ","].contains(&after));
        match operand {
            [word] if is_value && word.is_word() && self.is_text(&word.text) => vec![as_text(word)],
            [first, ..] if bracket == "{" && after == ":" && first.text.starts_with('.') => {
                vec![first.parentheses(operand.to_vec())]
            }
            _ => operand.to_vec(),
        }
    }

    /// Whether a bare word is neither a function nor likely meant as one. Short words are near too many.
    fn is_text(&self, word: &str) -> bool {
        let is_mistyped =
            word.len() >= 6 && names::nearest(word, &self.functions).is_some_and(|near| near[..2] == word[..2]);
        !self.has_definitions && !self.functions.contains(&word) && !is_mistyped
    }
}

fn ends_operand(token: &Token) -> bool {
    token.is_any(&SEPARATORS) || token.is_any(&COMPARISONS)
}

fn as_text(word: &Token) -> Token {
    word.beside(quoted(&word.text))
}

/// Yertl's `if` ends at the next pipe or comma, gives nothing without `else`, and takes 0 and empty text for false.
fn close_conditionals(tokens: Vec<Token>) -> Vec<Token> {
    /// The start of an `if`, and the latest of its keywords.
    struct Open(usize, &'static str);

    fn close(Open(start, keyword): Open, closed: &mut Vec<Token>) {
        let mut conditional = closed.split_off(start);
        let first = conditional[0].clone();
        conditional.push(first.beside(if keyword == "else" { "end" } else { "else empty end" }));
        closed.push(first.parentheses(conditional));
    }

    let is_key = |index: usize| tokens.get(index + 1).is_some_and(|next| next.text == ":");
    if tokens.iter().enumerate().any(|(index, token)| token.text == "end" && !is_key(index)) {
        return tokens;
    }
    let (mut closed, mut open) = (Vec::new(), Vec::<Open>::new());
    for (index, token) in tokens.iter().enumerate() {
        let ended = |Open(_, keyword): &mut Open| match token.text.as_str() {
            "|" | "," | ";" | "then" => *keyword != "if",
            "else" | "elif" => *keyword == "else",
            _ => false,
        };
        while let Some(conditional) = open.pop_if(ended) {
            close(conditional, &mut closed);
        }
        match (token.text.as_str(), open.last_mut()) {
            _ if is_key(index) => {}
            ("if", _) => open.push(Open(closed.len(), "if")),
            ("elif", Some(Open(_, keyword))) => *keyword = "if",
            ("else", Some(Open(_, keyword))) => *keyword = "else",
            ("then", Some(Open(_, keyword))) => {
                *keyword = "then";
                closed.push(token.beside("| _is_true"));
            }
            _ => {}
        }
        closed.push(token.clone());
    }
    open.into_iter().rev().for_each(|conditional| close(conditional, &mut closed));
    closed
}
