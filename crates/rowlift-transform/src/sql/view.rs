//! A source as the engine sees it, and the engine's results as Rowlift does.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::compute::cast;
use rowlift_core::values::{Conversion, Unfit};
use rowlift_core::{
    Batch, Column, Delivery, Error, ErrorKind, Result, SinkTraits, Source, Table, Type, Use, Wishes, measure,
};
use rowlift_files::{into_storage, to_json};

use super::Sql;
use super::text::folded;

const MOST_DIGITS: u16 = 76;

pub struct View {
    /// With the types that the SQL works in.
    pub table: Table,
    pub schema: SchemaRef,
    /// What the source is told, so that it gives those types where it can.
    pub wishes: Vec<Option<Column>>,
    /// The columns whose digits were measured on a sample.
    sampled: Vec<usize>,
}

impl View {
    pub fn of(source: &mut dyn Source, sql: &Sql, thorough: bool) -> Result<View> {
        let guessed = source.table();
        let mut wishes =
            Wishes { delivery: Delivery::Nested, columns: (sql.options.stated)(&guessed), ..Wishes::default() };
        let mut table = source.settle(&wishes).or_else(|doubt| {
            // What is ambiguous does not matter in a column that the SQL never names.
            let unnamed =
                guessed.columns.iter().zip(&mut wishes.columns).filter(|(column, _)| !sql.mentions(&column.name));
            let unnamed = unnamed.filter(|(column, _)| column.ty != Type::INT64 && doubt.kind() != ErrorKind::Misguess);
            unnamed.for_each(|(column, wish)| _ = wish.get_or_insert_with(|| Column::new(&column.name, Type::Text)));
            source.settle(&wishes)
        })?;
        for (column, stated) in table.columns.iter_mut().zip(&wishes.columns) {
            stated.iter().for_each(|stated| *column = stated.clone());
        }

        let is_unsized = |position: &usize| {
            table.columns[*position].ty == Type::Numeric && sql.mentions(&table.columns[*position].name)
        };
        let mut sampled: Vec<usize> = (0..table.columns.len()).filter(is_unsized).collect();
        if !sampled.is_empty() {
            wishes.uses = (0..table.columns.len())
                .map(|position| if sampled.contains(&position) { Use::AsWished } else { Use::Nothing })
                .collect();
            source.settle(&wishes)?;
            let traits = SinkTraits { decimal_digits: Some(MOST_DIGITS), ..SinkTraits::default() };
            measure::narrow(
                source,
                &mut table.columns,
                &sampled,
                &traits,
                measure::Look { jobs: sql.options.jobs, thorough, leaves_room: false },
            )?;
        }
        for &position in &sampled {
            let Column { name, ty, .. } = &table.columns[position];
            let &Type::Decimal { precision, scale } = ty else {
                return Err(Error::new(format!(
                    "the column {name} has NaN, an infinity or over {MOST_DIGITS} digits, so SQL cannot compute with it"
                ))
                .fix(format!("add --type {name}=double, or --type {name}=text")));
            };
            let room = if precision <= Type::DECIMAL128_DIGITS { Type::DECIMAL128_DIGITS } else { MOST_DIGITS };
            table.columns[position] = Column::new(name, Type::Decimal { precision: room, scale });
        }
        sampled.retain(|_| !thorough);
        Ok(View::new(table, wishes.columns, sampled, sql))
    }

    /// For a table whose types are settled.
    pub fn new(table: Table, wishes: Vec<Option<Column>>, sampled: Vec<usize>, sql: &Sql) -> View {
        let field = |(column, name): (&Column, String)| {
            let data_type = match column.ty {
                Type::Decimal { precision: precision @ 39..=MOST_DIGITS, scale } => {
                    DataType::Decimal256(precision as u8, scale as i8)
                }
                // Such a column is text only for want of values, and would not go with numbers or times.
                _ if column.is_blank && sql.mentions(&column.name) => DataType::Null,
                _ => column.ty.storage(),
            };
            Field::new(name, data_type, true)
        };
        let fields: Vec<Field> = table.columns.iter().zip(folded(&table.column_names())).map(field).collect();
        View { schema: Arc::new(Schema::new(fields)), table, wishes, sampled }
    }

    /// Some columns of a batch, whose types are those of `settled`. What does not fit is added to its misfits.
    pub fn take(
        &self,
        batch: &mut Batch,
        settled: &Table,
        positions: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for &position in positions {
            let (ours, before) = (&self.table.columns[position], batch.misfits.len());
            let (mut array, mut ty) = match batch.typed_copies.get(position).cloned().flatten() {
                Some(copy) if self.is_measured(position, &copy) => (copy, &Type::Numeric),
                Some(copy) => (copy, &ours.ty),
                None => (batch.columns[position].clone(), &settled.columns[position].ty),
            };
            if matches!(ty, Type::Nested(_)) && *ty != ours.ty {
                (array, ty) = (to_json(&array)?, &Type::Json);
            }
            if *ty != ours.ty {
                array = Conversion::new(ty, &Column::new("", ours.ty.clone())).apply(
                    &array,
                    position,
                    &mut batch.misfits,
                )?;
            }
            let wants_room = |cause: &Unfit| matches!(cause, Unfit::TooPrecise | Unfit::OutOfRange | Unfit::NotFinite);
            if self.sampled.contains(&position)
                && batch.misfits[before..].iter().any(|misfit| wants_room(&misfit.cause))
            {
                return Err(Error::of(ErrorKind::Misguess, "a later number has more digits"));
            }
            columns.push(match self.schema.field(position).data_type() {
                DataType::Null if array.null_count() < array.len() => {
                    return Err(Error::of(ErrorKind::Misguess, "a column that seemed empty has a value"));
                }
                DataType::Null => arrow_array::new_null_array(&DataType::Null, array.len()),
                wanted => cast(&array, wanted)?,
            });
        }
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(batch.rows)),
        )?)
    }

    fn is_measured(&self, position: usize, copy: &ArrayRef) -> bool {
        matches!(self.table.columns[position].ty, Type::Decimal { .. }) && *copy.data_type() == DataType::Utf8
    }
}

/// The type of a result's column for a target.
pub fn delivered(ty: &Type, wish: Option<&Column>, delivery: Delivery) -> Type {
    let stays_nested = wish.map_or(delivery == Delivery::Nested, |wish| wish.ty == *ty);
    if matches!(ty, Type::Nested(_)) && !stays_nested { Type::Json } else { ty.clone() }
}

/// Brings a result's column into the storage of a type that [`delivered`] gave.
pub fn stored(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() {
        // The engine lets a result outgrow its own type.
        decimals
            .validate_decimal_precision(decimals.precision())
            .map_err(|_| Error::new(format!("a result has more digits than {ty} holds")))?;
    }
    if *ty == Type::Json && array.data_type().is_nested() { to_json(array) } else { into_storage(array, ty) }
}
