use rowlift_testkit::{Database, Engine, datasets};

use crate::harness::Desk;

#[test]
fn the_flights_of_2013_cross_every_engine_with_every_value_intact() {
    let (desk, flights) = (Desk::new(), datasets::flights_csv());
    let [postgres, mariadb, sqlite] = [Engine::Postgres, Engine::MariaDb, Engine::Sqlite].map(Database::new);
    let stops = [
        flights.to_str().unwrap(),
        &postgres.table("f"),
        &mariadb.table("f"),
        "f.parquet",
        "f.jsonl.gz",
        &sqlite.table("f"),
    ];
    stops.windows(2).for_each(|hop| assert_eq!(desk.summary(hop)["inserted"], 336_776));

    // `NA` is NULL among numbers, and stays text among the tail numbers.
    const TAIL_NUMBER: usize = 11;
    let as_stored = |(position, cell): (usize, &str)| match cell.strip_suffix('Z').filter(|time| time.contains(':')) {
        Some(time) => time.replace('T', " ") + "+00:00",
        None if cell == "NA" && position != TAIL_NUMBER => "NULL".into(),
        None => cell.into(),
    };
    let original = csv::Reader::from_path(&flights).unwrap().into_records();
    let mut expected: Vec<String> =
        original.map(|row| row.unwrap().iter().enumerate().map(as_stored).collect::<Vec<_>>().join("|")).collect();
    let mut arrived = sqlite.lines("select * from f");
    expected.sort();
    arrived.sort();
    assert_eq!(arrived.len(), expected.len());
    arrived.iter().zip(&expected).for_each(|(arrived, expected)| assert_eq!(arrived, expected));
    assert_eq!(sqlite.lines("select distinct typeof(year), typeof(distance) from f"), ["integer|integer"]);
}
