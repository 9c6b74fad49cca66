//! What every part of Rowlift shares: the schema, the value rules, and the contracts of sources and sinks.
//!
//! ```text
//! Source ─ parts ─▶ chunks ─▶ batches ─▶ Stage, in parallel ─ receipts ─▶ Sink::publish
//! ```

mod batch;
pub mod change_log;
pub mod downloads;
mod error;
pub mod failpoint;
mod fault;
pub mod folders;
mod in_order;
pub mod interrupt;
pub mod measure;
pub mod names;
pub mod pump;
mod schema;
pub mod shell;
mod sink;
mod source;
mod types;
pub mod values;

pub use batch::{Batch, Misfit, Op, Places, RawRows, Skipped};
pub use error::{At, Error, ErrorKind, Result};
pub use fault::Fault;
pub use in_order::InOrder;
pub use schema::{Column, DefaultValue, ForeignKey, Index, Limits, Native, Table, TableName, arrow_schema};
pub use sink::{
    Changes, Checkpoint, Keying, Load, Mode, Plan, PlannedLoad, Position, Receipt, Refusal, Sink, SinkTraits, Stage,
    StageWriter, VERSION_COLUMNS, WriteOptions,
};
pub use source::{
    Chunk, Chunks, Delivery, NativeRows, Part, ReadOptions, Source, Test, Use, Version, Wishes, mapped, stable_hash,
};
pub use types::Type;
