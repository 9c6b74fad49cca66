//! `--sql` and its shorthands.

use fastrand::Rng;
use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, numbered_rows};

const SHOP: &str =
    "Id,Price,day,zip,note\n1,7.50,31.01.2024,00417,NA\n2,NA,01.02.2024,52000,\"\"\n3,12.00,02.02.2024,10115,x\n";

#[track_caller]
fn csv(desk: &Desk, source: &str, flags: &[&str]) -> String {
    desk.copy(&[&[source, "-", "--to", "csv"], flags].concat()).succeeds()
}

#[test]
fn cells_that_pass_through_keep_their_spelling() {
    let desk = Desk::new();
    desk.put("shop.csv", SHOP);
    let both = "Id,Price,day,zip,note\n1,7.50,31.01.2024,00417,NA\n3,12.00,02.02.2024,10115,x\n";
    assert_eq!(csv(&desk, "shop.csv", &["--where", "price > 7 and day >= '2024-01-31'"]), both);
    assert_eq!(csv(&desk, "shop.csv", &["--sql", "select * from SHOP where \"Price\" is not null;"]), both);
    assert_eq!(
        csv(&desk, "shop.csv", &["--where", "id = 3", "--select", "price,z*", "--rename", "zip=code"]),
        "Price,code\n12.00,10115\n"
    );
    assert_eq!(
        csv(&desk, "shop.csv", &["--select", "price, id * 2 as Twice, id + 1", "--where", "zip = '00417'"]),
        "Price,Twice,id + 1\n7.50,2,2\n"
    );
    assert_eq!(csv(&desk, "shop.csv", &["--drop", "price,day,zip", "--where", "1 = 2"]), "Id,note\n");
    assert_eq!(
        desk.copy(&["shop.csv", "-", "--where", "price < 8", "--select", "price"]).succeeds(),
        "{\"Price\":7.50}\n"
    );
    let summary = desk.summary(&["shop.csv", "out.db", "--where", "id > 1"]);
    assert_eq!([&summary["read"], &summary["inserted"]], [3, 2]);
}

#[test]
fn mistakes_are_shown_where_they_are() {
    let desk = Desk::new();
    desk.put("shop.csv", SHOP).put("q.sql", "select id,\n  prize\nfrom src order by 1");
    for (flags, words) in [
        (&["--sql", "@q.sql"][..], &["line 2, column 3", "no column prize", "did you mean price"][..]),
        (&["--sql", "select id frm src"], &["line 1, column 15", "expected"]),
        (&["--sql", "select * from shops"], &["no table shops", "src", "--with"]),
        (&["--sql", "select lenght(zip) from src"], &["lenght", "length"]),
        (&["--sql", "delete from src"], &["one SELECT"]),
        (&["--sql", "select id from src except all select 1"], &["EXCEPT ALL"]),
        (&["--where", "zpi = '1'"], &["--where, line 1, column 1", "did you mean zip"]),
        (&["--select", "id,nte"], &["--select", "did you mean note"]),
        (&["--rename", "id=zip"], &["two columns"]),
        (&["--select", "6 / (id - 2)"], &["shop.csv, line 3", "zero"]),
        (&["--select", "id * 9223372036854775807"], &["line 3", "overflow"]),
        (&["--sql", "select max(id * 9223372036854775807) from src"], &["overflow"]),
    ] {
        desk.copy(&[&["shop.csv", "out.csv"], flags].concat()).fails_with(words);
    }
    assert!(!desk.path("out.csv").exists());
}

#[test]
fn rows_that_cannot_be_read_or_computed_are_set_aside() {
    let desk = Desk::new();
    desk.put("a.csv", "id,n\n1,5\n2,0\n3,1,1\n4,2\n");
    assert_eq!(
        csv(&desk, "a.csv", &["--select", "id, 10 / n as share", "--rejects", "bad.csv"]),
        "id,share\n1,2\n4,5\n"
    );
    assert_eq!(desk.look(&["bad.csv"]).len(), 3);
    assert_eq!(csv(&desk, "a.csv", &["--sql", "select sum(n) from src", "--rejects", "bad.csv"]), "sum(n)\n7\n");
    assert!(desk.text("bad.csv").contains("a.csv,4,"));
    desk.copy(&["a.csv", "out.csv", "--sql", "select sum(n) from src"]).fails_with(&["line 4", "3 fields"]);
}

