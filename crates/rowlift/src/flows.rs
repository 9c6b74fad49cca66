//! The flags that make a flow remember its position, and `rowlift status` and `rowlift reset`.

use std::time::Duration;

use clap::{ArgGroup, Args};
use rowlift_core::Result;
use rowlift_flow::{FlowStatus, Lookback, Tracking};

use crate::arguments::endpoint;
use crate::display;

#[derive(Args)]
#[command(next_help_heading = "Only what is new", group = ArgGroup::new("remembers").multiple(true))]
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
    /// What the flow is known by [default: its endpoints]
    #[arg(long, requires = "remembers")]
    name: Option<String>,
    /// Forget the position, and read everything again
    #[arg(long, requires = "remembers")]
    rebuild: bool,
}

fn lookback(text: &str) -> Result<Lookback, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let seconds = match unit.trim().trim_end_matches('s') {
        _ if unit.is_empty() => None,
        "" | "sec" | "second" => Some(1),
        "m" | "min" | "minute" if unit != "ms" => Some(60),
        "h" | "hour" => Some(3600),
        "d" | "day" => Some(86_400),
        _ => return Err("write a time such as 30s, 10m, 2h or 1d, or a number"),
    };
    let number: u32 = number.parse().map_err(|_| "write a time such as 10m, or a number")?;
    Ok(seconds.map_or(Lookback::Count(number.into()), |seconds| Lookback::Time(Duration::from_secs(seconds) * number)))
}

impl TrackingArguments {
    pub fn resolve(&self) -> Tracking {
        let Self { cursor, lookback, skip_loaded, name, rebuild } = self;
        Tracking {
            cursor: cursor.clone(),
            lookback: *lookback,
            skips_loaded: *skip_loaded,
            name: name.clone(),
            rebuild: *rebuild,
        }
    }
}

#[derive(Args)]
pub struct Status {
    /// A target, whose own record is then shown [default: the flows that have run on this machine]
    target: Option<String>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Reset {
    /// The flow's name, or its target
    #[arg(required_unless_present = "name")]
    flow: Option<String>,
    /// Which of the target's flows
    #[arg(long)]
    name: Option<String>,
}

impl Status {
    pub fn run(&self) -> Result<String> {
        let flows = rowlift_flow::status(self.target.as_deref().map(endpoint).transpose()?.as_ref())?;
        if self.json {
            return Ok(display::json(&flows));
        }
        let describe = |FlowStatus { state, last_run, .. }: &FlowStatus| {
            let mut lines =
                vec![state.name.clone(), format!("  source: {}", state.source), format!("  target: {}", state.target)];
            lines.extend(state.positions.iter().map(|(table, position)| format!("  position in {table}: {position}")));
            lines.extend((state.files > 0).then(|| format!("  files loaded: {}", state.files)));
            lines.extend(
                last_run.iter().map(|run| format!("  last run: {}, {}", run.ended, display::changes(run.changes))),
            );
            lines.iter().map(|text| display::line(text)).collect::<String>()
        };
        Ok(if flows.is_empty() {
            display::line("No flow has stored a position.")
        } else {
            flows.iter().map(describe).collect()
        })
    }
}

impl Reset {
    pub fn run(&self) -> Result<String> {
        let is_name = |text: &&str| self.name.is_none() && !text.contains(['#', '.', '/', ':']);
        let (name, target) = match self.flow.as_deref().filter(is_name) {
            Some(name) => (Some(name), None),
            None => (self.name.as_deref(), self.flow.as_deref().map(endpoint).transpose()?),
        };
        let flow = rowlift_flow::reset(name, target.as_ref(), &endpoint)?;
        Ok(display::line(&format!("Forgot the flow {}. The rows in {} stay.", flow.state.name, flow.state.target)))
    }
}
