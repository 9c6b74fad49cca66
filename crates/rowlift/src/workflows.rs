//! `rowlift run`, `rowlift serve` and `rowlift schema`.

use std::io::IsTerminal;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};
use rowlift_core::{At, Error, Result};
use rowlift_workflow::{Entry, Request, Runner, ServeOptions, State, TOKEN_VARIABLE, Workflow};

use crate::{display, run_display, step};

#[derive(Args)]
struct Parallel {
    /// How many steps may run at once, besides live flows
    #[arg(long, value_name = "N", default_value = "8")]
    parallel: NonZero<u16>,
}

#[derive(Args)]
#[command(after_help = "After a failure or a kill, the same command goes on from the step that did not finish.")]
pub struct Run {
    /// The workflow's YAML file
    #[arg(value_name = "FILE")]
    workflow: PathBuf,
    /// Give a parameter a value; may be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = parameter)]
    param: Vec<(String, String)>,
    /// The value of ${run.file}
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// The value of ${run.time}, such as 2027-01-04T02:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = rowlift_workflow::time)]
    time: Option<rowlift_workflow::Time>,
    /// Give up an unfinished run, and start from the first step
    #[arg(long)]
    fresh: bool,
    /// Check the file, show the plan, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the run or the plan as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    parallel: Parallel,
}

#[derive(Args)]
pub struct Serve {
    /// The folder whose .yaml and .yml files are workflows
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where the status page, the API and /metrics answer; any address but loopback needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7654")]
    listen: String,
    /// The file that holds the token [default: the variable ROWLIFT_TOKEN holds it, if there is one]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// How long steps under way may go on after the signal to stop
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = rowlift_workflow::duration)]
    grace: Duration,
    /// The format of the log on standard error [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    log: Option<LogFormat>,
    #[command(flatten)]
    parallel: Parallel,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

impl Parallel {
    fn runner(&self, format: fn(&Entry) -> String) -> Result<Arc<Runner>> {
        Runner::new(
            step::commands()?,
            self.parallel.get().into(),
            Box::new(move |entry| display::tell(&format(&entry))),
        )
    }
}

impl Run {
    pub fn run(&self) -> Result<()> {
        let commands = step::commands()?;
        let workflow = Workflow::load(&self.workflow, &commands)?;
        let file = self.file.as_ref().map(|file| file.canonicalize().at(file.display())).transpose()?;
        let request = Request {
            time: self.time,
            params: self.param.iter().cloned().collect(),
            file: file.map(|file| workflow.spelled(&file)),
            fresh: self.fresh,
            ..Request::default()
        };
        if self.dry_run {
            let preview = workflow.preview(&request, &commands)?;
            return crate::print(&if self.json { display::json(&preview) } else { run_display::preview(&preview) });
        }
        let run = self.parallel.runner(run_display::progress)?.run(&workflow, &request)?;
        if self.json {
            crate::print(&display::json(&run))?;
        }
        match (run.state, run.error) {
            (_, Some(failure)) => Err(failure.into()),
            (State::Stopped, None) if !workflow.is_live() => {
                Err(Error::new("interrupted").fix("run it again to go on from here"))
            }
            _ => Ok(()),
        }
    }
}

impl Serve {
    pub fn run(&self) -> Result<()> {
        step::use_huge_pages(false);
        let token = match &self.token_file {
            Some(path) => Some(std::fs::read_to_string(path).at(path.display())?.trim().into()),
            None => std::env::var(TOKEN_VARIABLE).ok(),
        };
        let is_text = self.log.map_or(std::io::stderr().is_terminal(), |format| format == LogFormat::Text);
        let runner =
            self.parallel.runner(if is_text { run_display::log_line } else { |entry| display::json(entry) })?;
        let options =
            ServeOptions { folder: self.folder.clone(), listen: self.listen.clone(), token, grace: self.grace };
        rowlift_workflow::serve(runner, options)
    }
}

pub fn schema() -> Result<String> {
    Ok(serde_json::to_string_pretty(&step::commands()?.schema()).unwrap_or_default() + "\n")
}
