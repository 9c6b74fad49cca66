//! `--follow` from feeds and files on the web.

use rowlift_testkit::{Database, Engine};

use crate::feeds::headlines;
use crate::harness::Desk;
use crate::live_harness::{Flow, Following, counts};
use crate::web_server::{Reply, Request, WebServer};

/// The next requests, once there have been so many.
fn polls(following: &mut Following, server: &WebServer, count: usize) -> Vec<Request> {
    let mut requests = Vec::new();
    following.until(true, || {
        requests.extend(server.requests());
        requests.len() >= count
    });
    requests
}

#[test]
fn an_unchanged_feed_costs_one_304_and_no_write() {
    let (desk, server, feed) = (Desk::new(), WebServer::start(), headlines(&[(1, "a"), (2, "b")]));
    let source = format!("feed:{}", server.put("/", Reply::tagged(&feed)));
    let flow = Flow::new(&desk, &[&source, "news.db#news", "--mode", "history", "--every", "100ms"]);
    assert_eq!(counts(&flow.catch_up()), [2, 0, 0]);
    let stored = std::fs::read(desk.path("news.db")).unwrap();
    assert_eq!(flow.catch_up()["read"], 0);
    assert_eq!(server.answered(), [200, 304]);

    let mut following = flow.follow();
    assert!(polls(&mut following, &server, 3).iter().all(|request| request.answered == 304));
    server.put("/", Reply::ok(feed.replace("<title>News", "<lastBuildDate>now</lastBuildDate><title>News")));
    polls(&mut following, &server, 4);
    following.stop();
    assert!(std::fs::read(desk.path("news.db")).unwrap() == stored);
}

#[test]
fn bad_replies_lose_nothing_and_do_not_end_the_flow() {
    let (desk, server, target) = (Desk::new(), WebServer::start(), Database::new(Engine::Sqlite));
    let source = format!("feed:{}", server.put("/", Reply::tagged(headlines(&[(1, "a"), (2, "b")]))));
    let mut following =
        Flow::new(&desk, &[&source, &target.table("t"), "--every", "20ms", "--http-timeout", "1"]).follow();
    following.until_rows(&target, "select id, title from t order by id", ["1|a", "2|b"]);

    let spoilt = headlines(&[(1, "spoilt"), (4, "spoilt")]);
    server.first([
        Reply::status(429),
        Reply::status(404),
        Reply::status(500),
        Reply::tagged(&spoilt[..spoilt.len() - 30]),
        Reply::ok("<html>Sorry</html>"),
        Reply::ok(&spoilt).stalling(),
    ]);
    server.put("/", Reply::tagged(headlines(&[(2, "edited"), (3, "c")])));
    following.until_rows(&target, "select id, title from t order by id", ["1|a", "2|edited", "3|c"]);
    let said = following.stop();
    assert!(
        ["429", "404", "500", "cut off", "web page", "again in 320ms"].iter().all(|words| said.contains(words)),
        "{said}"
    );
}

#[test]
fn a_feed_that_asks_for_peace_gets_it_and_does_not_hold_up_another() {
    let (desk, server, target) = (Desk::new(), WebServer::start(), Database::new(Engine::Sqlite));
    let [a, b] = ["/a", "/b"].map(|path| format!("feed:{}", server.put(path, Reply::tagged(headlines(&[(1, path)])))));
    let flow = Flow::new(&desk, &[&a, &b, &target.table("t"), "--every", "50ms"]);
    let mut following = flow.follow();
    following.until_rows(&target, "select title from t order by title", ["/a", "/b"]);
    let later = Reply::status(503).with("date", "Mon, 01 Jan 2024 10:00:00 GMT");
    server.put("/a", later.with("retry-after", "Mon, 01 Jan 2024 11:00:00 GMT"));
    server.put("/b", Reply::tagged(headlines(&[(2, "new")])));
    following.until_rows(&target, "select title from t order by title", ["/a", "/b", "new"]);
    following.until(true, || server.answered().contains(&503));
    assert!(polls(&mut following, &server, 10).iter().all(|request| request.target == "/b"));
    assert!(following.stop().contains("again in 3600s"));
    flow.try_catch_up().fails_with(&["/a", "503"]);
}

