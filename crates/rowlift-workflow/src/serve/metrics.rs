//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;

use rowlift_core::Result;

use super::Server;
use crate::State;
use crate::schedule::Time;

/// A name that ends in `_total` is a counter, and any other a gauge.
const METRICS: [(&str, &str); 13] = [
    ("build_info", "The version of Rowlift."),
    ("workflow_valid", "Whether the workflow's file passes its check, and its runs can begin."),
    ("workflow_paused", "Whether the workflow is paused."),
    ("workflow_running", "Whether a run is under way."),
    ("next_run_timestamp_seconds", "When the next scheduled run is due."),
    ("last_run_failed", "Whether the latest run has failed."),
    ("last_run_duration_seconds", "How long the latest run took, once it has ended."),
    ("last_success_timestamp_seconds", "When the latest successful run ended."),
    ("runs_total", "Runs that this server has ended, by state."),
    ("step_failures_total", "Attempts at steps that have failed."),
    ("rows_total", "Rows of copy and sql steps, by what became of them."),
    ("live_up", "Whether the live flow is following its source."),
    ("live_lag_seconds", "From the source's commit to the target's, for the latest changes."),
];

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Server {
    pub(super) fn metrics(&self) -> Result<String> {
        let mut lines: BTreeMap<&str, String> = BTreeMap::new();
        let mut add = |name: &'static str, labels: &str, value: Option<f64>| {
            lines.entry(name).or_default().extend(value.map(|value| format!("rowlift_{name}{{{labels}}} {value}\n")));
        };
        let (flag, moment) = (|is_so: bool| Some(f64::from(is_so)), |time: Time| time.timestamp() as f64);
        add("build_info", &label("version", env!("CARGO_PKG_VERSION")), Some(1.0));
        for workflow in self.overview()?.workflows {
            let (own, run) = (label("workflow", &workflow.name), workflow.last_run.as_ref());
            let (runs, failures, rows) =
                self.runner.meters.with(&workflow.key, |meter| (meter.runs.clone(), meter.failed_attempts, meter.rows));
            let last_success = self.runner.history.last_success(&workflow.key)?;
            add("workflow_valid", &own, flag(workflow.problem.is_none()));
            add("workflow_paused", &own, flag(workflow.paused));
            add("workflow_running", &own, flag(run.is_some_and(|run| run.state == State::Running)));
            add("next_run_timestamp_seconds", &own, workflow.next_run.map(moment));
            add("last_run_failed", &own, flag(run.is_some_and(|run| run.state == State::Failed)));
            add("last_run_duration_seconds", &own, run.and_then(|run| run.ended.map(|_| run.seconds)));
            add("last_success_timestamp_seconds", &own, last_success.and_then(|run| run.ended).map(moment));
            for state in [State::Succeeded, State::Failed, State::Stopped] {
                let count = runs.get(&state).copied().unwrap_or(0);
                add("runs_total", &format!("{own},{}", label("state", state.name())), Some(count as f64));
            }
            add("step_failures_total", &own, Some(failures as f64));
            let changes = rows.changes;
            for (change, count) in [
                ("inserted", changes.inserted),
                ("updated", changes.updated),
                ("deleted", changes.deleted),
                ("rejected", rows.rejected),
            ] {
                add("rows_total", &format!("{own},{}", label("change", change)), Some(count as f64));
            }
            add("live_up", &own, flag(workflow.lag_seconds.is_some()).filter(|_| workflow.live));
            add("live_lag_seconds", &own, workflow.lag_seconds);
        }
        let family = |(name, help): (&str, &str)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let lines = lines.get(name).map_or("", String::as_str);
            format!("# HELP rowlift_{name} {help}\n# TYPE rowlift_{name} {kind}\n{lines}")
        };
        Ok(METRICS.map(family).concat())
    }
}
