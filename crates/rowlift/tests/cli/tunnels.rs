//! SSH tunnels through a real sshd, and the cap on connections.

use std::process::Command;

use rowlift_testkit::{Database, Engine, SshServer};

use crate::harness::{Desk, Ran, numbered_rows, stalled_load};
use crate::live_harness::Flow;

fn with_options(database: &Database, options: &str, table: &str) -> String {
    format!("{}{}{options}#{table}", database.url(), if database.url().contains('?') { '&' } else { '?' })
}

fn through(server: &SshServer, database: &Database) -> String {
    with_options(database, &format!("ssh={}&ssh_config={}", SshServer::HOST, server.client_config().display()), "t")
}

fn children_of(process: u32) -> Vec<String> {
    let listed = Command::new("pgrep").args(["-P", &process.to_string()]).output().unwrap().stdout;
    String::from_utf8(listed).unwrap().lines().map(String::from).collect()
}

#[test]
fn every_server_is_reached_through_the_users_own_ssh_config() {
    let (desk, server) = (Desk::new(), SshServer::start());
    desk.put("a.csv", numbered_rows(0..30_000));
    for database in [Engine::Postgres, Engine::MariaDb, Engine::Hana].map(Database::new) {
        let logins = server.log().matches("Accepted publickey").count();
        desk.copy(&["a.csv", &through(&server, &database)]).succeeds();
        assert_eq!(desk.summary(&[&through(&server, &database), "out.csv", "--mode", "replace"])["read"], 30_000);
        assert!(server.log().matches("Accepted publickey").count() >= logins + 2);
    }
}

#[test]
fn an_unknown_host_key_is_refused_in_sshs_own_words() {
    let (desk, server, database) = (Desk::new(), SshServer::start(), Database::new(Engine::Postgres));
    std::fs::write(server.client_config().with_file_name("known_hosts"), "").unwrap();
    let message = desk
        .put("a.csv", "id\n1\n")
        .copy(&["a.csv", &through(&server, &database)])
        .fails_with(&["SSH tunnel", "host key"]);
    assert!(!message.contains(database.password()) && database.tables().is_empty());
}

#[test]
fn a_tunnel_ends_with_its_process_and_a_dropped_one_changes_nothing() {
    let (desk, mut server, database) = (Desk::new(), SshServer::start(), Database::new(Engine::Hana));
    database.execute("create table t (id int, note nvarchar(100)); insert into t values (1, 'old')");
    let arguments = [&through(&server, &database), "--mode", "replace"];

    let mut child = stalled_load(&desk, &arguments);
    let tunnels = children_of(child.id());
    child.kill().and_then(|()| child.wait()).unwrap();
    let is_running = |process: &String| {
        std::fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    assert!(
        !tunnels.is_empty()
            && (0..600).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(50));
                !tunnels.iter().any(is_running)
            })
    );

    let child = stalled_load(&desk, &arguments);
    server.stop();
    assert!(Command::new("kill").args(children_of(child.id())).status().unwrap().success());
    assert!(!Ran::of(child).fails_with(&["SSH tunnel", "refused"]).contains(database.password()));
    assert_eq!(database.lines("select * from t"), ["1|old"]);
}

#[test]
fn max_connections_covers_both_sides_of_a_run() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    // The server itself refuses a third connection.
    database.execute(&format!(
        "create role two login password 'x' connection limit 2; alter database {} owner to two",
        database.name()
    ));
    let table = |cap: u8, name: &str| format!("{}?max_connections={cap}#{name}", database.url_as("two", "x"));
    desk.put("a.csv", numbered_rows(0..200_000)).copy(&["a.csv", &table(2, "a"), "--jobs", "4"]).succeeds();
    while database.value("select count(*) from pg_stat_activity where usename = 'two'") != "0" {}
    assert_eq!(desk.summary(&[&table(2, "a"), &table(2, "b"), "--jobs", "4"])["inserted"], 200_000);
    desk.copy(&[&table(1, "a"), &table(1, "c")]).fails_with(&["2 places", "max_connections is 1"]);
}

#[test]
fn a_log_is_followed_through_a_tunnel_that_breaks() {
    let (desk, server) = (Desk::new(), SshServer::start());
    let (source, target) = (Database::followable(Engine::Postgres), Database::new(Engine::Sqlite));
    source.execute("create table t (id int primary key); insert into t values (1)");
    let mut following = Flow::new(&desk, &[&through(&server, &source), &target.table("t")]).follow();
    following.until_rows(&target, "select count(*) from t", ["1"]);
    // Once a change has come by the log, no more tunnels open or close.
    source.execute("insert into t values (2)");
    following.until_rows(&target, "select count(*) from t", ["2"]);
    assert!(Command::new("kill").args(children_of(following.id())).status().unwrap().success());
    source.execute("insert into t values (3)");
    following.until_rows(&target, "select count(*) from t", ["3"]);
}
