//! Starts the first load's readers at a known place in the binary log.

use std::time::Duration;

use rowlift_core::{Error, Result, interrupt};

use super::position::Place;
use super::server::{self, is_denied};
use crate::catalog::cells;
use crate::mysql::client::Client;
use crate::mysql::source::{begin, more_readers};

/// `tables` are quoted.
pub fn readers(first: Client, tables: &[String], count: usize) -> Result<(Vec<Client>, Place)> {
    if first.is_mariadb { without_locks(first, count) } else { under_a_lock(first, tables, count) }
}

/// MariaDB tells each snapshot's place. The readers are kept if no commit came between them, and else one reads all.
fn without_locks(first: Client, count: usize) -> Result<(Vec<Client>, Place)> {
    const ATTEMPTS: usize = 200;
    let place_of = |reader: &mut Client| {
        let mut status = reader.query("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'")?.into_iter().map(cells::<2>);
        let [[_, file], [_, offset]] = std::array::from_fn(|_| status.next().unwrap_or_default());
        Place::new(file, &offset)
    };
    let mut readers = more_readers(&first, count - 1)?;
    readers.push(first);
    let mut attempt = 1;
    loop {
        readers.iter_mut().try_for_each(begin)?;
        let mut places = readers.iter_mut().map(place_of).collect::<Result<Vec<_>>>()?;
        if places.iter().all(|place| (&place.file, place.offset) == (&places[0].file, places[0].offset)) {
            return Ok((readers, places.swap_remove(0)));
        }
        readers.iter_mut().try_for_each(|reader| reader.execute("ROLLBACK").map(drop))?;
        attempt += 1;
        if attempt == ATTEMPTS {
            readers.truncate(1);
        }
    }
}

/// MySQL does not, so commits must wait while the readers start. No attempt holds them up for over a second.
fn under_a_lock(mut first: Client, tables: &[String], count: usize) -> Result<(Vec<Client>, Place)> {
    const ATTEMPTS: usize = 10;
    let mut readers = more_readers(&first, count)?;
    let mut locks = vec![format!("LOCK TABLES {} READ", tables.join(" READ, ")), "FLUSH TABLES WITH READ LOCK".into()];
    // Several tables are locked one by one, and the server ends a deadlock by undoing the owner's transaction.
    if tables.len() > 1 {
        locks.reverse();
    }
    first.execute("SET lock_wait_timeout = 1")?;
    let mut attempt = 0;
    loop {
        let chosen = attempt * locks.len() / ATTEMPTS;
        match first.execute(&locks[chosen]) {
            Ok(_) => break,
            Err(error) if is_denied(&error) && locks.len() > 1 => drop(locks.remove(chosen)),
            Err(error) if !error.message().starts_with("Lock wait") => {
                return Err(server::needing("RELOAD ON *.*", &first)(error));
            }
            Err(_) if attempt + 1 == ATTEMPTS => {
                return Err(Error::new("the first load found no moment at which to lock the tables")
                    .fix("let long transactions and queries end, and run GRANT RELOAD ON *.* for this user"));
            }
            Err(_) => {
                attempt += 1;
                std::thread::sleep(Duration::from_secs(1));
                interrupt::check()?;
            }
        }
    }
    readers.iter_mut().try_for_each(begin)?;
    let place = server::end_of_log(&mut first)?;
    first.execute("UNLOCK TABLES")?;
    Ok((readers, place))
}
