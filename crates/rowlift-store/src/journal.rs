//! The list of the old runs, in a file that only grows. A run that is in memory stands in it whole.
//!
//! A commit appends its runs and syncs once. When runs have moved to files, or the journal is long, another takes its
//! place. Each run is nine numbers: its tree, its outline, its file's number plus one or else zero, and the count of
//! the bytes that follow.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use rowlift_core::{At, Result};

use crate::Tree;
use crate::block::{put_number, take_number};
use crate::folder::{Folder, RunFile, damaged, reading};
use crate::run::{Home, Outline, Run, Span};

/// Names a commit by the start of a journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub journal: u64,
    pub length: u64,
    pub checksum: u32,
}

pub struct Journal {
    folder: Arc<Folder>,
    /// Absent when the next commit must start another.
    file: Option<File>,
    mark: Mark,
    pending: Vec<(Tree, Arc<Run>)>,
    /// The bytes that may still be added.
    room: usize,
    memory: usize,
    /// The files that the last commit needs, and those that only earlier ones do.
    listed: Vec<u64>,
    obsolete: Vec<u64>,
}

impl Journal {
    pub fn new(folder: Arc<Folder>, memory: usize) -> Journal {
        let (pending, listed, obsolete) = Default::default();
        Journal { folder, file: None, mark: Mark::default(), pending, room: 0, memory, listed, obsolete }
    }

    /// The runs at a mark, each tree's from the oldest on. All that is later is removed.
    pub fn replay(&mut self, mark: Mark) -> Result<Vec<(Tree, Arc<Run>)>> {
        let path = self.folder.path_of(mark.journal);
        let (file, mut bytes) = (reading(File::options().read(true).append(true).open(&path), &path)?, Vec::new());
        reading((&file).take(mark.length).read_to_end(&mut bytes), &path)?;
        if (bytes.len() as u64, crc32fast::hash(&bytes)) != (mark.length, mark.checksum) {
            return Err(damaged(&path));
        }
        let (mut runs, mut at) = (Vec::new(), 0);
        self.listed = vec![mark.journal];
        while at < bytes.len() {
            let [tree, offset, length, depth, entries, filter_offset, filter_length, number, inline] =
                std::array::from_fn(|_| take_number(&bytes, &mut at));
            let (root, filter) = (Span { offset, length }, Span { offset: filter_offset, length: filter_length });
            let home = match number.checked_sub(1) {
                None => Home::Memory(Bytes::copy_from_slice(&bytes[at..][..inline as usize])),
                Some(number) => {
                    self.listed.push(number);
                    let path = self.folder.path_of(number);
                    Home::File(RunFile {
                        number,
                        file: reading(File::open(&path), &path)?,
                        path,
                        is_listed: true.into(),
                    })
                }
            };
            at += inline as usize;
            runs.push((Tree(tree as usize), Arc::new(Run::new(home, Outline { root, depth, entries, filter }))));
        }
        File::options().write(true).open(&path).and_then(|file| file.set_len(mark.length)).at(path.display())?;
        self.folder.remove_all_but(&self.listed)?;
        (self.file, self.mark, self.room) = (Some(file), mark, self.memory.saturating_sub(bytes.len()));
        Ok(runs)
    }

    /// A run has become old.
    pub fn note(&mut self, tree: Tree, run: &Arc<Run>) {
        // Many tiny runs take longer to replay than their bytes suggest.
        let cost = run.held().max(1024);
        match self.room.checked_sub(cost).filter(|_| run.file().is_none() && self.file.is_some()) {
            Some(room) => {
                self.room = room;
                self.pending.push((tree, run.clone()));
            }
            None => self.outdate(),
        }
    }

    pub fn outdate(&mut self) {
        self.file = None;
        self.pending.clear();
    }

    pub fn commit<'r>(&mut self, all: impl Iterator<Item = (Tree, &'r Arc<Run>)>) -> Result<Mark> {
        let is_new = self.file.is_none();
        if is_new {
            let (number, file) = self.folder.create()?;
            self.pending = all.map(|(tree, run)| (tree, run.clone())).collect();
            let files: Vec<&RunFile> = self.pending.iter().filter_map(|(_, run)| run.file()).collect();
            files.iter().filter(|file| !file.is_listed.swap(true, Relaxed)).try_for_each(|file| file.sync())?;
            self.obsolete.append(&mut self.listed);
            self.listed = files.iter().map(|file| file.number).chain([number]).collect();
            self.obsolete.retain(|number| !self.listed.contains(number));
            (self.file, self.mark, self.room) = (Some(file), Mark { journal: number, ..Mark::default() }, self.memory);
        }
        if is_new || !self.pending.is_empty() {
            self.append().at(self.folder.path_of(self.mark.journal).display())?;
        }
        if is_new {
            self.folder.sync()?;
        }
        Ok(self.mark)
    }

    fn append(&mut self) -> std::io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let (mut out, mut checksum) = (BufWriter::new(file), crc32fast::Hasher::new_with_initial(self.mark.checksum));
        for (tree, run) in self.pending.drain(..) {
            let (Outline { root, depth, entries, filter }, mut head) = (run.outline, Vec::new());
            let (number, inline) = match &run.home {
                Home::Memory(bytes) => (0, &bytes[..]),
                Home::File(file) => (file.number + 1, &[][..]),
            };
            let (tree, length) = (tree.0 as u64, inline.len() as u64);
            for number in [tree, root.offset, root.length, depth, entries, filter.offset, filter.length, number, length]
            {
                put_number(number, &mut head);
            }
            for bytes in [&head[..], inline] {
                out.write_all(bytes)?;
                checksum.update(bytes);
                self.mark.length += bytes.len() as u64;
            }
        }
        self.mark.checksum = checksum.finalize();
        out.flush()?;
        file.sync_data()
    }

    /// What cannot be removed now goes when the store is next opened.
    pub fn release(&mut self) {
        self.obsolete.drain(..).for_each(|number| _ = std::fs::remove_file(self.folder.path_of(number)));
    }
}
