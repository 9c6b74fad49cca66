//! A row of NULLs is spelled like a spreadsheet's padding, or in one column like a stray blank line.
//!
//! Any other spelling would be text to other programs. So a file that has such rows says it in its header, in a way
//! that means nothing to them: the first name has quotes that it does not need, and the second has none.

/// Whether this header says that the empty rows below it are data.
pub fn is_marked(header: &[u8], delimiter: u8) -> bool {
    match split_quoted(header) {
        Some((_, [])) => true,
        Some((name, [after, next, ..])) => {
            *after == delimiter
                && !b"\" ".contains(next)
                && !name.iter().any(|byte| [delimiter, b'\n', b'\r'].contains(byte))
        }
        _ => false,
    }
}

/// The header with the mark if it has none, and without it if it has. Some headers cannot have it.
pub fn toggled(header: &[u8], delimiter: u8) -> Option<Vec<u8>> {
    if is_marked(header, delimiter) {
        return split_quoted(header).map(|(name, rest)| [name, rest].concat());
    }
    let (name, rest) = header.split_at(memchr::memchr(delimiter, header).unwrap_or(header.len()));
    Some([b"\"", name, b"\"", rest].concat()).filter(|marked| !name.is_empty() && is_marked(marked, delimiter))
}

fn split_quoted(header: &[u8]) -> Option<(&[u8], &[u8])> {
    let inner = header.strip_prefix(b"\"")?;
    let end = memchr::memchr(b'"', inner)?;
    Some((&inner[..end], &inner[end + 1..]))
}
