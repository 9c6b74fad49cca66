//! What is particular to the binary log of MySQL and MariaDB.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use rowlift_testkit::{Database, Engine, Server, Settings};

use crate::harness::Desk;
use crate::live_harness::{Flow, RELOAD, counts};

const ROWS: &str = "select * from t order by id";
const TABLE: &str = "create table t (id int primary key, n int); insert into t values (1, 1)";

on_two_engines!(
    mariadb: MariaDb, mysql: MySql;
    unsigned_numbers_and_latin1_text_arrive_as_in_the_first_load,
    a_zero_date_is_reported_or_becomes_null,
    labels_that_the_catalog_cannot_spell_are_found_in_the_table,
    old_events_keep_their_columns_through_several_alterations,
    other_alterations_load_the_rows_again,
    a_table_without_a_key_has_whole_rows_in_its_changes,
    undone_rows_never_arrive,
    xa_transactions_arrive_when_they_commit,
    a_parallel_load_hands_over_under_a_writer,
    each_missing_setting_or_grant_is_named,
    sessions_that_log_otherwise_are_applied,
    a_purged_or_reset_log_is_reported,
    a_target_on_the_same_server_comes_to_rest
);

fn pair(engine: Engine, setup: &str) -> (Desk, Database, Database) {
    let source = Database::followable(engine);
    source.execute(setup);
    (Desk::new(), source, Database::new(Engine::Sqlite))
}

/// For a test that changes what all of a server's flows see.
fn own_server(engine: Engine, extra: &[&str]) -> Server {
    let extra = extra.iter().map(|argument| argument.to_string()).collect();
    Server::start(engine, Settings { logs_changes: true, extra, ..Settings::default() })
}

fn unsigned_numbers_and_latin1_text_arrive_as_in_the_first_load(engine: Engine) {
    let setup =
        "create table t (id int primary key, a int unsigned, b bigint unsigned, s varchar(9) character set latin1)";
    let (desk, source, _) = pair(engine, setup);
    let target = Database::new(Engine::Postgres);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    for id in [1, 2] {
        source.execute(&format!("insert into t values ({id}, 4000000001, 18000000000000000001, 'Süd €5')"));
        flow.catch_up();
    }
    assert_eq!(target.lines(ROWS), [1, 2].map(|id| format!("{id}|4000000001|18000000000000000001|Süd €5")));
}

fn a_zero_date_is_reported_or_becomes_null(engine: Engine) {
    let (desk, source, target) = pair(engine, "create table t (id int primary key, d datetime not null)");
    let (strict, lenient) = (Flow::of_table(&desk, &source, &target, &[]), Database::new(Engine::Sqlite));
    let nulling = Flow::of_table(&desk, &source, &lenient, &["--zero-dates-as-null"]);
    strict.catch_up();
    nulling.catch_up();
    source.execute("set sql_mode = ''; insert into t values (1, '0000-00-00')");
    strict.try_catch_up().fails_with(&["column d", "--zero-dates-as-null"]);
    nulling.catch_up();
    assert_eq!(lenient.lines(ROWS), ["1|NULL"]);
}

fn labels_that_the_catalog_cannot_spell_are_found_in_the_table(engine: Engine) {
    let (desk, source, target) =
        pair(engine, "create table t (id int primary key, e enum('a🌲', 'b🌵'), s set('a', '🌲', 'b?'))");
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute("insert into t values (1, 2, 7), (2, 1, 4)");
    assert!(!flow.has_to_reload());
    assert_eq!(target.lines(ROWS), ["1|b🌵|a,🌲,b?", "2|a🌲|b?"]);
}

fn old_events_keep_their_columns_through_several_alterations(engine: Engine) {
    let (desk, source, target) = pair(engine, "create table t (id int primary key, w int, z varchar(9))");
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute(
        "insert into t values (1, 10, 'a'); alter table t add column d int after w; insert into t values (2, 20, 21, 'b');
         create index by_w on t (w); alter table t add unique (d), comment 'a, b', alter w set default 4;
         /* drop table t */ alter table `t` /*!50000 add `a b` text default null first */, add (e$ int, f decimal(4, 2));
         insert into t values ('x', 3, 30, 31, 'c', 32, 3.5); create table if not exists t (id int); optimize table t",
    );
    let rows = "select id, w, d, z, \"a b\", \"e$\", f from t order by id";
    let mut following = flow.follow();
    following.until_rows(
        &target,
        rows,
        ["1|10|NULL|a|NULL|NULL|NULL", "2|20|21|b|NULL|NULL|NULL", "3|30|31|c|x|32|3.5"],
    );
    source.execute("delete from t where id = 1; alter table t add g int after id; update t set g = w + 2");
    following.until_rows(&target, "select id, w, g from t order by id", ["2|20|22", "3|30|32"]);
    let said = following.stop();
    assert!(!said.contains(RELOAD), "{said}");
}

