//! Times what is more than a copy: SQL beside DuckDB, an upsert beside the loaders, and the pipe tools beside `copy`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rowlift_testkit::{Engine, command};

use super::arena::{Arena, Place};
use super::job::{Source, Target};
use super::load::quote;
use super::measure::{Usage, fastest_of, measure};
use super::peers::{Peer, Tools};
use super::shape::{Dataset, KEY, Shape};
use super::{checksum, isolation, name};
use crate::cargo;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Sql,
    Upsert,
    Pipeline,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to time [default: all]
    #[arg(long = "part", value_name = "NAME")]
    parts: Vec<Part>,
    /// Rows of data [default: 2,000,000]
    #[arg(long, value_name = "N")]
    rows: Option<u64>,
    /// Runs of each contender; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: u32,
    /// Also run the upsert with Sling and ingestr
    #[arg(long)]
    all_peers: bool,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const QUERIES: [(&str, &str); 5] = [
    ("filter", "select * from src where dep_delay > 30 and origin = 'JFK'"),
    ("computed columns", "select id, origin || '-' || dest as route, dep_delay - arr_delay as gain from src"),
    (
        "aggregate",
        "select carrier, origin, month, count(*) as n, max(arr_delay) as worst from src group by carrier, origin, month",
    ),
    ("join with a small table", "select src.*, p.trips from src join planes p on p.tailnum = src.tailnum"),
    ("join with a large table", "select src.id, src.dest, o.air_time from src join other o on o.id = src.id"),
];

struct Flows {
    rowlift: PathBuf,
    tools: Tools,
    flights: Dataset,
    arena: Arena,
    runs: u32,
}

fn show(job: &str, own: Usage, peer: &str, theirs: Usage) {
    println!("| {job} | {} | {peer} | {} | {:.2} |", own.in_short(), theirs.in_short(), theirs.wall / own.wall);
}

fn quoted(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?.canonicalize()?;
    let peers = &[Peer::Duckdb, Peer::Ingestr, Peer::Sling][..if options.all_peers { 3 } else { 1 }];
    let tools = Tools::install(peers)?;
    let flights = Dataset::generate(Shape::Flights, options.rows, &tools)?;
    Engine::Postgres.install()?;
    isolation::leave_network().context("cannot enter a network namespace")?;
    let flows = Flows { rowlift, tools, flights, arena: Arena::new()?, runs: options.runs };
    println!("| job | Rowlift: s / CPU s / MB | beside | its s / CPU s / MB | ratio |\n|---|---|---|---|---|");
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        match part {
            Part::Sql => flows.sql()?,
            Part::Upsert => flows.upsert(peers)?,
            Part::Pipeline => flows.pipeline()?,
        }
    }
    Ok(())
}

impl Flows {
    fn copy(&self) -> Command {
        let mut command = Command::new(&self.rowlift);
        command.arg("copy");
        command
    }

    fn sql(&self) -> Result<()> {
        let (folder, csv) = (self.arena.workspace()?, self.flights.keyed_csv()?);
        let [parquet, planes, ours, theirs] =
            ["flights", "planes", "ours", "theirs"].map(|name| folder.path().join(format!("{name}.parquet")));
        command::run(&mut self.tools.duckdb(&format!(
            "copy (from {0}) to {1}; copy (select tailnum, count(*) as trips from {0} group by all) to {2}",
            quoted(&csv),
            quoted(&parquet),
            quoted(&planes)
        )))?;
        for (format, source) in [("CSV", &csv), ("Parquet", &parquet)] {
            for (job, sql) in QUERIES {
                let others = [("planes", &planes), ("other", &parquet)];
                let with = others.iter().filter(|(name, _)| sql.contains(name));
                let with: Vec<_> = with.map(|(name, path)| format!("--with={name}={}", path.display())).collect();
                let own = fastest_of(self.runs, || {
                    measure(self.copy().args([source, &ours]).args(["--mode", "replace", "--sql", sql]).args(&with))
                })?;
                let tables = [("src", source)].into_iter().chain(others);
                let tables: Vec<_> = tables.map(|(name, path)| format!("{name} as (from {})", quoted(path))).collect();
                let script = format!("copy (with {} {sql}) to {}", tables.join(", "), quoted(&theirs));
                let peer = fastest_of(self.runs, || measure(&mut self.tools.duckdb(&script)))?;
                let sum = |path| {
                    let sql = format!("select count(*), sum(hash(t::varchar)) from {} t", quoted(path));
                    command::output(&mut self.tools.duckdb(&sql))
                };
                ensure!(sum(&ours)? == sum(&theirs)?, "{job}: Rowlift's rows are not DuckDB's");
                show(&format!("{job}, {format}"), own, "DuckDB", peer);
            }
        }
        Ok(())
    }

