//! What is particular to HANA. These run against the stand-in.

use rowlift_testkit::hana::{Options, StandIn};
use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, numbered_rows};

fn types_of(database: &Database, table: &str) -> Vec<String> {
    database.lines(&format!(
        "select column_name || ' ' || data_type_name from table_columns
         where schema_name = current_schema and table_name = '{table}' order by position"
    ))
}

#[test]
fn text_keeps_its_code_points_and_is_measured_in_utf16() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Hana));
    database.execute("create table t (s nvarchar(2))");
    desk.put("fits.csv", "s\n\u{FFFD}\n\u{1F332}\n").copy(&["fits.csv", &database.table("t")]).succeeds();
    assert_eq!(desk.copy(&[&database.table("t"), "-", "--to", "csv"]).succeeds(), "S\n\u{FFFD}\n\u{1F332}\n");
    desk.put("long.csv", "s\nab\na\u{1F332}\n");
    desk.copy(&["long.csv", &database.table("t"), "--mode", "append"])
        .fails_with(&["line 3", "too long for NVARCHAR(2)"]);
}

#[test]
fn what_hana_would_change_or_lacks_is_reported() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Hana));
    database.execute(
        "create table t (d decimal(5,2), f decimal, x double, day date, clock time, tiny tinyint, stamp timestamp)",
    );
    for (column, value, reason) in [
        ("d", "-12.349", "more digits"),
        ("d", "1000", "outside the range"),
        ("f", "1.2345678901234567890123456789012345", "more digits"),
        ("x", "NaN", "cannot be stored"),
        ("day", "1582-10-10", "outside the range"),
        ("clock", "01:02:03.5", "more digits"),
        ("tiny", "-1", "outside the range"),
        ("stamp", "2024-01-02 03:04:05.12345678", "more digits"),
    ] {
        desk.put("a.csv", format!("{column}\n{value}\n")).copy(&["a.csv", &database.table("t")]).fails_with(&[
            "line 2",
            value.split(' ').next().unwrap(),
            reason,
        ]);
    }
    assert_eq!(database.value("select count(*) from t"), "0");
}

#[test]
fn a_late_long_value_makes_a_lob_and_comes_back_whole() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Hana));
    let long = "z\u{1F332}".repeat(150_000);
    let text = format!("ID,NOTE\n{}99999,{long}\n", &numbered_rows(0..30_000)[8..]);
    desk.put("a.csv", &text).copy(&["a.csv", &database.table("t")]).succeeds();
    assert_eq!(types_of(&database, "T"), ["ID BIGINT", "NOTE NCLOB"]);
    assert!(
        desk.copy(&[&database.url(), "-", "--to", "csv", "--query", "select * from t order by id"]).succeeds() == text
    );
    desk.put("b.csv", "id,note\n1,short\n").copy(&["b.csv", &database.table("short")]).succeeds();
    assert_eq!(types_of(&database, "SHORT"), ["ID BIGINT", "NOTE NVARCHAR"]);
}

#[test]
fn the_seventh_digit_and_the_year_9999_both_survive() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Hana));
    database.execute(
        "create table t (fine timestamp, far timestamp, both_ timestamp);
         insert into t values ('2024-01-02 03:04:05.1234567', '9999-12-31 23:59:59', '9999-12-31 23:59:59.9999999')",
    );
    let row = "2024-01-02 03:04:05.1234567|9999-12-31 23:59:59|9999-12-31T23:59:59.9999999";
    desk.copy(&[&database.table("t"), "t.parquet"]).succeeds();
    assert_eq!(desk.look(&["t.parquet"]), ["FINE timestamp(9), FAR timestamp, BOTH_ text", row]);
    desk.copy(&[&database.table("t"), &database.table("twin")]).succeeds();
    desk.copy(&["t.parquet", &database.table("twin"), "--mode", "append"]).succeeds();
    assert_eq!(database.lines("select * from twin"), [0, 1].map(|_| row.replace('T', " ")));
    desk.put("a.csv", "fine\n2024-01-02 03:04:05.7654321\n")
        .copy(&["a.csv", &database.table("t"), "--mode", "replace"])
        .succeeds();
    assert_eq!(database.value("select fine from t"), "2024-01-02 03:04:05.7654321");
}

