//! The contract of whatever tells how tables change.

use std::time::Duration;

use crate::{Batch, Error, ErrorKind, Result, Source, Table, Wishes};

/// The changes of some tables, in the order in which they were committed. Tables are known by their positions.
///
/// A first load calls [`snapshot`](Self::snapshot), reads and publishes the sources, stores the position that came
/// with them, and drops the log. Following opens it anew and calls [`settle`](Self::settle) for each table, then
/// [`start`](Self::start), then [`next`](Self::next) and [`acknowledge`](Self::acknowledge) in turn. After any error
/// the log is dropped; after [`ErrorKind::Transient`] and [`ErrorKind::Altered`] it is opened again.
///
/// A position is the log's own text. It is stored in the target, so it is short, holds no secret, and keeps its
/// meaning in later versions.
pub trait ChangeLog: Send {
    fn tables(&self) -> Vec<Logged>;

    /// Sets up what following needs, replacing what an earlier run has left, and gives each table's rows at one
    /// moment. Every later change comes after the position, and no earlier one does.
    fn snapshot(&mut self) -> Result<Snapshot>;

    /// As [`Source::settle`]: the same wishes give the same types and values as in the snapshot. The cells of columns
    /// that are not needed may be NULL. `Wishes::tests` must be ignored, since a row that fails one may have passed it.
    fn settle(&mut self, table: usize, wishes: &Wishes) -> Result<Table>;

    /// Goes on from a stored position. If the changes after it are gone, the error is [`lost_position`].
    fn start(&mut self, position: &str) -> Result<()>;

    /// Changes of about `bytes` at most, as soon as there are any, or nothing after `wait`. It may run well ahead of
    /// what is acknowledged. A piece with [`End::Commit`] and no changes moves the position on, which costs a write
    /// to the target: give one when that frees much of the log, and one on catching up.
    fn next(&mut self, bytes: usize, wait: Duration) -> Result<Option<Piece>>;

    /// The target has stored this position, so what came before it may go. Some positions are passed over.
    fn acknowledge(&mut self, position: &str) -> Result<()>;
}

/// A table whose changes are followed.
#[derive(Clone, Debug)]
pub struct Logged {
    /// Its `primary_key` is what tells its rows apart in the log. Without one, a delete has the whole row, and an
    /// update comes as a delete and then an insert or a move.
    pub table: Table,
    /// The columns whose cells an update may leave out.
    pub omissible: Vec<usize>,
    /// It never changes after the snapshot.
    pub is_static: bool,
}

pub struct Snapshot {
    pub sources: Vec<Box<dyn Source>>,
    pub position: String,
}

/// Changes in order. Those of different tables need not be.
#[derive(Debug)]
pub struct Piece {
    pub changes: Vec<(usize, TableChange)>,
    pub end: End,
}

#[derive(Clone, Debug)]
pub enum End {
    /// A transaction goes on in the next piece.
    Open,
    Commit(Commit),
}

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub position: String,
    /// When the last of its changes was committed, in microseconds since 1970, if there is one and that is known.
    pub time: Option<i64>,
    /// Everything that was committed before [`ChangeLog::start`] has come.
    pub has_caught_up: bool,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are rows")]
pub enum TableChange {
    Rows(ChangedRows),
    /// All rows go: the table was truncated, or it is read whole again and its rows follow.
    Clear,
}

#[derive(Clone, Debug, Default)]
pub struct ChangedRows {
    /// In the settled types, without `ops`. A value that does not fit its type is a misfit, as in a source.
    pub batch: Batch,
    pub kinds: Vec<RowChange>,
    /// Each row's time of commit in microseconds since 1970, or empty where that is not known. Rows of one
    /// transaction have the same time, and a later transaction has a greater one.
    pub times: Vec<i64>,
    /// Cells, as row and column in rising order, that hold NULL and stand for "as before".
    pub omitted: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowChange {
    /// A source that is polled does not know its updates, so an insert replaces any row of its key.
    Insert,
    Update,
    /// Where the table has a key, only the key's cells count.
    Delete,
    /// An update that changed the key. The row before it is the delete of the old key.
    Moved,
}

impl Piece {
    pub fn bytes(&self) -> usize {
        let bytes = |(_, change): &(usize, TableChange)| match change {
            TableChange::Rows(rows) => rows.batch.bytes() + rows.kinds.len() + rows.times.len() * size_of::<i64>(),
            TableChange::Clear => 0,
        };
        self.changes.iter().map(bytes).sum()
    }
}

/// The log no longer has the changes after a stored position.
pub fn lost_position(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("changes since the last run are gone: {cause}")).fix("add --rebuild to load the rows afresh")
}

/// A table's columns are no longer those that the log was opened with. Opening it again mends that, and no change
/// is lost: events from before a column was added give NULL for it.
pub fn altered(what: impl Into<String>) -> Error {
    Error::of(ErrorKind::Altered { reload: false }, what)
}

/// Rows have changed in a way that the log does not tell, as by a column with a default, so they must be loaded again.
pub fn needs_reload(what: impl Into<String>) -> Error {
    Error::of(ErrorKind::Altered { reload: true }, what)
}
