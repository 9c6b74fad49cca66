//! Runs a program over a stream of documents, as jq does.

use std::cell::{Cell, RefCell};
use std::io::Write;

use jaq_std::ValT;
use parking_lot::Mutex;
use rowlift_core::pump::{self, Feed, Shape};
use rowlift_core::{Chunks, Error, InOrder, Result};
use rowlift_files::{DocumentBlock, Documents, write_yaml_document};

use super::json::{self, Reader};
use super::program::{Compiled, Program, Stop};
use super::value::Value;

/// What the program gets as its input.
#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    Each,
    /// One array of all the documents.
    All,
    /// Null, once. The documents are there for `inputs`.
    Nothing,
}

/// How outputs are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    JsonLines,
    /// The same, with strings as their bare text.
    Raw,
    JsonArray,
    Yaml,
}

pub struct Filter {
    pub program: Program,
    pub intake: Intake,
    pub form: Form,
    pub jobs: usize,
}

pub(super) const PROGRAM_FIX: &str = "make the program allow for such a value, for example with select, // or try";

impl Filter {
    /// The output that may wait for its turn.
    const QUEUE_BYTES: usize = 16 << 20;
    /// Where a program runs on one thread, its output leaves in pieces of this size.
    const PIECE_BYTES: usize = 1 << 16;

    /// Output is flushed whenever the input that has come so far is done with.
    pub fn run(&self, documents: Documents, out: &mut (dyn Write + Send)) -> Result<()> {
        let mut output = Output { out, form: self.form, is_started: false };
        let program = &self.program;
        match (&program.across_stream, self.intake) {
            (Some(across), Intake::Each) if !program.is_sequential() => {
                self.run_in_turn(across, Intake::Nothing, documents, &mut output)?
            }
            (_, Intake::Each) if !program.is_sequential() => self.run_in_parallel(documents, &mut output)?,
            (_, intake) => self.run_in_turn(&program.filter, intake, documents, &mut output)?,
        }
        output.finish()
    }

    fn run_in_parallel(&self, documents: Documents, output: &mut Output) -> Result<()> {
        let (queue, stop_reading) = (InOrder::new(output, Self::QUEUE_BYTES), documents.stopper());
        let work = |feed: &mut Feed<DocumentBlock>| {
            let runner = self.program.runner(&self.program.filter, &|| None);
            while let Some((sequence, block)) = feed.take()? {
                let mut text = Vec::with_capacity(block.text.len());
                let outcome = Cursor::new(block, &self.program).and_then(|mut cursor| {
                    while let Some(document) = cursor.next()? {
                        let emit = |value| {
                            self.form.write(&value, &mut text);
                            Ok(())
                        };
                        runner.run(document, emit).or_else(|stop| outcome_of(stop, Some(&cursor)))?;
                    }
                    Ok(())
                });
                // An error waits for its turn too, so the output before it is the same for any count of jobs.
                let bytes = text.capacity();
                queue.push(sequence, (text, outcome), bytes, |output, (text, outcome)| {
                    output.write(&text).and(outcome)
                })?;
            }
            Ok(())
        };
        let documents = Mutex::new(Some(documents));
        let open = |_| Ok(Box::new(documents.lock().take().into_iter().flatten()) as Chunks<_>);
        pump::run(Shape { parts: 1, workers: self.jobs, open_parts: 1 }, &open, &work, &|| {
            queue.abandon();
            stop_reading();
        })
    }

