//! Workflow files, their runs and history, and the server that schedules them.
//!
//! ```text
//! file ─▶ Workflow ─ values ─▶ Plan ─▶ a process for each step ─▶ History ─▶ status page
//! ```
//!
//! This crate moves no rows. Each step but `move` is a process of the program, which [`Commands`] describes and
//! [`link`] talks to, so a step can be timed out, stopped or lost without harm to the others.

mod file;
mod history;
mod inputs;
pub mod link;
mod lock;
mod log;
mod meters;
mod moves;
mod plan;
mod pool;
mod process;
mod run;
mod schedule;
mod secrets;
mod serve;
mod template;

pub use file::{Commands, Kind, Workflow, duration};
pub use history::{History, Run, State, StepRun, Trigger};
pub use log::{Entry, Level};
pub use run::{Preview, PreviewedStep, Request, Runner};
pub use schedule::{Time, time};
pub use serve::{ServeOptions, serve};

/// Holds the token of `rowlift serve`.
pub const TOKEN_VARIABLE: &str = "ROWLIFT_TOKEN";
