//! Keeps what a pipe delivers in a temporary file, so that a load can start again after a wrong guess.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};

use parking_lot::Mutex;
use rowlift_core::{At, Error, Result, interrupt};

use crate::FAILURE_MARK;

pub struct Spool(Mutex<State>);

struct State {
    file: File,
    length: u64,
    /// The rest of the stream. Another thread reads it, so that waiting for it can be interrupted.
    incoming: Option<Receiver<io::Result<Vec<u8>>>>,
    tail: Vec<u8>,
    failure: Option<Error>,
}

impl Spool {
    pub fn place() -> String {
        format!("a temporary file in {} (TMPDIR names another folder)", std::env::temp_dir().display())
    }

    pub fn temporary_file() -> Result<File> {
        tempfile::tempfile().at(Self::place())
    }

    pub fn of_file(file: File, length: u64) -> Arc<Spool> {
        Arc::new(Spool(Mutex::new(State { file, length, incoming: None, tail: Vec::new(), failure: None })))
    }

    pub fn of_stream<R: Read>(open: impl FnOnce() -> io::Result<R> + Send + 'static) -> Result<Arc<Spool>> {
        let (sender, receiver) = sync_channel(16);
        std::thread::spawn(move || {
            let forward = || {
                let (mut stream, mut buffer) = (open()?, vec![0; 1 << 18]);
                loop {
                    let count = stream.read(&mut buffer)?;
                    if count == 0 || sender.send(Ok(buffer[..count].to_vec())).is_err() {
                        return Ok(());
                    }
                }
            };
            forward().or_else(|error| sender.send(Err(error))).ok();
        });
        let spool = Self::of_file(Self::temporary_file()?, 0);
        spool.0.lock().incoming = Some(receiver);
        Ok(spool)
    }

    pub fn reader(self: &Arc<Self>) -> impl Read + Send + use<> {
        SpoolReader { spool: self.clone(), offset: 0 }
    }
}

impl State {
    /// Waits for more of the stream, or for its end.
    fn receive(&mut self) -> Result<()> {
        let Some(incoming) = &self.incoming else { return Ok(()) };
        let bytes = loop {
            match incoming.recv_timeout(interrupt::POLL) {
                Ok(bytes) => break bytes?,
                Err(RecvTimeoutError::Timeout) => interrupt::check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    self.incoming = None;
                    // Ctrl-C also ends the command before ours, which looks like the end of its output.
                    return interrupt::check();
                }
            }
        };
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(FAILURE_MARK.len())..]);
        self.tail.drain(..self.tail.len().saturating_sub(FAILURE_MARK.len()));
        if self.tail == FAILURE_MARK {
            return Err(Error::new("the command that writes this input failed").fix("see its message"));
        }
        self.file.seek(SeekFrom::End(0)).and_then(|_| self.file.write_all(&bytes)).at(Spool::place())?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

struct SpoolReader {
    spool: Arc<Spool>,
    offset: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.spool.0.lock();
        if self.offset == state.length && state.failure.is_none() {
            state.failure = state.receive().err();
        }
        if let Some(failure) = &state.failure {
            return Err(failure.clone().into());
        }
        state.file.seek(SeekFrom::Start(self.offset))?;
        let count = state.file.read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
