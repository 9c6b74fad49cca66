//! RSS, Atom and JSON Feed as tables.

use std::collections::HashMap;

use rowlift_testkit::{Database, Engine};
use serde_json::{Value, json};

use crate::harness::Desk;
use crate::web_server::{Reply, WebServer};

pub fn rss(items: &str) -> String {
    format!("<?xml version=\"1.0\"?>\n<rss version=\"2.0\"><channel><title>News</title>{items}</channel></rss>")
}

/// An item for each guid and title.
pub fn headlines(items: &[(u32, &str)]) -> String {
    rss(&items
        .iter()
        .map(|(id, title)| format!("<item><guid>{id}</guid><title>{title}</title></item>"))
        .collect::<String>())
}

fn rows_of(desk: &Desk, source: &str) -> Vec<Value> {
    serde_json::from_str(&desk.copy(&[source, "-", "--to", "json"]).succeeds()).unwrap()
}

fn rows(feed: impl AsRef<[u8]>) -> Vec<Value> {
    rows_of(Desk::new().put("feed", feed), "feed:feed")
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_three_formats_give_the_same_row() {
    let feeds = [
        r#"<rss version="2.0" xmlns:c="http://purl.org/rss/1.0/modules/content/" xmlns:a="http://www.w3.org/2005/Atom">
           <channel><item><guid isPermaLink="false">007</guid><comments>/talk</comments><link>/a?x=1&amp;y=2</link>
           <itunes:title>Other</itunes:title><title>Tom &amp; Jerry</title><description>Short</description>
           <c:encoded><![CDATA[<p>Long &amp; full</p>]]></c:encoded><dc:creator>Ann</dc:creator><dc:creator>Bo</dc:creator>
           <category>Film</category><category>TV</category><pubDate>Tue, 05 Mar 2030 10:40:00 EST</pubDate>
           <a:updated>2030-03-06T00:00:00Z</a:updated><enclosure url="a.mp3" length=""/></item></channel></rss>"#,
        r#"<feed xmlns="http://www.w3.org/2005/Atom"><author><name>Ann</name></author><author><name>Bo</name></author>
           <entry><source><id>1</id><title>Other</title></source><id>007</id><link rel="replies" href="/talk"/>
           <link href="/a?x=1&amp;y=2"/><link rel="enclosure" href="a.mp3"/><summary>Short</summary>
           <title type="html">&lt;i>Tom&lt;/i> &amp;amp; Jerry</title><category term="Film"/><category term="TV"/>
           <content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>Long &amp; full</p></div></content>
           <published>2030-03-05T16:40:00+01:00</published><updated>2030-03-06T00:00:00Z</updated></entry></feed>"#,
        r#"{"version": "https://jsonfeed.org/version/1.1", "items": [{"id": "007", "url": "/a?x=1&y=2", "title": "Tom & Jerry",
           "summary": "Short", "content_html": "<p>Long &amp; full</p>", "authors": [{"name": "Ann"}, {"name": "Bo"}],
           "tags": ["Film", "TV"], "date_published": "2030-03-05T15:40:00Z", "date_modified": "2030-03-06T00:00:00Z",
           "attachments": [{"url": "a.mp3"}]}]}"#,
    ];
    let server = WebServer::start();
    let expected = json!({
        "id": "007", "link": server.url("/a?x=1&y=2"), "title": "Tom & Jerry", "summary": "Short",
        "content": "<p>Long &amp; full</p>", "author": "Ann, Bo", "categories": ["Film", "TV"],
        "published": "2030-03-05T15:40:00Z", "updated": "2030-03-06T00:00:00Z", "enclosure": server.url("/news/a.mp3"),
    });
    for feed in feeds {
        let url = server.put("/news/feed", Reply::ok(feed));
        assert_eq!(rows_of(&Desk::new(), &format!("feed:{url}?key=secret")), std::slice::from_ref(&expected));
    }
}

#[test]
fn untidy_feeds_are_read() {
    let feed = "<br /><b>Warning</b>: in feed.php\n<?xml version='1.0'?><RSS><Channel><title>Never closed\
        <item><title>AT&T & Q&A: 1 < 2 &nbsp;&eacute;&#8217;\u{8}</title><description><p>One<br>two</description></item>\
        <item><enclosure url=x.mp3><title><![CDATA[It&#8217;s </title> <b>]]></title><!-- <title>no</title> --></item>\
        <item><title>\n  The <b>bold</b>\r\n  one</title><author>(Zoë)zoe@example.org</author>\
        <item><title>Unclosed<link>https://example.org/?a=1&copy=2</link></item>\
        </channel></rss><!-- cached --><script>track()</script>";
    let rows = rows(feed);
    assert_eq!(column(&rows, "title"), json!(["AT&T & Q&A: 1 < 2 \u{a0}é’", "It’s", "The bold one", "Unclosed"]));
    assert_eq!([&rows[0]["summary"], &rows[1]["enclosure"]], ["<p>One<br>two", "x.mp3"]);
    assert_eq!(rows[3]["link"], "https://example.org/?a=1&copy=2");
    assert_eq!(self::rows(rss("")), [] as [Value; 0]);
}

