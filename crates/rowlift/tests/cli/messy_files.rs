//! Files as people and programs really save them.

use crate::harness::Desk;

#[track_caller]
fn reads(name: &str, content: impl AsRef<[u8]>, flags: &[&str], expected: &[&str]) {
    let desk = Desk::new();
    desk.put(name, &content);
    assert_eq!(desk.look(&[&[name], flags].concat()), expected, "{}", content.as_ref().escape_ascii());
}

#[track_caller]
fn refused(name: &str, content: impl AsRef<[u8]>, words: &[&str]) {
    let desk = Desk::new();
    desk.put(name, content).copy(&[name, "out.parquet"]).fails_with(words);
    assert!(!desk.path("out.parquet").exists());
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_rows() {
    let clean = ["sku text, cost double, day date", "A 1|1234.5|2024-03-15", "B|7.25|2024-01-02"];
    let plain = "sku,cost,day\nA 1,1234.5,2024-03-15\nB,7.25,2024-01-02\n";
    for text in [
        plain.to_string(),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace(',', "\t"),
        plain.replace(',', "|"),
        plain.replace(',', ", "),
        plain.replace('\n', ",\n"),
        plain.replace('\n', ",\"\"\n"),
        plain.replace("\nB", "\n\n  \n,,\nsku,cost,day\nB"),
        plain.replace("1234.5", "\"1,234.50\""),
        plain.replace("2024-03-15", "3/15/2024").replace("2024-01-02", "1/2/2024"),
        plain.replace("2024-03-15", "15 Mar 2024"),
        plain.trim_end().to_string(),
        format!("\u{feff}{plain}\x1a"),
        format!("Stock report\n\n{plain}"),
        format!("Stock report,,\n{plain}"),
        format!("# made by a script, daily\n{plain}"),
        format!("Exported by,Ann\nPages,1\n\n{plain}"),
        "sep=;\n\"sku\";\"cost\";\"day\"\n\"A 1\";\"1.234,50\";\"15.03.2024\"\n\"B\";\"7,25\";\"02.01.2024\"\n".into(),
    ] {
        reads("a.CSV", text, &[], &clean);
    }
    let wide: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    reads("a.txt", wide, &[], &clean);
    let rows = [r#"{"sku":"A 1","cost":1234.5,"day":"2024-03-15"}"#, r#"{"day":"2024-01-02","sku":"B","cost":7.25}"#];
    reads("a.json", format!("[\n {},\n {}\n]", rows[0], rows[1]), &[], &clean);
    reads("a.json", rows.join("").replace(',', ",\r\n  "), &[], &clean);
    reads("a.jsonl", format!("\u{feff}{}\r\n\r\n{}", rows[0], rows[1]), &[], &clean);
    reads("a.yaml", format!("# as JSON\n[\n{},\n{}\n]", rows[0], rows[1]), &[], &clean);
    reads(
        "a.yml",
        "---\nsku: A 1\ncost: 1234.5\nday: 2024-03-15\n---\n- {sku: 'B', cost: +7.25, day: 2024-01-02}\n",
        &[],
        &clean,
    );
}

#[test]
fn guessed_types_give_every_value_back() {
    reads("a.csv", "bin,qty\n00417,3\n52000,8\n", &[], &["bin text, qty int64", "00417|3", "52000|8"]);
    reads("a.csv", "land,n\nNA,NA\nDE,3\n", &[], &["land text, n int64", "NA|NULL", "DE|3"]);
    reads("a.csv", "id,s\n1,\n2,\"\"\n", &[], &["id int64, s text", "1|NULL", "2|"]);
    reads("a.csv", "x\n0.69999999999999996\n2.5\n", &[], &["x double", "0.7", "2.5"]);
    let long = "12345678901234567890,0.123456789012345678901234567891";
    reads("a.csv", format!("a,b\n{long}\n"), &[], &["a decimal(38,0), b decimal(38,30)", &long.replace(',', "|")]);
    reads("a.csv", "ip;p\n10.100.200.250;1,5\n", &[], &["ip text, p double", "10.100.200.250|1.5"]);
    let wide = "{\"ref\":55500000000000000000123}\n{\"ref\":9007199254740995}\n";
    reads("a.jsonl", wide, &[], &["ref decimal(38,0)", "55500000000000000000123", "9007199254740995"]);
    let mixed = "{\"a\":1,\"b\":\"1\",\"c\":1,\"d\":1}\n{\"a\":\"x\",\"b\":\"2\",\"c\":\"N/A\",\"d\":[ \"y\" ]}";
    reads("a.jsonl", mixed, &[], &["a text, b text, c int64, d json", "1|1|1|1", "x|2|NULL|[\"y\"]"]);
}

#[test]
fn flags_say_what_cannot_be_detected() {
    reads("a.csv", b"\xEF\xBB\xBF7;oak\n8;elm\n", &["--no-header"], &["column1 int64, column2 text", "7|oak", "8|elm"]);
    reads("a.csv", b"ort\nS\xFCd \x805\n", &["--encoding", "windows-1252"], &["ort text", "Süd €5"]);
    reads("a.csv", "d\n03/04/24\n", &["--date-format", "%d/%m/%y"], &["d date", "2024-04-03"]);
    reads("a.csv", "a;b\n1.234;x\n", &["--decimal-comma"], &["a int64, b text", "1234|x"]);
    reads("a.csv", "x,y\na,b\n-,\"-\"\n", &["--skip", "1", "--null", "-"], &["a text, b text", "NULL|-"]);
    reads(
        "a.csv",
        "a,a,\n1,2,3\n,,\n",
        &["--text", "--keep-empty-rows"],
        &["a text, a_2 text, column3 text", "1|2|3", "NULL|NULL|NULL"],
    );
    reads("a.tsv", "a\tb\n\"5 inch\t2\n", &["--no-quotes"], &["a text, b int64", "\"5 inch|2"]);
}

#[test]
fn rows_above_a_gap_are_data_unless_they_cannot_be() {
    let noted = "name,city,\nann,Rome,\n,,\ncarl,Bonn,check\n";
    reads("a.csv", noted, &[], &["name text, city text, column3 text", "ann|Rome|NULL", "carl|Bonn|check"]);
    refused("a.csv", "id,name\n\nA1,mug,4\nA2,cup,5\n", &["3 fields, 2 expected"]);
    refused("a.csv", "Report,Q1\n\nsku,qty\nA,1\n", &["could be the header", "--skip 2"]);
    refused("a.csv", "Sales, March\nsku,qty\nA,1\n", &["could be the header", "--skip 1"]);
    refused("a.csv", "id,qty\n1,5\n2,6\n\nx,y,z\n1,2,3\n4,5,6\n7,8,9\n", &["could be the header"]);
    reads("a.csv", "# by a tool, v2\nid,qty\n1,5\n", &[], &["id int64, qty int64", "1|5"]);
    assert!(Desk::new().put("a.csv", "ann,1\nbob,2\n").copy(&["a.csv", "a.db"]).stderr.contains("--no-header"));
    refused("a.csv", "Item,,Sales,\nsku,name,qty,sum\nA,mug,1,4\n", &["could be the header", "--skip 1"]);
    refused("a.csv", "tags\na;b\nc;d\n", &["could be the header", "--delimiter"]);
}

#[test]
fn what_is_broken_or_ambiguous_is_named() {
    refused("a.csv", "sku,label,cost\nA1,mug,4\nA2,cup,large,6\n", &["a.csv, line 3", "4 fields, 3 expected"]);
    refused("a.csv", "a,b\n\"1\n1\",2\n3", &["line 4", "1 field, 2 expected", "cut off"]);
    let inches = "a\tb\n\"5 inch\t2\n6\"\t3\n";
    refused("a.tsv", inches, &["line 2", "--no-quotes"]);
    reads("a.tsv", inches, &["--delimiter", "tab"], &["a text, b int64", "5 inch\t2\n6|3"]);
    refused("a.csv", "a,b\n1,\"open\n2,x\n", &["line 2", "never closed"]);
    refused("a.csv", b"a,b\n1,S\xFCd\n", &["line 2", "--encoding"]);
    refused("a.csv", "d\n03/04/2024\n", &["column d", "--date-format"]);
    refused("a.csv", "a;b\nx;1.234\n", &["column b", "--decimal-comma"]);
    refused("a.jsonl", "{\"a\":1}\n{\"a\":\n", &["a.jsonl, line 2", "invalid JSON"]);
    refused("a.jsonl", "{\"a\":1,\"a\":2}\n", &["comes twice"]);
    refused("a.json", "[{\"a\":1},\n{\"a\":2}", &["never ends"]);
    refused("a.yaml", "a: [1\n", &["invalid YAML"]);
    refused("a.parquet", "a,b\n", &["a.parquet", "extension"]);
    refused("a.xlsx", "a,b\n", &["a.xlsx", "workbook"]);
    Desk::new().copy(&["gone.csv", "out.db"]).fails_with(&["gone.csv", "No such file", "fix:"]);
}

#[test]
fn input_past_a_limit_is_refused() {
    refused(
        "a.csv",
        format!("a,b\n{}1,\"{}", "1,2\n".repeat(10), "x".repeat(65 << 20)),
        &["line 12", "limit of 64 MB"],
    );
    refused("a.csv", format!("{0}a\n{0}1\n", "a,".repeat(20_000)), &["20000 columns"]);
    let separators = ",".repeat(100_000);
    refused("a.csv", format!("{separators}a\n1\n"), &["20000 columns"]);
    refused(
        "a.csv",
        format!("a,b\n{}{separators}x{separators}\n", "1,2\n".repeat(9)),
        &["line 11", "over 20000 fields"],
    );
    refused("a.jsonl", format!("{{\"a\":{}1{}}}", "[".repeat(300), "]".repeat(300)), &["200 deep"]);
    let lines = format!("  {}\n", "x".repeat(1 << 20)).repeat(65);
    refused("a.yaml", format!("a: |\n{lines}"), &["limit of 64 MB"]);
    let doubling: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    refused("a.yaml", format!("k0: &k0 text\n{doubling}"), &["limit"]);
}

#[test]
fn late_evidence_changes_the_whole_column() {
    let desk = Desk::new();
    desk.put("a.csv", format!("kg,day,note,code\n{}4.75,13/02/2024,5,007\n", "4,01/02/2024,,12\n".repeat(100_000)));
    desk.copy(&["a.csv", "a.parquet"]).succeeds();
    assert_eq!(
        desk.look(&["a.parquet"])[..2],
        ["kg double, day date, note int64, code text", "4.0|2024-02-01|NULL|12"]
    );
    desk.put("a.jsonl", format!("{}{{\"t\":2,\"alarm\":\"hot\"}}\n", "{\"t\":1}\n".repeat(200_000)));
    let rows = desk.shell("cat a.jsonl | rowlift copy - - --to csv").succeeds();
    assert!(rows.starts_with("t,alarm\n1,\n") && rows.ends_with("\n2,hot\n") && rows.lines().count() == 200_002);
}

#[test]
fn files_of_a_glob_match_by_name_and_keep_their_own_conventions() {
    let desk = Desk::new();
    desk.put("in/1.csv", "id,a,b\n1,x,7\n").put("in/2.csv", "ID;b;a;c\n2;2,5;y;new\n").put("in/README.txt", "hello");
    let expected = ["id int64, a text, b double, c text, file text", "1|x|7.0|NULL|in/1.csv", "2|y|2.5|new|in/2.csv"];
    assert_eq!(desk.look(&["in/*.csv", "--filename-column", "file"]), expected);
    assert_eq!(desk.summary(&["in", "in/1.csv", "./in/1.csv", "all.csv"])["read"], 2);
    desk.shell("printf 'id\\n1\\n' | gzip > j.csv.gz; printf '2\\n' | gzip >> j.csv.gz").succeeds();
    assert_eq!(desk.look(&["j.csv.gz"]), ["id int64", "1", "2"]);
}

#[test]
fn between_text_files_cells_keep_their_spelling() {
    let desk = Desk::new();
    let text = "n,d,s\n1.50,5 Mar 2024,\"\"\nNA,,\" x\"\n\"n\",\"d\",\"s\"\n";
    assert_eq!(desk.put("a.csv", text).copy(&["a.csv", "-", "--to", "csv"]).succeeds(), text);
    desk.put("b.csv", "n,d\n1.50,5 Mar 2024\nn,d\nNA,\"\"\n");
    assert_eq!(desk.summary(&["b.csv", "b.jsonl"])["repeated_headers"], 1);
    assert_eq!(desk.text("b.jsonl"), "{\"n\":1.50,\"d\":\"5 Mar 2024\"}\n{\"n\":null,\"d\":\"\"}\n");
}

#[test]
fn a_workbook_keeps_text_as_text() {
    let desk = Desk::new();
    desk.put("a.jsonl", "{\"f\":\"=1+1\",\"v\":\"1.10\",\"gap\":null,\"n\":1.125,\"at\":\"2024-03-04T05:06:07\"}\n");
    desk.copy(&["a.jsonl", "a.xlsx#Data"]).succeeds();
    let expected = ["f text, v text, gap text, n double, at timestamp", "=1+1|1.10|NULL|1.125|2024-03-04 05:06:07"];
    assert_eq!(desk.look(&["a.xlsx#data"]), expected);
    assert!(desk.look(&["a.xlsx", "--decimal-comma"])[1].contains("|1.125|"));
    desk.copy(&["a.jsonl", "a.xlsx#Other", "--mode", "replace"]).fails_with(&["would lose", "Data"]);
}

#[test]
fn a_sheets_gaps_are_counted_and_its_words_stay_words() {
    let desk = Desk::new();
    desk.put("a.csv", "v,gap,n\nNA,,1\n,,\n5,,2\n");
    desk.copy(&["a.csv", "a.xlsx", "--keep-empty-rows", "--type", "v=text"]).succeeds();
    assert_eq!(desk.look(&["a.xlsx"])[1..], ["NA|NULL|1", "NULL|NULL|NULL", "5|NULL|2"]);
    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet().write_row(0, 0, ["a", "b"]).unwrap().write_row(2, 0, [1, 2]).unwrap();
    workbook.save(desk.path("gap.xlsx")).unwrap();
    assert_eq!(desk.summary(&["gap.xlsx", "a.db"])["empty_rows"], 1);
    assert_eq!(desk.look(&["gap.xlsx", "--keep-empty-rows"])[1..], ["NULL|NULL", "1|2"]);
}

#[test]
fn the_targets_separator_has_a_flag_of_its_own() {
    let desk = Desk::new();
    desk.put("a.csv", "id,s\n1,a;b\n").put("b.csv", "id,s\n1,a\n");
    assert_eq!(desk.copy(&["a.csv", "-", "--to", "csv", "--out-delimiter", ";"]).succeeds(), "id;s\n1;\"a;b\"\n");
    desk.copy(&["b.csv", "c.csv", "--delimiter", ";"]).fails_with(&["--out-delimiter"]);
}

#[test]
fn a_load_that_is_wholly_wrong_stops_despite_rejects() {
    let desk = Desk::new();
    desk.put("a.csv", format!("n\n{}", "x\n".repeat(1500)));
    desk.copy(&["a.csv", "a.db", "--type", "n=int", "--rejects", "bad.csv"]).fails_with(&["too many rows", "line 2"]);
    assert_eq!(
        desk.summary(&["a.csv", "a.db", "--type", "n=int", "--rejects", "bad.csv", "--max-rejects", "2000"])["rejected"],
        1500
    );
    desk.copy(&["a.csv", "b.db", "--rejects", "./a.csv"]).fails_with(&["overwrite"]);
}

#[test]
fn a_sheet_of_notes_is_passed_over_and_a_second_table_is_asked_about() {
    let (desk, mut workbook) = (Desk::new(), rust_xlsxwriter::Workbook::new());
    workbook.add_worksheet().write_row_matrix(0, 0, [["a", "b"], ["x", "y"]]).unwrap();
    workbook.add_worksheet().set_name("Notes").unwrap().write(0, 0, "checked").unwrap();
    workbook.save(desk.path("a.xlsx")).unwrap();
    assert_eq!(desk.summary(&["a.xlsx", "a.csv"])["left_out"][0], "a: sheet Notes");
    workbook.add_worksheet().write_row_matrix(0, 0, [["c", "d"], ["z", "w"]]).unwrap();
    workbook.save(desk.path("b.xlsx")).unwrap();
    desk.copy(&["b.xlsx", "b.csv"]).fails_with(&["several sheets", "#*"]);
    assert_eq!(desk.summary(&["b.xlsx#Sheet*", "b.db"])["inserted"], 2);
}

#[test]
fn rows_of_nulls_come_back_from_every_table_format() {
    let wide = ["{\"a\":null,\"b\":null}\n", "{\"a\":\"x\",\"b\":1}\n"];
    let narrow = ["{\"a\":null}\n", "{\"a\":\"x\"}\n"];
    for [null, full] in [wide, narrow] {
        for rows in [[null, full, full, null, null].concat(), [full, null, full].concat(), null.into()] {
            for name in ["t.csv", "t.tsv.gz", "t.xlsx"] {
                let desk = Desk::new();
                desk.put("in.jsonl", &rows).copy(&["in.jsonl", name]).succeeds();
                assert_eq!(desk.copy(&[name, "-"]).succeeds(), rows, "{name}");
            }
        }
    }
    let desk = Desk::new();
    desk.put("in.jsonl", wide.concat()).put("full.jsonl", wide[1]).copy(&["in.jsonl", "t.csv"]).succeeds();
    desk.copy(&["in.jsonl", "t.csv", "--mode", "append"]).succeeds();
    assert_eq!(desk.text("t.csv"), "\"a\",b\n,\nx,1\n,\nx,1\n");
    desk.copy(&["full.jsonl", "full.csv"]).succeeds();
    assert_eq!(desk.shell("cat full.csv t.csv | rowlift copy - - --to csv").succeeds(), "a,b\nx,1\nx,1\nx,1\n");
}

#[test]
fn a_row_of_nulls_that_would_not_come_back_is_refused() {
    let desk = Desk::new();
    desk.put("in.jsonl", "{\"a\":1,\"b\":2}\n{}\n").put("old.csv", "a,b\n3,4\n");
    desk.copy(&["in.jsonl", "old.csv", "--mode", "append"]).fails_with(&["line 2", "only NULLs", "--keep-empty-rows"]);
    assert_eq!(desk.text("old.csv"), "a,b\n3,4\n");
    desk.copy(&["in.jsonl", "bare.csv", "--no-header"]).fails_with(&["only NULLs"]);
    desk.put("late.jsonl", "{\"a\":1,\"b\":2}\n".repeat(300_000) + "{}\n");
    desk.copy(&["late.jsonl", "-", "--to", "csv"]).fails_with(&["line 300001", "only NULLs"]);
    desk.copy(&["late.jsonl", "late.csv"]).succeeds();
    assert_eq!(desk.summary(&["late.csv", "late.parquet"])["read"], 300_001);
}

#[test]
fn one_column_has_titles_and_blank_lines_like_any_other_file() {
    for text in [
        "qty\n4\n\n5\n\n\n",
        "Stock report\n\nqty\n4\n5\n",
        "Stock report\nMarch 2026 only\n\nqty\n4\n5\n",
        "# a note\nqty\n4\n5",
    ] {
        reads("a.csv", text, &[], &["qty int64", "4", "5"]);
    }
    reads("a.csv", "name\nann\nbob\n\ncarl\ndora\n", &[], &["name text", "ann", "bob", "carl", "dora"]);
    reads("a.csv", "# Exported: today\nname\nann\n", &[], &["name text", "ann"]);
    reads("a.csv", "n\nabout 4\n5\n6\n7\n", &[], &["n text", "about 4", "5", "6", "7"]);
    refused("a.csv", "```csv\nn\n4\n```\n", &["Markdown"]);
    reads("a.csv", "unit price\n\n4\n5\n", &[], &["unit price int64", "4", "5"]);
    refused("a.csv", "Stock report\nqty\n4\n5\n", &["could be the header", "--skip 1"]);
    refused("a.csv", "Guests\n\nname\nann\nbob\n", &["could be the header", "--skip 2"]);
    reads("a.csv", "Guests\n\nname\nann\n", &["--skip", "2"], &["name text", "ann"]);
    assert_eq!(Desk::new().put("a.csv", "n\n1\n\n2\n").summary(&["a.csv", "a.db"])["empty_rows"], 1);
}

#[test]
fn a_row_of_totals_is_asked_about() {
    let (rows, clean) =
        ("id,qty,cost\n1,4,1.25\n2,6,2.5\n", ["id int64, qty int64, cost double", "1|4|1.25", "2|6|2.5"]);
    for totals in ["Total,10,3.75\n", "Grand total:,,3.75", "\"SUM\",10,1.88\r\n,,\r\n", ",10,3.75\n"] {
        refused("a.csv", format!("{rows}{totals}"), &["a.csv", "line 4", "--totals-row skip", "--totals-row keep"]);
        reads("a.csv", format!("{rows}{totals}"), &["--totals-row", "skip"], &clean);
    }
    refused("a.csv", "art;preis\nA;1.234,50\nB;7,25\n\nSumme;1.241,75\n", &["line 5", "--totals-row"]);
    reads("a.csv", rows, &["--totals-row", "skip"], &clean);
    reads("a.csv", "firm,n\nBP,1\nEni,2\nTotal,7\n", &[], &["firm text, n int64", "BP|1", "Eni|2", "Total|7"]);
    reads("a.csv", "k,n\na,1\nb,2\nc,3\n", &[], &["k text, n int64", "a|1", "b|2", "c|3"]);

    let desk = Desk::new();
    desk.put("a.csv", format!("{rows}Total,10,3.75\n")).copy(&["a.csv", "a.xlsx", "--totals-row", "keep"]).succeeds();
    desk.copy(&["a.xlsx", "a.db"]).fails_with(&["row 4", "--totals-row"]);
    desk.put("long.csv", format!("k,n\n{}Total,1200000\n", "some key,4\n".repeat(300_000)));
    desk.shell("cat long.csv | rowlift copy - a.db#t").fails_with(&["line 300002", "--totals-row"]);
    let summary = desk.summary(&["long.csv", "a.db", "--totals-row", "skip"]);
    assert_eq!(summary["read"], 300_000);
    assert_eq!(summary["left_out"][0], "long: the totals in line 300002");
}

#[test]
fn a_row_of_units_is_asked_about() {
    let clean = ["item text, mass int64, cost double", "a|4|1.5", "b|5|2.5", "c|6|3.5"];
    for units in [",kg,EUR", "-,[t],-", "Unit,g/l,$", ",bushels,cents"] {
        let text = format!("item,mass,cost\n{units}\na,4,1.5\nb,5,2.5\nc,6,3.5\n");
        refused("a.csv", &text, &["line 2", "--units-row skip", "--units-row keep"]);
        reads("a.csv", &text, &["--units-row", "skip"], &clean);
    }
    refused("a.csv", "mass\nkg\n4\n5\n", &["line 2", "--units-row"]);
    reads("a.csv", "a,b\n,kg\nx,4\n", &["--units-row", "keep"], &["a text, b text", "NULL|kg", "x|4"]);
    for data in ["item,size\nshirt,L\nshoe,38\nboot,40\n", "a,b\n?,?\n1,2\n3,4\n5,6\n", "from,to\nkg,g\nm,cm\n"] {
        assert_eq!(Desk::new().put("a.csv", data).look(&["a.csv"]).len(), data.lines().count());
    }
}

#[test]
fn a_date_format_must_fit_some_value() {
    let desk = Desk::new();
    desk.put("a.csv", "n,d\n1,31.01.26\n").put("a.jsonl", "{\"d\":\"31.01.26\"}\n");
    for name in ["a.csv", "a.jsonl"] {
        desk.copy(&[name, "a.db", "--date-format", "%d/%m/%y"]).fails_with(&[name, "no value fits --date-format"]);
    }
    desk.put("late.csv", format!("n,d\n{}2,31.01.26\n", "1,\n".repeat(500_000))).put("none.csv", "n\n1\n");
    desk.copy(&["late.csv", "a.db", "--date-format", "%d.%m.%y"]).succeeds();
    desk.copy(&["*.csv", "b.db#*", "--date-format", "%d.%m.%y"]).succeeds();
    let digits = "d,id,n\n20240315,20240101,202411\n20240102,20249999,202412\n";
    let expected = ["d date, id int64, n int64", "2024-03-15|20240101|202411", "2024-01-02|20249999|202412"];
    reads("a.csv", digits, &["--date-format", "%Y%m%d"], &expected);
}

#[test]
fn strings_in_json_and_yaml_are_read_as_dates_when_dates_are_asked_for() {
    for (name, text) in [
        ("a.jsonl", "{\"d\":\"03/04/2024\"}\n{\"d\":\"13/04/2024\"}\n"),
        ("a.yaml", "- d: 03/04/2024\n- d: 13 Apr 2024\n- d: 14/04/2024\n"),
    ] {
        let desk = Desk::new();
        assert_eq!(desk.put(name, text).look(&[name])[..2], ["d text", "03/04/2024"]);
        for flags in [["--type", "d=date"], ["--date-format", "%d/%m/%Y"]] {
            assert_eq!(desk.look(&[name, flags[0], flags[1]])[..3], ["d date", "2024-04-03", "2024-04-13"]);
        }
    }
    let desk = Desk::new();
    desk.put("a.jsonl", "{\"d\":\"03/04/2024\"}\n");
    desk.copy(&["a.jsonl", "a.db", "--type", "d=date"]).fails_with(&["both day first", "--date-format"]);
}

#[test]
fn yaml_merge_keys_bring_the_keys_that_a_mapping_lacks() {
    let text = "- &a {x: 1, y: 2}\n- &b {y: 3, <<: *a}\n- <<: [{x: 5}, *b]\n  '<<': 6\n- {x: 7, in: {<<: *a, x: 8}}\n";
    let columns = "x int64, y int64, << int64, in json";
    reads(
        "a.yaml",
        text,
        &[],
        &[columns, "1|2|NULL|NULL", "1|3|NULL|NULL", "5|3|6|NULL", "7|NULL|NULL|{\"y\":2,\"x\":8}"],
    );
    refused("a.yaml", "a: 1\n<<: 2\n", &["merge key"]);
    refused(
        "a.yaml",
        format!("- &a {{k: {}}}\n{}", "x".repeat(100_000), "- <<: *a\n".repeat(5000)),
        &["aliases", "limit"],
    );
    reads("a.yaml", "n: .5e999999999\n", &[], &["n text", ".5e999999999"]);
}

#[test]
fn no_declared_length_makes_a_columnar_file_abort_the_program() {
    let desk = Desk::new();
    desk.put("in.csv", "a\nx\nx\ny\n");
    desk.shell(
        "for t in t.arrow t.parquet; do rowlift copy in.csv $t; done; rowlift copy in.csv - --to arrow > t.arrows",
    )
    .succeeds();
    // A huge number as Arrow writes it, and as Thrift does, alone and as the length of a list.
    let huge: [(&str, &[u8]); 4] = [
        ("t.arrow", b"\xFF\xFF\xFF\x7F"),
        ("t.arrows", b"\xFF\xFF\xFF\x7F"),
        ("t.parquet", b"\xFE\xFF\xFF\xFF\x0F"),
        ("t.parquet", b"\xFC\xFF\xFF\xFF\xFF\x07"),
    ];
    for (name, number) in huge {
        let whole = std::fs::read(desk.path(name)).unwrap();
        for at in (0..whole.len() - number.len()).step_by(if name == "t.parquet" { 2 } else { 4 }) {
            let mut bytes = whole.clone();
            bytes[at..at + number.len()].copy_from_slice(number);
            let bad = format!("bad.{name}");
            let ran = desk.put(&bad, bytes).copy(&[&bad, "-"]);
            assert!(matches!(ran.status, Some(0 | 2)), "{name} at {at}: {}", ran.stderr);
        }
    }
}
