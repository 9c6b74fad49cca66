//! What is particular to following SQLite and HANA by triggers.

use fastrand::Rng;
use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, Ran};
use crate::live_harness::{Flow, RELOAD, counts};

const ROWS: &str = "select * from t order by id";
const TABLE: &str = "create table t (id int primary key, n int); insert into t values (1, 1)";

on_two_engines!(
    sqlite: Sqlite, hana: Hana;
    triggers_need_consent_and_reset_removes_them,
    the_owner_can_alter_other_columns_and_go_on_writing,
    a_dropped_trigger_or_log_table_is_reported,
    a_kill_on_either_side_of_the_deleting_repeats_nothing,
    a_large_transaction_across_tables_arrives_whole
);

fn pair(engine: Engine, setup: &str) -> (Desk, Database, Database) {
    let source = Database::followable(engine);
    source.execute(setup);
    (Desk::new(), source, Database::new(Engine::Sqlite))
}

/// The quoted names of the triggers, and of whatever else is Rowlift's.
fn own_objects(source: &Database) -> Vec<String> {
    let names = source.lines(match source.engine() {
        Engine::Sqlite => "select name from sqlite_schema",
        _ => "select object_name from sys.ownership where schema_name = current_schema",
    });
    names.iter().filter(|name| name.starts_with("_rowlift_")).map(|name| format!("\"{name}\"")).collect()
}

fn own_object(source: &Database, ending: &str) -> String {
    own_objects(source).into_iter().find(|name| name.ends_with(&format!("{ending}\""))).unwrap()
}

fn triggers_need_consent_and_reset_removes_them(engine: Engine) {
    let (desk, source, target) = pair(engine, TABLE);
    let (from, to) = (source.table("t"), target.table("t"));
    let flow = Flow::new(&desk, &[&from, &to]);
    flow.try_catch_up().fails_with(&["--prepare-source", "--every"]);
    flow.with(&["--prepare-source", "--dry-run"]).try_catch_up().succeeds();
    assert!(own_objects(&source).is_empty());
    flow.with(&["--prepare-source"]).catch_up();
    source.execute("insert into t values (2, 2); update t set n = 3");
    let status = Ran::of(desk.start(&["status", &from, &to])).succeeds();
    assert!(status.contains("3 changes"), "{status}");
    assert_eq!(counts(&flow.catch_up()), [1, 1, 0]);
    assert_eq!(source.value(&format!("select count(*) from {} where subject >= 0", own_object(&source, "log1"))), "0");
    Ran::of(desk.start(&["reset", &from, &to])).succeeds();
    assert!(own_objects(&source).is_empty());
    source.execute("delete from t");
}

fn the_owner_can_alter_other_columns_and_go_on_writing(engine: Engine) {
    let (desk, source, target) =
        pair(engine, "create table t (id int primary key, n int, a int, b int); insert into t values (1, 1, 1, 1)");
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    let changes = [
        ("create unique index by_id on t (id, n)", "", false),
        ("alter table t add c int", "alter table t add (c int)", false),
        ("alter table t drop column a", "alter table t drop (a)", true),
        ("alter table t rename column b to d", "rename column t.b to d", true),
        (
            "alter table t rename to o; create table t (id int primary key, n int, d int, c int)",
            "rename table t to o; create table t (id int primary key, n int, d int, c int)",
            true,
        ),
    ];
    for (id, (for_sqlite, for_hana, reloads)) in (2..).zip(changes) {
        source.execute(if engine == Engine::Hana && !for_hana.is_empty() { for_hana } else { for_sqlite });
        if for_sqlite.contains(" column ") {
            target.execute(for_sqlite);
        }
        source.execute(&format!(
            "insert into t (id, n) values ({id}, 0); update t set n = n + 1; delete from t where id = {id} - 2"
        ));
        assert_eq!(flow.has_to_reload(), reloads, "{for_sqlite}");
        assert_eq!(target.lines("select id, n from t order by id"), source.lines("select id, n from t order by id"));
    }
    let mut following = flow.follow();
    source.execute("update t set n = 9");
    following.until_rows(&target, "select n from t", ["9"]);
    source.execute("drop table t");
    following.ended().fails_with(&["t was dropped"]);
}

