//! Runs `--jq` and `--exec` over the rows of a transaction: once over those that go, and once over those that come.

use rowlift_core::change_log::needs_reload;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::values::Conversion;
use rowlift_core::{Batch, Chunk, Column, Fault, Result, Source, Table, Wishes};

use super::Recipe;
use super::circuit::{Delta, Work};
use super::output::Collector;

/// Gives each of a source's batches to `take`, one at a time.
pub fn read_all(source: &dyn Source, jobs: usize, take: impl FnMut(Batch) -> Result<()> + Send) -> Result<()> {
    let (parts, take) = (source.parts()?, parking_lot::Mutex::new(take));
    let work = |feed: &mut Feed<Box<dyn Chunk>>| {
        while let Some((_, chunk)) = feed.take()? {
            let batch = chunk.decode()?;
            take.lock()(batch)?;
        }
        Ok(())
    };
    let shape = Shape { parts: parts.len(), workers: jobs, open_parts: source.max_open_parts() };
    pump::run(shape, &|part| source.open(&parts[part]), &work, &|| ())
}

/// What the scripts have made of some rows.
pub struct Scripted {
    source: Box<dyn Source>,
    pub table: Table,
    jobs: usize,
}

impl Scripted {
    /// `known` has the result's columns, unless this is the first load.
    pub fn run(recipe: &dyn Recipe, rows: Box<dyn Source>, known: Option<&Table>) -> Result<Scripted> {
        let (mut source, settings) = (recipe.scripts(rows)?, recipe.settings());
        source.survey()?;
        let found = source.table();
        let columns = match known {
            Some(known) => {
                found.columns.iter().map(|column| Some(known.columns[known.position(&column.name)?].clone())).collect()
            }
            None => (settings.options.stated)(&found),
        };
        let table = source.settle(&Wishes {
            delivery: settings.delivery,
            engine: settings.engine,
            columns,
            ..Wishes::default()
        })?;
        Ok(Scripted { source, table, jobs: settings.options.jobs })
    }

    pub fn collect(&self, sign: i64, result: &Collector, stated: &[Option<Column>], work: &mut Work) -> Result<()> {
        read_all(&*self.source, self.jobs, |mut batch| {
            let is_new = |column: &&Column| result.table.position(&column.name).is_none();
            if let Some(new) = self.table.columns.iter().find(is_new).filter(|_| batch.rows > batch.misfits.len()) {
                return Err(needs_reload(format!("the script now gives a column {}", new.name)));
            }
            let mut converted = |column: &Column| match self.table.position(&column.name) {
                Some(at) if self.table.columns[at].ty == column.ty => Ok(batch.columns[at].clone()),
                Some(at) => Conversion::new(&self.table.columns[at].ty, column).apply(
                    &batch.columns[at],
                    at,
                    &mut batch.misfits,
                ),
                None => Ok(arrow_array::new_null_array(&column.ty.storage(), batch.rows)),
            };
            let columns = result.table.columns.iter().map(&mut converted).collect::<Result<_>>()?;
            let (mut weights, mut faults) = (vec![sign; batch.rows], std::mem::take(&mut batch.dropped));
            for misfit in &batch.misfits {
                let column =
                    misfit.cell.as_ref().and_then(|(at, _)| result.table.position(&self.table.columns[*at].name));
                let fault = Fault::new(&self.table, &batch, misfit, column.map(|at| &result.table.columns[at]));
                if !work.is_first && column.is_some_and(|at| stated[at].is_none()) {
                    return Err(needs_reload(fault.into_error().message()));
                }
                faults.extend((std::mem::take(&mut weights[misfit.row]) != 0).then_some(fault));
            }
            // A row that goes was set aside when it came.
            faults.into_iter().filter(|_| sign > 0).try_for_each(|fault| work.reject(fault))?;
            Ok(result.collect(&Delta { columns, weights }, &mut work.store)?)
        })
    }
}
