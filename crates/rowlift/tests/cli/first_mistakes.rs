//! What a new user tries first, with parameters, feeds and workflows.

use rowlift_testkit::{Database, Engine, http};
use serde_json::Value;

use crate::feeds::headlines;
use crate::harness::Desk;
use crate::live_harness::Flow;
use crate::served::{Served, eventually};
use crate::web_server::{Reply, WebServer};

const RUN: &str = "rowlift run w.yaml";

/// The rows of a query as CSV, without the header.
#[track_caller]
fn rows(desk: &Desk, arguments: &[&str]) -> Vec<String> {
    let text = desk.copy(&[&arguments[..1], &["-", "--to", "csv"], &arguments[1..]].concat()).succeeds();
    text.lines().skip(1).map(String::from).collect()
}

#[test]
fn digits_take_the_type_of_what_sqlite_compares_them_with() {
    let desk = Desk::new();
    desk.put("o.csv", "id,day,code\n1,2026-05-01,007\n2,2027-05-01,7\n").copy(&["o.csv", "a.db#o"]).succeeds();
    let sql =
        "create view v as select id, substr(day, 1, 4) as year from o; update o set id = ?, code = ? where id = ?";
    let view = format!("steps: {{a: {{sql: {{connection: a.db, sql: '{sql}', values: [2, 7, 2]}}}}}}");
    desk.put("w.yaml", view).shell(RUN).succeeds();
    for (condition, values, expected) in [
        ("strftime('%Y', day) = ?", "2027", "2"),
        ("? = substr(day, 1, 4)", "2027", "2"),
        ("substr(day, 1, 4) >= ? /* a */ and id > 0", "2027", "2"),
        ("substr(day, 1, 4) not in (?, ?)", "2025 2027", "1"),
        ("substr(day, 1, 4) between ? and ?", "2020 2026", "1"),
        ("substr(day, 1, 4) is not ?", "2026", "2"),
        ("case substr(day, 1, 4) when ? then 0 when ? then 1 end", "2026 2027", "2"),
        ("case when id > 0 then substr(day, 1, 4) end = ?", "2027", "2"),
        ("id in (select id from (select id, substr(day, 1, 4) as y from o) where y = ?)", "2027", "2"),
        ("id in (select id from v where v.year = ?)", "2027", "2"),
        ("id in (select id from v where year<>?)", "2027", "1"),
        ("id * 5 > ?", "9", "2"),
        ("? < id * 5", "9", "2"),
        ("id = ? + 1", "1", "2"),
        ("id = (select max(id) from o having count(*) > ?)", "1", "2"),
        ("code = ?", "7", "2"),
        ("code = ?", "007", "1"),
    ] {
        let sql = format!("select id from o where {condition} order by id");
        let values = values.split(' ').flat_map(|value| ["--param", value]);
        let arguments: Vec<&str> = ["a.db", "--query", &sql].into_iter().chain(values).collect();
        assert_eq!(rows(&desk, &arguments), [expected], "{condition}");
    }
    desk.copy(&["a.db", "-", "--query", "select ? in ('1')", "--param", "1"]).fails_with(&["CAST"]);
    let workflow = "params: {YEAR: '2027', N: 3}\nsteps:\n  \
        a: {sql: {connection: a.db, sql: 'delete from o where substr(day,1,4) <> ${YEAR}'}}\n  \
        b: {after: a, copy: {source: 'a.db#o', target: b.csv, sql: 'select id * ${N} as n from src limit ${N}'}}\n";
    desk.put("w.yaml", workflow).shell(RUN).succeeds();
    assert_eq!(desk.text("b.csv"), "n\n6\n");
}

