//! The steps of a transformation as operators. Between steps, columns are in Rowlift's own types.

use std::cell::RefCell;
use std::fmt::Write;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray};
use arrow_schema::{DataType, SchemaRef};
use rowlift_core::{Batch, Error, Fault, Places, Table, Type};

use super::admission::with_joins;
use super::binding::Tables;
use super::circuit::{Circuit, Delta, Operator, Outcome, Outlet};
use super::operators::stateless::Pick;
use super::translation::{Stream, Translation};
use crate::Shape;
use crate::row_wise::{Output, result_of};
use crate::sql::plan::{Named, Planned, Scan};
use crate::sql::view::{View, stored};
use crate::sql::{Program, Sql};

/// The rows after a step.
#[derive(Clone)]
pub struct Rows {
    pub tables: Tables,
    pub stream: Stream,
    /// For each column, the input and position that it is, if it has only been passed on.
    pub origins: Vec<Option<(usize, usize)>>,
}

pub struct Steps<'c> {
    pub circuit: &'c mut Circuit,
    /// The columns of the inputs that are computed with.
    pub read: Vec<(usize, usize)>,
    pub wide_sums: bool,
    /// All rows have been seen, so no type is a guess.
    pub is_surveyed: bool,
}

impl Steps<'_> {
    fn view(&self, sql: &Sql, Tables { given, seen }: &Tables) -> View {
        let is_measured = |&position: &usize| {
            let (given, seen) = (&given.columns[position], &seen.columns[position]);
            !self.is_surveyed && given.ty == Type::Numeric && seen.ty != Type::Numeric && seen.native.is_none()
        };
        let positions = 0..seen.columns.len();
        View::new(seen.clone(), vec![None; positions.len()], positions.filter(is_measured).collect(), sql)
    }

    /// Whether a query over a table with these columns takes one row at a time.
    pub fn is_row_wise(sql: &Sql, table: &Table) -> bool {
        let view = View::new(table.clone(), Vec::new(), Vec::new(), sql);
        let named = Named { name: table.name.name.clone(), view: &view, estimated_rows: None };
        sql.looks_row_wise() && Planned::new(sql, &[named], false).is_ok_and(|planned| Program::can_run(&planned))
    }

    /// The first input is the source, and `with` names the others.
    pub fn sql(&mut self, sql: &Sql, inputs: &[Rows], with: &[String]) -> Outcome<Rows> {
        let mut views: Vec<View> = inputs.iter().map(|input| self.view(sql, &input.tables)).collect();
        let names = std::iter::once(&inputs[0].tables.seen.name.name).chain(with);
        let named = names.zip(&views).map(|(name, view)| Named { name: name.clone(), view, estimated_rows: None });
        let planned = Planned::new(sql, &named.collect::<Vec<_>>(), self.wide_sums)?;
        sql.check_steady()?;
        match with.is_empty() && sql.looks_row_wise() && Program::can_run(&planned) {
            true => Ok(self.program(Program::of(sql, views.remove(0), planned)?, &inputs[0])),
            false => self.whole(planned, inputs, views.into_iter().map(Arc::new).collect()),
        }
    }

    fn program(&mut self, program: Program, input: &Rows) -> Rows {
        let read = input.origins.iter().enumerate().filter(|(position, _)| program.reads(*position));
        self.read.extend(read.filter_map(|(_, origin)| *origin));
        let (outputs, passed) = (program.outputs.clone(), program.outputs.iter().map(|(output, _)| output.passed()));
        let (tables, passed): (_, Vec<_>) = (Self::results(&input.tables, &outputs, Some(&program)), passed.collect());
        let step = RowStep { program, table: input.tables.given.clone() };
        let stream = input.stream.through(step, input.stream.keys.picked(&passed), self.circuit);
        Rows { tables, stream, origins: passed.iter().map(|position| input.origins[(*position)?]).collect() }
    }

    fn results(tables: &Tables, outputs: &[(Output, String)], program: Option<&Program>) -> Tables {
        let [mut given, seen] = [&tables.given, &tables.seen].map(|table| result_of(table.clone(), outputs, program));
        given.unnamed &= outputs.iter().all(|(_, name)| tables.given.position(name).is_some());
        Tables { given, seen }
    }

    fn whole(&mut self, planned: Planned, inputs: &[Rows], views: Vec<Arc<View>>) -> Outcome<Rows> {
        let ((state, plan), read) = (with_joins(&planned)?, RefCell::new(&mut self.read));
        write!(self.circuit.outline, "{}", plan.display_indent_schema()).ok();
        let scan = |Scan { input, columns, .. }: &Scan, circuit: &mut Circuit| {
            let (rows, view) = (&inputs[*input], views[*input].clone());
            read.borrow_mut().extend(columns.iter().filter_map(|&position| rows.origins[position]));
            let keys = rows.stream.keys.picked(&columns.iter().copied().map(Some).collect::<Vec<_>>());
            let (layout, table) = (Arc::new(view.schema.project(columns)?), rows.tables.given.clone());
            Ok(rows.stream.through(Viewed { view, columns: columns.clone(), layout, table }, keys, circuit))
        };
        let stream = Translation { state: &state, circuit: self.circuit, scan: &scan }.stream(&plan)?;
        let source = &inputs[0].tables.seen;
        let table = Table {
            upper_case: source.upper_case,
            skipped: inputs.iter().flat_map(|input| input.tables.seen.skipped.clone()).collect(),
            ..Table::new(source.name.clone(), planned.results.into_iter().map(|result| result.column).collect())
        };
        let stream = stream.through(Stored(table.clone()), stream.keys.clone(), self.circuit);
        Ok(Rows {
            origins: vec![None; table.columns.len()],
            tables: Tables { given: table.clone(), seen: table },
            stream,
        })
    }

    pub fn shape(&mut self, shape: &Shape, input: Rows) -> Outcome<Rows> {
        let kept = shape.apply(&input.tables.given.column_names())?;
        let positions: Vec<usize> = kept.iter().map(|(position, _)| *position).collect();
        let outputs: Vec<_> = kept.into_iter().map(|(position, name)| (Output::Passed(position), name)).collect();
        let keys = input.stream.keys.picked(&positions.iter().copied().map(Some).collect::<Vec<_>>());
        let mut tables = Self::results(&input.tables, &outputs, None);
        tables.given.unnamed &= shape.rename.is_empty();
        Ok(Rows {
            tables,
            origins: positions.iter().map(|&position| input.origins[position]).collect(),
            stream: input.stream.through(Pick(positions), keys, self.circuit),
        })
    }
}

