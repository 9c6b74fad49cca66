//! The file of rows that cannot arrive unchanged.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rowlift_core::values::Builder;

use rowlift_core::{
    Batch, Column, Error, Fault, Load, Mode, Receipt, Refusal, Result, Sink, Stage, Table, TableName, Type,
    WriteOptions,
};
use rowlift_files::{FileKind, FileOptions, Format, Location};

use crate::Flow;

fn columns() -> Vec<Column> {
    let ty = |name: &str| if name == "line" { Type::INT64 } else { Type::Text };
    ["source", "line", "column", "value", "reason", "raw"].map(|name| Column::new(name, ty(name))).into()
}

/// It is replaced by every run, even one without rejects, so that it never tells of an earlier one. But a flow that
/// keeps its position does not read those rows again, and so adds to it.
pub struct RejectsFile {
    sink: Box<dyn Sink>,
    dry_run: bool,
}

impl RejectsFile {
    pub fn open(location: &Location, flow: &Flow) -> Result<Self> {
        let kind = FileKind::of_path(&location.path, None).or(Some(FileKind::plain(Format::JsonLines)));
        let mode = if flow.tracking.is_on() { Mode::Append } else { Mode::Replace };
        let write = WriteOptions { mode, allow_empty: true, ..flow.write_options() };
        let mut sink =
            rowlift_files::open_sink(location, false, &FileOptions { kind, ..FileOptions::default() }, &write)?;
        let table = Table::new(TableName::new("rejects"), columns());
        let existing = sink.existing(std::slice::from_ref(&table.name))?.pop().flatten();
        sink.plan(vec![Load { table, existing, keying: None }])?;
        Ok(Self { sink, dry_run: flow.dry_run })
    }

    pub fn start(&mut self, cap: Option<u64>) -> Result<Rejects<'_>> {
        let stage = (!self.dry_run).then(|| self.sink.stage(0)).transpose()?;
        Ok(Rejects { stage, cap, read: 0.into(), rejected: 0.into(), batches: 0.into(), earlier_batches: 0.into() })
    }

    /// Adds the faults that were found among some changes, if there are any.
    pub fn add(flow: &Flow, faults: Vec<Fault>, changes: u64) -> Result<()> {
        let Some(location) = flow.rejects.as_ref().filter(|_| !faults.is_empty()) else { return Ok(()) };
        let mut file = Self::open(location, flow)?;
        let rejects = file.start(flow.max_rejects)?;
        let receipt = rejects.record(None, changes as usize, faults).and_then(|()| rejects.finish())?;
        file.publish(receipt)
    }

    pub fn publish(mut self, receipt: Receipt) -> Result<()> {
        self.sink.publish(vec![receipt])
    }
}

pub fn fault_of(Refusal { place, reason, row }: Refusal) -> Fault {
    Fault {
        origin: place.origin().into(),
        number: place.number(0),
        place: place.describe(0),
        column: None,
        value: None,
        reason,
        fix: "correct the row".into(),
        raw: row,
    }
}

pub struct Rejects<'f> {
    stage: Option<Box<dyn Stage + 'f>>,
    cap: Option<u64>,
    read: AtomicU64,
    rejected: AtomicU64,
    batches: AtomicU64,
    /// Those of the tables before this one.
    earlier_batches: AtomicU64,
}

impl Rejects<'_> {
    /// Without a stated cap, a load is wholly wrong once it has this many rejects and more of them than good rows.
    const SUSPECT: u64 = 1000;

    /// Takes the faults of every batch, even if there are none, which keeps the file in the source's order.
    /// Batches without a `sequence` are listed as they come.
    pub fn record(&self, sequence: Option<u64>, rows: usize, mut faults: Vec<Fault>) -> Result<()> {
        let arrival = self.batches.fetch_add(1, Relaxed);
        let read = self.read.fetch_add(rows as u64, Relaxed) + rows as u64;
        let rejected = self.rejected.fetch_add(faults.len() as u64, Relaxed) + faults.len() as u64;
        if !faults.is_empty() && self.cap.map_or(rejected > Self::SUSPECT && rejected * 2 > read, |cap| rejected > cap)
        {
            let example = faults.swap_remove(0);
            let fix = format!("{}; --max-rejects N allows more", example.fix);
            return Err(Error::new(format!(
                "too many rows are rejected, {rejected} of {read}; for example {}",
                example.into_error()
            ))
            .fix(fix));
        }
        let Some(stage) = &self.stage else { return Ok(()) };
        let mut builders: Vec<Builder> =
            columns().iter().map(|column| Builder::new(&column.ty, faults.len())).collect();
        for fault in &faults {
            let (line, reason) = (fault.number.map(|number| number.to_string()), fault.sentence());
            let cells = [
                Some(&fault.origin),
                line.as_ref(),
                fault.column.as_ref(),
                fault.value.as_ref(),
                Some(&reason),
                Some(&fault.raw),
            ];
            for (builder, cell) in builders.iter_mut().zip(cells) {
                if cell.is_none_or(|text| builder.push_text(text.as_bytes()).is_err()) {
                    builder.push_null();
                }
            }
        }
        let batch = Batch::new(
            builders.into_iter().map(Builder::finish).collect::<Result<_>>()?,
            faults.len(),
            Default::default(),
        );
        let mut writer = stage.writer()?;
        writer.write(sequence.map_or(arrival, |sequence| self.earlier_batches.load(Relaxed) + sequence), &batch)?;
        writer.finish()
    }

    /// Takes a row that the target refused after all were staged.
    pub fn record_late(&self, refusal: Refusal) -> Result<()> {
        self.record(None, 0, vec![fault_of(refusal)])
    }

    pub fn end_table(&self) {
        self.earlier_batches.store(self.batches.load(Relaxed), Relaxed);
    }

    pub fn abandon(&self) {
        self.stage.iter().for_each(|stage| stage.abandon());
    }

    pub fn finish(self) -> Result<Receipt> {
        self.stage.map_or(Ok(Receipt::default()), |stage| stage.finish())
    }
}
