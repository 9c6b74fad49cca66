//! The needed columns of an input, by its key. It turns what a log tells into the rows that go and those that come.
//!
//! A transaction's rows are written blindly, the last of a key winning, and are compared with the old ones at its end.
//! With a key, a value is a [`Tag`] and the other columns. Without one, the tree is a bag of whole rows.

use std::ops::Range;

use arrow_array::{ArrayRef, NullArray};
use rowlift_core::change_log::{ChangedRows, RowChange};
use rowlift_core::{Error, ErrorKind, Fault, Table, Type};
use rowlift_store::{Entries, Tree};

use super::circuit::{Delta, Outcome, Outlet, Work};
use super::encoding::{Codec, Encoded, Pending};
use super::omitted::complete;

#[derive(Clone, Copy, PartialEq)]
pub enum Tag {
    Gone,
    Current,
    /// A later version was rejected, so this one cannot supply the cells that an update leaves out.
    Stale,
}

pub struct Mirror {
    pub table: Table,
    /// Without a primary key, all needed columns.
    pub key: Vec<usize>,
    pub rest: Vec<usize>,
    pub codecs: [Codec; 2],
    pub tree: Tree,
    /// Where its changes go.
    pub node: usize,
    /// The columns whose types were guessed, and would be others if a value did not fit.
    guessed: Vec<usize>,
    is_static: bool,
    /// In this transaction: all rows have gone, and a row with an unknown key was rejected.
    is_cleared: bool,
    is_incomplete: bool,
}

/// Changes that are encoded and complete. Rows without a tag are passed over.
pub struct Prepared {
    keys: Encoded,
    rests: Encoded,
    tags: Vec<Option<Tag>>,
}

impl Mirror {
    /// `stated` tells for each column whether the user chose its type.
    pub fn new(
        table: Table,
        needed: &[bool],
        stated: &[bool],
        is_static: bool,
        tree: Tree,
        node: usize,
    ) -> Outcome<Mirror> {
        let needed = (0..needed.len()).filter(|&position| needed[position]);
        let mut key: Vec<usize> = table.primary_key.iter().filter_map(|name| table.position(name)).collect();
        if key.is_empty() {
            key = needed.clone().collect();
        }
        let rest: Vec<usize> = needed.filter(|position| !key.contains(position)).collect();
        let codec = |positions: &[usize]| Codec::new(positions.iter().map(|&at| table.columns[at].ty.storage()));
        let may_widen = |at: &usize| table.guessed && !stated[*at] && table.columns[*at].ty != Type::Text;
        let (guessed, codecs) = ((0..stated.len()).filter(may_widen).collect(), [codec(&key)?, codec(&rest)?]);
        Ok(Mirror { table, key, rest, codecs, tree, node, guessed, is_static, is_cleared: false, is_incomplete: false })
    }

    pub fn has_key(&self) -> bool {
        !self.table.primary_key.is_empty()
    }

    pub fn reads(&self, position: usize) -> bool {
        self.key.contains(&position) || self.rest.contains(&position)
    }

    pub fn clear(&mut self, work: &mut Work) {
        work.store.take_fresh(self.tree);
        (self.is_cleared, self.is_incomplete) = (true, false);
    }

    pub fn prepare(&mut self, mut rows: ChangedRows, work: &mut Work) -> Outcome<Prepared> {
        let tag = |kind: &RowChange| Some(if *kind == RowChange::Delete { Tag::Gone } else { Tag::Current });
        let mut tags: Vec<Option<Tag>> = rows.kinds.iter().map(tag).collect();
        self.set_aside(&mut rows, &mut tags, work)?;
        let keys = self.codecs[0].encode(self.key.iter().map(|&position| &rows.batch.columns[position]))?;
        let rests = self.codecs[1].encode(&complete(self, &rows, &keys, &mut tags, &work.store)?)?;
        Ok(Prepared { keys, rests, tags })
    }

    /// Rejects the rows that do not fit. Those whose keys are known become stale.
    fn set_aside(&mut self, rows: &mut ChangedRows, tags: &mut [Option<Tag>], work: &mut Work) -> Outcome {
        let mut misfits = std::mem::take(&mut rows.batch.misfits);
        self.is_incomplete |= !rows.batch.dropped.is_empty();
        std::mem::take(&mut rows.batch.dropped).into_iter().try_for_each(|fault| work.reject(fault))?;
        misfits.sort_by_key(|misfit| misfit.row);
        for misfit in misfits {
            let (column, tag) = (misfit.cell.as_ref().map(|(position, _)| *position), &mut tags[misfit.row]);
            let spoils_key = column.is_none_or(|position| self.key.contains(&position));
            if !spoils_key && (*tag != Some(Tag::Current) || column.is_some_and(|position| !self.reads(position))) {
                continue;
            }
            let fault = Fault::new(&self.table, &rows.batch, &misfit, column.map(|at| &self.table.columns[at]));
            if !work.is_first && column.is_some_and(|position| self.guessed.contains(&position)) {
                return Err(Error::of(ErrorKind::Misguess, fault.into_error().message()).into());
            }
            // A row that was set aside when it came has nothing to delete.
            if *tag == Some(Tag::Current) {
                work.reject(fault)?;
            }
            self.is_incomplete |= column.is_none();
            *tag = (!spoils_key).then_some(Tag::Stale);
        }
        Ok(())
    }

