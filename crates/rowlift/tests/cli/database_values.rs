//! Values that other tools change without a word.

use rowlift_testkit::{Database, Engine, Server, Settings};

use crate::harness::Desk;

const MYSQL_ENGINES: [Engine; 2] = [Engine::MariaDb, Engine::MySql];

fn filled(engine: Engine, sql: &str) -> Database {
    let database = Database::new(engine);
    database.execute(sql);
    database
}

const EVERY_MYSQL_TYPE: &str = r#"set sql_mode = 'ANSI_QUOTES';
    create table t (id int primary key, a tinyint(1), b int unsigned, c bigint unsigned, d mediumint, e time(2), f float,
        g double(10,2), h decimal(65,30), i year, j bit(10), k enum('a','it''s'), l set('x','y'), m varbinary(4), n json,
        o timestamp(3) null, p datetime, q date, r varchar(9) character set latin1, s point);
    insert into t values (1, 5, 4000000001, 18000000000000000001, -5, '100:30:00', 1.2345678, 1.14, -0.5, 0, 513, 'it''s',
        'x,y', x'00ff5c', '{"k": 1}', '2024-03-04 05:06:07.125', '0001-01-01 00:00:00', '9999-12-31', 'Süd €5', point(1, 2));
    insert into t (id, e) values (2, '-01:02:03.45')"#;

#[test]
fn mysql_values_arrive_in_postgres() {
    for engine in MYSQL_ENGINES {
        let (source, target) = (filled(engine, EVERY_MYSQL_TYPE), Database::new(Engine::Postgres));
        Desk::new().copy(&[&source.table("t"), &target.table("t")]).succeeds();
        assert_eq!(
            target.lines(
                "select a, b, c, d, e, f, g, h::float, i, j, k, l, m, n, o, p, q, r, length(s) from t where id = 1"
            ),
            ["5|4000000001|18000000000000000001|-5|100:30:00|1.2345678|1.14|-0.5|0|513|it's|x,y|\\x00ff5c|{\"k\": 1}|\
              2024-03-04 05:06:07.125+00|0001-01-01 00:00:00|9999-12-31|Süd €5|25"]
        );
        assert_eq!(target.value("select e from t where id = 2"), "-01:02:03.45");
    }
}

#[test]
fn mysql_values_are_identical_in_either_server_with_or_without_load_data() {
    let strict = Server::start(Engine::MySql, Settings { local_infile: false, ..Settings::default() });
    let sql = "select id, a, b, c, d, e, f + 0e0, g, h, i + 0, j + 0, k, l, hex(m), n, o, p, q, hex(r), hex(s) from t order by id";
    for engine in MYSQL_ENGINES {
        let source = filled(
            engine,
            &format!("{EVERY_MYSQL_TYPE}; insert into t (id, p, q) values (3, '0000-00-00', '2020-00-00')"),
        );
        for target in [Database::new(Engine::MariaDb), Database::new(Engine::MySql), strict.database()] {
            Desk::new().copy(&[&source.table("t"), &target.table("t")]).succeeds();
            assert_eq!(target.lines(sql), source.lines(sql));
        }
    }
    let target = strict.database();
    (0..3).for_each(|seed| crate::round_trips::check(seed, &target.table(&format!("r{seed}")), false));
}

#[test]
fn what_postgres_cannot_hold_is_reported() {
    for engine in MYSQL_ENGINES {
        let source = filled(
            engine,
            "set sql_mode = ''; create table z (id int primary key, d datetime not null); insert into z values (7, '0000-00-00');
             create table n (s text); insert into n values (concat('left', char(0), 'right'))",
        );
        let (desk, postgres, sqlite) = (Desk::new(), Database::new(Engine::Postgres), Database::new(Engine::Sqlite));
        desk.copy(&[&source.table("z"), &postgres.url()]).fails_with(&[
            "id = 7",
            "column d",
            "0000-00-00",
            "--zero-dates-as-null",
        ]);
        desk.copy(&[&source.table("n"), &postgres.url()]).fails_with(&["column s", "NUL"]);
        assert!(postgres.tables().is_empty());
        desk.copy(&[&source.table("z"), &postgres.url(), "--zero-dates-as-null"]).succeeds();
        assert_eq!(postgres.lines("select * from z"), ["7|NULL"]);
        desk.copy(&[&source.table("n"), &sqlite.url()]).succeeds();
        assert_eq!(sqlite.value("select length(cast(s as blob)) from n"), "10");
    }
}

