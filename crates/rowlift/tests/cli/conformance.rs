//! What every database connector must do.

use std::process::Command;

use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, Ran, numbered_rows, stalled_load};
use crate::round_trips;

fn with_table(engine: Engine) -> (Desk, Database, String) {
    let database = Database::new(engine);
    database.execute(
        "create table t (id bigint not null primary key, note varchar(100)); 
         insert into t values (1, 'old'); insert into t values (2, 'older')",
    );
    let table = database.table("t");
    (Desk::new(), database, table)
}

/// Brings the server's idea of a table's size up to date.
fn analyze(database: &Database) {
    match database.engine() {
        Engine::MariaDb | Engine::MySql => database.execute("analyze table t"),
        Engine::Sqlite | Engine::Postgres => database.execute("analyze t"),
        Engine::Hana => {}
    }
}

#[track_caller]
fn assert_untouched(database: &Database) {
    assert_eq!(database.lines("select * from t order by id"), ["1|old", "2|older"]);
    assert_eq!(database.tables(), ["t"]);
}

fn random_tables_round_trip(engine: Engine) {
    let database = Database::new(engine);
    (0..4).for_each(|seed| round_trips::check(seed, &database.table(&format!("t{seed}")), false));
}

fn the_modes_keep_add_or_swap_rows(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    desk.put("a.csv", "NOTE, Id\nnew,3\n").put("none.csv", "id,note\n").put("none.json", "[]");
    desk.copy(&["a.csv", &table]).fails_with(&["already holds rows", "append", "replace"]);
    desk.copy(&["none.csv", &table, "--mode", "replace"]).fails_with(&["--allow-empty"]);
    desk.copy(&["a.csv", &table, "--mode", "replace", "--limit", "1"]).fails_with(&["--limit"]);
    assert_eq!(desk.summary(&["a.csv", &table, "--mode", "replace", "--dry-run"])["inserted"], 1);
    assert_untouched(&database);

    desk.copy(&["a.csv", &table, "--mode", "append"]).succeeds();
    assert_eq!(database.value("select count(*) from t"), "3");
    let summary = desk.summary(&["a.csv", &table, "--mode", "replace"]);
    assert_eq!((&summary["inserted"], &summary["deleted"]), (&1.into(), &3.into()));
    assert_eq!(database.lines("select * from t"), ["3|new"]);
    desk.copy(&["none.json", &table, "--mode", "replace", "--allow-empty"]).succeeds();
    desk.copy(&["a.csv", &table]).succeeds();
    assert_eq!(database.lines("select * from t"), ["3|new"]);
}

fn columns_match_by_name_or_position(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    desk.put("more.csv", "id,size\n3,7\n").put("other.csv", "a,b\n4,0042\n").put("bare.csv", "5,1.50\n");
    desk.copy(&["more.csv", &table, "--mode", "append"]).fails_with(&["size", "--add-columns"]);
    assert_untouched(&database);
    desk.copy(&["other.csv", &table, "--mode", "append", "--by-position"]).succeeds();
    desk.copy(&["bare.csv", &table, "--mode", "append", "--no-header"]).succeeds();
    desk.copy(&["more.csv", &table, "--mode", "append", "--add-columns"]).succeeds();
    assert_eq!(database.lines("select * from t where id > 2 order by id"), ["3|NULL|7", "4|0042|NULL", "5|1.50|NULL"]);
}

fn a_late_bad_row_changes_nothing_and_is_named(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    let rows = numbered_rows(10..30_010);
    desk.put("text.csv", format!("{rows}x7,late\n")).put("twice.csv", format!("{rows}10,again\n"));
    for mode in ["append", "replace"] {
        desk.copy(&["text.csv", &table, "--mode", mode]).fails_with(&[
            "text.csv, line 30002, column id",
            "\"x7\"",
            "fix:",
        ]);
        desk.copy(&["twice.csv", &table, "--mode", mode]).fails_with(&["refused a row", "--rejects"]);
    }
    desk.put("ragged.csv", format!("{rows}1,2,3\n"));
    desk.copy(&["ragged.csv", &database.table("fresh")]).fails_with(&["line 30002", "3 fields, 2 expected"]);
    assert_untouched(&database);
}

