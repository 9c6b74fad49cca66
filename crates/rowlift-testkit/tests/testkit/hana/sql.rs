//! The dialect: what it computes and what it refuses.

use std::time::{Duration, Instant};

use super::{check, database};

#[test]
fn what_hana_refuses_is_refused_with_its_code() {
    check(
        "create table t (id int primary key, s nvarchar(2) not null, n nclob, b tinyint, d double, f boolean)
         insert into t (id, s) values (1, 'a'), (2, 'b') => error 257
         select 1 => error 257
         select 1 union all select 2 from dummy => error 257
         drop table if exists t => error 257
         create table if not exists u (a int) => error 257
         begin transaction => error 257
         select id = 1 from t => error 257
         select id from t where f => error 257
         select id % 2 from t => error 257
         select `id` from t => error 257
         select rowid from t => error 257
         insert or replace into t (id) values (1) => error 257
         select typeof(id) from t => error 328
         select missing from t => error 260
         select \"id\" from t => error 260
         select id from t a, t b => error 268
         select id, count(*) from t => error 276
         select s from t group by id => error 276
         select id from t where count(*) > 0 => error 275
         select * from missing => error 259
         select * from nowhere.t => error 362
         create table t (a int) => error 288
         create table u (at int) => error 257
         create table u (a text) => error 264
         create table u (a nvarchar(5001)) => error 267
         create table u (a varbinary(5001)) => error 267
         create table u (a decimal(39, 0)) => error 318
         create table u (a int, a int) => error 308
         create table u (a int default (1 + 1)) => error 257
         create table u (a int default 'x') => error 336
         create table u (a nclob primary key) => error 320
         create index i on t (n) => error 320
         select id from t where n = 'a' => error 266
         select 1 from t a join t b on a.n = b.n => error 266
         select id from t order by n => error 264
         select count(*) from t group by n => error 264
         select distinct n from t => error 264
         insert into t (id, s) values (1, '😀')
         insert into t (id, s) values (2, '😀a') => error 274
         insert into t (id, s) values (1, 'a') => error 301
         insert into t (id, s) values (2, null) => error 287
         insert into t (id, s) values (null, 'a') => error 287
         insert into t (id, s) values (2) => error 270
         insert into t (id, s) values (2147483648, 'a') => error 314
         insert into t (id, s) values ('two', 'a') => error 339
         insert into t (id, s) values (current_date, 'a') => error 266
         update t set b = 256 => error 314
         update t set b = -1 => error 314
         update t set d = 'NaN' => error 339
         update t set d = 1e308 * 10 => error 314
         select 2147483647 + id from t => error 314
         select sum(n) from (select 2147483647 n from dummy union all select 1 from dummy) => error 314
         select 1 / 0 from dummy => error 304
         select (select 1 from dummy union all select 2 from dummy) from dummy => error 305
         select to_date('2023-02-29') from dummy => error 303
         select to_timestamp('2024-01-02 03:04:05+00') from dummy => error 303
         set transaction read only
         delete from t => error 7
         select count(*) from t => 1",
    );
    check(&format!("create table {} (a int)\n create table {} (a int) => error 286", "n".repeat(127), "n".repeat(128)));
}