#[test]
fn existing_columns_never_cut_or_round() {
    let mysql: &[_] = &[
        ("varchar(3)", "abcd"),
        ("tinytext", &"é".repeat(200)),
        ("mediumint", "9000000"),
        ("decimal(5,2)", "-12.349"),
        ("datetime", "2024-01-02 03:04:05.5"),
        ("datetime", "2024-01-02 03:04:05+02:00"),
        ("timestamp null", "1960-01-01 00:00:00"),
        ("double", "NaN"),
        ("float(10,2)", "1234567.89"),
        ("enum('a','b?')", "2"),
        ("set('x','y')", "\"y,x\""),
        ("year", "24"),
        ("varchar(9) character set latin1", "🌲"),
        ("binary(4)", "ab"),
        ("time", "900:00:00"),
    ];
    let postgres: &[_] = &[
        ("varchar(3)", "abc  "),
        ("numeric(5,2)", "1.239"),
        ("numeric(5,2)[]", "[1.239]"),
        ("interval(0)", "00:00:01.6"),
        ("timestamp(0)", "2024-01-02 03:04:05.9"),
        ("real", "16777217"),
        ("smallint", "40000"),
        ("inet", "nowhere"),
    ];
    let sqlite: &[_] =
        &[("numeric", "0.12345678901234567890123"), ("real", "NaN"), ("string", "00417"), ("integer", "4.75")];
    for (engine, cases) in
        [(Engine::MariaDb, mysql), (Engine::MySql, mysql), (Engine::Postgres, postgres), (Engine::Sqlite, sqlite)]
    {
        let (desk, database) = (Desk::new(), Database::new(engine));
        for (declaration, value) in cases {
            database.execute(&format!("drop table if exists t; create table t (id int, c {declaration})"));
            let ran = desk.put("a.csv", format!("id,c\n1,{value}\n")).copy(&["a.csv", &database.table("t")]);
            assert_eq!(
                (ran.status, database.value("select count(*) from t").as_str()),
                (Some(2), "0"),
                "{engine}: {value} in {declaration}"
            );
        }
    }
}

const EVERY_POSTGRES_TYPE: &str = r#"create type mood as enum ('ok', 'it''s');
    create domain positive as int check (value > 0); create type pair as (a mood, b positive);
    create table built_in (a numeric, b numeric(9,2), c timestamp, d date, e int[], f jsonb, g mood, h interval, i inet, j money,
        k bit(3), l tstzrange, m point, n timetz, o char(4), p float8, q xml, r tsvector, s positive, t oid, u macaddr, v bytea);
    insert into built_in values ('NaN', 'NaN', 'infinity', '0044-03-15 BC', '{{1,2},{3,NULL}}', '{"n": 12345678901234567890}', 'it''s',
        '1 year -2 days 03:00:00.5', '10.0.0.1', 12.34, '101', '[2020-01-01 00:00+02,)', '(1.5,2)', '10:00+05:30', 'ab', '-Infinity',
        '<a/>', 'fat:2 cat', 5, 4000000000, '08:00:2b:01:02:03', '\x005c');
    insert into built_in (a, e, c) values (1e-30, '[0:1]={5,6}', '12000-01-01');
    create table custom as select *, array[g] as moods, (g, s)::pair as both_ from built_in"#;

#[test]
fn postgres_values_are_identical_in_postgres() {
    let (source, target) = (filled(Engine::Postgres, EVERY_POSTGRES_TYPE), Database::new(Engine::Postgres));
    Desk::new().copy(&[&source.table("*"), &target.table("*")]).succeeds();
    let types = "select attname, format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'custom'::regclass and attnum > 0 order by attnum";
    for sql in ["select * from built_in order by a", "select * from custom order by a", types] {
        assert_eq!(target.lines(sql), source.lines(sql));
    }
}