#[test]
fn a_second_feed_and_a_forgotten_history_mode_overwrite_nothing() {
    let desk = Desk::new();
    desk.put("a.rss", headlines(&[(1, "a")])).put("b.rss", headlines(&[(1, "b")]));
    desk.copy(&["feed:a.rss", "g.db#u"]).succeeds();
    assert!(!desk.copy(&["feed:a.rss", "g.db#u"]).fails_with(&["already holds", "upsert"]).contains("mirror"));
    for more in ["--jobs=1", "--add-columns", "--catch-up"] {
        desk.copy(&["feed:a.rss", "feed:b.rss", "g.db#u", "--mode=upsert", more]).fails_with(&["without feed"]);
    }
    assert_eq!(rows(&desk, &["g.db#u", "--select", "title"]), ["a"]);

    desk.copy(&["feed:a.rss", "g.db#h", "--mode=history"]).succeeds();
    for more in [&["--catch-up"][..], &["--mode=upsert", "--key=id"], &["--catch-up", "--select=id,title"]] {
        desk.copy(&[&["feed:b.rss", "g.db#h"], more].concat()).fails_with(&["history table", "--mode history"]);
    }
}

#[test]
fn a_new_token_does_not_double_a_feed() {
    let (desk, server) = (Desk::new(), WebServer::start());
    let load = |table: &str, paths: [&str; 2]| {
        let [a, b] = paths.map(|path| {
            server.put(path.split('?').next().unwrap(), Reply::ok(headlines(&[(1, "a")])));
            format!("feed:{}", server.put(path, Reply::ok(headlines(&[(1, "a")]))))
        });
        desk.summary(&[&a, &b, table, "--mode=upsert"])["inserted"].clone()
    };
    assert_eq!(load("g.db#t", ["/f?q=a&token=1", "/f?q=b&token=1"]), 2);
    assert_eq!(load("g.db#t", ["/f?q=a&token=2", "/f?q=b&token=2"]), 0);
    assert_eq!(load("g.db#u", ["/f?token=1", "/f?token=2"]), 2);
}

#[test]
fn a_feed_that_is_down_at_the_start_shows_as_lag_and_holds_up_no_other() {
    for sql in ["", ", sql: 'select title, count(*) as n from src group by title'"] {
        let (desk, server, target) = (Desk::new(), WebServer::start(), Database::new(Engine::Sqlite));
        let [a, b] = ["/a", "/b"].map(|path| server.put(path, Reply::tagged(headlines(&[(1, path)]))));
        let copy = format!("source: ['feed:{a}', 'feed:{b}'], target: '{}', follow: true", target.table("t"));
        desk.put("w.yaml", format!("steps: {{a: {{copy: {{{copy}, every: 50ms{sql}}}}}}}"));
        let served = Served::start(&desk, &[]);
        served.wait_for("w", "live");
        served.stop();
        server.put("/a", Reply::status(404));
        server.put("/b", Reply::tagged(headlines(&[(2, "new")])));
        let served = Served::start(&desk, &[]);
        eventually("a lag", || served.workflow("w")["lag_seconds"].as_f64() > Some(1.0));
        eventually("the status", || {
            let status = desk.shell("rowlift status").succeeds();
            status.contains("with a lag of") && !status.contains("lag of 0.")
        });
        eventually("the news", || target.lines("select title from t order by 1") == ["/a", "/b", "new"]);
        assert!(served.logged("step_output").iter().any(|entry| entry["level"] == "warning"));
        server.put("/a", Reply::tagged(headlines(&[(1, "/a")])));
        eventually("no lag", || served.workflow("w")["lag_seconds"] == 0.0);
    }
}

#[test]
fn rebuilding_from_a_feed_warns_and_a_live_step_does_it_once() {
    let desk = Desk::new();
    desk.put("a.rss", headlines(&[(1, "a")]));
    let sql = "select title, count(*) as n from src group by title";
    Flow::new(&desk, &["feed:a.rss", "g.db#t", "--sql", sql]).catch_up();
    let copy = format!("source: 'feed:a.rss', target: 'g.db#t', sql: '{sql}', follow: true, rebuild: true");
    desk.put("w.yaml", format!("steps: {{a: {{copy: {{{copy}}}}}}}"));
    for rebuilds in [true, false] {
        let served = Served::start(&desk, &[]);
        served.wait_for("w", "live");
        assert!(served.ask("POST", "/api/workflows/w/run", &[]).body.contains("it is running"));
        served.stop();
        assert_eq!(desk.text("serve.log").contains("a table of items"), rebuilds);
    }
}

