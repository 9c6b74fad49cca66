//! The flags that make a flow remember its position, and `rowlift status` and `rowlift reset`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use rowlift_core::Result;
use rowlift_flow::{Endpoint, FlowStatus, Follow, Following, Lookback, Reach, Tracking};
use serde_json::json;

use crate::arguments::endpoint;
use crate::{display, run_display};

#[derive(Args)]
#[command(next_help_heading = "Only what is new", group = ArgGroup::new("remembers").multiple(true), group = ArgGroup::new("follows").multiple(true))]
pub struct TrackingArguments {
    /// Read only rows whose time or integer in this column is past the last run's [default mode: upsert]
    #[arg(long, value_name = "COL", group = "remembers")]
    cursor: Option<String>,
    /// Read this far back again, for transactions that commit late [default: 5m, or 10000 for integers]
    #[arg(long, value_name = "TIME|N", value_parser = lookback, requires = "cursor")]
    lookback: Option<Lookback>,
    /// Pass over the files that this flow has loaded before [default mode: append]
    #[arg(long, group = "remembers")]
    skip_loaded: bool,
    /// Load the target, and then keep it current [default mode: mirror for tables, append for folders]
    #[arg(long, groups = ["remembers", "follows"], help_heading = "Following")]
    follow: bool,
    /// Follow until nothing waits, and then end
    #[arg(long, groups = ["remembers", "follows"], help_heading = "Following")]
    catch_up: bool,
    /// Read this input of the SQL only once; may be repeated
    #[arg(
        long = "static",
        value_name = "NAME",
        value_delimiter = ',',
        requires = "follows",
        help_heading = "Following"
    )]
    statics: Vec<String>,
    /// Poll at this interval what has no log, or else a table in place of its log [default: 1s for files, 30s for databases]
    #[arg(long, value_name = "TIME", value_parser = interval, requires = "follows", help_heading = "Following")]
    every: Option<Duration>,
    /// Allow triggers and ALTER TABLE in the source, where following needs them
    #[arg(long, requires = "follows", help_heading = "Following")]
    prepare_source: bool,
    /// Keep local state in this folder [default: the user's state folder]
    #[arg(long, value_name = "DIR", requires = "follows", help_heading = "Following")]
    state: Option<PathBuf>,
    /// What the flow is known by [default: its endpoints]
    #[arg(long, requires = "remembers")]
    name: Option<String>,
    /// Forget the position, and read everything again
    #[arg(long, requires = "remembers")]
    rebuild: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero())
        .ok_or("write a time such as 500ms, 30s, 10m or 2h")
}

fn lookback(text: &str) -> Result<Lookback, &'static str> {
    let time = || {
        humantime::parse_duration(text)
            .map(Lookback::Time)
            .map_err(|_| "write a time such as 30s, 10m, 2h or 1d, or a number")
    };
    text.parse().map(Lookback::Count).or_else(|_| time())
}

impl TrackingArguments {
    pub fn resolve(&self) -> Tracking {
        let follow = Follow {
            catches_up: self.catch_up,
            statics: self.statics.clone(),
            every: self.every,
            prepares_source: self.prepare_source,
            state: self.state.clone(),
        };
        Tracking {
            cursor: self.cursor.clone(),
            lookback: self.lookback,
            skips_loaded: self.skip_loaded,
            name: self.name.clone(),
            rebuild: self.rebuild,
            follow: (self.follow || self.catch_up).then_some(follow),
        }
    }
}

#[derive(Args)]
pub struct Status {
    /// A workflow, whose runs are then shown, or a target, whose own record is, after any sources whose passwords are not saved [default: all
    /// that has run on this machine]
    #[arg(value_name = "[SOURCE...] TARGET")]
    endpoints: Vec<String>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Reset {
    /// The flow's name, or its target after any sources whose passwords are not saved
    #[arg(value_name = "NAME | [SOURCE...] TARGET", required_unless_present = "name")]
    flow: Vec<String>,
    /// Which of the target's flows
    #[arg(long)]
    name: Option<String>,
    /// Remove nothing from the source, as when that is gone
    #[arg(long)]
    leave_source: bool,
}

fn endpoints(texts: &[String]) -> Result<Vec<Endpoint>> {
    texts.iter().map(|text| endpoint(text)).collect()
}

/// One plain word is a flow's name, unless only a connection has it.
fn name_or_endpoints(texts: &[String]) -> Result<(Option<&str>, Vec<Endpoint>)> {
    if let [word] = texts
        && word != "-"
        && !word.contains(['#', '.', '/', ':'])
        && (rowlift_flow::is_known(word)? || endpoint(word)?.connection().is_none())
    {
        return Ok((Some(word), Vec::new()));
    }
    Ok((None, endpoints(texts)?))
}

fn following(Following { logs, lag_seconds, is_running, .. }: &Following) -> Vec<String> {
    let mut lines =
        vec![if *is_running { format!("  following, with a lag of {lag_seconds:.3} s") } else { "  stopped".into() }];
    for log in logs {
        lines.extend(log.position.iter().map(|position| format!("  position in {}: {position}", log.source)));
        lines.extend(log.retained.iter().map(|retained| format!("  retained: {retained}")));
    }
    lines
}

impl Status {
    pub fn run(&self) -> Result<String> {
        if let [workflow] = &self.endpoints[..]
            && let Some(runs) = run_display::runs_of(workflow)?
        {
            return Ok(if self.json { display::json(&runs) } else { run_display::history(&runs) });
        }
        let runs = if self.endpoints.is_empty() { run_display::latest_runs()? } else { Vec::new() };
        let (name, given) = name_or_endpoints(&self.endpoints)?;
        let flows = rowlift_flow::status(name, &Reach { given: &given, prepare: &endpoint })?;
        if self.json {
            let all = flows.iter().map(|flow| json!(flow)).chain(runs.iter().map(|run| json!(run)));
            return Ok(display::json(&all.collect::<Vec<_>>()));
        }
        let describe = |flow @ FlowStatus { state, last_run, .. }: &FlowStatus| {
            let mut lines =
                vec![state.name.clone(), format!("  source: {}", state.source), format!("  target: {}", state.target)];
            lines.extend(flow.following.iter().flat_map(following));
            lines.extend(state.positions.iter().map(|(table, position)| format!("  position in {table}: {position}")));
            lines.extend((state.files > 0).then(|| format!("  files loaded: {}", state.files)));
            lines.extend(
                last_run.iter().map(|run| format!("  last run: {}, {}", run.ended, display::changes(run.changes))),
            );
            lines.iter().map(|text| display::line(text)).collect::<String>()
        };
        Ok(if flows.is_empty() && runs.is_empty() {
            display::line("No flow has stored a position.")
        } else {
            flows.iter().map(describe).chain(runs.iter().map(run_display::run)).collect()
        })
    }
}

impl Reset {
    pub fn run(&self) -> Result<String> {
        let (name, given) = match &self.name {
            Some(name) => (Some(name.as_str()), endpoints(&self.flow)?),
            None => name_or_endpoints(&self.flow)?,
        };
        let (flow, removed) =
            rowlift_flow::reset(name, &Reach { given: &given, prepare: &endpoint }, self.leave_source)?;
        let removed: String = removed.iter().map(|what| display::line(&format!("Removed {what}."))).collect();
        Ok(removed + &display::line(&format!("Forgot the flow {}. What it has written stays.", flow.state.name)))
    }
}
