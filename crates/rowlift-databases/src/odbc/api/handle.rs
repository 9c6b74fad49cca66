//! A handle of any kind, and the errors that it reports.

use std::ptr::null_mut;
use std::sync::Arc;

use rowlift_core::{Error, ErrorKind, Result};

use super::library::{Functions, Pointer};

pub const SUCCESS: i16 = 0;
pub const WITH_INFO: i16 = 1;
pub const NO_DATA: i16 = 100;
/// In place of a length: the text ends at its terminator.
pub const TERMINATED: i16 = -3;

#[derive(Clone, Copy)]
pub enum Kind {
    Environment = 1,
    Connection = 2,
    Statement = 3,
}

pub struct Handle {
    pub functions: &'static Functions,
    pub raw: Pointer,
    kind: Kind,
    /// What a driver's messages must not repeat.
    secrets: Arc<[String]>,
}

// SAFETY: ODBC requires that any thread may use any handle.
unsafe impl Send for Handle {}
// SAFETY: it also requires that calls on one handle are made to take turns.
unsafe impl Sync for Handle {}

pub struct Diagnostic {
    pub state: String,
    pub native: i32,
    pub message: String,
}

impl Handle {
    pub fn environment(functions: &'static Functions, secrets: Arc<[String]>) -> Result<Handle> {
        let mut raw = null_mut();
        // SAFETY: an environment has no parent, and `raw` outlives the call.
        match unsafe { (functions.allocate)(Kind::Environment as i16, null_mut(), &mut raw) } {
            SUCCESS | WITH_INFO => Ok(Handle { functions, raw, kind: Kind::Environment, secrets }),
            _ => Err(Error::new("the ODBC driver manager does not start")),
        }
    }

    /// The caller drops it before this one.
    pub fn child(&self, kind: Kind) -> Result<Handle> {
        let mut raw = null_mut();
        // SAFETY: the parent is live, and `raw` outlives the call.
        self.check(unsafe { (self.functions.allocate)(kind as i16, self.raw, &mut raw) })?;
        Ok(Handle { functions: self.functions, raw, kind, secrets: self.secrets.clone() })
    }

    /// Those of the last call.
    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        const ROOM: i16 = 2048;
        (1..i16::MAX).map_while(|number| {
            let (mut state, mut native, mut text) = ([0; 8], 0, [0; ROOM as usize + 1]);
            let (kind, diagnose) = (self.kind as i16, self.functions.diagnose);
            // SAFETY: the handle is live, a state takes six characters, and `text` has the stated room.
            let code = unsafe {
                diagnose(kind, self.raw, number, state.as_mut_ptr(), &mut native, text.as_mut_ptr(), ROOM, &mut 0)
            };
            let [state, message] = [&state[..], &text].map(|units| self.functions.decode(units));
            matches!(code, SUCCESS | WITH_INFO).then_some(Diagnostic { state, native, message })
        })
    }

    /// Tells whether the call found data.
    pub fn check(&self, code: i16) -> Result<bool> {
        match code {
            SUCCESS | WITH_INFO => Ok(true),
            NO_DATA => Ok(false),
            _ => Err(self.failure()),
        }
    }

    /// The first error of the last call, or else its first warning.
    pub fn cause(&self) -> Option<Diagnostic> {
        self.diagnostics().take(1000).min_by_key(|found| found.state.starts_with("01"))
    }

    pub fn failure(&self) -> Error {
        self.cause().map_or_else(|| Error::new("the ODBC driver failed and gave no reason"), |found| self.error(&found))
    }

    pub fn error(&self, found: &Diagnostic) -> Error {
        let mut text = found.message.trim();
        while let Some((_, rest)) = text.strip_prefix('[').and_then(|text| text.split_once(']')) {
            text = rest.trim_start();
        }
        // A secret may hold white space, so it goes before that is tidied.
        let bare = self.secrets.iter().fold(Error::new(text), |error, secret| error.hiding(secret));
        let text = bare.message().split_whitespace().collect::<Vec<_>>().join(" ");
        Error::of(found.kind(), format!("{text} (SQLSTATE {})", found.state))
    }
}

impl Diagnostic {
    fn kind(&self) -> ErrorKind {
        const REFUSED: ErrorKind = ErrorKind::Refused { row: None };
        // SQLite's driver has one state for everything.
        const SQLITE_REFUSALS: [i32; 3] = [18, 19, 20];
        const MYSQL_REFUSALS: [i32; 5] = [1265, 1364, 1366, 1526, 3819];
        const MYSQL_BREAKS: [i32; 3] = [1927, 2006, 2013];
        let is_from = |names: &[&str]| names.iter().any(|name| self.message.contains(name));
        match self.state.as_str() {
            "40001" | "40P01" | "57P01" => ErrorKind::Transient,
            state if state.starts_with("08") => ErrorKind::Transient,
            state if state.starts_with("28") => ErrorKind::Denied,
            // These are what triggers raise.
            "P0001" | "45000" => REFUSED,
            state if state.starts_with("22") || state.starts_with("23") => REFUSED,
            _ if is_from(&["[SQLite]"]) && SQLITE_REFUSALS.contains(&(self.native & 0xFF)) => REFUSED,
            _ if is_from(&["[ma-", "[MySQL]"]) && MYSQL_REFUSALS.contains(&self.native) => REFUSED,
            _ if is_from(&["[ma-", "[MySQL]"]) && MYSQL_BREAKS.contains(&self.native) => ErrorKind::Transient,
            _ => ErrorKind::Failed,
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.functions.free)(self.kind as i16, self.raw) };
    }
}
