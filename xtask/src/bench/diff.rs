//! Compares two CSV files of flights, 3% of them changed, beside DuckDB and Polars.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rowlift_testkit::Scratch;

use super::load::quote;
use super::measure::{Usage, fastest_of, measure_ending_with};
use super::peers::{Peer, Tools};
use super::shape::{Dataset, KEY, Shape};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Rows in each file
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    rows: u64,
    /// Runs of each contender; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: u32,
    /// Run Rowlift alone
    #[arg(long)]
    no_peers: bool,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

/// Each row is hashed, which is faster than joining on all its columns.
const POLARS: &str = "import polars as p
old, new = (p.read_csv(file) for file in a[:2])
digests = lambda rows, name: rows.select(a[3], rows.hash_rows().alias(name))
both = digests(new, 'n').join(digests(old, 'o'), on=a[3], how='full', coalesce=True).filter(p.col('n').ne_missing(p.col('o')))
op = p.when(p.col('o').is_null()).then(p.lit('insert')).when(p.col('n').is_null()).then(p.lit('delete')).otherwise(p.lit('update'))
ops = both.select(op.alias('_op'), a[3])
is_gone = p.col('_op') == 'delete'
p.concat([ops.filter(~is_gone).join(new, on=a[3]), ops.filter(is_gone).join(old, on=a[3])]).write_csv(a[2])";

/// The count of a delta's rows, and a sum over their changes and keys that ignores their order.
#[derive(Debug, Default, PartialEq)]
struct Tally(u64, u64);

impl Tally {
    fn add(&mut self, op: &str, key: &str) {
        let spread = |sum: u64, byte: u8| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        *self = Tally(self.0 + 1, self.1.wrapping_add(op.bytes().chain(key.bytes()).fold(1, spread)));
    }

    fn of(delta: &Path) -> Result<Tally> {
        let mut tally = Tally::default();
        for line in BufReader::new(File::open(delta)?).lines().skip(1) {
            let line = line?;
            let mut cells = line.split(',');
            tally.add(cells.next().unwrap_or_default(), cells.next().unwrap_or_default());
        }
        Ok(tally)
    }
}

/// Of each hundred rows, one is deleted, one updated and one inserted.
fn write_changed(old: &Path, new: &Path, rows: u64) -> Result<Tally> {
    let (mut out, mut tally) = (BufWriter::new(File::create(new)?), Tally::default());
    for (line, number) in BufReader::new(File::open(old)?).lines().zip(0..) {
        let line = line?;
        let (key, rest) = line.split_once(',').context("a row has no key")?;
        match number % 100 {
            10 => tally.add("delete", key),
            40 => {
                writeln!(out, "{key},1999,{}", rest.split_once(',').context("a row has no year")?.1)?;
                tally.add("update", key);
            }
            70 => {
                writeln!(out, "{line}\n{},{rest}", rows + number)?;
                tally.add("insert", &(rows + number).to_string());
            }
            _ => writeln!(out, "{line}")?,
        }
    }
    out.flush()?;
    Ok(tally)
}

fn duckdb_sql([old, new, delta]: [&str; 3]) -> String {
    let [old, new, delta] = [old, new, delta].map(quote);
    format!(
        "copy (select if(o.{KEY} is null, 'insert', if(n.{KEY} is null, 'delete', 'update')) as _op,
                      unnest(if(n.{KEY} is null, o, n))
               from {old} o full join {new} n on o.{KEY} = n.{KEY} where o is distinct from n) to {delta}"
    )
}

pub fn run(options: &Options) -> Result<()> {
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let (tools, scratch) = (Tools::install(&[])?, Scratch::new()?);
    let old = Dataset::generate(Shape::Flights, Some(options.rows), &tools)?.keyed_csv()?;
    let (new, delta) = (scratch.path().join("new.csv"), scratch.path().join("delta.csv"));
    let expected = write_changed(&old, &new, options.rows)?;
    super::isolation::leave_network()
        .context("cannot enter a network namespace, which keeps peers from sending telemetry")?;

    let paths = [&old, &new, &delta].map(|path| path.to_string_lossy());
    let paths = paths.each_ref().map(|path| &**path);
    let mut ours = Command::new(rowlift);
    ours.args(["diff", paths[0], paths[1], "--key", KEY, "--out", paths[2]]);
    let contenders = [
        ("Rowlift", ours, i32::from(expected.0 > 0)),
        ("DuckDB", tools.duckdb(&duckdb_sql(paths)), 0),
        ("Polars", tools.environment(Peer::Polars).python(POLARS, &[&paths[..], &[KEY]].concat()), 0),
    ];
    println!("| diff | s | CPU s | MB | time over Rowlift's |\n|---|---|---|---|---|");
    let mut our_wall = None;
    for (name, mut command, status) in contenders.into_iter().take(if options.no_peers { 1 } else { 3 }) {
        let once = || {
            let usage = measure_ending_with(&mut command, status).context(name)?;
            ensure!(Tally::of(&delta)? == expected, "{name} wrote another delta");
            std::fs::remove_file(&delta)?;
            Ok(usage)
        };
        let Usage { wall, cpu, peak_megabytes, .. } = fastest_of(options.runs, once)?;
        println!(
            "| {name} | {wall:.2} | {cpu:.2} | {peak_megabytes:.0} | {:.2} |",
            wall / *our_wall.get_or_insert(wall)
        );
    }
    Ok(())
}
