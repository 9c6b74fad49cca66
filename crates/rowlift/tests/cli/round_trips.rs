//! Random tables of every type go into a target and come back as the very same JSON lines.

use fastrand::Rng;

use crate::harness::Desk;

const TYPES: [&str; 19] = [
    "boolean",
    "int8",
    "int32",
    "int64",
    "uint32",
    "uint64",
    "float",
    "double",
    "decimal(12,3)",
    "decimal(38,10)",
    "decimal(60,20)",
    "text",
    "binary",
    "json",
    "uuid",
    "date",
    "time",
    "timestamp",
    "timestamptz",
];

fn digits(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| random.digit(10)).collect()
}

fn hex(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| random.digit(16)).collect()
}

fn decimal(random: &mut Rng, whole: usize, scale: usize) -> String {
    let more = random.usize(..whole);
    format!(
        "{}{}{}.{}",
        if random.bool() { "-" } else { "" },
        random.u8(1..10),
        digits(random, more),
        digits(random, scale)
    )
}

fn date(random: &mut Rng) -> String {
    let any = random.u32(1..=9999);
    format!(
        "{:04}-{:02}-{:02}",
        random.choice([1, 1581, 1900, 1970, 9999, any, any]).unwrap(),
        random.u8(1..=12),
        random.u8(1..=28)
    )
}

fn time(random: &mut Rng) -> String {
    let places = random.usize(..6);
    let fraction =
        if random.bool() { format!(".{}{}", digits(random, places), random.u8(1..10)) } else { String::new() };
    format!("{:02}:{:02}:{:02}{fraction}", random.u8(..24), random.u8(..60), random.u8(..60))
}

