//! Opens a file or folder as the target of a mode that goes by key.

use rowlift_core::{Error, ReadOptions, Result, Sink, Source};
use rowlift_delta::{Budget, MergeOptions, MergingSink};
use rowlift_files::Location;
use rowlift_transform::{Sql, SqlOptions};

use crate::Flow;

pub fn open_sink(flow: &Flow, location: &Location, many: bool) -> Result<Box<dyn Sink>> {
    let write = flow.write_options();
    let files = rowlift_files::open_rewritable(location, many, &flow.target_files, &write)?;
    let (budget, scope, reading) =
        (Budget { jobs: flow.jobs, memory: flow.memory }, flow.scope.clone(), flow.reading.clone());
    let options = MergeOptions {
        write,
        read: ReadOptions { jobs: flow.jobs, chunk_bytes: flow.chunk_bytes(), limit: None, keep_raw: false },
        budget,
        scope: Box::new(move |source| within(scope.as_deref(), source, budget).map_err(as_scope_error)),
        stated: Box::new(move |table| reading.stated_columns(table)),
    };
    Ok(Box::new(MergingSink::new(files, options)))
}

fn within(scope: Option<&str>, source: Box<dyn Source>, Budget { jobs, memory }: Budget) -> Result<Box<dyn Source>> {
    match Sql::of_shorthands(None, scope, &SqlOptions::plain(jobs, memory / 4))? {
        Some(sql) => sql.over(source, Vec::new()),
        None => Ok(source),
    }
}

/// A scope is run as a `--where`, and its faults come under that name.
fn as_scope_error(error: Error) -> Error {
    let renamed = Error::of(error.kind(), error.message().replacen("--where", "--scope", 1));
    error.suggested_fix().into_iter().fold(renamed, Error::fix)
}