#[test]
fn guesses_sums_and_times_hold_for_the_whole_input() {
    let desk = Desk::new();
    desk.put("kg.csv", format!("kg,big\n{}4.75,1\n", "4,9000000000000000000\n".repeat(200_000)));
    for target in ["out.csv", "out.parquet"] {
        desk.shell(&format!("rowlift copy - {target} --sql 'select sum(kg) as kg, sum(big) as big from src' < kg.csv"))
            .succeeds();
        assert_eq!(csv(&desk, target, &[]), "kg,big\n800004.75,1800000000000000000000001\n");
    }
    desk.copy(&["kg.csv", "few.csv", "--where", "kg > 4"]).succeeds();
    assert_eq!(desk.text("few.csv"), "kg,big\n4.75,1\n");
    desk.put("late.jsonl", "{\"t\":1}\n".repeat(200_000) + "{\"t\":2,\"alarm\":{\"kind\":\"hot\",\"at\":[5]}}\n");
    let json = "select t, alarm ->> 'kind' as kind, alarm -> 'at' as at from src where alarm ->> 'kind' ~ '^h'";
    assert_eq!(desk.copy(&["late.jsonl", "-", "--sql", json]).succeeds(), "{\"t\":2,\"kind\":\"hot\",\"at\":[5]}\n");
    desk.put("far.csv", "until,x\n9999-12-31 00:00:00,1e300\n2020-01-01 00:00:00,0.1\n");
    assert_eq!(
        csv(
            &desk,
            "far.csv",
            &["--where", "until > '2021-01-01' and until <= timestamp '9999-12-31' and x > 0.5", "--select", "x"]
        ),
        "x\n1e300\n"
    );
}

#[test]
fn the_sources_order_holds_for_any_jobs() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..40_000));
    for (jobs, memory) in [("1", "1GB"), ("5", "8MB")] {
        let with = |sql| csv(&desk, "a.csv", &["--sql", sql, "--jobs", jobs, "--memory", memory]);
        assert!(with("select * from src where id >= 7") == numbered_rows(7..40_000));
        assert!(with("select * from src limit 30000 offset 5") == numbered_rows(5..30_005));
        assert!(with("select * from src order by id") == numbered_rows(0..40_000));
    }
    assert_eq!(csv(&desk, "a.csv", &["--where", "id >= 30000", "--limit", "2"]), numbered_rows(30_000..30_002));
}

#[test]
fn a_join_far_larger_than_the_memory_finishes() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..400_000)).put("b.csv", numbered_rows(1000..401_000));
    let sql =
        "select count(*) as n, sum(a.id) as ids from src a join b on a.note is not null and a.note = b.note::text";
    desk.copy(&["a.csv", "out.csv", "--with", "b=b.csv", "--sql", sql, "--memory", "8MB"]).succeeds();
    assert_eq!(desk.text("out.csv"), "n,ids\n399000,79999300500\n");
}

