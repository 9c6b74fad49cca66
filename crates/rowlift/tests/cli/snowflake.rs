//! Snowflake's real driver against fakesnow.

use std::process::Command;
use std::time::{Duration, Instant};

use rowlift_testkit::snowflake::{PASSWORD, Snowflake};
use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, Ran, numbered_rows, stalled_load};
use crate::live_harness::Flow;
use crate::round_trips;

fn tables(snow: &Snowflake) -> Vec<String> {
    snow.lines("select table_name from information_schema.tables where table_schema = 'PUBLIC' order by 1")
}

fn test_login(url: &str) -> Ran {
    Ran::of(Desk::new().start(&["connection", "test", url]))
}

#[test]
fn random_tables_round_trip() {
    let snow = Snowflake::database();
    (0..4).for_each(|seed| round_trips::check(seed, &snow.table(&format!("t{seed}")), false));
}

#[test]
fn extreme_values_arrive_and_come_back() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    let rows = "N,WIDE,F,S,TS,ZONED,J\n\
        -9223372036854775808,99999999999999999999999999999999999.999,NaN,\\N,9999-12-31T23:59:59.999999,0001-01-01T00:00:00Z,[1]\n\
        9223372036854775807,-0.001,-Infinity,\"\",0001-01-01T00:00:00,9999-12-31T23:59:59.999999Z,\"\"\"a b\"\"\"\n";
    desk.put("in.csv", rows).copy(&["in.csv", &snow.table("t"), "--type=J=json", "--type=F=double"]).succeeds();
    assert_eq!(
        snow.lines("select wide, f, s, ts from t order by n"),
        [
            "99999999999999999999999999999999999.999|nan|\\N|9999-12-31 23:59:59.999999",
            "-0.001|-inf||0001-01-01 00:00:00"
        ]
    );
    assert_eq!(desk.copy(&[&snow.table("t"), "-", "--to", "csv"]).succeeds(), rows);
    desk.copy(&[&snow.table("t"), "t.parquet"]).succeeds();
    assert_eq!(
        desk.look(&["t.parquet"])[0],
        "N int64, WIDE decimal(38,3), F double, S text, TS timestamp, ZONED timestamptz, J json"
    );
    desk.copy(&[&snow.table("t"), &snow.table("u")]).succeeds();
    assert_eq!(desk.copy(&[&snow.table("u"), "-", "--to", "csv"]).succeeds(), rows);
}

#[test]
fn nanoseconds_are_never_cut() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    snow.execute("duckdb create table T as select '2024-01-02 03:04:05.123456789'::timestamp_ns as TS");
    let query = "--query=select * from t";
    assert_eq!(desk.copy(&[&snow.url(), "-", query]).succeeds(), "{\"TS\":\"2024-01-02T03:04:05.123456789\"}\n");
    desk.copy(&[&snow.url(), "t.parquet", query]).succeeds();
    assert_eq!(desk.look(&["t.parquet"]), ["TS timestamp(9)", "2024-01-02 03:04:05.123456789"]);
}

#[test]
fn integers_are_int64_only_where_all_of_them_fit() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    snow.execute("create table t (a number(30,0), b number(30,0)); insert into t values (1, 9223372036854775808)");
    assert_eq!(desk.look(&[&snow.table("t")]), ["A int64, B decimal(30,0)", "1|9223372036854775808"]);
}

