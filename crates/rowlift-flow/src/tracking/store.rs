//! Where a target keeps its flows' positions: in a table of its own, or for files in a hidden file beside them.

use std::io::Write;
use std::path::{Path, PathBuf};

use rowlift_core::{At, Error, ErrorKind, Position, Result, Version, failpoint};
use rowlift_databases::StoredProgress;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Endpoint;

/// Of all that this module and its neighbours store.
pub const VERSION: u32 = 1;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_str(text) {
        Ok(Versioned { version }) if version > VERSION => {
            Err(Error::new("a later version of Rowlift wrote it").fix("upgrade Rowlift"))
        }
        _ => serde_json::from_str(text)
            .map_err(|error| Error::new(format!("it is damaged: {error}")).fix("forget the flow with `rowlift reset`")),
    }
}

pub fn replace_file(path: &Path, content: &impl Serialize) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(content)?).and_then(|()| draft.as_file().sync_data())?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    };
    write().at(path.display())
}

pub enum Store {
    Table(StoredProgress),
    File(Sidecar),
}

impl Store {
    pub fn open(target: &Endpoint, to_change: bool) -> Result<Store> {
        match target {
            Endpoint::Database { connection, table, .. } => {
                StoredProgress::open(connection, table.as_ref(), to_change).map(Store::Table)
            }
            Endpoint::Files(_) if target.is_standard_stream() || target.has_wildcard() => {
                Err(Error::new("a position cannot be kept with this target")
                    .fix("write to a table, one file or a folder"))
            }
            Endpoint::Files(location) => Store::beside(&location.path),
        }
    }

    pub fn beside(path: &Path) -> Result<Store> {
        Sidecar::open(path).map(Store::File)
    }

    /// What stands in for a target that has no one place for a position: a stream, or many files.
    pub fn local_path(folder: &Path) -> PathBuf {
        folder.join("target")
    }

    pub fn local(folder: &Path) -> Result<Store> {
        Sidecar::open(&Self::local_path(folder)).map(|sidecar| Store::File(Sidecar { is_local: true, ..sidecar }))
    }

    /// Every flow's position, or one flow's.
    pub fn read(&mut self, flow: Option<&str>) -> Result<Vec<Position>> {
        match self {
            Store::Table(stored) => stored.read(flow),
            Store::File(sidecar) => Ok(sidecar
                .content
                .flows
                .iter()
                .filter(|position| flow.is_none_or(|flow| position.flow == flow))
                .cloned()
                .collect()),
        }
    }

    /// For each of the target's tables, whether it is there and has rows.
    pub fn hold_rows(&mut self, tables: &[String]) -> Result<Vec<bool>> {
        match self {
            Store::Table(stored) => stored.hold_rows(tables),
            Store::File(sidecar) => Ok(vec![sidecar.is_local || !sidecar.stamp().is_empty(); tables.len()]),
        }
    }

    pub fn forget(&mut self, flow: &str) -> Result<()> {
        match self {
            Store::Table(stored) => stored.forget(flow),
            Store::File(sidecar) => {
                sidecar.content.flows.retain(|position| position.flow != flow);
                if sidecar.content.flows.is_empty() {
                    std::fs::remove_file(&sidecar.path).or(Ok(()))
                } else {
                    replace_file(&sidecar.path, &sidecar.content)
                }
            }
        }
    }
}

/// Two files cannot change at once. So a position is first noted as pending, with a stamp of the target as it is.
/// After a kill, it counts if the target has changed since.
pub struct Sidecar {
    path: PathBuf,
    target: PathBuf,
    content: Content,
    is_local: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    version: u32,
    flows: Vec<Position>,
    pending: Option<(String, Position)>,
}

impl Sidecar {
    fn open(target: &Path) -> Result<Self> {
        let target: PathBuf = std::path::absolute(target)?.components().collect();
        let path =
            target.with_file_name(format!(".{}.rowlift-progress", target.file_name().unwrap_or_default().display()));
        let content = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Content { version: VERSION, ..Content::default() }
            }
            text => text.map_err(Error::from).and_then(|text| parse(&text)).at(path.display())?,
        };
        let mut sidecar = Self { path, target, content, is_local: false };
        if let Some((_, position)) = sidecar.content.pending.take().filter(|(before, _)| *before != sidecar.stamp()) {
            sidecar.take(position);
        }
        Ok(sidecar)
    }

    fn stamp(&self) -> String {
        Version::of_files(&[&if self.target.is_dir() {
            self.target.join(rowlift_files::MANIFEST)
        } else {
            self.target.clone()
        }])
        .tag
    }

    fn take(&mut self, mut position: Position) {
        for earlier in self.content.flows.extract_if(.., |earlier| earlier.flow == position.flow) {
            let renewed: std::collections::HashSet<String> =
                position.items.iter().map(|(name, _)| name.clone()).collect();
            position.items.extend(earlier.items.into_iter().filter(|(name, _)| !renewed.contains(name)));
        }
        self.content.flows.push(position);
    }

    /// Stores the position if and only if `publish` changes the target or succeeds.
    pub fn around(target: &Path, position: Position, publish: impl FnOnce() -> Result<()>) -> Result<()> {
        let path = Self::open(target)?.path.with_extension("rowlift-lock");
        let lock = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::File::create(&path))
            .at(path.display())?;
        lock.lock()?;
        let mut sidecar = Self::open(target)?;
        if sidecar.content.flows.iter().find(|stored| stored.flow == position.flow).map_or(0, |stored| stored.epoch) + 1
            != position.epoch
        {
            return Err(Error::of(ErrorKind::Raced, "another run of this flow has stored its position meanwhile"));
        }
        sidecar.content.pending = Some((sidecar.stamp(), position.clone()));
        replace_file(&sidecar.path, &sidecar.content)?;
        failpoint::reach("before-publish");
        publish()?;
        failpoint::reach("after-publish");
        sidecar.content.pending = None;
        sidecar.take(position);
        replace_file(&sidecar.path, &sidecar.content)
    }
}