fn other_alterations_load_the_rows_again(engine: Engine) {
    let (desk, source, target) = pair(
        engine,
        "create table t (id int primary key, a int, b int) partition by range (id)
           (partition low values less than (3), partition high values less than maxvalue);
         insert into t values (1, 1, 10), (2, 2, 20), (3, 3, 30)",
    );
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    for change in [
        "alter table t rename column a to b, rename column b to a",
        "alter table t add c int not null",
        "alter table t drop c; alter table t add c int",
        "update t set a = a + 1; alter table t modify a int unsigned; update t set a = 4000000001 where id = 3",
        "create table o like t; alter table o remove partitioning; insert into o values (0, 0, 0, 0);
         alter table t exchange partition low with table o",
        "alter table t truncate partition low",
        "rename table t to gone, o to t",
        "set sql_log_bin = 0; alter table t add d int default 5",
    ] {
        source.execute(change);
        assert!(flow.has_to_reload(), "{change}");
        let rows = "select id, a, b from t order by id";
        assert_eq!(target.lines(rows), source.lines(rows), "{change}");
    }
    let mut following = flow.follow();
    source.execute("update t set d = 6");
    following.until_rows(&target, "select distinct d from t", ["6"]);
    source.execute("drop table t");
    following.ended().fails_with(&["t was dropped"]);
}

fn a_table_without_a_key_has_whole_rows_in_its_changes(engine: Engine) {
    let (desk, source, target) = pair(engine, "create table t (id int, n int); insert into t values (1, 1), (2, 2)");
    let flow = Flow::of_table(&desk, &source, &target, &["--key", "id"]);
    flow.catch_up();
    source.execute("update t set n = 5 where id = 1; update t set id = 3 where id = 2; insert into t values (4, null)");
    flow.catch_up();
    assert_eq!(target.lines(ROWS), ["1|5", "3|2", "4|NULL"]);
}

/// Adds so many rows of about 1 kB, with ids from 1000 on.
fn bulk(rows: u32) -> String {
    let digits = "(select 0 n union select 1 union select 2 union select 3 union select 4 union select 5 union select 6 \
                  union select 7 union select 8 union select 9)";
    let numbers =
        format!("select a.n + b.n * 10 + c.n * 100 + d.n * 1000 n from {digits} a, {digits} b, {digits} c, {digits} d");
    format!("insert into t select n + 1000, repeat('x', 1000) from ({numbers}) numbers where n < {rows}")
}

fn undone_rows_never_arrive(engine: Engine) {
    let setup = "create table t (id int primary key, s text); create table plain (id int) engine = MyISAM";
    let server = own_server(engine, &["--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"]);
    let (desk, source, target) = (Desk::new(), server.database(), Database::new(Engine::Sqlite));
    source.execute(setup);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    // The server logs undone rows only beside a change that it cannot undo.
    let undone = |id: u32, rows: u32| {
        let kept = format!("insert into t values ({id}, 'kept')");
        format!("begin; {kept}; savepoint a; {}; insert into plain values (1); rollback to a; commit", bulk(rows))
    };
    source.execute(&undone(1, 3));
    assert!(!flow.has_to_reload());
    assert_eq!(target.lines(ROWS), ["1|kept"]);
    source.execute(&undone(2, 3000));
    flow.catch_up();
    assert_eq!(target.lines(ROWS), ["1|kept", "2|kept"]);
    source.execute(&bulk(3000));
    assert_eq!(counts(&flow.catch_up()), [3000, 0, 0]);
}

fn xa_transactions_arrive_when_they_commit(engine: Engine) {
    let server = own_server(engine, &[]);
    let (desk, source, target) = (Desk::new(), server.database(), Database::new(Engine::Sqlite));
    source.execute(TABLE);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    let work = |id: u32| format!("xa start 'x{id}'; insert into t values ({id}, 0); xa end 'x{id}'");
    source.execute(&format!("{}; xa prepare 'x2'; xa commit 'x2'", work(2)));
    source.execute(&format!("{}; xa prepare 'x3'; xa rollback 'x3'", work(3)));
    source.execute(&format!("{}; xa commit 'x4' one phase", work(4)));
    let mut pending = source.session();
    pending.execute(&format!("{}; xa prepare 'x5'", work(5)));
    assert!(!flow.has_to_reload());
    assert_eq!(target.lines(ROWS), ["1|1", "2|0", "4|0"]);
    pending.execute("xa commit 'x5'");
    flow.catch_up();
    assert_eq!(target.lines(ROWS), source.lines(ROWS));
}

