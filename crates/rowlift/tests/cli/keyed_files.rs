//! The modes that go by key do to a file what they do to a table.

use std::collections::{BTreeMap, BTreeSet};

use crate::diff::{Row, counts, csv, snapshot};
use crate::harness::{Desk, stalled_load};

impl Desk {
    /// Inserted, updated, deleted and unchanged rows of a load from `in.csv` by its column `id`.
    #[track_caller]
    fn merge(&self, rows: &str, target: &str, mode: &str, more: &[&str]) -> [u64; 4] {
        let arguments = [&["in.csv", target, "--mode", mode, "--key", "id"], more].concat();
        counts(&self.put("in.csv", rows).summary(&arguments))
    }

    fn printed(&self, arguments: &[&str]) -> String {
        self.copy(&[arguments, &["-", "--to", "csv"]].concat()).succeeds()
    }
}

/// Applies a snapshot to rows in memory, and returns the counts.
fn model(held: &mut Vec<Row>, source: &[Row], mode: &str) -> [u64; 4] {
    let offered: BTreeMap<_, _> = source.iter().cloned().collect();
    let had: BTreeSet<_> = held.iter().map(|row| row.0.clone()).collect();
    let mut updated = 0;
    held.retain_mut(|(key, cells)| match offered.get(key) {
        Some(new) if mode != "new" => {
            updated += usize::from(std::mem::replace(cells, new.clone()) != *new);
            true
        }
        found => found.is_some() || matches!(mode, "new" | "upsert"),
    });
    let kept = held.len();
    held.extend(source.iter().filter(|row| !had.contains(&row.0)).cloned());
    let inserted = held.len() - kept;
    [inserted, updated, had.len() - kept, source.len() - inserted - updated].map(|count| count as u64)
}

#[test]
fn snapshots_through_each_mode_give_the_models_rows_in_its_order() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(8));
    let targets =
        [("t.csv", 20_000), ("t.parquet", 9000), ("t.jsonl.gz", 4000), ("t/", 300), ("t.arrow", 99), ("t.json", 99)];
    for (target, keys) in targets.into_iter().chain([("t.yaml", 99), ("t.xlsx", 99)]) {
        let mut held = Vec::new();
        for mode in ["upsert", "mirror", "new", "upsert", "mirror"] {
            let (source, jobs) = (snapshot(&mut random, keys), random.u8(1..5).to_string());
            let load = ["in.csv", target, "--mode", mode, "--key", "depot,aisle", "--jobs", &jobs, "--memory", "90KB"];
            let summary = desk.put("in.csv", csv(&source)).summary(&load);
            assert_eq!(counts(&summary), model(&mut held, &source, mode), "{mode} into {target}");
            assert!(desk.printed(&[target]) == csv(&held), "{mode} into {target}");
        }
    }
}

#[test]
fn a_history_in_a_file_is_the_one_in_a_table() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(9));
    let targets = ["h.db#h", "h.csv", "h.jsonl", "h.parquet", "h.xlsx"];
    for _ in 0..4 {
        desk.put("in.csv", csv(&snapshot(&mut random, 2000)));
        let flags = ["--mode", "history", "--key", "depot,aisle", "--track", "note", "--memory", "90KB"];
        let all = targets.map(|target| counts(&desk.summary(&[&["in.csv", target], &flags[..]].concat())));
        assert_eq!(all, [all[0]; 5]);
    }
    let overlaps = "select count(*) as n from src a join src b on a.depot = b.depot and a.aisle = b.aisle and \
        a.valid_from < b.valid_from where a.valid_to is null or a.valid_to > b.valid_from or a.is_current";
    for target in &targets[1..] {
        assert_eq!(desk.differences(&[targets[0], target, "--ignore", "valid_from,valid_to"])[..3], [0; 3], "{target}");
        assert_eq!(desk.printed(&[target, "--sql", overlaps]), "n\n0\n", "{target}");
    }
}

#[test]
fn a_deleted_key_that_returns_has_two_versions_with_a_gap() {
    let desk = Desk::new();
    let all = ["id\n1\n2\n", "id\n2\n", "id\n1\n2\n"].map(|rows| desk.merge(rows, "h.csv", "history", &[]));
    assert_eq!(all, [[2, 0, 0, 0], [0, 0, 1, 1], [1, 0, 0, 1]]);
    assert_eq!(desk.printed(&["h.csv", "--select", "id,is_current"]), "id,is_current\n1,false\n2,true\n1,true\n");
    let gaps = "select count(*) as n from src a join src b on a.id = b.id and a.valid_to < b.valid_from";
    assert_eq!(desk.printed(&["h.csv", "--sql", gaps]), "n\n1\n");
}

#[test]
fn a_column_can_give_the_times_of_versions_and_they_must_rise() {
    let (desk, timed) = (Desk::new(), ["--valid-from", "at", "--type", "at=date"]);
    desk.merge("id,v,at\n1,a,2024-01-01\n", "h.csv", "history", &timed);
    assert_eq!(desk.merge("id,v,at\n1,b,2024-03-01\n", "h.csv", "history", &timed), [0, 1, 0, 0]);
    let expected = "id,v,at,valid_from,valid_to,is_current\n\
        1,a,2024-01-01,2024-01-01T00:00:00Z,2024-03-01T00:00:00Z,false\n1,b,2024-03-01,2024-03-01T00:00:00Z,,true\n";
    assert_eq!(desk.text("h.csv"), expected);
    let load = [&["in.csv", "h.csv", "--mode", "history", "--key", "id"], &timed[..]].concat();
    desk.put("in.csv", "id,v,at\n1,c,2024-02-01\n").copy(&load).fails_with(&["id = 1", "not later"]);
    assert_eq!(desk.text("h.csv"), expected);
}

