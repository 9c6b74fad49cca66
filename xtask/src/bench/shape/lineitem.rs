//! TPC-H's `lineitem` table.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;

use super::{Column, Kind};
use crate::bench::peers::Tools;

/// A little under the six million rows of scale factor 1, so that the generator never falls short.
const ROWS_PER_SCALE: u64 = 5_900_000;

pub fn columns() -> Vec<Column> {
    let groups = [
        (Kind::Integer, "l_orderkey l_partkey l_suppkey l_linenumber l_quantity"),
        (Kind::Real, "l_extendedprice l_discount l_tax"),
        (Kind::Text, "l_returnflag l_linestatus"),
        (Kind::Date, "l_shipdate l_commitdate l_receiptdate"),
        (Kind::Text, "l_shipinstruct l_shipmode l_comment"),
    ];
    groups.into_iter().flat_map(|(kind, names)| names.split(' ').map(move |name| Column::new(name, kind))).collect()
}

pub fn write(rows: u64, tools: &Tools, out: &mut dyn Write) -> io::Result<()> {
    let scale = rows.div_ceil(ROWS_PER_SCALE).to_string();
    let (reader, writer) = io::pipe()?;
    let mut generator = tools
        .tpchgen()
        .args(["csv", "--tables", "lineitem", "--stdout", "--scale-factor", &scale])
        .stdout(writer)
        // It complains when the pipe closes after the last row wanted.
        .stderr(Stdio::null())
        .spawn()?;
    let mut written = 0;
    for line in BufReader::new(reader).lines().skip(1).take(rows as usize) {
        writeln!(out, "{}", line?)?;
        written += 1;
    }
    let status = generator.wait()?;
    if written < rows {
        return Err(io::Error::other(format!("tpchgen stopped after {written} rows ({status})")));
    }
    Ok(())
}
