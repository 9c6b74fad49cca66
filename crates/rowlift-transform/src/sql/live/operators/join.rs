//! Every kind of join. Each side is a bag of rows by key.
//!
//! The pairs change by: left rows that come × the new right, left rows that go × the old right, and left rows that
//! stay × the right's changes. Where a row's output depends on whether it has a partner, that is read off the other
//! side, or with a further condition off a tree that counts each row's pairs.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::not;
use rowlift_store::{Cursor, Entries, Entry, Tree};

use crate::sql::live::circuit::{Delta, Operator, Outcome, Outlet};
use crate::sql::live::encoding::{Codec, Encoded, Parts, Pending, arrange};
use crate::sql::live::expressions::{Expressions, Key};

/// What a side's rows give by themselves.
#[derive(Clone, Copy, PartialEq)]
pub enum Alone {
    Nothing,
    /// Those without a partner, beside NULLs.
    Padded,
    IfMatched,
    IfUnmatched,
    /// All, with whether they have a partner.
    Marked,
}

pub struct Side {
    pub key: Key,
    pub rows: Codec,
    pub tree: Tree,
    pub alone: Alone,
    /// Counts the pairs that each row is in.
    pub pairs: Option<Tree>,
    /// Later changes will need its rows.
    pub is_kept: bool,
}

pub struct Join {
    pub sides: [Side; 2],
    /// Over the columns of both sides. It may be empty.
    pub condition: Expressions,
    pub gives_pairs: bool,
    pub null_equals_null: bool,
}

/// The rows of one side that are ready to go out by themselves: those without a partner, and those with one.
type Lone = [Pending<1>; 2];

impl Operator for Join {
    fn take(&self, port: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let (side, mut weights) = (&self.sides[port], delta.weights.clone());
        let keys = side.key.columns(delta)?;
        let nulls = keys.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
        if let Some(nulls) = nulls.filter(|nulls| !self.null_equals_null && nulls.null_count() > 0) {
            weights.iter_mut().zip(&nulls).for_each(|(weight, is_valid)| *weight *= i64::from(is_valid));
            self.emit_alone(port, delta.filtered(&not(&BooleanArray::new(nulls.into_inner(), None))?)?, false, out)?;
        }
        let parts = [&side.key.codec.encode(&keys)?, &Encoded::default(), &side.rows.encode(&delta.columns)?];
        arrange(&mut out.work.store, side.tree, parts, &weights)
    }

    fn evaluate(&self, out: &mut Outlet) -> Outcome {
        if self.sides.iter().all(|side| out.work.store.fresh(side.tree).is_empty()) {
            return Ok(());
        }
        if self.gives_pairs || self.sides.iter().any(|side| side.pairs.is_some()) {
            self.pair(0, out, |change, right| change * if change > 0 { right.weight() } else { right.old })?;
            if !out.work.store.old(self.sides[0].tree).is_empty() {
                self.pair(1, out, |change, left| change * left.old.min(left.weight()))?;
            }
        }
        for (port, side) in self.sides.iter().enumerate().filter(|(_, side)| side.alone != Alone::Nothing) {
            let mut lone = [Pending::new(), Pending::new()];
            match side.pairs {
                Some(pairs) => self.judge_by_pairs(port, pairs, &mut lone, out)?,
                None => self.judge_by_keys(port, &mut lone, out)?,
            }
            self.flush_lone(port, &mut lone, out)?;
        }
        for side in &self.sides {
            if !side.is_kept {
                out.work.store.take_fresh(side.tree);
            }
            side.pairs.into_iter().chain([side.tree]).try_for_each(|tree| out.work.store.settle(tree))?;
        }
        Ok(())
    }
}

impl Join {
    /// Pairs one side's changes with the other's rows. A key's changes are taken in blocks, for each of which the other
    /// side's rows of that key are read once.
    fn pair(&self, port: usize, out: &mut Outlet, weight_of: impl Fn(i64, &Entry) -> i64) -> Outcome {
        let mut changes = out.work.store.fresh(self.sides[port].tree).scan()?;
        let mut others = out.work.store.all(self.sides[1 - port].tree).cursor();
        let (mut block, mut pairs, mut key) = (Pending::<1>::new(), Pending::new(), Vec::new());
        while let Some(first) = changes.entry().map(|entry| Parts::of(entry.key).key) {
            if first == key {
                others.rewind();
            }
            first.clone_into(&mut key);
            while let Some(entry) = changes.within(&key).filter(|_| !out.is_full(block.size())) {
                block.push([entry.key], entry.fresh);
                changes.step()?;
            }
            others.seek(&key)?;
            while let Some(other) = others.within(&key) {
                for (own, &change) in block.lists[0].iter().zip(&block.weights) {
                    pairs.push(if port == 0 { [own, other.key] } else { [other.key, own] }, weight_of(change, &other));
                    if out.is_full(pairs.size()) {
                        self.flush_pairs(&mut pairs, out)?;
                    }
                }
                others.step()?;
            }
            block.clear();
        }
        self.flush_pairs(&mut pairs, out)
    }

