//! Checks against public files that other people wrote. `cargo xtask corpus DIR` runs this.

#[expect(dead_code, reason = "the other test program uses the rest")]
#[path = "cli/harness.rs"]
mod harness;

use std::path::PathBuf;

use harness::Desk;
use rowlift_testkit::{Database, Engine};
use serde_json::Value;

fn corpus(name: &str) -> String {
    PathBuf::from(std::env::var("ROWLIFT_CORPUS").expect("run this with `cargo xtask corpus DIR`"))
        .join(name)
        .display()
        .to_string()
}

fn read(name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(corpus(name)).unwrap()).into()
}

/// A table's rows in one spelling for every engine: bytes as hex, and numbers and times without needless zeros.
fn comparable(database: &Database, table: &str, binary_columns: &[&str], columns: &[String]) -> Vec<String> {
    let select = |name: &String| match database.engine() {
        Engine::Postgres if binary_columns.contains(&name.as_str()) => format!("upper(encode(\"{name}\", 'hex'))"),
        _ if binary_columns.contains(&name.as_str()) => format!("nullif(hex(\"{name}\"), '')"),
        _ => format!("\"{name}\""),
    };
    let tidy = |cell: Option<String>| {
        let text = cell.unwrap_or("NULL".into());
        let text = text.trim_end_matches("+00:00").trim_end_matches("+00").trim_end_matches(".000000");
        text.parse::<f64>().ok().filter(|_| text.contains('.')).map_or(text.into(), |number| number.to_string())
    };
    let rows = database
        .query(&format!("select {} from \"{table}\"", columns.iter().map(select).collect::<Vec<_>>().join(", ")));
    let mut rows: Vec<String> =
        rows.into_iter().map(|row| row.into_iter().map(tidy).collect::<Vec<_>>().join("|")).collect();
    rows.sort();
    rows
}

/// Copies a database to every engine, and then again over itself.
fn goes_everywhere(source: &Database, rows: u64, binary_columns: &[&str]) {
    for target in Engine::ALL.map(Database::new) {
        for mode in [&[][..], &["--mode", "replace"]] {
            let summary = Desk::new().summary(&[&[source.table("*").as_str(), &target.table("*")], mode].concat());
            assert_eq!(summary["inserted"], rows);
            assert!(!summary["left_out"].to_string().contains("foreign key"), "{}", summary["left_out"]);
            assert_eq!(target.tables(), source.tables());
            for table in summary["tables"].as_array().unwrap() {
                let columns: Vec<String> = table["columns"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|column| column["name"].as_str().unwrap().into())
                    .collect();
                let name = table["source"].as_str().unwrap();
                let [theirs, ours] =
                    [source, &target].map(|database| comparable(database, name, binary_columns, &columns));
                assert_eq!(ours.len(), theirs.len());
                ours.iter().zip(&theirs).for_each(|(ours, theirs)| {
                    assert_eq!(ours, theirs, "{name}, {} to {}", source.engine(), target.engine())
                });
            }
        }
    }
}

#[test]
fn chinook_goes_from_each_engine_to_each() {
    for (engine, script) in [
        (Engine::Sqlite, "Sqlite"),
        (Engine::Postgres, "PostgreSql"),
        (Engine::MariaDb, "MySql"),
        (Engine::MySql, "MySql"),
    ] {
        let source = Database::new(engine);
        source.load_script(&read(&format!("chinook/Chinook_{script}.sql")));
        goes_everywhere(&source, 15_607, &[]);
    }
}

#[test]
fn sakila_goes_from_both_servers_to_each_engine() {
    for source in [Engine::MariaDb, Engine::MySql].map(Database::new) {
        ["schema", "data"]
            .iter()
            .for_each(|part| source.load_script(&read(&format!("sakila-mysql/sakila-mv-{part}.sql"))));
        goes_everywhere(&source, 47_273, &["picture", "location"]);
    }
}

#[test]
fn csv_spectrum_reads_as_its_json() {
    let names = std::fs::read_dir(corpus("csv-spectrum/csvs")).unwrap().map(|entry| entry.unwrap().path());
    // That pair disagrees upstream.
    let paths: Vec<_> = names.filter(|path| !path.ends_with("location_coordinates.csv")).collect();
    assert_eq!(paths.len(), 11);
    for path in paths {
        let ours = Desk::new().copy(&[path.to_str().unwrap(), "-", "--text", "--to", "json"]).succeeds();
        let theirs = read(&format!("csv-spectrum/json/{}.json", path.file_stem().unwrap().display()));
        assert_eq!(serde_json::from_str::<Value>(&ours).unwrap(), serde_json::from_str::<Value>(&theirs).unwrap());
    }
}

#[test]
fn the_taxi_file_has_clean_names_and_no_empty_row() {
    let desk = Desk::new();
    let sample = read("nyc-taxi-2014/yellow_tripdata_2014-08-small.csv");
    desk.put("small.csv", &sample).put("monthly.csv", sample.replace('\n', "\r\n").replacen("\r\n", "\n", 1));
    let rows = desk.look(&["small.csv"]);
    assert!(
        rows[0].starts_with(
            "vendor_id text, pickup_datetime timestamp, dropoff_datetime timestamp, passenger_count int64"
        )
    );
    assert_eq!((rows.len() - 1, rows[0].split(", ").count()), (19, 18));
    assert_eq!(desk.look(&["monthly.csv"]), rows);
}