    pub fn write(&self, Prepared { keys, rests, tags }: &Prepared, rows: Range<usize>, work: &mut Work) -> Outcome {
        let mut entries = Entries::default();
        for row in rows {
            match tags[row] {
                None => {}
                Some(tag) if !self.has_key() => entries.push(keys.get(row), if tag == Tag::Gone { -1 } else { 1 }, &[]),
                Some(Tag::Gone) => entries.push(keys.get(row), 0, &[Tag::Gone as u8]),
                Some(tag) => entries.push_parts(&[keys.get(row)], 0, &[&[tag as u8], rests.get(row)]),
            }
        }
        Ok(work.store.write(self.tree, &mut entries)?)
    }

    /// Keeps and passes on only what differs from the old rows.
    pub fn evaluate(&mut self, out: &mut Outlet) -> Outcome {
        let (fresh, old) = (out.work.store.take_fresh(self.tree), out.work.store.old(self.tree));
        // A row that could not be read may hide any key.
        let is_cleared = std::mem::take(&mut self.is_cleared) && !(self.is_incomplete && self.has_key());
        let (mut changes, mut values, mut counts) = (fresh.scan()?, old.lookup(), old.cursor());
        let mut differences = Differences { mirror: self, rows: Pending::new(), entries: Entries::default() };
        while let Some(change) = changes.entry() {
            if self.has_key() {
                let now = Some(change.value).filter(|value| value[0] != Tag::Gone as u8);
                differences.replace(change.key, values.get(change.key)?, now, out)?;
            } else {
                let before = counts.find(change.key)?.map_or(0, |entry| entry.old);
                let now = change.fresh + if is_cleared { 0 } else { before };
                differences.count(change.key, now.max(0) - before, out)?;
            }
            changes.step()?;
        }
        if is_cleared {
            let (mut rows, mut again) = (old.scan()?, fresh.cursor());
            while let Some(row) = rows.entry() {
                match again.find(row.key)? {
                    Some(_) => {}
                    None if self.has_key() => differences.replace(row.key, Some(row.value), None, out)?,
                    None => differences.count(row.key, -row.old, out)?,
                }
                rows.step()?;
            }
        }
        differences.flush(out)?;
        Ok(out.work.store.settle(self.tree)?)
    }
}

struct Differences<'m> {
    mirror: &'m Mirror,
    rows: Pending<2>,
    entries: Entries,
}

impl Differences<'_> {
    fn replace(&mut self, key: &[u8], before: Option<&[u8]>, now: Option<&[u8]>, out: &mut Outlet) -> Outcome {
        if before != now && !self.mirror.is_static {
            self.entries.push(key, i64::from(now.is_some()) - i64::from(before.is_some()), now.unwrap_or_default());
        }
        let (before, now) = (before.map(|value| &value[1..]), now.map(|value| &value[1..]));
        if before != now {
            before.inspect(|rest| self.rows.push([key, rest], -1));
            now.inspect(|rest| self.rows.push([key, rest], 1));
        }
        if out.is_full(self.rows.size()) { self.flush(out) } else { Ok(()) }
    }

    fn count(&mut self, row: &[u8], weight: i64, out: &mut Outlet) -> Outcome {
        if weight != 0 && !self.mirror.is_static {
            self.entries.push(row, weight, &[]);
        }
        self.rows.push([row, &[]], weight);
        if out.is_full(self.rows.size()) { self.flush(out) } else { Ok(()) }
    }

    /// The delta has all of the table's columns, with placeholders for those that are not needed.
    fn flush(&mut self, out: &mut Outlet) -> Outcome {
        let Mirror { table, key, rest, codecs: [keys, rests], tree, .. } = self.mirror;
        out.work.store.write(*tree, &mut self.entries)?;
        let Delta { columns: needed, weights } = self.rows.take([keys, rests])?;
        let mut columns = vec![std::sync::Arc::new(NullArray::new(weights.len())) as ArrayRef; table.columns.len()];
        key.iter().chain(rest).zip(needed).for_each(|(&position, column)| columns[position] = column);
        out.emit(&Delta { columns, weights })
    }
}
