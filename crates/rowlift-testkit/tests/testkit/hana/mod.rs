//! The HANA stand-in, through other people's clients.

mod node;
mod protocol;
mod sessions;
mod sql;

use hdbconnect::Connection;
use rowlift_testkit::hana::{Options, StandIn};
use rowlift_testkit::{Database, Engine, Row};

fn options() -> Options {
    Options::new("tester", "secret")
}

fn url(port: u16) -> String {
    format!("hdbsql://tester:secret@127.0.0.1:{port}")
}

fn start(options: Options) -> (StandIn, Connection) {
    let server = StandIn::start(&options).unwrap();
    let connection = Connection::new(url(server.port())).unwrap();
    (server, connection)
}

#[track_caller]
fn number(connection: &Connection, sql: &str) -> i64 {
    connection.query(sql).unwrap().try_into().unwrap()
}

fn database(setup: &str) -> Database {
    let database = Database::new(Engine::Hana);
    database.execute(setup);
    database
}

#[track_caller]
fn assert_refused(outcome: Result<(), String>, code: i32) {
    let error = outcome.unwrap_err();
    assert!(error.starts_with(&format!("error {code}:")), "{error}");
}

/// Runs a script in one session. A line may end in `=> rows`, with `;` between rows, or in `=> error CODE`.
#[track_caller]
fn check(script: &str) {
    let database = Database::new(Engine::Hana);
    let mut session = database.session();
    let mut failures = Vec::new();
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (sql, expected) = line.split_once(" => ").unwrap_or((line, ""));
        let spell = |row: &Row| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|");
        let found = session
            .try_query(sql)
            .map_or_else(|error| error, |rows| rows.iter().map(spell).collect::<Vec<_>>().join("; "));
        if found != expected && !(expected.starts_with("error") && found.starts_with(&format!("{expected}:"))) {
            failures.push(format!("{line}\n    gave {found}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