#[test]
fn names_take_the_case_of_their_target() {
    let (desk, snow, lite) = (Desk::new(), Snowflake::database(), Database::new(Engine::Sqlite));
    lite.execute(
        r#"create table orders (id integer primary key, "Total Due" text default 'x'); create index due on orders ("Total Due");
           create table "Notes" (body text, id integer references orders); insert into orders values (1, 'a')"#,
    );
    let ran = desk.copy(&[&lite.table("*"), &snow.table("*")]);
    assert!(ran.stderr.contains("index due") && ran.stderr.contains("foreign key to"), "{}", ran.stderr);
    assert_eq!(tables(&snow), ["Notes", "ORDERS"]);
    assert_eq!(desk.look(&[&snow.table("public.orders")]), ["ID int64, Total Due text", "1|a"]);

    let back = Database::new(Engine::Sqlite);
    desk.copy(&[&snow.table("*"), &back.table("*")]).succeeds();
    assert_eq!(back.lines("select name, pk from pragma_table_info('orders')"), ["id|1", "Total Due|0"]);
    assert_eq!(back.lines("select name from sqlite_schema where type = 'table' order by 1"), ["Notes", "orders"]);
}

#[test]
fn a_query_keeps_its_order_and_cannot_write() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    snow.execute(
        "create table t (id int, ts timestamp_ntz); insert into t values (2, '2024-01-02'), (10, '9999-01-01')",
    );
    let query =
        |sql: &str, more: &[&str]| desk.copy(&[&[&snow.url(), "-", "--to", "csv", "--query", sql], more].concat());
    assert_eq!(
        query("select id, ts from t where id > ? order by 1 desc;", &["--param", "1"]).succeeds(),
        "ID,TS\n10,9999-01-01T00:00:00\n2,2024-01-02T00:00:00\n"
    );
    assert_eq!(query("select id from t where id = 0", &[]).succeeds(), "ID\n");
    for sql in ["delete from t", "select 1; delete from t", "select 1 ->> delete from t"] {
        query(sql, &[]).fails_with(&["read-only"]);
    }
    assert_eq!(snow.lines("select count(*) from t"), ["2"]);
}

#[test]
fn every_mode_gives_its_rows() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    let load = |rows: &str, flags: &[&str]| {
        desk.put("in.csv", format!("id,v\n{rows}"));
        let summary = desk.summary(&[&["in.csv", &snow.table("t")], flags].concat());
        let counts = ["inserted", "updated", "deleted", "unchanged"].map(|count| summary[count].to_string());
        format!("{}: {}", counts.join(" "), snow.lines("select * from t order by 1").join(" "))
    };
    assert_eq!(load("1,a\n", &[]), "1 0 0 0: 1|a");
    desk.copy(&["in.csv", &snow.table("t")]).fails_with(&["append"]);
    assert_eq!(load("2,b\n", &["--mode=append"]), "1 0 0 0: 1|a 2|b");
    assert_eq!(load("2,c\n3,\n", &["--mode=replace"]), "2 0 2 0: 2|c 3|NULL");
    assert_eq!(load("3,x\n4,d\n4,d\n", &["--mode=new", "--key=id"]), "1 0 0 2: 2|c 3|NULL 4|d");
    assert_eq!(load("2,c\n3,y\n5,e\n", &["--mode=upsert", "--key=id"]), "1 1 0 1: 2|c 3|y 4|d 5|e");
    assert_eq!(load("2,z\n", &["--mode=mirror", "--key=id", "--scope=id < 4"]), "0 1 1 0: 2|z 4|d 5|e");
    assert_eq!(load("2,z\n6,f\n", &["--mode=mirror", "--key=id"]), "1 0 2 1: 2|z 6|f");
    assert_eq!(load("7,g\nbad,h\n", &["--mode=append", "--rejects=bad.jsonl"]), "1 0 0 0: 2|z 6|f 7|g");
    assert!(desk.text("bad.jsonl").contains("bad"));
    assert_eq!(load("8,i\n", &["--mode=append", "--resume"]), "1 0 0 0: 2|z 6|f 7|g 8|i");
    desk.put("in.csv", "id,more\n9,1.5\n")
        .copy(&["in.csv", &snow.table("t"), "--mode=append", "--add-columns"])
        .succeeds();
    assert_eq!(snow.lines("select * from t where id > 7 order by 1"), ["8|i|NULL", "9|NULL|1.5"]);
    assert_eq!(tables(&snow), ["T"]);
}

