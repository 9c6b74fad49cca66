//! A sum over a join, kept live from each engine's log.

use fastrand::Rng;
use rowlift_testkit::{Database, Engine};

use crate::harness::Desk;
use crate::live::churn;
use crate::live_harness::Flow;

on_every_engine!(a_sum_over_a_join_ends_equal_to_the_sources_answer);

fn a_sum_over_a_join_ends_equal_to_the_sources_answer(engine: Engine) {
    const SUMS: &str =
        "select u.since, sum(t.n) as total, count(*) as members from t join u on u.id = t.id group by u.since";
    let (desk, source, target) = (Desk::new(), Database::followable(engine), Database::new(Engine::Sqlite));
    source.execute(
        "create table t (id int primary key, n int, s varchar(20)); insert into t values (0, 0, 'bank');
         create table u (id int primary key, since date)",
    );
    source.execute(
        &(0..30).map(|id| format!("insert into u values ({id}, '2024-01-0{}');", 1 + id % 4)).collect::<String>(),
    );
    let flow = Flow::of_table(&desk, &source, &target, &["--with", &format!("u={}", source.table("u")), "--sql", SUMS]);
    let mut rng = Rng::with_seed(2);
    flow.catch_up();
    for failpoint in ["before-state-commit", "after-state-commit", "before-commit", "after-commit"] {
        churn(&source, &mut rng, 25);
        source.execute(&format!("update u set since = '2024-01-0{}' where id < {}", rng.u8(1..7), rng.u8(1..30)));
        assert!(flow.die_at(failpoint));
        churn(&source, &mut rng, 5);
        assert!(!flow.has_to_reload());
        assert_eq!(target.lines("select * from t order by 1"), source.lines(&format!("{SUMS} order by 1")));
    }
}
