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
