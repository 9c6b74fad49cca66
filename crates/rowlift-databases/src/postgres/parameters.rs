//! Runs a statement for many rows without waiting for each.

use bytes::BytesMut;
use futures_util::future::join_all;
use rowlift_core::values::Speller;
use rowlift_core::values::time::Notation;
use rowlift_core::{Batch, Column, Result};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::link::Link;
use crate::session::of_row;

/// How many executions are under way at once.
const WINDOW: usize = 2000;

/// A cell as text, which the server reads as whatever type the statement needs.
struct Cell<'a>(&'a Speller<'a>, usize);

impl std::fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.to_text(self.1).fmt(f)
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        Ok(self.0.to_text(self.1).map_or(IsNull::Yes, |text| {
            out.extend_from_slice(text.as_bytes());
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

pub fn execute_each(link: &Link, sql: &str, columns: &[Column], batch: &Batch) -> Result<u64> {
    let statement = link.wait(link.client.prepare(sql))?;
    let spellers =
        batch.columns.iter().zip(columns).map(|(array, column)| Speller::new(array, &column.ty, Notation::SQL));
    let (spellers, mut changed): (Vec<_>, _) = (spellers.collect(), 0);
    for start in (0..batch.rows).step_by(WINDOW) {
        let run = |row| link.client.execute_raw(&statement, spellers.iter().map(move |speller| Cell(speller, row)));
        let outcomes = link.wait(async { Ok(join_all((start..batch.rows.min(start + WINDOW)).map(run)).await) })?;
        for (row, outcome) in (start..).zip(outcomes) {
            changed += outcome.map_err(|error| of_row(super::link::translate(error), row))?;
        }
    }
    Ok(changed)
}
