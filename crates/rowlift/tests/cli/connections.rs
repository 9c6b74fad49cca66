//! Logging in, and what happens when that fails.

use std::os::unix::fs::PermissionsExt;

use rowlift_testkit::{Database, Engine, Server, Settings, USER};

use crate::harness::{Desk, Ran, stalled_load};

#[test]
fn a_wrong_password_or_port_is_explained_and_no_secret_is_shown() {
    let desk = Desk::new();
    desk.put("a.csv", "id\n1\n");
    for database in Engine::SERVERS.map(Database::new) {
        let message =
            desk.copy(&["a.csv", &database.url_as(USER, "hunter2")]).fails_with(&["check the user and password"]);
        assert!(!message.contains("hunter2"));
        // Nothing listens on a port that this test has just given back.
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let elsewhere = database.url().replace(&format!(":{}/", database.port()), &format!(":{closed}/"));
        let message = desk.copy(&["a.csv", &elsewhere]).fails_with(&["refused", "check the host and port"]);
        assert!(!message.contains(database.password()));
        desk.copy(&["a.csv", &(database.url() + "?tsl=off")]).fails_with(&["tsl", "tls"]);
        assert!(!desk.summary(&["a.csv", &database.url()]).to_string().contains(database.password()));
    }
}

#[test]
fn a_name_stands_for_the_url_in_its_variable() {
    let (desk, database) = (Desk::new(), Database::new(Engine::MySql));
    // A first login takes MySQL's long way, with the server's public key.
    database.execute(&format!("create user fresh identified by 'p@ss/#'; grant all on {}.* to fresh", database.name()));
    desk.put("a.csv", "id\n1\n").copy(&["a.csv", "my-shop#t"]).fails_with(&["ROWLIFT_CONN_MY_SHOP"]);
    let url = database.url_as("fresh", "p%40ss%2F%23");
    assert!(
        desk.shell(&format!(
            "export ROWLIFT_CONN_MY_SHOP='{url}'; rowlift copy a.csv my-shop#t && rowlift inspect my-shop"
        ))
        .succeeds()
        .contains("t     table")
    );
}

#[test]
fn tls_verifies_the_certificate_unless_told_not_to() {
    let desk = Desk::new();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    desk.put("a.csv", "id\n1\n").put("cert.pem", issued.cert.pem()).put("key.pem", issued.signing_key.serialize_pem());
    // The servers may run as another user, and PostgreSQL wants a key that only it can read.
    std::fs::set_permissions(desk.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let (cert, key) = (desk.path("cert.pem").display().to_string(), desk.path("key.pem").display().to_string());
    let mariadb = Server::start(
        Engine::MariaDb,
        Settings { extra: vec![format!("--ssl-cert={cert}"), format!("--ssl-key={key}")], ..Settings::default() },
    );
    let postgres = Server::start(Engine::Postgres, Settings { logs_changes: true, ..Settings::default() });
    let databases = [mariadb.database(), postgres.database()];
    desk.copy(&["a.csv", &(databases[1].url() + "?tls=verify")]).fails_with(&["TLS"]);
    databases[1].execute(&format!(
        "copy (select) to program 'cp {cert} server.crt; cp {key} server.key; chmod 600 server.key'"
    ));
    databases[1].execute("alter system set ssl = on");
    databases[1].execute("select pg_reload_conf(), pg_sleep(0.5)");
    for database in &databases {
        let append =
            |options: &str| desk.copy(&["a.csv", &format!("{}?{options}#t", database.url()), "--mode", "append"]);
        append("tls=verify").fails_with(&["certificate", "ca=FILE"]);
        append("ca=cert.pem").succeeds();
        append("tls=insecure").succeeds();
        assert_eq!(database.value("select count(*) from t"), "2");
    }
    // The log has a connection of another kind.
    databases[1].execute("create table u (id int primary key)");
    for changes in 0..2 {
        let flow = [&format!("{}?ca=cert.pem#u", databases[1].url()), "copy.db", "--catch-up"];
        assert_eq!(desk.summary(&flow)["inserted"], changes);
        databases[1].execute(&format!("insert into u values ({changes})"));
    }
}

#[test]
fn a_dropped_connection_is_retried_without_duplicates() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    database.execute("create table t (id int, note text)");
    let child = stalled_load(&desk, &[&database.table("t"), "--mode", "append"]);
    let ended = "select count(pg_terminate_backend(pid)) from pg_stat_activity where application_name = 'rowlift' and datname = current_database()";
    assert_eq!(database.value(ended), "1");
    let ran = Ran::of(child);
    assert!(ran.stderr.contains("starting again"), "{}", ran.stderr);
    ran.succeeds();
    assert_eq!(database.lines("select count(*), count(distinct id) from t"), ["150000|150000"]);
}
