//! What a flow with state gives for single changes, and how that state survives.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rowlift_core::{ErrorKind, Mode, Result};
use rowlift_files::Location;
use rowlift_store::{Entries, Store, Tree};

use crate::kept_world::{Follower, World};

const ITEMS: &str = "t: id int64, n int64, s text";
const SUMS: &str = "select s, sum(n) as total from t group by s";

fn loaded(tables: &[&str], rows: &[&str], sql: Option<&str>, prepare: impl FnOnce(&mut Follower)) -> (World, Follower) {
    let world = World::new(tables);
    world.commit(rows);
    let mut follower = Follower::new(&world, sql);
    prepare(&mut follower);
    follower.load().unwrap();
    (world, follower)
}

fn after(follower: &mut Follower, changes: &[&str]) -> Result<Vec<String>> {
    follower.world.commit(changes);
    follower.catch_up()
}

#[track_caller]
fn assert_needs_reload<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Altered { reload: true } && error.message().contains(words), "{error:?}");
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let states = std::fs::read_dir(folder).unwrap().flat_map(|state| std::fs::read_dir(state.unwrap().path()).unwrap());
    states.map(|file| file.unwrap().path()).map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn only_the_rows_that_differ_come_out() {
    let (_, mut follower) = loaded(&[ITEMS], &["+1|5|a", "+2|7|a", "+3|1|b"], Some(SUMS), |_| ());
    assert_eq!(
        after(&mut follower, &["=1|6|a", "-3|NULL|NULL", "+4|2|NULL"]).unwrap(),
        ["+NULL|2@2", "=a|13@2", "-b|1@2"]
    );
    assert_eq!(after(&mut follower, &["=1|7|a", "=2|6|as before"]).unwrap(), [""; 0]);
}

#[test]
fn a_reading_of_the_same_rows_writes_nothing() {
    let (_, mut follower) = loaded(&[ITEMS], &["+1|5|a", "+2|7|a"], Some(SUMS), |_| ());
    after(&mut follower, &["+3|1|b"]).unwrap();
    let before = files(follower.folder.path());
    assert_eq!(after(&mut follower, &["clear", "+3|1|b", "+2|7|a", "+1|5|a", "-9|NULL|NULL"]).unwrap(), [""; 0]);
    assert_eq!(files(follower.folder.path()), before);
}

#[test]
fn no_expression_sees_the_middle_of_a_transaction() {
    let sql =
        "select t.id, 12 / (t.n - u.n) as ratio, 12 / (select sum(n) from t) as share from t join u on t.id = u.id";
    let (_, mut follower) = loaded(&[ITEMS, "u: id int64, n int64"], &["+1|4|a", "1:+1|1"], Some(sql), |_| ());
    assert_eq!(after(&mut follower, &["=1|0|a", "=1|1|a", "1:=1|4"]).unwrap(), ["=1|-4|12@2"]);
    assert!(after(&mut follower, &["1:=1|1"]).unwrap_err().message().contains("Divide by zero"));
}

#[test]
fn a_float_that_goes_leaves_no_trace_in_a_sum() {
    let (_, mut follower) =
        loaded(&["t: id int64, x double"], &["+1|0.1"], Some("select sum(x), avg(x) from t"), |_| ());
    after(&mut follower, &["+2|1e300", "+3|NaN", "+4|-Infinity", "+5|5e-324"]).unwrap();
    assert_eq!(follower.lines(), ["NaN|NaN"]);
    after(&mut follower, &["-3|NULL"]).unwrap();
    assert_eq!(follower.lines(), ["-Infinity|-Infinity"]);
    after(&mut follower, &["-2|NULL", "-4|NULL", "-5|NULL"]).unwrap();
    assert_eq!(follower.lines(), ["0.1|0.1"]);
}

#[test]
fn a_stated_key_is_checked_when_a_transaction_ends() {
    let (_, mut follower) =
        loaded(&[ITEMS], &["+1|5|a", "+2|7|b"], None, |follower| follower.flow.keys.key = vec!["s".into()]);
    assert_eq!(after(&mut follower, &["=1|5|b", "=2|7|a"]).unwrap(), ["=2|7|a@2", "=1|5|b@2"]);
    assert_eq!(after(&mut follower, &["+3|1|a"]).unwrap_err().message(), "the result has the key s = a more than once");
    assert!(follower.load().unwrap_err().message().contains("s = a"));
    assert_eq!(after(&mut follower, &["-2|NULL|NULL"]).unwrap(), ["=3|1|a@4"]);
}

