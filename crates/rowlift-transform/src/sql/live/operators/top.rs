//! `ORDER BY` with `LIMIT` or `OFFSET`. It keeps all rows in order, and reads only as far as the limit.

use std::ops::Range;

use rowlift_store::Tree;

use crate::sql::live::circuit::{Delta, Operator, Outcome, Outlet};
use crate::sql::live::encoding::{Codec, Encoded, Parts, Pending, arrange};
use crate::sql::live::expressions::Key;

pub struct Top {
    pub order: Key,
    pub rows: Codec,
    pub tree: Tree,
    /// The places in the order whose rows are wanted.
    pub places: Range<i64>,
}

impl Operator for Top {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let parts = [&Encoded::default(), &self.order.encode(delta)?, &self.rows.encode(&delta.columns)?];
        arrange(&mut out.work.store, self.tree, parts, &delta.weights)
    }

    fn evaluate(&self, out: &mut Outlet) -> Outcome {
        let (mut changes, mut pending) = (out.work.store.fresh(self.tree).scan()?, Pending::new());
        if changes.entry().is_none() {
            return Ok(());
        }
        // The rows that have been passed, in the old order and in the new.
        let (mut cursor, mut old, mut new) = (out.work.store.all(self.tree).scan()?, 0, 0);
        let wanted =
            |passed: i64, count: i64| ((passed + count).min(self.places.end) - passed.max(self.places.start)).max(0);
        while let Some(entry) = cursor.entry().filter(|_| old.min(new) < self.places.end) {
            changes.seek(entry.key)?;
            if old == new && changes.entry().is_none() {
                break;
            }
            pending.push([Parts::of(entry.key).row], wanted(new, entry.weight()) - wanted(old, entry.old));
            (old, new) = (old + entry.old, new + entry.weight());
            if out.is_full(pending.size()) {
                out.emit(&pending.take([&self.rows])?)?;
            }
            cursor.step()?;
        }
        out.emit(&pending.take([&self.rows])?)?;
        Ok(out.work.store.settle(self.tree)?)
    }
}
