//! Times Rowlift beside its peers, on private servers, and checks what each one wrote.

mod arena;
mod checksum;
pub mod diff;
mod distance;
pub mod filter;
pub mod flows;
pub mod idle;
mod isolation;
mod job;
pub mod live;
pub mod live_sql;
mod load;
pub mod loads;
mod measure;
mod peers;
mod report;
mod shape;
pub mod sources;
pub mod text;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rowlift_testkit::Engine;

use self::arena::{Arena, Place};
use self::job::Job;
use self::measure::Usage;
use self::peers::{Peer, Tools};
use self::report::{Entry, Race};
use self::shape::{Dataset, Shape};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Jobs to run [default: all]
    #[arg(long = "job", value_name = "NAME")]
    jobs: Vec<Job>,
    /// Shapes of data to run them on
    #[arg(long = "shape", value_name = "NAME", default_value = "flights")]
    shapes: Vec<Shape>,
    /// Rows of data [default: 2,000,000; 200,000 for text; 100,000 for wide]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rows: Option<u64>,
    /// Runs of each contender; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run only these peers
    #[arg(long = "peer", value_name = "NAME", group = "choice")]
    peers: Vec<Peer>,
    /// Also run Sling, ingestr and dlt, which are large and slow
    #[arg(long, group = "choice")]
    all_peers: bool,
    /// Run Rowlift alone
    #[arg(long, group = "choice")]
    no_peers: bool,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

impl Options {
    fn includes(&self, peer: Peer) -> bool {
        match self.peers.as_slice() {
            [] => !self.no_peers && (self.all_peers || !peer.is_popular_loader()),
            chosen => chosen.contains(&peer),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let jobs = if options.jobs.is_empty() { Job::value_variants() } else { &options.jobs };
    let rowlift = match &options.rowlift {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        None => cargo::build_rowlift()?,
    };

    // Everything that needs the network comes first.
    let peers: Vec<Peer> = Peer::value_variants().iter().copied().filter(|&peer| options.includes(peer)).collect();
    let tools = Tools::install(&peers)?;
    Engine::Postgres.install()?;
    Engine::MariaDb.install()?;
    jobs.iter().any(|job| job.uses_odbc()).then(rowlift_testkit::odbc::install).transpose()?;
    let (start_up_jobs, bulk_jobs): (Vec<Job>, Vec<Job>) = jobs.iter().partition(|&&job| job == Job::TinyCsvToSqlite);
    let mut rounds = Vec::new();
    for &shape in options.shapes.iter().filter(|_| !bulk_jobs.is_empty()) {
        rounds.push((Dataset::generate(shape, options.rows, &tools)?, &bulk_jobs));
    }
    rounds.push((Dataset::generate(Shape::Tiny, None, &tools)?, &start_up_jobs));
    isolation::leave_network().context("cannot enter a network namespace, which keeps peers from sending telemetry")?;

    let bench = Bench { arena: Arena::new()?, rowlift: &rowlift, tools: &tools, peers: &peers, runs: options.runs };
    let mut races = Vec::new();
    for (dataset, jobs) in &rounds {
        for &job in *jobs {
            races.push(bench.race(job, dataset)?);
        }
    }
    report::print(&races);
    ensure!(races.iter().all(|race| race.rowlift.is_ok()), "Rowlift failed or wrote wrong rows");
    Ok(())
}

struct Bench<'a> {
    arena: Arena,
    rowlift: &'a Path,
    tools: &'a Tools,
    peers: &'a [Peer],
    runs: u32,
}

impl Bench<'_> {
    /// Runs every contender on one job, in turns, so that a slow spell of the machine hits them alike.
    fn race(&self, job: Job, dataset: &Dataset) -> Result<Race> {
        let source = self.arena.source(job.source(), dataset)?;
        let expected = checksum::of(&Place::Csv(dataset.csv()), dataset, self.tools)?;
        let heat = Heat { bench: self, job, dataset, source: &source, expected: &expected };
        let peers = job.peers().iter().copied().filter(|peer| self.peers.contains(peer));
        let mut race = Race {
            job,
            data: format!("{} x {}", name(dataset.shape), dataset.rows),
            rowlift: heat.run(None)?,
            peers: peers.map(|peer| Ok((peer, heat.run(Some(peer))?))).collect::<Result<_>>()?,
        };
        for _ in 1..self.runs {
            heat.improve(None, &mut race.rowlift)?;
            for (peer, entry) in &mut race.peers {
                heat.improve(Some(*peer), entry)?;
            }
        }
        Ok(race)
    }
}

/// One job on one data set, ready to be run by any contender: a peer, or `None` for Rowlift.
struct Heat<'a> {
    bench: &'a Bench<'a>,
    job: Job,
    dataset: &'a Dataset,
    source: &'a Place,
    expected: &'a checksum::Checksum,
}

impl Heat<'_> {
    fn run(&self, peer: Option<Peer>) -> Result<Entry> {
        let Bench { arena, tools, rowlift, .. } = self.bench;
        let home = arena.workspace()?;
        let target = arena.target(self.job.target(), self.dataset, home.path());
        let mut command = match peer {
            Some(peer) => peer.command(self.source, &target, self.dataset, tools),
            None => {
                let source = match self.source {
                    Place::Table(table) if self.job.uses_odbc() => {
                        format!("{}#{}", rowlift_testkit::odbc::url(&table.database), table.name)
                    }
                    place => place.endpoint(),
                };
                let mut command = Command::new(rowlift);
                command.args(["copy", &source, &target.endpoint()]).args(self.job.flags());
                command
            }
        };
        isolation::confine(&mut command, home.path());
        arena.settle();
        let entry = measure::measure(&mut command).and_then(|usage| {
            let found = checksum::of(&target, self.dataset, tools).context("wrong result")?;
            ensure!(&found == self.expected, "wrong result: {}", found.difference(self.expected));
            Ok(Usage { parquet_bytes: target.parquet_bytes(), ..usage })
        });
        let outcome = entry.as_ref().map_or_else(|error| format!("{error:#}"), |usage| format!("{:.3} s", usage.wall));
        eprintln!("{}, {}: {outcome}", name(self.job), peer.map_or("rowlift".into(), name));
        Ok(entry)
    }

    /// Runs again and keeps the faster result. A failure in any run stands.
    fn improve(&self, peer: Option<Peer>, best: &mut Entry) -> Result<()> {
        if let Ok(so_far) = best {
            let entry = self.run(peer)?;
            if !entry.as_ref().is_ok_and(|usage| usage.wall >= so_far.wall) {
                *best = entry;
            }
        }
        Ok(())
    }
}

/// A value's spelling on the command line.
fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
