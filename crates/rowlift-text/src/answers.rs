//! The answers that models have given, shared by all runs of this user. It holds hashes and numbers, and no text.
//!
//! It only saves time, so a failure to read or write it is no failure of a run.

use std::collections::HashMap;

use rowlift_core::folders;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

/// A hash of the model and the text.
pub type Key = [u8; 32];
/// What its numbers mean depends on the task.
pub type Answer = Vec<f32>;

/// Past this, the oldest quarter is dropped.
const MOST_BYTES: i64 = 512 << 20;

pub struct Answers {
    database: Option<Connection>,
    most_bytes: i64,
}

impl Answers {
    pub fn open() -> Self {
        // The number in the name must rise whenever the same model would give other answers.
        let path = folders::cache("answers-1").map(|folder| folder.join("answers.db"));
        Self {
            database: path.ok().and_then(|path| Connection::open(path).and_then(prepared).ok()),
            most_bytes: MOST_BYTES,
        }
    }

    pub fn find(&mut self, keys: &[Key]) -> HashMap<Key, Answer> {
        let find = |database: &mut Connection| {
            let reading = database.transaction()?;
            let (mut select, mut found) =
                (reading.prepare("select answer from answers where key = ?")?, HashMap::new());
            for key in keys {
                let bytes: Option<Vec<u8>> = select.query_row([key], |row| row.get(0)).optional()?;
                let numbers = |bytes: Vec<u8>| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
                found.extend(bytes.map(|bytes| (*key, numbers(bytes))));
            }
            Ok::<_, rusqlite::Error>(found)
        };
        self.database.as_mut().and_then(|database| find(database).ok()).unwrap_or_default()
    }

    pub fn keep(&mut self, keys: &[Key], answers: &[Answer]) {
        let keep = |database: &mut Connection| {
            let writing = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            writing.execute(
                "delete from answers
                 where rowid <= (
                     select (3 * (select min(rowid) from answers) + (select max(rowid) from answers)) / 4
                     from pragma_page_count, pragma_freelist_count, pragma_page_size
                     where (page_count - freelist_count) * page_size > ?)",
                [self.most_bytes],
            )?;
            let mut insert = writing.prepare("insert or ignore into answers values (?, ?)")?;
            for (key, answer) in keys.iter().zip(answers) {
                insert.execute((key, answer.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>()))?;
            }
            drop(insert);
            writing.commit()
        };
        self.database.as_mut().map(keep);
    }
}

fn prepared(database: Connection) -> rusqlite::Result<Connection> {
    database.execute_batch("create table if not exists answers (key blob not null unique, answer blob not null)")?;
    Ok(database)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_answers_make_room() {
        let database = Connection::open_in_memory().and_then(prepared).ok();
        let mut answers = Answers { database, most_bytes: 200_000 };
        let keys: Vec<Key> = (0..=255).map(|number| [number; 32]).collect();
        keys.chunks(4).for_each(|keys| answers.keep(keys, &vec![vec![0.25; 1000]; 4]));
        let found = answers.find(&keys);
        assert!((20..60).contains(&found.len()), "{}", found.len());
        assert!(keys[256 - found.len()..].iter().all(|key| found[key] == [0.25; 1000]));
    }
}
