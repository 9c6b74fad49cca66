//! Finds the columns that the flags of a keyed mode name.

use rowlift_core::{Error, Keying, Mode, Result, Table, VERSION_COLUMNS, names};

use crate::Flow;

/// What the user said, in the names of the source or of the target.
#[derive(Clone, Debug, Default)]
pub struct KeyFlags {
    pub key: Vec<String>,
    pub ignore: Vec<String>,
    /// The only columns that make a new version. The others are overwritten.
    pub track: Vec<String>,
    pub overwrite: Vec<String>,
    pub valid_from: Option<String>,
}

/// The table's own spelling of the columns that a flag names.
pub fn columns_of(table: &Table, flag: &str, wanted: &[String]) -> Result<Vec<String>> {
    let offered = table.column_names();
    let found = |(name, pair): (&String, Option<usize>)| {
        pair.map(|position| offered[position].clone()).ok_or_else(|| {
            Error::new(format!("{flag}: the source has no column {name}"))
                .fix(format!("its columns are {}", names::listed(&offered)))
        })
    };
    wanted.iter().zip(names::pair(wanted, &offered)).map(found).collect()
}

/// The key of a target's rows, if it has one.
pub fn of_target(existing: Option<&Table>, mode: Mode) -> Vec<String> {
    let mut key = existing.map(|existing| existing.primary_key.clone()).unwrap_or_default();
    key.retain(|name| mode != Mode::History || names::loose(name) != VERSION_COLUMNS[0]);
    key
}

/// Refuses a target in which a keyed mode would overwrite rows that are not the source's.
pub fn check_target(flow: &Flow, table: &Table, existing: Option<&Table>) -> Result<()> {
    let Some(existing) = existing.filter(|_| flow.mode.is_keyed()) else { return Ok(()) };
    let has = |names: &[String], name: &str| names.iter().any(|own| names::loose(own) == names::loose(name));
    let (ours, theirs) = (table.column_names(), existing.column_names());
    if flow.mode != Mode::History && VERSION_COLUMNS.iter().all(|name| has(&theirs, name) && !has(&ours, name)) {
        return Err(Error::new(format!(
            "{} is a history table, and --mode {} would overwrite its versions",
            existing.name,
            flow.mode.name()
        ))
        .fix("use --mode history"));
    }
    let (key, origin) = (of_target(Some(existing), flow.mode), flow.reading.files.filename_column.as_deref());
    let origin = origin.unwrap_or("feed");
    let is_covered = !table.primary_key.is_empty() && table.primary_key.iter().all(|name| has(&key, name));
    let is_narrower = !key.is_empty() && !is_covered && has(&ours, origin) && !has(&key, origin);
    if flow.keys.key.is_empty() && flow.reads_feeds() && is_narrower {
        let key = key.join(",");
        return Err(Error::new(format!(
            "the key of {} is {key}, without {origin}, so one feed's items would overwrite another's",
            existing.name
        ))
        .fix(format!(
            "load the feeds into a new table, or put {origin} into this one's primary key; if items with the same \
             {key} are the same item, say --key {key}"
        )));
    }
    Ok(())
}

impl KeyFlags {
    /// Each flag that is set, in a spelling that stays the same in later versions.
    pub(crate) fn stated(&self) -> Vec<String> {
        let all = [
            ("key", &self.key[..]),
            ("ignore", &self.ignore),
            ("track", &self.track),
            ("overwrite", &self.overwrite),
            ("valid-from", self.valid_from.as_slice()),
        ];
        all.iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(flag, names)| format!("{flag} {}", names.join(",").to_lowercase()))
            .collect()
    }

    /// `table` is the source's under the target's names.
    pub(crate) fn resolve(&self, mode: Mode, table: &Table, existing: Option<&Table>) -> Result<Keying> {
        let theirs = of_target(existing, mode);
        let key = match () {
            _ if !self.key.is_empty() => columns_of(table, "--key", &self.key)?,
            _ if !theirs.is_empty() => columns_of(table, "the target's primary key", &theirs)
                .map_err(|error| Error::new(error.message()).fix("name the columns that identify a row with --key"))?,
            _ if !table.primary_key.is_empty() => table.primary_key.clone(),
            _ => {
                return Err(Error::new("this mode needs a key, and neither side has a primary key")
                    .fix(format!("name it with --key; the columns are {}", names::listed(&table.column_names()))));
            }
        };
        let (ignored, tracked) =
            (columns_of(table, "--ignore", &self.ignore)?, columns_of(table, "--track", &self.track)?);
        let mut overwritten = columns_of(table, "--overwrite", &self.overwrite)?;
        let time = columns_of(table, "--valid-from", self.valid_from.as_slice())?.pop();
        if let Some(name) = ignored.iter().chain(&tracked).chain(&overwritten).find(|name| key.contains(name)) {
            return Err(Error::new(format!("{name} is part of the key, so it never differs"))
                .fix("leave it out of the other flags"));
        }
        let has_date =
            |name: &&String| table.position(name).is_some_and(|position| table.columns[position].ty.has_date());
        if let Some(name) = time.iter().find(|name| !has_date(name)) {
            return Err(Error::new(format!("--valid-from: {name} holds no times"))
                .fix(format!("add --type {name}=timestamptz")));
        }
        if !tracked.is_empty() {
            let named = [key.clone(), ignored.clone(), tracked, Vec::from_iter(time.clone())].concat();
            overwritten = table.column_names().into_iter().filter(|name| !named.contains(name)).collect();
        }
        let is_unique = !table.primary_key.is_empty() && table.primary_key.iter().all(|name| key.contains(name));
        Ok(Keying { key, ignored, overwritten, time, is_unique: is_unique && !table.key_may_repeat, takes_null: false })
    }
}
