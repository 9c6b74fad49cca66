//! One connection, driven by the thread that uses it.

use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use rowlift_core::{Error, ErrorKind, Result, interrupt};
use tokio::runtime::Runtime;

use tokio_postgres::error::DbError;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::login::Login;
use crate::session::{CONNECT_FIX, Purpose, SPACE_FIX, TextRow, denied};
use crate::{Connection, catalog, tls};

pub struct Link {
    pub client: Client,
    driver: Driver,
    tls: Option<MakeRustlsConnect>,
    pub connection: Connection,
    pub interruptible: bool,
    pub schema: Option<String>,
    pub version: u32,
}

/// Fixes every setting that changes how values are spelled, and lifts those that would end a long load.
const SETTINGS: &str = "SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; \
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET standard_conforming_strings = on; \
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0";

pub fn settings(purpose: Purpose) -> String {
    // A writer keeps the server's zone, in which the target's own defaults and triggers tell the time.
    let manners = match purpose {
        Purpose::Read | Purpose::Plan => {
            "SET TimeZone = 'UTC'; SET default_transaction_read_only = on; SET lock_timeout = '10s'"
        }
        // Staging need not wait for the disk. The publishing transaction does, which covers all before it.
        // Compiling a comparison of many columns takes longer than it saves.
        Purpose::Write => {
            "SET default_transaction_isolation = 'read committed'; SET synchronous_commit = off; SET jit = off"
        }
        Purpose::CleanUp => "SET default_transaction_isolation = 'read committed'",
    };
    format!("{SETTINGS}; {manners}")
}

impl Link {
    pub fn open(connection: &Connection, purpose: Purpose) -> Result<Link> {
        let Login { config, tls, .. } = Login::of(connection)?;
        let tls = tls.map(|tls| MakeRustlsConnect::new(tls.config));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect = async {
            match tls.clone() {
                Some(tls) => config.connect(tls).await.map(|(client, driver)| (client, tokio::spawn(driver))),
                None => config.connect(NoTls).await.map(|(client, driver)| (client, tokio::spawn(driver))),
            }
        };
        let interruptible = purpose != Purpose::CleanUp;
        let attempt = patiently(&runtime, interruptible, async {
            tokio::time::timeout(connection.connect_timeout(), connect).await
        })?;
        let (client, _) =
            attempt.map_err(|_| Error::new("the server does not answer").fix(CONNECT_FIX))?.map_err(login_error)?;
        let mut link = Link {
            client,
            driver: Driver(runtime),
            tls,
            connection: connection.clone(),
            interruptible,
            schema: None,
            version: 0,
        };
        // With this setting the server notices a killed client during a long statement, and so frees its lease.
        let facts = "SELECT current_schema(), current_setting('server_version_num'), \
            CASE WHEN version() NOT LIKE '%Visual C%' AND current_setting('client_connection_check_interval', true) IS NOT NULL \
            THEN set_config('client_connection_check_interval', '250', false) END";
        let [schema, version] =
            catalog::cells(link.query(&format!("{}; {facts}", settings(purpose)))?.pop().unwrap_or_default());
        (link.schema, link.version) = (Some(schema).filter(|schema| !schema.is_empty()), version.parse().unwrap_or(0));
        Ok(link)
    }

    /// Runs a future of the client to its end. Ctrl-C cancels the statement in the server.
    pub fn wait<T>(&self, future: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        patiently(&self.driver.0, self.interruptible, future).inspect_err(|_| self.cancel())?.map_err(translate)
    }

    fn cancel(&self) {
        let token = self.client.cancel_token();
        let cancel = async {
            match self.tls.clone() {
                Some(tls) => token.cancel_query(tls).await,
                None => token.cancel_query(NoTls).await,
            }
        };
        self.driver.0.block_on(async { tokio::time::timeout(Duration::from_secs(2), cancel).await.ok() });
    }

