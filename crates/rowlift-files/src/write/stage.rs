//! Writes batches to files of any format: rows are grouped in order, encoded on any thread, and appended in order.

use std::collections::BTreeMap;

use arrow_array::new_null_array;
use rowlift_core::values::Conversion;
use rowlift_core::{
    At, Batch, Column, Error, InOrder, Misfit, Receipt, Result, Source, Stage, StageWriter, WriteOptions,
};

use super::encoder::Encoder;
use super::{Target, partition};

const MAX_PARTITIONS: usize = 10_000;
/// A group gets this much memory for each column, within bounds. Larger groups leave the processor's cache and
/// compress little better.
const GROUP_BYTES_PER_COLUMN: usize = 640 << 10;
const GROUP_BYTES: (usize, usize) = (8 << 20, 24 << 20);

/// Which columns of a batch go into the files, and which into the folders' names.
pub struct Routing {
    pub file_columns: Vec<Column>,
    /// For each of `file_columns`, the batch's column. An existing file may have more than the batch.
    picks: Vec<Option<usize>>,
    partition_by: Vec<(usize, Column)>,
}

impl Routing {
    pub fn new(columns: &[Column], existing: Option<Vec<Column>>, partition_by: &[String]) -> Result<Self> {
        let keys = partition::positions(columns, partition_by)?;
        let position = |name: &str| columns.iter().position(|column| column.name == name);
        let mut all = existing.unwrap_or_default();
        let added: Vec<Column> =
            columns.iter().filter(|column| all.iter().all(|had| had.name != column.name)).cloned().collect();
        all.extend(added);
        let routed = all.into_iter().map(|column| match position(&column.name) {
            Some(pick) => (columns[pick].clone(), Some(pick)),
            None => (column, None),
        });
        let (file_columns, picks) = routed.filter(|(_, pick)| pick.is_none_or(|pick| !keys.contains(&pick))).unzip();
        Ok(Self {
            file_columns,
            picks,
            partition_by: keys.into_iter().map(|key| (key, columns[key].clone())).collect(),
        })
    }

    fn route(&self, batch: &Batch) -> Result<Vec<(String, Batch)>> {
        let mut routed = if batch.rows == 0 { Vec::new() } else { partition::split(batch, &self.partition_by)? };
        for (_, batch) in &mut routed {
            let pick = |(pick, column): (&Option<usize>, &Column)| match pick {
                Some(position) => batch.columns[*position].clone(),
                None => new_null_array(&column.ty.storage(), batch.rows),
            };
            batch.columns = self.picks.iter().zip(&self.file_columns).map(pick).collect();
        }
        Ok(routed)
    }
}

/// Rows of one partition that will be encoded together.
#[derive(Default)]
struct Group {
    batches: Vec<Batch>,
    rows: usize,
    bytes: usize,
}

/// Groups that are ready, with their place in the order of writing.
type Task = (u64, Vec<(String, Vec<Batch>)>);

#[derive(Default)]
struct Grouper {
    waiting: BTreeMap<String, Group>,
    bytes: usize,
    tasks: u64,
}

impl Grouper {
    fn add(&mut self, routed: Vec<(String, Batch)>, full_rows: usize, full_bytes: usize) -> Option<Task> {
        let mut ready = Vec::new();
        for (partition, batch) in routed {
            // Each array has a header, which counts when a batch is split into many small ones.
            let bytes = batch.bytes() + batch.columns.len() * 256;
            let group = self.waiting.entry(partition.clone()).or_default();
            (group.rows, group.bytes, self.bytes) = (group.rows + batch.rows, group.bytes + bytes, self.bytes + bytes);
            group.batches.push(batch);
            if group.rows >= full_rows || group.bytes >= full_bytes {
                ready.extend(self.release(&partition));
            }
        }
        while self.bytes > 4 * full_bytes
            && let Some((largest, _)) = self.waiting.iter().max_by_key(|(_, group)| group.bytes)
        {
            ready.extend(self.release(&largest.clone()));
        }
        (!ready.is_empty()).then(|| self.task(ready))
    }

    fn release(&mut self, partition: &str) -> Option<(String, Vec<Batch>)> {
        let (partition, group) = self.waiting.remove_entry(partition)?;
        self.bytes -= group.bytes;
        Some((partition, group.batches))
    }

    fn task(&mut self, groups: Vec<(String, Vec<Batch>)>) -> Task {
        self.tasks += 1;
        (self.tasks - 1, groups)
    }
}

