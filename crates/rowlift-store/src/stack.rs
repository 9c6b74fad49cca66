//! Runs from the oldest to the newest, merged so that they stay few. Those in files come before those in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use rowlift_core::{Error, ErrorKind, Result, interrupt};

use crate::cursor::Runs;
use crate::folder::Folder;
use crate::run::Run;
use crate::writer::Writer;

/// With more files than this, writing waits for their merging.
const MOST_FILES: usize = 24;

#[derive(Default)]
pub struct Stack {
    runs: Vec<Arc<Run>>,
    merging: Option<Merging>,
}

/// Files are merged on a thread of their own, so that no change waits for all the state to be rewritten.
struct Merging {
    runs: std::ops::Range<usize>,
    thread: JoinHandle<Result<Option<Run>>>,
    is_abandoned: Arc<AtomicBool>,
}

/// The first of the runs that are due to become one: the oldest that the newer ones together outweigh.
fn due(runs: &[Arc<Run>], starts_stack: bool) -> Option<usize> {
    const SMALL: u64 = 1 << 18;
    let mut newer: u64 = runs.iter().map(|run| run.size()).sum();
    (0..runs.len()).find(|&index| {
        let size = runs[index].size();
        newer -= size;
        // Merging into the oldest is what frees the room of removed entries.
        newer >= if size < SMALL || (starts_stack && index == 0) { size } else { size * 5 / 2 }
    })
}

fn merge(runs: &[Arc<Run>], folder: Option<&Folder>, is_abandoned: &AtomicBool) -> Result<Option<Run>> {
    let (all, is_map) = (Runs::new(runs, &[]), runs.iter().any(|run| run.outline.filter.length > 0));
    let filtered_keys = if is_map { all.entries() as usize } else { 0 };
    let mut writer = match folder {
        Some(folder) => Writer::in_file(folder, filtered_keys)?,
        None => Writer::in_memory(runs.iter().map(|run| run.held()).sum(), filtered_keys),
    };
    let mut cursor = all.scan()?;
    while let Some(entry) = cursor.entry() {
        if is_abandoned.load(Relaxed) {
            return Err(Error::of(ErrorKind::Abandoned, "the state was closed"));
        }
        writer.push(entry.key, entry.old, entry.value)?;
        cursor.step()?;
    }
    writer.finish()
}

impl Stack {
    pub fn runs(&self) -> &[Arc<Run>] {
        &self.runs
    }

    pub fn held(&self) -> usize {
        self.runs.iter().map(|run| run.held()).sum()
    }

    fn files(&self) -> usize {
        self.runs.partition_point(|run| run.file().is_some())
    }

    fn merge_from(&mut self, first: usize, folder: Option<&Folder>) -> Result<()> {
        let merged = merge(&self.runs[first..], folder, &false.into())?;
        self.runs.splice(first.., merged.map(Arc::new));
        Ok(())
    }

    pub fn push(&mut self, run: Arc<Run>) -> Result<()> {
        self.runs.push(run);
        let files = self.files();
        due(&self.runs[files..], false).map_or(Ok(()), |first| self.merge_from(files + first, None))
    }

    /// Moves what is in memory to a file.
    pub fn spill(&mut self, folder: &Arc<Folder>) -> Result<()> {
        self.merge_from(self.files(), Some(folder))?;
        if self.files() > MOST_FILES { self.tidy(folder).map(drop) } else { Ok(()) }
    }

    /// Waits for the merge of files that is running, and tells whether there is one.
    pub fn wait(&self) -> Result<bool> {
        while self.merging.as_ref().is_some_and(|merging| !merging.thread.is_finished()) {
            interrupt::check()?;
            std::thread::sleep(interrupt::POLL / 20);
        }
        Ok(self.merging.is_some())
    }

    /// Takes in a merge of files that has ended, and starts one that is due. It tells whether the runs have changed.
    pub fn tidy(&mut self, folder: &Arc<Folder>) -> Result<bool> {
        if self.files() > MOST_FILES {
            self.wait()?;
        }
        let ended = self.merging.take_if(|merging| merging.thread.is_finished());
        let has_changed = ended.is_some();
        if let Some(Merging { runs, thread, .. }) = ended {
            let merged = thread.join().map_err(|_| Error::new("the thread that merges the state crashed"))??;
            self.runs.splice(runs, merged.map(Arc::new));
        }
        let files = self.files();
        if let Some(first) = due(&self.runs[..files], true).filter(|_| self.merging.is_none()) {
            let (runs, folder, is_abandoned) = (self.runs[first..files].to_vec(), folder.clone(), Arc::default());
            let flag = Arc::clone(&is_abandoned);
            let thread = std::thread::spawn(move || {
                let merged = merge(&runs, Some(&folder), &flag)?;
                // The commit that lists it then has nothing to wait for.
                merged.iter().filter_map(Run::file).try_for_each(|file| file.sync())?;
                Ok(merged)
            });
            self.merging = Some(Merging { runs: first..files, thread, is_abandoned });
        }
        Ok(has_changed)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if let Some(Merging { thread, is_abandoned, .. }) = self.merging.take() {
            is_abandoned.store(true, Relaxed);
            thread.join().ok();
        }
    }
}