    /// The rows of all the statements, and the count that the last one reports.
    pub fn run(&self, sql: &str) -> Result<(Vec<TextRow>, u64)> {
        let (mut rows, mut count) = (Vec::new(), 0);
        for message in self.wait(self.client.simple_query(sql))? {
            match message {
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|index| row.get(index).map(String::from)).collect())
                }
                SimpleQueryMessage::CommandComplete(changed) => count = changed,
                _ => {}
            }
        }
        Ok((rows, count))
    }

    pub fn query(&self, sql: &str) -> Result<Vec<TextRow>> {
        Ok(self.run(sql)?.0)
    }
}

/// Drives the connection. It is dropped after the client, and lets the driver say goodbye, so that the server's log
/// shows no broken connection.
struct Driver(Runtime);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.block_on(tokio::task::yield_now());
    }
}

fn patiently<T>(runtime: &Runtime, interruptible: bool, future: impl Future<Output = T>) -> Result<T> {
    runtime.block_on(async {
        let mut future = pin!(future);
        loop {
            match tokio::time::timeout(interrupt::POLL, &mut future).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) if interruptible => interrupt::check()?,
                Err(_) => {}
            }
        }
    })
}

fn login_error(error: tokio_postgres::Error) -> Error {
    let error = translate(error).with_kind(ErrorKind::Failed);
    let mentions = |words: &[&str]| words.iter().any(|word| error.message().contains(word));
    match () {
        _ if mentions(&["TLS", "certificate"]) => error.fix(tls::TLS_FIX),
        _ if mentions(&["password"]) => denied(error),
        _ => error.fix(CONNECT_FIX),
    }
}

pub fn translate(error: tokio_postgres::Error) -> Error {
    let Some(from_server) = error.as_db_error() else {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        let broken = error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
        let text = format!("{error}{}", cause.split(" (os error").next().unwrap_or_default());
        return Error::of(if broken { ErrorKind::Transient } else { ErrorKind::Failed }, text);
    };
    let detail = from_server.detail().map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
    let plain = Error::new(format!("{}{detail}", from_server.message()));
    let plain = from_server.hint().into_iter().fold(plain, Error::fix);
    classified(plain, from_server.code().code(), copy_row(from_server))
}

/// Gives a server's error its kind and fix, by its code.
pub fn classified(plain: Error, code: &str, row: Option<u64>) -> Error {
    match code {
        "28P01" | "28000" => denied(plain),
        "3D000" => plain.fix("check the database's name at the end of the URL, or create the database"),
        "3F000" => plain.fix("create the schema first"),
        "42501" => plain.fix("grant the privilege, or connect as a user who has it"),
        "42704" => plain.fix("install the type's extension in the target, or load the column as text with --type"),
        "25006" => plain.fix("a source is only read; a target must not be a standby"),
        "53100" => plain.fix(SPACE_FIX),
        "53300" => plain.fix("add ?max_connections=1 to the URL, or try later"),
        "55P03" => plain
            .with_kind(ErrorKind::Busy)
            .fix("another session holds a lock on the table; run again when it has finished"),
        "40001" | "40P01" | "57P01" | "57P02" | "57P03" => plain.with_kind(ErrorKind::Transient),
        code if code.starts_with("08") => plain.with_kind(ErrorKind::Transient),
        // Bad data, broken constraints, an entry too large for its index, and what a trigger raises.
        code if ["22", "23", "54000", "P0001"].iter().any(|class| code.starts_with(class)) => {
            plain.with_kind(ErrorKind::Refused { row })
        }
        _ => plain,
    }
}

/// The row in a context such as `COPY t, line 7, column c`, in any of the server's languages.
fn copy_row(error: &DbError) -> Option<u64> {
    let context = error.where_()?.lines().find(|line| line.starts_with("COPY "))?;
    let (_, rest) = context.split_once(", ")?;
    rest.split([' ', ',', ':']).nth(1)?.parse::<u64>().ok()?.checked_sub(1)
}
