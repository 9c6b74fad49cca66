//! Rowlift's development chores, run as `cargo xtask COMMAND`.

mod bench;
mod cargo;
mod checks;
mod servers;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Rowlift's development chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Install the servers and data that the tests need, then run the tests
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check formatting, run clippy with warnings denied, and check the Python (ruff, mypy) and the page (tsc, Biome)
    Lint,
    /// Run the tests that read a folder of real files and databases
    Corpus {
        /// The corpus folder
        dir: PathBuf,
    },
    /// Rewrite the pages of the manual that are made from the program
    Docs,
    /// Time Rowlift beside its peers, check the rows, and print a Markdown table
    Bench(bench::Options),
    /// Time a load into the HANA stand-in beside a Node script, and loads over a slow link
    BenchLoads(bench::loads::Options),
    /// Time jq filters over JSON lines beside jaq, and compare the outputs
    BenchFilter(bench::filter::Options),
    /// Time SQL flows, an upsert and the pipe tools beside their peers
    BenchFlows(bench::flows::Options),
    /// Time a sum over a join that is kept live from PostgreSQL
    BenchLiveSql(bench::live_sql::Options),
    /// Time a diff of two CSV files beside DuckDB and Polars
    BenchDiff(bench::diff::Options),
    /// Time catching up with PostgreSQL beside apitap, and measure the lag
    BenchLive(bench::live::Options),
    /// Check the text functions against Python's transformers, and time both; this installs 6 GB of packages
    BenchText(bench::text::Options),
    /// Measure the CPU time and memory of `rowlift serve` with many workflows and live flows, all idle
    BenchIdle(bench::idle::Options),
    /// Follow MariaDB, MySQL, SQLite and the HANA stand-in: changes beside a first load, idle cost and lag
    BenchSources(bench::sources::Options),
    /// Start PostgreSQL, MariaDB and MySQL, print their URLs, and stay until interrupted
    Servers,
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Test { arguments } => checks::test(&arguments),
        Chore::Lint => checks::lint(),
        Chore::Docs => checks::write_docs(),
        Chore::Corpus { dir } => checks::corpus(&dir),
        Chore::Bench(options) => bench::run(&options),
        Chore::BenchLoads(options) => bench::loads::run(&options),
        Chore::BenchFilter(options) => bench::filter::run(&options),
        Chore::BenchFlows(options) => bench::flows::run(&options),
        Chore::BenchLiveSql(options) => bench::live_sql::run(&options),
        Chore::BenchDiff(options) => bench::diff::run(&options),
        Chore::BenchLive(options) => bench::live::run(&options),
        Chore::BenchText(options) => bench::text::run(&options),
        Chore::BenchIdle(options) => bench::idle::run(&options),
        Chore::BenchSources(options) => bench::sources::run(&options),
        Chore::Servers => servers::serve(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
