//! Follows a PostgreSQL table of flights into another: a backlog beside apitap, the lag, and one huge transaction.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rowlift_testkit::{Database, Engine, Scratch, Server, Settings, command};

use super::arena::{Place, Table};
use super::measure::{Usage, fastest_of, measure};
use super::peers::{Peer, Tools};
use super::shape::{Dataset, Shape};
use super::{checksum, isolation, load};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Rows in the table
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    rows: u64,
    /// Changes in each backlog: three fifths updates, and a fifth each inserts and deletes
    #[arg(long, value_name = "N", default_value_t = 500_000)]
    changes: u64,
    /// Backlogs for each contender; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 2)]
    runs: u32,
    /// Rows in the huge transaction
    #[arg(long, value_name = "N", default_value_t = 5_000_000)]
    huge: u64,
    /// Run Rowlift alone
    #[arg(long)]
    no_peers: bool,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const TRANSACTION_ROWS: u64 = 100;
/// Multiplying by it scatters a sequence over the table, and no row comes twice.
const SCATTER: u64 = 611_953;

fn follow(rowlift: &Path, [source, target]: [&Database; 2], table: &str, flag: &str, home: &Path) -> Command {
    let mut command = Command::new(rowlift);
    command.args(["copy", &source.table(table), &target.table(table), flag]);
    isolation::confine(&mut command, home);
    command
}

/// The statements that change the rows from this place of the scattered sequence on.
fn changes(first: u64, count: u64, rows: u64, columns: &str) -> String {
    let ids = |part: u64, fifths: u64| {
        format!(
            "ARRAY(SELECT 1 + i * {SCATTER} % {rows} FROM generate_series(at + {}, at + {}) i)",
            TRANSACTION_ROWS * part / 5,
            TRANSACTION_ROWS * (part + fifths) / 5 - 1
        )
    };
    format!(
        "DO $$ DECLARE at int8 := {first}; BEGIN WHILE at < {} LOOP
            UPDATE t SET dep_delay = coalesce(dep_delay, 0) + 1 WHERE id = ANY ({});
            INSERT INTO t SELECT id + {rows}, {columns} FROM t WHERE id = ANY ({});
            DELETE FROM t WHERE id = ANY ({});
            SET LOCAL synchronous_commit = off; COMMIT; at := at + {TRANSACTION_ROWS};
         END LOOP; END $$",
        first + count,
        ids(0, 3),
        ids(3, 1),
        ids(4, 1)
    )
}

