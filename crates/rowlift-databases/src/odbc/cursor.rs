//! Fetches a result in blocks of whole values, whatever lengths the driver has announced.
//!
//! Slots are sized for the usual value. One that does not fit is read again by itself, which some drivers allow within
//! a block and others only when rows are fetched one at a time.

use rowlift_core::values::append_start;
use rowlift_core::{Error, ErrorKind, Result};

use super::api::{CType, Cell, Info, Slots, Statement};

/// The bits of `SQL_GETDATA_EXTENSIONS`.
const IN_BLOCKS: u16 = 4;
const OF_BOUND_COLUMNS: u16 = 8;

const FIRST_ROWS: usize = 32;
const MOST_ROWS: usize = 8192;
const FIRST_ROOM: usize = 62;
/// The room for a value of any length where there is only one row of slots.
const LONE_ROOM: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Field {
    pub c_type: CType,
    /// The most bytes that a value should have, if that is known and modest.
    pub room: Option<usize>,
}

/// One column's cells as the driver gave them, end to end.
#[derive(Default)]
pub struct RawColumn {
    data: Vec<u8>,
    lengths: Vec<usize>,
}

const NULL: usize = usize::MAX;

impl RawColumn {
    pub fn cells(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = &self.data[..];
        self.lengths.iter().map(move |&length| rest.split_off(..length))
    }

    /// Gives back the length of a value that was cut, and then adds nothing.
    #[inline(always)]
    fn push(&mut self, cell: Cell) -> Result<(), usize> {
        match cell {
            Cell::Null => self.lengths.push(NULL),
            Cell::Whole(bytes) => {
                match <&[u8; 8]>::try_from(bytes) {
                    Ok(word) => append_start(word, 8, &mut self.data),
                    Err(_) => self.data.extend_from_slice(bytes),
                }
                self.lengths.push(bytes.len());
            }
            Cell::Cut(length) => return Err(length),
        }
        Ok(())
    }

    fn read(&mut self, statement: &mut Statement, column: usize, c_type: CType, expected: usize) -> Result<()> {
        let start = self.data.len();
        let is_there = statement.read(column, c_type, expected.min(1 << 26), &mut self.data)?;
        self.lengths.push(if is_there { self.data.len() - start } else { NULL });
        Ok(())
    }
}

pub struct Block {
    pub columns: Vec<RawColumn>,
    pub rows: usize,
}

impl Block {
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.data.len() + 8 * self.rows).sum()
    }
}

pub struct Cursor {
    statement: Statement,
    fields: Vec<Field>,
    /// Those of the bound columns, which come first.
    rooms: Vec<usize>,
    /// How many rows a fetch asks for, unless they come one by one.
    block_rows: Option<usize>,
    can_read_again: bool,
    block_bytes: usize,
    /// The bytes and rows of each column in the last block.
    sizes: Vec<(usize, usize)>,
    has_ended: bool,
}

impl Cursor {
    /// The fastest way that the driver allows. If that turns out to cut a value, the error is a `Misguess`, and
    /// [`Self::row_by_row`] will do.
    pub fn new(statement: Statement, fields: Vec<Field>, block_bytes: usize) -> Result<Self> {
        let extensions = statement.link().number(Info::GetDataExtensions);
        let can_read_again = extensions & (IN_BLOCKS | OF_BOUND_COLUMNS) == IN_BLOCKS | OF_BOUND_COLUMNS;
        let room = |field: &Field| match field.room {
            room if can_read_again => Some(room.map_or(FIRST_ROOM, |room| room.min(FIRST_ROOM))),
            room => room.or(field.c_type.fixed_width()),
        };
        match fields.iter().map(room).collect() {
            Some(rooms) => Self::bound(statement, fields, rooms, Some(FIRST_ROWS), can_read_again, block_bytes),
            None => Self::row_by_row(statement, fields, block_bytes),
        }
    }

    pub fn row_by_row(statement: Statement, fields: Vec<Field>, block_bytes: usize) -> Result<Self> {
        let can_read_again = statement.link().number(Info::GetDataExtensions) & OF_BOUND_COLUMNS != 0;
        let bound = fields.iter().take_while(|field| can_read_again || field.c_type.fixed_width().is_some());
        let rooms = bound.map(|field| field.room.unwrap_or(LONE_ROOM)).collect();
        Self::bound(statement, fields, rooms, None, can_read_again, block_bytes)
    }

