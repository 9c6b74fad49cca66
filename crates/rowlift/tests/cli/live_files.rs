//! `--follow` from files and folders, and to them.

use std::io::Write;

use rowlift_testkit::{Database, Engine};

use crate::harness::Desk;
use crate::live_harness::{Flow, counts};

#[test]
fn new_files_are_loaded_once_and_never_half_written() {
    let (desk, target) = (Desk::new(), Database::new(Engine::Sqlite));
    std::fs::create_dir(desk.path("in")).unwrap();
    let flow = Flow::new(&desk, &["in/*", &target.table("t"), "--every", "100ms"]);
    let mut following = flow.follow();
    let mut slow = std::fs::File::create(desk.path("in/slow.csv")).unwrap();
    slow.write_all(b"id,s\n1,a\n2,").unwrap();
    desk.put("in/next.csv.part", "id,s\n4,d\n").put("in/quick.csv", "id,s\n3,c\n");
    following.until_rows(&target, "select id, s from t", ["3|c"]);
    slow.write_all(b"b\n").unwrap();
    drop(slow);
    std::fs::rename(desk.path("in/next.csv.part"), desk.path("in/next.csv")).unwrap();
    following.until_rows(&target, "select id, s from t order by id", ["1|a", "2|b", "3|c", "4|d"]);
    drop(following);
    desk.put("in/wider.csv", "id,s,more\n5,e,x\n");
    assert_eq!(counts(&flow.catch_up()), [1, 0, 0]);
    assert_eq!(target.lines("select id from t where more = 'x'"), ["5"]);
}

#[test]
fn one_file_is_mirrored_whenever_it_changes() {
    let (desk, target) = (Desk::new(), Database::new(Engine::Sqlite));
    desk.put("prices.csv", "id,price\n1,10\n2,20\n");
    let flow = Flow::new(&desk, &["prices.csv", &target.table("t"), "--key", "id"]);
    assert_eq!(counts(&flow.catch_up()), [2, 0, 0]);
    assert_eq!(flow.catch_up()["read"], 0);
    let mut following = flow.follow();
    desk.put("prices.csv", "id,price\n2,21\n3,30\n");
    following.until_rows(&target, "select * from t order by id", ["2|21", "3|30"]);
    following.stop();
}

fn source_with_text() -> Database {
    let source = Database::followable(Engine::Postgres);
    source.execute("create table t (id int primary key, s text); insert into t values (1, 'a'), (2, 'b')");
    source
}

#[test]
fn standard_output_gets_each_change() {
    let (desk, source) = (Desk::new(), source_with_text());
    let flow = Flow::new(&desk, &[&source.table("t"), "-", "--to", "csv"]);
    let mut following = flow.follow();
    following.until("_op,id,s\ninsert,1,a\ninsert,2,b\n", || desk.text("stdout"));
    source.execute("update t set s = 'c' where id = 2");
    following.until("_op,id,s\ninsert,1,a\ninsert,2,b\nupdate,2,c\n", || desk.text("stdout"));
    following.stop();
    for change in [
        "insert into t values (3, 'd')",
        "update t set s = 'e' where id = 3",
        "delete from t where id = 3",
        "truncate t",
    ] {
        source.execute(change);
    }
    assert_eq!(
        flow.try_catch_up().succeeds(),
        "_op,id,s\ninsert,3,d\nupdate,3,e\ndelete,3,e\ndelete,1,a\ndelete,2,c\n"
    );
    assert_eq!(flow.try_catch_up().succeeds(), "");
}

#[test]
fn a_folder_of_changes_leads_to_the_same_table_across_kills() {
    let (desk, source, target) = (Desk::new(), source_with_text(), Database::new(Engine::Sqlite));
    let flow = Flow::new(&desk, &[&source.table("t"), "out/"]);
    flow.catch_up();
    for (failpoint, change) in
        [("before-publish", "update t set s = 'c'"), ("after-publish", "update t set id = 3 where id = 1")]
    {
        source.execute(change);
        assert!(flow.die_at(failpoint));
    }
    source.execute("alter table t add n int; insert into t values (4, 'd', 44)");
    flow.catch_up();
    let ops = desk.copy(&["out/", "-", "--to", "csv", "--select", "_op,id"]).succeeds();
    assert_eq!(ops, "_op,id\ninsert,1\ninsert,2\nupdate,1\nupdate,2\ndelete,1\ninsert,3\ninsert,4\n");
    Flow::new(&desk, &["out/", &target.table("t"), "--changes", "--key", "id"]).catch_up();
    assert_eq!(target.lines("select * from t order by id"), source.lines("select * from t order by id"));
}

#[test]
fn one_file_is_kept_equal_to_a_result() {
    let (desk, source) = (Desk::new(), source_with_text());
    let flow = Flow::new(&desk, &[&source.table("t"), "sums.csv", "--sql", "select s, sum(id) as n from t group by s"]);
    flow.catch_up();
    source.execute("update t set s = null where id = 1; insert into t values (5, 'b')");
    flow.catch_up();
    source.execute("insert into t values (6, null)");
    assert_eq!(counts(&flow.catch_up()), [0, 1, 0]);
    assert_eq!(desk.text("sums.csv"), "s,n\nb,7\n,7\n");
}

#[test]
fn a_folder_is_summed_and_joined_with_a_file_that_changes() {
    let (desk, target) = (Desk::new(), Database::new(Engine::Sqlite));
    desk.put("in/1.csv", "shop,n\n1,5\n2,7\n").put("shops.csv", "shop,town\n1,Ulm\n2,Ulm\n");
    let sql = "select town, sum(n) as n from src join shops using (shop) group by town";
    let flows = [("live", &[][..]), ("fixed", &["--static", "shops"])].map(|(table, more)| {
        Flow::new(&desk, &["in/", &target.table(table), "--with", "shops=shops.csv", "--sql", sql]).with(more)
    });
    flows.iter().for_each(|flow| drop(flow.catch_up()));
    desk.put("in/2.csv", "shop,n\n2,1\n").put("shops.csv", "shop,town\n1,Ulm\n2,Hof\n");
    flows.iter().for_each(|flow| drop(flow.catch_up()));
    assert_eq!(target.lines("select * from live order by town"), ["Hof|8", "Ulm|5"]);
    assert_eq!(target.lines("select * from fixed"), ["Ulm|13"]);
}

#[test]
fn a_later_files_codes_keep_their_zeros_or_stop_the_flow() {
    let (desk, target) = (Desk::new(), Database::new(Engine::Postgres));
    let flow = Flow::new(desk.put("in/a.csv", "id,zip\n1,12345\n"), &["in/", &target.table("t")]);
    flow.catch_up();
    desk.put("in/b.csv", "id,zip\n2,00417\n");
    flow.try_catch_up().fails_with(&["zip", "leading zeros", "text column"]);
    target.execute("alter table t alter zip type text");
    flow.catch_up();
    assert_eq!(target.lines("select zip from t order by id"), ["12345", "00417"]);
}
