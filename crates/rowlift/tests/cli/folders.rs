//! Files and folders as targets: modes, atomic publishing, partitions and sizes.

use std::path::Path;

use crate::harness::{Desk, Ran, numbered_rows, stalled_load};

fn files_below(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => names.extend(files_below(&entry.path()).iter().map(|inner| format!("{name}/{inner}"))),
            false => names.push(name),
        }
    }
    names.sort();
    names
}

#[test]
fn the_modes_work_on_every_kind_of_file() {
    for target in ["t.csv", "t.tsv.gz", "t.json", "t.json.zst", "t.jsonl", "t.yaml", "t.parquet", "t.arrow", "t/"] {
        let desk = Desk::new();
        desk.put("a.csv", "id,s\n1,x\n").put("b.csv", "s,id\ny,2\n").put("none.csv", "id,s\n");
        desk.copy(&["a.csv", target]).succeeds();
        desk.copy(&["b.csv", target]).fails_with(&["already holds rows"]);
        desk.copy(&["none.csv", target, "--mode", "replace"]).fails_with(&["--allow-empty"]);
        desk.copy(&["b.csv", target, "--mode", "append"]).succeeds();
        assert_eq!(desk.look(&[target]), ["id int64, s text", "1|x", "2|y"], "{target}");
        desk.copy(&["b.csv", target, "--mode", "replace"]).succeeds();
        assert_eq!(desk.look(&[target]), ["s text, id int64", "y|2"], "{target}");
        assert_eq!(files_below(&desk.path("")).len(), 4 + target.ends_with('/') as usize);
    }
}

#[test]
fn appending_follows_the_old_file_or_refuses() {
    let desk = Desk::new();
    desk.put("new.jsonl", "{\"b\":1.125,\"a\":\"ü\"}").put("t.csv", "a;b\r\nx;7");
    desk.copy(&["new.jsonl", "t.csv", "--mode", "append"]).succeeds();
    assert_eq!(desk.text("t.csv"), "a;b\r\nx;7\nü;1.125\r\n");
    for old in [&b"a;b\nx;7,25\n"[..], b"a,b\nS\xFCd,1\n", b"a,b,\nx,1,\n", b"a,b\nx,\"1\n"] {
        desk.put("t.csv", old).copy(&["new.jsonl", "t.csv", "--mode", "append"]).fails_with(&["cannot append"]);
        assert_eq!(std::fs::read(desk.path("t.csv")).unwrap(), old);
    }
    desk.put("notes.txt", "my notes\n").copy(&["new.jsonl", "notes.txt"]).fails_with(&["already holds"]);
}

#[test]
fn a_killed_run_leaves_the_old_target_and_the_next_clears_up() {
    for target in ["t.csv", "t/"] {
        let desk = Desk::new();
        desk.put("a.csv", "id,note\n1,old\n").copy(&["a.csv", target, "--to", "csv"]).succeeds();
        let before = files_below(&desk.path("")).len();
        let mut child = stalled_load(&desk, &[target, "--mode", "replace"]);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(desk.look(&[target])[1..], ["1|old"]);
        desk.copy(&["a.csv", target, "--mode", "replace"]).succeeds();
        assert_eq!(files_below(&desk.path("")).len(), before);
    }
}

#[test]
fn four_processes_append_at_once() {
    let desk = Desk::new();
    desk.put("a.csv", numbered_rows(0..5000));
    for target in ["t.csv", "t.parquet", "t/"] {
        let children = [(); 4].map(|()| desk.start(&["copy", "a.csv", target, "--mode", "append"]));
        children.into_iter().for_each(|child| _ = Ran::of(child).succeeds());
        assert_eq!(desk.summary(&[target, "x.csv", "--dry-run"])["read"], 20_000);
    }
}

#[test]
fn a_full_disk_leaves_the_target_as_it_was() {
    let desk = Desk::new();
    desk.put("small.csv", "id,note\n1,old\n").put("big.csv", numbered_rows(0..100_000));
    for target in ["t.csv", "t.db#t"] {
        desk.copy(&["small.csv", target]).succeeds();
        desk.shell(&format!("ulimit -f 1000; rowlift copy big.csv '{target}' --mode replace"))
            .fails_with(&["free some space"]);
        assert_eq!(desk.look(&[target])[1..], ["1|old"]);
    }
    assert_eq!(files_below(&desk.path("")), ["big.csv", "small.csv", "t.csv", "t.db"]);
}

#[test]
fn partitions_come_back_with_their_values_and_only_listed_files_are_deleted() {
    let desk = Desk::new();
    desk.put("a.csv", "zip,n,v\n007,1,a\n../x,2,b\n,3,c\n007,1,d\n").put("out/mine.txt", "keep me");
    let partitioned = ["a.csv", "out/", "--partition-by", "zip,n", "--mode", "replace"];
    desk.copy(&partitioned).succeeds();
    let mut rows = desk.look(&["out"]);
    rows[1..].sort();
    assert_eq!(rows, ["zip text, n int64, v text", "../x|2|b", "007|1|a", "007|1|d", "NULL|3|c"]);
    desk.put("a.csv", "zip,n,v\n9,9,z\n").copy(&partitioned).succeeds();
    let files = files_below(&desk.path("out"));
    assert!(files.len() == 3 && files[1] == "mine.txt" && files[2].starts_with("zip=9/n=9/part-"), "{files:?}");
    desk.put("out/stray.csv", "v\nq\n");
    assert!(desk.summary(&["out", "back.csv"])["left_out"].to_string().contains("stray.csv"));
}

#[test]
fn no_file_exceeds_the_size_limit_and_the_order_holds() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(11));
    let text: String =
        std::iter::once("id,n\n".into()).chain((0..40_000).map(|id| format!("{id},{}\n", random.i64(..)))).collect();
    desk.put("a.csv", &text);
    for format in ["csv", "json.gz", "parquet", "arrow"] {
        desk.copy(&["a.csv", "out/", "--to", format, "--max-file-size", "100KB", "--mode", "replace"]).succeeds();
        let sizes: Vec<u64> = files_below(&desk.path("out"))
            .iter()
            .map(|name| desk.path("out").join(name).metadata().unwrap().len())
            .collect();
        assert!(sizes.len() > 4 && sizes.iter().all(|&size| size <= 100_000), "{format}: {sizes:?}");
        assert!(desk.copy(&["out", "-", "--to", "csv"]).succeeds() == text);
    }
}

#[test]
fn many_files_become_many_tables_and_back() {
    let desk = Desk::new();
    desk.put("in/a.csv", "x\n1\n").put("in/b.jsonl", "{\"y\":\"2\"}");
    desk.copy(&["in/", "t.db#raw_*"]).succeeds();
    desk.copy(&["t.db", "out/*.csv"]).succeeds();
    assert_eq!([desk.text("out/raw_a.csv"), desk.text("out/raw_b.csv")], ["x\n1\n", "y\n2\n"]);
    desk.copy(&["t.db#*", "one.csv"]).fails_with(&["several tables"]);
}