struct Encoded<E: Encoder> {
    partition: String,
    piece: E::Piece,
    rows: usize,
}

struct OpenFile<E: Encoder> {
    file: E::File,
    /// Its place in the receipt.
    object: usize,
    bytes: u64,
}

impl<E: Encoder> OpenFile<E> {
    fn start(encoder: &E, target: &dyn Target, receipt: &mut Receipt, partition: &str) -> Result<Self> {
        let output = target.open(partition)?;
        receipt.objects.push((output.name.clone(), 0));
        Ok(Self { file: encoder.start(output)?, object: receipt.objects.len() - 1, bytes: encoder.overhead() as u64 })
    }
}

struct Files<E: Encoder> {
    open: BTreeMap<String, OpenFile<E>>,
    receipt: Receipt,
}

pub struct FileStage<'t, E: Encoder> {
    writing: Writing<'t, E>,
    routing: Routing,
    grouper: InOrder<Vec<(String, Batch)>, Grouper>,
    group_bytes: usize,
    /// The batches of earlier rows, which come before the caller's first.
    earlier_batches: u64,
    earlier_rows: u64,
}

struct Writing<'t, E: Encoder> {
    encoder: E,
    target: &'t dyn Target,
    max_file_bytes: u64,
    files: InOrder<Vec<Encoded<E>>, Files<E>>,
}

impl<'t, E: Encoder> FileStage<'t, E> {
    pub(super) fn new(
        encoder: E,
        target: &'t dyn Target,
        routing: Routing,
        options: &WriteOptions,
        max_file_bytes: Option<u64>,
    ) -> Self {
        // Room for each worker to run one batch ahead is all that helps.
        let queue_bytes = (options.buffer_bytes / 8).min(options.jobs * (3 << 20));
        let files = InOrder::new(Files { open: BTreeMap::new(), receipt: Receipt::default() }, queue_bytes);
        let ample = (routing.file_columns.len() * GROUP_BYTES_PER_COLUMN).clamp(GROUP_BYTES.0, GROUP_BYTES.1);
        Self {
            writing: Writing { encoder, target, max_file_bytes: max_file_bytes.unwrap_or(u64::MAX), files },
            routing,
            grouper: InOrder::new(Grouper::default(), queue_bytes),
            group_bytes: (options.buffer_bytes / (options.jobs + 2)).min(ample),
            earlier_batches: 0,
            earlier_rows: 0,
        }
    }

    /// Writes the rows of the file that is being appended to.
    pub fn after_rows_of(mut self, source: Option<&dyn Source>) -> Result<Self> {
        let Some(source) = source else { return Ok(self) };
        let table = source.table();
        for part in source.parts()? {
            for chunk in source.open(&part)? {
                rowlift_core::interrupt::check()?;
                let mut batch = chunk?.decode()?;
                let mut misfits = std::mem::take(&mut batch.misfits);
                let carry = |(position, column): (usize, &Column)| match table.position(&column.name) {
                    Some(old) => Conversion::new(&table.columns[old].ty, column).apply(
                        &batch.columns[old],
                        position,
                        &mut misfits,
                    ),
                    None => Ok(new_null_array(&column.ty.storage(), batch.rows)),
                };
                batch.columns = self.routing.file_columns.iter().enumerate().map(carry).collect::<Result<_>>()?;
                if let Some(Misfit { row, .. }) = misfits.first() {
                    return Err(Error::new("this row cannot be written again unchanged")
                        .at(batch.places.describe(*row))
                        .fix("write to a new file"));
                }
                self.earlier_rows += batch.rows as u64;
                self.push(
                    self.earlier_batches,
                    (batch.rows > 0).then(|| (String::new(), batch)).into_iter().collect(),
                )?;
                self.earlier_batches += 1;
            }
        }
        Ok(self)
    }

    fn push(&self, sequence: u64, routed: Vec<(String, Batch)>) -> Result<()> {
        let Some(group_rows) = E::GROUP_ROWS else {
            return self
                .writing
                .run((sequence, routed.into_iter().map(|(partition, batch)| (partition, vec![batch])).collect()));
        };
        let (bytes, mut tasks) = (routed.iter().map(|(_, batch)| batch.bytes()).sum(), Vec::new());
        self.grouper.push(sequence, routed, bytes, |grouper, routed| {
            tasks.extend(grouper.add(routed, group_rows, self.group_bytes));
            Ok(())
        })?;
        tasks.into_iter().try_for_each(|task| self.writing.run(task))
    }
}

