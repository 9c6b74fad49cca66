//! Databases as sources and sinks.
//!
//! The write modes in [`sink`] are written once, over [`Dialect`](dialect::Dialect) and [`Session`](session::Session).
//! A connector is one folder that implements those two and reads tables, and one line in [`CONNECTORS`].

mod capture;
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

pub use capture::{LogOptions, LogScope, log_scope, open_log, remove_log, retained_log, shown_position};
pub use connection::{Connection, Entry, Saved, import_yertl};
pub use progress::{NAME as PROGRESS_TABLE, StoredProgress};
pub use sink::{LiveRows, LiveTables, open_sink};

pub use source::{Selection, SourceOptions, list_tables, open_sources};
pub use user_statement::UserStatement;

use capture::Capture;
use connection::tls;
use session::Connector;

type Registered = (&'static [&'static str], Connector, Option<&'static dyn Capture>);

/// Each connector with the URL schemes that name it, and its way of following changes.
const CONNECTORS: &[Registered] = &[
    (&["sqlite"], sqlite::connect, Some(&sqlite::CAPTURE)),
    (&["postgres", "postgresql"], postgres::connect, Some(&postgres::Replication)),
    (&["mysql", "mariadb"], mysql::connect, Some(&mysql::Binlog)),
    (&["hana"], hana::connect, Some(&hana::CAPTURE)),
    (&["snowflake"], snowflake::connect, None),
    (&["odbc"], odbc::connect, None),
];
