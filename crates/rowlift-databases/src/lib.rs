//! Databases as sources and sinks.
//!
//! The write modes in [`sink`] are written once, over [`Dialect`](dialect::Dialect) and [`Session`](session::Session).
//! A connector is one folder that implements those two and reads tables, and one line in [`CONNECTORS`].

mod catalog;
mod connection;
mod dialect;
mod hana;
mod mysql;
mod odbc;
mod patience;
mod postgres;
mod progress;
mod pushdown;
mod session;
mod sink;
mod snowflake;
mod source;
mod sqlite;
mod statement;
mod streamed;
mod tab_separated;
mod user_statement;

pub use connection::{Connection, Entry, Saved, import_yertl};
pub use progress::StoredProgress;
pub use sink::open_sink;

pub use source::{Selection, SourceOptions, list_tables, open_sources};
pub use user_statement::UserStatement;

use connection::tls;
use session::Connector;

/// Each connector with the URL schemes that name it.
const CONNECTORS: &[(&[&str], Connector)] = &[
    (&["sqlite"], sqlite::connect),
    (&["postgres", "postgresql"], postgres::connect),
    (&["mysql", "mariadb"], mysql::connect),
    (&["hana"], hana::connect),
    (&["snowflake"], snowflake::connect),
    (&["odbc"], odbc::connect),
];
