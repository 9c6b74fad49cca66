//! `rowlift serve`: schedules, arrivals, reloading, kills, and who may ask.

use rowlift_testkit::{Database, Engine, http};
use serde_json::Value;

use crate::harness::{Desk, numbered_rows};
use crate::served::{Served, eventually};

const WAITS: &str = "until test -e open; do sleep 0.05; done";

fn column(runs: &[Value], name: &str) -> Vec<String> {
    runs.iter().map(|run| run[name].as_str().unwrap().into()).collect()
}

fn lines(desk: &Desk, name: &str) -> Vec<String> {
    std::fs::read_to_string(desk.path(name)).unwrap_or_default().lines().map(String::from).collect()
}

#[test]
fn a_schedule_starts_runs_until_it_is_paused_and_the_pause_outlives_the_server() {
    let desk = Desk::new();
    desk.put("w.yaml", "schedule: '* * * * * *'\nsteps:\n  a:\n    shell: echo ${run.time} >> times\n");
    let served = Served::start(&desk, &[]);
    eventually("three runs", || lines(&desk, "times").len() >= 3);
    served.act("w", "pause");
    served.wait_for("w", "paused");
    let runs = served.runs("w");
    assert_eq!(column(&runs, "time"), lines(&desk, "times"));
    assert!(lines(&desk, "times").is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(served.metric("rowlift_runs_total{workflow=\"w\",state=\"succeeded\"}"), runs.len() as f64);
    served.stop();

    desk.put("clock.yaml", "schedule: '* * * * * *'\nsteps: {a: {shell: echo >> clock}}\n");
    let served = Served::start(&desk, &[]);
    eventually("time to pass", || lines(&desk, "clock").len() >= 2);
    assert_eq!(served.runs("w").len(), runs.len());
    served.act("w", "resume");
    eventually("another run", || served.runs("w").len() > runs.len());
}

#[test]
fn missed_runs_follow_their_rule() {
    let desk = Desk::new();
    for rule in ["skip", "once", "all"] {
        let text = format!(
            "schedule: 0 0 1 1 *\ntimezone: Europe/Berlin\nmissed: {rule}\nsteps:\n  a:\n    shell: echo ${{run.date}} >> {rule}\n"
        );
        desk.put(&format!("{rule}.yaml"), text);
    }
    let served = Served::start(&desk, &[]);
    let next: u32 = served.workflow("all")["next_run"].as_str().unwrap()[..4].parse::<u32>().unwrap() + 1;
    served.stop();
    // As if the server had been down for three years.
    let back = "update schedules set served_until = served_until - 1096 * 86400000";
    desk.shell(&format!("rowlift write .home/rowlift/history.db '{back}'")).succeeds();
    let served = Served::start(&desk, &[]);
    let new_year = |ago: u32| format!("{}-01-01", next - ago);
    eventually("the last run", || lines(&desk, "all").contains(&new_year(1)));
    assert!(lines(&desk, "all").ends_with(&[3, 2, 1].map(new_year)));
    served.wait_for("once", "succeeded");
    assert_eq!(lines(&desk, "once"), [new_year(1)]);
    assert!(served.runs("skip").is_empty() && served.logged("runs_missed").len() == 1);
}

#[test]
fn under_the_rule_all_no_time_is_lost_while_runs_fail() {
    let desk = Desk::new();
    desk.put("w.yaml", "schedule: '* * * * * *'\nmissed: all\nsteps:\n  a:\n    shell: test -e open && date -d ${run.time} +%s >> times\n");
    let served = Served::start(&desk, &[]);
    eventually("failures", || served.runs("w").iter().filter(|run| run["state"] == "failed").count() >= 3);
    desk.put("open", "");
    eventually("five times", || lines(&desk, "times").len() >= 5);
    let runs = served.runs("w");
    served.stop();
    assert_eq!(runs.iter().find(|run| run["state"] == "succeeded").unwrap()["time"], runs[0]["time"]);
    assert!(lines(&desk, "times").iter().map(|time| time.parse::<u64>().unwrap()).is_sorted_by(|a, b| a + 1 == *b));
}

#[test]
fn each_file_that_arrives_is_loaded_once_and_a_bad_one_holds_the_queue_until_it_is_mended() {
    let desk = Desk::new();
    desk.put("w.yaml", "watch: inbox/*.csv\nsettle: 200ms\nsteps:\n  a:\n    copy: {source: '${run.file}', target: 'a.db#t', mode: append}\n");
    desk.put("inbox/early.csv", "id\n1\n").put("inbox/.hidden.csv", "id\n9\n");
    let served = Served::start(&desk, &[]);
    served.wait_for("w", "succeeded");
    desk.put("inbox/bad 'name'.csv", "id\ntwo\n");
    served.wait_for("w", "failed");
    drop(served);

    let served = Served::start(&desk, &[]);
    desk.put("inbox/late.csv", "id\n3\n").put("inbox/bad 'name'.csv", "id\n2\n");
    eventually("both files", || served.runs("w").iter().filter(|run| run["state"] == "succeeded").count() == 3);
    served.stop();
    assert_eq!(desk.look(&["a.db#t"])[1..], ["1", "2", "3"]);
}

#[test]
fn a_run_for_a_whole_glob_takes_what_has_arrived() {
    let desk = Desk::new();
    desk.put(
        "w.yaml",
        "watch: inbox/*.csv\nsettle: 200ms\nsteps:\n  a: {copy: {source: 'inbox/*.csv', target: all.csv, mode: append}}\n  \
         b: {after: a, move: {from: 'inbox/*.csv', to: done/}}\n",
    );
    let served = Served::start(&desk, &[]);
    for id in 1..=6 {
        desk.put("draft", format!("id\n{id}\n")).shell(&format!("mkdir -p inbox; mv draft inbox/{id}.csv")).succeeds();
        if id % 3 == 0 {
            eventually("the move", || desk.path(&format!("done/{id}.csv")).exists());
        }
    }
    served.wait_for("w", "succeeded");
    assert_eq!(desk.text("all.csv"), "id\n1\n2\n3\n4\n5\n6\n");
}

#[test]
fn what_a_run_writes_among_the_watched_files_starts_no_run() {
    let desk = Desk::new();
    desk.put(
        "w.yaml",
        "watch: '*.csv'\nsettle: 0s\nsteps: {a: {copy: {source: '${run.file}', target: all.csv, mode: append}}}",
    );
    let served = Served::start(desk.put("a.csv", "id\n1\n"), &[]);
    served.wait_for("w", "succeeded");
    desk.put("b.csv", "id\n2\n");
    eventually("the second file", || desk.text("all.csv").contains('2'));
    served.stop();
    assert_eq!(desk.text("all.csv"), "id\n1\n2\n");
}

#[test]
fn files_are_reloaded_and_a_broken_edit_keeps_the_old_version() {
    let desk = Desk::new();
    let served = Served::start(&desk, &[]);
    let version = |word: &str| format!("schedule: '* * * * * *'\nsteps: {{a: {{shell: echo {word} >> said}}}}\n");
    desk.put("w.yaml", version("one"));
    eventually("the first version", || !lines(&desk, "said").is_empty());
    desk.put("w.yaml", version("two").replace("shell", "shel"));
    eventually("the complaint", || served.workflow("w")["problem"]["fix"] == "did you mean shell?");
    let before = lines(&desk, "said").len();
    eventually("the old version", || lines(&desk, "said").len() > before + 1);
    assert_eq!(served.metric("rowlift_workflow_valid{workflow=\"w\"}"), 0.0);
    desk.put("w.yaml", version("three"));
    eventually("the new version", || desk.text("said").contains("three"));
    assert!(served.workflow("w")["problem"].is_null() && !desk.text("said").contains("two"));
    std::fs::remove_file(desk.path("w.yaml")).unwrap();
    eventually("its removal", || served.ask("GET", "/api/workflows/w", &[]).status == 404);
}

#[test]
fn a_killed_server_loses_no_history_and_repeats_no_load() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    database.execute("create table t (id int, note text)");
    let target = database.table("t");
    desk.put("a.csv", numbered_rows(0..1000)).put(
        "w.yaml",
        format!(
            "steps:\n  first: {{copy: {{source: a.csv, target: '{target}', mode: append}}}}\n  wait: {{after: first, shell: 'touch began; {WAITS}'}}\n  \
             second: {{after: wait, copy: {{source: a.csv, target: '{target}', mode: append}}}}\n"
        ),
    );
    let served = Served::start(&desk, &[]);
    served.act("w", "run");
    eventually("the middle of the run", || desk.path("began").exists());
    drop(served);

    // The next server is killed while the second load waits for the table.
    let mut holder = database.session();
    holder.execute("begin; lock table t");
    let served = Served::start(desk.put("open", ""), &[]);
    eventually("the second load", || served.workflow("w")["last_run"]["steps"][2]["state"] == "running");
    drop(served);
    holder.execute("rollback");

    // And the one after that dies between the commit and its record.
    let mut dying = desk.command(&["serve", ".", "--listen", "127.0.0.1:0"]);
    dying.env("ROWLIFT_FAILPOINT", "run-before-recording-second");
    assert_eq!(dying.output().unwrap().status.code(), Some(137));
    assert_eq!(database.value("select count(*) from t"), "2000");

    let served = Served::start(&desk, &[]);
    served.wait_for("w", "succeeded");
    let runs = served.runs("w");
    assert_eq!(column(&runs, "state"), ["interrupted", "interrupted", "interrupted", "succeeded"]);
    assert_eq!(runs[0]["inserted"], 1000);
    assert_eq!(database.value("select count(*) from t"), "2000");
}

