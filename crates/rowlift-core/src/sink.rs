use serde::{Deserialize, Serialize};

use crate::{Batch, Column, Delivery, Error, Misfit, NativeRows, Places, Result, Table, TableName};

/// What happens to the rows that the target already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Create the target or fill an empty one.
    #[default]
    Create,
    Append,
    Replace,
    /// Insert the keys that the target lacks.
    New,
    /// Also update the rows that differ.
    Upsert,
    /// Also delete the keys that the source lacks.
    Mirror,
    /// Keep each key's versions.
    History,
}

impl Mode {
    /// The refusal of [`Mode::Create`].
    pub fn occupied(target: impl std::fmt::Display) -> Error {
        Error::new(format!("{target} already holds rows")).fix(
            "say what should happen to them with --mode: append adds to them and replace swaps them; by key, new \
             inserts, upsert also updates, mirror also deletes, and history keeps versions",
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Mode::Create => "create",
            Mode::Append => "append",
            Mode::Replace => "replace",
            Mode::New => "new",
            Mode::Upsert => "upsert",
            Mode::Mirror => "mirror",
            Mode::History => "history",
        }
    }

    pub fn is_keyed(self) -> bool {
        matches!(self, Mode::New | Mode::Upsert | Mode::Mirror | Mode::History)
    }
}

/// The columns that [`Mode::History`] adds.
pub const VERSION_COLUMNS: [&str; 3] = ["valid_from", "valid_to", "is_current"];

/// How rows meet the target's in a mode that goes by key. All names are the target's.
#[derive(Clone, Debug, Default)]
pub struct Keying {
    pub key: Vec<String>,
    /// Columns whose differences do not count.
    pub ignored: Vec<String>,
    /// Columns whose differences change the current version, and make no new one.
    pub overwritten: Vec<String>,
    /// The column that tells when a version began.
    pub time: Option<String>,
    /// No key comes twice, since it is the source's own primary key.
    pub is_unique: bool,
    /// NULL is a value of the key like any other, as it is among the groups of a query.
    pub takes_null: bool,
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    pub mode: Mode,
    pub jobs: usize,
    /// About how many bytes of rows a sink may hold back, over all its writers.
    pub buffer_bytes: usize,
    /// Plan only: touch nothing, not even a lock file.
    pub dry_run: bool,
    pub no_indexes: bool,
    /// Let an empty source empty the target.
    pub allow_empty: bool,
    /// Hand back rows that the database refuses, and go on.
    pub set_aside: bool,
    /// The source holds a lock on the target's database, so take none until every row has been read.
    pub source_may_need_target: bool,
    /// The same number for every run into this target, and for every run of this command.
    pub target: u64,
    pub flow: u64,
    /// Keep what is staged when the run fails, and take over what an earlier run kept.
    pub resume: bool,
    /// The source is large enough for a costlier start to pay.
    pub large: bool,
    /// Stage over several connections even where one would usually do.
    pub spreads: bool,
    /// The source is not all there is, so a key's absence means nothing.
    pub partial: bool,
    /// A [`Position`] will be stored.
    pub stores_position: bool,
    /// The rows are changes, some of them deletes. Of several for one key, the last counts.
    pub changes: bool,
    /// The source's changes will be written after its rows.
    pub is_followed: bool,
    /// SQL that confines deletion by absence to the target's rows that it matches.
    pub scope: Option<String>,
}

impl WriteOptions {
    /// Whether a table that is not written by key loses its old rows.
    pub fn swaps_keyless(&self) -> bool {
        self.deletes_absent() && self.mode != Mode::History
    }

    pub fn deletes_absent(&self) -> bool {
        matches!(self.mode, Mode::Replace | Mode::Mirror | Mode::History) && !self.partial
    }
}

/// The target of one attempt at a run: one or many tables or files, which change all at once or not at all.
///
/// The calls come in this order: [`existing`](Self::existing), [`plan`](Self::plan),
/// [`stage`](Self::stage) for each planned load in the plan's order, [`apply`](Self::apply), and
/// [`publish`](Self::publish). Readers see nothing before `publish`. Dropping a sink removes what it staged; what a killed process staged is removed by a
/// later run.
pub trait Sink: Send {
    fn traits(&self) -> SinkTraits;

    /// For each name, the table that its rows must fit, if there is one.
    fn existing(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>>;

    /// Decides types and order, and refuses what cannot work. It writes nothing.
    fn plan(&mut self, loads: Vec<Load>) -> Result<Plan>;

    /// Takes over the staged rows of an earlier run of this flow, and returns their checkpoints. If one of those is
    /// not `current`, the rows are thrown away. It is called before `stage`, if the sink is resumable.
    fn resume(&mut self, _load: usize, _current: &dyn Fn(&[Checkpoint]) -> bool) -> Result<Vec<Checkpoint>> {
        Ok(Vec::new())
    }

    /// Starts on the load at this position of `plan`'s argument.
    fn stage(&mut self, load: usize) -> Result<Box<dyn Stage + '_>>;

    /// Stores a position along with the rows, if the sink has a place for it, and tells whether it has. It comes
    /// before `apply`.
    fn store(&mut self, _position: &Position) -> bool {
        false
    }

    /// Does all that can still fail for a row's sake, with one receipt for each load in the order of staging, and
    /// tells what each will change. Under [`WriteOptions::set_aside`], `refused` gets the rows that do not go in.
    fn apply(&mut self, receipts: &[Receipt], _refused: &mut dyn FnMut(Refusal) -> Result<()>) -> Result<Vec<Changes>> {
        Ok(receipts.iter().map(|receipt| Changes { inserted: receipt.rows, ..Changes::default() }).collect())
    }

    /// Makes the changes visible.
    fn publish(&mut self, receipts: Vec<Receipt>) -> Result<()>;
}

/// A flow's position, which commits with its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// At most 64 ASCII characters, as are the names of the items.
    pub flow: String,
    /// How many runs have stored it. Of two that went on from the same count, only one commits.
    pub epoch: u64,
    pub state: String,
    /// What the flow has finished, such as files, each with a text. Storing adds to those that are there.
    pub items: Vec<(String, String)>,
}