#[test]
fn sql_that_cannot_be_kept_live_is_refused_before_anything_is_written() {
    let world = World::new(&[ITEMS]);
    for (sql, reason) in [
        ("select id, now() from t", "now() cannot be kept live"),
        ("select s from t where n > (select max(n) * random() from t) group by s", "random() cannot be kept live"),
        ("select * from t where date '2020-01-01' < current_date", "current_date() cannot"),
        ("select * from t limit 3", "LIMIT or OFFSET without ORDER BY"),
        (
            "with recursive r as (select id from t union all select id + 1 from r where id < 9) select * from r",
            "WITH RECURSIVE",
        ),
        ("select id from t p where n not in (select n from t q where q.s = p.s)", "this NOT IN"),
    ] {
        let follower = Follower::new(&world, Some(sql));
        let error = follower.open().err().expect(sql);
        assert!(error.message().contains(reason) && error.suggested_fix().is_some(), "{sql}: {error}");
        assert!(files(follower.folder.path()).is_empty());
    }
}

#[test]
fn a_subquery_for_one_value_may_not_have_several_rows() {
    let sql = "select id from t where n > (select n from t where s = 'limit')";
    let (_, mut follower) = loaded(&[ITEMS], &["+1|5|limit", "+2|7|b"], Some(sql), |_| ());
    assert!(after(&mut follower, &["+3|6|limit"]).unwrap_err().message().contains("several rows"));
}

#[test]
fn what_is_kept_is_explained_with_its_costs() {
    let sql = "select p.s, median(p.n), rank() over (order by p.s) from t p join t q on p.n = q.id, t r group by p.s";
    let explanation = Follower::new(&World::new(&[ITEMS]), Some(sql)).open().unwrap().1.join("\n");
    for words in
        ["join on p.n = q.id\n", "no equality (warning", "groups by p.s (warning: for median", "over all rows (warning"]
    {
        assert!(explanation.contains(words), "{explanation}");
    }
}

#[test]
fn a_rejected_change_leaves_its_key_as_it_was() {
    let (_, mut follower) = loaded(&[ITEMS], &["+1|5|a", "+2|7|a"], Some(SUMS), |_| ());
    assert!(
        after(&mut follower, &["=1|many|b"])
            .unwrap_err()
            .message()
            .starts_with("t, row 1 (id = 1), column n: \"many\"")
    );
    follower.flow.rejects = Some(Location::parse("rejects.csv"));
    assert_eq!(follower.catch_up().unwrap(), [""; 0]);
    assert_eq!(after(&mut follower, &["clear", "+1|many|b", "+3|few|c", "+4|1|a"]).unwrap(), ["=a|6@3"]);
    let values: Vec<_> = follower.targets[0].faults.iter().map(|fault| fault.value.as_deref().unwrap()).collect();
    assert_eq!(values, ["many", "many", "few"]);
    // The text is now b, which only the rejected change has told.
    assert_needs_reload(after(&mut follower, &["=1|2|as before"]), "leaves out a value");
}

#[test]
fn values_that_outgrow_their_types_ask_for_a_new_load() {
    let (_, mut follower) = loaded(&[ITEMS], &["+1|9223372036854775807|a"], Some(SUMS), |_| ());
    assert_needs_reload(after(&mut follower, &["+2|1|a"]), "64 bits");
    follower.load().unwrap();
    assert_eq!(after(&mut follower, &["+3|1|a"]).unwrap(), ["=a|9223372036854775809@3"]);

    let (_, mut follower) = loaded(&["t: id int64, n numeric, s text"], &["+1|1.5|a"], Some(SUMS), |_| ());
    assert_eq!(after(&mut follower, &["+2|2|a"]).unwrap(), ["=a|3.5@2"]);
    assert_needs_reload(after(&mut follower, &["+3|0.25|a"]), "more digits");
    follower.load().unwrap();
    assert_eq!(follower.lines(), ["a|3.75"]);
}

#[test]
fn state_that_is_missing_damaged_or_for_other_columns_asks_for_a_new_load() {
    let rows: Vec<String> = (0..500).map(|id| format!("+{id}|1|group {id}")).collect();
    let rows: Vec<&str> = rows.iter().map(String::as_str).collect();
    let (world, mut follower) = loaded(&[ITEMS], &rows, Some(SUMS), |follower| follower.flow.memory = 64 << 10);
    world.commit(&["clear"]);
    let whole = files(follower.folder.path());
    assert!(whole.len() > 3);
    for (path, bytes) in &whole {
        let flipped: Vec<u8> = bytes.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 3)).collect();
        for damaged in [None, Some(&flipped[..]), Some(&bytes[..bytes.len() / 2])] {
            damaged.map_or_else(|| std::fs::remove_file(path), |bytes| std::fs::write(path, bytes)).unwrap();
            assert_needs_reload(follower.catch_up(), "missing or damaged");
        }
        std::fs::write(path, bytes).unwrap();
    }
    world.tables().logged[0].table.columns[1].ty = "int32".parse().unwrap();
    assert_needs_reload(follower.catch_up(), "other columns");
    world.tables().logged[0].table.columns[1].ty = "int64".parse().unwrap();
    assert_eq!(follower.catch_up().unwrap().len(), 500);
}

