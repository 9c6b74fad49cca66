//! Seeded changes through many queries, whose live results must equal those of a batch run.

use fastrand::Rng;
use rowlift_core::change_log::RowChange::{Delete, Insert, Moved, Update};
use rowlift_transform::{Input, Sql, SqlOptions};

use crate::kept_queries::{self, Query};
use crate::kept_world::{Event, Follower, OMITTED, Row, World, read};

const TABLES: [&str; 3] =
    ["t: id int64, a int32, b int64, s text, x double", "u: id int64, a int32, c int64", "v: a int32, c int64"];

/// A row for one of the three tables. `ids` is how many keys there are.
pub fn random_row(table: usize, ids: usize, rng: &mut Rng) -> Row {
    let (id, text) = (
        rng.usize(0..if table == 0 { ids } else { ids / 3 }),
        ["p", "q", "", &"long ".repeat(60)][rng.usize(0..4)].to_string(),
    );
    let [a, b, x] = [rng.i32(0..4), rng.i32(-2..7), rng.i32(-9..9)].map(f64::from);
    let [a, b, s, x] =
        [a.to_string(), b.to_string(), text, (x / 4.0).to_string()].map(|cell| (rng.u8(0..8) > 0).then_some(cell));
    match table {
        0 => vec![Some(id.to_string()), a, b, s, x],
        1 => vec![Some(id.to_string()), a, b],
        _ => vec![a, b],
    }
}

/// Changes the rows of one table, in any of the ways that a log may tell of.
fn change(rows: &mut Vec<Row>, table: usize, ids: usize, rng: &mut Rng) -> Vec<Event> {
    let (mut new, has_key) = (random_row(table, ids, rng), table < 2);
    let (same, any) = (rows.iter().position(|row| has_key && row[0] == new[0]), rng.choice(0..rows.len()));
    let as_logged = |old: &Row, new: &mut Row, omits: bool| {
        let mut logged = new.clone();
        if table == 0 && omits {
            (new[3], logged[3]) = (old[3].clone(), Some(OMITTED.into()));
        }
        logged
    };
    let only_key =
        |row: &Row| row.iter().enumerate().map(|(at, cell)| cell.clone().filter(|_| at == 0 || !has_key)).collect();
    let events = match (rng.u8(0..40), same, any) {
        (0, ..) => {
            let share = [0, 9, 10][rng.usize(0..3)];
            rows.retain(|_| rng.u8(0..10) < share);
            return [None]
                .into_iter()
                .chain(rows.iter().map(|row| Some((Insert, row.clone()))))
                .map(|event| (table, event))
                .collect();
        }
        (1..=2, None, _) if has_key => return vec![(table, Some((Delete, only_key(&new))))],
        (3..=12, _, Some(any)) => return vec![(table, Some((Delete, only_key(&rows.swap_remove(any)))))],
        (13..=17, Some(same), _) => rows.swap_remove(same).first().map(|_| vec![(Insert, new.clone())]).unwrap(),
        (_, Some(same), _) => vec![(Update, as_logged(&rows.swap_remove(same), &mut new, rng.bool()))],
        (13..=20, None, Some(any)) if has_key => {
            let old = rows.swap_remove(any);
            vec![(Delete, only_key(&old)), (Moved, as_logged(&old, &mut new, rng.bool()))]
        }
        _ => vec![(Insert, new.clone())],
    };
    rows.push(new);
    events.into_iter().map(|event| (table, Some(event))).collect()
}

fn transact(world: &World, changes: usize, ids: usize, rng: &mut Rng) {
    let mut tables = world.tables();
    let changing: Vec<usize> = (0..tables.rows.len()).filter(|&table| !tables.logged[table].is_static).collect();
    let mut one = |_| {
        let table = changing[rng.usize(0..changing.len())];
        change(&mut tables.rows[table], table, ids, rng)
    };
    let events = (0..changes).flat_map(&mut one).collect();
    drop(tables);
    world.log(events);
}

#[track_caller]
fn assert_equals_batch(follower: &Follower, sql: &str, seed: u64) {
    let other = |table: usize| Input { name: TABLES[table][..1].into(), source: follower.world.source(table) };
    let count = follower.world.tables().rows.len();
    let others = (1..count).map(other).collect();
    let batch = Sql::new(sql, &SqlOptions::plain(1, 1 << 28)).unwrap().over(follower.world.source(0), others);
    let ((table, rows, _), target) = (batch.and_then(read).unwrap(), &follower.targets[0]);
    let types = |table: &rowlift_core::Table| {
        table.columns.iter().map(|column| (column.name.clone(), column.ty.clone())).collect::<Vec<_>>()
    };
    assert_eq!((types(&target.table), target.rows()), (types(&table), rows), "seed {seed}: {sql}");
}

/// `ROWLIFT_SEEDS=N` makes a longer run.
fn follow_each(queries: &[Query]) {
    let seeds = std::env::var("ROWLIFT_SEEDS").map_or(2, |count| count.parse().unwrap());
    for (seed, (index, &(key, sql))) in
        (0..seeds).flat_map(|seed| queries.iter().enumerate().map(move |query| (seed, query)))
    {
        println!("seed {seed}: {sql}");
        let mut rng = Rng::with_seed(1000 * seed + index as u64);
        let (is_alone, ids) = (!sql.contains(" u") && !sql.contains(" v"), [15, 60][seed as usize % 2]);
        let world = World::new(&TABLES[..if is_alone { 1 } else { 3 }]);
        transact(&world, [0, 40, 150][rng.usize(0..3)], ids, &mut rng);
        let mut follower = Follower::new(&world, Some(sql));
        if seed % 2 == 1 {
            // Nearly everything then goes through files, and in small batches.
            (follower.flow.memory, follower.bytes) = (64 << 10, 200);
        }
        if !is_alone && seed % 4 == 2 {
            world.tables().logged[rng.usize(0..3)].is_static = true;
        }
        follower.load().unwrap();
        assert_eq!(follower.targets[0].table.primary_key.join(","), key, "{sql}");
        for round in 0..16 {
            if round % 4 == 0 {
                assert_equals_batch(&follower, sql, seed);
            }
            transact(&world, [1, 2, 8, 30][rng.usize(0..4)], ids, &mut rng);
            if rng.u8(0..8) == 0 {
                follower.take(rng.usize(1..4)).unwrap();
                transact(&world, 3, ids, &mut rng);
            }
            follower.catch_up().unwrap();
        }
        assert_equals_batch(&follower, sql, seed);
    }
}

#[test]
fn queries_without_state_stay_equal_to_batch() {
    follow_each(kept_queries::ROW_WISE);
}

#[test]
fn joins_stay_equal_to_batch() {
    follow_each(kept_queries::JOINS);
}

#[test]
fn subqueries_stay_equal_to_batch() {
    follow_each(kept_queries::SUBQUERIES);
}

#[test]
fn aggregates_stay_equal_to_batch() {
    follow_each(kept_queries::AGGREGATES);
}

#[test]
fn windows_and_limits_stay_equal_to_batch() {
    follow_each(kept_queries::WINDOWS);
}

#[test]
fn compositions_stay_equal_to_batch() {
    follow_each(kept_queries::COMPOSITIONS);
}