fn batch_of(delta: &Delta, table: &Table) -> Batch {
    Batch::new(delta.columns.clone(), delta.rows(), Places::unordered(table.name.name.as_str().into()))
}

/// A row that goes was set aside when it came, so only those that come are told of.
fn reject_misfits(mut batch: Batch, delta: &Delta, table: &Table, out: &mut Outlet) -> Outcome {
    let mut misfits = std::mem::take(&mut batch.misfits);
    misfits.retain(|misfit| delta.weights[misfit.row] > 0);
    misfits.sort_by_key(|misfit| misfit.row);
    misfits.dedup_by_key(|misfit| misfit.row);
    let placeholders =
        batch.columns.iter_mut().zip(&table.columns).filter(|(array, _)| *array.data_type() == DataType::Null);
    for (array, column) in placeholders.filter(|_| !misfits.is_empty()) {
        *array = arrow_array::new_null_array(&column.ty.storage(), array.len());
    }
    misfits.iter().try_for_each(|misfit| {
        let column = misfit.cell.as_ref().map(|(position, _)| &table.columns[*position]);
        out.work.reject(Fault::new(table, &batch, misfit, column))
    })
}

/// A query in which each row stands alone.
struct RowStep {
    program: Program,
    table: Table,
}

impl Operator for RowStep {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let mut batch = batch_of(delta, &self.table);
        let (kept, computed) = self.program.run(&mut batch, &self.table)?;
        reject_misfits(batch, delta, &self.table, out)?;
        let mut mask = vec![kept.is_none(); delta.rows()];
        kept.into_iter().flatten().for_each(|row| mask[row] = true);
        let passed = delta.filtered(&mask.into())?;
        let column = |(output, _): &(Output, String)| match *output {
            Output::Passed(position) => passed.columns[position].clone(),
            Output::Computed(index) => computed[index].clone(),
        };
        out.emit(&passed.with(self.program.outputs.iter().map(column).collect()))
    }
}

/// Some columns of an input as the engine sees them.
struct Viewed {
    view: Arc<View>,
    columns: Vec<usize>,
    layout: SchemaRef,
    table: Table,
}

impl Operator for Viewed {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let mut batch = batch_of(delta, &self.table);
        let viewed = delta.with(self.view.take(&mut batch, &self.table, &self.columns, &self.layout)?.columns().into());
        if batch.misfits.is_empty() {
            return out.emit(&viewed);
        }
        let mut is_sound = vec![true; delta.rows()];
        batch.misfits.iter().for_each(|misfit| is_sound[misfit.row] = false);
        reject_misfits(batch, delta, &self.table, out)?;
        out.emit(&viewed.filtered(&BooleanArray::from(is_sound))?)
    }
}

/// The engine's result in the storage of these columns.
struct Stored(Table);

impl Operator for Stored {
    fn take(&self, _: usize, delta: &Delta, out: &mut Outlet) -> Outcome {
        let columns = delta.columns.iter().zip(&self.0.columns);
        let columns = columns.map(|(array, column)| {
            stored(array, &column.ty).map_err(|error| error.at(format_args!("column {}", column.name)))
        });
        out.emit(&delta.with(columns.collect::<Result<_, Error>>()?))
    }
}
