//! One logged-in connection of the driver, whose calls Ctrl-C can end.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use adbc_core::options::{OptionDatabase, OptionStatement};
use adbc_core::{Connection as _, Database as _, Driver as _, Optionable, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedStatement};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::Schema;
use rowlift_core::{Error, ErrorKind, Result, interrupt};

use super::login::Login;
use super::{decode, driver};
use crate::Connection;
use crate::session::{TextRow, denied};

/// By default the driver downloads far ahead of a slow target. With these it holds a batch or two for each download.
const PREFETCH: [(&str, &str); 2] =
    [("adbc.rpc.result_queue_size", "1"), ("adbc.snowflake.rpc.prefetch_concurrency", "4")];

/// How long a cancelled call has to tell the server.
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Link {
    connection: ManagedConnection,
    calls: Calls,
}

#[derive(Clone)]
struct Calls {
    secrets: Arc<[String]>,
    is_interruptible: bool,
}

/// A small result as text, with its columns' names.
pub struct Answer {
    names: Vec<String>,
    pub rows: Vec<TextRow>,
}

/// A result as it is downloaded.
pub struct Batches {
    /// It must drop before its statement.
    reader: Option<Box<dyn RecordBatchReader + Send>>,
    statement: ManagedStatement,
    calls: Calls,
}

impl Link {
    pub fn open(connection: &Connection, is_interruptible: bool) -> Result<Link> {
        let Login { options, secrets } = Login::of(connection)?;
        let mut driver = driver::load(connection)?;
        let calls = Calls { secrets: secrets.into(), is_interruptible };
        let options = options.into_iter().map(|(name, value)| (OptionDatabase::from(&*name), value.into()));
        let opened = calls.wait(None, move || driver.new_database_with_opts(options)?.new_connection())?;
        Ok(Link { connection: opened.map_err(|error| login_failure(calls.error(&error.message)))?, calls })
    }

    pub fn ignore_interrupts(&mut self) {
        self.calls.is_interruptible = false;
    }

    fn run<T: Send + 'static>(
        &mut self,
        sql: &str,
        call: impl FnOnce(&mut ManagedStatement) -> adbc_core::error::Result<T> + Send + 'static,
    ) -> Result<T> {
        let failed = |error: adbc_core::error::Error| self.calls.error(&error.message);
        let mut statement = self.connection.new_statement().map_err(failed)?;
        statement.set_sql_query(sql).map_err(failed)?;
        self.calls.wait(Some(&statement.clone()), move || call(&mut statement))?.map_err(failed)
    }

    /// Returns how many rows changed.
    pub fn execute(&mut self, sql: &str, parameters: Option<RecordBatch>) -> Result<u64> {
        let changed = self.run(sql, |statement| {
            parameters.map(|parameters| statement.bind(parameters)).transpose()?;
            statement.execute_update()
        })?;
        Ok(changed.and_then(|rows| rows.try_into().ok()).unwrap_or(0))
    }

    /// The columns of a query, without running it.
    pub fn describe(&mut self, sql: &str) -> Result<Schema> {
        self.run(sql, Statement::execute_schema)
    }

    pub fn stream(&mut self, sql: &str) -> Result<Batches> {
        let calls = self.calls.clone();
        self.run(sql, |statement| {
            for (name, value) in PREFETCH {
                statement.set_option(OptionStatement::Other(name.into()), value.into())?;
            }
            Ok(Batches { reader: Some(statement.execute()?), statement: statement.clone(), calls })
        })
    }

    pub fn query(&mut self, sql: &str) -> Result<Answer> {
        let mut answer = Answer { names: Vec::new(), rows: Vec::new() };
        for batch in self.stream(sql)? {
            let batch = batch?;
            answer.names = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
            answer.rows.extend(decode::text_rows(&batch)?);
        }
        Ok(answer)
    }
}

impl Answer {
    /// Each row's cells in these columns. NULL and a column that is absent give empty text.
    pub fn pick<const N: usize>(&self, names: [&str; N]) -> impl Iterator<Item = [String; N]> {
        let positions = names.map(|wanted| self.names.iter().position(|name| name.eq_ignore_ascii_case(wanted)));
        self.rows.iter().map(move |row| positions.map(|at| at.and_then(|at| row[at].clone()).unwrap_or_default()))
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = self.reader.take()?;
        match self.calls.wait(Some(&self.statement), move || reader.next().map(|batch| (batch, reader))) {
            Ok(Some((Ok(batch), reader))) => {
                self.reader = Some(reader);
                Some(Ok(batch))
            }
            Ok(Some((Err(cause), _))) => Some(Err(self.calls.error(&cause.to_string()))),
            Ok(None) => None,
            Err(error) => Some(Err(error)),
        }
    }
}

