//! The `move` step. It is safe to repeat, and moves a file only in the version that the run has read.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clap::Parser;
use rowlift_core::folders::sync;
use rowlift_core::{At, Error, Result, failpoint};

use crate::inputs::{self, Files, Inputs};

#[derive(Clone, Debug, Parser)]
pub struct Move {
    /// A local file, folder or glob
    pub from: String,
    /// Its new name, or a folder that ends in /; a file that is there is replaced
    pub to: String,
    /// Succeed if there is nothing to move
    #[arg(long)]
    missing_ok: bool,
    /// Also move files that have changed or come since an earlier step read them
    #[arg(long)]
    force: bool,
}

impl Move {
    pub fn destination(&self, folder: &Path, file: &Path) -> PathBuf {
        let to = inputs::resolve(folder, &self.to);
        let is_folder =
            self.to.ends_with('/') || inputs::is_glob(folder, &self.from) || (to.is_dir() && file.is_file());
        if is_folder { to.join(file.file_name().unwrap_or_default()) } else { to }
    }

    /// The files that earlier attempts set out to move, and did. A file keeps its size and time on the way.
    pub fn moved<'a>(&self, folder: &Path, attempts: &'a [Inputs]) -> HashSet<&'a PathBuf> {
        let has_arrived = |file: &Path, stamp: &String| {
            let to = self.destination(folder, file);
            [to.join(file.file_name().unwrap_or_default()), to].iter().any(|to| inputs::stamp(to) == *stamp)
        };
        let all = attempts.iter().flat_map(Inputs::all);
        all.filter(|(file, stamp)| inputs::stamp(file) != **stamp && has_arrived(file, stamp))
            .map(|(file, _)| file)
            .collect()
    }

    /// What is left to move. `read` is what the steps before this one have read, each with its name.
    /// The second result is the files that must stay for the next run.
    pub fn choose(&self, folder: &Path, attempts: &[Inputs], read: &[(&str, &Inputs)]) -> Result<(Files, Files)> {
        let (read, mut unread) = (if self.force { &[] } else { read }, Files::new());
        let (moved, mut files) = (self.moved(folder, attempts), inputs::matching(folder, &self.from));
        files.retain(|file, _| !moved.contains(file) && *file != inputs::resolve(folder, &self.to));
        if files.is_empty() && moved.is_empty() && !self.missing_ok {
            return Err(Error::new(format!("there is no {}", self.from))
                .fix("check the path, which is relative to the workflow's file, or add missing-ok: true"));
        }
        for (file, stamp) in &files {
            // The last to read it counts, since a step in between may have written it.
            let last = read.iter().rev().find_map(|(step, inputs)| Some((step, inputs.stamp_of(file)?)));
            if let Some((step, _)) = last.filter(|(_, seen)| *seen != stamp) {
                return Err(Error::new(format!("{} has changed since the step {step} read it", file.display())).fix(
                    "it stays, or its new rows would be lost; start from the first step with --fresh, or give the move force: true",
                ));
            }
        }
        for pattern in read.iter().flat_map(|(_, inputs)| inputs.files.keys()) {
            let mut present = inputs::files_in(folder, pattern);
            present.retain(|file, _| read.iter().all(|(_, inputs)| inputs.stamp_of(file).is_none()));
            unread.extend(files.extract_if(.., |file, _| present.contains_key(file)));
        }
        let mut taken = HashSet::new();
        match files.keys().map(|file| self.destination(folder, file)).find(|to| !taken.insert(to.clone())) {
            Some(to) => {
                Err(Error::new(format!("two files would become {}", to.display())).fix("move each folder apart"))
            }
            None => Ok((files, unread)),
        }
    }

    pub fn carry_out(&self, folder: &Path, files: &Files) -> Result<()> {
        for file in files.keys() {
            let to = self.destination(folder, file);
            relocate(file, &to).at(format_args!("cannot move {} to {}", file.display(), to.display()))?;
            failpoint::reach("step-after-move");
        }
        Ok(())
    }
}

fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let draft = folder.join(format!(".{}.rowlift-draft", to.file_name().unwrap_or_default().display()));
            let (mut old, mut new) = (File::open(from)?, File::create(&draft)?);
            new.set_permissions(old.metadata()?.permissions())?;
            io::copy(&mut old, &mut new)?;
            new.set_modified(old.metadata()?.modified()?)?;
            new.sync_all()?;
            fs::rename(&draft, to)?;
            sync(folder)?;
            fs::remove_file(from)
        }
        outcome => outcome.and_then(|()| sync(folder)),
    }
}
