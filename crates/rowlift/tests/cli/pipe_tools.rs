//! `rowlift query` and `rowlift write`.

use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, Ran};

const ENGINES: [Engine; 5] = [Engine::Sqlite, Engine::Postgres, Engine::MariaDb, Engine::MySql, Engine::Hana];

fn with_table(engine: Engine) -> (Desk, Database) {
    let database = Database::new(engine);
    database.execute("create table t (id int primary key, note varchar(40), price decimal(8,2)); insert into t values (1, 'old', 1.25)");
    (Desk::new(), database)
}

fn write(desk: &Desk, database: &Database, sql: &str, documents: &str, flags: &str) -> Ran {
    desk.put("q.sql", sql)
        .put("in", documents)
        .shell(&format!("rowlift write '{}' @q.sql {flags} < in", database.url()))
}

#[test]
fn fields_are_bound_as_values_in_bulk_and_row_by_row() {
    let documents = r#"{"id":2,"a":{"b":"it's; --"},"price":2.75}
        {"id":3,"a":{"b":"$.id ?\\"}}
        {"id":4,"a":7,"price":null,"other":[1]}"#;
    for engine in ENGINES {
        for sql in [
            "insert into t (id, note, price) values ($.id, $.a.b, $.price);",
            "insert into t values ($.id + 0, $.a.b, $.price) -- $.x",
        ] {
            let (desk, database) = with_table(engine);
            write(&desk, &database, sql, documents, "").succeeds();
            assert_eq!(
                database.lines("select * from t where id > 1 order by id"),
                ["2|it's; --|2.75", "3|$.id ?\\|NULL", "4|NULL|NULL"],
                "{engine}"
            );
        }
        let (desk, database) = with_table(engine);
        let summary = write(
            &desk,
            &database,
            "update t set note = '$.id ?', price = ? where id = $.id",
            "---\nid: 1\n---\nid: 9\n",
            "3.25 --json",
        )
        .succeeds();
        assert!(summary.contains("\"read\":2,\"inserted\":0,\"updated\":1"), "{summary}");
        assert_eq!(database.lines("select * from t"), ["1|$.id ?|3.25"]);
        write(&desk, &database, "delete from t where note = ';'; delete from t; -- all", "not read", "").succeeds();
        assert_eq!(database.value("select count(*) from t"), "0");
    }
}

#[test]
fn a_failing_last_row_changes_nothing_unless_commits_were_asked_for() {
    let documents: String = (2..5002).chain([1]).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    for engine in ENGINES {
        let (desk, database) = with_table(engine);
        for (sql, flags) in [
            ("insert into t (id) values ($.id)", ""),
            ("insert into t (id) values ($.id)", "--connections 3"),
            ("insert into t (id, note) values ($.id, 'x')", ""),
        ] {
            // MySQL's bulk loader names the key, and not the row.
            let is_vague =
                matches!(engine, Engine::MariaDb | Engine::MySql) && flags.is_empty() && !sql.contains("note");
            write(&desk, &database, sql, &documents, flags)
                .fails_with(&[if is_vague { "entry '1'" } else { "line 5001" }, "refused"]);
            assert_eq!(
                (database.value("select count(*) from t"), database.tables()),
                ("1".into(), vec!["t".into()]),
                "{engine}"
            );
        }
        write(&desk, &database, "insert into t (id) values ($.id)", &documents, "--commit-every 2000")
            .fails_with(&["after 4000 rows were committed"]);
        assert_eq!(database.value("select count(*) from t"), "4001");
    }
}

#[test]
fn several_connections_share_the_rows() {
    let (desk, database) = with_table(Engine::Postgres);
    let documents: String = (2..30_002).map(|id| format!("{{\"id\":{id},\"pad\":\"{:99}\"}}\n", "")).collect();
    let sql = "insert into t (id, note) values ($.id, pg_backend_pid())";
    write(&desk, &database, sql, &documents, "--connections 2").fails_with(&["--commit-every"]);
    write(&desk, &database, sql, &documents, "--connections 2 --commit-every 7000").succeeds();
    assert_eq!(database.lines("select count(*), count(distinct note) from t where id > 1"), ["30000|2"]);
}

#[test]
fn a_query_that_fails_midway_fails_the_write_after_it() {
    let ((desk, target), source) = (with_table(Engine::Hana), Database::new(Engine::Postgres));
    desk.shell(&format!("rowlift connection add hana '{}'; rowlift connection add shop '{}' --query 'up=select n as id, 1 / (? - n) as x from generate_series(2, 300000) n'", target.url(), source.url())).succeeds();
    for statement in ["insert into t (id) values ($.id)", "insert into t (id) values ($.id + 0)"] {
        desk.shell(&format!("rowlift query shop up 299999 | rowlift write hana '{statement}'"))
            .fails_with(&["division by zero", "the command that writes this input failed"]);
        assert_eq!(target.value("select count(*) from t"), "1");
    }
    desk.shell("rowlift query shop pu | rowlift write hana 'delete from t where id = $.id'")
        .fails_with(&["no saved query", "input failed"]);
}

#[test]
fn a_query_takes_values_and_can_feed_its_own_file() {
    let (desk, database) = with_table(Engine::Sqlite);
    let shop = database.url();
    desk.shell(&format!("rowlift query {shop} 'select id + ? as id, ? as note from t where price > ?' 1 \"it's\" -5 --to yaml | rowlift write {shop} 'insert into t (id, note) values ($.id, $.note)'")).succeeds();
    assert_eq!(
        desk.shell(&format!("rowlift query {shop} 'select id, note from t' | rowlift copy - - --to csv")).succeeds(),
        "id,note\n1,old\n2,it's\n"
    );
    desk.shell(&format!(
        "rowlift query {shop} 'select * from t where id < 0' | rowlift write {shop} 'insert into t (id) values ($.id)'"
    ))
    .succeeds();
}

#[test]
fn a_number_finds_only_the_text_that_spells_it() {
    for engine in Engine::ALL {
        let (desk, database) = (Desk::new(), Database::new(engine));
        database
            .execute("create table t (code varchar(9), n int); insert into t values ('007', 1), ('7', 1), ('7 up', 1)");
        for condition in ["code = $.c", "$.c = code", "code in ('x', $.c) and n > $.c - 7"] {
            let statement = format!("update t set n = n + $.c where {condition}");
            desk.put("s.sql", statement)
                .shell(&format!("echo '{{\"c\":7}}' | rowlift write '{}' @s.sql", database.url()))
                .succeeds();
        }
        assert_eq!(database.lines("select code, n from t where n > 1"), ["7|22"], "{engine}");
    }
}
