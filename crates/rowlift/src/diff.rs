//! `rowlift diff`: its arguments, and what it shows on a terminal.

use std::io::IsTerminal;
use std::num::NonZero;
use std::process::ExitCode;

use clap::Args;
use indicatif::HumanCount;
use rowlift_core::Result;
use rowlift_files::{FileKind, FileOptions, printable};
use rowlift_flow::{Change, Diff, DiffSummary, Flow, Progress, Sample, SampleRow};

use crate::arguments::{self, SourceArguments};
use crate::{display, progress_bar};

const DIFFERENT: u8 = 1;
const SAMPLE_ROWS_OF_EACH_KIND: usize = 10;
const SHOWN_COLUMNS: usize = 8;
const SHOWN_CHARS: usize = 40;

#[derive(Args)]
#[command(after_help = "\
Exit status: 0 no differences, 1 differences, 2 failed.

Examples:
  rowlift diff monday.csv tuesday.csv --key id --out delta.csv
  rowlift diff 'shop#orders' 'postgres://ann@db/shop#orders'")]
pub struct DiffArguments {
    /// The file or table as it was
    old: String,
    /// The file or table as it is
    new: String,
    /// The columns that identify a row [default: a primary key; without one, whole rows are counted]
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    key: Vec<String>,
    /// Columns whose differences do not count, and that one side may lack
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Keep only these of insert, update and delete
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = change)]
    only: Vec<Change>,
    /// Take an OLD that does not exist for an empty one
    #[arg(long)]
    missing_ok: bool,
    /// Write the delta to this file or table, in place of what it holds [default: standard output]
    #[arg(long, value_name = "ENDPOINT")]
    out: Option<String>,
    /// The delta's format, where its name does not tell
    #[arg(long, value_name = "FORMAT")]
    to: Option<FileKind>,
    /// Print the summary as one JSON object, and no delta unless --out or --to asks for it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: SourceArguments,

    /// How many threads work [default: one for each core]
    #[arg(long, short, value_name = "N", help_heading = "Running")]
    jobs: Option<NonZero<u16>>,
    /// About how much memory to use, such as 1GB [default: 256MB, or 64MB for each job if that is more]
    #[arg(long, value_name = "SIZE", value_parser = arguments::size, help_heading = "Running")]
    memory: Option<u64>,
}

fn change(text: &str) -> Result<Change, &'static str> {
    Change::ALL.into_iter().find(|change| change.name() == text).ok_or("write insert, update or delete")
}

/// Whether a command line that may not parse would have sent a delta to standard output.
pub fn may_write_to_stdout(words: &[std::ffi::OsString]) -> bool {
    let is_file = |pair: &[std::ffi::OsString]| pair[0] == "--out" && pair[1] != "-";
    !words.windows(2).any(is_file) && !words.iter().any(|word| word == "--json")
}

impl DiffArguments {
    pub fn writes_to_stdout(&self) -> bool {
        match &self.out {
            Some(out) => out == "-",
            None => self.to.is_some() || !(self.json || std::io::stdout().is_terminal()),
        }
    }

    pub fn diff(&self, to_stdout: bool) -> Result<Diff> {
        let jobs = self.jobs.map_or_else(arguments::all_cores, |jobs| jobs.get().into());
        Ok(Diff {
            reading: self.source.reading(&[self.old.clone(), self.new.clone()])?,
            key: self.key.clone(),
            ignore: self.ignore.clone(),
            only: self.only.clone(),
            missing_ok: self.missing_ok,
            out: self.out.as_deref().or(to_stdout.then_some("-")).map(arguments::endpoint).transpose()?,
            out_files: FileOptions { kind: self.to, ..FileOptions::default() },
            sample: if self.json { 0 } else { SAMPLE_ROWS_OF_EACH_KIND },
            jobs,
            memory: self.memory.map_or(Flow::usual_memory(jobs), |bytes| bytes as usize),
        })
    }

    pub fn run(&self) -> Result<ExitCode> {
        let to_stdout = self.writes_to_stdout();
        let diff = self.diff(to_stdout)?;
        let progress = Progress::default();
        let summary = progress_bar::shown_during(&progress, to_stdout, || rowlift_flow::diff(&diff, &progress))?;
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        match (self.json, diff.out) {
            (true, _) if to_stdout => display::tell(&display::json(&summary)),
            (true, _) => crate::print(&display::json(&summary))?,
            (false, Some(_)) => display::tell(&counts(&summary)),
            (false, None) => crate::print(&(draw(&summary, has_colour) + &counts(&summary)))?,
        }
        Ok(if summary.has_differences() { DIFFERENT.into() } else { ExitCode::SUCCESS })
    }
}

