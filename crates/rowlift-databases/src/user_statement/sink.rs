//! Runs a user's statement for each row.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::ArrayRef;
use rowlift_core::values::number::quick_integer;
use rowlift_core::values::{Builder, Cells, Conversion, Values};
use rowlift_core::{
    At, Batch, Changes, Column, Delivery, ErrorKind, InOrder, Load, Misfit, Plan, PlannedLoad, Receipt, Refusal,
    Result, Sink, SinkTraits, Stage, StageWriter, Table, TableName, Type, interrupt,
};

use super::UserStatement;
use crate::Connection;
use crate::session::{Purpose, Session};

impl UserStatement {
    pub fn open_sink(&self, connection: &Connection) -> Result<Box<dyn Sink>> {
        let connections = self.connections.min(connection.max_connections);
        let open = |_| {
            let mut session = connection.open(Purpose::Write)?;
            session.act_for_user().map(|()| Lane { session, pending: None })
        };
        let lanes = (0..connections).map(open).collect::<Result<_>>()?;
        Ok(Box::new(StatementSink {
            statement: self.clone(),
            columns: Vec::new(),
            label: connection.to_string(),
            lanes,
            changed: 0.into(),
            committed: 0.into(),
        }))
    }
}

struct StatementSink {
    statement: UserStatement,
    columns: Vec<Column>,
    label: String,
    lanes: Vec<Lane>,
    changed: AtomicU64,
    /// The rows that `--commit-every` has made permanent.
    committed: AtomicU64,
}

struct Lane {
    session: Box<dyn Session>,
    /// The rows of the open transaction, if there is one.
    pending: Option<u64>,
}

impl Sink for StatementSink {
    fn traits(&self) -> SinkTraits {
        let irrevocable = self.statement.commit_every.is_some();
        SinkTraits { delivery: Delivery::Json, keeps_order: true, irrevocable, ..SinkTraits::default() }
    }

    fn existing(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        Ok(vec![None; names.len()])
    }

    fn plan(&mut self, loads: Vec<Load>) -> Result<Plan> {
        let columns = loads
            .iter()
            .flat_map(|load| &load.table.columns)
            .map(|column| Column::new(&column.name, column.ty.clone()))
            .collect();
        let planned = PlannedLoad { load: 0, target: self.label.clone(), creates: false, columns, key: Vec::new() };
        self.columns.clone_from(&planned.columns);
        Ok(Plan { loads: vec![planned], left_out: Vec::new() })
    }

    fn stage(&mut self, _: usize) -> Result<Box<dyn Stage + '_>> {
        let Self { statement, columns, label, lanes, changed, committed } = self;

        let lanes = lanes.iter_mut().map(|lane| InOrder::new(lane, 0)).collect();
        Ok(Box::new(Runs { statement, columns, label, lanes, changed, committed, rows: 0.into() }))
    }

    fn apply(&mut self, _: &[Receipt], _: &mut dyn FnMut(Refusal) -> Result<()>) -> Result<Vec<Changes>> {
        Ok(vec![self.statement.counted(self.changed.load(Relaxed))])
    }

    fn publish(&mut self, _: Vec<Receipt>) -> Result<()> {
        interrupt::check()?;
        self.lanes.iter_mut().filter(|lane| lane.pending.is_some()).try_for_each(|lane| {
            lane.session.ignore_interrupts();
            lane.session.commit().map_err(crate::sink::of_unknown_outcome).at(&self.label)
        })
    }
}

/// The batches go round the connections, each of which takes its own in order.
struct Runs<'s> {
    statement: &'s UserStatement,
    columns: &'s [Column],
    label: &'s str,
    lanes: Vec<InOrder<(), &'s mut Lane>>,
    changed: &'s AtomicU64,
    committed: &'s AtomicU64,
    rows: AtomicU64,
}

