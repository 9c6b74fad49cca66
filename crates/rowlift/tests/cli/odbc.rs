//! ODBC, through Debian's drivers. PostgreSQL also stands in for a database that Rowlift knows nothing about.

use std::process::Command;
use std::time::{Duration, Instant};

use rowlift_testkit::{Database, Engine, odbc};

use crate::harness::{Desk, Ran, numbered_rows, stalled_load};
use crate::live_harness::Flow;
use crate::round_trips;

/// An engine, and what is added to its connection string.
type Route = (Engine, &'static str);

const STANDARD: &str = ";dialect=standard";

struct Bench {
    desk: Desk,
    database: Database,
    url: String,
}

impl Bench {
    fn new((engine, options): Route, sql: &str) -> Self {
        let database = Database::new(engine);
        database.execute(sql);
        Self { desk: Desk::new(), url: odbc::url(&database) + options, database }
    }

    fn with_table(route: Route) -> Self {
        let create = "create table t (id bigint not null primary key, note varchar(100))";
        Self::new(route, &format!("{create}; insert into t values (1, 'old'), (2, 'older')"))
    }

    fn table(&self, name: &str) -> String {
        format!("{}#{name}", self.url)
    }

    /// Writes a file of this text to a table.
    fn load(&self, text: &str, table: &str, flags: &[&str]) -> Ran {
        self.desk.put("in.csv", text).copy(&[&["in.csv", &self.table(table)], flags].concat())
    }

    fn query(&self, sql: &str) -> Ran {
        self.desk.copy(&[&self.url, "-", "--query", sql, "--to", "csv"])
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.database.lines("select * from t order by id"), ["1|old", "2|older"]);
        assert_eq!(self.database.tables(), ["t"]);
    }
}

fn random_tables_round_trip(route: Route) {
    let bench = Bench::new(route, "select 1");
    (0..4).for_each(|seed| round_trips::check(seed, &bench.table(&format!("t{seed}")), false));
}

fn every_mode_works(route: Route) {
    let bench = Bench::with_table(route);
    let rows = |sql: &str| bench.database.lines(sql).join(" ");
    bench.load("id,note\n3,c\n", "t", &[]).fails_with(&["already holds rows"]);
    for (mode, text, expected) in [
        ("append", "3,c\n", "1|old 2|older 3|c"),
        ("new", "3,x\n4,d\n", "1|old 2|older 3|c 4|d"),
        ("upsert", "1,OLD\n2,\n5,e\n5,e\n", "1|OLD 2|NULL 3|c 4|d 5|e"),
        ("mirror", "1,OLD\n2,b\n6,🌲\n", "1|OLD 2|b 6|🌲"),
        ("replace", "7,g\n", "7|g"),
    ] {
        bench.load(&format!("id,note\n{text}"), "t", &["--mode", mode]).succeeds();
        assert_eq!(rows("select * from t order by id"), expected, "{mode}");
    }
    bench.load("id,size\n8,3\n", "t", &["--mode", "append", "--add-columns"]).succeeds();
    assert_eq!(rows("select * from t order by id"), "7|g|NULL 8|NULL|3");

    for text in ["id,note\n1,a\n2,b\n", "id,note\n1,A\n3,c\n"] {
        bench.load(text, "h", &["--mode", "history", "--key", "id"]).succeeds();
    }
    assert_eq!(rows("select id, note from h where is_current order by id"), "1|A 3|c");
    assert_eq!(rows("select id, note from h where valid_to > valid_from order by id"), "1|a 2|b");
    assert_eq!(bench.database.tables(), ["h", "t"]);
}

fn a_refused_row_is_named_or_set_aside(route: Route) {
    let bench = Bench::with_table(route);
    let text = numbered_rows(10..12_010) + "10,again\n20000,last\n";
    for mode in ["append", "replace"] {
        bench.load(&text, "t", &["--mode", mode]).fails_with(&["in.csv, line 12002", "refused a row"]);
    }
    bench.load(&format!("{text}1,2,3\n"), "fresh", &[]).fails_with(&["line 12004"]);
    bench.assert_untouched();
    bench.load(&text, "t", &["--mode", "append", "--rejects", "bad.csv"]).succeeds();
    assert_eq!(bench.database.lines("select count(*), max(id) from t"), ["12003|20000"]);
    assert!(bench.desk.text("bad.csv").contains("10,again"));
}

