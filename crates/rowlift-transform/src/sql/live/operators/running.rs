//! Window functions over all rows up to the current one: numberings, and running totals and extremes.
//!
//! Rows of one place in the order are peers. A map holds the totals after each set of peers, in the opposite order so
//! that those before a change can be found. The work starts there, and ends where the later rows cannot differ.

use std::sync::Arc;

use arrow_array::{ArrayRef, UInt64Array};
use rowlift_store::{Cursor, Entries, Tree};

use super::aggregate::{Call, Slot, take_integer};
use super::reach::Ranking;
use super::window::{check_room, inverted};
use crate::sql::live::circuit::{Delta, Operator, Outcome, Outlet};
use crate::sql::live::encoding::{Codec, Parts, RowList};
use crate::sql::live::expressions::Key;

pub enum Function {
    Number(Ranking),
    /// A call by its position, and whether a row's result includes its later peers.
    Total(usize, bool),
}

pub struct Running {
    pub partition: Key,
    pub order: Key,
    /// All that the calls look at. An entry's row is followed by these and their length.
    pub inputs: Key,
    pub rows: Codec,
    pub functions: Vec<Function>,
    pub calls: Vec<Call>,
    pub tree: Tree,
    pub totals: Tree,
}

/// Of the rows that have been passed.
#[derive(Default)]
struct Totals {
    rows: u64,
    places: u64,
    slots: Vec<Slot>,
}

struct Peers {
    /// In the map of totals.
    key: Vec<u8>,
    /// The stored totals before them, unless they follow those before.
    restart: Option<Vec<u8>>,
    counts: [usize; 2],
}

/// What waits to be worked on, with the old and the new version of the rows and of the totals before them.
#[derive(Default)]
struct Block {
    peers: Vec<Peers>,
    rows: [RowList; 2],
    totals: [Totals; 2],
}

impl Operator for Running {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let (keys, orders, inputs) =
            (self.partition.encode(delta)?, self.order.encode(delta)?, self.inputs.encode(delta)?);
        let (rows, mut entries) = (self.rows.encode(&delta.columns)?, Entries::default());
        for (at, &weight) in delta.weights.iter().enumerate() {
            let row = &[rows.get(at), inputs.get(at), &(inputs.get(at).len() as u32).to_le_bytes()].concat();
            Parts { key: keys.get(at), order: orders.get(at), row }.push(weight, &mut entries);
        }
        Ok(out.work.store.write(self.tree, &mut entries)?)
    }

    fn evaluate(&self, out: &mut Outlet) -> Outcome {
        let (store, mut block) = (&out.work.store, Block::default());
        let (mut changes, mut rows) = (store.fresh(self.tree).scan()?, store.all(self.tree).cursor());
        let mut stored = store.old(self.totals).cursor();
        while let Some(change) = changes.entry().map(|entry| entry.key.to_vec()) {
            let Parts { key: partition, order, .. } = Parts::of(&change);
            stored.rewind();
            if stored.find(&[partition, &inverted(order)].concat())?.is_some() {
                stored.step()?;
            }
            let mut restart = Some(stored.within(partition).map_or(Vec::new(), |entry| entry.value.into()));
            let mut differs = false;
            rows.seek(&[partition, order].concat())?;
            while (differs || restart.is_some()) && rows.within(partition).is_some() {
                differs |= read_peers(&mut rows, restart.take(), &mut block, out)?;
                if out.is_full(block.rows[0].size() + block.rows[1].size()) {
                    self.flush(&mut block, out)?;
                }
            }
            let Some(next) = rows.entry() else { break };
            changes.seek(next.key)?;
        }
        self.flush(&mut block, out)?;
        Ok([self.tree, self.totals].into_iter().try_for_each(|tree| out.work.store.settle(tree))?)
    }
}

