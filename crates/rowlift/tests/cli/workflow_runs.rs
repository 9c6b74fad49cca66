//! `rowlift run`: order, retries, going on after a failure, and loads that happen once.

use rowlift_testkit::snowflake::Snowflake;
use rowlift_testkit::{Database, Engine, odbc};
use serde_json::{Value, json};

use crate::harness::{Desk, Ran};
use crate::served::eventually;

const NIGHTLY: &str = include_str!("../../../../examples/nightly/nightly.yaml");
const NIGHTS: [&str; 3] = [
    include_str!("../../../../examples/nightly/night1.csv"),
    include_str!("../../../../examples/nightly/night2.csv"),
    include_str!("../../../../examples/nightly/night3.csv"),
];
const RUN: &str = "rowlift run w.yaml";

fn with_workflow(text: &str) -> Desk {
    let desk = Desk::new();
    desk.put("w.yaml", text);
    desk
}

fn history(desk: &Desk) -> Vec<Value> {
    serde_json::from_str(&desk.shell("rowlift status w --json").succeeds()).unwrap()
}

fn states(run: &Value) -> Vec<&str> {
    run["steps"].as_array().unwrap().iter().map(|step| step["state"].as_str().unwrap()).collect()
}

#[track_caller]
fn dies_at(desk: &Desk, failpoint: &str) {
    let ran = desk.shell(&format!("ROWLIFT_FAILPOINT={failpoint} {RUN}"));
    assert!(ran.status == Some(137) || ran.stderr.contains("137"), "{}", ran.stderr);
}

fn the_nightly_example_loads_each_row_once_over_three_nights(engine: Engine) {
    let (desk, database) =
        (with_workflow(&NIGHTLY.replace("retries: 3", "retries: 1\n    backoff: 1ms")), Database::new(engine));
    let night = |number: usize| {
        desk.put("today.csv", NIGHTS[number]).shell(&format!("{RUN} -p 'TARGET={}'", database.table("orders")))
    };
    night(0).succeeds();
    assert_eq!((desk.text("prior.csv"), desk.path("today.csv").exists()), (NIGHTS[0].into(), false));

    database.execute("create table held (id integer, customer varchar(9), total decimal(9,2))");
    database.execute(
        "insert into held select * from orders; drop table orders; create table orders (id integer primary key)",
    );
    night(1).fails_with(&["load", "customer"]);
    assert_eq!([desk.text("prior.csv"), desk.text("today.csv")], NIGHTS[..2]);

    database.execute(
        "drop table orders; create table orders (id integer primary key, customer varchar(9), total decimal(9,2))",
    );
    database.execute("insert into orders select * from held");
    night(2).succeeds();
    assert_eq!(desk.text("prior.csv"), NIGHTS[2]);
    assert_eq!(
        database.lines("select id, customer from orders order by 1"),
        ["1|Ada", "2|Ben", "3|Cem", "4|Dora", "5|Eli"]
    );
    let runs = history(&desk);
    assert_eq!(
        runs.iter().map(|run| (run["state"].clone(), run["inserted"].clone())).collect::<Vec<_>>(),
        [(json!("succeeded"), json!(3)), (json!("failed"), json!(0)), (json!("succeeded"), json!(2))]
    );
    assert_eq!(states(&runs[1]), ["succeeded", "failed", "skipped"]);
}

fn a_death_on_either_side_of_a_commit_applies_an_append_and_a_statement_once(engine: Engine) {
    let database = Database::new(engine);
    database.execute("create table tally (n integer); insert into tally values (0)");
    let desk = with_workflow(&format!(
        "steps:\n  load: {{copy: {{source: a.csv, target: '{}', mode: append}}}}\n  \
         count: {{after: load, sql: {{connection: '{}', sql: update tally set n = n + 1}}}}\n",
        database.table("t"),
        database.url()
    ));
    desk.put("a.csv", "id\n1\n2\n");
    let deaths: [&[&str]; 3] = [
        &["step-after-commit", "step-after-commit"],
        &["run-before-recording-load", "step-before-commit", "run-before-recording-count"],
        &["step-before-commit"],
    ];
    for (night, failpoints) in (1..).zip(deaths) {
        failpoints.iter().for_each(|failpoint| dies_at(&desk, failpoint));
        desk.shell(RUN).succeeds();
        assert_eq!(database.lines("select count(*) from t"), [(2 * night).to_string()]);
        assert_eq!(database.lines("select n from tally"), [night.to_string()]);
    }
    assert_eq!(desk.shell(&format!("rowlift status '{}' --json", database.table("t"))).succeeds(), "[]\n");
}

