//! Agrees with the target on each table's name, and on its columns' names and types.

use rowlift_core::{
    Column, Error, ErrorKind, Keying, Load, Result, Sink, SinkTraits, Source, Table, TableName, Type, Wishes, measure,
    names,
};

use crate::attempt::Attempt;
use crate::keys;
use crate::matching::Matching;
use crate::sources::Sources;
use crate::tracking::Tracker;

/// A source's table with final types.
pub struct Settled {
    pub table: Table,
    pub written: Vec<Written>,
    /// See [`Keying::takes_null`].
    pub takes_null: bool,
    /// What the source has and the target will not get.
    pub left_out: Vec<String>,
}

/// A column of the source that goes to the target.
#[derive(Clone, Copy)]
pub struct Written {
    pub position: usize,
    /// The target's type rests on a sample, so a value that does not fit may call for another.
    pub sampled: bool,
}

impl Attempt<'_> {
    pub fn negotiate(&self, sources: &mut Sources, sink: &mut dyn Sink) -> Result<(Vec<Settled>, Vec<Load>)> {
        let Sources { all: sources, own_columns, tracker, .. } = sources;
        let has_guessed = tracker.as_ref().is_some_and(Tracker::has_guessed) && self.flow.rejects.is_none();
        sources
            .iter_mut()
            .filter(|source| has_guessed && source.table().guessed)
            .try_for_each(|source| source.survey())?;
        let (tables, traits): (Vec<Table>, _) = (sources.iter().map(|source| source.table()).collect(), sink.traits());
        let mut own_names: Vec<String> = tables.iter().map(|table| table.name.name.clone()).collect();
        if let Some(upper) = tables.first().and_then(|table| new_case(table, &traits)) {
            own_names = names::recased_apart(&own_names, upper);
        }
        let name_for = |name: &String| self.flow.target.name_for(name, traits.upper_case == Some(true));
        let names: Vec<TableName> = own_names.iter().map(name_for).collect();
        let stated: Vec<String> = self.flow.reading.types.iter().map(|(name, _)| name.clone()).collect();
        self.flow
            .reading
            .check_stated_names(&tables, if self.flow.transformation.with.is_empty() { own_columns } else { &stated })
            .map_err(|error| self.unless_late(error))?;
        let (mut all_settled, mut loads) = (Vec::new(), Vec::new());
        for ((source, existing), name) in sources.iter_mut().zip(sink.existing(&names)?).zip(&names) {
            existing
                .iter()
                .filter(|_| has_guessed)
                .try_for_each(|existing| self.refuse_codes(&source.table(), existing))?;
            keys::check_target(self.flow, &source.table(), existing.as_ref())?;
            let (settled, mut table) = self.settle(&mut **source, existing.as_ref(), &traits)?;
            table.name = name.clone();
            for key in &mut table.foreign_keys {
                // A parent outside the run must not be taken for a table of the same name inside it.
                let outside = || TableName::new(format!("{} (not copied)", key.parent.name));
                let parent = tables.iter().position(|table| table.name == key.parent);
                key.parent = parent.map_or_else(outside, |parent| names[parent].clone());
            }
            let keying = self.keying(&table, existing.as_ref());
            let keying = keying.map_err(|error| self.unless_late(error.at(&settled.table.name.name)))?;
            all_settled
                .push(Settled { takes_null: keying.as_ref().is_some_and(|keying| keying.takes_null), ..settled });
            loads.push(Load { table, existing, keying });
        }
        Ok((all_settled, loads))
    }

    /// A column of numbers would take `00417` without a word, and nobody has chosen that type.
    fn refuse_codes(&self, source: &Table, target: &Table) -> Result<()> {
        let pairs = names::pair(&source.column_names(), &target.column_names());
        for ((ours, pair), stated) in source.columns.iter().zip(pairs).zip(self.flow.reading.stated_columns(source)) {
            let Some(theirs) = pair.map(|position| &target.columns[position]) else { continue };
            if source.guessed && ours.ty == Type::Text && !ours.is_blank && stated.is_none() && theirs.ty.is_number() {
                return Err(Error::new(format!(
                    "{} has had numbers, and now has text or codes with leading zeros",
                    ours.name
                ))
                .at(&source.name)
                .fix(format!(
                    "make it a text column in the target, or add --type '{}={}' to take them for numbers",
                    ours.name, theirs.ty
                )));
            }
        }
        Ok(())
    }

    fn keying(&self, table: &Table, existing: Option<&Table>) -> Result<Option<Keying>> {
        let (flow, steps) = (self.flow, &self.flow.transformation);
        let is_keyless =
            flow.keys.key.is_empty() && table.primary_key.is_empty() && keys::of_target(existing, flow.mode).is_empty();
        if !flow.mode.is_keyed() || (is_keyless && flow.follows_keyless()) {
            return Ok(None);
        }
        // The same query without `--follow` needs no key, and gives its NULL group like any other.
        let is_made_by_sql = !steps.is_row_wise() || (!steps.with.is_empty() && flow.keys.key.is_empty());
        let keying = flow.keys.resolve(flow.mode, table, existing)?;
        let may_be_null = table.columns.iter().any(|column| column.nullable && keying.key.contains(&column.name));
        Ok(Some(Keying { takes_null: flow.tracking.follow.is_some() && is_made_by_sql && may_be_null, ..keying }))
    }

    /// A column that seems to be missing may come later in the input.
    fn unless_late(&self, error: Error) -> Error {
        if self.thorough { error } else { error.with_kind(ErrorKind::Misguess) }
    }

    /// Returns the source's table, and the same under the target's column names with the types that it should get.
    fn settle(
        &self,
        source: &mut dyn Source,
        existing: Option<&Table>,
        traits: &SinkTraits,
    ) -> Result<(Settled, Table)> {
        let guessed = source.table();
        let matching = Matching { by_position: self.flow.by_position, add_columns: self.flow.add_columns };
        let pairs =
            existing.map_or(Ok(vec![None; guessed.columns.len()]), |existing| matching.pair(&guessed, existing))?;
        let wish = |((pair, stated), ours): ((&Option<&Column>, Option<Column>), &Column)| {
            let theirs = pair.filter(|theirs| !theirs.untyped);
            stated.or(theirs.map(|theirs| Column {
                ty: theirs.finer_type_for(&ours.ty).unwrap_or(theirs.ty.clone()),
                ..theirs.clone()
            }))
        };
        let stated = self.flow.reading.stated_columns(&guessed);
        let columns = pairs.iter().zip(stated).zip(&guessed.columns).map(wish).collect();
        let wishes = Wishes { delivery: traits.delivery, engine: traits.engine, columns, ..Wishes::default() };
        let table = source.settle(&wishes)?;
        if table.columns.is_empty() && existing.is_none() && !wishes.is_for_text_file() {
            return Err(Error::new(format!("the source {} has no rows, and so no columns to create", table.name))
                .fix("check the export that made it, or create the target first"));
        }

        let (mut target, mut unmeasured) = (table.clone(), Vec::new());
        for (position, column) in target.columns.iter_mut().enumerate() {
            if pairs[position].is_some_and(|theirs| !theirs.untyped) {
                continue;
            }
            let stated = wishes.column(position);
            *column = Column { name: column.name.clone(), ..stated.unwrap_or(column).clone() };
            if pairs[position].is_none() && measure::is_needed(column, stated.is_some(), traits) {
                unmeasured.push(position);
            }
        }
        let look = measure::Look {
            jobs: self.flow.jobs,
            thorough: self.thorough,
            leaves_room: self.flow.tracking.follow.is_some(),
        };
        measure::narrow(source, &mut target.columns, &unmeasured, traits, look)?;
        let own_names = new_case(&table, traits)
            .map_or(table.column_names(), |upper| names::recased_apart(&table.column_names(), upper));
        target.rename_columns(
            pairs.iter().zip(own_names).map(|(pair, own)| pair.map_or(own, |theirs| theirs.name.clone())).collect(),
        );

        let is_computed = |position: &usize| pairs[*position].is_some_and(|theirs| theirs.generated);
        let (computed, written): (Vec<usize>, Vec<usize>) = (0..table.columns.len()).partition(is_computed);
        target.columns = written.iter().map(|&position| target.columns[position].clone()).collect();
        if let Some(existing) = existing.filter(|_| table.columns.is_empty()) {
            target.columns = existing
                .columns
                .iter()
                .filter(|column| !column.generated && !self.flow.fills_in(column))
                .cloned()
                .collect();
        }
        let computed = computed
            .iter()
            .map(|&position| format!("column {}, which the target computes", table.columns[position].name));
        let left_out =
            table.skipped.iter().cloned().chain(computed).map(|what| format!("{}: {what}", table.name.name)).collect();
        let written = written.into_iter().map(|position| {
            let has_choice = unmeasured.contains(&position)
                || pairs[position].is_some_and(|theirs| theirs.limits.finest_digits.is_some());
            Written { position, sampled: has_choice && !self.thorough }
        });
        Ok((Settled { written: written.collect(), table, left_out, takes_null: false }, target))
    }
}

/// Whether the names that are in the source's natural case become upper case, if they change.
fn new_case(source: &Table, target: &SinkTraits) -> Option<bool> {
    target.upper_case.filter(|&upper| upper != source.upper_case)
}
