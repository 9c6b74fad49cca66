//! Cuts a program in either language into tokens, and puts them together again. jaq's lexer refuses Yertl's spellings.

use rowlift_core::values::json::write_string;

/// The variable that stands for Yertl's `$.`.
pub const DOCUMENT: &str = "$__document";

#[derive(Clone)]
pub struct Token {
    /// In jq's spelling. For a pair of brackets it is the opening one.
    pub text: String,
    /// In the user's program.
    offset: usize,
    follows_space: bool,
    /// What a pair of brackets holds.
    pub inner: Option<Vec<Token>>,
}

impl Token {
    /// A token that the user did not write, which counts as standing where this one does.
    pub fn beside(&self, text: impl Into<String>) -> Token {
        Token { text: text.into(), offset: self.offset, follows_space: true, inner: None }
    }

    pub fn parentheses(&self, inner: Vec<Token>) -> Token {
        Token { inner: Some(inner), ..self.beside("(") }
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.contains(&self.text.as_str())
    }
}

pub fn mentions(tokens: &[Token], texts: &[&str]) -> bool {
    tokens.iter().any(|token| token.is_any(texts) || token.inner.as_ref().is_some_and(|inner| mentions(inner, texts)))
}

pub fn quoted(text: &str) -> String {
    let mut json = Vec::new();
    write_string(text.as_bytes(), &mut json);
    String::from_utf8_lossy(&json).into()
}

/// Gives nothing where brackets or quotes do not pair up.
pub fn split(program: &str) -> Option<Vec<Token>> {
    Splitter { program, position: 0 }.until(None)
}

struct Splitter<'p> {
    program: &'p str,
    position: usize,
}

fn closing(opening: &str) -> char {
    match opening {
        "(" => ')',
        "[" => ']',
        _ => '}',
    }
}

impl Splitter<'_> {
    fn peek(&self) -> Option<char> {
        self.program[self.position..].chars().next()
    }

    fn take(&mut self) -> Option<char> {
        self.peek().inspect(|character| self.position += character.len_utf8())
    }

    fn skip_while(&mut self, belongs: impl Fn(char) -> bool) {
        self.position = self.program.len() - self.program[self.position..].trim_start_matches(belongs).len();
    }

    fn until(&mut self, end: Option<char>) -> Option<Vec<Token>> {
        let mut tokens = Vec::new();
        loop {
            let before = self.position;
            self.skip_while(char::is_whitespace);
            while self.peek() == Some('#') {
                self.skip_while(|c| c != '\n');
                self.skip_while(char::is_whitespace);
            }
            let offset = self.position;
            match self.take() {
                last @ (None | Some(')' | ']' | '}')) => return (last == end).then_some(tokens),
                Some(first) => {
                    let text = self.rest_of_token(first, offset)?;
                    let inner = if "([{".contains(first) { Some(self.until(Some(closing(&text)))?) } else { None };
                    tokens.push(Token { text, offset, follows_space: offset > before, inner });
                }
            }
        }
    }

    fn rest_of_token(&mut self, first: char, start: usize) -> Option<String> {
        let is_of_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let is_of_operator = |c: char| "|=!<>+*/%".contains(c);
        match first {
            '\'' => return self.single_quoted(),
            '"' => self.skip_double_quoted()?,
            '$' if self.peek() == Some('.') => {
                if !self.program[self.position + 1..].starts_with(|c| is_of_word(c) || c == '[') {
                    self.take();
                }
                return Some(DOCUMENT.into());
            }
            _ if is_of_word(first) || "$@.".contains(first) => self.skip_while(is_of_word),
            _ if is_of_operator(first) || first == '-' => self.skip_while(is_of_operator),
            _ => {}
        }
        Some(self.program[start..self.position].into())
    }

    fn single_quoted(&mut self) -> Option<String> {
        let mut text = String::new();
        loop {
            match self.take()? {
                '\'' => return Some(quoted(&text)),
                '\\' if matches!(self.peek(), Some('\'' | '\\')) => text.push(self.take()?),
                other => text.push(other),
            }
        }
    }

    fn skip_double_quoted(&mut self) -> Option<()> {
        loop {
            match self.take()? {
                '"' => return Some(()),
                '\\' if self.take()? == '(' => drop(self.until(Some(')'))?),
                _ => {}
            }
        }
    }
}

/// A program in jq's spelling, which knows where its parts came from.
#[derive(Default)]
pub struct Code {
    pub text: String,
    /// Where each token starts here, and in the user's program.
    origins: Vec<(usize, usize)>,
}

impl Code {
    pub fn of(tokens: &[Token]) -> Code {
        let mut code = Code::default();
        code.append(tokens);
        code
    }

    fn append(&mut self, tokens: &[Token]) {
        for (index, token) in tokens.iter().enumerate() {
            // An added token must not run into the one after it.
            let is_apart = token.follows_space || (index > 0 && tokens[index - 1].offset == token.offset);
            self.text.extend(is_apart.then_some(' '));
            self.origins.push((self.text.len(), token.offset));
            self.text += &token.text;
            if let Some(inner) = &token.inner {
                self.append(inner);
                self.text.push(closing(&token.text));
            }
        }
    }

    /// The place in the user's program, unless `offset` is the end.
    pub fn origin(&self, offset: usize) -> Option<usize> {
        let token = self.origins.iter().rfind(|(start, _)| *start <= offset);
        token.filter(|_| offset < self.text.len()).map(|(_, origin)| *origin)
    }
}
