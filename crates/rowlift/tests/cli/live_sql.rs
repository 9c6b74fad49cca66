//! `--follow` through SQL and scripts, against PostgreSQL's own answers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use rowlift_testkit::{Database, Engine, Server, Settings};

use crate::harness::Desk;
use crate::kept_log::random_row;
use crate::kept_queries::{AGGREGATES, COMPOSITIONS, JOINS, ROW_WISE, SUBQUERIES, WINDOWS};
use crate::live_harness::{Flow, counts};

const TABLES: &str = "create table t (id bigint primary key, a int, b bigint, s text collate \"C\", x float8);
    create table u (id bigint primary key, a int, c bigint);
    create table v (a int, c bigint); alter table v replica identity full";

/// Some transactions of random changes to the three tables.
fn churn(database: &Database, transactions: usize, rng: &mut Rng) {
    let statement = |rng: &mut Rng| {
        let table = rng.usize(0..3);
        let cells =
            random_row(table, 30, rng).into_iter().map(|cell| cell.map_or("NULL".into(), |cell| format!("'{cell}'")));
        let (name, cells, id): (_, Vec<String>, _) = (["t", "u", "v"][table], cells.collect(), rng.u8(0..30));
        let (first, a) = (&cells[0], &cells[usize::from(table < 2)]);
        match (rng.u8(0..100), table) {
            (0, _) => format!("truncate {name}"),
            (1..=15, 2) => format!("delete from v where c = {}", cells[1]),
            (1..=15, _) => format!("delete from {name} where id = {first}"),
            (16..=30, 2) => format!("update v set c = {} where a = {a} and c < 2", cells[1]),
            (16..=30, _) => format!("update {name} set a = {a} where id % 7 = {first}"),
            (31..=45, 0 | 1) => {
                format!(
                    "update {name} set id = {first} where id = {id} and not exists (select from {name} where id = {first})"
                )
            }
            _ => format!("insert into {name} values ({}) on conflict do nothing", cells.join(", ")),
        }
    };
    let transaction =
        |_| format!("begin; {}; commit;", (0..rng.u8(1..6)).map(|_| statement(rng)).collect::<Vec<_>>().join("; "));
    database.execute(&(0..transactions).map(transaction).collect::<String>());
}

fn flow_of<'d>(desk: &'d Desk, source: &Database, target: &Database, sql: &str) -> Flow<'d> {
    let with = |name: &str| format!("--with={name}={}", source.table(name));
    Flow::new(desk, &[&source.table("t"), &target.table("result"), &with("u"), &with("v"), "--sql", sql])
}

/// A target's key cannot hold NULL, so a result that has no other key gets its rows numbered.
fn with_key(database: &Database, key: &str, sql: &str) -> String {
    if key == "id" {
        return sql.into();
    }
    database.execute(&format!("create view described as {sql}"));
    let columns = database.lines(
        "select column_name from information_schema.columns where table_name = 'described' order by ordinal_position",
    );
    format!("select row_number() over (order by {}) as number, * from ({sql}) q", columns.join(", "))
}

/// Every sixth of the queries is run, or all with `ROWLIFT_SEEDS` set.
#[test]
fn a_result_that_is_killed_again_and_again_ends_equal_to_the_servers_answer() {
    const FAILPOINTS: [&str; 4] = ["before-state-commit", "after-state-commit", "before-commit", "after-commit"];
    let all = [COMPOSITIONS, JOINS, SUBQUERIES, AGGREGATES, WINDOWS, ROW_WISE].concat();
    let step = if std::env::var_os("ROWLIFT_SEEDS").is_some() { 1 } else { 6 };
    for (turn, (key, sql)) in all.into_iter().step_by(step).enumerate() {
        let (desk, database, mut rng) =
            (Desk::new(), Database::followable(Engine::Postgres), Rng::with_seed(turn as u64));
        database.execute(TABLES);
        churn(&database, 30, &mut rng);
        let sql = with_key(&database, key, sql);
        println!("{sql}");
        let flow = flow_of(&desk, &database, &database, &sql).with(&["--memory", ["16MB", "256MB"][turn % 2]]);
        flow.catch_up();
        churn(&database, 10, &mut rng);
        assert!(flow.die_at(FAILPOINTS[turn % 4]));
        let (following, end) = (flow.follow(), rng.u8(3..20));
        for _ in 0..end {
            churn(&database, 2, &mut rng);
            std::thread::sleep(Duration::from_millis(30));
        }
        drop(following);
        churn(&database, 5, &mut rng);
        flow.catch_up();
        let differences = format!("(({sql}) except all table result) union all (table result except all ({sql}))");
        assert_eq!(database.lines(&differences), [""; 0]);
    }
}

