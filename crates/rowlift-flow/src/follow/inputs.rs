//! A flow's inputs, how each is watched, and their changes as one log.

use std::time::Duration;

use rowlift_core::change_log::ChangeLog;
use rowlift_core::{Error, Mode, Result, TableName, names};
use rowlift_databases::{Connection, LogOptions, LogScope};
use rowlift_files::Polling;

use super::Follow;
use super::polled::Polled;
use super::together::Together;
use crate::tracking::{SourceLog, nth_log_id};
use crate::{Endpoint, Flow, Reading};

#[derive(Clone, Debug, PartialEq)]
pub enum Watch {
    /// By the database's log, or by triggers.
    Log(LogScope),
    /// It is read again at intervals. Unless `is_complete`, a row's absence means nothing.
    Whole {
        is_complete: bool,
    },
    Cursor,
    NewFiles,
    Static,
}

impl Watch {
    pub fn is_partial(&self) -> bool {
        matches!(self, Watch::Cursor | Watch::NewFiles | Watch::Whole { is_complete: false })
    }

    pub fn is_log(&self) -> bool {
        matches!(self, Watch::Log(_))
    }

    fn polling(endpoint: &Endpoint) -> Watch {
        Watch::Whole { is_complete: !endpoint.is_feed() }
    }
}

/// How often an endpoint is polled without `--every`.
fn usual_interval(endpoint: &Endpoint) -> Duration {
    Duration::from_secs(match endpoint {
        Endpoint::Database { .. } => 30,
        _ if endpoint.address().is_some() => 300,
        _ => 1,
    })
}

#[derive(Clone)]
pub struct Input {
    pub reading: Reading,
    pub watch: Watch,
    pub every: Duration,
}

impl Input {
    pub fn all_of(flow: &Flow, follow: &Follow) -> Result<Vec<Input>> {
        let others = &flow.transformation.with;
        let names: Vec<&str> = std::iter::once("src").chain(others.iter().map(|(name, _)| name.as_str())).collect();
        let statics = names::pair(&follow.statics, &names);
        if let Some(unknown) = statics.iter().position(Option::is_none) {
            return Err(Error::new(format!("--static: there is no input {}", follow.statics[unknown]))
                .fix(format!("name one of {}", names::listed(&names))));
        }
        let readings =
            std::iter::once(flow.reading.clone()).chain(others.iter().map(|(_, other)| flow.reading.of_other(other)));
        let mut inputs = Vec::new();
        for (index, mut reading) in readings.enumerate() {
            let (endpoint, is_source) = (&reading.sources[0], index == 0);
            let watch = match endpoint {
                _ if reading.sources.iter().any(Endpoint::is_standard_stream) => {
                    return Err(Error::new("standard input cannot be followed")
                        .fix("write it to a file or folder, and follow that"));
                }
                _ if statics.contains(&Some(index)) => Watch::Static,
                _ if is_source && flow.tracking.cursor.is_some() => Watch::Cursor,
                Endpoint::Files(location)
                    if is_source
                        && reading.sources.iter().all(|source| !source.is_feed() && source.address().is_none())
                        && (location.is_many() || reading.sources.len() > 1 || flow.tracking.skips_loaded)
                        && !matches!(flow.mode, Mode::Mirror | Mode::Replace) =>
                {
                    Watch::NewFiles
                }
                Endpoint::Database { connection, .. }
                    if reading.query.is_none()
                        && let Some(scope) = rowlift_databases::log_scope(connection, &tables_of(&reading))? =>
                {
                    Watch::Log(scope)
                }
                _ => Watch::polling(endpoint),
            };
            let every = follow.every.or(reading.sources.iter().map(usual_interval).max()).unwrap_or_default();
            let interval = Some(every).filter(|_| !follow.catches_up && watch != Watch::Static);
            reading.files.http.polling = Some(Polling::new(interval, flow.allow_empty, flow.rejects.is_some()).into());
            inputs.push(Input { every, reading, watch });
        }
        // Where it has nothing else to speak of, `--every` asks for polling in place of a log.
        let is_for_others = matches!(flow.target, Endpoint::Files(_)) && !flow.target.is_standard_stream();
        let is_polled = |input: &Input| !matches!(input.watch, Watch::Log(_) | Watch::Static);
        if follow.every.is_some() && !follow.prepares_source && !is_for_others && !inputs.iter().any(is_polled) {
            inputs
                .iter_mut()
                .filter(|input| input.watch.is_log())
                .for_each(|input| input.watch = Watch::polling(&input.reading.sources[0]));
        }
        Ok(inputs)
    }
}

