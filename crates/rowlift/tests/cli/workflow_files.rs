//! Workflow files: their checks, their values, the plan and the schema.

use serde_json::Value;

use crate::harness::Desk;

#[test]
fn a_mistake_is_named_with_its_line_before_anything_runs() {
    let cases: &[(&str, &[&str])] = &[
        ("  b: {shel: x}", &["line 3", "shel", "did you mean shell?"]),
        ("shedule: x", &["line 3", "did you mean schedule?"]),
        (
            "  b:\n    copy:\n      source: a.csv\n      target: b.csv\n      mod: append",
            &["line 7", "did you mean mode?"],
        ),
        (
            "  b:\n    copy:\n      mode: upsret\n      source: a.csv\n      target: b.csv",
            &["line 5", "did you mean upsert?"],
        ),
        ("  b:\n    copy:\n      source: a.csv\n      target: b.csv\n      limit: few", &["line 7", "few", "limit"]),
        (
            "  b:\n    copy:\n      source: a.csv\n      target: hana#T",
            &["line 6", "no connection called hana", "connection add"],
        ),
        ("  b:\n    sql: {connection: shop, sql: select 1}", &["line 4", "no connection called shop"]),
        ("  b:\n    copy: {source: a.csv}", &["line 4", "needs the key target"]),
        ("  b:\n    copy: {source: a.csv, target: '-'}", &["line 4", "standard input or output"]),
        ("  b:\n    copy: {source: a.csv, target: b.csv, key: id}", &["line 4", "--mode"]),
        ("  b:\n    copy: {source: a.csv, target: b.csv, max-rejects: 3}", &["line 4", "--rejects"]),
        ("  b:\n    copy: {source: a.csv, target: b.csv, jq: '.a |'}", &["line 4"]),
        ("  b:\n    copy: {source: a.csv, target: b.csv, text: 7}", &["line 4", "true or false"]),
        ("  b:\n    copy: {source: '${NOWHERE}', target: b.csv}", &["line 4", "NOWHERE", "params"]),
        ("  b:\n    shell: echo ${run.tim}", &["line 4", "did you mean ${run.time}?"]),
        ("  b:\n    sql: {connection: a.db, sql: 'drop table t_${run.date}'}", &["line 4", "is a value"]),
        ("  b:\n    shell: x\n    after: [frist]", &["line 5", "did you mean first?"]),
        ("  b: {shell: x, after: c}\n  c: {shell: x, after: [first, b]}", &["line 4", "cycle", "b after c after b"]),
        ("  b: {shell: x, move: {from: a, to: b}}", &["line 3", "2 commands"]),
        ("  b: {shell: x, retries: -1}", &["line 3", "whole number"]),
        ("  b:\n    shell: x\n    timeout: soon", &["line 5", "30s"]),
        ("  first: {shell: x}", &["line 3", "also on line 2"]),
        ("  b: [", &["line", "not YAML"]),
        ("schedule: 61 * * * *", &["line 3", "minute, hour"]),
        ("schedule: 0 0 30 2 *", &["line 3", "never"]),
        ("timezone: Europe/Berln", &["line 3", "did you mean Europe/Berlin?"]),
        ("missed: al", &["line 3", "did you mean all?"]),
        ("version: 2\nnovelty: 1", &["line 3", "upgrade"]),
        ("params: &a {X: *a}", &["line 3", "alias"]),
    ];
    let desk = Desk::new();
    for (rest, words) in cases {
        desk.put("w.yaml", format!("steps:\n  first: {{shell: touch ran}}\n{rest}\n"));
        desk.shell("rowlift run w.yaml").fails_with(&[&["w.yaml"], *words].concat());
    }
    assert!(!desk.path("ran").exists());
}

#[test]
fn keys_are_the_flags_of_the_command_and_paths_start_at_the_file() {
    let desk = Desk::new();
    desk.put("job/a.csv", "id;zip;note\n1;01067;007\n2;20095;x\n").put("job/b.csv", "id,tag\n1,red\n2,blue\n");
    desk.put("job/join.sql", "select id, zip, note, tag from src join tags using (id) order by id");
    desk.put(
        "job/w.yaml",
        "steps:\n  one:\n    copy: &usual\n      source: [a.csv]\n      target: -one.jsonl\n      null: 007\n      \
         type: {zip: text}\n      with: {tags: b.csv}\n      sql: '@join.sql'\n      no_header: false\n  \
         two: {copy: {<<: *usual, target: two.jsonl, limit: 1}}\n  same: {diff: {old: b.csv, new: b.csv}}\n",
    );
    desk.shell("rowlift run job/w.yaml").succeeds();
    let first = "{\"id\":1,\"zip\":\"01067\",\"note\":null,\"tag\":\"red\"}\n";
    assert_eq!(desk.text("job/two.jsonl"), first);
    assert!(desk.text("job/-one.jsonl").starts_with(first));
}

