//! Follows MariaDB, MySQL, SQLite and the HANA stand-in into PostgreSQL: changes beside a first load, and while idle.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rowlift_testkit::{Database, Engine, Scratch, Session};

use super::idle::cpu_seconds;
use super::isolation;
use super::measure::{Usage, measure};
use super::peers::Tools;
use super::shape::{Dataset, KEY, Shape};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Rows of flights
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    rows: u64,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const IDLE_FLOWS: usize = 20;
/// By then every source is looked at as seldom as it will be.
const SETTLE: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(5);

struct Setting<'a> {
    rowlift: &'a Path,
    home: &'a Path,
    source: Database,
    target: Database,
}

/// They are killed when it is dropped.
struct Flows(Vec<Child>);

impl Drop for Flows {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|flow| drop(flow.kill().and_then(|()| flow.wait())));
    }
}

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let csv = Dataset::generate(Shape::Flights, Some(options.rows), &Tools::install(&[])?)?.keyed_csv()?;
    let (home, mut lines) = (Scratch::new()?, Vec::new());
    for engine in [Engine::MariaDb, Engine::MySql, Engine::Sqlite, Engine::Hana] {
        let (source, target) = (Database::followable(engine), Database::new(Engine::Postgres));
        let setting = Setting { rowlift: &rowlift, home: home.path(), source, target };
        let [load, updates, inserts] = setting.in_bulk(&csv.to_string_lossy())?.map(Usage::in_short);
        let (share, lag) = setting.while_idle()?;
        lines.push(format!("| {engine} | {load} | {inserts} | {updates} | {share:.2} | {lag:.0} |"));
    }
    println!("{} rows of flights, as s / CPU s / MB; the changes come in one transaction.\n", options.rows);
    println!(
        "| source | first load | inserts | updates | {IDLE_FLOWS} idle flows, % of a core | median lag when idle, ms |"
    );
    println!("|---|---|---|---|---|---|\n{}", lines.join("\n"));
    Ok(())
}

fn wait_for(session: &mut Session, select: &str, value: &str) -> Result<Duration> {
    let started = Instant::now();
    while session.try_execute(select).is_err() || session.lines(select) != [value] {
        ensure!(started.elapsed() < Duration::from_secs(120), "`{select}` never gave {value}");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(started.elapsed())
}

impl Setting<'_> {
    fn copy(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.rowlift);
        isolation::confine(command.arg("copy").args(arguments), self.home);
        command
    }

    fn follow(&self, table: &str, flag: &str) -> Command {
        self.copy(&[&self.source.table(table), &self.target.table(table), "--prepare-source", flag])
    }

    /// The first load, an update of every row, and the insert of every row.
    fn in_bulk(&self, csv: &str) -> Result<[Usage; 3]> {
        let fill = |mode: &[&str]| measure(&mut self.copy(&[&[csv, &self.source.table("t"), "--mode"], mode].concat()));
        let catch_up = || {
            let usage = measure(&mut self.follow("t", "--catch-up"))?;
            let sums = "select count(*), sum(flight), sum(length(dest)) from t";
            ensure!(self.target.lines(sums) == self.source.lines(sums), "the target differs from the source");
            Ok(usage)
        };
        fill(&["upsert", "--key", KEY])?;
        let load = catch_up()?;
        self.source.execute("update t set flight = flight + 1");
        let updates = catch_up()?;
        self.source.execute("delete from t");
        catch_up()?;
        fill(&["append"])?;
        Ok([load, updates, catch_up()?])
    }

    /// The flows' share of a core in percent, and the median of the milliseconds that each takes for one change.
    fn while_idle(&self) -> Result<(f64, f64)> {
        let (mut source, mut target, mut flows) = (self.source.session(), self.target.session(), Flows(Vec::new()));
        let tables: Vec<String> = (0..IDLE_FLOWS).map(|number| format!("idle{number}")).collect();
        for table in &tables {
            source.execute(&format!(
                "create table {table} (id int primary key, n int); insert into {table} values (1, 0)"
            ));
            flows.0.push(self.follow(table, "--follow").stderr(Stdio::null()).spawn()?);
            wait_for(&mut target, &format!("select n from {table}"), "0")?;
        }
        std::thread::sleep(SETTLE);
        let cpu = || flows.0.iter().map(|flow| cpu_seconds(flow.id())).sum::<Result<f64>>();
        let before = cpu()?;
        std::thread::sleep(IDLE);
        let share = (cpu()? - before) / IDLE.as_secs_f64() * 100.0;
        let lag = |table: &String| {
            std::thread::sleep(Duration::from_millis(fastrand::u64(..200)));
            source.execute(&format!("update {table} set n = 1"));
            wait_for(&mut target, &format!("select n from {table}"), "1")
        };
        let mut lags = tables.iter().map(lag).collect::<Result<Vec<_>>>()?;
        lags.sort();
        Ok((share, lags[lags.len() / 2].as_secs_f64() * 1000.0))
    }
}