const BY_REGION: &str = "select c.region, sum(o.amount) as total, count(*) as orders from orders o join customers c on c.id = o.customer group by c.region";

fn shop<'d>(desk: &'d Desk, source: &Database, target: &Database) -> Flow<'d> {
    source.execute(
        "create table customers (id int primary key, region text);
         create table orders (id int primary key, customer int, amount numeric(12, 2));
         insert into customers select i, 'region ' || i % 3 from generate_series(1, 9) i;
         insert into orders select i, 1 + i % 9, 0 from generate_series(1, 90) i",
    );
    let with = format!("customers={}", source.table("customers"));
    Flow::new(desk, &[&source.table("orders"), &target.table("sums"), "--with", &with, "--sql", BY_REGION])
}

/// Moves money between orders, and customers between regions.
fn trade(source: &Database, rng: &mut Rng) {
    let (from, to, amount, customer, region) =
        (rng.u8(1..=90), rng.u8(1..=90), rng.u16(..), rng.u8(1..=9), rng.u8(0..5));
    source.execute(&format!(
        "begin; update orders set amount = amount - {amount}.25 where id = {from};
         update customers set region = 'region {region}' where id = {customer};
         update orders set amount = amount + {amount}.25 where id = {to}; commit"
    ));
}

#[test]
fn a_sum_over_a_join_never_shows_half_a_transaction() {
    let (desk, source, target) = (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres));
    let (flow, is_done) = (shop(&desk, &source, &target), AtomicBool::new(false));
    let totals = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut rng = Rng::with_seed(1);
            for _ in (0..3000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                trade(&source, &mut rng);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        assert!(flow.die_at("after-snapshot") && flow.die_at("after-publish"));
        let mut totals = Vec::new();
        for looks in [4, 25, 12, 18] {
            let _following = flow.follow();
            for _ in 0..looks {
                std::thread::sleep(Duration::from_millis(40));
                totals.push(target.lines("select sum(total), sum(orders) from sums"));
            }
        }
        is_done.store(true, Ordering::Relaxed);
        totals
    });
    assert!(totals.iter().all(|total| total == &["0.00|90"]), "{totals:?}");
    flow.catch_up();
    assert_eq!(target.lines("table sums order by 1"), source.lines(&format!("{BY_REGION} order by 1")));
}

#[test]
fn a_join_outlasts_a_restart_of_either_server_and_the_loss_of_its_state() {
    let settings = Settings { logs_changes: true, durable: true, ..Settings::default() };
    let mut servers = [(); 2].map(|()| Server::start(Engine::Postgres, settings.clone()));
    let (desk, [source, target], mut rng) = (Desk::new(), servers.each_ref().map(Server::database), Rng::with_seed(2));
    let (flow, answer) = (shop(&desk, &source, &target), || source.lines(&format!("{BY_REGION} order by 1")));
    let mut following = flow.follow();
    following.until_rows(&target, "table sums order by 1", answer());
    for server in &mut servers {
        (0..10).for_each(|_| trade(&source, &mut rng));
        server.restart();
        (0..10).for_each(|_| trade(&source, &mut rng));
        following.until_rows(&target, "table sums order by 1", answer());
    }
    assert!(!following.stop().contains("loading the rows again"));

    desk.shell("rm -r $(find .home -name 'kept1-*')").succeeds();
    trade(&source, &mut rng);
    assert!(flow.try_catch_up().stderr.contains("missing or damaged; loading the rows again"));
    assert_eq!(target.lines("table sums order by 1"), answer());
}

#[test]
fn sql_that_cannot_be_kept_live_leaves_nothing_behind() {
    let (desk, database) = (Desk::new(), Database::followable(Engine::Postgres));
    database.execute(TABLES);
    flow_of(&desk, &database, &database, "select a, max(now()) from t group by a")
        .try_catch_up()
        .fails_with(&["now() cannot be kept live"]);
    let filtered = Flow::new(&desk, &[&database.table("u"), &database.table("result"), "--where", "random() < 0.5"]);
    filtered.try_catch_up().fails_with(&["--where", "random() cannot be kept live"]);
    let dry = flow_of(&desk, &database, &database, "select t.a, count(*) from t, u group by t.a")
        .with(&["--dry-run"])
        .try_catch_up();
    assert!(
        dry.stderr.contains("a join with no equality (warning") && dry.stderr.contains("groups by t.a"),
        "{}",
        dry.stderr
    );
    let slots = "select count(*) from pg_replication_slots where database = current_database()";
    assert_eq!([database.value(slots), database.value("select to_regclass('result') is null")], ["0", "t"]);
}

