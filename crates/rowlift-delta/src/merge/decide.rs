//! The rules of the modes, applied to the entries of one key.

use rowlift_core::{Changes, Mode};

use crate::store::{Mark, Position};

/// After the key and the position come the digests of the tracked, overwritten and ignored columns, a time, and what
/// the entry stands for.
pub type Entry = [u64; 8];
const TRACKED: usize = 3;
const OVERWRITTEN: usize = 4;
const TIME: usize = 6;
const KIND: usize = 7;

/// In place of a time that is NULL or absent.
pub const NO_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// An old row, which in a history began at its time.
    Current,
    /// An old version that ended at its time.
    Closed,
    /// No row: it says that the key is within the scope.
    InScope,
    Put,
    Keep,
    Delete,
}

/// What a mark asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Remove,
    /// End an old version, at the time in the argument.
    Close,
    /// Write cells of a new row over those of an old one. Both are marked, the new one with the other's position.
    Patch,
    /// Add a new row, which in a history begins at the time in the argument.
    Append,
    /// Set aside a new row. The argument is the position of the first with its key.
    Refuse,
}

impl Action {
    pub fn is(self, mark: &Mark) -> bool {
        mark.action == self as u64
    }
}

pub struct Rules {
    pub mode: Mode,
    pub changes: bool,
    pub deletes_absent: bool,
    pub has_scope: bool,
    /// The new rows tell when their versions began.
    pub has_times: bool,
    /// After every time in the old file.
    pub now: i64,
}

#[derive(Default)]
pub struct Findings {
    /// `unchanged` is left to the caller.
    pub changes: Changes,
    pub refused: u64,
    pub old_marks: Vec<Mark>,
    pub new_marks: Vec<Mark>,
    /// The first old row that goes because the source lacks its key.
    pub absent: Option<Position>,
    /// The first new row that is not later than its key's last version.
    pub too_early: Option<Position>,
}

pub fn earliest(a: Option<Position>, b: Option<Position>) -> Option<Position> {
    a.into_iter().chain(b).min()
}

fn of_kind(entries: &[Entry], kind: Kind) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(move |entry| entry[KIND] == kind as u64)
}

impl Findings {
    fn mark(&mut self, entry: &Entry, action: Action, argument: u64) {
        let position = Position::of(entry);
        let marks = if position.is_new() { &mut self.new_marks } else { &mut self.old_marks };
        marks.push(Mark { position, action: action as u64, argument });
    }

    fn patch(&mut self, old: &Entry, new: &Entry) {
        self.changes.updated += 1;
        self.mark(old, Action::Patch, 0);
        self.mark(new, Action::Patch, Position::of(old).0);
    }
}

impl Rules {
    pub fn decide(&self, old: &[Entry], new: &[Entry], findings: &mut Findings) {
        let mut rows = new.iter().filter(|entry| entry[KIND] != Kind::Keep as u64);
        // Of several changes the last counts. Otherwise equal rows count once, and others are refused.
        let chosen = if self.changes { rows.next_back() } else { rows.next() };
        if let Some(first) = chosen.filter(|_| !self.changes) {
            for later in rows.filter(|later| later[TRACKED..TIME] != first[TRACKED..TIME]) {
                findings.refused += 1;
                findings.mark(later, Action::Refuse, Position::of(first).0);
            }
        }
        let is_in_scope = || !self.has_scope || of_kind(old, Kind::InScope).next().is_some();
        match chosen {
            Some(row) if row[KIND] == Kind::Put as u64 => self.put(old, row, findings),
            Some(row) if self.mode != Mode::New => self.delete(old, row[TIME] as i64, findings),
            None if new.is_empty() && self.deletes_absent && is_in_scope() => {
                findings.absent = earliest(findings.absent, of_kind(old, Kind::Current).next().map(Position::of));
                self.delete(old, NO_TIME, findings);
            }
            _ => {}
        }
    }

    fn delete(&self, old: &[Entry], time: i64, findings: &mut Findings) {
        for current in of_kind(old, Kind::Current) {
            findings.changes.deleted += 1;
            let end = if time > current[TIME] as i64 { time } else { self.now };
            findings.mark(current, if self.mode == Mode::History { Action::Close } else { Action::Remove }, end as u64);
        }
    }

    fn put(&self, old: &[Entry], row: &Entry, findings: &mut Findings) {
        let time = if self.has_times { row[TIME] as i64 } else { self.now };
        let (mut had, mut closed, mut is_too_early) = (0, 0, false);
        for current in of_kind(old, Kind::Current) {
            had += 1;
            if self.mode == Mode::History && current[TRACKED] != row[TRACKED] {
                closed += 1;
                is_too_early |= current[TIME] as i64 >= time;
                findings.mark(current, Action::Close, time as u64);
            } else if self.mode != Mode::New && current[TRACKED..=OVERWRITTEN] != row[TRACKED..=OVERWRITTEN] {
                findings.patch(current, row);
            }
        }
        findings.changes.updated += closed;
        if had == 0 {
            findings.changes.inserted += 1;
            is_too_early |= of_kind(old, Kind::Closed).any(|version| version[TIME] as i64 > time);
        }
        if had == closed {
            findings.mark(row, Action::Append, time as u64);
        }
        findings.too_early = earliest(findings.too_early, is_too_early.then(|| Position::of(row)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inserts, updates and deletes for a key with this old value, if any, and these changes.
    fn effect(mode: Mode, old: Option<u64>, changes: &[(Kind, u64)]) -> [u64; 3] {
        let entry = |is_new, row, (kind, value): (Kind, u64)| {
            [0, 0, Position::new(is_new, 0, row).0, value, 0, 0, NO_TIME as u64, kind as u64]
        };
        let old = Vec::from_iter(old.map(|value| entry(false, 0, (Kind::Current, value))));
        let new: Vec<Entry> = changes.iter().enumerate().map(|(row, change)| entry(true, row, *change)).collect();
        let rules = Rules { mode, changes: true, deletes_absent: false, has_scope: false, has_times: false, now: 1 };
        let mut findings = Findings::default();
        rules.decide(&old, &new, &mut findings);
        assert_eq!(findings.refused, 0);
        [findings.changes.inserted, findings.changes.updated, findings.changes.deleted]
    }

    #[test]
    fn the_last_change_of_a_key_counts() {
        use Kind::{Delete, Keep, Put};
        for mode in [Mode::Upsert, Mode::History] {
            assert_eq!(effect(mode, Some(1), &[(Put, 2), (Delete, 0)]), [0, 0, 1]);
            assert_eq!(effect(mode, Some(1), &[(Delete, 0), (Put, 2), (Keep, 0)]), [0, 1, 0]);
            assert_eq!(effect(mode, Some(1), &[(Put, 2), (Put, 1)]), [0, 0, 0]);
            assert_eq!(effect(mode, None, &[(Put, 2), (Delete, 0)]), [0, 0, 0]);
            assert_eq!(effect(mode, None, &[(Delete, 0), (Put, 2)]), [1, 0, 0]);
            assert_eq!(effect(mode, Some(1), &[]), [0, 0, 0]);
        }
        assert_eq!(effect(Mode::New, Some(1), &[(Delete, 0)]), [0, 0, 0]);
    }
}
