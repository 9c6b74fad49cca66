use std::collections::BTreeMap;

use rowlift_core::{Fault, ReadOptions, Result, Source, TableName, Wishes};
use serde::Serialize;

use crate::{Endpoint, Reading};

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Inspection {
    Tables {
        tables: Vec<TableEntry>,
    },
    Table {
        name: String,
        details: BTreeMap<&'static str, String>,
        columns: Vec<ColumnEntry>,
        rows: Vec<Vec<Option<String>>>,
    },
}

#[derive(Debug, Serialize)]
pub struct TableEntry {
    pub name: String,
    pub kind: &'static str,
    pub columns: usize,
}

#[derive(Debug, Serialize)]
pub struct ColumnEntry {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    /// The database's own declaration.
    pub declared: Option<String>,
    pub nullable: bool,
    pub key: bool,
}

/// Lists a database's tables, or describes one table with its first `rows` rows.
pub fn inspect(reading: &Reading, rows: usize, jobs: usize) -> Result<Inspection> {
    let endpoint = &reading.sources[0];
    let is_database = matches!(endpoint, Endpoint::Database { .. });
    if let Endpoint::Database { connection, table, .. } = endpoint
        && reading.query.is_none()
        && (table.is_none() || endpoint.has_wildcard())
    {
        let tables = rowlift_databases::list_tables(connection, table.as_ref().unwrap_or(&TableName::new("*")))?;
        return Ok(Inspection::Tables {
            tables: tables.into_iter().map(|(name, kind, columns)| TableEntry { name, kind, columns }).collect(),
        });
    }
    // A file's types come from all of it, unless it is so large that looking would no longer be quick.
    const SURVEYED_FILE_ROWS: u64 = 5_000_000;
    let limit = if is_database { rows.max(1000) as u64 } else { SURVEYED_FILE_ROWS };
    let mut sources =
        reading.open(false, &ReadOptions { jobs, chunk_bytes: 1 << 20, limit: Some(limit), keep_raw: false })?;
    if sources.many {
        let entry = |source: &dyn Source| TableEntry {
            name: source.table().name.name,
            kind: "sheet",
            columns: source.table().columns.len(),
        };
        return Ok(Inspection::Tables { tables: sources.all.iter().map(|source| entry(&**source)).collect() });
    }
    let source = &mut *sources.all[0];
    source.survey()?;
    reading.check_stated_names(&[source.table()], &[])?;
    let table = source.settle(&Wishes { columns: reading.stated_columns(&source.table()), ..Wishes::default() })?;

    let mut shown = Vec::new();
    'parts: for part in source.parts()? {
        for chunk in source.open(&part)? {
            let mut batch = chunk?.decode()?;
            batch.truncate(rows - shown.len());
            if let Some(misfit) = batch.misfits.iter().min_by_key(|misfit| misfit.row) {
                let column = misfit.cell.as_ref().map(|(position, _)| &table.columns[*position]);
                return Err(Fault::new(&table, &batch, misfit, column).into_error());
            }
            shown.extend(batch.to_text(&table.columns));
            if shown.len() == rows {
                break 'parts;
            }
        }
    }
    let entry = |column: &rowlift_core::Column| ColumnEntry {
        name: column.name.clone(),
        ty: column.ty.to_string(),
        declared: column.native.as_ref().map(|native| native.declaration.clone()),
        nullable: column.nullable,
        key: table.primary_key.contains(&column.name),
    };
    let columns = table.columns.iter().map(entry).collect();
    Ok(Inspection::Table {
        name: table.name.name,
        details: source.details().into_iter().collect(),
        columns,
        rows: shown,
    })
}
