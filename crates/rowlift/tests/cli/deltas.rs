//! The modes that go by key, deltas and cursors, on every engine.

use rowlift_testkit::{Database, Engine};

use crate::harness::Desk;
use crate::{diff, keyed_model};

struct Load {
    desk: Desk,
    database: Database,
    table: String,
}

impl Load {
    fn into(engine: Engine) -> Self {
        let database = Database::new(engine);
        Self { desk: Desk::new(), table: database.table("t"), database }
    }

    /// Returns the counts of inserted, updated, deleted and unchanged rows.
    #[track_caller]
    fn from(&self, source: &str, flags: &str) -> [u64; 4] {
        let summary = self.desk.summary(&[vec![source, &self.table], flags.split_whitespace().collect()].concat());
        ["inserted", "updated", "deleted", "unchanged"].map(|name| summary[name].as_u64().unwrap())
    }

    #[track_caller]
    fn rows(&self, csv: &str, flags: &str) -> [u64; 4] {
        self.desk.put("s.csv", csv);
        self.from("s.csv", flags)
    }

    #[track_caller]
    fn refuses(&self, csv: &str, flags: &str, words: &[&str]) {
        let before = self.database.lines("select * from t order by 1, 2");
        self.desk.put("s.csv", csv);
        self.desk.copy(&[vec!["s.csv", &self.table], flags.split_whitespace().collect()].concat()).fails_with(words);
        assert_eq!(self.database.lines("select * from t order by 1, 2"), before);
    }

    #[track_caller]
    fn holds(&self, columns: &str, expected: &[&str]) {
        assert_eq!(self.database.lines(&format!("select {columns} from t order by 1, 2")), expected);
    }
}

fn every_mode_agrees_with_the_model(engine: Engine) {
    for (seed, mode) in (engine as u64 * 10..).zip(["new", "upsert", "mirror", "history"]) {
        keyed_model::check(engine, mode, seed);
    }
}

fn a_repeated_or_missing_key_is_named(engine: Engine) {
    let load = Load::into(engine);
    assert_eq!(load.rows("depot,aisle,n\nnorth,4,1\n", "--mode upsert --key depot,aisle"), [1, 0, 0, 0]);
    assert_eq!(load.from("s.csv", "--mode upsert"), [0, 0, 0, 1]);
    for mode in ["--mode new", "--mode upsert", "--mode mirror"] {
        load.refuses("depot,aisle,n\nsouth,4,2\neast,1,1\nsouth,4,3\n", mode, &["south", "4"]);
        load.refuses("depot,aisle,n\nnorth,4,2\nnorth,,5\n", mode, &["line 3", "aisle"]);
        load.refuses("depot,n\nnorth,2\n", mode, &["aisle"]);
    }
    load.refuses("depot,aisle,n\n", "--mode mirror", &["--allow-empty"]);
    load.refuses("depot,aisle,n\nnorth,5,1\n", "--mode mirror --limit 1", &["--limit"]);
}

fn mirror_spares_rejected_keys_and_what_is_out_of_scope(engine: Engine) {
    let load = Load::into(engine);
    load.rows("id,shop,n\n6,1,1\n7,1,1\n8,1,1\n9,2,1\n", "--mode mirror --key id");
    assert_eq!(
        load.rows("id,shop,n\n6,1,2\n7,1,many\n", "--mode mirror --rejects bad.csv --scope shop=1"),
        [0, 1, 1, 0]
    );
    load.holds("id, n", &["6|2", "7|1", "9|1"]);
}

