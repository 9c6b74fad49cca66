//! The test kit's own promises, on every engine.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rowlift_testkit::{Database, Engine, Server, Settings, USER, datasets};

#[test]
fn one_sql_text_gives_the_same_rows_everywhere() {
    for engine in Engine::ALL {
        let database = Database::new(engine);
        assert!(database.tables().is_empty(), "{engine}");
        database.execute(
            r#"create table "b c" (n int, x double precision, s text); create table a (n int);
               create view v as select * from a;
               insert into "b c" values (1, 1.5, 'é😀'), (2, null, '')"#,
        );
        assert_eq!(database.tables(), ["a", "b c"], "{engine}");
        assert_eq!(database.lines(r#"select * from "b c" order by n"#), ["1|1.5|é😀", "2|NULL|"], "{engine}");
        assert_eq!(database.value("select max(n) from a"), "NULL", "{engine}");
    }
}

#[test]
fn a_later_statement_that_fails_is_reported() {
    for engine in Engine::ALL {
        for sql in ["select 1; select * from missing", "create table t (n int); insert into missing values (1)"] {
            let error = Database::new(engine).try_execute(sql).unwrap_err();
            assert!(error.contains("missing"), "{engine}: {error}");
        }
    }
}

#[test]
fn a_session_holds_its_transaction_open() {
    for engine in Engine::ALL {
        let database = Database::new(engine);
        database.execute("create table t (n int)");
        let mut session = database.session();
        session.execute("begin; insert into t values (1)");
        assert_eq!(database.value("select count(*) from t"), "0", "{engine}");
        session.execute("commit");
        assert_eq!(database.value("select count(*) from t"), "1", "{engine}");
    }
}

#[test]
fn servers_check_passwords_and_keep_an_odd_zone() {
    let database = Database::new(Engine::Postgres);
    assert!(postgres::Client::connect(&database.url_as(USER, "wrong"), postgres::NoTls).is_err());
    let mut client = postgres::Client::connect(&database.url(), postgres::NoTls).unwrap();
    assert_eq!(client.query_one("show timezone", &[]).unwrap().get::<_, &str>(0), "Asia/Kathmandu");
    assert_eq!(database.value("show timezone"), "UTC");

    for engine in [Engine::MariaDb, Engine::MySql] {
        let database = Database::new(engine);
        assert!(mysql::Conn::new(database.url_as(USER, "wrong").as_str()).is_err(), "{engine}");
        assert!(mysql::Conn::new(database.url_as("root", "").as_str()).is_err(), "{engine}");
        assert_eq!(database.lines("select @@global.time_zone, @@time_zone"), ["-03:30|+00:00"], "{engine}");
        assert_eq!(database.value("select version()").contains("MariaDB"), engine == Engine::MariaDb);
    }
}

#[test]
fn a_dump_loads_into_this_database_whichever_it_names() {
    for engine in [Engine::MariaDb, Engine::MySql] {
        let database = Database::new(engine);
        database.load_script(
            "DROP SCHEMA IF EXISTS shop;\nCREATE DATABASE `shop`;\nUSE shop;\nCREATE TABLE shop.t (s text);\n\
             DELIMITER $$\nCREATE PROCEDURE fill() BEGIN\n  INSERT INTO t VALUES (\"a\");\nEND $$\nDELIMITER ;\n\
             CALL fill();\n",
        );
        assert_eq!(database.lines("select * from t"), ["a"], "{engine}");
    }
    let database = Database::new(Engine::Postgres);
    database.load_script("CREATE DATABASE shop;\n\\c shop;\nCREATE SCHEMA sales;\nCREATE TABLE sales.t (n int);\n");
    assert_eq!(database.tables(), ["sales.t"]);
}

#[test]
fn an_extra_server_takes_settings_and_stops_on_drop() {
    let settings = Settings { local_infile: false, extra: vec!["--max-connections=77".into()], ..Settings::default() };
    let server = Server::start(Engine::MariaDb, settings);
    let database = server.database();
    assert_eq!(database.lines("select @@local_infile, @@max_connections"), ["0|77"]);
    let data = database.value("select @@datadir");
    drop(server);
    assert!(TcpStream::connect(("127.0.0.1", database.port())).is_err());
    assert!(!Path::new(&data).exists());
}

/// Runs itself a second time, as the process to be killed.
#[test]
fn a_killed_process_leaves_no_server_behind() {
    const VICTIM: &str = "ROWLIFT_TESTKIT_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let database = Database::new(Engine::Postgres);
        eprintln!("{} {}", database.port(), database.value("show data_directory"));
        return thread::sleep(Duration::from_secs(60));
    }
    Engine::Postgres.install().unwrap();
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", "servers::a_killed_process_leaves_no_server_behind", "--nocapture"])
        .env(VICTIM, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(victim.stderr.take().unwrap()).lines().next();
    victim.kill().unwrap();
    victim.wait().unwrap();

    let line = line.unwrap().unwrap();
    let (port, data) = line.split_once(' ').unwrap();
    let killed = Instant::now();
    while Path::new(data).exists() {
        assert!(killed.elapsed() < Duration::from_secs(30), "{data} is still there");
        thread::sleep(Duration::from_millis(20));
    }
    assert!(TcpStream::connect(format!("127.0.0.1:{port}")).is_err());
}

#[test]
fn the_flights_are_complete() {
    assert_eq!(fs::read_to_string(datasets::flights_csv()).unwrap().lines().count(), 1 + 336_776);
}