#[test]
fn a_signal_lets_short_steps_finish_and_the_next_server_goes_on() {
    let desk = Desk::new();
    let short = "until grep -q stopping serve.log; do sleep 0.05; done; echo >> short";
    desk.put("w.yaml", format!("steps:\n  short: {{shell: '{short}'}}\n  long: {{shell: 'touch began; {WAITS}'}}\n"));
    let served = Served::start(&desk, &[]);
    served.act("w", "run");
    eventually("the steps", || desk.path("began").exists());
    assert_eq!(served.ask("POST", "/api/workflows/w/run", &[]).status, 409);
    desk.shell("rowlift serve . --listen 127.0.0.1:0").fails_with(&["already being served"]);
    served.stop();
    assert!(desk.shell("rowlift status").succeeds().contains("step short: succeeded\n  step long: interrupted"));
    Served::start(desk.put("open", ""), &[]).wait_for("w", "succeeded");
    assert_eq!(desk.text("short"), "\n");
}

#[test]
fn a_live_flow_is_measured_restarted_paused_and_taken_up_after_a_kill() {
    let (desk, source, target) = (Desk::new(), Database::followable(Engine::Postgres), Database::new(Engine::Postgres));
    let copy = format!("{{source: '{}', target: '{}', follow: true}}", source.table("t"), target.table("t"));
    desk.put(
        "w.yaml",
        format!(
            "steps:\n  first: {{shell: echo >> first}}\n  flow: {{after: first, backoff: 100ms, copy: {copy}}}\n\
             on_failure: {{shell: echo $ROWLIFT_RUN_STEP >> alarms}}\n"
        ),
    );
    let served = Served::start(&desk, &[]);
    eventually("two attempts", || served.logged("step_retrying").len() >= 2 && desk.path("alarms").exists());
    source.execute("create table t (id int primary key); insert into t values (1)");
    served.wait_for("w", "live");
    let arrives = |id: u32| {
        source.execute(&format!("insert into t values ({id})"));
        eventually("the row", || target.value("select count(*) from t") == id.to_string());
    };
    arrives(2);
    eventually("the count", || served.metric("rowlift_rows_total{workflow=\"w\",change=\"inserted\"}") == 2.0);
    assert_eq!((served.metric("rowlift_live_up{workflow=\"w\"}"), lines(&desk, "alarms")), (1.0, vec!["flow".into()]));

    served.act("w", "pause");
    served.wait_for("w", "paused");
    assert_eq!(
        (served.runs("w")[0]["inserted"].as_u64(), served.metric("rowlift_live_up{workflow=\"w\"}")),
        (Some(2), 0.0)
    );
    served.act("w", "resume");
    arrives(3);
    drop(served);
    let served = Served::start(&desk, &[]);
    arrives(4);
    served.stop();
    assert_eq!(desk.text("first"), "\n");
}