#[test]
fn a_condition_passes_every_type_and_an_untouched_large_value() {
    let (desk, source, target) = (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres));
    source.execute(
        "create table t (id int primary key, n int, big text, list int[], price numeric(6, 2), free numeric, span interval, doc jsonb);
         alter table t alter big set storage external;
         insert into t select i, i, repeat('x', 50000), '{1,NULL}', 'NaN', 1.50, '1 month', '[1]' from generate_series(0, 1) i",
    );
    let flow = Flow::of_table(&desk, &source, &target, &["--where", "n > 0"]);
    flow.catch_up();
    source.execute("update t set n = 1 - n; update t set id = 5, free = 1e-30 where id = 0");
    assert_eq!(counts(&flow.catch_up()), [1, 0, 1]);
    assert_eq!(target.lines("table t"), source.lines("select * from t where n > 0"));
    source.execute("alter table t add d date; update t set d = '2030-01-02'");
    flow.catch_up();
    assert_eq!(target.lines("table t"), source.lines("select * from t where n > 0"));
}

#[test]
fn jq_may_split_rows_and_give_a_column_late() {
    let (desk, source, target) = (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres));
    source.execute("create table t (id int primary key, tags text, day date); insert into t values (1, 'a b', '2030-01-02'), (2, 'c', null)");
    let program = r#"{id, day, tag: (.tags | split(" ")[])} | if .tag == "late" then .extra = 7 else . end"#;
    let flow = Flow::of_table(&desk, &source, &target, &["--jq", program, "--key", "id,tag"]);
    flow.catch_up();
    source.execute("update t set tags = 'b d' where id = 1; update t set day = '2031-01-01' where id = 2");
    assert_eq!(counts(&flow.catch_up()), [1, 1, 1]);
    assert_eq!(target.lines("table t order by tag"), ["1|2030-01-02|b", "2|2031-01-01|c", "1|2030-01-02|d"]);
    source.execute("update t set tags = 'late' where id = 1");
    flow.catch_up();
    source.execute("delete from t where id = 2");
    assert_eq!(counts(&flow.catch_up()), [0, 0, 1]);
    assert_eq!(target.lines("table t"), ["1|2030-01-02|late|7"]);
}

#[test]
fn a_plug_in_need_not_give_the_same_values_twice() {
    let (desk, source, target) = (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres));
    source.execute("create table t (id int primary key, n int); insert into t values (1, 1), (2, 2), (3, 3)");
    let flow = Flow::of_table(&desk, &source, &target, &["--exec", r#"sed "s/}$/,\"process\":$$}/""#, "--key", "id"]);
    flow.catch_up();
    source.execute("update t set n = 5 where id = 1; delete from t where id = 2");
    assert_eq!(counts(&flow.catch_up()), [0, 1, 1]);
    assert_eq!(
        target.lines("select id, n, count(*) over (partition by process) from t order by id"),
        ["1|5|1", "3|3|1"]
    );
}

#[test]
fn a_polled_file_keeps_its_types_until_a_value_outgrows_them() {
    let (desk, source, target) = (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres));
    source.execute("create table t (id int primary key, code text); insert into t values (1, 'a'), (2, 'b')");
    desk.put("rates.csv", "code,rate\na,1.5\nb,2\n");
    let sql = "select id, rate * 2 as doubled from t join rates using (code)";
    let flow = Flow::of_table(&desk, &source, &target, &["--with", "rates=rates.csv", "--sql", sql, "--key", "id"]);
    flow.catch_up();
    desk.put("rates.csv", "code,rate\na,3\nb,2\n");
    let ran = flow.try_catch_up();
    assert!(!ran.stderr.contains("loading the rows again"), "{}", ran.stderr);
    assert_eq!(target.lines("select id, doubled::float8 from t order by id"), ["1|6", "2|4"]);
    desk.put("rates.csv", "code,rate\na,0.25\n");
    flow.catch_up();
    assert_eq!(target.lines("select id, doubled::float8 from t"), ["1|0.5"]);
}
