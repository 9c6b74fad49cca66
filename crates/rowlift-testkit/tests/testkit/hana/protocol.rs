//! The wire protocol, through hdbconnect.

use std::io::{BufRead, BufReader, Cursor};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use hdbconnect::{Connection, ExecutionResult, HdbError, HdbResult, HdbValue, TypeId};
use rowlift_testkit::Scratch;
use rowlift_testkit::hana::{Login, Options, StandIn};

use super::{number, options, start, url};

fn text(text: &str) -> HdbValue<'static> {
    HdbValue::STRING(text.to_owned())
}

fn decimal(digits: &str) -> HdbValue<'static> {
    HdbValue::DECIMAL(digits.parse().unwrap())
}

/// Each row's count, or its error's code negated.
fn run_batch(connection: &Connection, sql: &str, rows: impl IntoIterator<Item = Vec<HdbValue<'static>>>) -> Vec<i64> {
    let mut statement = connection.prepare(sql).unwrap();
    rows.into_iter().for_each(|row| statement.add_row_to_batch(row).unwrap());
    let result = |result| match result {
        ExecutionResult::RowsAffected(count) => count as i64,
        ExecutionResult::Failure(Some(error)) => -i64::from(error.code()),
        other => panic!("{other:?}"),
    };
    match statement.execute_batch() {
        Ok(response) => response.into_affected_rows().unwrap().into_iter().map(|count| count as i64).collect(),
        Err(HdbError::ExecutionResults(results)) => results.into_iter().map(result).collect(),
        Err(error) => panic!("{error:?}"),
    }
}

#[test]
fn both_logins_accept_only_the_right_password() {
    for login in [Login::ScramSha256, Login::ScramPbkdf2Sha256] {
        let (server, connection) = start(Options { login, ..options() });
        assert_eq!(number(&connection, "select current_connection from dummy"), i64::from(connection.id().unwrap()));
        for wrong in [url(server.port()).replace("secret", "guess"), url(server.port()).replace("tester", "other")] {
            let error = format!("{:?}", Connection::new(wrong).unwrap_err());
            assert!(error.contains("authentication failed"), "{error}");
        }
    }
}

#[test]
fn the_system_database_redirects_to_the_tenant() {
    let (server, _) = start(Options { database: Some("ERP".into()), system_port: Some(0), ..options() });
    let name = |options: &str| -> HdbResult<String> {
        let connection = Connection::new(url(server.system_port().unwrap()) + options)?;
        connection.query("select database_name from m_database")?.try_into()
    };
    assert_eq!(name("?db=ERP").unwrap(), "ERP");
    assert_eq!(name("").unwrap(), "SYSTEMDB");
    assert!(name("?db=OTHER").is_err());
}

#[test]
fn every_type_survives_a_batch() {
    let cases = [
        ("tinyint", HdbValue::TINYINT(255), TypeId::TINYINT, "255"),
        ("smallint", HdbValue::SMALLINT(i16::MIN), TypeId::SMALLINT, "-32768"),
        ("int", text("-7"), TypeId::INT, "-7"),
        ("bigint", HdbValue::BIGINT(i64::MIN), TypeId::BIGINT, "-9223372036854775808"),
        ("decimal(18, 2)", decimal("-12.34"), TypeId::FIXED8, "-12.34"),
        (
            "decimal(28, 1)",
            decimal("-123456789012345678901234567.8"),
            TypeId::FIXED12,
            "-123456789012345678901234567.8",
        ),
        ("decimal(38, 0)", decimal(&"9".repeat(38)), TypeId::FIXED16, &"9".repeat(38)),
        (
            "decimal",
            decimal("-1.000000000000000000000000000000001"),
            TypeId::DECIMAL,
            "-1.000000000000000000000000000000001",
        ),
        ("smalldecimal", text("2.5"), TypeId::DECIMAL, "2.5"),
        ("real", HdbValue::REAL(0.1), TypeId::REAL, "0.1"),
        ("double", HdbValue::DOUBLE(0.1 + 0.2), TypeId::DOUBLE, "0.30000000000000004"),
        ("boolean", HdbValue::BOOLEAN(true), TypeId::BOOLEAN, "true"),
        ("nvarchar(4)", text("é\0😀"), TypeId::NVARCHAR, "é\0😀"),
        ("varchar(1)", text(""), TypeId::VARCHAR, ""),
        ("date", text("1582-10-04"), TypeId::DAYDATE, "1582-10-04"),
        ("date", text(""), TypeId::DAYDATE, "0001-01-01"),
        ("time", text("23:59:59"), TypeId::SECONDTIME, "23:59:59"),
        ("seconddate", text("2024-02-29 01:02:03.9"), TypeId::SECONDDATE, "2024-02-29T01:02:03"),
        ("timestamp", text("9999-12-31T23:59:59.9999999"), TypeId::LONGDATE, "9999-12-31T23:59:59.9999999"),
    ];
    let (_server, connection) = start(options());
    for (data_type, value, type_id, expected) in cases {
        connection.exec(format!("create table t (v {data_type})")).unwrap();
        assert_eq!(
            run_batch(&connection, "insert into t values (?)", [vec![value], vec![HdbValue::NULL]]),
            [1, 1],
            "{data_type}"
        );
        let result = connection.query("select v from t order by v").unwrap();
        assert_eq!(result.metadata()[0].type_id(), type_id, "{data_type}");
        let cells: Vec<_> = result.map(|row| row.unwrap().into_single_value().unwrap()).collect();
        assert!(cells[0].is_null(), "{data_type}");
        assert_eq!(cells[1].to_string(), expected, "{data_type}");
        connection.exec("drop table t").unwrap();
    }
}

