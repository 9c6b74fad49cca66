//! `#*`: tables with their keys, indexes, defaults and counters.

use rowlift_testkit::{Database, Engine};

use crate::harness::Desk;

fn shop(engine: Engine) -> Database {
    let id = match engine {
        Engine::Sqlite => "integer primary key autoincrement",
        Engine::Postgres => "serial primary key",
        Engine::MariaDb | Engine::MySql => "int auto_increment primary key",
    };
    let database = Database::new(engine);
    database.execute(&format!(
        "create table staff (id {id}, boss int, mail varchar(40) not null unique, role varchar(9) default 'it''s', pay decimal(8,2) default -1.5,
                             since timestamp default current_timestamp, foreign key (boss) references staff (id));
         create table orders (staff int not null, n int not null check (n > 0), primary key (staff, n), foreign key (staff) references staff (id) on delete cascade);
         create table log (line text); create index by_role on staff (role, pay desc); create view bosses as select * from staff;
         insert into staff (mail) values ('a'), ('b'), ('c'); update staff set boss = 2 where id = 1; delete from staff where id = 3;
         insert into orders values (1, 1), (2, 1)"
    ));
    database
}

#[test]
fn a_database_goes_whole_from_each_engine_to_each() {
    let desk = Desk::new();
    for source in Engine::ALL.map(shop) {
        for target in Engine::ALL.map(Database::new) {
            let pair = format!("{} to {}", source.engine(), target.engine());
            let whole = [&source.table("*"), &target.table("*"), "--exclude", "lo*"];
            let left_out = desk.summary(&whole)["left_out"].to_string();
            assert!(left_out.contains("view bosses") && left_out.contains("orders: check"), "{pair}: {left_out}");
            assert_eq!(target.tables(), ["orders", "staff"], "{pair}");

            let enforcing = if target.engine() == Engine::Sqlite { "pragma foreign_keys = on;" } else { "" };
            target.execute("insert into staff (mail) values ('d')");
            assert_eq!(
                target.lines("select id, role from staff where mail = 'd' and pay = -1.5 and since is not null"),
                ["4|it's"],
                "{pair}"
            );
            for broken in [
                "staff (mail) values ('a')",
                "staff (mail) values (null)",
                "orders values (1, 1)",
                "orders values (9, 1)",
            ] {
                assert!(target.try_execute(&format!("{enforcing} insert into {broken}")).is_err(), "{pair}: {broken}");
            }
            target.execute(if matches!(target.engine(), Engine::MariaDb | Engine::MySql) {
                "drop index by_role on staff"
            } else {
                "drop index by_role"
            });

            // The second time every table exists, and one refers to itself.
            target.execute("insert into orders values (4, 1); update staff set boss = 4, role = 'x' where id = 2");
            desk.copy(&[&whole[..], &["--mode", "replace"]].concat()).succeeds();
            for sql in ["select id, boss, mail, role from staff order by id", "select * from orders order by staff"] {
                assert_eq!(target.lines(sql), source.lines(sql), "{pair}");
            }
        }
    }
}

#[test]
fn one_bad_table_keeps_all_of_them_out() {
    let source = shop(Engine::Sqlite);
    source.execute("pragma foreign_keys = off; insert into orders values (77, 1)");
    for target in Engine::SERVERS.map(Database::new) {
        let desk = Desk::new();
        desk.copy(&[&source.url(), &target.url()]).fails_with(&["orders", "77", "--no-indexes"]);
        assert!(target.tables().is_empty());
        desk.copy(&[&source.url(), &target.url(), "--no-indexes"]).succeeds();
        target.execute("insert into orders values (1, 1); drop table log; delete from staff");
        // New and existing tables mix.
        desk.copy(&[&source.url(), &target.url(), "--mode", "append"]).succeeds();
        assert_eq!((target.tables().len(), target.value("select count(*) from orders").as_str()), (3, "7"));
    }
}

#[test]
fn partitions_and_heirs_are_copied_once() {
    let (source, target) = (Database::new(Engine::Postgres), Database::new(Engine::Sqlite));
    source.execute(
        "create table p (n int) partition by range (n); create table p1 partition of p for values from (0) to (100000);
         create table p2 partition of p default; insert into p select generate_series(1, 250000);
         create table parent (n int); create table heir () inherits (parent); insert into parent values (1); insert into heir values (2)",
    );
    Desk::new().copy(&[&source.url(), &target.url(), "--jobs", "3"]).succeeds();
    assert_eq!(target.tables(), ["heir", "p", "parent"]);
    assert_eq!(
        target.lines("select count(*), count(distinct n), (select count(*) from parent) from p"),
        ["250000|250000|1"]
    );
}

#[test]
fn a_parallel_read_sees_one_moment_while_rows_move() {
    for engine in Engine::SERVERS {
        let (desk, database) = (Desk::new(), Database::new(engine));
        database.execute("create table t (id int primary key, note text, n int default 0)");
        desk.put("a.csv", crate::harness::numbered_rows(0..80_000)).copy(&["a.csv", &database.table("t")]).succeeds();
        database.execute(if engine == Engine::Postgres { "analyze t" } else { "analyze table t" });
        let (mut child, mut writer) =
            (desk.start(&["copy", &database.table("t"), "out.db", "--jobs", "3"]), database.session());
        while child.try_wait().unwrap().is_none() {
            writer.execute("update t set n = n + case id when 0 then 1 else -1 end where id in (0, 79999)");
        }
        crate::harness::Ran::of(child).succeeds();
        assert_eq!(desk.look(&["out.db", "--query", "select count(*), sum(n) from t"])[1], "80000|0");
    }
}

#[test]
fn an_application_schema_stays_usable() {
    let (desk, source) = (Desk::new(), Database::new(Engine::MySql));
    source.execute(
        "create table users (id bigint unsigned auto_increment primary key, mail varchar(50) unique);
         insert into users values (9, 'Ann@x'), (10, 'bob@x'); create table wide (n bigint unsigned); insert into wide values (18000000000000000001);
         create table notes (mail varchar(50), foreign key (mail) references users (mail))",
    );
    let [sqlite, mariadb, postgres] = [Engine::Sqlite, Engine::MariaDb, Engine::Postgres].map(Database::new);
    assert!(
        desk.summary(&[&source.table("users"), &sqlite.url()])["left_out"]
            .to_string()
            .contains("case-blind comparison of mail")
    );
    desk.copy(&[&source.table("wide"), &sqlite.url()]).succeeds();
    assert_eq!(sqlite.value("select n from wide"), "18000000000000000001");
    for target in [&mariadb, &postgres] {
        desk.copy(&[&source.url(), &target.url()]).succeeds();
    }
    for target in [&sqlite, &mariadb, &postgres] {
        assert_eq!(target.value("insert into users (mail) values ('new'); select max(id) from users"), "11");
    }
    assert_eq!(mariadb.value("select id from users where mail = 'ann@x'"), "9");
    source.execute("insert into notes values ('ANN@X')");
    desk.copy(&[&source.url(), "orphans.db"]).fails_with(&["ANN@X", "--no-indexes"]);

    postgres
        .execute("create schema app; create table app.t (id uuid default gen_random_uuid(), tags text[] default '{}')");
    assert!(desk.copy(&[&postgres.table("app.t"), &postgres.table("app.u")]).stderr.contains("#app.u"));
    assert_eq!(postgres.lines("insert into app.u default values returning id is not null, tags"), ["t|{}"]);
}
