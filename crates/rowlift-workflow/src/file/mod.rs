//! Reads a workflow file, and checks all that needs no values.

mod decode;
mod format;
mod graph;
mod keys;
mod schema;
mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono_tz::Tz;
use rowlift_core::{At, Error, Result};
use serde::{Deserialize, Serialize};

pub use self::format::{Missed, duration};
use self::format::{StepEntry, WorkflowFile};
pub use self::keys::{Commands, Setting};
use self::yaml::Node;
use crate::schedule::{self, Schedule};
use crate::secrets::Secrets;
use crate::template;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
const MAX_STEPS: usize = 500;
pub const KEEP_DAYS: u32 = 90;
pub const ON_FAILURE: &str = "on_failure";

/// Something wrong at a line of the file.
#[derive(Debug)]
pub struct Mistake {
    line: usize,
    error: Error,
}

impl Mistake {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self::of(line, Error::new(message))
    }

    pub fn of(line: usize, error: Error) -> Self {
        Self { line, error }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { error: self.error.fix(fix), ..self }
    }

    pub fn in_file(self, file: &Path) -> Error {
        self.error.at(format_args!("{}, line {}", file.file_name().unwrap_or_default().display(), self.line))
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Mistake {}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Copy,
    Diff,
    Sql,
    Move,
    Shell,
}

impl Kind {
    const ALL: [Kind; 5] = [Kind::Copy, Kind::Diff, Kind::Sql, Kind::Move, Kind::Shell];
    const WITH_KEYS: [Kind; 4] = [Kind::Copy, Kind::Diff, Kind::Sql, Kind::Move];

    pub fn name(self) -> &'static str {
        ["copy", "diff", "sql", "move", "shell"][self as usize]
    }
}

#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub line: usize,
    pub kind: Kind,
    /// Positions among the workflow's steps, all before this one's.
    pub after: Vec<usize>,
    pub retries: u32,
    pub backoff: Duration,
    pub timeout: Option<Duration>,
    pub exactly_once: bool,
    pub settings: Vec<Setting>,
    pub script: Option<String>,
}

pub struct Workflow {
    pub name: String,
    /// Absolute. It is what the history knows the workflow by.
    pub path: PathBuf,
    pub description: Option<String>,
    pub zone: Tz,
    pub schedule: Option<Schedule>,
    pub missed: Missed,
    pub watch: Option<String>,
    pub settle: Duration,
    pub params: BTreeMap<String, Option<String>>,
    pub keep_runs: u32,
    pub keep_days: u32,
    /// In an order in which they can run. The step that runs on failure is last.
    pub(crate) steps: Vec<Step>,
}

impl Step {
    fn read(name: &str, entry: &StepEntry, node: &Node, commands: &Commands) -> Result<Step, Mistake> {
        let StepEntry { copy, diff, sql, r#move, shell, .. } = entry;
        let given = [copy.is_some(), diff.is_some(), sql.is_some(), r#move.is_some(), shell.is_some()];
        let kinds: Vec<Kind> = Kind::ALL.into_iter().filter(|&kind| given[kind as usize]).collect();
        let [kind] = kinds[..] else {
            return Err(Mistake::new(node.line, format!("the step {name} has {} commands", kinds.len()))
                .fix("give it one of copy, diff, sql, move and shell"));
        };
        let keys = node.get(kind.name()).unwrap_or(node);
        let step = Step {
            name: name.into(),
            line: keys.line,
            kind,
            after: Vec::new(),
            retries: entry.retries,
            backoff: entry.backoff.map_or(Duration::from_secs(1), |span| span.0),
            timeout: entry.timeout.map(|span| span.0),
            exactly_once: entry.exactly_once.unwrap_or(true),
            settings: if kind == Kind::Shell { Vec::new() } else { commands.settings(kind, keys)? },
            script: shell.clone(),
        };
        if step.timeout.is_some() && (step.is_live() || kind == Kind::Move) {
            return Err(
                Mistake::new(node.line_of("timeout"), "a live flow or a move takes no timeout").fix("leave it out")
            );
        }
        Ok(step)
    }

    pub fn setting(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key.name == key)
    }

    /// It never ends by itself.
    pub fn is_live(&self) -> bool {
        self.setting("follow").is_some() && self.setting("catch-up").is_none()
    }

    pub fn is_handler(&self) -> bool {
        self.name == ON_FAILURE
    }

    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.settings.iter().flat_map(|setting| &setting.values).chain(&self.script)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.texts().any(|text| template::mentions(text, name))
    }
}

impl Workflow {
    pub fn load(path: &Path, commands: &Commands) -> Result<Workflow> {
        let mut text = String::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        if read.at(path.display())? as u64 > MAX_BYTES {
            return Err(Error::new("a workflow file may have 1 MB").fix("put long SQL in an @FILE").at(path.display()));
        }
        let path = Self::identify(path)?;
        Self::read(&text, &path, commands).map_err(|mistake| Secrets::new().hide_in(mistake.in_file(&path)))
    }

    /// The file's own name stays, so that a link to a new release is the same workflow.
    pub fn identify(path: &Path) -> Result<PathBuf> {
        let absolute = std::path::absolute(path)?;
        let folder = absolute.parent().unwrap_or(&absolute).canonicalize().at(path.display())?;
        Ok(folder.join(absolute.file_name().unwrap_or_default()))
    }