fn counts(summary: &DiffSummary) -> String {
    let verdict = if summary.has_differences() {
        display::changes(summary.changes)
    } else {
        format!("No differences: {} unchanged", HumanCount(summary.changes.unchanged))
    };
    let basis = if summary.key.is_empty() { "whole rows".into() } else { summary.key.join(", ") };
    display::line(&format!("{verdict} (by {basis}) in {:.2} s.", summary.seconds))
}

/// Some text, and the code of its colour.
type Span = (String, &'static str);

const PLAIN: &str = "";
const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

/// Spaces at the ends and empty text get quotes, since they may be the whole difference.
fn shown(cell: &Option<String>, from: usize) -> String {
    let Some(text) = cell else { return "NULL".into() };
    let mut part = printable(&text.chars().skip(from).take(SHOWN_CHARS).collect::<String>());
    if text.is_empty() || text.trim() != text || text == "NULL" {
        part = format!("\"{part}\"");
    }
    let dots = |is_cut: bool| if is_cut { "…" } else { "" };
    format!("{}{part}{}", dots(from > 0), dots(text.chars().count() > from + SHOWN_CHARS))
}

fn cell(row: &SampleRow, column: usize) -> Vec<Span> {
    let now = &row.cells[column];
    let Some((_, before)) = row.replaced.iter().find(|(position, _)| *position == column) else {
        return vec![(shown(now, 0), [GREEN, PLAIN, RED][row.change as usize])];
    };
    // Long texts are shown from shortly before they part.
    let [a, b] = [before, now].map(|text| text.as_deref().unwrap_or_default().chars());
    let alike = a.zip(b).take_while(|(a, b)| a == b).count();
    let from = if alike < SHOWN_CHARS { 0 } else { alike - SHOWN_CHARS / 4 };
    vec![(shown(before, from), RED), (" → ".into(), PLAIN), (shown(now, from), GREEN)]
}

/// The key and the columns that changed, and then others while there is room.
fn chosen_columns(sample: &Sample) -> Vec<usize> {
    let has_changed = |column: usize| sample.rows.iter().flat_map(|row| &row.replaced).any(|(at, _)| *at == column);
    let (mut chosen, others): (Vec<usize>, Vec<usize>) =
        (0..sample.columns.len()).partition(|&column| column < sample.key_columns || has_changed(column));
    chosen.extend(others.into_iter().take(SHOWN_COLUMNS.saturating_sub(chosen.len())));
    chosen.sort_unstable();
    chosen
}

fn draw(summary: &DiffSummary, has_colour: bool) -> String {
    let (sample, mut text) = (&summary.sample, String::new());
    if sample.rows.is_empty() {
        return text;
    }
    let columns = chosen_columns(sample);
    let names = columns.iter().map(|&column| vec![(printable(&sample.columns[column]), BOLD)]);
    let mut lines: Vec<Vec<Vec<Span>>> = vec![[Vec::new()].into_iter().chain(names).collect()];
    for row in &sample.rows {
        let (sign, colour) = [("+", GREEN), ("~", YELLOW), ("-", RED)][row.change as usize];
        lines.push([vec![(sign.into(), colour)]].into_iter().chain(columns.iter().map(|&at| cell(row, at))).collect());
    }
    let width = |cell: &[Span]| cell.iter().map(|(text, _)| text.chars().count()).sum::<usize>();
    let widths: Vec<usize> =
        (0..=columns.len()).map(|at| lines.iter().fold(0, |most, line| width(&line[at]).max(most))).collect();
    for line in &lines {
        for (cell, room) in line.iter().zip(&widths) {
            for (span, colour) in cell {
                text +=
                    &if has_colour && *colour != PLAIN { format!("\x1b[{colour}m{span}\x1b[0m") } else { span.clone() };
            }
            text += &" ".repeat(room + 2 - width(cell));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    let all: u64 = Change::ALL.iter().map(|change| change.count_in(&summary.changes)).sum();
    if all > sample.rows.len() as u64 || columns.len() < sample.columns.len() {
        text += &format!(
            "Shown: {} of {} changes, {} of {} columns. --out FILE writes all.\n",
            sample.rows.len(),
            HumanCount(all),
            columns.len(),
            sample.columns.len()
        );
    }
    text + "\n"
}
