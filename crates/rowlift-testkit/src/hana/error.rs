//! Errors with HANA's codes.

use std::fmt;

use rusqlite::ffi;

pub type Result<T> = std::result::Result<T, Error>;

/// Marks an error of ours on its way through SQLite, which keeps only its text.
const MARK: &str = "HANA error ";

#[derive(Clone, Debug)]
pub struct Error {
    pub code: i32,
    pub text: String,
}

/// An entry of the reference's list of SQL error codes.
#[derive(Clone, Copy, Debug)]
pub struct Code(pub i32, &'static str);

impl Code {
    pub const GENERAL: Code = Code(2, "general error");
    pub const NOT_SUPPORTED: Code = Code(7, "feature not supported");
    pub const INVALID_ARGUMENT: Code = Code(8, "invalid argument");
    pub const AUTHENTICATION: Code = Code(10, "authentication failed");
    pub const TRANSACTION: Code = Code(128, "transaction error");
    pub const LOCK_TIMEOUT: Code = Code(131, "transaction rolled back by lock wait timeout");
    pub const CANCELLED: Code = Code(139, "current operation cancelled by request and transaction rolled back");
    pub const BUSY: Code = Code(146, "Resource busy and NOWAIT specified");
    pub const SYNTAX: Code = Code(257, "sql syntax error");
    pub const PRIVILEGE: Code = Code(258, "insufficient privilege");
    pub const NO_TABLE: Code = Code(259, "invalid table name");
    pub const NO_COLUMN: Code = Code(260, "invalid column name");
    pub const NO_INDEX: Code = Code(261, "invalid index name");
    pub const INVALID_TYPE: Code = Code(264, "invalid datatype");
    pub const INCONSISTENT_TYPE: Code = Code(266, "inconsistent datatype");
    pub const LENGTH_TOO_LONG: Code = Code(267, "specified length too long for its datatype");
    pub const AMBIGUOUS_COLUMN: Code = Code(268, "column ambiguously defined");
    pub const TOO_MANY_VALUES: Code = Code(269, "too many values");
    pub const TOO_FEW_VALUES: Code = Code(270, "not enough values");
    pub const VALUE_TOO_LARGE: Code = Code(274, "inserted value too large for column");
    pub const MISPLACED_AGGREGATE: Code = Code(275, "aggregate function not allowed");
    pub const NOT_GROUPED: Code = Code(276, "missing aggregation or grouping");
    pub const ORDER_POSITION: Code = Code(280, "ORDER BY item must be the number of a SELECT-list");
    pub const NAME_TOO_LONG: Code = Code(286, "identifier is too long");
    pub const NULL_VALUE: Code = Code(287, "cannot insert NULL or update to NULL");
    pub const DUPLICATE_TABLE: Code = Code(288, "cannot use duplicate table name");
    pub const DUPLICATE_INDEX: Code = Code(289, "cannot use duplicate index name");
    pub const SECOND_PRIMARY_KEY: Code = Code(294, "cannot have more than one primary key");
    pub const UNIQUE: Code = Code(301, "unique constraint violated");
    pub const INVALID_DATE: Code = Code(303, "invalid DATE, TIME or TIMESTAMP value");
    pub const DIVISION_BY_ZERO: Code = Code(304, "division by zero undefined");
    pub const SEVERAL_ROWS: Code = Code(305, "single-row query returns more than one row");
    pub const NO_CURSOR: Code = Code(306, "invalid cursor");
    pub const DUPLICATE_COLUMN: Code = Code(308, "column name already exists");
    pub const LAST_COLUMN: Code = Code(311, "cannot drop all columns in a table");
    pub const SEQUENCE_EXHAUSTED: Code = Code(312, "sequence is exhausted");
    pub const NO_SEQUENCE: Code = Code(313, "invalid sequence");
    pub const OVERFLOW: Code = Code(314, "numeric overflow");
    pub const ARGUMENT_COUNT: Code = Code(316, "wrong number of arguments in function invocation");
    pub const PRECISION: Code = Code(318, "decimal precision specifier is out of range");
    pub const SCALE: Code = Code(319, "decimal scale specifier is out of range");
    pub const LOB_INDEX: Code = Code(320, "cannot create index on expression with datatype LOB");
    pub const NO_VIEW: Code = Code(321, "invalid view name");
    pub const DUPLICATE_VIEW: Code = Code(322, "cannot use duplicate view name");
    pub const DUPLICATE_SEQUENCE: Code = Code(324, "cannot use duplicate sequence name");
    pub const NO_FUNCTION: Code = Code(328, "invalid name of function or procedure");
    pub const INVALID_DEFAULT: Code = Code(336, "invalid default value");
    pub const ZERO_LENGTH: Code = Code(338, "zero-length columns are not allowed");
    pub const INVALID_NUMBER: Code = Code(339, "invalid number");
    pub const UNBOUND: Code = Code(340, "not all variables bound");
    pub const VIEW_NOT_WRITABLE: Code = Code(361, "data manipulation operation not legal on this view");
    pub const NO_SCHEMA: Code = Code(362, "invalid schema name");
    pub const NO_MATCHING_KEY: Code = Code(365, "no matching primary key for this column list");
    pub const NO_PRIMARY_KEY: Code = Code(366, "referenced table does not have a primary key");
    pub const KEY_WIDTH: Code = Code(367, "number of referencing columns must match referenced columns");
    pub const INVALID_NAME: Code = Code(383, "invalid identifier");
    pub const DUPLICATE_SCHEMA: Code = Code(386, "cannot use duplicate schema name");
    pub const INVALID_VIEW: Code = Code(391, "invalidated view");
    pub const NO_OBJECT: Code = Code(397, "invalid object name");
    pub const GENERATED: Code = Code(406, "INSERT, UPDATE and UPSERT are disallowed on the generated field");
    pub const NEEDS_CASCADE: Code = Code(417, "can't drop without CASCADE specification");
    pub const RESTRICTED: Code = Code(419, "can't drop with RESTRICT specification");
    pub const COLUMN_COUNT: Code = Code(426, "number of columns mismatch");
    pub const NO_TRIGGER: Code = Code(445, "invalid trigger name");
    pub const DUPLICATE_TRIGGER: Code = Code(446, "cannot use duplicate trigger name");
    pub const NO_PARENT: Code = Code(461, "foreign key constraint violation");
    pub const HAS_CHILDREN: Code = Code(462, "failed on update or delete by foreign key constraint violation");
    pub const INVALID_TEXT: Code = Code(609, "invalid CESU-8 string");
    pub const CHECK: Code = Code(677, "check constraint violation");
    pub const MATCHED_TWICE: Code = Code(689, "duplicate rowid matched during merge into");
    pub const PROTOCOL: Code = Code(1033, "error while parsing protocol");

    pub fn error(self, detail: impl fmt::Display) -> Error {
        Error { code: self.0, text: format!("{}: {detail}", self.1) }
    }

    pub fn fail<T>(self, detail: impl fmt::Display) -> Result<T> {
        Err(self.error(detail))
    }
}

impl Error {
    pub fn is(&self, code: Code) -> bool {
        self.code == code.0
    }

    /// Names the column that a value was meant for.
    pub fn at(self, column: Option<&str>) -> Error {
        match column {
            Some(column) => Error { text: format!("{}, in column \"{column}\"", self.text), ..self },
            None => self,
        }
    }

    pub fn ends_transaction(&self) -> bool {
        self.is(Code::LOCK_TIMEOUT) || self.is(Code::CANCELLED)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{MARK}{}: {}", self.code, self.text.replace('\0', " "))
    }
}

impl std::error::Error for Error {}

impl From<Error> for rusqlite::Error {
    fn from(error: Error) -> rusqlite::Error {
        rusqlite::Error::UserFunctionError(Box::new(error))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        let message = error.to_string();
        if let Some((code, text)) = message.strip_prefix(MARK).and_then(|rest| rest.split_once(": "))
            && let Ok(code) = code.parse()
        {
            return Error { code, text: text.to_owned() };
        }
        let subject = message.split_once("failed: ").map_or("", |(_, subject)| subject);
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(ffi::SQLITE_CONSTRAINT_UNIQUE) => Code::UNIQUE.error(subject),
            Some(ffi::SQLITE_CONSTRAINT_NOTNULL) => Code::NULL_VALUE.error(subject),
            Some(ffi::SQLITE_CONSTRAINT_CHECK) => Code::CHECK.error("a row fails the condition"),
            Some(ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => Code::NO_PARENT.error("a row has no parent"),
            Some(ffi::SQLITE_INTERRUPT) => Code::CANCELLED.error("the session was cancelled"),
            _ => Code::GENERAL.error(format_args!("the stand-in's storage failed: {message}")),
        }
    }
}