fn rejects_take_bad_rows_and_those_the_database_refuses(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    desk.put("a.csv", format!("{}1,taken\nx,word\n7\n,no id\n5000,last\n10,twice\n", numbered_rows(10..3000)));
    let summary = desk.summary(&["a.csv", &table, "--mode", "append", "--rejects", "bad.csv"]);
    assert_eq!((&summary["read"], &summary["inserted"], &summary["rejected"]), (&2996.into(), &2991.into(), &5.into()));
    assert_eq!(database.lines("select count(*), max(id) from t"), ["2993|5000"]);
    let rejects: Vec<_> =
        csv::Reader::from_path(desk.path("bad.csv")).unwrap().into_records().map(Result::unwrap).collect();
    let seen: Vec<_> = rejects.iter().map(|reject| [&reject[1], &reject[2], &reject[5]].join("|")).collect();
    assert_eq!(seen, ["2992||1,taken", "2993|id|x,word", "2994||7", "2995|id|,no id", "2997||10,twice"]);

    desk.put("b.csv", "id,note\n,,\n,a,b\n2,new\n");
    desk.copy(&["b.csv", &table, "--mode", "replace", "--rejects", "bad.csv"])
        .fails_with(&["seems to lack id", "cannot be read"]);
    assert_eq!(database.value("select count(*) from t"), "2993");
}

fn replacing_leaves_the_keys_of_rejected_rows_as_they_were(engine: Engine) {
    let (desk, database) = (Desk::new(), Database::new(engine));
    database.execute("create table t (id int primary key, n int, code int unique)");
    desk.put("old.csv", "id,n,code\n1,1,1\n2,2,2\n3,3,3\n4,4,4\n").copy(&["old.csv", &database.table("t")]).succeeds();
    // A bad value, a row that the database refuses for a new key and for an old one, and a repeated key.
    desk.put("a.csv", "id,n,code\n1,x,1\n2,20,2\n5,5,2\n3,30,2\n6,6,4\n6,7,7\n");
    desk.copy(&["a.csv", &database.table("t"), "--mode", "replace", "--rejects", "bad.csv", "--max-rejects", "3"])
        .fails_with(&["too many"]);
    let summary = desk.summary(&["a.csv", &database.table("t"), "--mode", "replace", "--rejects", "bad.csv"]);
    assert_eq!(database.lines("select * from t order by id"), ["1|1|1", "2|20|2", "3|3|3", "6|6|4"]);
    assert_eq!([&summary["inserted"], &summary["deleted"], &summary["rejected"]], [2, 2, 4]);
    let lines: Vec<_> = csv::Reader::from_path(desk.path("bad.csv"))
        .unwrap()
        .into_records()
        .map(|row| row.unwrap()[1].to_string())
        .collect();
    assert_eq!(lines, ["2", "7", "4", "5"]);
}

fn a_row_refused_after_staging_is_named_or_set_aside(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    desk.put("in/1.csv", numbered_rows(10..20_000) + "2,taken\n")
        .put("in/2.csv", "id,note\nx,word\n15,twice\n7,fine\n");
    desk.copy(&["in/1.csv", &table, "--mode", "append", "--resume"])
        .fails_with(&["1.csv, line 19992", "refused a row"]);
    let command = ["in/*.csv", &table, "--mode", "append", "--resume", "--rejects", "bad.csv", "--jobs", "1"];
    desk.put("in/3.csv", "id,note\n8,\"unclosed\n").put("in/0.csv", "id,note\ny,first\n");
    desk.copy(&[&command[..], &["--max-rejects", "2"]].concat()).fails_with(&["3.csv"]);
    let summary = desk.put("in/3.csv", "id,note\n8,closed\n").summary(&command);
    assert_eq!([&summary["resumed"], &summary["inserted"], &summary["rejected"]], [19_993, 19_992, 4]);
    assert_eq!(database.value("select count(*) from t"), "19994");
    assert_eq!(desk.text("bad.csv").lines().count(), 5);
}

fn a_killed_run_leaves_the_old_table_and_the_next_clears_up(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    database.execute("create view v as select id from t");
    for arguments in [&[&table, "--mode", "replace"][..], &[&database.table("fresh")]] {
        let mut child = stalled_load(&desk, arguments);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(database.lines("select * from v order by id"), ["1", "2"]);
        assert!(!database.tables().contains(&"fresh".into()));
    }
    desk.put("a.csv", numbered_rows(0..20_000));
    desk.copy(&["a.csv", &table, "--mode", "replace"]).succeeds();
    desk.copy(&["a.csv", &database.table("fresh")]).succeeds();
    assert_eq!(database.value("select count(*) from v"), "20000");
    assert_eq!(database.tables(), ["fresh", "t"]);
}

fn an_interrupted_run_cleans_up(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    for arguments in [&[&table, "--mode", "replace"][..], &[&database.table("fresh")]] {
        let mut child = stalled_load(&desk, arguments);
        let _still_open = child.stdin.take();
        assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
        Ran::of(child).fails_with(&["interrupted"]);
        assert_untouched(&database);
    }
}

