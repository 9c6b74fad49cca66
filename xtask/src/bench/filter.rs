//! Runs jq programs over the flights as JSON lines, beside jaq.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rowlift_testkit::{command, conda_package};

use super::measure::{Usage, fastest_of, measure};
use super::peers::Tools;
use super::shape::{Dataset, Shape};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Rows of data [default: 2,000,000]
    #[arg(long, value_name = "N")]
    rows: Option<u64>,
    /// Runs of each contender; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: u32,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const PROGRAMS: [(&str, &str); 6] = [
    ("unchanged", "."),
    ("a selection", r#"select(.dep_delay > 30 and .origin == "JFK")"#),
    ("a projection", r#"{carrier, flight, route: (.origin + "-" + .dest)}"#),
    ("an assignment", ".gain = (.dep_delay // 0) - (.arr_delay // 0)"),
    ("a regular expression", r#"select(.tailnum // "" | test("^N[0-9]+UA$"))"#),
    ("two outputs a row", "(.origin, .dest) as $airport | {flight, airport: ($airport | ascii_downcase)}"),
];

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let jaq = conda_package("jaq")?.join("bin/jaq");
    let flights = Dataset::generate(Shape::Flights, options.rows, &Tools::install(&[])?)?;
    let folder = tempfile::tempdir()?;
    let [input, ours, theirs] = ["input", "ours", "theirs"].map(|name| folder.path().join(format!("{name}.jsonl")));
    command::run(Command::new(&rowlift).arg("copy").arg(flights.csv()).arg(&input))?;

    let fastest = |program: &Path, arguments: [&str; 2], output: &Path| -> Result<Usage> {
        fastest_of(options.runs, || {
            // Emptying the last run's output is not part of the job.
            File::create(output)?;
            let mut shell = Command::new("sh");
            measure(shell.args(["-c", r#"exec "$@" >> "$0""#]).arg(output).arg(program).args(arguments).arg(&input))
        })
    };
    let version = command::output(Command::new(&jaq).arg("--version"))?;
    println!("| program | Rowlift: s / CPU s / MB | {}: s / CPU s / MB | ratio |\n|---|---|---|---|", version.trim());
    for (name, program) in PROGRAMS {
        let (own, peer) = (fastest(&rowlift, ["filter", program], &ours)?, fastest(&jaq, ["-c", program], &theirs)?);
        let is_same = Command::new("cmp").arg(&ours).arg(&theirs).status()?.success();
        ensure!(is_same && ours.metadata()?.len() > 0, "{name}: Rowlift's output is not jaq's");
        println!("| {name} | {} | {} | {:.1} |", own.in_short(), peer.in_short(), peer.wall / own.wall);
    }
    Ok(())
}
