//! What a workflow file may hold. The comments are the descriptions in its JSON Schema.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};

/// Steps that Rowlift runs in order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Rowlift workflow")]
pub struct WorkflowFile {
    /// The version of this format, which is 1.
    #[expect(dead_code, reason = "it is read before the rest, which a later version may change")]
    pub version: Option<u32>,
    /// Shown on the status page.
    pub description: Option<String>,
    /// When `rowlift serve` starts a run: a cron expression such as "0 2 * * *".
    pub schedule: Option<String>,
    /// The zone of the schedule and of ${run.date}, such as Europe/Berlin. By default it is the machine's.
    pub timezone: Option<String>,
    /// What becomes of scheduled times at which no run could start.
    pub missed: Option<Missed>,
    /// A file or glob. `rowlift serve` starts a run when such a file has arrived.
    pub watch: Option<String>,
    /// How long a watched file must stay unchanged to count as whole. By default 5s.
    pub settle: Option<Span>,
    /// Values for ${NAME}, each with its default. One without a default must be given.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub params: BTreeMap<String, Option<String>>,
    /// How many runs the history keeps. By default 1000.
    pub keep_runs: Option<NonZeroU32>,
    /// For how many days the history keeps a run. By default 90.
    pub keep_days: Option<NonZeroU32>,
    /// The steps, by name.
    pub steps: BTreeMap<String, StepEntry>,
    /// Runs when a step has failed for good.
    pub on_failure: Option<StepEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Missed {
    /// They are passed over.
    Skip,
    /// One run makes up for all of them.
    Once,
    /// Each gets its own run, oldest first.
    All,
}

/// One of copy, diff, sql, move and shell, and when to run it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepEntry {
    /// The steps that must have succeeded first.
    #[serde(default)]
    #[schemars(extend("type" = ["array", "string"]))]
    pub after: Vec<String>,
    /// How often to try again after a failure.
    #[serde(default)]
    pub retries: u32,
    /// The wait before the first retry, which doubles with each further one. By default 1s.
    pub backoff: Option<Span>,
    /// How long one attempt may take.
    pub timeout: Option<Span>,
    /// With false, no mark is stored in the target, and a killed step may be applied twice.
    pub exactly_once: Option<bool>,
    // These are read from the tree, by the keys of their commands.
    #[schemars(with = "Flags<0>", default)]
    pub copy: Option<IgnoredAny>,
    #[schemars(with = "Flags<1>", default)]
    pub diff: Option<IgnoredAny>,
    #[schemars(with = "Flags<2>", default)]
    pub sql: Option<IgnoredAny>,
    #[schemars(with = "Flags<3>", default)]
    pub r#move: Option<IgnoredAny>,
    /// A command line for the shell.
    pub shell: Option<String>,
}

/// Points at the keys of the command at this position of [`Kind::WITH_KEYS`](super::Kind::WITH_KEYS).
struct Flags<const KIND: usize>;

impl<const KIND: usize> JsonSchema for Flags<KIND> {
    fn schema_name() -> Cow<'static, str> {
        super::Kind::WITH_KEYS[KIND].name().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}

/// A length of time, such as 30s, 10m or 1h 30m.
#[derive(Clone, Copy, JsonSchema)]
pub struct Span(#[schemars(with = "String")] pub Duration);

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(366 * 86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|&duration| duration <= YEAR);
    parsed.ok_or("this must be a time of up to a year, such as 30s, 10m or 2h")
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        duration(&String::deserialize(deserializer)?).map(Span).map_err(D::Error::custom)
    }
}
