//! All that lies between some tables of a log and one table of the result.

use std::fmt::Write;

use rowlift_core::change_log::Logged;
use rowlift_core::{Result, Source, Table, Use, Wishes};
use rowlift_store::Tree;
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::binding::{Demands, Pin};
use super::circuit::{Circuit, Work};
use super::keys::Keys;
use super::mirror::Mirror;
use super::operators::stateless::Union;
use super::output::{Collector, Output};
use super::scripted::Scripted;
use super::steps::{Rows, Steps};
use super::translation::Stream;
use crate::sql::Sql;

/// What the first load found out about the types.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    inputs: Vec<Vec<Pin>>,
    /// The columns that the scripts gave.
    scripted: Vec<Pin>,
    /// A sum of integers did not fit 64 bits.
    pub wide_sums: bool,
}

impl Findings {
    pub fn knows(&self, input: usize, column: &str) -> bool {
        self.inputs.get(input).is_some_and(|pins| pins.iter().any(|pin| pin.name == column))
    }
}

/// What a pipeline's types rest on.
#[derive(Clone, Copy)]
pub enum Basis<'f> {
    /// What the sources say, which is final once they have been surveyed.
    Sources {
        wide_sums: bool,
    },
    Earlier(&'f Findings),
}

/// The tables of a log that a pipeline reads.
pub trait Inputs {
    fn logged(&self) -> &[Logged];

    fn with<T>(&mut self, input: usize, work: impl FnOnce(&mut dyn Source) -> Result<T>) -> Result<T>;
}

pub struct Pipeline {
    pub mirrors: Vec<Mirror>,
    pub circuit: Circuit,
    /// The rows that wait for the scripts.
    unscripted: Option<Collector>,
    /// Of the result's changes, and of the whole of it.
    trees: [Tree; 2],
    pub output: Output,
    pub findings: Findings,
}

fn positions(table: &Table, names: &[String]) -> Vec<usize> {
    names.iter().filter_map(|name| table.position(name)).collect()
}

impl Pipeline {
    /// Its trees are numbered from `first_tree` on. It leaves the inputs settled.
    pub fn plan(recipe: &dyn Recipe, inputs: &mut impl Inputs, basis: Basis, first_tree: usize) -> Result<Pipeline> {
        let (settings, logged, mut circuit) = (recipe.settings(), inputs.logged().to_vec(), Circuit::default());
        circuit.trees = first_tree;
        let (earlier, wide_sums) = match basis {
            Basis::Sources { wide_sums } => (None, wide_sums),
            Basis::Earlier(findings) => (Some(findings), findings.wide_sums),
        };
        let (later, _) = recipe.shorthands(&logged[0].table.column_names())?;
        let all_sql: Vec<&Sql> = settings.sql.iter().chain(&later).collect();
        let words = all_sql.split_first().map(|(first, others)| first.with_words_of(others));
        let is_whole =
            logged.len() > 1 || all_sql.first().is_some_and(|sql| !Steps::is_row_wise(sql, &logged[0].table));
        let demands = Demands { settings, sql: words.as_ref(), is_whole };

        let (mut findings, mut starts, mut wishes) =
            (Findings { wide_sums, ..earlier.cloned().unwrap_or_default() }, Vec::new(), Vec::new());
        findings.inputs.clear();
        for (input, Logged { table, is_static, .. }) in logged.iter().enumerate() {
            let pins = earlier.and_then(|findings| findings.inputs.get(input)).map(Vec::as_slice);
            let binding = inputs.with(input, |source| demands.bind(source, pins))?;
            let mut tables = binding.tables;
            // What never changes needs no key, and so can have one that repeats.
            let key = if *is_static && table.key_may_repeat { Vec::new() } else { table.primary_key.clone() };
            let keys = Keys::new((!key.is_empty()).then(|| positions(&tables.given, &key)));
            (tables.given.primary_key, tables.seen.primary_key) = (key.clone(), key);
            findings.inputs.push(
                tables
                    .given
                    .columns
                    .iter()
                    .zip(&tables.seen.columns)
                    .map(|(given, seen)| Pin::of(given, seen))
                    .collect(),
            );
            let stream = Stream { node: circuit.add(Union, &[]), keys, is_doubtful: false, is_static: *is_static };
            starts.push(Rows {
                origins: (0..tables.given.columns.len()).map(|at| Some((input, at))).collect(),
                tables,
                stream,
            });
            wishes.push(binding.wishes);
        }

        let mut steps = Steps { circuit: &mut circuit, read: Vec::new(), wide_sums, is_surveyed: earlier.is_none() };
        let mut rows =
            settings.sql.as_ref().map_or(Ok(starts[0].clone()), |sql| steps.sql(sql, &starts, &settings.with))?;
        let (later, shape) = recipe.shorthands(&rows.tables.given.column_names())?;
        if let Some(sql) = later {
            rows = steps.sql(&sql, &[rows], &[])?;
        }
        let Rows { tables, stream, origins } = steps.shape(&shape, rows)?;
        let needed: Vec<(usize, usize)> = steps.read.into_iter().chain(origins.into_iter().flatten()).collect();

        let mut mirrors = Vec::new();
        for (input, (start, wishes)) in starts.into_iter().zip(wishes).enumerate() {
            let is_needed: Vec<bool> = (0..start.origins.len()).map(|at| needed.contains(&(input, at))).collect();
            mirrors.push(Self::mirror(recipe, inputs, input, (start, wishes), &is_needed, &mut circuit)?);
        }

        let (trees, mut table) = ([circuit.tree(), circuit.tree()], tables.given);
        let unscripted =
            settings.scripted.map(|_| Collector::new(table.clone(), Vec::new(), circuit.tree())).transpose()?;
        let output = match &unscripted {
            None => Self::output(recipe, table, Some(&stream), trees)?,
            Some(_) if earlier.is_some() => {
                let columns = findings.scripted.iter().map(Pin::column).collect::<Result<_>>()?;
                Self::output(
                    recipe,
                    Table { upper_case: table.upper_case, ..Table::new(table.name, columns) },
                    None,
                    trees,
                )?
            }
            // Only their output will tell the scripts' columns.
            Some(_) => {
                (table.primary_key, table.guessed) = (settings.key.clone(), true);
                Output::new(Collector::new(table, Vec::new(), trees[0])?, None)
            }
        };
        circuit.add(unscripted.clone().unwrap_or(output.collector.clone()), &[stream.node]);
        Ok(Pipeline { mirrors, circuit, unscripted, trees, output, findings })
    }