fn history_has_gaps_overwrites_and_source_times(engine: Engine) {
    let load = Load::into(engine);
    let flags = "--mode history --key id --overwrite phone --ignore seen";
    load.rows("id,city,phone,seen\n1,Bonn,10,1\n2,Kiel,20,1\n", flags);
    assert_eq!(load.rows("id,city,phone,seen\n2,Kiel,20,2\n", flags), [0, 0, 1, 1]);
    assert_eq!(load.rows("id,city,phone,seen\n1,Bonn,10,3\n2,Kiel,21,3\n", flags), [1, 1, 0, 0]);
    load.holds("id, phone", &["1|10", "1|10", "2|21"]);
    assert_eq!(
        load.database.value("select count(*) from t x join t y on x.id = y.id and x.valid_to < y.valid_from"),
        "1"
    );

    let (load, flags) = (Load::into(engine), "--mode history --key id --valid-from at");
    load.rows("id,city,at\n1,Bonn,2020-01-01T00:00:00Z\n", flags);
    load.rows("id,city,at\n1,Kiel,2021-01-01T00:00:00Z\n", flags);
    let versions = load.desk.copy(&[
        &load.table,
        "-",
        "--to",
        "csv",
        "--sql",
        "select city, valid_from, valid_to from src order by 2",
    ]);
    let versions = versions.succeeds();
    assert_eq!(
        versions.lines().skip(1).collect::<Vec<_>>(),
        ["Bonn,2020-01-01T00:00:00Z,2021-01-01T00:00:00Z", "Kiel,2021-01-01T00:00:00Z,"]
    );
    load.refuses("id,city,at\n1,Jena,2020-06-01T00:00:00Z\n", flags, &["not later"]);

    let flags = format!("{flags} --changes");
    load.rows("_op,id,city,at\ndelete,1,,2022-01-01T00:00:00Z\n", &flags);
    assert_eq!(load.rows("_op,id,city,at\ninsert,1,Ulm,2023-01-01T00:00:00Z\n", &flags), [1, 0, 0, 0]);
    let two = "_op,id,city,at\nupdate,1,a,2024-01-01T00:00:00Z\nupdate,1,b,2025-01-01T00:00:00Z\n";
    load.refuses(two, &flags, &["more than once"]);

    let load = Load::into(engine);
    load.rows("id,at\n1,2020-01-01 00:00:00\n", "--mode history --key id --valid-from at");
    assert!(load.desk.copy(&[&load.table, "-", "--select", "valid_from"]).succeeds().contains("2020-01-01T00:00:00Z"));
}

fn a_night_without_rows_or_with_only_keys_succeeds(engine: Engine) {
    let load = Load::into(engine);
    load.database.execute("create table t (id int primary key, a int not null, b int)");
    load.rows("id,a\n1,1\n2,2\n3,3\n", "");
    load.desk.put("none.jsonl", "").put("none.csv", "");
    for flags in ["--mode upsert", "--changes", "--mode new", "--cursor id"] {
        assert_eq!([load.from("none.jsonl", flags), load.from("none.csv", flags)], [[0; 4]; 2]);
    }
    assert_eq!(load.rows("_op,id\ndelete,1\n", "--changes"), [0, 0, 1, 0]);
    assert_eq!(load.rows("id,b\n2,5\n", "--mode upsert"), [0, 1, 0, 0]);
    load.refuses("id,b\n2,6\n9,5\n", "--mode upsert", &[]);
    assert_eq!(load.from("none.jsonl", "--mode mirror --allow-empty"), [0, 0, 2, 0]);
}

fn a_delta_applies_in_its_order(engine: Engine) {
    let load = Load::into(engine);
    load.rows("id,name\n1,a\n2,b\n", "--mode upsert --key id");
    let delta = "_op,id,name\ninsert,3,c\ndelete,3,\ndelete,1,\ninsert,1,again\nupdate,2,x\nupdate,2,y\ndelete,9,\n";
    load.rows(delta, "--changes");
    load.holds("id, name", &["1|again", "2|y"]);
    load.refuses("_op,id,name\nupdate,2,z\nmerge,1,a\n", "--changes", &["line 3", "merge"]);
    load.refuses(delta, "--changes --mode mirror", &["--changes"]);
}

fn a_cursor_loses_nothing_and_writes_nothing_twice(engine: Engine) {
    let (load, source) = (Load::into(engine), Database::new(engine));
    let time = if matches!(engine, Engine::MariaDb | Engine::MySql) { "datetime(6)" } else { "timestamp" };
    source.execute(&format!("create table s (id bigint not null primary key, changed {time})"));
    let insert = |id, time| source.execute(&format!("insert into s values ({id}, '2024-03-01 {time}')"));
    let run = || load.from(&source.table("s"), "--cursor changed --name nightly");
    insert(0, "01:00:00");
    insert(1, "09:00:00.123456");
    assert_eq!(run(), [2, 0, 0, 0]);
    insert(2, "09:00:00.123456");
    insert(3, "08:59:00");
    assert_eq!(run(), [2, 0, 0, 1]);
    assert_eq!([run(), run()], [[0, 0, 0, 3]; 2]);
    assert_eq!(load.database.value("select count(*) from t"), "4");

    let said = |line: &str| load.desk.shell(line).succeeds();
    assert!(said("rowlift status").contains("09:00:00.123456"));
    assert!(said(&format!("rowlift status '{}' --json", load.table)).contains("nightly"));
    load.desk
        .copy(&[&source.table("s"), &load.table, "--cursor", "id", "--name", "nightly"])
        .fails_with(&["--rebuild"]);
    said(&format!("rowlift reset '{}'", load.table));
    assert_eq!(run(), [0, 0, 0, 4]);
    load.database.execute("delete from t");
    assert_eq!(run(), [4, 0, 0, 0]);
}

