//! Turns a table's changes into sets that have at most one row for each key, in the order of the keys.

use arrow_array::{Array, ArrayRef};
use arrow_row::{RowConverter, SortField};
use arrow_select::interleave::interleave;
use rowlift_core::change_log::{ChangedRows, RowChange, needs_reload};
use rowlift_core::{Batch, Error, Misfit, Op, Places, Result};

/// A batch's position among the changes, and a row's in the batch.
type Row = (usize, usize);

pub struct Set {
    pub batch: Batch,
    pub times: Vec<i64>,
    /// The cells that no change in hand has a value for, as row and column.
    pub omitted: Vec<(usize, usize)>,
    /// For each row, the key under which the target has those cells.
    pub former_keys: Vec<ArrayRef>,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub applies_deletes: bool,
    /// Each transaction's last change of a key counts, and goes into a set after that of the one before.
    pub keeps_versions: bool,
}

/// Where an omitted cell's value is.
#[derive(Clone, Copy)]
enum Origin {
    Row(Row),
    /// In the target, under this row's key.
    Target(Row),
}

struct Changes<'c> {
    all: &'c [ChangedRows],
    /// For each omitted cell, in the shape of `ChangedRows::omitted`.
    origins: Vec<Vec<Origin>>,
}

pub fn collapse(all: &[ChangedRows], key: &[usize], rules: Rules) -> Result<Vec<Set>> {
    let sorted = sorted_by_key(all, key)?;
    let changes = Changes::traced(all, &sorted);
    let mut sets: Vec<Vec<Row>> = Vec::new();
    for of_key in sorted.chunk_by(|a, b| a.0 == b.0) {
        let mut rows = of_key
            .iter()
            .map(|&(_, row)| row)
            .filter(|&row| rules.applies_deletes || changes.kind(row) != RowChange::Delete)
            .peekable();
        let mut versions = 0;
        while let Some(row) = rows.next() {
            if rows.peek().is_none_or(|&next| rules.keeps_versions && changes.time(next) != changes.time(row)) {
                sets.resize_with(sets.len().max(versions + 1), Vec::new);
                sets[versions].push(row);
                versions += 1;
            }
        }
    }
    sets.iter().enumerate().map(|(number, rows)| changes.set(rows, key, number == 0)).collect()
}

/// For a table without a key: the rows that it gains, and those that it loses, each once with its number of copies.
pub fn balance(all: &[ChangedRows]) -> Result<(Batch, (Batch, Vec<u64>))> {
    let (changes, every) = (Changes { all, origins: Vec::new() }, Vec::from_iter(0..all[0].batch.columns.len()));
    let (mut added, mut removed, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for same in sorted_by_key(all, &every)?.chunk_by(|a, b| a.0 == b.0) {
        let gain: isize =
            same.iter().map(|&(_, row)| if changes.kind(row) == RowChange::Delete { -1 } else { 1 }).sum();
        if gain < 0 {
            removed.push(same[0].1);
            copies.push(gain.unsigned_abs() as u64);
        } else {
            added.extend(std::iter::repeat_n(same[0].1, gain as usize));
        }
    }
    let batch = |rows: &[Row]| Ok::<_, Error>(Batch { ops: Vec::new(), ..changes.set(rows, &[], true)?.batch });
    Ok((batch(&added)?, (batch(&removed)?, copies)))
}

/// All rows with a number for their key, ordered by that and then by time.
fn sorted_by_key(all: &[ChangedRows], key: &[usize]) -> Result<Vec<(usize, Row)>> {
    let columns =
        |changes: &ChangedRows| key.iter().map(|&position| changes.batch.columns[position].clone()).collect::<Vec<_>>();
    let Some(first) = all.first() else { return Ok(Vec::new()) };
    let converter =
        RowConverter::new(columns(first).iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let mut keys = converter.empty_rows(0, 0);
    all.iter().try_for_each(|changes| converter.append(&mut keys, &columns(changes)))?;
    // Most keys differ within their first bytes, which are compared as one number.
    let start = |index: usize| {
        let (bytes, mut start) = (keys.row(index).data(), [0; 16]);
        start[..bytes.len().min(16)].copy_from_slice(&bytes[..bytes.len().min(16)]);
        u128::from_be_bytes(start)
    };
    let mut order: Vec<(u128, usize)> = (0..keys.num_rows()).map(|index| (start(index), index)).collect();
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| (keys.row(a.1), a.1).cmp(&(keys.row(b.1), b.1))));
    let rows: Vec<Row> = all
        .iter()
        .enumerate()
        .flat_map(|(batch, changes)| (0..changes.kinds.len()).map(move |row| (batch, row)))
        .collect();
    let of_keys = order.chunk_by(|a, b| a.0 == b.0 && keys.row(a.1) == keys.row(b.1)).enumerate();
    Ok(of_keys
        .flat_map(|(number, of_key)| of_key.iter().map(move |&(_, index)| (number, index)))
        .map(|(number, index)| (number, rows[index]))
        .collect())
}

