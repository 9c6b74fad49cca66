//! `GROUP BY` and `DISTINCT`.
//!
//! A map holds for each group its count of rows and a slot for each function. Totals are updated as deltas come.
//! Whatever needs the whole transaction is finished afterwards, and then the group's old and new rows go out.

mod call;
mod floats;
mod slot;

use std::sync::Arc;

use arrow_array::{ArrayRef, UInt64Array};
use datafusion::logical_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};
use datafusion::logical_expr::{self, Expr, GroupingSet};
use foldhash::HashMap;
use rowlift_store::{Entries, Store, Tree};

pub use self::call::Call;
use self::call::Counted;
use self::slot::Kind;
pub use self::slot::{Slot, take_integer};
use crate::sql::live::circuit::{Circuit, Delta, Operator, Outcome, Outlet};
use crate::sql::live::encoding::{Codec, Encoded, Parts, Pending, arrange};
use crate::sql::live::expressions::{Key, Scope};

pub struct Aggregate {
    /// With grouping sets, its codec has a last column that tells them apart.
    key: Key,
    /// For each set, which of the key's columns it has, and its number.
    sets: Vec<(Vec<bool>, u64)>,
    calls: Vec<Call>,
    rows: Codec,
    groups: Tree,
}

/// Some groups: their counts of rows, and their slots call by call.
struct States {
    rows: Vec<i64>,
    slots: Vec<Vec<Slot>>,
}

/// The sets of `ROLLUP`, `CUBE` and `GROUPING SETS`, numbered as the engine does.
fn sets_of(written: &[Expr], all: &[&Expr]) -> Outcome<Vec<(Vec<bool>, u64)>> {
    let neutral = Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()]));
    let sets = match written {
        [set @ Expr::GroupingSet(_)] => enumerate_grouping_sets(vec![set.clone(), neutral])?,
        _ => Vec::new(),
    };
    let [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] = &sets[..] else {
        return Ok(vec![(vec![true; all.len()], 0)]);
    };
    let sets: Vec<Vec<bool>> = sets.iter().map(|set| all.iter().map(|column| set.contains(column)).collect()).collect();
    let numbered = |(index, set): (usize, &Vec<bool>)| {
        let repeats = sets[..index].iter().filter(|earlier| *earlier == set).count() as u64;
        (set.clone(), set.iter().fold(repeats, |number, has| number << 1 | u64::from(!has)))
    };
    Ok(sets.iter().enumerate().map(numbered).collect())
}

impl Aggregate {
    pub fn new(node: &logical_expr::Aggregate, scope: Scope, circuit: &mut Circuit) -> Outcome<Aggregate> {
        let columns = grouping_set_to_exprlist(&node.group_expr)?;
        let fields = &node.schema.fields()[..node.schema.fields().len() - node.aggr_expr.len()];
        let codec = Codec::new(fields.iter().map(|field| field.data_type().clone()))?;
        let calls = Call::all(&node.aggr_expr, scope, circuit)?;
        let gathers = calls.iter().any(|call| call.kind == Kind::Gathered);
        Ok(Aggregate {
            sets: sets_of(&node.group_expr, &columns)?,
            key: Key { expressions: scope.compile(columns)?, codec },
            rows: if gathers { scope.codec()? } else { Codec::new([])? },
            groups: circuit.tree(),
            calls,
        })
    }

    /// The functions for which a change costs a reading of its whole group.
    pub fn rereading(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().filter(|call| call.rereads()).map(|call| call.function.fun().name())
    }

    fn keys(&self, columns: &[ArrayRef], (has, number): &(Vec<bool>, u64), rows: usize) -> Outcome<Encoded> {
        let own = |(column, has): (&ArrayRef, &bool)| match has {
            true => column.clone(),
            false => arrow_array::new_null_array(column.data_type(), rows),
        };
        let number: ArrayRef = Arc::new(UInt64Array::from_value(*number, rows));
        self.key.codec.encode(&columns.iter().zip(has).map(own).chain([number]).collect::<Vec<_>>())
    }

    fn no_states(&self) -> States {
        States { rows: Vec::new(), slots: vec![Vec::new(); self.calls.len()] }
    }

