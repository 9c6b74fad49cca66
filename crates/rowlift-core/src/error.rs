use std::time::Duration;
use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Only the user can mend it.
    Failed,
    /// The server refused the user or the password.
    Denied,
    /// No connection could be made. A server that was there a moment ago may be restarting.
    Unreachable,
    /// A file is not there, or not yet.
    Missing,
    /// Another process holds a lock that is needed, or is at the same work.
    Busy,
    /// The database refused a row. `row` counts from 0 within the statement, where the database tells it.
    Refused { row: Option<u64> },
    /// A connection broke or a transaction lost a conflict, and nothing was published: another attempt may succeed.
    Transient,
    /// A server's reply is of no use, and the next will hardly be better. One that comes later may be.
    BadReply,
    /// The input contradicts a type or column list that was guessed from a sample.
    Misguess,
    /// A row of NULLs came after the header that should have announced it.
    LateEmptyRow,
    /// Another process created or removed the target meanwhile, so the plan must be made again.
    Raced,
    /// A followed table's columns have changed. With `reload`, its rows have too, in a way that its log does not tell.
    Altered { reload: bool },
    /// The user asked to stop.
    Interrupted,
    /// Another worker failed first, and its error is the one to report.
    Abandoned,
    /// The reader of standard output has gone.
    ClosedPipe,
}

/// The one error type: what failed, where, and what to try.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    fix: Option<String>,
    /// A line of a program, and the text before the place in it.
    excerpt: Option<(String, String)>,
    retry_after: Option<Duration>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self::of(ErrorKind::Failed, message)
    }

    pub fn of(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), fix: None, excerpt: None, retry_after: None }))
    }

    /// Says what to try. A fix that is already there stays, since it was given closer to the cause.
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix.get_or_insert_with(|| fix.into());
        self
    }

    /// Puts the place in front of the message.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Names the place in the user's program that is at fault, by its byte offset.
    pub fn pointing_at(mut self, program: &str, offset: usize) -> Self {
        let before = &program[..program.floor_char_boundary(offset)];
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        if program.trim_end().contains('\n') {
            self.0.message += &format!(" (line {})", before.matches('\n').count() + 1);
        }
        let line = program[start..].lines().next().unwrap_or_default();
        self.0.excerpt = Some((line.replace('\t', " "), before[start..].replace('\t', " ")));
        self
    }

    /// The program's line and a caret below it, if the error points at one.
    pub fn excerpt(&self) -> Option<[String; 2]> {
        let (line, before) = self.0.excerpt.as_ref()?;
        Some([line.clone(), " ".repeat(before.chars().count()) + "^"])
    }

    /// Takes a secret out of a message that another program wrote.
    pub fn hiding(mut self, secret: &str) -> Self {
        if !secret.is_empty() {
            self.0.message = self.0.message.replace(secret, "***");
        }
        self
    }

    /// Notes how long a server has asked to be left alone.
    pub fn retrying_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after = wait;
        self
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn suggested_fix(&self) -> Option<&str> {
        self.0.fix.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let error = match error.downcast::<Error>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let text = error.to_string();
        let plain = Error::new(text.split(" (os error").next().unwrap_or(&text));
        match error.kind() {
            io::ErrorKind::BrokenPipe => plain.with_kind(ErrorKind::ClosedPipe),
            io::ErrorKind::NotFound => {
                plain.with_kind(ErrorKind::Missing).fix("check the path; it is relative to the current folder")
            }
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                plain.fix("check the permissions of the file and its folder, or choose another place")
            }
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                plain.fix("free some space on that disk, or write to another one")
            }
            _ => plain,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::IoError(_, cause) => cause.into(),
            other => Error::new(other.to_string()),
        }
    }
}

/// Names the place in any error that converts to ours.
pub trait At<T> {
    fn at(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: impl fmt::Display) -> Result<T> {
        self.map_err(|error| error.into().at(place))
    }
}