#[test]
fn history_keeps_each_version() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    for rows in ["id,v\n1,a\n2,b\n", "id,v\n1,c\n", "id,v\n1,c\n"] {
        desk.put("in.csv", rows).copy(&["in.csv", &snow.table("t"), "--mode=history", "--key=id"]).succeeds();
    }
    assert_eq!(
        snow.lines("select id, v, is_current, valid_to > valid_from from t order by id, valid_from"),
        ["1|a|False|True", "1|c|True|NULL", "2|b|False|True"]
    );
    assert_eq!(tables(&snow), ["T"]);
}

#[test]
fn a_value_that_the_server_would_change_is_named() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    snow.execute("create table t (n number(5,2), s varchar(3), j variant, ts timestamp_ntz)");
    let long_number = format!("[0.{}]", "123456789".repeat(5));
    for (column, value) in [("n", "1.005"), ("s", "abcd"), ("j", &long_number), ("ts", "2024-01-02T03:04:05+01:00")] {
        desk.put("in.csv", format!("{column}\n{value}\n"));
        desk.copy(&["in.csv", &snow.table("t")]).fails_with(&["line 2", &value[..4]]);
    }
    assert_eq!(snow.lines("select count(*) from t"), ["0"]);
}

#[test]
fn a_late_bad_row_leaves_the_target_unchanged() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    snow.execute("create table t (id int, note varchar); insert into t values (0, 'old')");
    // More than one statement takes, so that a COPY has run before the bad row comes.
    desk.put("in.csv", numbered_rows(1..600_000) + "late,row\n");
    for flags in [["--mode=append", "--jobs=1"], ["--mode=replace", "--jobs=2"]] {
        desk.copy(&[&["in.csv", &snow.table("t")], &flags[..]].concat()).fails_with(&["line 600001", "late"]);
        assert_eq!((snow.lines("select * from t"), tables(&snow)), (vec!["0|old".into()], vec!["T".into()]));
    }
}

#[test]
fn after_a_kill_the_target_is_whole_and_the_next_run_clears_up() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    snow.execute("create table t (id int, note varchar); insert into t values (0, 'old')");
    let mut load = stalled_load(&desk, &[&snow.table("t"), "--mode=replace"]);
    load.kill().unwrap();
    load.wait().unwrap();
    assert_eq!((snow.lines("select * from t"), tables(&snow).len()), (vec!["0|old".into()], 2));

    let rows = numbered_rows(0..300_000);
    desk.put("in.csv", &rows).copy(&["in.csv", &snow.table("t"), "--mode=replace", "--jobs=3"]).succeeds();
    assert_eq!(tables(&snow), ["T"]);
    assert!(
        desk.copy(&[&snow.url(), "-", "--to=csv", "--query=select * from t order by id"]).succeeds()
            == rows.replacen("id,note", "ID,NOTE", 1)
    );
}

#[test]
fn an_upload_that_a_dead_run_left_is_removed_and_a_live_one_stays() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    desk.put("tmp/rowlift-upload-dead.parquet", "rows").put("tmp/rowlift-upload-live.parquet", "rows");
    let live = std::fs::File::open(desk.path("tmp/rowlift-upload-live.parquet")).unwrap();
    live.lock().unwrap();
    let run = format!("TMPDIR=$PWD/tmp rowlift copy in.csv '{}' && ls tmp", snow.table("t"));
    assert_eq!(desk.put("in.csv", "a\n1\n").shell(&run).succeeds(), "rowlift-upload-live.parquet\n");
}

#[test]
fn ctrl_c_ends_a_wait_for_the_server() {
    let (desk, silent) = (Desk::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, snow) = (silent.local_addr().unwrap(), Snowflake::database());
    let url = format!("snowflake://ann:pw@{address}/db?account=a&connect_timeout=600&driver={}", snow.driver());
    let run = desk.start(&["connection", "test", &url]);
    let (_waiting, started) = (silent.accept().unwrap(), Instant::now());
    Command::new("kill").args(["-INT", &run.id().to_string()]).status().unwrap();
    Ran::of(run).fails_with(&["interrupted"]);
    assert!(started.elapsed() < Duration::from_secs(60));
}

