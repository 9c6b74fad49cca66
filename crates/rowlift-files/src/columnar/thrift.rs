//! Walks Thrift's compact encoding, in which Parquet's footer and page headers are written, without building anything.

use std::io::{self, BufRead, Read};

const MAX_DEPTH: usize = 32;
const STRUCT: u8 = 12;

/// Reads one struct, and shows `visit` each integer with the field numbers that lead to it. Fails if a list or a
/// string is longer than the input.
pub fn walk(input: &mut impl BufRead, visit: &mut impl FnMut(&[i64], i64)) -> io::Result<()> {
    Walker { input, visit, path: Vec::new() }.value(STRUCT, 0)
}

struct Walker<'a, R, V> {
    input: &'a mut R,
    visit: &'a mut V,
    path: Vec<i64>,
}

impl<R: BufRead, V: FnMut(&[i64], i64)> Walker<'_, R, V> {
    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte).map(|()| byte[0])
    }

    fn unsigned(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    fn signed(&mut self) -> io::Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        let skipped = io::copy(&mut self.input.by_ref().take(bytes), &mut io::sink())?;
        if skipped == bytes { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn value(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        match kind {
            _ if depth > MAX_DEPTH => return Err(io::ErrorKind::InvalidData.into()),
            // A boolean in a list, or a byte.
            1..=3 => self.byte().map(drop)?,
            4..=6 => {
                let value = self.signed()?;
                (self.visit)(&self.path, value);
            }
            7 => self.skip(8)?,
            8 => self.unsigned().and_then(|length| self.skip(length))?,
            // A list or a set.
            9 | 10 => {
                let head = self.byte()?;
                let count = if head >> 4 == 15 { self.unsigned()? } else { u64::from(head >> 4) };
                (0..count).try_for_each(|_| self.value(head & 15, depth + 1))?;
            }
            // A map.
            11 => {
                let count = self.unsigned()?;
                let kinds = if count > 0 { self.byte()? } else { 0 };
                for _ in 0..count {
                    self.value(kinds >> 4, depth + 1)?;
                    self.value(kinds & 15, depth + 1)?;
                }
            }
            STRUCT => {
                let mut field = 0i64;
                loop {
                    let head = self.byte()?;
                    if head & 15 == 0 {
                        break;
                    }
                    field = if head >> 4 == 0 { self.signed()? } else { field.saturating_add(i64::from(head >> 4)) };
                    // A boolean field's value is in its head.
                    if head & 15 > 2 {
                        self.path.push(field);
                        self.value(head & 15, depth + 1)?;
                        self.path.pop();
                    }
                }
            }
            13 => self.skip(16)?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }
}
