//! What is particular to PostgreSQL's log.

use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, Ran};
use crate::live_harness::{Flow, counts};

const SLOTS: &str = "pg_replication_slots where database = current_database()";

fn pair(setup: &str, target: Engine) -> (Desk, Database, Database) {
    let source = Database::followable(Engine::Postgres);
    source.execute(setup);
    (Desk::new(), source, Database::new(target))
}

fn plain<'d>(desk: &'d Desk, source: &Database, target: &Database) -> Flow<'d> {
    Flow::new(desk, &[&source.table("t"), &target.table("t")])
}

#[track_caller]
fn assert_nothing_is_left(source: &Database) {
    assert_eq!(
        source.value(&format!("select (select count(*) from {SLOTS}) + (select count(*) from pg_publication)")),
        "0"
    );
}

/// Each type with values, of which those after `|` fit only PostgreSQL and text.
const TYPES: &[(&str, &str)] = &[
    ("boolean", "t;f"),
    ("smallint", "-32768;0"),
    ("integer", "2147483647;-1"),
    ("bigint", "-9223372036854775808;9223372036854775807"),
    ("oid", "4294967295;0"),
    ("real", "0.1;3.4028235e38;1e-45|NaN;-Infinity;-0"),
    ("double precision", "0.1;1.7976931348623157e308;5e-324|NaN;Infinity;-0"),
    ("numeric", "0.142857142857142857142857;31.50;-1e10|NaN;Infinity;1e-40"),
    ("numeric(12,3)", "-0.001;123456789.5|NaN"),
    ("numeric(50,10)", "1234567890123456789012345678901234567890.5;0"),
    ("numeric(5,-2)", "12300;0"),
    ("money", "-1234567.89;0.01"),
    ("text", " Süd\t€5\n\\ ;;NULL"),
    ("char(4)", "a;abcd"),
    ("\"char\"", "x"),
    ("name", "pg"),
    ("bytea", "\\x00ff5c;\\x"),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
    ("json", "{\"b\": 1,  \"b\": 2.50};null"),
    ("jsonb", "{\"n\": 12345678901234567890, \"a\": []};\"x\""),
    ("date", "2024-02-29;1000-01-01;9999-12-31|0044-03-15 BC;12345-06-07;infinity;-infinity"),
    ("time", "23:59:59.999999;00:00|24:00"),
    ("timetz", "01:02:03+05:45"),
    ("timestamp", "1969-12-31 23:59:59.999999;2024-01-01|0001-01-01 01:02:03.5 BC;200000-02-29 12:00;infinity"),
    ("timestamptz(3)", "2024-06-01 12:00:00.125+05:45;1900-01-01 00:00+00|0500-01-01 00:00+00 BC;-infinity"),
    ("interval", "1 year -2 days 03:04:05.6;-100 hours"),
    ("inet", "10.0.0.1;::1/64"),
    ("bit varying", "101"),
    ("point", "(0.1,2)"),
    ("int4range", "[1,5);empty"),
    ("tsvector", "a:1 b"),
    ("xml", "<a>1</a>"),
    ("integer[]", "{{1,2},{3,NULL}};{};[0:1]={1,2}"),
    ("text[]", "{\"a,b\",\"q\\\"\",\"\"}"),
    ("timestamptz[]", "{\"2024-01-01 00:00+03\"}"),
    ("mood", "sad;ok"),
    ("mood[]", "{sad,ok}"),
    ("pair", "(1,\"a b\")"),
    ("positive", "5"),
];

#[test]
fn a_logged_value_equals_the_loaded_one_for_every_type() {
    let setup = "create type mood as enum ('sad', 'ok'); create type pair as (a int, b text); create domain positive as int check (value > 0)";
    for engine in [Engine::Postgres, Engine::Sqlite, Engine::MariaDb, Engine::Hana] {
        let (desk, source, target) = pair(setup, engine);
        let columns: Vec<String> = TYPES.iter().enumerate().map(|(index, (ty, _))| format!("c{index} {ty}")).collect();
        source.execute(&format!("create table t (id int primary key, {})", columns.join(", ")));
        for row in 0..8 {
            let cell = |(_, values): &(&str, &str)| {
                let values = if engine == Engine::Postgres { values } else { values.split('|').next().unwrap() };
                values.split([';', '|']).nth(row).map_or("NULL".into(), |value| format!("'{value}'"))
            };
            source.execute(&format!(
                "insert into t values ({row}, {})",
                TYPES.iter().map(cell).collect::<Vec<_>>().join(", ")
            ));
        }
        let (flow, names): (_, Vec<String>) =
            (plain(&desk, &source, &target), (0..TYPES.len()).map(|index| format!("c{index}")).collect());
        flow.catch_up();
        source.execute(&format!("insert into t select id + 100, {} from t", names.join(", ")));
        assert_eq!(counts(&flow.catch_up()), [8, 0, 0]);
        let rows =
            |range: &str| target.query(&format!("select {} from t where id {range} order by id", names.join(", ")));
        assert_eq!(rows(">= 100"), rows("< 100"), "{engine}");
    }
}

