//! Bytes from another thread, so that waiting for them can be interrupted, and so that they can be taken as they come.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rowlift_core::{Error, ErrorKind, Result, interrupt};

use crate::FAILURE_MARK;

/// The writer waits when this much has not been taken.
const CAPACITY: usize = 1 << 20;

pub struct Pipe(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    ending: Option<Result<()>>,
    is_unwanted: bool,
}

/// Why [`Pipe::take`] returned.
#[derive(PartialEq)]
pub enum Flow {
    Full,
    /// The writer is slow or silent.
    Slack,
    Ended,
}

impl Pipe {
    /// How long bytes may wait for more to join them.
    const PATIENCE: Duration = Duration::from_millis(20);

    pub fn from_thread(write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Self {
        let shared = Arc::<Shared>::default();
        let mut inlet = Inlet(shared.clone());
        std::thread::spawn(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| write(&mut inlet)));
            inlet.0.state.lock().ending = Some(outcome.unwrap_or_else(|_| Err(Error::new("the reader crashed"))));
            inlet.0.changed.notify_all();
        });
        Self(shared)
    }

    /// Appends what has come after a short wait. The writer's error follows all that it wrote before.
    pub fn take(&self, out: &mut Vec<u8>) -> Result<Flow> {
        let mut state = self.0.state.lock();
        let is_waiting = |state: &mut State| state.bytes.len() < CAPACITY && state.ending.is_none();
        let is_slack = self.0.changed.wait_while_for(&mut state, is_waiting, Self::PATIENCE).timed_out();
        // Ctrl-C also ends the command before ours, which looks like the end of its output.
        interrupt::check()?;
        if let Some(ending) = state.ending.clone().filter(|_| state.bytes.is_empty()) {
            return ending.map(|()| Flow::Ended);
        }
        out.extend_from_slice(&state.bytes);
        state.bytes.clear();
        self.0.changed.notify_all();
        Ok(if is_slack || state.ending.is_some() { Flow::Slack } else { Flow::Full })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.0.state.lock().is_unwanted = true;
        self.0.changed.notify_all();
    }
}

struct Inlet(Arc<Shared>);

impl Write for Inlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while(&mut state, |state| state.bytes.len() >= CAPACITY && !state.is_unwanted);
        if state.is_unwanted {
            return Err(Error::of(ErrorKind::Abandoned, "nobody reads on").into());
        }
        state.bytes.extend_from_slice(bytes);
        if state.bytes.len() >= CAPACITY {
            self.0.changed.notify_all();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fails on the mark with which a failed command ends its output.
pub struct Unspoiled<R> {
    stream: R,
    tail: Vec<u8>,
}

impl<R> Unspoiled<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, tail: Vec::new() }
    }
}

impl<R: Read> Read for Unspoiled<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.tail.extend_from_slice(&buffer[count.saturating_sub(FAILURE_MARK.len())..count]);
        self.tail.drain(..self.tail.len().saturating_sub(FAILURE_MARK.len()));
        if self.tail == FAILURE_MARK {
            return Err(Error::new("the command that writes this input failed").fix("see its message").into());
        }
        Ok(count)
    }
}

/// Passes each read on at once, in pieces that are larger than those of `io::copy`.
pub fn forward(stream: impl Read, out: &mut dyn Write) -> Result<()> {
    Ok(io::copy(&mut io::BufReader::with_capacity(1 << 18, stream), out).map(drop)?)
}
