//! Batches as the lines of a `LOAD DATA`, or as the values of an `INSERT` where the server takes no files.

use std::ops::Range;

use rowlift_core::values::number::write_float;
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Speller, Texts, Values};
use rowlift_core::{Batch, Column, Type};

use super::types;
use crate::dialect::Dialect;
use crate::session::BulkLoad;
use crate::tab_separated::{needs_escaping, write_escaped};

/// The SQL that makes a column's value from its text, where the server would misread the text itself.
fn expression(column: &Column) -> Option<(&'static str, &'static str)> {
    match types::family(column) {
        _ if column.ty == Type::Binary => Some(("UNHEX(", ")")),
        // As text, the year 0 would mean 2000.
        "bit" | "year" => Some(("CAST(", " AS UNSIGNED)")),
        _ => None,
    }
}

pub fn load_statement(dialect: &dyn Dialect, load: &BulkLoad) -> String {
    let (mut fields, mut assignments) = (Vec::new(), Vec::new());
    for (position, column) in load.columns.iter().enumerate() {
        match expression(column) {
            Some((before, after)) => {
                fields.push(format!("@v{position}"));
                assignments.push(format!("{} = {before}@v{position}{after}", dialect.quote(&column.name)));
            }
            None => fields.push(dialect.quote(&column.name)),
        }
    }
    let set = if assignments.is_empty() { String::new() } else { format!(" SET {}", assignments.join(", ")) };
    format!(
        "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET utf8mb4 ({}){set}",
        load.table,
        fields.join(", ")
    )
}

pub struct Encoder<'a>(Vec<(Speller<'a>, Form<'a>, &'a Column)>);

enum Form<'a> {
    Plain,
    Escaped(Texts<'a>),
    Hex(Texts<'a>),
    Boolean(&'a arrow_buffer::BooleanBuffer),
    /// The server reads a double and narrows it, so it is given the float's exact value.
    Float(&'a [f32]),
}

impl<'a> Encoder<'a> {
    pub fn new(batch: &'a Batch, columns: &'a [Column]) -> Self {
        let encoder = |(array, column): (&'a arrow_array::ArrayRef, &'a Column)| {
            let speller = Speller::new(array, &column.ty, Notation::BARE);
            let form = match speller.cells.values {
                Values::Bytes(blobs) if column.ty == Type::Binary => Form::Hex(blobs),
                Values::Bytes(texts) if needs_escaping(texts.all()) => Form::Escaped(texts),
                Values::Boolean(values) => Form::Boolean(values),
                Values::Float32(values) => Form::Float(values),
                _ => Form::Plain,
            };
            (speller, form, column)
        };
        Self(batch.columns.iter().zip(columns).map(encoder).collect())
    }

    #[inline(always)]
    fn write_cell(speller: &Speller, form: &Form, row: usize, out: &mut Vec<u8>) {
        match form {
            Form::Plain => speller.write(row, out),
            Form::Escaped(texts) => write_escaped(texts.get(row), out),
            Form::Hex(blobs) => Speller::write_hex(blobs.get(row), out),
            Form::Boolean(values) => out.push(b'0' + values.value(row) as u8),
            Form::Float(values) => write_float(f64::from(values[row]), out),
        }
    }

    pub fn write_lines(&self, rows: usize, out: &mut Vec<u8>) {
        for row in 0..rows {
            for (speller, form, _) in &self.0 {
                if speller.cells.is_null(row) {
                    out.extend_from_slice(b"\\N");
                } else {
                    Self::write_cell(speller, form, row, out);
                }
                out.push(b'\t');
            }
            out.last_mut().into_iter().for_each(|last| *last = b'\n');
        }
    }

    /// Writes at least one row, and more while `out` stays within `max_bytes`. Returns the first row not written.
    pub fn write_values(&self, rows: Range<usize>, max_bytes: usize, out: &mut Vec<u8>) -> usize {
        let expressions: Vec<_> = self.0.iter().map(|(_, _, column)| expression(column).unwrap_or_default()).collect();
        let mut cell = Vec::new();
        for row in rows.clone() {
            let start = out.len();
            out.extend_from_slice(if row == rows.start { b"(" } else { b",(" });
            for ((speller, form, _), (before, after)) in self.0.iter().zip(&expressions) {
                if speller.cells.is_null(row) {
                    out.extend_from_slice(b"NULL,");
                    continue;
                }
                // A literal takes the same escapes as a line does, and one more for its quote.
                cell.clear();
                Self::write_cell(speller, form, row, &mut cell);
                out.extend(before.bytes().chain([b'\'']));
                for (index, piece) in cell.split(|&byte| byte == b'\'').enumerate() {
                    out.extend_from_slice(if index > 0 { b"''" } else { b"" });
                    out.extend_from_slice(piece);
                }
                out.extend([b'\''].into_iter().chain(after.bytes()).chain([b',']));
            }
            out.last_mut().into_iter().for_each(|last| *last = b')');
            if out.len() > max_bytes && row > rows.start {
                out.truncate(start);
                return row;
            }
        }
        rows.end
    }
}

/// Appends a row's values as a prepared statement takes them: which are NULL, their types, and the others.
pub fn parameters<'b>(batch: &'b Batch, columns: &'b [Column]) -> impl Fn(usize, &mut Vec<u8>) + 'b {
    use mysql_common::constants::ColumnType::{
        MYSQL_TYPE_DOUBLE, MYSQL_TYPE_LONGLONG, MYSQL_TYPE_NEWDECIMAL, MYSQL_TYPE_VAR_STRING,
    };
    use mysql_common::io::BufMutExt;
    let spellers: Vec<_> = batch
        .columns
        .iter()
        .zip(columns)
        .map(|(array, column)| Speller::new(array, &column.ty, Notation::BARE))
        .collect();
    move |row, out| {
        let is_null = |speller: &Speller| u8::from(speller.cells.is_null(row));
        out.extend(
            spellers.chunks(8).map(|eight| eight.iter().rev().fold(0, |bits, speller| bits << 1 | is_null(speller))),
        );
        out.push(1);
        out.extend(columns.iter().flat_map(|column| match column.ty {
            Type::Boolean | Type::INT64 => [MYSQL_TYPE_LONGLONG as u8, 0],
            Type::Float64 => [MYSQL_TYPE_DOUBLE as u8, 0],
            Type::Numeric => [MYSQL_TYPE_NEWDECIMAL as u8, 0],
            _ => [MYSQL_TYPE_VAR_STRING as u8, 0],
        }));
        for (speller, column) in spellers.iter().zip(columns).filter(|(speller, _)| !speller.cells.is_null(row)) {
            match speller.cells.values {
                Values::Boolean(values) => out.extend(i64::from(values.value(row)).to_le_bytes()),
                Values::Int64(values) if column.ty == Type::INT64 => out.extend(values[row].to_le_bytes()),
                Values::Float64(values) => out.extend(values[row].to_le_bytes()),
                _ => out.put_lenenc_str(speller.to_text(row).unwrap_or_default().as_bytes()),
            }
        }
    }
}
