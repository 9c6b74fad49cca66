//! Standard input and output.

use crate::harness::{Desk, numbered_rows};

#[test]
fn a_failure_upstream_fails_the_next_command() {
    let desk = Desk::new();
    desk.put("bad.csv", numbered_rows(0..40_000) + "1,2,3\n");
    for upstream in
        ["bad.csv - --to csv", "bad.csv - --to jsonl.gz", "bad.csv - --to arrow", "gone.csv -", "bad.csv - --typo"]
    {
        let ran = desk.shell(&format!("rowlift copy {upstream} | rowlift copy - t.db#t --rejects r.csv"));
        ran.fails_with(&["the command that writes this input failed"]);
        assert!(!desk.path("t.db").exists());
    }
}

#[test]
fn every_format_passes_through_a_pipe_without_being_named() {
    let desk = Desk::new();
    desk.put("a.csv", "id,s\n1,x\n");
    for format in ["csv", "tsv.zst", "json", "jsonl", "yaml", "parquet", "arrow", "xlsx"] {
        assert_eq!(
            desk.shell(&format!("rowlift copy a.csv - --to {format} | rowlift copy - - --to csv")).succeeds(),
            "id,s\n1,x\n"
        );
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let desk = Desk::new();
    let ran = desk.put("a.csv", numbered_rows(0..50_000)).shell("set -o pipefail; rowlift copy a.csv - | head -n 1");
    assert_eq!(ran.stderr, "");
    assert!(ran.succeeds().starts_with("{\"id\":0,"));
}

#[test]
fn a_limit_ends_an_endless_input() {
    assert_eq!(
        Desk::new().shell("yes 1,2 | rowlift copy - - --no-header --limit 2 --to tsv").succeeds(),
        "column1\tcolumn2\n1\t2\n1\t2\n"
    );
}

#[test]
fn a_table_for_people_is_aligned_and_cannot_steer_the_terminal() {
    let desk = Desk::new();
    desk.put("a.csv", "n,s\n10,\x1b[31mred\n7,\n");
    assert_eq!(
        desk.copy(&["a.csv", "-", "--to", "table"]).succeeds(),
        " n  s\n--  -------------\n10  \\u{1b}[31mred\n 7  NULL\n"
    );
}