on_every_engine!(
    the_nightly_example_loads_each_row_once_over_three_nights,
    a_death_on_either_side_of_a_commit_applies_an_append_and_a_statement_once
);

const INBOX: &str = "steps:\n  load: {copy: {source: 'inbox/*.csv', target: all.csv, mode: append}}\n  \
    gate: {after: load, shell: test ! -e closed}\n  file: {after: gate, move: {from: 'inbox/*.csv', to: done/}}\n";

#[test]
fn deaths_at_random_places_lose_and_repeat_no_file() {
    let (desk, mut random) = (with_workflow(INBOX), fastrand::Rng::with_seed(3));
    let places = [
        "step-before-commit",
        "step-after-commit",
        "run-before-recording-load",
        "step-after-move",
        "run-before-recording-file",
    ];
    for id in 0..20 {
        desk.put(&format!("inbox/{id}.csv"), format!("id\n{id}\n"));
        desk.shell(&format!("ROWLIFT_FAILPOINT={} {RUN}", random.choice(places).unwrap()));
    }
    desk.shell(RUN).succeeds();
    desk.put("inbox/20.csv", "id\n20\n").shell(RUN).succeeds();
    assert_eq!(desk.shell("tail -n +2 all.csv | sort -n").succeeds(), desk.shell("seq 0 20").succeeds());
    assert_eq!(desk.shell("ls inbox; ls done | wc -l").succeeds(), "21\n");
}

#[test]
fn a_file_that_has_changed_since_its_append_is_neither_loaded_again_nor_moved() {
    let desk = with_workflow(INBOX);
    desk.put("inbox/a.csv", "id\n1\n").put("closed", "").shell(RUN).fails_with(&["gate", "status: 1"]);
    desk.put("inbox/a.csv", "id\n22\n")
        .shell(&format!("rm closed; {RUN}"))
        .fails_with(&["a.csv has changed", "--fresh"]);
    assert_eq!([desk.text("all.csv"), desk.text("inbox/a.csv")], ["id\n1\n", "id\n22\n"]);
    desk.shell(&format!("{RUN} --fresh")).succeeds();
    assert_eq!([desk.text("all.csv"), desk.text("done/a.csv")], ["id\n1\n22\n", "id\n22\n"]);
}

#[test]
fn a_rotation_that_was_not_recorded_leaves_the_next_nights_file_alone() {
    let desk = with_workflow(NIGHTLY);
    desk.put("today.csv", NIGHTS[0]);
    dies_at(&desk, "step-after-move");
    let ran = desk.put("today.csv", NIGHTS[2]).shell(RUN);
    assert!(ran.stderr.contains("today.csv is newer"), "{}", ran.stderr);
    assert_eq!([desk.text("prior.csv"), desk.text("today.csv")], [NIGHTS[0], NIGHTS[2]]);
    desk.shell(RUN).succeeds();
    assert_eq!(desk.look(&["sales.db#orders"]).len(), 6);
}

#[test]
fn the_next_run_goes_on_from_the_failed_step_with_the_same_values() {
    let desk = with_workflow(
        "params: {DAY: mon}\nsteps:\n  a: {shell: 'echo a $DAY >> log'}\n  b: {after: a, shell: 'test -e open && echo b $DAY >> log'}\n  \
         c: {after: b, shell: echo c >> log}\n  apart: {shell: echo once >> apart}\n\
         on_failure: {shell: 'echo \"${run.step}: ${run.error}\" >> alarms'}\n",
    );
    desk.shell(&format!("{RUN} -p DAY=tue")).fails_with(&["b: the script ended"]);
    assert_eq!(desk.text("alarms"), "b: the script ended with exit status: 1\n");
    desk.put("open", "").shell(&format!("{RUN} -p DAY=wed")).fails_with(&["unfinished", "--fresh"]);
    assert!(desk.shell(&format!("{RUN} --dry-run")).succeeds().contains("a (already done)"));
    desk.shell(RUN).succeeds();
    assert_eq!([desk.text("log"), desk.text("apart")], ["a tue\nb tue\nc\n", "once\n"]);
    desk.shell(RUN).succeeds();
    assert!(desk.text("log").ends_with("c\na mon\nb mon\nc\n") && desk.text("alarms").lines().count() == 1);
}

