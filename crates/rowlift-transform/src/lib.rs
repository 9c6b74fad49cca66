//! What changes rows on their way from a source to a target. Each transformation wraps a source, and is one.

pub mod exec;
pub mod jq;