#[test]
fn other_sites_and_other_names_are_refused() {
    let desk = Desk::new();
    let served = Served::start(desk.put("w.yaml", "steps: {a: {shell: 'true'}}"), &[]);
    let run = "/api/workflows/w/run";
    for headers in [
        &[("Origin", "http://elsewhere.test")][..],
        &[("Origin", "null")],
        &[("Origin", "http://127.0.0.1:1")],
        &[("Sec-Fetch-Site", "cross-site")],
        &[("Host", "elsewhere.test"), ("Origin", "http://elsewhere.test")],
        &[("Host", "localhost.elsewhere.test")],
    ] {
        assert_eq!(served.ask("POST", run, headers).status, 403, "{headers:?}");
        assert_eq!(served.ask("GET", "/api/workflows", headers).status, 403, "{headers:?}");
    }
    assert_eq!(served.ask("GET", run, &[]).status, 405);
    assert_eq!(http::request("POST", &(served.url.clone() + run), &[], "{\"params\": {\"X\": \"1\"}}").status, 400);
    assert!(served.runs("w").is_empty());
    assert_eq!(served.ask("POST", run, &[("Origin", &served.url)]).status, 202);
}

#[test]
fn any_address_but_loopback_needs_a_token_which_no_step_sees() {
    let desk = Desk::new();
    desk.put("w.yaml", "steps: {a: {shell: 'env > seen'}}");
    desk.shell("rowlift serve . --listen 0.0.0.0:0").fails_with(&["needs a token"]);
    desk.shell("ROWLIFT_TOKEN=short rowlift serve . --listen 127.0.0.1:0").fails_with(&["at least 16"]);
    let served = Served::start(&desk, &[("ROWLIFT_TOKEN", "0123456789abcdef")]);
    for (method, path) in [("GET", "/metrics"), ("GET", "/api/workflows"), ("POST", "/api/workflows/w/run")] {
        assert_eq!(served.ask(method, path, &[]).status, 401);
        assert_eq!(served.ask(method, path, &[("Authorization", "Bearer 0123456789abcdeX")]).status, 401);
        assert!(
            served.ask(method, path, &[("Authorization", "Bearer 0123456789abcdef"), ("Host", "etl.test")]).status
                < 300
        );
    }
    assert_eq!(served.ask("GET", "/healthz", &[]).body, "ok\n");
    eventually("the run", || !served.logged("run_ended").is_empty());
    assert!(!desk.text("seen").contains("0123456789abcdef"));
}

