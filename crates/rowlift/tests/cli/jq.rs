//! `filter` and `copy --jq`.

use std::io::{BufRead, BufReader, Write};

use rowlift_testkit::{Database, Engine};

use crate::harness::{Desk, Ran, numbered_rows};

fn filter(input: &str, arguments: &[&str]) -> Ran {
    let desk = Desk::new();
    let mut child = desk.start(&[&["filter"], arguments].concat());
    child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    Ran::of(child)
}

#[track_caller]
fn assert_gives(input: &str, cases: &[(&str, &str)]) {
    for (program, expected) in cases {
        assert_eq!(filter(input, &[program]).succeeds().trim_end().replace('\n', " "), *expected, "{program}");
    }
}

#[test]
fn documents_keep_their_keys_and_digits() {
    let input =
        "{\"z\":55500000000000000000123,\"a\":1.10}\n{\"ref\":9007199254740995}\n[0.12345678901234567890123]\n\"s\"\n";
    assert_eq!(filter(input, &["."]).succeeds(), input);
    assert_eq!(filter(input, &["walk(.)"]).succeeds(), input);
    assert_gives(
        "{ \"a\": 1,\n  \"b\": [1, 2], \"c\": 3 }{\"c\":4}",
        &[
            ("del(.a, .x.y)", r#"{"b":[1,2],"c":3} {"c":4}"#),
            (".n.half = .c / 2 | .n", r#"{"half":1.5} {"half":2}"#),
            ("[.a, \"x\\\"\"] | @csv", r#""1,\"x\"\"\"" ",\"x\"\"\"""#),
            ("., input | .c", "3 4"),
            (".c, halt", "3"),
        ],
    );
}

#[test]
fn regular_expressions_work_as_in_jq() {
    assert_gives(
        "\"Zoë 12, Al 7\"",
        &[
            ("test(\"^zo\"; \"i\"), test(\"^zo\")", "true false"),
            ("[match(\"\\\\d+\"; \"g\").offset]", "[4,11]"),
            ("capture(\"(?<name>\\\\w+) (?<sign>-)?\")", r#"{"name":"Zoë","sign":null}"#),
            ("gsub(\"(?<n>\\\\d+)\"; \"<\\(.n)>\")", r#""Zoë <12>, Al <7>""#),
            ("[splits(\", *\")]", r#"["Zoë 12","Al 7"]"#),
        ],
    );
    filter("\"a\"", &["test(\"(\")"]).fails_with(&["not a valid regular expression", "unclosed group"]);
}

#[test]
fn yertl_filters_run_on_yertl_streams() {
    assert_gives(
        "a: x\ncaption: ~\nl:\n- 7\nn: 10\n---\na: 'it''s'\ncaption: Pier\nl: [8]\nn: 0\n",
        &[
            ("if length(.caption) > 0 then .n else empty", "0"),
            ("if .n then .a", r#""x""#),
            ("if .a eq x then yes else no | {v: .}", r#"{"v":"yes"} {"v":"no"}"#),
            ("select(.a eq 'it\\'s') | .n", "0"),
            ("grep(.a ne x) | .l.[0]", "8"),
            ("grep(.n) | length(.n), keys(.l)", "2 [0]"),
            ("select(.n eq '10') | .l | each, $.a", r#"{"key":0,"value":7} "x""#),
            (".b = new | .c = .n | { .b: .c, d: bare }", r#"{"new":10,"d":"bare"} {"new":0,"d":"bare"}"#),
            ("sort(.a) | .n", "0 10"),
            ("{n} | group_by(.n)", r#"{"0":[{"n":0}],"10":[{"n":10}]}"#),
            // These are valid jq, so jq says what they mean.
            ("select(.n) | .n", "10 0"),
            ("if .n > 5 then 1 end | type", r#""number" "object""#),
            (".l | group_by(.)", "[[7]] [[8]]"),
        ],
    );
    assert_eq!(filter("--- [1, 2]\n---\na: ~\n", &[".", "--to", "yaml"]).succeeds(), "--- [1,2]\n---\na: ~\n");
}

#[test]
fn a_mistake_is_pointed_at() {
    filter("", &[".a | selct(.b)"]).fails_with(&["  .a | selct(.b)\n       ^\n", "did you mean select?"]);
    filter("", &["select(.a eq 'x') | lenght"]).fails_with(&["\n                      ^\n", "did you mean length?"]);
    filter("", &[".a |\n.b +* 1"]).fails_with(&["(line 2)", "  .b +* 1\n     ^\n"]);
    filter("{\"a\":1}\n\n{\"a\":\"x\"}\n", &[".a + 1"]).fails_with(&["stdin, line 3", "\"x\" + 1"]);
    filter("{}\n{\"a\":tru}\n", &["-n", "try [inputs] catch 0"]).fails_with(&["stdin, line 2", "invalid JSON"]);
    let desk = Desk::new();
    desk.put("a.csv", "id,caption\n1,x\n");
    desk.copy(&["a.csv", "-", "--jq", "select(.captoin != null)"]).fails_with(&["^", "did you mean caption?"]);
    desk.shell("rowlift filter .captoin a.csv").fails_with(&["did you mean caption?"]);
    desk.copy(&["a.csv", "-", "--jq", ".id"]).fails_with(&["a.csv, line 2", "must be an object"]);
    desk.copy(&["a.csv", "-", "--jq", "[inputs]"]).fails_with(&["one row at a time"]);
}

#[test]
fn output_comes_as_input_trickles_in_and_a_failure_does_not_wait_for_more() {
    let desk = Desk::new();
    for arguments in [&["filter", ".a + 1", "--jobs", "3"][..], &["filter", "-n", "inputs.a + 1"]] {
        let mut child = desk.start(arguments);
        let (mut stdin, mut lines) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        for number in 0..3 {
            writeln!(stdin, "{{\"a\":{number}}}").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), (number + 1).to_string());
        }
        writeln!(stdin, "{{\"a\":[]}}").unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(2));
    }
}

#[test]
fn failures_travel_down_a_pipeline_and_a_closed_pipe_is_none() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..40_000));
    for upstream in
        ["filter 'select(.id < 39000 or error)' a.csv", "filter '.a +' a.csv", "filter --typo", "copy gone.csv -"]
    {
        desk.shell(&format!("rowlift {upstream} | rowlift filter . | rowlift copy - t.db#t"))
            .fails_with(&["the command that writes this input failed"]);
        desk.shell(&format!("rowlift {upstream} | rowlift filter --slurp length"))
            .fails_with(&["writes this input failed"]);
        assert!(!desk.path("t.db").exists());
    }
    let ran = desk.shell("yes '{\"a\":1}' | rowlift filter .a | head -n 1; exit ${PIPESTATUS[1]}");
    assert_eq!((ran.stderr.clone(), ran.succeeds()), (String::new(), "1\n".into()));
}

#[test]
fn every_format_can_be_filtered_from_a_file_and_a_pipe() {
    let desk = Desk::new();
    desk.put("a.csv", "id,s\n1,x\n");
    for format in ["csv", "tsv.zst", "jsonl.gz", "yaml", "parquet", "arrow", "xlsx"] {
        let line = format!(
            "rowlift filter . a.csv --to {format} > b.{format} && rowlift filter .s b.{format} && \
             rowlift filter -r .s --from {format} < b.{format}"
        );
        assert_eq!(desk.shell(&line).succeeds(), "\"x\"\nx\n", "{format}");
    }
}

#[test]
fn any_count_of_jobs_gives_the_same_output() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(7));
    let row =
        |id| format!("{{\"id\":{id},{}\"s\":\"{}\"}}\n", ["", "\n"][random.usize(..2)], "é".repeat(random.usize(..90)));
    desk.put("a.json", (0..40_000).map(row).collect::<String>());
    let program = "select(.id % 3 > 0) | ., {id, s: (.s | length | tostring)}";
    let outputs =
        ["filter P a.json -j 1", "filter P a.json -j 5", "copy a.json - --jq P -j 1", "copy a.json - --jq P -j 5"].map(
            |command| desk.shell(&format!("rowlift {}", command.replace('P', &format!("'{program}'")))).succeeds(),
        );
    assert!(outputs[0].lines().count() == 53_332 && outputs.iter().all(|output| *output == outputs[0]));
}

#[test]
fn scripts_that_do_nothing_change_nothing() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(8));
    let kinds: [&[&str]; 8] = [
        &["1", "-20", "9007199254740993"],
        &["1.50", "2.25", "1e3"],
        &["0.123456789012345678901234567", "7"],
        &["00417", "52000"],
        &["2024-02-29", "0001-01-01"],
        &["2024-01-02 03:04:05.5", "2024-01-02 03:04:05"],
        &["true", "false"],
        &["\"\"", "\"a,\"\"b\nc\"", "é\\", "NA"],
    ];
    for round in 0..6 {
        let columns: Vec<&[&str]> = (0..6).map(|_| kinds[random.usize(..kinds.len())]).collect();
        let mut cell =
            |values: &&[&'static str]| if random.u8(..5) == 0 { "" } else { random.choice(*values).unwrap() };
        let rows = (0..30).map(|id| format!("{id},{}\n", columns.iter().map(&mut cell).collect::<Vec<_>>().join(",")));
        desk.put("a.csv", "id,a,b,c,d,e,f\n".to_string() + &rows.collect::<String>());
        for format in ["csv", "jsonl", "parquet"] {
            let copied = |script: &[&str]| {
                let target = format!("{round}-{}.{format}", script.len());
                desk.copy(&[&["a.csv", &target, "--mode", "replace"], script].concat()).succeeds();
                if format == "parquet" { desk.look(&[&target]).join("\n") } else { desk.text(&target) }
            };
            let expected = copied(&[]);
            let through_arrow = ["--jq", ".", "--exec", "cat", "--exec-format", "arrow"];
            // Arrow has values and no spellings.
            let scripts = [&["--jq", "."][..], &["--exec", "cat"]].into_iter();
            for script in scripts.chain((format == "parquet").then_some(&through_arrow[..])) {
                assert_eq!(copied(script), expected, "{script:?} to {format}");
            }
        }
    }
}

#[test]
fn columns_that_are_left_alone_keep_their_declarations() {
    let (desk, database) = (Desk::new(), Database::new(Engine::Postgres));
    database.execute(
        "create table s (id int primary key, price numeric(30,4), at timestamptz(3), b bytea, zip varchar(5), u uuid, \
         j jsonb, r real, n smallint, grown varchar(2), spelled int);
         insert into s values (1, 12345678901234567890.1230, '2024-01-02 03:04:05.678+01', '\\x00ff', '52000', \
         gen_random_uuid(), '{\"a\": [1]}', 0.1, 2, 'ab', 7)",
    );
    let program = ".n += 0.5 | .grown += \"c\" | .spelled |= tostring | .new = \"2024-01-02\"";
    let scripts = [
        &["--jq", program][..],
        &["--jq", program, "--exec", "cat"],
        &["--jq", program, "--exec", "cat", "--exec-format", "arrow"],
    ];
    for script in scripts {
        desk.copy(&[&[&*database.table("s"), &database.table("t")], script].concat()).succeeds();
        assert_eq!(
            database.value(
                "select string_agg(format_type(atttypid, atttypmod), ', ' order by attnum) from pg_attribute \
                 where attrelid = 't'::regclass and attnum > 0"
            ),
            "integer, numeric(30,4), timestamp(3) with time zone, bytea, character varying(5), uuid, jsonb, real, \
             double precision, text, text, date",
            "{script:?}"
        );
        let untouched = |table| database.lines(&format!("select id, price, at, b, zip, u, j, r from {table}"));
        assert_eq!(untouched("t"), untouched("s"));
        database.execute("drop table t");
    }
}

#[test]
fn a_late_key_or_value_changes_the_columns() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..40_000) + "4.5,last\n");
    let program =
        "select(.id == 0 or .id == 39999 or .id == 4.5) | {id} + if .id == 39999 then {late: true} else {} end";
    desk.copy(&["a.csv", "b.parquet", "--jq", program]).succeeds();
    assert_eq!(desk.look(&["b.parquet"]), ["id double, late boolean", "0.0|NULL", "39999.0|true", "4.5|NULL"]);
    desk.copy(&["a.csv", "none.parquet", "--jq", "empty"]).succeeds();
    assert_eq!(desk.look(&["none.parquet"]), ["id double, note text"]);
    let limited = desk.copy(&["a.csv", "-", "--jq", "select(.id > 30000) | {id}", "--limit", "1"]);
    assert_eq!(limited.succeeds(), "{\"id\":30001}\n");
}