#[test]
fn values_are_exact_in_storage_order_and_sums() {
    check(
        "create table t (d decimal(38, 2), x double, ts timestamp)
         insert into t values (123456789012345678901234567890123456.78, 0.1, '9999-12-31 23:59:59.9999999')
         insert into t values (-12.349, 5e-324, '0001-01-01 00:00:00.0000001')
         insert into t values (-12.3, -0e0, timestamp'2024-01-02 03:04:05.120')
         insert into t values ('9', 1.7976931348623157e308, null)
         select d from t order by d => -12.34; -12.30; 9.00; 123456789012345678901234567890123456.78
         select sum(d), min(d) from t => 123456789012345678901234567890123441.14|-12.34
         select d from t where d = 9 or d > 123456789012345678901234567890123456.77 order by 1 desc limit 1 offset 1 => 9.00
         select x from t order by x => 0; 5e-324; 0.1; 1.7976931348623157e308
         select ts from t order by ts => NULL; 0001-01-01 00:00:00.0000001; 2024-01-02 03:04:05.12; 9999-12-31 23:59:59.9999999
         select add_days(date'1582-10-04', 1), to_date('1500-02-29') from dummy => 1582-10-15|1500-02-29
         select to_date('1582-10-10') from dummy => error 303
         select to_nvarchar(to_date('0000-00-00')), length('😀') from dummy where to_date('') is not null => |2
         select 1 / 4, 1.5 * 1.25, 7 - -1, cast(10.9 as int), mod(7, 4), to_smalldecimal('1.23456789012345678') from dummy => 0.25|1.875|8|10|3|1.234567890123457",
    );
}

