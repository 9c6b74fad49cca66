//! The file of saved connections and queries.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rowlift_core::{At, Error, Result, folders};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Connection, address, is_name};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Saved {
    version: u32,
    pub connections: BTreeMap<String, Entry>,
}

impl Default for Saved {
    fn default() -> Self {
        Self { version: VERSION, connections: BTreeMap::new() }
    }
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Entry {
    /// `url`, and the options beside it.
    #[serde(flatten)]
    pub settings: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queries: BTreeMap<String, String>,
}

/// Each setting is read as text, so that the password `007` stays that.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entry::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Entry;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a connection")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Entry, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                "queries" | "query" => self.queries = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => self.settings.extend(map.next_value::<Option<String>>()?.map(|value| (name, value))),
            }
        }
        Ok(self)
    }
}

impl Entry {
    pub fn connection(&self, name: &str) -> Result<Connection> {
        let setting = |(name, value): (&String, &String)| Ok((name.clone(), from_environment(value).at(name)?));
        let mut options: BTreeMap<String, String> = self.settings.iter().map(setting).collect::<Result<_>>()?;
        let url = options.remove("url").ok_or_else(|| Error::new("it has no url").fix("add one"))?;
        Ok(Connection { name: Some(name.into()), queries: self.queries.clone(), ..address::require(&url, options)? })
    }

    /// The environment variables that its settings name.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.settings.values().filter_map(|value| variable_in(value))
    }

    /// Sets the URL, which must hold in any folder.
    pub fn set_url(&mut self, url: &str) -> Result<()> {
        let file = if url.starts_with("${") { None } else { Some(address::require(url, BTreeMap::new())?) };
        let file =
            file.filter(|connection| connection.is_embedded).map(|connection| std::path::absolute(connection.address));
        self.settings
            .insert("url".into(), file.transpose()?.map_or(url.into(), |path| format!("sqlite:{}", path.display())));
        Ok(())
    }
}

/// A value that is wholly `${NAME}` stands for that variable.
fn variable_in(value: &str) -> Option<&str> {
    value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(|name| is_name(name))
}

fn from_environment(value: &str) -> Result<String> {
    match variable_in(value) {
        Some(name) => {
            std::env::var(name).map_err(|_| Error::new(format!("the variable {name} is not set")).fix("set it"))
        }
        None => Ok(value.into()),
    }
}

/// The parser's own message is not shown, since it quotes the line, which may hold a password.
pub fn read_yaml<T: DeserializeOwned>(path: &Path, text: &str, shape: &str) -> Result<T> {
    serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let line = error.location().map(|place| format!(", line {}", place.line())).unwrap_or_default();
        Error::new(format!("{}{line}: this is not YAML of the expected shape", path.display())).fix(shape)
    })
}

impl Saved {
    pub fn path() -> Result<PathBuf> {
        std::env::var_os("ROWLIFT_CONFIG")
            .map_or_else(|| Ok(folders::config()?.join("connections.yaml")), |path| Ok(path.into()))
    }

    pub fn read() -> Result<Saved> {
        let Ok(path) = Self::path() else { return Ok(Saved::default()) };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Saved::default()),
            text => text.at(path.display())?,
        };
        let shape = "under `connections:`, each name has a `url:`, and may have options and `queries:`";
        let saved = read_yaml::<Option<Saved>>(&path, &text, shape)?.unwrap_or_default();
        if saved.version > VERSION {
            return Err(Error::new("a later version of Rowlift wrote it").at(path.display()).fix("upgrade Rowlift"));
        }
        Ok(saved)
    }

    /// Reads, changes and replaces the file, which only its owner may read. Others who do the same wait.
    pub fn change<T>(change: impl FnOnce(&mut Saved) -> Result<T>) -> Result<T> {
        let path = std::path::absolute(Self::path()?)?;
        // A link into the user's other settings stays a link.
        let path = path.canonicalize().unwrap_or(path);
        let folder = path.parent().unwrap_or(Path::new("."));
        let lock = std::fs::create_dir_all(folder)
            .and_then(|()| File::create(path.with_extension("lock")))
            .at(folder.display())?;
        lock.lock()?;
        let mut saved = Self::read()?;
        let outcome = change(&mut saved)?;
        if let Some(name) = saved.connections.keys().find(|name| !is_name(name)) {
            let shown = name.split([':', '=']).next().unwrap_or_default();
            return Err(
                Error::new(format!("{shown:?} cannot be a connection's name")).fix("use letters, digits, _ and -")
            );
        }
        let text =
            serde_saphyr::to_string(&saved).map_err(|_| Error::new("the connections cannot be written as YAML"))?;
        let mut draft = tempfile::NamedTempFile::new_in(folder).at(folder.display())?;
        draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_all()).at(folder.display())?;
        draft.persist(&path).map_err(|error| error.error).at(path.display())?;
        Ok(outcome)
    }
}
