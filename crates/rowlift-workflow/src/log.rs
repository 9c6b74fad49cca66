//! What runs and the server tell as they go.

use chrono::Utc;
use serde::Serialize;

use crate::link::{Counts, Failure};
use crate::schedule::Time;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    pub time: Time,
    pub level: Level,
    /// For programs, such as `step_failed`.
    pub event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(flatten)]
    pub counts: Option<Counts>,
}

impl Entry {
    pub fn new(event: &'static str, message: impl Into<String>) -> Self {
        let (time, level, message) = (Utc::now(), Level::Info, message.into());
        Self { time, level, event, workflow: None, run: None, step: None, message, fix: None, counts: None }
    }

    pub fn warning(event: &'static str, message: impl Into<String>) -> Self {
        Self { level: Level::Warning, ..Self::new(event, message) }
    }

    pub fn failure(event: &'static str, Failure { message, fix }: Failure) -> Self {
        Self { level: Level::Error, fix, ..Self::new(event, message) }
    }

    pub fn of(self, workflow: &str) -> Self {
        Self { workflow: Some(workflow.into()), ..self }
    }
}
