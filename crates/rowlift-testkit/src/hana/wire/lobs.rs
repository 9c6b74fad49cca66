//! LOBs that travel in chunks.

use std::collections::HashMap;

use super::message::{Function, Reader, Reply, part};
use crate::hana::error::{Code, Result};
use crate::hana::value::{Kind, Value, text};

const IS_NULL: u8 = 1;
const DATA_INCLUDED: u8 = 2;
pub const LAST_DATA: u8 = 4;

/// How many characters or bytes of a LOB come with its row.
const FIRST_CHUNK: usize = 1024;

/// The LOBs of results that the client has yet to read to their ends.
#[derive(Default)]
pub struct Downloads {
    lobs: HashMap<u64, Download>,
    last_locator: u64,
    /// The bytes of all LOBs ever offered.
    pub volume: usize,
}

struct Download {
    cursor: u64,
    kind: Kind,
    content: Vec<u8>,
    /// Where the latest chunk ended, as the client counts and in bytes.
    bookmark: (usize, usize),
}

/// The bytes in the first `count` units: an NCLOB is counted in UTF-16 units, the others in bytes.
fn span(kind: Kind, content: &[u8], count: usize) -> usize {
    if kind == Kind::NClob { text::offset_after(content, count) } else { count.min(content.len()) }
}

impl Downloads {
    /// Writes a LOB's cell, and keeps the LOB if the cell cannot hold it.
    pub fn offer(&mut self, buffer: &mut Vec<u8>, cursor: u64, kind: Kind, value: Value<'_>) {
        buffer.push(match kind {
            Kind::Blob => 1,
            Kind::Clob => 2,
            _ => 3,
        });
        let (Value::Text(content) | Value::Binary(content)) = value else { return buffer.push(IS_NULL) };
        let sent = span(kind, &content, FIRST_CHUNK);
        let length = if kind == Kind::NClob { text::unit_count(&content) } else { content.len() };
        self.last_locator += 1;
        buffer.extend([if sent == content.len() { DATA_INCLUDED | LAST_DATA } else { DATA_INCLUDED }, 0, 0]);
        buffer.extend([length as u64, content.len() as u64, self.last_locator].map(u64::to_le_bytes).as_flattened());
        buffer.extend((sent as u32).to_le_bytes());
        buffer.extend_from_slice(&content[..sent]);
        if sent < content.len() {
            self.volume += content.len();
            self.lobs
                .insert(self.last_locator, Download { cursor, kind, content: content.into_owned(), bookmark: (0, 0) });
        }
    }

    pub fn read(&mut self, mut request: Reader<'_>) -> Result<Reply> {
        let (locator, skipped, wanted) = (request.u64()?, request.u64()?.saturating_sub(1) as usize, request.size()?);
        let lob = self.lobs.get_mut(&locator).ok_or_else(|| Code::INVALID_ARGUMENT.error("invalid LOB locator"))?;
        let (units, bytes) = if lob.bookmark.0 <= skipped { lob.bookmark } else { (0, 0) };
        let start = bytes + span(lob.kind, &lob.content[bytes..], skipped - units);
        let end = start + span(lob.kind, &lob.content[start..], wanted);
        lob.bookmark = (skipped.saturating_add(wanted), end);
        let is_last = end == lob.content.len();
        let options = if is_last { DATA_INCLUDED | LAST_DATA } else { DATA_INCLUDED };
        let length = ((end - start) as u32).to_le_bytes();
        let content = [&locator.to_le_bytes()[..], &[options], &length, &[0; 3], &lob.content[start..end]].concat();
        if is_last {
            self.lobs.remove(&locator);
        }
        Ok(Reply::new(Function::ReadLob).with(part::READ_LOB_REPLY, 1, &content))
    }

    pub fn has_any_of(&self, cursor: u64) -> bool {
        self.lobs.values().any(|lob| lob.cursor == cursor)
    }

    pub fn forget(&mut self, cursor: u64) {
        self.lobs.retain(|_, lob| lob.cursor != cursor);
    }
}

/// A row of parameters whose statement runs once its LOBs have arrived. A LOB's locator is its position plus one.
pub struct Upload {
    pub sql: String,
    pub autocommit: bool,
    pub row: Vec<Value<'static>>,
    pub unfinished: Vec<usize>,
}

impl Upload {
    pub fn receive(&mut self, chunk_count: usize, mut request: Reader<'_>) -> Result<()> {
        for _ in 0..chunk_count {
            let (locator, options, _offset, length) =
                (request.u64()?, request.byte()?, request.u64()?, request.size()?);
            let position = self.unfinished.iter().find(|position| **position as u64 + 1 == locator).copied();
            let Some(Value::Text(content) | Value::Binary(content)) = position.map(|position| &mut self.row[position])
            else {
                return Code::INVALID_ARGUMENT.fail("invalid LOB locator");
            };
            content.to_mut().extend_from_slice(request.take(length)?);
            self.unfinished.retain(|other| Some(*other) != position || options & LAST_DATA == 0);
        }
        Ok(())
    }

    /// Adds the locators that await more.
    pub fn ask_for_more(&self, reply: Reply) -> Reply {
        let locators: Vec<u8> =
            self.unfinished.iter().flat_map(|position| (*position as u64 + 1).to_le_bytes()).collect();
        reply.with(part::WRITE_LOB_REPLY, self.unfinished.len(), &locators)
    }
}