    fn bound(
        statement: Statement,
        fields: Vec<Field>,
        rooms: Vec<usize>,
        block_rows: Option<usize>,
        can_read_again: bool,
        block_bytes: usize,
    ) -> Result<Self> {
        let (found, sizes) = (statement.column_count()?, vec![(0, 0); fields.len()]);
        if found != fields.len() {
            return Err(Error::new(format!("the result has {found} columns where {} were announced", fields.len())));
        }
        let mut cursor =
            Self { statement, fields, rooms, block_rows, can_read_again, block_bytes, sizes, has_ended: false };
        cursor.bind().map(|()| cursor)
    }

    fn bind(&mut self) -> Result<()> {
        let slots = |(field, &room): (&Field, &usize)| Slots::new(field.c_type, room, self.block_rows.unwrap_or(1));
        self.statement.bind(self.fields.iter().zip(&self.rooms).map(slots).collect())
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if self.has_ended {
            return Ok(None);
        }
        let column = |&(bytes, rows): &(usize, usize)| RawColumn {
            data: Vec::with_capacity((bytes + bytes / 8).min(self.block_bytes)),
            lengths: Vec::with_capacity(rows),
        };
        let mut block = Block { columns: self.sizes.iter().map(column).collect(), rows: 0 };
        match self.block_rows {
            Some(asked) => self.fetch_block(&mut block, asked)?,
            None => self.fetch_rows(&mut block)?,
        }
        self.sizes = block.columns.iter().map(|column| (column.data.len(), block.rows)).collect();
        Ok(Some(block).filter(|block| block.rows > 0))
    }

    fn fetch_rows(&mut self, block: &mut Block) -> Result<()> {
        let mut bytes = 0;
        while bytes < self.block_bytes {
            self.has_ended = self.statement.fetch()? == 0;
            if self.has_ended {
                break;
            }
            bytes = 0;
            for (position, column) in block.columns.iter_mut().enumerate() {
                let bound = self.statement.bound().get(position);
                if let Err(length) = bound.map_or(Err(0), |slots| column.push(slots.get(0))) {
                    column.read(&mut self.statement, position, self.fields[position].c_type, length)?;
                }
                bytes += column.data.len() + 8 * column.lengths.len();
            }
            block.rows += 1;
        }
        Ok(())
    }

    fn fetch_block(&mut self, block: &mut Block, asked: usize) -> Result<()> {
        block.rows = self.statement.fetch()?;
        self.has_ended = block.rows == 0;
        let mut has_grown = false;
        for (position, column) in block.columns.iter_mut().enumerate() {
            let (mut row, mut cuts) = (0, 0);
            loop {
                let slots = &self.statement.bound()[position];
                let cut = (row..block.rows).find_map(|row| Some((row, column.push(slots.get(row)).err()?)));
                let Some((cut_row, length)) = cut else { break };
                if !self.can_read_again || self.statement.position(cut_row).is_err() {
                    let message = format!("a value in column {} is longer than the driver announced", position + 1);
                    return Err(Error::of(ErrorKind::Misguess, message));
                }
                column.read(&mut self.statement, position, self.fields[position].c_type, length)?;
                (row, cuts) = (cut_row + 1, cuts + 1);
            }
            if cuts * 16 > block.rows && self.rooms[position] < LONE_ROOM {
                self.rooms[position] *= 2;
                has_grown = true;
            }
        }
        // The driver holds the rows of a fetch too, so their count rises only as they prove to be short.
        let slots = self.fields.iter().zip(&self.rooms).map(|(field, &room)| Slots::width(field.c_type, room) + 8);
        let row_bytes = (slots.sum::<usize>() / 4).max(block.bytes() / block.rows.max(1)).max(1);
        let fitting = 1 << (self.block_bytes / row_bytes).clamp(1, MOST_ROWS).ilog2();
        let rows = if fitting * 2 == asked { asked } else { fitting.min(asked * 4) };
        if (has_grown || rows != asked) && !self.has_ended {
            self.block_rows = Some(rows);
            self.bind()?;
        }
        Ok(())
    }
}
