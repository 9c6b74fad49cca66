//! Files at `http://` and `https://` addresses.

use std::io::Write;

use crate::harness::Desk;
use crate::web_server::{Reply, WebServer};

const CSV: &str = "id,name\n1,Ada\n2,Bo\n";

fn printed(desk: &Desk, arguments: &[&str]) -> String {
    desk.copy(&[arguments, &["-", "--to", "csv"]].concat()).succeeds()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_format_is_read_by_its_name_or_its_content() {
    let (desk, server) = (Desk::new(), WebServer::start());
    desk.put("a.csv", CSV);
    for name in ["b.csv", "b.csv.gz", "b.jsonl", "b.json", "b.parquet", "b.xlsx", "b.arrow"] {
        desk.copy(&["a.csv", name]).succeeds();
        let reply = Reply::tagged(std::fs::read(desk.path(name)).unwrap());
        for url in [server.put(&format!("/{name}"), reply.clone()) + "?v=1.2", server.put("/export", reply)] {
            assert_eq!([printed(&desk, &[&url]), printed(&desk, &[&url])], [CSV; 2], "{name} at {url}");
            assert_eq!(server.answered(), [200, 304]);
        }
    }
    assert_eq!(printed(&desk, &[&server.url("/b.xlsx#Sheet1")]), CSV);
    assert_eq!(desk.summary(&[&server.url("/b.csv"), "x.db"])["tables"][0]["target"], "x.db#b");
    assert_eq!(desk.shell(&format!("rowlift filter .id {}", server.url("/b.jsonl"))).succeeds(), "1\n2\n");
    desk.shell(&format!("rowlift diff a.csv {} --key id", server.url("/b.parquet"))).succeeds();
    desk.copy(&["a.csv", &server.url("/b.csv")]).fails_with(&["can only be read"]);
}

#[test]
fn a_time_of_change_is_used_only_for_its_own_file_and_once_it_is_past() {
    let (desk, server) = (Desk::new(), WebServer::start());
    let dated = |body: &str| Reply::ok(body).with("last-modified", "Mon, 01 Jan 2024 10:00:00 GMT");
    let latest = |to: &str| server.put("/latest.csv", Reply::status(302).with("location", to));
    server.put("/1.csv", dated(CSV));
    server.put("/2.csv", dated("id\n3\n"));
    assert_eq!([printed(&desk, &[&latest("/1.csv")]), printed(&desk, &[&latest("1.csv")])], [CSV; 2]);
    assert_eq!(printed(&desk, &[&latest("/2.csv")]), "id\n3\n");
    assert_eq!(server.answered(), [302, 200, 302, 304, 302, 200]);

    for body in ["id\n4\n", "id\n5\n"] {
        let url = server.put("/now.csv", dated(body).with("date", "Mon, 01 Jan 2024 10:00:00 GMT"));
        assert_eq!(printed(&desk, &[&url]), body);
    }
}

#[test]
fn a_bad_reply_is_tried_again_or_explained_and_changes_nothing() {
    let (desk, server) = (Desk::new(), WebServer::start());
    let url = server.put("/a.csv", Reply::tagged(gzip(CSV.as_bytes())).with("content-encoding", "gzip"));
    let load = |flags: &[&str]| desk.copy(&[&[&url, "out.csv", "--mode", "replace"], flags].concat());
    for bad in [Reply::status(503), Reply::ok("id,name\n9,Z\n").cut_short(), Reply::ok("id,name\n9,Z\n").stalling()] {
        server.first([bad]);
        load(&["--http-timeout", "1"]).succeeds();
        assert_eq!(desk.text("out.csv"), CSV);
    }
    let bomb = Reply::ok(gzip(&[b'1'; 5_000_000])).with("content-encoding", "gzip");
    let circle = Reply::status(301).with("location", "/a.csv");
    for (replies, words) in [
        (vec![Reply::status(404)], "404 Not Found"),
        (vec![Reply::status(401)], "--header"),
        (vec![Reply::status(206)], "206"),
        (vec![Reply::status(429).with("retry-after", "3600")], "3600 seconds"),
        (vec![Reply::ok("\n<!DOCTYPE html><title>Log in</title>")], "web page"),
        (vec![Reply::ok("<?xml version='1.0'?><rss>")], "feed:"),
        (vec![Reply::status(302).with("location", "file:///nowhere.csv")], "file:"),
        (vec![circle; 11], "redirects more than 10"),
        (vec![bomb], "--max-download"),
    ] {
        server.first(replies);
        load(&["--max-download", "1MB"]).fails_with(&[words, "/a.csv"]);
        assert_eq!(desk.text("out.csv"), CSV);
    }
    server.requests();
    load(&[]).succeeds();
    assert_eq!(server.answered(), [304]);
}

#[test]
fn secrets_reach_their_own_server_and_nothing_else() {
    let (desk, server, other) = (Desk::new(), WebServer::start(), WebServer::start());
    let elsewhere = other.put("/a.csv", Reply::tagged(CSV));
    server.put("/b.csv", Reply::status(307).with("location", &format!("{elsewhere}?signature=hush4")));
    let url = server.put("/a.csv", Reply::status(302).with("location", "/b.csv"));
    let url = url.replace("//", "//ann:hush%401@") + "?token=hush2";
    desk.put("headers", "X-Api-Key: hush3\r\nUser-Agent: mine\n");
    let with = format!("--with=o={elsewhere}");
    let flags = ["-H@headers", "--filename-column", "--skip-loaded", "--json", &with, "--sql=select src.* from src"];
    let ran = desk.copy(&[&[&url, "out.csv"], &flags[..]].concat());
    let mut said = ran.stderr.clone() + &ran.succeeds() + &desk.shell("rowlift status").succeeds();

    let own = server.requests();
    assert_eq!((own.len(), &*own[0].target), (2, "/a.csv?token=hush2"));
    for request in own {
        let sent = ["authorization", "x-api-key", "user-agent"].map(|name| &*request.headers[name]);
        assert_eq!(sent, ["Basic YW5uOmh1c2hAMQ==", "hush3", "mine"]);
    }
    let others = other.requests();
    assert_eq!(others.len(), 2);
    assert!(others.iter().all(|request| !format!("{:?}", request.headers).contains("hush")));
    assert!(others.iter().all(|request| !request.headers.contains_key("authorization")));

    server.first([Reply::status(403)]);
    said += &desk.copy(&[&url, "-"]).fails_with(&["403"]);
    said += &desk.copy(&[&url, "-", "-H", "Bearer hush5"]).fails_with(&["--header"]);
    said += &desk.copy(&[&server.url("/").replace("//", "//ann:hush/6@"), "-"]).fails_with(&["%2F"]);
    assert!(!said.contains("hush"), "{said}");
    assert_eq!(desk.shell("grep -rl hush .").succeeds(), "./headers\n");
}

#[test]
fn https_checks_the_certificate_and_never_goes_on_without_encryption() {
    let (desk, plain, (server, certificate)) = (Desk::new(), WebServer::start(), WebServer::start_with_tls());
    let url = server.put("/a.csv", Reply::ok(CSV));
    desk.copy(&[&url, "-"]).fails_with(&["TLS", "SSL_CERT_FILE"]);
    desk.put("ca.pem", certificate);
    let trusting = || desk.shell(&format!("SSL_CERT_FILE=ca.pem rowlift copy {url} - --to csv"));
    assert_eq!(trusting().succeeds(), CSV);
    server.first([Reply::status(301).with("location", &plain.put("/a.csv", Reply::ok(CSV)))]);
    trusting().fails_with(&["not encrypted"]);
    assert!(plain.requests().is_empty());
}