/// Reads the peers at a cursor, and tells whether the rows after them may get other results than before.
fn read_peers(rows: &mut Cursor, restart: Option<Vec<u8>>, block: &mut Block, out: &Outlet) -> Outcome<bool> {
    let Some(Parts { key, order, .. }) = rows.entry().map(|entry| Parts::of(entry.key)) else { return Ok(false) };
    let (prefix, key) = ([key, order].concat(), [key, &inverted(order)].concat());
    let (mut counts, mut changed) = ([0, 0], Vec::new());
    while let Some(entry) = rows.within(&prefix) {
        let (rest, length) = Parts::of(entry.key).row.split_last_chunk().unwrap_or((&[], &[0; 4]));
        let (row, inputs) = rest.split_at(rest.len() - u32::from_le_bytes(*length) as usize);
        for ((list, count), copies) in block.rows.iter_mut().zip(&mut counts).zip([entry.old, entry.weight()]) {
            check_room(list, row, copies, out)?;
            (0..copies).for_each(|_| list.push(row));
            *count += copies as usize;
        }
        changed.extend((entry.fresh != 0).then(|| (inputs.to_vec(), entry.fresh)));
        rows.step()?;
    }
    block.peers.push(Peers { key, restart, counts });
    changed.sort_unstable();
    Ok(changed.chunk_by(|a, b| a.0 == b.0).any(|same| same.iter().map(|(_, weight)| weight).sum::<i64>() != 0))
}

impl Running {
    fn read(&self, mut bytes: &[u8]) -> Totals {
        let [rows, places] = [(); 2].map(|()| take_integer(&mut bytes) as u64);
        Totals { rows, places, slots: self.calls.iter().map(|call| call.kind.read(&mut bytes)).collect() }
    }

    fn write(&self, totals: &Totals) -> Vec<u8> {
        let mut bytes = [totals.rows, totals.places].map(u64::to_le_bytes).concat();
        self.calls.iter().zip(&totals.slots).for_each(|(call, slot)| call.kind.write(slot, &mut bytes));
        bytes
    }

    fn flush(&self, block: &mut Block, out: &mut Outlet) -> Outcome {
        let (peers, mut entries) = (std::mem::take(&mut block.peers), Entries::default());
        for (version, sign) in [-1, 1].into_iter().enumerate() {
            let rows = std::mem::take(&mut block.rows[version]);
            let mut delta = Delta { columns: self.rows.decode(rows.iter())?, weights: vec![1; rows.len()] };
            let results = self.run(&delta, &peers, version, &mut block.totals[version], |peers, totals| {
                let [was, is] = peers.counts.map(|count| count > 0);
                if sign > 0 {
                    entries.push(
                        &peers.key,
                        i64::from(is) - i64::from(was),
                        &if is { self.write(totals) } else { Vec::new() },
                    );
                }
            })?;
            delta.columns.extend(results);
            delta.weights.fill(sign);
            out.emit(&delta)?;
        }
        Ok(out.work.store.write(self.totals, &mut entries)?)
    }

    /// The functions' columns for one version of the rows. `passed` gets the totals after each set of peers.
    fn run(
        &self,
        rows: &Delta,
        all_peers: &[Peers],
        version: usize,
        totals: &mut Totals,
        mut passed: impl FnMut(&Peers, &Totals),
    ) -> Outcome<Vec<ArrayRef>> {
        let inputs = self.calls.iter().map(|call| call.counted(rows)).collect::<Outcome<Vec<_>>>()?;
        let (mut results, mut start) = (vec![(Vec::new(), Vec::new()); self.functions.len()], 0);
        for peers in all_peers {
            peers.restart.iter().for_each(|stored| *totals = self.read(stored));
            let (count, first) = (peers.counts[version], totals.rows + 1);
            (totals.rows, totals.places) = (totals.rows + count as u64, totals.places + u64::from(count > 0));
            for (function, (numbers, slots)) in self.functions.iter().zip(&mut results) {
                match *function {
                    Function::Number(Ranking::RowNumber) => numbers.extend(first..=totals.rows),
                    Function::Number(Ranking::Rank) => numbers.resize(start + count, first),
                    Function::Number(Ranking::DenseRank) => numbers.resize(start + count, totals.places),
                    Function::Total(call, with_peers) => {
                        let step = if with_peers { count.max(1) } else { 1 };
                        for row in (start..start + count).step_by(step) {
                            self.calls[call].add(&inputs[call], row..row + step, |_| call, &mut totals.slots)?;
                            slots.resize(row + step, totals.slots[call].clone());
                        }
                    }
                }
            }
            passed(peers, totals);
            start += count;
        }
        let column = |(function, (numbers, slots)): (&Function, (Vec<u64>, Vec<Slot>))| match *function {
            Function::Number(_) => Ok(Arc::new(UInt64Array::from(numbers)) as ArrayRef),
            Function::Total(call, _) => self.calls[call].results(&slots),
        };
        self.functions.iter().zip(results).map(column).collect()
    }
}
