//! Workflows' plans, progress and history, as text.

use std::path::Path;

use indicatif::HumanCount;
use rowlift_core::{Error, Result};
use rowlift_workflow::link::Counts;
use rowlift_workflow::{Entry, History, Kind, Level, Preview, PreviewedStep, Run, State, Workflow};

use crate::display::{self, line};

const LISTED_RUNS: u32 = 20;
const MOMENT: &str = "%Y-%m-%d %H:%M:%S UTC";

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=,:@#+".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn step(PreviewedStep { name, kind, after, words, retries, timeout, kept }: &PreviewedStep) -> String {
    let notes = [
        (!after.is_empty()).then(|| format!("after {}", after.join(" and "))),
        (*retries > 0).then(|| format!("retries {retries}")),
        timeout.as_ref().map(|timeout| format!("timeout {timeout}")),
        kept.then(|| "already done".into()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let command = match words.iter().position(|word| word == "--").filter(|_| *kind != Kind::Shell) {
        Some(at) => words[at + 1..].iter().chain(&words[..at]).map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
        None => words.concat(),
    };
    let heading = if notes.is_empty() { name.clone() } else { format!("{name} ({notes})") };
    line(&heading)
        + &format!("{} {command}", kind.name()).lines().map(|text| line(&format!("  {text}"))).collect::<String>()
}

pub fn preview(preview: &Preview) -> String {
    let facts = [
        preview.schedule.as_ref().map(|words| format!("Schedule: {words}; next at {}", preview.next_runs.join(", "))),
        preview.watch.as_ref().map(|glob| format!("Watches: {glob}")),
        preview.resumes.map(|number| format!("Goes on from run {number}.")),
    ];
    let facts = facts.iter().flatten().chain(&preview.notes).map(|fact| line(fact));
    facts.chain(preview.steps.iter().map(step)).collect::<String>() + &line("Nothing was run.")
}

fn counts(counts: &Counts) -> String {
    let rejected = (counts.rejected > 0).then(|| format!(", {} rejected", HumanCount(counts.rejected)));
    display::changes(counts.changes) + &rejected.unwrap_or_default()
}

fn told(entry: &Entry) -> String {
    let counted = entry.counts.filter(|own| *own != Counts::default()).map(|own| format!(" ({})", counts(&own)));
    let step = entry.step.as_ref().map(|step| format!("{step}: "));
    format!("{}{}{}", step.unwrap_or_default(), entry.message, counted.unwrap_or_default())
}

/// For `rowlift run`, which ends with the error itself.
pub fn progress(entry: &Entry) -> String {
    match (entry.event, entry.level) {
        ("run_ended", Level::Error) => String::new(),
        _ => line(&told(entry)),
    }
}

pub fn log_line(entry: &Entry) -> String {
    let level = format!("{:?}", entry.level).to_lowercase();
    let workflow = entry.workflow.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let fix = entry.fix.as_ref().map(|fix| format!("; fix: {fix}")).unwrap_or_default();
    let event = if entry.event == "listening" { "listening on " } else { "" };
    line(&format!("{} {level:<7} {workflow}{event}{}{fix}", entry.time.format(MOMENT), told(entry)))
}

/// Each workflow's latest run.
pub fn latest_runs() -> Result<Vec<Run>> {
    let Some(history) = History::existing()? else { return Ok(Vec::new()) };
    history.close_abandoned()?;
    history.latest_of_each()
}

/// The runs of the workflow with this name or file, if one has run.
pub fn runs_of(text: &str) -> Result<Option<Vec<Run>>> {
    let key = Workflow::identify(Path::new(text)).unwrap_or_default();
    let mut latest = latest_runs()?;
    latest.retain(|run| run.workflow == text || Path::new(&run.path) == key);
    match &latest[..] {
        [] => Ok(None),
        [only] => History::open()?.runs(&only.path, None, LISTED_RUNS).map(Some),
        _ => Err(Error::new(format!("several workflows are called {text}")).fix("give the path of its file")),
    }
}

pub fn run(run: &Run) -> String {
    let mut lines = vec![
        format!("{}: run {} {}", run.workflow, run.number, run.state.name()),
        format!("  file: {}", run.path),
        format!("  started: {}", run.started.format(MOMENT)),
    ];
    lines.extend(run.ended.map(|_| format!("  took: {:.2} s", run.seconds)));
    for step in run.steps.iter().filter(|step| step.state != State::Skipped || step.name != "on_failure") {
        let counted = (step.counts != Counts::default()).then(|| counts(&step.counts));
        let detail = step.error.as_ref().map(|failure| failure.message.clone()).or(counted);
        let state = if step.kept { "succeeded earlier" } else { step.state.name() };
        lines.push(format!(
            "  step {}: {state}{}",
            step.name,
            detail.map(|text| format!(": {text}")).unwrap_or_default()
        ));
    }
    lines.iter().map(|text| line(text)).collect()
}

pub fn history(runs: &[Run]) -> String {
    let row = |run: &Run| {
        [
            run.number.to_string(),
            run.started.format(MOMENT).to_string(),
            run.state.name().into(),
            format!("{:.2}", run.seconds),
            run.counts.written().to_string(),
            run.error.as_ref().map(|failure| failure.message.clone()).unwrap_or_default(),
        ]
    };
    let table = display::table(["run", "started", "state", "seconds", "rows written", "error"], runs.iter().map(row));
    runs.first().map(run).unwrap_or_default() + "\n" + &table
}
