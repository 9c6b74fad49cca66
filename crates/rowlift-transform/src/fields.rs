//! Takes the fields that `rowlift write` names out of each document. One that is missing is NULL.

use std::collections::HashMap;

use arrow_array::{ArrayRef, new_null_array};
use rowlift_core::values::{Builder, Cells, Values};
use rowlift_core::{Batch, Chunk, Chunks, Column, Delivery, Part, Result, Source, Table, Type, Use, Wishes, mapped};
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub struct Field {
    /// The column that it becomes.
    pub name: String,
    pub path: Vec<String>,
}

struct Fields {
    source: Box<dyn Source>,
    fields: Vec<Field>,
    places: Vec<Place>,
    table: Table,
}

/// The source's column that holds a field, and whether that is taken as it is.
type Place = Option<(usize, bool)>;

pub fn with_fields(source: Box<dyn Source>, fields: Vec<Field>) -> Box<dyn Source> {
    Box::new(Fields { source, fields, places: Vec::new(), table: Table::default() })
}

impl Fields {
    fn locate(&self, own: &Table) -> Vec<Place> {
        let tops: Vec<&String> = self.fields.iter().map(|field| &field.path[0]).collect();
        let place = |field: &Field| {
            let position = rowlift_core::names::pair(&field.path[..1], &own.column_names())[0]?;
            Some((
                position,
                field.path.len() == 1
                    && tops.iter().filter(|top| top.eq_ignore_ascii_case(&field.path[0])).count() == 1,
            ))
        };
        self.fields.iter().map(place).collect()
    }

    fn result_of(&self, own: Table, wishes: &Wishes) -> Table {
        let column = |(index, (field, place)): (usize, (&Field, Place))| match place {
            Some((position, true)) => Column::new(&field.name, own.columns[position].ty.clone()),
            _ if wishes.column(index).map_or(wishes.delivery == Delivery::Json, |wish| wish.ty == Type::Json) => {
                Column::new(&field.name, Type::Json)
            }
            _ => Column::new(&field.name, Type::Text),
        };
        let places = self.locate(&own);
        let absent = self.fields.iter().zip(&places).filter(|(_, place)| place.is_none() && !own.columns.is_empty());
        let skipped = absent.map(|(field, _)| format!("$.{}, which no document has", field.path[0])).collect();
        Table {
            skipped,
            ..Table::new(own.name.clone(), self.fields.iter().zip(places).enumerate().map(column).collect())
        }
    }

    fn pick(&self, mut batch: Batch) -> Result<Batch> {
        let column = |((field, place), column): ((&Field, &Place), &Column)| match *place {
            Some((position, true)) => Ok(batch.columns[position].clone()),
            Some((position, false)) => follow(&batch.columns[position], &field.path[1..], &column.ty),
            None => Ok(new_null_array(&column.ty.storage(), batch.rows)),
        };
        batch.columns =
            self.fields.iter().zip(&self.places).zip(&self.table.columns).map(column).collect::<Result<_>>()?;
        let field_at =
            |position: usize| self.places.iter().position(|place| place.is_some_and(|(own, _)| own == position));
        batch.misfits.retain_mut(|misfit| {
            misfit
                .cell
                .as_mut()
                .is_none_or(|(position, _)| field_at(*position).map(|field| *position = field).is_some())
        });
        Ok(batch)
    }
}

fn member<'j>(json: &'j RawValue, key: &String) -> Option<&'j RawValue> {
    match key.parse::<usize>() {
        Ok(index) if json.get().starts_with('[') => {
            serde_json::from_str::<Vec<&RawValue>>(json.get()).ok()?.get(index).copied()
        }
        _ => serde_json::from_str::<HashMap<String, &RawValue>>(json.get()).ok()?.remove(key),
    }
}

/// What a path leads to in each JSON value: as JSON, or as text without its quotes.
fn follow(values: &ArrayRef, path: &[String], ty: &Type) -> Result<ArrayRef> {
    let (cells, mut builder) = (Cells::of(values), Builder::new(ty, values.len()));
    for row in 0..values.len() {
        let whole = if let Values::Bytes(texts) = cells.values {
            serde_json::from_slice::<&RawValue>(texts.get(row)).ok()
        } else {
            None
        };
        match whole
            .filter(|_| !cells.is_null(row))
            .and_then(|whole| path.iter().try_fold(whole, member))
            .map(RawValue::get)
        {
            None | Some("null") => builder.push_null(),
            Some(json) if *ty == Type::Text && json.starts_with('"') => {
                builder.push_bytes(serde_json::from_str::<String>(json).unwrap_or_default().as_bytes())
            }
            Some(json) => builder.push_bytes(json.as_bytes()),
        }
    }
    builder.finish()
}

impl Source for Fields {
    fn table(&self) -> Table {
        self.result_of(self.source.table(), &Wishes::default())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let own = self.source.table();
        self.places = self.locate(&own);
        let mut inner = Wishes {
            columns: vec![None; own.columns.len()],
            uses: vec![Use::Nothing; own.columns.len()],
            tests: Vec::new(),
            ..*wishes
        };
        for (index, &(position, is_whole)) in
            self.places.iter().enumerate().filter_map(|(index, place)| Some((index, place.as_ref()?)))
        {
            inner.uses[position] = Use::AsWished;
            inner.columns[position] =
                if is_whole { wishes.column(index).cloned() } else { Some(Column::new("", Type::Json)) };
        }
        let own = self.source.settle(&inner)?;
        self.table = self.result_of(own, wishes);
        Ok(self.table.clone())
    }

    fn survey(&mut self) -> Result<()> {
        self.source.survey()
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.source.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(mapped(self.source.open(part)?, self, Self::pick))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        self.source.weight()
    }
}
