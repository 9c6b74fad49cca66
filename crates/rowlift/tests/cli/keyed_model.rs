//! Random sequences of snapshots and deltas through the modes that go by key, against a model in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rowlift_testkit::{Database, Engine};
use serde_json::json;

use crate::harness::Desk;

type Key = (i64, &'static str);
type Cells = (Option<i64>, Option<&'static str>);
type Rows = BTreeMap<Key, Cells>;

/// Spellings that a careless collation takes for the same.
const WORDS: [&str; 6] = ["ab", "AB", "ab ", "e", "é", "it's"];
const TYPES: [&str; 8] = ["--type", "a=bigint", "--type", "b=text", "--type", "n=bigint", "--type", "w=text"];

fn random_cells(random: &mut Rng) -> Cells {
    (
        random.bool().then(|| random.i64(0..3)),
        random.choice([None, Some("")].into_iter().chain(WORDS.map(Some)).collect::<Vec<_>>()).unwrap(),
    )
}

fn next_snapshot(before: &Rows, random: &mut Rng) -> Rows {
    let mut rows = Rows::new();
    for key in (0..4).flat_map(|number| WORDS.map(|word| (number, word))) {
        match (random.u8(0..4), before.get(&key)) {
            (0, _) => None,
            (1 | 2, Some(cells)) => rows.insert(key, *cells),
            _ => rows.insert(key, random_cells(random)),
        };
    }
    rows
}

fn line(((a, b), (n, w)): (&Key, &Cells)) -> String {
    format!("{a}|{b}|{}|{}", n.map_or("NULL".into(), |n| n.to_string()), w.unwrap_or("NULL"))
}

fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.into_iter().collect();
    lines.sort();
    lines
}

#[derive(Clone, Default)]
struct Model {
    current: Rows,
    closed: Vec<String>,
}

impl Model {
    /// Applies rows and deletions. Returns the counts of inserted, updated, deleted and unchanged keys.
    fn apply(&mut self, mode: &str, rows: &Rows, deleted: &[Key]) -> [u64; 4] {
        let mut counts = [0; 4];
        for (key, cells) in rows {
            let kind = self.current.get(key).map_or(0, |old| if old != cells && mode != "new" { 1 } else { 3 });
            counts[kind] += 1;
            if kind != 3 {
                self.closed.extend(self.current.insert(*key, *cells).map(|old| line((key, &old))));
            }
        }
        for (key, old) in deleted.iter().filter_map(|key| self.current.remove_entry(key)) {
            counts[2] += 1;
            self.closed.push(line((&key, &old)));
        }
        counts
    }

    fn lines(&self, mode: &str) -> Vec<String> {
        let closed = self.closed.iter().filter(|_| mode == "history").cloned();
        sorted(self.current.iter().map(line).chain(closed))
    }
}

fn assert_versions_are_sound(database: &Database, model: &Model) {
    let open = database.lines("select a, b, n, w from t where valid_to is null and is_current = true");
    assert_eq!(sorted(open), model.lines("mirror"));
    let odd = "select count(*) from t where valid_to <= valid_from or (valid_to is not null and is_current = true)";
    assert_eq!(database.value(odd), "0");
    let overlaps = "select count(*) from t x join t y on x.a = y.a and x.b = y.b and x.valid_from < y.valid_from
                    and (x.valid_to is null or x.valid_to > y.valid_from)";
    assert_eq!(database.value(overlaps), "0");
}

pub fn check(engine: Engine, mode: &str, seed: u64) {
    let (desk, database, mut random) = (Desk::new(), Database::new(engine), Rng::with_seed(seed));
    let (table, mut model, mut rows) = (database.table("t"), Model::default(), Rows::new());
    let held = || sorted(database.lines("select a, b, n, w from t"));
    for step in 0..7 {
        let context = format!("{mode}, seed {seed}, step {step}");
        rows = next_snapshot(&rows, &mut random);
        let is_delta = step > 0 && matches!(mode, "upsert" | "history") && random.bool();
        let mut absent: Vec<Key> = model.current.keys().filter(|key| !rows.contains_key(key)).copied().collect();
        absent.retain(|_| if is_delta { random.bool() } else { matches!(mode, "mirror" | "history") });
        let mut documents: Vec<_> =
            rows.iter().map(|((a, b), (n, w))| json!({"a": a, "b": b, "n": n, "w": w})).collect();
        if is_delta {
            documents.iter_mut().for_each(|document| document["_op"] = "update".into());
            documents.extend(absent.iter().map(|(a, b)| json!({"_op": "delete", "a": a, "b": b})));
        }
        random.shuffle(&mut documents);
        desk.put("s.jsonl", documents.iter().map(|document| format!("{document}\n")).collect::<String>());
        let mut arguments = [&["s.jsonl", &table, "--mode", mode, "--key", "a,b"][..], &TYPES].concat();
        arguments.extend(is_delta.then_some("--changes"));

        let before = model.lines(mode);
        let expected = model.apply(mode, &rows, &absent);
        let counts = |more: &[&str]| {
            let summary = desk.summary(&[&arguments, more].concat());
            ["inserted", "updated", "deleted", "unchanged"].map(|name| summary[name].as_u64().unwrap())
        };
        if step % 3 == 2 {
            let mut child = desk.start(&[&["copy"], &arguments[..]].concat());
            std::thread::sleep(Duration::from_millis(random.u64(2..60)));
            child.kill().and_then(|()| child.wait()).unwrap();
            assert!([before, model.lines(mode)].contains(&held()), "{context}: half applied");
            counts(&[]);
        } else {
            assert_eq!(counts(&["--dry-run"]), expected, "{context}");
            assert!(step == 0 || held() == before, "{context}: a dry run wrote");
            assert_eq!(counts(&[]), expected, "{context}");
        }
        assert_eq!(held(), model.lines(mode), "{context}");
        if mode == "history" {
            assert_versions_are_sound(&database, &model);
        }
    }
    assert_eq!(database.tables(), ["t"]);
}
