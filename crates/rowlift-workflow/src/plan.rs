//! A workflow with its values filled in and every step checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;

use clap::Parser;
use rowlift_core::{Error, Result, stable_hash};

use crate::file::{Mistake, Setting, Step};
use crate::inputs::{self, Inputs};
use crate::link::{Call, Needs, Order, Place, Report};
use crate::moves::Move;
use crate::process::{Heard, Launch, Process};
use crate::secrets::{Secrets, bare_endpoint};
use crate::template::{Language, Values};
use crate::{Commands, Kind, Workflow};

const READ_KEYS: [&str; 4] = ["source", "old", "new", "with"];
const WRITE_KEYS: [&str; 4] = ["target", "out", "connection", "rejects"];

pub struct Plan {
    /// One for each step.
    pub tasks: Vec<Task>,
    pub values: Values,
    pub secrets: Secrets,
}

pub struct Task {
    pub call: Call,
    pub needs: Needs,
    /// How many connections it gets to each database, of how many.
    pub shares: BTreeMap<String, (usize, usize)>,
    /// Those that it reads come first.
    endpoints: Vec<Place>,
    reads: usize,
    definition: u64,
}

impl Task {
    pub fn new(step: &Step, values: &Values, commands: &Commands) -> Result<Task, Mistake> {
        let (mut settings, mut bound) = (step.settings.clone(), Vec::new());
        for Setting { key, line, values: texts } in &mut settings {
            for text in texts {
                *text = values.fill(text, key.language, &mut bound).map_err(|error| Mistake::of(*line, error))?;
            }
        }
        if !bound.is_empty() {
            let name = if step.kind == Kind::Sql { "values" } else { "param" };
            if let Some(given) = step.setting(name) {
                return Err(Mistake::new(given.line, format!("the SQL has ${{…}}, and there is also {name}"))
                    .fix(format!("write ? in the SQL, and the ${{…}} among the {name}")));
            }
            let key = commands.keys(step.kind).iter().find(|key| key.name == name).cloned();
            settings.extend(key.map(|key| Setting { key, line: step.line, values: std::mem::take(&mut bound) }));
        }
        let words = match &step.script {
            Some(script) => {
                vec![values.fill(script, Language::Shell, &mut bound).map_err(|error| Mistake::of(step.line, error))?]
            }
            None => commands.words(step.kind, &settings, step.line)?,
        };
        let of = |keys: &[&str]| -> Vec<Place> {
            let place = |own: &Setting, text: &str| {
                let endpoint = text.split_once('=').filter(|_| own.key.name == "with").map_or(text, |(_, rest)| rest);
                Place { key: own.key.name.clone(), line: own.line, text: endpoint.into() }
            };
            let chosen = keys.iter().flat_map(|key| settings.iter().filter(|setting| setting.key.name == *key));
            chosen.flat_map(|own| own.values.iter().map(|text| place(own, text))).collect()
        };
        if step.kind == Kind::Move && words.iter().any(|word| word.contains("://")) {
            return Err(Mistake::new(step.line, "move takes local files").fix("use copy for a remote one"));
        }
        let spelled: Vec<_> = step.settings.iter().map(|setting| (&setting.key.name, &setting.values)).collect();
        Ok(Task {
            call: Call { kind: step.kind, words },
            needs: Needs::default(),
            shares: BTreeMap::new(),
            reads: of(&READ_KEYS).len(),
            endpoints: [of(&READ_KEYS), of(&WRITE_KEYS)].concat(),
            definition: stable_hash(serde_json::json!([spelled, step.script]).to_string()),
        })
    }

    pub fn as_move(&self) -> Option<Move> {
        let words = ["move"].into_iter().chain(self.call.words.iter().map(String::as_str));
        (self.call.kind == Kind::Move).then(|| Move::try_parse_from(words).ok()).flatten()
    }

    /// As they are now.
    pub fn inputs(&self, folder: &Path) -> Inputs {
        let (read, own) = (self.needs.paths.iter().take(self.reads), self.outputs(folder));
        let listed = |pattern: &String| {
            let mut files = inputs::files_in(folder, pattern);
            // What the step writes itself is no news to it.
            let is_apart = |own: &Path| !inputs::resolve(folder, pattern).starts_with(own);
            files.retain(|file, _| !own.iter().any(|own| file == own || (file.starts_with(own) && is_apart(own))));
            (pattern.clone(), files)
        };
        Inputs { definition: self.definition, round: 0, files: read.flatten().map(listed).collect() }
    }

    pub fn outputs(&self, folder: &Path) -> Vec<PathBuf> {
        self.needs.paths.iter().skip(self.reads).flatten().map(|path| inputs::resolve(folder, path)).collect()
    }

