//! Writes a source's rows to a plug-in.

use std::io::Write;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Batch, Chunk, Error, ErrorKind, InOrder, RawRows, Result};
use rowlift_files::{arrow_file_batch, arrow_file_schema};

use super::Format;
use crate::jq::rows::{Input, Lines, Rows};

/// The source's faulty rows wait in memory until the plug-in's rows are loaded.
const MOST_SET_ASIDE_BYTES: usize = 64 << 20;
/// About what such a row takes beside its text.
const FAULT_BYTES: usize = 400;

/// Returns the rows that the plug-in was not given, with the counts of what the source passed over.
pub fn feed(input: &Input, format: Format, stdin: &mut (impl Write + Send)) -> Result<Vec<Lines>> {
    let set_aside = Mutex::new(SetAside::default());
    let outcome = match format {
        Format::JsonLines => {
            send(input, &set_aside, |batch| Ok(input.json_lines(batch)), |text| Ok(stdin.write_all(&text)?))
        }
        Format::Arrow => {
            let schema = arrow_file_schema(&input.columns);
            StreamWriter::try_new(stdin, &schema).map_err(Error::from).and_then(|mut writer| {
                let write = |batch: RecordBatch| Ok(writer.write(&batch)?);
                send(input, &set_aside, |batch| arrow_file_batch(batch, &schema), write)?;
                Ok(writer.finish()?)
            })
        }
    };
    match outcome {
        // Like `head`, a plug-in may have had enough. Its exit status tells whether all is well.
        Err(error) if error.kind() != ErrorKind::ClosedPipe => Err(error),
        _ => Ok(set_aside.into_inner().lines),
    }
}

/// Encodes on all workers, and writes in the source's order.
fn send<T: Send>(
    input: &Input,
    set_aside: &Mutex<SetAside>,
    encode: impl Fn(&Batch) -> Result<T> + Sync,
    write: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let (source, jobs) = (&input.source, input.setting.read.jobs);
    let (parts, queue) = (source.parts()?, InOrder::new(write, jobs));
    let work = |feed: &mut Feed<Box<dyn Chunk>>| {
        while let Some((sequence, chunk)) = feed.take()? {
            let rows = input.rows(chunk.decode()?)?;
            let is_sound = |row: &usize| rows.faults.binary_search_by_key(row, |(faulty, _)| *faulty).is_err();
            let encoded = match rows.faults.is_empty() {
                true => encode(&rows.batch)?,
                false => encode(&rows.batch.select(&(0..rows.batch.rows).filter(is_sound).collect::<Vec<_>>())?)?,
            };
            queue.push(sequence, (encoded, faulty_lines(input, &rows)), 1, |write, (encoded, faulty)| {
                set_aside.lock().add(faulty)?;
                write(encoded)
            })?;
        }
        Ok(())
    };
    let shape = Shape { parts: parts.len(), workers: jobs, open_parts: 1 };
    pump::run(shape, &|part| source.open(&parts[part]), &work, &|| queue.abandon())
}

fn faulty_lines(input: &Input, rows: &Rows) -> Lines {
    let (mut lines, origins): (_, Vec<usize>) = (Lines::default(), rows.faults.iter().map(|(row, _)| *row).collect());
    rows.faults.iter().for_each(|(_, cause)| lines.push_misfit(cause.clone()));
    rows.trace(&mut lines, &origins, || if origins.is_empty() { Vec::new() } else { input.json_lines(&rows.batch) });
    // The text of the sound rows around them is let go.
    if let Some(RawRows { text, spans }) = &mut lines.batch.raw {
        let mut own = Vec::new();
        for span in spans {
            let start = own.len();
            own.extend_from_slice(&text[span.clone()]);
            *span = start..own.len();
        }
        *text = own.into();
    }
    lines
}

#[derive(Default)]
struct SetAside {
    lines: Vec<Lines>,
    bytes: usize,
}

impl SetAside {
    fn add(&mut self, lines: Lines) -> Result<()> {
        let Batch { rows, raw, skipped, misfits, places, dropped, .. } = &lines.batch;
        self.bytes += (rows + dropped.len()) * FAULT_BYTES + raw.as_ref().map_or(0, |raw| raw.text.len());
        if self.bytes > MOST_SET_ASIDE_BYTES {
            let example = match misfits.first() {
                Some(misfit) => format!("{}: {}", places.describe(0), misfit.cause.reason("")),
                None => dropped.iter().take(1).map(|fault| format!("{}: {}", fault.place, fault.reason)).collect(),
            };
            return Err(Error::new(format!("too many rows are rejected before the plug-in; for example {example}"))
                .fix("copy the source to a file with --rejects first"));
        }
        if rows + dropped.len() > 0 || skipped.empty_rows + skipped.repeated_headers + skipped.filtered > 0 {
            self.lines.push(lines);
        }
        Ok(())
    }
}
