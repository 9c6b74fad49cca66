//! Reads a MariaDB table page by page, for the drivers that hold a whole result in memory whatever their options say.

use rowlift_core::Result;

use super::api::Info;
use super::client::Client;
use super::cursor::{Block, Cursor, Field};

/// The first version of MariaDB's driver that can stream.
const STREAMING: [u32; 3] = [3, 1, 17];
const FIRST_ROWS: usize = 32;

/// A `HANDLER` keeps its place between statements, needs no key, and sees the transaction's snapshot.
pub struct Pages<'p> {
    client: &'p Client,
    name: String,
    fields: Vec<Field>,
    block_bytes: usize,
    /// How many rows the next page has.
    rows: usize,
    direction: &'static str,
}

impl<'p> Pages<'p> {
    /// Nothing, if the driver streams or the table has no handler, as a view has none.
    pub fn open(client: &'p Client, table: &str, fields: &[Field], block_bytes: usize) -> Option<Self> {
        let version: Vec<u32> =
            client.link.text(Info::DriverVersion).split('.').filter_map(|part| part.parse().ok()).collect();
        if !client.link.text(Info::DriverName).contains("maodbc") || version[..] >= STREAMING[..] {
            return None;
        }
        // A handler gives all columns but the invisible ones.
        let all = client.open(&format!("SELECT * FROM {table} LIMIT 0")).and_then(|statement| statement.column_count());
        all.ok().filter(|&count| count == fields.len())?;
        let name = format!("rowlift_{:x}", fastrand::u64(..));
        client.execute(&format!("HANDLER {table} OPEN AS {name}")).ok()?;
        Some(Self { client, name, fields: fields.into(), block_bytes, rows: FIRST_ROWS, direction: "FIRST" })
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let sql = format!("HANDLER {} READ {} LIMIT {}", self.name, self.direction, self.rows);
        let block = Cursor::row_by_row(self.client.open(&sql)?, self.fields.clone(), usize::MAX)?.next_block()?;
        let full = block.as_ref().filter(|block| block.rows == self.rows);
        self.rows = full.map_or(0, |block| (self.block_bytes * block.rows / block.bytes()).clamp(1, block.rows * 4));
        self.direction = "NEXT";
        Ok(block)
    }
}

impl Drop for Pages<'_> {
    fn drop(&mut self) {
        self.client.execute(&format!("HANDLER {} CLOSE", self.name)).ok();
    }
}
