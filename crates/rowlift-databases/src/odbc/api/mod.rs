//! A safe layer over the driver manager, which is loaded when it is first needed.
//!
//! Whatever memory a driver may touch after a call has returned belongs to the [`Statement`] that it is bound to.

mod cancel;
mod handle;
mod library;
mod link;
mod slots;
mod statement;

pub use self::library::setting;
pub use self::link::{Attribute, Info, Link};
pub use self::slots::{CType, Cell, Slots};
pub use self::statement::{Description, Listing, Parameter, Statement};

/// ODBC's numbers for a database's types.
pub mod sql {
    pub const CHAR: i16 = 1;
    pub const NUMERIC: i16 = 2;
    pub const DECIMAL: i16 = 3;
    pub const INTEGER: i16 = 4;
    pub const SMALLINT: i16 = 5;
    pub const FLOAT: i16 = 6;
    pub const REAL: i16 = 7;
    pub const DOUBLE: i16 = 8;
    pub const VARCHAR: i16 = 12;
    pub const BOOLEAN: i16 = 16;
    pub const DATE: i16 = 91;
    pub const TIME: i16 = 92;
    pub const TIMESTAMP: i16 = 93;
    pub const LONGVARCHAR: i16 = -1;
    pub const BINARY: i16 = -2;
    pub const VARBINARY: i16 = -3;
    pub const LONGVARBINARY: i16 = -4;
    pub const BIGINT: i16 = -5;
    pub const TINYINT: i16 = -6;
    pub const BIT: i16 = -7;
    pub const WCHAR: i16 = -8;
    pub const WVARCHAR: i16 = -9;
    pub const WLONGVARCHAR: i16 = -10;
    pub const GUID: i16 = -11;
    pub const DB2_BLOB: i16 = -98;
    pub const SQL_SERVER_UDT: i16 = -151;
    pub const SQL_SERVER_TIME: i16 = -154;
    pub const SQL_SERVER_INSTANT: i16 = -155;
}