fn a_dropped_trigger_or_log_table_is_reported(engine: Engine) {
    let (desk, source, target) = pair(engine, TABLE);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute(&format!(
        "drop trigger {}; insert into t values (2, 2); update t set n = 5",
        own_object(&source, "after_insert")
    ));
    flow.try_catch_up().fails_with(&["after_insert was dropped", "--rebuild"]);
    assert_eq!(target.lines(ROWS), ["1|1"]);
    let mut following = flow.with(&["--rebuild"]).follow();
    following.until_rows(&target, ROWS, ["1|5", "2|5"]);
    source.execute(&format!("drop table {}", own_object(&source, "log1")));
    following.ended().fails_with(&["log1", "dropped", "--rebuild"]);
    // The triggers, which could only fail, have gone too.
    source.execute("delete from t");
}

fn a_kill_on_either_side_of_the_deleting_repeats_nothing(engine: Engine) {
    let (desk, source, target) = pair(engine, TABLE);
    target.execute("create table t (id int, n int)");
    let flow = Flow::of_table(&desk, &source, &target, &["--mode", "append"]);
    flow.catch_up();
    for (id, failpoint) in [(2, "before-trim"), (3, "after-trim"), (4, "before-trim")] {
        source.execute(&format!("insert into t values ({id}, 1)"));
        assert!(flow.die_at(failpoint));
    }
    flow.catch_up();
    assert_eq!(target.lines("select id from t order by id"), ["1", "2", "3", "4"]);
}

fn a_large_transaction_across_tables_arrives_whole(engine: Engine) {
    let (desk, source, target) =
        pair(engine, "create table t (id int primary key, s varchar(1000)); create table u (id int primary key)");
    let flow = Flow::new(&desk, &[&source.table("*"), &target.table("*"), "--prepare-source"]);
    flow.catch_up();
    let mut following = flow.follow();
    let doubled =
        (0..12).map(|power| format!("insert into t select id + {}, s from t;", 1 << power)).collect::<String>();
    source.execute(&format!(
        "begin; insert into t values (0, '{}'); {doubled} insert into u select id from t; commit",
        "x".repeat(1000)
    ));
    following.until("4096|4096", || {
        let seen = target.value("select (select count(*) from t) || '|' || (select count(*) from u)");
        assert!(seen == "0|0" || seen == "4096|4096", "{seen}");
        seen
    });
}

#[test]
fn hana_notes_that_commit_out_of_order_all_arrive_once() {
    let (desk, source, target) = pair(Engine::Hana, TABLE);
    target.execute("create table t (id int, n int)");
    let flow = Flow::of_table(&desk, &source, &target, &["--mode", "append"]);
    flow.catch_up();
    // The stand-in has one writer at a time, so two transactions' ids are interleaved by hand.
    let log = own_object(&source, "log1");
    for (first, odd) in [(100, 1), (200, 0)] {
        let inserts: String = (first..first + 40).map(|id| format!("insert into t values ({id}, 0);")).collect();
        source.execute(&format!(
            "begin; {inserts} update {log} set id = 5000 + (k0 - {first}) * 2 + {odd} where k0 >= {first}; commit"
        ));
        assert!(flow.die_at("before-trim"));
    }
    flow.catch_up();
    assert_eq!(target.lines(ROWS), source.lines(ROWS));
    assert_eq!(source.value(&format!("select count(*) from {log}")), "0");
}

#[test]
fn hana_s_truncate_is_noticed_by_the_count_of_rows() {
    let (desk, source, target) = pair(Engine::Hana, TABLE);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute("insert into t values (2, 2); truncate table t; insert into t values (3, 3)");
    assert!(!flow.has_to_reload());
    assert_eq!(target.lines(ROWS), ["3|3"]);
    let mut following = flow.follow();
    source.execute("update t set n = 4");
    following.until_rows(&target, ROWS, ["3|4"]);
    source.execute("truncate table t");
    following.until_rows(&target, "select count(*) from t", ["0"]);
}

#[test]
fn a_hana_table_without_a_key_is_refused() {
    let (desk, source, target) = pair(Engine::Hana, "create table t (id int)");
    Flow::of_table(&desk, &source, &target, &["--key", "id"]).try_catch_up().fails_with(&["no primary key", "--every"]);
    assert!(own_objects(&source).is_empty());
}