fn loaded_files_are_skipped(engine: Engine) {
    let load = Load::into(engine);
    let run = || load.from("in/*.csv", "--skip-loaded")[0];
    load.desk.put("in/b.csv", "id,n\n1,1\n2,1\n");
    assert_eq!([run(), run()], [2, 0]);
    load.desk.put("in/a.csv", "id,n\n3,1\n").put("in/c.csv", "id,n\n4,many\n");
    load.desk.copy(&["in/*.csv", &load.table, "--skip-loaded"]).fails_with(&["c.csv", "line 2"]);
    load.desk.put("in/c.csv", "id,n\n4,1\n");
    assert_eq!([run(), run()], [2, 0]);
    load.desk.put("in/d.csv", "id,n\n5,many\n");
    for _ in 0..2 {
        load.desk.shell(&format!("rowlift copy in/*.csv '{}' --skip-loaded --rejects bad.csv", load.table)).succeeds();
        assert_eq!(load.desk.text("bad.csv").lines().filter(|line| line.contains("many")).count(), 1);
    }
    load.desk.copy(&["in/", &load.table, "--skip-loaded", "--rebuild"]).fails_with(&["a second time"]);
    load.desk.put("in/a.csv", "id,n\n3,1\n5,1\n");
    load.desk.copy(&["in/*.csv", &load.table, "--skip-loaded"]).fails_with(&["a.csv", "changed"]);
    load.holds("id, n", &["1|1", "2|1", "3|1", "4|1"]);
}

fn applying_a_diff_leaves_no_difference(desk: &Desk, target: &str, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let key = ["--key", "depot,aisle"];
    desk.put("new.csv", diff::csv(&diff::snapshot(&mut random, 300)));
    desk.copy(&[&["new.csv", target, "--mode", "upsert"], &key[..]].concat()).succeeds();
    for delta in ["d.csv", "d.parquet", "d.jsonl"] {
        desk.put("new.csv", diff::csv(&diff::snapshot(&mut random, 300)));
        let found = desk.differences(&[&[target, "new.csv", "--out", delta], &key[..]].concat());
        let applied = diff::counts(&desk.summary(&[&[delta, target, "--changes"], &key[..]].concat()));
        assert!(applied[..3] == found[..3] && found[2] > 0, "{target}, {delta}: {applied:?} for {found:?}");
        assert_eq!(desk.differences(&[&[target, "new.csv"], &key[..]].concat())[..3], [0; 3], "{target}, {delta}");
    }
}

fn a_diff_applies(engine: Engine) {
    let load = Load::into(engine);
    applying_a_diff_leaves_no_difference(&load.desk, &load.table, engine as u64);
}

#[test]
fn diffs_cursors_and_new_files_go_to_files_too() {
    for target in ["t.csv", "t.parquet", "t/"] {
        applying_a_diff_leaves_no_difference(&Desk::new(), target, 7);
        for flags in [&["--cursor", "id", "--lookback", "1", "--key", "id"][..], &["--skip-loaded"]] {
            if target == "t.parquet" && flags.len() == 1 {
                continue;
            }
            let desk = Desk::new();
            let run = || desk.summary(&[&["in/*.csv", target], flags].concat());
            desk.put("in/a.csv", "id,n\n1,1\n2,1\n3,1\n");
            assert_eq!([&run()["inserted"], &run()["inserted"]], [3, 0]);
            desk.put("in/b.csv", "id,n\n4,1\n");
            let summary = run();
            assert!(summary["inserted"] == 1 && summary["read"].as_u64() < Some(4), "{summary}");
            assert_eq!(desk.copy(&[target, "-", "--to", "csv"]).succeeds(), "id,n\n1,1\n2,1\n3,1\n4,1\n");
        }
    }
}

