//! Splitting SQL text into tokens, and stepping through them.

use std::ops::Range;

use crate::hana::error::{Code, Error, Result};
use crate::hana::value::text;

const MAX_NAME_BYTES: usize = 127;

/// Longer ones come first.
const SYMBOLS: [&str; 18] =
    ["<>", "!=", "<=", ">=", "||", "(", ")", ",", ".", ";", ":", "=", "<", ">", "+", "-", "*", "/"];

/// Words that are names only in quotes.
const RESERVED: &str = "\
    ALL ALTER ARRAY AS AT AUTHORIZATION BEFORE BEGIN BETWEEN BOTH BY CASE CHAR COLLATE CONDITION CONNECT CROSS CUBE \
    CURRENT_CONNECTION CURRENT_DATE CURRENT_SCHEMA CURRENT_TIME CURRENT_TIMESTAMP \
    CURRENT_TRANSACTION_ISOLATION_LEVEL CURRENT_USER CURRENT_UTCDATE CURRENT_UTCTIME CURRENT_UTCTIMESTAMP CURRVAL \
    CURSOR DECLARE DISTINCT ELSE ELSEIF EMPTY END EXCEPT EXCEPTION EXEC FALSE FILTER FOR FROM FULL GROUP GROUPING \
    HAVING IF IN INNER INOUT INTERSECT INTO IS JOIN LATERAL LEADING LEFT LIMIT LOOP MINUS NATURAL NCHAR NEXTVAL NO \
    NOT NULL OF ON ORDER OUT OVER PRIOR RECURSIVE RETURN RETURNS REVERSE RIGHT ROLLUP ROW ROWID SELECT SESSION_USER \
    SET SQL START SYSUUID TABLE TABLESAMPLE TO TOP TRAILING TRUE UNION UNKNOWN UNNEST USING UTCTIMESTAMP VALUES WHEN \
    WHERE WHILE WINDOW WITH WITHIN";

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// In upper case.
    Word(String),
    Quoted(String),
    Text(String),
    Binary(Vec<u8>),
    Number(String),
    Parameter(usize),
    Symbol(&'static str),
    End,
}

pub struct Tokens {
    text: String,
    tokens: Vec<(Token, Range<usize>)>,
    pub position: usize,
    pub parameter_count: usize,
}

impl Tokens {
    pub fn new(text: &str) -> Result<Tokens> {
        let (mut tokens, mut parameter_count) = (Vec::new(), 0);
        let mut rest = skip_blanks(text)?;
        while !rest.is_empty() {
            let (token, length) = scan(rest, parameter_count)?;
            parameter_count += usize::from(matches!(token, Token::Parameter(_)));
            let start = text.len() - rest.len();
            tokens.push((token, start..start + length));
            rest = skip_blanks(&rest[length..])?;
        }
        tokens.push((Token::End, text.len()..text.len()));
        Ok(Tokens { text: text.to_owned(), tokens, position: 0, parameter_count })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[(self.position + ahead).min(self.tokens.len() - 1)].0
    }

    pub fn advance(&mut self) {
        self.position = (self.position + 1).min(self.tokens.len() - 1);
    }

    pub fn is_at(&self, ahead: usize, wanted: &str) -> bool {
        match self.peek(ahead) {
            Token::Word(word) => word == wanted,
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        }
    }