#[test]
fn expressions_and_parameters_have_types() {
    let (_server, connection) = start(options());
    connection.exec("create table t (id int, d decimal(9, 2), ts date)").unwrap();
    let result = connection.query("select count(*), max(id + 1), sum(d), avg(id), min(ts), 'a' || 1 from t").unwrap();
    let types: Vec<_> = result.metadata().iter().map(|field| field.type_id()).collect();
    assert_eq!(types, [TypeId::BIGINT, TypeId::INT, TypeId::FIXED8, TypeId::FIXED8, TypeId::DAYDATE, TypeId::NVARCHAR]);
    for sql in [
        "select 1 from t where id > ? and ? = d and ts in (?)",
        "insert into t select ?, ?, ? from dummy",
        "merge into t using (select ? a, ? b, ? c from dummy) s on id = a when not matched then insert values (a, b, c)",
    ] {
        let types: Vec<_> =
            connection.prepare(sql).unwrap().parameter_descriptors().iter_in().map(|each| each.type_id()).collect();
        assert_eq!(types, [TypeId::INT, TypeId::FIXED8, TypeId::DAYDATE], "{sql}");
    }
}

#[test]
fn a_failed_batch_has_a_result_for_each_row() {
    let (_server, connection) = start(options());
    connection.exec("create table t (id int primary key, s nvarchar(1) not null, x double, ts date)").unwrap();
    let row = |id: &str, s, x: f64, at: &str| vec![text(id), s, HdbValue::DOUBLE(x), text(at)];
    let rows = [
        row("1", text("a"), 0.0, "2024-01-01"),
        row("1", text("a"), 0.0, "2024-01-01"),
        row("2", text("😀"), 0.0, "2024-01-01"),
        row("3", HdbValue::NULL, 0.0, "2024-01-01"),
        row("4", text("a"), f64::NAN, "2024-01-01"),
        row("5", text("a"), f64::INFINITY, "2024-01-01"),
        row("6", text("a"), 0.0, "2024-13-01"),
        row("x", text("a"), 0.0, "2024-01-01"),
        row("7", text("a"), 0.0, "2024-01-01"),
    ];
    assert_eq!(
        run_batch(&connection, "insert into t values (?, ?, ?, ?)", rows),
        [1, -301, -274, -287, -314, -314, -303, -339, 1]
    );
    assert_eq!(run_batch(&connection, "delete from t where id = ?", [vec![text("7")], vec![text("8")]]), [1, 0]);
}

#[test]
fn a_large_result_is_compressed_and_keeps_its_snapshot() {
    let (_server, connection) = start(options());
    connection.exec("create table t (id int)").unwrap();
    run_batch(&connection, "insert into t values (?)", (0..40_000).map(|id| vec![HdbValue::INT(id / 100)]));
    let mut result = connection.query("select id from t").unwrap();
    assert!(result.next().is_some());
    assert_eq!(connection.dml("delete from t").unwrap(), 40_000);
    assert_eq!(number(&connection, "select count(*) from t"), 0);
    assert_eq!(result.map(Result::unwrap).count(), 39_999);
    let statistics = connection.statistics().unwrap();
    assert!(statistics.compressed_requests_count() > 0 && statistics.compressed_replies_count() > 0);

    // Reading all of this would never end.
    run_batch(&connection, "insert into t values (?)", (0..10_000).map(|id| vec![HdbValue::INT(id)]));
    assert_eq!(
        connection.query("select 1 from t a, t b, t c").unwrap().take(20_000).map(Result::unwrap).count(),
        20_000
    );
}

