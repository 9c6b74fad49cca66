//! The escaping that PostgreSQL's text `COPY` and MySQL's `LOAD DATA` share.

#[inline(always)]
fn is_special(byte: u8) -> bool {
    (byte == b'\\') | (byte == b'\t') | (byte == b'\n') | (byte == b'\r')
}

pub fn needs_escaping(text: &[u8]) -> bool {
    text.iter().fold(false, |found, &byte| found | is_special(byte))
}

pub fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    for block in text.chunks(32) {
        if !needs_escaping(block) {
            out.extend_from_slice(block);
            continue;
        }
        for &byte in block {
            match byte {
                b'\\' => out.extend_from_slice(b"\\\\"),
                b'\t' => out.extend_from_slice(b"\\t"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                _ => out.push(byte),
            }
        }
    }
}
