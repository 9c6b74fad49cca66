//! One logged-in connection, and the meaning of its errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use hdbconnect::{
    ConnectParamsBuilder, ExecutionResult, HdbError, HdbResponse, HdbResult, HdbReturnValue, ServerError,
};
use rowlift_core::{Error, ErrorKind, Result};

use super::decode;
use super::dialect::Hana;
use super::relay::{self, Relay};
use crate::dialect::Dialect;
use crate::session::{CONNECT_FIX, Purpose, SPACE_FIX, TextRow, denied};
use crate::{Connection, catalog, tls};

/// Times travel as text, which a format in the user's profile would have read otherwise.
const FORMATS: [&str; 4] = ["DATE_FORMAT", "TIME_FORMAT", "SECONDDATE_FORMAT", "TIMESTAMP_FORMAT"];

pub struct Link {
    pub driver: hdbconnect::Connection,
    pub relay: Relay,
    pub connection: Connection,
    pub schema: String,
    /// How long a trivial statement took.
    pub round_trip: Duration,
}

impl Link {
    pub fn open(connection: &Connection, purpose: Purpose) -> Result<Link> {
        connection.check_options(&[Connection::NETWORK_OPTIONS, &["schema", "compress"]])?;
        let host = connection.host.as_deref().unwrap_or("localhost");
        let usual_port = match &connection.database {
            _ if host.contains(".hanacloud.") => 443,
            Some(_) => 30013,
            None => 30015,
        };
        // HANA locks a user out after a few failed logins, so none is tried in vain.
        let (Some(user), Some(password)) = (&connection.user, connection.password()?) else {
            return Err(denied(Error::new("HANA needs a user and a password")));
        };
        let relay = Relay::open(connection, host, connection.port.unwrap_or(usual_port), purpose != Purpose::CleanUp)?;
        let is_near = tls::is_local(host) && connection.option("ssh").is_none();
        let mut login = ConnectParamsBuilder::new();
        login.hostname(relay::HOST).port(relay.port).dbuser(user).password(password);
        login.always_uncompressed(
            connection.option("compress").map_or(is_near, |wanted| ["off", "false", "0"].contains(&wanted)),
        );
        connection.database.as_ref().map(|tenant| login.dbname(tenant));
        let driver = call(&relay, || hdbconnect::Connection::new(&login)).map_err(|error| match error.kind() {
            ErrorKind::Transient => {
                error.with_kind(ErrorKind::Failed).fix(format!("{CONNECT_FIX}, and whether it needs TLS (?tls=verify)"))
            }
            _ => error,
        })?;
        relay.patience.logged_in();
        let mut link =
            Link { driver, relay, connection: connection.clone(), schema: String::new(), round_trip: Duration::ZERO };
        link.prepare(purpose).map(|()| link)
    }

    fn prepare(&mut self, purpose: Purpose) -> Result<()> {
        self.call(|| self.driver.set_application("rowlift"))?;
        if let Some(schema) = self.connection.option("schema") {
            let set = |name: &str| self.execute(&format!("SET SCHEMA {}", Hana.quote(name)));
            set(schema).or_else(|_| set(&schema.to_uppercase()))?;
        }
        let started = Instant::now();
        let formats = FORMATS.map(|name| format!("SESSION_CONTEXT('{name}')")).join(", ");
        let found = self.query(&format!("SELECT CURRENT_SCHEMA, {formats} FROM SYS.DUMMY"))?;
        let [schema, formats @ ..]: [String; 5] = catalog::cells(found.into_iter().next().unwrap_or_default());
        self.schema = schema;
        self.round_trip = started.elapsed();
        if matches!(purpose, Purpose::Read | Purpose::Plan) {
            self.call(|| self.driver.set_auto_commit(false))?;
            self.execute("SET TRANSACTION LOCK WAIT TIMEOUT 10000")?;
            self.execute("SET TRANSACTION READ ONLY")?;
        }
        for (name, _) in
            FORMATS.iter().zip(formats).filter(|(_, format)| purpose == Purpose::Write && !format.is_empty())
        {
            self.execute(&format!("UNSET '{name}'"))?;
        }
        Ok(())
    }

    pub fn call<T>(&self, work: impl FnOnce() -> HdbResult<T>) -> Result<T> {
        call(&self.relay, work)
    }

    pub fn execute(&self, sql: &str) -> Result<u64> {
        self.call(|| self.driver.statement(sql)).map(changed_rows)
    }

    pub fn query(&self, sql: &str) -> Result<Vec<TextRow>> {
        self.call(|| {
            let spelled = |row: HdbResult<hdbconnect::Row>| {
                row?.map(|value| Ok(decode::spelled(decode::whole(value)?))).collect()
            };
            self.driver.query(sql)?.map(spelled).collect()
        })
    }
}

pub fn changed_rows(response: HdbResponse) -> u64 {
    let counts = |value| if let HdbReturnValue::AffectedRows(counts) = value { counts } else { Vec::new() };
    response.into_iter().flat_map(counts).sum::<usize>() as u64
}

/// The driver panics on some replies, such as one with several errors.
fn call<T>(relay: &Relay, work: impl FnOnce() -> HdbResult<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| relay.failure().unwrap_or_else(|| translate(error))),
        Err(_) => {
            Err(Error::new("the driver cannot read the server's reply").fix("look for the cause in the server's trace"))
        }
    }
}

fn translate(error: HdbError) -> Error {
    match error {
        HdbError::DbError { source } => from_server(&source, None),
        HdbError::Authentication { source } => translate(*source),
        HdbError::ExecutionResults(results) => {
            let failure = results.into_iter().zip(0..).find_map(|(result, row)| match result {
                ExecutionResult::Failure(Some(error)) => Some(from_server(&error, Some(row))),
                ExecutionResult::ExtraFailure(error) => Some(from_server(&error, None)),
                _ => None,
            });
            failure.unwrap_or_else(|| Error::of(ErrorKind::Refused { row: None }, "the server gave no reason"))
        }
        HdbError::Io { .. }
        | HdbError::ConnectionBroken { .. }
        | HdbError::SessionClosingTransactionError
        | HdbError::Initialization { .. } => Error::of(ErrorKind::Transient, "the connection broke"),
        other => Error::new(other.inner().map_or(other.to_string(), |cause| format!("{other}: {cause}"))),
    }
}

fn from_server(error: &ServerError, row: Option<u64>) -> Error {
    let plain = Error::new(format!("{} (HANA error {})", error.text(), error.code()));
    match error.code() {
        10 => denied(plain),
        414 | 416 => plain.fix("change the password with another client, or have the user unlocked"),
        258 => plain.fix("grant the privilege, or connect as a user who has it"),
        362 => plain.fix("create the schema first, or check its name"),
        4 | 579 => plain.fix(format!("lower --jobs, or {SPACE_FIX}")),
        131 => plain.fix("another session holds a lock on the table; run again when it has finished"),
        406 => plain.fix("leave the generated column out with --drop"),
        129 | 133 | 1888 => plain.with_kind(ErrorKind::Transient),
        // Bad data, broken constraints, and what a trigger signals.
        274 | 287 | 301 | 303 | 314 | 339 | 461 | 609 | 677 | 10_000..=19_999 => {
            plain.with_kind(ErrorKind::Refused { row })
        }
        _ => plain,
    }
}