#[test]
fn keys_and_tokens_log_in_and_no_refusal_shows_a_secret() {
    let snow = Snowflake::database();
    let with = |options: &str| test_login(&format!("{}&driver={}&{options}", snow.bare_url(), snow.driver()));
    let key = |name| format!("private_key={}", snow.key_file(name).display());
    assert!(with(&key("plain")).succeeds().contains("Snowflake"));
    with(&format!("{}&password_command=echo+{PASSWORD}", key("encrypted"))).succeeds();
    with(&format!("token={PASSWORD}")).succeeds();
    for (options, words) in [
        ("password=hunter2".into(), "check the user and password"),
        ("token=hunter2".into(), "390100"),
        (key("stranger"), "public half"),
        (key("encrypted"), "passphrase"),
        (key("encrypted") + "&password=hunter2", "passphrase"),
        ("password=hunter2&ssh=127.0.0.1".into(), "the option ssh is unknown"),
        ("password=hunter2&tls=insecure".into(), "no tls=insecure"),
    ] {
        let message = with(&options).fails_with(&[words]);
        assert!(message.starts_with("error: "), "the driver has logged: {message}");
        assert!(!message.contains("hunter2") && !message.contains("PRIVATE KEY"), "{message}");
    }
}

#[test]
fn the_driver_is_found_by_its_manifest_or_else_install_instructions_are_given() {
    let (desk, snow) = (Desk::new(), Snowflake::database());
    let url = format!("{}&password={PASSWORD}", snow.bare_url());
    test_login(&format!("{url}&driver=absent.so")).fails_with(&["absent.so", "dbc install snowflake"]);
    desk.put("drivers/snowflake.toml", format!("manifest_version = 1\n[Driver]\nshared = '{}'\n", snow.driver()));
    for setting in [format!("ROWLIFT_SNOWFLAKE_DRIVER='{}'", snow.driver()), "ADBC_DRIVER_PATH=$PWD/drivers".into()] {
        desk.shell(&format!("{setting} rowlift connection test '{url}'")).succeeds();
    }
}

/// It loads no driver, so nothing is probed even if this fails.
#[test]
#[cfg(target_os = "linux")]
fn the_program_starts_itself_with_platform_detection_off() {
    let run = "env -u SNOWFLAKE_DISABLE_PLATFORM_DETECTION rowlift connection test \
        'snowflake://ann@127.0.0.1:1/db?account=test&driver=absent.so&password_command=cat /proc/$PPID/environ >seen'";
    let desk = Desk::new();
    desk.shell(run).fails_with(&["printed nothing"]);
    assert!(desk.text("seen").contains("SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true"));
}

#[test]
fn a_followed_table_reaches_it_and_it_can_be_polled() {
    let (desk, snow, source) = (Desk::new(), Snowflake::database(), Database::followable(Engine::Postgres));
    source.execute("create table t (id int primary key, s text); insert into t values (1, 'a'), (2, 'b')");
    let flows = [[&source.table("t"), &snow.table("t")], [&snow.table("t"), &"out.csv".to_string()]]
        .map(|ends| Flow::new(&desk, &[ends[0], ends[1], "--key", "id"]));
    for changes in ["select 1", "delete from t where id = 1; update t set s = 'c'; insert into t values (3, 'd')"] {
        source.execute(changes);
        flows.iter().for_each(|flow| drop(flow.catch_up()));
        assert_eq!(snow.lines("select * from t order by id"), source.lines("select * from t order by id"));
    }
    assert_eq!(desk.text("out.csv"), "ID,S\n2,c\n3,d\n");
    assert_eq!(tables(&snow), ["T", "_rowlift_progress"]);
}
