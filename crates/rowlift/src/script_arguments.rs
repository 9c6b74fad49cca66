//! The flags of `copy` that name a jq program or a plug-in.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use rowlift_core::Result;
use rowlift_flow::Scripts;
use rowlift_transform::exec::{Format, PlugIn};
use rowlift_transform::jq::Program;

use crate::arguments::text_or_file;

#[derive(Args)]
pub struct ScriptArguments {
    /// Run this jq program, or the one in @FILE, on each row; each object that it gives is a row
    #[arg(long, value_name = "PROGRAM", allow_hyphen_values = true, help_heading = "Transforming")]
    jq: Option<String>,
    /// Then pass the rows through this shell command, from its standard input to its standard output
    #[arg(long, value_name = "COMMAND", help_heading = "Transforming")]
    exec: Option<String>,
    /// What that command reads and writes [default: jsonl]
    #[arg(long, value_name = "FORMAT", requires = "exec", help_heading = "Transforming")]
    exec_format: Option<FormatName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// One JSON object on each line
    Jsonl,
    /// An Arrow IPC stream
    Arrow,
}

/// The program, or for `@FILE` what that holds. jq's formats, such as `@csv`, start with the same sign.
pub fn program_text(argument: &str) -> Result<String> {
    const FORMATS: [&str; 11] =
        ["text", "json", "csv", "tsv", "html", "htmld", "uri", "urid", "sh", "base64", "base64d"];
    let first_word = argument.strip_prefix('@').and_then(|rest| rest.split([' ', '|', ',', '"']).next());
    if first_word.is_some_and(|word| FORMATS.contains(&word)) { Ok(argument.into()) } else { text_or_file(argument) }
}

impl ScriptArguments {
    pub fn scripts(&self) -> Result<Scripts> {
        let compile = |argument| Program::compile(&program_text(argument)?, Vec::new()).map(Arc::new);
        let format = match self.exec_format {
            None | Some(FormatName::Jsonl) => Format::JsonLines,
            Some(FormatName::Arrow) => Format::Arrow,
        };
        Ok(Scripts {
            jq: self.jq.as_deref().map(compile).transpose()?,
            plug_in: self.exec.clone().map(|command| PlugIn { command, format }),
        })
    }
}
