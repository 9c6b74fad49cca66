//! One connection.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rowlift_core::{Error, ErrorKind, Result};

use super::handle::{Handle, Kind, TERMINATED};
use super::library::Functions;
use crate::session::{CONNECT_FIX, denied};

#[derive(Clone, Copy)]
pub enum Attribute {
    ReadOnly = 101,
    Autocommit = 102,
    LoginTimeout = 103,
}

/// What a driver tells about itself and its database.
#[derive(Clone, Copy)]
pub enum Info {
    DriverName = 6,
    DriverVersion = 7,
    PatternEscape = 14,
    DatabaseName = 16,
    DbmsName = 17,
    DbmsVersion = 18,
    IdentifierCase = 28,
    IdentifierQuote = 29,
    MaxColumnName = 30,
    Transactions = 46,
    UserName = 47,
    GetDataExtensions = 81,
    SchemaUsage = 91,
    CatalogUsage = 92,
    MaxColumns = 101,
}

/// The fields drop in this order. Dropping rolls back.
pub struct Link {
    pub(super) handle: Handle,
    _environment: Handle,
    interruptible: AtomicBool,
}

impl Link {
    /// With `is_wide` all text travels as UTF-16, and otherwise as bytes that the driver must take for UTF-8.
    pub fn open(string: &str, is_wide: bool, secrets: Vec<String>, timeout: Duration) -> Result<Arc<Link>> {
        const VERSION: i32 = 200;
        const NO_PROMPT: u16 = 0;
        let functions = Functions::get(is_wide)?;
        let environment = Handle::environment(functions, secrets.into())?;
        // SAFETY: the handle is live, and the value is a number.
        environment.check(unsafe { (functions.set_environment)(environment.raw, VERSION, 3, 0) })?;
        let handle = environment.child(Kind::Connection)?;
        let link = Link { handle, _environment: environment, interruptible: AtomicBool::new(true) };
        link.set(Attribute::LoginTimeout, timeout.as_secs() as usize).ok();
        let (string, mut completed) = (functions.encode(string), [0; 4097]);
        // SAFETY: the handle is live, the string is terminated, and `completed` has the stated room.
        let code = unsafe {
            let completed = completed.as_mut_ptr();
            (functions.connect)(
                link.handle.raw,
                null_mut(),
                string.as_ptr(),
                TERMINATED,
                completed,
                4096,
                &mut 0,
                NO_PROMPT,
            )
        };
        match link.handle.check(code) {
            Ok(true) => Ok(Arc::new(link)),
            Ok(false) => Err(link.handle.failure()),
            Err(error) => Err(explain_login(error)),
        }
    }

    pub fn is_wide(&self) -> bool {
        self.handle.functions.is_wide
    }

    pub fn is_interruptible(&self) -> bool {
        self.interruptible.load(Ordering::Relaxed)
    }

    pub fn ignore_interrupts(&self) {
        self.interruptible.store(false, Ordering::Relaxed);
    }

    pub fn set(&self, attribute: Attribute, value: usize) -> Result<()> {
        let Handle { functions, raw, .. } = self.handle;
        // SAFETY: the handle is live, and each of these attributes takes a number.
        self.handle.check(unsafe { (functions.set_connection)(raw, attribute as i32, value, 0) }).map(drop)
    }

    pub fn end_transaction(&self, commits: bool) -> Result<()> {
        let Handle { functions, raw, .. } = self.handle;
        // SAFETY: the handle is live.
        let code = unsafe { (functions.end_transaction)(Kind::Connection as i16, raw, i16::from(!commits)) };
        self.handle.check(code).map(drop)
    }

    /// Zeros, if the driver does not tell.
    fn info(&self, info: Info) -> [u16; 256] {
        #[repr(align(8))]
        struct Answer([u16; 256]);
        let (Handle { functions, raw, .. }, mut answer) = (&self.handle, Answer([0; 256]));
        // SAFETY: the handle is live, and the answer has the stated room in bytes and suits any number.
        unsafe { (functions.info)(*raw, info as u16, answer.0.as_mut_ptr().cast(), 510, &mut 0) };
        answer.0
    }

    pub fn text(&self, info: Info) -> String {
        self.handle.functions.decode(&self.info(info))
    }

    pub fn version(&self, info: Info) -> Vec<u32> {
        self.text(info).split('.').map_while(|part| part.parse().ok()).collect()
    }

    /// A number of 16 bits, or the lower half of a mask.
    pub fn number(&self, info: Info) -> u16 {
        // Whichever half a number is in, the other is zero for all that is asked here.
        let [first, second, ..] = self.info(info);
        first | second
    }
}

fn explain_login(error: Error) -> Error {
    let message = error.message().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if error.kind() == ErrorKind::Denied || says(&["authentication failed", "no password supplied"]) {
        return denied(error.fix("check UID and PWD; put {braces} around a password that has ; or #"));
    }
    let list = if cfg!(windows) { ["Get-OdbcDsn", "Get-OdbcDriver"] } else { ["odbcinst -q -s", "odbcinst -q -d"] };
    error.with_kind(ErrorKind::Failed).fix(if says(&["im002", "im003", "im012", "can't open lib"]) {
        format!(
            "`{}` lists the DSNs and `{}` the drivers; a driver comes from the database's maker or in a package such \
             as odbc-postgresql",
            list[0], list[1]
        )
    } else if says(&["sqlstate 08", "sqlstate hyt"]) {
        CONNECT_FIX.into()
    } else {
        "check the connection string, and that what it names can be reached".into()
    })
}

impl Drop for Link {
    fn drop(&mut self) {
        self.end_transaction(false).ok();
        // SAFETY: the handle is live, and its statements are gone, since each holds the link.
        unsafe { (self.handle.functions.disconnect)(self.handle.raw) };
    }
}
