//! Cancels the calls that are waiting when the user presses Ctrl-C.

use std::sync::Once;

use parking_lot::Mutex;
use rowlift_core::interrupt;

use super::handle::Handle;
use super::library::{Functions, Pointer};

struct Call {
    functions: &'static Functions,
    statement: usize,
    /// Some drivers answer a cancel by freeing the result, which is safe only while they wait for their server.
    is_slow: bool,
}

static CALLS: Mutex<Vec<Call>> = Mutex::new(Vec::new());

pub fn cancellable(statement: &Handle, call: impl FnOnce() -> i16) -> i16 {
    static WATCHER: Once = Once::new();
    WATCHER.call_once(|| drop(std::thread::spawn(watch)));
    let address = statement.raw as usize;
    CALLS.lock().push(Call { functions: statement.functions, statement: address, is_slow: false });
    let code = call();
    CALLS.lock().retain(|call| call.statement != address);
    code
}

fn watch() {
    loop {
        std::thread::sleep(interrupt::POLL);
        for call in CALLS.lock().iter_mut().filter(|_| interrupt::requested()) {
            if std::mem::replace(&mut call.is_slow, true) {
                // SAFETY: a listed statement is live, and this function is meant to be called from another thread.
                unsafe { (call.functions.cancel)(call.statement as Pointer) };
            }
        }
    }
}