    fn upsert(&self, peers: &[Peer]) -> Result<()> {
        let folder = self.arena.workspace()?;
        let changed = folder.path().join("changed.csv");
        command::run(&mut self.tools.duckdb(&format!(
            "copy (select * replace (if({KEY}::int % 100 = 0, (minute::int + 1)::text, minute) as minute) \
             from read_csv({}, all_varchar = true) order by {KEY}::int) to {}",
            quoted(&self.flights.keyed_csv()?),
            quoted(&changed)
        )))?;
        let source = Place::Csv(changed);
        let expected = checksum::of(&source, &self.flights, &self.tools)?;
        let timed = |peer: Option<Peer>| {
            fastest_of(self.runs, || {
                let target =
                    self.arena.source(Source::Table { engine: Engine::Postgres, keyed: true }, &self.flights)?;
                let mut command =
                    peer.map_or_else(|| self.copy(), |peer| peer.upsert(&source, &target, &self.flights, &self.tools));
                if peer.is_none() {
                    command.args([&source.endpoint(), &target.endpoint(), "--mode", "upsert"]);
                }
                isolation::confine(&mut command, folder.path());
                self.arena.settle();
                let usage = measure(&mut command)?;
                let found = checksum::of(&target, &self.flights, &self.tools)?;
                ensure!(found == expected, "wrong result: {}", found.difference(&expected));
                Ok(usage)
            })
        };
        let own = timed(None)?;
        for &peer in peers {
            match timed(Some(peer)) {
                Ok(theirs) => show("upsert into PostgreSQL, 1% changed", own, &name(peer), theirs),
                Err(error) => eprintln!("{}: {error:#}", name(peer)),
            }
        }
        Ok(())
    }

    fn pipeline(&self) -> Result<()> {
        let source = self.arena.source(Source::Table { engine: Engine::Postgres, keyed: true }, &self.flights)?;
        let expected = checksum::of(&source, &self.flights, &self.tools)?;
        let names = [KEY].into_iter().chain(self.flights.columns.iter().map(|column| column.name.as_str()));
        let fields: Vec<String> = names.map(|name| format!("$.{name}")).collect();
        let timed = |script: &str| {
            fastest_of(self.runs, || {
                let target = self.arena.target(Target::KeyedTable(Engine::Postgres), &self.flights, Path::new(""));
                let mut shell = Command::new("bash");
                shell
                    .args(["-o", "pipefail", "-c", script])
                    .arg(&self.rowlift)
                    .args([source.endpoint(), target.endpoint()]);
                self.arena.settle();
                let usage = measure(shell.arg(format!("insert into t values ({})", fields.join(", "))))?;
                ensure!(checksum::of(&target, &self.flights, &self.tools)? == expected, "wrong result");
                Ok(usage)
            })
        };
        let piped = timed(
            r#""$0" query "${1%#*}" 'select * from src' | "$0" filter 'select(.id > 0)' | "$0" write "${2%#*}" "$3""#,
        )?;
        show("query, filter and write", piped, "copy", timed(r#""$0" copy "$1" "$2""#)?);
        Ok(())
    }
}