/// Follows the table from when it is empty, and compares the result with a first load's.
fn assert_logged_as_loaded(engine: Engine, create: &str, changes: &str) {
    let (desk, source, _) = pair(engine, create);
    for target in [Engine::Sqlite, Engine::Postgres].map(Database::new) {
        source.execute("delete from t");
        let flow = Flow::of_table(&desk, &source, &target, &[]);
        flow.catch_up();
        source.execute(changes);
        assert!(!flow.has_to_reload());
        desk.copy(&[&source.table("t"), &target.table("loaded")]).succeeds();
        let [logged, loaded] =
            ["t", "loaded"].map(|table| target.lines(&format!("select * from {table} order by 1, 2")));
        assert!(logged.len() >= 2);
        assert_eq!(logged, loaded);
    }
}

#[test]
fn a_logged_value_equals_the_loaded_one_in_hana() {
    let long = "z".repeat(4000);
    assert_logged_as_loaded(
        Engine::Hana,
        "create table t (a nvarchar(9), b date, c decimal(9,2), d varbinary(4), e tinyint, f bigint, g real, h double, i decimal,
           j boolean, k time, l seconddate, m timestamp, n nclob, o blob, p int generated always as (e * 2), primary key (a, b, c, d, e))",
        &format!(
            "insert into t (a, b, c, d, e) values ('gone', '2020-01-01', 0, x'00', 0);
             insert into t (a, b, c, d, e) values ('', '9999-12-31', -0.01, x'', 255);
             insert into t values ('Süd 🌲', '0001-01-01', 1234567.89, x'00ff', 7, -9223372036854775807, 0.1, 1e308,
               0.1234567890123456789012345678901234, true, '23:59:59', '1582-10-04 01:02:03', '2024-02-29 01:02:03.123456', '{long}', x'00ff00');
             update t set e = 8, n = n || n where e = 7; delete from t where a = 'gone'"
        ),
    );
}

#[test]
fn a_logged_value_equals_the_loaded_one_in_sqlite() {
    assert_logged_as_loaded(
        Engine::Sqlite,
        "create table t (a text, b blob, c integer, d real, e decimal(9,2), f boolean, g date, h datetime, i json, j varchar(3),
           k int as (c / 2), primary key (a, b)) without rowid",
        "insert into t (a, b) values ('gone', x'00'), ('', x'');
         insert into t values ('Süd 🌲', x'00ff', -9223372036854775807, 0.1, 12.5, 1, '2024-02-29', '2024-02-29T01:02:03.500', '{\"a\": 1}', 'abc');
         update t set b = x'01' where c < 0; delete from t where a = 'gone'",
    );
}

#[test]
fn a_sqlite_value_does_not_change_its_storage_class_in_silence() {
    let setup = "create table t (id integer primary key, loose); insert into t values (1, 5), (2, 'five')";
    let (desk, source, target) = pair(Engine::Sqlite, setup);
    let flow = Flow::of_table(&desk, &source, &target, &[]);
    flow.catch_up();
    source.execute("insert into t values (3, '6')");
    flow.catch_up();
    assert_eq!(target.lines("select typeof(loose) from t order by id"), ["integer", "text", "text"]);
    source.execute("insert into t values (4, 7)");
    flow.try_catch_up().fails_with(&["column loose", "is an integer", "--every"]);
}

#[test]
fn a_new_kind_of_value_in_sqlite_widens_its_column_as_in_a_first_load() {
    let (desk, source, _) = pair(
        Engine::Sqlite,
        "create table t (id integer primary key, n int, loose); insert into t values (1, 1, null)",
    );
    let flow = Flow::new(&desk, &[&source.table("t"), "out.jsonl", "--mode", "mirror", "--prepare-source"]);
    flow.catch_up();
    for (change, reloads) in
        [("set loose = 5", true), ("set loose = 6", false), ("set n = 'many'", true), ("set n = 'more'", false)]
    {
        source.execute(&format!("update t {change}"));
        assert_eq!(flow.has_to_reload(), reloads, "{change}");
        assert_eq!(desk.text("out.jsonl"), desk.copy(&[&source.table("t"), "-", "--to", "jsonl"]).succeeds());
    }
}

