//! The read-only transaction of a run's sources, which is never committed.
//!
//! A driver decodes rows in the thread that fetches them, and that is most of the work. So where other connections can
//! join the snapshot, as in PostgreSQL, a large table is read by several.

use rowlift_core::{Error, Part, ReadOptions, Result};

use super::api::Info;
use super::client::Client;
use super::dbms::Home;
use crate::Connection;
use crate::dialect::Dialect;
use crate::postgres::{self, Postgres, Size};
use crate::session::{Purpose, Relation};
use crate::source::{Pool, Pooled, part_count, split_range};

pub struct Snapshot {
    pool: Pool<Client>,
    connection: Connection,
    /// What others join it by.
    id: Option<String>,
    pub readers: usize,
}

/// A table's size, and whether the tables that inherit from it are read by themselves.
pub type Extent = (Size, bool);

fn begin(client: &Client) -> Result<()> {
    client.begin(&client.dbms.snapshot.iter().map(|&sql| sql.into()).collect::<Vec<_>>())
}

impl Snapshot {
    /// Also gives the extent of each table among the relations, where that is known.
    pub fn take(
        client: &Client,
        connection: &Connection,
        relations: &[Relation],
        read: &ReadOptions,
    ) -> Result<(Self, Vec<Extent>)> {
        begin(client)?;
        let (mut extents, mut id, readers) = (Vec::new(), None, read.jobs.min(connection.max_connections));
        let tables: Vec<_> = relations.iter().filter_map(|relation| Some(&relation.table()?.name)).collect();
        if client.is(Home::Postgres) && !tables.is_empty() {
            postgres::lock(relations).map(|sql| client.execute(&sql)).transpose()?;
            extents = postgres::measure(&mut |sql| client.query(sql), &tables)?;
            // Before version 14 a range of pages means a scan of all of them.
            let splits = readers > 1 && read.limit.is_none() && client.link.version(Info::DbmsVersion) >= vec![14];
            if splits && extents.iter().any(|(size, _)| part_count(size.bytes, readers) > 1) {
                id = client.value("SELECT pg_export_snapshot()")?;
            }
        }
        let (pool, readers) = (Pool::new(vec![client.clone()]), if id.is_some() { readers } else { 1 });
        Ok((Self { pool, connection: connection.clone(), id, readers }, extents))
    }

    pub fn parts(&self, size: Size) -> Vec<Part> {
        split_range(0..size.pages.into(), if self.id.is_some() { part_count(size.bytes, self.readers) } else { 1 })
    }

    pub fn client(&self) -> Result<Pooled<'_, Client>> {
        self.pool.take(|| {
            let id = self.id.as_ref().ok_or_else(|| Error::new("the snapshot cannot be shared"))?;
            let client =
                Client::connect(&self.connection, Purpose::Read).map_err(|error| self.connection.unreachable(error))?;
            begin(&client)?;
            client.execute(&format!("SET TRANSACTION SNAPSHOT {}", Postgres.literal(id))).map(|_| client)
        })
    }
}
