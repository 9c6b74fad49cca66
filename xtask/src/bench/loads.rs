//! Appends taxi-shaped files to an existing table: into the HANA stand-in beside a Node script, and into each server
//! over a link with a round trip of 50 ms.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use rowlift_testkit::{Database, Engine, Server, Settings, USER, cache, hana};

use super::distance;
use super::measure::{Usage, fastest_of, measure};
use crate::{cargo, servers};

#[derive(clap::Args)]
pub struct Options {
    /// Rows in each of the four files
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    rows: u64,
    /// Runs of Rowlift; the fastest counts. The Node script takes minutes, and runs once
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: u32,
    /// Leave out PostgreSQL and MariaDB
    #[arg(long)]
    hana_only: bool,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const FILES: u64 = 4;
const COLUMNS: &str = "vendor_id varchar(3), pickup_datetime timestamp, dropoff_datetime timestamp, passenger_count integer, \
    trip_distance double precision, pickup_longitude double precision, pickup_latitude double precision, rate_code integer, \
    store_and_fwd_flag varchar(1), dropoff_longitude double precision, dropoff_latitude double precision, \
    payment_type varchar(3), fare_amount decimal(10,2), surcharge decimal(10,2), mta_tax decimal(10,2), \
    tip_amount decimal(10,2), tolls_amount decimal(10,2), total_amount decimal(10,2)";

/// What a user would write, with packets as large as the client can fill.
const NODE_SCRIPT: &str = "
    const [port, user, password, schema, ...files] = process.argv.slice(1);
    const client = require('hdb').createClient({ host: '127.0.0.1', port, user, password, packetSize: 2 ** 20 });
    const call = (object, method, ...values) => require('util').promisify(object[method]).apply(object, values);
    (async () => {
        await call(client, 'connect');
        client.setAutoCommit(false);
        const insert = await call(client, 'prepare', `INSERT INTO \"${schema}\".TRIPS VALUES (${Array(18).fill('?')})`);
        let rows = [];
        for (const file of files) {
            let isHeader = true;
            for await (const line of require('readline').createInterface({ input: require('fs').createReadStream(file) })) {
                if (!isHeader) rows.push(line.split(',').map((cell) => (cell === '' ? null : cell)));
                isHeader = false;
                if (rows.length === 100000) await call(insert, 'exec', rows.splice(0));
            }
        }
        if (rows.length) await call(insert, 'exec', rows);
        await call(client, 'commit');
        client.end();
    })();";

fn write_trips(path: &Path, seed: u64, rows: u64) -> std::io::Result<()> {
    let (mut random, mut out) = (fastrand::Rng::with_seed(seed), BufWriter::new(File::create(path)?));
    let names: Vec<&str> = COLUMNS.split(", ").filter_map(|column| column.split(' ').next()).collect();
    writeln!(out, "{}", names.join(","))?;
    for _ in 0..rows {
        let day = format!("2014-{:02}-{:02} {:02}", seed + 1, random.u8(1..29), random.u8(..24));
        let [from, to] =
            [0..30, 30..60].map(|minutes| format!("{day}:{:02}:{:02}", random.u8(minutes), random.u8(..60)));
        let [start, end] =
            [(); 2].map(|()| format!("{:.6},{:.6}", -74.0 + random.f64() / 10.0, 40.7 + random.f64() / 10.0));
        let (vendor, flag, payment) = [("CMT", "N", "CRD"), ("VTS", "", "CSH")][random.usize(..2)];
        let (riders, miles, fare, tip) =
            (random.u8(1..6), f64::from(random.u16(..2000)) / 100.0, random.u8(3..60), random.u8(..9));
        writeln!(
            out,
            "{vendor},{from},{to},{riders},{miles},{start},1,{flag},{end},{payment},{fare}.5,0.5,0.5,{tip}.25,0,{}.75",
            fare + tip + 1
        )?;
    }
    out.flush()
}

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let folder = cache::entry(&format!("taxi-{}", options.rows), "1", |folder| {
        fs::create_dir_all(folder)?;
        (0..FILES).try_for_each(|month| write_trips(&folder.join(format!("{month}.csv")), month, options.rows))
    })?;
    let (files, modules): (Vec<PathBuf>, _) =
        ((0..FILES).map(|month| folder.join(format!("{month}.csv"))).collect(), hana::node_client()?);
    let fastest = |server: &Server, runs: u32, command: &dyn Fn(&Database) -> Result<Command>| -> Result<Usage> {
        fastest_of(runs, || {
            let database = server.database();
            database.execute(&format!("create table trips ({COLUMNS})"));
            let usage = measure(&mut command(&database)?)?;
            ensure!(
                database.value("select count(*) from trips") == (FILES * options.rows).to_string(),
                "rows are missing"
            );
            Ok(usage)
        })
    };
    let copy = |database: &Database, is_far: bool| {
        let port =
            if is_far { distance::port_to(database.port(), Duration::from_millis(50))? } else { database.port() };
        let target = database.table("trips").replace(&format!(":{}/", database.port()), &format!(":{port}/"));
        let mut command = Command::new(&rowlift);
        command.arg("copy").arg(folder.join("*.csv")).args([&target, "--mode", "append"]);
        Ok(command)
    };
    let node = |database: &Database| {
        let mut command = Command::new("node");
        let schema = database.value("select current_schema from dummy");
        command.args(["-e", NODE_SCRIPT, &database.port().to_string(), USER, database.password(), &schema]);
        command.args(&files).current_dir(&modules);
        Ok(command)
    };
    let show = |name: &str, usage: Usage, near: Usage| {
        let Usage { wall, cpu, peak_megabytes, .. } = usage;
        println!("| {name} | {wall:.2} | {cpu:.2} | {peak_megabytes:.0} | {:.2} |", wall / near.wall);
    };
    println!("| load | s | CPU s | MB | time over Rowlift's on loopback |\n|---|---|---|---|---|");
    for engine in
        [Engine::Hana, Engine::Postgres, Engine::MariaDb].into_iter().take(if options.hana_only { 1 } else { 3 })
    {
        let server = match engine {
            Engine::Hana => Server::start(engine, Settings { extra: vec!["--discard".into()], ..Settings::default() }),
            _ => servers::start_durable(engine),
        };
        let near = fastest(&server, options.runs, &|database| copy(database, false))?;
        show(&format!("{engine}, Rowlift"), near, near);
        show(
            &format!("{engine}, Rowlift, 50 ms away"),
            fastest(&server, options.runs, &|database| copy(database, true))?,
            near,
        );
        if engine == Engine::Hana {
            show("HANA, Node with `hdb`", fastest(&server, 1, &node)?, near);
        }
    }
    Ok(())
}