fn a_parallel_load_hands_over_under_a_writer(engine: Engine) {
    let (desk, source, target) =
        pair(engine, &format!("create table t (id int primary key, s text); {}; analyze table t", bulk(6000)));
    // In this mode a row that came twice would stay twice.
    target.execute("create table t (id int, s text)");
    let (flow, is_done) =
        (Flow::of_table(&desk, &source, &target, &["--mode", "append", "--jobs", "2"]), AtomicBool::new(false));
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut session, mut rng) = (source.session(), Rng::with_seed(5));
            for id in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                session.execute(&format!("insert into t values ({}, 'new')", if rng.bool() { -id } else { 7000 + id }));
            }
        });
        let ran = flow.try_catch_up();
        is_done.store(true, Ordering::Relaxed);
        ran
    });
    ran.succeeds();
    flow.catch_up();
    assert_eq!(target.lines("select id from t order by id"), source.lines("select id from t order by id"));
}

fn each_missing_setting_or_grant_is_named(engine: Engine) {
    let (desk, target, unlogged) = (Desk::new(), Database::new(Engine::Sqlite), Database::new(engine));
    unlogged.execute(TABLE);
    Flow::of_table(&desk, &unlogged, &target, &[]).try_catch_up().fails_with(&[
        "log_bin is OFF",
        "--log-bin",
        "--every",
    ]);

    let cascades_unseen =
        if engine == Engine::MySql { "--loose-innodb-native-foreign-keys=ON" } else { "--skip-name-resolve" };
    let server = own_server(engine, &["--binlog-ignore-db=ignored", cascades_unseen]);
    let source = server.database();
    source.execute(&format!(
        "{TABLE}; create database ignored; create table ignored.t (id int primary key);
         create table plain (id int primary key) engine = MyISAM; create user reader identified by 'secret';
         create table child (id int primary key, constraint of_parent foreign key (id) references t (id) on delete cascade);
         grant select on *.* to reader"
    ));
    let flow_of = |table: &str| {
        Flow::new(&desk, &[&format!("{}#{table}", source.url_as("reader", "secret")), &target.table("t")])
    };
    let lock = (engine == Engine::MySql).then_some("RELOAD");
    for grant in ["REPLICATION CLIENT", "REPLICATION SLAVE"].into_iter().chain(lock) {
        flow_of("t").try_catch_up().fails_with(&[&format!("GRANT {grant} ON *.* TO 'reader'")]);
        source.execute(&format!("grant {grant} on *.* to reader"));
    }
    let partial = (engine == Engine::MySql).then_some(("binlog_row_value_options", "PARTIAL_JSON", ""));
    for (name, wrong, right) in
        [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")].into_iter().chain(partial)
    {
        source.execute(&format!("set global {name} = '{wrong}'"));
        flow_of("t").try_catch_up().fails_with(&[&format!("SET GLOBAL {name} = '{right}'"), wrong]);
        source.execute(&format!("set global {name} = '{right}'"));
    }
    flow_of("ignored.t").try_catch_up().fails_with(&["binlog-ignore-db"]);
    flow_of("plain").try_catch_up().fails_with(&["plain has no transactions", "InnoDB"]);
    flow_of("child").try_catch_up().fails_with(&["of_parent", "ON DELETE CASCADE"]);
    source.execute("create user partly; grant select (id) on t to partly; grant replication client, replication slave on *.* to partly");
    let partly = Flow::new(&desk, &[&format!("{}#t", source.url_as("partly", "")), &target.table("t")]);
    partly.try_catch_up().fails_with(&["SELECT on all of a table's columns"]);
    assert!(target.tables().iter().all(|table| table != "t"));
    flow_of("t").catch_up();
    assert_eq!(target.lines(ROWS), ["1|1"]);
}

#[test]
fn a_cascade_arrives_where_the_server_logs_it() {
    let (desk, source, target) = pair(
        Engine::MySql,
        "create table parent (id int primary key); insert into parent values (1), (2), (3);
         create table t (id int primary key, p int, constraint of_parent foreign key (p) references parent (id) on delete cascade on update cascade);
         insert into t values (1, 1), (2, 2), (3, 3)",
    );
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    if source.lines("show variables like 'innodb_native_foreign_keys'").is_empty() {
        flow.try_catch_up().fails_with(&["of_parent"]);
        return;
    }
    flow.catch_up();
    source.execute("delete from parent where id = 1; update parent set id = 4 where id = 2");
    assert!(!flow.has_to_reload());
    assert_eq!(target.lines(ROWS), ["2|4", "3|3"]);
}

fn sessions_that_log_otherwise_are_applied(engine: Engine) {
    let server = own_server(engine, &[]);
    let (desk, source, target) = (Desk::new(), server.database(), Database::new(Engine::Sqlite));
    source.execute("create table t (id int primary key, s text); create view v as select * from t");
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    let mut applied = vec!["set global binlog_checksum = 'NONE'; insert into t values (1, 'a')".to_string()];
    applied.push(match engine {
        Engine::MySql => format!("set binlog_transaction_compression = on, binlog_rows_query_log_events = on; {}; delete from t where id > 1010", bulk(3000)),
        _ => format!(
            "set global log_bin_compress = on, global log_bin_compress_min_len = 10, session binlog_alter_two_phase = on; {};
             delete from t where id > 1010; alter table t add unique (s(9), id), add unique (id, s), add more int; update t set s = repeat('y', 300)",
            bulk(3000)
        ),
    });
    applied.push("set global binlog_checksum = 'CRC32', global binlog_row_metadata = 'FULL'; truncate t; insert into t (id, s) values (2, 'b')".into());
    for change in applied {
        source.execute(&change);
        assert!(!flow.has_to_reload(), "{change}");
        assert_eq!(target.lines(ROWS), source.lines(ROWS), "{change}");
    }
    for (setting, value) in [("binlog_format", "STATEMENT"), ("binlog_row_image", "MINIMAL")] {
        source.execute(&format!("set {setting} = '{value}'; update v set s = '{value}'"));
        let ran = flow.try_catch_up();
        assert!(ran.stderr.contains(setting), "{}", ran.stderr);
        assert_eq!(target.lines("select s from t"), [value]);
    }
}

#[test]
fn a_partial_update_of_json_is_not_skipped() {
    let setup = "create table t (id int primary key, j json); insert into t values (1, json_object('a', repeat('x', 200), 'b', 1))";
    let (desk, source, target) = pair(Engine::MySql, setup);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute("set binlog_row_value_options = 'PARTIAL_JSON'; update t set j = json_set(j, '$.b', 2)");
    flow.catch_up();
    assert_eq!(target.lines(ROWS), source.lines(ROWS));
}

fn a_purged_or_reset_log_is_reported(engine: Engine) {
    let server = own_server(engine, &[]);
    let (desk, source, target) = (Desk::new(), server.database(), Database::new(Engine::Sqlite));
    source.execute(TABLE);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    // The server keeps a file while it needs that for recovery, or a reader that has gone still has it open.
    let purge = || {
        while let [_, .., last] = &source.lines("show binary logs")[..] {
            source.execute(&format!("purge binary logs to '{}'", last.split('|').next().unwrap()));
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    };
    flow.catch_up();
    source.execute("flush binary logs; flush binary logs");
    flow.catch_up();
    purge();
    flow.catch_up();
    source.execute("insert into t values (2, 2); flush binary logs; insert into t values (3, 3)");
    purge();
    flow.try_catch_up().fails_with(&["changes since the last run are gone", "--rebuild"]);
    assert_eq!(target.lines(ROWS), ["1|1"]);

    // After a reset the same statements end at the same offsets.
    let reset = if engine == Engine::MySql { "reset binary logs and gtids" } else { "reset master" };
    let reset = || while source.try_execute(reset).is_err() {};
    reset();
    flow.with(&["--rebuild"]).catch_up();
    source.execute("insert into t values (4, 4)");
    flow.catch_up();
    reset();
    source.execute("insert into t values (5, 5); insert into t values (6, 6)");
    flow.try_catch_up().fails_with(&["was reset", "--rebuild"]);
    assert_eq!(target.lines(ROWS), ["1|1", "2|2", "3|3", "4|4"]);
}

fn a_target_on_the_same_server_comes_to_rest(engine: Engine) {
    let (desk, source, _) = pair(engine, TABLE);
    let mut following = Flow::new(&desk, &[&source.table("t"), &source.table("u")]).follow();
    let epoch = || source.value("select max(epoch) from _rowlift_progress").parse::<u32>().unwrap();
    following.until_rows(&source, "select * from u", ["1|1"]);
    source.execute("update t set n = 2");
    following.until_rows(&source, "select * from u", ["1|2"]);
    let before = epoch();
    std::thread::sleep(std::time::Duration::from_secs(1));
    // Other tests' writes may be worth skipping once.
    assert!(epoch() <= before + 2);
}
