//! `rowlift filter`.

use std::io::IsTerminal;
use std::num::NonZero;

use clap::{Args, Parser};
use rowlift_core::{At, Error, Result};
use rowlift_files::{Documents, FileKind, FileOptions, Format, Location};
use rowlift_flow::Progress;
use rowlift_transform::jq::{Filter, Form, Intake, Program, Variable};

use crate::arguments::{CopyArguments, all_cores};
use crate::script_arguments::program_text;

pub const EXAMPLES: &str = "\
Examples:
  rowlift filter 'select(.total > 100) | {id, total}' orders.jsonl
  rowlift filter -r --arg city Bonn 'select(.city == $city) | .name' people.csv
  rowlift filter --slurp 'map(.total) | add' < orders.jsonl";

#[derive(Args)]
pub struct FilterArguments {
    /// A jq program, a filter of Yertl's, or @FILE
    program: String,
    /// JSON, YAML or any other format; - is standard input [default: -]
    #[arg(value_name = "FILE")]
    files: Vec<String>,
    /// The input's format, where its name does not tell and it is neither JSON nor YAML
    #[arg(long, value_name = "FORMAT")]
    from: Option<FileKind>,
    /// The output's format [default: table on a terminal, else jsonl]
    #[arg(long, value_name = "FORMAT")]
    to: Option<FileKind>,
    /// Print a string as its bare text, and anything else as JSON
    #[arg(long, short, short_alias = 'x', alias = "raw-output", conflicts_with = "to")]
    raw: bool,
    /// Run the program once, on an array of all documents
    #[arg(long, short)]
    slurp: bool,
    /// Run the program once, on null; it can read the documents with `inputs`
    #[arg(long, short, conflicts_with = "slurp")]
    null_input: bool,
    /// Give the program $NAME as a string; may be repeated
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    arg: Vec<String>,
    /// Give the program $NAME as a JSON value; may be repeated
    #[arg(long, num_args = 2, value_names = ["NAME", "JSON"], allow_hyphen_values = true)]
    argjson: Vec<String>,
    /// How many threads work [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZero<u16>>,
}

impl FilterArguments {
    pub fn run(&self) -> Result<()> {
        let texts = self.arg.as_chunks().0.iter().map(|[name, text]| Ok(Variable::text(name, text)));
        let values = self.argjson.as_chunks().0.iter().map(|[name, json]| Variable::json(name, json));
        let program = Program::compile(&program_text(&self.program)?, texts.chain(values).collect::<Result<_>>()?)?;
        let files = if self.files.is_empty() { &["-".into()] } else { &self.files[..] };
        let locate = |file: &String| match Location::of_feed_or_url(file)? {
            Some(feed) if feed.is_feed => {
                Err(Error::new("filter reads no feeds").fix("use rowlift copy feed:… - --jq PROGRAM"))
            }
            remote => Ok(remote.unwrap_or_else(|| Location::parse(file))),
        };
        let locations = files.iter().map(locate).collect::<Result<Vec<_>>>()?;
        let documents = Documents::open(&locations, &FileOptions { kind: self.from, ..FileOptions::default() })?;

        let usual = if std::io::stdout().is_terminal() { Format::Table } else { Format::JsonLines };
        let kind = self.to.unwrap_or(FileKind::plain(usual));
        let form = match kind.format {
            _ if self.raw => Some(Form::Raw),
            _ if kind != FileKind::plain(kind.format) => None,
            Format::JsonLines => Some(Form::JsonLines),
            Format::Json => Some(Form::JsonArray),
            Format::Yaml => Some(Form::Yaml),
            _ => None,
        };
        let intake = match (self.slurp, self.null_input) {
            (true, _) => Intake::All,
            (_, true) => Intake::Nothing,
            _ => Intake::Each,
        };
        let jobs = self.jobs.map_or_else(all_cores, |jobs| jobs.get().into());
        let filter = Filter { program, intake, form: form.unwrap_or(Form::JsonLines), jobs };
        if form.is_some() {
            return filter.run(documents, &mut std::io::stdout());
        }
        // The other formats need every column before their first row.
        let folder = tempfile::tempdir().at("a temporary folder")?;
        let path = folder.path().join("output.jsonl");
        filter.run(documents, &mut std::fs::File::create(&path).at(path.display())?)?;
        convert(&path.to_string_lossy(), kind)
    }
}

/// Copies a file to standard output.
fn convert(path: &str, kind: FileKind) -> Result<()> {
    #[derive(Parser)]
    struct Copy {
        #[command(flatten)]
        arguments: CopyArguments,
    }
    let copy = Copy::try_parse_from(["copy", path, "-", "--to", &kind.to_string()]);
    let flow = copy.map_err(|mistake| Error::new(mistake.to_string()))?.arguments.flow()?;
    rowlift_flow::copy(&flow, &Progress::default()).map(drop)
}
