//! `--skip-loaded`: reads only the files that the flow has not loaded before.

use std::collections::{HashMap, HashSet};

use rowlift_core::{Chunk, Chunks, Error, Part, Result, Source, Table, Version, Wishes, stable_hash};

pub struct NewFiles {
    source: Box<dyn Source>,
    parts: Vec<Part>,
}

/// A file's item is named by a hash of its path, and holds its size, its time of change and the path.
pub type Item = (String, String);

impl NewFiles {
    /// With `reloads`, a file that has changed is new. Otherwise its old rows would be there twice.
    pub fn over(
        source: Box<dyn Source>,
        loaded: &HashMap<String, String>,
        reloads: bool,
    ) -> Result<(Box<dyn Source>, Vec<Item>)> {
        let (mut parts, mut items, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for part in source.parts()? {
            let Some(Version { tag, .. }) = source.version(&part)?.filter(|_| !part.object.is_empty()) else {
                return Err(Error::new("--skip-loaded needs files as the source").fix("for a table use --cursor"));
            };
            let is_remote = rowlift_files::Address::is_meant_by(&part.object);
            let path =
                if is_remote { part.object.clone() } else { std::path::absolute(&part.object)?.display().to_string() };
            let (name, state) = (format!("{:016x}", stable_hash(&path)), format!("{tag} {path}"));
            match loaded.get(&name) {
                Some(before) if *before == state => continue,
                Some(_) if !reloads => {
                    return Err(Error::new(format!("{} has changed since it was loaded", part.object))
                        .fix("move it out of the source, or give it a new name to append it again; a mode that goes by key takes it as it is"));
                }
                _ => items.extend(seen.insert(name.clone()).then_some((name, state))),
            }
            parts.push(part);
        }
        Ok((Box::new(Self { source, parts }), items))
    }
}

impl Source for NewFiles {
    fn table(&self) -> Table {
        self.source.table()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.source.settle(wishes)
    }

    fn survey(&mut self) -> Result<()> {
        self.source.survey()
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(self.parts.clone())
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        self.source.open(part)
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        self.source.version(part)
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        None
    }
}
