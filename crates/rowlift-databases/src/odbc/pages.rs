//! Reads a MariaDB table page by page, for the drivers that hold a whole result in memory whatever their options say.

use rowlift_core::Result;

use super::api::{CType, Info, Parameter, Slots, sql};
use super::client::Client;
use super::cursor::{Block, Cursor, Field};

/// The first version of MariaDB's driver that can stream.
const STREAMING: [u32; 3] = [3, 1, 17];
const FIRST_ROWS: usize = 32;

/// A `HANDLER` keeps its place between statements, needs no key, and sees the transaction's snapshot.
pub struct Pages {
    client: Client,
    name: String,
    fields: Vec<Field>,
    block_bytes: usize,
    /// How many rows the next page has.
    rows: usize,
    direction: &'static str,
}

impl Pages {
    /// Nothing, if the driver streams or the table has no handler, as a view has none.
    pub fn open(client: &Client, table: &str, fields: &[Field], block_bytes: usize) -> Option<Self> {
        let version = client.link.version(Info::DriverVersion);
        if !client.is_mariadb || !client.link.text(Info::DriverName).contains("maodbc") || version[..] >= STREAMING[..]
        {
            return None;
        }
        // A handler gives all columns but the invisible ones.
        let all = client.open(&format!("SELECT * FROM {table} LIMIT 0")).and_then(|statement| statement.column_count());
        all.ok().filter(|&count| count == fields.len())?;
        let name = format!("rowlift_{:x}", fastrand::u64(..));
        client.execute(&format!("HANDLER {table} OPEN AS {name}")).ok()?;
        Some(Self {
            client: client.clone(),
            name,
            fields: fields.into(),
            block_bytes,
            rows: FIRST_ROWS,
            direction: "FIRST",
        })
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if self.rows == 0 {
            return Ok(None);
        }
        // Without a parameter the driver would not expect rows.
        let (mut statement, mut slots) = (self.client.statement()?, Slots::new(CType::Signed, 0, 1));
        slots.set(0, &(self.rows as i64).to_ne_bytes());
        statement.prepare(&format!("HANDLER {} READ {} LIMIT ?", self.name, self.direction))?;
        statement.open_with(Parameter { slots, sql_type: sql::BIGINT, size: 0, scale: 0 })?;
        let block = Cursor::row_by_row(statement, self.fields.clone(), usize::MAX)?.next_block()?;
        let full = block.as_ref().filter(|block| block.rows == self.rows);
        self.rows = full.map_or(0, |block| (self.block_bytes * block.rows / block.bytes()).clamp(1, block.rows * 4));
        self.direction = "NEXT";
        Ok(block)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.client.execute(&format!("HANDLER {} CLOSE", self.name)).ok();
    }
}
