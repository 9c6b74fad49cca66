//! Pairs a source's columns with those of an existing target.

use rowlift_core::{Column, Error, Result, Table, names};

#[derive(Clone, Copy, Debug, Default)]
pub struct Matching {
    pub by_position: bool,
    pub add_columns: bool,
}

impl Matching {
    /// For each of the source's columns, the target's, or nothing for one that will be added.
    pub fn pair<'t>(self, source: &Table, target: &'t Table) -> Result<Vec<Option<&'t Column>>> {
        let pairs: Vec<Option<&Column>> = if self.by_position || source.unnamed || target.unnamed {
            // Columns that the database computes count only if the source has as many columns as the whole table.
            let counts = |column: &&Column| !column.generated || source.columns.len() == target.columns.len();
            let mut offered = target.columns.iter().filter(counts);
            source.columns.iter().map(|_| offered.next()).collect()
        } else {
            let pairs = names::pair(&source.column_names(), &target.column_names());
            pairs.into_iter().map(|pair| Some(&target.columns[pair?])).collect()
        };
        let extra: Vec<&str> = source
            .columns
            .iter()
            .zip(&pairs)
            .filter(|(_, pair)| pair.is_none())
            .map(|(column, _)| column.name.as_str())
            .collect();
        if !extra.is_empty() && !self.add_columns {
            let theirs = names::listed(&target.column_names());
            return Err(Error::new(format!(
                "the target {} has no column for {}",
                target.name.name,
                names::listed(&extra)
            ))
            .fix(format!(
                "its columns are {theirs}; --add-columns adds what is missing, and --by-position ignores names"
            )));
        }
        Ok(pairs)
    }
}
