//! `rowlift write`: a statement for each document.

use std::time::Instant;

use rowlift_core::{Error, Mode, Result};
use rowlift_databases::{Connection, UserStatement};
use rowlift_transform::Field;

use crate::{Endpoint, Flow, Progress, Reading, Summary, copy};

/// A plain `INSERT` in one transaction becomes an append, which takes the database's bulk path.
pub fn write(
    reading: Reading,
    connection: &Connection,
    statement: UserStatement,
    progress: &Progress,
) -> Result<Summary> {
    let started = Instant::now();
    if statement.fields.is_empty() {
        let changes = statement.run_once(connection, None)?;
        return Ok(Summary { changes, seconds: started.elapsed().as_secs_f64(), ..Summary::default() });
    }
    let insert = statement.insert.clone().filter(|_| statement.commit_every.is_none());
    if insert.is_none() && statement.connections > 1 && statement.commit_every.is_none() {
        return Err(Error::new("several connections cannot share one transaction for this statement")
            .fix("add --commit-every N"));
    }
    let (table, columns) = insert.unzip();
    let names = columns.unwrap_or_else(|| statement.fields.iter().map(|path| format!("$.{path}")).collect());
    let field = |(name, path): (String, &String)| Field { name, path: path.split('.').map(String::from).collect() };
    let fields = names.into_iter().zip(&statement.fields).map(field).collect();
    let (is_bulk, connections) = (table.is_some(), statement.connections);
    let mut flow =
        Flow::new(reading, Endpoint::Database { connection: Box::new(connection.clone()), table, is_quoted: true });
    (flow.mode, flow.transformation.fields, flow.jobs) = (Mode::Append, fields, flow.jobs.max(connections));
    (flow.spreads, flow.statement) = (connections > 1, Some(statement).filter(|_| !is_bulk));
    copy(&flow, progress)
}