impl<E: Encoder> Writing<'_, E> {
    fn run(&self, (sequence, groups): Task) -> Result<()> {
        let mut pieces = Vec::new();
        for (partition, batches) in groups {
            self.encode(&partition, &batches, &mut pieces)?;
        }
        let bytes = pieces.iter().map(|encoded| self.encoder.size(&encoded.piece)).sum();
        let append =
            |files: &mut Files<E>, pieces: Vec<_>| pieces.into_iter().try_for_each(|piece| self.append(files, piece));
        self.files.push(sequence, pieces, bytes, append).at(format_args!("cannot write {}", self.target.label()))
    }

    /// Halves the rows until their piece is small against the size limit, so that files come out nearly full.
    fn encode(&self, partition: &str, batches: &[Batch], pieces: &mut Vec<Encoded<E>>) -> Result<()> {
        let (piece, rows) = (self.encoder.encode(batches)?, batches.iter().map(|batch| batch.rows).sum());
        let room = self.max_file_bytes.saturating_sub(self.encoder.overhead() as u64);
        let size = self.encoder.size(&piece) as u64;
        if size > room && rows == 1 {
            return Err(Error::new("one row is larger than --max-file-size").fix("raise it"));
        }
        if size <= room / 2 || rows == 1 || (size <= room && rows < 64) {
            pieces.push(Encoded { partition: partition.into(), piece, rows });
            return Ok(());
        }
        let halves = match batches {
            [only] => [vec![only.slice(0..rows / 2)], vec![only.slice(rows / 2..rows)]],
            _ => [batches[..batches.len() / 2].to_vec(), batches[batches.len() / 2..].to_vec()],
        };
        halves.iter().try_for_each(|half| self.encode(partition, half, pieces))
    }

    fn append(&self, files: &mut Files<E>, Encoded { partition, piece, rows }: Encoded<E>) -> Result<()> {
        let size = self.encoder.size(&piece) as u64;
        let mut open = match files.open.remove(&partition) {
            Some(open) if open.bytes + size <= self.max_file_bytes => open,
            Some(full) => {
                self.encoder.finish(full.file)?;
                OpenFile::start(&self.encoder, self.target, &mut files.receipt, &partition)?
            }
            None if files.open.len() == MAX_PARTITIONS => {
                return Err(Error::new(format!("there are more than {MAX_PARTITIONS} partitions, which is the limit"))
                    .fix("partition by a column with fewer values"));
            }
            None => OpenFile::start(&self.encoder, self.target, &mut files.receipt, &partition)?,
        };
        self.encoder.append(&mut open.file, piece)?;
        open.bytes += size;
        files.receipt.objects[open.object].1 += rows as u64;
        files.receipt.rows += rows as u64;
        files.open.insert(partition, open);
        Ok(())
    }

    fn finish(self) -> Result<Receipt> {
        let Files { mut open, mut receipt } = self.files.into_consumer();
        // Even without rows there is a file, which tells the columns.
        if open.is_empty() {
            open.insert(String::new(), OpenFile::start(&self.encoder, self.target, &mut receipt, "")?);
        }
        open.into_values().try_for_each(|open| self.encoder.finish(open.file))?;
        Ok(receipt)
    }
}

impl<E: Encoder> Stage for FileStage<'_, E> {
    fn max_writers(&self) -> usize {
        usize::MAX
    }

    fn writer(&self) -> Result<Box<dyn StageWriter + '_>> {
        Ok(Box::new(self))
    }

    fn abandon(&self) {
        self.grouper.abandon();
        self.writing.files.abandon();
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        let mut grouper = self.grouper.into_consumer();
        while let Some((partition, group)) = grouper.waiting.pop_first() {
            self.writing.run(grouper.task(vec![(partition, group.batches)]))?;
        }
        let place = format!("cannot write {}", self.writing.target.label());
        let target = self.writing.target;
        let receipt = self.writing.finish().at(place)?;
        target.close()?;
        Ok(Receipt { rows: receipt.rows - self.earlier_rows, ..receipt })
    }
}

impl<E: Encoder> StageWriter for &FileStage<'_, E> {
    fn write(&mut self, sequence: u64, batch: &Batch) -> Result<Vec<Misfit>> {
        self.push(self.earlier_batches + sequence, self.routing.route(batch)?).map(|()| Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
