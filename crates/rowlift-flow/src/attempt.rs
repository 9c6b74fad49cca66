//! One try at a flow: agree on the columns, stage every table, publish.

use rowlift_core::{Changes, Checkpoint, Column, Error, PlannedLoad, Receipt, Result, Sink, Source, Stage};

use crate::fitting::Fitting;
use crate::negotiate::{Settled, Written};
use crate::rejects::{Rejects, RejectsFile};
use crate::report::ColumnSummary;
use crate::resume::Pieces;
use crate::shelf::Shelf;
use crate::sources::Sources;
use crate::tracking::{Mark, Tracker};
use crate::transfer::{Counts, Transfer};
use crate::{Flow, Progress, Summary, TableSummary};

pub struct Attempt<'a> {
    pub flow: &'a Flow,
    pub progress: &'a Progress,
    /// Look at every value before choosing types.
    pub thorough: bool,
}

/// One table on its way.
struct Leg<'a> {
    source: &'a mut dyn Source,
    settled: &'a Settled,
    planned: &'a PlannedLoad,
    rejects: Option<&'a Rejects<'a>>,
    /// Of all the run's sources.
    total_weight: Option<f64>,
}

impl Attempt<'_> {
    pub fn run(&self, sources: &mut Sources, mut sink: Box<dyn Sink>) -> Result<Summary> {
        let flow = self.flow;
        let mut summary = Summary {
            dry_run: flow.dry_run,
            is_keyed: flow.mode.is_keyed(),
            left_out: sources.passed_over.clone(),
            ..Summary::default()
        };
        self.progress.update(|state| (state.rows, state.done) = (0, None));
        if flow.resume && !flow.dry_run && (sink.traits().irrevocable || flow.limit.is_some()) {
            self.progress.notify("this run cannot be resumed, since it writes to a stream or has a --limit".into());
        }
        if self.thorough {
            self.progress.begin("checking types");
            sources.all.iter_mut().try_for_each(|source| source.survey())?;
        }
        let (settled, loads) = self.negotiate(sources, &mut *sink)?;
        let plan = sink.plan(loads)?;
        summary.left_out.extend(settled.iter().flat_map(|settled| settled.left_out.clone()).chain(plan.left_out));

        let mut rejects_file = flow.rejects.as_ref().map(|location| RejectsFile::open(location, flow)).transpose()?;
        let rejects = rejects_file.as_mut().map(|file| file.start(flow.max_rejects)).transpose()?;
        let total_weight = Some(sources.weight() as f64).filter(|&total| total > 0.0 && flow.limit.is_none());
        let mut receipts = Vec::new();
        for planned in &plan.loads {
            self.progress.begin(&planned.target);
            let (source, settled) = (&mut *sources.all[planned.load], &settled[planned.load]);
            let leg = Leg { source, settled, planned, rejects: rejects.as_ref(), total_weight };
            let (receipt, counts) = self.stage(leg, &mut *sink)?;
            summary.count(&counts);
            receipts.push(receipt);
        }

        self.progress.begin("publishing");
        // A snapshot holds locks that the target may need, if it is in the same database.
        if flow.reads_database() {
            sources.all.clear();
        }
        let position = sources.tracker.as_ref().and_then(|tracker| tracker.offer(&mut *sink, &plan.loads, &receipts));
        let position = position.or_else(|| Mark::offer(flow, &mut *sink));
        let changes = if flow.only_reads() {
            receipts.iter().map(|receipt| Changes { inserted: receipt.rows, ..Changes::default() }).collect()
        } else {
            sink.apply(&receipts, &mut |refusal| {
                summary.rejected += 1;
                rejects.as_ref().map_or(Ok(()), |rejects| rejects.record_late(refusal))
            })?
        };
        for (planned, changes) in plan.loads.iter().zip(changes) {
            summary.changes += changes;
            summary.tables.push(describe(&settled[planned.load], planned, changes));
        }
        let rejects_receipt = rejects.map(Rejects::finish).transpose()?;
        if !flow.dry_run {
            rejects_file.zip(rejects_receipt).map(|(file, receipt)| file.publish(receipt)).transpose()?;
            Tracker::publish_beside(position, || sink.publish(receipts))?;
            sources.tracker.iter().for_each(|tracker| tracker.note_run(flow, &summary));
            Shelf::clear(flow);
        }
        Ok(summary)
    }

    fn stage(&self, mut leg: Leg, sink: &mut dyn Sink) -> Result<(Receipt, Counts)> {
        let (traits, load) = (sink.traits(), leg.planned.load);
        if self.flow.only_reads() {
            return self.transfer(&mut leg, None, None, false);
        }
        if traits.resumable {
            let pieces = self.take_over(&leg, |is_current| sink.resume(load, is_current))?;
            return self.transfer(&mut leg, Some(sink.stage(load)?), Some(&pieces), false);
        }
        let Some(shelf) = Shelf::open(self.flow, leg.planned, !traits.irrevocable && !self.flow.mode.is_keyed())?
        else {
            let keeps_order = (traits.keeps_order || self.flow.changes) && leg.source.is_ordered();
            return self.transfer(&mut leg, Some(sink.stage(load)?), None, keeps_order);
        };
        let pieces = self.take_over(&leg, |is_current| shelf.take_over(is_current))?;
        let (shelved, counts) = self.transfer(&mut leg, Some(shelf.stage()), Some(&pieces), false)?;
        let receipt = shelf.pour(&pieces, sink.stage(load)?, self.flow.jobs)?;
        check_count(leg.planned, shelved.rows, &receipt).map(|()| (receipt, counts))
    }

    fn transfer(
        &self,
        leg: &mut Leg,
        stage: Option<Box<dyn Stage + '_>>,
        pieces: Option<&Pieces>,
        keeps_order: bool,
    ) -> Result<(Receipt, Counts)> {
        let Leg { settled, planned, rejects, total_weight, .. } = *leg;
        // A new table of the source's own types refuses nothing.
        let may_pass_through =
            (rejects.is_none() || planned.creates) && settled.written.len() == settled.table.columns.len();
        let has_firm_key = planned
            .key
            .iter()
            .all(|&position| settled.table.columns.get(position).is_some_and(|column| !column.nullable));
        let format =
            stage.as_ref().and_then(|stage| stage.native_format()).filter(|_| may_pass_through && has_firm_key);
        let native = format.is_some_and(|format| leg.source.accept_native(&format));
        let transfer = Transfer {
            source: leg.source,
            fitting: Fitting::new(settled, planned, self.flow),
            stage: stage.as_deref(),
            native,
            keeps_order,
            rejects,
            flow: self.flow,
            progress: self.progress,
            total_weight,
        };
        let mut counts = transfer.run(pieces)?;
        let expected = counts.read - counts.rejected;
        let receipt = stage.map_or(Ok(Receipt { rows: expected, ..Receipt::default() }), |stage| stage.finish())?;
        check_count(planned, expected, &receipt)?;
        counts.resumed = pieces.iter().flat_map(|pieces| &pieces.done).map(|checkpoint| checkpoint.rows).sum();
        Ok((Receipt { rows: receipt.rows + counts.resumed, keyless_rejects: counts.keyless, ..receipt }, counts))
    }

    /// `resume` gives the checkpoints of an earlier run, provided that they pass the test that it is given.
    fn take_over(
        &self,
        leg: &Leg,
        resume: impl FnOnce(&dyn Fn(&[Checkpoint]) -> bool) -> Result<Vec<Checkpoint>>,
    ) -> Result<Pieces> {
        let mut pieces = Pieces::of(leg.source, self.flow, leg.planned)?;
        let is_current = |checkpoints: &[_]| {
            let (same, target) = (pieces.include(checkpoints), &leg.planned.target);
            if !same {
                self.progress
                    .notify(format!("the source of {target} has changed since the last run, so it starts afresh"));
            }
            same
        };
        pieces.done = resume(&is_current)?;
        Ok(pieces)
    }
}

fn check_count(planned: &PlannedLoad, read: u64, receipt: &Receipt) -> Result<()> {
    if receipt.rows != read {
        return Err(Error::new(format!(
            "{read} rows were read for {} and {} were staged",
            planned.target, receipt.rows
        )));
    }
    Ok(())
}

fn describe(settled: &Settled, planned: &PlannedLoad, changes: Changes) -> TableSummary {
    let column = |(written, target): (&Written, &Column)| {
        let source = &settled.table.columns[written.position];
        ColumnSummary {
            source: source.name.clone(),
            source_type: source.type_name(),
            name: target.name.clone(),
            ty: target.type_name(),
        }
    };
    TableSummary {
        source: settled.table.name.name.clone(),
        target: planned.target.clone(),
        created: planned.creates,
        rows: changes.inserted + changes.updated + changes.unchanged,
        changes,
        columns: settled.written.iter().zip(&planned.columns).map(column).collect(),
    }
}
