//! `rowlift diff` finds what changed, whatever the types, spellings and order.

use std::collections::BTreeMap;

use rowlift_testkit::{Database, Engine};
use serde_json::Value;

use crate::harness::{Desk, Ran, numbered_rows};

impl Desk {
    fn diff(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.start(&[&["diff"], arguments].concat()))
    }

    /// Inserted, updated, deleted and unchanged rows. The exit status must agree.
    #[track_caller]
    pub fn differences(&self, arguments: &[&str]) -> [u64; 4] {
        let ran = self.diff(&[arguments, &["--json"]].concat());
        assert_ne!(ran.status, Some(2), "{arguments:?}: {}", ran.stderr);
        let counts = counts(&serde_json::from_slice(&ran.stdout).unwrap());
        assert_eq!(ran.status, Some((counts[..3] != [0; 3]).into()));
        counts
    }
}

pub fn counts(summary: &Value) -> [u64; 4] {
    ["inserted", "updated", "deleted", "unchanged"].map(|name| summary[name].as_u64().unwrap())
}

/// A composite key, and two cells that may be NULL.
pub type Row = ((String, u32), [Option<String>; 2]);

/// Some of `keys` keys in a random order. Most rows are the same in every snapshot.
pub fn snapshot(random: &mut fastrand::Rng, keys: u32) -> Vec<Row> {
    let mut rows = Vec::new();
    for number in 0..keys {
        let variant = if random.u8(..5) == 0 { random.u32(..) } else { number } as usize;
        let note = [None, Some(""), Some("a"), Some("A"), Some("a "), Some("x,y")][variant % 6].map(String::from);
        let amount = (!variant.is_multiple_of(7)).then(|| (variant % 1000).to_string());
        let key = (["ab", "AB", "ab ", "süd"][number as usize % 4].to_string(), number / 4);
        rows.extend((random.u8(..6) > 0).then_some((key, [note, amount])));
    }
    random.shuffle(&mut rows);
    rows
}

pub const HEADER: &str = "depot,aisle,note,amount\n";

pub fn line(((depot, aisle), cells): &Row) -> String {
    let [note, amount] = cells.each_ref().map(|cell| match cell {
        Some(text) if text.is_empty() || text.contains(',') => format!("\"{text}\""),
        other => other.clone().unwrap_or_default(),
    });
    format!("{depot},{aisle},{note},{amount}\n")
}

pub fn csv(rows: &[Row]) -> String {
    HEADER.to_string() + &rows.iter().map(line).collect::<String>()
}

fn expected_delta(old: &[Row], new: &[Row]) -> String {
    let [before, after] = [old, new].map(|rows| rows.iter().cloned().collect::<BTreeMap<_, _>>());
    let present = new.iter().filter_map(|row| match before.get(&row.0) {
        None => Some(("insert", row)),
        Some(cells) => (*cells != row.1).then_some(("update", row)),
    });
    let gone = old.iter().filter(|row| !after.contains_key(&row.0)).map(|row| ("delete", row));
    format!("_op,{HEADER}") + &present.chain(gone).map(|(op, row)| format!("{op},{}", line(row))).collect::<String>()
}

#[test]
fn the_new_rows_of_a_daily_export_go_to_a_file() {
    let desk = Desk::new();
    desk.put("a.csv", "id,name\n1,aaaa\n2,bbbb\nid,name\n3,cccc\n").put("b.csv", "id,name\n3,cccc\n4,dddd\n");
    assert_eq!(desk.diff(&["a.csv", "b.csv", "--key", "id", "--only", "insert", "--out", "d.csv"]).status, Some(1));
    assert_eq!(desk.text("d.csv"), "_op,id,name\ninsert,4,dddd\n");
    desk.diff(&["a.csv", "b.csv", "--key", "id", "--only", "update", "--out", "d.csv"]).succeeds();
    assert_eq!(desk.text("d.csv"), "_op,id,name\n");
}

