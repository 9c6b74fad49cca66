//! `rowlift connection`, and the places that a password can come from.

use std::os::unix::fs::PermissionsExt;

use rowlift_testkit::{Database, Engine, USER};

use crate::harness::Desk;

fn without_password(database: &Database) -> String {
    database.url().replace(&format!(":{}", database.password()), "")
}

#[test]
fn a_saved_connection_and_its_queries_work_from_any_folder() {
    let (desk, database) = (Desk::new(), Database::new(Engine::MariaDb));
    database.execute("create table t (id int, note text); insert into t values (1, 'it''s'), (2, '?'), (3, 'it''s')");
    let add = format!(
        "rowlift connection add shop '{}' --query 'some=select id from t where note = ? order by id limit ?'",
        database.url()
    );
    let said = desk
        .shell(&format!(
            "{add}; rowlift connection add local my.db; rowlift connection list; rowlift connection test shop"
        ))
        .succeeds();
    assert!(said.contains("MariaDB 1") && said.contains("some") && !said.contains(database.password()), "{said}");
    assert_eq!(desk.path(".home/connections.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    desk.shell(r#"mkdir sub; cd sub; rowlift copy shop --query some --param "it's" --param 1 local#t"#).succeeds();
    assert_eq!(desk.look(&["my.db#t"])[1..], ["1"]);

    desk.copy(&["shop", "-", "--query", "soem"]).fails_with(&["no saved query called soem", "some"]);
    desk.copy(&["shop", "-", "--query", "some", "--param", "1"]).fails_with(&["2 ?", "1 values"]);
    desk.copy(&["shpo#t", "-"]).fails_with(&["no connection called shpo", "local, shop"]);
    desk.shell("rowlift connection remove shop --query some && rowlift connection remove local").succeeds();
    assert_eq!(desk.shell("rowlift connection list --json").succeeds().matches("[]").count(), 1);
    desk.shell("rowlift connection remove local").fails_with(&["no saved connection"]);
}

#[test]
fn a_password_comes_from_a_command_a_variable_a_file_or_a_prompt() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    let (url, password) = (without_password(&database), database.password());
    desk.put("secret", format!("{password}\nmore\n"))
        .put("pass", format!("# note\nother:*:*:*:no\n127.0.0.1:*:*:{USER}:{password}\n"));
    desk.shell(&format!("rowlift connection test {url}")).fails_with(&["check the user and password"]);
    for line in [
        format!("rowlift connection add a {url} --password-command 'cat secret' && rowlift connection test a"),
        format!("rowlift connection add b {url} -o 'password=${{SHOP}}' && SHOP={password} rowlift connection test b"),
        format!("chmod 600 pass && PGPASSFILE=pass rowlift connection test {url}"),
        format!("(sleep 2; head -1 secret) | script -qec 'rowlift connection test {url}' /dev/null | tail -n 1"),
    ] {
        let said = desk.shell(&line).succeeds();
        assert!(said.contains("PostgreSQL 1") && !said.contains(password), "{line}: {said}");
    }
    assert!(!desk.text(".home/connections.yaml").contains(password));
    desk.shell("rowlift connection test b").fails_with(&["SHOP is not set"]);
    desk.shell("rm secret; rowlift connection test a").fails_with(&["password_command", "exit status"]);
}

#[test]
fn a_broken_or_later_file_is_explained_without_its_contents() {
    let desk = Desk::new();
    desk.put(".home/connections.yaml", "connections:\n  shop:\n    password: [hunter2\n");
    assert!(!desk.shell("rowlift connection list").fails_with(&["connections.yaml, line"]).contains("hunter2"));
    desk.put(".home/connections.yaml", "version: 2\n")
        .shell("rowlift connection add a a.db")
        .fails_with(&["later version"]);
    assert!(
        !desk
            .shell("rm .home/*; rowlift connection add postgres://ann:hunter2@db/x a.db")
            .fails_with(&["name"])
            .contains("hunter2")
    );
}

#[test]
fn yertls_connections_and_queries_are_imported() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    database.execute("create role yertl login password '007'");
    desk.put("ysql.yml", format!(
        "---\nshop:\n  driver: Pg\n  database: {}\n  host: 127.0.0.1\n  port: {}\n  user: yertl\n  password: 007\n  query:\n    who: SELECT current_user AS who\n\
         local:\n  driver: SQLite\n  database: my.db\n  user: ~\nwarehouse:\n  driver: ODBC\n  DSN: WH\n  password: hunter2\nold:\n  driver: Sybase\n",
        database.name(),
        database.port()
    ));
    let said = desk.shell("rowlift connection import ysql.yml && rowlift connection list").succeeds();
    assert!(
        ["Left out old", "odbc:DSN=WH", "my.db"].iter().all(|part| said.contains(part)) && !said.contains("hunter2"),
        "{said}"
    );
    assert_eq!(desk.copy(&["shop", "-", "--query", "who"]).succeeds(), "{\"who\":\"yertl\"}\n");
}
