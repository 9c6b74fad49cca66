//! `copy --exec`.

use std::time::{Duration, Instant};

use crate::harness::{Desk, Ran, numbered_rows};

fn desk_with_rows() -> Desk {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..40_000));
    desk
}

#[test]
fn the_example_cleans_captions_and_keeps_every_digit() {
    let desk = Desk::new();
    desk.put("a.csv", "caption,year,n\nPier,1931,0.1234567890123456789010\n ,1950,1\nQuai é,19x4,2\n");
    let example = concat!("python3 '", env!("CARGO_MANIFEST_DIR"), "/../../examples/clean_captions.py'");
    desk.copy(&["a.csv", "b.parquet", "--exec", example]).succeeds();
    assert_eq!(
        desk.look(&["b.parquet"]),
        [
            "caption text, year int64, n decimal(38,22)",
            "Pier|1931|0.1234567890123456789010",
            "Quai é|NULL|2.0000000000000000000000"
        ]
    );
}

#[test]
fn it_may_buffer_everything_or_stop_reading_early() {
    let desk = desk_with_rows();
    for (command, rows) in
        [("sort", 40_000), ("sed p", 80_000), ("head -n 3", 3), ("echo '{\"id\":1}'", 1), ("true", 0)]
    {
        let arguments = ["a.csv", "b.csv", "--mode", "replace", "--allow-empty", "--exec", command];
        assert_eq!(desk.summary(&arguments)["inserted"], rows, "{command}");
    }
}

#[test]
fn a_failure_names_the_status_and_leaves_the_target_unchanged() {
    let desk = desk_with_rows();
    desk.copy(&["a.csv", "t.db#t", "--limit", "1"]).succeeds();
    let before = desk.look(&["t.db#t"]);
    for (command, words) in [
        ("cat; echo out of luck >&2; exit 3", &["status 3", "out of luck"][..]),
        ("head -n 5; kill -9 $$", &["signal: 9"]),
        ("no-such-plug-in", &["status 127"]),
        ("cat; echo done", &["the plug-in's output, line 40001", "not a JSON object"]),
    ] {
        desk.copy(&["a.csv", "t.db#t", "--mode", "replace", "--exec", command]).fails_with(words);
        assert_eq!(desk.look(&["t.db#t"]), before);
    }
    desk.shell("rowlift copy a.csv b.csv --rejects r.csv --exec 'rowlift filter error | cat'")
        .fails_with(&["the command that writes this input failed"]);
    desk.copy(&["a.csv", "b.csv", "--exec", "echo text", "--exec-format", "arrow"]).fails_with(&["Arrow IPC stream"]);
}

#[test]
fn it_runs_once_though_the_load_starts_again() {
    let desk = desk_with_rows();
    desk.copy(&["a.csv", "s.db#s"]).succeeds();
    let command = "echo ran >> runs; cat; echo '{\"id\":0.5,\"late\":1}'";
    desk.copy(&["s.db#s", "b.parquet", "--exec", command]).succeeds();
    assert_eq!(desk.look(&["b.parquet"])[0], "id double, note text, late int64");
    assert_eq!(desk.text("runs"), "ran\n");
}

#[test]
fn faulty_rows_of_the_source_never_reach_it_and_are_not_lost() {
    let desk = Desk::new();
    desk.put("a.csv", "id,s\n1,a\n2,b,extra\n3,c\n");
    for format in ["jsonl", "arrow"] {
        let arguments = ["a.csv", "b.csv", "--mode", "replace", "--exec", "cat", "--exec-format", format];
        desk.copy(&arguments).fails_with(&["a.csv, line 3", "--rejects"]);
        assert_eq!(desk.summary(&[&arguments[..], &["--rejects", "r.jsonl"]].concat())["rejected"], 1);
        assert_eq!(desk.text("b.csv"), "id,s\n1,a\n3,c\n");
        assert_eq!(
            desk.shell("rowlift filter -r '[.source, .line, .raw] | @tsv' r.jsonl").succeeds(),
            "a.csv\t3\t2,b,extra\n"
        );
    }
}

#[test]
fn secrets_stay_out_of_its_environment() {
    let desk = desk_with_rows();
    desk.put(".home/connections.yaml", "connections:\n  shop:\n    url: shop.db\n    password: ${SHOP_KEY}\n");
    let variables = "ROWLIFT_CONN_X=hidden PGPASSWORD=hidden MYSQL_PWD=hidden SHOP_KEY=hidden PLAIN=shown";
    desk.shell(&format!("{variables} rowlift copy a.csv b.csv --exec 'env > seen; cat'")).succeeds();
    assert!(desk.text("seen").contains("PLAIN=shown") && !desk.text("seen").contains("hidden"));
}

#[cfg(unix)]
#[test]
fn it_ends_with_our_process() {
    let desk = desk_with_rows();
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let (started, mark) = (Instant::now(), format!("started-{signal}"));
        let child = desk.start(&["copy", "a.csv", "b.csv", "--exec", &format!("(touch {mark}; sleep 120) | cat")]);
        while !desk.path(&mark).exists() {
            assert!(started.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(10));
        }
        // SAFETY: it takes no pointers, and the process is our own child.
        unsafe { libc::kill(child.id() as i32, signal) };
        // The plug-in shares standard error, so that ends only when all its processes have.
        assert_ne!(Ran::of(child).status, Some(0));
        assert!(started.elapsed() < Duration::from_secs(100) && !desk.path("b.csv").exists());
    }
}