    fn run_in_turn(&self, filter: &Compiled, intake: Intake, documents: Documents, output: &mut Output) -> Result<()> {
        let (pending, output) = (RefCell::new(Vec::new()), RefCell::new(output));
        let flush = || output.borrow_mut().write(&pending.take());
        let (documents, cursor) = (RefCell::new(documents), RefCell::new(None::<Cursor>));
        let read = || loop {
            if let Some(document) = cursor.borrow_mut().as_mut().map(Cursor::next).transpose()?.flatten() {
                return Ok(Some(document));
            }
            flush()?;
            let Some(block) = documents.borrow_mut().next().transpose()? else { return Ok(None) };
            cursor.replace(Some(Cursor::new(block, &self.program)?));
        };
        // A broken input is kept from the program, which could catch the error and go on with half of its data.
        let broken = RefCell::new(Ok(()));
        let check_input = || broken.borrow().clone();
        let next =
            || check_input().and_then(|()| read()).map_err(|error: Error| broken.replace(Err(error))).ok().flatten();
        let (runner, is_first) = (self.program.runner(filter, &next), Cell::new(true));
        let mut inputs = std::iter::from_fn(|| match intake {
            Intake::Each => next(),
            Intake::All => is_first.take().then(|| std::iter::from_fn(next).collect()),
            Intake::Nothing => is_first.take().then(Value::default),
        });
        let emit = |value| {
            check_input().map_err(Stop::Failed)?;
            self.form.write(&value, &mut pending.borrow_mut());
            let is_full = pending.borrow().len() >= Self::PIECE_BYTES;
            if is_full { flush().map_err(Stop::Failed) } else { Ok(()) }
        };
        let outcome = inputs.try_for_each(|input| runner.run(input, emit));
        flush()?;
        check_input()?;
        outcome.or_else(|stop| outcome_of(stop, cursor.borrow().as_ref().filter(|_| intake != Intake::All)))
    }
}

fn outcome_of(stop: Stop, cursor: Option<&Cursor>) -> Result<()> {
    match stop {
        Stop::Halted => Ok(()),
        Stop::Failed(error) => Err(error),
        Stop::Raised(words) => {
            let error = Error::new(format!("the jq program failed: {words}")).fix(PROGRAM_FIX);
            Err(cursor.map_or(error.clone(), |cursor| error.at(cursor.place())))
        }
    }
}

/// The documents of one block.
struct Cursor {
    reader: Reader,
    /// Without its text.
    block: DocumentBlock,
}

impl Cursor {
    fn new(mut block: DocumentBlock, program: &Program) -> Result<Self> {
        program.check_fields(&block.columns)?;
        Ok(Self { reader: Reader::new(std::mem::take(&mut block.text)), block })
    }

    fn place(&self) -> String {
        format!("{}, line {}", self.block.origin, self.block.first_line + self.reader.lines_before())
    }

    fn next(&mut self) -> Result<Option<Value>> {
        self.reader.next().transpose().map_err(|reason| {
            Error::new(reason).at(self.place()).fix("correct it there, or name another format, as in --from csv")
        })
    }
}

impl Form {
    fn write(self, value: &Value, out: &mut Vec<u8>) {
        match (self, value.as_bytes()) {
            (Form::Yaml, _) => return write_yaml_document(&json::to_vec(value), out),
            (Form::JsonArray, _) => {
                out.extend_from_slice(b",\n");
                return json::write(value, out);
            }
            (Form::Raw, Some(text)) => out.extend_from_slice(text),
            _ => json::write(value, out),
        }
        out.push(b'\n');
    }
}

struct Output<'w> {
    out: &'w mut (dyn Write + Send),
    form: Form,
    is_started: bool,
}

impl Output<'_> {
    fn write(&mut self, mut text: &[u8]) -> Result<()> {
        if self.form == Form::JsonArray && !self.is_started && !text.is_empty() {
            // The bracket takes the place of the first comma.
            self.out.write_all(b"[")?;
            (text, self.is_started) = (&text[1..], true);
        }
        Ok(self.out.write_all(text).and_then(|()| self.out.flush())?)
    }

    fn finish(self) -> Result<()> {
        if self.form == Form::JsonArray {
            self.out.write_all(if self.is_started { b"\n]\n" } else { b"[\n]\n" })?;
        }
        Ok(self.out.flush()?)
    }
}
