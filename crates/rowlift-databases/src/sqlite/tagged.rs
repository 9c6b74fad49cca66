//! SQLite's values, each with its storage class, packed end to end. This is the connector's native format.

use rusqlite::types::ValueRef;

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

/// A tag and a word, which for text and blobs is the length of what follows.
#[inline(always)]
pub fn write(value: ValueRef, out: &mut Vec<u8>) {
    let (tag, word, bytes): (_, _, &[u8]) = match value {
        ValueRef::Null => (NULL, 0, &[]),
        ValueRef::Integer(number) => (INTEGER, number as u64, &[]),
        ValueRef::Real(number) => (REAL, number.to_bits(), &[]),
        ValueRef::Text(bytes) => (TEXT, bytes.len() as u64, bytes),
        ValueRef::Blob(bytes) => (BLOB, bytes.len() as u64, bytes),
    };
    let mut head = [tag; 9];
    head[1..].copy_from_slice(&word.to_le_bytes());
    out.extend_from_slice(&head);
    if !bytes.is_empty() {
        out.extend_from_slice(bytes);
    }
}

#[inline(always)]
pub fn values(mut data: &[u8]) -> impl Iterator<Item = ValueRef<'_>> {
    std::iter::from_fn(move || {
        let (&[tag, ref word @ ..], rest) = data.split_first_chunk::<9>()?;
        let word = u64::from_le_bytes(*word);
        let (bytes, rest) = rest.split_at_checked(if tag >= TEXT { word as usize } else { 0 })?;
        data = rest;
        Some(match tag {
            INTEGER => ValueRef::Integer(word as i64),
            REAL => ValueRef::Real(f64::from_bits(word)),
            TEXT => ValueRef::Text(bytes),
            BLOB => ValueRef::Blob(bytes),
            _ => ValueRef::Null,
        })
    })
}
