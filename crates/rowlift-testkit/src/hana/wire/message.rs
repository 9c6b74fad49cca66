//! Messages: a header, one segment, and that segment's parts.

use std::io::{self, Read, Write};

use crate::hana::error::{Code, Error, Result};
use crate::hana::value::text;

const MESSAGE_HEADER: usize = 32;
const SEGMENT_HEADER: usize = 24;
const COMPRESSED: u8 = 2;
const SMALLEST_COMPRESSED: usize = 10 * 1024;
/// HANA's own limit on a packet.
const LARGEST_MESSAGE: usize = 1 << 30;

pub mod request {
    pub const EXECUTE_DIRECT: u8 = 2;
    pub const PREPARE: u8 = 3;
    pub const EXECUTE: u8 = 13;
    pub const READ_LOB: u8 = 16;
    pub const WRITE_LOB: u8 = 17;
    pub const AUTHENTICATE: u8 = 65;
    pub const CONNECT: u8 = 66;
    pub const COMMIT: u8 = 67;
    pub const ROLLBACK: u8 = 68;
    pub const CLOSE_RESULT_SET: u8 = 69;
    pub const DROP_STATEMENT: u8 = 70;
    pub const FETCH_NEXT: u8 = 71;
    pub const DISCONNECT: u8 = 77;
    pub const DB_CONNECT_INFO: u8 = 82;
}

pub mod part {
    pub const COMMAND: u8 = 3;
    pub const RESULT_SET: u8 = 5;
    pub const ERROR: u8 = 6;
    pub const STATEMENT_ID: u8 = 10;
    pub const ROWS_AFFECTED: u8 = 12;
    pub const RESULT_SET_ID: u8 = 13;
    pub const READ_LOB_REQUEST: u8 = 17;
    pub const READ_LOB_REPLY: u8 = 18;
    pub const WRITE_LOB_REQUEST: u8 = 28;
    pub const WRITE_LOB_REPLY: u8 = 30;
    pub const PARAMETERS: u8 = 32;
    pub const AUTHENTICATION: u8 = 33;
    pub const CONNECT_OPTIONS: u8 = 42;
    pub const FETCH_SIZE: u8 = 45;
    pub const PARAMETER_METADATA: u8 = 47;
    pub const RESULT_SET_METADATA: u8 = 48;
    pub const CLIENT_INFO: u8 = 57;
    pub const DB_CONNECT_INFO: u8 = 67;
}

/// What a reply answers.
#[derive(Clone, Copy)]
pub enum Function {
    Nil = 0,
    Ddl = 1,
    Insert = 2,
    Update = 3,
    Delete = 4,
    Select = 5,
    Fetch = 10,
    Commit = 11,
    Rollback = 12,
    WriteLob = 15,
    ReadLob = 16,
    Disconnect = 18,
    CloseCursor = 19,
}

pub struct Request {
    pub kind: u8,
    pub autocommit: bool,
    pub options: u8,
    sequence: [u8; 4],
    part_count: u16,
    parts: Vec<u8>,
}

/// Reads little-endian numbers and strings off the front of a part.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| Code::PROTOCOL.error("a part ends too early"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn size(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Bytes after their length indicator, or `None` for NULL.
    #[inline]
    pub fn string(&mut self) -> Result<Option<&'a [u8]>> {
        let length = match self.byte()? {
            length @ ..=245 => length.into(),
            246 => self.u16()?.into(),
            247 => self.size()?,
            255 => return Ok(None),
            other => return Code::PROTOCOL.fail(format_args!("{other} is not a length indicator")),
        };
        self.take(length).map(Some)
    }
}

pub fn put_string(buffer: &mut Vec<u8>, bytes: &[u8]) {
    match bytes.len() {
        length @ ..=245 => buffer.push(length as u8),
        length @ ..=0x7FFF => buffer.extend([246, length as u8, (length >> 8) as u8]),
        length => buffer.extend([247].into_iter().chain((length as u32).to_le_bytes())),
    }
    buffer.extend_from_slice(bytes);
}

impl Request {
    pub fn read(stream: &mut impl Read) -> io::Result<Request> {
        let mut header = [0; MESSAGE_HEADER + SEGMENT_HEADER];
        stream.read_exact(&mut header)?;
        let parts_size = |at: usize| {
            let size =
                Reader(&header[at..]).size().ok().filter(|size| (SEGMENT_HEADER..=LARGEST_MESSAGE).contains(size));
            size.map(|size| size - SEGMENT_HEADER).ok_or(io::ErrorKind::InvalidData)
        };
        let mut parts = vec![0; parts_size(12)?];
        stream.read_exact(&mut parts)?;
        if header[22] & COMPRESSED != 0 {
            parts = lz4_flex::block::decompress(&parts, parts_size(24)?).map_err(io::Error::other)?;
        }
        let segment = &header[MESSAGE_HEADER..];
        Ok(Request {
            kind: segment[13],
            autocommit: segment[14] != 0,
            options: segment[15],
            sequence: [header[8], header[9], header[10], header[11]],
            part_count: u16::from_le_bytes([segment[8], segment[9]]),
            parts,
        })
    }

