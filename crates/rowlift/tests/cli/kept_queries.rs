//! Queries that Rowlift and PostgreSQL read alike, over `t(id, a, b, s, x)`, `u(id, a, c)` and the keyless `v(a, c)`.
//!
//! Each has the key that should be inferred, or none. Their orders have no ties that would show.

pub type Query = (&'static str, &'static str);

pub const ROW_WISE: &[Query] = &[
    ("id", "select * from t"),
    ("n", "select id as n, a + b as total, upper(s) as s from t where b > 0"),
    ("", "select a, b from t where s is not null"),
    ("", "select id, unnest(array[a, b]) as n from t"),
    ("", "select a, b from t union all select a, c from u union all select a, c from v"),
    ("id", "select id, s from t order by b"),
];

pub const JOINS: &[Query] = &[
    ("id", "select t.id, t.s, u.c from t join u on t.b = u.id"),
    ("id,other", "select t.id, u.id as other, t.b * u.c as p from t join u on t.a = u.a and t.b < u.c"),
    ("id", "select t.id, u.c from t left join u on t.b = u.id"),
    ("id,other", "select t.id, u.id as other from t left join u on t.a = u.a and t.b <> u.c"),
    ("", "select t.s, v.c from t right join v on t.a = v.a"),
    ("", "select t.s, v.c from t right join v on t.a = v.a and t.b > v.c"),
    ("id,other", "select t.id, u.id as other from t full join u on t.a = u.a"),
    ("", "select t.b, v.c from t full join v on t.a = v.a and t.b > v.c"),
    ("", "select t.id, v.c from t cross join v where t.id < 6"),
    ("id,other", "select t.id, u.id as other from t left join u on t.b > u.c + 4"),
    ("id,other", "select p.id, q.id as other from t p join t q on p.a = q.b and p.s = q.s"),
    ("", "select t.id, v.c from t join v on t.a is not distinct from v.a"),
    ("", "select t.id, u.c, v.c as d from t left join u on t.b = u.id left join v on v.a = u.a"),
    ("", "select t.id, n.name from t join (values (1, 'one'), (2, 'two'), (2, 'zwei')) n(a, name) on t.a = n.a"),
];

pub const SUBQUERIES: &[Query] = &[
    ("id", "select id from t where a in (select c from u)"),
    ("id", "select id from t where a not in (select a from u where c = 1)"),
    ("id", "select id from t where b not in (select c from v where a = 2)"),
    ("id", "select id from t where exists (select 1 from u where u.a = t.a and u.c > t.b)"),
    ("id", "select id from t where not exists (select 1 from v where v.a = t.a and v.c = t.b)"),
    ("id", "select id from t where not exists (select 1 from v where v.a = t.a and v.c > t.b)"),
    ("id", "select id from t where b = 1 or exists (select 1 from u where u.id = t.b)"),
    ("id", "select id from t where exists (select 1 from u where c = 2 and a = 1)"),
    ("id", "select id, b - (select max(c) from u) as gap from t"),
    ("id", "select id from t where b > (select c from u where id = 3)"),
    ("id", "select id, (select count(*) from v where v.a = t.a) as n from t"),
    ("id", "select id from t p where b >= (select max(b) from t q where q.a = p.a)"),
    ("a", "select a from t intersect select c from u"),
    ("a,b", "select a, b from t except select a, c from v"),
    ("a", "select a from t union select c from v"),
];

pub const AGGREGATES: &[Query] = &[
    ("a", "select a, count(*) as n, count(b) as m, sum(b) as total from t group by a"),
    ("", "select count(*) as n, sum(b) as total, min(s) as least, max(x) as most from t"),
    ("a", "select a, min(b) as least, max(b) as most, max(s) as last from t group by a having count(*) > 1"),
    ("a", "select a, count(distinct b) as n from t group by a"),
    ("s", "select s, count(distinct a) as n, sum(distinct b) as total, count(*) as m from t group by s"),
    ("a", "select a, sum(x) as total, avg(x) as mean, sum(b * 1.5) as scaled from t group by a"),
    (
        "a",
        "select a, cast(1000 * var_samp(x) + 0.0123 as bigint) as v, cast(1000 * stddev_pop(x) + 0.0123 as bigint) as d from t group by a",
    ),
    (
        "a",
        "select a, sum(b) filter (where s = 'p') as p, max(b) filter (where x > 0) as q, bool_or(b > 3) as r from t group by a",
    ),
    ("a", "select a, string_agg(s, ',' order by id desc) as list, count(*) as n from t group by a"),
    (
        "a",
        "select a, bit_or(c) as bits, percentile_cont(0.5) within group (order by c * 4) as middle from v group by a",
    ),
    ("", "select a, s, sum(b) as total, grouping(a) as level from t group by rollup (a, s)"),
    ("", "select a, c, count(*) as n, min(c) as least from v group by cube (a, c)"),
    ("", "select a, s, count(*) as n from t group by grouping sets ((a), (s), (a))"),
    ("a,s", "select distinct a, s from t"),
    ("a", "select distinct on (a) a, id, s from t order by a, b desc, id"),
    ("even", "select b % 2 = 0 as even, count(*) as n from t group by 1"),
];

