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