#[test]
fn postgres_values_go_to_a_text_file_and_back_and_elsewhere_are_exact_or_reported() {
    let (desk, source) = (Desk::new(), filled(Engine::Postgres, EVERY_POSTGRES_TYPE));
    source.execute("update built_in set b = 1, d = null where b = 'NaN'; delete from built_in where e[0] = 5; create table back (like built_in)");
    desk.copy(&[&source.table("built_in"), "a.jsonl"]).succeeds();
    assert!(
        desk.text("a.jsonl").contains(r#""c":"infinity","d":null,"e":[[1,2],[3,null]],"f":{"n":12345678901234567890}"#)
    );
    desk.copy(&["a.jsonl", &source.table("back")]).succeeds();
    assert_eq!(source.lines("select * from back"), source.lines("select * from built_in"));
    let mariadb = Database::new(Engine::MariaDb);
    for target in ["a.parquet", "a.db", &mariadb.url()] {
        desk.copy(&[&source.table("built_in"), target]).fails_with(&["column c", "infinity"]);
    }
}

#[test]
fn a_numeric_of_no_precision_keeps_every_digit() {
    let source = filled(
        Engine::Postgres,
        "create table t as select n as id, 31.5 as x from generate_series(1, 150000) n; insert into t values (0, 0.142857142857142857142857)",
    );
    let (desk, mariadb) = (Desk::new(), Database::new(Engine::MariaDb));
    desk.copy(&[&source.table("t"), "a.parquet"]).succeeds();
    desk.copy(&[&source.table("t"), &mariadb.url()]).succeeds();
    assert_eq!(desk.look(&["a.parquet"])[0], "id int32, x decimal(38,24)");
    desk.copy(&["a.parquet", &mariadb.table("via_parquet")]).succeeds();
    for table in ["t", "via_parquet"] {
        assert_eq!(
            mariadb.lines(&format!("select x from {table} where id < 2 order by id")),
            ["0.142857142857142857142857", "31.500000000000000000000000"]
        );
    }
}

#[test]
fn sqlite_columns_may_hold_anything() {
    let source = filled(
        Engine::Sqlite,
        "create table t (n integer, s varchar(2), d datetime, u);
         with recursive c(i) as (select 1 union all select i + 1 from c where i < 20000) insert into t select i, 'ab', '2024-01-02', '-007' from c;
         insert into t values ('many', 'longer', '2024-01-02T03:04:05+02:00', '1E5')",
    );
    let (desk, postgres, twin) = (Desk::new(), Database::new(Engine::Postgres), Database::new(Engine::Sqlite));
    desk.copy(&[&source.url(), &postgres.url()]).succeeds();
    assert_eq!(
        postgres.lines("select * from t where n in ('1', 'many') order by n"),
        ["1|ab|2024-01-02|-007", "many|longer|2024-01-02T03:04:05+02:00|1E5"]
    );
    desk.copy(&[&source.url(), &twin.url(), "--rejects", "r.csv"]).succeeds();
    let sql = "select typeof(n), n, s, d, typeof(u), u from t";
    assert!(twin.lines(sql) == source.lines(sql));
}

#[test]
fn a_sqlite_conflict_clause_does_not_swallow_rows() {
    let database = filled(
        Engine::Sqlite,
        "create table t (id int unique on conflict replace); create table log (id); insert into t values (1);
         create trigger noted after insert on t begin insert into log values (new.id); end",
    );
    Desk::new()
        .put("a.csv", "id\n2\n1\n")
        .copy(&["a.csv", &database.table("t"), "--mode", "append"])
        .fails_with(&["line 3", "UNIQUE"]);
}

#[test]
fn keys_that_differ_in_case_or_spaces_stay_apart_in_mysql() {
    let source =
        filled(Engine::Postgres, "create table t (k text primary key); insert into t values ('ab'), ('AB'), ('ab ')");
    for target in MYSQL_ENGINES.map(Database::new) {
        Desk::new().copy(&[&source.url(), &target.url()]).succeeds();
        assert_eq!(target.lines("select k from t order by k"), ["AB", "ab", "ab "]);
    }
}

#[test]
fn replacing_keeps_grants_and_an_older_snapshot_sees_the_old_rows() {
    let database = filled(
        Engine::Postgres,
        "create table t (id int); insert into t values (1); grant select on t to public; create index on t (id)",
    );
    let mut reader = database.session();
    reader.execute("begin isolation level repeatable read; select 1");
    Desk::new().put("a.csv", "id\n2\n").copy(&["a.csv", &database.table("t"), "--mode", "replace"]).succeeds();
    assert_eq!(reader.lines("select id from t"), ["1"]);
    assert_eq!(database.lines("select id, has_table_privilege('public', 't', 'select'), (select count(*) from pg_indexes where tablename = 't') from t"), ["2|t|1"]);
}

#[test]
fn rows_hidden_by_a_policy_are_not_taken_for_deleted() {
    let database = filled(
        Engine::Postgres,
        "create user partial password 'partial'; create table t (id int); insert into t values (1), (2), (3); grant all on t to partial;
         alter table t enable row level security; create policy first on t using (id = 1)",
    );
    let (desk, table) = (Desk::new(), database.url_as("partial", "partial") + "#t");
    desk.put("a.csv", "id\n1\n2\n").copy(&[&table, "a.csv", "--mode", "replace"]).fails_with(&["--visible-rows"]);
    desk.copy(&[&table, "a.csv", "--mode", "replace", "--visible-rows"]).succeeds();
    assert_eq!(desk.text("a.csv"), "id\n1\n");
    desk.copy(&["a.csv", &table, "--mode", "replace"]).fails_with(&["row policy"]);
}

#[test]
fn a_user_with_the_usual_grants_moves_the_counter_too() {
    let database = filled(
        Engine::Postgres,
        "create user loader password 'loader'; create table t (id serial, n int); grant select, insert on t to loader;
         grant usage, select on t_id_seq to loader",
    );
    Desk::new()
        .put("a.csv", "id\n5\n")
        .copy(&["a.csv", &(database.url_as("loader", "loader") + "#t"), "--mode", "append"])
        .succeeds();
    assert_eq!(database.value("insert into t (n) values (1) returning id"), "6");
}

#[test]
fn a_table_without_transactions_is_refused() {
    let database = filled(Engine::MariaDb, "create table t (id int) engine = MyISAM");
    Desk::new()
        .put("a.csv", "id\n1\n")
        .copy(&["a.csv", &database.table("t")])
        .fails_with(&["no transactions", "InnoDB"]);
}