pub const WINDOWS: &[Query] = &[
    (
        "id",
        "select id, row_number() over (partition by a order by b, id) as n, rank() over (order by b desc) as r from t",
    ),
    ("id", "select id, sum(b) over (partition by a) as total, count(*) over (partition by a order by b) as n from t"),
    ("id", "select id, lag(b) over (order by id) as before, lead(s, 2) over (order by id) as later from t"),
    ("id", "select id, lag(id, 2, 0) over (partition by a order by b desc, id) as before from t"),
    ("id", "select id, sum(b) over (order by id rows between 2 preceding and 1 following) as near from t"),
    ("id", "select id, avg(x) over (partition by s order by id rows 3 preceding) as mean from t"),
    ("", "select a, c, lag(c) over (partition by a order by c) as before from v"),
    ("a,n", "select a, c, row_number() over (partition by a order by c) as n from v"),
    (
        "a",
        "select a, id, s from (select *, row_number() over (partition by a order by b desc, id) as n from t) w where n = 1",
    ),
    ("id", "select id, r from (select id, rank() over (partition by a order by b) as r from t) w where r <= 2"),
    ("", "select a, c from (select *, dense_rank() over (partition by a order by c) as r from v) w where r < 3"),
    ("id", "select id, max(b) over (order by a range between 1 preceding and 1 following) as most from t"),
    (
        "id",
        "select id, s, sum(b) over w as total, min(s) over w as least, avg(x) over w as mean, lag(b) over w as before from t window w as (order by id)",
    ),
    (
        "id",
        "select id, s, dense_rank() over w as r, max(b) filter (where x > 0) over w as most from t window w as (partition by s order by a desc)",
    ),
    ("", "select a, sum(c) over (partition by a order by c rows unbounded preceding) as total from v"),
    (
        "id",
        "select id, max(b) over () as most, avg(x) over (partition by a % 2, s) as mean, count(*) over (partition by a) as n from t",
    ),
    (
        "id",
        "select id, ntile(3) over (order by b, id) as third, first_value(s) over (partition by a order by id) as first from t",
    ),
    ("id", "select id, b from t order by b desc, id limit 4"),
    ("id", "select id from t order by s nulls first, id limit 3 offset 2"),
    ("", "select a, c from v order by c, a offset 3"),
];

pub const COMPOSITIONS: &[Query] = &[
    ("c", "select u.c, sum(t.b) as total, count(*) as n from t join u on t.b = u.id group by u.c"),
    ("a", "select u.a, count(t.id) as n, max(t.s) as last from u left join t on t.a = u.c group by u.a"),
    ("n", "select n, count(*) as groups from (select a, count(*) as n from t group by a) g group by n"),
    ("a", "select a, sum(b) as total from t group by a order by total desc nulls last, a limit 2"),
    (
        "a",
        "select a, total, rank() over (order by total) as place from (select a, sum(c) as total from v group by a) g",
    ),
    (
        "id",
        "with g as (select a, cast(sum(b) as bigint) as total from t group by a) select t.id, 100 * t.b / nullif(g.total, 0) as share from t join g using (a)",
    ),
    (
        "",
        "select coalesce(p.a, q.a) as a, p.n, q.m from (select a, count(*) as n from t group by a) p full join (select a, max(c) as m from v group by a) q on p.a = q.a",
    ),
    (
        "",
        "select n, count(u.id) as users from generate_series(0, 3) g(n) left join u on u.a = n group by n union all select -1, count(*) from t",
    ),
    (
        "id",
        "select id from (select * from t order by b, id limit 8) w where a in (select a from u group by a having count(*) > 1)",
    ),
];
