//! Columns that come from a file's path and not from its content: `key=value` folders and `--filename-column`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::UInt32Array;
use percent_encoding::percent_decode_str;
use rowlift_core::values::{Builder, Conventions, Guess, Style};
use rowlift_core::{Batch, Chunk, Chunks, Column, Error, Part, Result, Source, Table, Type, Version, Wishes, names};

use super::input::Input;
use crate::FileOptions;
use crate::manifest::PartitionColumn;

/// Hive's folder name for NULL.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Constants(Vec<Constant>);

struct Constant {
    column: Column,
    position: usize,
    /// A partition's column may also be in the files, and then theirs is used.
    is_partition: bool,
    by_file: HashMap<Arc<str>, String>,
}

impl Constants {
    pub fn of(inputs: &[Input], listed: &[PartitionColumn], options: &FileOptions) -> Result<Self> {
        let mut constants: Vec<Constant> = Vec::new();
        let text_column = |name: &str, is_partition| Constant {
            column: Column::new(name, Type::Text),
            position: usize::MAX,
            is_partition,
            by_file: HashMap::new(),
        };
        for input in inputs {
            for (key, value) in input.folders.iter().filter_map(|folder| folder.split_once('=')) {
                let key = percent_decode_str(key).decode_utf8_lossy();
                let known = constants.iter().position(|constant| constant.column.name == key);
                let position = known.unwrap_or_else(|| {
                    constants.push(text_column(&key, true));
                    constants.len() - 1
                });
                if value != NULL_PARTITION {
                    let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
                    constants[position].by_file.insert(input.label.clone(), value);
                }
            }
        }
        for constant in &mut constants {
            match listed.iter().find(|listed| listed.name == constant.column.name) {
                Some(listed) => (constant.column.ty, constant.position) = (listed.ty.parse()?, listed.position),
                None => constant.column.ty = guess(constant.by_file.values()),
            }
        }
        constants.sort_by_key(|constant| constant.position);
        if let Some(name) = &options.filename_column {
            let by_file = inputs.iter().map(|input| (input.label.clone(), input.label.to_string())).collect();
            constants.push(Constant { by_file, ..text_column(name, false) });
        }
        Ok(Self(constants))
    }

    pub fn attach_to(mut self, inner: Box<dyn Source>) -> Box<dyn Source> {
        let own: Vec<String> = inner.table().columns.iter().map(|column| names::loose(&column.name)).collect();
        self.0.retain(|constant| !constant.is_partition || !own.contains(&names::loose(&constant.column.name)));
        if self.0.is_empty() { inner } else { Box::new(WithConstants { inner, constants: self.0 }) }
    }
}

/// A type only where each value reads back from its own spelling.
fn guess<'a>(values: impl Iterator<Item = &'a String> + Clone) -> Type {
    let mut guess = Guess::default();
    values.clone().for_each(|value| guess.observe(value.as_bytes(), &Conventions::plain()));
    let ty = guess.ty(Style::default());
    let mut builder = Builder::new(&ty, 0);
    if values.into_iter().all(|value| builder.push_text(value.as_bytes()).is_ok()) { ty } else { Type::Text }
}

struct WithConstants {
    inner: Box<dyn Source>,
    constants: Vec<Constant>,
}

impl WithConstants {
    fn widen(&self, mut table: Table) -> Table {
        for constant in &self.constants {
            table.columns.insert(constant.position.min(table.columns.len()), constant.column.clone());
        }
        table
    }
}

impl Source for WithConstants {
    fn table(&self) -> Table {
        self.widen(self.inner.table())
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let inner = self.inner.table();
        if let Some(clash) = self.constants.iter().find(|constant| inner.position(&constant.column.name).is_some()) {
            return Err(Error::new(format!("the files already have a column {}", clash.column.name))
                .fix("give --filename-column another name"));
        }
        let all = self.table();
        let wish = |column: &Column| wishes.column(all.position(&column.name)?).cloned();
        let used = |column: &Column| {
            all.position(&column.name).and_then(|position| wishes.uses.get(position)).cloned().unwrap_or_default()
        };
        let table = self.inner.settle(&Wishes {
            columns: inner.columns.iter().map(wish).collect(),
            uses: inner.columns.iter().map(used).collect(),
            tests: Vec::new(),
            ..*wishes
        })?;
        Ok(self.widen(table))
    }

    fn survey(&mut self) -> Result<()> {
        self.inner.survey()
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.inner.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let file: Arc<str> = part.object.as_str().into();
        Ok(Box::new(self.inner.open(part)?.map(move |inner| {
            Ok(Box::new(WidenedChunk { inner: inner?, constants: &self.constants, file: file.clone() })
                as Box<dyn Chunk>)
        })))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        self.inner.version(part)
    }

    fn is_ordered(&self) -> bool {
        self.inner.is_ordered()
    }

    fn weight(&self) -> Option<u64> {
        self.inner.weight()
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.inner.estimated_rows()
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.inner.details()
    }
}

struct WidenedChunk<'s> {
    inner: Box<dyn Chunk + 's>,
    constants: &'s [Constant],
    file: Arc<str>,
}

impl Chunk for WidenedChunk<'_> {
    fn weight(&self) -> u64 {
        self.inner.weight()
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let mut batch = self.inner.decode()?;
        for Constant { column, position, by_file, .. } in self.constants {
            let mut one = Builder::new(&column.ty, 1);
            match by_file.get(&self.file) {
                Some(value) => one.push_text(value.as_bytes()).map_err(|cause| {
                    Error::new(format!("{}: the folder's {value:?} {}", self.file, cause.reason(&column.type_name())))
                })?,
                None => one.push_null(),
            }
            let position = (*position).min(batch.columns.len());
            let repeated = arrow_select::take::take(&one.finish()?, &UInt32Array::from(vec![0; batch.rows]), None)?;
            batch.columns.insert(position, repeated);
            batch.typed_copies.insert(position.min(batch.typed_copies.len()), None);
            let cells = batch.misfits.iter_mut().filter_map(|misfit| misfit.cell.as_mut());
            cells.filter(|(column, _)| *column >= position).for_each(|(column, _)| *column += 1);
        }
        Ok(batch)
    }
}
