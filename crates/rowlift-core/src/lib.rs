//! What every part of Rowlift shares: the schema, the value rules, and the contracts of sources and sinks.
//!
//! ```text
//! Source ─ parts ─▶ chunks ─▶ batches ─▶ Stage, in parallel ─ receipts ─▶ Sink::publish
//! ```

mod batch;
mod error;
mod in_order;
pub mod interrupt;
pub mod names;
pub mod pump;
mod schema;
mod sink;
mod source;
mod types;
pub mod values;

pub use batch::{Batch, Misfit, Places, RawRows, Skipped};
pub use error::{At, Error, ErrorKind, Result};
pub use in_order::InOrder;
pub use schema::{Column, DefaultValue, ForeignKey, Index, Limits, Native, Table, TableName};
pub use sink::{
    Checkpoint, Load, Mode, Plan, PlannedLoad, Receipt, Sink, SinkTraits, Stage, StageWriter, WriteOptions,
};
pub use source::{Chunk, Chunks, Delivery, NativeRows, Part, ReadOptions, Source, Version, Wishes};
pub use types::Type;
