use serde::{Deserialize, Serialize};

use crate::{Batch, Column, Delivery, Error, Misfit, NativeRows, Result, Table, TableName};

/// What happens to the rows that the target already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Create the target or fill an empty one.
    #[default]
    Create,
    Append,
    Replace,
}

impl Mode {
    /// The refusal of [`Mode::Create`].
    pub fn occupied(target: impl std::fmt::Display) -> Error {
        Error::new(format!("{target} already holds rows"))
            .fix("say what should happen to them: --mode append adds to them, --mode replace swaps them")
    }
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
}

/// The target of one attempt at a run: one or many tables or files, which change all at once or not at all.
///
/// The calls come in this order: [`existing`](Self::existing), [`plan`](Self::plan),
/// [`stage`](Self::stage) for each planned load in the plan's order, and [`publish`](Self::publish). Readers see
/// nothing before `publish`. Dropping a sink removes what it staged; what a killed process staged is removed by a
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

    /// Makes the staged rows visible, with one receipt for each load in the order of staging. Returns how many
    /// rows that removed.
    fn publish(&mut self, receipts: Vec<Receipt>) -> Result<u64>;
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
}

/// Rows on their way to one table.
#[derive(Clone, Debug)]
pub struct Load {
    /// The source's table under the target's names. Batches will have these columns in this order.
    pub table: Table,
    pub existing: Option<Table>,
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
}

/// Proof of staged rows, small enough to send between processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub rows: u64,
    /// Rows of the source that were set aside, so that their absence does not mean deletion.
    pub rejected: u64,
    /// The staged files with their rows, where the sink did not name them in advance.
    pub objects: Vec<(String, u64)>,
}

impl Receipt {
    /// Refuses to let an empty source, which is often a failed export, wipe a target.
    pub fn guard_emptying(&self, options: &WriteOptions, target: impl std::fmt::Display) -> Result<()> {
        if self.rows == 0 && options.mode == Mode::Replace && !options.allow_empty {
            return Err(Error::new(format!("the source has no rows, so replacing would empty {target}"))
                .fix("add --allow-empty if that is what you want"));
        }
        Ok(())
    }
}
