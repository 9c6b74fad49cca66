//! Text that the log holds in another form: in a character set, or as the number of a label.
//!
//! The server says what each character is in UTF-8, since its tables differ a little from everyone else's.

use std::collections::HashMap;
use std::io::Write;

use rowlift_core::Result;
use rowlift_core::change_log::needs_reload;

use super::cell::big;
use super::server::Asker;
use super::stream::malformed;
use super::tables::Followed;
use crate::dialect::Dialect;
use crate::mysql::dialect::MySql;
use crate::statement::{Piece, pieces};

/// Only for quoting, in which the servers agree.
static DIALECT: MySql = MySql { is_mariadb: false, collations: Vec::new() };

pub struct Spelling {
    pub asker: Asker,
    pub zero_dates_as_null: bool,
    charsets: Vec<Charset>,
    labels: Vec<Labels>,
}

struct Charset {
    name: String,
    /// The length of the character that starts some bytes.
    length: fn(&[u8]) -> usize,
    keeps_ascii: bool,
    /// The characters so far, by their bytes as a number.
    known: HashMap<u32, Box<[u8]>>,
}

struct Labels {
    /// Nothing for one that must be looked up in the table.
    texts: Vec<Option<String>>,
    column: String,
    table: String,
}

fn length_rule(charset: &str) -> fn(&[u8]) -> usize {
    match charset {
        "ucs2" => |_| 2,
        "utf32" => |_| 4,
        "utf16" => |bytes| if let [0xD8..=0xDB, ..] = bytes { 4 } else { 2 },
        "utf16le" => |bytes| if let [_, 0xD8..=0xDB, ..] = bytes { 4 } else { 2 },
        "sjis" | "cp932" => |bytes| if let [0x81..=0x9F | 0xE0..=0xFC, ..] = bytes { 2 } else { 1 },
        "big5" | "euckr" | "gb2312" | "gbk" => |bytes| if let [0x81..=0xFF, ..] = bytes { 2 } else { 1 },
        "ujis" | "eucjpms" => |bytes| match bytes {
            [0x8F, ..] => 3,
            [0x80..=0xFF, ..] => 2,
            _ => 1,
        },
        "gb18030" => |bytes| match bytes {
            [0x81..=0xFF, b'0'..=b'9', ..] => 4,
            [0x81..=0xFF, ..] => 2,
            _ => 1,
        },
        _ => |_| 1,
    }
}

impl Charset {
    fn characters<'b>(&self, mut bytes: &'b [u8]) -> impl Iterator<Item = &'b [u8]> + use<'b> {
        let length = self.length;
        std::iter::from_fn(move || bytes.split_off(..length(bytes).min(bytes.len())).filter(|next| !next.is_empty()))
    }

    fn learn(&mut self, bytes: &[u8], asker: &mut Asker) -> Result<()> {
        let mut unknown: Vec<_> = self.characters(bytes).filter(|one| !self.known.contains_key(&code(one))).collect();
        unknown.sort_unstable();
        unknown.dedup();
        for some in unknown.chunks(1000) {
            let convert =
                |one| format!("hex(CONVERT(CONVERT(x'{}' USING {}) USING utf8mb4))", hex::encode(one), self.name);
            let sql = format!("SELECT {}", some.iter().map(convert).collect::<Vec<_>>().join(", "));
            for (one, text) in some.iter().zip(asker.session()?.client.query(&sql)?.into_iter().flatten()) {
                let text = text.and_then(|digits| hex::decode(digits).ok()).unwrap_or(b"?".into());
                self.known.insert(code(one), text.into());
            }
        }
        Ok(())
    }
}

fn code(character: &[u8]) -> u32 {
    big(character) as u32
}

impl Spelling {
    pub fn new(asker: Asker, zero_dates_as_null: bool) -> Self {
        Self { asker, zero_dates_as_null, charsets: Vec::new(), labels: Vec::new() }
    }

    /// The number by which a character set goes.
    pub fn charset(&mut self, name: &str) -> Result<usize> {
        if let Some(number) = self.charsets.iter().position(|charset| charset.name == name) {
            return Ok(number);
        }
        let mut charset =
            Charset { name: name.into(), length: length_rule(name), keeps_ascii: false, known: HashMap::new() };
        if (charset.length)(b"a") == 1 {
            charset.learn(&(0..128).collect::<Vec<u8>>(), &mut self.asker)?;
            charset.keeps_ascii = charset.known.iter().all(|(&code, text)| **text == [code as u8]);
        }
        self.charsets.push(charset);
        Ok(self.charsets.len() - 1)
    }

