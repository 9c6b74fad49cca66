//! What changes rows on their way. Each transformation wraps sources and is one.

pub mod exec;
pub mod jq;

mod fields;
mod row_wise;
mod shape;
mod sql;

pub use fields::{Field, with_fields};
pub use shape::Shape;
pub use sql::live::{Kept, Recipe, Settings};
pub use sql::{Input, Sql, SqlOptions, calls_model};