#[test]
fn parquet_files_have_their_stated_shapes_and_survive_rewriting() {
    let notes = read("parquet/SOURCE.txt");
    let shapes: Vec<_> = notes.lines().filter_map(|line| line.trim().split_once(".parquet: ")).collect();
    assert_eq!(shapes.len(), 15);
    for (name, shape) in shapes {
        let (desk, path) = (Desk::new(), corpus(&format!("parquet/{name}.parquet")));
        let summary = desk.summary(&[&path, "again.parquet"]);
        assert_eq!(
            format!("{} x {}", summary["read"], summary["tables"][0]["columns"].as_array().unwrap().len()),
            shape
        );
        let original = desk.copy(&[&path, "-", "--to", "csv"]).succeeds();
        assert_eq!(desk.copy(&["again.parquet", "-", "--to", "csv"]).succeeds(), original);
        assert_eq!(desk.summary(&[&path, "a.db#t"])["inserted"], summary["read"]);
        if name.starts_with("delta_") {
            let rows = |text: &str| {
                csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect::<Vec<_>>()
            };
            assert_eq!(rows(&original), rows(&read(&format!("parquet/{name}_expect.csv"))));
        }
    }
}

#[test]
fn workbooks_read_as_their_cells() {
    let look =
        |sheet: &str| Desk::new().look(&[&corpus(&format!("xlsx/{sheet}")), "--no-header", "--text"])[1..].to_vec();
    assert_eq!(look("temperature.xlsx"), ["label|value", "celsius|22.2222", "fahrenheit|72"]);
    assert_eq!(look("date.xlsx"), ["2021-01-01|15", "2021-01-02|16", "255:10:10|17"]);
    assert_eq!(look("date_1904.xlsx"), look("date.xlsx"));
    assert_eq!(look("date_iso.xlsx")[..3], ["2021-01-01", "2021-01-01T10:10:10", "10:10:10"]);
    assert_eq!(look("any_sheets.xlsx#Visible")[..3], ["1|2", "3|4", "5|6"]);
    assert_eq!(look("errors.xlsx#Feuil1"), ["#DIV/0!", "#NAME?", "#VALUE!", "#NULL!", "#REF!", "#NUM!", "#N/A"]);
    assert_eq!(look("issues.xlsx#issue2"), ["1|a", "2|b", "3|c"]);
    assert_eq!(look("issues.xlsx#spc_chrs")[..5], ["&", "<", ">", "aaa ' aaa", "\""]);
    assert_eq!(
        look("inventory-table.xlsx"),
        ["Item|Type|Quantity", "1|Apple|50", "2|Banana|200", "3|Orange|60", "4|Pear|100"]
    );
    assert_eq!(look("merge_cells.xlsx"), ["Row Merge|NULL|Not Merged", "Column Merge|Chunk Merged|NULL"]);
    assert_eq!(
        Desk::new().look(&[&corpus("xlsx/header-row.xlsx")]),
        ["Columns text, Column A int64, Column B int64, Column C int64", "put data here|1|2|3"]
    );
}

/// The expected files are what feed-rs makes of each feed. It makes up the ids that a feed lacks.
#[test]
fn feeds_have_their_stated_counts_and_the_values_that_another_reader_finds() {
    let notes = read("feeds/SOURCE.txt");
    let counts: Vec<_> = notes.lines().filter_map(|line| line.strip_prefix("  ")?.split_once(": ")).collect();
    assert_eq!(counts.len(), 27);
    for (name, count) in counts {
        let (desk, source) = (Desk::new(), format!("feed:{}", corpus(&format!("feeds/input/{name}"))));
        for counted in ["inserted", "unchanged"] {
            assert_eq!(desk.summary(&[&source, "a.db#t", "--mode", "upsert"])[counted].to_string(), count, "{name}");
        }
        let ours: Vec<Value> = serde_json::from_str(&desk.copy(&[&source, "-", "--to", "json"]).succeeds()).unwrap();
        let expected = read(&format!("feeds/expected/{}.serde.json", name.rsplit_once('.').unwrap().0));
        let (expected, text): (Value, _) =
            (serde_json::from_str(&expected).unwrap(), read(&format!("feeds/input/{name}")));
        for (ours, theirs) in ours.iter().zip(expected["entries"].as_array().unwrap()) {
            let own_id = Some(&theirs["id"]).filter(|id| text.contains(id.as_str().unwrap())).unwrap_or(&Value::Null);
            for (column, value) in [
                ("id", own_id),
                ("link", &theirs["links"][0]["href"]),
                ("title", &theirs["title"]["content"]),
                ("summary", &theirs["summary"]["content"]),
                ("content", &theirs["content"]["body"]),
                ("published", &theirs["published"]),
            ] {
                // That reader respells addresses and tags, and its output here keeps the div around XHTML.
                let loose = |value: &Value| {
                    let text = value.as_str().unwrap_or_default().to_lowercase().replace("></br>", "/>");
                    let inside = text.trim().strip_prefix("<div xmlns=\"http://www.w3.org/1999/xhtml\">");
                    let text = inside.and_then(|inside| inside.strip_suffix("</div>")).unwrap_or(&text);
                    text.trim_end_matches('/').split_whitespace().collect::<Vec<_>>().join(" ")
                };
                assert!(value.is_null() || loose(value) == loose(&ours[column]), "{name}, {column}: {}", ours[column]);
            }
        }
    }
}