#[test]
fn an_untouched_large_value_stays_whole() {
    let setup = "create table t (id int primary key, n int, big text not null, other text); alter table t alter big set storage external;
                 insert into t values (1, 0, repeat('a', 50000), 'x')";
    for (engine, mode) in [
        (Engine::Postgres, "mirror"),
        (Engine::Sqlite, "history"),
        (Engine::MariaDb, "mirror"),
        (Engine::Hana, "mirror"),
    ] {
        let (desk, source, target) = pair(setup, engine);
        let flow = plain(&desk, &source, &target).with(&["--mode", mode, "--rename", "big=large"]);
        let current = if mode == "history" { "where valid_to is null" } else { "" };
        for changes in [
            "select 1",
            "insert into t values (2, 0, repeat('b', 50001), 'y'); update t set n = 1",
            "update t set n = 2",
            "update t set id = id + 10; update t set id = id - 9 where id = 11; update t set other = null",
        ] {
            changes.split(';').for_each(|statement| source.execute(statement));
            flow.catch_up();
            assert_eq!(
                target.lines(&format!("select id, n, large, other from t {current} order by id")),
                source.lines("select * from t order by id"),
                "{engine}: {changes}"
            );
        }
    }
}

#[test]
fn the_slot_advances_while_other_tables_are_written() {
    let (desk, source, target) =
        pair("create table t (id int primary key); create table busy (s text)", Engine::Sqlite);
    let mut following = plain(&desk, &source, &target).follow();
    following.until_rows(&target, "select count(*) from t", ["0"]);
    source.execute(
        "set synchronous_commit = on; insert into busy select repeat('x', 1000) from generate_series(1, 5000)",
    );
    let end = source.value("select pg_current_wal_lsn()");
    following.until_rows(&source, &format!("select count(*) from {SLOTS} and confirmed_flush_lsn >= '{end}'"), ["1"]);
}

#[test]
fn a_table_without_a_key_is_refused_and_its_owner_can_go_on() {
    let (desk, source, target) = pair("create table t (a int); insert into t values (1)", Engine::Sqlite);
    let flow = plain(&desk, &source, &target);
    flow.try_catch_up().fails_with(&["no primary key", "REPLICA IDENTITY FULL", "--prepare-source"]);
    flow.with(&["--prepare-source", "--mode", "upsert"]).try_catch_up().fails_with(&["needs a key", "--key"]);
    source.execute("update t set a = 2");
    assert_nothing_is_left(&source);
}

#[test]
fn a_first_load_that_fails_leaves_nothing_in_the_source() {
    let (desk, source, target) =
        pair("create table t (id int primary key, s text); insert into t values (1, 'long')", Engine::Postgres);
    target.execute("create table t (id int primary key, s varchar(1))");
    plain(&desk, &source, &target).try_catch_up().fails_with(&["column s"]);
    assert_nothing_is_left(&source);
}

#[test]
fn a_partitioned_table_is_followed_through_changes_of_its_partitions() {
    let (desk, source, target) = pair(
        "create table t (id int primary key, s text) partition by range (id);
         create table low partition of t for values from (0) to (10); create table high partition of t for values from (10) to (20);
         insert into t values (1, 'a'), (2, 'b'), (11, 'c')",
        Engine::Sqlite,
    );
    let mut following = plain(&desk, &source, &target).follow();
    for change in [
        "select 1",
        "update t set id = 12 where id = 1",
        "create table top partition of t for values from (20) to (30); insert into t values (21, 'd')",
        "create table own (s text, id int not null); insert into own values ('e', 31); alter table t attach partition own for values from (30) to (40)",
        "update t set s = 'f' where id = 31",
        "truncate low",
        "drop table high",
    ] {
        change.split(';').for_each(|statement| source.execute(statement));
        following.until_rows(&target, "select * from t order by id", source.lines("select * from t order by id"));
    }
    let said = following.stop();
    assert_eq!(said.matches("loading the rows again").count(), 3, "{said}");
}