#[test]
fn faulty_rows_stop_the_run_or_are_set_aside_with_their_place() {
    let desk = Desk::new();
    desk.put("a.csv", "id,s\n1,a\n2,b,extra\n3,c\nid,s\n4,d\n");
    let arguments = ["a.csv", "b.csv", "--jq", "., if .id == 3 then error(\"no threes\") end"];
    desk.copy(&arguments).fails_with(&["a.csv, line 3", "--rejects"]);
    let summary = desk.summary(&[&arguments[..], &["--rejects", "r.jsonl"]].concat());
    assert_eq!((&summary["rejected"], &summary["repeated_headers"]), (&2.into(), &1.into()));
    assert_eq!(desk.text("b.csv"), "id,s\n1,a\n1,a\n4,d\n4,d\n");
    assert_eq!(desk.shell("rowlift filter -r '\"\\(.line) \\(.raw)\"' r.jsonl").succeeds(), "3 2,b,extra\n4 3,c\n");
}

#[test]
fn a_changed_program_does_not_resume_from_the_old_one() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..30_000));
    let run = |jq| desk.copy(&["a.csv", "b.csv", "--resume", "--memory", "2MB", "--type", "id=int16", "--jq", jq]);
    run(".id *= 2").fails_with(&["range"]);
    run(".id *= -1").succeeds();
    assert_eq!(desk.shell("rowlift filter -s 'map(.id) | max' b.csv").succeeds(), "0\n");
}

#[test]
fn a_program_that_builds_rows_and_gives_none_claims_no_columns() {
    let desk = Desk::new();
    let load = |id: u8| {
        desk.copy(&["a.csv", "a.db#t", "--mode", "append", "--jq", &format!("select(.id == {id}) | {{a: .q}}")])
    };
    desk.put("a.csv", "id,q\n1,5\n");
    load(9).fails_with(&["no columns"]);
    load(1).succeeds();
    load(9).succeeds();
    assert_eq!(desk.look(&["a.db#t"])[1..], ["5"]);
}
