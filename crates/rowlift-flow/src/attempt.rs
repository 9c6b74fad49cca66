//! One try at a flow: agree on the columns, stage every table, publish.

use rowlift_core::values::Conversion;
use rowlift_core::{
    Column, Error, Load, PlannedLoad, Receipt, Result, Sink, SinkTraits, Source, Table, TableName, Wishes,
};

use crate::matching::Matching;
use crate::rejects::{Rejects, RejectsFile};
use crate::report::ColumnSummary;
use crate::resume::Pieces;
use crate::sources::Sources;
use crate::transfer::{Channel, Transfer};
use crate::{Flow, Progress, Summary, TableSummary, measure};

pub struct Attempt<'a> {
    pub flow: &'a Flow,
    pub progress: &'a Progress,
    /// Look at every value before choosing types.
    pub thorough: bool,
}

/// A source's table with final types.
struct Settled {
    table: Table,
    /// The source's columns that are written, each with whether its type was measured from a sample.
    written: Vec<(usize, bool)>,
}

impl Attempt<'_> {
    pub fn run(&self, sources: &mut Sources, mut sink: Box<dyn Sink>) -> Result<Summary> {
        let mut summary =
            Summary { dry_run: self.flow.dry_run, left_out: sources.passed_over.clone(), ..Summary::default() };
        self.progress.update(|state| (state.rows, state.done) = (0, None));
        if self.flow.resume && !self.flow.dry_run && !sink.traits().resumable {
            self.progress.notify(
                "this run cannot be resumed: that needs a database as the target, and no --rejects or --limit".into(),
            );
        }
        if self.thorough {
            self.progress.begin("checking types");
            sources.all.iter_mut().try_for_each(|source| source.survey())?;
        }
        let (settled, loads) = self.negotiate(&mut sources.all, &mut *sink, &mut summary.left_out)?;
        let plan = sink.plan(loads)?;
        summary.left_out.extend(plan.left_out);

        let mut rejects_file =
            self.flow.rejects.as_ref().map(|location| RejectsFile::open(location, self.flow)).transpose()?;
        let rejects = rejects_file.as_mut().map(|file| file.start(self.flow.max_rejects)).transpose()?;
        let weights: Vec<f64> = sources.all.iter().map(|source| source.weight().unwrap_or(0) as f64).collect();
        let total_weight = Some(weights.iter().sum::<f64>()).filter(|&total| total > 0.0 && self.flow.limit.is_none());
        let mut receipts = Vec::new();
        for planned in &plan.loads {
            self.progress.begin(&planned.target);
            let (source, settled) = (&mut *sources.all[planned.load], &settled[planned.load]);
            let receipt =
                self.stage(source, settled, planned, &mut *sink, (rejects.as_ref(), total_weight), &mut summary)?;
            summary.tables.push(describe(settled, planned, receipt.rows));
            summary.inserted += receipt.rows;
            receipts.push(receipt);
        }

        self.progress.begin("publishing");
        let rejects_receipt = rejects.map(Rejects::finish).transpose()?;
        if !self.flow.dry_run {
            // A snapshot holds locks that the target may need, if it is in the same database.
            if self.flow.reads_database() {
                sources.all.clear();
            }
            rejects_file.zip(rejects_receipt).map(|(file, receipt)| file.publish(receipt)).transpose()?;
            summary.deleted = sink.publish(receipts)?;
        }
        Ok(summary)
    }

    fn negotiate(
        &self,
        sources: &mut [Box<dyn Source>],
        sink: &mut dyn Sink,
        left_out: &mut Vec<String>,
    ) -> Result<(Vec<Settled>, Vec<Load>)> {
        let tables: Vec<Table> = sources.iter().map(|source| source.table()).collect();
        let names: Vec<TableName> = tables.iter().map(|table| self.flow.target.name_for(&table.name)).collect();
        self.flow.reading.check_stated_names(&tables).map_err(|error| self.unless_late(error))?;
        let (mut all_settled, mut loads) = (Vec::new(), Vec::new());
        for (((source, existing), table), name) in
            sources.iter_mut().zip(sink.existing(&names)?).zip(&tables).zip(&names)
        {
            let (settled, mut renamed) =
                self.settle(&mut **source, table, existing.as_ref(), &sink.traits(), left_out)?;
            renamed.name = name.clone();
            for key in &mut renamed.foreign_keys {
                // A parent outside the run must not be taken for a table of the same name inside it.
                let outside = || TableName::new(format!("{} (not copied)", key.parent.name));
                key.parent = tables
                    .iter()
                    .position(|table| table.name == key.parent)
                    .map_or_else(outside, |parent| names[parent].clone());
            }
            all_settled.push(settled);
            loads.push(Load { table: renamed, existing });
        }
        Ok((all_settled, loads))
    }

    /// A column that seems to be missing may come later in the input.
    fn unless_late(&self, error: Error) -> Error {
        if self.thorough { error } else { error.with_kind(rowlift_core::ErrorKind::Misguess) }
    }

    /// Returns the source's table, and the same under the target's column names with the types that it should get.
    fn settle(
        &self,
        source: &mut dyn Source,
        table: &Table,
        existing: Option<&Table>,
        traits: &SinkTraits,
        left_out: &mut Vec<String>,
    ) -> Result<(Settled, Table)> {
        let matching = Matching { by_position: self.flow.by_position, add_columns: self.flow.add_columns };
        let pairs = existing.map_or(Ok(vec![None; table.columns.len()]), |existing| matching.pair(table, existing))?;
        let stated = self.flow.reading.stated_columns(table);
        let wish = |(pair, stated): (&Option<&Column>, Option<Column>)| {
            stated.or(pair.filter(|column| !column.untyped).cloned())
        };
        let wishes = Wishes {
            delivery: traits.delivery,
            engine: traits.engine,
            columns: pairs.iter().zip(stated).map(wish).collect(),
        };
        let table = source.settle(&wishes)?;
        if table.columns.is_empty() && existing.is_none() && !wishes.is_for_text_file() {
            return Err(Error::new(format!("the source {} has no rows, and so no columns to create", table.name))
                .fix("check the export that made it, or create the target first"));
        }
        left_out.extend(table.skipped.iter().map(|what| format!("{}: {what}", table.name.name)));

        let mut renamed = table.clone();
        let mut unmeasured = Vec::new();
        for (position, column) in renamed.columns.iter_mut().enumerate() {
            match (pairs[position], wishes.column(position)) {
                (Some(theirs), None) => column.name = theirs.name.clone(),
                (Some(theirs), Some(_)) if !theirs.untyped => column.name = theirs.name.clone(),
                (pair, Some(stated)) => {
                    *column = Column { name: pair.unwrap_or(stated).name.clone(), ..stated.clone() }
                }
                (None, None) if measure::is_needed(column, traits) => unmeasured.push((position, column.ty.clone())),
                (None, None) => {}
            }
        }
        if !unmeasured.is_empty() {
            let types = measure::narrowest(source, &unmeasured, traits, self.flow.jobs, self.thorough)?;
            unmeasured.iter().zip(types).for_each(|((position, _), ty)| renamed.columns[*position].ty = ty);
        }

        let is_computed = |position: &usize| pairs[*position].is_some_and(|theirs| theirs.generated);
        let (computed, written): (Vec<usize>, Vec<usize>) = (0..table.columns.len()).partition(is_computed);
        left_out.extend(computed.iter().map(|&position| {
            format!("{}: column {}, which the target computes", table.name.name, table.columns[position].name)
        }));
        renamed.columns = written.iter().map(|&position| renamed.columns[position].clone()).collect();
        if let Some(existing) = existing.filter(|_| table.columns.is_empty()) {
            renamed.columns = existing.columns.iter().filter(|column| !column.generated).cloned().collect();
        }
        let is_sampled =
            |position: usize| !self.thorough && unmeasured.iter().any(|(measured, _)| *measured == position);
        let written = written.into_iter().map(|position| (position, is_sampled(position))).collect();
        Ok((Settled { table, written }, renamed))
    }

    fn stage(
        &self,
        source: &mut dyn Source,
        settled: &Settled,
        planned: &PlannedLoad,
        sink: &mut dyn Sink,
        (rejects, total_weight): (Option<&Rejects>, Option<f64>),
        summary: &mut Summary,
    ) -> Result<Receipt> {
        let keeps_order = sink.traits().keeps_order && source.is_ordered();
        let pieces = sink.traits().resumable.then(|| self.take_over(source, planned, sink)).transpose()?;
        let stage = (!self.flow.dry_run).then(|| sink.stage(planned.load)).transpose()?;
        // A new table of the source's own types refuses nothing.
        let may_pass_through =
            (rejects.is_none() || planned.creates) && settled.written.len() == settled.table.columns.len();
        let format = stage.as_ref().and_then(|stage| stage.native_format()).filter(|_| may_pass_through);
        let native = format.is_some_and(|format| source.accept_native(&format));
        let channel = |(&(position, sampled), column): (&(usize, bool), &Column)| Channel {
            position,
            sampled,
            conversion: Conversion::new(&settled.table.columns[position].ty, column),
        };
        let transfer = Transfer {
            source,
            table: &settled.table,
            channels: settled.written.iter().zip(&planned.columns).map(channel).collect(),
            stage: stage.as_deref(),
            native,
            keeps_order,
            rejects,
            flow: self.flow,
            progress: self.progress,
            total_weight,
        };
        let counts = transfer.run(pieces.as_ref())?;
        summary.read += counts.read;
        summary.rejected += counts.rejected;
        summary.repeated_headers += counts.skipped.repeated_headers;
        summary.empty_rows += counts.skipped.empty_rows;
        let expected = counts.read - counts.rejected;
        let receipt = stage.map_or(Ok(Receipt { rows: expected, ..Receipt::default() }), |stage| stage.finish())?;
        if receipt.rows != expected {
            return Err(Error::new(format!(
                "{expected} rows were read for {} and {} were staged",
                planned.target, receipt.rows
            )));
        }
        let resumed: u64 = pieces.iter().flat_map(|pieces| &pieces.done).map(|checkpoint| checkpoint.rows).sum();
        summary.resumed += resumed;
        Ok(Receipt { rows: receipt.rows + resumed, rejected: counts.rejected, ..receipt })
    }

    fn take_over(&self, source: &dyn Source, planned: &PlannedLoad, sink: &mut dyn Sink) -> Result<Pieces> {
        let columns: Vec<_> =
            planned.columns.iter().map(|column| (&column.name, column.type_name(), column.nullable)).collect();
        let Flow { reading, by_position, no_indexes, .. } = self.flow;
        let setting = format!(
            "{reading:?} {by_position} {no_indexes} {} {} {columns:?}",
            self.flow.chunk_bytes(),
            planned.creates
        );
        let mut pieces = Pieces::of(source, &setting)?;
        let is_current = |checkpoints: &[_]| {
            let same = pieces.include(checkpoints);
            if !same {
                self.progress.notify(format!(
                    "the source of {} has changed since the last run, so it starts afresh",
                    planned.target
                ));
            }
            same
        };
        pieces.done = sink.resume(planned.load, &is_current)?;
        Ok(pieces)
    }
}

fn describe(settled: &Settled, planned: &PlannedLoad, rows: u64) -> TableSummary {
    let column = |(&(position, _), target): (&(usize, bool), &Column)| {
        let source = &settled.table.columns[position];
        ColumnSummary {
            source: source.name.clone(),
            source_type: source.type_name(),
            name: target.name.clone(),
            ty: target.type_name(),
        }
    };
    let columns = settled.written.iter().zip(&planned.columns).map(column).collect();
    TableSummary {
        source: settled.table.name.name.clone(),
        target: planned.target.clone(),
        created: planned.creates,
        rows,
        columns,
    }
}
