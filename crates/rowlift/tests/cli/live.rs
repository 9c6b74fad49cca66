//! `--follow` from every engine that has a log, and into every engine.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use rowlift_testkit::{Database, Engine, Server, Settings};

use crate::harness::{Desk, Ran};
use crate::live_harness::{Flow, counts};

const ROWS: &str = "select id, n, s from t order by id";

fn table_of(source: &Database, rows: &[&str]) {
    source.execute("create table t (id int primary key, n int, s varchar(20))");
    rows.iter().for_each(|row| source.execute(&format!("insert into t values ({row})")));
}

/// Changes that keep the sum of `n` at 0, a transaction at a time.
pub fn churn(source: &Database, rng: &mut Rng, transactions: usize) {
    let mut session = source.session();
    for _ in 0..transactions {
        let (id, other, amount) = (rng.i32(1..40), rng.i32(1..40), rng.i32(1..1000));
        let mut held = |id: i32| session.lines(&format!("select n from t where id = {id}")).pop();
        let statements = match (held(id), held(other), rng.u8(0..3)) {
            (None, ..) => format!(
                "insert into t values ({id}, {amount}, 'new {amount}'); update t set n = n - {amount} where id = 0"
            ),
            (Some(n), _, 0) => format!("delete from t where id = {id}; update t set n = n + ({n}) where id = 0"),
            (_, None, _) => format!("update t set id = {other}, s = 'was {id}' where id = {id}"),
            _ => format!(
                "update t set n = n + {amount}, s = null where id = {id}; update t set n = n - {amount} where id = {other}"
            ),
        };
        session.execute(&format!("begin; {statements}; {}", if rng.u8(0..10) == 0 { "rollback" } else { "commit" }));
    }
}