fn four_processes_append_at_once(engine: Engine) {
    let (desk, database) = (Desk::new(), Database::new(engine));
    let names = ["0.csv", "1.csv", "2.csv", "3.csv"];
    (0..).zip(names).for_each(|(n, name)| _ = desk.put(name, numbered_rows(n * 15_000..(n + 1) * 15_000)));
    // The first round also races to create the table.
    for total in ["60000|60000", "120000|60000"] {
        let children = names.map(|name| desk.start(&["copy", name, &database.table("t"), "--mode", "append"]));
        children.into_iter().for_each(|child| _ = Ran::of(child).succeeds());
        assert_eq!(database.lines("select count(*), count(distinct id) from t"), [total]);
        assert_eq!(database.tables(), ["t"]);
    }
}

fn replacing_a_referenced_table_never_cascades(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    database.execute(
        "create table child (parent bigint, foreign key (parent) references t (id) on delete cascade);
         insert into child values (1); create index by_note on t (note)",
    );
    desk.put("keeps.csv", "id,note\n1,changed\n3,new\n")
        .put("drops.csv", "id,note\n3,new\n")
        .put("twice.csv", "id,note\n1,a\n1,b\n");
    desk.copy(&["drops.csv", &table, "--mode", "replace"]).fails_with(&["id = 1", "child"]);
    desk.copy(&["twice.csv", &table, "--mode", "replace"]).fails_with(&["id = 1", "more than once"]);
    desk.copy(&["keeps.csv", &table, "--mode", "replace"]).succeeds();
    assert_eq!(database.lines("select * from t order by id"), ["1|changed", "3|new"]);
    assert_eq!(database.lines("select * from child"), ["1"]);
    assert_eq!(database.tables(), ["child", "t"]);
}

fn a_query_is_read_only_and_keeps_its_order(engine: Engine) {
    let (desk, database, _) = with_table(engine);
    desk.put("q.sql", "select note, id + 1 as next from t order by id desc; -- done\n");
    let rows = desk.copy(&[&database.url(), "-", "--query", "@q.sql", "--to", "csv"]).succeeds();
    assert_eq!(rows.to_lowercase(), "note,next\nolder,3\nold,2\n");
    desk.copy(&[&database.url(), "out.csv", "--query", "delete from t"]).fails_with(&["error:"]);
    desk.copy(&[&database.table("nothing"), "out.csv"]).fails_with(&["there is no table nothing", "the tables are t"]);
    assert!(!desk.path("out.csv").exists());
    assert_untouched(&database);
}

fn a_large_table_is_read_whole_with_any_count_of_jobs(engine: Engine) {
    let (desk, database, table) = with_table(engine);
    desk.put("a.csv", numbered_rows(3..90_000)).copy(&["a.csv", &table, "--mode", "append"]).succeeds();
    analyze(&database);
    for jobs in ["1", "3"] {
        let mut rows: Vec<u64> = desk
            .copy(&[&table, "-", "--to", "csv", "--jobs", jobs])
            .succeeds()
            .lines()
            .skip(1)
            .map(|line| line.split(',').next().unwrap().parse().unwrap())
            .collect();
        rows.sort();
        assert!(rows.into_iter().eq(1..90_000));
    }
    assert_eq!(desk.summary(&[&table, &database.table("twin")])["inserted"], 89_999);
    assert_eq!(database.value("select count(*) from t join twin on t.id = twin.id and t.note = twin.note"), "89999");
    assert_eq!(desk.summary(&[&table, "few.csv", "--limit", "7"])["read"], 7);
    let piped =
        desk.shell(&format!("rowlift copy '{table}' - | rowlift copy - '{}' --mode replace", database.table("twin")));
    assert!(piped.stderr.contains("replaced 89,999 old rows"), "{}", piped.stderr);
}

fn names_and_text_stay_text(engine: Engine) {
    let (desk, database) = (Desk::new(), Database::new(engine));
    desk.put("a.csv", "select,\"we\"\"ird`; --\",Größe\n\"it's; --\",\\N\t?,'\\'\n");
    desk.copy(&["a.csv", &database.table("\"a.b'c\"")]).succeeds();
    let sql = r#"select "select", "we""ird`; --", "Größe" from "a.b'c""#;
    let sql = if engine == Engine::Hana {
        sql.replace("\"select", "\"SELECT").replace("we\"\"ird", "WE\"\"IRD")
    } else {
        sql.into()
    };
    assert_eq!(database.lines(&sql), ["it's; --|\\N\t?|'\\'"]);
}

fn ids_are_kept_and_the_counter_moves_on(engine: Engine) {
    let (desk, database) = (Desk::new(), Database::new(engine));
    let id = match engine {
        Engine::Sqlite => "integer primary key",
        Engine::Postgres => "int generated always as identity primary key",
        Engine::MariaDb | Engine::MySql => "int auto_increment primary key",
        Engine::Hana => "int generated by default as identity primary key",
    };
    let stored = if engine == Engine::Hana { "" } else { "stored" };
    database.execute(&format!("create table t (id {id}, n int, twice int generated always as (n * 2) {stored})"));
    desk.put("a.csv", "id,n,twice\n0,1,2\n2,2,4\n3,3,6\n").copy(&["a.csv", &database.table("t")]).succeeds();
    database.execute("insert into t (n) values (4)");
    let rows = database.lines("select * from t order by id");
    assert_eq!(rows[..3], ["0|1|2", "2|2|4", "3|3|6"]);
    assert_eq!(rows[3], "4|4|8");
}