on_every_engine!(
    a_diff_applies,
    every_mode_agrees_with_the_model,
    a_repeated_or_missing_key_is_named,
    mirror_spares_rejected_keys_and_what_is_out_of_scope,
    history_has_gaps_overwrites_and_source_times,
    a_night_without_rows_or_with_only_keys_succeeds,
    a_delta_applies_in_its_order,
    a_cursor_loses_nothing_and_writes_nothing_twice,
    loaded_files_are_skipped
);

#[test]
fn equal_rows_are_not_written() {
    let load = Load::into(Engine::Postgres);
    load.rows("id,x,j\n1,NaN,{}\n2,,\n3,1.5,[1]\n", "--mode upsert --key id --type x=double --type j=json");
    let versions = || load.database.lines("select xmin::text, ctid::text from t");
    let before = versions();
    assert_eq!(load.from("s.csv", "--mode mirror"), [0, 0, 0, 3]);
    assert_eq!(versions(), before);
}

#[test]
fn a_large_mirror_writes_its_few_changes_and_names_a_refused_one() {
    let load = Load::into(Engine::Postgres);
    load.database.execute("create table t (id int primary key, n int check (n >= 0))");
    let csv = |ids: std::ops::Range<i32>, odd| {
        ids.fold("id,n\n".to_owned(), |csv, id| csv + &format!("{id},{}\n", if id % 1000 == 7 { odd } else { 0 }))
    };
    load.rows(&csv(0..20_000, 0), "");
    assert_eq!(load.rows(&csv(5..20_003, 1), "--mode mirror"), [3, 20, 5, 19_975]);
    load.refuses(&csv(5..20_003, -1), "--mode mirror", &["line 4"]);
    assert_eq!(load.rows(&csv(6..20_004, -1), "--mode mirror --rejects bad.csv"), [1, 0, 1, 19_977]);
    assert_eq!((load.database.value("select sum(n) from t").as_str(), load.database.tables().len()), ("20", 1));
}

#[test]
fn a_transaction_that_commits_late_is_read() {
    let (load, source) = (Load::into(Engine::Sqlite), Database::new(Engine::Postgres));
    source.execute("create table s (id int primary key, changed timestamptz)");
    let mut slow = source.session();
    slow.execute("begin; insert into s values (1, '2024-03-01 10:00:01Z')");
    source.execute("insert into s values (2, '2024-03-01 10:00:02Z')");
    let run = || load.from(&source.table("s"), "--cursor changed --mode append")[0];
    assert_eq!(run(), 1);
    slow.execute("commit");
    assert_eq!([run(), run()], [1, 0]);
    assert_eq!(load.database.lines("select id from t order by id"), ["1", "2"]);
}

#[test]
fn sqlites_other_spellings_of_a_time_are_the_same_key() {
    let load = Load::into(Engine::Sqlite);
    let times = ["2020-01-01T10:00:00", "2020-01-02 10:00:00.000", "2020-01-03 10:00", "2020-01-04T10:00:00.000010"];
    load.database.execute("create table t (at datetime primary key, n int)");
    times.iter().for_each(|time| load.database.execute(&format!("insert into t values ('{time}', 1)")));
    let csv = format!("at,n\n{},1\n2020-01-04 10:00:00.00002,1\n", times.join(",1\n"));
    assert_eq!(load.rows(&csv, "--mode mirror"), [1, 0, 0, 4]);
    load.refuses("at,n\n2020-01-01 10:00:00,1\n", "--mode mirror --scope \"m\"<>'x'", &["no such column"]);
}

#[test]
fn a_key_that_ignores_case_is_reported() {
    for engine in [Engine::MariaDb, Engine::MySql] {
        let load = Load::into(engine);
        load.database.execute("create table t (k varchar(9) collate utf8mb4_general_ci primary key, v int)");
        load.refuses("k,v\nab,1\nAB,2\n", "--mode upsert", &["ab"]);
        load.rows("k,v\nab,1\n", "--mode upsert");
        load.refuses("k,v\nAB,2\n", "--mode upsert", &["AB", "collation"]);
    }
}

#[test]
fn a_keyed_dry_run_creates_no_database_file() {
    let desk = Desk::new();
    let arguments = ["a.csv", "new.db#t", "--mode", "upsert", "--key", "id", "--dry-run"];
    assert_eq!(desk.put("a.csv", "id\n1\n1\n2\n").summary(&arguments)["inserted"], 2);
    assert!(!desk.path("new.db").exists());
}
