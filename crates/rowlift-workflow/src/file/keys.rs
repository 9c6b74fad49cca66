//! A step's keys, which are the arguments of its command.

use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Command, CommandFactory};
use rowlift_core::names;

use super::yaml::{Node, Value};
use super::{Kind, Mistake};
use crate::moves::Move;
use crate::template::Language;

/// What the program lends to this crate: its own path, and the arguments of its commands.
pub struct Commands {
    pub(crate) program: PathBuf,
    parsers: [Command; 4],
    keys: [Vec<Key>; 4],
}

#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    pub help: String,
    pub shape: Shape,
    pub is_positional: bool,
    pub is_required: bool,
    pub choices: Vec<String>,
    pub language: Language,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Switch,
    /// A switch that may have a value.
    Optional,
    One,
    Many,
}

/// A key as a step gives it. A switch has no values.
#[derive(Clone, Debug)]
pub struct Setting {
    pub key: Key,
    pub line: usize,
    pub values: Vec<String>,
}

fn keys_of(argument: &Arg) -> Vec<Key> {
    let value_name = argument.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    let name = argument.get_long().unwrap_or(argument.get_id().as_str());
    let shape = match argument.get_action() {
        ArgAction::SetTrue => Shape::Switch,
        ArgAction::Append => Shape::Many,
        ArgAction::Set if argument.get_num_args().is_some_and(|count| count.min_values() == 0) => Shape::Optional,
        ArgAction::Set => Shape::One,
        _ => return Vec::new(),
    };
    let key = Key {
        name: name.into(),
        help: argument.get_help().map(ToString::to_string).unwrap_or_default(),
        shape,
        is_positional: argument.is_positional(),
        is_required: argument.is_required_set(),
        choices: argument.get_possible_values().iter().map(|choice| choice.get_name().into()).collect(),
        language: Language::of(name, value_name, argument.is_positional()),
    };
    match value_name.split_once("... ") {
        // `SOURCE... TARGET` is one argument and two keys.
        Some((many, last)) => vec![
            Key { name: many.to_lowercase(), ..key.clone() },
            Key { name: last.to_lowercase(), shape: Shape::One, ..key },
        ],
        // A step has no standard output.
        None if name == "json" || argument.is_hide_set() => Vec::new(),
        None => vec![key],
    }
}

impl Commands {
    /// `program` must answer to `step`, by calling [`Link::open`](crate::Link::open).
    pub fn new(program: PathBuf, copy: Command, diff: Command, sql: Command) -> Self {
        let mut parsers = [copy, diff, sql, Move::command()].map(|parser| parser.no_binary_name(true));
        parsers.iter_mut().for_each(Command::build);
        let keys = parsers.each_ref().map(|parser| parser.get_arguments().flat_map(keys_of).collect());
        Self { program, parsers, keys }
    }

    pub(crate) fn keys(&self, kind: Kind) -> &[Key] {
        &self.keys[kind as usize]
    }

    /// In the order of the command's arguments.
    pub(crate) fn settings(&self, kind: Kind, node: &Node) -> Result<Vec<Setting>, Mistake> {
        let keys = self.keys(kind);
        let required: Vec<&str> = keys.iter().filter(|key| key.is_required).map(|key| key.name.as_str()).collect();
        let example = required.iter().map(|name| format!("{name}: …")).collect::<Vec<_>>().join(", ");
        let mut settings = Vec::new();
        for (name, value) in node.entries() {
            let Some(position) = keys.iter().position(|key| key.name == name.replace('_', "-")) else {
                let all: Vec<&str> = keys.iter().map(|key| key.name.as_str()).collect();
                return Err(Mistake::unknown(value.line, &format!("{} key", kind.name()), name, &all));
            };
            let setting = |values| (position, Setting { key: keys[position].clone(), line: value.line, values });
            settings.extend(values_of(&keys[position], value)?.map(setting));
        }
        if let Some(missing) = required.iter().find(|name| settings.iter().all(|(_, own)| own.key.name != **name)) {
            return Err(Mistake::new(node.line, format!("{} needs the key {missing}", kind.name()))
                .fix(format!("write {}: {{{example}}}", kind.name())));
        }
        settings.sort_by_key(|(position, _)| *position);
        Ok(settings.into_iter().map(|(_, setting)| setting).collect())
    }

    /// The command line, provided that the command takes it.
    pub(crate) fn words(&self, kind: Kind, settings: &[Setting], line: usize) -> Result<Vec<String>, Mistake> {
        let (positional, flags): (Vec<_>, Vec<_>) = settings.iter().partition(|setting| setting.key.is_positional);
        let mut words = Vec::new();
        for Setting { key, values, .. } in flags {
            words.extend(values.is_empty().then(|| format!("--{}", key.name)));
            words.extend(values.iter().map(|value| format!("--{}={value}", key.name)));
        }
        words.push("--".into());
        words.extend(positional.into_iter().flat_map(|setting| setting.values.clone()));
        let Err(error) = self.parsers[kind as usize].clone().try_get_matches_from(&words) else { return Ok(words) };

        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let name = flag.trim_start_matches('-').split([' ', '=']).next().unwrap_or_default();
        let setting = settings.iter().find(|setting| setting.key.name == name);
        if let (ErrorKind::InvalidValue, Some(Setting { key, line, values })) = (error.kind(), setting)
            && let Some(value) = values.iter().find(|value| !key.choices.is_empty() && !key.choices.contains(value))
        {
            return Err(Mistake::unknown(*line, name, value, &key.choices));
        }
        let told = error.to_string();
        let told = told.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let message = told.split_whitespace().collect::<Vec<_>>().join(" ");
        Err(Mistake::new(setting.map_or(line, |setting| setting.line), message))
    }
}

/// Nothing for a key that is as good as absent.
fn values_of(key: &Key, node: &Node) -> Result<Option<Vec<String>>, Mistake> {
    let text = |item: &Node| match &item.value {
        Value::Text(text) => Ok(text.clone()),
        _ => Err(Mistake::new(item.line, format!("{} needs a plain value here", key.name))
            .fix("give it one, in quotes if it is empty or null, or has brackets")),
    };
    let values: Vec<String> = match (&node.value, key.shape) {
        (_, Shape::Switch) => return Ok(node.truth()?.then(Vec::new)),
        (_, Shape::Optional) if let Ok(is_on) = node.truth() => return Ok(is_on.then(Vec::new)),
        (Value::List(items), Shape::Many) => items.iter().map(text).collect::<Result<_, _>>()?,
        (Value::Map(pairs), Shape::Many) => {
            let sign = if key.language == Language::Header { ": " } else { "=" };
            pairs.iter().map(|(name, value)| Ok(format!("{name}{sign}{}", text(value)?))).collect::<Result<_, _>>()?
        }
        _ => vec![text(node)?],
    };
    Ok(Some(values).filter(|values| !values.is_empty()))
}

impl Mistake {
    pub(crate) fn unknown(line: usize, what: &str, name: &str, known: &[impl AsRef<str>]) -> Self {
        Mistake::new(line, format!("there is no {what} called {name}")).fix(match names::nearest(name, known) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None if known.is_empty() => "leave it out".into(),
            None => format!("use one of {}", names::listed(known)),
        })
    }
}