#[test]
fn a_mended_step_runs_again_with_what_follows_it() {
    let text = "steps:\n  make: {shell: 'echo bad > made'}\n  use: {after: make, shell: grep good made}\n";
    let desk = with_workflow(text);
    desk.shell(RUN).fails_with(&["use"]);
    desk.put("w.yaml", text.replace("bad", "good")).shell(RUN).succeeds();
}

#[test]
fn a_step_is_retried_with_a_doubling_wait() {
    let desk =
        with_workflow("steps:\n  a: {retries: 3, backoff: 10ms, shell: 'echo >> tries; test $(wc -l < tries) = 3'}\n");
    let ran = desk.shell(&format!("{RUN} --json"));
    assert!(ran.stderr.contains("again in 10ms") && ran.stderr.contains("again in 20ms"), "{}", ran.stderr);
    assert_eq!(serde_json::from_str::<Value>(&ran.succeeds()).unwrap()["steps"][0]["attempts"], 3);
    desk.shell(RUN).fails_with(&["a:"]);
    assert_eq!(desk.text("tries").len(), 7);
}

/// Holds a lock on a file in a process of its own until it is killed, and fails if another does.
const HOLDS: &str = "flock -n held sh -c \"touch began; until test -e open; do sleep 0.05; done\" | cat; test -e open";

#[test]
fn a_timeout_ends_every_process_of_a_script() {
    let desk = with_workflow(&format!("steps:\n  a: {{timeout: 500ms, shell: '{HOLDS}'}}\n"));
    desk.shell(RUN).fails_with(&["timed out after 500ms"]);
    desk.shell("flock -w 30 held true").succeeds();
}

#[test]
fn runs_never_overlap_even_after_a_kill() {
    let desk = with_workflow(
        "steps:\n  a:\n    shell: |\n      exec 2> /dev/null\n      trap 'sleep 0.7; echo end >> log; exit' TERM\n      echo start >> log\n      \
         until test -e open; do sleep 0.05; done\n",
    );
    let mut first = desk.start(&["run", "w.yaml"]);
    eventually("the first run", || desk.path("log").exists());
    desk.shell("rowlift run ./w.yaml").fails_with(&["under way"]);
    first.kill().and_then(|()| first.wait()).unwrap();
    assert_eq!(history(&desk)[0]["state"], "interrupted");
    let second = desk.start(&["run", "w.yaml"]);
    eventually("the second run", || desk.text("log").matches("start").count() == 2);
    desk.put("open", "");
    Ran::of(second).succeeds();
    assert_eq!(desk.text("log"), "start\nend\nstart\n");
}

#[test]
fn independent_steps_run_side_by_side() {
    let meets = |own, other| {
        format!("  {own}: {{timeout: 1m, shell: 'touch {own}; until test -e {other}; do sleep 0.02; done'}}\n")
    };
    with_workflow(&format!("steps:\n{}{}", meets("a", "b"), meets("b", "a"))).shell(RUN).succeeds();
}

#[test]
fn steps_side_by_side_stay_under_a_connections_cap() {
    let database = Database::new(Engine::Postgres);
    database.execute("create table spans (began timestamptz, ended timestamptz)");
    let step = |name| {
        format!(
            "  {name}: {{sql: {{connection: db, sql: 'insert into spans select now(), clock_timestamp() from pg_sleep(0.4)'}}}}\n"
        )
    };
    let desk = with_workflow(&format!("steps:\n{}", ["a", "b", "c", "d", "e"].map(step).concat()));
    desk.shell(&format!("rowlift connection add db '{}' --option max_connections=2 && {RUN}", database.url()))
        .succeeds();
    let at_once = "select count(*), max((select count(*) from spans b where a.began between b.began and b.ended)) <= 2 from spans a";
    assert_eq!(database.lines(at_once), ["5|t"]);
}

