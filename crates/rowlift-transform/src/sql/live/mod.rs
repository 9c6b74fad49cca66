//! A flow's transformation, kept current change by change.
//!
//! ```text
//! log ─▶ mirrors ─▶ operators of the SQL ─▶ --where, --select ─▶ scripts ─▶ outcome by key ─▶ log
//! ```
//!
//! [`Kept`] wraps a log of changes and is one. Each of its tables has a [`Pipeline`](pipeline::Pipeline), and all
//! share one store.

mod admission;
mod binding;
mod circuit;
mod encoding;
mod expressions;
mod keys;
mod listed;
mod log;
mod mirror;
mod omitted;
mod operators;
mod output;
mod pipeline;
mod scripted;
mod states;
mod steps;
mod translation;
mod widening;

use rowlift_core::{Delivery, Result, Source, Table};

pub use self::log::Kept;
use super::{Sql, SqlOptions};
use crate::Shape;

/// What is to be kept live.
pub trait Recipe: Send + Sync {
    fn settings(&self) -> &Settings;

    /// What `--where`, `--select`, `--drop` and `--rename` mean for rows with these columns.
    fn shorthands(&self, columns: &[String]) -> Result<(Option<Sql>, Shape)>;

    /// Applies `--jq` and `--exec`.
    fn scripts(&self, source: Box<dyn Source>) -> Result<Box<dyn Source>>;

    /// The result's columns that `--key` names.
    fn key(&self, result: &Table) -> Result<Vec<String>>;
}

pub struct Settings {
    pub options: SqlOptions,
    pub sql: Option<Sql>,
    /// The names of the log's tables after the first, if they are the SQL's further tables.
    pub with: Vec<String>,
    /// The form in which the scripts take their rows, if there are any.
    pub scripted: Option<Delivery>,
    /// The target's.
    pub delivery: Delivery,
    pub engine: Option<&'static str>,
    /// As the user spelled it.
    pub key: Vec<String>,
    /// Each transaction should come through by itself, where rows stand alone.
    pub keeps_versions: bool,
    /// In bytes, for the whole flow.
    pub memory: usize,
    /// All that the user has said about the rows. State that was made for other words is of no use.
    pub stated: String,
}