    fn read(&self, mut state: &[u8], states: &mut States) {
        states.rows.push(take_integer(&mut state));
        self.calls.iter().zip(&mut states.slots).for_each(|(call, slots)| slots.push(call.kind.read(&mut state)));
    }

    fn write(&self, states: &States, group: usize, state: &mut Vec<u8>) {
        state.clear();
        state.extend(states.rows[group].to_le_bytes());
        self.calls.iter().zip(&states.slots).for_each(|(call, slots)| call.kind.write(&slots[group], state));
    }

    /// Reads the groups of some rows, lets `change` work on them with each row's group, and writes them back.
    fn update<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        store: &mut Store,
        change: impl FnOnce(&[usize], &mut States) -> Outcome,
    ) -> Outcome {
        let mut numbers = HashMap::default();
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let mut groups: Vec<usize> = keys.map(number).collect();
        let mut sorted: Vec<(&[u8], usize)> = numbers.into_iter().collect();
        sorted.sort_unstable();
        let (mut lookup, mut states) = (store.all(self.groups).lookup(), self.no_states());
        let (mut places, mut is_new) = (vec![0; sorted.len()], Vec::new());
        for (place, &(key, number)) in sorted.iter().enumerate() {
            let state = lookup.get(key)?;
            self.read(state.unwrap_or_default(), &mut states);
            is_new.push(state.is_none());
            places[number] = place;
        }
        groups.iter_mut().for_each(|group| *group = places[*group]);
        change(&groups, &mut states)?;
        let (mut entries, mut state) = (Entries::default(), Vec::new());
        for (group, (key, _)) in sorted.iter().enumerate() {
            self.write(&states, group, &mut state);
            entries.push(key, is_new[group].into(), &state);
        }
        Ok(store.write(self.groups, &mut entries)?)
    }

    /// A set without columns has its row even when there is no input, so it starts with one that never goes.
    fn seed(&self, store: &mut Store) -> Outcome {
        for set in self.sets.iter().filter(|(has, _)| !has.contains(&true)) {
            let keys = self.keys(&self.key.codec.nulls(1), set, 1)?;
            self.update([keys.get(0)].into_iter(), store, |_, states| {
                states.rows[0] += 1;
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Adds to a total of distinct values those that a group has gained or lost.
    fn count_distinct(&self, index: usize, tree: Tree, out: &mut Outlet) -> Outcome {
        let (mut changes, mut old) = (out.work.store.fresh(tree).scan()?, out.work.store.old(tree).cursor());
        let (call, mut pending) = (&self.calls[index], Pending::new());
        while let Some(change) = changes.entry() {
            let (before, parts) = (old.find(change.key)?.map_or(0, |entry| entry.old), Parts::of(change.key));
            pending.push([parts.key, parts.order], i64::from(before + change.fresh > 0) - i64::from(before > 0));
            changes.step()?;
            if changes.entry().is_none() || out.is_full(pending.size()) {
                let values = call.codec.decode(pending.lists[1].iter())?;
                self.update(pending.lists[0].iter(), &mut out.work.store, |groups, states| {
                    call.kind.add(
                        &values[0],
                        pending.weights.iter().copied().enumerate(),
                        |row| groups[row],
                        &mut states.slots[index],
                    )
                })?;
                pending.clear();
            }
        }
        Ok(())
    }

    /// `pending` has keys and states.
    fn emit(&self, pending: &mut Pending<2>, out: &mut Outlet) -> Outcome {
        let (mut columns, mut states) = (self.key.codec.decode(pending.lists[0].iter())?, self.no_states());
        pending.lists[1].iter().for_each(|state| self.read(state, &mut states));
        for (call, slots) in self.calls.iter().zip(states.slots) {
            columns.push(call.results(&slots)?);
        }
        let weights = pending.weights.clone();
        pending.clear();
        out.emit(&Delta { columns, weights })
    }
}

impl Operator for Aggregate {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let (store, none, rows) = (&mut out.work.store, Encoded::default(), self.rows.encode(&delta.columns)?);
        let prepare = |call: &Call| match (call.kind, &call.order) {
            (Kind::Gathered, Some(order)) => {
                Ok(Counted { encoded: order.encode(delta)?, weights: delta.weights.clone(), arguments: Vec::new() })
            }
            (Kind::Gathered, None) => Ok(Counted::default()),
            _ => call.counted(delta),
        };
        let (inputs, columns) =
            (self.calls.iter().map(prepare).collect::<Outcome<Vec<_>>>()?, self.key.columns(delta)?);
        for set in &self.sets {
            let keys = self.keys(&columns, set, delta.rows())?;
            self.update((0..delta.rows()).map(|row| keys.get(row)), store, |groups, states| {
                groups.iter().zip(&delta.weights).for_each(|(&group, weight)| states.rows[group] += weight);
                let calls = self.calls.iter().zip(&inputs).zip(&mut states.slots);
                let mut direct = calls.filter(|((call, _), _)| call.kind != Kind::Gathered && !call.counts_distinct());
                direct.try_for_each(|((call, counted), slots)| {
                    call.add(counted, 0..delta.rows(), |row| groups[row], slots)
                })
            })?;
            for (call, Counted { encoded, weights, .. }) in self.calls.iter().zip(&inputs) {
                let parts = [&keys, encoded, if call.kind == Kind::Gathered { &rows } else { &none }];
                call.tree.map_or(Ok(()), |tree| arrange(store, tree, parts, weights))?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, out: &mut Outlet) -> Outcome {
        if out.work.is_first {
            self.seed(&mut out.work.store)?;
        }
        for (index, call) in self.calls.iter().enumerate() {
            if let Some(tree) = call.tree.filter(|_| call.counts_distinct()) {
                self.count_distinct(index, tree, out)?;
            }
        }
        let store = &mut out.work.store;
        let (mut touched, mut old) = (store.take_fresh(self.groups).scan()?, store.old(self.groups).lookup());
        let mut cursors: Vec<_> = self.calls.iter().map(|call| Some(store.all(call.tree?).cursor())).collect();
        let (mut pending, mut entries, mut state) = (Pending::new(), Entries::default(), Vec::new());
        let mut states = self.no_states();
        while let Some(group) = touched.entry() {
            states.rows.clear();
            states.slots.iter_mut().for_each(Vec::clear);
            self.read(group.value, &mut states);
            for ((call, cursor), slots) in self.calls.iter().zip(&mut cursors).zip(&mut states.slots) {
                let (Some(cursor), value) = (cursor.as_mut().filter(|_| states.rows[0] > 0), &mut slots[0].value)
                else {
                    continue;
                };
                if call.kind == Kind::Gathered {
                    *value = call.gather(group.key, cursor, &self.rows, out.work.batch_bytes())?;
                } else if call.kind == Kind::Extreme && !value.is_empty() {
                    cursor.seek(&[group.key, value].concat())?;
                    while cursor.within(group.key).is_some_and(|entry| entry.weight() == 0) {
                        cursor.step()?;
                    }
                    cursor.within(group.key).map_or(&[][..], |entry| Parts::of(entry.key).order).clone_into(value);
                }
            }
            self.write(&states, 0, &mut state);
            let (before, now) = (old.get(group.key)?, Some(&state[..]).filter(|_| states.rows[0] > 0));
            if before != now {
                entries.push(
                    group.key,
                    i64::from(now.is_some()) - i64::from(before.is_some()),
                    now.unwrap_or_default(),
                );
            }
            // The count of rows comes first, and is not shown.
            if before.map(|state| &state[8..]) != now.map(|state| &state[8..]) {
                before.inspect(|state| pending.push([group.key, state], -1));
                now.inspect(|state| pending.push([group.key, state], 1));
            }
            touched.step()?;
            if touched.entry().is_none() || out.is_full(pending.size() + entries.size()) {
                out.work.store.write(self.groups, &mut entries)?;
                self.emit(&mut pending, out)?;
            }
        }
        let mut trees = self.calls.iter().filter_map(|call| call.tree).chain([self.groups]);
        Ok(trees.try_for_each(|tree| out.work.store.settle(tree))?)
    }
}