#[test]
fn the_encoding_is_the_one_that_is_named() {
    let (desk, server) = (Desk::new(), WebServer::start());
    let feed = |declared: &str| format!("<?xml version='1.0' {declared}?><rss><item><title>Zoë</title></item></rss>");
    let latin = |declared| feed(declared).chars().map(|c| c as u8).collect::<Vec<u8>>();
    let wide: Vec<u8> = format!("\u{feff}{}", feed("")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [latin("encoding='ISO-8859-1'"), wide, feed("encoding='UTF-16'").into_bytes()] {
        assert_eq!(rows(bytes)[0]["title"], "Zoë");
    }
    let url = server.put("/", Reply::tagged(latin("")).with("content-type", "text/xml; charset=iso-8859-1"));
    (0..2).for_each(|_| assert_eq!(rows_of(&desk, &format!("feed:{url}"))[0]["title"], "Zoë"));
    desk.put("a.rss", latin("")).copy(&["feed:a.rss", "-"]).fails_with(&["line 1", "UTF-8", "--encoding"]);
    assert!(desk.copy(&["feed:a.rss", "-", "--encoding", "latin1"]).succeeds().contains("Zoë"));
}

#[test]
fn an_odd_date_is_understood_or_null() {
    let cases = [
        ("Tue, 05 Mar 2030 03:40 PM", Some("2030-03-05T15:40:00Z")),
        ("Sat, Dec 16 2023 02:02:33 PM", Some("2023-12-16T14:02:33Z")),
        ("Thurs, 5 March 2030 3:40:00 -0130", Some("2030-03-05T05:10:00Z")),
        ("Mon 05 Mar 30 03:40 PDT", Some("2030-03-05T10:40:00Z")),
        ("Di., 05 Mar 2030 03:40:00 CEST", Some("2030-03-05T01:40:00Z")),
        ("05 Mar 2030 03:40:00 GMT+0200 (EET)", Some("2030-03-05T01:40:00Z")),
        ("March 5, 2030 at 3:40 pm", Some("2030-03-05T15:40:00Z")),
        ("2030-03-05", Some("2030-03-05T00:00:00Z")),
        ("2030-03-05 03:40:00.25 +01:00", Some("2030-03-05T02:40:00.25Z")),
        ("05/03/2030", None),
        ("05 Mar 2030 03:40:00 IST", None),
        ("31 Feb 2030 03:40:00 GMT", None),
        ("yesterday", None),
    ];
    let items = cases.map(|(date, _)| format!("<item><title>{date}</title><pubDate>{date}</pubDate></item>"));
    assert_eq!(column(&rows(rss(&items.concat())), "published"), json!(cases.map(|(_, time)| time)));
}

#[test]
fn an_entity_reads_no_file_and_no_address_and_does_not_grow() {
    let (desk, server) = (Desk::new(), WebServer::start());
    desk.put("private.txt", "private");
    let feed = format!(
        "<!DOCTYPE rss SYSTEM '{0}' [<!ENTITY file SYSTEM 'file://{1}'> <!ENTITY web SYSTEM '{0}'> <!ENTITY % p SYSTEM '{0}'> %p;
         <!ENTITY a 'aaaa'> <!ENTITY b '&a;&a;<item>'>]><rss><item><title>&file; &web; &b;</title></item></rss>",
        server.put("/dtd", Reply::ok("private")),
        desk.path("private.txt").display()
    );
    assert_eq!(column(&rows_of(desk.put("a.rss", feed), "feed:a.rss"), "title"), json!(["&file; &web; &b;"]));
    assert!(server.requests().is_empty());
}