fn a_late_fraction_widens_the_column(engine: Engine) {
    let (desk, database) = (Desk::new(), Database::new(engine));
    desk.put("kg.csv", format!("kg\n{}4.75\n", "4\n".repeat(600_000)));
    desk.shell(&format!("cat kg.csv | rowlift copy - '{}'", database.table("t"))).succeeds();
    assert_eq!(database.value("select sum(kg) from t"), "2400004.75");
    assert_eq!(database.tables(), ["t"]);
}

fn a_failed_run_resumes_unless_what_it_staged_has_changed(engine: Engine) {
    let (desk, database, existing) = with_table(engine);
    let file = |n: u64| numbered_rows(n * 1000..(n + 1) * 1000);
    for (name, first_changes, resumed) in [("fresh", false, 4000), ("t", false, 4000), ("other", true, 0)] {
        (1..5).for_each(|n| _ = desk.put(&format!("in/{n}.csv"), file(n)));
        let command = ["in/*.csv", &database.table(name), "--mode", "replace", "--resume", "--jobs", "1"];
        desk.put("in/5.csv", file(5) + "1,2,3\n").copy(&command).fails_with(&["5.csv, line 1002"]);
        desk.put("in/5.csv", file(5));
        if first_changes {
            desk.put("in/1.csv", file(1) + "\n");
        }
        let summary = desk.summary(&command);
        assert_eq!((&summary["resumed"], &summary["inserted"]), (&resumed.into(), &5000.into()));
        assert_eq!(database.lines(&format!("select count(*), count(distinct id) from {name}")), ["5000|5000"]);
    }
    // A run without the flag clears what the same command kept.
    desk.put("in/5.csv", "id,note\n1,2,3\n")
        .copy(&["in/*.csv", &existing, "--mode", "replace", "--resume"])
        .fails_with(&["5.csv"]);
    desk.put("in/5.csv", file(5)).copy(&["in/*.csv", &existing, "--mode", "replace"]).succeeds();
    assert_eq!(database.tables(), ["fresh", "other", "t"]);
}

fn a_killed_copy_of_one_large_table_resumes(engine: Engine) {
    let (desk, source, table) = with_table(engine);
    desk.put("a.csv", numbered_rows(3..120_001)).copy(&["a.csv", &table, "--mode", "append"]).succeeds();
    analyze(&source);
    // A lock that the run needs only for publishing holds it where it can be killed with everything staged.
    let target = Database::new(Engine::Postgres);
    target.execute("create table t (id bigint, note text)");
    let command =
        [table.as_str(), &target.table("t"), "--mode", "replace", "--resume", "--jobs", "2", "--memory", "16MB"];
    for (changes, resumed) in [(false, 120_000), (true, 0)] {
        let mut holder = target.session();
        holder.execute("begin; lock t in share mode");
        let mut child = desk.start(&[&["copy"], &command[..]].concat());
        while target.value("select count(*) from pg_locks where not granted and relation = 't'::regclass") == "0" {
            assert!(child.try_wait().unwrap().is_none(), "{}", Ran::of(child).stderr);
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        drop(holder);
        if changes {
            source.execute("update t set note = 'changed' where id = 1");
        }
        assert_eq!(desk.summary(&command)["resumed"], resumed);
        assert_eq!(target.lines("select count(*), count(distinct id) from t"), ["120000|120000"]);
    }
    assert_eq!((target.value("select note from t where id = 1").as_str(), target.tables().len()), ("changed", 1));
}

on_every_engine!(
    random_tables_round_trip,
    the_modes_keep_add_or_swap_rows,
    columns_match_by_name_or_position,
    a_late_bad_row_changes_nothing_and_is_named,
    rejects_take_bad_rows_and_those_the_database_refuses,
    replacing_leaves_the_keys_of_rejected_rows_as_they_were,
    a_row_refused_after_staging_is_named_or_set_aside,
    a_killed_run_leaves_the_old_table_and_the_next_clears_up,
    an_interrupted_run_cleans_up,
    four_processes_append_at_once,
    replacing_a_referenced_table_never_cascades,
    a_query_is_read_only_and_keeps_its_order,
    a_large_table_is_read_whole_with_any_count_of_jobs,
    names_and_text_stay_text,
    ids_are_kept_and_the_counter_moves_on,
    a_late_fraction_widens_the_column,
    a_failed_run_resumes_unless_what_it_staged_has_changed,
    a_killed_copy_of_one_large_table_resumes
);
