//! Takes secrets out of what is logged, stored and shown.

use rowlift_core::Error;

const MASK: &str = "***";
/// Shorter values would mask ordinary words and numbers.
const MIN_LENGTH: usize = 4;
const TELLING_WORDS: [&str; 10] =
    ["password", "passwd", "pwd", "secret", "token", "credential", "signature", "key", "authorization", "cookie"];

/// Whether a variable, parameter or option of this name holds a secret.
fn is_telling(name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    let fits = |word: &str| match word {
        "key" => ["_key", "apikey"].iter().any(|ending| name.ends_with(ending)),
        "pwd" => name.ends_with("_pwd"),
        _ => name.contains(word),
    };
    TELLING_WORDS.into_iter().any(fits) || name.ends_with("_pass") || name == "pass"
}

/// The passwords of URLs, the queries of those on the web, and the values of options such as `password=`.
fn embedded_in(text: &str) -> Vec<&str> {
    let of_urls = text.split("://").skip(1).filter_map(|rest| {
        let (login, _) = rest.split(char::is_whitespace).next()?.rsplit_once('@')?;
        Some(login.split_once(':')?.1)
    });
    let of_options = text.match_indices('=').filter_map(|(at, _)| {
        let name = text[..at].rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
        let value = &text[at + 1..];
        let value = match value.strip_prefix('{') {
            Some(braced) => braced.split('}').next(),
            None => value.trim_start_matches(['\'', '"']).split([' ', '\n', '&', ';', '\'', '"']).next(),
        };
        value.filter(|_| is_telling(name) || ["pwd", "sig"].contains(&&*name.to_lowercase()))
    });
    let of_queries = text.match_indices("://").filter_map(|(at, _)| {
        let scheme = text[..at].rsplit(|c: char| !c.is_ascii_alphabetic()).next()?.to_lowercase();
        let (_, query) = text[at..].split([' ', '\n', '\'', '"']).next()?.split_once('?')?;
        // After a `~` comes the hash that stands for a query.
        (["http", "https"].contains(&&*scheme) && !query.starts_with('~')).then_some(query)
    });
    of_urls.chain(of_options).chain(of_queries).filter(|secret| !secret.is_empty()).collect()
}

pub fn is_secret(name: &str, value: &str) -> bool {
    is_telling(name) || !embedded_in(value).is_empty()
}

/// A parameter as it may be stored and shown.
pub fn masked(name: &str, value: &str) -> String {
    if is_telling(name) { MASK.into() } else { Secrets(Vec::new()).hide(value) }
}

/// An endpoint without its login, options and attributes.
pub fn bare_endpoint(text: &str) -> String {
    let table =
        text.rsplit_once('#').map(|(_, table)| table).filter(|table| !table.contains(['@', ';', '}', '=', '&']));
    let address = match text.split_once("://") {
        _ if text.to_lowercase().starts_with("odbc:") => "odbc:…".into(),
        Some((scheme, rest)) => {
            let place = rest.rsplit('@').next().unwrap_or_default().split(['?', '#']).next().unwrap_or_default();
            // An @ may also be in the query, whose rest is then no host.
            let is_in_query = rest.split_once('?').is_some_and(|(_, query)| query.contains('@'));
            format!("{scheme}://{}", if is_in_query { "…" } else { place })
        }
        None => return text.into(),
    };
    table.map_or(address.clone(), |table| format!("{address}#{table}"))
}

#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Knows those of the environment.
    pub fn new() -> Self {
        let mut secrets = Self(Vec::new());
        std::env::vars_os().for_each(|(name, value)| secrets.learn(&name.to_string_lossy(), &value.to_string_lossy()));
        secrets
    }

    pub fn learn(&mut self, name: &str, value: &str) {
        let found = embedded_in(value).into_iter().chain(is_telling(name).then_some(value));
        // Output is masked line by line.
        let lines =
            found.flat_map(str::lines).filter(|line| line.len() >= MIN_LENGTH && !["true", "false"].contains(line));
        self.0.extend(lines.map(String::from));
        // One may be part of another.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    pub fn hide(&self, text: &str) -> String {
        let mut hidden = self.0.iter().fold(text.to_string(), |text, secret| text.replace(secret, MASK));
        let mut places: Vec<_> = embedded_in(&hidden)
            .iter()
            .map(|secret| (secret.as_ptr().addr() - hidden.as_ptr().addr(), secret.len()))
            .collect();
        places.sort_unstable();
        // One may lie within another.
        places.dedup_by(|(start, length), (first, reach)| {
            let overlaps = *start <= *first + *reach;
            *reach = if overlaps { (*start + *length - *first).max(*reach) } else { *reach };
            overlaps
        });
        for (start, length) in places.into_iter().rev() {
            hidden.replace_range(start..start + length, MASK);
        }
        hidden
    }

    pub fn hide_in(&self, error: Error) -> Error {
        let hidden = Error::of(error.kind(), self.hide(error.message()));
        error.suggested_fix().map(|fix| self.hide(fix)).into_iter().fold(hidden, Error::fix)
    }
}