    /// The part's count of arguments, and its content.
    pub fn find(&self, kind: u8) -> Result<Option<(usize, Reader<'_>)>> {
        let mut reader = Reader(&self.parts);
        for _ in 0..self.part_count {
            let [found, _attributes] = reader.array()?;
            let (count, big_count, size, _capacity) = (reader.u16()?, reader.size()?, reader.size()?, reader.size()?);
            let content = Reader(reader.take(size)?);
            if found == kind {
                return Ok(Some((if count == u16::MAX { big_count } else { count.into() }, content)));
            }
            reader.take((size.next_multiple_of(8) - size).min(reader.0.len()))?;
        }
        Ok(None)
    }

    pub fn part(&self, kind: u8) -> Result<(usize, Reader<'_>)> {
        self.find(kind)?.ok_or_else(|| Code::PROTOCOL.error(format_args!("the request has no part of kind {kind}")))
    }
}

pub struct Reply {
    function: Function,
    is_error: bool,
    part_count: u16,
    parts: Vec<u8>,
}

impl Reply {
    pub fn new(function: Function) -> Reply {
        Reply { function, is_error: false, part_count: 0, parts: Vec::new() }
    }

    pub fn with(self, kind: u8, count: usize, content: &[u8]) -> Reply {
        self.with_attributes(kind, 0, count, content)
    }

    pub fn with_attributes(mut self, kind: u8, attributes: u8, count: usize, content: &[u8]) -> Reply {
        let (count, big_count) = i16::try_from(count).map_or((-1, count as u32), |count| (count, 0));
        self.parts.extend([kind, attributes]);
        self.parts.extend(count.to_le_bytes());
        self.parts.extend([big_count, content.len() as u32, content.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.parts.extend_from_slice(content);
        self.parts.resize(self.parts.len().next_multiple_of(8), 0);
        self.part_count += 1;
        self
    }

    pub fn with_counts(self, counts: &[i32]) -> Reply {
        self.with(
            part::ROWS_AFFECTED,
            counts.len(),
            &counts.iter().flat_map(|count| count.to_le_bytes()).collect::<Vec<_>>(),
        )
    }

    pub fn with_errors(mut self, errors: &[Error]) -> Reply {
        if errors.is_empty() {
            return self;
        }
        let mut content = Vec::new();
        for error in errors {
            let mut text = text::encode(&error.text);
            // Clients disagree on the padding after an entry that needs none, so see that each needs some.
            if text.len() % 8 == 6 {
                text.push(b' ');
            }
            content.extend([error.code, 0, text.len() as i32].map(i32::to_le_bytes).as_flattened());
            content.push(1);
            content.extend(if error.is(Code::UNIQUE) { b"23000" } else { b"HY000" });
            content.extend(text);
            content.resize(content.len().next_multiple_of(8), 0);
        }
        self.is_error = true;
        self.with(part::ERROR, errors.len(), &content)
    }

    pub fn send(self, stream: &mut impl Write, request: &Request, session: i32, compresses: bool) -> io::Result<()> {
        let packed =
            (compresses && self.parts.len() >= SMALLEST_COMPRESSED).then(|| lz4_flex::block::compress(&self.parts));
        let packed = packed.filter(|packed| packed.len() < self.parts.len());
        let size = |parts: &[u8]| ((SEGMENT_HEADER + parts.len()) as u32).to_le_bytes();
        let sent = packed.as_ref().unwrap_or(&self.parts);
        let mut message = vec![0; MESSAGE_HEADER + SEGMENT_HEADER];
        let mut put = |at: usize, bytes: &[u8]| message[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &session.to_le_bytes());
        put(8, &request.sequence);
        put(12, &size(sent));
        put(16, &size(&self.parts));
        put(20, &1_u16.to_le_bytes());
        if packed.is_some() {
            put(22, &[COMPRESSED]);
            put(24, &size(&self.parts));
        }
        put(MESSAGE_HEADER, &size(&self.parts));
        put(MESSAGE_HEADER + 8, &self.part_count.to_le_bytes());
        put(MESSAGE_HEADER + 10, &1_u16.to_le_bytes());
        put(MESSAGE_HEADER + 12, &[if self.is_error { 5 } else { 2 }, 0, self.function as u8]);
        message.extend_from_slice(sent);
        stream.write_all(&message)?;
        stream.flush()
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Reply {
        Reply::new(Function::Nil).with_errors(&[error])
    }
}
