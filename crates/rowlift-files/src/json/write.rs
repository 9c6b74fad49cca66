use rowlift_core::values::append_start;
use rowlift_core::values::json::{JsonSpeller, write_string};
use rowlift_core::{Batch, Column};

use crate::write::text::RowEncoding;

/// One object on each line, alone or inside an array.
pub struct JsonEncoding {
    columns: Vec<Column>,
    keys: Vec<Key>,
    in_array: bool,
}

/// What precedes a value, such as `,"name":`.
struct Key {
    text: Vec<u8>,
    /// The same in a fixed block, if it fits one.
    short: Option<[u8; 32]>,
}

impl JsonEncoding {
    pub fn lines(columns: &[Column]) -> Self {
        let key = |(index, column): (usize, &Column)| {
            let mut text = vec![if index == 0 { b'{' } else { b',' }];
            write_string(column.name.as_bytes(), &mut text);
            text.push(b':');
            let short = (text.len() <= 32).then(|| std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)));
            Key { text, short }
        };
        Self { columns: columns.to_vec(), keys: columns.iter().enumerate().map(key).collect(), in_array: false }
    }

    pub fn array(columns: &[Column]) -> Self {
        Self { in_array: true, ..Self::lines(columns) }
    }
}

pub fn write_json_lines(columns: &[Column], batch: &Batch, out: &mut Vec<u8>) {
    JsonEncoding::lines(columns).write_rows(batch, out);
}

impl RowEncoding for JsonEncoding {
    fn write_rows(&self, batch: &Batch, out: &mut Vec<u8>) {
        let spellers =
            batch.columns.iter().zip(&self.columns).map(|(array, column)| JsonSpeller::new(array, &column.ty));
        let spellers: Vec<_> = spellers.collect();
        for row in 0..batch.rows {
            if self.in_array {
                out.extend_from_slice(if row == 0 { b"\n" } else { b",\n" });
            }
            out.extend(spellers.is_empty().then_some(b'{'));
            for (key, speller) in self.keys.iter().zip(&spellers) {
                match key.short {
                    Some(ref block) => append_start(block, key.text.len(), out),
                    None => out.extend_from_slice(&key.text),
                }
                speller.write(row, out);
            }
            out.push(b'}');
            out.extend((!self.in_array).then_some(b'\n'));
        }
    }

    fn header(&self) -> Vec<u8> {
        if self.in_array { b"[".into() } else { Vec::new() }
    }

    fn joint(&self) -> &'static [u8] {
        if self.in_array { b"," } else { b"" }
    }

    fn footer(&self) -> &'static [u8] {
        if self.in_array { b"\n]\n" } else { b"" }
    }
}