#[test]
fn the_delta_is_the_models_for_any_jobs_memory_and_format() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(6));
    let rounds = [
        (30_000, "old.csv", "new.csv", "1", "64KB"),
        (30_000, "old.csv", "new.csv", "5", "300KB"),
        (9000, "old.parquet", "new.jsonl", "3", "100KB"),
        (9000, "old.db#t", "new.arrow", "2", "100KB"),
        (40, "old.csv.gz", "new.db#t", "2", "1GB"),
    ];
    for (keys, old, new, jobs, memory) in rounds {
        let (before, after) = (snapshot(&mut random, keys), snapshot(&mut random, keys));
        for (rows, endpoint) in [(&before, old), (&after, new)] {
            desk.put("rows.csv", csv(rows)).copy(&["rows.csv", endpoint, "--mode", "replace"]).succeeds();
        }
        desk.differences(&[old, new, "--key", "depot,aisle", "--out", "d.csv", "--jobs", jobs, "--memory", memory]);
        assert!(desk.text("d.csv") == expected_delta(&before, &after), "{old} against {new}");
    }
}

#[test]
fn tables_of_unlike_engines_compare_by_their_primary_key() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(7));
    let (before, after) = (snapshot(&mut random, 3000), snapshot(&mut random, 3000));
    let [ours, theirs] = [Engine::Postgres, Engine::MariaDb].map(Database::new);
    for (rows, database) in [(&before, &ours), (&after, &theirs)] {
        let load = ["rows.csv", &database.table("t"), "--mode", "upsert", "--key", "depot,aisle"];
        desk.put("rows.csv", csv(rows)).copy(&load).succeeds();
    }
    desk.differences(&[&ours.table("t"), &theirs.table("t"), "--out", &ours.table("delta"), "--memory", "100KB"]);
    desk.put("expected.csv", expected_delta(&before, &after));
    assert_eq!(desk.differences(&["expected.csv", &ours.table("delta")])[..3], [0; 3]);
    assert_eq!(desk.differences(&[&ours.table("none"), &ours.table("t"), "--missing-ok"])[0], before.len() as u64);
}

#[test]
fn a_copy_has_no_differences_in_any_format_or_engine() {
    let desk = Desk::new();
    let source = Database::new(Engine::Postgres);
    source.execute(
        r#"create table t (id int primary key, flag boolean, small real, wide float8, price numeric(12,3), vast numeric,
             zip text, digits text, words text, day date, clock time, wall timestamp, instant timestamptz, doc jsonb,
             scalar jsonb, tag uuid, bytes bytea, nothing int);
           insert into t values
             (1, true, 1.1, 1e300, 1.5, 1.000000000000000000001, '00417', '1.50', 'NA', '2024-02-29', '01:02:03.5',
              '2024-01-02 00:00:00', '2024-01-02 03:04:05.678+05:30', '{"b": [1.50, null], "a": "é"}', '"word"',
              'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff', null),
             (2, false, -0.5, 3, 200, 7, '10115', '2', '', '0001-01-01', '23:59:59', '9999-12-31 23:59:59.999999',
              '1969-12-31 23:59:59Z', '[]', '5', null, '', null),
             (3, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null)"#,
    );
    let databases = [Engine::Sqlite, Engine::MariaDb, Engine::MySql].map(Database::new);
    let files = ["csv", "tsv.gz", "json", "jsonl", "yaml", "parquet", "arrow", "xlsx"].map(|kind| format!("t.{kind}"));
    for copy in databases.iter().map(|database| database.table("t")).chain(files) {
        desk.copy(&[&source.table("t"), &copy]).succeeds();
        let ran = desk.diff(&[&source.table("t"), &copy]);
        assert_eq!(ran.status, Some(0), "{copy}: {}{}", ran.stderr, String::from_utf8_lossy(&ran.stdout));
    }
    for copy in ["u.csv", "u.jsonl", "u.parquet", "u.db#t", "u.xlsx", "u/"] {
        desk.copy(&["t.csv", copy]).succeeds();
        assert_eq!(desk.differences(&["t.csv", copy]), [0, 0, 0, 3], "{copy}");
    }
}

