//! Decides how a flow is followed, and fills in the mode that the user left open.

use std::time::Duration;

use rowlift_core::{Error, Mode, Result, TableName, names};
use rowlift_files::{FileKind, Format};

use super::Follow;
use super::inputs::{Input, Watch};
use crate::{Endpoint, Flow, Reading};

pub struct Course {
    /// The source, and then the further tables of the SQL.
    pub inputs: Vec<Input>,
    /// The whole flow is run again at intervals.
    pub repeats: bool,
    /// The target gets the changes themselves, each with its `_op`.
    pub streams: bool,
    pub applies_deletes: bool,
    /// How long changes are gathered before files are written.
    pub pace: Duration,
}

impl Course {
    pub fn choose(flow: &Flow, follow: &Follow) -> Result<(Flow, Course)> {
        let (mut flow, inputs) = (flow.clone(), Input::all_of(flow, follow)?);
        inputs
            .iter()
            .filter(|input| input.watch != Watch::Static)
            .try_for_each(|input| refuse_loop(&input.reading, &flow))?;
        let (watch, steps) = (&inputs[0].watch, &flow.transformation);
        let (is_stdout, is_folder) = match &flow.target {
            Endpoint::Files(location) => (location.is_standard_stream(), location.is_folder()),
            _ => (false, false),
        };
        let stands_alone = steps.with.is_empty() && steps.is_row_wise();
        let adds_files = *watch == Watch::NewFiles && stands_alone;
        flow.mode = match flow.mode {
            Mode::Create if is_stdout || is_folder || (adds_files && flow.keys.key.is_empty()) => Mode::Append,
            Mode::Create if watch.is_partial() => Mode::Upsert,
            Mode::Create | Mode::Replace => Mode::Mirror,
            stated => stated,
        };
        let streams = matches!(flow.target, Endpoint::Files(_)) && flow.mode == Mode::Append && !adds_files;
        let repeats = match watch {
            _ if streams || !steps.with.is_empty() => false,
            Watch::Log(_) | Watch::Static => false,
            Watch::NewFiles => adds_files,
            // A row that has changed must take its earlier results with it.
            Watch::Cursor | Watch::Whole { is_complete: false } => !steps.may_filter() || flow.changes,
            Watch::Whole { .. } => flow.mode != Mode::Append,
        };
        flow.tracking.skips_loaded = *watch == Watch::NewFiles;
        flow.add_columns = true;
        flow.reading.files.http = inputs[0].reading.files.http.clone();
        if is_stdout {
            flow.target_files.kind = Some(streamable(flow.target_files.kind)?);
        }
        let misfit = [("--resume", flow.resume), ("--changes", flow.changes && !repeats)]
            .into_iter()
            .find(|(_, is_set)| *is_set);
        if let Some((flag, _)) = misfit {
            return Err(Error::new(format!("{flag} does not go with following this source")).fix("leave it out"));
        }
        if streams { Flow { keys: Default::default(), ..flow.clone() }.check() } else { flow.check() }?;
        let applies_deletes = match flow.mode {
            // These are no deletes of the source's: they take back what the SQL made of an earlier row.
            Mode::Upsert => watch.is_partial(),
            mode => matches!(mode, Mode::Mirror | Mode::History),
        };
        let pace = match flow.target {
            Endpoint::Files(_) if !is_stdout => follow.every.unwrap_or(Duration::from_secs(1)),
            _ => Duration::ZERO,
        };
        Ok((flow, Course { inputs, repeats, streams, applies_deletes, pace }))
    }
}

/// Refuses a flow that would follow the tables which it writes.
fn refuse_loop(reading: &Reading, flow: &Flow) -> Result<()> {
    for source in reading.sources.iter().filter(|_| reading.query.is_none()) {
        let (Endpoint::Database { connection, table, .. }, Some(target)) = (source, flow.target.connection()) else {
            continue;
        };
        let read = table.clone().unwrap_or(TableName::new("*"));
        let written = flow.target.name_for(flow.reading.sources[0].table_name().unwrap_or("*"), false);
        let is_excluded = reading.database.exclude.iter().any(|pattern| names::fits_pattern(pattern, &written.name));
        let [read, label] = [&read, &written].map(|table| connection.table_label(table));
        if connection.identity() == target.identity() && names::fits_pattern(&read, &label) && !is_excluded {
            return Err(Error::new(format!(
                "{label} is a source and the target, so the flow would follow its own writes"
            ))
            .fix("write to another table, schema or database"));
        }
    }
    Ok(())
}

fn streamable(stated: Option<FileKind>) -> Result<FileKind> {
    let kind = stated.unwrap_or(FileKind::plain(Format::JsonLines));
    match kind.format {
        Format::JsonLines | Format::Csv | Format::Tsv | Format::Yaml => Ok(kind),
        _ => Err(Error::new(format!("{kind} must end before it can be read, and a followed stream does not"))
            .fix("use --to jsonl, csv, tsv or yaml, or write to a folder")),
    }
}