impl Calls {
    /// The driver blocks, so it is called on another thread while this one watches for Ctrl-C.
    fn wait<T: Send + 'static>(
        &self,
        statement: Option<&ManagedStatement>,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        if !self.is_interruptible {
            return Ok(call());
        }
        interrupt::check()?;
        let (sender, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn(move || drop(sender.send(call())))?;
        while !interrupt::requested() {
            match outcome.recv_timeout(interrupt::POLL) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::new("the Snowflake driver crashed")),
            }
        }
        if statement.is_some_and(|statement| statement.get_cancel_handle().try_cancel().is_ok()) {
            outcome.recv_timeout(CANCEL_PATIENCE).ok();
        }
        Err(interrupt::error())
    }

    fn error(&self, message: &str) -> Error {
        let hidden = self.secrets.iter().fold(Error::new(message), |error, secret| error.hiding(secret));
        let error = Error::of(kind_of(message), tidied(hidden.message()));
        match code_and_state(message) {
            Some((NO_WAREHOUSE, _)) => error.fix("add warehouse=NAME to the URL, with a role that may use it"),
            _ => error,
        }
    }
}

const NO_WAREHOUSE: u32 = 606;

/// One line, with the code only once, and with no URL's query, since a download's has a signature that grants access.
fn tidied(message: &str) -> String {
    let bare = |word: &str| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => url.to_string(),
        _ => word.into(),
    };
    let words: Vec<_> = message.trim_start_matches("[Snowflake]").split_whitespace().map(bare).collect();
    let is_doubled = words.get(2..4).is_some_and(|again| again == &words[..2]);
    words[if is_doubled { 2 } else { 0 }..].join(" ")
}

/// From a message such as `002003 (42S02): …`. A failed download has them nowhere else.
fn code_and_state(message: &str) -> Option<(u32, &str)> {
    let mut words = message.split([' ', ':']).skip_while(|word| word.len() != 6 || word.parse::<u32>().is_err());
    let code = words.next()?.parse().ok()?;
    Some((code, words.next().and_then(|word| word.strip_prefix('(')?.strip_suffix(')')).unwrap_or_default()))
}

fn kind_of(message: &str) -> ErrorKind {
    // A request that got no answer has no code, and mostly names its URL.
    const BROKEN: [&str; 6] = ["http://", "https://", "HTTP Status", "connection reset", "EOF", "timeout"];
    match code_and_state(message) {
        // The session has expired, or the service or its storage does not answer.
        Some((390_111..=390_114 | 261_000..=262_999, _)) => ErrorKind::Transient,
        Some((100_000..=100_999, state)) if state.starts_with("22") => ErrorKind::Refused { row: None },
        Some((_, state)) if state.starts_with("23") => ErrorKind::Refused { row: None },
        Some((_, state)) if !state.is_empty() => ErrorKind::Failed,
        _ if BROKEN.iter().any(|words| message.contains(words)) => ErrorKind::Transient,
        _ => ErrorKind::Failed,
    }
}

fn login_failure(error: Error) -> Error {
    let error = error.with_kind(ErrorKind::Failed);
    match code_and_state(error.message()).map(|(code, _)| code) {
        Some(390_186 | 390_189 | 390_201) => error.fix("check the role, warehouse, database and schema in the URL"),
        Some(390_144) => denied(error.fix("check that the user has this key's public half, and this machine's clock")),
        Some(390_000..=399_999) => denied(error),
        _ if error.message().contains("PKCS8") => error.fix("check private_key and its passphrase"),
        _ => error.fix("check the account's name, as in ORGANIZATION-ACCOUNT, and that this machine can reach it"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_its_secrets_and_keeps_its_kind() {
        let calls = Calls { secrets: ["hunter2".into()].into(), is_interruptible: false };
        let error = calls.error("Get \"https://store/chunk?Signature=abc\": hunter2\nunexpected EOF");
        assert_eq!(error.message(), "Get \"https://store/chunk *** unexpected EOF");
        assert_eq!(error.kind(), ErrorKind::Transient);
        assert_eq!(kind_of("100072 (22000): NULL result in a non-nullable column"), ErrorKind::Refused { row: None });
        assert_eq!(kind_of("001003 (42000): syntax error, unexpected '<EOF>'"), ErrorKind::Failed);
    }
}