const EVERY_LANGUAGE: &str = r#"
params: {V: null, LEAST: 9}
steps:
  make: {sql: {connection: a.db, sql: "create table if not exists t (v text); delete from t; insert into t values (${V}), ('${V}') -- it's ${V}"}}
  query: {after: make, copy: {source: a.db, query: "select count(*) as n from t where v = ${V}", target: n.csv, mode: replace}}
  own:
    copy: {source: in.csv, target: own.jsonl, mode: replace, sql: "select ${V} as v from src where id > ${LEAST}"}
  script:
    shell: |
      # it's a comment
      printf '%s\n' ${V} "${V}" '${V}' > script.txt
      own=$${V}; test "${own}" = "$V"
"#;

#[test]
fn any_value_stays_a_value_in_sql_and_in_the_shell() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(9));
    desk.put("w.yaml", EVERY_LANGUAGE).put("in.csv", "id\n8\n10\n");
    let parts =
        ["'", "\"", "\\", ";", " ", "--", "$(touch x)", "`touch x`", "*", "${V}", "?", ")", "@", "é", "/*", "$$"];
    for _ in 0..8 {
        let value: String = (0..6).map(|_| random.choice(parts).unwrap()).collect();
        crate::harness::Ran::of(desk.start(&["run", "w.yaml", "--param", &format!("V={value}")])).succeeds();
        assert_eq!(desk.text("n.csv"), "n\n2\n", "{value}");
        assert_eq!(desk.look(&["a.db#t"])[1..], [value.as_str(); 2]);
        assert_eq!(serde_json::from_str::<Value>(&desk.text("own.jsonl")).unwrap()["v"], value);
        assert_eq!(desk.text("script.txt"), format!("{value}\n").repeat(3));
        assert!(!desk.path("x").exists());
    }
    desk.shell("rowlift run w.yaml").fails_with(&["V has no value", "--param"]);
    desk.shell("rowlift run w.yaml -p V=1 -p LEAS=2").fails_with(&["did you mean LEAST?"]);
}

#[test]
fn a_run_knows_its_time_and_its_date_in_the_workflows_zone() {
    let desk = Desk::new();
    desk.put(
        "w.yaml",
        "timezone: Asia/Tokyo\nsteps:\n  a:\n    shell: echo ${run.time} ${run.date} > ${run.stamp}.txt\n",
    );
    desk.shell("rowlift run w.yaml --time 2027-01-04T18:00:00+01:00").succeeds();
    assert_eq!(desk.text("20270104T170000Z.txt"), "2027-01-04T17:00:00Z 2027-01-05\n");
}

#[test]
fn a_dry_run_shows_the_plan_without_passwords_and_leaves_nothing() {
    let desk = Desk::new();
    desk.put("w.yaml", "steps:\n  b: {after: a, copy: {source: a.csv, target: 'postgres://ann:hunter2@127.0.0.1:1/x#t'}}\n  a: {shell: touch ran}\n");
    let plan = desk.shell("rowlift run w.yaml --dry-run").succeeds();
    assert_eq!(
        plan,
        "a\n  shell touch ran\nb (after a)\n  copy a.csv 'postgres://ann:***@127.0.0.1:1/x#t'\nNothing was run.\n"
    );
    assert!(!desk.path("ran").exists() && !desk.path(".home").exists());
}

#[test]
fn the_schema_has_every_flag_that_the_help_has() {
    let desk = Desk::new();
    let schema: Value = serde_json::from_str(&desk.shell("rowlift schema").succeeds()).unwrap();
    for command in ["copy", "diff"] {
        let help = desk.shell(&format!("rowlift {command} -h | grep -oP '^ +(-., )?--\\K[a-z-]+'")).succeeds();
        let keys = &schema["definitions"][command]["properties"];
        assert!(help.lines().count() > 20);
        assert_eq!(help.lines().find(|flag| keys[flag].is_null() && !["json", "help"].contains(flag)), None);
    }
    assert_eq!(schema["definitions"]["copy"]["required"], serde_json::json!(["source", "target"]));
    assert_eq!(schema["additionalProperties"], false);
}