/// A value in the one spelling that Rowlift's JSON has for it.
fn value(ty: &str, random: &mut Rng) -> String {
    let pieces = [
        "a", "Z", " ", ",", ";", "\"", "'", "\\", "\n", "\r\n", "\t", "é", "🌲", "NULL", "\\N", "=1+1", "0", "\u{2028}",
    ];
    let text = |random: &mut Rng| (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let (shift, wide) = (random.u32(..64), random.i64(..));
    match ty {
        "boolean" => random.bool().to_string(),
        "int8" => random.i8(..).to_string(),
        "int32" => (wide as i32 >> (shift / 2)).to_string(),
        "int64" => random.choice([i64::MIN, i64::MAX, wide >> shift, wide >> shift]).unwrap().to_string(),
        "uint32" => random.u32(..).to_string(),
        "uint64" => (wide as u64 >> (shift % 3)).to_string(),
        "float" => serde_json::to_string(&((random.f32() - 0.5) * 10f32.powi(random.i32(-4..7)))).unwrap(),
        "double" => serde_json::to_string(&((random.f64() - 0.5) * 10f64.powi(random.i32(-300..300)))).unwrap(),
        "decimal(12,3)" => decimal(random, 9, 3),
        "decimal(38,10)" => decimal(random, 28, 10),
        "decimal(60,20)" => decimal(random, 40, 20),
        "text" => serde_json::to_string(&text(random)).unwrap(),
        "binary" => format!("\"\\\\x{}\"", hex(random, shift as usize / 8 * 2)),
        "json" => {
            format!("{{\"z\":[{},1{}],\"a\":null}}", serde_json::to_string(&text(random)).unwrap(), digits(random, 25))
        }
        "uuid" => format!("\"{}\"", [8, 4, 4, 4, 12].map(|count| hex(random, count)).join("-")),
        "date" => format!("\"{}\"", date(random)),
        "time" => format!("\"{}\"", time(random)),
        "timestamp" => format!("\"{}T{}\"", date(random), time(random)),
        _ => format!("\"{}T{}Z\"", date(random), time(random)),
    }
}

/// With `keeps_types`, the target must also give the types back without being told them.
pub fn check(seed: u64, target: &str, keeps_types: bool) {
    let mut random = Rng::with_seed(seed);
    let rows = random.choice([1, 7, 300, 2500]).unwrap();
    // Few distinct values, long runs and many NULLs each take their own way through a Parquet file.
    let column = |ty: &str| {
        let (distinct, run, nulls) = (
            random.choice([1, 5, rows]).unwrap(),
            random.choice([1, 1, 50]).unwrap(),
            random.choice([0, 1, 9]).unwrap(),
        );
        let pool: Vec<String> = (0..distinct).map(|_| value(ty, &mut random)).collect();
        (0..rows)
            .map(|row| if random.u8(..10) < nulls { "null".into() } else { pool[row / run % distinct].clone() })
            .collect()
    };
    let columns: Vec<Vec<String>> = TYPES.map(column).into();
    let line = |row: usize| {
        let cells: String =
            columns.iter().enumerate().map(|(index, column)| format!(",\"c{index}\":{}", column[row])).collect();
        format!("{{\"id\":{}{cells}}}\n", 10_000 + row)
    };
    let original: Vec<String> = (0..rows).map(line).collect();

    let stated: Vec<String> = TYPES.iter().enumerate().map(|(index, ty)| format!("--type=c{index}={ty}")).collect();
    let stated: Vec<&str> = stated.iter().map(String::as_str).collect();
    let desk = Desk::new();
    desk.put("in.jsonl", original.concat());
    desk.copy(&[&["in.jsonl", target, "--memory", "2MB", "--jobs", "3"], &stated[..]].concat()).succeeds();
    let back = desk.copy(&[&[target, "-"][..], if keeps_types { &[][..] } else { &stated[..] }].concat()).succeeds();
    let mut back: Vec<&str> = back.split_inclusive('\n').collect();
    back.sort();
    assert_eq!(back.len(), rows);
    let in_case_of = |back: &str, original: &str| match back.starts_with("{\"ID") {
        true => (0..TYPES.len()).fold(original.replacen("id", "ID", 1), |line, n| {
            line.replace(&format!("\"c{n}\":"), &format!("\"C{n}\":"))
        }),
        false => original.into(),
    };
    back.iter()
        .zip(&original)
        .for_each(|(back, original)| assert_eq!(*back, in_case_of(back, original), "seed {seed} through {target}"));
}

#[test]
fn random_tables_round_trip_through_every_format() {
    for seed in 0..8 {
        ["t.parquet", "t.arrow", "t/", "t.json", "t.yaml"].iter().for_each(|target| check(seed, target, true));
        ["t.csv", "t.tsv", "t.xlsx"].iter().for_each(|target| check(seed, target, false));
    }
}

#[test]
fn every_compression_round_trips_and_notices_a_cut() {
    for name in ["t.csv.gz", "t.jsonl.zst", "t.tsv.bz2", "t.json.xz"] {
        check(3, name, false);
        let desk = Desk::new();
        desk.put("in.csv", crate::harness::numbered_rows(0..5000)).copy(&["in.csv", name]).succeeds();
        let whole = std::fs::read(desk.path(name)).unwrap();
        desk.put(name, &whole[..whole.len() - 20]).copy(&[name, "out.db"]).fails_with(&[name, "cut off"]);
        assert!(!desk.path("out.db").exists());
    }
}

#[test]
fn newlines_in_cells_give_the_same_file_for_any_jobs() {
    let mut random = Rng::with_seed(9);
    let row = |id| format!("{id},\"{}\"\n", "7,\"\"like a row\"\"\n".repeat(random.usize(1..40)));
    let text: String = std::iter::once("id,body\n".into()).chain((0..8000).map(row)).collect();
    let desk = Desk::new();
    desk.put("in.csv", &text);
    for (jobs, memory) in [("1", "1GB"), ("2", "9MB"), ("7", "1MB")] {
        desk.copy(&["in.csv", "mid.parquet", "--jobs", jobs, "--memory", memory, "--mode", "replace"]).succeeds();
        assert!(desk.copy(&["mid.parquet", "-", "--to", "csv", "--jobs", jobs, "--memory", memory]).succeeds() == text);
    }
}

#[test]
fn damaged_files_give_errors_and_never_crashes() {
    let (desk, mut random) = (Desk::new(), Rng::with_seed(10));
    desk.put(
        "in.jsonl",
        "{\"a\":1,\"b\":\"x,\\\"y\\n\",\"c\":[{\"d\":1.5e3}],\"e\":\"2024-02-03T04:05:06Z\"}\n".repeat(3),
    );
    for name in ["t.csv", "t.tsv", "t.json", "t.jsonl", "t.yaml"] {
        desk.copy(&["in.jsonl", name]).succeeds();
        let whole = std::fs::read(desk.path(name)).unwrap();
        for _ in 0..60 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..6) {
                let at = random.usize(..=bytes.len());
                let end = (at + random.usize(..4)).min(bytes.len());
                bytes.splice(at..end, random.choice(b"\"\n\r\t,;:[]{}&*-\\ 0e\xff\0").copied());
            }
            let ran = desk.put(name, &bytes).copy(&[
                name,
                "out.parquet",
                "--mode",
                "replace",
                "--allow-empty",
                "--rejects",
                "bad.jsonl",
            ]);
            assert!(
                matches!(ran.status, Some(0 | 2)) && !ran.stderr.contains("panicked"),
                "{}: {}",
                bytes.escape_ascii(),
                ran.stderr
            );
        }
    }
}

#[test]
fn an_arrow_file_whose_buffers_lie_outside_it_is_called_damaged() {
    let desk = Desk::new();
    desk.put("in.csv", "a\n1\n2\n3\n").copy(&["in.csv", "t.arrow"]).succeeds();
    let mut bytes = std::fs::read(desk.path("t.arrow")).unwrap();
    // The only place that has this number is the stated length of the three values.
    let length = bytes.windows(8).position(|word| word == 24u64.to_le_bytes()).unwrap();
    bytes[length + 1] = 0x40;
    desk.put("t.arrow", bytes).copy(&["t.arrow", "out.csv"]).fails_with(&["t.arrow", "damaged"]);
}