    /// Whether these words and symbols, separated by spaces, come next.
    pub fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, wanted)| self.is_at(ahead, wanted))
    }

    pub fn take(&mut self, phrase: &str) -> bool {
        let found = self.sees(phrase);
        if found {
            self.position += phrase.split(' ').count();
        }
        found
    }

    pub fn take_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.take(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn expect_any(&mut self, phrases: &[&'static str]) -> Result<&'static str> {
        self.take_any(phrases).ok_or_else(|| self.unexpected())
    }

    pub fn expect_end(&mut self) -> Result<()> {
        self.take(";");
        if *self.peek(0) == Token::End { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn peek_name(&self, ahead: usize) -> Option<&str> {
        match self.peek(ahead) {
            Token::Word(word) if !RESERVED.split(' ').any(|reserved| reserved == word) => Some(word),
            Token::Quoted(name) => Some(name),
            _ => None,
        }
    }

    pub fn name(&mut self) -> Result<String> {
        let name = self.peek_name(0).ok_or_else(|| self.unexpected())?.to_owned();
        self.advance();
        Ok(name)
    }

    pub fn string(&mut self) -> Result<String> {
        let Token::Text(text) = self.peek(0).clone() else { return Err(self.unexpected()) };
        self.advance();
        Ok(text)
    }

    pub fn unsigned(&mut self) -> Result<i64> {
        let Token::Number(digits) = self.peek(0) else { return Err(self.unexpected()) };
        let number = digits.parse().map_err(|_| self.unexpected())?;
        self.advance();
        Ok(number)
    }

    pub fn signed(&mut self) -> Result<i64> {
        if self.take("-") { Ok(-self.unsigned()?) } else { self.unsigned() }
    }

    /// Moves to the next `word` outside parentheses, unless the query ends first.
    pub fn seek(&mut self, word: &str) -> Result<()> {
        let mut depth = 0;
        while depth > 0 || !self.sees(word) {
            depth += i32::from(self.sees("(")) - i32::from(self.sees(")"));
            if depth < 0 || *self.peek(0) == Token::End {
                return Err(self.unexpected());
            }
            self.advance();
        }
        Ok(())
    }

    /// The text from the token at `start` to the last one taken.
    pub fn text_since(&self, start: usize) -> &str {
        &self.text[self.tokens[start].1.start..self.tokens[self.position - 1].1.end]
    }

    pub fn unexpected(&self) -> Error {
        let span = self.tokens[self.position].1.clone();
        Code::SYNTAX.error(format_args!(
            "incorrect syntax near \"{:.80}\" (at pos {})",
            &self.text[span.clone()],
            span.start + 1
        ))
    }
}

fn skip_blanks(mut text: &str) -> Result<&str> {
    loop {
        text = text.trim_start();
        text = if text.starts_with("--") {
            text.split_once('\n').map_or("", |(_, rest)| rest)
        } else if let Some(comment) = text.strip_prefix("/*") {
            comment.split_once("*/").ok_or_else(|| Code::SYNTAX.error("unterminated comment"))?.1
        } else {
            return Ok(text);
        };
    }
}

/// The first token and its length.
fn scan(text: &str, parameters_before: usize) -> Result<(Token, usize)> {
    let is_in_word = |letter: char| letter.is_alphanumeric() || "_#$".contains(letter);
    let (token, length) = match text.as_bytes() {
        [b'?', ..] => (Token::Parameter(parameters_before), 1),
        [b'"', ..] => unquote(text, '"').map(|(name, length)| (Token::Quoted(name), length))?,
        [b'\'', ..] => unquote(text, '\'').map(|(text, length)| (Token::Text(text), length))?,
        [b'N' | b'n', b'\'', ..] => unquote(&text[1..], '\'').map(|(text, length)| (Token::Text(text), length + 1))?,
        [b'X' | b'x', b'\'', ..] => {
            let (digits, length) = unquote(&text[1..], '\'')?;
            (Token::Binary(hex::decode(digits).map_err(|error| Code::SYNTAX.error(error))?), length + 1)
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let bytes = text.as_bytes();
            let is_in_number = |at: &usize| match bytes[*at] {
                b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
                byte => byte.is_ascii_alphanumeric() || byte == b'.',
            };
            let length = (0..bytes.len()).take_while(is_in_number).count();
            (Token::Number(text[..length].to_owned()), length)
        }
        _ if text.starts_with(is_in_word) => {
            let length = text.find(|letter| !is_in_word(letter)).unwrap_or(text.len());
            (Token::Word(text[..length].to_uppercase()), length)
        }
        _ => match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => (Token::Symbol(symbol), symbol.len()),
            None => return Code::SYNTAX.fail(format_args!("incorrect syntax near \"{text:.1}\"")),
        },
    };
    match &token {
        Token::Quoted(name) if name.is_empty() => Code::SYNTAX.fail("zero-length delimited identifier"),
        Token::Word(name) | Token::Quoted(name) if text::encode(name).len() > MAX_NAME_BYTES => {
            Code::NAME_TOO_LONG.fail(format_args!("Maximum length is {MAX_NAME_BYTES}: {name}"))
        }
        _ => Ok((token, length)),
    }
}

fn unquote(text: &str, quote: char) -> Result<(String, usize)> {
    let (mut content, mut rest) = (String::new(), &text[1..]);
    loop {
        let (piece, after) = rest.split_once(quote).ok_or_else(|| Code::SYNTAX.error("unterminated quoted string"))?;
        content.push_str(piece);
        let Some(after) = after.strip_prefix(quote) else { return Ok((content, text.len() - after.len())) };
        content.push(quote);
        rest = after;
    }
}

/// The statements of a script. A semicolon inside a trigger's body does not end one.
pub fn split_statements(script: &str) -> Result<Vec<String>> {
    let mut tokens = Tokens::new(script)?;
    let mut statements = Vec::new();
    while *tokens.peek(0) != Token::End {
        let (start, mut depth) = (tokens.position, 0);
        while *tokens.peek(0) != Token::End && (depth > 0 || !tokens.sees(";")) {
            if tokens.position > start && (tokens.sees("BEGIN") || tokens.sees("CASE")) {
                depth += 1;
            } else if tokens.sees("END") && !tokens.sees("END IF") {
                depth -= 1;
            }
            tokens.advance();
        }
        if tokens.position > start {
            statements.push(tokens.text_since(start).to_owned());
        }
        tokens.advance();
    }
    Ok(statements)
}
