//! Resuming a run whose target is a file. The conformance suite covers databases.

use crate::harness::{Desk, numbered_rows};

#[test]
fn a_file_target_goes_on_from_finished_pieces_and_keeps_their_order() {
    for (target, first_changes, resumed) in [("out.csv", false, 4000), ("out/", false, 4000), ("out.parquet", true, 0)]
    {
        let desk = Desk::new();
        let file = |n: u64| numbered_rows(n * 1000..(n + 1) * 1000);
        (1..5).for_each(|n| _ = desk.put(&format!("in/{n}.csv"), file(n)));
        let command = ["in/*.csv", target, "--resume", "--jobs", "1"];
        desk.put("in/5.csv", file(5) + "1,2,3\n").copy(&command).fails_with(&["5.csv, line 1002"]);
        desk.put("in/5.csv", file(5));
        if first_changes {
            desk.put("in/1.csv", file(1) + "\n");
        }
        let summary = desk.summary(&command);
        assert_eq!([&summary["resumed"], &summary["inserted"]], [resumed, 5000]);
        assert_eq!(desk.copy(&[target, "-", "--to", "csv"]).succeeds(), numbered_rows(1000..6000));
        assert_eq!(desk.shell("ls -A | grep -c rowlift-").stdout, b"0\n");
    }
}