fn a_killed_run_changes_nothing(route: Route) {
    let bench = Bench::with_table(route);
    for arguments in [&[&bench.table("t"), "--mode", "replace"][..], &[&bench.table("fresh")]] {
        let mut child = stalled_load(&bench.desk, arguments);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(bench.database.lines("select * from t order by id"), ["1|old", "2|older"]);
        assert!(!bench.database.tables().contains(&"fresh".into()));
    }
    bench.load("id\n1\n", "fresh", &[]).succeeds();
    assert_eq!(bench.database.tables(), ["fresh", "t"]);
}

fn values_of_any_length_arrive_whole(route: Route) {
    let bench = Bench::new(route, "select 1");
    let length = |id: usize| match id {
        1 | 4321 => 300_000,
        2000..2600 => id - 2000,
        _ if id.is_multiple_of(997) => 8189 + id % 3,
        _ => 2,
    };
    let row = |id: usize| {
        let (text, bytes) = (["z", "é", "🌲"][id % 3].repeat(length(id)), "00ff".repeat(length(id)));
        format!("{{\"id\":{},\"body\":\"{text}\",\"data\":\"\\\\x{bytes}\"}}\n", 10_000 + id)
    };
    let rows: String = (0..6000).map(row).collect();
    bench.desk.put("in.jsonl", &rows).copy(&["in.jsonl", &bench.table("t"), "--type", "data=binary"]).succeeds();
    assert_eq!(bench.database.value("select max(length(data)) from t"), "600000");
    let printed = bench.desk.copy(&[&bench.url, "-", "--query", "select * from t order by id"]).succeeds();
    bench.desk.copy(&[&bench.table("t"), "out.jsonl"]).succeeds();
    for back in [printed, bench.desk.text("out.jsonl")] {
        let mut back: Vec<&str> = back.split_inclusive('\n').collect();
        back.sort();
        assert!(back.concat() == rows);
    }
}

fn a_query_only_reads(route: Route) {
    let bench = Bench::with_table(route);
    let sql = "select note, id + 1 as next from t where note <> ? order by id desc; -- done";
    let rows = bench.desk.copy(&[&bench.url, "-", "--query", sql, "--param", "it's \\", "--to", "csv"]).succeeds();
    assert_eq!(rows, "note,next\nolder,3\nold,2\n");
    bench.query("delete from t").fails_with(&["not a query"]);
    bench.query("delete from t returning id");
    bench.query("select nothing from t").fails_with(&["nothing"]);
    bench.assert_untouched();
}

fn many_tables_keep_their_keys(route: Route) {
    let source = Bench::new(
        route,
        "create table a_b (id int primary key, code varchar(9) not null unique); create table axb (other int);
         create table child (id int primary key, parent int, foreign key (parent) references a_b (id));
         insert into a_b values (1, 'é'), (2, 'b'); insert into child values (7, 1)",
    );
    let target = Bench::new(route, "select 1");
    source.desk.copy(&[&source.table("*"), &target.table("*")]).succeeds();
    assert_eq!(target.database.lines("select * from a_b order by id"), ["1|é", "2|b"]);
    assert!(target.database.try_execute("insert into a_b values (3, 'b')").is_err());
    target.load("id,code\n2,b\n", "a_b", &["--mode", "mirror"]).fails_with(&["id = 1", "child"]);
}

macro_rules! through {
    ($($module:ident: $route:expr),*) => {
        $(mod $module {
            through!(@each $route; random_tables_round_trip, every_mode_works, a_refused_row_is_named_or_set_aside,
                a_killed_run_changes_nothing, values_of_any_length_arrive_whole, a_query_only_reads,
                many_tables_keep_their_keys);
        })*
    };
    (@each $route:expr; $($check:ident),*) => {
        $(#[test]
        fn $check() {
            use super::*;
            super::$check($route);
        })*
    };
}

