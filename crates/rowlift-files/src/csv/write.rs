use rowlift_core::values::time::Notation;
use rowlift_core::values::{Speller, Texts, any_byte, append_escaped, append_start};
use rowlift_core::{Batch, Column};

use super::null_rows;
use crate::FileOptions;
use crate::write::text::RowEncoding;

pub struct CsvEncoding {
    columns: Vec<Column>,
    delimiter: u8,
    has_crlf: bool,
    with_header: bool,
    null: Vec<u8>,
    keeps_empty_rows: bool,
}

impl CsvEncoding {
    pub fn new(columns: &[Column], delimiter: u8, has_crlf: bool, options: &FileOptions) -> Self {
        let null = options.null.clone().unwrap_or_default().into_bytes();
        Self {
            columns: columns.to_vec(),
            delimiter,
            has_crlf,
            with_header: !options.no_header,
            null,
            keeps_empty_rows: options.keep_empty_rows,
        }
    }

    fn line_end(&self) -> &'static [u8] {
        if self.has_crlf { b"\r\n" } else { b"\n" }
    }

    /// With one column, a reader that detects the separator could take any of them for it.
    fn has_special(&self, text: &[u8], any_separator: bool) -> bool {
        let is_special = |byte: u8| (byte == self.delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        any_byte(text, is_special) || (any_separator && text.iter().any(|byte| b",;\t|".contains(byte)))
    }

    #[inline]
    fn write_text(&self, text: &[u8], may_be_special: bool, out: &mut Vec<u8>) {
        // Quotes keep empty text apart from NULL, and a leading space apart from padding.
        let is_bare = text.first().is_some_and(|&first| first > b' ')
            && !text.starts_with("\u{feff}".as_bytes())
            && text != self.null;
        if is_bare && !(may_be_special && self.has_special(text, self.columns.len() == 1)) {
            out.extend_from_slice(text);
        } else {
            write_quoted(text, out);
        }
    }
}

pub fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    append_escaped(text, |byte| byte == b'"', |_, out| append_start(b"\"\"", 2, out), out);
    out.push(b'"');
}

impl RowEncoding for CsvEncoding {
    fn header(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for column in self.columns.iter().filter(|_| self.with_header) {
            if self.has_special(column.name.as_bytes(), true) {
                write_quoted(column.name.as_bytes(), &mut out);
            } else {
                self.write_text(column.name.as_bytes(), false, &mut out);
            }
            out.push(self.delimiter);
        }
        if out.pop().is_some() {
            out.extend(self.line_end());
        }
        out
    }

    fn first_empty_row(&self, batch: &Batch) -> Option<usize> {
        if !self.null.trim_ascii().is_empty() || batch.columns.iter().any(|column| column.null_count() == 0) {
            return None;
        }
        let filled = batch.columns.iter().filter_map(|column| column.nulls()).map(|nulls| nulls.inner().clone());
        (!&filled.reduce(|a, b| &a | &b)?).set_indices().next()
    }

    fn header_for_empty_rows(&self) -> Option<Vec<u8>> {
        let header = self.header();
        let line = header.strip_suffix(self.line_end())?;
        if null_rows::is_marked(line, self.delimiter) {
            return Some(header);
        }
        Some([&null_rows::toggled(line, self.delimiter)?[..], self.line_end()].concat())
    }

    fn expects_empty_rows(&self) -> bool {
        self.keeps_empty_rows
    }

    fn write_rows(&self, batch: &Batch, out: &mut Vec<u8>) {
        let spellers = batch.columns.iter().zip(&self.columns).map(|(array, column)| {
            let speller = Speller::new(array, &column.ty, Notation::ISO);
            let special = |texts: Texts<'_>| self.has_special(texts.all(), self.columns.len() == 1);
            (speller, speller.texts().map(|texts| (texts, special(texts))))
        });
        let spellers: Vec<_> = spellers.collect();
        let header = self.header();
        let header_line = header.trim_ascii_end();
        let numbers_are_safe = b",;\t|".contains(&self.delimiter) && self.null.is_empty();
        for row in 0..batch.rows {
            let start = out.len();
            for (speller, texts) in &spellers {
                match texts {
                    _ if speller.cells.is_null(row) => self.null.iter().for_each(|&byte| out.push(byte)),
                    Some((texts, may_be_special)) => self.write_text(texts.get(row), *may_be_special, out),
                    None if numbers_are_safe => speller.write(row, out),
                    None => self.write_text(speller.to_text(row).unwrap_or_default().as_bytes(), true, out),
                }
                out.push(self.delimiter);
            }
            out.pop();
            // A reader would take this row for a repeated header, unless it is spelled otherwise.
            if spellers.len() > 1 && *header_line == out[start..] {
                out.truncate(start);
                self.columns.iter().for_each(|column| {
                    write_quoted(column.name.as_bytes(), out);
                    out.push(self.delimiter);
                });
                out.pop();
            }
            out.extend(self.has_crlf.then_some(b'\r'));
            out.push(b'\n');
        }
    }
}