impl<'c> Changes<'c> {
    /// Follows each omitted cell back through the earlier changes of its row, whatever keys that had.
    fn traced(all: &'c [ChangedRows], sorted: &[(usize, Row)]) -> Self {
        let mut this = Self { all, origins: vec![Vec::new(); all.len()] };
        if all.iter().all(|changes| changes.omitted.is_empty()) {
            return this;
        }
        let pairs = sorted.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        let earlier: std::collections::HashMap<Row, Row> = pairs.map(|pair| (pair[1].1, pair[0].1)).collect();
        for (batch, changes) in all.iter().enumerate() {
            for &(row, column) in &changes.omitted {
                let holder = (batch, row - usize::from(changes.kinds[row] == RowChange::Moved));
                let origin = earlier.get(&holder).map_or(Origin::Target(holder), |&before| this.origin(before, column));
                this.origins[batch].push(origin);
            }
        }
        this
    }

    fn origin(&self, (batch, row): Row, column: usize) -> Origin {
        self.all[batch]
            .omitted
            .binary_search(&(row, column))
            .map_or(Origin::Row((batch, row)), |index| self.origins[batch][index])
    }

    fn kind(&self, (batch, row): Row) -> RowChange {
        self.all[batch].kinds[row]
    }

    fn time(&self, (batch, row): Row) -> Option<i64> {
        self.all[batch].times.get(row).copied()
    }

    fn column(&self, position: usize, rows: &[Row]) -> Result<ArrayRef> {
        let arrays: Vec<&dyn Array> = self.all.iter().map(|changes| &*changes.batch.columns[position]).collect();
        Ok(interleave(&arrays, rows)?)
    }

    fn set(&self, rows: &[Row], key: &[usize], is_first: bool) -> Result<Set> {
        let (first, mut former, mut omitted) = (&self.all[0].batch, rows.to_vec(), Vec::new());
        let omissible: std::collections::HashSet<usize> =
            self.all.iter().flat_map(|changes| &changes.omitted).map(|&(_, column)| column).collect();
        let mut column = |position: usize| {
            if !omissible.contains(&position) {
                return self.column(position, rows);
            }
            let holder = |(index, &row): (usize, &Row)| match self.origin(row, position) {
                Origin::Row(holder) => holder,
                Origin::Target(holder) => {
                    // A later version finds the value in the one before it.
                    former[index] = if is_first || self.kind(row) == RowChange::Moved { holder } else { row };
                    omitted.push((index, position));
                    row
                }
            };
            self.column(position, &rows.iter().enumerate().map(holder).collect::<Vec<_>>())
        };
        let columns = (0..first.columns.len()).map(&mut column).collect::<Result<_>>()?;
        omitted.sort_unstable();
        // By now an earlier set may have given the old key to another row.
        if !is_first && omitted.iter().any(|&(index, _)| self.kind(rows[index]) == RowChange::Moved) {
            return Err(needs_reload("a row with a large value has moved to a key that was just in use"));
        }
        let op = |&row: &Row| if self.kind(row) == RowChange::Delete { Op::Delete } else { Op::Put };
        let places = Places::unordered(first.places.origin().into());
        Ok(Set {
            batch: Batch {
                ops: rows.iter().map(op).collect(),
                misfits: self.misfits(rows),
                ..Batch::new(columns, rows.len(), places)
            },
            times: rows.iter().map(|&row| self.time(row)).collect::<Option<_>>().unwrap_or_default(),
            former_keys: key.iter().map(|&position| self.column(position, &former)).collect::<Result<_>>()?,
            omitted,
        })
    }

    /// Those of the rows that count. A bad value that was soon corrected stops nothing.
    fn misfits(&self, rows: &[Row]) -> Vec<Misfit> {
        let all = self
            .all
            .iter()
            .enumerate()
            .flat_map(|(batch, changes)| changes.batch.misfits.iter().map(move |misfit| (batch, misfit)));
        let indexes = std::cell::LazyCell::new(|| {
            rows.iter().copied().zip(0..).collect::<std::collections::HashMap<Row, usize>>()
        });
        all.filter_map(|(batch, misfit)| Some(Misfit { row: *indexes.get(&(batch, misfit.row))?, ..misfit.clone() }))
            .collect()
    }
}
