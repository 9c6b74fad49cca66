//! Runs a program on each row of a source.

use std::sync::Arc;

use rowlift_core::values::Unfit;
use rowlift_core::{Batch, Chunk, Chunks, Error, Part, Result, Source, Version, stable_hash};

use super::json::{self, Reader};
use super::program::{Program, Stop, abridged};
use super::rows::{Columns, Input, Known, LineSource, Lines, PendingLines, Setting};
use super::stream::PROGRAM_FIX;
use super::value::{Kind, Value};

const WHOLE_STREAM_FIX: &str = "to work across rows, use --sql, or pipe them through rowlift filter";

/// The source whose rows are the objects that `program` gives for the rows of `source`.
pub fn apply(program: Arc<Program>, source: Box<dyn Source>, setting: Setting) -> Result<Box<dyn Source>> {
    if program.is_sequential() {
        return Err(Error::new("--jq sees one row at a time, so it has no input, inputs or halt").fix(WHOLE_STREAM_FIX));
    }
    let (read, mut input) = (setting.read.clone(), Input::open(source, setting, false)?);
    // A column that seems to be missing may come later in the input.
    if program.check_fields(&input.known.table.column_names()).is_err() {
        input.survey()?;
        program.check_fields(&input.known.table.column_names())?;
    }
    Ok(Box::new(Columns::open(Outputs { program, input }, read)?))
}

struct Outputs {
    program: Arc<Program>,
    input: Input,
}

impl Outputs {
    fn lines(&self, batch: Batch) -> Result<Lines> {
        let rows = self.input.rows(batch)?;
        let text = self.input.json_lines(&rows.batch);
        let mut lines = Lines { text: Vec::with_capacity(text.len()), ..Lines::default() };
        let (mut origins, mut faults) = (Vec::new(), rows.faults.iter().peekable());
        let runner = self.program.runner(&self.program.filter, &|| None);
        for (row, document) in Reader::new(text).enumerate() {
            let document = document.map_err(|reason| Error::new(reason).at(rows.batch.places.describe(row)))?;
            let before = (lines.text.len(), lines.batch.rows);
            let fault = match faults.next_if(|(faulty, _)| *faulty == row) {
                Some((_, cause)) => Some(cause.clone()),
                None => match runner.run(document, |output| push_row(output, &mut lines)) {
                    Ok(()) | Err(Stop::Halted) => None,
                    Err(Stop::Raised(words)) => Some(self.failure(&words)),
                    Err(Stop::Failed(error)) => return Err(error),
                },
            };
            if let Some(cause) = fault {
                rows.tolerate(row, &cause)?;
                // A row that is set aside leaves none of its outputs, so that it can be loaded again as a whole.
                lines.text.truncate(before.0);
                lines.batch.rows = before.1;
                lines.push_misfit(cause);
            }
            origins.resize(lines.batch.rows, row);
        }
        rows.trace(&mut lines, &origins, || self.input.json_lines(&rows.batch));
        Ok(lines)
    }

    fn failure(&self, words: &str) -> Unfit {
        let fix = if self.program.across_stream.is_some() { WHOLE_STREAM_FIX } else { PROGRAM_FIX };
        Unfit::other(format!("the jq program failed: {words}"), fix)
    }
}

fn push_row(output: Value, lines: &mut Lines) -> Result<(), Stop> {
    if output.kind() != Kind::Object {
        let shown = abridged(output.to_string().into());
        return Err(Stop::Raised(format!("it gave {shown}, and a row must be an object, such as {{name: .a}}")));
    }
    json::write(&output, &mut lines.text);
    lines.text.push(b'\n');
    lines.batch.rows += 1;
    Ok(())
}

impl LineSource for Outputs {
    fn known(&self) -> &Known {
        &self.input.known
    }

    fn reshapes(&self) -> bool {
        self.program.text().contains('{')
    }

    fn survey(&mut self) -> Result<()> {
        self.input.survey()
    }

    fn parts(&self) -> Result<Vec<Part>> {
        self.input.source.parts()
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, PendingLines<'_>>> {
        Ok(Box::new(self.input.source.open(part)?.map(move |chunk| {
            let chunk: Box<dyn Chunk> = chunk?;
            Ok(PendingLines { weight: chunk.weight(), make: Box::new(move || self.lines(chunk.decode()?)) })
        })))
    }

    fn version(&self, part: &Part) -> Result<Option<Version>> {
        let version = self.input.source.version(part)?.filter(|_| self.program.is_repeatable());
        let program = stable_hash(self.program.text());
        Ok(version.map(|version| Version { tag: format!("{} jq {program:016x}", version.tag), ..version }))
    }

    fn max_open_parts(&self) -> usize {
        self.input.source.max_open_parts()
    }

    fn is_ordered(&self) -> bool {
        self.input.source.is_ordered()
    }

    fn weight(&self) -> Option<u64> {
        self.input.source.weight()
    }
}