/// Updates rows at a steady rate, and returns each one's time from commit to commit, in rising order.
fn lags([source, target]: [&Database; 2], year: u32, rate: u64, transactions: u64, rows: u64) -> Vec<f64> {
    let (mut session, started, each) = (source.session(), Instant::now(), rate.div_ceil(200));
    let mut random = fastrand::Rng::with_seed(year.into());
    for number in 0..transactions {
        let due = started + Duration::from_secs_f64((number * each) as f64 / rate as f64);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let ids: Vec<String> = (0..each).map(|_| random.u64(1..=rows).to_string()).collect();
        session.execute(&format!("UPDATE t SET year = {year}, flight = {number} WHERE id IN ({})", ids.join(",")));
    }
    eprintln!("{:.0} changes a second were asked for", (transactions * each) as f64 / started.elapsed().as_secs_f64());
    std::thread::sleep(Duration::from_secs(3));
    let commits = |database: &Database| -> HashMap<String, f64> {
        let select =
            format!("SELECT id, extract(epoch FROM pg_xact_commit_timestamp(xmin)) FROM t WHERE year = {year}");
        database
            .lines(&select)
            .iter()
            .filter_map(|line| line.split_once('|').and_then(|(id, time)| Some((id.into(), time.parse().ok()?))))
            .collect()
    };
    let arrived = commits(target);
    let mut lags: Vec<f64> =
        commits(source).iter().map(|(id, sent)| arrived.get(id).map_or(f64::INFINITY, |at| at - sent)).collect();
    lags.sort_by(f64::total_cmp);
    lags
}

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let (tools, home) = (Tools::install(&[])?, Scratch::new()?);
    let dataset = Dataset::generate(Shape::Flights, Some(options.rows), &tools)?;
    let columns: Vec<&str> = dataset.columns.iter().map(|column| column.name.as_str()).collect();
    Engine::Postgres.install()?;
    isolation::leave_network().context("cannot enter a network namespace, which keeps peers from sending telemetry")?;
    let extra = vec!["--track_commit_timestamp=on".into()];

    println!("| catching up | s | CPU s | MB | time over Rowlift's |\n|---|---|---|---|---|");
    let (mut our_wall, mut rest) = (None, Vec::new());
    for name in ["Rowlift", "apitap"].into_iter().take(if options.no_peers { 1 } else { 2 }) {
        let settings = Settings { durable: true, logs_changes: true, extra: extra.clone(), ..Settings::default() };
        let server = Server::start(Engine::Postgres, settings);
        let places = [(); 2].map(|()| Place::Table(Table { database: server.database(), name: "t", exists: true }));
        let [Place::Table(table), Place::Table(Table { database: target, .. })] = &places else { unreachable!() };
        let ends @ [source, _] = [&table.database, target];
        source.execute(&load::create_table(table, &dataset, true));
        command::run(&mut source.client_command(&load::from_csv(table, &dataset, true, &dataset.keyed_csv()?)))?;
        let mut catch_up = match name {
            "Rowlift" => follow(&rowlift, ends, "t", "--catch-up", home.path()),
            _ => tools.environment(Peer::Apitap).python(
                "import apitap; apitap.transfer(a[0], a[1], table='t', mode='log_based')",
                &[&source.url(), &target.url()],
            ),
        };
        isolation::confine(&mut catch_up, home.path());
        let mut first = (0..).step_by(options.changes as usize);
        measure(&mut catch_up).context(name)?;
        let Usage { wall, cpu, peak_megabytes, .. } = fastest_of(options.runs, || {
            ends.iter().for_each(|database| database.execute("vacuum (freeze, analyze) t"));
            // The log of the first load and of the vacuum is no part of the backlog.
            measure(&mut catch_up).context(name)?;
            source.execute(&changes(first.next().unwrap_or(0), options.changes, options.rows, &columns.join(", ")));
            source.execute("checkpoint");
            let usage = measure(&mut catch_up).context(name)?;
            let [expected, found] = [&places[0], &places[1]].map(|place| checksum::of(place, &dataset, &tools));
            ensure!(expected? == found?, "{name} wrote other rows");
            Ok(usage)
        })?;
        println!(
            "| {name} | {wall:.2} | {cpu:.2} | {peak_megabytes:.0} | {:.2} |",
            wall / *our_wall.get_or_insert(wall)
        );
        if name == "Rowlift" {
            rest = lag_and_memory(options, &rowlift, ends, home.path())?;
        }
    }
    rest.iter().for_each(|line| println!("{line}"));
    Ok(())
}

fn lag_and_memory(
    options: &Options,
    rowlift: &Path,
    ends @ [source, target]: [&Database; 2],
    home: &Path,
) -> Result<Vec<String>> {
    let mut lines = vec!["\n| changes a second | median lag, ms | 99th percentile, ms |\n|---|---|---|".to_string()];
    let mut following = follow(rowlift, ends, "t", "--follow", home).stderr(Stdio::null()).spawn()?;
    std::thread::sleep(Duration::from_secs(3));
    for (year, rate, transactions) in [(3000, 4, 40), (3001, 10_000, 3000)] {
        let lags = lags(ends, year, rate, transactions, options.rows);
        lines.push(format!(
            "| {rate} | {:.0} | {:.0} |",
            lags[lags.len() / 2] * 1e3,
            lags[lags.len() * 99 / 100] * 1e3
        ));
    }
    following.kill().and_then(|()| following.wait())?;

    source.execute("create table huge (id bigint primary key, note text)");
    let mut catch_up = follow(rowlift, ends, "huge", "--catch-up", home);
    measure(&mut catch_up)?;
    source.execute(&format!("insert into huge select i, md5(i::text) from generate_series(1, {}) i", options.huge));
    let usage = measure(&mut catch_up)?;
    ensure!(target.value("select count(*) from huge") == options.huge.to_string(), "rows are missing");
    lines.push(format!("\nOne transaction of {} rows: {} (s / CPU s / MB)", options.huge, usage.in_short()));
    Ok(lines)
}
