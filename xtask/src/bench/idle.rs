//! What `rowlift serve` and its processes cost while nothing happens.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rowlift_testkit::{Engine, Server, Settings, http};

use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Scheduled workflows, none of which is due
    #[arg(long, value_name = "N", default_value_t = 200)]
    workflows: usize,
    /// Live flows, each from a table of PostgreSQL to a SQLite file
    #[arg(long, value_name = "N", default_value_t = 20)]
    live: usize,
    /// How long to measure
    #[arg(long, value_name = "N", default_value_t = 60)]
    seconds: u64,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const START_WITHIN: Duration = Duration::from_secs(180);
/// Threads that the first load has left, and its memory, are given back meanwhile.
const SETTLE: Duration = Duration::from_secs(15);

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let extra = ["max_replication_slots", "max_wal_senders"].map(|name| format!("--{name}={}", options.live + 4));
    let postgres =
        Server::start(Engine::Postgres, Settings { logs_changes: true, extra: extra.into(), ..Settings::default() });
    let (source, folder) = (postgres.database(), tempfile::tempdir()?);
    let put = |name: String, text: String| fs::write(folder.path().join(name), text);
    let nightly = include_str!("../../../examples/nightly/nightly.yaml");
    for number in 0..options.workflows {
        put(format!("nightly{number}.yaml"), nightly.replace("0 2 * * *", &format!("{} 2 29 2 *", number % 60)))?;
    }
    for number in 0..options.live {
        source.execute(&format!("create table t{number} (id int primary key, note text)"));
        source.execute(&format!("insert into t{number} select n, 'row ' || n from generate_series(1, 1000) n"));
        let copy = format!("{{source: 'shop#t{number}', target: 'copy{number}.db#t', follow: true}}");
        put(format!("live{number}.yaml"), format!("steps:\n  follow:\n    copy: {copy}\n"))?;
    }

    let (log, mut command) = (folder.path().join("log"), Command::new(rowlift));
    command.args(["serve", "--listen", "127.0.0.1:0"]).arg(folder.path()).env("ROWLIFT_CONN_SHOP", source.url());
    command.env("XDG_STATE_HOME", folder.path()).stdin(Stdio::null()).stderr(fs::File::create(&log)?);
    let mut server = command.spawn()?;
    let outcome = observe(server.id(), &log, options);
    // Its steps end with it.
    server.kill().and_then(|()| server.wait())?;
    outcome
}

fn observe(server: u32, log: &std::path::Path, options: &Options) -> Result<()> {
    let is_up = || -> Result<bool> {
        let said = fs::read_to_string(log)?;
        let Some((_, rest)) = said.split_once("\"http://") else { return Ok(false) };
        let metrics =
            http::request("GET", &format!("http://{}/metrics", rest.split('"').next().context("no address")?), &[], "");
        let count =
            |name: &str| metrics.body.lines().filter(|line| line.starts_with(name) && line.ends_with(" 1")).count();
        Ok(count("rowlift_live_up") == options.live
            && count("rowlift_workflow_valid") == options.live + options.workflows)
    };
    let began = Instant::now();
    while !is_up()? {
        ensure!(began.elapsed() < START_WITHIN, "not every flow has started:\n{}", fs::read_to_string(log)?);
        std::thread::sleep(Duration::from_millis(500));
    }
    eprintln!("Every flow was up after {:.1} s.", began.elapsed().as_secs_f64());
    std::thread::sleep(SETTLE);

    let children = children_of(server)?;
    let groups = [
        ("`serve`", vec![server]),
        ("its live flows", children.clone()),
        ("all", [vec![server], children.clone()].concat()),
    ];
    let sum = |processes: &[u32], each: &dyn Fn(u32) -> Result<f64>| {
        processes.iter().map(|&id| each(id)).sum::<Result<f64>>()
    };
    let cpu = || groups.iter().map(|(_, processes)| sum(processes, &cpu_seconds)).collect::<Result<Vec<_>>>();
    let (before, began) = (cpu()?, Instant::now());
    std::thread::sleep(Duration::from_secs(options.seconds));
    let (after, seconds) = (cpu()?, began.elapsed().as_secs_f64());
    println!("| | processes | % of a core | MB, shared pages once (PSS) | MB, sum of RSS |\n|---|---|---|---|---|");
    for (index, (name, processes)) in groups.iter().enumerate() {
        let [proportional, resident] = ["Pss:", "Rss:"].map(|field| sum(processes, &|id| megabytes(id, field)));
        let share = (after[index] - before[index]) / seconds * 100.0;
        println!("| {name} | {} | {share:.2} | {:.0} | {:.0} |", processes.len(), proportional?, resident?);
    }
    ensure!(is_up()? && children_of(server)? == children, "a flow was restarted meanwhile");
    Ok(())
}

fn children_of(parent: u32) -> Result<Vec<u32>> {
    let is_child = |id: &u32| {
        fs::read_to_string(format!("/proc/{id}/status"))
            .is_ok_and(|text| text.contains(&format!("\nPPid:\t{parent}\n")))
    };
    Ok(fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(is_child)
        .collect())
}

/// From the process's own clock, since the ticks in `/proc` are too coarse.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to live locals of the types that the calls write.
    let status = unsafe {
        libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) | libc::clock_gettime(clock, &mut time)
    };
    ensure!(status == 0, "process {process} has gone");
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

fn megabytes(process: u32, field: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(field)).context("the kernel does not tell")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
