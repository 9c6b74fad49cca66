//! The fields of the server's messages.

use rowlift_core::{Error, Result};

pub struct Reader<'m>(pub &'m [u8]);

/// A cell of a logged row.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell<'m> {
    Null,
    /// A large value that the update did not touch.
    Unchanged,
    Text(&'m [u8]),
}

#[cold]
pub fn malformed() -> Error {
    Error::new("the server sent a message that Rowlift cannot read")
        .fix("please report this, with the server's version")
}

impl<'m> Reader<'m> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'m [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn name(&mut self) -> Result<String> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or_else(malformed)?;
        Ok(String::from_utf8_lossy(&self.bytes(length + 1)?[..length]).into())
    }

    pub fn row(&mut self) -> Result<Vec<Cell<'m>>> {
        let count = self.u16()?.into();
        let mut cells = Vec::with_capacity(count);
        for _ in 0..count {
            cells.push(match self.u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => Cell::Text(self.u32().and_then(|length| self.bytes(length as usize))?),
                _ => return Err(malformed()),
            });
        }
        Ok(cells)
    }
}