#[test]
fn a_load_that_never_reaches_the_target_leaves_the_old_state_in_use() {
    let (world, mut follower) = loaded(&[ITEMS], &["+1|5|a"], Some(SUMS), |_| ());
    after(&mut follower, &["+2|1|a"]).unwrap();
    follower.die();
    world.commit(&["+3|1|a"]);
    follower.open().unwrap().0.snapshot().unwrap();
    assert_eq!(follower.catch_up().unwrap_err().kind(), ErrorKind::Altered { reload: false });
    assert_eq!(follower.catch_up().unwrap(), ["=a|7@3"]);
    assert_eq!(std::fs::read_dir(follower.folder.path()).unwrap().count(), 1);
}

#[test]
fn one_change_that_reaches_many_rows_comes_in_pieces() {
    let sql = "select n, i from t, generate_series(1, 3000) g(i)";
    let (_, mut follower) =
        loaded(&[ITEMS], &["+1|5|a"], Some(sql), |follower| (follower.flow.memory, follower.bytes) = (1 << 20, 10_000));
    assert_eq!(after(&mut follower, &["=1|6|a"]).unwrap().len(), 6000);
    assert!(follower.pieces > 10);
}

#[test]
fn history_gets_each_transaction_of_each_table() {
    let (world, mut follower) = loaded(&[ITEMS, "u: id int64, n int64"], &["+1|5|a"], None, |follower| {
        (follower.flow.mode, follower.flow.transformation.condition) = (Mode::History, Some("n > 0".into()));
    });
    [&["=1|6|a", "=1|7|as before"][..], &["=1|0|a", "1:+1|1"], &["=1|8|b"]]
        .iter()
        .for_each(|changes| world.commit(changes));
    assert_eq!(follower.catch_up().unwrap(), ["=1|7|a@2", "-1|7|a@3", "+1|8|b@4", "+1|1@3"]);
}

#[test]
fn the_store_agrees_with_a_map_in_memory_across_rollbacks() {
    for (seed, memory) in [(1, 1 << 12), (2, 1 << 16), (3, 1 << 24)] {
        let (folder, mut rng, tree) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed), Tree(1));
        let (mut store, mut model) = (Store::create(folder.path(), memory), BTreeMap::<Vec<u8>, Vec<u8>>::new());
        let mut released = (store.commit().unwrap(), model.clone());
        for _ in 0..60 {
            let mut entries = Entries::default();
            for _ in 0..[1, 30, 900][rng.usize(0..3)] {
                // Long keys that differ only at their ends make the tree deep.
                let number = rng.u16(0..3000);
                let key = [vec![7; if number % 50 == 0 { 3000 } else { 0 }], number.to_be_bytes().into()].concat();
                let value = vec![rng.u8(..); rng.usize(0..3)];
                let old = if value.is_empty() { model.remove(&key) } else { model.insert(key.clone(), value.clone()) };
                entries.push(&key, i64::from(!value.is_empty()) - i64::from(old.is_some()), &value);
            }
            store.write(tree, &mut entries).and_then(|()| store.settle(tree)).unwrap();
            let mark = store.commit().unwrap();
            if rng.u8(0..4) == 0 {
                drop(store);
                (store, model) = (Store::open(folder.path(), memory, released.0).unwrap(), released.1.clone());
            } else {
                store.release();
                released = (mark, model.clone());
            }
            let (mut cursor, mut lookup, from) =
                (store.old(tree).cursor(), store.old(tree).lookup(), rng.u16(0..3000).to_be_bytes());
            cursor.seek(&from).unwrap();
            for (key, value) in model.range(from.to_vec()..) {
                assert_eq!(
                    cursor.entry().map(|entry| (entry.key, entry.value, entry.old)),
                    Some((&key[..], &value[..], 1))
                );
                cursor.step().unwrap();
            }
            assert!(cursor.entry().is_none());
            for key in (0..100).map(|_| rng.u16(0..3000).to_be_bytes()) {
                assert_eq!(lookup.get(&key).unwrap(), model.get(&key[..]).map(Vec::as_slice));
            }
        }
        drop(store);
        assert!(std::fs::read_dir(folder.path()).unwrap().count() < 30);
    }
}