#[test]
fn a_bad_download_is_made_again_and_its_query_is_not_stored() {
    let (desk, server) = (Desk::new(), WebServer::start());
    let publish = |body: &str| {
        server.put("/x.csv", Reply::ok(body));
        format!("{RUN} -p 'URL={}'", server.put("/x.csv?sig=ww123456&auth=vv123456", Reply::ok(body)))
    };
    let workflow = "params: {URL: }\nsteps:\n  first: {shell: 'true'}\n  \
        fetch: {copy: {source: '${URL}', target: x.csv, mode: replace}}\n  \
        load: {after: fetch, copy: {source: x.csv, target: 'a.db#t', mode: upsert, key: id}}\n";
    desk.put("w.yaml", workflow).shell(&publish("other,n\n1,2\n")).fails_with(&["no column id"]);
    desk.shell(&publish("other,n\n1,2\n")).fails_with(&["fetch runs again", "--fresh"]);
    desk.shell(&publish("id,n\n1,2\n")).succeeds();
    assert_eq!(rows(&desk, &["a.db#t"]), ["1,2"]);
    assert!(!desk.shell("rowlift status w --json").succeeds().contains("123456"));
    assert_eq!(desk.shell("grep -rl vv123456 .home").status, Some(1));
}

#[test]
fn the_first_night_needs_no_old_file_and_a_script_stops_at_a_failure() {
    let desk = Desk::new();
    desk.put("today.csv", "id\n1\n").shell("rowlift diff prior.csv today.csv --key id").fails_with(&["--missing-ok"]);
    let workflow = "steps:\n  delta: {diff: {old: prior.csv, new: today.csv, key: [id], out: delta.csv}}\n  \
        rotate: {after: delta, move: {from: today.csv, to: ./prior.csv}}\n  \
        script: {after: rotate, shell: \"false\\ntouch after\"}\n";
    desk.put("w.yaml", workflow).shell(RUN).fails_with(&["the script ended"]);
    assert_eq!((desk.text("delta.csv"), desk.path("after").exists()), ("_op,id\ninsert,1\n".into(), false));
}

#[test]
fn a_request_may_give_a_number_as_a_parameter() {
    let desk = Desk::new();
    let served = Served::start(desk.put("w.yaml", "params: {P: 1}\nsteps: {a: {shell: echo $P > p}}"), &[]);
    eventually("the workflow", || served.workflow("w")["state"] != Value::Null);
    let answer = http::request("POST", &format!("{}/api/workflows/w/run", served.url), &[], r#"{"params":{"P":5}}"#);
    assert_eq!(answer.status, 202, "{}", answer.body);
    served.wait_for("w", "succeeded");
    assert_eq!(desk.text("p"), "5\n");
}

#[test]
fn slips_with_entities_and_labels_work_or_have_a_fix() {
    let desk = Desk::new();
    desk.put("a.csv", "id,title\n1,Toyota shares fall\n2,it rains\n3,\n");
    let kept = "select id, e.text from src left join unnest(entities(title)) e on true order by id";
    for sql in [kept, "select id, entities(title)[1].text from src"] {
        assert_eq!(rows(&desk, &["a.csv", "--sql", sql]), ["1,Toyota", "2,", "3,"]);
    }
    for (sql, fix) in [
        ("select e.name from src, unnest(entities(title)) e", "text, kind and score"),
        ("select 1 from src, entities(title) e", "unnest(entities("),
        ("select categorize(title, 'business = companies, factories, sport = races') from src", "as a list"),
        ("select categorize(title, 'business', 'sport') from src", "in one list"),
    ] {
        desk.shell(&format!("HF_HUB_OFFLINE=1 rowlift copy a.csv - --sql \"{sql}\"")).fails_with(&[fix]);
    }
}