    pub fn decode(&mut self, charset: usize, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let charset = &mut self.charsets[charset];
        if charset.keeps_ascii && bytes.is_ascii() {
            out.extend_from_slice(bytes);
            return Ok(());
        }
        for character in charset.characters(bytes) {
            if charset.keeps_ascii && character[0].is_ascii() {
                out.push(character[0]);
            } else if let Some(text) = charset.known.get(&code(character)) {
                out.extend_from_slice(text);
            } else {
                charset.learn(bytes, &mut self.asker)?;
                out.extend_from_slice(charset.known.get(&code(character)).ok_or_else(malformed)?);
            }
        }
        Ok(())
    }

    /// The number by which the labels of an enum or set go.
    pub fn labels_of(&mut self, table: &Followed, position: usize) -> usize {
        let column = &table.table.columns[position];
        // The catalog shows a character beyond U+FFFF as a question mark.
        let is_wide =
            ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"].contains(&&*table.columns[position].charset);
        let label = |(piece, text): (Piece, &str)| {
            let text = matches!(piece, Piece::Quoted(_)).then(|| unescaped(&text[1..text.len() - 1]))?;
            Some(Some(text).filter(|text| !(is_wide && text.contains('?'))))
        };
        let texts = pieces(&column.type_name(), DIALECT.lexicon()).filter_map(label).collect();
        self.labels.push(Labels { texts, column: DIALECT.quote(&column.name), table: table.quoted.clone() });
        self.labels.len() - 1
    }

    /// Labels count from 1, and 0 is the empty text that the server stores for a wrong one.
    pub fn write_choice(&mut self, labels: usize, number: u64, out: &mut Vec<u8>) -> Result<()> {
        let Some(label) = (number as usize).checked_sub(1) else { return Ok(()) };
        self.write_label(labels, label, out, |column| (column.into(), format!("{column} + 0 = {number}")))
    }

    pub fn write_members(&mut self, labels: usize, bits: u64, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        for label in (0..64).filter(|label| bits >> label & 1 == 1) {
            out.extend((out.len() > start).then_some(b','));
            self.write_label(labels, label, out, |column| {
                let up_to_it =
                    format!("SUBSTRING_INDEX({column}, ',', BIT_COUNT({column} & {}))", u64::MAX >> (63 - label));
                (format!("SUBSTRING_INDEX({up_to_it}, ',', -1)"), format!("{column} & {} <> 0", 1u64 << label))
            })?;
        }
        Ok(())
    }

    /// `search` gives the SQL for the label, and for the rows that have it.
    fn write_label(
        &mut self,
        labels: usize,
        label: usize,
        out: &mut Vec<u8>,
        search: impl FnOnce(&str) -> (String, String),
    ) -> Result<()> {
        let Labels { texts, column, table } = &mut self.labels[labels];
        let unknown = || needs_reload(format!("the catalog does not show a label of {column} in {table}"));
        let text = match texts.get_mut(label).ok_or_else(unknown)? {
            Some(text) => text,
            missing => {
                let (value, condition) = search(column);
                let found = self.asker.first_row(&format!("SELECT {value} FROM {table} WHERE {condition} LIMIT 1"))?;
                missing.insert(found.map(|[text]| text).ok_or_else(unknown)?)
            }
        };
        out.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

fn unescaped(literal: &str) -> String {
    let (mut text, mut chars) = (String::new(), literal.chars());
    while let Some(next) = chars.next() {
        text.extend(if next == '\\' || next == '\'' {
            chars.next().map(|escaped| "0nr".find(escaped).map_or(escaped, |known| ['\0', '\n', '\r'][known]))
        } else {
            Some(next)
        });
    }
    text
}

/// Unlike the standard, MariaDB shortens a single zero too, and spells the end of `::1.2.3.4` with points.
pub fn write_inet6(bytes: [u8; 16], out: &mut Vec<u8>) {
    let words = std::net::Ipv6Addr::from(bytes).segments();
    let zeros = |start: usize| words[start..].iter().take_while(|&&word| word == 0).count();
    let (start, length) = (0..8).rev().map(|start| (start, zeros(start))).max_by_key(|run| run.1).unwrap_or_default();
    let spelled = |words: &[u16]| words.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(":");
    let end = std::net::Ipv4Addr::new(bytes[12], bytes[13], bytes[14], bytes[15]);
    match (start, length, words[5]) {
        (0, 6, _) => write!(out, "::{end}"),
        (0, 5, 0xFFFF) => write!(out, "::ffff:{end}"),
        (_, 0, _) => write!(out, "{}", spelled(&words)),
        _ => write!(out, "{}::{}", spelled(&words[..start]), spelled(&words[start + length..])),
    }
    .ok();
}