#[test]
fn no_secret_reaches_the_api_the_log_or_the_history() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    let url = |password: &str| database.url_as("nobody", password);
    desk.put("a.csv", "id\n1\n").put(
        "broken.yaml",
        format!("steps: {{a: {{copy: {{source: a.csv, target: x, mode: '{}'}}}}}}", url("hunter1")),
    );
    desk.put(
        "w.yaml",
        format!(
            "params: {{DB: '{}', API_KEY: hunter3}}\nsteps:\n  a: {{copy: {{source: a.csv, target: '{}#t'}}}}\n  \
             b: {{sql: {{connection: '${{DB}}', sql: select 1}}}}\n  c: {{shell: 'echo $API_KEY $MAIL_PASSWORD $ROWLIFT_CONN_X $DB; cat w.yaml; false'}}\n",
            url("hunter2"),
            url("hunter4")
        ),
    );
    let served = Served::start(&desk, &[("MAIL_PASSWORD", "hunter5"), ("ROWLIFT_CONN_X", &url("hunter6"))]);
    let body = serde_json::json!({"params": {"DB": url("hunter7")}}).to_string();
    assert_eq!(http::request("POST", &format!("{}/api/workflows/w/run", served.url), &[], &body).status, 202);
    served.wait_for("w", "failed");
    let paths = ["/api/workflows", "/api/workflows/w", "/api/workflows/broken", "/api/runs/1", "/metrics"];
    let shown = paths.map(|path| served.ask("GET", path, &[]).body).concat();
    assert!(shown.contains("*** ***") && !shown.contains("hunter"), "{shown}");
    served.stop();
    assert_eq!(desk.shell("grep -rl hunter .home serve.log || true").succeeds(), "");
}