#[test]
fn a_file_on_the_web_is_mirrored_and_no_garbage_empties_it() {
    let (desk, server, target) = (Desk::new(), WebServer::start(), Database::new(Engine::Sqlite));
    let url = server.put("/p.csv", Reply::tagged("id,price\n1,10\n2,20\n"));
    let mut following = Flow::new(&desk, &[&url, &target.table("t"), "--key", "id", "--every", "20ms"]).follow();
    following.until_rows(&target, "select * from t order by id", ["1|10", "2|20"]);
    server.requests();
    server.first(["", "id,price\n", "Sorry\nCome back later\n", "id,price\n1,\"1"].map(Reply::tagged));
    polls(&mut following, &server, 7);
    assert_eq!(target.lines("select * from t order by id"), ["1|10", "2|20"]);
    server.put("/p.csv", Reply::tagged("id,price\n2,21\n3,30\n"));
    following.until_rows(&target, "select * from t order by id", ["2|21", "3|30"]);
    assert_eq!(following.stop().matches("trying again").count(), 4);
}

#[test]
fn an_edited_headline_gets_a_new_version_and_other_entities() {
    let (desk, server, target) = (Desk::new(), WebServer::start(), Database::new(Engine::Postgres));
    let publish = |items| format!("feed:{}", server.put("/", Reply::tagged(headlines(items))));
    let source = publish(&[(1, "Toyota shares fall in Tokyo"), (2, "Siemens opens a factory in Kraków")]);
    let example = |name: &str| format!("{}/../../examples/news/{name}", env!("CARGO_MANIFEST_DIR"));
    let flow = |table: &str| {
        let sql = format!("--sql=@{}", example(&format!("{table}.sql")));
        Flow::new(&desk, &[&source, &target.table(table), &sql, "--every", "100ms"])
    };
    let companies = format!("--with=companies={}", example("companies.csv"));
    let entities = flow("entities").with(&[&companies, "--static=companies", "--key=article,name,kind"]);
    let (mut articles, mut names) = (flow("articles").with(&["--mode=history"]).follow(), entities.follow());
    let versions = "select id, title, is_current::int from articles order by id, valid_from";
    let named = "select article, name, sector from entities order by article, name";
    names.until_rows(&target, named, ["1|Tokyo|NULL", "1|Toyota|cars", "2|Kraków|NULL", "2|Siemens|engineering"]);
    articles.until_rows(&target, "select count(*) from articles", ["2"]);

    publish(&[(2, "Airbus opens a factory in Kraków")]);
    let expected = [
        "1|Toyota shares fall in Tokyo|1",
        "2|Siemens opens a factory in Kraków|0",
        "2|Airbus opens a factory in Kraków|1",
    ];
    articles.until_rows(&target, versions, expected);
    names.until_rows(&target, named, ["1|Tokyo|NULL", "1|Toyota|cars", "2|Airbus|aircraft", "2|Kraków|NULL"]);
    drop((articles, names));

    // The old headline's rows are taken back after a restart too, when no answer is left in the cache.
    std::fs::remove_dir_all(desk.path(".home/cache/rowlift/answers-1")).unwrap();
    publish(&[(2, "The factory will not open")]);
    assert_eq!(counts(&entities.catch_up()), [0, 0, 2]);
    server.requests();
    assert_eq!((counts(&entities.catch_up()), server.answered()), ([0; 3], vec![304]));
    assert_eq!(target.lines(named), ["1|Tokyo|NULL", "1|Toyota|cars"]);
}

#[test]
fn a_feed_streams_only_what_is_new_or_edited() {
    let (desk, server) = (Desk::new(), WebServer::start());
    let poll = |items| {
        let source = format!("feed:{}", server.put("/", Reply::tagged(headlines(items))));
        Flow::new(&desk, &[&source, "-", "--to", "csv", "--select", "id,title"]).try_catch_up().succeeds()
    };
    assert_eq!(poll(&[(1, "a")]), "_op,id,title\ninsert,1,a\n");
    assert_eq!(poll(&[(2, "b"), (1, "a")]), "_op,id,title\ninsert,2,b\n");
    assert_eq!(poll(&[(2, "edited")]), "_op,id,title\nupdate,2,edited\n");
}