#[test]
fn a_join_across_engines_equals_postgresqls_own_answer() {
    let (desk, mut random) = (Desk::new(), Rng::with_seed(5));
    let [postgres, mysql] = [Engine::Postgres, Engine::MySql].map(Database::new);
    let mut maybe =
        |text: &dyn Fn(&mut Rng) -> String| if random.u8(..8) == 0 { String::new() } else { text(&mut random) };
    let mut table = |header: &str, rows: u32, cells: &[&dyn Fn(&mut Rng) -> String]| {
        let row = |id| format!("{id},{}\n", cells.iter().map(|cell| maybe(cell)).collect::<Vec<_>>().join(","));
        format!("{header}\n{}", (1..=rows).map(row).collect::<String>())
    };
    let amount = |random: &mut Rng| format!("{}.{:02}", random.i32(-50..900), random.u8(..100));
    let day = |random: &mut Rng| format!("2024-{:02}-{:02}", random.u8(1..13), random.u8(1..29));
    let name = |random: &mut Rng| {
        random.choice(["ann", "Ann", "ann ", "bo", "Zoë"]).map(|name| format!("\"{name}\"")).unwrap()
    };
    desk.put(
        "orders.csv",
        table("id,customer,total,day", 3000, &[&|random| random.u32(1..220).to_string(), &amount, &day]),
    );
    desk.put("customers.csv", table("id,name,region", 200, &[&name, &|random| random.u32(1..8).to_string()]));
    desk.put("regions.csv", table("id,label", 6, &[&name]));
    postgres.execute(
        "create table orders (id int primary key, customer int, total numeric, day date);
         create table customers (id int, name text collate \"C\", region int); create table regions (id int, label text collate \"C\")",
    );
    mysql.execute("create table customers (id int primary key, name varchar(9), region int)");
    desk.copy(&["*.csv", &postgres.table("*")]).succeeds();
    desk.copy(&["customers.csv", &mysql.table("customers")]).succeeds();
    for sql in [
        "select r.label, c.name, count(*) as n, sum(o.total) as total, min(o.day) as first from orders o
         join customers c on c.id = o.customer left join regions r on r.id = c.region where o.day >= '2024-03-01' group by 1, 2",
        "select o.id, c.name from orders o full join customers c on c.id = o.customer and c.name = 'ann'",
        "select id, name from customers where name in ('ann', 'bo') and id between 20 and 150 and region is not null",
        "select id, rank() over (partition by customer order by total desc, id) as place, sum(customer) over (order by id) as so_far from orders",
        "select id, case when total > 100.5 then 'big' else 'small' end as size from orders where customer not in (select id from customers where region = 2)",
        "select a.id, b.id as later from orders a join orders b on b.id = a.id + 1 where a.total > (select max(total) - 50 from orders)",
        "select regexp_replace(name, 'n+', 'N') as name, count(distinct region) as n from customers where name ~* '^a' group by 1 having sum(id) > 0",
        "with recursive up(n) as (select min(id) from regions union all select n + 1 from up join regions on id = n) select n from up",
    ] {
        let others = ["--with", &format!("customers={}", mysql.table("customers")), "--with", "regions=regions.csv"];
        desk.copy(&[&[&postgres.table("orders"), &postgres.table("ours"), "--sql", sql], &others[..]].concat()).succeeds();
        let differences = format!("with theirs as ({sql}) select count(*) from ((table ours except all table theirs) union all (table theirs except all table ours)) d");
        assert_eq!((postgres.value(&differences), postgres.value("select count(*) > 0 from ours")), ("0".into(), "t".into()), "{sql}");
        postgres.execute("drop table ours");
    }
}

#[test]
fn only_the_needed_columns_and_rows_leave_the_database() {
    let desk = Desk::new();
    for database in [Engine::Postgres, Engine::MariaDb, Engine::Hana, Engine::Sqlite].map(Database::new) {
        database.execute("create table t (id integer primary key, name varchar(9), day date, price decimal(6,2))");
        desk.put("a.csv", "id,name,day,price\n1,ab,2024-01-01,1.50\n2,AB,2024-02-01,2.50\n3,,,\n")
            .copy(&["a.csv", &database.table("t")])
            .succeeds();
        for (condition, read, kept) in [
            ("id >= 2", 2, 2),
            ("name = 'ab'", 2, 1),
            ("day < '2024-01-15' and price <> 2.5", 1, 1),
            ("name is null", 1, 1),
            ("name > 'B'", 3, 1),
        ] {
            let summary = desk.summary(&[
                &database.table("t"),
                "out.csv",
                "--mode",
                "replace",
                "--where",
                condition,
                "--select",
                "id",
            ]);
            assert_eq!(summary["inserted"], kept, "{condition}");
            assert!(
                database.engine() == Engine::Sqlite || summary["read"].as_u64() <= Some(read),
                "{condition} on {}",
                database.engine()
            );
        }
    }
}

#[test]
fn a_shaped_table_keeps_its_key_and_declarations() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    database.execute("create table t (id int primary key, tags text[], code varchar(4), secret text); insert into t values (1, '{a}', 'x', 'y')");
    desk.copy(&[
        &database.table("t"),
        &database.table("u"),
        "--drop",
        "secret",
        "--rename",
        "id=key",
        "--where",
        "id > 0",
    ])
    .succeeds();
    let declared = "select string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' order by attnum) from pg_attribute where attrelid = 'u'::regclass and attnum > 0";
    assert_eq!(database.value(declared), "key integer, tags text[], code character varying(4)");
    assert!(database.try_execute("insert into u (key) values (1)").is_err());
}

