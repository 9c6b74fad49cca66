//! A folder of part files that its manifest lists.
//!
//! Parts are written in a hidden folder and moved into place, and then the manifest is replaced. A journal names
//! every file that this may leave unlisted, so that whoever comes next deletes those and no others.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rowlift_core::{
    At, Column, Delivery, Error, Mode, ReadOptions, Receipt, Result, Source, Type, Wishes, WriteOptions, names,
};

use super::draft::Draft;
use super::encoder::Output;
use super::single::{LOOK, holds_rows};
use super::{Existing, Target};
use crate::manifest::{self, Entry, Manifest, PartitionColumn};
use crate::read::listing::data_files;
use crate::{FileKind, FileOptions, Format, Location, open_source};

const STAGING: &str = ".rowlift-staging";
const JOURNAL: &str = "journal";

pub struct Folder {
    path: PathBuf,
    kind: FileKind,
    options: FileOptions,
    write: WriteOptions,
    /// The files that readers see now.
    before: Vec<Entry>,
    partitions: Vec<PartitionColumn>,
    run: String,
    next_part: AtomicUsize,
    /// The next manifest. Absent in a dry run, as is the lease.
    draft: Option<Draft>,
    /// A draft that is never published. Its lock keeps other runs out until the clean-up is over.
    _lease: Option<Draft>,
}

impl Folder {
    pub fn claim(path: PathBuf, kind: FileKind, options: &FileOptions, write: &WriteOptions) -> Result<Self> {
        let claim = |name| (!write.dry_run).then(|| Draft::claim(&path.join(name))).transpose();
        let (lease, draft) = (claim("lease")?, claim(manifest::NAME)?);
        // Names that sort by time keep the parts in order for readers that do not know the manifest.
        let seconds = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut folder = Self {
            path,
            kind,
            options: FileOptions { kind: None, ..options.clone() },
            write: write.clone(),
            before: Vec::new(),
            partitions: Vec::new(),
            run: format!("{seconds}-{:08x}", fastrand::u32(..)),
            next_part: AtomicUsize::new(0),
            draft,
            _lease: lease,
        };
        folder.clean_up()?;
        match Manifest::read(&folder.path)? {
            Some(manifest) => folder.take_over(manifest)?,
            None if folder.path.exists() => folder.before = folder.unlisted_files()?,
            None => {}
        }
        Ok(folder)
    }

    fn take_over(&mut self, manifest: Manifest) -> Result<()> {
        let theirs: Vec<String> = manifest.partitions.iter().map(|column| names::loose(&column.name)).collect();
        let ours: Vec<String> = self.options.partition_by.iter().map(|name| names::loose(name)).collect();
        let keeps_rows = self.write.mode == Mode::Append || self.write.mode.is_keyed();
        if keeps_rows && (manifest.format != self.kind.to_string() || theirs != ours) {
            let split = if theirs.is_empty() {
                "no --partition-by".into()
            } else {
                format!("--partition-by {}", theirs.join(","))
            };
            return Err(Error::new(format!("{} is laid out otherwise", self.label()))
                .fix(format!("write with --to {} and {split}, or use --mode replace", manifest.format)));
        }
        self.before = manifest.files;
        if self.write.mode == Mode::Append {
            self.partitions = manifest.partitions;
        }
        Ok(())
    }

    fn unlisted_files(&self) -> Result<Vec<Entry>> {
        let is_ours =
            |file: &PathBuf| FileKind::of_path(file, None).is_some_and(|kind| kind.format == self.kind.format);
        let entry = |file: PathBuf| {
            let names = file.strip_prefix(&self.path).unwrap_or(&file).iter().map(|name| name.to_string_lossy());
            Entry { path: names.collect::<Vec<_>>().join("/"), rows: None }
        };
        Ok(data_files(&self.path, None)?.into_iter().filter(is_ours).map(entry).collect())
    }

    fn as_source(&self) -> Result<Box<dyn Source>> {
        self.read_with(&LOOK)
    }

    fn read_with(&self, read: &ReadOptions) -> Result<Box<dyn Source>> {
        let listed = self.path.join(manifest::NAME).exists();
        let paths = if listed {
            vec![self.path.clone()]
        } else {
            self.before.iter().map(|entry| self.path.join(&entry.path)).collect()
        };
        let locations: Vec<_> = paths.into_iter().map(Location::from).collect();
        open_source(&locations, &self.options, read)
    }

    fn holds_rows(&self) -> bool {
        self.before.iter().any(|entry| entry.rows != Some(0)) && holds_rows(self.as_source())
    }

