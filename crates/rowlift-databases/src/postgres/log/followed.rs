//! One followed table: what the log has of it, and the columns that only the server can work out from that.

use std::sync::Arc;

use rowlift_core::change_log::{ChangedRows, Logged, RowChange};
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Builder, Speller};
use rowlift_core::{Column, Error, Misfit, Result, Table, Type, Wishes};

use super::cells;
use super::layout::{Layout, Leaf};
use crate::catalog::{Described, HEIR, ROW_POLICY};
use crate::dialect::Dialect;
use crate::postgres::link::Link;
use crate::postgres::{Postgres, decode, types};

const POLL_FIX: &str = "add --every 1m to compare it at intervals";

pub struct Followed {
    pub found: Described,
    pub label: Arc<str>,
    pub layout: Layout,
    /// The tables whose replica identity must be made FULL.
    pub to_widen: Vec<String>,
    /// For each column, whether its cells are wanted.
    pub needed: Vec<bool>,
    /// The columns that the server works out, in their settled types.
    derived: Vec<(usize, Column)>,
    gathered: Vec<Column>,
}

impl Followed {
    pub fn new(mut found: Described, layout: Layout, label: Arc<str>, may_alter: bool) -> Result<Self> {
        let refuse = |cause: String, fix: &str| Err(Error::new(cause).fix(fix));
        if let Some(leaf) = layout.leaves.iter().find(|leaf| !leaf.is_logged) {
            return refuse(
                format!("changes of {} are not logged", leaf.name),
                &format!("ALTER it to SET LOGGED, or {POLL_FIX}"),
            );
        }
        let name = found.table.name.name.clone();
        if found.has(HEIR) || found.has(ROW_POLICY) {
            return refuse(format!("{name} has heirs or a row policy, so its log and its rows differ"), POLL_FIX);
        }
        let table = &mut found.table;
        // Such a key may repeat in the middle of a transaction.
        if layout.has_deferrable_key {
            table.primary_key.clear();
        }
        let identity = layout.leaves.iter().find_map(|leaf| leaf.identity.clone());
        let is_key =
            |names: &[String], key: &[String]| names.len() == key.len() && key.iter().all(|name| names.contains(name));
        if let Some(identity) = identity.filter(|identity| !is_key(identity, &table.primary_key)) {
            table.primary_key = identity;
        }
        let is_generated = |name: &String| table.columns.iter().any(|column| column.generated && column.name == *name);
        if let Some(column) = table.primary_key.iter().find(|name| is_generated(name)) {
            return refuse(
                format!("the key of {name} has the generated column {column}, which the log lacks"),
                POLL_FIX,
            );
        }
        // The owner's updates would fail in a partition that is added later.
        if layout.is_partitioned && table.primary_key.is_empty() {
            return refuse(format!("{name} has partitions and no primary key"), &format!("give it one, or {POLL_FIX}"));
        }
        let mut this = Self {
            found,
            label,
            layout,
            to_widen: Vec::new(),
            needed: Vec::new(),
            derived: Vec::new(),
            gathered: Vec::new(),
        };
        let (omissible, key) = (this.omissible(), &this.found.table.primary_key);
        let lacks_input = |&position: &usize| this.inputs_of(position).iter().any(|input| omissible.contains(input));
        let unknowable =
            (0..this.found.table.columns.len()).filter(|&position| this.formula(position).is_some()).find(lacks_input);
        let tells_enough = |leaf: &&Leaf| {
            leaf.logs_whole_rows
                || (unknowable.is_none() && leaf.identity.as_ref().is_some_and(|names| is_key(names, key)))
        };
        let to_widen: Vec<String> =
            this.layout.leaves.iter().filter(|leaf| !tells_enough(leaf)).map(|leaf| leaf.name.clone()).collect();
        if let Some(leaf) = to_widen.first().filter(|_| !may_alter) {
            let cause = match unknowable.map(|position| &this.found.table.columns[position].name) {
                Some(column) => format!("the log of {name} may lack what its generated column {column} is made from"),
                None => format!("{name} has no primary key or replica identity that the log can use"),
            };
            return refuse(
                cause,
                &format!(
                    "run ALTER TABLE {leaf} REPLICA IDENTITY FULL, which --prepare-source does too; or leave the table out with --exclude, or {POLL_FIX}"
                ),
            );
        }
        this.to_widen = to_widen;
        Ok(this)
    }

    pub fn table(&self) -> &Table {
        &self.found.table
    }

    pub fn logged(&self) -> Logged {
        Logged { table: self.table().clone(), omissible: self.omissible(), is_static: false }
    }

    /// A value that is stored apart from its row is logged only when it changes.
    pub fn omissible(&self) -> Vec<usize> {
        let omits = |leaf: &Leaf| leaf.stores_apart && !leaf.logs_whole_rows && !self.to_widen.contains(&leaf.name);
        let omits = self.layout.leaves.iter().any(omits) || self.layout.is_partitioned;
        let may_be_apart = |&position: &usize| {
            let (column, attribute) = (&self.table().columns[position], &self.layout.attributes[position]);
            let is_short = matches!(column.ty, Type::Decimal { precision: ..=30, .. });
            omits
                && attribute.may_be_large
                && !is_short
                && !column.generated
                && !self.table().primary_key.contains(&column.name)
        };
        (0..self.table().columns.len()).filter(may_be_apart).collect()
    }

