//! How the columns of the new rows and of the old file become those of the new file.

use arrow_array::new_null_array;
use rowlift_core::{Batch, Column, Delivery, Error, Keying, Load, Mode, Result, Table, Type, VERSION_COLUMNS, names};

use super::{MergeOptions, Old};
use crate::digest::Lens;
use crate::retype::common_type;

const VERSION_TYPES: [Type; 3] = [Type::Instant(6), Type::Instant(6), Type::Boolean];

/// What a difference in a column leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Key,
    /// An update, or in a history a new version.
    Tracked,
    /// An update of the current version.
    Overwritten,
    Ignored,
}

pub struct Layout {
    /// The old file's columns, then those that the source adds, and in a new history the three of its versions.
    pub file: Vec<Column>,
    /// The same, in the types in which the old rows are read.
    pub old: Vec<Column>,
    old_width: usize,
    /// The columns of the new rows, and each one's position in the file.
    pub incoming: Vec<Column>,
    pub positions: Vec<usize>,
    /// Among `incoming`, as are the next two.
    pub key: Vec<usize>,
    pub time: Option<usize>,
    /// Those that an update in place writes.
    pub updated: Vec<usize>,
    /// The positions of [`VERSION_COLUMNS`] in the file.
    pub versions: Option<[usize; 3]>,
    /// For each role, its columns in the old rows and in the new ones.
    pub compared: [[Vec<(usize, Lens)>; 2]; 4],
}

/// The table that the new file holds.
pub fn file_table(load: &Load, mode: Mode, delivery: Delivery) -> Result<Table> {
    let had = load.existing.iter().flat_map(|existing| &existing.columns);
    let mut table = Table::new(load.table.name.clone(), had.cloned().collect());
    if mode == Mode::History && load.existing.is_some() && version_positions(&table.columns).is_none() {
        return Err(Error::new(format!("a history has the columns {}", VERSION_COLUMNS.join(", ")))
            .fix("write to a new file, or add them"));
    }
    for column in &load.table.columns {
        if mode == Mode::History && VERSION_COLUMNS.contains(&&*names::loose(&column.name)) {
            return Err(Error::new(format!("the source has a column {}, as history needs", column.name))
                .fix("give it another name with --rename"));
        }
        match table.position(&column.name).map(|position| &mut table.columns[position]) {
            Some(had) if had.untyped => had.ty = common_type(delivery, &had.ty, &column.ty),
            Some(_) => {}
            None => table.columns.push(column.clone()),
        }
    }
    if mode == Mode::History && load.existing.is_none() {
        table.columns.extend(VERSION_COLUMNS.into_iter().zip(VERSION_TYPES).map(|(name, ty)| Column::new(name, ty)));
    }
    Ok(table)
}

fn version_positions(columns: &[Column]) -> Option<[usize; 3]> {
    let offered: Vec<&String> = columns.iter().map(|column| &column.name).collect();
    names::pair(&VERSION_COLUMNS, &offered).into_iter().flatten().collect::<Vec<_>>().try_into().ok()
}

fn role_of(name: &String, keying: &Keying) -> Role {
    match () {
        _ if keying.key.contains(name) => Role::Key,
        _ if keying.overwritten.contains(name) => Role::Overwritten,
        _ if keying.ignored.contains(name) || keying.time.as_ref() == Some(name) => Role::Ignored,
        _ => Role::Tracked,
    }
}

impl Layout {
    /// `file` has the columns of [`file_table`] as the format stores them.
    pub fn new(
        load: &Load,
        old: Option<&Old>,
        file: Vec<Column>,
        delivery: Delivery,
        options: &MergeOptions,
    ) -> Result<Self> {
        let (table, keying) = (&load.table, load.keying.as_ref().ok_or_else(|| Error::new("this mode needs a key"))?);
        let is_history = options.write.mode == Mode::History;
        let in_file = |column: &Column| file.iter().position(|other| other.name == column.name);
        let positions: Vec<usize> = table.columns.iter().filter_map(in_file).collect();
        // Where the format has types, they are checked as the rows arrive, so that a misfit can be set aside.
        let arriving = |(column, &position): (&Column, &usize)| match delivery {
            Delivery::Nested => file[position].clone(),
            _ => Column::new(&column.name, column.ty.clone()),
        };
        let incoming: Vec<Column> = table.columns.iter().zip(&positions).map(arriving).collect();
        let had = old.map_or(&[][..], |old| &old.table.columns);
        let old_columns = [had, &file[had.len()..]].concat();

        let guesses = old.map(|old| old.source.table()).filter(|table| table.guessed).unwrap_or_default();
        let (stated, mut compared, mut updated) = ((options.stated)(table), <[[Vec<_>; 2]; 4]>::default(), Vec::new());
        for (index, (column, &position)) in incoming.iter().zip(&positions).enumerate() {
            // Text that a source states to be text compares by bytes. A text file's may spell what the target's does.
            let guess = guesses.columns.get(position).filter(|_| table.guessed && stated[index].is_none());
            let spelled = guess.map(|guess| &guess.ty).or(Some(&column.ty).filter(|ty| **ty == Type::Text));
            let sides = [(&old_columns[position].ty, guesses.guessed), (&column.ty, false)];
            let ([before, after], role) = (Lens::pair(sides, spelled), role_of(&column.name, keying));
            compared[role as usize][0].push((position, before));
            compared[role as usize][1].push((index, after));
            updated.extend((if is_history { role == Role::Overwritten } else { role != Role::Key }).then_some(index));
        }
        Ok(Self {
            old: old_columns,
            old_width: had.len(),
            key: keying.key.iter().filter_map(|name| table.position(name)).collect(),
            time: keying.time.as_ref().and_then(|name| table.position(name)),
            versions: version_positions(&file).filter(|_| is_history),
            file,
            incoming,
            positions,
            updated,
            compared,
        })
    }

    pub fn adds_columns(&self) -> bool {
        self.file.len() > self.old_width
    }

    /// An old batch's columns, and NULLs for those that are added.
    pub fn widen(&self, batch: &Batch) -> Batch {
        let added = self.old[self.old_width..].iter();
        let mut batch = batch.clone();
        batch.columns.extend(added.map(|column| new_null_array(&column.ty.storage(), batch.rows)));
        batch
    }
}