#[test]
fn old_rows_keep_their_spelling_and_the_columns_that_the_source_lacks() {
    let desk = Desk::new();
    desk.put("t.csv", "id|price|mine\r\n1|1.50|x\r\n2|2.00|y\r\n");
    assert_eq!(desk.merge("PRICE,id\n7,3\n2.5,2\n1.5,1\n", "t.csv", "upsert", &[]), [1, 1, 0, 1]);
    assert_eq!(desk.text("t.csv"), "id|price|mine\r\n1|1.50|x\r\n2|2.5|y\r\n3|7|\r\n");
    assert_eq!(desk.merge("id,more\n1,m\n", "t.csv", "upsert", &["--add-columns"]), [0, 1, 0, 0]);
    assert_eq!(desk.text("t.csv"), "id|price|mine|more\r\n1|1.50|x|m\r\n2|2.5|y|\r\n3|7||\r\n");
}

#[test]
fn a_file_is_not_touched_by_equal_rows_or_a_dry_run() {
    let desk = Desk::new();
    for (target, file) in [("t.csv", "t.csv"), ("t.parquet", "t.parquet"), ("t/", "t/_rowlift.json")] {
        assert_eq!(desk.merge("id,v\n1,a\n2,b\n", target, "mirror", &["--dry-run"]), [2, 0, 0, 0]);
        assert!(!desk.path(target).exists());
        desk.merge("id,v\n1,a\n2,b\n", target, "mirror", &[]);
        let stamp = || desk.path(file).metadata().unwrap().modified().unwrap();
        let before = stamp();
        assert_eq!(desk.merge("id,v\n2,b\n1,a\n1,a\n", target, "mirror", &[]), [0, 0, 0, 3]);
        assert_eq!(desk.merge("id,v\n2,z\n1,a\n", target, "mirror", &["--ignore", "v"]), [0, 0, 0, 2]);
        assert_eq!(desk.merge("id,v\n2,c\n3,d\n", target, "mirror", &["--dry-run"]), [1, 1, 1, 0]);
        assert_eq!(stamp(), before, "{target}");
    }
}

#[test]
fn what_cannot_be_merged_is_named_and_the_file_stays() {
    let desk = Desk::new();
    desk.put("t.csv", "id,v\n1,a\n");
    let mirror = |rows: &str, target: &str| {
        desk.put("in.csv", rows).copy(&["in.csv", target, "--mode", "mirror", "--key", "id"])
    };
    mirror("id,v\n4,a\n4,b\n", "t.csv").fails_with(&["line 3", "id = 4", "first in in.csv, line 2"]);
    mirror("id,v\n,a\n", "t.csv").fails_with(&["line 2", "column id", "NULL"]);
    mirror("id,v\n", "t.csv").fails_with(&["--allow-empty"]);
    mirror("", "t.csv").fails_with(&["--allow-empty"]);
    mirror("id,v\n1,a\n", "-").fails_with(&["stream"]);
    let mut killed = stalled_load(&desk, &["t.csv", "--mode", "mirror", "--key", "id", "--add-columns"]);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!(desk.text("t.csv"), "id,v\n1,a\n");
    assert_eq!(desk.merge("id,v\n", "t.csv", "mirror", &["--allow-empty"]), [0, 0, 1, 0]);
    assert_eq!(desk.text("t.csv"), "id,v\n");
}

#[test]
fn a_rejected_rows_key_stays_and_the_files_types_win() {
    let (desk, rejects) = (Desk::new(), ["--rejects", "r.jsonl"]);
    desk.merge("id,n\n6,1\n7,2\n8,3\n", "t.parquet", "mirror", &[]);
    assert_eq!(desk.merge("id,n\n7,oops\n8,4.0\n8,5\n", "t.parquet", "mirror", &rejects), [0, 1, 1, 0]);
    assert_eq!(desk.look(&["t.parquet"]), ["id int64, n int64", "7|2", "8|4"]);
    assert_eq!(desk.text("r.jsonl").lines().count(), 2);
    let load = ["in.csv", "t.parquet", "--mode", "mirror", "--key", "id", "--rejects", "r.jsonl"];
    desk.put("in.csv", "id,n\n8,4\n7,2,9\n").copy(&load).fails_with(&["seems to lack id = 7"]);
}

#[test]
fn a_scope_confines_deletion_in_a_partitioned_folder_too() {
    let desk = Desk::new();
    for (target, layout) in [("t.csv", &[][..]), ("t/", &["--partition-by", "region", "--to", "csv"])] {
        desk.merge("id,region\n1,north\n9,north\n10,north\n11,south\n", target, "mirror", layout);
        let scoped = [layout, &["--scope", "region = 'north' and id > 9"]].concat();
        assert_eq!(desk.merge("id,region\n1,south\n", target, "mirror", &scoped), [0, 1, 1, 0]);
        let sorted = desk.printed(&[target, "--sql", "select * from src order by id"]);
        assert_eq!(sorted, "id,region\n1,south\n9,north\n11,south\n");
    }
}

#[test]
fn many_tables_go_to_their_files_by_their_primary_keys() {
    let desk = Desk::new();
    for table in ["s.db#a", "s.db#b"] {
        desk.merge("id,v\n1,1.5\n", table, "upsert", &[]);
    }
    let load = ["s.db#*", "out/*.csv", "--mode", "mirror"];
    assert_eq!(counts(&desk.summary(&load)), [2, 0, 0, 0]);
    desk.merge("id,v\n1,2.5\n", "s.db#b", "upsert", &[]);
    assert_eq!(counts(&desk.summary(&load)), [0, 1, 0, 1]);
    assert_eq!([desk.text("out/a.csv"), desk.text("out/b.csv")], ["id,v\n1,1.5\n", "id,v\n1,2.5\n"]);
}
