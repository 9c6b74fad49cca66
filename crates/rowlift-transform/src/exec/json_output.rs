//! Reads the JSON lines that a plug-in wrote.

use std::fs::File;

use jiter::{Jiter, Peek};
use rowlift_core::values::Unfit;
use rowlift_core::values::json::write_compact;
use rowlift_core::{Chunks, Part, Places, RawRows, Result, Version};
use rowlift_files::Written;

use super::OUTPUT;
use crate::jq::Setting;
use crate::jq::rows::{Known, LineSource, Lines, PendingLines};

pub struct JsonOutput {
    written: Written,
    set_aside: Vec<Lines>,
    known: Known,
    setting: Setting,
}

impl JsonOutput {
    pub fn new(file: File, set_aside: Vec<Lines>, known: Known, setting: Setting) -> Result<Self> {
        Ok(Self { written: Written::new(OUTPUT, file)?, set_aside, known, setting })
    }

    fn lines(&self, text: Vec<u8>, first_line: u64) -> Result<Lines> {
        let mut lines = Lines { text: Vec::with_capacity(text.len()), ..Lines::default() };
        let (mut places, mut spans, mut start) = (Places::lines(OUTPUT.into(), first_line), Vec::new(), 0);
        for (end, number) in memchr::memchr_iter(b'\n', &text).chain([text.len()]).zip(first_line..) {
            let span = std::mem::replace(&mut start, end + 1)..end;
            let (line, row) = (text[span.clone()].trim_ascii(), lines.batch.rows);
            if line.is_empty() {
                continue;
            }
            places.set(row, number);
            spans.push(span);
            match check_object(line) {
                Err(cause) if !self.setting.sets_aside() => return Err(cause.stops_run(places.describe(row))),
                Err(cause) => lines.push_misfit(cause),
                Ok(()) => {
                    // A carriage return would end the line for the reader of columns.
                    match memchr::memchr(b'\r', line) {
                        Some(_) => write_compact(line, &mut lines.text),
                        None => lines.text.extend_from_slice(line),
                    }
                    lines.text.push(b'\n');
                    lines.batch.rows += 1;
                }
            }
        }
        lines.batch.places = places;
        lines.batch.raw = self.setting.sets_aside().then(|| RawRows { text: text.into(), spans });
        Ok(lines)
    }
}

fn check_object(line: &[u8]) -> Result<(), Unfit> {
    let mut parser = Jiter::new(line).with_allow_inf_nan();
    if parser.peek().is_ok_and(|start| start == Peek::Object)
        && parser.next_skip().and_then(|()| parser.finish()).is_ok()
    {
        return Ok(());
    }
    let start: String = String::from_utf8_lossy(line).chars().take(80).collect();
    Err(Unfit::other(
        format!("{start:?} is not a JSON object"),
        "make the plug-in print one object on each line, and its messages to standard error",
    ))
}

impl LineSource for JsonOutput {
    fn known(&self) -> &Known {
        &self.known
    }

    fn survey(&mut self) -> Result<()> {
        Ok(())
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(vec![Part::default()])
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, PendingLines<'_>>> {
        let set_aside =
            self.set_aside.iter().map(|lines| Ok(PendingLines { weight: 0, make: Box::new(|| Ok(lines.clone())) }));
        let written = self.written.lines(self.setting.read.chunk_bytes)?.map(move |block| {
            let (text, first_line) = block?;
            Ok(PendingLines { weight: text.len() as u64, make: Box::new(move || self.lines(text, first_line)) })
        });
        Ok(Box::new(set_aside.chain(written)))
    }

    /// Nothing tells whether a command would write the same again.
    fn version(&self, _: &Part) -> Result<Option<Version>> {
        Ok(None)
    }

    fn max_open_parts(&self) -> usize {
        1
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        Some(self.written.size())
    }
}
