//! Pairs the columns of the two sides, and settles how each is read.

use rowlift_core::{Column, Error, ErrorKind, Result, Source, Table, Type, Use, Wishes, names};

use super::{Comparison, NEW, OLD, Operand};
use crate::digest::Lens;

const SIDES: [&str; 2] = ["OLD", "NEW"];

pub struct Columns {
    pub tables: [Table; 2],
    /// For each of NEW's columns, OLD's. Only an ignored one may have none.
    pub partners: Vec<Option<usize>>,
    /// For each side, the positions and lenses of the key, and of the other columns that count.
    pub key: [Vec<(usize, Lens)>; 2],
    pub values: [Vec<(usize, Lens)>; 2],
}

/// One side's columns while their types are being chosen.
struct Draft {
    table: Table,
    /// What each would be if nothing were wished. It is absent where the cells have two readings.
    natural: Vec<Option<Type>>,
    wishes: Wishes,
}

impl Comparison<'_> {
    pub(super) fn settle(&self, operands: &mut [Operand; 2]) -> Result<Columns> {
        let tables = [OLD, NEW].map(|side| operands[side].source.table());
        // A column that seems to be missing may come later in the input.
        let may_grow = !self.thorough && tables.iter().any(|table| table.guessed);
        let unless_late = |error: Error| if may_grow { error.with_kind(ErrorKind::Misguess) } else { error };
        let partners = partners(&tables);
        let (key, compared) = self.choose(&tables, &partners).map_err(unless_late)?;

        let [old, new] = tables;
        let mut drafts = [
            self.draft(&mut *operands[OLD].source, old, compared.iter().map(|pair| pair[OLD]))?,
            self.draft(&mut *operands[NEW].source, new, compared.iter().map(|pair| pair[NEW]))?,
        ];
        let spelled = compared.iter().map(|pair| self.reconcile(&mut drafts, *pair)).collect::<Result<Vec<_>>>()?;
        let tables =
            [operands[OLD].source.settle(&drafts[OLD].wishes)?, operands[NEW].source.settle(&drafts[NEW].wishes)?];

        let mut columns = Columns { tables, partners, key: Default::default(), values: Default::default() };
        for (index, (pair, spelled)) in compared.iter().zip(spelled).enumerate() {
            let column = |side: usize| (&columns.tables[side].columns[pair[side]].ty, columns.tables[side].guessed);
            let lenses = Lens::pair([column(OLD), column(NEW)], spelled.as_ref());
            let lists = if index < key { &mut columns.key } else { &mut columns.values };
            lenses.into_iter().enumerate().for_each(|(side, lens)| lists[side].push((pair[side], lens)));
        }
        Ok(columns)
    }

    /// The positions in both sides of each column that is compared, and how many at their start form the key.
    fn choose(&self, tables: &[Table; 2], partners: &[Option<usize>]) -> Result<(usize, Vec<[usize; 2]>)> {
        let offered = tables.each_ref().map(Table::column_names);
        let unknown = |flag: &str, name: &str| {
            Error::new(format!("{flag}: there is no column {name}"))
                .fix(format!("the columns are {}", names::listed(&offered[NEW])))
        };
        let find = |side: usize, name: &String| names::pair(&[name], &offered[side])[0];
        let mut ignored = [Vec::new(), Vec::new()];
        for name in self.ignore {
            let found = [OLD, NEW].map(|side| find(side, name).inspect(|&position| ignored[side].push(position)));
            found[OLD].or(found[NEW]).ok_or_else(|| unknown("--ignore", name))?;
        }
        let mut pairs: Vec<[usize; 2]> =
            partners.iter().zip(0..).filter_map(|(old, new)| Some([(*old)?, new])).collect();
        for side in [OLD, NEW] {
            let is_alone = |position: &usize| {
                !ignored[side].contains(position) && pairs.iter().all(|pair| pair[side] != *position)
            };
            let alone: Vec<&str> = (0..offered[side].len()).filter(is_alone).map(|at| &*offered[side][at]).collect();
            if !alone.is_empty() {
                let noun = if alone.len() == 1 { "column" } else { "columns" };
                return Err(Error::new(format!("only {} has the {noun} {}", SIDES[side], names::listed(&alone)))
                    .fix(format!("compare the others with --ignore {}", alone.join(","))));
            }
        }
        let is_ignored = |pair: &[usize; 2]| [OLD, NEW].into_iter().any(|side| ignored[side].contains(&pair[side]));
        let pair_of =
            |side: usize, name: &String| pairs.iter().copied().find(|pair| Some(pair[side]) == find(side, name));
        let named = |name| pair_of(NEW, name).or_else(|| pair_of(OLD, name)).ok_or_else(|| unknown("--key", name));
        let mut key = self.key.iter().map(named).collect::<Result<Vec<_>>>()?;
        if let Some(pair) = key.iter().find(|pair| is_ignored(pair)) {
            return Err(Error::new(format!("{} is part of the key, so it never differs", offered[NEW][pair[NEW]]))
                .fix("leave it out of --ignore"));
        }
        for side in [NEW, OLD] {
            let usable = |name| pair_of(side, name).filter(|pair| !is_ignored(pair));
            if key.is_empty() {
                key = tables[side].primary_key.iter().map(usable).collect::<Option<_>>().unwrap_or_default();
            }
        }
        pairs.retain(|pair| !is_ignored(pair) && !key.contains(pair));
        Ok((key.len(), [key, pairs].concat()))
    }

    fn draft(&self, source: &mut dyn Source, table: Table, compared: impl Iterator<Item = usize>) -> Result<Draft> {
        let mut wishes = Wishes { columns: (self.stated)(&table), ..Wishes::default() };
        if !table.guessed {
            let natural = source.settle(&wishes)?.columns.into_iter().map(|column| Some(column.ty)).collect();
            return Ok(Draft { table, natural, wishes });
        }
        let unused = vec![Use::Nothing; table.columns.len()];
        wishes.uses = unused.clone();
        compared.for_each(|position| wishes.uses[position] = Use::AsWished);
        let natural = match source.settle(&wishes) {
            Ok(settled) => settled.columns.into_iter().map(|column| Some(column.ty)).collect(),
            Err(error) if error.kind() == ErrorKind::Misguess => return Err(error),
            Err(_) => {
                let alone = |position: usize| {
                    let mut wishes = Wishes { uses: unused.clone(), ..wishes.clone() };
                    wishes.uses[position] = Use::AsWished;
                    source.settle(&wishes).ok().map(|mut settled| settled.columns.swap_remove(position).ty)
                };
                (0..table.columns.len()).map(alone).collect()
            }
        };
        Ok(Draft { table, natural, wishes })
    }

    /// Keeps a guess from making like cells differ. Returns the type that two columns of text may spell.
    fn reconcile(&self, drafts: &mut [Draft; 2], pair: [usize; 2]) -> Result<Option<Type>> {
        if let Some(stated) = drafts[NEW].wishes.column(pair[NEW]) {
            return Ok(Some(stated.ty.clone()));
        }
        let natural = [OLD, NEW].map(|side| drafts[side].natural[pair[side]].clone());
        let guessed = [OLD, NEW].map(|side| drafts[side].table.guessed);
        let mut wish = |side: usize, ty: Type| drafts[side].wishes.columns[pair[side]] = Some(Column::new("", ty));
        if guessed == [true, true] {
            let is_text = |ty: &Option<Type>| ty.as_ref().is_none_or(|ty| *ty == Type::Text);
            if !natural.iter().any(is_text) || natural.iter().all(|ty| *ty == Some(Type::Text)) {
                return Ok(None);
            }
            // Whether both are text, and so compare by bytes, takes a look at every cell.
            if !self.thorough {
                return Err(Error::of(ErrorKind::Misguess, "the sides' types differ"));
            }
            [OLD, NEW].into_iter().for_each(|side| wish(side, Type::Text));
            return Ok(natural.into_iter().flatten().find(|ty| *ty != Type::Text));
        }
        for (side, other) in [(OLD, NEW), (NEW, OLD)].into_iter().filter(|(side, _)| guessed[*side]) {
            match &natural[other] {
                // A database that lacks such times keeps them as text, in a spelling of its own.
                Some(Type::Text) if natural[side].as_ref().is_some_and(Type::has_nanoseconds) => {}
                Some(Type::Text | Type::Json | Type::Uuid) => wish(side, Type::Text),
                Some(Type::Binary) => wish(side, Type::Binary),
                _ => {}
            }
        }
        Ok(None)
    }
}

fn partners([old, new]: &[Table; 2]) -> Vec<Option<usize>> {
    if old.unnamed || new.unnamed {
        return (0..new.columns.len()).map(|position| (position < old.columns.len()).then_some(position)).collect();
    }
    names::pair(&new.column_names(), &old.column_names())
}
