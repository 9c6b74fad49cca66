//! Keeps the finished pieces of a resumable run whose target is a file, until all are there to be written in order.
//!
//! Each is an Arrow stream in a hidden folder beside the target, named `STEM-NUMBER-ROWS-REJECTED`. It gets that name
//! only once it is on the disk.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::SchemaRef;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{
    At, Batch, Checkpoint, Chunks, Error, Misfit, Places, PlannedLoad, Receipt, Result, Stage, StageWriter,
    arrow_schema,
};
use tempfile::NamedTempFile;

use crate::resume::Pieces;
use crate::{Endpoint, Flow};

pub struct Shelf {
    folder: PathBuf,
    schema: SchemaRef,
    rows: AtomicU64,
    _lock: File,
}

/// The digit is the version of the folder's layout.
fn home(flow: &Flow) -> Option<PathBuf> {
    let Endpoint::Files(target) = &flow.target else { return None };
    let beside = target.path.ancestors().skip(1).find(|folder| !folder.to_string_lossy().contains('*'))?;
    Some(beside.join(format!(".rowlift-resume1-{:016x}", flow.write_options().flow)))
}

fn checkpoint_of(file: &Path) -> Option<Checkpoint> {
    let [stem, number, rows, rejected] = file.file_name()?.to_str()?.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Checkpoint { piece: format!("{stem}/{number}"), rows: rows.parse().ok()?, rejected: rejected.parse().ok()? })
}

impl Shelf {
    pub fn open(flow: &Flow, planned: &PlannedLoad, is_possible: bool) -> Result<Option<Shelf>> {
        let Some(home) = home(flow).filter(|_| is_possible && flow.write_options().resume) else { return Ok(None) };
        let folder = home.join(planned.load.to_string());
        std::fs::create_dir_all(&folder).at(folder.display())?;
        let lock = File::create(home.join("lock")).at(home.display())?;
        lock.try_lock()
            .map_err(|_| Error::new("the same command is already running").fix("wait until it has ended"))?;
        Ok(Some(Shelf { folder, schema: arrow_schema(&planned.columns), rows: 0.into(), _lock: lock }))
    }

    /// Removes what this run or an earlier one of the flow has kept.
    pub fn clear(flow: &Flow) {
        home(flow).map(std::fs::remove_dir_all);
    }

    fn files(&self) -> Result<Vec<(PathBuf, Option<Checkpoint>)>> {
        let entries =
            std::fs::read_dir(&self.folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: Vec<PathBuf> = entries.at(self.folder.display())?;
        Ok(paths.into_iter().map(|path| (path.clone(), checkpoint_of(&path))).collect())
    }

    pub fn take_over(&self, is_current: &dyn Fn(&[Checkpoint]) -> bool) -> Result<Vec<Checkpoint>> {
        let files = self.files()?;
        let checkpoints: Vec<Checkpoint> = files.iter().filter_map(|(_, checkpoint)| checkpoint.clone()).collect();
        let stay = is_current(&checkpoints);
        for (path, _) in files.iter().filter(|(_, checkpoint)| !stay || checkpoint.is_none()) {
            std::fs::remove_file(path).at(path.display())?;
        }
        Ok(if stay { checkpoints } else { Vec::new() })
    }

    pub fn stage(&self) -> Box<dyn Stage + '_> {
        Box::new(self)
    }

    /// Writes all pieces to the target's own stage.
    pub fn pour(&self, pieces: &Pieces, stage: Box<dyn Stage + '_>, jobs: usize) -> Result<Receipt> {
        let (mut files, rank) = (self.files()?, pieces.rank());
        files.retain(|(_, checkpoint)| checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.rows > 0));
        files.sort_by_key(|(_, checkpoint)| rank(checkpoint.as_ref()?));
        let open = |number: usize| -> Result<Chunks<Batch>> {
            let path = &files[number].0;
            let batches =
                StreamReader::try_new_buffered(File::open(path).at(path.display())?, None).at(path.display())?;
            Ok(Box::new(batches.map(move |batch| Ok(Batch::from_arrow(&batch.at(path.display())?, Places::default())))))
        };
        let work = |feed: &mut Feed<Batch>| {
            let mut writer = stage.writer()?;
            while let Some((sequence, batch)) = feed.take()? {
                writer.write(sequence, &batch)?;
            }
            writer.finish()
        };
        let shape = Shape { parts: files.len(), workers: jobs.min(stage.max_writers()), open_parts: 1 };
        pump::run(shape, &open, &work, &|| stage.abandon())?;
        stage.finish()
    }
}

impl Stage for &Shelf {
    fn max_writers(&self) -> usize {
        usize::MAX
    }

    fn writer(&self) -> Result<Box<dyn StageWriter + '_>> {
        Ok(Box::new(PieceWriter { shelf: self, open: None }))
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        Ok(Receipt { rows: self.rows.load(Relaxed), ..Receipt::default() })
    }
}

struct PieceWriter<'s> {
    shelf: &'s Shelf,
    open: Option<StreamWriter<BufWriter<NamedTempFile>>>,
}

impl PieceWriter<'_> {
    fn stream(&mut self) -> Result<StreamWriter<BufWriter<NamedTempFile>>> {
        if let Some(stream) = self.open.take() {
            return Ok(stream);
        }
        let options = IpcWriteOptions::default().try_with_compression(Some(arrow_ipc::CompressionType::LZ4_FRAME))?;
        let file = BufWriter::new(NamedTempFile::new_in(&self.shelf.folder)?);
        Ok(StreamWriter::try_new_with_options(file, &self.shelf.schema, options)?)
    }

    fn keep(&mut self, Checkpoint { piece, rows, rejected }: &Checkpoint) -> Result<()> {
        let file = self.stream()?.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        file.as_file().sync_data()?;
        let name = format!("{}-{rows}-{rejected}", piece.replace('/', "-"));
        Ok(file.persist(self.shelf.folder.join(name)).map(drop).map_err(|error| error.error)?)
    }
}

impl StageWriter for PieceWriter<'_> {
    fn write(&mut self, _: u64, batch: &Batch) -> Result<Vec<Misfit>> {
        let (stream, shelf) = (self.stream(), self.shelf);
        self.open
            .insert(stream.at(shelf.folder.display())?)
            .write(&batch.to_arrow(&shelf.schema)?)
            .at(shelf.folder.display())?;
        shelf.rows.fetch_add(batch.rows as u64, Relaxed);
        Ok(Vec::new())
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.keep(checkpoint).at(self.shelf.folder.display())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
