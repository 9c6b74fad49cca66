//! Sorted sets of entries on disk, written and read in batches.
//!
//! An entry has a key, a weight and a value. Entries of one key add their weights, and the newest value holds. One
//! with neither weight nor value is gone. So a bag needs no reading before it is written. A map gives a new key the
//! weight 1, a changed one 0, and a removed one -1 and no value.
//!
//! A tree is a stack of immutable sorted runs. What is written is *fresh* until it is settled and becomes *old*, so a
//! cursor sees a change together with the state before it. A commit makes all that is old durable.

mod block;
mod cursor;
mod entries;
mod filter;
mod folder;
mod journal;
mod run;
mod stack;
mod writer;

use std::path::Path;
use std::sync::Arc;

use rowlift_core::Result;

pub use self::cursor::{Cursor, Entry, Lookup, Runs};
pub use self::entries::Entries;
use self::folder::Folder;

use self::journal::Journal;
pub use self::journal::Mark;
use self::stack::Stack;

/// Trees are known by their numbers, which the caller hands out from 0.
#[derive(Clone, Copy, Debug)]
pub struct Tree(pub usize);

#[derive(Default)]
struct Stacks {
    old: Stack,
    fresh: Stack,
}

pub struct Store {
    folder: Arc<Folder>,
    trees: Vec<Stacks>,
    journal: Journal,
    /// The most bytes that runs may take in memory.
    memory: usize,
    /// No less than they do take.
    held: usize,
}

impl Store {
    /// Starts empty, in a folder that exists.
    pub fn create(path: &Path, memory: usize) -> Store {
        let folder = Arc::new(Folder::new(path, memory));
        Store { journal: Journal::new(folder.clone(), memory), folder, trees: Vec::new(), memory, held: 0 }
    }

    /// Goes back to a commit, and forgets all that came after it. State that is missing or damaged, now or when it is
    /// read, gives [`needs_reload`](rowlift_core::change_log::needs_reload).
    pub fn open(path: &Path, memory: usize, mark: Mark) -> Result<Store> {
        let mut store = Store::create(path, memory);
        for (tree, run) in store.journal.replay(mark)? {
            store.held += run.held();
            store.stacks(tree).old.push(run)?;
        }
        Ok(store)
    }

    fn stacks(&mut self, tree: Tree) -> &mut Stacks {
        if self.trees.len() <= tree.0 {
            self.trees.resize_with(tree.0 + 1, Stacks::default);
        }
        &mut self.trees[tree.0]
    }

    /// Adds fresh entries, and leaves `entries` empty.
    pub fn write(&mut self, tree: Tree, entries: &mut Entries) -> Result<()> {
        let Some(run) = entries.take_run()? else { return Ok(()) };
        self.held += run.held();
        self.stacks(tree).fresh.push(Arc::new(run))?;
        if self.held > self.memory { self.spill() } else { Ok(()) }
    }

    /// Moves the largest stacks to files until half of the memory is free.
    fn spill(&mut self) -> Result<()> {
        loop {
            let stacks = self.trees.iter_mut().flat_map(|tree| [(&mut tree.old, true), (&mut tree.fresh, false)]);
            let stacks: Vec<_> = stacks.collect();
            self.held = stacks.iter().map(|(stack, _)| stack.held()).sum();
            let largest = stacks.into_iter().max_by_key(|(stack, _)| stack.held());
            let Some((stack, is_old)) = largest.filter(|_| self.held > self.memory / 2) else { return Ok(()) };
            stack.spill(&self.folder)?;
            if is_old {
                self.journal.outdate();
            }
        }
    }

    fn runs(&self, tree: Tree, old: bool, fresh: bool) -> Runs {
        let Some(stacks) = self.trees.get(tree.0) else { return Runs::default() };
        Runs::new(if old { stacks.old.runs() } else { &[] }, if fresh { stacks.fresh.runs() } else { &[] })
    }

    pub fn old(&self, tree: Tree) -> Runs {
        self.runs(tree, true, false)
    }

    pub fn fresh(&self, tree: Tree) -> Runs {
        self.runs(tree, false, true)
    }

    pub fn all(&self, tree: Tree) -> Runs {
        self.runs(tree, true, true)
    }

    /// Takes the fresh entries out of a tree.
    pub fn take_fresh(&mut self, tree: Tree) -> Runs {
        Runs::new(&[], std::mem::take(&mut self.stacks(tree).fresh).runs())
    }

    /// Moves a tree's fresh entries to a file unless they are few, for those who keep them long after taking them.
    pub fn shelve(&mut self, tree: Tree) -> Result<()> {
        let (folder, few) = (self.folder.clone(), self.memory / 1024);
        let fresh = &mut self.stacks(tree).fresh;
        if fresh.held() > few { fresh.spill(&folder) } else { Ok(()) }
    }

    /// Makes a tree's fresh entries old.
    pub fn settle(&mut self, tree: Tree) -> Result<()> {
        let fresh = std::mem::take(&mut self.stacks(tree).fresh);
        for run in fresh.runs() {
            self.journal.note(tree, run);
            let old = &mut self.trees[tree.0].old;
            if run.file().is_some() && old.held() > 0 {
                old.spill(&self.folder)?;
            }
            old.push(run.clone())?;
        }
        Ok(())
    }

    fn tidy(&mut self) -> Result<()> {
        for stacks in &mut self.trees {
            if stacks.old.tidy(&self.folder)? {
                self.journal.outdate();
            }
        }
        Ok(())
    }

    /// Finishes the merges that are due, which otherwise go on in the background.
    pub fn compact(&mut self) -> Result<()> {
        self.tidy()?;
        while self.trees.iter().try_fold(false, |any, stacks| stacks.old.wait().map(|this| any || this))? {
            self.tidy()?;
        }
        Ok(())
    }

    /// Writes nothing if nothing was settled. The commit before stays good until [`release`](Self::release).
    pub fn commit(&mut self) -> Result<Mark> {
        self.tidy()?;
        let all = self.trees.iter().zip(0..);
        self.journal
            .commit(all.flat_map(|(stacks, number)| stacks.old.runs().iter().map(move |run| (Tree(number), run))))
    }

    /// Removes the files that only earlier commits need.
    pub fn release(&mut self) {
        self.journal.release();
    }
}