through!(
    postgres: (Engine::Postgres, ""),
    mariadb: (Engine::MariaDb, ""),
    sqlite: (Engine::Sqlite, ""),
    unknown: (Engine::Postgres, ";dialect=standard;wide_text=on;parameter_arrays=on")
);

#[test]
fn the_standard_dialect_also_works_row_by_row_and_where_ddl_commits() {
    every_mode_works((Engine::Postgres, STANDARD));
    every_mode_works((Engine::MariaDb, STANDARD));
    a_refused_row_is_named_or_set_aside((Engine::MariaDb, STANDARD));
    many_tables_keep_their_keys((Engine::MariaDb, STANDARD));
}

#[test]
fn a_numeric_with_no_precision_arrives_equal() {
    for options in ["", STANDARD] {
        let sql = "create table t (n numeric); insert into t values (0.142857142857142857142857), (31.5)";
        let bench = Bench::new((Engine::Postgres, options), sql);
        assert_eq!(bench.query("select n from t").succeeds(), "n\n0.142857142857142857142857\n31.5\n");
        let back = Database::new(Engine::Postgres);
        bench.desk.copy(&[&bench.table("t"), "t.parquet"]).succeeds();
        bench.desk.copy(&["t.parquet", &back.table("t")]).succeeds();
        assert_eq!(back.value("select count(*) from t where n in (0.142857142857142857142857, 31.5)"), "2");
    }
}

#[test]
fn what_postgres_driver_would_rewrite_arrives_unchanged() {
    let bench = Bench::new(
        (Engine::Postgres, ""),
        "create table t as select timestamptz '2024-01-01 12:00:00.000001+05:45' as at, date 'infinity' as day, true as yes,
         0.1::float8 + 0.2 as sum, 1234.5::money as price, '{1,2}'::int[] as list, E'a\\nb'::char(4) as padded",
    );
    let row = "at,day,yes,sum,price,list,padded\n2024-01-01T06:15:00.000001Z,infinity,true,0.30000000000000004,1234.50,\"{1,2}\",\"a\nb \"\n";
    assert_eq!(bench.query("select * from t").succeeds(), row);
    assert_eq!(bench.desk.copy(&[&bench.table("t"), "-", "--to", "csv"]).succeeds(), row);
    bench.desk.copy(&[&format!("{}{STANDARD}#t", bench.url), "out.csv"]).fails_with(&["column at", "time zone"]);
}

#[test]
fn mariadbs_own_types_arrive_or_are_reported() {
    let bench = Bench::new(
        (Engine::MariaDb, ""),
        "set sql_mode = '', time_zone = '+00:00';
         create table t (big bigint unsigned, bits bit(12), yes bit(1), span time(3), at timestamp(6) null, day date, sum double);
         insert into t values (18446744073709551615, 2049, 1, '-100:00:00.5', '2024-01-01 00:00:00.25', '0000-00-00', 0.1e0 + 0.2e0)",
    );
    let row = "big,bits,yes,span,at,day,sum\n18446744073709551615,2049,true,-100:00:00.5,2024-01-01T00:00:00.25Z,,0.30000000000000004\n";
    for source in [&[&*bench.table("t")][..], &[&bench.url, "--query", "select * from t"]] {
        bench.desk.copy(&[source, &["out.csv"]].concat()).fails_with(&["column day", "zero date"]);
        assert_eq!(bench.desk.copy(&[source, &["-", "--to", "csv", "--zero-dates-as-null"]].concat()).succeeds(), row);
    }
}

#[test]
fn sqlites_loose_values_arrive_as_through_the_built_in_connector() {
    let bench = Bench::new(
        (Engine::Sqlite, ""),
        "create table t (n integer, sum real, short varchar(2), \"a.b\");
         insert into t values (1, 0.1 + 0.2, 'left' || char(0) || 'right', 1), ('x', 1e300, 'X''00''', 9007199254740993)",
    );
    let expected = bench.desk.copy(&[&bench.database.table("t"), "-"]).succeeds();
    assert!(expected.contains("0.30000000000000004") && expected.contains("left\\u0000right"));
    assert_eq!(bench.desk.copy(&[&bench.table("t"), "-"]).succeeds(), expected);
    assert_eq!(bench.desk.copy(&[&bench.url, "-", "--query", "select * from t"]).succeeds(), expected);
}