    fn formula(&self, position: usize) -> Option<&str> {
        self.layout.attributes[position].formula.as_deref()
    }

    /// The logged columns that a column is made from. One too many does no harm.
    fn inputs_of(&self, position: usize) -> Vec<usize> {
        let Some(formula) = self.formula(position) else { return vec![position] };
        let words: Vec<&str> = formula.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)).collect();
        let is_named =
            |column: &Column| words.contains(&&*column.name) || formula.contains(&Postgres.quote(&column.name));
        let columns = self.table().columns.iter().enumerate();
        columns.filter(|(_, column)| !column.generated && is_named(column)).map(|(position, _)| position).collect()
    }

    /// Returns the settled table, and its columns in the types in which they are gathered.
    pub fn settle(&mut self, wishes: &Wishes) -> (Table, &[Column]) {
        let settled = types::settled(self.table(), wishes);
        let is_key = |column: &Column| settled.primary_key.contains(&column.name);
        self.needed = settled
            .columns
            .iter()
            .enumerate()
            .map(|(position, column)| wishes.needs(position) || is_key(column))
            .collect();
        let is_respelled =
            |column: &Column| !types::has_codec(column) && matches!(column.ty, Type::Json | Type::Decimal { .. });
        let columns = settled.columns.iter().cloned().enumerate();
        self.derived = columns
            .filter(|(position, column)| self.needed[*position] && (column.generated || is_respelled(column)))
            .collect();
        self.gathered.clone_from(&settled.columns);
        for position in self.inputs() {
            self.needed[position] = true;
            if is_respelled(&settled.columns[position]) {
                self.gathered[position].ty = Type::Text;
                // A column that only a formula needs must still end up in its own type.
                if self.derived.iter().all(|(derived, _)| *derived != position) {
                    self.derived.push((position, settled.columns[position].clone()));
                }
            }
        }
        (settled, &self.gathered)
    }

    fn inputs(&self) -> Vec<usize> {
        let inputs = self.derived.iter().flat_map(|(position, _)| self.inputs_of(*position));
        inputs.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Fills in the derived columns by the expressions with which a table is read.
    pub fn derive(&self, link: &Link, changes: &mut ChangedRows) -> Result<()> {
        if self.derived.is_empty() {
            return Ok(());
        }
        let (batch, columns) = (&mut changes.batch, &self.table().columns);
        let (mut arrays, mut typed) =
            (vec![format!("ARRAY(SELECT generate_series(1, {}))", batch.rows)], vec!["n".to_string()]);
        let (mut aliases, inputs) = (typed.clone(), self.inputs());
        for &position in &inputs {
            let speller = Speller::new(&batch.columns[position], &self.gathered[position].ty, Notation::SQL);
            let texts =
                (0..batch.rows).map(|row| speller.to_text(row).map_or("NULL".into(), |text| Postgres.literal(&text)));
            arrays.push(format!("ARRAY[{}]::text[]", texts.collect::<Vec<_>>().join(",")));
            aliases.push(format!("c{position}"));
            // A domain may refuse NULL.
            let (name, declared) = (Postgres.quote(&columns[position].name), columns[position].type_name());
            typed.push(format!("CASE WHEN c{position} IS NOT NULL THEN c{position}::{declared} END AS {name}"));
        }
        typed[0] = "n AS _rowlift_row".into();
        let is_keyed = !self.table().primary_key.is_empty();
        let is_whole = |row: &usize| !is_keyed || changes.kinds[*row] != RowChange::Delete;
        let partial: Vec<String> =
            (0..batch.rows).filter(|row| !is_whole(row)).map(|row| (row + 1).to_string()).collect();
        let expression = |(position, column): &(usize, Column)| {
            let value = self.formula(*position).map_or(Postgres.quote(&column.name), |formula| {
                let (partial, declared) = (partial.join(","), column.type_name());
                format!("(CASE WHEN _rowlift_row <> ALL ('{{{partial}}}'::int[]) THEN ({formula})::{declared} END)")
            });
            decode::plan(column, &value).0
        };
        let answers = link.query(&format!(
            "SELECT {} FROM (SELECT {} FROM unnest({}) AS logged({})) AS typed ORDER BY _rowlift_row",
            self.derived.iter().map(expression).collect::<Vec<_>>().join(", "),
            typed.join(", "),
            arrays.join(", "),
            aliases.join(", "),
        ))?;
        for (index, (position, column)) in self.derived.iter().enumerate() {
            let mut builder = Builder::new(&column.ty, batch.rows);
            for (row, answer) in answers.iter().enumerate() {
                match answer[index].as_ref().map(|text| (text.as_bytes(), cells::push(text.as_bytes(), &mut builder))) {
                    Some((_, Ok(()))) => continue,
                    Some((text, Err(cause))) => batch.misfits.push(Misfit::cell(row, *position, text, cause)),
                    None => {}
                }
                builder.push_null();
            }
            batch.columns[*position] = builder.finish()?;
        }
        Ok(())
    }
}