#[test]
fn quoted_names_keep_their_case_and_any_character() {
    let database = database(r#"create table "a ""😀;" ("a" int, "A" int); create table plain (n int)"#);
    database.execute(r#"insert into "a ""😀;" values (1, 2)"#);
    assert_eq!(database.lines(r#"select a, "a" from "a ""😀;""#), ["2|1"]);
    assert_eq!(database.tables(), ["a \"😀;", "plain"]);
}

#[test]
fn queries_join_group_and_rank() {
    check(
        "create table t (id int primary key, g nvarchar(9), n int) partition by hash (id) partitions 2
         insert into t select 1, 'a', 10 from dummy union all select 2, 'a', 20 from dummy union all select 3, 'b', null from dummy
         select upper(g) || '!', count(n), sum(n) total from t group by upper(g) having count(*) > 0 order by total desc => A!|2|30; B!|0|NULL
         select a.id, b.id from t a left join t b on b.id = a.id + 2 order by a.id => 1|3; 2|NULL; 3|NULL
         select top 2 id, row_number() over (partition by g order by id desc), sum(id) over (order by id) from t order by id => 1|2|1; 2|1|3
         with w (k) as (select id from t where g like 'a%') select max(k), avg(k) from w => 2|1.500000
         select id from t where (id, g) in ((1, 'a'), (3, 'a')) or id in (select max(id) from t) order by id => 1; 3
         select case when n is null then 0.5 else n end, case g when 'a' then true end from t where id between 2 and 3 order by id => 20.0|true; 0.5|NULL
         select count(*), sum(id) from (select id from t partition (1) union all select id from t partition (2)) => 3|6
         select id from t partition (3) => error 8
         select id from t where id = '2' for update => 2
         select substring(bintohex(hash_sha256(to_binary('abc'))), 1, 8), x'00ff', coalesce(null, n'é'), ifnull(null, 2) from dummy => BA7816BF|00ff|é|2
         select to_varchar(add_seconds(to_timestamp('02.01.2024', 'DD.MM.YYYY'), 1.5), 'YYYY-MM-DD HH24:MI:SS.FF3') from dummy => 2024-01-02 00:00:01.500
         select cast(123 as nvarchar), cast(? as int) from dummy => error 340
         select cast(123 as nvarchar), avg(to_decimal(id)) / 3 from t => 123|0.6666666666666666666666666666666667
         select current_user, count(distinct g), string_agg(id, ',' order by id desc) from t => ROWLIFT|2|3,2,1",
    );
}

#[test]
fn rows_are_upserted_merged_updated_and_deleted() {
    check(
        "create table t (id int primary key, s nvarchar(5), k int default 7); create table u (id int, s nvarchar(9))
         upsert t (id, s) values (1, 'a') with primary key; upsert t (id, s) values (1, 'b') with primary key
         insert into u values (1, 'c'); insert into u values (2, 'd')
         merge into t x using u on x.id = u.id when matched then update set x.s = u.s when not matched then insert (id, s) values (u.id, u.s)
         select * from t order by id => 1|c|7; 2|d|7
         update t x set s = (select s || '2' from u where u.id = x.id) where exists (select 1 from u where u.id = x.id and u.s = 'd')
         update t x set (s, k) = (select s, id from u where u.id = x.id) where id = 1
         insert into u values (1, 'too long')
         merge into t using u on t.id = u.id when matched then update set k = 0 => error 689
         upsert t (id, s) select id + 5, s from u => error 274
         select * from t order by id => 1|c|1; 2|d2|7
         merge into t using (select * from u) v on t.id = v.id when matched and v.s = 'c' then delete
         delete from u y where not exists (select 1 from t where t.id = y.id)
         select * from t, u => 2|d2|7|2|d
         upsert u values (3, 'e') with primary key => error 7
         upsert u values (3, 'e') where id = 3; upsert u values (3, 'f') where id = 3; select s from u order by s => d; f
         truncate table u; select count(*) from u => 0",
    );
}

#[test]
fn a_correlated_subquery_needs_no_index() {
    let database = database("create table t (id int); insert into t values (0)");
    for power in 0..17 {
        database.execute(&format!("insert into t select id + {} from t", 1 << power));
    }
    database.execute("create table u as (select id from t where id > 2)");
    let started = Instant::now();
    assert_eq!(database.value("select count(*) from t where not exists (select 1 from u where u.id = t.id)"), "3");
    assert!(started.elapsed() < Duration::from_secs(30), "each row scanned the other table");
}

#[test]
fn a_condition_may_have_thousands_of_alternatives() {
    let alternatives: Vec<_> = (0..3000).map(|number| format!("2999 = {number}")).collect();
    check(&format!("select dummy from dummy where {} => X", alternatives.join(" or ")));
}

#[test]
fn generated_values_follow_the_reference() {
    check(
        "create table t (id int generated by default as identity (start with 10 increment by 5), n int, m int generated always as (n * 2))
         insert into t (n) values (1); insert into t (id, n) values (22, 2); insert into t (id, n) values (3, 3); insert into t (n) values (4)
         select id, m from t order by n => 10|2; 22|4; 3|6; 25|8
         insert into t (n, m) values (1, 1) => error 406
         create table a (id bigint generated always as identity primary key, ts timestamp default current_utctimestamp, n int)
         insert into a (id) values (1) => error 406
         insert into a (n) values (0); select id from a where ts <= current_timestamp and ts > add_seconds(now(), -600) => 1
         insert into a (id, n) overriding user value select 9, 1 from dummy; select max(id) from a => 2
         create sequence s start with 5; begin; select s.nextval from dummy; rollback; select s.nextval from dummy => 5; 6
         drop sequence s; select s.nextval from dummy => error 313",
    );
}

#[test]
fn constraints_are_added_to_tables_that_hold_rows() {
    check(
        "create table p (id int, s nvarchar(2)); create table c (id int, p int)
         insert into p values (1, 'a'); insert into p values (null, 'a'); insert into c values (1, 1); insert into c values (2, 9)
         alter table p add primary key (id) => error 287
         alter table p add unique (s) => error 301
         alter table c add foreign key (p) references p (id) => error 365
         insert into p values (null, 'b'); delete from p where id is null; alter table p add constraint pk primary key (id)
         alter table c add constraint fk foreign key (p) references p (id) => error 461
         delete from c where p = 9; alter table c add constraint fk foreign key (p) references p (id) on update cascade
         insert into c values (3, 9) => error 461
         delete from p => error 462
         update p set id = 5; select p from c => 5
         alter table p add (n decimal(5, 1) default 1.5 not null, o int); alter table p alter (s nclob); alter table p alter (n decimal(9, 2))
         select * from p => 5|a|1.50|NULL
         alter table p alter (n decimal(5, 2)) => error 7
         alter table p alter (o int not null) => error 287
         alter table p drop (s); rename table p to q; insert into q (id) values (6); select * from q order by id => 5|1.50|NULL; 6|1.50|NULL
         create view v as select id from q
         drop table q restrict => error 419
         drop table q; insert into c values (3, 9); select * from v => error 391
         create table q (id int); drop table q cascade; select * from v => error 259",
    );
}

#[test]
fn triggers_log_row_changes() {
    check(
        "create table t (id int primary key, s nvarchar(5)); create table log (n bigint generated always as identity, op nvarchar(1), id int)
         create trigger i after insert on t referencing new row n for each row begin insert into log (op, id) values ('I', :n.id); end
         create trigger u after update on t referencing new row n old row o for each row begin if :n.id <> :o.id then insert into log (op, id) values ('D', :o.id); end if; insert into log (op, id) values ('U', :n.id); end
         create trigger d after delete on t referencing old row o for each row begin insert into log (op, id) values ('D', :o.id); end
         insert into t values (1, 'a'); upsert t values (1, 'b') with primary key; alter table t add (x int default 1); update t set id = 2; delete from t
         drop trigger i; insert into t (id) values (3); truncate table t
         select op, id from log order by n => I|1; U|1; D|1; U|2; D|2
         select trigger_name, trigger_event from triggers where subject_table_name = 'T' order by 1 => D|DELETE; U|UPDATE
         create trigger x after delete on t for each row begin delete from t; end => error 7
         drop trigger i => error 445",
    );
}

#[test]
fn the_catalog_has_the_columns_of_the_reference() {
    check(
        "create table p (a int, b nvarchar(9) default 'x', d decimal, primary key (b, a)) partition by hash (a) partitions 2
         create row table c (id bigint generated by default as identity, a int, b nvarchar(9), foreign key (b, a) references p on delete cascade)
         create unique index i on c (id desc); create view v (x) as select a + 1 from p; create sequence s; insert into p (a) values (1)
         create local temporary table #t (a int); insert into #t values (1); select * from #t => 1
         select table_name, table_type, has_primary_key from sys.tables where schema_name = current_schema order by 1 => C|ROW|FALSE; P|COLUMN|TRUE
         select c.column_name, data_type_name, length, scale, is_nullable, default_value, k.position from table_columns c left join constraints k on k.table_name = c.table_name and k.column_name = c.column_name and k.is_primary_key = 'TRUE' where c.table_name = 'P' order by c.position => A|INTEGER|10|0|FALSE|NULL|2; B|NVARCHAR|9|NULL|FALSE|x|1; D|DECIMAL|34|NULL|TRUE|NULL|NULL
         select generation_type from table_columns where column_name = 'ID' => BY DEFAULT AS IDENTITY
         select column_name, referenced_table_name, delete_rule from referential_constraints order by position => B|P|CASCADE; A|P|CASCADE
         select i.constraint, c.ascending_order from indexes i join index_columns c on c.index_oid = i.index_oid where i.index_name = 'I' => NOT NULL UNIQUE|FALSE
         select column_name, data_type_name, is_valid from view_columns c join views v on v.view_name = c.view_name => X|INTEGER|TRUE
         select part_id from table_partitions order by 1 => 1; 2
         select record_count from m_tables where table_name = 'P' and table_size > 0 => 1
         select object_type, start_number from ownership, sequences where object_name = sequence_name => SEQUENCE|1
         select count(*) from schemas, m_database where schema_name = current_schema => 1
         select count(*) from triggers => 0
         select ordinal_position from sys.table_columns => error 260",
    );
}

#[test]
fn definitions_commit_unless_told_not_to() {
    check(
        "create table t (a int); begin; insert into t values (1); create table u (a int); rollback; select count(*) from t, u => 0
         select a from t => 1
         begin; set transaction autocommit ddl off; drop table t; rename table u to t; alter table t add (b int not null); select count(*) from tables where schema_name = current_schema => 1
         rollback; select * from t => 1
         insert into u values (1); select * from u => 1
         begin; savepoint first; insert into t values (2); savepoint second; insert into t values (3); rollback to savepoint second
         select sum(a) from t => 3
         rollback to savepoint first; release savepoint first; commit; select sum(a) from t => 1
         rollback to savepoint first => error 128",
    );
}
