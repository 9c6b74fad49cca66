//! Plug-ins: commands in any language that read rows on their standard input and write rows to their output.
//!
//! The output goes straight to a temporary file. So the plug-in never waits for us, whatever it buffers, and a load
//! that starts again reads that file and does not run it twice.

mod arrow_output;
mod feed;
mod json_output;
mod process;

use std::ffi::OsString;

use rowlift_core::{Error, ErrorKind, Result, Source};

use self::arrow_output::ArrowOutput;
use self::json_output::JsonOutput;
use self::process::Process;
use crate::jq::Setting;
use crate::jq::rows::{Columns, Input};

/// What messages call the plug-in's rows.
const OUTPUT: &str = "the plug-in's output";

#[derive(Clone, Debug)]
pub struct PlugIn {
    /// A line for the shell.
    pub command: String,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    JsonLines,
    /// An Arrow IPC stream.
    Arrow,
}

/// Runs the plug-in to its end over all of `source`, without the environment's `secrets`, and gives its output.
pub fn run(
    plug_in: &PlugIn,
    secrets: &[OsString],
    source: Box<dyn Source>,
    setting: Setting,
) -> Result<Box<dyn Source>> {
    // Any other kind would be a reason to try again, or to end quietly.
    let final_error = |error: Error| match error.kind() {
        ErrorKind::Interrupted => error,
        _ => error.with_kind(ErrorKind::Failed),
    };
    run_once(plug_in, secrets, source, setting).map_err(final_error)
}

fn run_once(
    plug_in: &PlugIn,
    secrets: &[OsString],
    source: Box<dyn Source>,
    setting: Setting,
) -> Result<Box<dyn Source>> {
    let mut input = Input::open(source, setting, plug_in.format == Format::Arrow)?;
    // Rows cannot be taken back from the plug-in, so no guess may be wrong.
    input.survey()?;
    let output = rowlift_files::temporary_file()?;
    let process = Process::start(&plug_in.command, secrets, output.try_clone()?)?;
    let set_aside = process.run(|stdin| feed::feed(&input, plug_in.format, stdin))?;
    let Input { known, setting, .. } = input;
    Ok(match plug_in.format {
        Format::JsonLines => {
            let read = setting.read.clone();
            Box::new(Columns::open(JsonOutput::new(output, set_aside, known, setting)?, read)?)
        }
        Format::Arrow => Box::new(ArrowOutput::open(output, set_aside, known, &setting.read)?),
    })
}