#[test]
fn lobs_go_in_inline_or_in_chunks_and_come_out_in_chunks() {
    let (_server, connection) = start(options());
    connection.exec("create table t (n nclob, c clob, b blob)").unwrap();
    let (wide, plain) = ("a😀é".repeat(150_001), "abc".repeat(200_000));
    let bytes: Vec<u8> = (0..=255).cycle().take(700_000).collect();
    let inline = || vec![text(&wide), text(&plain), HdbValue::BINARY(bytes.clone())];
    assert_eq!(run_batch(&connection, "insert into t values (?, ?, ?)", [inline(), inline()]), [1, 1]);
    let stream = |content: &[u8]| HdbValue::SYNC_LOBSTREAM(Some(Arc::new(Mutex::new(Cursor::new(content.to_vec())))));
    let mut insert = connection.prepare("insert into t values (?, ?, ?)").unwrap();
    insert.execute_row(vec![stream(wide.as_bytes()), stream(plain.as_bytes()), stream(&bytes)]).unwrap();

    let rows: Vec<_> = connection.query("select * from t").unwrap().collect::<HdbResult<_>>().unwrap();
    assert_eq!(rows.len(), 3);
    for mut row in rows {
        assert!(row.next().unwrap().try_into_nclob().unwrap().into_string().unwrap() == wide);
        assert!(row.next().unwrap().try_into_clob().unwrap().into_string().unwrap() == plain);
        assert!(row.next().unwrap().try_into_blob().unwrap().into_bytes().unwrap() == bytes);
    }
}

#[test]
fn discarded_rows_are_checked_and_counted() {
    let (server, connection) = start(Options { discard: true, ..options() });
    connection.multiple_statements(vec!["create table s (id int not null)", "create table t (id int)"]).unwrap();
    let loaders = [connection.spawn().unwrap(), connection.spawn().unwrap(), connection.spawn().unwrap()];
    for loader in &loaders {
        loader.set_auto_commit(false).unwrap();
        let rows = [text("1"), text("x"), HdbValue::NULL, text("2")].map(|value| vec![value]);
        assert_eq!(run_batch(loader, "insert into s values (?)", rows), [1, -339, -287, 1]);
        assert_eq!(number(loader, "select count(*) from s"), 2);
    }
    loaders[0].commit().unwrap();
    loaders[1].rollback().unwrap();
    loaders[2].commit().unwrap();
    assert_eq!(connection.dml("insert into t (id) select id from s").unwrap(), 4);
    connection.exec("rename table t to u").unwrap();
    assert_eq!(number(&Connection::new(url(server.port())).unwrap(), "select count(*) from u"), 4);
    assert_eq!(connection.query("select * from u").unwrap().count(), 0);
    assert_eq!(connection.dml("delete from u").unwrap(), 4);
    assert_eq!(number(&connection, "select count(*) from u"), 0);
}

#[test]
fn the_program_serves_data_that_an_earlier_run_left() {
    let folder = Scratch::new().unwrap();
    let earlier = StandIn::start(&Options { data: Some(folder.path().into()), ..options() }).unwrap();
    let setup =
        vec!["create table t (id int generated always as identity primary key, n int)", "insert into t (n) values (5)"];
    Connection::new(url(earlier.port())).unwrap().multiple_statements(setup).unwrap();
    drop(earlier);

    let mut program = Command::new(env!("CARGO_BIN_EXE_hana-standin"));
    program.args(["--port", "0", "--user", "tester", "--password", "secret", "--data"]).arg(folder.path());
    let mut program = program.stdout(Stdio::piped()).spawn().unwrap();
    let announcement = BufReader::new(program.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let sum =
        Connection::new(url(announcement.trim_start_matches("port ").parse().unwrap_or(0))).and_then(|connection| {
            connection.dml("insert into t (n) values (6)")?;
            connection.query("select sum(n) from t")?.try_into::<i64>()
        });
    program.kill().and_then(|()| program.wait()).unwrap();
    assert_eq!(sum.unwrap(), 11);
}