#[test]
fn a_generated_column_is_never_stale() {
    let (desk, source, target) = pair(
        "create table t (id int primary key, a int, b int generated always as (a * 2) stored); insert into t values (1, 1), (2, 2)",
        Engine::Sqlite,
    );
    let flow = plain(&desk, &source, &target);
    flow.catch_up();
    source.execute("update t set a = 4 where id = 1; delete from t where id = 2");
    flow.catch_up();
    assert_eq!(target.lines("select * from t"), ["1|4|8"]);
    source.execute("alter table t add s text, add size int generated always as (length(s) + a) stored");
    flow.try_catch_up().fails_with(&["generated column size", "--prepare-source"]);
    flow.with(&["--prepare-source"]).catch_up();
    source.execute("update t set s = 'abc'");
    flow.catch_up();
    assert_eq!(target.lines("select size from t"), ["7"]);
}

#[test]
fn a_lost_position_is_reported() {
    let (desk, source, target) = pair("create table t (id int primary key); insert into t values (1)", Engine::Sqlite);
    let flow = plain(&desk, &source, &target);
    flow.catch_up();
    let slot = source.value(&format!("select slot_name from {SLOTS}"));
    source.execute(&format!("insert into t values (2); select pg_drop_replication_slot('{slot}')"));
    flow.try_catch_up().fails_with(&["is gone", "--rebuild"]);
    source.execute(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    source.execute("insert into t values (3)");
    flow.try_catch_up().fails_with(&["made anew", "--rebuild"]);
    assert_eq!(target.lines("select id from t"), ["1"]);
    flow.with(&["--rebuild"]).catch_up();
    source.execute("insert into t values (4)");
    flow.catch_up();
    assert_eq!(target.lines("select id from t order by id"), ["1", "2", "3", "4"]);
}

#[test]
fn a_changed_type_is_loaded_again_and_a_lost_column_stops_the_flow() {
    let (desk, source, target) =
        pair("create table t (id int primary key, n int, w text); insert into t values (1, 5, 'a')", Engine::Sqlite);
    let flow = plain(&desk, &source, &target);
    flow.catch_up();
    source.execute("alter table t alter n type int using n * 2");
    flow.catch_up();
    assert_eq!(target.lines("select * from t"), ["1|10|a"]);
    source.execute("alter table t rename w to x; update t set x = 'b'");
    flow.try_catch_up().fails_with(&["no longer has the column w", "rename it in the target"]);
    target.execute("alter table t rename w to x");
    flow.catch_up();
    assert_eq!(target.lines("select * from t"), ["1|10|b"]);
}

#[test]
fn a_transaction_larger_than_the_memory_commits_whole() {
    let (desk, source, target) = pair("create table t (id int primary key, s text)", Engine::Postgres);
    let flow = plain(&desk, &source, &target).with(&["--memory", "4MB"]);
    flow.catch_up();
    source.execute(
        "insert into t select i, md5(i::text) from generate_series(1, 30000) i; delete from t where id % 3 = 0",
    );
    assert!(flow.die_at("before-commit"));
    assert_eq!(target.value("select count(*) from t"), "0");
    flow.catch_up();
    assert_eq!(target.value("select count(*) from t"), "20000");
}

#[test]
fn the_checks_name_what_is_missing() {
    let (desk, source, target) = pair("create table t (id int primary key)", Engine::Sqlite);
    let unprepared = Database::new(Engine::Postgres);
    unprepared.execute("create table t (id int primary key)");
    plain(&desk, &unprepared, &target).try_catch_up().fails_with(&["wal_level = logical", "--every"]);
    plain(&desk, &unprepared, &target).with(&["--every", "1s"]).catch_up();

    let user = format!("reader_of_{}", source.name());
    source.execute(&format!("create role {user} login password 'p'; grant select on t to {user}"));
    let flow = Flow::new(&desk, &[&(source.url_as(&user, "p") + "#t"), &target.table("u")]);
    for (words, grant) in [
        (format!("ALTER ROLE {user} REPLICATION"), format!("alter role {user} replication")),
        ("GRANT CREATE ON DATABASE".into(), format!("grant create on database {} to {user}", source.name())),
        ("only its owner".into(), format!("alter table t owner to {user}")),
    ] {
        flow.try_catch_up().fails_with(&[&words]);
        source.execute(&grant);
    }
    flow.with(&["--dry-run"]).try_catch_up().succeeds();
    assert_nothing_is_left(&source);
    flow.catch_up();
}

#[test]
fn status_shows_the_slot_and_reset_removes_it() {
    let (desk, source, target) = pair("create table t (id int primary key); insert into t values (1)", Engine::Sqlite);
    let run = |arguments: &[&str]| Ran::of(desk.start(arguments));
    let (from, to) = (source.table("t"), target.table("t"));
    let mut following = plain(&desk, &source, &target).with(&["--name", "orders"]).follow();
    following.until(true, || run(&["status", &from, &to]).succeeds().contains("position in"));
    let said = run(&["status", &from, &to]).succeeds();
    assert!(
        said.contains("following, with a lag")
            && said.contains("of log in the slot")
            && !said.contains(source.password()),
        "{said}"
    );
    run(&["reset", "orders"]).fails_with(&["is running"]);
    following.stop();
    run(&["reset", "orders"]).fails_with(&["password", "rowlift reset SOURCE TARGET"]);
    assert!(run(&["reset", &from, &to]).succeeds().contains("Removed the slot"));
    assert_nothing_is_left(&source);
    assert_eq!(run(&["status", "--json"]).succeeds().trim(), "[]");
}

#[test]
fn a_change_of_the_replica_identity_loses_no_large_value() {
    let setup = "create table t (id int primary key, n int, big text); alter table t alter big set storage external;
                 insert into t values (1, 0, repeat('a', 50000))";
    let (desk, source, target) = pair(setup, Engine::Sqlite);
    let flow = plain(&desk, &source, &target);
    flow.catch_up();
    source.execute("update t set n = 1");
    source.execute("alter table t replica identity full");
    flow.catch_up();
    assert_eq!(target.lines("select n, length(big) from t"), ["1|50000"]);
}

#[test]
fn a_key_that_is_checked_late_may_repeat_meanwhile() {
    let (desk, source, target) =
        pair("create table t (id int primary key deferrable); insert into t values (1), (2), (3)", Engine::Sqlite);
    let flow = plain(&desk, &source, &target).with(&["--prepare-source"]);
    flow.catch_up();
    source.execute("update t set id = id + 1");
    flow.catch_up();
    assert_eq!(target.lines("select id from t order by id"), ["2", "3", "4"]);
}

#[test]
fn a_partition_that_was_away_is_read_again() {
    let setup = "create table t (id int primary key) partition by list (id); create table p partition of t default";
    let (desk, source, target) = pair(setup, Engine::Sqlite);
    let flow = plain(&desk, &source, &target);
    flow.catch_up();
    source.execute(
        "alter table t detach partition p; insert into p values (1); alter table t attach partition p default",
    );
    flow.catch_up();
    assert_eq!(target.lines("select id from t"), ["1"]);
}

#[test]
fn versions_have_their_commits_times_in_a_backlog_and_a_large_transaction() {
    let (desk, source, target) = pair("create table t (id int primary key, n int, at timestamptz)", Engine::Postgres);
    let flow = plain(&desk, &source, &target).with(&["--mode", "history", "--memory", "2MB"]);
    flow.catch_up();
    for change in [
        "insert into t values (1, 1, now())",
        "update t set n = 2, at = now()",
        "insert into t values (2, 1, now())",
        "truncate t",
        "insert into t select i, 1, now() from generate_series(3, 5000) i; update t set n = 2; delete from t where id > 4000",
    ] {
        source.execute(change);
    }
    flow.catch_up();
    assert_eq!(
        target.lines("select id, n from t where id < 5 or id > 3999 order by valid_from, id"),
        ["1|1", "1|2", "2|1", "3|2", "4|2", "4000|2"]
    );
    assert_eq!(target.value("select count(distinct valid_from) from t"), "4");
    // Each was committed before the next transaction began.
    assert_eq!(
        target
            .value("select count(*) from t a, t b where a.id < 4 and b.id < 4 and a.at < b.at and a.valid_from > b.at"),
        "0"
    );
}

#[test]
fn tables_of_two_schemas_share_a_slot() {
    let setup = "create schema s; create table t (id int primary key); create table s.t (id int primary key, n int)";
    let (desk, source, target) = pair(setup, Engine::Sqlite);
    let other = format!("o={}", source.table("s.t"));
    let flow =
        plain(&desk, &source, &target).with(&["--with", &other, "--sql", "select id, n from src join o using (id)"]);
    flow.catch_up();
    source.execute("insert into t values (1); insert into s.t values (1, 5)");
    flow.catch_up();
    assert_eq!(target.lines("select * from t"), ["1|5"]);
    assert_eq!(source.value(&format!("select count(*) from {SLOTS}")), "1");
}

#[test]
fn unique_values_change_places_also_with_rejects_and_an_emptied_table_is_filled() {
    let setup = "create table t (id int primary key, seat int unique); create table u (id int primary key)";
    let (desk, source, target) =
        pair(&format!("{setup}; insert into t values (1, 1), (2, 2); insert into u values (1)"), Engine::Postgres);
    target.execute(setup);
    let flow = Flow::new(&desk, &[&source.table("*"), &target.table("*"), "--rejects", "bad.jsonl"]);
    flow.catch_up();
    source.execute("update t set seat = -seat; update t set seat = 3 + seat");
    assert_eq!(counts(&flow.catch_up()), [0, 2, 0]);
    target.execute("delete from u");
    flow.catch_up();
    assert_eq!(target.lines("select t.*, u.id from t, u order by t.id"), ["1|2|1", "2|1|1"]);
}