    fn flush_pairs(&self, pairs: &mut Pending<2>, out: &mut Outlet) -> Outcome {
        if pairs.weights.is_empty() {
            return Ok(());
        }
        let decoded =
            |port: usize| self.sides[port].rows.decode(pairs.lists[port].iter().map(|entry| Parts::of(entry).row));
        let mut delta = Delta { columns: [decoded(0)?, decoded(1)?].concat(), weights: pairs.weights.clone() };
        if let Some(mask) = self.condition.mask(&delta)? {
            for (side, list) in self.sides.iter().zip(&pairs.lists) {
                let (Some(tree), mut entries) = (side.pairs, Entries::default()) else { continue };
                let passing = mask.iter().enumerate().filter(|(_, passes)| *passes == Some(true));
                passing.for_each(|(pair, _)| entries.push(list.get(pair), delta.weights[pair], &[]));
                out.work.store.write(tree, &mut entries)?;
            }
            delta = delta.filtered(&mask)?;
        }
        pairs.clear();
        if self.gives_pairs { out.emit(&delta) } else { rowlift_core::interrupt::check().map_err(Into::into) }
    }

    /// Without a condition, all rows of a key have a partner or none has.
    fn judge_by_keys(&self, port: usize, lone: &mut Lone, out: &mut Outlet) -> Outcome {
        let (own, other, store) = (self.sides[port].tree, self.sides[1 - port].tree, &out.work.store);
        let (mut rows, mut partners) = (store.all(own).cursor(), store.all(other).cursor());
        let mut changes = [store.fresh(own).scan()?, store.fresh(other).scan()?];
        let first_key = |cursor: &Cursor| cursor.entry().map(|entry| Parts::of(entry.key).key.to_vec());
        while let Some(key) = changes.iter().filter_map(first_key).min() {
            let mut is_matched = [false, false];
            partners.seek(&key)?;
            while let Some(partner) = partners.within(&key).filter(|_| is_matched != [true, true]) {
                is_matched = [is_matched[0] || partner.old > 0, is_matched[1] || partner.weight() > 0];
                partners.step()?;
            }
            let affected = if is_matched[0] == is_matched[1] { &mut changes[0] } else { &mut rows };
            affected.seek(&key)?;
            while let Some(row) = affected.within(&key) {
                self.note_alone(port, row, is_matched, lone, out)?;
                affected.step()?;
            }
            for cursor in &mut changes {
                while cursor.within(&key).is_some() {
                    cursor.step()?;
                }
            }
        }
        Ok(())
    }

    fn judge_by_pairs(&self, port: usize, pairs: Tree, lone: &mut Lone, out: &mut Outlet) -> Outcome {
        let (own, store) = (self.sides[port].tree, &out.work.store);
        let (mut rows, mut counts) = (store.all(own).cursor(), store.all(pairs).cursor());
        let mut touched = [store.fresh(own).scan()?, store.fresh(pairs).scan()?];
        while let Some(entry) = touched.iter().filter_map(Cursor::entry).map(|entry| entry.key).min().map(Vec::from) {
            let is_matched = counts.find(&entry)?.map_or([false, false], |count| [count.old > 0, count.weight() > 0]);
            if let Some(row) = rows.find(&entry)? {
                self.note_alone(port, row, is_matched, lone, out)?;
            }
            touched.iter_mut().filter(|cursor| cursor.within(&entry).is_some()).try_for_each(Cursor::step)?;
        }
        Ok(())
    }

    /// `was` and `is` tell whether the row had a partner, and has one.
    fn note_alone(&self, port: usize, row: Entry, [was, is]: [bool; 2], lone: &mut Lone, out: &mut Outlet) -> Outcome {
        let changes = if was == is { [(is, row.fresh), (is, 0)] } else { [(was, -row.old), (is, row.weight())] };
        for (is_matched, weight) in changes.into_iter().filter(|(is_matched, _)| self.shows(port, *is_matched)) {
            lone[usize::from(is_matched)].push([Parts::of(row.key).row], weight);
        }
        if out.is_full(lone[0].size() + lone[1].size()) { self.flush_lone(port, lone, out) } else { Ok(()) }
    }

    fn shows(&self, port: usize, is_matched: bool) -> bool {
        match self.sides[port].alone {
            Alone::Nothing => false,
            Alone::Padded | Alone::IfUnmatched => !is_matched,
            Alone::IfMatched => is_matched,
            Alone::Marked => true,
        }
    }

    fn flush_lone(&self, port: usize, lone: &mut Lone, out: &mut Outlet) -> Outcome {
        lone.iter_mut().zip([false, true]).try_for_each(|(rows, is_matched)| {
            self.emit_alone(port, rows.take([&self.sides[port].rows])?, is_matched, out)
        })
    }

    fn emit_alone(&self, port: usize, mut delta: Delta, is_matched: bool, out: &mut Outlet) -> Outcome {
        let (rows, width) = (delta.rows(), delta.columns.len());
        let beside: Vec<ArrayRef> = match self.sides[port].alone {
            _ if !self.shows(port, is_matched) => return Ok(()),
            Alone::Padded => self.sides[1 - port].rows.nulls(rows),
            Alone::Marked => vec![Arc::new(BooleanArray::from(vec![is_matched; rows]))],
            _ => Vec::new(),
        };
        let place = if port == 1 && self.gives_pairs { 0 } else { width };
        delta.columns.splice(place..place, beside);
        out.emit(&delta)
    }
}