#[test]
fn rows_that_sqlite_replaces_leave_the_target() {
    let indexes = "create unique index by_mail on t (lower(mail) desc, a % 2) where t.a > 2 /* , ( */";
    let tables = [
        "(id integer primary key, code text unique collate nocase, mail text, a int)",
        "(id text collate nocase primary key, code text unique on conflict replace, mail text, a int)",
        "(id text, code text, mail text, a int, primary key (id collate nocase), unique (code, a)) without rowid",
        "(id int, code text unique, mail text, a int)",
    ];
    for (seed, table) in (0..).zip(tables) {
        let ((desk, source, target), mut rng) =
            (pair(Engine::Sqlite, &format!("create table t {table}")), Rng::with_seed(seed));
        let counted = "select cast(id as text) || '/' || code || '/' || mail || '/' || a as whole, count(*) as n from src group by 1";
        let flow = Flow::of_table(&desk, &source, &target, &["--sql", counted]);
        flow.catch_up();
        let mut session = source.session();
        for round in 0..6 {
            // The index comes, and is used, while the triggers know nothing of it.
            if round == 3 {
                session.execute(&format!("delete from t where a > 2; {indexes}"));
            }
            for _ in 0..25 {
                let mut word = || format!("'{}'", rng.choice(['a', 'A', 'b', 'B', 'c', 'd', 'e', 'f']).unwrap());
                let (text, code, mail) = (word(), word(), word());
                let (id, a) =
                    (if table.starts_with("(id text") { text } else { rng.u8(..12).to_string() }, rng.u8(..6));
                session.execute(&match rng.u8(..6) {
                    0 => format!("update or replace t set code = {code}, mail = {mail} where id = {id}"),
                    1 => format!("update or replace t set id = {id} where code = {code}"),
                    2 => format!("delete from t where id = {id}"),
                    3 => format!("insert or ignore into t values ({id}, {code}, {mail}, {a})"),
                    _ => format!("insert or replace into t values ({id}, {code}, {mail}, {a})"),
                });
            }
            assert!(!flow.has_to_reload());
            let expected = source.lines(&format!("{} order by 1", counted.replace("src", "t")));
            assert_eq!(target.lines("select * from t order by 1"), expected, "{table}, round {round}");
        }
    }
}

#[test]
fn a_sqlite_table_without_a_key_is_appended_row_by_row() {
    let (desk, source, target) =
        pair(Engine::Sqlite, "create table t (id int, n int unique); insert into t values (1, 1)");
    let flow = Flow::of_table(&desk, &source, &target, &["--mode", "append", "--no-indexes"]);
    flow.catch_up();
    source.execute("insert or ignore into t values (2, null), (2, null), (9, 1); delete from t where id = 1");
    flow.catch_up();
    assert_eq!(target.lines(ROWS), ["1|1", "2|NULL", "2|NULL"]);
}

#[test]
fn the_target_may_be_in_the_same_sqlite_file() {
    for journal in ["delete", "wal"] {
        let (desk, source, _) = pair(Engine::Sqlite, &format!("pragma journal_mode = {journal}; {TABLE}"));
        let mut following = Flow::new(&desk, &[&source.table("t"), &source.table("u"), "--prepare-source"]).follow();
        following.until_rows(&source, "select * from u", ["1|1"]);
        source.execute("with recursive n(i) as (select 2 union all select i + 1 from n where i < 200000) insert into t select i, i from n");
        source.execute("delete from t where id > 2");
        source.execute("update t set n = 7");
        following.until_rows(&source, "select * from u order by id", ["1|7", "2|7"]);
        let said = following.stop();
        assert!(!said.contains(RELOAD), "{said}");
    }
}

#[test]
fn a_sqlite_file_that_was_restored_is_reported() {
    for is_source in [true, false] {
        let (desk, source, target) = pair(Engine::Sqlite, TABLE);
        let (flow, file) =
            (Flow::of_table(&desk, &source, &target, &[]), if is_source { source.url() } else { target.url() });
        flow.catch_up();
        std::fs::copy(&file, desk.path("backup")).unwrap();
        source.execute("insert into t values (2, 2)");
        flow.catch_up();
        std::fs::copy(desk.path("backup"), &file).unwrap();
        flow.try_catch_up().fails_with(&["restored", "--rebuild"]);
    }
}