    /// Deletes the journal's files that the manifest does not list, and all that is staged.
    fn clean_up(&self) -> Result<()> {
        let staging = self.path.join(STAGING);
        if self.draft.is_none() || !staging.exists() {
            return Ok(());
        }
        let listed = Manifest::read(&self.path)?.map(|manifest| manifest.files).unwrap_or_default();
        let listed: HashSet<&str> = listed.iter().map(|entry| entry.path.as_str()).collect();
        let journal = fs::read_to_string(staging.join(JOURNAL)).unwrap_or_default();
        let whole_lines = journal.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        for name in whole_lines.filter(|name| !listed.contains(name) && manifest::stays_inside(name)) {
            fs::remove_file(self.path.join(name)).ok();
            let mut partitions = Path::new(name).ancestors().skip(1).filter(|folder| *folder != "");
            partitions.try_for_each(|folder| fs::remove_dir(self.path.join(folder))).ok();
        }
        fs::remove_dir_all(&staging).at(staging.display())
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.path.join(STAGING).join(name.rsplit('/').next().unwrap_or(name))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.clean_up().ok();
    }
}

impl Target for Folder {
    fn label(&self) -> String {
        self.path.display().to_string()
    }

    fn existing(&mut self) -> Result<Option<Existing>> {
        match self.write.mode {
            Mode::Create if self.holds_rows() => Err(Mode::occupied(self.label())),
            Mode::Append if !self.before.is_empty() => Ok(Some(match self.kind.format {
                Format::Parquet | Format::Arrow => {
                    let table =
                        self.as_source()?.settle(&Wishes { delivery: Delivery::Nested, ..Wishes::default() })?;
                    Existing { table: Some(table), ..Existing::default() }
                }
                Format::Csv | Format::Tsv => Existing::with_names(self.as_source()?.table()),
                _ => Existing::default(),
            })),
            _ => Ok(None),
        }
    }

    fn contents(&self, read: &ReadOptions) -> Result<Option<Box<dyn Source>>> {
        let surveyed = |mut source: Box<dyn Source>| source.survey().map(|()| source);
        (!self.before.is_empty()).then(|| surveyed(self.read_with(read)?)).transpose()
    }

    fn prepare(&mut self, columns: &[Column]) -> Result<()> {
        let positions = super::partition::positions(columns, &self.options.partition_by)?;
        let describe = |position: usize| {
            let Column { name, ty, .. } = &columns[position];
            // Only text reads the names of both the old folders and the new ones rightly.
            let differs = self
                .partitions
                .iter()
                .any(|old| names::loose(&old.name) == names::loose(name) && old.ty != ty.to_string());
            PartitionColumn { name: name.clone(), ty: if differs { &Type::Text } else { ty }.to_string(), position }
        };
        self.partitions = positions.into_iter().map(describe).collect();
        Ok(())
    }

    fn open(&self, partition: &str) -> Result<Output> {
        let number = self.next_part.fetch_add(1, Ordering::Relaxed);
        let name = format!("{partition}part-{}-{number:05}.{}", self.run, self.kind);
        fs::create_dir_all(self.path.join(STAGING))?;
        File::create(self.staged(&name))?;
        let writer = Box::new(Reopening(self.staged(&name)));
        Ok(Output { writer, name, continues: false })
    }

    fn seal(&mut self, receipt: &Receipt) -> Result<()> {
        if receipt.rows == 0 && self.holds_rows() {
            receipt.guard_emptying(&self.write, self.label())?;
        }
        let (kept, dropped) =
            if self.write.mode == Mode::Append { (&self.before[..], &[][..]) } else { (&[][..], &self.before[..]) };
        let added = receipt.objects.iter().map(|(path, rows)| Entry { path: path.clone(), rows: Some(*rows) });
        let files = kept.iter().cloned().chain(added).collect();
        let manifest = Manifest::new(self.kind.to_string(), self.partitions.clone(), files);
        let draft = self.draft.as_ref().ok_or_else(|| Error::new("a dry run writes nothing"))?;
        let write = || -> Result<()> {
            let deletable = dropped.iter().filter(|entry| entry.rows.is_some()).map(|entry| &entry.path);
            let journal: String =
                deletable.chain(receipt.objects.iter().map(|(path, _)| path)).map(|path| format!("{path}\n")).collect();
            fs::write(self.staged(JOURNAL), journal)?;
            for (name, _) in &receipt.objects {
                File::options().write(true).open(self.staged(name))?.sync_data()?;
            }
            let json = serde_json::to_vec_pretty(&manifest).map_err(io::Error::from)?;
            Ok(draft.writer()?.write_all(&[&json[..], b"\n"].concat())?)
        };
        write().at(format_args!("cannot write {}", self.label()))?;
        draft.seal()
    }

    fn publish(&mut self, receipt: Receipt) -> Result<()> {
        for (name, _) in &receipt.objects {
            let place = self.path.join(name);
            place.parent().map(fs::create_dir_all).transpose().at(place.display())?;
            fs::rename(self.staged(name), &place).at(place.display())?;
        }
        self.draft.as_mut().map_or(Ok(()), Draft::publish)
    }
}

/// Holds no descriptor between writes, since a run may have thousands of partitions open.
struct Reopening(PathBuf);

impl Write for Reopening {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        File::options().append(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
