//! Turns each key's entries into marks. An entry's last word is the digest of its row's values.

use parking_lot::Mutex;
use rowlift_core::{Changes, Result};

use super::{Change, Kinds, NEW, OLD};
use crate::store::{Entries, Mark, Marks, Position};

type Entry = [u64; 4];
/// A row, and an earlier one that has its key and other values.
pub type Conflict = (Position, Position);

#[derive(Default)]
struct Findings {
    changes: Changes,
    /// The argument of an update is the position of the old row.
    marks: [Vec<Mark>; 2],
    conflict: Option<Conflict>,
}

impl Findings {
    fn note(&mut self, wanted: Kinds, change: Change, entry: &Entry, argument: u64) {
        if wanted[change as usize] {
            let (count, side) = match change {
                Change::Insert => (&mut self.changes.inserted, NEW),
                Change::Update => (&mut self.changes.updated, NEW),
                Change::Delete => (&mut self.changes.deleted, OLD),
            };
            *count += 1;
            self.marks[side].push(Mark { position: Position::of(entry), action: change as u64, argument });
        }
    }

    fn by_key(&mut self, wanted: Kinds, old: &[Entry], new: &[Entry]) {
        for entries in [old, new].into_iter().filter(|entries| entries.len() > 1) {
            let later = entries.iter().find(|entry| entry[3] != entries[0][3]);
            let conflict = later.map(|later| (Position::of(later), Position::of(&entries[0])));
            self.conflict = earliest(self.conflict, conflict);
        }
        match (old.first(), new.first()) {
            (Some(old), Some(new)) if old[3] == new[3] => self.changes.unchanged += 1,
            (Some(old), Some(new)) => self.note(wanted, Change::Update, new, Position::of(old).0),
            (None, Some(new)) => self.note(wanted, Change::Insert, new, 0),
            (Some(old), None) => self.note(wanted, Change::Delete, old, 0),
            (None, None) => {}
        }
    }

    /// Equal rows pair off from the top, and those that are left over are the difference.
    fn by_count(&mut self, wanted: Kinds, old: &[Entry], new: &[Entry]) {
        let paired = old.len().min(new.len());
        self.changes.unchanged += paired as u64;
        old[paired..].iter().for_each(|entry| self.note(wanted, Change::Delete, entry, 0));
        new[paired..].iter().for_each(|entry| self.note(wanted, Change::Insert, entry, 0));
    }
}

fn earliest(a: Option<Conflict>, b: Option<Conflict>) -> Option<Conflict> {
    a.into_iter().chain(b).min()
}

/// Of a key's entries on one side, only the first matters, and the first with other values.
fn thin(entries: &mut Vec<Entry>) {
    let is_same_key = |a: &Entry, b: &Entry| a[..2] == b[..2] && Position::of(a).is_new() == Position::of(b).is_new();
    let telling = |run: &[Entry]| [Some(run[0]), run.iter().find(|entry| entry[3] != run[0][3]).copied()];
    *entries = entries.chunk_by(is_same_key).flat_map(telling).flatten().collect();
}

pub fn all(
    entries: Entries<4>,
    has_key: bool,
    wanted: Kinds,
    marks: &[Marks; 2],
) -> Result<(Changes, Option<Conflict>)> {
    let total = Mutex::new((Changes::default(), None));
    entries.join(
        if has_key { thin } else { |_: &mut Vec<Entry>| () },
        |old, new, findings: &mut Findings| {
            if has_key { findings.by_key(wanted, old, new) } else { findings.by_count(wanted, old, new) }
        },
        |findings| {
            let (changes, conflict) = &mut *total.lock();
            *changes += findings.changes;
            *conflict = earliest(*conflict, findings.conflict);
            marks.iter().zip(&findings.marks).try_for_each(|(all, found)| all.add(found))
        },
    )?;
    Ok(total.into_inner())
}