#[test]
fn a_late_error_is_not_taken_for_the_end() {
    for (route, sql, words) in [
        ((Engine::Postgres, ""), "select 1 / (50000 - n) from generate_series(1, 60000) n", "division by zero"),
        (
            (Engine::Postgres, STANDARD),
            "select n < 50000 or pg_terminate_backend(pg_backend_pid()) from generate_series(1, 60000) n",
            "SQLSTATE",
        ),
        ((Engine::MariaDb, ""), "select 9223372036854725807 + cast(seq as signed) from seq_1_to_60000", "out of range"),
        (
            (Engine::Sqlite, ""),
            "with s(n) as (select 1 union all select n + 1 from s limit 60000) select abs(-9223372036854725808 - n) from s",
            "overflow",
        ),
    ] {
        let bench = Bench::new(route, "select 1");
        bench.desk.copy(&[&bench.url, "out.csv", "--query", sql]).fails_with(&[words]);
        assert!(!bench.desk.path("out.csv").exists());
    }
}

#[test]
fn text_is_whole_with_either_driver_flavour_and_the_users_own_settings() {
    let bench = Bench::new((Engine::Postgres, ";ConnSettings={SET work_mem = 77}"), "select 1");
    let sql = "select 'é🌲' as t, current_setting('work_mem') as own, '[1]'::jsonb as j";
    for url in [bench.url.clone(), bench.url.replace("Unicode", "ANSI"), format!("{};wide_text=on", bench.url)] {
        assert_eq!(
            bench.desk.copy(&[&url, "-", "--query", sql]).succeeds(),
            "{\"t\":\"é🌲\",\"own\":\"77kB\",\"j\":[1]}\n"
        );
    }
}

#[test]
fn a_sqlite_file_can_be_both_source_and_target() {
    let bench = Bench::new((Engine::Sqlite, ""), "select 1");
    bench.load(&numbered_rows(0..60_000), "t", &[]).succeeds();
    assert_eq!(bench.desk.summary(&[&bench.table("t"), &bench.table("twin")])["inserted"], 60_000);
}

#[test]
fn nothing_is_cut_or_rounded_on_the_way_in() {
    for route in
        [(Engine::Postgres, ""), (Engine::MariaDb, ""), (Engine::Postgres, STANDARD), (Engine::MariaDb, STANDARD)]
    {
        let bench = Bench::new(route, "create table t (code varchar(3), price decimal(5,2), at timestamp(3) null)");
        bench.load("code\n\"abc  \"\n", "t", &[]).fails_with(&["line 2, column code", "too long"]);
        bench.load("price\n1.005\n", "t", &[]).fails_with(&["line 2, column price", "more digits"]);
        bench.load("at\n2024-01-01 00:00:00.0004\n", "t", &[]).fails_with(&["line 2, column at", "more digits"]);
        assert_eq!(bench.database.value("select count(*) from t"), "0");
    }
}

#[test]
fn a_dsn_streams_unless_it_says_otherwise() {
    let bench = Bench::with_table((Engine::Postgres, ""));
    let dsn = odbc::attributes(&bench.database).replace(';', "\n").replace("Server=", "Servername=");
    let dsn = dsn.replace("UID=", "Username=").replace("PWD=", "Password=");
    bench.desk.put("odbc.ini", format!("[shop]\n{dsn}\n[whole]\n{dsn}\nUseDeclareFetch=0\n"));
    let run = |dsn: &str| {
        let sql = "select count(*) as cursors from pg_cursors where name <> ''";
        bench.desk.shell(&format!("ODBCINI=$PWD/odbc.ini rowlift copy odbc:{dsn} - --to csv --query \"{sql}\""))
    };
    assert_eq!(run("shop").succeeds(), "cursors\n1\n");
    assert_eq!(run("whole").succeeds(), "cursors\n0\n");
    run("nowhere").fails_with(&["odbcinst -q -s"]);
}