impl Runs<'_> {
    fn run(&self, lane: &mut Lane, batch: &Batch) -> Result<()> {
        let mut start = 0;
        while start < batch.rows {
            let before = lane.pending.map_or_else(|| lane.session.begin(None).map(|()| 0), Ok)?;
            let room = self.statement.commit_every.map_or(usize::MAX, |rows| (rows - before) as usize);
            let rows = batch.slice(start..batch.rows.min(start.saturating_add(room)));
            let (columns, arrays) = self
                .columns
                .iter()
                .zip(&rows.columns)
                .zip(&self.statement.spells_numbers)
                .map(|((column, array), &spells_numbers)| bindable(column, array, spells_numbers))
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .unzip();
            let (columns, rows): (Vec<Column>, _) = (columns, Batch { columns: arrays, ..rows });
            let changed =
                lane.session.execute_each(&self.statement.sql, &columns, &rows).map_err(|error| {
                    match error.kind() {
                        ErrorKind::Refused { row: Some(row) } => {
                            error.at(format_args!("{}: {} refused it", rows.places.describe(row as usize), self.label))
                        }
                        _ => error.at(self.label),
                    }
                })?;
            self.changed.fetch_add(changed, Relaxed);
            lane.pending = Some(before + rows.rows as u64);
            if let Some(full) = lane.pending.take_if(|rows| Some(*rows) == self.statement.commit_every) {
                lane.session.commit().at(self.label)?;
                self.committed.fetch_add(full, Relaxed);
            }
            start += rows.rows;
        }
        self.rows.fetch_add(batch.rows as u64, Relaxed);
        Ok(())
    }
}

/// A column of JSON values in the first type that holds all of them as they are. Strings are always text.
fn bindable(column: &Column, array: &ArrayRef, spells_numbers: bool) -> Result<(Column, ArrayRef)> {
    let cells = Cells::of(array);
    let (Type::Json, Values::Bytes(texts)) = (&column.ty, cells.values) else {
        let spelled = Column::new(&column.name, Type::Text);
        return Ok(match spells_numbers && column.ty.is_number() {
            true => (spelled.clone(), Conversion::new(&column.ty, &spelled).apply(array, 0, &mut Vec::new())?),
            false => (column.clone(), array.clone()),
        });
    };
    let all = |test: fn(&[u8]) -> bool| (0..array.len()).all(|row| cells.is_null(row) || test(texts.get(row)));
    let ty = match () {
        _ if array.null_count() == array.len() => Type::Text,
        _ if all(|json| matches!(json, b"true" | b"false")) => Type::Boolean,
        _ if spells_numbers => Type::Text,
        _ if all(|json| quick_integer(json).is_some()) => Type::INT64,
        _ if all(|json| matches!(json[0], b'-' | b'0'..=b'9')) => Type::Numeric,
        _ => Type::Text,
    };
    let mut builder = Builder::new(&ty, array.len());
    for row in 0..array.len() {
        let string =
            texts.get(row).starts_with(b"\"").then(|| serde_json::from_slice::<String>(texts.get(row)).ok()).flatten();
        if cells.is_null(row) || builder.push_text(string.as_ref().map_or(texts.get(row), String::as_bytes)).is_err() {
            builder.push_null();
        }
    }
    Ok((Column::new(&column.name, ty), builder.finish()?))
}

impl Stage for Runs<'_> {
    fn max_writers(&self) -> usize {
        self.lanes.len() + 1
    }

    fn writer(&self) -> Result<Box<dyn StageWriter + '_>> {
        Ok(Box::new(self))
    }

    fn abandon(&self) {
        self.lanes.iter().for_each(InOrder::abandon);
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        Ok(Receipt { rows: self.rows.into_inner(), ..Receipt::default() })
    }
}

impl StageWriter for &Runs<'_> {
    fn write(&mut self, sequence: u64, batch: &Batch) -> Result<Vec<Misfit>> {
        let count = self.lanes.len() as u64;
        let outcome =
            self.lanes[(sequence % count) as usize].push(sequence / count, (), 1, |lane, ()| self.run(lane, batch));
        outcome.map(|()| Vec::new()).map_err(|error| match self.committed.load(Relaxed) {
            0 => error,
            rows => error.at(format_args!("after {rows} rows were committed")),
        })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
