//! Keeps a sum over a join live, from PostgreSQL to PostgreSQL: the first load, a backlog, and single changes.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rowlift_testkit::{Database, Engine, Scratch, Server, Settings};

use super::isolation;
use super::measure::{fastest_of, measure};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Orders in the table; there is a customer for every ten
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(10..))]
    rows: u64,
    /// Changes in each backlog: a hundred a transaction, of which one moves a customer and the rest update orders
    #[arg(long, value_name = "N", default_value_t = 500_000)]
    changes: u64,
    /// Backlogs; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 2)]
    runs: u32,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const QUERY: &str = "select c.region, sum(o.amount) as total, count(*) as orders
    from orders o join customers c on c.id = o.customer group by c.region";
const REGIONS: u64 = 100;

/// Multiplying by a large prime scatters a sequence over the table.
fn backlog(first: u64, Options { rows, changes, .. }: &Options) -> String {
    format!(
        "DO $$ DECLARE at int8 := {first}; BEGIN WHILE at < {first} + {changes} LOOP
            UPDATE orders SET amount = amount + 1.25, customer = CASE WHEN id % 4 = 0 THEN 1 + (id + at) % ({rows} / 10) ELSE customer END
                WHERE id = ANY (ARRAY(SELECT 1 + i * 611953 % {rows} FROM generate_series(at, at + 98) i));
            UPDATE customers SET region = 'region ' || (id + at / 100 + 1) % {REGIONS} WHERE id = 1 + at / 100 * 611953 % ({rows} / 10);
            SET LOCAL synchronous_commit = off; COMMIT; at := at + 100;
         END LOOP; END $$"
    )
}

/// The median time in milliseconds from the commit of one change to the target's.
fn lag(source: &Database, target: &Database, rows: u64) -> Result<f64> {
    let committed = |table| format!("select extract(epoch from max(pg_xact_commit_timestamp(xmin))) from {table}");
    let (mut from, mut to, mut lags) = (source.session(), target.session(), Vec::new());
    for turn in 0..31 {
        let (id, started) = (1 + turn * 611_953 % rows, Instant::now());
        from.execute(&format!("update orders set amount = amount + 1 where id = {id}"));
        let sent: f64 = from.lines(&format!("{} where id = {id}", committed("orders")))[0].parse()?;
        while lags.len() as u64 == turn {
            ensure!(started.elapsed().as_secs() < 60, "a change did not arrive");
            std::thread::sleep(Duration::from_millis(100));
            lags.extend(Some(to.lines(&committed("sums"))[0].parse::<f64>()? - sent).filter(|lag| *lag > 0.0));
        }
    }
    lags.sort_by(f64::total_cmp);
    Ok(lags[lags.len() / 2] * 1e3)
}

pub fn run(options: &Options) -> Result<()> {
    let (rowlift, home) = (options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?, Scratch::new()?);
    Engine::Postgres.install()?;
    let extra = vec!["--track_commit_timestamp=on".into()];
    let server =
        Server::start(Engine::Postgres, Settings { durable: true, logs_changes: true, extra, ..Settings::default() });
    let (source, target, rows) = (server.database(), server.database(), options.rows);
    source.execute(&format!(
        "create table customers as select i id, 'region ' || i % {REGIONS} region, md5(i::text) as name from generate_series(1::int8, {rows} / 10) i;
         create table orders as select i id, 1 + i * 7919 % ({rows} / 10) customer, (i % 99991 / 100.0)::numeric(12, 2) amount,
            date '2030-01-01' + (i % 999)::int placed, 'order ' || i note from generate_series(1::int8, {rows}) i;
         alter table customers add primary key (id); alter table orders add primary key (id); analyze"
    ));
    let flow = |flag: &str| {
        let mut command = Command::new(&rowlift);
        command.args(["copy", &source.table("orders"), &target.table("sums"), "--sql", QUERY, flag]);
        command.arg(format!("--with=customers={}", source.table("customers")));
        isolation::confine(&mut command, home.path());
        command
    };
    let check = || {
        ensure!(target.lines("table sums order by 1") == source.lines(&format!("{QUERY} order by 1")), "wrong sums");
        Ok(())
    };

    let load = measure(&mut flow("--catch-up"))?;
    let mut firsts = (0..).step_by(options.changes as usize);
    let catch_up = fastest_of(options.runs, || {
        // What the last check wrote to the log is no part of the backlog.
        measure(&mut flow("--catch-up"))?;
        source.execute(&backlog(firsts.next().unwrap_or(0), options));
        source.execute("checkpoint");
        let usage = measure(&mut flow("--catch-up"))?;
        check().map(|()| usage)
    })?;
    let mut following = flow("--follow").stderr(Stdio::null()).spawn()?;
    let lag = lag(&source, &target, rows);
    following.kill().and_then(|()| following.wait())?;
    let (lag, changes) = (lag?, options.changes as f64);
    check()?;

    println!(
        "| orders | first load, s / CPU s / MB | {changes} changes, s / CPU s / MB | changes a second | CPU µs a change | lag of one change, ms |"
    );
    println!("|---|---|---|---|---|---|");
    let (rate, cost) = (changes / catch_up.wall, catch_up.cpu / changes * 1e6);
    println!("| {rows} | {} | {} | {rate:.0} | {cost:.1} | {lag:.0} |", load.in_short(), catch_up.in_short());
    Ok(())
}