/// What a load does to its target, in rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub unchanged: u64,
}

impl std::ops::AddAssign for Changes {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
    }
}

impl std::iter::Sum for Changes {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|changes| sum += changes);
        sum
    }
}

/// A staged row that the target did not take after all.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Where the row came from, as the first of these.
    pub place: Places,
    pub reason: String,
    /// The row as JSON.
    pub row: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SinkTraits {
    pub delivery: Delivery,
    pub engine: Option<&'static str>,
    /// Rows stay in the order in which they are written.
    pub keeps_order: bool,
    /// What is written cannot be taken back, so types must be certain before the first row.
    pub irrevocable: bool,
    /// [`WriteOptions::resume`] was asked for, and is possible.
    pub resumable: bool,
    /// The most digits that a decimal type has, if numbers of no stated precision must be measured to fit one.
    pub decimal_digits: Option<u16>,
    /// Times with more than six fractional digits need text, so they are measured first.
    pub lacks_nanoseconds: bool,
    /// So do integers beyond the signed 64 bits.
    pub lacks_wide_integers: bool,
    /// And times of day with a fraction.
    pub lacks_time_fractions: bool,
    /// Text and bytes longer than this need a type that is slower and cannot be a key, so they are measured too.
    pub short_length: Option<u64>,
    /// Whether the engine turns names without quotes into upper case. A file takes names as they are.
    pub upper_case: Option<bool>,
}

/// Rows on their way to one table.
#[derive(Clone, Debug)]
pub struct Load {
    /// The source's table under the target's names. Batches will have these columns in this order.
    pub table: Table,
    pub existing: Option<Table>,
    pub keying: Option<Keying>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In the order in which they must be staged.
    pub loads: Vec<PlannedLoad>,
    /// What the source has and the target will not get.
    pub left_out: Vec<String>,
}

#[derive(Debug)]
pub struct PlannedLoad {
    pub load: usize,
    /// The target's name for messages.
    pub target: String,
    pub creates: bool,
    /// What each column of a batch must be converted to and checked against.
    pub columns: Vec<Column>,
    /// The positions of the columns by which rows meet the target's. With any, batches may have [`Op`](crate::Op)s.
    pub key: Vec<usize>,
}

/// Where one table's rows wait to be published.
pub trait Stage: Sync {
    fn max_writers(&self) -> usize;

    /// The name of a wire format in which rows can pass without being decoded.
    fn native_format(&self) -> Option<String> {
        None
    }

    /// A writer for one thread.
    fn writer(&self) -> Result<Box<dyn StageWriter + '_>>;

    /// Wakes writers that wait for a batch that will never come.
    fn abandon(&self) {}

    /// Ends the staging after every writer has finished.
    fn finish(self: Box<Self>) -> Result<Receipt>;
}

pub trait StageWriter {
    /// Batches are numbered from 0 without gaps over all writers, empty ones included. Returns the rows that the
    /// target refused, which only happens under [`WriteOptions::set_aside`].
    fn write(&mut self, sequence: u64, batch: &Batch) -> Result<Vec<Misfit>>;

    fn write_native(&mut self, _sequence: u64, _rows: NativeRows) -> Result<()> {
        Err(Error::new("this target has no native format"))
    }

    /// Makes this writer's rows since its last checkpoint durable, together with the checkpoint or not at all.
    fn checkpoint(&mut self, _checkpoint: &Checkpoint) -> Result<()> {
        Ok(())
    }

    /// Returns once everything written has been accepted.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Says that a piece of the source is staged whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// At most 64 ASCII characters.
    pub piece: String,
    pub rows: u64,
    /// How many more of its rows were set aside.
    pub rejected: u64,
}

/// Proof of staged rows, small enough to send between processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Those that only name a key to keep are not among them.
    pub rows: u64,
    /// Rows that were set aside without a readable key, so that no key's absence means deletion.
    pub keyless_rejects: u64,
    /// The staged files with their rows, where the sink did not name them in advance.
    pub objects: Vec<(String, u64)>,
}

impl Receipt {
    /// Refuses to let an empty source, which is often a failed export, wipe a target.
    pub fn guard_emptying(&self, options: &WriteOptions, target: impl std::fmt::Display) -> Result<()> {
        if self.rows == 0 && options.deletes_absent() && !options.allow_empty {
            return Err(Error::new(format!("no rows have arrived, so this would empty {target}"))
                .fix("add --allow-empty if that is what you want"));
        }
        Ok(())
    }
}