#[test]
fn values_count_and_spellings_do_not() {
    for (old, new, updated) in [
        (["1.50", "2"], ["1.5", "2.000"], 0),
        (["1", "2"], ["1.0", "2e0"], 0),
        (["1.50", "2"], ["1.5", "none"], 1),
        (["1200000000000000000000", "0.000000000000000000012"], ["1.2e21", "1.2e-20"], 0),
        (["1000", "-5"], ["1.0e3", "5"], 1),
        (["NaN", "0.0"], ["NaN", "-0.0"], 0),
        (["true", "false"], ["1", "0"], 0),
        (["2024-01-31", "2024-02-01"], ["31.01.2024", "01.02.2024"], 0),
        (["2024-01-31", ""], ["2024-01-31 00:00:00", ""], 0),
        (["2024-01-31T12:00:00Z", ""], ["2024-01-31 13:00:00+01:00", ""], 0),
        (["3/4/2024", "5/6/2024"], ["3/4/2024", "5/7/2024"], 1),
        (["417", "5"], ["00417", "5"], 1),
        (["1.50", "x"], ["1.5", "x"], 1),
        (["a", "b"], ["A", "b "], 2),
        (["", "b"], ["\"\"", "b"], 1),
        (["9007199254740993", "1"], ["9007199254740992.0", "1"], 1),
    ] {
        let desk = Desk::new();
        desk.put("a.csv", format!("id,v\n1,{}\n2,{}\n", old[0], old[1]));
        desk.put("b.csv", format!("V,ID\n{},2\n{},1\n", new[1], new[0]));
        assert_eq!(
            desk.differences(&["a.csv", "b.csv", "--key", "id"]),
            [0, updated, 0, 2 - updated],
            "{old:?} {new:?}"
        );
    }
    let desk = Desk::new();
    desk.put("a.jsonl", r#"{"v": {"a": 1.50, "b": ["\u00e9"]}}"#).put("b.jsonl", r#"{"v":{"b":["é"],"a":1.5}}"#);
    assert_eq!(desk.differences(&["a.jsonl", "b.jsonl"]), [0, 0, 0, 1]);
}

#[test]
fn cells_keep_their_spelling_and_a_typed_delta_holds_the_deleted_ones() {
    let desk = Desk::new();
    desk.put("a.csv", "id,v\n1,1.50\n2,0.25\n").put("b.csv", "id,v\n1,2\n3,1e3\n").put("c.csv", "id,v\n1,2\n");
    desk.differences(&["a.csv", "b.csv", "--key", "id", "--out", "d.csv"]);
    assert_eq!(desk.text("d.csv"), "_op,id,v\nupdate,1,2\ninsert,3,1e3\ndelete,2,0.25\n");
    desk.differences(&["a.csv", "c.csv", "--key", "id", "--out", "d.parquet"]);
    assert_eq!(desk.look(&["d.parquet"])[1..], ["update|1|2.00", "delete|2|0.25"]);
}

#[test]
fn the_right_rows_are_fetched_where_lines_and_rows_are_not_the_same() {
    let desk = Desk::new();
    for rows in ["1,a\r\n2,b\r\n3,c", "1,a\r2,b\r3,c\r", "1,a\r2,b\n\n3,c\n", "\n1,\"a\"\nid,v\n2,b\n3,c\n"] {
        desk.put("a.csv", "id,v\n1,a\n3,c\n").put("b.csv", format!("id,v\n{rows}"));
        desk.differences(&["a.csv", "b.csv", "--key", "id", "--out", "d.csv"]);
        assert_eq!(desk.text("d.csv"), "_op,id,v\ninsert,2,b\n", "{rows:?}");
    }
}

#[test]
fn without_a_key_duplicates_are_counted() {
    let desk = Desk::new();
    desk.put("a.csv", "a,b\nx,1\nx,1\ny,\nx,1\n").put("b.csv", "b,a\n,y\n1,x\n,y\n");
    let ran = desk.diff(&["a.csv", "b.csv", "--to", "csv"]);
    assert_eq!(String::from_utf8_lossy(&ran.stdout), "_op,b,a\ndelete,1,x\ndelete,1,x\ninsert,,y\n");

    desk.put("a.csv", "id,name\n3,c\n")
        .put("b.csv", "id,name\n3,x\n")
        .differences(&["a.csv", "b.csv", "--out", "d.csv"]);
    desk.copy(&["d.csv", "a.csv", "--changes", "--key", "id"]).succeeds();
    assert_eq!(desk.text("a.csv"), "id,name\n3,x\n");
}

#[test]
fn a_bad_key_or_a_lone_column_is_named_and_nothing_is_written() {
    let desk = Desk::new();
    desk.put("a.csv", "id,v\n4,a\n4,a\n").put("d.csv", "kept");
    let against = |text: &str, more: &[&str]| {
        desk.put("b.csv", text).diff(&[&["a.csv", "b.csv", "--key", "id", "--out", "d.csv"], more].concat())
    };
    against("id,v\n4,a\n5,a\n4,b\n", &[]).fails_with(&["b.csv, line 4", "id = 4", "first in b.csv, line 2"]);
    against("id,v\n4,a\n,b\n", &[]).fails_with(&["b.csv, line 3", "column id", "NULL"]);
    against("id,v,w\n4,a,1\n", &[]).fails_with(&["only NEW", "--ignore w"]);
    against("id,v\n4,a\n", &["--ignore", "typo"]).fails_with(&["no column typo"]);
    assert_eq!(desk.text("d.csv"), "kept");
    against("id,v,w\n4,a,1\n", &["--ignore", "w"]).succeeds();
    desk.shell("rowlift diff a.csv none.csv | rowlift copy - e.csv").fails_with(&["none.csv"]);
    assert!(!desk.path("e.csv").exists());
}

#[test]
fn a_late_value_in_a_pipe_starts_the_comparison_again() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..30_000)).put("b.csv", numbered_rows(1..30_000) + "last,x\n");
    let ran = desk.shell("cat b.csv | rowlift diff a.csv - --key id --to csv | cut -c1-14");
    assert_eq!(ran.succeeds(), "_op,id,note\ninsert,last,x\ndelete,0,row 0\n");
    assert_eq!(desk.differences(&["none*.csv", "a.csv", "--missing-ok", "--out", "d.jsonl"]), [30_000, 0, 0, 0]);
    assert_eq!(desk.put("e.csv", "").differences(&["a.csv", "e.csv", "--out", "d.jsonl"]), [0, 0, 30_000, 0]);
}

#[test]
fn a_terminal_shows_the_changed_cells_and_is_not_steered_by_them() {
    let desk = Desk::new();
    desk.put("a.csv", "id,v,w\n1,a,1.50\n2,b,2\n").put("b.csv", "id,v,w\n1,\x1b[2Jz,1.5\n");
    let on_terminal = |colour: &str| {
        let spawn = "import pty; pty.spawn('rowlift diff a.csv b.csv --key id'.split())";
        desk.shell(&format!("NO_COLOR={colour} python3 -c \"{spawn}\" < /dev/null")).succeeds()
    };
    let (coloured, plain) = (on_terminal(""), on_terminal("1"));
    assert!(coloured.contains("\x1b[31ma\x1b[0m → ") && !coloured.contains("\x1b[2J"), "{coloured}");
    assert!(plain.contains("~  1   a → \\u{1b}[2Jz  1.5\r") && plain.contains("1 updated, 1 deleted"), "{plain}");
    assert!(!plain.contains("\x1b[3"), "{plain}");
}
