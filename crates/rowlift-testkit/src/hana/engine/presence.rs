//! The part of a session that other sessions can see and disturb.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;

use parking_lot::Mutex;

use crate::hana::sql::Isolation;

pub struct Presence {
    pub id: i32,
    pub socket: TcpStream,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub variables: BTreeMap<String, String>,
    pub isolation: Isolation,
    /// How many commits the open transaction sees.
    pub snapshot: Option<i64>,
    /// Zero until the transaction writes.
    pub update_transaction: i64,
    pub statement_time: i64,
    pub is_running: bool,
    pub is_cancelled: bool,
}

impl Presence {
    /// Whether the running statement was cancelled or its client has gone.
    pub fn must_stop(&self) -> bool {
        let state = self.state.lock();
        let mut watched = libc::pollfd { fd: self.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // A client that awaits a reply sends nothing, so anything to read is the end of the connection.
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        state.is_running && (state.is_cancelled || unsafe { libc::poll(&mut watched, 1, 0) } > 0)
    }

    pub fn disconnect(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
