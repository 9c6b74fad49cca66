//! Completes a connection string with what its driver needs in order to stream and to keep text whole.

use rowlift_core::{Error, Result};

use super::api::setting;
use crate::Connection;
use crate::connection::{attributes, unbraced};
use crate::session::Purpose;

type Attributes = &'static [(&'static str, &'static str)];

struct Driver {
    /// Parts of its name or of its file's, in lower case.
    marks: &'static [&'static str],
    /// Without these it would change values or transactions, so they override the user's.
    required: Attributes,
    /// For reading, where the user has not set them.
    reading: Attributes,
    /// Its narrow text can be made UTF-8 in any locale, which is faster than UTF-16.
    is_narrow: bool,
    /// The option that runs statements on connecting, and the one that makes it so.
    utf8: Option<(&'static str, &'static str)>,
}

const UNKNOWN: Driver = Driver { marks: &[], required: &[], reading: &[], utf8: None, is_narrow: false };

const SQLITE: &[&str] = &["sqlite3"];

const DRIVERS: [Driver; 4] = [
    Driver {
        marks: &["psqlodbc", "postgresql unicode", "postgresql ansi"],
        // The digit after the dash leaves savepoints to Rowlift.
        required: &[("LFConversion", "0"), ("Protocol", "7.4-0"), ("BoolsAsChar", "0"), ("CvtNullDate", "0")],
        // It fetches a whole block at a time where that is larger.
        reading: &[("UseDeclareFetch", "1"), ("Fetch", "32")],
        utf8: Some(("ConnSettings", "SET client_encoding TO 'UTF8'")),
        is_narrow: true,
    },
    Driver {
        marks: &["maodbc", "mariadb"],
        required: &[("CHARSET", "utf8mb4")],
        reading: &[("FORWARDONLY", "1"), ("STREAMRS", "1"), ("NO_CACHE", "1")],
        is_narrow: true,
        ..UNKNOWN
    },
    Driver { marks: &["myodbc", "mysql odbc"], reading: &[("FORWARD_CURSOR", "1"), ("NO_CACHE", "1")], ..UNKNOWN },
    Driver {
        marks: SQLITE,
        // With both, a column's name is neither given its table's nor cut at a dot.
        required: &[("NoTXN", "0"), ("ShortNames", "1"), ("LongNames", "1")],
        reading: &[("StepAPI", "1"), ("NoCreat", "1")],
        is_narrow: true,
        ..UNKNOWN
    },
];

/// Rowlift's own options for an ODBC connection.
pub struct Options {
    pub parameter_arrays: Option<bool>,
    pub wide_text: Option<bool>,
    pub is_standard: bool,
}

impl Options {
    pub fn of(connection: &Connection) -> Result<Self> {
        connection.check_options(&[&["parameter_arrays", "wide_text", "dialect", "schema"]])?;
        let choice = |name: &str, yes: &str, no: &str| match connection.option(name) {
            Some(word) if word != yes && word != no => Err(Error::new(format!("{name} must be {yes} or {no}"))),
            word => Ok(word.map(|word| word == yes)),
        };
        Ok(Self {
            parameter_arrays: choice("parameter_arrays", "on", "off")?,
            wide_text: choice("wide_text", "on", "off")?,
            is_standard: choice("dialect", "standard", "auto")? == Some(true),
        })
    }
}

pub struct Login {
    pub string: String,
    pub is_wide: bool,
    pub secrets: Vec<String>,
}

/// Not every driver takes braces away, so they are used only where they are needed.
fn braced(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if is_plain { value.into() } else { format!("{{{}}}", value.replace('}', "}}")) }
}

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["pwd", "passw", "passphrase", "secret", "token", "credential"].iter().any(|word| name.contains(word))
        || name.ends_with("key")
}

/// The attributes of a connection string, and those of its DSN.
struct Given<'c>(Vec<(&'c str, &'c str)>);

impl<'c> Given<'c> {
    fn of(connection: &'c Connection) -> Result<Self> {
        attributes(connection.database.as_deref().unwrap_or_default()).map(Self)
    }

    fn stated(&self, key: &str) -> Option<String> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| unbraced(value))
    }

    fn in_dsn(&self, key: &str) -> Option<String> {
        setting("odbc.ini", &self.stated("DSN")?, key)
    }

    fn get(&self, key: &str) -> Option<String> {
        self.stated(key).or_else(|| self.in_dsn(key))
    }

    fn driver(&self) -> &'static Driver {
        let name = self.get("Driver").unwrap_or_default();
        let path = setting("odbcinst.ini", &name, "Driver").unwrap_or(name);
        let file = path.rsplit(['/', '\\']).next().unwrap_or_default().to_lowercase();
        DRIVERS.iter().find(|driver| driver.marks.iter().any(|mark| file.contains(mark))).unwrap_or(&UNKNOWN)
    }
}

/// The path of the database, if this is an ODBC connection to SQLite.
pub fn file(connection: &Connection) -> Option<String> {
    let given = Given::of(connection).ok().filter(|_| connection.address.starts_with("odbc:"))?;
    given.get("Database").filter(|_| given.driver().marks == SQLITE)
}

pub fn login(connection: &Connection, purpose: Purpose) -> Result<Login> {
    let given = Given::of(connection)?;
    let (driver, stated, in_dsn) = (given.driver(), |key: &str| given.stated(key), |key: &str| given.in_dsn(key));
    // On Windows a DSN lists every option, whether or not the user has touched it.
    let is_free = |(key, _): &&(&str, &str)| stated(key).is_none() && (cfg!(windows) || in_dsn(key).is_none());
    // There the manager also takes narrow text to be in the system's code page.
    let is_wide = Options::of(connection)?.wide_text.unwrap_or(!driver.is_narrow || cfg!(windows));
    let utf8 = driver.utf8.filter(|_| !is_wide).map(|(key, ours)| {
        (key, braced(&given.get(key).map_or(ours.into(), |theirs| format!("{};{ours}", theirs.trim_end_matches(';')))))
    });
    let required: Vec<_> =
        driver.required.iter().copied().chain(utf8.as_ref().map(|(key, value)| (*key, &**value))).collect();
    let kept = given.0.iter().filter(|(name, _)| !required.iter().any(|(key, _)| name.eq_ignore_ascii_case(key)));
    let reading = driver.reading.iter().filter(|_| matches!(purpose, Purpose::Read | Purpose::Plan)).filter(is_free);
    let mut all: Vec<String> =
        kept.chain(reading).chain(&required).map(|(key, value)| format!("{key}={value}")).collect();

    let password = connection.password()?;
    all.extend(connection.user.iter().filter(|_| stated("UID").is_none()).map(|user| format!("UID={}", braced(user))));
    all.extend(password.iter().map(|password| format!("PWD={}", braced(password))));
    let others = given.0.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| unbraced(value));
    let secrets = password.into_iter().chain(others).chain(["PWD", "Password"].into_iter().filter_map(in_dsn));
    let secrets = secrets.flat_map(|secret| [secret.replace('}', "}}"), secret]).collect();
    Ok(Login { string: all.join(";"), is_wide, secrets })
}
