//! What a flow is known by.

use std::path::PathBuf;

use rowlift_core::{Result, folders, stable_hash};

use crate::{Endpoint, Flow};

#[derive(Clone)]
pub struct Identity {
    /// Its key among the target's flows.
    pub id: String,
    pub name: String,
    pub source: String,
    pub target: String,
    /// What it is called in its sources, which other targets' flows of the same name may share.
    pub log: String,
    /// Its local state, if it is followed.
    pub folder: PathBuf,
}

pub fn log_id(id: &str, target: &str) -> String {
    format!("{:016x}", stable_hash(format!("{id}\n{target}")))
}

/// A flow has a log in each database that it follows.
pub fn nth_log_id(first: &str, number: usize) -> String {
    if number == 0 { first.into() } else { log_id(first, &number.to_string()) }
}

impl Identity {
    pub fn of(flow: &Flow) -> Result<Identity> {
        let (tracking, hash) = (&flow.tracking, |text: String| format!("{:016x}", stable_hash(text)));
        let query = flow.reading.query.iter().chain(&flow.reading.values).cloned();
        let source = flow.reading.sources.iter().map(Endpoint::identity).chain(query).collect::<Vec<_>>().join(" ");
        let target = flow.target.identity();
        // Files are known by their own paths, however a glob or the shell lists them.
        let is_by_files = tracking.skips_loaded && tracking.cursor.is_none() && !flow.target.is_standard_stream();
        let id = hash(tracking.name.clone().unwrap_or(if is_by_files {
            target.clone()
        } else {
            format!("{source}\n{target}")
        }));
        let log = log_id(&id, &target);
        let folder = match tracking.follow.as_ref().map(|follow| &follow.state) {
            Some(Some(stated)) => std::path::absolute(stated)?.join(&log),
            Some(None) => folders::state()?.join("live").join(&log),
            None => PathBuf::new(),
        };
        Ok(Identity { name: tracking.name.clone().unwrap_or(id[..8].into()), id, source, target, log, folder })
    }

    pub fn lease(&self) -> u64 {
        stable_hash(&self.log)
    }
}
