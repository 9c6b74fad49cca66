//! Private database servers and real data for Rowlift's tests and benchmarks.
//!
//! This crate is the oracle that Rowlift is checked against, so it shares no code with the product and talks to the
//! servers through other people's clients. A server that can be neither found nor installed is a failure, never a
//! skipped test.
//!
//! ```
//! use rowlift_testkit::{Database, Engine};
//!
//! let database = Database::new(Engine::Sqlite);
//! database.execute("create table t (a int, b text); insert into t values (1, null)");
//! assert_eq!(database.lines("select * from t"), ["1|NULL"]);
//! ```

pub mod browser;
pub mod cache;
pub mod command;
pub mod datasets;
pub mod hana;
pub mod http;
pub mod odbc;
pub mod snowflake;

mod account;
mod database;
mod engine;
mod install;
mod programs;
mod scratch;
mod script;
mod server;
mod session;
mod ssh;
mod supervisor;

pub use database::Database;
pub use engine::Engine;
pub use install::conda_package;
pub use scratch::Scratch;
pub use server::{Server, Settings, USER};
pub use session::{Row, Session};
pub use ssh::SshServer;
