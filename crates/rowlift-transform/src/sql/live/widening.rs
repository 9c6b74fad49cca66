//! Carries a state over to inputs that have gained columns, without reading the sources again.
//!
//! The old rows have NULL there, so the result stays the same but for columns of NULL, which the target adds by itself.

use rowlift_core::change_log::{ChangedRows, Logged, RowChange};
use rowlift_core::{Batch, Places, Result, Source, Table, Wishes};
use rowlift_store::Store;

use super::binding::Unread;
use super::circuit::{Outcome, Work};
use super::encoding::Pending;
use super::mirror::{Mirror, Tag};
use super::pipeline::{Findings, Inputs};

/// Inputs without the columns that came after some findings.
pub struct Narrowed<'f, I> {
    inputs: I,
    findings: &'f Findings,
    logged: Vec<Logged>,
}

impl<'f, I: Inputs> Narrowed<'f, I> {
    pub fn new(inputs: I, findings: &'f Findings) -> Self {
        let mut logged = inputs.logged().to_vec();
        for (input, logged) in logged.iter_mut().enumerate() {
            logged.table.columns.retain(|column| findings.knows(input, &column.name));
        }
        Self { inputs, findings, logged }
    }
}

impl<I: Inputs> Inputs for Narrowed<'_, I> {
    fn logged(&self) -> &[Logged] {
        &self.logged
    }

    fn with<T>(&mut self, input: usize, work: impl FnOnce(&mut dyn Source) -> Result<T>) -> Result<T> {
        let (table, findings) = (self.logged[input].table.clone(), self.findings);
        self.inputs.with(input, |source| {
            let places: Vec<Option<usize>> =
                source.table().columns.iter().map(|column| table.position(&column.name)).collect();
            let settle = |wishes: &Wishes| {
                let columns = places.iter().map(|&place| wishes.column(place?).cloned()).collect();
                let mut settled: Table =
                    source.settle(&Wishes { columns, uses: Vec::new(), tests: Vec::new(), ..*wishes })?;
                settled.columns.retain(|column| findings.knows(input, &column.name));
                Ok(settled)
            };
            work(&mut Unread { table, settle: settle.into() })
        })
    }
}

/// Writes the rows of an old mirror to a new one, and tells whether all of them could be trusted.
pub fn refill(store: &Store, old: &Mirror, new: &mut Mirror, work: &mut Work) -> Outcome<bool> {
    let (mut entries, mut rows) = (store.old(old.tree).scan()?, Pending::new());
    let names: Vec<&String> =
        old.key.iter().chain(&old.rest).map(|&position| &old.table.columns[position].name).collect();
    while let Some(entry) = entries.entry() {
        match entry.value.split_first() {
            Some((&tag, _)) if tag == Tag::Stale as u8 => return Ok(false),
            Some((_, rest)) => rows.push([entry.key, rest], entry.old.min(1)),
            None => (0..entry.old).for_each(|_| rows.push([entry.key, &[]], 1)),
        }
        entries.step()?;
        if entries.entry().is_none() || rows.size() > work.batch_bytes() {
            let delta = rows.take(old.codecs.each_ref())?;
            let column = |column: &rowlift_core::Column| match names.iter().position(|name| **name == column.name) {
                Some(position) => delta.columns[position].clone(),
                None => arrow_array::new_null_array(&column.ty.storage(), delta.rows()),
            };
            let batch = Batch::new(new.table.columns.iter().map(column).collect(), delta.rows(), Places::default());
            let kinds = vec![RowChange::Insert; batch.rows];
            let prepared = new.prepare(ChangedRows { batch, kinds, ..ChangedRows::default() }, work)?;
            new.write(&prepared, 0..delta.rows(), work)?;
        }
    }
    Ok(true)
}
