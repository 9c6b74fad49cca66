//! Running translated statements on SQLite, with HANA's sessions and transactions.

mod counters;
mod cursor;
mod functions;
mod instance;
mod operations;
mod presence;
mod session;
mod transaction;
mod write_lock;

pub use self::cursor::Holdability;
pub use self::instance::{Instance, SYSTEM_ID, VERSION};
pub use self::presence::Presence;
pub use self::session::{Bindings, Outcome, Session};