#[test]
fn a_failed_login_says_why_and_shows_no_secret() {
    for engine in [Engine::Postgres, Engine::MariaDb] {
        let bench = Bench::with_table((engine, ""));
        let wrong = bench.table("t").replace(bench.database.password(), "{hun;ter2}");
        assert!(!bench.desk.copy(&[&wrong, "out.csv"]).fails_with(&["check UID and PWD"]).contains("ter2"));
        let echoed = bench.query(&format!("select x{}", bench.database.password())).fails_with(&["***"]);
        assert!(!echoed.contains(bench.database.password()));
    }
    let desk = Desk::new();
    desk.copy(&["odbc:Driver=Nothing#t", "out.csv"]).fails_with(&["odbcinst -q -d"]);
    desk.copy(&["odbc:Driver=Nothing;ssh=me@localhost#t", "out.csv"]).fails_with(&["ssh is unknown"]);
    desk.shell("ROWLIFT_ODBC_LIBRARY=./none.so rowlift copy 'odbc:shop#t' out.csv").fails_with(&[
        "driver manager cannot be loaded",
        "none.so",
        "unixodbc",
    ]);
}

#[test]
fn ctrl_c_cancels_a_waiting_statement() {
    for (engine, sql, running) in [
        (
            Engine::Postgres,
            "select pg_sleep(100)",
            "pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()",
        ),
        (
            Engine::MariaDb,
            "select sleep(100)",
            "information_schema.processlist where state = 'User sleep' and db = database()",
        ),
    ] {
        let bench = Bench::new((engine, ""), "select 1");
        let mut child = bench.desk.start(&["copy", &bench.url, "out.csv", "--query", sql]);
        while bench.database.value(&format!("select count(*) from {running}")) == "0" {
            assert!(child.try_wait().unwrap().is_none(), "{}", Ran::of(child).stderr);
            std::thread::sleep(Duration::from_millis(50));
        }
        let start = Instant::now();
        assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
        Ran::of(child).fails_with(&["interrupted"]);
        assert!(start.elapsed() < Duration::from_secs(30) && !bench.desk.path("out.csv").exists());
    }
}

#[test]
fn a_large_table_is_read_whole_with_any_count_of_jobs() {
    for (engine, rows) in
        [(Engine::Postgres, "n from generate_series(1, 60000) n"), (Engine::MariaDb, "seq from seq_1_to_60000")]
    {
        let bench = Bench::new((engine, ""), &format!("create table t as select repeat('x', 100) as note, {rows}"));
        for jobs in ["1", "3"] {
            let text = bench.desk.copy(&[&bench.table("t"), "-", "--to", "csv", "--jobs", jobs]).succeeds();
            let mut ids: Vec<u64> = text.lines().skip(1).map(|line| line[101..].parse().unwrap()).collect();
            ids.sort();
            assert!(ids.into_iter().eq(1..=60_000));
        }
        assert_eq!(bench.desk.summary(&[&bench.table("t"), "few.csv", "--limit", "7"])["read"], 7);
    }
}

#[test]
fn a_followed_table_reaches_a_database_through_its_driver() {
    for route in [(Engine::Postgres, STANDARD), (Engine::MariaDb, ""), (Engine::Sqlite, "")] {
        let (bench, source) = (Bench::with_table(route), Database::followable(Engine::Postgres));
        source.execute(
            "create table t (id bigint primary key, note varchar(100)); insert into t values (1, 'a'), (5, 'b')",
        );
        let flow = Flow::new(&bench.desk, &[&source.table("t"), &bench.table("t")]);
        for changes in
            ["select 1", "delete from t where id = 1; update t set note = 'c'; insert into t values (3, 'd')"]
        {
            source.execute(changes);
            flow.catch_up();
            assert_eq!(
                bench.database.lines("select * from t order by id"),
                source.lines("select * from t order by id")
            );
        }
    }
}
