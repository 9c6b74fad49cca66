//! How a file arranges its JSON values, and where they end.

use std::sync::Arc;

use rowlift_core::Result;

use crate::Format;
use crate::read::blocks::{Blocks, Boundaries};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrangement {
    /// One value on each line, so that a broken line spoils only itself.
    Lines,
    /// Values end to end, each over any number of lines.
    Sequence,
    /// The elements of one array.
    Array,
}

pub struct Layout {
    pub arrangement: Arrangement,
    pub label: Arc<str>,
}

impl Layout {
    /// Looks at the first value, and reads past the bracket of an array.
    pub fn detect(blocks: &mut Blocks, format: Format, label: Arc<str>) -> Result<Layout> {
        let (head, _) = blocks.peek(1 << 20)?;
        let text = head.trim_ascii_start();
        let (first_line, rest) = text.split_at(memchr::memchr(b'\n', text).unwrap_or(text.len()));
        let mut depth = 0;
        walk(first_line, |_, _, after| depth = after);
        // A broken first line is followed by a row, and a value over many lines by an indented key.
        let first_line_is_whole = depth == 0 || rest.is_empty() || rest.starts_with(b"\n{");
        let arrangement = match text.first() {
            _ if format == Format::Yaml => Arrangement::Sequence,
            Some(b'[') if depth != 0 || rest.trim_ascii().is_empty() => Arrangement::Array,
            _ if format == Format::JsonLines && first_line_is_whole => Arrangement::Lines,
            _ => Arrangement::Sequence,
        };
        if arrangement == Arrangement::Array {
            let bracket = head.len() - text.len();
            blocks.skip(bracket + 1, b'\n');
        }
        Ok(Layout { arrangement, label })
    }
}

impl Boundaries for Layout {
    fn last_boundary(&self, text: &[u8]) -> Option<usize> {
        let ends: &[u8] = match self.arrangement {
            Arrangement::Lines => return memchr::memrchr2(b'\n', b'\r', text).map(|end| end + 1),
            Arrangement::Sequence => b"\n}]",
            Arrangement::Array => b",",
        };
        let mut boundary = None;
        walk(text, |position, byte, depth| {
            if depth == 0 && ends.contains(&byte) {
                boundary = Some(position + 1);
            }
        });
        boundary
    }
}

/// The end of the last whole value in `text`, which starts at a value.
pub fn last_document_end(text: &[u8]) -> Option<usize> {
    // Within a value a comma would stand between these, so only what follows them needs walking through.
    let sure = memchr::memmem::rfind(text, b"}\n{").map(|position| position + 2);
    let (start, layout) = (sure.unwrap_or(0), Layout { arrangement: Arrangement::Sequence, label: "".into() });
    layout.last_boundary(&text[start..]).map(|end| start + end).or(sure)
}

/// Visits each bracket, comma and line end outside strings, with the depth after it.
fn walk(text: &[u8], mut visit: impl FnMut(usize, u8, isize)) {
    let (mut position, mut depth) = (0, 0);
    while let Some(&byte) = text.get(position) {
        match byte {
            b'"' => loop {
                position += 1;
                match text.get(position) {
                    Some(b'\\') => position += 1,
                    Some(b'"') | None => break,
                    _ => {}
                }
            },
            b'{' | b'[' | b'}' | b']' | b',' | b'\n' => {
                depth += matches!(byte, b'{' | b'[') as isize - matches!(byte, b'}' | b']') as isize;
                visit(position, byte, depth);
            }
            _ => {}
        }
        position += 1;
    }
}
