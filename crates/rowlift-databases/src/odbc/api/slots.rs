//! The memory in which one column's cells pass to or from a driver.

use super::library::Pointer;

/// The form of a cell in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CType {
    Char = 1,
    WideChar = -8,
    Binary = -2,
    Bit = -7,
    Signed = -25,
    Unsigned = -27,
    Float = 7,
    Double = 8,
    /// Year, month and day, of 16 bits each.
    Date = 91,
    /// Those, then hour, minute and second, then 32 bits of nanoseconds.
    Timestamp = 93,
}

impl CType {
    pub fn fixed_width(self) -> Option<usize> {
        match self {
            CType::Char | CType::WideChar | CType::Binary => None,
            CType::Bit => Some(1),
            CType::Float => Some(4),
            CType::Date => Some(6),
            CType::Signed | CType::Unsigned | CType::Double => Some(8),
            CType::Timestamp => Some(16),
        }
    }

    pub(super) fn terminator(self) -> usize {
        match self {
            CType::Char => 1,
            CType::WideChar => 2,
            _ => 0,
        }
    }
}

pub enum Cell<'s> {
    Null,
    Whole(&'s [u8]),
    /// The value did not fit its slot. This is its length, or 0 if the driver does not know it.
    Cut(usize),
}

pub(super) const NULL: isize = -1;

pub struct Slots {
    pub c_type: CType,
    pub(super) width: usize,
    /// Words, for their alignment.
    data: Vec<u64>,
    lengths: Vec<isize>,
}

impl Slots {
    /// NULL cells with room for `room` bytes each, unless the type has a size of its own.
    pub fn new(c_type: CType, room: usize, rows: usize) -> Self {
        let width = Self::width(c_type, room);
        Self { c_type, width, data: vec![0; (width * rows).div_ceil(8)], lengths: vec![NULL; rows] }
    }

    pub fn width(c_type: CType, room: usize) -> usize {
        c_type.fixed_width().unwrap_or((room.max(1) + c_type.terminator()).next_multiple_of(2))
    }

    pub fn rows(&self) -> usize {
        self.lengths.len()
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Cell<'_> {
        // SAFETY: words are valid as eight times as many bytes.
        let bytes = unsafe { std::slice::from_raw_parts(self.data.as_ptr().cast::<u8>(), self.data.len() * 8) };
        let slot = &bytes[row * self.width..][..self.width];
        match usize::try_from(self.lengths[row]) {
            _ if self.lengths[row] == NULL => Cell::Null,
            // A driver with lengths of 32 bits would pass NULL off as a long value, and a number cannot be one.
            Ok(..0xFFFF_FFFF) if self.c_type.fixed_width().is_some() => Cell::Whole(slot),
            Ok(length) if length + self.c_type.terminator() <= self.width => Cell::Whole(&slot[..length]),
            length => Cell::Cut(length.unwrap_or(0)),
        }
    }

    /// Fills a cell that is still NULL. The value must fit.
    #[inline]
    pub fn set(&mut self, row: usize, value: &[u8]) {
        // SAFETY: words are valid as eight times as many bytes, whatever is written to those.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.data.as_mut_ptr().cast::<u8>(), self.data.len() * 8) };
        bytes[row * self.width..][..self.width - self.c_type.terminator()][..value.len()].copy_from_slice(value);
        self.lengths[row] = value.len() as isize;
    }

    /// Where a row's value and length are. They stay there when the slots are moved.
    pub(super) fn addresses(&mut self, row: usize) -> (Pointer, *mut isize) {
        assert!(row < self.rows());
        let value = self.data.as_mut_ptr().cast::<u8>().wrapping_add(row * self.width);
        (value.cast(), self.lengths.as_mut_ptr().wrapping_add(row))
    }
}