fn tables_of(reading: &Reading) -> Vec<TableName> {
    let table = |source: &Endpoint| match source {
        Endpoint::Database { table: Some(table), .. } => table.clone(),
        _ => TableName::new("*"),
    };
    reading.sources.iter().map(table).collect()
}

/// The inputs that one log serves, so that a transaction across them stays whole.
struct Group<'i> {
    connection: &'i Connection,
    tables: Vec<Vec<TableName>>,
    inputs: Vec<usize>,
}

pub struct Opened {
    pub log: Together,
    /// What the flow has in its sources, each with its place among the logs.
    pub sources: Vec<(usize, SourceLog, Connection)>,
    pub many: bool,
    pub passed_over: Vec<String>,
}

/// `id` names what the flow creates in its sources.
pub fn open(inputs: &[Input], flow: &Flow, follow: &Follow, id: &str) -> Result<Opened> {
    let (mut groups, mut logs): (Vec<Group>, Vec<Box<dyn ChangeLog>>) = (Vec::new(), Vec::new());
    let mut places: Vec<Vec<(usize, usize)>> = vec![Vec::new(); inputs.len()];
    let many = inputs[0].reading.is_many_tables();
    flow.transformation.check_inputs(many)?;
    for (index, input) in inputs.iter().enumerate() {
        let Some(connection) = input.reading.sources[0].connection().filter(|_| input.watch.is_log()) else {
            let polled = Polled::open(input, flow)?;
            places[index] = (0..polled.tables().len()).map(|table| (logs.len(), table)).collect();
            logs.push(Box::new(polled));
            continue;
        };
        let tables = tables_of(&input.reading);
        let has_room = |group: &&mut Group| {
            // A log has each table once.
            let is_other =
                |other: &Vec<TableName>| names::loose(&other[0].to_string()) != names::loose(&tables[0].to_string());
            inputs[group.inputs[0]].watch == input.watch && group.tables.iter().all(is_other)
        };
        match groups.iter_mut().find(has_room) {
            Some(group) => {
                group.tables.push(tables);
                group.inputs.push(index);
            }
            None => groups.push(Group { connection, tables: vec![tables], inputs: vec![index] }),
        }
    }
    let (mut sources, mut passed_over) = (Vec::new(), Vec::new());
    for (number, Group { connection, tables, inputs: members }) in groups.into_iter().enumerate() {
        let options = LogOptions {
            flow: nth_log_id(id, number),
            prepares_source: follow.prepares_source,
            source: inputs[members[0]].reading.database.clone(),
            read: flow.read_options(),
        };
        let (log, others) = rowlift_databases::open_log(connection, &tables, &options)?;
        for (place, &index) in members.iter().enumerate() {
            let own = if many { 0..log.tables().len() } else { place..place + 1 };
            places[index] = own.map(|table| (logs.len(), table)).collect();
        }
        let source = SourceLog::new(connection, options.flow);
        sources.push((logs.len(), source, connection.clone()));
        passed_over.extend(others);
        logs.push(log);
    }
    let log = Together::new(logs, places.concat(), flow.memory / 16, follow.catches_up);
    Ok(Opened { log, sources, many, passed_over })
}