    /// Tells an input which columns are needed.
    fn mirror(
        recipe: &dyn Recipe,
        inputs: &mut impl Inputs,
        input: usize,
        (start, wishes): (Rows, Wishes),
        is_needed: &[bool],
        circuit: &mut Circuit,
    ) -> Result<Mirror> {
        let (Rows { tables, stream, .. }, declared) = (start, inputs.logged()[input].table.clone());
        let stated: Vec<bool> = (recipe.settings().options.stated)(&tables.given).iter().map(Option::is_some).collect();
        let table = Table { guessed: declared.guessed, ..tables.given };
        let mut mirror = Mirror::new(table, is_needed, &stated, stream.is_static, circuit.tree(), stream.node)?;
        let uses = (0..is_needed.len()).map(|at| if mirror.reads(at) { Use::AsWished } else { Use::Nothing }).collect();
        mirror.table.columns = inputs.with(input, |source| source.settle(&Wishes { uses, ..wishes }))?.columns;
        write!(circuit.outline, "\n{:?} {}:", mirror.table.primary_key, stream.is_static).ok();
        for &position in mirror.key.iter().chain(&mirror.rest) {
            let (given, seen) = (&mirror.table.columns[position], &tables.seen.columns[position]);
            let declared =
                declared.position(&given.name).filter(|_| !declared.guessed).map(|at| &declared.columns[at].ty);
            let declared = declared.map(ToString::to_string);
            write!(circuit.outline, " {:?} {} {} {} {declared:?}", given.name, given.ty, given.ty.storage(), seen.ty)
                .ok();
        }
        Ok(mirror)
    }

    /// `stream` tells what is known of the rows' keys, and nothing is after a script.
    fn output(
        recipe: &dyn Recipe,
        mut table: Table,
        stream: Option<&Stream>,
        [changes, whole]: [Tree; 2],
    ) -> Result<Output> {
        let inferred = || stream.and_then(|stream| stream.keys.shortest()).unwrap_or_default().to_vec();
        let key = if recipe.settings().key.is_empty() { inferred() } else { positions(&table, &recipe.key(&table)?) };
        let is_proven =
            stream.is_some_and(|stream| key.is_empty() || (!stream.is_doubtful && stream.keys.is_unique(&key)));
        table.primary_key = key.iter().map(|&position| table.columns[position].name.clone()).collect();
        (table.key_may_repeat, table.guessed) = (false, false);
        Ok(Output::new(Collector::new(table, key, changes)?, (!is_proven).then_some(whole)))
    }

    /// All that decides what its state means.
    pub fn outline(&self) -> String {
        let result = &self.output.collector.table;
        let columns = result.columns.iter().map(|column| format!(" {:?} {}", column.name, column.ty));
        format!("{}\n{:?}{}", self.circuit.outline, result.primary_key, columns.collect::<String>())
    }

    /// Works out what the transaction that its mirrors hold does to the result.
    pub fn evaluate(&mut self, recipe: &dyn Recipe, work: &mut Work) -> Result<()> {
        self.mirrors.iter_mut().try_for_each(|mirror| mirror.evaluate(&mut self.circuit.outlet(mirror.node, work)))?;
        self.circuit.evaluate(work)?;
        let Some(unscripted) = &self.unscripted else { return Ok(()) };
        let runs = work.store.take_fresh(unscripted.tree);
        for sign in [-1, 1] {
            let copies = if sign < 0 { |weight: i64| -weight } else { |weight| weight };
            let rows = unscripted.source(runs.clone(), copies, work);
            let is_deciding = work.is_first && sign > 0;
            if !is_deciding && rows.open(&Default::default())?.next().is_none() {
                continue;
            }
            let scripted =
                Scripted::run(recipe, Box::new(rows), (!is_deciding).then_some(&self.output.collector.table))?;
            if is_deciding {
                self.findings.scripted = scripted.table.columns.iter().map(|column| Pin::of(column, column)).collect();
                self.output = Self::output(recipe, scripted.table.clone(), None, self.trees)?;
            }
            let result = &self.output.collector;
            scripted.collect(sign, result, &(recipe.settings().options.stated)(&result.table), work)?;
        }
        Ok(())
    }
}
