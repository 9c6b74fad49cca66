//! The source for a transformation in which each row stands alone: columns are chosen or computed, and rows filtered.
//!
//! It works on each chunk as that is decoded, so parts, order and places stay the source's. A column that is only
//! passed on is read as the target wishes, and so keeps its type or its spelling.

use rowlift_core::{
    Batch, Chunk, Chunks, Column, Fault, Misfit, Part, Result, Source, Table, Type, Use, Version, Wishes, mapped,
};

use crate::Shape;
use crate::sql::{Program, Sql};

/// Where a column of the result comes from.
#[derive(Clone, Copy)]
pub enum Output {
    /// This position in the source.
    Passed(usize),
    /// This one among the program's results.
    Computed(usize),
}

impl Output {
    pub fn passed(self) -> Option<usize> {
        if let Output::Passed(position) = self { Some(position) } else { None }
    }
}

/// Where a column of the source first is in the result.
fn passed_as(outputs: &[(Output, String)], position: usize) -> Option<usize> {
    outputs.iter().position(|(output, _)| output.passed() == Some(position))
}

/// Keys and indexes stay where all their columns do.
pub fn result_of(own: Table, outputs: &[(Output, String)], program: Option<&Program>) -> Table {
    let renamed = |name: &String| Some(outputs[passed_as(outputs, own.position(name)?)?].1.clone());
    let all = |names: &[String]| names.iter().map(renamed).collect::<Option<Vec<_>>>();
    let column = |(output, name): &(Output, String)| match *output {
        Output::Passed(position) => Column { name: name.clone(), ..own.columns[position].clone() },
        Output::Computed(index) => Column::new(name, program.map_or(Type::Text, |program| program.type_of(index))),
    };
    let mut table = Table { columns: outputs.iter().map(column).collect(), ..own.clone() };
    table.primary_key = all(&own.primary_key).unwrap_or_default();
    table
        .indexes
        .retain_mut(|index| index.columns.iter_mut().all(|(name, _)| renamed(name).map(|new| *name = new).is_some()));
    // A filter may have turned a row's parent away.
    table.foreign_keys.retain_mut(|key| program.is_none() && all(&key.columns).map(|new| key.columns = new).is_some());
    table
}

pub struct RowWise {
    source: Box<dyn Source>,
    sql: Option<Sql>,
    shape: Shape,
    program: Option<Program>,
    outputs: Vec<(Output, String)>,
    /// The source's table and this one, as they were last settled.
    tables: (Table, Table),
    /// A later step wants typed copies.
    passes_copies: bool,
    thorough: bool,
}

impl RowWise {
    pub fn open(source: Box<dyn Source>, sql: Option<Sql>, shape: Shape) -> Result<Box<dyn Source>> {
        let tables = Default::default();
        let mut this = Self {
            source,
            sql,
            shape,
            program: None,
            outputs: Vec::new(),
            tables,
            passes_copies: false,
            thorough: false,
        };
        // A column may first appear late in the input.
        this.plan().or_else(|_| this.survey())?;
        Ok(Box::new(this))
    }

    fn plan(&mut self) -> Result<()> {
        self.program =
            self.sql.as_ref().map(|sql| Program::compile(sql, &mut *self.source, self.thorough)).transpose()?;
        let own = self.source.table();
        let passed = || {
            own.column_names()
                .into_iter()
                .enumerate()
                .map(|(position, name)| (Output::Passed(position), name))
                .collect()
        };
        let all: Vec<(Output, String)> = self.program.as_ref().map_or_else(passed, |program| program.outputs.clone());
        let kept = self.shape.apply(&all.iter().map(|(_, name)| name.clone()).collect::<Vec<_>>())?;
        self.outputs = kept.into_iter().map(|(position, name)| (all[position].0, name)).collect();
        self.tables = (own.clone(), self.result_of(own));
        Ok(())
    }

    fn result_of(&self, own: Table) -> Table {
        let keeps_names = self.outputs.iter().all(|(_, name)| own.position(name).is_some());
        let table = result_of(own, &self.outputs, self.program.as_ref());
        Table { unnamed: table.unnamed && keeps_names && self.shape.rename.is_empty(), ..table }
    }

