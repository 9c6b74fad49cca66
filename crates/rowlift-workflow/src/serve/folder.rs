//! Notices new, changed and removed workflow files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rowlift_core::{At, Result, interrupt};

use super::Server;
use super::served::Served;
use crate::inputs::{Files, stamp};
use crate::{Entry, Workflow};

const SCAN_EVERY: Duration = Duration::from_millis(1900);
/// What a file lacks, such as a connection, may come without a change to it.
const RECHECK_EVERY: Duration = Duration::from_secs(30);

pub struct Folder {
    path: PathBuf,
    scanned: Instant,
    /// The last scan, if there has been one.
    seen: Option<Files>,
    loaded: BTreeMap<PathBuf, Loaded>,
}

struct Loaded {
    name: String,
    stamp: String,
    failed: Option<Instant>,
}

fn is_workflow(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.ends_with(".yaml") || name.ends_with(".yml")) && !name.starts_with('.') && name != "connections.yaml"
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let path = path.read_dir().and_then(|_| path.canonicalize()).at(path.display())?;
        Ok(Self { path, scanned: Instant::now(), seen: None, loaded: BTreeMap::new() })
    }

    pub fn key(&self) -> String {
        self.path.display().to_string()
    }

    pub fn reload_if_due(&mut self, server: &Server) {
        let is_settling = self.seen.iter().flatten().any(|(path, stamp)| !self.has_loaded(path, stamp));
        if is_settling || self.scanned.elapsed() >= SCAN_EVERY {
            self.reload(server);
        }
    }

    fn has_loaded(&self, path: &Path, stamp: &str) -> bool {
        self.loaded.get(path).is_some_and(|loaded| loaded.stamp == stamp)
    }

    /// A change counts once two scans agree on it, since an editor may be half-way.
    pub fn reload(&mut self, server: &Server) {
        self.scanned = Instant::now();
        // A folder that cannot be read for a while has not been emptied.
        let Ok(entries) = self.path.read_dir() else { return };
        let paths = entries.flatten().map(|entry| entry.path()).filter(|path| is_workflow(path));
        let now: Files = paths.map(|path| (stamp(&path), path)).map(|(stamp, path)| (path, stamp)).collect();
        let before = self.seen.take().unwrap_or_else(|| now.clone());
        for (_, gone) in self.loaded.extract_if(.., |path, _| !now.contains_key(path) && !before.contains_key(path)) {
            server.workflows.lock().get_mut(&gone.name).map(Served::remove);
            (server.runner.log)(Entry::new("workflow_removed", "its file has gone").of(&gone.name));
        }
        for (path, stamp) in now.iter().filter(|(path, stamp)| before.get(*path) == Some(stamp)) {
            let failed = self.loaded.get(path).and_then(|loaded| loaded.failed);
            let is_due = !self.has_loaded(path, stamp) || failed.is_some_and(|since| since.elapsed() > RECHECK_EVERY);
            if is_due && !interrupt::requested() {
                self.load(path, stamp, server);
            }
        }
        self.seen = Some(now);
    }

    fn load(&mut self, path: &Path, stamp: &str, server: &Server) {
        let name = self.loaded.get(path).map(|loaded| loaded.name.clone()).unwrap_or_else(|| {
            let stem = crate::file::name_of(path);
            let is_taken = self.loaded.values().any(|other| other.name == stem);
            if is_taken { path.file_name().unwrap_or_default().display().to_string() } else { stem }
        });
        let commands = &server.runner.commands;
        let workflow = Workflow::load(path, commands).and_then(|workflow| workflow.check(commands).map(|()| workflow));
        let failed = workflow.is_err().then(Instant::now);
        let mut workflows = server.workflows.lock();
        let served = workflows.entry(name.clone()).or_insert_with(|| Served::new(&name, path));
        served.replace(workflow, &server.runner);
        self.loaded.insert(path.into(), Loaded { name, stamp: stamp.into(), failed });
    }
}