#[test]
fn a_statement_that_cannot_be_in_a_transaction_runs() {
    let database = Database::new(Engine::Postgres);
    database.execute("create table t (id int)");
    let step = |(name, sql)| format!("  {name}: {{sql: {{connection: '{}', sql: '{sql}'}}}}\n", database.url());
    let steps = [("a", "vacuum t"), ("b", "create index concurrently i on t (id)")].map(step).concat();
    with_workflow(&format!("steps:\n{steps}")).shell(&format!("{RUN} --parallel 1")).succeeds();
    assert_eq!(database.value("select indexname from pg_indexes where tablename = 't'"), "i");
}

#[test]
fn the_history_keeps_the_latest_runs() {
    let desk = with_workflow("keep_runs: 2\nsteps:\n  a: {shell: 'true'}\n");
    desk.shell(&format!("{RUN} && {RUN} && {RUN} && {RUN}")).succeeds();
    assert_eq!(history(&desk).iter().map(|run| run["number"].clone()).collect::<Vec<_>>(), [4, 3]);
    assert!(desk.shell("rowlift status").succeeds().starts_with("w: run 4 succeeded\n"));
}

#[test]
fn a_night_without_news_rotates_too() {
    let desk = with_workflow(NIGHTLY);
    desk.put("today.csv", NIGHTS[0]).shell(RUN).succeeds();
    desk.put("today.csv", NIGHTS[0]).shell(RUN).succeeds();
    assert_eq!((desk.look(&["sales.db#orders"]).len(), desk.path("today.csv").exists()), (3, false));
}

#[test]
fn a_file_that_the_run_changes_itself_moves_with_force() {
    let text = "steps:\n  a: {copy: {source: a.csv, target: b.csv, mode: replace}}\n  b: {after: a, shell: echo 2 >> a.csv}\n  \
        c: {after: b, retries: 40, backoff: 0s, move: {from: a.csv, to: old/}}\n";
    let desk = with_workflow(text);
    desk.put("a.csv", "id\n1\n").shell(RUN).fails_with(&["a.csv has changed", "force: true"]);
    assert_eq!(history(&desk)[0]["steps"][2]["attempts"], 41);
    desk.put("w.yaml", text.replace("old/", "old/, force: true")).shell(RUN).succeeds();
    assert_eq!(desk.text("old/a.csv"), "id\n1\n2\n");
}

#[test]
fn a_secret_parameter_must_be_given_again_and_never_falls_back_to_its_default() {
    let desk = with_workflow(
        "params: {TOKEN: usual}\nsteps:\n  a: {shell: 'true'}\n  b: {after: a, shell: test -e open && echo $TOKEN > got}\n",
    );
    desk.shell(&format!("{RUN} -p TOKEN=special")).fails_with(&["b:"]);
    desk.put("open", "").shell(RUN).fails_with(&["--param TOKEN=VALUE again"]);
    desk.shell(&format!("{RUN} -p TOKEN=special")).succeeds();
    assert_eq!(desk.text("got"), "special\n");
}

#[test]
fn a_user_who_may_create_no_table_is_told_how_to_do_without_the_mark() {
    let database = Database::new(Engine::Postgres);
    database.execute("create table t (id int); create role only_inserts login password 'p'; grant insert, select on t to only_inserts");
    let copy = format!("copy: {{source: a.csv, target: '{}#t', mode: append}}", database.url_as("only_inserts", "p"));
    let desk = with_workflow(&format!("steps: {{a: {{{copy}}}}}"));
    desk.put("a.csv", "id\n1\n").shell(RUN).fails_with(&["_rowlift_progress", "exactly_once: false"]);
    desk.put("w.yaml", format!("steps: {{a: {{exactly_once: false, {copy}}}}}")).shell(RUN).succeeds();
    assert_eq!(database.lines("select * from t"), ["1"]);
}

#[test]
fn an_append_through_snowflakes_driver_or_odbc_is_applied_once() {
    odbc::install().unwrap();
    let (snow, postgres) = (Snowflake::database(), Database::new(Engine::Postgres));
    for target in [snow.table("t"), format!("{}#t", odbc::url(&postgres))] {
        let desk =
            with_workflow(&format!("steps: {{a: {{copy: {{source: a.csv, target: '{target}', mode: append}}}}}}"));
        dies_at(desk.put("a.csv", "id\n1\n"), "step-after-commit");
        desk.shell(RUN).succeeds();
        assert_eq!(desk.look(&[&target])[1..], ["1"]);
    }
}
