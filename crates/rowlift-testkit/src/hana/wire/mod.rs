//! SAP's SQL Command Network Protocol, from the server's side.

mod conversation;
mod format;
mod lobs;
mod login;
mod message;
mod parameters;
mod results;

pub use self::conversation::converse;
pub use self::login::{Account, Listener};
