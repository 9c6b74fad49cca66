//! The messages of `pgoutput`, version 1, as changes of the followed tables.

use std::collections::HashMap;

use rowlift_core::change_log::{RowChange, altered, needs_reload};
use rowlift_core::{Error, Result};

use super::cells;
use super::followed::Followed;
use super::reader::{Cell, Reader, malformed};
use crate::capture::gather::Gather;
use crate::postgres::EPOCH_MICROS;

/// How the rows of a table or partition, as they were logged, make those of a followed table.
struct Mapping {
    table: usize,
    /// For each needed column, its place in a logged row, unless it is generated or was added later.
    places: Vec<Option<usize>>,
    key: Vec<usize>,
    omissible: Vec<usize>,
}

#[derive(Default)]
pub struct Events {
    pub gather: Gather,
    mappings: HashMap<u32, Vec<Mapping>>,
    /// Where the transaction that is arriving commits.
    pub open_until: Option<u64>,
    /// All before this place in the log has arrived.
    pub reached: u64,
    /// The end of the log when the catalog was read.
    pub present: u64,
    pub commit_time: Option<i64>,
}

impl Events {
    pub fn take(&mut self, message: &[u8], tables: &[Followed]) -> Result<()> {
        let mut reader = Reader(message);
        match reader.u8()? {
            b'B' => {
                self.open_until = Some(reader.u64()?);
                self.gather.begin(reader.u64()? as i64 + EPOCH_MICROS);
            }
            b'C' => {
                reader.bytes(9)?;
                (self.open_until, self.reached) = (None, self.reached.max(reader.u64()?));
                self.commit_time = Some(reader.u64()? as i64 + EPOCH_MICROS);
            }
            b'R' => self.describe(reader, tables)?,
            kind @ (b'I' | b'U' | b'D') => self.change(kind, reader)?,
            b'T' => self.truncate(reader, tables)?,
            // An origin, a type's name and a message change no row.
            b'O' | b'Y' | b'M' => {}
            _ => return Err(malformed()),
        }
        Ok(())
    }

    /// A fresh look at the catalog explains what is newer than the last one. What is older was undone again.
    fn unexpected(&self, what: String) -> Error {
        if self.open_until >= Some(self.present) { altered(what) } else { needs_reload(what) }
    }

    fn describe(&mut self, mut reader: Reader, tables: &[Followed]) -> Result<()> {
        let (oid, _schema, name, identity) = (reader.u32()?, reader.name()?, reader.name()?, reader.u8()?);
        let columns =
            (0..reader.u16()?).map(|_| Ok((reader.u8()? == 1, reader.name()?, (reader.u32()?, reader.u32()? as i32))));
        let columns: Vec<(bool, String, (u32, i32))> = columns.collect::<Result<_>>()?;
        let holders =
            tables.iter().enumerate().filter(|(_, table)| table.layout.leaves.iter().any(|leaf| leaf.oid == oid));
        let map = |(index, followed): (usize, &Followed)| {
            let (table, attributes) = (followed.table(), &followed.layout.attributes);
            let place = |name: &String| columns.iter().position(|(_, own, _)| own == name);
            let is_known = |(_, name, ty): &(bool, String, _)| {
                attributes.iter().any(|known| (&known.name, &known.ty) == (name, ty))
            };
            let key: Option<Vec<usize>> = table.primary_key.iter().map(place).collect();
            let is_told =
                |key: &Vec<usize>| identity == b'f' || (!key.is_empty() && key.iter().all(|&place| columns[place].0));
            let key = key.filter(|key| is_told(key) && columns.iter().all(is_known));
            let places = table
                .columns
                .iter()
                .zip(&followed.needed)
                .map(|(column, &needed)| place(&column.name).filter(|_| needed));
            let key = key.ok_or_else(|| self.unexpected(format!("the columns or the key of {name} have changed")))?;
            Ok(Mapping { table: index, places: places.collect(), key, omissible: followed.omissible() })
        };
        let mappings: Vec<Mapping> = holders.map(map).collect::<Result<_>>()?;
        if mappings.is_empty() {
            return Err(self.unexpected(format!("{name} has become a partition of a followed table")));
        }
        self.mappings.insert(oid, mappings);
        Ok(())
    }

    fn change(&mut self, kind: u8, mut reader: Reader) -> Result<()> {
        let mappings = self.mappings.get(&reader.u32()?).ok_or_else(malformed)?;
        let image = reader.u8()?;
        let (mut old, mut new) = (None, reader.row()?);
        if kind == b'U' && image != b'N' {
            reader.u8()?;
            let before = old.insert(std::mem::replace(&mut new, reader.row()?));
            let unchanged =
                new.iter_mut().zip(before).filter(|(cell, before)| **cell == Cell::Unchanged && **before != Cell::Null);
            unchanged.for_each(|(cell, before)| *cell = *before);
        }
        for mapping in mappings {
            let is_unforeseen = |(column, place): (usize, &Option<usize>)| {
                place.is_some_and(|place| new.get(place) == Some(&Cell::Unchanged))
                    && !mapping.omissible.contains(&column)
            };
            if kind == b'U' && mapping.places.iter().enumerate().any(is_unforeseen) {
                return Err(self.unexpected("the replica identity has changed, and the log omits a value".into()));
            }
            let mut push = |kind, row: &[Cell]| push_row(&mut self.gather, mapping, kind, row);
            let is_moved = |old: &&Vec<Cell>| {
                mapping.key.is_empty() || mapping.key.iter().any(|&place| old.get(place) != new.get(place))
            };
            match (kind, old.as_ref().filter(is_moved)) {
                (b'I', _) => push(RowChange::Insert, &new),
                (b'D', _) => push(RowChange::Delete, &new),
                (_, None) => push(RowChange::Update, &new),
                (_, Some(old)) => {
                    push(RowChange::Delete, old);
                    push(RowChange::Moved, &new);
                }
            }
        }
        Ok(())
    }

    fn truncate(&mut self, mut reader: Reader, tables: &[Followed]) -> Result<()> {
        let (count, _options) = (reader.u32()?, reader.u8()?);
        let oids = (0..count).map(|_| reader.u32()).collect::<Result<Vec<_>>>()?;
        for (index, table) in tables.iter().enumerate() {
            match table.layout.leaves.iter().filter(|leaf| oids.contains(&leaf.oid)).count() {
                0 => {}
                emptied if emptied == table.layout.leaves.len() => self.gather.clear(index)?,
                _ => return Err(needs_reload(format!("a partition of {} was truncated", table.table().name.name))),
            }
        }
        Ok(())
    }
}

fn push_row(gather: &mut Gather, mapping: &Mapping, kind: RowChange, row: &[Cell]) {
    let rows = gather.row(mapping.table, kind);
    for (column, place) in mapping.places.iter().enumerate() {
        match place.and_then(|place| row.get(place)) {
            None | Some(Cell::Null) => rows.builders[column].push_null(),
            Some(Cell::Unchanged) => rows.omit(column),
            Some(Cell::Text(text)) => {
                if let Err(cause) = cells::push(text, &mut rows.builders[column]) {
                    rows.misfit(column, text, cause);
                }
            }
        }
    }
}