    pub fn writes_files(&self) -> bool {
        self.needs.paths.get(self.reads).is_some_and(Option::is_some)
    }
}

impl Plan {
    pub fn new(workflow: &Workflow, values: Values, commands: &Commands) -> Result<Plan> {
        let mut secrets = Secrets::new();
        values.0.iter().for_each(|(name, value)| secrets.learn(name, value));
        workflow.steps.iter().flat_map(Step::texts).for_each(|text| secrets.learn("", text));
        let on_failure = values.after_failure("", "");
        let task = |step: &Step| Task::new(step, if step.is_handler() { &on_failure } else { &values }, commands);
        let tasks = workflow.steps.iter().map(task).collect::<Result<Vec<_>, _>>();
        let mut tasks = tasks.map_err(|mistake| secrets.hide_in(mistake.in_file(&workflow.path)))?;
        tasks.iter().flat_map(|task| &task.endpoints).for_each(|place| secrets.learn("", &place.text));
        let headers = tasks.iter().flat_map(|task| &task.call.words).filter_map(|word| word.strip_prefix("--header="));
        headers.filter_map(|header| header.split_once(':')).for_each(|(name, value)| secrets.learn(name, value.trim()));
        examine(workflow, &mut tasks, &values, commands).map_err(|error| secrets.hide_in(error))?;
        divide_caps(workflow, &mut tasks);
        Ok(Plan { tasks, values, secrets })
    }
}

/// Only a process in the workflow's folder sees paths and `@FILE` as the steps will.
fn examine(workflow: &Workflow, tasks: &mut [Task], values: &Values, commands: &Commands) -> Result<()> {
    let is_ours = |(step, _): &(&Step, &mut Task)| !matches!(step.kind, Kind::Move | Kind::Shell);
    let ours: Vec<_> = workflow.steps.iter().zip(tasks).filter(is_ours).collect();
    if ours.is_empty() {
        return Ok(());
    }
    let order = Order::Examine(ours.iter().map(|(_, task)| (task.call.clone(), task.endpoints.clone())).collect());
    let launch = Launch { label: &workflow.name, folder: workflow.folder(), lock: None, values, order };
    let (tell, heard) = channel();
    let mut process = Process::start(commands, launch, move |news| drop(tell.send(news)))?;
    let answer = heard.iter().find(|news| !matches!(news, Heard::Line(_)));
    let fate = process.fate();
    let Some(Heard::Report(Report::Examined(findings))) = answer else { return Err(fate) };
    for ((step, task), finding) in ours.into_iter().zip(findings) {
        let placed = |(line, failure): (Option<usize>, _)| Mistake::of(line.unwrap_or(step.line), Error::from(failure));
        task.needs = finding.map_err(|finding| placed(finding).in_file(&workflow.path))?;
    }
    Ok(())
}

/// Steps that may run at the same time share a database's cap evenly.
fn divide_caps(workflow: &Workflow, tasks: &mut [Task]) {
    let downstream: Vec<Vec<bool>> = (0..tasks.len()).map(|step| workflow.downstream_of(step)).collect();
    let takes_turns = |step: usize| !workflow.steps[step].is_live() && !workflow.steps[step].is_handler();
    for step in (0..tasks.len()).filter(|&step| !workflow.steps[step].is_live()) {
        for (database, (cap, least)) in tasks[step].needs.connections.clone() {
            let is_rival = |&other: &usize| {
                let is_beside = !downstream[step][other] && !downstream[other][step];
                is_beside && takes_turns(other) && tasks[other].needs.connections.contains_key(&database)
            };
            let share = (cap / (1 + (0..tasks.len()).filter(is_rival).count())).max(least);
            tasks[step].shares.insert(database, (share, cap));
        }
    }
}

impl Values {
    pub fn after_failure(&self, step: &str, error: &str) -> Values {
        let more = [("run.step", step), ("run.error", error)].map(|(name, value)| (name.into(), value.into()));
        Values(self.0.clone().into_iter().chain(more).collect())
    }
}

impl Step {
    /// Its endpoints as the file spells them. SQL and scripts may hold secrets, so they are left out.
    pub fn summary(&self) -> String {
        let of = |keys: &[&str], between: &str| {
            let values = keys.iter().filter_map(|key| self.setting(key)).flat_map(|setting| &setting.values);
            values.map(|text| bare_endpoint(text)).collect::<Vec<_>>().join(between)
        };
        let parts = match self.kind {
            Kind::Copy => [of(&["source"], ", "), of(&["target"], "")],
            Kind::Diff => [of(&["old", "new"], " against "), of(&["out"], "")],
            Kind::Move => [of(&["from"], ""), of(&["to"], "")],
            Kind::Sql | Kind::Shell => [of(&["connection"], ""), String::new()],
        };
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" → ")
    }
}
