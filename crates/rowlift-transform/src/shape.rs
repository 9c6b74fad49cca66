//! `--select`, `--drop` and `--rename`, which need no SQL engine.

use rowlift_core::{Error, Result, Source, names};

use crate::row_wise::RowWise;

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub select: Vec<String>,
    pub drop: Vec<String>,
    /// Each old name with its new one.
    pub rename: Vec<(String, String)>,
}

pub fn unknown_column(name: &str, offered: &[String]) -> Error {
    Error::new(format!("there is no column {name}")).fix(match names::nearest(name, offered) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("the columns are {}", names::listed(offered)),
    })
}

impl Shape {
    pub fn is_empty(&self) -> bool {
        self.select.is_empty() && self.drop.is_empty() && self.rename.is_empty()
    }

    pub fn over(&self, source: Box<dyn Source>) -> Result<Box<dyn Source>> {
        if self.is_empty() { Ok(source) } else { RowWise::open(source, None, self.clone()) }
    }

    /// The positions of the columns that remain, each with its name. `*` in a name stands for any text.
    pub(crate) fn apply(&self, offered: &[String]) -> Result<Vec<(usize, String)>> {
        let find = |flag: &str, name: &String| {
            let exact = names::pair(&[name], offered)[0].map(|position| vec![position]);
            let fitting = || {
                (0..offered.len())
                    .filter(|&position| name.contains('*') && names::fits_pattern(name, &offered[position]))
                    .collect()
            };
            Some(exact.unwrap_or_else(fitting))
                .filter(|found| !found.is_empty())
                .ok_or_else(|| unknown_column(name, offered).at(flag))
        };
        let all = |flag: &str, wanted: &[String]| {
            Ok::<_, Error>(wanted.iter().map(|name| find(flag, name)).collect::<Result<Vec<_>>>()?.concat())
        };
        let chosen = if self.select.is_empty() { (0..offered.len()).collect() } else { all("--select", &self.select)? };
        let (dropped, mut renamed) = (all("--drop", &self.drop)?, offered.to_vec());
        for (old, new) in &self.rename {
            renamed[find("--rename", old)?[0]].clone_from(new);
        }
        let mut kept: Vec<(usize, String)> = Vec::new();
        for position in chosen.into_iter().filter(|position| !dropped.contains(position)) {
            match kept.iter().find(|(_, name)| *name == renamed[position]) {
                Some((other, _)) if *other == position => {}
                Some((_, name)) => {
                    return Err(Error::new(format!("--rename: two columns would be called {name}"))
                        .fix("drop or rename the other"));
                }
                None => kept.push((position, renamed[position].clone())),
            }
        }
        if kept.is_empty() && !offered.is_empty() {
            return Err(Error::new("--drop leaves no column").fix("keep at least one"));
        }
        Ok(kept)
    }
}