/// Runs `work` while the source keeps changing.
fn while_churning(source: &Database, seed: u64, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut rng = Rng::with_seed(seed);
            while !is_done.load(Ordering::Relaxed) {
                churn(source, &mut rng, 10);
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

fn changes_arrive_until_the_flow_is_stopped(source: Database, target: Database) {
    let desk = Desk::new();
    table_of(&source, &["1, 10, 'one'", "2, 20, 'two'", "3, 30, 'three'"]);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    let mut following = flow.follow();
    following.until_rows(&target, ROWS, source.lines(ROWS));
    source.execute("insert into t values (4, 40, 'four'); update t set n = 21 where id = 2; update t set id = 5 where id = 3; delete from t where id = 1");
    following.until_rows(&target, ROWS, ["2|21|two", "4|40|four", "5|30|three"]);
    flow.try_catch_up().fails_with(&["another process is following"]);
    following.stop();

    source.execute("update t set s = null where id = 4; update t set n = n where id = 2");
    assert_eq!(counts(&flow.catch_up()), [0, 1, 0]);
    assert_eq!(counts(&flow.catch_up()), [0, 0, 0]);
    assert_eq!(target.lines(ROWS), source.lines(ROWS));
}

fn kills_neither_lose_nor_split_a_transaction(source: Database, target: Database) {
    let (desk, mut rng) = (Desk::new(), Rng::with_seed(7));
    table_of(&source, &["0, 0, 'bank'"]);
    churn(&source, &mut rng, 30);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    let is_balanced = || assert_eq!(target.value("select sum(n) from t"), "0");
    while_churning(&source, 8, || {
        assert!(flow.die_at("after-snapshot"));
        assert!(flow.die_at("before-publish"));
        flow.catch_up();
        for failpoint in ["before-commit", "after-commit"] {
            std::thread::sleep(Duration::from_millis(100));
            flow.die_at(failpoint);
            is_balanced();
        }
        for _ in 0..4 {
            let _following = flow.follow();
            for _ in 0..rng.u8(2..12) {
                std::thread::sleep(Duration::from_millis(40));
                is_balanced();
            }
        }
    });
    flow.catch_up();
    assert_eq!(target.lines(ROWS), source.lines(ROWS));
}

fn appended_rows_arrive_once_across_kills(source: Database, target: Database) {
    let desk = Desk::new();
    table_of(&source, &["1, 1, 'a'"]);
    let flow = Flow::of_table(&desk, &source, &target, &["--mode", "append", "--no-indexes"]);
    assert!(flow.die_at("after-publish"));
    for (id, failpoint) in [(2, "before-commit"), (3, "after-commit")] {
        source.execute(&format!("insert into t values ({id}, 1, 'a')"));
        assert!(flow.die_at(failpoint));
    }
    source.execute("delete from t where id = 1");
    flow.catch_up();
    assert_eq!(target.lines("select id from t order by id"), ["1", "2", "3"]);
    source.execute("update t set n = 2");
    flow.try_catch_up().fails_with(&["was updated", "--mode upsert"]);
}

fn history_has_a_version_for_each_transaction(source: Database, target: Database) {
    let desk = Desk::new();
    table_of(&source, &["1, 1, 'a'", "2, 1, 'b'"]);
    let flow = Flow::of_table(&desk, &source, &target, &["--mode", "history"]);
    flow.catch_up();
    source.execute("begin; update t set n = 2 where id = 1; update t set n = 3 where id = 1; commit");
    // Triggers do not see where a transaction ends.
    if matches!(source.engine(), Engine::Sqlite | Engine::Hana) {
        flow.catch_up();
    }
    source.execute("update t set n = 4 where id = 1");
    flow.catch_up();
    source.execute(if matches!(source.engine(), Engine::Sqlite | Engine::Hana) {
        "delete from t"
    } else {
        "truncate table t"
    });
    source.execute("insert into t values (3, 1, 'c')");
    flow.catch_up();
    let versions =
        "select id, n, case when valid_to is null then 'open' else 'closed' end from t order by id, valid_from";
    assert_eq!(target.lines(versions), ["1|1|closed", "1|3|closed", "1|4|closed", "2|1|closed", "3|1|open"]);
    assert_eq!(target.value("select count(*) from t a join t b on a.id = b.id and a.valid_to = b.valid_from"), "2");
}

fn an_added_column_flows_through(source: Database, target: Database) {
    let desk = Desk::new();
    table_of(&source, &["1, 1, 'a'"]);
    let add = |column: &str| match source.engine() {
        Engine::Hana => source.execute(&format!("alter table t add ({column})")),
        _ => source.execute(&format!("alter table t add column {column}")),
    };
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute("insert into t values (2, 2, 'b')");
    add("d int");
    source.execute("insert into t values (3, 3, 'c', 33)");
    let mut following = flow.follow();
    following.until_rows(&target, "select * from t order by id", ["1|1|a|NULL", "2|2|b|NULL", "3|3|c|33"]);
    add("e int default 7");
    following.until_rows(&target, "select id, e from t order by id", ["1|7", "2|7", "3|7"]);
    source.execute("update t set e = 8 where id = 2");
    following.until_rows(&target, "select id, e from t order by id", ["1|7", "2|8", "3|7"]);
}

fn a_table_without_a_key_keeps_its_copies(source: Database, target: Database) {
    let (desk, mut rng) = (Desk::new(), Rng::with_seed(5));
    source.execute("create table t (a int, s varchar(5), x double precision); insert into t values (1, 'a', 0.1)");
    target.execute("create table t (a int, s varchar(5), x double precision); insert into t values (9, 'old', 9)");
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    if source.engine() == Engine::Hana {
        flow.try_catch_up().fails_with(&["no primary key", "--every"]);
        return;
    }
    let sorted = |database: &Database| {
        database.lines("select a, s, count(x), count(*) from t group by a, s").into_iter().collect::<BTreeSet<_>>()
    };
    for _ in 0..5 {
        for _ in 0..12 {
            let (a, s) = (["1", "2", "null"][rng.usize(..3)], ["'a'", "'b'", "null"][rng.usize(..3)]);
            source.execute(&match rng.u8(..8) {
                0 => format!("delete from t where a = {a} and s = {s}"),
                1 => format!("update t set s = {s} where a = {a}"),
                2 if source.engine() == Engine::Postgres => {
                    "delete from t where ctid = (select min(ctid) from t)".into()
                }
                _ => format!("insert into t values ({a}, {s}, 0.1)"),
            });
        }
        flow.catch_up();
        assert_eq!(sorted(&target), sorted(&source));
    }
}

fn groups_may_be_null_or_be_one(source: Database, target: Database) {
    let desk = Desk::new();
    table_of(&source, &["1, 1, 'a'", "2, 2, null"]);
    let queries =
        [("u", "select s, count(n) as c from t group by s"), ("v", "select min(s) as s, count(n) as c from t")];
    for changes in
        ["update t set n = 1", "update t set s = null", "update t set s = 'b'", "insert into t values (3, 3, null)"]
    {
        source.execute(changes);
        for (table, sql) in queries {
            let flow = Flow::new(&desk, &[&source.table("t"), &target.table(table), "--sql", sql, "--prepare-source"]);
            flow.with(if changes.starts_with("insert") { &["--rebuild"] } else { &[] }).catch_up();
            let sorted = |lines: Vec<String>| lines.into_iter().collect::<BTreeSet<_>>();
            assert_eq!(
                sorted(target.lines(&format!("select s, c from {table}"))),
                sorted(source.lines(sql)),
                "{changes}"
            );
        }
    }
}

/// Makes a test of each function for each pair of engines.
macro_rules! between {
    ($checks:tt; $($module:ident: $source:ident -> $target:ident),*) => { $(between!(@pair $module, $source, $target, $checks);)* };
    (@pair $module:ident, $source:ident, $target:ident, [$($check:ident),*]) => {
        mod $module {
            use rowlift_testkit::{Database, Engine};

            $(#[test]
            fn $check() {
                super::$check(Database::followable(Engine::$source), Database::new(Engine::$target));
            })*
        }
    };
}

between!(
    [
        changes_arrive_until_the_flow_is_stopped,
        kills_neither_lose_nor_split_a_transaction,
        appended_rows_arrive_once_across_kills,
        history_has_a_version_for_each_transaction,
        an_added_column_flows_through,
        a_table_without_a_key_keeps_its_copies,
        groups_may_be_null_or_be_one
    ];
    postgres_to_postgres: Postgres -> Postgres,
    postgres_to_sqlite: Postgres -> Sqlite,
    postgres_to_mariadb: Postgres -> MariaDb,
    postgres_to_mysql: Postgres -> MySql,
    postgres_to_hana: Postgres -> Hana,
    mariadb_to_postgres: MariaDb -> Postgres,
    mysql_to_sqlite: MySql -> Sqlite,
    sqlite_to_postgres: Sqlite -> Postgres,
    hana_to_sqlite: Hana -> Sqlite
);

pub fn survives_restarts(source_engine: Engine, target_engine: Engine) {
    let settings = Settings { logs_changes: true, durable: true, ..Settings::default() };
    let mut servers = [source_engine, target_engine].map(|engine| Server::start(engine, settings.clone()));
    let (desk, [source, target], mut rng) = (Desk::new(), servers.each_ref().map(Server::database), Rng::with_seed(3));
    table_of(&source, &["0, 0, 'bank'"]);
    let mut following = Flow::of_table(&desk, &source, &target, &[]).follow();
    following.until_rows(&target, ROWS, ["0|0|bank"]);
    for server in &mut servers {
        churn(&source, &mut rng, 30);
        server.restart();
        churn(&source, &mut rng, 30);
        following.until_rows(&target, ROWS, source.lines(ROWS));
    }
    assert!(following.stop().contains("trying again"));
}

#[test]
fn a_flow_outlasts_a_restart_of_either_server() {
    survives_restarts(Engine::Postgres, Engine::Postgres);
}

#[test]
fn a_binary_log_is_followed_across_a_restart() {
    survives_restarts(Engine::MariaDb, Engine::MySql);
    survives_restarts(Engine::MySql, Engine::MariaDb);
}

fn postgres_pair() -> (Desk, Database, Database) {
    (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres))
}

#[test]
fn upsert_and_new_keep_what_the_source_deletes() {
    for (mode, expected) in [("upsert", ["1|1|a", "2|9|b", "3|3|c"]), ("new", ["1|1|a", "2|2|b", "3|3|c"])] {
        let (desk, source, target) = postgres_pair();
        table_of(&source, &["1, 1, 'a'", "2, 2, 'b'"]);
        let flow = Flow::of_table(&desk, &source, &target, &["--mode", mode]);
        flow.catch_up();
        source.execute("delete from t where id = 1; update t set n = 9; insert into t values (3, 3, 'c'); truncate t");
        flow.catch_up();
        assert_eq!(target.lines(ROWS), expected);
    }
}

#[test]
fn a_row_that_stops_matching_leaves_the_target() {
    let (desk, source, target) = postgres_pair();
    table_of(&source, &["1, 1, 'a'", "2, 20, 'b'", "3, 30, 'c'"]);
    let steps = ["--where", "n > 10", "--select", "s, id, n * 2 as twice", "--rename", "id=k"];
    let flow = Flow::of_table(&desk, &source, &target, &steps);
    flow.catch_up();
    source.execute("update t set n = 11 where id = 1; update t set n = 2 where id = 2; update t set id = 4 where id = 3; insert into t values (5, 0, 'e')");
    assert_eq!(counts(&flow.catch_up()), [2, 0, 2]);
    assert_eq!(target.lines("select * from t order by k"), ["a|1|22", "c|4|60"]);
    flow.with(&["--drop", "s"]).try_catch_up().fails_with(&["another source, transformation", "--rebuild"]);
    flow.with(&["--drop", "s", "--rebuild"]).catch_up();
    assert_eq!(target.lines("select * from t order by k"), ["NULL|1|22", "NULL|4|60"]);
}

#[test]
fn a_whole_database_is_followed_into_tables_that_have_constraints() {
    let (desk, source, target) = postgres_pair();
    source.execute(
        "create table parent (id int primary key, code text unique);
         create table child (id int primary key, parent int references parent on delete cascade, seat int unique);
         insert into parent values (1, 'a'), (2, 'b'); insert into child values (1, 1, 1), (2, 1, 2), (3, 2, 3)",
    );
    let flow = Flow::new(&desk, &[&source.table("*"), &target.table("*")]);
    desk.copy(&[&source.table("*"), &target.table("*")]).succeeds();
    assert_eq!(counts(&flow.catch_up()), [0, 0, 0]);
    source.execute(
        "update child set seat = 0 where id = 1; update child set seat = 1 where id = 2; update child set seat = 2 where id = 1;
         insert into parent values (3, 'c'); insert into child values (4, 3, 4); delete from parent where id = 2",
    );
    flow.catch_up();
    source.execute("create table late (id int primary key); insert into late values (1); update child set parent = 3");
    flow.catch_up();
    for table in ["parent", "child", "late"] {
        let rows = format!("select * from {table} order by id");
        assert_eq!(target.lines(&rows), source.lines(&rows));
    }
    assert_eq!(source.value("select count(*) from pg_replication_slots where database = current_database()"), "1");
    source.execute("truncate parent cascade");
    assert_eq!(counts(&flow.catch_up()), [0, 0, 5]);
}

#[test]
fn a_change_that_does_not_fit_stops_the_flow_or_is_set_aside() {
    let (desk, source, target) = postgres_pair();
    table_of(&source, &["1, 1, 'a'"]);
    target.execute("create table t (id int primary key, n int check (n < 100), s varchar(3))");
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute("update t set s = 'too long'; insert into t values (2, 2, 'b'), (3, 300, 'c')");
    flow.try_catch_up().fails_with(&["id = 1", "column s", "too long", "--rejects"]);
    assert_eq!(flow.with(&["--rejects", "bad.jsonl"]).catch_up()["rejected"], 2);
    assert_eq!(target.lines(ROWS), ["1|1|a", "2|2|b"]);
    assert_eq!(desk.text("bad.jsonl").lines().count(), 2);
}

#[test]
fn a_target_that_was_emptied_or_dropped_is_filled_again() {
    let (desk, source, target) = postgres_pair();
    table_of(&source, &["1, 1, 'a'"]);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    for damage in ["select 1", "delete from t", "drop table t"] {
        target.execute(damage);
        flow.catch_up();
        assert_eq!(target.lines(ROWS), ["1|1|a"]);
    }
}

#[test]
fn a_view_or_a_cursor_is_polled() {
    let (desk, source, target) = (Desk::new(), Database::new(Engine::Postgres), Database::new(Engine::Sqlite));
    table_of(&source, &["1, 1, 'a'", "2, 2, 'b'"]);
    source.execute("create view v as select * from t");
    let mut compared =
        Flow::new(&desk, &[&source.table("v"), &target.table("t"), "--key", "id", "--every", "100ms"]).follow();
    let mut by_cursor =
        Flow::new(&desk, &[&source.table("t"), &target.table("u"), "--cursor", "n", "--every", "100ms"]).follow();
    compared.until_rows(&target, ROWS, ["1|1|a", "2|2|b"]);
    by_cursor.until_rows(&target, "select count(*) from u", ["2"]);
    source.execute("delete from t where id = 1; update t set n = 3");
    compared.until_rows(&target, ROWS, ["2|3|b"]);
    by_cursor.until_rows(&target, "select n from u order by id", ["1", "3"]);
    let said = Ran::of(desk.start(&["status"])).succeeds();
    assert_eq!(said.matches("following").count(), 2, "{said}");
}

#[test]
fn a_flow_wipes_no_other_flows_rows_and_never_follows_itself() {
    let (desk, source, target) = postgres_pair();
    table_of(&source, &["1, 1, 'a'"]);
    source.execute("create table u (like t including all); insert into u values (2, 2, 'b')");
    Flow::of_table(&desk, &source, &target, &["--name", "first"]).catch_up();
    let second = Flow::new(&desk, &[&source.table("u"), &target.table("t")]);
    second.try_catch_up().fails_with(&["the flow first", "--scope"]);
    second.with(&["--scope", "id > 1"]).catch_up();
    assert_eq!(target.lines(ROWS), ["1|1|a", "2|2|b"]);
    assert!(Ran::of(desk.start(&["status", "first"])).succeeds().starts_with("first\n"));
    Ran::of(desk.start(&["status", "third"])).fails_with(&["no such flow"]);
    for (from, to) in [("t", "public.t"), ("*", "*_copy")] {
        Flow::new(&desk, &[&source.table(from), &source.table(to)]).try_catch_up().fails_with(&["its own writes"]);
    }
    Flow::new(&desk, &[&source.table("t"), &source.table("t_copy")]).catch_up();
}

#[test]
fn a_key_may_change_its_case_where_case_does_not_count() {
    for mode in ["mirror", "history"] {
        let (desk, source, target) =
            (Desk::new(), Database::followable(Engine::MariaDb), Database::new(Engine::MariaDb));
        source.execute("create table t (mail varchar(50) primary key); insert into t values ('Ann')");
        let flow = Flow::of_table(&desk, &source, &target, &["--mode", mode]);
        for spelling in ["Ann", "ann", "ANN"] {
            source.execute(&format!("update t set mail = '{spelling}'"));
            flow.catch_up();
            let current = if mode == "history" { "where is_current" } else { "" };
            assert_eq!(target.lines(&format!("select mail from t {current}")), [spelling]);
        }
    }
}