#[test]
fn what_is_no_whole_feed_is_refused() {
    let (desk, whole) = (Desk::new(), headlines(&[(1, "é"), (2, "b")]));
    let refusal =
        |text: &[u8], words: &[&str]| desk.put("a.rss", text).copy(&["feed:a.rss", "out.csv"]).fails_with(words);
    (0..whole.len()).step_by(7).for_each(|end| drop(refusal(&whole.as_bytes()[..end], &["a.rss"])));
    refusal(b"<!doctype html><html><entry>", &["web page"]);
    refusal(b"id,name\n1,2\n", &["not an RSS"]);
    refusal(br#"{"items": [{"id": 1}]}"#, &["other JSON"]);
    refusal(br#"{"version": "https://jsonfeed.org/version/1", "items": [{"#, &["cut off"]);
    refusal(rss(&"<item>".repeat(100_000)).as_bytes(), &["never closed"]);
    refusal(rss(&"<br>".repeat(100_000)).as_bytes(), &["never closed"]);
    desk.put("a.rss", whole).copy(&["a.rss", "-"]).fails_with(&["feed:"]);
    desk.copy(&["feed:a.rss", "-", "--max-download", "20"]).fails_with(&["20 bytes"]);
    assert!(!desk.path("out.csv").exists());
}

/// Items come and go at random among a few links. None has a guid, and each keeps the id that it first got.
#[test]
fn items_without_ids_keep_theirs_as_others_with_their_link_come_and_go() {
    let (desk, mut random, mut ids) = (Desk::new(), fastrand::Rng::with_seed(8), HashMap::new());
    let item = |number: &usize| {
        let (link, title, day) = (number % 3, number / 2, number + 1);
        format!(
            "<item><link>https://example.org/{link}</link><title>{title}</title><pubDate>2030-01-{day}</pubDate></item>"
        )
    };
    let mut poll = |numbers: &[usize]| {
        let rows = rows_of(desk.put("a.rss", rss(&numbers.iter().map(item).collect::<String>())), "feed:a.rss");
        assert_eq!(rows.len(), numbers.len());
        for (number, row) in numbers.iter().zip(rows) {
            assert_eq!(*ids.entry(*number).or_insert(row["id"].clone()), row["id"]);
        }
    };
    poll(&[0, 1]);
    poll(&[3, 0, 4, 1, 2, 5]);
    (0..12).for_each(|_| poll(&random.choose_multiple(0..18, 5)));
    assert_eq!(ids[&0], "https://example.org/0");
    assert_eq!(ids.values().collect::<std::collections::HashSet<_>>().len(), ids.len());
}

#[test]
fn a_guid_that_repeats_is_one_item_unless_the_links_differ() {
    let entry = |link, title, day| {
        format!("<entry><id>1</id><link href='{link}'/><title>{title}</title><updated>2030-01-0{day}</updated></entry>")
    };
    let feed = format!("<feed>{}{}{}</feed>", entry("a", "old", 1), entry("a", "new", 2), entry("b", "other", 1));
    assert_eq!(column(&rows(feed), "title"), json!(["new", "other"]));
}

#[test]
fn feeds_that_share_ids_are_kept_apart() {
    let desk = Desk::new();
    desk.put("a.rss", headlines(&[(1, "a")])).put("b.rss", headlines(&[(1, "b")]));
    for inserted in [2, 0] {
        assert_eq!(desk.summary(&["feed:a.rss", "feed:b.rss", "x.db#t", "--mode", "upsert"])["inserted"], inserted);
    }
    assert_eq!(
        desk.copy(&["feed:*.rss", "-", "--to=csv", "--select=feed,title"]).succeeds(),
        "feed,title\na.rss,a\nb.rss,b\n"
    );
}

on_every_engine!(an_item_that_leaves_is_no_delete_and_an_edit_is_a_version);

fn an_item_that_leaves_is_no_delete_and_an_edit_is_a_version(engine: Engine) {
    let (desk, server, database) = (Desk::new(), WebServer::start(), Database::new(engine));
    let (source, target) = (format!("feed:{}", server.url("/")), database.table("news"));
    let poll = |items: &[(u32, &str)]| {
        let twins =
            "<item><link>https://a/</link><title>x</title></item><item><link>https://a/</link><title>y</title></item>";
        server.put("/", Reply::tagged(headlines(items).replace("</channel>", &format!("{twins}</channel>"))));
        let summary = desk.summary(&[&source, &target, "--mode", "history"]);
        ["inserted", "updated", "deleted"].map(|count| summary[count].as_u64().unwrap())
    };
    let fifty: Vec<_> = (0..50).map(|id| (id, "Old")).collect();
    assert_eq!(
        [poll(&fifty), poll(&fifty), poll(&fifty[..10]), poll(&[(3, "New")])],
        [[52, 0, 0], [0; 3], [0; 3], [0, 1, 0]]
    );
    assert_eq!(server.answered(), [200, 304, 200, 200]);
    assert_eq!(database.lines("select count(*) from news where valid_to is null"), ["52"]);
    assert_eq!(database.lines("select count(*) from news"), ["53"]);
    for mode in ["mirror", "replace"] {
        desk.copy(&[&source, &target, "--mode", mode]).fails_with(&["a feed", "upsert"]);
    }
}
