//! A strict stand-in for SAP HANA: its wire protocol and its SQL dialect, on SQLite. See `docs/hana-standin.md`.
//!
//! ```
//! use rowlift_testkit::hana::{Options, StandIn};
//!
//! let server = StandIn::start(&Options { discard: true, ..Options::new("loader", "secret") })?;
//! assert_ne!(server.port(), 0);
//! # Ok::<(), std::io::Error>(())
//! ```

mod catalog;
mod client;
mod engine;
mod error;
mod server;
mod sql;
mod value;
mod wire;

use std::io;
use std::path::PathBuf;

pub(crate) use self::client::Client;
pub use self::server::{Login, Options, StandIn};
use crate::{cache, command};

const NODE_CLIENT: &str = "hdb@2.30.1";

/// A folder whose `node_modules` has `hdb`, SAP's open-source client for Node.js.
pub fn node_client() -> io::Result<PathBuf> {
    cache::entry("node-hdb", NODE_CLIENT, |folder| command::install_from_npm(folder, &[NODE_CLIENT]))
}

#[allow(deprecated, reason = "it lacks post-quantum algorithms, but it is the provider that the product uses")]
fn ring_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