#[test]
fn expressions_give_postgresqls_answers() {
    let (desk, postgres) = (Desk::new(), Database::new(Engine::Postgres));
    postgres.execute(
        "create table t (id int, n numeric(8,2), x float8, q int, s text, d date, at timestamptz);
         insert into t values (1, 0.05, 19.99, 0, 'x', '9999-12-30', '2024-01-01 20:00Z'),
                              (2, -2.5, 2.7, 2, '12', '2024-02-29', '2024-07-01 01:00Z'),
                              (3, 7, 0.1, 5, '1', '2020-01-31', null)",
    );
    for expression in [
        "round(n / 3, 9)",
        "round(id / 30000.0, 9)",
        "round(avg(n) over (), 9)",
        "(x * 100)::int + n::int",
        "d::text::varchar(4)",
        "to_char(d, 'DD.MM.YYYY \"in\" Mon')",
        "to_date('31/01/2020', 'DD/MM/YYYY') = d",
        "(at at time zone 'Asia/Tokyo')::timestamp",
        "timestamp '2024-01-01 09:00:00' at time zone 'Asia/Tokyo' < at",
        "d + interval '12 hours'",
        "d > now()",
        "q <> 0 and 10 / q > 3",
        "q = 0 or 10 / q > 3",
        "case when q <> 0 then 10 / q > 3 else false end",
        "s ~ '^[0-9]+$' and s::int > 1",
    ] {
        let select = format!("id, {expression} as v");
        desk.copy(&[&postgres.table("t"), &postgres.table("ours"), "--select", &select]).succeeds();
        let same = format!(
            "select count(*) from (select {select} from t) a join ours b on a.id = b.id and a.v is not distinct from b.v"
        );
        assert_eq!(postgres.value(&same), "3", "{expression}");
        postgres.execute("drop table ours");
    }
    for (condition, word) in [("s similar to '1%'", "SIMILAR"), ("s #>> '{a}' = ''", "#>>"), ("n / q > 0", "zero")] {
        desk.copy(&[&postgres.table("t"), "-", "--where", condition]).fails_with(&[word]);
    }
    assert_eq!(csv(&desk, &postgres.table("t"), &["--where", "q <> 0 and 10 / q > 3", "--select", "id"]), "id\n2\n");
}

#[test]
fn a_column_without_values_goes_with_any_type() {
    let desk = Desk::new();
    desk.put("none.csv", "id,x\n").put("null.csv", "id,x\n1,\n");
    desk.put("late.csv", format!("id,x\n{}1,4\n", "1,\n".repeat(600_000)));
    for (file, sum, rows) in [("none.csv", "", 1), ("null.csv", "", 1), ("late.csv", "5", 2)] {
        let load = |flag, sql| desk.summary(&[file, "out.csv", "--mode", "replace", "--allow-empty", flag, sql]);
        load("--sql", "select count(x) > 5 as many, sum(x + 1) as n, max(x) is null or true as t from src");
        assert_eq!(desk.text("out.csv"), format!("many,n,t\nfalse,{sum},true\n"));
        load("--where", "x > 3");
        assert_eq!(desk.text("out.csv").lines().count(), rows);
        load("--sql", "select x, sum(x) as n, min(upper(x::text)) as u from src group by x order by x");
    }
}

#[test]
fn a_row_that_fails_before_a_script_is_not_lost() {
    let desk = Desk::new();
    desk.put("a.csv", "id,q\n1,1\n2,0\n3,5,9\n4,5\n");
    for script in [&["--jq", "."][..], &["--exec", "cat"], &["--exec", "cat", "--exec-format", "arrow"]] {
        for sql in
            [["--select", "10 / q as n"], ["--sql", "select q from src where id < 3 or q = 5 order by id limit 2"]]
        {
            desk.copy(&[&["a.csv", "out.csv"], &sql[..], script].concat()).fails_with(&["a.csv, line"]);
            let summary = desk.summary(&[&["a.csv", "out.csv", "--rejects", "bad.csv"], &sql[..], script].concat());
            assert_eq!(summary["inserted"], 2);
            assert!(desk.text("bad.csv").contains("3,5,9"), "{script:?}");
            std::fs::remove_file(desk.path("out.csv")).unwrap();
        }
    }
}