#[test]
fn an_empty_date_is_reported_or_made_null() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Hana));
    database.execute("create table t (id int, day date); insert into t values (1, '')");
    desk.copy(&[&database.table("t"), "-"]).fails_with(&["0000-00-00", "--zero-dates-as-null"]);
    assert_eq!(desk.copy(&[&database.table("t"), "-", "--zero-dates-as-null"]).succeeds(), "{\"ID\":1,\"DAY\":null}\n");
}

#[test]
fn a_database_goes_to_hana_and_back_with_its_names_keys_and_types() {
    let desk = Desk::new();
    let [source, hana, back] = [Engine::Postgres, Engine::Hana, Engine::Postgres].map(Database::new);
    source.execute(
        r#"create table shops (id serial primary key, "Name" varchar(9) not null default 'it''s', a int, "A" int, opened timestamptz);
           create table orders (id bigint primary key, shop int references shops, total numeric(12,2), due time, extra json);
           create unique index by_total on orders (total);
           insert into shops values (7, 'north', 1, 2, '2024-01-02 03:04:05.678+02');
           insert into orders values (1, 7, 12.50, '10:30', '{"b": 1}')"#,
    );
    desk.copy(&[&source.table("*"), &hana.table("*")]).succeeds();
    assert_eq!(types_of(&hana, "SHOPS"), ["ID INTEGER", "Name NVARCHAR", "a INTEGER", "A INTEGER", "OPENED TIMESTAMP"]);
    assert!(hana.try_execute("insert into orders (id, shop) values (2, 8)").is_err());
    desk.copy(&[&hana.table("*"), &back.table("*")]).succeeds();
    for sql in
        ["select * from shops", "select * from orders", "select indexname from pg_indexes where indexname = 'by_total'"]
    {
        assert_eq!(back.lines(sql), source.lines(sql));
    }
    assert_eq!(back.lines(r#"insert into shops (a) values (1) returning id, "Name""#), ["8|it's"]);
}

#[test]
fn a_large_append_is_staged_and_a_partitioned_table_is_read_in_parts() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Hana));
    database.execute("create table t (id bigint unique, note nvarchar(400)) partition by hash (id) partitions 3");
    let rows: String = (0..90_000).map(|id| format!("{id},{:x<380}\n", "")).collect();
    desk.put("bad.csv", format!("id,note\n{rows}5,again\n")).put("a.csv", format!("id,note\n{rows}"));
    desk.copy(&["bad.csv", &database.table("t"), "--mode", "append", "--jobs", "2"]).fails_with(&["line 90002", "301"]);
    desk.copy(&["a.csv", &database.table("t"), "--mode", "append", "--jobs", "2"]).succeeds();
    assert_eq!(desk.summary(&[&database.table("t"), "out.db", "--jobs", "3"])["inserted"], 90_000);
    assert_eq!(database.tables(), ["t"]);
}

#[test]
fn a_tenant_is_reached_by_name_over_verified_tls() {
    let desk = Desk::new();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    desk.put("a.csv", "id\n1\n").put("cert.pem", issued.cert.pem()).put("key.pem", issued.signing_key.serialize_pem());
    let (tls_cert, tls_key) = (Some(desk.path("cert.pem")), Some(desk.path("key.pem")));
    let server = StandIn::start(&Options {
        database: Some("SHOP".into()),
        system_port: Some(0),
        tls_cert,
        tls_key,
        ..Options::new("ANN", "hunter2")
    })
    .unwrap();
    let append = |login: &str, rest: &str| {
        let url = format!("hana://{login}@127.0.0.1:{}/{rest}#t", server.system_port().unwrap());
        desk.copy(&["a.csv", &url, "--mode", "append"])
    };
    append("ANN:hunter2", "SHOP?ca=cert.pem").succeeds();
    append("ANN:hunter2", "SHOP?tls=insecure&compress=on").succeeds();
    for (login, rest, words) in [
        ("ANN:hunter2", "SHOP?tls=verify", "certificate"),
        ("ANN:hunter2", "SHOP?connect_timeout=2", "cannot open"),
        ("ANN:hunter2", "OTHER?ca=cert.pem", "HANA error"),
        ("ANN:hunter3", "SHOP?ca=cert.pem", "check the user and password"),
    ] {
        assert!(!append(login, rest).fails_with(&[words]).contains("hunter"));
    }
}
