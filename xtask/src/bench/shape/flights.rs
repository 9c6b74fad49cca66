//! The real flights, repeated to any length.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};

use rowlift_testkit::datasets;

use super::{Column, Kind};

const NAMES: &str = "year month day dep_time sched_dep_time dep_delay arr_time sched_arr_time arr_delay carrier flight \
                     tailnum origin dest air_time distance hour minute time_hour";
const NULLABLE: [&str; 6] = ["dep_time", "dep_delay", "arr_time", "arr_delay", "tailnum", "air_time"];

pub fn columns() -> Vec<Column> {
    let kind = |name| match name {
        "carrier" | "tailnum" | "origin" | "dest" => Kind::Text,
        "time_hour" => Kind::Instant,
        _ => Kind::Integer,
    };
    NAMES
        .split(' ')
        .map(|name| Column { nullable: NULLABLE.contains(&name), ..Column::new(name, kind(name)) })
        .collect()
}

/// `NA` becomes an empty field, since peers would take its columns for text.
pub fn write(rows: u64, out: &mut dyn Write) -> io::Result<()> {
    let path = datasets::flights_csv();
    let mut left = rows as usize;
    while left > 0 {
        for line in BufReader::new(File::open(&path)?).lines().skip(1).take(left) {
            let line = line?;
            let fields: Vec<_> = line.split(',').map(|field| if field == "NA" { "" } else { field }).collect();
            writeln!(out, "{}", fields.join(","))?;
            left -= 1;
        }
    }
    Ok(())
}
