//! The escaping that PostgreSQL's text `COPY` and MySQL's `LOAD DATA` share.

use rowlift_core::values::{any_byte, append_escaped, append_start};

#[inline(always)]
fn is_special(byte: u8) -> bool {
    (byte == b'\\') | (byte == b'\t') | (byte == b'\n') | (byte == b'\r')
}

pub fn needs_escaping(text: &[u8]) -> bool {
    any_byte(text, is_special)
}

pub fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let letter = |byte| match byte {
        b'\t' => b't',
        b'\n' => b'n',
        b'\r' => b'r',
        _ => byte,
    };
    append_escaped(text, is_special, |byte, out| append_start(&[b'\\', letter(byte)], 2, out), out);
}