    fn transform(&self, mut batch: Batch) -> Result<Batch> {
        let (own, program) = (&self.tables.0, self.program.as_ref());
        let evaluated = program.map(|program| program.run(&mut batch, own)).transpose()?;
        // A fault in a column that is only passed on goes with its row, and any other takes the row out here.
        let carried = |misfit: &Misfit| match &misfit.cell {
            Some((position, _)) if program.is_some_and(|program| program.reads(*position)) => None,
            Some((position, value)) => {
                Some(passed_as(&self.outputs, *position).map(|output| Some((output, value.clone()))))
            }
            None => program.is_none().then_some(Some(None)),
        };
        let mut stopped: Vec<&Misfit> = batch.misfits.iter().filter(|misfit| carried(misfit).is_none()).collect();
        stopped.sort_by_key(|misfit| misfit.row);
        stopped.dedup_by_key(|misfit| misfit.row);
        let column_of = |misfit: &Misfit| {
            misfit
                .cell
                .as_ref()
                .map(|(position, _)| program.map_or(&own.columns[*position], |program| program.column(*position)))
        };
        let faults: Vec<Fault> =
            stopped.iter().map(|misfit| Fault::new(own, &batch, misfit, column_of(misfit))).collect();

        let carry = |misfit: &Misfit| Some(Misfit { cell: carried(misfit)??, ..misfit.clone() });
        let (misfits, (kept, computed)) =
            (batch.misfits.iter().filter_map(carry).collect(), evaluated.unwrap_or_default());
        let passed: Vec<usize> = self.outputs.iter().filter_map(|(output, _)| output.passed()).collect();
        let columns = passed.iter().map(|&position| batch.columns[position].clone()).collect();
        let copy = |(output, _): &(Output, String)| batch.typed_copies.get(output.passed()?).cloned().flatten();
        let typed_copies = self.outputs.iter().filter(|_| self.passes_copies).map(copy).collect();
        let mut result = Batch { columns, typed_copies, misfits, ..batch };
        if let Some(kept) = kept {
            result = result.retain(&kept)?;
        }
        for (place, (output, _)) in self.outputs.iter().enumerate() {
            if let Output::Computed(index) = output {
                result.columns.insert(place, computed[*index].clone());
            }
        }
        result.skipped.filtered -= faults.len() as u64;
        result.dropped.extend(faults);
        Ok(result)
    }
}

impl Source for RowWise {
    fn table(&self) -> Table {
        self.result_of(self.source.table())
    }

    fn survey(&mut self) -> Result<()> {
        self.source.survey()?;
        self.thorough = true;
        self.plan()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        let width = self.source.table().columns.len();
        let mut inner =
            Wishes { columns: vec![None; width], uses: vec![Use::Nothing; width], tests: Vec::new(), ..*wishes };
        for (place, (output, _)) in self.outputs.iter().enumerate().filter(|(place, _)| wishes.needs(*place)) {
            let &Output::Passed(position) = output else { continue };
            // A column that goes to two places can follow the wishes of neither.
            let is_first = matches!(std::mem::take(&mut inner.uses[position]), Use::Nothing);
            inner.uses[position] = wishes.uses.get(place).cloned().unwrap_or_default();
            inner.columns[position] = wishes.column(place).cloned().filter(|_| is_first);
            inner.tests.extend(
                wishes.tests.iter().filter(|(tested, _)| *tested == place).map(|(_, test)| (position, test.clone())),
            );
        }
        self.program.iter_mut().for_each(|program| program.add_needs(&mut inner));
        self.passes_copies = wishes.uses.iter().any(|used| matches!(used, Use::AlsoTyped(_)));
        let own = self.source.settle(&inner)?;
        self.tables = (own.clone(), self.result_of(own));
        Ok(self.tables.1.clone())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.source.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Ok(mapped(self.source.open(part)?, self, Self::transform))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        let (sql, names) = (self.sql.as_ref().map_or("", Sql::text), self.tables.0.column_names());
        let passed = self.outputs.iter().map(|(output, _)| output.passed().map_or("", |position| &names[position]));
        let passed = passed.collect::<Vec<_>>().join(",");
        Ok(self
            .source
            .version(part)?
            .map(|version| Version { tag: format!("{} {sql} {passed}", version.tag), ..version }))
    }

    fn max_open_parts(&self) -> usize {
        self.source.max_open_parts()
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn weight(&self) -> Option<u64> {
        self.source.weight()
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.source.estimated_rows()
    }
}
