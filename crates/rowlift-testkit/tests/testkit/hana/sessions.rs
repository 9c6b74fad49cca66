//! Sessions that work at the same time.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{io, thread};

use hdbconnect::Connection;
use rowlift_testkit::{Database, Engine};

use super::{assert_refused, database, number, options, start, url};

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(20), "the condition never held");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_url_names_the_schema() {
    let database = Database::new(Engine::Hana);
    assert!(database.url().starts_with("hana://"), "{}", database.url());
    assert!(database.table("t").ends_with(&format!("schema={}#t", database.value("select current_schema from dummy"))));
}

#[test]
fn readers_see_commits_by_their_isolation_level() {
    let database = database("create table t (n int)");
    let [mut writer, mut committed, mut first, mut second, mut late] = [(); 5].map(|()| database.session());
    let repeatable = "begin; set transaction isolation level repeatable read; select count(*) from t";
    writer.execute("begin; insert into t values (1)");
    assert_eq!(committed.value("begin; select count(*) from t"), "0");
    assert_eq!([first.value(repeatable), second.value(repeatable)], ["0", "0"]);
    writer.execute("commit");
    assert_eq!(
        [committed.value("select count(*) from t"), first.value("select count(*) from t"), late.value(repeatable)],
        ["1", "0", "1"]
    );

    let snapshot = "select min_mvcc_snapshot_timestamp from m_transactions
                    where connection_id = current_connection and transaction_status = 'ACTIVE'";
    assert_eq!(first.value(snapshot), second.value(snapshot));
    assert_ne!(first.value(snapshot), late.value(snapshot));
}

#[test]
fn a_writer_waits_no_longer_than_it_is_told_to() {
    let database = database("create table t (n int)");
    let mut holder = database.session();
    holder.execute("begin; lock table t in exclusive mode");
    assert_refused(database.try_execute("lock table t in exclusive mode nowait"), 146);
    assert_refused(database.try_execute("set transaction lock wait timeout 50; insert into t values (1)"), 131);
    assert_eq!(database.value("select count(*) from t"), "0");
    holder.execute("rollback");
    database.execute("lock table t in exclusive mode nowait");
}

#[test]
fn writers_take_turns_while_the_table_changes() {
    let database = database("create table t (n int)");
    thread::scope(|scope| {
        for writer in 0..6 {
            let database = &database;
            scope.spawn(move || {
                let insert = "begin; select count(*) from t; insert into t (n) values (1); commit;".repeat(20);
                database
                    .execute(&format!("{insert} alter table t add (added{writer} int default 1 not null); {insert}"));
            });
        }
    });
    assert_eq!(database.lines("select sum(n), sum(added0), sum(added5) from t"), ["240|240|240"]);
}

#[test]
fn a_session_is_cancelled_or_disconnected_by_another() {
    let database = database("create table t (n int); insert into t values (1)");
    database.execute(&"insert into t select * from t;".repeat(12));
    let mut victim = database.session();
    let id = victim.value("begin; set 'lease' = 'mine'; select current_connection from dummy");
    victim.execute("insert into t values (2)");
    thread::scope(|scope| {
        let endless = scope.spawn(|| victim.try_execute("select count(*) from t a, t b, t c, t d"));
        wait_until(|| {
            database.value(&format!("select connection_status from m_connections where connection_id = {id}"))
                == "RUNNING"
        });
        database.execute(&format!("alter system cancel session '{id}'"));
        assert_refused(endless.join().unwrap(), 139);
    });
    assert_eq!(victim.value("select max(n) from t"), "1");

    let leases = "select connection_id, value from m_session_context where key = 'lease'";
    assert_eq!(database.lines(leases), [format!("{id}|mine")]);
    database.execute(&format!("alter system disconnect session '{id}'"));
    wait_until(|| database.lines(leases).is_empty());
}

/// A connection that ends without a word when the returned socket is shut down.
fn severable(port: u16) -> (Connection, TcpStream) {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let (relay_port, server) = (relay.local_addr().unwrap().port(), TcpStream::connect(("127.0.0.1", port)).unwrap());
    let handle = server.try_clone().unwrap();
    thread::spawn(move || {
        let (client, _) = relay.accept().unwrap();
        drop(relay);
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            let _ = io::copy(&mut &server, &mut &client);
            client.shutdown(Shutdown::Both)
        })
    });
    (Connection::new(url(relay_port)).unwrap(), handle)
}

#[test]
fn a_dropped_connection_lets_go_even_while_it_waits() {
    let (server, observer) = start(options());
    observer.exec("create table t (n int)").unwrap();
    let ((holder, holder_socket), (waiter, waiter_socket)) = (severable(server.port()), severable(server.port()));
    holder.set_auto_commit(false).unwrap();
    holder.dml("insert into t values (1)").unwrap();
    waiter.exec("set 'lease' = 'mine'").unwrap();
    let waiting = thread::spawn(move || waiter.dml("insert into t values (2)").is_err());
    wait_until(|| number(&observer, "select count(*) from m_connections where connection_status = 'RUNNING'") == 2);

    waiter_socket.shutdown(Shutdown::Both).unwrap();
    wait_until(|| number(&observer, "select count(*) from m_session_context where key = 'lease'") == 0);
    assert!(waiting.join().unwrap());
    holder_socket.shutdown(Shutdown::Both).unwrap();
    observer.dml("insert into t values (4)").unwrap();
    assert_eq!(number(&observer, "select sum(n) from t"), 4);
}