    fn read(text: &str, path: &Path, commands: &Commands) -> Result<Workflow, Mistake> {
        let root = Node::parse(text)?;
        let at = |key: &str, message: &str, fix: &str| Err(Mistake::new(root.line_of(key), message).fix(fix));
        let version = root.get("version").and_then(|node| u32::deserialize(node).ok());
        if version.is_some_and(|version| version > VERSION) {
            return at("version", "the file is for a later version of Rowlift", "upgrade Rowlift");
        }
        let file = WorkflowFile::deserialize(&root)?;
        let nodes = root.get("steps").map_or(&[][..], Node::entries);
        if !(1..=MAX_STEPS).contains(&nodes.len()) {
            return at("steps", &format!("a workflow has from 1 to {MAX_STEPS} steps"), "list them below `steps:`");
        }
        let mut listed = Vec::new();
        for (name, node) in nodes {
            if name.is_empty() || name == ON_FAILURE || !name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
            {
                return Err(Mistake::new(node.line, format!("a step cannot be called {name:?}"))
                    .fix("use letters, digits, _, - and dots; on_failure belongs beside `steps`"));
            }
            let entry = &file.steps[name];
            let step = Step::read(name, entry, node, commands)?;
            listed.push(graph::Listed { step, after: &entry.after, line: node.line_of("after") });
        }
        let mut steps = graph::ordered(listed)?;
        if let Some((entry, node)) = file.on_failure.as_ref().zip(root.get(ON_FAILURE)) {
            let handler = steps.push_mut(Step::read(ON_FAILURE, entry, node, commands)?);
            if handler.is_live() || !entry.after.is_empty() {
                return at(ON_FAILURE, "on_failure can neither follow nor come after a step", "leave that out");
            }
        }
        for (name, node) in root.get("params").map_or(&[][..], Node::entries) {
            if !template::is_name(name) {
                return Err(Mistake::new(node.line, format!("a parameter cannot be called {name:?}"))
                    .fix("use letters, digits and _"));
            }
        }

        let zone = schedule::zone(file.timezone.as_deref(), root.line_of("timezone"))?;
        let schedule = file.schedule.map(|cron| Schedule::new(&cron, zone)).transpose();
        let uses_date = steps.iter().any(|step| !step.is_handler() && step.uses("run.date"));
        let mut workflow = Workflow {
            name: name_of(path),
            path: path.into(),
            description: file.description,
            zone,
            schedule: schedule.map_err(|error| Mistake::of(root.line_of("schedule"), error))?,
            // A workflow that works on its own day would lose the days that it misses.
            missed: file.missed.unwrap_or(if uses_date { Missed::All } else { Missed::Once }),
            watch: file.watch,
            settle: file.settle.map_or(Duration::from_secs(5), |span| span.0),
            params: file.params,
            keep_runs: file.keep_runs.map_or(1000, u32::from),
            keep_days: file.keep_days.map_or(KEEP_DAYS, u32::from),
            steps,
        };
        workflow.allow_first_night(commands);
        let trigger = if workflow.schedule.is_some() { "schedule" } else { "watch" };
        if workflow.is_live() && root.get(trigger).is_some() {
            return at(
                trigger,
                "a live flow never ends, so nothing starts it again",
                "write catch-up in place of follow",
            );
        }
        if workflow.schedule.is_some() && workflow.takes_file() {
            return at("schedule", "a scheduled run has no ${run.file}", "use `watch` alone");
        }
        match workflow.watch.as_deref().map(glob::Pattern::new) {
            Some(Err(error)) => at("watch", error.msg, "write a glob such as inbox/*.csv"),
            Some(Ok(pattern)) if pattern.as_str().contains("${") || pattern.as_str().contains("://") => {
                at("watch", "only local files can be watched, and without ${…}", "write a glob such as inbox/*.csv")
            }
            _ => Ok(workflow),
        }
    }

    /// A diff's `old` file that a later step moves into place cannot be there in the first run.
    fn allow_first_night(&mut self, commands: &Commands) {
        let Some(key) = commands.keys(Kind::Diff).iter().find(|key| key.name == "missing-ok") else { return };
        let path = |step: &Step, key: &str| Some(Path::new(".").join(step.setting(key)?.values.first()?));
        for position in 0..self.steps.len() {
            let step = &self.steps[position];
            let Some(old) = path(step, "old").filter(|_| step.setting(&key.name).is_none()) else { continue };
            let mut later = self.steps.iter().zip(self.downstream_of(position)).filter(|(_, is_later)| *is_later);
            if later.any(|(other, _)| other.kind == Kind::Move && path(other, "to").as_ref() == Some(&old)) {
                let setting = Setting { key: key.clone(), line: step.line, values: Vec::new() };
                self.steps[position].settings.push(setting);
            }
        }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A file as its steps must be told of it. With `./`, no name can be taken for a connection or a flag.
    pub fn spelled(&self, file: &Path) -> String {
        file.strip_prefix(self.folder()).map_or(file.into(), |inside| Path::new(".").join(inside)).display().to_string()
    }

    pub fn key(&self) -> String {
        self.path.display().to_string()
    }

    pub fn is_live(&self) -> bool {
        self.steps.iter().any(Step::is_live)
    }

    /// Each run is for one file.
    pub fn takes_file(&self) -> bool {
        self.steps.iter().any(|step| step.uses("run.file"))
    }
}

pub fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}
